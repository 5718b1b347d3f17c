//! wgpu's own implementation, on Vulkan, Metal or DirectX 12.

use super::Submission;
use crate::gpu::Failure;
use cubecl_runtime::Error;
use cubecl_runtime::backend::Job;
use std::sync::{Arc, LazyLock};
use wgpu::wgc;

/// naga and drivers recurse into nested blocks, in frames too large for a caller's stack.
const COMPILER_STACK_BYTES: usize = 64 << 20;

static INSTANCE: LazyLock<wgpu::Instance> = LazyLock::new(|| {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    // By default a debug build would load the validation layers.
    descriptor.flags = wgpu::InstanceFlags::empty();
    wgpu::Instance::new(descriptor.with_env())
});

/// The adapters that run compute shaders. There is at least one.
pub(crate) async fn adapters() -> Result<Vec<wgpu::Adapter>, Error> {
    let mut adapters = INSTANCE.enumerate_adapters(wgpu::Backends::all()).await;
    adapters.retain(|adapter| {
        adapter.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
    });
    if adapters.is_empty() {
        return Err(Error::NoDevice(
            "wgpu found no adapter; install a Vulkan, Metal or DirectX 12 driver (Mesa's lavapipe \
             needs no GPU), and see that WGPU_BACKEND does not rule it out"
                .into(),
        ));
    }
    Ok(adapters)
}

pub(crate) fn adapter_info(device: &wgpu::Device) -> wgpu::AdapterInfo {
    device.adapter_info()
}

/// Whether shaders may use an extension of WGSL. naga has all that ours do.
pub(crate) fn has_language_feature(_: &str) -> bool {
    true
}

/// Runs a compiler, or says why it could not.
pub(crate) fn compiling<T: Send>(compile: impl FnOnce() -> T + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(COMPILER_STACK_BYTES)
            .spawn_scoped(scope, compile)
            .map_err(|error| format!("cannot start the compiler's thread: {error}"))
            .and_then(|thread| thread.join().map_err(|_| "wgpu's compiler panicked".into()))
    })
}

/// `wgpu::Device::poll` panics if the device is lost. The layer below it returns an error.
pub(crate) struct Driver {
    device: Arc<wgc::device::Device>,
    queue: Arc<wgc::device::queue::Queue>,
}

impl Driver {
    pub(crate) fn new(
        device: &wgpu::Device,
        queue: &wgpu::Queue,
        _is_own: bool,
        _: &Failure,
    ) -> Result<Self, Error> {
        let (device, queue) = device.as_core().zip(queue.as_core()).ok_or_else(|| {
            Error::NoDevice("the adapter is not one of wgpu's native ones".into())
        })?;
        Ok(Self { device, queue })
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.device.is_valid()
    }

    /// What some error scopes have caught, which is known at once.
    pub(crate) fn error(&self, caught: impl Future<Output = Option<Error>>) -> Option<Error> {
        pollster::block_on(caught)
    }

    pub(crate) fn submit(&self, commands: Option<wgpu::CommandBuffer>) -> Option<Submission> {
        self.queue.submit(commands.as_ref().and_then(|one| one.as_core()).as_slice())
    }

    pub(crate) fn wait(&self, submission: Submission) -> Result<(), String> {
        let wait = wgpu::wgt::PollType::Wait { submission_index: Some(submission), timeout: None };
        self.device.poll(wait).map(drop).map_err(|error| error.to_string())
    }

    /// A callback for wgpu, which [`wait`](Self::wait) runs.
    pub(crate) fn awaited<T, F: FnOnce(T) + Send>(&self, callback: F) -> F {
        callback
    }

    pub(crate) fn call_back(&self, _: Job) {
        unreachable!("its downloads block")
    }
}

pub(crate) fn contents(view: &wgpu::BufferView) -> Result<&[u8], Error> {
    Ok(view)
}
