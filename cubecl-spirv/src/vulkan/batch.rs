//! A command buffer, with the descriptor sets and the buffers that its commands need.

use super::buffer::Buffer;
use super::context::Context;
use super::failed;
use super::pipeline::Pipeline;
use ash::vk;
use cubecl_runtime::Error;
use std::sync::Arc;

/// The most data that one command can carry with it.
pub const MAX_INLINE_BYTES: usize = 65_536;

/// A batch is full at any one of these. The units keep heavy launches from waiting for light ones
/// to fill it, and from adding up to a driver's time limit.
const MAX_COMMANDS: u32 = 128;
const MAX_SETS: usize = 32;
const MAX_UNITS: u64 = 1 << 22;
const MAX_RETIRED_BYTES: u64 = 16 << 20;

const SETS_PER_POOL: usize = 8;

/// Commands that are submitted together. Each one sees the effects of all before it, in this batch
/// and in earlier ones. Its owner drops or restarts it only when the device is not running it.
pub struct Batch {
    context: Arc<Context>,
    pool: vk::CommandPool,
    commands: vk::CommandBuffer,
    descriptor_pools: Vec<vk::DescriptorPool>,
    /// Entry `n` has the sets of `n` buffers.
    sets: Vec<Sets>,
    /// What the last launch bound.
    pipeline: vk::Pipeline,
    buffers: Vec<vk::DescriptorBufferInfo>,
    /// Buffers whose last use is in this batch, and that nothing else holds.
    retired: Vec<Buffer>,
    pub retired_bytes: u64,
    pub serial: u64,
    command_count: u32,
    set_count: usize,
    unit_count: u64,
}

/// Descriptor sets of one length. They are rewritten each time the batch is, never freed.
#[derive(Default)]
struct Sets {
    all: Vec<vk::DescriptorSet>,
    used: usize,
}

impl Batch {
    pub fn new(context: &Arc<Context>) -> Result<Self, Error> {
        let device = &context.device;
        let info = vk::CommandPoolCreateInfo::default()
            .flags(vk::CommandPoolCreateFlags::TRANSIENT)
            .queue_family_index(context.queue_family);
        let mut batch = Self {
            context: context.clone(),
            // SAFETY: the device has a queue of this family.
            pool: unsafe { device.create_command_pool(&info, None) }
                .map_err(failed("creating a command pool"))?,
            commands: vk::CommandBuffer::null(),
            descriptor_pools: Vec::new(),
            sets: Vec::new(),
            pipeline: vk::Pipeline::null(),
            buffers: Vec::new(),
            retired: Vec::new(),
            retired_bytes: 0,
            serial: 0,
            command_count: 0,
            set_count: 0,
            unit_count: 0,
        };
        let info = vk::CommandBufferAllocateInfo::default()
            .command_pool(batch.pool)
            .command_buffer_count(1);
        // SAFETY: nothing else uses the pool.
        batch.commands = unsafe { device.allocate_command_buffers(&info) }
            .map_err(failed("allocating a command buffer"))?[0];
        Ok(batch)
    }

    /// Forgets the old commands and starts recording.
    pub fn start(&mut self, serial: u64) -> Result<(), Error> {
        (self.serial, self.command_count, self.set_count, self.unit_count) = (serial, 0, 0, 0);
        self.pipeline = vk::Pipeline::null();
        self.sets.iter_mut().for_each(|sets| sets.used = 0);
        let device = &self.context.device;
        let info = vk::CommandBufferBeginInfo::default()
            .flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
        // SAFETY: the device is not running the batch.
        unsafe {
            device
                .reset_command_pool(self.pool, vk::CommandPoolResetFlags::empty())
                .and_then(|()| device.begin_command_buffer(self.commands, &info))
        }
        .map_err(failed("starting a command buffer"))
    }

    /// Ends the recording and sends it to `queue`, which no other thread is using.
    pub fn submit(&mut self, queue: vk::Queue) -> Result<(), Error> {
        let device = &self.context.device;
        let (commands, progress, serial) =
            ([self.commands], [self.context.progress], [self.serial]);
        let mut timeline =
            vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&serial);
        let info = vk::SubmitInfo::default()
            .command_buffers(&commands)
            .signal_semaphores(&progress)
            .push_next(&mut timeline);
        // SAFETY: the batch is recording, serial numbers only rise, and what the commands use lives
        // until the batch has finished.
        unsafe {
            device
                .end_command_buffer(self.commands)
                .and_then(|()| device.queue_submit(queue, &[info], vk::Fence::null()))
        }
        .map_err(failed("submitting commands"))
    }

    pub fn is_full(&self) -> bool {
        self.command_count >= MAX_COMMANDS
            || self.set_count >= MAX_SETS
            || self.unit_count >= MAX_UNITS
            || self.retired_bytes >= MAX_RETIRED_BYTES
    }

    /// Keeps a buffer until [`Batch::release`].
    pub fn retire(&mut self, buffer: Buffer) {
        self.retired_bytes += buffer.bytes;
        self.retired.push(buffer);
    }

    /// Drops the retired buffers. The batch has finished.
    pub fn release(&mut self) {
        self.retired.clear();
        self.retired_bytes = 0;
    }

    /// Makes the writes of every command so far visible to `access` in `stages`, which wait.
    fn barrier(&self, stages: vk::PipelineStageFlags, access: vk::AccessFlags) {
        let barrier = vk::MemoryBarrier::default()
            .src_access_mask(vk::AccessFlags::SHADER_WRITE | vk::AccessFlags::TRANSFER_WRITE)
            .dst_access_mask(access);
        let earlier = vk::PipelineStageFlags::COMPUTE_SHADER | vk::PipelineStageFlags::TRANSFER;
        let (device, flags) = (&self.context.device, vk::DependencyFlags::empty());
        // SAFETY: the batch is recording.
        unsafe {
            device.cmd_pipeline_barrier(
                self.commands,
                earlier,
                stages,
                flags,
                &[barrier],
                &[],
                &[],
            );
        }
    }

    fn before_transfer(&mut self) {
        self.command_count += 1;
        let access = vk::AccessFlags::TRANSFER_READ | vk::AccessFlags::TRANSFER_WRITE;
        self.barrier(vk::PipelineStageFlags::TRANSFER, access);
    }

    fn before_compute(&mut self) {
        self.command_count += 1;
        let access = vk::AccessFlags::SHADER_READ | vk::AccessFlags::SHADER_WRITE;
        self.barrier(vk::PipelineStageFlags::COMPUTE_SHADER, access);
    }

    pub fn clear(&mut self, buffer: &Buffer) {
        self.before_transfer();
        let buffer = buffer.use_in(self.serial);
        // SAFETY: the batch is recording.
        unsafe { self.context.device.cmd_fill_buffer(self.commands, buffer, 0, vk::WHOLE_SIZE, 0) };
    }

    /// Writes whole words, at most [`MAX_INLINE_BYTES`], that travel in the command itself.
    pub fn write_inline(&mut self, buffer: &Buffer, data: &[u8]) {
        assert!(data.len() as u64 <= buffer.bytes, "a write stays within its buffer");
        self.before_transfer();
        let buffer = buffer.use_in(self.serial);
        // SAFETY: the batch is recording, and the range is within the buffer.
        unsafe { self.context.device.cmd_update_buffer(self.commands, buffer, 0, data) };
    }

    /// Copies all of `staging` to `offset` in `buffer`.
    pub fn upload(&mut self, staging: Buffer, buffer: &Buffer, offset: u64) {
        self.before_transfer();
        self.copy(&staging, buffer, offset, staging.bytes);
        self.retire(staging);
    }

    /// Fills each staging buffer, the second of its pair, from the start of the first. The host may
    /// read them once the batch has finished.
    pub fn download<'a>(&mut self, pairs: impl Iterator<Item = (&'a Buffer, &'a Buffer)>) {
        self.before_transfer();
        for (buffer, staging) in pairs {
            self.copy(buffer, staging, 0, staging.bytes);
        }
        self.barrier(vk::PipelineStageFlags::HOST, vk::AccessFlags::HOST_READ);
    }

    fn copy(&mut self, from: &Buffer, to: &Buffer, dst_offset: u64, size: u64) {
        assert!(size <= from.bytes && dst_offset + size <= to.bytes, "a copy stays in its buffers");
        let (from, to) = (from.use_in(self.serial), to.use_in(self.serial));
        let range = [vk::BufferCopy { src_offset: 0, dst_offset, size }];
        // SAFETY: the batch is recording, and the range is within both buffers.
        unsafe { self.context.device.cmd_copy_buffer(self.commands, from, to, &range) };
    }

    /// Writes the device's clock to a query, once the commands so far have finished.
    pub fn timestamp(&mut self, pool: vk::QueryPool, query: u32) {
        self.before_compute();
        let (device, stage) = (&self.context.device, vk::PipelineStageFlags::COMPUTE_SHADER);
        // SAFETY: the batch is recording, and a pool is made only for a queue with timestamps.
        unsafe {
            device.cmd_reset_query_pool(self.commands, pool, query, 1);
            device.cmd_write_timestamp(self.commands, stage, pool, query);
        }
    }

    /// Runs a grid, with a buffer for each binding of the pipeline and the words that it pushes.
    pub fn launch<'a>(
        &mut self,
        pipeline: &Pipeline,
        [x, y, z]: [u32; 3],
        buffers: impl Iterator<Item = &'a Buffer> + Clone,
        pushed: &[u32],
    ) -> Result<(), Error> {
        let serial = self.serial;
        let buffers = buffers.map(move |buffer| buffer.use_in(serial));
        let bound = self.buffers.iter().map(|info| info.buffer);
        if self.pipeline != pipeline.handle || !buffers.clone().eq(bound) {
            self.bind(pipeline, buffers)?;
        }
        self.before_compute();
        let units =
            [x, y, z, pipeline.units].into_iter().map(u64::from).fold(1, u64::saturating_mul);
        self.unit_count = self.unit_count.saturating_add(units);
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
        buffers: impl Iterator<Item = vk::Buffer>,
    ) -> Result<(), Error> {
        // If no set can be had, the next launch must not take these buffers to be bound.
        self.pipeline = vk::Pipeline::null();
        self.buffers.clear();
        let whole = vk::DescriptorBufferInfo::default().range(vk::WHOLE_SIZE);
        self.buffers.extend(buffers.map(|buffer| whole.buffer(buffer)));
        let point = vk::PipelineBindPoint::COMPUTE;
        if !self.buffers.is_empty() {
            let set = self.unused_set(pipeline.set_layout, self.buffers.len())?;
            // A write that is longer than its binding carries on into the next ones.
            let write = vk::WriteDescriptorSet::default()
                .dst_set(set)
                .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
                .buffer_info(&self.buffers);
            let (device, layout) = (&self.context.device, pipeline.layout);
            // SAFETY: the batch is recording, and none of its commands uses the set yet. The
            // client has checked each buffer against the limit on a binding's size.
            unsafe {
                device.update_descriptor_sets(&[write], &[]);
                device.cmd_bind_descriptor_sets(self.commands, point, layout, 0, &[set], &[]);
            }
        }
        // SAFETY: the batch is recording, and a program outlives the queue.
        unsafe { self.context.device.cmd_bind_pipeline(self.commands, point, pipeline.handle) };
        self.pipeline = pipeline.handle;
        Ok(())
    }

    /// A set that is compatible with `layout`, which has `len` buffers.
    fn unused_set(
        &mut self,
        layout: vk::DescriptorSetLayout,
        len: usize,
    ) -> Result<vk::DescriptorSet, Error> {
        if self.sets.len() <= len {
            self.sets.resize_with(len + 1, Sets::default);
        }
        let (device, sets) = (&self.context.device, &mut self.sets[len]);
        if sets.used == sets.all.len() {
            let sizes = [vk::DescriptorPoolSize::default()
                .ty(vk::DescriptorType::STORAGE_BUFFER)
                .descriptor_count((SETS_PER_POOL * len) as u32)];
            let info = vk::DescriptorPoolCreateInfo::default()
                .max_sets(SETS_PER_POOL as u32)
                .pool_sizes(&sizes);
            // SAFETY: both counts are positive.
            let pool = unsafe { device.create_descriptor_pool(&info, None) }
                .map_err(failed("creating a descriptor pool"))?;
            self.descriptor_pools.push(pool);
            let layouts = [layout; SETS_PER_POOL];
            let info = vk::DescriptorSetAllocateInfo::default()
                .descriptor_pool(pool)
                .set_layouts(&layouts);
            // SAFETY: nothing else uses the pool, and the layout's program outlives the queue.
            let fresh = unsafe { device.allocate_descriptor_sets(&info) };
            sets.all.extend(fresh.map_err(failed("allocating descriptor sets"))?);
        }
        self.set_count += 1;
        sets.used += 1;
        Ok(sets.all[sets.used - 1])
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let device = &self.context.device;
        // SAFETY: the device is not running the batch, and nothing else uses its pools.
        unsafe {
            device.destroy_command_pool(self.pool, None);
            for &pool in &self.descriptor_pools {
                device.destroy_descriptor_pool(pool, None);
            }
        }
    }
}
