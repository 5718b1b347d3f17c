//! Runs kernels on the host's processor, at its full speed.
//!
//! A kernel becomes C in which a plane is one SIMD register. The system's compiler builds that, and threads
//! share out the cubes. A launch has finished when it returns.

#![warn(unreachable_pub)]

mod codegen;
mod lend;
mod memory;
mod options;
mod pool;
mod processor;
mod program;
mod queue;
mod toolchain;

pub use lend::{lend, lend_mut};
pub use options::Options;

use cubecl_runtime::{Client, DeviceClass, DeviceInfo, DeviceKind, Error};
use processor::Processor;
use toolchain::Toolchain;

fn info(processor: Processor, toolchain: &Toolchain) -> DeviceInfo {
    let (name, driver) = (processor.to_string(), toolchain.version().into());
    DeviceInfo::new(DeviceKind::Native, 0, name, DeviceClass::Processor, driver)
}

/// The one device, or why there is none.
pub fn devices() -> Result<Vec<DeviceInfo>, Error> {
    let processor = Processor::of_host(None);
    Ok(vec![info(processor, &Toolchain::find(None, processor)?)])
}

/// Opens device 0 with the default [`Options`].
pub fn open(index: usize) -> Result<Client, Error> {
    match index {
        0 => open_with(Options::new()),
        _ => Err(Error::NoDevice(format!("there is no native:{index}; the processor is native:0"))),
    }
}

/// Opens the device with these `options`.
pub fn open_with(options: Options) -> Result<Client, Error> {
    let (threads, processor) =
        (options.checked_threads()?, Processor::of_host(options.checked_plane_width()?));
    let toolchain = Toolchain::find(options.compiler_command(), processor)?;
    toolchain.check()?;
    let (info, capabilities) = (info(processor, &toolchain), processor.capabilities(threads));
    Client::from_backend(info, capabilities, toolchain, queue::NativeQueue::new(threads))
}
