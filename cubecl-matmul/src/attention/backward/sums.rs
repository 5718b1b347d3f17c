//! A cube's gradients so far, as tiles. A cube that owns keys has every tile transposed.

use super::plan::{Part, Tiles};
use super::share::{Share, Statistics};
use crate::plan::BLOCK_TERMS;
use cubecl_core::prelude::*;
use cubecl_core::view::Coords2d;
use cubecl_tile::{Accumulator, Stage};

/// A cube's part of one gradient.
#[derive(CubeType)]
pub(super) struct Sum {
    latest: Accumulator<f32>,
    /// That of the blocks that are done, if there are blocks.
    earlier: Sequence<Accumulator<f32>>,
}

#[cube]
impl Sum {
    /// One if it `is_wanted`, or none.
    fn at_most_one(#[comptime] is_wanted: bool, #[comptime] plan: Tiles) -> Sequence<Self> {
        let (mut sums, mut earlier) = (Sequence::new(), Sequence::new());
        if is_wanted {
            if plan.is_blocked {
                earlier.push(Accumulator::filled(plan.sums, 0.0f32));
            }
            sums.push(Self { latest: Accumulator::filled(plan.sums, 0.0f32), earlier });
        }
        sums
    }

    fn end_block(&mut self) {
        self.earlier[0].zip(&self.latest, |a, b| a + b);
        self.latest.map(|_, _| 0.0);
    }

    pub(super) fn total(&mut self) -> &mut Accumulator<f32> {
        for earlier in &self.earlier {
            self.latest.zip(earlier, |a, b| a + b);
        }
        &mut self.latest
    }
}

#[derive(CubeType)]
pub(super) struct Sums {
    /// Of the queries or the keys, which lack the scale, and of the values. Each is there if the launch makes it.
    pub first: Sequence<Sum>,
    pub second: Sequence<Sum>,
    steps: u32,
    #[cube(comptime)]
    plan: Tiles,
}

#[cube]
impl Sums {
    pub(super) fn new(#[comptime] part: Part, #[comptime] plan: Tiles) -> Self {
        Self {
            first: Sum::at_most_one(comptime!(part != Part::Values), plan),
            second: Sum::at_most_one(comptime!(part.has_values()), plan),
            steps: 0,
            plan,
        }
    }

    /// Adds the step of the pair of `others` from `left`.
    ///
    /// `multiply` starts to replace its accumulator with the product of the first of each pair, or else of the
    /// second. `statistics` takes a position in that. On warpgroups, each product runs under the units' next work.
    pub(super) fn add<E: Numeric, B: Numeric, S: Stage<E>>(
        &mut self,
        share: &Share<'_, B>,
        (left, is_masked): (u32, bool),
        others: &(S, S),
        multiply: impl Fn(&mut Accumulator<f32>, bool),
        statistics: impl Fn(Coords2d) -> Statistics,
    ) {
        let (plan, mask) = (comptime!(self.plan), &share.mask);
        let step = comptime!(plan.scores.shape()[1]);
        let (has_first, has_second) =
            comptime!((share.plan.part != Part::Values, share.plan.part.has_values()));
        let at = |(down, across): Coords2d| share.row_and_key((down, left.wrapping_add(across)));
        let mut weights = Accumulator::filled(plan.scores, 0.0f32);
        let mut slopes = Accumulator::filled(plan.scores, 0.0f32);
        multiply(&mut weights, false);
        if has_first {
            multiply(&mut slopes, true);
        }
        weights.wait_mma(has_first as u32);
        weights.map(|product, _| product * mask.factor());
        let has_derivative = mask.has_function() && has_first;
        if has_derivative {
            let mut inner = Accumulator::filled(plan.scores, 0.0f32);
            inner.zip(&weights, |_, score| score);
            inner.map(|score, pos| share.derivative(score, at(pos)));
            slopes.wait_mma(0);
            slopes.map(|slope, pos| slope - statistics(pos).dot);
            slopes.zip(&inner, |outer, inner| outer * inner);
        }
        if is_masked {
            weights.map(|score, pos| mask.logit(score, at(pos)));
        }
        weights.map(|logit, pos| statistics(pos).probability(logit));

        let mut operands = Sequence::new();
        if has_second {
            operands.push(weights.to_operand_for::<E>(plan.sums));
            self.second[0].latest.start_mma_operand(&operands[0], &others.1, true);
        }
        if has_first {
            if !has_derivative {
                slopes.wait_mma(has_second as u32);
                slopes.map(|slope, pos| slope - statistics(pos).dot);
            }
            // A value that is hidden may not be finite. If only positions hide, that is rare enough to repair.
            slopes.zip(&weights, |slope, weight| {
                select(!mask.is_plain() && weight == 0.0, 0.0, slope * weight)
            });
            self.first[0].latest.mma_operand(&slopes.to_operand_for::<E>(plan.sums), &others.0);
        }
        if has_second {
            self.second[0].latest.wait_mma(0);
        }
        self.steps += 1;
        if plan.is_blocked && self.steps.is_multiple_of(BLOCK_TERMS / step) {
            self.first.iter_mut().for_each(|sum| sum.end_block());
            self.second.iter_mut().for_each(|sum| sum.end_block());
        }
    }
}
