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
mod platform;
mod queue;
mod timer;
mod wgsl;

pub use export::export;
pub use interop::{lend, open_on, wrap};
pub use wgpu;

use cubecl_runtime::{Client, DeviceInfo, Error, backend};
use std::sync::Arc;

/// Lists wgpu's adapters, real GPUs first. In a browser, that takes [`devices_async`].
pub fn devices() -> Result<Vec<DeviceInfo>, Error> {
    blocking("devices_async", devices_async())
}

/// [`devices`] without blocking. A browser has one, and may tell its name only once it is open.
pub async fn devices_async() -> Result<Vec<DeviceInfo>, Error> {
    let adapters = adapter::list().await?;
    let describe =
        |(index, found): (_, &wgpu::Adapter)| adapter::describe(&found.get_info(), index);
    Ok(adapters.iter().enumerate().map(describe).collect())
}

/// Opens the adapter at `index` in [`devices`]. In a browser, that takes [`open_async`].
pub fn open(index: usize) -> Result<Client, Error> {
    blocking("open_async", open_async(index))
}

/// [`open`] without blocking.
pub async fn open_async(index: usize) -> Result<Client, Error> {
    let adapters = adapter::list().await?;
    let adapter = adapters.get(index).ok_or_else(|| {
        let last = adapters.len() - 1;
        Error::NoDevice(format!("there is no wgpu:{index}; use an index from 0 to {last}"))
    })?;
    client(gpu::Gpu::open(adapter).await?, index)
}

fn blocking<T>(async_form: &str, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    if platform::IS_BROWSER {
        Err(backend::cannot_block(async_form))
    } else {
        pollster::block_on(work)
    }
}

fn client(gpu: gpu::Gpu, index: usize) -> Result<Client, Error> {
    let gpu = Arc::new(gpu);
    Client::from_backend(
        adapter::describe(&platform::adapter_info(&gpu.device), index),
        adapter::capabilities(&gpu.device),
        pipeline::Compiler::new(gpu.clone()),
        queue::Queue::new(gpu)?,
    )
}
