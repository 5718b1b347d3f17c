//! Queues a grid, in pieces that are within the device's limits.

use super::CUBE_OFFSET_WORD;
use super::buffers::Window;
use cubecl_runtime::{Allocation, Client, CompiledKernel, Error};
use std::sync::Arc;

/// Only the launcher calls this, with the words that it made for these buffers and this kernel.
pub(super) fn dispatch(
    client: &Client,
    kernel: &Arc<CompiledKernel>,
    count: [u32; 3],
    buffers: &[&Allocation],
    windows: &[Window],
    words: &mut [u32],
) -> Result<(), Error> {
    let limit = client.capabilities().max_cube_count;
    // An empty grid is still dispatched once, so that its arguments are checked.
    let ends = if count.contains(&0) { [1; 3] } else { count };
    let starts = |axis: usize| (0..ends[axis]).step_by(limit[axis] as usize);
    for z in starts(2) {
        for y in starts(1) {
            for x in starts(0) {
                let start = [x, y, z];
                words[CUBE_OFFSET_WORD as usize..][..3].copy_from_slice(&start);
                let piece = [0, 1, 2].map(|axis| (count[axis] - start[axis]).min(limit[axis]));
                // SAFETY: the kernel checks each index against the lengths in `words`, which
                // are the buffers' own, or their windows', and meet its assumptions, or the caller of
                // `launch_unchecked` vouched for it.
                unsafe { client.dispatch_within(kernel, piece, buffers, windows, words)? };
            }
        }
    }
    Ok(())
}
