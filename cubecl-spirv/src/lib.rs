//! SPIR-V code generator and Vulkan runtime, for Vulkan 1.2 devices and later.
//!
//! The Vulkan loader is opened when first needed; nothing links to it at build time.
//!
//! Programs use this through `cubecl`, or beside `cubecl-core`:
//!
//! ```no_run
//! let client = cubecl_spirv::open(0)?;
//! println!("{}", client.info());
//! # Ok::<(), cubecl_runtime::Error>(())
//! ```

#![warn(unreachable_pub)]

mod codegen;
mod export;
mod vulkan;

pub use ash;
pub use export::export;
pub use vulkan::{lend, open_on, wrap};

use cubecl_runtime::{Client, DeviceInfo, Error};

/// Lists the Vulkan devices, GPUs first. If there are none, the error says why.
pub fn devices() -> Result<Vec<DeviceInfo>, Error> {
    Ok(vulkan::adapters()?.iter().map(|adapter| adapter.info.clone()).collect())
}

/// Opens the device at `index` in [`devices`].
pub fn open(index: usize) -> Result<Client, Error> {
    let adapters = vulkan::adapters()?;
    let adapter = adapters.get(index).ok_or_else(|| {
        let known: Vec<_> = adapters.iter().map(|adapter| adapter.info.to_string()).collect();
        Error::NoDevice(format!("there is no vulkan:{index}; choose from {}", known.join(", ")))
    })?;
    vulkan::open(adapter)
}
