//! The compiled kernels that a device keeps.
//!
//! The device owns each kernel, and a client's cache only refers to it. So one that nothing else holds
//! can be evicted, once its launches have finished and their faults have been decoded.

pub(crate) mod launched;

use crate::state::Tables;
use crate::stream::Timestamp;
use cubecl_ir::{Assumptions, PrintSite};
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// The most kernels that a device keeps, besides those of recordings.
pub(crate) const MAX_KERNELS: usize = 1024;

/// Eviction waits for the device, so it makes room for many.
pub(crate) const KEPT_KERNELS: usize = MAX_KERNELS / 4 * 3;

/// A kernel that one client can launch.
#[doc(hidden)]
pub struct CompiledKernel {
    pub(crate) name: String,
    pub(crate) program: Box<dyn Any + Send + Sync>,
    /// For each buffer that the caller binds.
    pub(crate) writable: Vec<bool>,
    pub(crate) prints: Option<Arc<[PrintSite]>>,
    pub(crate) tables: Tables,
    pub(crate) param_words: usize,
    pub(crate) cluster: u32,
    pub(crate) assumptions: Assumptions,
    pub(crate) polls_faults: bool,
    pub(crate) fault_base: Option<u32>,
    /// A hash of its IR, which is the same in every process.
    pub(crate) code: String,
    pub(crate) last_launch: LastLaunch,
}

impl CompiledKernel {
    pub(crate) fn reports_faults(&self) -> bool {
        self.fault_base.is_some()
    }
}

/// A [`Timestamp`] that is read and written only under the device's lock, so its halves agree.
#[derive(Default)]
pub(crate) struct LastLaunch {
    stream: AtomicUsize,
    time: AtomicU64,
}

impl LastLaunch {
    pub(crate) fn get(&self) -> Timestamp {
        Timestamp { stream: self.stream.load(Relaxed), time: self.time.load(Relaxed) }
    }

    pub(crate) fn set(&self, Timestamp { stream, time }: Timestamp) {
        self.stream.store(stream, Relaxed);
        self.time.store(time, Relaxed);
    }
}

#[derive(Default)]
pub(crate) struct Kernels(pub Vec<Arc<CompiledKernel>>);

/// Whether no recording, and no launch on its way to the queue, holds the kernel.
fn is_idle(kernel: &Arc<CompiledKernel>) -> bool {
    Arc::strong_count(kernel) == 1
}

impl Kernels {
    pub(crate) fn is_full(&self) -> bool {
        self.0.iter().filter(|kernel| is_idle(kernel)).count() >= MAX_KERNELS
    }

    /// Keeps the `kept` idle kernels that were launched last, and gives the other idle ones to
    /// `evicted`. Their launches must have finished.
    pub(crate) fn evict(&mut self, kept: usize, mut evicted: impl FnMut(CompiledKernel)) {
        let mut kernels = std::mem::take(&mut self.0);
        kernels.sort_by_key(|kernel| std::cmp::Reverse(kernel.last_launch.get().time));
        let mut idle = 0;
        for kernel in kernels {
            idle += usize::from(is_idle(&kernel));
            // Another thread may take it from a client's cache meanwhile, and then it is kept.
            match if idle > kept { Arc::try_unwrap(kernel) } else { Err(kernel) } {
                Ok(kernel) => evicted(kernel),
                Err(kernel) => self.0.push(kernel),
            }
        }
    }
}
