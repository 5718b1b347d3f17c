//! Measures work by the device's clock.

use crate::backend::MAX_MARKS;
use crate::state::State;
use crate::{Client, CompiledKernel, Error};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// What [`Client::profile`] measured of the kernels of one name.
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
    times: Vec<KernelTime>,
    /// The kernel between each pair of the queue's marks.
    marked: Vec<Arc<CompiledKernel>>,
    lacks_clock: bool,
}

/// The right to use the queue's marks. Dropping it forgets those that an error or a panic left.
struct Measurement<'a>(&'a Client);

impl<'a> Measurement<'a> {
    fn start(client: &'a Client) -> Result<Self, Error> {
        client.refuse_in_recording("be timed")?;
        if client.device.is_timed.swap(true, Ordering::Acquire) {
            return Err(Error::InvalidArgument("the device is already being timed".into()));
        }
        let measurement = Self(client);
        client.sync().map(|()| measurement)
    }
}

impl Drop for Measurement<'_> {
    fn drop(&mut self) {
        self.0.device.state().profile = None;
        // Only a lost device fails here, and the next call says so.
        let _ = self.0.on_stream(|state| state.queue.intervals());
        self.0.device.is_timed.store(false, Ordering::Release);
    }
}

impl Client {
    /// Runs `work`, waits for what it queued on this client, and returns how long the device took
    /// over it: by the device's clock if it has one, else by the host's. One measurement runs at a
    /// time on a device.
    pub fn time(&self, work: impl FnOnce() -> Result<(), Error>) -> Result<Duration, Error> {
        let (_measurement, start) = (Measurement::start(self)?, Instant::now());
        self.on_stream(|state| state.queue.mark())?;
        let worked = work();
        let on_device = self.on_stream(|state| state.queue.mark().and(state.queue.intervals()))?;
        worked.and_then(|()| self.sync())?;
        Ok(on_device.and_then(|times| times.first().copied()).unwrap_or_else(|| start.elapsed()))
    }

    /// Runs `work`, waits for it, and returns the device's time in each kernel, longest first.
    ///
    /// Every launch on the device counts while `work` runs, of any thread or stream. A stream's
    /// launches do not overlap meanwhile. One measurement runs at a time on a device.
    pub fn profile(
        &self,
        work: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Vec<KernelTime>, Error> {
        let _measurement = Measurement::start(self)?;
        self.device.state().profile = Some(Profile::default());
        work()?;
        let profile = self.on_stream(|state| state.tally().map(|()| state.profile.take()))?;
        self.sync()?;
        let Some(Profile { mut times, lacks_clock: false, .. }) = profile else {
            return Err(Error::Device("this device has no clock to profile by".into()));
        };
        times.sort_by_key(|time| std::cmp::Reverse(time.total));
        Ok(times)
    }
}

impl State {
    pub fn profiled(
        &mut self,
        kernel: &Arc<CompiledKernel>,
        launch: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.profile.as_ref().is_some_and(|one| one.marked.len() * 2 == MAX_MARKS as usize) {
            self.tally()?;
        }
        self.queue.mark()?;
        self.profile.iter_mut().for_each(|profile| profile.marked.push(kernel.clone()));
        // A mark that the queue held back would count whatever the host did next.
        launch(self).and(self.queue.mark()).and(self.queue.flush())
    }

    /// Adds the marked launches to the profile.
    fn tally(&mut self) -> Result<(), Error> {
        let Some(Profile { times, marked, lacks_clock }) = &mut self.profile else { return Ok(()) };
        let marked = std::mem::take(marked);
        let intervals = self.queue.intervals()?;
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
