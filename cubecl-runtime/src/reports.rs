//! What has come back from a device, and waits for a caller to be told.

use crate::Error;
use crate::stream::Seen;
use cubecl_ir::{FaultSite, Kernel, Print};

/// A stream's launches between two times.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Span {
    pub stream: usize,
    pub first: u64,
    pub last: u64,
}

/// An error in a span. It is kept until its own stream has been told.
struct Report {
    span: Span,
    error: Error,
    told: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct Reports {
    /// The fault sites of every kernel. Code `n` is entry `n - 1`.
    sites: Vec<(String, FaultSite)>,
    errors: Vec<Report>,
    /// The spans whose faults are on their way to the host.
    pub awaited: Vec<Span>,
    pub printed: Vec<Print>,
    /// For each stream, the time up to which its launches are of clients that are gone.
    orphaned: Vec<u64>,
}

impl Reports {
    /// Gives codes to a kernel's sites, and returns the first.
    pub fn register(&mut self, kernel: &Kernel) -> u32 {
        let base = self.sites.len() as u32 + 1;
        self.sites.extend(kernel.faults.iter().map(|&site| (kernel.name.clone(), site)));
        base
    }

    /// The meaning of what a fault word held.
    pub fn decode(&self, code: u32) -> Result<(), Error> {
        let Some(entry) = code.checked_sub(1) else { return Ok(()) };
        Err(match self.sites.get(entry as usize) {
            Some((kernel, FaultSite { cause, location })) => Error::Fault {
                kernel: kernel.clone(),
                cause: (*cause).into(),
                file: location.file,
                line: location.line,
            },
            None => Error::Device("an unchecked kernel wrote outside its buffers".into()),
        })
    }

    pub fn defer(&mut self, span: Span, error: Error) {
        let earlier = self.errors.partition_point(|report| report.span.first <= span.first);
        self.errors.insert(earlier, Report { span, error, told: Vec::new() });
    }

    pub fn close(&mut self, stream: usize) {
        self.orphaned.resize(self.orphaned.len().max(stream + 1), 0);
        self.orphaned[stream] = u64::MAX;
        self.errors.retain(|report| report.span.stream != stream || report.told.is_empty());
    }

    /// Gives a closed stream to a new client, if there is one.
    pub fn reopen(&mut self, now: u64) -> Option<usize> {
        let stream = self.orphaned.iter().position(|&until| until == u64::MAX)?;
        self.orphaned[stream] = now;
        Some(stream)
    }

    fn is_orphaned(&self, stream: usize, time: u64) -> bool {
        self.orphaned.get(stream).is_some_and(|&until| time <= until)
    }

    /// Whether a wait must tell of the launches of `stream` that start at `first`.
    pub fn concerns(&self, waiter: &Seen, stream: usize, first: u64) -> bool {
        first <= waiter.until(stream) || self.is_orphaned(stream, first)
    }

    /// Shows what kernels printed, and returns the oldest error that is `stream`'s to see. It runs on
    /// the caller's thread and uses `print!`, so that a test's output is captured as usual.
    pub fn deliver(&mut self, stream: usize, seen: &Seen) -> Result<(), Error> {
        for Print { to_stderr, text } in self.printed.drain(..) {
            if to_stderr { eprint!("{text}") } else { print!("{text}") }
        }
        let is_news = |Report { span, told, .. }: &Report| {
            !told.contains(&stream) && self.concerns(seen, span.stream, span.first)
        };
        let Some(position) = self.errors.iter().position(is_news) else { return Ok(()) };
        let span = self.errors[position].span;
        if span.stream == stream || self.is_orphaned(span.stream, span.last) {
            return Err(self.errors.remove(position).error);
        }
        self.errors[position].told.push(stream);
        Err(self.errors[position].error.clone())
    }
}

impl Drop for Reports {
    fn drop(&mut self) {
        for Report { error, .. } in self.errors.iter().filter(|report| report.told.is_empty()) {
            tracing::warn!(%error, "a device was dropped with an error that no call returned");
        }
    }
}
