//! Streams, and the order between them.
//!
//! Every command has a time, by one count for the whole device. Each memory knows the times of its
//! last uses, and each stream how far along the others it has waited. So a stream waits for another
//! only where they use the same memory, and one of them writes it.

use crate::faults::FaultWord;
use crate::prints::PrintBuffer;
use crate::span::Span;
use smallvec::SmallVec;
use std::sync::{Arc, Weak};

#[derive(Clone, Copy, Default)]
pub(crate) struct Use {
    pub stream: usize,
    pub time: u64,
}

/// The commands that a later one may have to wait for, because of one memory.
#[derive(Default)]
pub(crate) struct Uses {
    write: Option<Use>,
    /// The last of each stream, since that write.
    reads: SmallVec<[Use; 1]>,
}

impl Uses {
    pub fn conflicts(&self, writes: bool) -> impl Iterator<Item = Use> {
        self.write.iter().chain(if writes { &self.reads[..] } else { &[] }).copied()
    }

    pub fn forget(&mut self, is_over: impl Fn(Use) -> bool) {
        self.write.take_if(|write| is_over(*write));
        self.reads.retain(|read| !is_over(*read));
    }

    /// Adds a command that has waited for its conflicts.
    pub fn add(&mut self, new: Use, writes: bool) {
        self.reads.retain(|read| !writes && read.stream != new.stream);
        match writes {
            true => self.write = Some(new),
            false => self.reads.push(new),
        }
    }
}

/// For each stream, the time up to which another is sure to come after it.
#[derive(Clone, Default)]
pub(crate) struct Seen(SmallVec<[u64; 4]>);

impl Seen {
    pub fn includes(&self, Use { stream, time }: Use) -> bool {
        self.0.get(stream).is_some_and(|&until| time <= until)
    }

    pub fn add(&mut self, Use { stream, time }: Use) {
        self.0.resize(self.0.len().max(stream + 1), 0);
        self.0[stream] = time.max(self.0[stream]);
    }

    pub fn add_all(&mut self, other: &Self) {
        other.0.iter().enumerate().for_each(|(stream, &time)| self.add(Use { stream, time }));
    }
}

/// What the clients of a stream share.
pub(crate) struct OpenStream {
    pub index: usize,
}

/// One stream. When its last client is dropped it waits to be given to a new one.
#[derive(Default)]
pub(crate) struct Stream {
    pub clients: Weak<OpenStream>,
    pub seen: Seen,
    /// The time up to which the host has seen this one finish.
    pub finished: u64,
    /// One for each caller between two downloads. Graphs use the first.
    pub fault_words: Vec<FaultWord>,
    pub prints: PrintBuffer,
}

impl Stream {
    /// The launches whose faults and prints no download has been asked for.
    pub fn open_spans(&self) -> impl Iterator<Item = &Arc<Span>> {
        self.fault_words.iter().filter(|word| word.is_open).map(|word| &word.span)
    }
}

/// Whether the next command of `stream` is sure to run after `earlier`.
pub(crate) fn follows(streams: &[Stream], stream: usize, earlier: Use) -> bool {
    earlier.stream == stream
        || earlier.time <= streams[earlier.stream].finished
        || streams[stream].seen.includes(earlier)
}
