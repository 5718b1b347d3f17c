//! Readings of the device's clock.

use super::context::Context;
use super::failed;
use ash::vk;
use cubecl_runtime::Error;
use cubecl_runtime::backend::MAX_MARKS;
use std::sync::Arc;
use std::time::Duration;

/// A pool of timestamps. Its owner drops it only when no unfinished batch uses it.
pub(crate) struct Timer {
    context: Arc<Context>,
    pub pool: vk::QueryPool,
    /// How many have been written.
    pub marks: u32,
}

impl Timer {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self, Error> {
        let info = vk::QueryPoolCreateInfo::default()
            .query_type(vk::QueryType::TIMESTAMP)
            .query_count(MAX_MARKS);
        // SAFETY: every device can make such a pool.
        let pool = unsafe { context.device.create_query_pool(&info, None) }
            .map_err(failed("creating a timer"))?;
        Ok(Self { context: context.clone(), pool, marks: 0 })
    }

    /// The time within each pair of readings, whose batches have finished.
    pub(crate) fn intervals(&mut self) -> Result<Vec<Duration>, Error> {
        let mut ticks = vec![0u64; std::mem::take(&mut self.marks) as usize];
        if !ticks.is_empty() {
            let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
            // SAFETY: `ticks` has room for the queries, each of which has been written.
            unsafe { self.context.device.get_query_pool_results(self.pool, 0, &mut ticks, flags) }
                .map_err(failed("reading the timer"))?;
        }
        let valid = u64::MAX >> (64 - self.context.timestamp_bits);
        let period = f64::from(self.context.profile.nanoseconds_per_tick);
        let interval = |&[start, end]: &[u64; 2]| {
            Duration::from_nanos(((end.wrapping_sub(start) & valid) as f64 * period) as u64)
        };
        Ok(ticks.as_chunks().0.iter().map(interval).collect())
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: no unfinished batch uses the pool.
        unsafe { self.context.device.destroy_query_pool(self.pool, None) };
    }
}
