//! Which cube takes which tile of which batch.
//!
//! Under a causal mask some tiles have far more keys than others, and a long one that started last would leave
//! the device idle. So the longest go first, in all of a *section* of batches. It is small enough that their keys
//! stay in the cache.

use super::layouts::Batch;
use super::problem::Problem;
use cubecl_core::Capabilities;
use cubecl_core::prelude::*;
use cubecl_core::view::FastDivisor;

/// NVIDIA's chips multiply in uniform registers, and would divide in those of each unit.
#[derive(CubeType, CubeLaunch)]
pub struct Order {
    /// The batches in a section, and in the last one.
    section: FastDivisor<u32>,
    last: FastDivisor<u32>,
    /// The last batch axis.
    inner: FastDivisor<u32>,
}

/// The argument for batches of so many `tiles`. A section's fill the device a few times.
pub(super) fn order(
    problem: &Problem<'_>,
    tiles: u32,
    device: &Capabilities,
) -> impl Argument<Order> + use<> {
    let multiprocessors =
        device.multiprocessors.filter(|_| problem.after.is_some() && !device.costs.serial_cubes);
    let wanted = multiprocessors.map_or(1, |count| (2 * count).div_ceil(tiles));
    let section = problem.batches.div_ceil((problem.batches / wanted).max(1));
    let inner = problem.out.axes[problem.out.axes.len() - 4].0 as u32;
    OrderLaunch::new(section, (problem.batches - 1) % section + 1, inner)
}

#[cube]
impl Order {
    /// This cube's batch, and how many of that batch's tiles start before its own.
    pub fn batch_and_rank(&self) -> (Batch, u32) {
        let within = self.section.div_rem(CUBE_POS_Y).1;
        let (first, nth) = (CUBE_POS_Y - within, within * CUBE_COUNT_X + CUBE_POS_X);
        let is_last = first + self.last.get() == CUBE_COUNT_Y;
        let (last, other) = (self.last.div_rem(nth), self.section.div_rem(nth));
        let index = first + select(is_last, last.1, other.1);
        let (outer, inner) = self.inner.div_rem(index);
        (Batch { index, inner, outer }, select(is_last, last.0, other.0))
    }
}
