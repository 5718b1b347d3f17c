//! Two readings of the device's clock.

use super::context::Context;
use super::failed;
use ash::vk;
use cubecl_runtime::Error;
use std::sync::Arc;
use std::time::Duration;

/// A pool of two timestamps. Its owner drops it only when no unfinished batch uses it.
pub struct Timer {
    context: Arc<Context>,
    pub pool: vk::QueryPool,
}

impl Timer {
    pub const START: u32 = 0;
    pub const STOP: u32 = 1;

    pub fn new(context: &Arc<Context>) -> Result<Self, Error> {
        let info =
            vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP).query_count(2);
        // SAFETY: every device can make such a pool.
        let pool = unsafe { context.device.create_query_pool(&info, None) }
            .map_err(failed("creating a timer"))?;
        Ok(Self { context: context.clone(), pool })
    }

    /// The time between the readings, whose batches have finished.
    pub fn elapsed(&self) -> Result<Duration, Error> {
        let (mut ticks, flags) = ([0u64; 2], vk::QueryResultFlags::TYPE_64);
        // SAFETY: `ticks` has room for both results.
        unsafe { self.context.device.get_query_pool_results(self.pool, 0, &mut ticks, flags) }
            .map_err(failed("reading the timer"))?;
        let valid = u64::MAX >> (64 - self.context.timestamp_bits);
        let ticks = ticks[1].wrapping_sub(ticks[0]) & valid;
        let nanoseconds = ticks as f64 * f64::from(self.context.profile.nanoseconds_per_tick);
        Ok(Duration::from_nanos(nanoseconds as u64))
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: no unfinished batch uses the pool.
        unsafe { self.context.device.destroy_query_pool(self.pool, None) };
    }
}
