//! Multiplying on tensor cores that read the stages by themselves.

use super::worker_tile;
use crate::elements::{fragments, origin, warpgroup_top};
use crate::{Accumulator, MmaLayout, Stage, StageLayout, TileKind, lanes};
use cubecl_core::cmma::{Matrix, MatrixIdent};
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

/// Multiplies a left operand that `wgmma` cannot read where it lies, and returns whether it can read the right
/// one. Another warpgroup's products keep the tensor cores busy while this one reads and waits.
#[cube]
pub(super) fn through_registers<E: Numeric, A: Numeric>(
    accumulator: &mut Accumulator<A>,
    lhs: &impl Stage<E>,
    rhs: &impl Stage<E>,
    accumulates: bool,
) -> bool {
    let layout = comptime!(accumulator.layout);
    let (mut lefts, tile) = (
        fragments::<E>(MatrixIdent::A, layout.k_blocks(), layout),
        worker_tile(lhs, (origin(layout).0, 0), layout),
    );
    if !takes_fragments(rhs, layout) {
        return false;
    }
    #[unroll]
    for block in 0..layout.k_blocks() {
        tile.load(&mut lefts[block as usize], (0, block * layout.fragment[2]));
    }
    start_fragments(accumulator, &lefts, rhs, accumulates);
    accumulator.warpgroup[0].wait(0);
    true
}

/// Whether `wgmma` can multiply fragments by `rhs`.
#[cube]
fn takes_fragments<E: Numeric>(rhs: &impl Stage<E>, #[comptime] layout: MmaLayout) -> bool {
    let Some(rhs) = rhs.as_shared() else { return false };
    comptime!(rhs.layout.lines(0).is_some() && layout.fragment[2] == 2 * lanes(layout.input))
}

/// [`start`], with a fragment of the left operand for each k-block.
#[cube]
pub(crate) fn start_fragments<E: Numeric, A: Numeric>(
    accumulator: &mut Accumulator<A>,
    lefts: &Sequence<Matrix<E>>,
    rhs: &impl Stage<E>,
    accumulates: bool,
) -> bool {
    let layout = comptime!(accumulator.layout);
    if !takes_fragments(rhs, layout) {
        return false;
    }
    let (rhs, depth) = (rhs.as_shared().unwrap(), layout.fragment[2]);
    let lines = comptime!(rhs.layout.lines(0).expect("it was just tested"));
    let matrix = &mut accumulator.warpgroup[0];
    matrix.begin();
    #[unroll]
    for block in 0..layout.k_blocks() {
        let (lhs, rhs) = (&lefts[block as usize], rhs.rest((block * depth, 0)));
        matrix.multiply_fragment(lhs, rhs, lines, block > 0 || accumulates);
    }
    matrix.commit();
    true
}
