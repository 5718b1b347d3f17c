//! The gradients from tiles. A cube that owns keys has every tile transposed.

use super::super::layouts::{Lines, Rows};
use super::kernel::{Part, Share};
use super::plan::Tiles;
use crate::plan::BLOCK_TERMS;
use cubecl_core::pipeline::publish_shared;
use cubecl_core::prelude::*;
use cubecl_core::target::cube_units;
use cubecl_core::view::{Coords2d, Layout};
use cubecl_tile::{Accumulator, AsyncLoader, MmaKind, Pipeline, SharedStages, Stage, ViewStage};

#[derive(CubeType)]
struct Transposed(Coords2d);

#[cube]
impl Layout for Transposed {
    type Coordinates = Coords2d;
    type SourceCoordinates = Coords2d;

    fn to_source_pos(&self, (row, column): Coords2d) -> Coords2d {
        (column, row)
    }

    /// The source tests the bounds.
    fn to_source_pos_checked(&self, pos: Coords2d) -> (Coords2d, bool) {
        (self.to_source_pos(pos), true)
    }

    fn shape(&self) -> Coords2d {
        (self.0.1, self.0.0)
    }
}

/// A cube's part of one gradient.
#[derive(CubeType)]
struct Sum {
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

    fn total(&mut self) -> &mut Accumulator<f32> {
        for earlier in &self.earlier {
            self.latest.zip(earlier, |a, b| a + b);
        }
        &mut self.latest
    }
}

/// A cube's gradients so far.
#[derive(CubeType)]
struct Sums {
    /// Of the queries or the keys, and of the values. Each is there if the launch makes it.
    first: Sequence<Sum>,
    second: Sequence<Sum>,
    #[cube(comptime)]
    plan: Tiles,
}

#[cube]
impl Sums {
    /// Adds the step from `left`, from the cube's `own` pair of tiles, and the `others` as they lie and transposed.
    fn add<E: Numeric, B: Numeric, N: Size, O: Stage<E>, S: Stage<E>>(
        &mut self,
        share: &Share<'_, E, B, N>,
        left: u32,
        own: &(O, O),
        others: &(S, S),
        transposed: &(S, S),
    ) {
        let (plan, mask) = (comptime!(self.plan), share.mask);
        let at = |(down, across): Coords2d| share.row_and_key((down, left + across));
        let mut weights = Accumulator::filled(plan.scores, 0.0f32);
        let mut slopes = Accumulator::filled(plan.scores, 0.0f32);
        weights.start_mma(&own.0, &transposed.0, false);
        if !self.first.is_empty() {
            slopes.start_mma(&own.1, &transposed.1, false);
        }
        weights.wait_mma(0);
        slopes.wait_mma(0);
        slopes.map(|slope, pos| slope - share.statistics(at(pos).0).dot);
        weights.map(|product, _| product * mask.factor());
        if mask.has_function() && !self.first.is_empty() {
            let mut inner = Accumulator::filled(plan.scores, 0.0f32);
            inner.zip(&weights, |_, score| score);
            inner.map(|score, pos| share.derivative(score, at(pos)));
            slopes.zip(&inner, |outer, inner| outer * inner);
        }

        let [own_len, step, _] = comptime!(plan.scores.shape());
        if share.is_masked((0, left), (own_len, step)) {
            weights.map(|score, pos| mask.logit(score, at(pos)));
        }
        weights.map(|logit, pos| share.statistics(at(pos).0).probability(logit));
        if !self.second.is_empty() {
            self.second[0].latest.mma_operand(&weights.to_operand_for::<E>(plan.sums), &others.1);
        }
        if !self.first.is_empty() {
            // A hidden value may not be finite.
            slopes.zip(&weights, |slope, weight| select(weight == 0.0, 0.0, slope * weight));
            self.first[0].latest.mma_operand(&slopes.to_operand_for::<E>(plan.sums), &others.0);
        }
        if plan.is_blocked && left % BLOCK_TERMS < step {
            self.first.iter_mut().for_each(|sum| sum.end_block());
            self.second.iter_mut().for_each(|sum| sum.end_block());
        }
    }
}

/// A stage of the cube's own part of a `matrix`.
#[cube]
fn stage_own<E: Numeric, N: Size>(
    matrix: &Lines<'_, E, N>,
    top: u32,
    #[comptime] plan: Tiles,
) -> SharedStages<E> {
    let (layout, units) = (comptime!(plan.stage(plan.scores.shape()[0])), cube_units());
    let ([rows, columns], width) = comptime!((layout.shape(), N::value() as u32));
    let mut stage = SharedStages::<E>::new(layout, 1);
    for at in (UNIT_POS..rows * columns / width).step_by(units as usize) {
        let (row, column) = (at * width / columns, at * width % columns);
        stage.write(0, (row, column), matrix.read_checked((top + row, column)));
    }
    stage
}

/// Without tensor cores, whole vectors would pass through as much shared memory as a row is long.
#[cube]
fn store<E: Numeric, B: Numeric, N: Size>(
    share: &Share<'_, E, B, N>,
    sums: &Accumulator<f32>,
    tensor: &mut Rows<E, N>,
    #[comptime] plan: Tiles,
) {
    if comptime!(plan.scores.kind() == MmaKind::Unit) {
        sums.store(&mut share.result::<Const<1>>(tensor), (share.top, 0));
    } else {
        sums.store(&mut share.result::<N>(tensor), (share.top, 0));
    }
}

#[cube]
pub(super) fn differentiate<E: Numeric, B: Numeric, N: Size>(
    share: &Share<'_, E, B, N>,
    first: Option<&mut Rows<E, N>>,
    second: Option<&mut Rows<E, N>>,
    #[comptime] plan: Tiles,
) {
    let (own, others, top) = (&share.own, &share.others, share.top);
    let ((start, end), [_, step, _]) =
        (share.met(0, comptime!(plan.scores.shape()[0])), plan.scores.shape());
    let mut sums = Sums {
        first: Sum::at_most_one(comptime!(share.plan.part != Part::Values), plan),
        second: Sum::at_most_one(comptime!(share.plan.part.has_values()), plan),
        plan,
    };
    let steps = end.saturating_sub(start).div_ceil(step);
    if plan.is_staged {
        let own = (stage_own(&own.0, top, plan), stage_own(&own.1, top, plan));
        if comptime!(plan.scores.kind() == MmaKind::Wgmma) {
            publish_shared();
        }
        // Stages are rounded up to powers of two, so the products take a tile of each.
        let own = (own.0.stage(0).aligned_tile((0, 0)), own.1.stage(0).aligned_tile((0, 0)));
        let (at, config) = ((start, 0), comptime!(plan.config()));
        let loaders =
            (AsyncLoader::new(&others.0, at, config), AsyncLoader::new(&others.1, at, config));
        Pipeline::new(loaders).run(steps, |nth, (a, b)| {
            let others = (a.aligned_tile((0, 0)), b.aligned_tile((0, 0)));
            sums.add(
                share,
                start + nth * step,
                &own,
                &others,
                &(others.0.transposed(), others.1.transposed()),
            );
        });
    } else {
        let flipped = (
            others.0.view(Transposed(others.0.shape())),
            others.1.view(Transposed(others.1.shape())),
        );
        let own =
            (ViewStage::<E, N, E>::new(&own.0, (top, 0), 1), ViewStage::new(&own.1, (top, 0), 1));
        for nth in 0..steps {
            let left = start + nth * step;
            let others =
                (ViewStage::new(&others.0, (left, 0), 1), ViewStage::new(&others.1, (left, 0), 1));
            let transposed = (
                ViewStage::new(&flipped.0, (0, left), 0),
                ViewStage::new(&flipped.1, (0, left), 0),
            );
            sums.add(share, left, &own, &others, &transposed);
        }
    }

    if let Some(tensor) = first {
        let total = sums.first[0].total();
        total.map(|sum, _| sum * share.mask.scale());
        store(share, total, tensor, plan);
    }
    if let Some(tensor) = second {
        store(share, sums.second[0].total(), tensor, plan);
    }
}
