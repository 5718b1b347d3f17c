//! Measures work by the device's clock.

use crate::state::Profile;
use crate::{Client, Error, KernelTime};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// Keeps other measurements off the device while it lives. Dropping it discards any marks that an
/// error or a panic left in the queue.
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
