//! An open wgpu device, whose every failure becomes an [`Error`].
//!
//! wgpu reports errors to a callback, which on a shared device is the program's own. So each call that
//! can fail is in an error scope. Where a failure harms nothing else, as when making a buffer or a
//! pipeline, [`Gpu::catch`] takes it. Any other means that commands were dropped, so [`Gpu::require`]
//! gives the device up rather than show stale data. A browser reports too late for either, so there every failure
//! gives the device up.

use crate::adapter::USED_FEATURES;
use crate::platform::{Driver, Submission};
use cubecl_runtime::Error;
use cubecl_runtime::backend::lost;
use std::sync::{Arc, OnceLock};
use wgpu::ErrorFilter;

/// The first reason for which a device was given up.
pub(crate) type Failure = Arc<OnceLock<String>>;

pub(crate) struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub limits: wgpu::Limits,
    pub driver: Driver,
    failure: Failure,
}

pub(crate) fn watch_for_loss(device: &wgpu::Device, failure: &Failure) {
    let failure = failure.clone();
    device.set_device_lost_callback(move |reason, message| {
        failure.get_or_init(|| format!("{message} ({reason:?})"));
    });
}

impl Gpu {
    pub(crate) async fn open(adapter: &wgpu::Adapter) -> Result<Self, Error> {
        let descriptor = wgpu::DeviceDescriptor {
            required_features: adapter.features() & USED_FEATURES,
            required_limits: adapter.limits(),
            ..Default::default()
        };
        let (device, queue) = adapter
            .request_device(&descriptor)
            .await
            .map_err(|error| Error::Device(format!("wgpu cannot open the adapter: {error}")))?;
        let gpu = Self::new(device, queue, true)?;
        let on_error = gpu.failure.clone();
        gpu.device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            on_error.get_or_init(|| error.to_string());
        }));
        watch_for_loss(&gpu.device, &gpu.failure);
        Ok(gpu)
    }

    /// On a device that `is_own`, or else the program's.
    pub(crate) fn new(
        device: wgpu::Device,
        queue: wgpu::Queue,
        is_own: bool,
    ) -> Result<Self, Error> {
        let (limits, failure) = (device.limits(), Failure::default());
        let driver = Driver::new(&device, &queue, is_own, &failure)?;
        Ok(Self { device, queue, limits, driver, failure })
    }

    /// Fails if the device has been lost, or has dropped a command.
    pub(crate) fn check(&self) -> Result<(), Error> {
        match self.failure.get().is_none() && self.driver.is_valid() {
            true => Ok(()),
            false => Err(self.fail("wgpu has given it up, or it was destroyed")),
        }
    }

    /// Marks the device as failed, and returns the first reason for that.
    pub(crate) fn fail(&self, reason: impl ToString) -> Error {
        lost(self.failure.get_or_init(|| reason.to_string()))
    }

    /// Runs a step that commands depend on.
    pub(crate) fn require<T>(&self, step: impl FnOnce(&wgpu::Device) -> T) -> Result<T, Error> {
        let failure = self.failure.clone();
        self.catch(step, move |error| lost(failure.get_or_init(|| error.to_string())))
    }

    /// Runs `create`, and turns the error that it raises, if any, into one of ours.
    pub(crate) fn catch<T>(
        &self,
        create: impl FnOnce(&wgpu::Device) -> T,
        explain: impl FnOnce(wgpu::Error) -> Error + 'static,
    ) -> Result<T, Error> {
        // Validation comes last, as its error may only say that an earlier step failed.
        let scopes = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory]
            .map(|filter| self.device.push_error_scope(filter));
        let created = create(&self.device);
        let [validation, internal, memory] = scopes;
        let (memory, internal, validation) = (memory.pop(), internal.pop(), validation.pop());
        let error = self.driver.error(async move {
            memory.await.or(internal.await).or(validation.await).map(explain)
        });
        self.check()?;
        error.map_or(Ok(created), Err)
    }

    /// The pipeline of one of the backend's own shaders.
    pub(crate) fn built_in(&self, source: &str) -> Result<wgpu::ComputePipeline, Error> {
        let source = wgpu::ShaderSource::Wgsl(source.into());
        self.require(|device| {
            device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: None,
                module: &device
                    .create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
                entry_point: None,
                compilation_options: Default::default(),
                cache: None,
            })
        })
    }

    /// Runs so many `cubes` of such a `pipeline`.
    pub(crate) fn dispatch<const N: usize>(
        &self,
        pass: &mut wgpu::ComputePass,
        pipeline: &wgpu::ComputePipeline,
        buffers: [wgpu::BufferBinding; N],
        cubes: u32,
    ) -> Result<(), Error> {
        let entries = (0..).zip(buffers).map(|(binding, buffer)| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(buffer),
        });
        let group = self.require(|device| {
            device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &pipeline.get_bind_group_layout(0),
                entries: &Vec::from_iter(entries),
            })
        })?;
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups(cubes, 1, 1);
        Ok(())
    }

    pub(crate) fn buffer(
        &self,
        bytes: u64,
        usage: wgpu::BufferUsages,
    ) -> Result<wgpu::Buffer, Error> {
        if bytes > self.limits.max_buffer_size {
            return Err(Error::out_of_memory(bytes));
        }
        let descriptor =
            wgpu::BufferDescriptor { label: None, size: bytes, usage, mapped_at_creation: false };
        self.catch(
            |device| device.create_buffer(&descriptor),
            move |error| match error {
                wgpu::Error::OutOfMemory { .. } => Error::out_of_memory(bytes),
                other => Error::Device(other.to_string()),
            },
        )
    }

    /// Sends the queue's pending writes to the device, and then the commands.
    pub(crate) fn submit(
        &self,
        encoder: Option<wgpu::CommandEncoder>,
    ) -> Result<Submission, Error> {
        let submission =
            self.require(|_| self.driver.submit(encoder.map(wgpu::CommandEncoder::finish)))?;
        submission.ok_or_else(|| self.fail("wgpu refused a submission"))
    }

    /// Blocks until a `submission` has finished, unless this is a browser.
    pub(crate) fn wait(&self, submission: Submission) -> Result<(), Error> {
        self.driver.wait(submission).map_err(|error| self.fail(error))?;
        self.check()
    }
}
