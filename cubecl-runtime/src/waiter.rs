//! Finishes the waits that nobody blocks on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{SendError, Sender, channel};

/// The rest of a wait. It may wait for older jobs, and never for the device's lock.
pub type Job = Box<dyn FnOnce() + Send>;

/// For a driver that cannot call back, one thread blocks on each of a stream's waits in turn. It starts with the
/// first, and ends with the stream.
#[derive(Default)]
pub(crate) struct Waiter(Option<Sender<Job>>);

impl Waiter {
    /// Gives the `job` back if there can be no thread.
    pub(crate) fn push(&mut self, job: Job) -> Option<Job> {
        if self.0.is_none() {
            let (sender, jobs) = channel::<Job>();
            // A waker that panics must not strand the later waits.
            let run = move || jobs.iter().for_each(|job| drop(catch_unwind(AssertUnwindSafe(job))));
            let thread = std::thread::Builder::new().name("cubecl-waiter".into()).spawn(run);
            self.0 = thread.ok().map(|_| sender);
        }
        match &self.0 {
            Some(sender) => sender.send(job).err().map(|SendError(job)| job),
            None => Some(job),
        }
    }
}
