//! The runtime. An [`Adapter`] is a device that could be opened, and its `Profile` says what it
//! can do. A `Context` is the open device, which everything made on it keeps alive.

mod adapter;
mod batch;
mod bfloat16;
mod buffer;
mod context;
mod descriptors;
mod executable;
mod features;
mod fma;
mod interop;
mod matrix2;
mod pipeline;
mod profile;
mod queue;
mod timer;

pub(crate) use adapter::{Adapter, adapters};
pub use interop::{lend, open_on, wrap};

use ash::vk;
use context::{Context, Device};
use cubecl_runtime::backend::lost;
use cubecl_runtime::{Client, Error};
use features::Features;
use profile::Profile;
use std::sync::Arc;

/// Opens a device of its own for a new client.
pub(crate) fn open(adapter: &Adapter) -> Result<Client, Error> {
    let _span = tracing::debug_span!("open", device = %adapter.info).entered();
    let features = Features::query(adapter);
    let profile = Profile::query(adapter, &features)?;
    let device = Device { raw: features.create_device(adapter)?, is_shared: false };
    // SAFETY: the device was made with one queue of this family.
    let queue = unsafe { device.get_device_queue(adapter.queue_family, 0) };
    client(adapter, profile, device, queue)
}

fn client(
    adapter: &Adapter,
    profile: Profile,
    device: Device,
    queue: vk::Queue,
) -> Result<Client, Error> {
    let capabilities = profile.capabilities.clone();
    let context = Arc::new(Context::new(adapter, profile, device)?);
    let queue = queue::CommandQueue::new(context.clone(), queue);
    Client::from_backend(adapter.info.clone(), capabilities, pipeline::Pipelines(context), queue)
}

/// Makes the error for a driver call that failed while `doing` something.
fn failed(doing: &'static str) -> impl Fn(vk::Result) -> Error {
    move |code| match code {
        vk::Result::ERROR_DEVICE_LOST => lost(
            "Vulkan gave it up, as happens when a kernel runs too long or an unchecked one leaves \
             its buffers",
        ),
        vk::Result::ERROR_OUT_OF_DEVICE_MEMORY | vk::Result::ERROR_OUT_OF_HOST_MEMORY => {
            Error::out_of_memory(0)
        }
        _ => Error::Device(format!("Vulkan failed with {code:?} while {doing}")),
    }
}
