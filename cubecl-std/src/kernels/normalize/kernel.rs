//! Softmax and the norms: summarise each line, and then scale it.

use super::pipelined::pipelined;
use super::source::Source;
use super::summary::{Norm, Origin, Summary};
use crate::kernels::fold::widened;
use crate::kernels::lines::{Lines, Workspace, aligned};
use crate::kernels::plan::{Pace, Plan, Purpose, Tiling};
use crate::kernels::work::{Placement, Work};
use crate::kernels::worker::Worker;
use cubecl_core::prelude::*;
use cubecl_core::{Elem, Error};

/// The rows of a workspace that each split's summaries fill. One more, after them all, has each
/// line's first element, which a cube may overwrite before another reads it.
const ROWS: usize = 5;

#[cube(launch_unchecked)]
fn summarize<E: Float, A: Float, N: Size, L: Size>(
    input: &Tensor<E>,
    work: Work,
    summaries: &mut [Vector<A, L>],
    least_size: f32,
    #[comptime] norm: Norm,
    #[comptime] tiling: Tiling,
    #[define(E)] _input_type: Elem,
    #[define(A)] _accumulator_type: Elem,
) {
    let worker = Worker::new(input, work, tiling);
    let source = Source::<E, E> { input: None, output: input };
    let origin = Origin::<E, L>::new::<E, N>(&source, &worker, least_size, norm);
    let summary = Summary::<A, L>::of_split::<E, E, N>(&source, (&origin, &worker), norm, tiling);
    if worker.leads() {
        let row = CUBE_POS_Y as usize * ROWS;
        summaries[worker.slot(row)] = summary.count;
        summaries[worker.slot(row + 1)] = summary.scale;
        summaries[worker.slot(row + 2)] = summary.centre;
        summaries[worker.slot(row + 3)] = summary.residual;
        summaries[worker.slot(row + 4)] = summary.spread;
        if norm == Norm::Layer && row == 0 {
            summaries[worker.slot(CUBE_COUNT_Y as usize * ROWS)] = origin.first::<A>();
        }
    }
}

#[cube]
fn join_splits<E: Float, A: Float, L: Size>(
    summaries: &[Vector<A, L>],
    (origin, worker): (&Origin<E, L>, &Worker),
    #[comptime] norm: Norm,
    #[comptime] tiling: Tiling,
) -> Summary<A, L> {
    let mut own = Summary::<A, L>::empty::<E>(origin, norm);
    for split in (worker.member..CUBE_COUNT_Y as usize).step_by(tiling.team.size as usize) {
        let more = Summary::<A, L> {
            count: summaries[worker.slot(split * ROWS)],
            scale: summaries[worker.slot(split * ROWS + 1)],
            centre: summaries[worker.slot(split * ROWS + 2)],
            residual: summaries[worker.slot(split * ROWS + 3)],
            spread: summaries[worker.slot(split * ROWS + 4)],
        };
        own.absorb(more, norm);
    }
    own.join::<E>(origin, worker.members, norm);
    own
}

/// A line of weights or biases.
pub(super) type Table<'a, E> = Option<(&'a [E], &'a Placement)>;

/// The result for a centred `value`, which is a `vector` of the worker's line.
#[cube]
pub(super) fn finished<E: Float, A: Float, N: Size>(
    mut value: Vector<A, N>,
    (factor, term): (Vector<A, N>, Vector<A, N>),
    (weight, bias): (Table<'_, E>, Table<'_, E>),
    (worker, vector): (&Worker, usize),
    #[comptime] norm: Norm,
) -> Vector<A, N> {
    value = if norm == Norm::Layer { fma(value, factor, term) } else { value * factor };
    if let Some((table, at)) = weight {
        value *= Vector::<A, N>::cast_from(worker.look_up::<E, N>(table, at, vector));
    }
    if let Some((table, at)) = bias {
        value += Vector::<A, N>::cast_from(worker.look_up::<E, N>(table, at, vector));
    }
    value
}

#[cube(launch_unchecked)]
fn normalize<E: Float, A: Float, O: Numeric, N: Size, L: Size>(
    input: Option<&Tensor<E>>,
    work: Work,
    summaries: Option<&[Vector<A, L>]>,
    weight: Option<(&[E], &Placement)>,
    bias: Option<(&[E], &Placement)>,
    (epsilon, least_size): (f32, f32),
    output: &mut Tensor<O>,
    at: &Placement,
    #[comptime] norm: Norm,
    #[comptime] tiling: Tiling,
    #[define(E)] _input_type: Elem,
    #[define(A)] _accumulator_type: Elem,
    #[define(O)] _output_type: Elem,
) {
    let source = Source::<E, O> { input, output };
    let worker = source.worker(&work, work.seat(tiling), tiling);
    let origin = if comptime!(norm == Norm::Layer && tiling.pace == Pace::Split) {
        let firsts = summaries.unwrap()[worker.slot(CUBE_COUNT_Y as usize * ROWS)];
        Origin::<E, L> { filler: Vector::cast_from(firsts), least_size }
    } else {
        Origin::<E, L>::new::<O, N>(&source, &worker, least_size, norm)
    };
    let mut tile = Array::new(tiling.items);
    let summary = match tiling.pace {
        Pace::OneStep => {
            tile = origin.read::<O, A, N>(&source, &worker, 0);
            let (start, team) = ((&origin, A::cast_from(worker.len)), worker.members);
            Summary::<A, L>::of_tiles::<E, N>(&mut tile, start, (&worker, 0), team, norm, tiling)
        }
        Pace::Loop | Pace::Pipelined => {
            Summary::<A, L>::of_split::<E, O, N>(&source, (&origin, &worker), norm, tiling)
        }
        Pace::Split => join_splits::<E, A, L>(summaries.unwrap(), (&origin, &worker), norm, tiling),
    };
    let (factor, term) = summary.normalizing((epsilon, least_size), norm);
    let (factor, term) = (Vector::<A, N>::cast_from(factor), Vector::<A, N>::cast_from(term));
    let starts = worker.starts::<O, L>(output, at);
    if comptime!(tiling.in_place && norm == Norm::Layer) {
        // Every unit has read its line's first element.
        sync_storage();
    }
    // Backwards, since what was read last is likeliest to be in the cache.
    for step in (worker.first_step..worker.end_step).rev() {
        if tiling.pace != Pace::OneStep {
            tile = origin.read::<O, A, N>(&Source::<E, O> { input, output }, &worker, step);
        }
        #[unroll]
        for item in 0..tiling.items {
            let (vector, mut value) = (worker.vector(step, item), tile[item]);
            if tiling.pace != Pace::OneStep {
                value = summary.centred::<N>(value, norm);
            }
            value =
                finished::<E, A, N>(value, (factor, term), (weight, bias), (&worker, vector), norm);
            worker.write::<O, N, L>(output, at, starts, vector, Vector::cast_from(value));
        }
    }
}

/// Queues `norm` of the input, which is `out` unless it is `apart`, times the first of `tables` and plus the
/// second.
///
/// # Safety
///
/// `out` has the lines of the input, which are not empty, and each table is one such line of its type.
pub(crate) unsafe fn launch(
    client: &Client,
    norm: Norm,
    (apart, out): (Option<&Lines<'_>>, &Lines<'_>),
    tables: [Option<Lines<'_>>; 2],
    epsilon: f32,
) -> Result<(), Error> {
    let input = apart.unwrap_or(out);
    let (elem, kept) = (input.binding.elem, widened(input.binding.elem));
    let plan = Plan::new(client, norm.name(), Purpose::Normalize, input, kept)?;
    let (count, dim, tiling) = (plan.cube_count(), plan.cube_dim(), plan.tiling);
    let (workspace, mut summaries);
    summaries = None;
    if plan.splits > 1 {
        // SAFETY: a worker keeps to its lines, and each writes its split's rows of the workspace.
        unsafe {
            workspace = Workspace::new(client, (ROWS * plan.splits + 1) * input.count(), kept)?;
            summaries = Some(workspace.binding());
            summarize::launch_unchecked(
                client,
                count,
                dim,
                tiling.width,
                tiling.lines(),
                input.firsts(),
                plan.work(input),
                workspace.binding(),
                epsilon.sqrt(),
                norm,
                tiling,
                elem,
                kept,
            )?;
        }
    }
    let tiling = Tiling { in_place: apart.is_none(), ..tiling };
    let [weight, bias] = tables.map(|table| {
        let table = table?;
        let vectors = !tiling.across && !tiling.ragged && table.hold_vectors(tiling.width, false);
        Some((aligned(table.binding), tiling.placement(&table, vectors)))
    });
    if tiling.pace == Pace::Pipelined {
        let (work, at, small) =
            (plan.work(input), plan.place(out, input), (epsilon, epsilon.sqrt()));
        // SAFETY: as below.
        return unsafe {
            pipelined::launch_unchecked(
                client,
                count,
                dim,
                apart.map(Lines::firsts),
                work,
                plan.cube_lines,
                weight,
                bias,
                small,
                out.firsts(),
                at,
                norm,
                tiling,
                elem,
                kept,
                out.binding.elem,
            )
        };
    }
    // SAFETY: a worker keeps to its lines, and the caller vouches for those.
    unsafe {
        normalize::launch_unchecked(
            client,
            count,
            dim,
            tiling.width,
            tiling.lines(),
            apart.map(Lines::firsts),
            plan.work(input),
            summaries,
            weight,
            bias,
            (epsilon, epsilon.sqrt()),
            out.firsts(),
            plan.place(out, input),
            norm,
            tiling,
            elem,
            kept,
            out.binding.elem,
        )
    }
}
