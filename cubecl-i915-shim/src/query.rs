//! What the device says of its engines, its execution units and its memory.

use crate::PCI_DEVICE;

const TOPOLOGY: u64 = 1;
const ENGINES: u64 = 2;
const MEMORY_REGIONS: u64 = 4;
const GEOMETRY_SUBSLICES: u64 = 6;

/// A `drm_i915_query_item`.
#[repr(C)]
pub struct Item {
    id: u64,
    /// Zero asks for the answer's length.
    length: i32,
    flags: u32,
    data: *mut u8,
}

impl Item {
    /// # Safety
    ///
    /// Unless `length` is zero, `data` has room for the answer.
    pub unsafe fn answer(&mut self) {
        let is_card = *PCI_DEVICE >> 8 == 0x56;
        let answer = match self.id {
            TOPOLOGY | GEOMETRY_SUBSLICES => topology(if is_card { 32 } else { 6 }),
            // Zeros describe the render engine.
            ENGINES => list(&[vec![0; 56]]),
            MEMORY_REGIONS => list(&[region(0), region(1)][..1 + usize::from(is_card)]),
            _ => return self.length = -libc::EINVAL,
        };
        if self.length > 0 {
            // SAFETY: the caller vouches for the room.
            unsafe { self.data.copy_from(answer.as_ptr(), answer.len()) };
        }
        self.length = answer.len() as i32;
    }
}

/// A count, padded to 16 bytes, and so many records.
fn list(records: &[Vec<u8>]) -> Vec<u8> {
    [(records.len() as u128).to_le_bytes().to_vec(), records.concat()].concat()
}

/// 8 GiB, all free and all visible, of the system's memory (class 0) or the device's (1).
fn region(class: u64) -> Vec<u8> {
    let mut fields = [0; 11];
    fields[0] = class;
    fields[1..5].fill(8 << 30);
    fields.map(u64::to_le_bytes).concat()
}

/// One slice of so many subslices, each with 16 execution units: a header of counts, offsets and
/// strides, and then the masks of the three levels.
fn topology(subslices: u16) -> Vec<u8> {
    let header = [0, 1, subslices, 16, 1, 4, 5, 2].map(u16::to_le_bytes).concat();
    let present = (u32::MAX >> (32 - subslices)).to_le_bytes();
    [&header[..], &[1], &present, &vec![0xff; 2 * usize::from(subslices)]].concat()
}
