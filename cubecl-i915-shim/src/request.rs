//! The requests of `drm.h` and `i915_drm.h` whose answers Mesa reads. The rest just succeed.

use crate::{NODE, query};
use std::sync::{Mutex, PoisonError};

const VERSION: u8 = 0x00;
const GET_CAP: u8 = 0x0c;
const GET_PARAM: u8 = 0x46;
const GEM_CREATE: u8 = 0x5b;
const GEM_MMAP_OFFSET: u8 = 0x64;
const CONTEXT_CREATE: u8 = 0x6d;
const CONTEXT_GET_PARAM: u8 = 0x74;
const QUERY: u8 = 0x79;
const VM_CREATE: u8 = 0x7a;
const GEM_CREATE_EXT: u8 = 0x7c;
const SYNCOBJ_CREATE: u8 = 0xbf;
const SYNCOBJ_QUERY: u8 = 0xcb;

/// Where each object starts in the node's file, by its handle, and then where the next will.
static STARTS: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// A new object's handle, which is never 0.
fn create(bytes: u64) -> u32 {
    let mut starts = STARTS.lock().unwrap_or_else(PoisonError::into_inner);
    if starts.is_empty() {
        starts.extend([0, 1 << 16]);
    }
    let end = starts[starts.len() - 1] + bytes.next_multiple_of(1 << 16);
    NODE.set_len(end).expect("the file is sparse");
    starts.push(end);
    starts.len() as u32 - 2
}

fn parameter(number: u32) -> u32 {
    const MMAP_GTT_VERSION: u32 = 40;
    const TIMESTAMP_FREQUENCY: u32 = 51;
    const PXP_STATUS: u32 = 58;
    match number {
        MMAP_GTT_VERSION => 4,
        TIMESTAMP_FREQUENCY => 19_200_000,
        PXP_STATUS => 0,
        _ => 1,
    }
}

/// # Safety
///
/// `argument` is the structure that the request takes.
pub unsafe fn answer(request: u8, argument: *mut u8) {
    let word = |index| argument.cast::<u32>().wrapping_add(index);
    let long = |index| argument.cast::<u64>().wrapping_add(index);
    // SAFETY: each index is that of a field of the request's structure, and each address in one has
    // the room that the structure says.
    unsafe {
        match request {
            VERSION => {
                (*word(0), *word(1)) = (1, 6);
                // The name, the date and the description: each a length, then a buffer.
                for field in [2, 4, 6] {
                    let room = (*long(field)).min(4) as usize;
                    if room > 0 {
                        (*long(field + 1) as *mut u8).copy_from(b"i915".as_ptr(), room);
                    }
                    *long(field) = 4;
                }
            }
            GET_CAP => *long(1) = 1,
            GET_PARAM => *(*long(1) as *mut u32) = parameter(*word(0)),
            GEM_CREATE | GEM_CREATE_EXT => *word(2) = create(*long(0)),
            GEM_MMAP_OFFSET => {
                *long(1) = STARTS.lock().unwrap_or_else(PoisonError::into_inner)[*word(0) as usize];
            }
            CONTEXT_CREATE | SYNCOBJ_CREATE => *word(0) = create(0),
            // Only the size of the address space is asked for.
            CONTEXT_GET_PARAM => *long(2) = 1 << 48,
            VM_CREATE => *word(3) = 1,
            // Every timeline has passed any point that is waited for.
            SYNCOBJ_QUERY => {
                std::slice::from_raw_parts_mut(*long(1) as *mut u64, *word(4) as usize)
                    .fill(1 << 30);
            }
            QUERY => {
                let items = std::slice::from_raw_parts_mut(*long(1) as *mut _, *word(0) as usize);
                items.iter_mut().for_each(|item: &mut query::Item| item.answer());
            }
            _ => {}
        }
    }
}
