//! WGSL code generator and wgpu runtime.
//!
//! wgpu's own environment variables apply, such as `WGPU_BACKEND` and `WGPU_VALIDATION`.

mod adapter;
mod download;
mod gpu;
mod pipeline;
mod queue;
mod wgsl;

#[doc(hidden)]
pub use wgsl::generate;

use cubecl_runtime::{Client, DeviceInfo, Error};
use std::sync::Arc;

/// Lists wgpu's adapters, real GPUs first.
pub fn devices() -> Result<Vec<DeviceInfo>, Error> {
    let adapters = adapter::list()?;
    Ok(adapters.iter().enumerate().map(|(index, found)| adapter::describe(found, index)).collect())
}

/// Opens the adapter at `index` in [`devices`].
pub fn open(index: usize) -> Result<Client, Error> {
    let adapters = adapter::list()?;
    let adapter = adapters.get(index).ok_or_else(|| {
        let last = adapters.len() - 1;
        Error::NoDevice(format!("there is no wgpu:{index}; use an index from 0 to {last}"))
    })?;
    let gpu = Arc::new(gpu::Gpu::open(adapter)?);
    Client::from_backend(
        adapter::describe(adapter, index),
        adapter::capabilities(adapter),
        pipeline::Compiler::new(gpu.clone()),
        queue::Queue::new(gpu)?,
    )
}
