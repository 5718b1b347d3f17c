//! One pass of a reduction, which leaves a result for each split of each line.

use crate::kernels::fold::{Fold, displaces, fold_into, fold_tile, identity, is_nan, widened};
use crate::kernels::lines::Lines;
use crate::kernels::overflow::{may_overflow, recovered, scaled_sum};
use crate::kernels::plan::{Plan, Tiling};
use crate::kernels::team::team_fold;
use crate::kernels::work::{Placement, Work};
use crate::kernels::worker::Worker;
use cubecl_core::Binding;
use cubecl_core::prelude::*;
use cubecl_core::{Elem, Error};

/// The `fold` of a unit's share of its split, and the scaled sum of that.
#[cube]
fn fold_share<E: Numeric, A: Numeric, N: Size, L: Size>(
    input: &[E],
    worker: &Worker,
    #[comptime] (fold, scales): (Fold, bool),
    #[comptime] tiling: Tiling,
) -> (Vector<A, L>, Vector<A, L>) {
    let (mut total, mut scaled) = (Vector::<A, L>::new(identity::<A>(fold)), Vector::default());
    if worker.len > 0 {
        for step in worker.first_step..worker.end_step {
            let tile = worker.read::<E, A, N>(input, step, Vector::new(identity::<E>(fold)));
            let more = fold_tile::<A, L, N>(&tile, tiling.items, fold);
            total = fold_into::<A, L, L>(total, more, fold);
            if scales {
                scaled += scaled_sum::<A, L, N>(&tile, tiling.items);
            }
        }
    }
    (total, scaled)
}

/// The scaled sums of an earlier pass lie as `input` does, and those for a later one as `output`.
#[cube(launch_unchecked)]
fn reduce<E: Numeric, A: Numeric, O: Numeric, N: Size, L: Size>(
    input: &Tensor<E>,
    work: Work,
    earlier: Option<&[E]>,
    later: Option<&mut [A]>,
    output: &mut Tensor<O>,
    at: &Placement,
    divisor: Option<usize>,
    #[comptime] (fold, scales): (Fold, bool),
    #[comptime] tiling: Tiling,
    #[define(E)] _input_type: Elem,
    #[define(A)] _accumulator_type: Elem,
    #[define(O)] _output_type: Elem,
) {
    let worker = Worker::new(input, work, tiling);
    let (own, mut scaled) =
        fold_share::<E, A, N, L>(input, &worker, comptime!((fold, scales)), tiling);
    if let Some(earlier) = earlier {
        scaled = fold_share::<E, A, N, L>(earlier, &worker, comptime!((fold, false)), tiling).0;
    }
    let mut total = team_fold::<A, L>(own, fold, worker.members);
    if scales {
        scaled = team_fold::<A, L>(scaled, fold, worker.members);
    }
    if worker.leads() {
        if let Some(divisor) = divisor {
            total /= A::cast_from(divisor);
            scaled /= A::cast_from(divisor);
        }
        let starts = worker.starts::<O, L>(output, at);
        if let Some(later) = later {
            worker.write_result::<A, L>(later, at, starts, scaled);
        } else if scales {
            #[unroll]
            for line in 0..L::value() {
                let (plain, scaled) = (total.extract(line), scaled.extract(line));
                total.insert(line, recovered(plain, scaled, divisor.is_some()));
            }
        }
        worker.write_result::<O, L>(output, at, starts, Vector::cast_from(total));
    }
}

/// Queues the `fold` of each split of `input`, over the `divisor` if there is one. A sum that may
/// overflow takes any scaled sums from an `earlier` pass, and leaves them for a `later` one.
///
/// # Safety
///
/// `plan` is for `input`, and `output` has as many lines, each with an element for every split.
/// `earlier` is as long as the buffer of `input`, and `later` as that of `output`.
pub(crate) unsafe fn fold_splits(
    client: &Client,
    plan: &Plan,
    [input, output]: [&Lines<'_>; 2],
    [earlier, later]: [Option<Binding<'_>>; 2],
    (fold, accumulator): (Fold, Elem),
    divisor: Option<usize>,
) -> Result<(), Error> {
    let scales = fold == Fold::Sum && may_overflow(input.binding.elem, accumulator);
    // SAFETY: a worker keeps to its lines, and the caller vouches for those.
    unsafe {
        reduce::launch_unchecked(
            client,
            plan.cube_count(),
            plan.cube_dim(),
            plan.tiling.width,
            plan.tiling.lines(),
            input.firsts(),
            plan.work(input),
            earlier,
            later,
            output.firsts(),
            plan.place(output, input),
            divisor,
            (fold, scales),
            plan.tiling,
            input.binding.elem,
            accumulator,
            output.binding.elem,
        )
    }
}

/// What the elements of a pass's input stand for, if they are an earlier pass's results.
#[derive(Clone, Copy)]
pub(crate) struct Earlier<'a> {
    /// Each one's index in its own line. They lie as the input does.
    pub indices: Binding<'a>,
    /// The results from each of those lines, and how far the index moves from one line to the next.
    pub splits: usize,
    pub line_len: usize,
}

/// `values` lies as `indices` does, and is there if another pass follows.
#[cube(launch_unchecked)]
fn arg_reduce<E: Numeric, A: Numeric, N: Size, L: Size>(
    input: &Tensor<E>,
    work: Work,
    earlier: Option<(&[u32], usize, usize)>,
    values: Option<&mut [A]>,
    indices: &mut Tensor<u32>,
    at: &Placement,
    #[comptime] fold: Fold,
    #[comptime] tiling: Tiling,
    #[define(E)] _input_type: Elem,
    #[define(A)] _accumulator_type: Elem,
) {
    let worker = Worker::new(input, work, tiling);
    // Position 0 is right if nothing displaces the filler, and otherwise it loses.
    let filler = identity::<E>(fold);
    let mut best = Vector::<A, L>::new(A::cast_from(filler));
    let mut found = Vector::<u32, L>::default();
    for step in worker.first_step..worker.end_step {
        let tile = worker.read::<E, A, N>(input, step, Vector::new(filler));
        #[unroll]
        for index in 0..tiling.items * N::value() {
            let (item, lane) = (index / N::value(), index % N::value());
            let line = lane % L::value();
            let (new, old) = (tile[item].extract(lane), best.extract(line));
            let wins = displaces(new, old, fold) & !is_nan(old);
            let position = worker.position(worker.vector(step, item), lane) as u32;
            best.insert(line, select(wins, new, old));
            found.insert(line, select(wins, position, found.extract(line)));
        }
    }
    let top = team_fold::<A, L>(best, fold, worker.members);
    #[unroll]
    for line in 0..L::value() {
        let ties = is_nan(best.extract(line)) | (best.extract(line) == top.extract(line));
        found.insert(line, select(ties, found.extract(line), u32::MAX));
    }
    found = team_fold::<u32, L>(found, Fold::Min, worker.members);
    if worker.leads() {
        if let Some((earlier, splits, line_len)) = earlier {
            #[unroll]
            for line in 0..L::value() {
                let position = found.extract(line) as usize;
                let before = (position / splits.max(1) * line_len) as u32;
                found.insert(line, before + earlier[worker.input_index(position, line)]);
            }
        }
        let starts = worker.starts::<u32, L>(indices, at);
        worker.write_result::<u32, L>(indices, at, starts, found);
        if let Some(values) = values {
            worker.write_result::<A, L>(values, at, starts, top);
        }
    }
}

/// Queues the search of each split of `input`, and keeps what it finds in any `values`.
///
/// # Safety
///
/// As for [`fold_splits`], with lines that are not empty. `values` is as long as `indices`.
pub(crate) unsafe fn search_splits(
    client: &Client,
    plan: &Plan,
    [input, indices]: [&Lines<'_>; 2],
    fold: Fold,
    earlier: Option<Earlier<'_>>,
    values: Option<Binding<'_>>,
) -> Result<(), Error> {
    // SAFETY: a worker keeps to its lines, and the caller vouches for those.
    unsafe {
        arg_reduce::launch_unchecked(
            client,
            plan.cube_count(),
            plan.cube_dim(),
            plan.tiling.width,
            plan.tiling.lines(),
            input.firsts(),
            plan.work(input),
            earlier.map(|earlier| (earlier.indices, earlier.splits, earlier.line_len)),
            values,
            indices.firsts(),
            plan.place(indices, input),
            fold,
            plan.tiling,
            input.binding.elem,
            widened(input.binding.elem),
        )
    }
}
