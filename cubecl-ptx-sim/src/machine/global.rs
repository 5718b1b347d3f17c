//! Global memory.
//!
//! Every allocation has a huge range of addresses to itself, which is never used again. An
//! access past the end, or after the free, therefore cannot land in another allocation.

use super::POISON;
use crate::chip::Chip;
use crate::fault::{Fault, Result, ensure, fault};

/// Aligned to the 256 bytes that the driver promises, and to no more.
const FIRST_ADDRESS: u64 = (1 << 44) + 256;
const RANGE_BITS: u32 = 36;

#[derive(Default)]
pub struct GlobalMemory {
    /// Empty once freed.
    allocations: Vec<Box<[u8]>>,
    used: usize,
}

#[inline]
fn split(address: u64) -> (usize, usize) {
    let relative = address.wrapping_sub(FIRST_ADDRESS);
    ((relative >> RANGE_BITS) as usize, (relative & ((1 << RANGE_BITS) - 1)) as usize)
}

impl GlobalMemory {
    pub fn free_bytes(&self) -> usize {
        Chip::MEMORY_BYTES - self.used
    }

    pub fn allocate(&mut self, length: usize) -> Result<u64> {
        ensure!(length > 0, InvalidValue, "cannot allocate zero bytes");
        let (free, mut bytes) = (self.free_bytes(), Vec::new());
        let fits = length <= free && bytes.try_reserve_exact(length).is_ok();
        ensure!(fits, OutOfMemory, "cannot allocate {length} bytes: {free} are free");
        bytes.resize(length, POISON as u8);
        self.used += length;
        self.allocations.push(bytes.into());
        Ok(FIRST_ADDRESS + ((self.allocations.len() as u64 - 1) << RANGE_BITS))
    }

    pub fn free(&mut self, address: u64) -> Result<()> {
        let (index, offset) = split(address);
        let live = self.allocations.get_mut(index).filter(|bytes| offset == 0 && !bytes.is_empty());
        let bytes =
            live.ok_or_else(|| fault!(InvalidValue, "{address:#x} is not a live allocation"))?;
        self.used -= std::mem::take(bytes).len();
        Ok(())
    }

    /// The start and the bytes of the allocation whose range holds `address`.
    #[inline]
    pub fn allocation(&self, address: u64) -> Option<(u64, &[u8])> {
        let (index, offset) = split(address);
        self.allocations.get(index).map(|bytes| (address - offset as u64, &**bytes))
    }

    #[inline]
    pub fn bytes(&mut self, address: u64, length: usize) -> Result<&mut [u8]> {
        let (index, offset) = split(address);
        let allocation = self.allocations.get_mut(index).map_or(&mut [][..], |bytes| bytes);
        let size = allocation.len();
        let bytes = allocation.get_mut(offset..offset.saturating_add(length));
        bytes.ok_or_else(|| out_of_range(address, length, size))
    }
}

#[cold]
fn out_of_range(address: u64, length: usize, size: usize) -> Fault {
    let offset = split(address).1;
    match size {
        0 => {
            fault!(OutOfRange, "out of range: global address {address:#x} is in no live allocation")
        }
        _ => fault!(
            OutOfRange,
            "out of range: {length} bytes at offset {offset} of a global allocation of {size} bytes"
        ),
    }
}
