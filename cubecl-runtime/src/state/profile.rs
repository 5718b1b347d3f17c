//! Adds up the device's time in each kernel.

use super::State;
use crate::queue::{AnyQueue, MAX_MARKS};
use crate::{CompiledKernel, Error};
use std::sync::Arc;
use std::time::Duration;

/// What [`Client::profile`](crate::Client::profile) measured of the kernels of one name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelTime {
    /// The Rust function's name.
    pub kernel: String,
    /// How many times it ran. A grid past the device's limits counts for each of its pieces.
    pub launches: u64,
    /// The device's time over all of those.
    pub total: Duration,
}

#[derive(Default)]
pub(crate) struct Profile {
    pub times: Vec<KernelTime>,
    /// The kernel between each pair of the queue's marks.
    marked: Vec<Arc<CompiledKernel>>,
    pub lacks_clock: bool,
}

impl State {
    /// Runs `launch` between two marks.
    pub(crate) fn profiled(
        &mut self,
        kernel: &Arc<CompiledKernel>,
        launch: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let calls_back = self.calls_back();
        if let Some(profile) = &mut self.profile
            && !profile.marked.is_empty()
            && profile.marked.len().is_multiple_of(MAX_MARKS as usize / 2)
        {
            let queue = &mut *self.queue;
            if calls_back { queue.request_intervals() } else { profile.tally(queue) }?;
        }
        self.queue.mark()?;
        self.profile.iter_mut().for_each(|profile| profile.marked.push(kernel.clone()));
        // A mark that the queue held back would count whatever the host did next.
        launch(self).and(self.queue.mark()).and(self.queue.flush())
    }
}

impl Profile {
    /// Adds the marked launches.
    pub(crate) fn tally(&mut self, queue: &mut dyn AnyQueue) -> Result<(), Error> {
        let Self { times, marked, lacks_clock } = self;
        let marked = std::mem::take(marked);
        let intervals = queue.intervals()?;
        *lacks_clock |= intervals.is_none();
        for (kernel, interval) in marked.iter().zip(intervals.unwrap_or_default()) {
            match times.iter_mut().find(|time| time.kernel == kernel.name) {
                Some(time) => {
                    (time.launches, time.total) = (time.launches + 1, time.total + interval)
                }
                None => times.push(KernelTime {
                    kernel: kernel.name.clone(),
                    launches: 1,
                    total: interval,
                }),
            }
        }
        Ok(())
    }
}
