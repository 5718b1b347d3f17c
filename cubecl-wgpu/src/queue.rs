//! Records commands in batches, and submits them.

use crate::download::Download;
use crate::gpu::{Gpu, Submission};
use crate::pipeline::{MAX_UNIFORM_BYTES, Program};
use crate::wgsl::Param;
use cubecl_runtime::{Error, backend};
use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;
use wgpu::{Buffer, BufferUsages};

/// A batch is submitted at this many commands, so that the device works while the host records.
const BATCH_COMMANDS: u32 = 64;
/// Or when this much staged and freed memory waits for it to finish.
const BATCH_BYTES: u64 = 32 << 20;
/// The host waits rather than run further ahead, which bounds the memory that batches hold.
const BATCHES_IN_FLIGHT: usize = 8;
/// Room for the parameters of a batch's launches, where they are not immediates.
const UNIFORM_BYTES: u64 = 4 * MAX_UNIFORM_BYTES;

pub struct Queue {
    gpu: Arc<Gpu>,
    batch: Batch,
    in_flight: VecDeque<Submission>,
    uniforms: Buffer,
    last_bound: Option<Bound>,
    /// A start and a stop, if the adapter has a clock.
    timestamps: Option<wgpu::QuerySet>,
}

/// The work since the last submission.
#[derive(Default)]
struct Batch {
    /// Open for as long as launches follow one another.
    pass: Option<wgpu::ComputePass<'static>>,
    encoder: Option<wgpu::CommandEncoder>,
    /// What the uniform buffer holds while the batch runs.
    uniforms: Vec<u32>,
    commands: u32,
    held_bytes: u64,
}

/// A bind group, and what it was made from.
struct Bound {
    pipeline: wgpu::ComputePipeline,
    buffers: Vec<Buffer>,
    group: wgpu::BindGroup,
}

impl Batch {
    fn encoder(&mut self, gpu: &Gpu) -> &mut wgpu::CommandEncoder {
        self.pass = None;
        self.encoder.get_or_insert_with(|| gpu.device.create_command_encoder(&Default::default()))
    }

    fn pass(&mut self, gpu: &Gpu) -> &mut wgpu::ComputePass<'static> {
        let pass = self.pass.take().unwrap_or_else(|| {
            self.encoder(gpu).begin_compute_pass(&Default::default()).forget_lifetime()
        });
        self.pass.insert(pass)
    }
}

impl Queue {
    pub fn new(gpu: Arc<Gpu>) -> Result<Self, Error> {
        let uniforms = gpu.buffer(UNIFORM_BYTES, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        let timestamps =
            gpu.device.features().contains(wgpu::Features::TIMESTAMP_QUERY).then(|| {
                let ty = wgpu::QueryType::Timestamp;
                gpu.device.create_query_set(&wgpu::QuerySetDescriptor { label: None, ty, count: 2 })
            });
        let (batch, in_flight) = Default::default();
        Ok(Self { gpu, batch, in_flight, uniforms, last_bound: None, timestamps })
    }

    fn submit(&mut self) -> Result<Submission, Error> {
        let Batch { pass, encoder, uniforms, commands, .. } = std::mem::take(&mut self.batch);
        tracing::trace!(commands, "submit");
        drop(pass);
        if !uniforms.is_empty() {
            // This runs after the batches before, and ahead of this one.
            self.gpu.queue.write_buffer(&self.uniforms, 0, bytemuck::cast_slice(&uniforms));
        }
        let submission = self.gpu.submit(encoder.map(wgpu::CommandEncoder::finish))?;
        self.in_flight.push_back(submission);
        Ok(submission)
    }

    /// Submits the batch, without letting the host run too far ahead of the device.
    fn flush(&mut self) -> Result<(), Error> {
        self.submit()?;
        let excess = self.in_flight.len().saturating_sub(BATCHES_IN_FLIGHT);
        self.in_flight.drain(..excess).next_back().map_or(Ok(()), |old| self.gpu.wait(old))
    }

    /// Makes room in the batch for one more command.
    fn begin_command(&mut self) -> Result<(), Error> {
        let batch = &self.batch;
        if batch.commands >= BATCH_COMMANDS
            || batch.held_bytes >= BATCH_BYTES
            || size_of_val(&batch.uniforms[..]) as u64 > UNIFORM_BYTES - MAX_UNIFORM_BYTES
        {
            self.flush()?;
        }
        self.batch.commands += 1;
        self.gpu.check()
    }

    fn finish(&mut self) -> Result<(), Error> {
        let submission = self.submit()?;
        self.in_flight.clear();
        self.gpu.wait(submission)
    }

    fn buffer(&mut self, bytes: u64, usage: BufferUsages) -> Result<Buffer, Error> {
        match self.gpu.buffer(bytes, usage) {
            // Freed memory comes back only when the commands that use it have finished.
            Err(Error::OutOfMemory { .. }) if bytes <= self.gpu.limits.max_buffer_size => {
                self.finish()?;
                self.gpu.buffer(bytes, usage)
            }
            result => result,
        }
    }

    /// The bind group for a launch, which is the previous launch's if that serves.
    fn bind(&mut self, program: &Program, memories: &[&Buffer]) -> Bound {
        let interface = &program.interface;
        let buffers = || interface.buffers.iter().map(|used| memories[used.binding as usize]);
        let reusable = self.last_bound.take().filter(|bound| {
            bound.pipeline == program.pipeline && bound.buffers.iter().eq(buffers())
        });
        reusable.unwrap_or_else(|| {
            let storage = interface.buffers.iter().zip(buffers()).map(|(used, buffer)| {
                wgpu::BindGroupEntry { binding: used.binding, resource: buffer.as_entire_binding() }
            });
            let uniform = interface.uniform_binding.map(|binding| {
                let size = NonZeroU64::new(interface.param_bytes().into());
                let part = wgpu::BufferBinding { buffer: &self.uniforms, offset: 0, size };
                wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(part) }
            });
            let group = self.gpu.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &program.layout,
                entries: &storage.chain(uniform).collect::<Vec<_>>(),
            });
            let buffers = buffers().cloned().collect();
            Bound { pipeline: program.pipeline.clone(), buffers, group }
        })
    }

    /// Notes the clock by an empty pass, which is the one way that every adapter offers.
    fn write_timestamp(&mut self, query_set: &wgpu::QuerySet, index: u32) {
        let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: None,
            end_of_pass_write_index: Some(index),
        });
        let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
        self.batch.encoder(&self.gpu).begin_compute_pass(&descriptor);
    }
}

impl backend::Queue for Queue {
    type Program = Program;
    type Memory = Buffer;

    fn allocate(&mut self, bytes: u64) -> Result<Buffer, Error> {
        if self.batch.held_bytes >= BATCH_BYTES {
            self.flush()?;
        }
        self.buffer(bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    }

    fn free(&mut self, memory: Buffer) {
        // wgpu keeps a buffer for as long as a command or a bind group refers to it.
        self.last_bound.take_if(|bound| bound.buffers.contains(&memory));
        self.batch.held_bytes += memory.size();
    }

    fn clear(&mut self, memory: &Buffer) -> Result<(), Error> {
        self.begin_command()?;
        self.batch.encoder(&self.gpu).clear_buffer(memory, 0, None);
        Ok(())
    }

    fn write(&mut self, memory: &Buffer, offset: u64, data: &[u8]) -> Result<(), Error> {
        // wgpu runs a write ahead of the commands that it is submitted with.
        if self.batch.encoder.is_some() {
            self.flush()?;
        }
        // wgpu loses the device if it cannot stage a write, so a large one goes in pieces.
        let offsets = (offset..).step_by(BATCH_BYTES as usize);
        for (piece, offset) in data.chunks(BATCH_BYTES as usize).zip(offsets) {
            self.begin_command()?;
            self.gpu.queue.write_buffer(memory, offset, piece);
            self.batch.held_bytes += piece.len() as u64;
        }
        self.gpu.check()
    }

    fn launch(
        &mut self,
        program: &Program,
        [x, y, z]: [u32; 3],
        memories: &[&Buffer],
        params: &[u32],
    ) -> Result<(), Error> {
        self.begin_command()?;
        let bound = self.bind(program, memories);
        let words = program.interface.params.iter().map(|&param| match param {
            Param::Word(word) => params[word as usize],
            Param::Zero => 0,
        });
        let (mut uniform_offset, mut immediates) = (None, Vec::new());
        if program.interface.uniform_binding.is_some() {
            let uniforms = &mut self.batch.uniforms;
            let alignment = self.gpu.limits.min_uniform_buffer_offset_alignment as usize / 4;
            uniform_offset = Some(size_of_val(&uniforms[..]) as u32);
            uniforms.extend(words);
            uniforms.resize(uniforms.len().next_multiple_of(alignment.max(1)), 0);
        } else {
            immediates.extend(words);
        }
        let pass = self.batch.pass(&self.gpu);
        pass.set_pipeline(&program.pipeline);
        pass.set_bind_group(0, &bound.group, uniform_offset.as_slice());
        if !immediates.is_empty() {
            pass.set_immediates(0, bytemuck::cast_slice(&immediates));
        }
        pass.dispatch_workgroups(x, y, z);
        self.last_bound = Some(bound);
        self.gpu.check()
    }

    fn download(&mut self, parts: &[(&Buffer, u64)]) -> Result<Box<dyn backend::Download>, Error> {
        let stage = |&(memory, bytes): &(&Buffer, u64)| {
            let staging = self.buffer(bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
            self.batch.encoder(&self.gpu).copy_buffer_to_buffer(memory, 0, &staging, 0, bytes);
            Ok(staging)
        };
        let parts = parts.iter().map(stage).collect::<Result<_, Error>>()?;
        let submission = self.submit()?;
        // The download does the waiting, and may do it on another thread.
        self.in_flight.pop_back();
        Ok(Box::new(Download::new(self.gpu.clone(), submission, parts)))
    }

    fn start_timer(&mut self) -> Result<(), Error> {
        if let Some(timestamps) = self.timestamps.clone() {
            self.write_timestamp(&timestamps, 0);
        }
        self.gpu.check()
    }

    fn stop_timer(&mut self) -> Result<Option<Duration>, Error> {
        let Some(timestamps) = self.timestamps.clone() else { return Ok(None) };
        self.write_timestamp(&timestamps, 1);
        // Metal may resolve a timestamp before it is written, unless its submission has finished.
        self.finish()?;
        let bytes = size_of::<[u64; 2]>() as u64;
        let resolved = self.buffer(bytes, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?;
        self.batch.encoder(&self.gpu).resolve_query_set(&timestamps, 0..2, &resolved, 0);
        let mut ticks = [0u64; 2];
        self.download(&[(&resolved, bytes)])?
            .wait(&mut |part| ticks = bytemuck::pod_read_unaligned(part))?;
        // Some devices skip an empty pass or restart their clock. The host's then serves.
        let [start, stop] = ticks;
        let period = f64::from(self.gpu.queue.get_timestamp_period());
        let elapsed = || Duration::from_nanos(((stop - start) as f64 * period) as u64);
        Ok((0 < start && start < stop).then(elapsed))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if let Err(error) = self.finish() {
            tracing::debug!(%error, "the last commands failed, and nobody is left to read them");
        }
    }
}
