//! The launches that share a fault word, and who has been told of their fault.

use super::Caller;
use crate::lock::lock;
use crate::queue::Opaque;
use crate::stream::Timestamp;
use crate::{Error, host};
use smallvec::SmallVec;
use std::cell::Cell;
use std::sync::{Arc, Mutex, OnceLock};

thread_local! {
    /// The start time of the span whose fault this thread was last given, or 0 if another thread
    /// launched it. The tuner uses it to tell a candidate's fault from an earlier one.
    pub(crate) static LAST_TOLD: Cell<u64> = const { Cell::new(0) };
}

/// Names a buffer, and is never used again.
pub(crate) type BufferId = u64;

/// The launches of one caller between two downloads. They share a fault word, and so an outcome.
#[derive(Default)]
pub(crate) struct Span {
    pub owner: Caller,
    pub start: Timestamp,
    /// Set when the fault word has reached the host.
    pub outcome: OnceLock<Result<(), Error>>,
    /// On a device that calls back, that word, which the span keeps once it takes no more launches.
    pub word: OnceLock<Opaque>,
    reports: Mutex<Vec<Report>>,
}

/// A wait that returned a span's error.
struct Report {
    to: Caller,
    /// The buffer that it read, if the span spoilt that.
    read: Option<BufferId>,
}

impl Span {
    /// Whether no later wait will return an error for this span, even one that reads `buffer`.
    fn is_over(&self, buffer: Option<BufferId>) -> bool {
        self.outcome.get().is_some_and(|outcome| {
            outcome.is_ok() || lock(&self.reports).iter().any(|one| self.is_ended_by(one, buffer))
        })
    }

    /// A fault is done with once its owner has been told, on any stream if the owner's is closed.
    /// If the owner's thread has ended, it is done with for each buffer that another has read.
    fn is_ended_by(&self, Report { to, read }: &Report, buffer: Option<BufferId>) -> bool {
        match to.shares_thread(&self.owner) {
            true => *to == self.owner || self.owner.has_closed(),
            false => buffer.is_some() && *read == buffer && self.owner.has_exited(),
        }
    }

    /// Whether what is computed from its results is spoilt too. That ends once the fault has been
    /// reported, or a workspace that is never read would spoil everything for ever.
    fn spreads(&self) -> bool {
        self.outcome.get().is_none_or(|outcome| outcome.is_err() && lock(&self.reports).is_empty())
    }

    /// The error, unless `caller` has had it. The thread that launched is told once on each stream,
    /// and another once for each spoilt `buffer` that it reads.
    pub(crate) fn tell(&self, caller: &Caller, buffer: Option<BufferId>) -> Result<(), Error> {
        let Some(Err(error)) = self.outcome.get() else { return Ok(()) };
        let (is_own, mut reports) = (caller.shares_thread(&self.owner), lock(&self.reports));
        let is_known = |earlier: &Report| {
            let is_repeat = is_own || buffer.is_none() || earlier.read == buffer;
            earlier.to == *caller && is_repeat || self.is_ended_by(earlier, buffer)
        };
        if reports.iter().any(is_known) {
            return Ok(());
        }
        reports.push(Report { to: caller.clone(), read: buffer });
        LAST_TOLD.set(if is_own { self.start.time } else { 0 });
        Err(error.clone())
    }

    /// Prints an error that no call has returned, since none will.
    pub(crate) fn abandon(&self) {
        let mut reports = lock(&self.reports);
        match self.outcome.get() {
            // Every later call on a lost device returns this error anyway.
            Some(Err(Error::DeviceLost { .. })) => {}
            Some(Err(error)) if reports.is_empty() => {
                reports.push(Report { to: self.owner.clone(), read: None });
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
    host::print(&format!("cubecl: no call returned this error: {error}\n"), true);
}

/// A set of spans.
#[derive(Clone, Default)]
pub(crate) struct Spans(pub SmallVec<[Arc<Span>; 4]>);

impl Spans {
    pub(crate) fn contains(&self, span: &Arc<Span>) -> bool {
        self.0.iter().any(|known| Arc::ptr_eq(known, span))
    }

    pub(crate) fn add(&mut self, span: &Arc<Span>) {
        if !self.contains(span) {
            self.0.push(span.clone());
        }
    }

    /// Adds the spans of a buffer that a command reads, if their faults still spread.
    pub(crate) fn inherit(&mut self, input: &Self) {
        input.0.iter().filter(|span| span.spreads()).for_each(|span| self.add(span));
    }

    /// In the set of `buffer`, forgets the spans that no read of it will report.
    pub(crate) fn prune_buffer(&mut self, buffer: BufferId) {
        self.0.retain(|span| !span.is_over(Some(buffer)));
    }

    /// In the set of `caller`, forgets the spans that no wait of it will report.
    pub(crate) fn prune_caller(&mut self, caller: &Caller) {
        let knows = |span: &Span| lock(&span.reports).iter().any(|report| report.to == *caller);
        self.0.retain(|span| match span.outcome.get() {
            None => true,
            Some(_) => !(span.is_over(None) || knows(span) || caller.has_exited()),
        });
    }
}
