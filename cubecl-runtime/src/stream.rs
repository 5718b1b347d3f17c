//! Streams, and the order between them.
//!
//! Every command has a time, by one count for the whole device. Each memory knows the times of its
//! last uses, and each stream how far along the others it has waited. So a stream waits for another
//! only where they use the same memory, and one of them writes it.

use crate::backend::Opaque;
use crate::prints::PrintBuffer;
use crate::reports::Span;
use smallvec::SmallVec;

#[derive(Clone, Copy)]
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
    pub fn until(&self, stream: usize) -> u64 {
        self.0.get(stream).copied().unwrap_or(0)
    }

    pub fn add(&mut self, Use { stream, time }: Use) {
        self.0.resize(self.0.len().max(stream + 1), 0);
        self.0[stream] = time.max(self.0[stream]);
    }

    pub fn add_all(&mut self, other: &Self) {
        other.0.iter().enumerate().for_each(|(stream, &time)| self.add(Use { stream, time }));
    }
}

/// One stream. When its last client is dropped it waits to be given to a new one.
pub(crate) struct Stream {
    pub seen: Seen,
    /// The time up to which the host has seen this one finish.
    pub finished: u64,
    /// The launches whose faults and prints no download has been asked for.
    pub uncollected: Option<Span>,
    pub may_have_faulted: bool,
    pub fault_word: Opaque,
    pub prints: PrintBuffer,
}

impl Stream {
    pub fn new(fault_word: Opaque) -> Self {
        let (seen, finished, uncollected, may_have_faulted, prints) = Default::default();
        Self { seen, finished, uncollected, may_have_faulted, fault_word, prints }
    }
}

/// Whether the next command of `stream` is sure to run after `earlier`.
pub(crate) fn follows(streams: &[Stream], stream: usize, earlier: Use) -> bool {
    let until = streams[stream].seen.until(earlier.stream).max(streams[earlier.stream].finished);
    earlier.stream == stream || earlier.time <= until
}
