//! The runtime. An [`Adapter`] is a device that could be opened, and its `Profile` says what it
//! can do. A `Context` is the open device, which everything made on it keeps alive.

mod adapter;
mod batch;
mod bfloat16;
mod buffer;
mod context;
mod features;
mod pipeline;
mod profile;
mod queue;
mod timer;

pub use adapter::{Adapter, adapters};

use ash::vk;
use cubecl_runtime::{Client, Error};
use std::sync::Arc;

/// Opens a device of its own for a new client.
pub fn open(adapter: &Adapter) -> Result<Client, Error> {
    let _span = tracing::debug_span!("open", device = %adapter.info).entered();
    let (profile, features) = profile::Profile::query(adapter)?;
    let capabilities = profile.capabilities.clone();
    let context = Arc::new(context::Context::new(adapter, profile, features)?);
    let queue = queue::CommandQueue::new(context.clone());
    Client::from_backend(adapter.info.clone(), capabilities, pipeline::Pipelines(context), queue)
}

/// Makes the error for a driver call that failed while `doing` something.
fn failed(doing: &'static str) -> impl Fn(vk::Result) -> Error {
    move |code| {
        Error::Device(match code {
            vk::Result::ERROR_DEVICE_LOST => {
                "the Vulkan device was lost, as happens when a kernel runs too long or an \
                 unchecked one leaves its buffers; open a new client"
                    .into()
            }
            _ => format!("Vulkan failed with {code:?} while {doing}"),
        })
    }
}
