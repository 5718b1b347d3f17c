//! Which cube takes which tile of which batch.
//!
//! Under a causal mask some tiles have far more keys than others, and a long one that started last would leave
//! the device idle. So the longest go first, in all of a *section* of batches. It is small enough that their keys
//! stay in the cache.

use super::problem::Problem;
use cubecl_core::Capabilities;
use cubecl_core::prelude::*;

impl Problem<'_> {
    /// The batches in a section, where each has so many `tiles`. Those fill the device a few times.
    pub(super) fn section(&self, tiles: u32, device: &Capabilities) -> u32 {
        let multiprocessors =
            device.multiprocessors.filter(|_| self.after.is_some() && !device.costs.serial_cubes);
        let wanted = multiprocessors.map_or(1, |count| (2 * count).div_ceil(tiles));
        self.batches.div_ceil((self.batches / wanted).max(1))
    }
}

/// This cube's batch, and how many of that batch's tiles start before its own.
#[cube]
pub(super) fn batch_and_rank(section: u32) -> (u32, u32) {
    // This shows the compiler that no division needs a check.
    let first = CUBE_POS_Y / section.max(1) * section;
    let batches = section.min(CUBE_COUNT_Y - first).max(1);
    let nth = (CUBE_POS_Y - first) * CUBE_COUNT_X + CUBE_POS_X;
    (first + nth % batches, nth / batches)
}
