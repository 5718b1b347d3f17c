//! Attention whose two products run on tensor cores, as in FlashAttention-2.
//!
//! Each plane holds some queries, their scores and their accumulator, and the cube stages keys and values.
//! A row's running max moves only once it is far behind, so most steps neither reduce a row nor rescale.

use super::kernel::{HIDDEN, Head, weight};
use super::plan::Planes;
use super::unstaged::{add_unstaged, staged};
use crate::kernel::schedule::matrix;
use crate::plan::BLOCK_TERMS;
use cubecl_core::Elem;
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords2d, View, ViewMut};
use cubecl_tile::{
    Accumulator, AsyncLoader, LeftOperand, Pipeline, RowVector, SharedStage, SharedStages, Stage,
    ViewStage, worker_and_lane,
};

/// How far a row's greatest score may rise before its running max moves.
const SLACK: f32 = 8.0;

/// How far below the greatest score a running max is put. The weights of `f16` then reach 2¹⁵, so that the
/// small ones, which add up over many keys, are not rounded away.
fn headroom(elem: Elem) -> f32 {
    if elem == Elem::F16 { 15.0 - SLACK } else { 0.0 }
}

/// The cube's queries, in one of two places.
#[derive(CubeType)]
struct Queries<E: Numeric> {
    held: Sequence<LeftOperand<E>>,
    shared: Sequence<SharedStages<E>>,
}

#[cube]
impl<E: Numeric> Queries<E> {
    fn load<N: Size>(
        head: &Head<'_, E, N>,
        tensor: &Tensor<Vector<E, N>>,
        #[comptime] planes: Planes,
    ) -> Self {
        let (mut held, mut shared, plan) = (Sequence::new(), Sequence::new(), comptime!(head.plan));
        if planes.holds_queries && N::value() == 1 {
            held.push(Self::hold::<N, Const<1>>(tensor, head.first, planes));
        } else if planes.holds_queries {
            held.push(Self::hold::<N, Const<2>>(tensor, head.first, planes));
        } else {
            let layout = comptime!(planes.stage(plan.rows(), plan.depth, plan));
            let ([rows, columns], mut stage) =
                (comptime!(layout.shape()), SharedStages::<E>::new(layout, 1));
            let line = columns / plan.vector;
            // The pipeline's first barrier follows.
            for at in (UNIT_POS..rows * line).step_by(comptime!(plan.units() as usize)) {
                let (row, column) = (at / line, at % line * plan.vector);
                stage.write(
                    0,
                    (row, column),
                    head.queries.read_checked((head.first + row, column)),
                );
            }
            shared.push(stage);
        }
        Self { held, shared }
    }

    /// Each unit reads its own elements, `M` at a time.
    fn hold<N: Size, M: Size>(
        tensor: &Tensor<Vector<E, N>>,
        first: u32,
        #[comptime] planes: Planes,
    ) -> LeftOperand<E> {
        let layout = matrix(tensor, CUBE_POS_Y, 0).vectorized(1, M::value());
        let view = View::new(tensor.with_vector_size::<M>(), layout);
        LeftOperand::load(planes.scores, &ViewStage::<E, M, E>::new(&view, (first, 0), 1))
    }

    fn scores(&self, keys: &SharedStage<'_, E>, #[comptime] planes: Planes) -> Accumulator<f32> {
        let mut scores = Accumulator::filled(planes.scores, 0.0f32);
        // Stages are rounded up to powers of two, so the products take a tile of each.
        let keys = keys.transposed().aligned_tile((0, 0));
        if planes.holds_queries {
            scores.mma_operand(&self.held[0], &keys);
        } else {
            scores.mma(&self.shared[0].stage(0).aligned_tile((0, 0)), &keys);
        }
        scores
    }
}

/// The weighted values so far, and each unit's share of their rows' total weights.
#[derive(CubeType)]
struct Weighted {
    accumulator: Accumulator<f32>,
    total: RowVector<f32>,
}

#[cube]
impl Weighted {
    fn new(#[comptime] planes: Planes) -> Self {
        Self {
            accumulator: Accumulator::filled(planes.output, 0.0f32),
            total: RowVector::filled(planes.softmax, 0.0f32),
        }
    }

    fn rescale(&mut self, factors: &RowVector<f32>, #[comptime] planes: Planes) {
        self.accumulator.zip_rows(&factors.to_layout(planes.output), |value, by| value * by);
        self.total.zip(factors, |total, factor| total * factor);
    }

    /// Moves all of `other` here.
    fn take(&mut self, other: &mut Self) {
        self.accumulator.zip(&other.accumulator, |a, b| a + b);
        self.total.zip(&other.total, |a, b| a + b);
        other.accumulator.map(|_, _| 0.0);
        other.total.map(|_, _| 0.0);
    }
}

#[cube]
pub(crate) fn attend<E: Numeric, O: Numeric, N: Size>(
    head: &Head<'_, E, N>,
    queries: &Tensor<Vector<E, N>>,
    values: &Tensor<Vector<E, N>>,
    out: &mut ViewMut<'_, Vector<O, N>, Coords2d>,
    #[comptime] planes: Planes,
) {
    let (plan, headroom) = comptime!((head.plan, headroom(head.plan.elem)));
    let (queries, staged) = (Queries::load(head, queries, planes), staged(head, values, planes));
    let mut pipeline = Pipeline::new((
        AsyncLoader::new(&head.keys, (0, 0), planes.config(plan.depth, plan)),
        AsyncLoader::new(&staged, (0, 0), planes.config(plan.width, plan)),
    ));
    // Very many keys are added in blocks, so that the sums do not drift.
    let (mut weighted, mut earlier) = (Weighted::new(planes), Weighted::new(planes));
    // It starts so far above a hidden score that such a key never has any weight.
    let mut running_max = RowVector::filled(planes.softmax, HIDDEN / 2.0);
    let top = head.first + worker_and_lane(planes.size).0 * planes.rows;
    let steps = head.seen_by(head.first + plan.rows() - 1).div_ceil(planes.keys);
    pipeline.run(steps, |step, (keys, values)| {
        let first = step * planes.keys;
        if first >= head.seen_by(top + planes.rows - 1) || top >= head.queries.shape().0 {
            return;
        }
        let mut scores = queries.scores(&keys, planes).into_layout(planes.softmax);
        scores.map(|score, _| score * head.scale);
        if first + planes.keys > head.seen_by(top) {
            scores.map(|score, (row, key)| {
                select(first + key < head.seen_by(head.first + row), score, HIDDEN)
            });
        }
        let (mut raised, mut is_behind) = (running_max.clone(), false);
        raised.fold(&scores, |a, b| a.max(b));
        raised.zip(&running_max, |greatest, old| {
            is_behind |= greatest - old > SLACK + headroom;
            greatest
        });
        if plane_any(is_behind) {
            raised.reduce(|a, b| a.max(b));
            // The other rows keep theirs, or keys that they do not see would change their rounding.
            raised.zip(&running_max, |new, old| {
                select(new - old > SLACK + headroom, new - headroom, old)
            });
            running_max.zip(&raised, weight);
            weighted.rescale(&running_max, planes);
            if plan.blocked {
                earlier.rescale(&running_max, planes);
            }
            running_max = raised;
        }
        scores.zip_rows(&running_max, weight);
        weighted.total.fold(&scores, |a, b| a + b);
        weighted
            .accumulator
            .mma_operand(&scores.to_operand_for::<E>(planes.output), &values.aligned_tile((0, 0)));
        if plan.blocked && (step + 1).is_multiple_of(BLOCK_TERMS / planes.keys) {
            earlier.take(&mut weighted);
        }
    });

    if plan.blocked {
        weighted.take(&mut earlier);
    }
    let Weighted { accumulator, total: share } = &mut weighted;
    share.reduce(|a, b| a + b);
    share.map(|total, _| 1.0 / total);
    accumulator.zip_rows(&share.to_layout(planes.output), |value, share| value * share);
    accumulator.for_each_vector::<N>(planes.epilogue, |mean, (row, column)| {
        out.write_checked((head.first + row, column), Vector::cast_from(mean));
    });
    if plan.causal {
        add_unstaged(head, out, staged.shape().0, (&running_max, &*share));
    }
}
