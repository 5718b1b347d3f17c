//! Multiplying on tensor cores that read the stages by themselves.

use crate::elements::warpgroup_top;
use crate::{Accumulator, Stage, StageLayout, lanes};
use cubecl_core::cmma::Matrix;
use cubecl_core::pipeline::Lines;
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

/// Starts the product of two stages, and returns whether `wgmma` can read them.
#[cube]
pub(super) fn start<E: Numeric, A: Numeric>(
    accumulator: &mut Accumulator<A>,
    lhs: &impl Stage<E>,
    rhs: &impl Stage<E>,
    accumulates: bool,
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
    let rows = lhs.aligned_tile((warpgroup_top(layout), 0));
    let matrix = &mut accumulator.warpgroup[0];
    matrix.begin();
    #[unroll]
    for term in (0..k).step_by(depth as usize) {
        let (lhs, rhs) = (rows.rest((0, term)), rhs.rest((term, 0)));
        matrix.multiply_shared(lhs, left, rhs, right, term > 0 || accumulates);
    }
    matrix.commit();
    true
}

/// [`start`], with a fragment of the left operand for each k-block.
#[cube]
pub(crate) fn start_fragments<E: Numeric, A: Numeric>(
    accumulator: &mut Accumulator<A>,
    lefts: &Sequence<Matrix<E>>,
    rhs: &impl Stage<E>,
    accumulates: bool,
) -> bool {
    let Some(rhs) = rhs.as_shared() else { return false };
    let layout = comptime!(accumulator.layout);
    let depth = comptime!(2 * lanes(layout.input));
    let lines = comptime!(rhs.layout.lines(0).filter(|_| layout.fragment[2] == depth));
    if comptime!(lines.is_none()) {
        return false;
    }
    let (lines, matrix) =
        (comptime!(lines.expect("it was just tested")), &mut accumulator.warpgroup[0]);
    matrix.begin();
    #[unroll]
    for block in 0..layout.k_blocks() {
        let (lhs, rhs) = (&lefts[block as usize], rhs.rest((block * depth, 0)));
        matrix.multiply_fragment(lhs, rhs, lines, block > 0 || accumulates);
    }
    matrix.commit();
    true
}
