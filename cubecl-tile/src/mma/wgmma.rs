//! Multiplying on tensor cores that read the stages by themselves.

use crate::{Accumulator, Stage, StageLayout, WARPGROUP_ROWS, lanes};
use cubecl_core::pipeline::{Lines, warpgroup_pos};
use cubecl_core::prelude::*;

impl StageLayout {
    /// How `wgmma` reads it, if it can, where `k_axis` is the one along k.
    fn lines(&self, k_axis: usize) -> Option<Lines> {
        match self.axis() == k_axis {
            _ if !self.feeds_wgmma => None,
            true => Some(Lines::AlongK),
            false => (self.elem.size() == 2).then_some(Lines::AcrossK(self.lines * self.stride)),
        }
    }
}

/// Starts to add the product of two stages, and returns whether `wgmma` can read them.
#[cube]
pub(super) fn start<E: Numeric, A: Numeric>(
    accumulator: &mut Accumulator<A>,
    lhs: &impl Stage<E>,
    rhs: &impl Stage<E>,
) -> bool {
    let (Some(lhs), Some(rhs)) = (lhs.as_shared(), rhs.as_shared()) else { return false };
    let layout = comptime!(accumulator.layout);
    // One instruction is 32 bytes deep.
    let (k, depth) = comptime!((layout.shape[2], 2 * lanes(layout.input)));
    let lines =
        comptime!(lhs.layout.lines(1).zip(rhs.layout.lines(0)).filter(|_| k.is_multiple_of(depth)));
    if comptime!(lines.is_none()) {
        return false;
    }
    let (left, right) = comptime!(lines.expect("it was just tested"));
    let rows = lhs.aligned_tile((warpgroup_pos() * WARPGROUP_ROWS, 0));
    let matrix = &mut accumulator.warpgroup[0];
    matrix.begin();
    #[unroll]
    for term in (0..k).step_by(depth as usize) {
        matrix.multiply(rows.rest((0, term)), left, rhs.rest((term, 0)), right);
    }
    matrix.commit();
    true
}
