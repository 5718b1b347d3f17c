//! An open wgpu device, whose every failure becomes an [`Error`].
//!
//! wgpu reports errors to a callback, which on a shared device is the program's own. So each call that
//! can fail is in an error scope. Where a failure harms nothing else, as when making a buffer or a
//! pipeline, [`Gpu::catch`] takes it. Any other means that commands were dropped, so [`Gpu::require`]
//! gives the device up rather than show stale data.

use crate::adapter::USED_FEATURES;
use cubecl_runtime::Error;
use cubecl_runtime::backend::lost;
use std::sync::{Arc, OnceLock};
use wgpu::{ErrorFilter, wgc};

/// A position in the order of a device's submissions.
pub(crate) type Submission = u64;

pub(crate) struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub limits: wgpu::Limits,
    /// `wgpu::Device::poll` panics if the device is lost. The layer below it returns an error.
    core_device: Arc<wgc::device::Device>,
    core_queue: Arc<wgc::device::queue::Queue>,
    failure: Arc<OnceLock<String>>,
}

impl Gpu {
    pub(crate) fn open(adapter: &wgpu::Adapter) -> Result<Self, Error> {
        let descriptor = wgpu::DeviceDescriptor {
            required_features: adapter.features() & USED_FEATURES,
            required_limits: adapter.limits(),
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))
            .map_err(|error| Error::Device(format!("wgpu cannot open the adapter: {error}")))?;
        let gpu = Self::new(device, queue)?;
        let (on_error, on_loss) = (gpu.failure.clone(), gpu.failure.clone());
        gpu.device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            on_error.get_or_init(|| error.to_string());
        }));
        gpu.device.set_device_lost_callback(move |reason, message| {
            on_loss.get_or_init(|| format!("{message} ({reason:?})"));
        });
        Ok(gpu)
    }

    pub(crate) fn new(device: wgpu::Device, queue: wgpu::Queue) -> Result<Self, Error> {
        let (core_device, core_queue) = device.as_core().zip(queue.as_core()).ok_or_else(|| {
            Error::NoDevice("the adapter is not one of wgpu's native ones".into())
        })?;
        let (limits, failure) = (device.limits(), Arc::default());
        Ok(Self { device, queue, limits, core_device, core_queue, failure })
    }

    /// Fails if the device has been lost, or has dropped a command.
    pub(crate) fn check(&self) -> Result<(), Error> {
        match self.failure.get().is_none() && self.core_device.is_valid() {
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
        self.catch(step, |error| self.fail(error))
    }

    /// Runs `create`, and turns the error that it raises, if any, into one of ours.
    pub(crate) fn catch<T>(
        &self,
        create: impl FnOnce(&wgpu::Device) -> T,
        explain: impl FnOnce(wgpu::Error) -> Error,
    ) -> Result<T, Error> {
        // Validation comes last, as its error may only say that an earlier step failed.
        let scopes = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory]
            .map(|filter| self.device.push_error_scope(filter));
        let created = create(&self.device);
        let errors = scopes.into_iter().rev().map(|scope| pollster::block_on(scope.pop()));
        let error = errors.fold(None, Option::or);
        self.check()?;
        error.map_or(Ok(created), |error| Err(explain(error)))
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
            |error| match error {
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
        let submission = self.require(|_| {
            let commands = encoder.map(wgpu::CommandEncoder::finish);
            self.core_queue.submit(commands.as_ref().and_then(|one| one.as_core()).as_slice())
        })?;
        submission.ok_or_else(|| self.fail("wgpu refused a submission"))
    }

    pub(crate) fn wait(&self, submission: Submission) -> Result<(), Error> {
        let wait = wgpu::wgt::PollType::Wait { submission_index: Some(submission), timeout: None };
        self.core_device.poll(wait).map_err(|error| self.fail(error))?;
        self.check()
    }
}
