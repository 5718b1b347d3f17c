//! Waits for the device, on the caller's thread or on another.

use crate::backend::{ALLOCATION_GRAIN, At, Download};
use crate::client::{Device, lock};
use crate::prints::Launches;
use crate::reports::{Reports, Span};
use crate::state::State;
use crate::stream::{Seen, Use};
use crate::{Allocation, Client, Error};
use cubecl_ir::Print;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

/// The future of a wait that has begun, which borrows nothing and suits any executor. If it is
/// dropped, a fault goes to the next call that waits.
#[must_use = "the result is only had by awaiting it"]
pub struct Pending<T>(Pin<Box<dyn Future<Output = Result<T, Error>> + Send>>);

impl<T> Future for Pending<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(context)
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}

/// So many bytes of a buffer.
pub(crate) type Range<'a> = (At<'a, Allocation>, u64);

/// A range on its way to the host, with the faults and prints of the launches that it may depend on.
pub(crate) struct Readback {
    waiter: Waiter,
    /// The client's own stream is last, and has the range.
    collections: Vec<Collection>,
}

/// A client, and the work that its wait comes after.
struct Waiter {
    client: Client,
    seen: Seen,
}

/// One stream's fault word, then its prints, then the range, each if there is one.
struct Collection {
    end: Use,
    launches: Option<Awaited>,
    download: Box<dyn Download>,
    has_fault_word: bool,
    printing: Launches,
}

/// Until this is dropped, a later wait that these launches concern cannot say that they went well.
struct Awaited(Arc<Device>, Span);

impl Drop for Awaited {
    fn drop(&mut self) {
        self.0.reports().awaited.retain(|span| *span != self.1);
        self.0.reported.notify_all();
    }
}

impl State {
    fn collect(&mut self, device: &Arc<Device>, range: Option<Range>) -> Result<Collection, Error> {
        let download = self.retrying(|state| {
            let stream = &state.streams[state.current];
            let fault_word = stream.may_have_faulted.then_some(((&stream.fault_word, 0), 4));
            let data = range.map(|((buffer, offset), bytes)| ((buffer.memory(), offset), bytes));
            let parts = [fault_word, stream.prints.part(), data];
            state.queue.download(&Vec::from_iter(parts.into_iter().flatten()))
        })?;
        let stream = &mut self.streams[self.current];
        if stream.may_have_faulted {
            // Cleared in the stream's order, so that a later launch's fault cannot be wiped unseen.
            self.queue.clear(&stream.fault_word, ALLOCATION_GRAIN)?;
        }
        device.reports().awaited.extend(stream.uncollected);
        Ok(Collection {
            end: Use { stream: self.current, time: self.now },
            launches: stream.uncollected.take().map(|span| Awaited(device.clone(), span)),
            download,
            has_fault_word: std::mem::take(&mut stream.may_have_faulted),
            printing: std::mem::take(&mut stream.prints.launches),
        })
    }

    fn waited(&mut self, end: Use, outcome: Result<(), Error>) -> Result<(), Error> {
        outcome.map_err(|error| self.explain(error))?;
        let finished = &mut self.streams[end.stream].finished;
        *finished = end.time.max(*finished);
        Ok(())
    }
}

impl Readback {
    /// Queues the copy behind everything that the client has launched.
    pub fn start(client: &Client, range: Option<Range>) -> Result<Self, Error> {
        client.refuse_in_recording("read or wait")?;
        let (range, own) = (range.filter(|&(_, bytes)| bytes > 0), client.stream.index);
        let (device, mut seen, mut collections) = (&client.device, Seen::default(), Vec::new());
        let started = client.on_stream(|state| {
            let read = state.order(range.map(|((buffer, _), _)| (buffer.block(), false)))?;
            seen.add_all(&state.streams[own].seen);
            seen.add(read);
            for other in (0..state.streams.len()).filter(|&other| other != own) {
                let concerns = |span: Span| device.reports().concerns(&seen, other, span.first);
                if state.streams[other].uncollected.is_some_and(concerns) {
                    collections.push(state.on(other, |state| state.collect(device, None))?);
                }
            }
            collections.push(state.on(own, |state| state.collect(device, range))?);
            Ok(())
        });
        let readback = Self { waiter: Waiter { client: client.clone(), seen }, collections };
        match started {
            Ok(()) => Ok(readback),
            // What was collected is no longer on the device.
            Err(error) => readback.receive(|_| ()).1.and(Err(error)),
        }
    }

    /// Blocks until the range is here, and returns what `convert` makes of it.
    pub fn wait<T>(self, convert: impl FnOnce(&[u8]) -> T) -> Result<T, Error> {
        let (waiter, data) = self.receive(convert);
        waiter.deliver().and(data)
    }

    /// Waits on a thread of its own, which suits any executor.
    pub fn spawn<T: Send + 'static>(
        started: Result<Self, Error>,
        convert: impl FnOnce(&[u8]) -> T + Send + 'static,
    ) -> Pending<T> {
        let shared = Arc::new(Mutex::new((None, Waker::noop().clone())));
        let sender = shared.clone();
        let spawned = started.and_then(|readback| {
            let receive = move || {
                let received = readback.receive(convert);
                let mut shared = lock(&sender);
                shared.0 = Some(received);
                // An executor may poll from within `wake`.
                let waker = shared.1.clone();
                drop(shared);
                waker.wake();
            };
            let no_thread =
                |error| Error::Device(format!("cannot start a thread to wait on: {error}"));
            std::thread::Builder::new().spawn(receive).map(drop).map_err(no_thread)
        });
        Pending(Box::pin(std::future::poll_fn(move |context| {
            spawned.clone()?;
            let (slot, waker) = &mut *lock(&shared);
            waker.clone_from(context.waker());
            let Some((waiter, data)) = slot.take() else { return Poll::Pending };
            Poll::Ready(waiter.deliver().and(data))
        })))
    }

    /// Leaves prints and faults with the device. There is no data if a download failed.
    fn receive<T>(self, convert: impl FnOnce(&[u8]) -> T) -> (Waiter, Result<T, Error>) {
        let Self { waiter, collections } = self;
        let (device, mut convert, mut data) = (&waiter.client.device, Some(convert), None);
        let mut outcome = Ok(());
        for Collection { end, launches, download, mut has_fault_word, mut printing } in collections
        {
            let mut code = 0;
            let waited = download.wait(&mut |bytes| {
                if std::mem::take(&mut has_fault_word) {
                    code = bytemuck::pod_read_unaligned(bytes);
                } else if let launches @ [_, ..] = &std::mem::take(&mut printing)[..] {
                    let words = bytemuck::pod_collect_to_vec(bytes);
                    device.reports().printed.extend(Print::all_in(&words, launches));
                } else {
                    data = convert.take().map(|convert| convert(bytes));
                }
            });
            let waited = device.state().waited(end, waited);
            let has_arrived = matches!(waited, Ok(()) | Err(Error::Fault { .. }));
            match (waited.and_then(|()| device.reports().decode(code)), &launches) {
                (Err(fault), Some(Awaited(_, span))) if has_arrived => {
                    device.reports().defer(*span, fault)
                }
                (decoded, _) => outcome = outcome.and(decoded),
            }
        }
        let is_owed = |reports: &mut Reports| {
            let concerns = |span: &Span| reports.concerns(&waiter.seen, span.stream, span.first);
            reports.awaited.iter().any(concerns)
        };
        drop(device.reported.wait_while(device.reports(), is_owed));
        let data =
            outcome.map(|()| data.or_else(|| Some(convert?(&[]))).expect("it is converted once"));
        (waiter, data)
    }
}

impl Waiter {
    fn deliver(&self) -> Result<(), Error> {
        self.client.device.reports().deliver(self.client.stream.index, &self.seen)
    }
}
