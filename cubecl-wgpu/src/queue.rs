//! Records commands in batches, and submits them. Every stream shares wgpu's one queue.

use crate::bytes::ByteCopier;
use crate::download::{Download, Part};
use crate::gpu::Gpu;
use crate::pipeline::{MAX_UNIFORM_BYTES, Program};
use crate::platform::{IS_BROWSER, Submission};
use crate::timer::Timer;
use crate::wgsl::Param;
use cubecl_runtime::Error;
use cubecl_runtime::backend::{self, At, Completion, Job, Queue as _};
use std::collections::{HashSet, VecDeque};
use std::num::NonZeroU64;
use std::ops::Range;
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

const MERGE: &str = "
    @group(0) @binding(0) var<storage> source: u32;
    @group(0) @binding(1) var<storage, read_write> sink: u32;
    @compute @workgroup_size(1) fn main() { if sink == 0 { sink = source; } }";

/// The usages of every buffer of a client.
pub(crate) const USAGES: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

const STAGING: BufferUsages = BufferUsages::MAP_READ.union(BufferUsages::COPY_DST);

/// So many bytes of a buffer.
#[derive(Clone, PartialEq)]
pub(crate) struct Memory {
    pub buffer: Buffer,
    /// Zero, but for a window, which only a launch takes.
    pub start: u64,
    pub bytes: u64,
}

pub(crate) struct Queue {
    pub gpu: Arc<Gpu>,
    batch: Batch,
    in_flight: VecDeque<Submission>,
    uniforms: Buffer,
    last_bound: Option<Bound>,
    /// Working room for a launch's words, in the order in which its shader takes them.
    immediates: Vec<u32>,
    copier: Option<ByteCopier>,
    merger: Option<wgpu::ComputePipeline>,
    timer: Option<Timer>,
    /// In a browser, the buffers that the program has never had. Its garbage collector does not know their sizes, so
    /// they are destroyed once freed.
    own: HashSet<Buffer>,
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
    work: u64,
    held_bytes: u64,
    /// Those of its [own](Queue::own) that have been freed.
    freed: Vec<Buffer>,
}

/// A bind group, and what it was made from.
struct Bound {
    pipeline: wgpu::ComputePipeline,
    buffers: Vec<Memory>,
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
    pub(crate) fn new(gpu: Arc<Gpu>) -> Result<Self, Error> {
        let uniforms = gpu.buffer(UNIFORM_BYTES, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        let (batch, in_flight, last_bound, immediates, copier, merger, timer, own) =
            Default::default();
        Ok(Self {
            gpu,
            batch,
            in_flight,
            uniforms,
            last_bound,
            immediates,
            copier,
            merger,
            timer,
            own,
        })
    }

    fn submit(&mut self) -> Result<Submission, Error> {
        let Batch { pass, encoder, uniforms, commands, freed, .. } =
            std::mem::take(&mut self.batch);
        tracing::trace!(commands, "submit");
        drop(pass);
        if !uniforms.is_empty() {
            // wgpu runs this write after earlier batches and before this one, so one buffer serves all.
            self.stage(&self.uniforms, 0, bytemuck::cast_slice(&uniforms))?;
        }
        let submission = self.gpu.submit(encoder)?;
        freed.iter().for_each(Buffer::destroy);
        self.in_flight.push_back(submission);
        Ok(submission)
    }

    /// Leaves a `buffer` whole when it is freed, since the program has it too.
    pub(crate) fn disown(&mut self, buffer: &Buffer) {
        self.own.remove(buffer);
    }

    /// Writes whole words, ahead of the commands that are submitted next.
    fn stage(&self, buffer: &Buffer, offset: u64, data: &[u8]) -> Result<(), Error> {
        self.gpu.require(|_| self.gpu.queue.write_buffer(buffer, offset, data))
    }

    /// Makes room in the batch for one more command.
    fn begin_command(&mut self) -> Result<(), Error> {
        let batch = &self.batch;
        if batch.commands >= BATCH_COMMANDS
            || batch.held_bytes >= BATCH_BYTES
            || batch.work >= backend::MAX_SUBMITTED_WORK
            || size_of_val(&batch.uniforms[..]) as u64 > UNIFORM_BYTES - MAX_UNIFORM_BYTES
        {
            self.flush()?;
        }
        self.batch.commands += 1;
        self.gpu.check()
    }

    /// The bind group for a launch, which is the previous launch's if that serves.
    fn bind(&mut self, program: &Program, memories: &[&Memory]) -> Result<Bound, Error> {
        let interface = &program.interface;
        let buffers = || interface.buffers.iter().map(|used| memories[used.binding as usize]);
        let serves = |bound: &Bound| {
            bound.pipeline == program.pipeline && bound.buffers.iter().eq(buffers())
        };
        if let Some(bound) = self.last_bound.take().filter(serves) {
            return Ok(bound);
        }
        for (used, memory) in interface.buffers.iter().zip(buffers()) {
            if used.writable && buffers().filter(|other| other.buffer == memory.buffer).count() > 1
            {
                return Err(wrapped_twice());
            }
        }
        let storage = (interface.buffers.iter().zip(buffers()))
            .map(|(used, memory)| (used.binding, &memory.buffer, memory.start, memory.bytes));
        let uniform = (interface.uniform_binding)
            .map(|binding| (binding, &self.uniforms, 0, interface.param_bytes().into()));
        let entries =
            Vec::from_iter(storage.chain(uniform).map(|(binding, buffer, offset, bytes)| {
                let part = wgpu::BufferBinding { buffer, offset, size: NonZeroU64::new(bytes) };
                wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(part) }
            }));
        let descriptor =
            wgpu::BindGroupDescriptor { label: None, layout: &program.layout, entries: &entries };
        let group = self.gpu.require(|device| device.create_bind_group(&descriptor))?;
        Ok(Bound {
            pipeline: program.pipeline.clone(),
            buffers: buffers().cloned().collect(),
            group,
        })
    }

    fn has_clock(&self) -> bool {
        self.gpu.device.features().contains(wgpu::Features::TIMESTAMP_QUERY)
    }

    /// Writes up to three bytes of one word.
    fn write_bytes(&mut self, to: At<Memory>, data: &[u8]) -> Result<(), Error> {
        if data.is_empty() {
            return Ok(());
        }
        let (mut word, staged) = ([0; 4], self.allocate(4)?);
        word[..data.len()].copy_from_slice(data);
        self.stage(&staged.buffer, 0, &word)?;
        self.copy((&staged, 0), to, data.len() as u64)
    }
}

fn wrapped_twice() -> Error {
    Error::InvalidArgument(
        "two of the buffers are one wgpu buffer, and one of them is written".into(),
    )
}

impl backend::Queue for Queue {
    type Program = Program;
    type Memory = Memory;
    type Graph = ();

    fn allocate(&mut self, bytes: u64) -> Result<Memory, Error> {
        if self.batch.held_bytes >= BATCH_BYTES {
            self.flush()?;
        }
        let buffer = self.gpu.buffer(bytes, USAGES)?;
        // The smallest are left to the collector, since the client drops some of those without freeing them.
        self.own.extend((IS_BROWSER && bytes > backend::ALLOCATION_GRAIN).then(|| buffer.clone()));
        Ok(Memory { buffer, start: 0, bytes })
    }

    fn free(&mut self, memory: Memory) {
        // wgpu keeps a buffer for as long as a command or a bind group refers to it.
        self.last_bound
            .take_if(|bound| bound.buffers.iter().any(|one| one.buffer == memory.buffer));
        self.batch.held_bytes += memory.bytes;
        self.batch.freed.extend(self.own.take(&memory.buffer));
    }

    fn window(&self, memory: &Memory, Range { start, end }: Range<u64>) -> Option<Memory> {
        Some(Memory { buffer: memory.buffer.clone(), start, bytes: end - start })
    }

    fn clear(&mut self, memory: &Memory, bytes: u64) -> Result<(), Error> {
        self.begin_command()?;
        self.batch.encoder(&self.gpu).clear_buffer(&memory.buffer, 0, Some(bytes));
        Ok(())
    }

    fn write(&mut self, (memory, offset): At<Memory>, data: &[u8]) -> Result<(), Error> {
        let (head, rest) = data.split_at(data.len().min((offset.wrapping_neg() % 4) as usize));
        let (words, tail) = rest.split_at(rest.len() - rest.len() % 4);
        // wgpu runs a write ahead of the commands that it is submitted with.
        if self.batch.encoder.is_some() && !words.is_empty() {
            self.flush()?;
        }
        // wgpu loses the device if it cannot stage a write, so a large one goes in pieces.
        let offsets = (offset + head.len() as u64..).step_by(BATCH_BYTES as usize);
        for (piece, offset) in words.chunks(BATCH_BYTES as usize).zip(offsets) {
            self.begin_command()?;
            self.stage(&memory.buffer, offset, piece)?;
            self.batch.held_bytes += piece.len() as u64;
        }
        self.write_bytes((memory, offset), head)?;
        self.write_bytes((memory, offset + (data.len() - tail.len()) as u64), tail)
    }

    fn copy(&mut self, from: At<Memory>, to: At<Memory>, bytes: u64) -> Result<(), Error> {
        if from.0.buffer == to.0.buffer {
            return Err(wrapped_twice());
        }
        self.begin_command()?;
        let words = if (from.1 | to.1).is_multiple_of(4) { bytes - bytes % 4 } else { 0 };
        if words > 0 {
            let encoder = self.batch.encoder(&self.gpu);
            encoder.copy_buffer_to_buffer(&from.0.buffer, from.1, &to.0.buffer, to.1, words);
        }
        if words < bytes {
            let copier = self.copier.take().map_or_else(|| ByteCopier::new(&self.gpu), Ok)?;
            let rest = [from, to].map(|(memory, offset)| (memory, offset + words));
            let pass = self.batch.pass(&self.gpu);
            self.copier.insert(copier).copy(&self.gpu, pass, rest, bytes - words)?;
        }
        Ok(())
    }

    fn launch(
        &mut self,
        program: &Program,
        [x, y, z]: [u32; 3],
        memories: &[&Memory],
        params: &[u32],
    ) -> Result<(), Error> {
        self.begin_command()?;
        let bound = self.bind(program, memories)?;
        let words = program.interface.params.iter().map(|&param| match param {
            Param::Word(word) => params[word as usize],
            Param::Zero => 0,
        });
        let mut uniform_offset = None;
        self.immediates.clear();
        if program.interface.uniform_binding.is_some() {
            let uniforms = &mut self.batch.uniforms;
            let alignment = self.gpu.limits.min_uniform_buffer_offset_alignment as usize / 4;
            uniform_offset = Some(size_of_val(&uniforms[..]) as u32);
            uniforms.extend(words);
            uniforms.resize(uniforms.len().next_multiple_of(alignment.max(1)), 0);
        } else {
            self.immediates.extend(words);
        }
        let pass = self.batch.pass(&self.gpu);
        pass.set_pipeline(&program.pipeline);
        pass.set_bind_group(0, &bound.group, uniform_offset.as_slice());
        if !self.immediates.is_empty() {
            pass.set_immediates(0, bytemuck::cast_slice(&self.immediates));
        }
        pass.dispatch_workgroups(x, y, z);
        self.last_bound = Some(bound);
        let work = backend::grid_work(program.cube_work, [x, y, z]);
        self.batch.work = self.batch.work.saturating_add(work);
        Ok(())
    }

    fn download(
        &mut self,
        parts: &[(At<Memory>, u64)],
    ) -> Result<Box<dyn backend::Download>, Error> {
        let stage = |&((memory, offset), bytes): &(At<Memory>, u64)| {
            let skipped = offset % 4;
            let size = (skipped + bytes).next_multiple_of(4);
            let (staging, encoder) =
                (self.gpu.buffer(size, STAGING)?, self.batch.encoder(&self.gpu));
            encoder.copy_buffer_to_buffer(&memory.buffer, offset - skipped, &staging, 0, size);
            Ok(Part { staging, wanted: skipped as usize..(skipped + bytes) as usize })
        };
        let mut parts = parts.iter().map(stage).collect::<Result<Vec<_>, Error>>()?;
        // A browser says that a lost device has finished its work, and only a buffer's mapping fails.
        if IS_BROWSER && parts.is_empty() {
            parts.push(Part { staging: self.gpu.buffer(4, STAGING)?, wanted: 0..0 });
        }
        let submission = self.submit()?;
        // The download waits for this submission itself, so the queue need not track it.
        self.in_flight.pop_back();
        Ok(Box::new(Download::new(self.gpu.clone(), submission, parts)))
    }

    fn completion(&self) -> Completion {
        if IS_BROWSER { Completion::Callback } else { Completion::Blocking }
    }

    fn call_back(&mut self, job: Job) {
        self.gpu.driver.call_back(job);
    }

    fn merge_word(&mut self, from: &Memory, to: &Memory) -> Result<(), Error> {
        self.begin_command()?;
        let merger = self.merger.take().map_or_else(|| self.gpu.built_in(MERGE), Ok)?;
        let buffers = [from, to].map(|memory| memory.buffer.as_entire_buffer_binding());
        self.gpu.dispatch(self.batch.pass(&self.gpu), self.merger.insert(merger), buffers, 1)
    }

    /// Outside a browser, it also blocks while more than [`BATCHES_IN_FLIGHT`] are unfinished.
    fn flush(&mut self) -> Result<(), Error> {
        self.submit()?;
        let excess = self.in_flight.len().saturating_sub(BATCHES_IN_FLIGHT);
        self.in_flight.drain(..excess).next_back().map_or(Ok(()), |old| self.gpu.wait(old))
    }

    fn settle(&mut self) -> Result<(), Error> {
        let submission = self.submit()?;
        self.in_flight.clear();
        self.gpu.wait(submission)
    }

    fn mark(&mut self) -> Result<(), Error> {
        if self.timer.is_none() && self.has_clock() {
            self.timer = Some(Timer::new(&self.gpu)?);
        }
        self.timer.iter_mut().for_each(|timer| timer.mark(self.batch.encoder(&self.gpu)));
        self.gpu.check()
    }

    fn request_intervals(&mut self) -> Result<(), Error> {
        let Some(timer) = self.timer.as_mut().filter(|timer| timer.marks > 0) else {
            return Ok(());
        };
        let (queries, marks) = (timer.queries.clone(), std::mem::take(&mut timer.marks));
        let bytes = u64::from(marks * wgpu::QUERY_SIZE);
        let buffer =
            self.gpu.buffer(bytes, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?;
        self.batch.encoder(&self.gpu).resolve_query_set(&queries, 0..marks, &buffer, 0);
        let download = self.download(&[((&Memory { buffer, start: 0, bytes }, 0), bytes)])?;
        self.timer.iter_mut().zip([download]).for_each(|(timer, one)| timer.requested.push(one));
        Ok(())
    }

    fn intervals(&mut self) -> Result<Option<Vec<Duration>>, Error> {
        if self.timer.as_ref().is_some_and(|timer| timer.marks > 0) {
            // Metal may resolve a timestamp before it is written, unless its submission has finished.
            self.settle()?;
            self.request_intervals()?;
        }
        match &mut self.timer {
            Some(timer) => timer.intervals(&self.gpu),
            None => Ok(self.has_clock().then(Vec::new)),
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if let Err(error) = self.settle() {
            tracing::debug!(%error, "the last commands failed, and nobody is left to read them");
        }
    }
}
