//! Keeps freed memory for the next buffer of about its size.
//!
//! A block is reused only by a stream whose next command follows all of the block's old uses. So
//! reuse never waits, and never disturbs queued work.

use crate::backend::Opaque;
use crate::stream::Uses;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

/// A size is rounded up by an eighth at most, but in steps within this range.
const STEP_BYTES: (u64, u64) = (256, 2 << 20);

/// Beyond twice the peak use, the pool may hold this much.
const SLACK_BYTES: u64 = 32 << 20;

/// The memory of a device's buffers, in bytes. Their sizes are rounded up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// In buffers that exist.
    pub in_use: u64,
    /// Kept from buffers that were dropped.
    pub cached: u64,
    /// The most that has been in use, since the device was opened or its memory was released.
    pub peak: u64,
}

/// One of the backend's memories.
pub(crate) struct Block {
    pub memory: Opaque,
    pub bytes: u64,
    pub uses: Mutex<Uses>,
}

impl Block {
    pub fn new(memory: Opaque, bytes: u64) -> Self {
        Self { memory, bytes, uses: Mutex::default() }
    }
}

#[derive(Default)]
pub(crate) struct Pool {
    /// By size, oldest first, each with its place in the order of all that were ever cached.
    blocks: BTreeMap<u64, VecDeque<(u64, Block)>>,
    ever_cached: u64,
    pub usage: MemoryUsage,
}

/// The size to allocate for `bytes`, so that nearby sizes share blocks.
pub(crate) fn rounded(bytes: u64) -> u64 {
    let step = (1 << bytes.ilog2() >> 3).clamp(STEP_BYTES.0, STEP_BYTES.1);
    bytes.checked_next_multiple_of(step).unwrap_or(bytes)
}

impl Pool {
    /// The smallest block of `least..=most` bytes that is `ready`.
    pub fn take(&mut self, least: u64, most: u64, ready: impl Fn(&Block) -> bool) -> Option<Block> {
        let (_, block) = self.blocks.range_mut(least..=most).find_map(|(_, blocks)| {
            blocks.remove(blocks.iter().rposition(|(_, block)| ready(block))?)
        })?;
        self.usage.cached -= block.bytes;
        Some(block)
    }

    pub fn cache(&mut self, block: Block) {
        self.usage.cached += block.bytes;
        self.ever_cached += 1;
        self.blocks.entry(block.bytes).or_default().push_back((self.ever_cached, block));
    }

    /// The block that has been cached for longest.
    pub fn evict(&mut self) -> Option<Block> {
        self.blocks.retain(|_, blocks| !blocks.is_empty());
        let (_, block) = self.blocks.values_mut().min_by_key(|blocks| blocks[0].0)?.pop_front()?;
        self.usage.cached -= block.bytes;
        Some(block)
    }

    /// Whether the pool would hold too much with a new block of `bytes`.
    pub fn is_over_with(&self, bytes: u64) -> bool {
        let MemoryUsage { in_use, cached, peak } = self.usage;
        let in_use = in_use.saturating_add(bytes);
        in_use.saturating_add(cached)
            > peak.max(in_use).saturating_mul(2).saturating_add(SLACK_BYTES)
    }

    pub fn count_use(&mut self, bytes: u64) {
        self.usage.in_use += bytes;
        self.usage.peak = self.usage.peak.max(self.usage.in_use);
    }
}
