//! Waits for the device, on the caller's thread or on another.

use crate::allocation::Range;
use crate::faults::{BufferId, Caller, Span};
use crate::lock::lock;
use crate::state::Collection;
use crate::stream::Timestamp;
use crate::{Client, Error, prints};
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

impl Client {
    /// Waits for the work queued so far.
    pub fn sync(&self) -> Result<(), Error> {
        Readback::start(self, None)?.wait(|_| ())
    }

    /// [`sync`](Self::sync) without blocking.
    pub fn sync_async(&self) -> Pending<()> {
        Readback::spawn(Readback::start(self, None), |_| ())
    }
}

/// A range on its way to the host, with the faults and prints of the launches that it may depend on.
pub(crate) struct Readback {
    client: Client,
    transfer: Transfer,
}

/// The part of a wait that blocks, which may go to a helper thread. It holds no client, so that the
/// device is always closed by the program's own thread, which then prints any unreported fault.
struct Transfer {
    /// One for each stream that is waited for. The client's own is last, and has the range.
    collections: Vec<Collection>,
    caller: Caller,
    /// Oldest first.
    concerns: Vec<Concern>,
}

/// A span whose fault, if it has one, the wait reports.
struct Concern {
    span: Arc<Span>,
    /// The buffer that is read, if its contents depend on the span.
    read: Option<BufferId>,
}

/// How the wait for one stream ended.
struct Waited {
    end: Timestamp,
    outcome: Result<(), Error>,
}

/// What a [`Transfer`] brought back, for the waiting thread to report.
struct Arrival<T> {
    waits: Vec<Waited>,
    caller: Caller,
    concerns: Vec<Concern>,
    /// The converted range, or `None` if a download failed.
    data: Option<T>,
}

/// Where a helper thread leaves its result for a future.
struct Mailbox<T> {
    arrival: Option<Arrival<T>>,
    waker: Waker,
}

impl Readback {
    /// Queues the copy behind everything that the client has launched.
    pub(crate) fn start(client: &Client, range: Option<Range>) -> Result<Self, Error> {
        client.refuse_in_recording("read or wait")?;
        let (range, own) = (range.filter(|range| range.bytes > 0), client.stream.index);
        let taint = range.map(|range| range.buffer.taint());
        let data = range.map(|range| ((range.buffer.memory(), range.offset), range.bytes));
        let (caller, mut concerns, mut collections) = (client.caller(), Vec::new(), Vec::new());
        let started = client.on_stream(|state| {
            state.order(range.map(|range| range.buffer.block().read()))?;
            state.ledger.prune();
            let clock = state.timeline.clock(own).clone();
            let spoiling = taint.map(|taint| taint.spans().clone()).unwrap_or_default();
            let mut spans = state.ledger.due_to(&caller, |start| clock.includes(start));
            spoiling.0.iter().for_each(|span| spans.add(span));
            for other in (0..state.streams.len()).filter(|&other| other != own) {
                // Other threads' spans are collected too, so that what they printed is shown.
                let is_due = |span: &Arc<Span>| {
                    spans.contains(span) || clock.includes(span.start) || span.owner.has_closed()
                };
                if state.streams[other].open_spans().any(is_due) {
                    collections.push(state.on(other, |state| state.collect(None))?);
                }
            }
            collections.push(state.on(own, |state| state.collect(data))?);
            spans.0.sort_by_key(|span| span.start.time);
            concerns.extend(spans.0.into_iter().map(|span| {
                let read = taint.filter(|_| spoiling.contains(&span)).map(|taint| taint.buffer);
                Concern { span, read }
            }));
            Ok(())
        });
        let transfer = Transfer { collections, caller, concerns };
        match started {
            Ok(()) => Ok(Self { client: client.clone(), transfer }),
            // The downloads that were queued clear their fault words, so they must be finished here.
            Err(error) => transfer.receive(|_| ()).deliver(client).and(Err(error)),
        }
    }

    /// Blocks until the range is here, and returns what `convert` makes of it.
    pub(crate) fn wait<T>(self, convert: impl FnOnce(&[u8]) -> T) -> Result<T, Error> {
        self.transfer.receive(convert).deliver(&self.client)
    }

    /// Waits on a thread of its own, which suits any executor.
    pub(crate) fn spawn<T: Send + 'static>(
        started: Result<Self, Error>,
        convert: impl FnOnce(&[u8]) -> T + Send + 'static,
    ) -> Pending<T> {
        let shared = Arc::new(Mutex::new(Mailbox { arrival: None, waker: Waker::noop().clone() }));
        let sender = shared.clone();
        let spawned = started.and_then(|Self { client, transfer }| {
            let receive = move || {
                let received = transfer.receive(convert);
                let mut shared = lock(&sender);
                shared.arrival = Some(received);
                // The lock is released first, since an executor may poll from within `wake`.
                let waker = shared.waker.clone();
                drop(shared);
                waker.wake();
            };
            let no_thread =
                |error| Error::Device(format!("cannot start a thread to wait on: {error}"));
            std::thread::Builder::new().spawn(receive).map(|_| client).map_err(no_thread)
        });
        Pending(Box::pin(std::future::poll_fn(move |context| {
            let client = spawned.as_ref().map_err(Error::clone)?;
            let Mailbox { arrival, waker } = &mut *lock(&shared);
            waker.clone_from(context.waker());
            arrival.take().map_or(Poll::Pending, |arrival| Poll::Ready(arrival.deliver(client)))
        })))
    }
}

impl Transfer {
    fn receive<T>(self, convert: impl FnOnce(&[u8]) -> T) -> Arrival<T> {
        let Self { collections, caller, concerns } = self;
        let (mut convert, mut data) = (Some(convert), None);
        let mut receive = |bytes: &[u8]| data = convert.take().map(|convert| convert(bytes));
        let waits = collections
            .into_iter()
            .map(|one| Waited { end: one.end, outcome: one.wait(&mut receive) });
        let waits = Vec::from_iter(waits);
        // An earlier wait, on another thread, may still be downloading these spans' fault words.
        concerns.iter().for_each(|concern| _ = concern.span.outcome.wait());
        let has_arrived = waits.iter().all(|waited| waited.outcome.is_ok());
        let data = data.or_else(|| convert.filter(|_| has_arrived).map(|convert| convert(&[])));
        Arrival { waits, caller, concerns, data }
    }
}

impl<T> Arrival<T> {
    /// Shows what kernels printed, and returns the oldest unreported error, or else the data.
    fn deliver(self, client: &Client) -> Result<T, Error> {
        prints::show(&client.device.printed);
        let mut state = client.device.state();
        let told = self.concerns.iter().try_for_each(|one| one.span.tell(&self.caller, one.read));
        let told = told.map_err(|error| state.explain(error));
        let waited = self.waits.into_iter().map(|one| state.waited(one.end, one.outcome));
        waited.fold(told, Result::and).map(|()| self.data.expect("the range has arrived"))
    }
}
