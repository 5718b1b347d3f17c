//! A batch's descriptor sets. They are rewritten each time the batch is, and never freed.

use super::context::Context;
use super::failed;
use ash::vk;
use cubecl_runtime::Error;
use std::sync::Arc;

const SETS_PER_POOL: usize = 8;

pub(crate) struct Descriptors {
    context: Arc<Context>,
    pools: Vec<vk::DescriptorPool>,
    /// Entry `n` has the sets of `n` buffers.
    sets: Vec<Sets>,
    pub used: usize,
}

#[derive(Default)]
struct Sets {
    all: Vec<vk::DescriptorSet>,
    used: usize,
}

impl Descriptors {
    pub(crate) fn new(context: &Arc<Context>) -> Self {
        Self { context: context.clone(), pools: Vec::new(), sets: Vec::new(), used: 0 }
    }

    /// Makes every set unused. The device has finished with them.
    pub(crate) fn restart(&mut self) {
        self.used = 0;
        self.sets.iter_mut().for_each(|sets| sets.used = 0);
    }

    /// A set of `buffers`, of which there is at least one, and as many as `layout` has.
    pub(crate) fn set(
        &mut self,
        layout: vk::DescriptorSetLayout,
        buffers: &[vk::DescriptorBufferInfo],
    ) -> Result<vk::DescriptorSet, Error> {
        let len = buffers.len();
        if self.sets.len() <= len {
            self.sets.resize_with(len + 1, Default::default);
        }
        let (device, Sets { all: sets, used }) = (&self.context.device, &mut self.sets[len]);
        if *used == sets.len() {
            let sizes = [vk::DescriptorPoolSize::default()
                .ty(vk::DescriptorType::STORAGE_BUFFER)
                .descriptor_count((SETS_PER_POOL * len) as u32)];
            let info = vk::DescriptorPoolCreateInfo::default()
                .max_sets(SETS_PER_POOL as u32)
                .pool_sizes(&sizes);
            // SAFETY: both counts are positive.
            let pool = unsafe { device.create_descriptor_pool(&info, None) }
                .map_err(failed("creating a descriptor pool"))?;
            self.pools.push(pool);
            let layouts = [layout; SETS_PER_POOL];
            let info = vk::DescriptorSetAllocateInfo::default()
                .descriptor_pool(pool)
                .set_layouts(&layouts);
            // SAFETY: nothing else uses the pool. The layout outlives the sets, since a program is
            // dropped only after `settle` has dropped the batches, or after its graphs.
            let fresh = unsafe { device.allocate_descriptor_sets(&info) };
            sets.extend(fresh.map_err(failed("allocating descriptor sets"))?);
        }
        let set = sets[*used];
        (*used, self.used) = (*used + 1, self.used + 1);
        // A write that is longer than its binding carries on into the next ones.
        let write = vk::WriteDescriptorSet::default()
            .dst_set(set)
            .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
            .buffer_info(buffers);
        // SAFETY: no command uses the set yet, and each range is within its buffer and the limit.
        unsafe { device.update_descriptor_sets(&[write], &[]) };
        Ok(set)
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        for &pool in &self.pools {
            // SAFETY: the device is not running their batch.
            unsafe { self.context.device.destroy_descriptor_pool(pool, None) };
        }
    }
}
