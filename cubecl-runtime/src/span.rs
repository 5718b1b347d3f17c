//! Who is told of a fault.
//!
//! The launches of one caller between two downloads share a fault word, and so an outcome: they are a
//! *span*. A buffer keeps the spans that its contents depend on, and a caller those that its commands
//! did. A wait reports on those, and on no others.

use crate::client::lock;
use crate::stream::{OpenStream, Use};
use crate::{Allocation, Error};
use smallvec::SmallVec;
use std::cell::Cell;
use std::sync::{Arc, Mutex, OnceLock, Weak};

thread_local! {
    /// Its address tells this thread from others, and it is dropped as the thread ends.
    static THREAD: Arc<()> = Arc::new(());
    /// When the span of the last fault that this thread was told of began, or 0 if in another thread.
    pub(crate) static LAST_TOLD: Cell<u64> = const { Cell::new(0) };
}

/// A thread, using a stream.
#[derive(Clone, Default)]
pub(crate) struct Caller {
    thread: Weak<()>,
    stream: Weak<OpenStream>,
}

impl Caller {
    pub fn on(stream: &Arc<OpenStream>) -> Self {
        let thread = THREAD.try_with(Arc::downgrade).unwrap_or_default();
        Self { thread, stream: Arc::downgrade(stream) }
    }

    pub fn shares_thread(&self, other: &Self) -> bool {
        self.thread.ptr_eq(&other.thread)
    }

    pub fn has_exited(&self) -> bool {
        self.thread.strong_count() == 0
    }

    pub fn has_closed(&self) -> bool {
        self.stream.strong_count() == 0
    }
}

impl PartialEq for Caller {
    fn eq(&self, other: &Self) -> bool {
        self.shares_thread(other) && self.stream.ptr_eq(&other.stream)
    }
}

/// Names a buffer, and is never used again.
pub(crate) type BufferId = u64;

#[derive(Default)]
pub(crate) struct Span {
    pub owner: Caller,
    pub start: Use,
    /// Set when the fault word has reached the host.
    pub outcome: OnceLock<Result<(), Error>>,
    /// The waits that returned the error, each with the spoilt buffer that it read, if it did.
    told: Mutex<Vec<(Caller, Option<BufferId>)>>,
}

impl Span {
    /// Whether nobody is left to tell, by `buffer` if there is one.
    fn is_over(&self, buffer: Option<BufferId>) -> bool {
        self.outcome.get().is_some_and(|outcome| {
            outcome.is_ok() || lock(&self.told).iter().any(|told| self.is_ended_by(told, buffer))
        })
    }

    fn is_ended_by(&self, told: &(Caller, Option<BufferId>), buffer: Option<BufferId>) -> bool {
        let (owner, (caller, read)) = (&self.owner, told);
        match caller.shares_thread(owner) {
            true => caller == owner || owner.has_closed(),
            false => buffer.is_some() && *read == buffer && owner.has_exited(),
        }
    }

    /// Whether what is computed from its results is spoilt too. That ends once the fault is known, or a
    /// workspace that is never read would spoil everything for ever.
    fn spreads(&self) -> bool {
        self.outcome.get().is_none_or(|outcome| outcome.is_err() && lock(&self.told).is_empty())
    }

    /// The error, if it is news to `caller`. The thread that launched is told once on each stream, and
    /// another once for each spoilt `buffer` that it reads.
    pub fn tell(&self, caller: &Caller, buffer: Option<BufferId>) -> Result<(), Error> {
        let Some(Err(error)) = self.outcome.get() else { return Ok(()) };
        let (is_own, mut told) = (caller.shares_thread(&self.owner), lock(&self.told));
        let is_known = |earlier: &(Caller, Option<BufferId>)| {
            let is_repeat = is_own || buffer.is_none() || earlier.1 == buffer;
            earlier.0 == *caller && is_repeat || self.is_ended_by(earlier, buffer)
        };
        if told.iter().any(is_known) {
            return Ok(());
        }
        told.push((caller.clone(), buffer));
        LAST_TOLD.set(if is_own { self.start.time } else { 0 });
        Err(error.clone())
    }

    /// Prints an error that no call has returned, since none will.
    pub fn abandon(&self) {
        let mut told = lock(&self.told);
        match self.outcome.get() {
            // The device keeps its loss for every call.
            Some(Err(Error::DeviceLost { .. })) => {}
            Some(Err(error)) if told.is_empty() => {
                told.push((self.owner.clone(), None));
                print_uncollected(error);
            }
            _ => {}
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        self.abandon();
    }
}

pub(crate) fn print_uncollected(error: &Error) {
    eprintln!("cubecl: no call returned this error: {error}");
}

/// A set of spans.
#[derive(Clone, Default)]
pub(crate) struct Spans(pub SmallVec<[Arc<Span>; 4]>);

impl Spans {
    /// Those that a command inherits by reading `buffers`.
    pub fn of(buffers: &[Allocation]) -> Self {
        let mut spans = Self::default();
        buffers.iter().for_each(|buffer| spans.inherit(&buffer.spans()));
        spans
    }

    pub fn contains(&self, span: &Arc<Span>) -> bool {
        self.0.iter().any(|known| Arc::ptr_eq(known, span))
    }

    pub fn add(&mut self, span: &Arc<Span>) {
        if !self.contains(span) {
            self.0.push(span.clone());
        }
    }

    /// Adds those of a command's input.
    pub fn inherit(&mut self, input: &Self) {
        input.0.iter().filter(|span| span.spreads()).for_each(|span| self.add(span));
    }

    /// Forgets those that `buffer`, whose set this is, need tell nobody of.
    pub fn prune_buffer(&mut self, buffer: BufferId) {
        self.0.retain(|span| !span.is_over(Some(buffer)));
    }

    /// Forgets those that `caller`, whose set this is, need not be told of.
    pub fn prune_caller(&mut self, caller: &Caller) {
        let knows = |span: &Span| lock(&span.told).iter().any(|(told, _)| told == caller);
        self.0.retain(|span| match span.outcome.get() {
            None => true,
            Some(_) => !(span.is_over(None) || knows(span) || caller.has_exited()),
        });
    }
}
