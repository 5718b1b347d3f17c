//! Gathers commands into batches, submits them, and recycles those that have finished.
//!
//! Batches are numbered from 1 and finish in order. A buffer that is freed waits in the newest. Every
//! stream shares the one queue, in which commands overlap unless they conflict.

use super::batch::{Batch, MAX_INLINE_BYTES};
use super::buffer::{Buffer, Place};
use super::context::Context;
use super::pipeline::Program;
use super::timer::Timer;
use ash::vk;
use cubecl_runtime::Error;
use cubecl_runtime::backend::{At, Download, Queue, lost};
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

/// Past either of these, the caller waits for the device to catch up.
const MAX_BATCHES_IN_FLIGHT: usize = 128;
const MAX_RETIRED_BYTES: u64 = 128 << 20;

/// Up to this, an upload of whole words travels in its command.
const INLINE_BYTES: usize = 4096;

/// A larger upload is staged in pieces of this size, so that the device copies one while the host fills
/// the next.
const STAGING_BYTES: usize = 4 << 20;

pub(crate) struct CommandQueue {
    pub context: Arc<Context>,
    handle: vk::Queue,
    /// The secondary batches of the graph that is being made, of which the last takes every command.
    graph: Vec<Batch>,
    /// The batch that is recording. Its serial number follows `submitted`.
    open: Option<Batch>,
    in_flight: VecDeque<Batch>,
    spare: Vec<Batch>,
    submitted: u64,
    /// The error by which commands were lost. Later results could be wrong, so every later call fails.
    failure: Option<Error>,
    /// Holds the words of a launch that has too many to push.
    params: Option<Arc<Buffer>>,
    timer: Option<Timer>,
}

impl CommandQueue {
    pub(crate) fn new(context: Arc<Context>, handle: vk::Queue) -> Self {
        Self {
            context,
            handle,
            graph: Vec::new(),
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
        let error = if let Error::DeviceLost { .. } = error { error } else { lost(error) };
        self.failure.get_or_insert(error).clone()
    }

    fn wait_idle(&mut self) {
        // SAFETY: no other thread uses the queue.
        if let Err(code) = unsafe { self.context.device.queue_wait_idle(self.handle) } {
            // A lost device runs nothing more, so its resources are just as safe to free.
            tracing::debug!(?code, "the Vulkan queue did not drain");
        }
    }

    /// The batch that takes the next command.
    fn batch(&mut self) -> Result<&mut Batch, Error> {
        if self.graph.last().is_some_and(Batch::is_heavy) {
            self.extend_graph()?;
        }
        if self.graph.is_empty() && self.open.is_none() {
            self.check()?;
            self.recycle()?;
            if self.in_flight.len() >= MAX_BATCHES_IN_FLIGHT {
                self.wait_for_oldest()?;
            }
            let fresh = || Batch::new(&self.context, vk::CommandBufferLevel::PRIMARY);
            let mut batch = self.spare.pop().map_or_else(fresh, Ok)?;
            batch.start(self.submitted + 1)?;
            self.open = Some(batch);
        }
        Ok(self.graph.last_mut().or(self.open.as_mut()).expect("one was just opened"))
    }

    fn extend_graph(&mut self) -> Result<(), Error> {
        let mut part = Batch::new(&self.context, vk::CommandBufferLevel::SECONDARY)?;
        part.start(0).map(|()| self.graph.push(part))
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
        // One timed launch, with its parameters, stays in a batch with the mark that ends it.
        let is_timed = self.timer.as_ref().is_some_and(|timer| timer.marks % 2 == 1);
        let is_due = |batch: &Batch| batch.is_full() && !(is_timed && batch.command_count <= 2);
        if self.open.as_ref().is_some_and(is_due) { self.submit() } else { Ok(()) }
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
        Buffer::new(&self.context, bytes, place)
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
    type Program = Program;
    type Memory = Buffer;
    type Graph = Vec<Arc<Batch>>;

    fn allocate(&mut self, bytes: u64) -> Result<Buffer, Error> {
        self.buffer(bytes, Place::Device)
    }

    fn free(&mut self, memory: Buffer) {
        if let Some(newest) = self.open.as_mut().or(self.in_flight.back_mut()) {
            newest.retire(memory);
            // The queue keeps a failure here, and the next call returns it.
            let _ = self.submit_if_full().and_then(|()| self.recycle());
        }
    }

    fn clear(&mut self, memory: &Buffer, bytes: u64) -> Result<(), Error> {
        self.batch()?.clear(memory, bytes);
        self.submit_if_full()
    }

    fn write(&mut self, (memory, offset): At<Buffer>, data: &[u8]) -> Result<(), Error> {
        if data.len() <= INLINE_BYTES && (offset | data.len() as u64).is_multiple_of(4) {
            self.batch()?.write_inline((memory, offset), data);
            return self.submit_if_full();
        }
        for (piece, offset) in data.chunks(STAGING_BYTES).zip((offset..).step_by(STAGING_BYTES)) {
            let mut staging = self.buffer(piece.len() as u64, Place::Staging)?;
            staging.mapped().copy_from_slice(piece);
            let batch = self.batch()?;
            batch.copy((&staging, 0), (memory, offset), staging.bytes);
            batch.retire(staging);
            self.submit_if_full()?;
        }
        Ok(())
    }

    fn copy(&mut self, from: At<Buffer>, to: At<Buffer>, bytes: u64) -> Result<(), Error> {
        self.batch()?.copy(from, to, bytes);
        self.submit_if_full()
    }

    fn launch(
        &mut self,
        program: &Program,
        cube_count: [u32; 3],
        memories: &[&Buffer],
        params: &[u32],
    ) -> Result<(), Error> {
        let mut params = SmallVec::from_slice(params);
        let pipeline = program.pipeline(memories, &mut params)?;
        let memories = memories.iter().copied();
        if pipeline.params_in_buffer {
            let buffer = self.params_buffer()?;
            let batch = self.batch()?;
            batch.write_inline((&buffer, 0), bytemuck::cast_slice(&params));
            batch.launch(&pipeline, cube_count, memories.chain([&*buffer]), &[])?;
        } else {
            self.batch()?.launch(&pipeline, cube_count, memories, &params)?;
        }
        self.submit_if_full()
    }

    fn download(&mut self, parts: &[(At<Buffer>, u64)]) -> Result<Box<dyn Download>, Error> {
        let staging = parts.iter().map(|&(_, bytes)| self.buffer(bytes, Place::Staging));
        let staging = staging.collect::<Result<Vec<_>, _>>()?;
        if !parts.is_empty() {
            self.batch()?.download(parts.iter().map(|&(from, _)| from).zip(&staging));
        }
        self.submit()?;
        let unfinished = Some(self.submitted);
        Ok(Box::new(StagedDownload { context: self.context.clone(), unfinished, staging }))
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.submit()
    }

    fn settle(&mut self) -> Result<(), Error> {
        self.drain().map(|()| self.spare.clear())
    }

    fn start_graph(&mut self) -> Result<bool, Error> {
        self.extend_graph().map(|()| true)
    }

    fn end_graph(&mut self) -> Result<Self::Graph, Error> {
        let parts = std::mem::take(&mut self.graph).into_iter();
        parts.map(|mut part| part.end().map(|()| Arc::new(part))).collect()
    }

    fn replay(&mut self, graph: &Self::Graph) -> Result<(), Error> {
        graph.iter().try_for_each(|part| {
            self.batch()?.replay(part);
            self.submit_if_full()
        })
    }

    fn mark(&mut self) -> Result<(), Error> {
        if self.timer.is_none() && self.context.timestamp_bits > 0 {
            self.timer = Some(Timer::new(&self.context)?);
        }
        self.batch()?;
        if let Some((timer, batch)) = self.timer.as_mut().zip(self.open.as_mut()) {
            batch.timestamp(timer.pool, timer.marks);
            timer.marks += 1;
        }
        Ok(())
    }

    fn intervals(&mut self) -> Result<Option<Vec<Duration>>, Error> {
        if self.timer.as_ref().is_some_and(|timer| timer.marks > 0) {
            self.drain()?;
        }
        match &mut self.timer {
            Some(timer) => timer.intervals().map(Some),
            None => Ok((self.context.timestamp_bits > 0).then(Vec::new)),
        }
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
