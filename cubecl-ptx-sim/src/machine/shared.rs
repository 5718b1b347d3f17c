//! A block's shared memory, with a record of which asynchronous work owns each part of it.

use std::ops::Range;

use super::POISON;
use crate::fault::{Result, ensure};

/// The first shared address; the chip keeps what lies below it.
pub const SHARED_BASE: u32 = 1024;
/// The bytes that TMA and `wgmma` move as one, and the most that a thread accesses at once.
pub const CHUNK: usize = 16;

/// Where a swizzle of `span` bytes puts `address`. Spans below 32 bytes leave it alone.
pub fn swizzle(address: u32, span: u32) -> u32 {
    address ^ ((address >> 7) & (span / 16).saturating_sub(1)) << 4
}

/// The masks have a bit for each of the chunk's four words.
#[derive(Clone, Copy, Default)]
struct Chunk {
    /// Asynchronous reads that have not finished.
    readers: u32,
    /// Words that an asynchronous write has yet to land in.
    landing: u8,
    /// Words that hold an initialised mbarrier.
    barriers: u8,
    /// Words whose last write was an ordinary one, by `writers` at `written_at`.
    ordinary: u8,
    writers: [u16; 4],
    written_at: [u32; 4],
}

/// The times up to which a thread's proxy fences cover ordinary writes.
#[derive(Clone, Copy, Default)]
struct Fenced {
    own: u32,
    /// Other threads' writes count only if a barrier came between them and the fence.
    others: u32,
}

pub struct SharedMemory {
    bytes: Vec<u8>,
    chunks: Vec<Chunk>,
    fenced: Vec<Fenced>,
    clock: u32,
    writes_in_flight: usize,
}

/// The mask of the words that `range` covers in its chunk.
#[inline]
fn words(range: &Range<usize>) -> u8 {
    ((1 << range.len().div_ceil(4)) - 1) << (range.start / 4 % 4)
}

/// Every access here is aligned to its size and lies within one chunk.
impl SharedMemory {
    pub fn new(bytes: usize, threads: usize) -> Self {
        Self {
            bytes: vec![POISON as u8; bytes],
            chunks: vec![Chunk::default(); bytes.div_ceil(CHUNK)],
            fenced: vec![Fenced::default(); threads],
            clock: 0,
            writes_in_flight: 0,
        }
    }

    /// The bytes at `address`, provided that no write is on its way to them.
    #[inline]
    fn settled(&self, address: u32, size: usize) -> Result<Range<usize>> {
        let (start, total) = (address.wrapping_sub(SHARED_BASE) as usize, self.bytes.len());
        let range = start..start + size;
        ensure!(
            range.end <= total,
            OutOfRange,
            "out of range: {size} bytes at offset {} of {total} bytes of shared memory",
            start as i32
        );
        ensure!(
            self.chunks[start / CHUNK].landing & words(&range) == 0,
            InFlight,
            "shared offset {start} is touched while an asynchronous copy to it is in flight"
        );
        Ok(range)
    }

    #[inline]
    fn writable(&mut self, address: u32, size: usize) -> Result<Range<usize>> {
        let range = self.settled(address, size)?;
        let chunk = &mut self.chunks[range.start / CHUNK];
        ensure!(
            chunk.readers == 0,
            InFlight,
            "shared offset {} is written while a wgmma or bulk store that reads it is in flight",
            range.start
        );
        chunk.barriers &= !words(&range);
        Ok(range)
    }

    #[inline]
    fn stamp(&mut self, range: &Range<usize>, thread: usize) {
        let chunk = &mut self.chunks[range.start / CHUNK];
        chunk.ordinary |= words(range);
        for word in range.start / 4..range.end.div_ceil(4) {
            chunk.writers[word % 4] = thread as u16;
            chunk.written_at[word % 4] = self.clock;
        }
    }

    /// All the bytes, if no write is on its way to any of them.
    #[inline]
    pub fn if_settled(&self) -> Option<&[u8]> {
        (self.writes_in_flight == 0).then_some(&self.bytes)
    }

    #[inline]
    pub fn read(&self, address: u32, size: usize) -> Result<&[u8]> {
        Ok(&self.bytes[self.settled(address, size)?])
    }

    #[inline]
    pub fn write(&mut self, address: u32, size: usize, thread: usize) -> Result<&mut [u8]> {
        let range = self.writable(address, size)?;
        self.stamp(&range, thread);
        Ok(&mut self.bytes[range])
    }

    /// Makes the bytes untouchable until [`Self::land`].
    pub fn begin_write(&mut self, address: u32, size: usize) -> Result<()> {
        let range = self.writable(address, size)?;
        self.chunks[range.start / CHUNK].landing |= words(&range);
        self.writes_in_flight += 1;
        Ok(())
    }

    /// `writer` is the thread, if the write counts as an ordinary one, as `cp.async` does.
    pub fn land(&mut self, address: u32, data: &[u8], writer: Option<usize>) {
        let start = (address - SHARED_BASE) as usize;
        let range = start..start + data.len();
        let chunk = &mut self.chunks[start / CHUNK];
        self.writes_in_flight -= 1;
        chunk.landing &= !words(&range);
        chunk.ordinary &= !words(&range);
        if let Some(thread) = writer {
            self.stamp(&range, thread);
        }
        self.bytes[range].copy_from_slice(data);
    }

    /// Reads a chunk for TMA or `wgmma`, and makes it unwritable until [`Self::end_read`].
    #[inline]
    pub fn begin_read(&mut self, address: u32, issuer: usize) -> Result<[u8; CHUNK]> {
        let start = self.settled(address, CHUNK)?.start;
        let chunk = &mut self.chunks[start / CHUNK];
        for word in (0..4).filter(|word| chunk.ordinary >> word & 1 != 0) {
            let writer = usize::from(chunk.writers[word]);
            ensure!(
                chunk.written_at[word] < self.fenced[writer].own.max(self.fenced[issuer].others),
                MissingFence,
                "missing proxy fence: no `fence.proxy.async` follows thread {writer}'s write to \
                 shared offset {}",
                start + 4 * word
            );
        }
        chunk.readers += 1;
        let mut data = [0; CHUNK];
        data.copy_from_slice(&self.bytes[start..start + CHUNK]);
        Ok(data)
    }

    pub fn end_read(&mut self, address: u32) {
        self.chunks[(address - SHARED_BASE) as usize / CHUNK].readers -= 1;
    }

    /// A time that is later than every write so far.
    pub fn tick(&mut self) -> u32 {
        self.clock = self.clock.saturating_add(1);
        self.clock
    }

    /// `synced_at` is when the thread last passed a barrier.
    pub fn proxy_fence(&mut self, thread: usize, synced_at: u32) {
        self.fenced[thread] = Fenced { own: self.tick(), others: synced_at };
    }

    /// Marks eight bytes as an mbarrier, which they stay until something overwrites them.
    pub fn mark_barrier(&mut self, address: u32) -> Result<()> {
        let range = self.writable(address, 8)?;
        self.chunks[range.start / CHUNK].barriers |= words(&range);
        Ok(())
    }

    pub fn holds_barrier(&self, address: u32) -> Result<bool> {
        let range = self.settled(address, 8)?;
        Ok(self.chunks[range.start / CHUNK].barriers & words(&range) == words(&range))
    }
}
