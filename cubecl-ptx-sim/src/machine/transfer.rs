//! Asynchronous work that has been issued and has not finished.
//!
//! A source is read when the work is issued, and shared memory is guarded until the work ends,
//! so only the landing has to be put off.

use std::collections::VecDeque;
use std::sync::Arc;

use super::global::GlobalMemory;
use super::shared::CHUNK;
use crate::fault::Result;
use crate::number::{from_bytes, to_bytes};

/// Work that is committed in groups and awaited oldest first.
pub struct Groups<T> {
    pub committed: u64,
    /// Each with the number of its group.
    pub items: VecDeque<(u64, T)>,
}

impl<T> Default for Groups<T> {
    fn default() -> Self {
        Self { committed: 0, items: VecDeque::new() }
    }
}

impl<T> Groups<T> {
    pub fn push(&mut self, item: T) {
        self.items.push_back((self.committed, item));
    }

    /// The first group that may stay pending when at most `pending` may.
    pub fn horizon(&self, pending: u64) -> u64 {
        self.committed.saturating_sub(pending)
    }

    pub fn pop_before(&mut self, group: u64) -> Option<T> {
        self.items.pop_front_if(|(own, _)| *own < group).map(|(_, item)| item)
    }
}

/// One `cp.async`.
pub struct Copy {
    /// Counts the copies of the block.
    pub serial: u64,
    pub address: u32,
    pub size: usize,
    pub data: [u8; CHUNK],
}

/// Work that signals an mbarrier when it lands.
pub struct Arrival {
    pub barrier: u32,
    pub cargo: Cargo,
}

pub enum Cargo {
    /// A bulk load, as chunks and their shared addresses.
    Chunks(Vec<(u32, [u8; CHUNK])>),
    /// The thread's copies with a serial number below `before`.
    Copies { thread: usize, before: u64 },
}

/// Makes the new value of an element from the old one and an operand.
pub type Combine = Arc<dyn Fn(u64, u64) -> u64 + Send + Sync>;

pub struct BulkStore {
    /// The shared chunks that it has yet to let go of.
    pub sources: Vec<u32>,
    /// The global address, the data, and how much of the data counts.
    pub writes: Vec<(u64, [u8; CHUNK], usize)>,
    /// For a reduction, the operation and the size of an element.
    pub reduction: Option<(Combine, usize)>,
}

impl BulkStore {
    pub fn land(&self, global: &mut GlobalMemory) -> Result<()> {
        for (address, data, length) in &self.writes {
            let target = global.bytes(*address, *length)?;
            let Some((combine, size)) = &self.reduction else {
                target.copy_from_slice(&data[..*length]);
                continue;
            };
            for (old, operand) in target.chunks_mut(*size).zip(data.chunks(*size)) {
                to_bytes(combine(from_bytes(old), from_bytes(operand)), old);
            }
        }
        Ok(())
    }
}
