//! Waits for the device, on the caller's thread or on another.

use crate::backend::At;
use crate::client::lock;
use crate::collection::Collection;
use crate::span::{BufferId, Caller, Span};
use crate::stream::Use;
use crate::{Allocation, Client, Error, prints};
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

/// The future of a wait that has begun, which borrows nothing and suits any executor. If it is
/// dropped, a fault goes to the next call that waits. It reports to the thread that began it,
/// whichever polls it.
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
    client: Client,
    transfer: Transfer,
}

/// The part that blocks. It does not keep the device open, so that the program's own thread closes
/// it, and prints what nothing collected before the process ends.
struct Transfer {
    /// The client's own stream is last, and has the range.
    collections: Vec<Collection>,
    caller: Caller,
    /// The spans to report on, oldest first, each with the buffer that is read if it depends on it.
    concerns: Vec<(Arc<Span>, Option<BufferId>)>,
}

/// What is left to do once the blocking is over.
struct Arrival<T> {
    waits: Vec<(Use, Result<(), Error>)>,
    caller: Caller,
    concerns: Vec<(Arc<Span>, Option<BufferId>)>,
    /// There is none if a download failed.
    data: Option<T>,
}

impl Readback {
    /// Queues the copy behind everything that the client has launched.
    pub fn start(client: &Client, range: Option<Range>) -> Result<Self, Error> {
        client.refuse_in_recording("read or wait")?;
        let (range, own) = (range.filter(|&(_, bytes)| bytes > 0), client.stream.index);
        let buffer = range.map(|((buffer, _), _)| buffer);
        let (caller, mut concerns, mut collections) = (client.caller(), Vec::new(), Vec::new());
        let started = client.on_stream(|state| {
            state.order(buffer.map(|buffer| (buffer.block(), false)))?;
            state.prune_callers();
            let seen = state.streams[own].seen.clone();
            let spoiling = buffer.map(|buffer| buffer.spans().clone()).unwrap_or_default();
            let mut spans = state.concerns(&caller, &seen);
            spoiling.0.iter().for_each(|span| spans.add(span));
            for other in (0..state.streams.len()).filter(|&other| other != own) {
                // What other threads printed there is shown too.
                let is_due = |span: &Arc<Span>| {
                    spans.contains(span) || seen.includes(span.start) || span.owner.has_closed()
                };
                if state.streams[other].open_spans().any(is_due) {
                    collections.push(state.on(other, |state| state.collect(None))?);
                }
            }
            collections.push(state.on(own, |state| state.collect(range))?);
            spans.0.sort_by_key(|span| span.start.time);
            concerns.extend(spans.0.into_iter().map(|span| {
                let read = buffer.filter(|_| spoiling.contains(&span)).map(Allocation::id);
                (span, read)
            }));
            Ok(())
        });
        let transfer = Transfer { collections, caller, concerns };
        match started {
            Ok(()) => Ok(Self { client: client.clone(), transfer }),
            // What was collected is no longer on the device.
            Err(error) => transfer.receive(|_| ()).deliver(client).and(Err(error)),
        }
    }

    /// Blocks until the range is here, and returns what `convert` makes of it.
    pub fn wait<T>(self, convert: impl FnOnce(&[u8]) -> T) -> Result<T, Error> {
        self.transfer.receive(convert).deliver(&self.client)
    }

    /// Waits on a thread of its own, which suits any executor.
    pub fn spawn<T: Send + 'static>(
        started: Result<Self, Error>,
        convert: impl FnOnce(&[u8]) -> T + Send + 'static,
    ) -> Pending<T> {
        let shared = Arc::new(Mutex::new((None, Waker::noop().clone())));
        let sender = shared.clone();
        let spawned = started.and_then(|Self { client, transfer }| {
            let receive = move || {
                let received = transfer.receive(convert);
                let mut shared = lock(&sender);
                shared.0 = Some(received);
                // An executor may poll from within `wake`.
                let waker = shared.1.clone();
                drop(shared);
                waker.wake();
            };
            let no_thread =
                |error| Error::Device(format!("cannot start a thread to wait on: {error}"));
            std::thread::Builder::new().spawn(receive).map(|_| client).map_err(no_thread)
        });
        Pending(Box::pin(std::future::poll_fn(move |context| {
            let client = spawned.as_ref().map_err(Error::clone)?;
            let (slot, waker) = &mut *lock(&shared);
            waker.clone_from(context.waker());
            slot.take().map_or(Poll::Pending, |arrival| Poll::Ready(arrival.deliver(client)))
        })))
    }
}

impl Transfer {
    fn receive<T>(self, convert: impl FnOnce(&[u8]) -> T) -> Arrival<T> {
        let Self { collections, caller, concerns } = self;
        let (mut convert, mut data) = (Some(convert), None);
        let mut receive = |bytes: &[u8]| data = convert.take().map(|convert| convert(bytes));
        let waits = collections.into_iter().map(|one| (one.end, one.wait(&mut receive)));
        let waits = Vec::from_iter(waits);
        // An earlier wait may be the one that fetches them.
        concerns.iter().for_each(|(span, _)| _ = span.outcome.wait());
        let has_arrived = waits.iter().all(|(_, waited)| waited.is_ok());
        let data = data.or_else(|| convert.filter(|_| has_arrived).map(|convert| convert(&[])));
        Arrival { waits, caller, concerns, data }
    }
}

impl<T> Arrival<T> {
    /// Shows what kernels printed, and returns the oldest error that is news, or else the data.
    fn deliver(self, client: &Client) -> Result<T, Error> {
        prints::show(&client.device.printed);
        let mut state = client.device.state();
        let told = self.concerns.iter().try_for_each(|(span, read)| span.tell(&self.caller, *read));
        let told = told.map_err(|error| state.explain(error));
        let waited = self.waits.into_iter().map(|(end, waited)| state.waited(end, waited));
        waited.fold(told, Result::and).map(|()| self.data.expect("the range has arrived"))
    }
}
