//! Untyped device memory.

use crate::Error;
use crate::faults::Taint;
use crate::open_device::Device;
use crate::queue::{ALLOCATION_GRAIN, Opaque};
use crate::state::Block;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Untyped device memory, released when the last clone is dropped.
#[derive(Clone)]
#[doc(hidden)]
pub struct Allocation(Arc<Lease>);

struct Lease {
    storage: Arc<Storage>,
    /// What was asked for, before padding.
    data_bytes: u64,
    taint: Taint,
}

/// A block that is out of the pool. A recording's temporaries take turns in one.
pub(crate) struct Storage {
    device: Arc<Device>,
    pub block: Block,
    was_lent: AtomicBool,
}

/// Some bytes of a buffer.
#[derive(Clone, Copy)]
pub(crate) struct Range<'a> {
    pub buffer: &'a Allocation,
    pub offset: u64,
    pub bytes: u64,
}

/// The size of the memory for `bytes` of data.
pub(crate) fn padded(bytes: u64) -> Result<u64, Error> {
    bytes.max(1).checked_next_multiple_of(ALLOCATION_GRAIN).ok_or(Error::out_of_memory(bytes))
}

impl Allocation {
    pub(crate) fn new(device: &Arc<Device>, block: Block, data_bytes: u64) -> Self {
        let storage = Storage { device: device.clone(), block, was_lent: false.into() };
        Self::within(Arc::new(storage), data_bytes)
    }

    pub(crate) fn within(storage: Arc<Storage>, data_bytes: u64) -> Self {
        Self(Arc::new(Lease { storage, data_bytes, taint: Taint::of_new_buffer() }))
    }

    pub(crate) fn storage(&self) -> &Arc<Storage> {
        &self.0.storage
    }

    pub(crate) fn taint(&self) -> &Taint {
        &self.0.taint
    }

    /// Notes that a range is replaced. If that is everything, no earlier fault spoils it.
    pub(crate) fn overwrite(&self, offset: u64, bytes: u64) {
        if offset == 0 && bytes >= self.0.data_bytes {
            self.0.taint.clear();
        }
    }

    pub(crate) fn device(&self) -> &Arc<Device> {
        &self.0.storage.device
    }

    pub(crate) fn block(&self) -> &Block {
        &self.0.storage.block
    }

    pub(crate) fn memory(&self) -> &Opaque {
        &self.0.storage.block.memory
    }

    /// The size that was asked for.
    pub(crate) fn data_bytes(&self) -> u64 {
        self.0.data_bytes
    }

    /// Its padded size. The block may have more.
    pub fn bytes(&self) -> u64 {
        self.0.data_bytes.max(1).next_multiple_of(ALLOCATION_GRAIN)
    }

    /// Whether the program's own code has had the memory.
    pub(crate) fn was_lent(&self) -> &AtomicBool {
        &self.0.storage.was_lent
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        let block = std::mem::replace(&mut self.block, Block::new(Box::new(()), 0));
        self.device.take_back(block, *self.was_lent.get_mut());
    }
}
