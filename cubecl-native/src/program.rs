//! A loaded kernel, and one launch of it.

use crate::codegen::{ENTRY, Source, is_loop};
use crate::pool::{self, Pool, Sharing};
use cubecl_ir::{FaultSite, Inst, Kernel, Op, Space};
use cubecl_runtime::Error;
use cubecl_runtime::backend::trap_cause;
use libloading::Library;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

/// A kernel that may take more stack than this is not run on its caller's, whose size is unknown.
const CALLER_STACK_BYTES: usize = 256 << 10;

/// The instructions that one thread runs in about the time that it takes to wake another.
const SOLO_WORK: u64 = 1 << 16;

/// `Launch` in the prelude.
#[repr(C)]
struct Launch {
    buffers: *const Bound,
    words: *const u32,
    count: [u32; 3],
    stop: AtomicU64,
}

/// A buffer's address and bytes.
#[repr(C)]
pub(crate) struct Bound(pub *mut u8, pub usize);

// SAFETY: only the kernel follows the pointers, and its cubes are meant to share those buffers.
unsafe impl Sync for Launch {}

/// `Fault` in the prelude.
#[repr(C)]
#[derive(Clone, Copy)]
struct Fault {
    cube: u64,
    site: u32,
    unit: u32,
    bounds: [u64; 2],
}

impl Fault {
    const NONE: Self = Self { cube: u64::MAX, site: 0, unit: 0, bounds: [0; 2] };
}

type Entry = unsafe extern "C" fn(&Launch, u64, u64, &mut Fault, *mut u8);

pub(crate) struct Program {
    name: String,
    entry: Entry,
    /// The bindings that it may write.
    pub written: Vec<usize>,
    faults: Vec<FaultSite>,
    scratch_bytes: usize,
    needs_deep_stack: bool,
    /// The instructions that a cube runs, at most.
    cube_work: u64,
    sharing: Sharing,
    _library: Library,
}

impl Program {
    pub(crate) fn new(
        kernel: &Kernel,
        lanes: u32,
        source: &Source,
        build: impl FnOnce() -> Result<Library, String>,
    ) -> Result<Self, Error> {
        let (bytes, most) = (source.stack_bytes, pool::STACK_BYTES - CALLER_STACK_BYTES);
        if bytes > most {
            let reason = format!(
                "its variables may take {bytes} bytes, and the limit is {most}: unroll less"
            );
            return Err(Error::unsupported(&kernel.name, reason));
        }
        let failed = |reason| Error::compile(&kernel.name, reason);
        let library = build().map_err(failed)?;
        // SAFETY: the generator gives that function this type.
        let entry =
            *unsafe { library.get::<Entry>(ENTRY) }.map_err(|error| failed(error.to_string()))?;
        let (mut plane_work, mut may_wait) = (1_u64, false);
        Inst::visit(&kernel.body, &mut |inst| {
            may_wait |= matches!(inst.op, Op::Atomic(..));
            plane_work +=
                if is_loop(&inst.op) || matches!(inst.op, Op::Matrix(_)) { SOLO_WORK } else { 1 };
        });
        let written = kernel.memories.iter().filter_map(|memory| match memory.space {
            Space::Global { binding, writable: true } => Some(binding as usize),
            _ => None,
        });
        Ok(Self {
            name: kernel.name.clone(),
            entry,
            written: written.collect(),
            faults: kernel.faults.clone(),
            scratch_bytes: source.scratch_bytes,
            needs_deep_stack: bytes > CALLER_STACK_BYTES,
            cube_work: plane_work * u64::from(kernel.units().div_ceil(lanes)),
            sharing: if may_wait { Sharing::InOrder } else { Sharing::InParts },
            _library: library,
        })
    }

    /// Runs a grid, and returns the earliest cube's fault among those that were met.
    ///
    /// # Safety
    ///
    /// The kernel stays within `buffers` when given `words`, and nothing else uses what it writes.
    pub(crate) unsafe fn run(
        &self,
        pool: &mut Pool,
        count: [u32; 3],
        buffers: &[Bound],
        words: &[u32],
    ) -> Result<(), Error> {
        let launch = &Launch {
            buffers: buffers.as_ptr(),
            words: words.as_ptr(),
            count,
            stop: u64::MAX.into(),
        };
        let (cubes, first) =
            (count.into_iter().map(u64::from).product::<u64>(), Mutex::new(Fault::NONE));
        let sharing = if cubes.saturating_mul(self.cube_work) > SOLO_WORK {
            self.sharing
        } else {
            Sharing::Alone
        };
        let run = |pool: &mut Pool| {
            pool.share(cubes, sharing, self.scratch_bytes, &|range, scratch| {
                let mut fault = Fault::NONE;
                // SAFETY: the scratch is this thread's and of the kernel's size, and the caller vouches for the rest.
                unsafe { (self.entry)(launch, range.start, range.end, &mut fault, scratch) };
                if fault.cube != Fault::NONE.cube
                    && launch.stop.fetch_min(fault.cube, Relaxed) > fault.cube
                {
                    let mut first = first.lock().unwrap_or_else(PoisonError::into_inner);
                    *first = std::cmp::min_by_key(*first, fault, |one| one.cube);
                }
                range.end < launch.stop.load(Relaxed)
            })
        };
        if self.needs_deep_stack {
            pool::on_deep_stack(|| run(pool))??
        } else {
            run(pool)?
        }
        match first.into_inner().unwrap_or_else(PoisonError::into_inner) {
            Fault { cube: u64::MAX, .. } => Ok(()),
            fault => Err(self.explain(fault, count)),
        }
    }

    fn explain(&self, fault: Fault, count: [u32; 3]) -> Error {
        let (FaultSite { cause, location }, [x, y, _]) =
            (self.faults[fault.site as usize / 2], count.map(u64::from));
        let cube = [fault.cube % x, fault.cube / x % y, fault.cube / x / y].map(|at| at as u32);
        let cause =
            trap_cause(cause, fault.unit, cube, (fault.site % 2 == 1).then_some(fault.bounds));
        Error::fault(&self.name, cause, location.file, location.line)
    }
}
