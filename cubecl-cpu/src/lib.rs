//! Runs kernels on the host by interpreting their IR, and checks them as they run.
//!
//! The `cpu` device needs no driver. It has a GPU's shapes, which [`Options`] can change, and none
//! of its speed. Cubes run one after another, and the units of a cube run in lockstep. In a kernel
//! that waits at mbarriers, each plane runs on its own until it blocks. There are no clusters.
//!
//! # What it checks
//!
//! These stop the launch, and the next `read` or `sync` returns an [`Error::Fault`] with the line:
//!
//! - whatever would panic in Rust, with the unit, and any index and length;
//! - an access outside its memory;
//! - a data race in shared or global memory, between units or between cubes;
//! - a read of shared memory that nothing wrote, unless the value is discarded;
//! - an access to either end of an asynchronous copy that has not been awaited;
//! - a cube's barrier that only some of its units reach;
//! - a matrix operation that only some of a plane's units reach, whose operands differ between
//!   them, or that is misaligned.
//!
//! With mbarriers, TMA and warpgroups, so do these:
//!
//! - an access to a TMA load's tile with no wait for its phase, or a wait with the wrong parity;
//! - a TMA load into a stage that is still being read;
//! - a write to a tile that a TMA store or a wgmma still reads;
//! - a write that a TMA store or a wgmma reads with no proxy fence (`publish_shared`) between;
//! - an mbarrier that is not initialised, has too many arrivals or expects too few bytes;
//! - a deadlock, with the arrivals and the bytes that the phase lacks;
//! - an access to an accumulator while a wgmma is in flight, or a wgmma with no `begin`;
//! - a warpgroup operation that only some of the warpgroup's units reach;
//! - a cube that ends with a TMA load, a TMA store or a wgmma in flight.
//!
//! Races are found by happens-before order, not by timing. The checker remembers two reads of each
//! scalar, so it can miss a race with a third reader. Register counts are not checked.
//!
//! Whatever else is undefined on a GPU holds poison: a NaN in every float type.

#![warn(unreachable_pub)]

mod check;
mod copies;
mod decode;
mod fragment;
mod lanewise;
mod liveness;
mod machine;
mod matrix;
mod memory;
mod options;
mod pipeline;
mod plane;
mod program;
mod queue;
mod registers;
mod scheduler;
#[cfg(test)]
mod tests;

pub use options::Options;

use cubecl_ir::{FaultSite, Kernel};
use cubecl_runtime::{Client, DeviceClass, DeviceInfo, DeviceKind, Error};
use memory::Bytes;

fn info() -> DeviceInfo {
    let driver = concat!("cubecl-cpu ", env!("CARGO_PKG_VERSION")).into();
    DeviceInfo::new(DeviceKind::Cpu, 0, "interpreter".into(), DeviceClass::Interpreter, driver)
}

/// The one device, which is always there.
pub fn devices() -> Result<Vec<DeviceInfo>, Error> {
    Ok(vec![info()])
}

/// Opens device 0 with the default [`Options`].
pub fn open(index: usize) -> Result<Client, Error> {
    match index {
        0 => open_with(Options::new()),
        _ => Err(Error::NoDevice(format!("there is no cpu:{index}; the interpreter is cpu:0"))),
    }
}

/// Opens the device with the shapes that `options` give it.
pub fn open_with(options: Options) -> Result<Client, Error> {
    let capabilities = options.capabilities()?;
    let compiler = queue::Interpreter { plane_width: options.checked_plane_width()? };
    Client::from_backend(info(), capabilities, compiler, queue::HostQueue::default())
}

/// Runs a kernel, in legal form or not, and returns the site of the first assertion that failed.
/// What the checker finds is an error, and leaves the run unfinished.
///
/// This function supplies the fault word: `buffers` and `params` leave out what legalising adds
/// for it, and the value of `params[Kernel::FAULT_BASE_WORD]` is ignored.
#[doc(hidden)]
pub fn interpret(
    kernel: &Kernel,
    options: &Options,
    cube_count: [u32; 3],
    buffers: &mut [Vec<u8>],
    params: &[u32],
) -> Result<Option<FaultSite>, Error> {
    let kernel = &cubecl_ir::lower_for_loops(kernel.clone());
    let program = decode::decode(kernel, options.checked_plane_width()?)?;
    let bindings = (kernel.bindings - u32::from(kernel.reports_faults)) as usize;
    let words = kernel.param_words as usize;
    if (buffers.len(), params.len()) != (bindings, words) {
        return Err(Error::InvalidArgument(format!(
            "kernel `{}` takes {bindings} buffers and {words} parameter words, not {} and {}",
            kernel.name,
            buffers.len(),
            params.len()
        )));
    }
    let mut params = params.to_vec();
    params[Kernel::FAULT_BASE_WORD as usize] = 1;
    let mut fault_word = [0; 16];
    let buffers = buffers.iter_mut().map(Vec::as_mut_slice).chain([&mut fault_word[..]]);
    if let Err(stop) = machine::run(&program, cube_count, buffers.map(Bytes::Writable), &params) {
        return stop.site.map(Some).ok_or(stop.error);
    }
    let code: u32 = bytemuck::pod_read_unaligned(&fault_word[..4]);
    match code.checked_sub(1).map(|site| kernel.faults.get(site as usize)) {
        None => Ok(None),
        Some(Some(&site)) => Ok(Some(site)),
        Some(None) => Err(Error::Device(format!("the fault code {code} names no site"))),
    }
}
