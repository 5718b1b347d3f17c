//! A command buffer, with the descriptor sets and the buffers that its commands need.

use super::buffer::Buffer;
use super::context::Context;
use super::descriptors::Descriptors;
use super::failed;
use super::pipeline::Pipeline;
use ash::vk;
use cubecl_runtime::Error;
use cubecl_runtime::backend::{At, MAX_SUBMITTED_WORK, grid_work};
use std::sync::Arc;

/// The most data that one command can carry with it.
pub(crate) const MAX_INLINE_BYTES: usize = 65_536;

/// A batch is full at any one of these, or at [`MAX_SUBMITTED_WORK`].
const MAX_COMMANDS: u32 = 128;
const MAX_SETS: usize = 32;
const MAX_RETIRED_BYTES: u64 = 16 << 20;

/// A barrier comes after this many uses even if none conflict, which keeps their list short.
const MAX_UNORDERED: usize = 128;

/// Commands that are submitted together. Each sees the effects of all before it on its buffers, in
/// this batch and in earlier ones. Its owner drops or restarts it only when the device is not
/// running it.
pub(crate) struct Batch {
    context: Arc<Context>,
    pool: vk::CommandPool,
    commands: vk::CommandBuffer,
    level: vk::CommandBufferLevel,
    descriptors: Descriptors,
    /// What the last launch bound.
    pipeline: vk::Pipeline,
    buffers: Vec<vk::DescriptorBufferInfo>,
    /// What commands have done since the last barrier.
    unordered: Vec<Access>,
    /// Freed buffers, which are kept until this batch has finished.
    retired: Vec<Buffer>,
    replayed: Vec<Arc<Batch>>,
    pub retired_bytes: u64,
    pub serial: u64,
    pub command_count: u32,
    work: u64,
}

struct Access {
    buffer: vk::Buffer,
    writes: bool,
}

/// One side of a barrier.
struct Scope {
    stages: vk::PipelineStageFlags,
    accesses: vk::AccessFlags,
}

const fn scope(stages: [vk::PipelineStageFlags; 2]) -> Scope {
    let access = vk::AccessFlags::MEMORY_READ.as_raw() | vk::AccessFlags::MEMORY_WRITE.as_raw();
    let stages = stages[0].as_raw() | stages[1].as_raw();
    Scope {
        stages: vk::PipelineStageFlags::from_raw(stages),
        accesses: vk::AccessFlags::from_raw(access),
    }
}

const OURS: Scope =
    scope([vk::PipelineStageFlags::COMPUTE_SHADER, vk::PipelineStageFlags::TRANSFER]);
const ANY: Scope = scope([vk::PipelineStageFlags::ALL_COMMANDS; 2]);
const HOST: Scope =
    Scope { stages: vk::PipelineStageFlags::HOST, accesses: vk::AccessFlags::HOST_READ };

impl Batch {
    /// A secondary batch is never submitted, and others replay it.
    pub(crate) fn new(
        context: &Arc<Context>,
        level: vk::CommandBufferLevel,
    ) -> Result<Self, Error> {
        let device = &context.device;
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(context.queue_family);
        let mut batch = Self {
            context: context.clone(),
            // SAFETY: the device has a queue of this family.
            pool: unsafe { device.create_command_pool(&info, None) }
                .map_err(failed("creating a command pool"))?,
            commands: vk::CommandBuffer::null(),
            level,
            descriptors: Descriptors::new(context),
            pipeline: vk::Pipeline::null(),
            buffers: Vec::new(),
            unordered: Vec::new(),
            retired: Vec::new(),
            replayed: Vec::new(),
            retired_bytes: 0,
            serial: 0,
            command_count: 0,
            work: 0,
        };
        let info = vk::CommandBufferAllocateInfo::default()
            .command_pool(batch.pool)
            .level(level)
            .command_buffer_count(1);
        // SAFETY: nothing else uses the pool.
        batch.commands = unsafe { device.allocate_command_buffers(&info) }
            .map_err(failed("allocating a command buffer"))?[0];
        Ok(batch)
    }

    /// Forgets the old commands and starts recording.
    pub(crate) fn start(&mut self, serial: u64) -> Result<(), Error> {
        (self.serial, self.command_count, self.work) = (serial, 0, 0);
        self.pipeline = vk::Pipeline::null();
        self.descriptors.restart();
        let (device, nothing) = (&self.context.device, Default::default());
        let info = vk::CommandBufferBeginInfo::default().inheritance_info(&nothing).flags(
            match self.level {
                vk::CommandBufferLevel::PRIMARY => vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT,
                _ => vk::CommandBufferUsageFlags::SIMULTANEOUS_USE,
            },
        );
        // SAFETY: the device is not running the batch.
        unsafe {
            device
                .reset_command_pool(self.pool, vk::CommandPoolResetFlags::empty())
                .and_then(|()| device.begin_command_buffer(self.commands, &info))
        }
        .map_err(failed("starting a command buffer"))?;
        self.barrier(if self.context.device.is_shared { ANY } else { OURS }, OURS);
        Ok(())
    }

    pub(crate) fn end(&mut self) -> Result<(), Error> {
        if self.context.device.is_shared {
            self.barrier(OURS, ANY);
        }
        // SAFETY: the batch is recording.
        unsafe { self.context.device.end_command_buffer(self.commands) }
            .map_err(failed("ending a command buffer"))
    }

    /// Ends the recording and sends it to `queue`, which no other thread is using.
    pub(crate) fn submit(&mut self, queue: vk::Queue) -> Result<(), Error> {
        self.end()?;
        let (commands, progress, serial) =
            ([self.commands], [self.context.progress], [self.serial]);
        let mut timeline =
            vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&serial);
        let info = vk::SubmitInfo::default()
            .command_buffers(&commands)
            .signal_semaphores(&progress)
            .push_next(&mut timeline);
        // SAFETY: serial numbers only rise, and what the commands use lives until they have finished.
        unsafe { self.context.device.queue_submit(queue, &[info], vk::Fence::null()) }
            .map_err(failed("submitting commands"))
    }

    pub(crate) fn is_full(&self) -> bool {
        self.command_count >= MAX_COMMANDS
            || self.descriptors.used >= MAX_SETS
            || self.is_heavy()
            || self.retired_bytes >= MAX_RETIRED_BYTES
    }

    /// Whether more launches might add up to a driver's time limit.
    pub(crate) fn is_heavy(&self) -> bool {
        self.work >= MAX_SUBMITTED_WORK
    }

    /// Keeps a buffer until [`Batch::release`].
    pub(crate) fn retire(&mut self, buffer: Buffer) {
        self.retired_bytes += buffer.bytes;
        self.retired.push(buffer);
    }

    /// Drops what it kept. The batch has finished.
    pub(crate) fn release(&mut self) {
        self.replayed.clear();
        self.retired.clear();
        self.retired_bytes = 0;
    }

    fn barrier(&mut self, before: Scope, after: Scope) {
        self.unordered.clear();
        let barrier = [vk::MemoryBarrier::default()
            .src_access_mask(before.accesses)
            .dst_access_mask(after.accesses)];
        let (device, flags) = (&self.context.device, vk::DependencyFlags::empty());
        let (before, after) = (before.stages, after.stages);
        // SAFETY: the batch is recording.
        unsafe {
            device.cmd_pipeline_barrier(self.commands, before, after, flags, &barrier, &[], &[])
        };
    }

    /// Orders everything so far before everything that follows.
    fn serialize(&mut self) {
        if !self.unordered.is_empty() {
            self.barrier(OURS, OURS);
        }
    }

    /// Counts a command that uses these buffers, each with whether it writes. It gets a barrier only
    /// if it conflicts with one that may still be running.
    fn before<'a>(&mut self, uses: impl IntoIterator<Item = (&'a Buffer, bool), IntoIter: Clone>) {
        self.command_count += 1;
        let uses =
            uses.into_iter().map(|(buffer, writes)| Access { buffer: buffer.handle, writes });
        let conflicts = |Access { buffer, writes }| {
            self.unordered.iter().any(|other| other.buffer == buffer && (writes || other.writes))
        };
        if self.unordered.len() >= MAX_UNORDERED || uses.clone().any(conflicts) {
            self.serialize();
        }
        self.unordered.extend(uses);
    }

    pub(crate) fn clear(&mut self, buffer: &Buffer, bytes: u64) {
        assert!(bytes <= buffer.bytes, "a fill stays within its buffer");
        self.before([(buffer, true)]);
        // SAFETY: the batch is recording, and the range is within the buffer.
        unsafe { self.context.device.cmd_fill_buffer(self.commands, buffer.handle, 0, bytes, 0) };
    }

    /// Writes whole words, at most [`MAX_INLINE_BYTES`], that travel in the command itself.
    pub(crate) fn write_inline(&mut self, (buffer, offset): At<Buffer>, data: &[u8]) {
        assert!(offset + data.len() as u64 <= buffer.bytes, "a write stays within its buffer");
        self.before([(buffer, true)]);
        // SAFETY: the batch is recording, and the range is within the buffer.
        unsafe {
            self.context.device.cmd_update_buffer(self.commands, buffer.handle, offset, data)
        };
    }

    pub(crate) fn copy(
        &mut self,
        (from, src_offset): At<Buffer>,
        (to, dst_offset): At<Buffer>,
        size: u64,
    ) {
        let fits = src_offset + size <= from.bytes && dst_offset + size <= to.bytes;
        assert!(fits, "a copy stays within its buffers");
        self.before([(from, false), (to, true)]);
        let range = [vk::BufferCopy { src_offset, dst_offset, size }];
        // SAFETY: the batch is recording, and the range is within both buffers.
        unsafe {
            self.context.device.cmd_copy_buffer(self.commands, from.handle, to.handle, &range)
        };
    }

    /// Fills each staging buffer from its place. The host may read them once the batch has finished.
    pub(crate) fn download<'a>(
        &mut self,
        pairs: impl Iterator<Item = (At<'a, Buffer>, &'a Buffer)>,
    ) {
        // Launches do not count the fault word as written, since they share it.
        self.serialize();
        pairs.for_each(|(from, staging)| self.copy(from, (staging, 0), staging.bytes));
        let (stages, accesses) = (OURS.stages | HOST.stages, OURS.accesses | HOST.accesses);
        self.barrier(OURS, Scope { stages, accesses });
    }

    /// Writes the device's clock to a query, once the commands so far have finished and before any
    /// later one starts.
    pub(crate) fn timestamp(&mut self, pool: vk::QueryPool, query: u32) {
        self.serialize();
        let (device, stage) = (&self.context.device, vk::PipelineStageFlags::BOTTOM_OF_PIPE);
        // SAFETY: the batch is recording, and a pool is made only for a queue with timestamps.
        unsafe {
            device.cmd_reset_query_pool(self.commands, pool, query, 1);
            device.cmd_write_timestamp(self.commands, stage, pool, query);
        }
    }

    /// Runs a secondary batch that has ended.
    pub(crate) fn replay(&mut self, recorded: &Arc<Batch>) {
        // SAFETY: this batch is recording, and keeps the other until it has finished.
        unsafe { self.context.device.cmd_execute_commands(self.commands, &[recorded.commands]) };
        self.replayed.push(recorded.clone());
        self.pipeline = vk::Pipeline::null();
        self.command_count = self.command_count.saturating_add(recorded.command_count);
        self.work = self.work.saturating_add(recorded.work);
        self.barrier(OURS, OURS);
    }

    /// Runs a grid, with a buffer for each binding of the pipeline and the words that it pushes.
    pub(crate) fn launch<'a>(
        &mut self,
        pipeline: &Pipeline,
        [x, y, z]: [u32; 3],
        buffers: impl Iterator<Item = &'a Buffer> + Clone,
        pushed: &[u32],
    ) -> Result<(), Error> {
        // A buffer past the limit is reached by its address, and its binding goes unused.
        let limit = self.context.profile.capabilities.max_binding_bytes;
        let ranges = buffers.clone().map(|buffer| (buffer.handle, buffer.bytes.min(limit)));
        let bound = self.buffers.iter().map(|info| (info.buffer, info.range));
        if self.pipeline != pipeline.handle || !ranges.clone().eq(bound) {
            self.bind(pipeline, ranges)?;
        }
        self.before(buffers.zip(pipeline.writes.iter().copied()));
        self.work = self.work.saturating_add(grid_work(pipeline.cube_work, [x, y, z]));
        let (device, stage) = (&self.context.device, vk::ShaderStageFlags::COMPUTE);
        // SAFETY: the batch is recording, the pipeline and its buffers are bound, and the client
        // keeps the words to the kernel's count and the grid to the device's limits.
        unsafe {
            if !pushed.is_empty() {
                let bytes = bytemuck::cast_slice(pushed);
                device.cmd_push_constants(self.commands, pipeline.layout, stage, 0, bytes);
            }
            device.cmd_dispatch(self.commands, x, y, z);
        }
        Ok(())
    }

    fn bind(
        &mut self,
        pipeline: &Pipeline,
        ranges: impl Iterator<Item = (vk::Buffer, u64)>,
    ) -> Result<(), Error> {
        // If no set can be had, the next launch must not take these buffers to be bound.
        self.pipeline = vk::Pipeline::null();
        self.buffers.clear();
        self.buffers.extend(ranges.map(|(buffer, range)| vk::DescriptorBufferInfo {
            buffer,
            offset: 0,
            range,
        }));
        let (device, point) = (&self.context.device, vk::PipelineBindPoint::COMPUTE);
        if !self.buffers.is_empty() {
            let (set, layout) =
                (self.descriptors.set(pipeline.set_layout, &self.buffers)?, pipeline.layout);
            // SAFETY: the batch is recording, and the set is compatible with the layout.
            unsafe {
                device.cmd_bind_descriptor_sets(self.commands, point, layout, 0, &[set], &[])
            };
        }
        // SAFETY: the batch is recording, and a program outlives its launches.
        unsafe { device.cmd_bind_pipeline(self.commands, point, pipeline.handle) };
        self.pipeline = pipeline.handle;
        Ok(())
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        // SAFETY: the device is not running the batch, and nothing else uses its pool.
        unsafe { self.context.device.destroy_command_pool(self.pool, None) };
    }
}
