//! Keeps freed memory for the next buffer of about its size.

use std::collections::{BTreeMap, VecDeque};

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

/// The blocks that are free, each a `B`, and a count of those in use.
pub(crate) struct Pool<B> {
    /// By size, oldest first.
    blocks: BTreeMap<u64, VecDeque<Cached<B>>>,
    ever_cached: u64,
    pub usage: MemoryUsage,
}

struct Cached<B> {
    /// How many blocks were cached before this one.
    order: u64,
    block: B,
}

/// The size to allocate for `bytes`, so that nearby sizes share blocks.
pub(crate) fn rounded(bytes: u64) -> u64 {
    let step = (1 << bytes.ilog2() >> 3).clamp(STEP_BYTES.0, STEP_BYTES.1);
    bytes.checked_next_multiple_of(step).unwrap_or(bytes)
}

impl<B> Pool<B> {
    pub(crate) fn new() -> Self {
        Self { blocks: BTreeMap::new(), ever_cached: 0, usage: MemoryUsage::default() }
    }

    /// The smallest block of `least..=most` bytes that is `ready`.
    pub(crate) fn take(&mut self, least: u64, most: u64, ready: impl Fn(&B) -> bool) -> Option<B> {
        self.blocks.range_mut(least..=most).find_map(|(bytes, blocks)| {
            let cached = blocks.remove(blocks.iter().rposition(|one| ready(&one.block))?)?;
            self.usage.cached -= bytes;
            Some(cached.block)
        })
    }

    pub(crate) fn cache(&mut self, bytes: u64, block: B) {
        self.usage.cached += bytes;
        self.blocks.entry(bytes).or_default().push_back(Cached { order: self.ever_cached, block });
        self.ever_cached += 1;
    }

    /// The block that has been cached for longest.
    pub(crate) fn evict(&mut self) -> Option<B> {
        self.blocks.retain(|_, blocks| !blocks.is_empty());
        let (bytes, blocks) = self.blocks.iter_mut().min_by_key(|(_, blocks)| blocks[0].order)?;
        self.usage.cached -= bytes;
        blocks.pop_front().map(|cached| cached.block)
    }

    /// Whether the pool would hold too much with a new block of `bytes`.
    pub(crate) fn is_over_with(&self, bytes: u64) -> bool {
        let MemoryUsage { in_use, cached, peak } = self.usage;
        let in_use = in_use.saturating_add(bytes);
        in_use.saturating_add(cached)
            > peak.max(in_use).saturating_mul(2).saturating_add(SLACK_BYTES)
    }

    pub(crate) fn count_use(&mut self, bytes: u64) {
        self.usage.in_use += bytes;
        self.usage.peak = self.usage.peak.max(self.usage.in_use);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_ready_block_is_reused_and_the_oldest_is_evicted() {
        let mut pool = Pool::new();
        for (bytes, name) in [(300, "old"), (100, "small"), (200, "fit"), (150, "busy")] {
            pool.cache(bytes, name);
        }
        assert_eq!(pool.take(120, 300, |&name| name != "busy"), Some("fit"));
        assert_eq!([pool.evict(), pool.evict()], [Some("old"), Some("small")]);
        assert_eq!(pool.usage.cached, 150);
    }
}
