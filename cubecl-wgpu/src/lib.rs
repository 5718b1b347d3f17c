//! WGSL code generator and wgpu runtime.
//!
//! wgpu's own environment variables apply, such as `WGPU_BACKEND` and `WGPU_VALIDATION`.
//!
//! Programs use this through `cubecl`, or beside `cubecl-core`:
//!
//! ```no_run
//! let client = cubecl_wgpu::open(0)?;
//! println!("{}", client.info());
//! # Ok::<(), cubecl_runtime::Error>(())
//! ```

#![warn(unreachable_pub)]

mod adapter;
mod bytes;
mod download;
mod export;
mod gpu;
mod interop;
mod pipeline;
mod queue;
mod timer;
mod wgsl;

pub use export::export;
pub use interop::{lend, open_on, wrap};
pub use wgpu;

use cubecl_runtime::{Client, DeviceInfo, Error};
use std::sync::Arc;

/// Lists wgpu's adapters, real GPUs first.
pub fn devices() -> Result<Vec<DeviceInfo>, Error> {
    let adapters = adapter::list()?;
    Ok(adapters
        .iter()
        .enumerate()
        .map(|(index, found)| adapter::describe(&found.get_info(), index))
        .collect())
}

/// Opens the adapter at `index` in [`devices`].
pub fn open(index: usize) -> Result<Client, Error> {
    let adapters = adapter::list()?;
    let adapter = adapters.get(index).ok_or_else(|| {
        let last = adapters.len() - 1;
        Error::NoDevice(format!("there is no wgpu:{index}; use an index from 0 to {last}"))
    })?;
    client(gpu::Gpu::open(adapter)?, index)
}

fn client(gpu: gpu::Gpu, index: usize) -> Result<Client, Error> {
    let gpu = Arc::new(gpu);
    Client::from_backend(
        adapter::describe(&gpu.device.adapter_info(), index),
        adapter::capabilities(&gpu.device),
        pipeline::Compiler::new(gpu.clone()),
        queue::Queue::new(gpu)?,
    )
}
