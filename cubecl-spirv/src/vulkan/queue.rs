//! Gathers commands into batches, submits them, and recycles those that have finished.
//!
//! Batches are numbered from 1 and finish in order. A buffer that is freed waits in the batch that
//! last used it.

use super::batch::{Batch, MAX_INLINE_BYTES};
use super::buffer::{Buffer, Place};
use super::context::Context;
use super::pipeline::Pipeline;
use super::timer::Timer;
use ash::vk;
use cubecl_runtime::Error;
use cubecl_runtime::backend::{Download, Queue};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

/// Past either of these, the caller waits for the device to catch up.
const MAX_BATCHES_IN_FLIGHT: usize = 128;
const MAX_RETIRED_BYTES: u64 = 128 << 20;

/// An upload is staged in pieces of this size, so that the device copies one while the host fills
/// the next.
const STAGING_BYTES: usize = 4 << 20;

pub struct CommandQueue {
    context: Arc<Context>,
    handle: vk::Queue,
    /// The batch that is recording. Its serial number follows `submitted`.
    open: Option<Batch>,
    in_flight: VecDeque<Batch>,
    spare: Vec<Batch>,
    submitted: u64,
    /// Why commands were lost. Nothing that came after them could be trusted, so it is final.
    failure: Option<Error>,
    /// Holds the words of a launch that has too many to push.
    params: Option<Arc<Buffer>>,
    timer: Option<Timer>,
}

impl CommandQueue {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            // SAFETY: the device was made with one queue of this family.
            handle: unsafe { context.device.get_device_queue(context.queue_family, 0) },
            context,
            open: None,
            in_flight: VecDeque::new(),
            spare: Vec::new(),
            submitted: 0,
            failure: None,
            params: None,
            timer: None,
        }
    }

    fn check(&self) -> Result<(), Error> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Gives up on the queue, and keeps `error` for every later call.
    fn fail(&mut self, error: Error) -> Error {
        self.wait_idle();
        self.open = None;
        self.in_flight.clear();
        self.failure.get_or_insert(error).clone()
    }

    fn wait_idle(&mut self) {
        // SAFETY: no other thread uses the queue.
        if let Err(code) = unsafe { self.context.device.queue_wait_idle(self.handle) } {
            // A lost device runs nothing more, which serves as well.
            tracing::debug!(?code, "the Vulkan queue did not drain");
        }
    }

    /// The batch that takes the next command.
    fn batch(&mut self) -> Result<&mut Batch, Error> {
        let batch = match self.open {
            Some(ref mut batch) => return Ok(batch),
            None => {
                self.check()?;
                self.recycle()?;
                if self.in_flight.len() >= MAX_BATCHES_IN_FLIGHT {
                    self.wait_for_oldest()?;
                }
                let mut batch = self.spare.pop().map_or_else(|| Batch::new(&self.context), Ok)?;
                batch.start(self.submitted + 1)?;
                batch
            }
        };
        Ok(self.open.insert(batch))
    }

    fn submit(&mut self) -> Result<(), Error> {
        let Some(mut batch) = self.open.take() else { return self.check() };
        tracing::trace!(serial = batch.serial, "submit");
        batch.submit(self.handle).map_err(|error| self.fail(error))?;
        self.submitted = batch.serial;
        self.in_flight.push_back(batch);
        Ok(())
    }

    fn submit_if_full(&mut self) -> Result<(), Error> {
        if self.open.as_ref().is_some_and(Batch::is_full) { self.submit() } else { Ok(()) }
    }

    /// Takes back the batches that have finished, and releases their buffers.
    fn recycle(&mut self) -> Result<(), Error> {
        if self.in_flight.is_empty() {
            return Ok(());
        }
        let finished = self.context.finished().map_err(|error| self.fail(error))?;
        while let Some(mut batch) = self.in_flight.pop_front_if(|batch| batch.serial <= finished) {
            batch.release();
            self.spare.push(batch);
        }
        Ok(())
    }

    fn wait(&mut self, serial: u64) -> Result<(), Error> {
        self.context.wait(serial).map_err(|error| self.fail(error))?;
        self.recycle()
    }

    fn wait_for_oldest(&mut self) -> Result<(), Error> {
        self.wait(self.in_flight.front().map_or(0, |batch| batch.serial))
    }

    fn drain(&mut self) -> Result<(), Error> {
        self.submit()?;
        self.wait(self.submitted)
    }

    fn buffer(&mut self, bytes: u64, place: Place) -> Result<Buffer, Error> {
        self.check()?;
        self.recycle()?;
        // The newest batch is never waited for, so that the device keeps some work.
        while self.in_flight.len() > 1 && self.retired_bytes() > MAX_RETIRED_BYTES {
            self.wait_for_oldest()?;
        }
        match Buffer::new(&self.context, bytes, place) {
            Err(Error::OutOfMemory { .. }) if self.retired_bytes() > 0 => {
                self.drain()?;
                Buffer::new(&self.context, bytes, place)
            }
            other => other,
        }
    }

    fn retired_bytes(&self) -> u64 {
        self.in_flight.iter().chain(&self.open).map(|batch| batch.retired_bytes).sum()
    }

    fn params_buffer(&mut self) -> Result<Arc<Buffer>, Error> {
        if let Some(buffer) = &self.params {
            return Ok(buffer.clone());
        }
        let buffer = Arc::new(self.buffer(MAX_INLINE_BYTES as u64, Place::Device)?);
        Ok(self.params.insert(buffer).clone())
    }
}

impl Queue for CommandQueue {
    type Program = Pipeline;
    type Memory = Buffer;

    fn allocate(&mut self, bytes: u64) -> Result<Buffer, Error> {
        self.buffer(bytes, Place::Device)
    }

    fn free(&mut self, memory: Buffer) {
        let mut unfinished = self.open.iter_mut().chain(self.in_flight.iter_mut().rev());
        if let Some(batch) = unfinished.find(|batch| batch.serial == memory.last_use()) {
            batch.retire(memory);
            // The queue keeps a failure here, and the next call returns it.
            let _ = self.submit_if_full().and_then(|()| self.recycle());
        }
    }

    fn clear(&mut self, memory: &Buffer) -> Result<(), Error> {
        self.batch()?.clear(memory);
        self.submit_if_full()
    }

    fn write(&mut self, memory: &Buffer, offset: u64, data: &[u8]) -> Result<(), Error> {
        for (piece, offset) in data.chunks(STAGING_BYTES).zip((offset..).step_by(STAGING_BYTES)) {
            let mut staging = self.buffer(piece.len() as u64, Place::Staging)?;
            staging.mapped().copy_from_slice(piece);
            self.batch()?.upload(staging, memory, offset);
            self.submit_if_full()?;
        }
        Ok(())
    }

    fn launch(
        &mut self,
        program: &Pipeline,
        cube_count: [u32; 3],
        memories: &[&Buffer],
        params: &[u32],
    ) -> Result<(), Error> {
        let memories = memories.iter().copied();
        if program.params_in_buffer {
            let buffer = self.params_buffer()?;
            let batch = self.batch()?;
            batch.write_inline(&buffer, bytemuck::cast_slice(params));
            batch.launch(program, cube_count, memories.chain([&*buffer]), &[])?;
        } else {
            self.batch()?.launch(program, cube_count, memories, params)?;
        }
        self.submit_if_full()
    }

    fn download(&mut self, parts: &[(&Buffer, u64)]) -> Result<Box<dyn Download>, Error> {
        let staging = parts.iter().map(|&(_, bytes)| self.buffer(bytes, Place::Staging));
        let staging = staging.collect::<Result<Vec<_>, _>>()?;
        if !parts.is_empty() {
            self.batch()?.download(parts.iter().map(|&(memory, _)| memory).zip(&staging));
        }
        self.submit()?;
        let unfinished = Some(self.submitted);
        Ok(Box::new(StagedDownload { context: self.context.clone(), unfinished, staging }))
    }

    fn start_timer(&mut self) -> Result<(), Error> {
        if self.timer.is_none() && self.context.timestamp_bits > 0 {
            self.timer = Some(Timer::new(&self.context)?);
        }
        if let Some(Timer { pool, .. }) = self.timer {
            self.batch()?.timestamp(pool, Timer::START);
        }
        Ok(())
    }

    fn stop_timer(&mut self) -> Result<Option<Duration>, Error> {
        if let Some(Timer { pool, .. }) = self.timer {
            self.batch()?.timestamp(pool, Timer::STOP);
        }
        self.drain()?;
        self.timer.as_ref().map(Timer::elapsed).transpose()
    }
}

impl Drop for CommandQueue {
    fn drop(&mut self) {
        if let Err(error) = self.submit() {
            tracing::debug!(%error, "a Vulkan queue that had failed was dropped");
        }
        self.wait_idle();
    }
}

/// Staging buffers that a submitted batch fills.
struct StagedDownload {
    context: Arc<Context>,
    /// The batch's serial number, until it has been waited for.
    unfinished: Option<u64>,
    staging: Vec<Buffer>,
}

impl StagedDownload {
    fn finish(&mut self) -> Result<(), Error> {
        self.unfinished.take().map_or(Ok(()), |serial| self.context.wait(serial))
    }
}

impl Download for StagedDownload {
    fn wait(mut self: Box<Self>, receive: &mut dyn FnMut(&[u8])) -> Result<(), Error> {
        self.finish()?;
        self.staging.iter_mut().for_each(|part| receive(part.mapped()));
        Ok(())
    }
}

impl Drop for StagedDownload {
    fn drop(&mut self) {
        // The buffers must outlive the copy. A lost device is reported by the queue's next call.
        let _ = self.finish();
    }
}
