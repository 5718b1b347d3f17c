//! Attention whose two products run on tensor cores.
//!
//! Each worker holds some rows' queries, scores and weighted values, and the cube stages keys and values. Planes
//! take a step's parts in turn, as in FlashAttention-2. Warpgroups overlap them, as in FlashAttention-3.

use super::kernel::Head;
use super::layouts::RowLayout;
use super::mask::HIDDEN;
use super::not_finite::{Consumers, Replaced};
use super::output::Results;
use super::plan::Planes;
use super::softmax::{Softmax, Weighted, is_fusable};
use cubecl_core::pipeline::TensorMap;
use cubecl_core::prelude::*;
use cubecl_core::view::View;
use cubecl_tile::{
    Accumulator, AsyncLoader, LeftOperand, MmaKind, Pipeline, RowVector, SharedLoader,
    SharedStages, Stage, TmaLoader, ViewStage, worker_and_lane,
};

/// What each unit of a consumer warpgroup takes, beside a producer.
const CONSUMER_REGISTERS: u32 = 240;

/// The cube's queries, in one of two places.
#[derive(CubeType)]
struct Queries<E: Numeric> {
    held: Sequence<LeftOperand<E>>,
    shared: Sequence<SharedStages<E>>,
}

#[cube]
impl<E: Numeric> Queries<E> {
    fn load<B: Numeric, N: Size>(
        head: &Head<'_, E, B, N>,
        consumers: &mut Consumers,
        #[comptime] planes: Planes,
    ) -> Self {
        let (mut held, mut shared, plan) = (Sequence::new(), Sequence::new(), comptime!(head.plan));
        if planes.holds_queries && N::value() == 1 {
            held.push(Self::hold::<B, N, Const<1>>(head, planes));
        } else if planes.holds_queries {
            held.push(Self::hold::<B, N, Const<2>>(head, planes));
        } else {
            let layout = comptime!(planes.stage(plan.rows(), plan.depth, plan));
            let ([rows, columns], mut stage) =
                (comptime!(layout.shape()), SharedStages::<E>::new(layout, 1));
            let line = columns / plan.vector;
            for at in (UNIT_POS..rows * line).step_by(comptime!(planes.units() as usize)) {
                let (row, column) = (at / line, at % line * plan.vector);
                stage.write(
                    0,
                    (row, column),
                    head.queries.read_checked((head.first + row, column)),
                );
            }
            consumers.share_stage();
            shared.push(stage);
        }
        Self { held, shared }
    }

    /// Each unit reads its own elements, `M` at a time.
    fn hold<B: Numeric, N: Size, M: Size>(
        head: &Head<'_, E, B, N>,
        #[comptime] planes: Planes,
    ) -> LeftOperand<E> {
        let tensor = head.query_tensor;
        let layout =
            RowLayout::new(tensor, head.mask.batch, head.mask.queries, head.plan.group, M::value());
        let view = View::new(tensor.with_vector_size::<M>(), layout);
        LeftOperand::load(planes.scores, &ViewStage::<E, M, E>::new(&view, (head.first, 0), 1))
    }

    /// Starts to replace `scores` with the products of the queries and a stage of `keys`.
    fn multiply(&self, keys: &SharedStages<E>, stage: u32, scores: &mut Accumulator<f32>) {
        // Stages are rounded up, so the products take a tile of each.
        let keys = keys.stage(stage).transposed().aligned_tile((0, 0));
        if self.shared.is_empty() {
            scores.start_mma_operand(&self.held[0], &keys, false);
        } else {
            scores.start_mma(&self.shared[0].stage(0).aligned_tile((0, 0)), &keys, false);
        }
    }
}

/// The first of this plane's rows.
#[cube]
fn plane_top<E: Numeric, B: Numeric, N: Size>(
    head: &Head<'_, E, B, N>,
    #[comptime] planes: Planes,
) -> u32 {
    head.first + worker_and_lane(planes.size).0 * planes.rows
}

/// Whether any of this plane's rows may not see one of a step's keys from `first`.
#[cube]
fn is_masked<E: Numeric, B: Numeric, N: Size>(
    head: &Head<'_, E, B, N>,
    first: u32,
    #[comptime] planes: Planes,
) -> bool {
    head.mask.hides_any((plane_top(head, planes), first), (planes.rows, planes.keys))
}

/// Makes the `products` with the keys from `first` logits.
#[cube]
fn mask<E: Numeric, B: Numeric, N: Size>(
    head: &Head<'_, E, B, N>,
    products: &mut Accumulator<f32>,
    first: u32,
    is_masked: bool,
) {
    let factor = head.mask.factor();
    products.map(|product, _| product * factor);
    if is_masked {
        products.map(|score, (row, key)| head.mask.logit(score, (head.first + row, first + key)));
    }
}

/// [`mask`], which leaves the `products` of keys that every row sees alone, and returns what they lack.
#[cube]
fn mask_or_defer<E: Numeric, B: Numeric, N: Size>(
    head: &Head<'_, E, B, N>,
    products: &mut Accumulator<f32>,
    first: u32,
    #[comptime] planes: Planes,
) -> Option<f32> {
    if !head.mask.is_plain() {
        mask(head, products, first, true);
        return None;
    }
    let mut factor = head.mask.factor();
    if is_masked(head, first, planes) || !is_fusable(factor) {
        mask(head, products, first, true);
        factor = 1.0;
    }
    Some(factor)
}

#[cube]
pub(super) fn attend<E: Numeric, B: Numeric, O: Numeric, N: Size>(
    head: &Head<'_, E, B, N>,
    maps: Option<(&TensorMap<E>, &TensorMap<E>)>,
    results: Results<'_, O, N>,
    #[comptime] planes: Planes,
) {
    let (plan, overlaps) = comptime!((head.plan, planes.scores.kind() == MmaKind::Wgmma));
    let [of_keys, of_values] =
        comptime!([plan.depth, plan.width].map(|len| planes.config(len, plan)));
    let (mut consumers, mut steps) =
        (Consumers::new(planes), (head.end - head.start).div_ceil(planes.keys));
    let replaced = Replaced::new(planes);
    let (keys_at, mut values_at) = ((head.start, 0), (head.start, 0));
    if overlaps {
        // The values come a step after their keys. Before the first key is past the edge, and loads zeros.
        (steps, values_at.0) = (steps.max(1) + 1, head.start.wrapping_sub(planes.keys));
    }
    if let Some((keys, values)) = maps {
        let loaders =
            (TmaLoader::new(keys, keys_at, of_keys), TmaLoader::new(values, values_at, of_values));
        let pipeline =
            Pipeline::specialized_with(loaders, planes.scores, CONSUMER_REGISTERS, |producer| {
                let (keys, values) = producer.loaders();
                keys.seek(head.mask.batch.index, keys_at);
                values.seek(head.mask.batch.index, values_at);
                producer.load(steps);
            });
        consume(head, pipeline, steps, (&mut consumers, replaced), results, planes);
    } else {
        let keys = AsyncLoader::new(&head.keys, keys_at, of_keys);
        let values = AsyncLoader::new(&head.values, values_at, of_values);
        consume(
            head,
            Pipeline::new((keys, values)),
            steps,
            (&mut consumers, replaced),
            results,
            planes,
        );
    }
}

/// What a consumer holds from one step to the next.
#[derive(CubeType)]
struct State<'a, E: Numeric> {
    queries: Queries<E>,
    softmax: Softmax,
    weighted: Weighted,
    replaced: Replaced,
    consumers: &'a mut Consumers,
}

#[cube]
fn consume<E: Numeric, B: Numeric, O: Numeric, N: Size, L: SharedLoader<Element = E>>(
    head: &Head<'_, E, B, N>,
    mut pipeline: Pipeline<(L, L)>,
    steps: u32,
    (consumers, replaced): (&mut Consumers, Replaced),
    results: Results<'_, O, N>,
    #[comptime] planes: Planes,
) {
    pipeline.start(steps);
    let mut state = State {
        queries: Queries::load(head, consumers, planes),
        softmax: Softmax::new(head.plan, planes),
        weighted: Weighted::new(head.plan, planes),
        replaced,
        consumers,
    };
    if comptime!(planes.scores.kind() == MmaKind::Wgmma) {
        overlapped(head, &mut pipeline, steps, &mut state, planes);
    } else {
        in_turn(head, &mut pipeline, steps, &mut state, planes);
    }
    pipeline.finish();
    let out = &mut results.of(head);
    state.softmax.store(&mut state.weighted, head, out);
    state.replaced.restore(head, out, state.consumers);
}

/// Every step of a plane. Masks cost enough that the keys which every row sees get a loop without.
#[cube]
fn in_turn<E: Numeric, B: Numeric, N: Size, L: SharedLoader<Element = E>>(
    head: &Head<'_, E, B, N>,
    pipeline: &mut Pipeline<(L, L)>,
    steps: u32,
    state: &mut State<'_, E>,
    #[comptime] planes: Planes,
) {
    let mut done = 0;
    // Each copy of a step would have its own shared memory for the weights.
    if head.mask.is_plain() && planes.holds_weights {
        let (start, end) = head.mask.seen_by_all(head.first, comptime!(head.plan.rows()));
        if head.mask.has_window() {
            done = start.saturating_sub(head.start).div_ceil(planes.keys).min(steps);
            for step in 0..done {
                take_step(head, pipeline, (step, steps), state, true, planes);
            }
        }
        let unmasked = (end.min(head.end).saturating_sub(head.start) / planes.keys).max(done);
        for step in done..unmasked {
            take_step(head, pipeline, (step, steps), state, false, planes);
        }
        done = unmasked;
    }
    for step in done..steps {
        take_step(head, pipeline, (step, steps), state, true, planes);
    }
}

/// One step of a plane. If it is `masked`, it skips keys that none of its rows see.
#[cube]
fn take_step<E: Numeric, B: Numeric, N: Size, L: SharedLoader<Element = E>>(
    head: &Head<'_, E, B, N>,
    pipeline: &mut Pipeline<(L, L)>,
    (step, steps): (u32, u32),
    state: &mut State<'_, E>,
    #[comptime] masked: bool,
    #[comptime] planes: Planes,
) {
    pipeline.wait(step, steps);
    let (first, stage) = (head.start + step * planes.keys, pipeline.current_stage());
    let (keys, values) = (pipeline.loaders.0.memory(), pipeline.loaders.1.memory());
    if masked {
        state.replaced.replace(head, (&mut *values, stage), first, state.consumers);
    }
    let (start, end) = head.mask.seen_by_any(plane_top(head, planes), planes.rows);
    // Taller planes have no registers to spare for that test.
    if !masked || planes.rows > 16 || first.max(start) < end.min(first + planes.keys) {
        let mut scores = Accumulator::filled(planes.scores, 0.0f32);
        state.queries.multiply(keys, stage, &mut scores);
        let mut scores = scores.into_layout(planes.softmax);
        mask(
            head,
            &mut scores,
            first,
            masked && (planes.holds_weights || is_masked(head, first, planes)),
        );
        if head.mask.is_plain() || shows_any(&scores) {
            state.softmax.weigh(&mut scores, None, |factors| state.weighted.rescale(factors));
            let weights = scores.to_operand_for::<E>(planes.output);
            state
                .weighted
                .accumulator
                .mma_operand(&weights, &values.stage(stage).aligned_tile((0, 0)));
        }
    }
    state.softmax.end_step(&mut state.weighted, step);
    pipeline.release();
}

#[cube]
fn shows_any(logits: &Accumulator<f32>) -> bool {
    let mut shows = false;
    logits.for_each(|logit, _| shows |= logit != HIDDEN);
    plane_any(shows)
}

/// Every step of a warpgroup. While its units weigh one step's scores, tensor cores add the last step's values.
#[cube]
fn overlapped<E: Numeric, B: Numeric, N: Size, L: SharedLoader<Element = E>>(
    head: &Head<'_, E, B, N>,
    pipeline: &mut Pipeline<(L, L)>,
    steps: u32,
    state: &mut State<'_, E>,
    #[comptime] planes: Planes,
) {
    let mut scores = Accumulator::filled(planes.scores, 0.0f32);
    pipeline.wait(0, steps);
    let stage = pipeline.current_stage();
    state.queries.multiply(pipeline.loaders.0.memory(), stage, &mut scores);
    scores.wait_mma(0);
    pipeline.release();
    mask(head, &mut scores, head.start, is_masked(head, head.start, planes));
    state.softmax.weigh(&mut scores, None, |_| {});
    let mut weights = scores.to_operand_for::<E>(planes.output);

    for step in 1..steps - 1 {
        pipeline.wait(step, steps);
        let (first, stage) = (head.start + step * planes.keys, pipeline.current_stage());
        let (keys, values) = (pipeline.loaders.0.memory(), pipeline.loaders.1.memory());
        state.replaced.replace(head, (&mut *values, stage), first - planes.keys, state.consumers);
        state.queries.multiply(keys, stage, &mut scores);
        let values = values.stage(stage).aligned_tile((0, 0));
        state.weighted.accumulator.start_mma_operand(&weights, &values, true);

        scores.wait_mma(1);
        let factor = mask_or_defer(head, &mut scores, first, planes);
        let (mut factors, mut is_behind) = (RowVector::filled(planes.softmax, 1.0f32), false);
        state.softmax.weigh(&mut scores, factor, |by| (factors, is_behind) = (by.clone(), true));

        // The units of a row already agree, but a branch here keeps ptxas from waiting before the exponentials.
        if is_behind {
            factors.reduce(|a, b| a.max(b));
        }
        state.weighted.accumulator.wait_mma(0);
        pipeline.release();
        if is_behind {
            state.weighted.rescale(&factors);
        }
        state.softmax.end_step(&mut state.weighted, step);
        weights = scores.to_operand_for::<E>(planes.output);
    }

    pipeline.wait(steps - 1, steps);
    let (first, stage) = (head.start + (steps - 2) * planes.keys, pipeline.current_stage());
    let values = pipeline.loaders.1.memory();
    state.replaced.replace(head, (&mut *values, stage), first, state.consumers);
    state.weighted.accumulator.mma_operand(&weights, &values.stage(stage).aligned_tile((0, 0)));
    pipeline.release();
}
