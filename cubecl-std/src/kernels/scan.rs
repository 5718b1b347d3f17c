//! Prefix sums. A line that is split has each split summed first, so no cube waits for another.

use super::fold::{Fold, accumulator, fold_tile};
use super::lines::Axes;
use super::lines::{Lines, Workspace, matching_lines};
use super::overflow::{SCALE, may_overflow, recovered, scaled_sum};
use super::plan::{Pace, Plan, Purpose, Tiling};
use super::reduce::fold_splits;
use super::team::{exchange, team_fold};
use super::work::{Placement, Work};
use super::worker::Worker;
use crate::{RawTensor, TensorHandle};
use cubecl_core::prelude::*;
use cubecl_core::{Elem, Error};

macro_rules! scans {
    ($($(#[$doc:meta])* $name:ident, $into:ident = $inclusive:literal;)*) => {$(
        $(#[$doc])*
        ///
        /// Integers wrap, and half floats are summed in `f32`.
        pub fn $name<E: Element>(
            client: &Client,
            input: &TensorHandle<E>,
            axis: usize,
        ) -> Result<TensorHandle<E>, Error> {
            super::lines::filled(client, input.shape(), |out| $into(client, input, axis, out))
        }

        #[doc = concat!("[`", stringify!($name), "`] into `out`, which has the input's shape.")]
        pub fn $into<E: Element, O: Element>(
            client: &Client,
            input: &TensorHandle<E>,
            axis: usize,
            out: &mut TensorHandle<O>,
        ) -> Result<(), Error> {
            run(client, stringify!($name), input.raw(), axis, out.raw_mut(), $inclusive)
        }
    )*};
}

scans! {
    /// For each element, the sum of it and those before it along `axis`.
    prefix_sum, prefix_sum_into = true;
    /// For each element, the sum of those before it along `axis`.
    exclusive_prefix_sum, exclusive_prefix_sum_into = false;
}

/// A number for each of `L` lines, and then their `scaled` ones if `W` has room for those.
#[cube]
fn paired<A: Numeric, L: Size, W: Size>(plain: Vector<A, L>, scaled: Vector<A, L>) -> Vector<A, W> {
    let mut both = Vector::<A, W>::default();
    #[unroll]
    for lane in 0..W::value() {
        let part = if lane < L::value() { plain } else { scaled };
        both.insert(lane, part.extract(lane % L::value()));
    }
    both
}

/// If lines are split, `sums` has a row for each split, with its sum for each line, and any
/// `scaled_sums` lie alike. Running sums are [`paired`], so that both kinds share each exchange.
#[cube(launch_unchecked)]
fn scan<E: Numeric, A: Numeric, O: Numeric, N: Size, L: Size, W: Size>(
    input: &Tensor<E>,
    work: Work,
    sums: Option<&[Vector<A, L>]>,
    scaled_sums: Option<&[Vector<A, L>]>,
    output: &mut Tensor<O>,
    at: &Placement,
    #[comptime] inclusive: bool,
    #[comptime] tiling: Tiling,
    #[define(E)] _input_type: Elem,
    #[define(A)] _accumulator_type: Elem,
    #[define(O)] _output_type: Elem,
) {
    let worker = Worker::new(input, work, tiling);
    let starts = worker.starts::<O, L>(output, at);
    let mut carried = Vector::<A, W>::default();
    if let Some(sums) = sums {
        let scaled_sums = scaled_sums.unwrap_or(sums);
        for split in (worker.member..CUBE_POS_Y as usize).step_by(tiling.team.size as usize) {
            carried += paired::<A, L, W>(sums[worker.slot(split)], scaled_sums[worker.slot(split)]);
        }
        carried = team_fold::<A, W>(carried, Fold::Sum, worker.members);
    }
    for step in worker.first_step..worker.end_step {
        let tile = worker.read::<E, A, N>(input, step, Vector::default());
        let plain = fold_tile::<A, L, N>(&tile, tiling.items, Fold::Sum);
        let own = paired::<A, L, W>(plain, scaled_sum::<A, L, N>(&tile, tiling.items));
        let (mut running, total) =
            exchange::<A, W>(own, Fold::Sum, worker.members, tiling.pace != Pace::OneStep);
        #[unroll]
        for item in 0..tiling.items {
            let mut prefixes = Vector::<A, N>::default();
            #[unroll]
            for lane in 0..N::value() {
                let (line, term) = (lane % L::value(), tile[item].extract(lane));
                let mut prefix = advance::<A, W>(&mut running, carried, line, term, inclusive);
                if W::value() > L::value() {
                    let (line, term) = (L::value() + line, term * A::cast_from(SCALE));
                    let scaled = advance::<A, W>(&mut running, carried, line, term, inclusive);
                    prefix = recovered(prefix, scaled, false);
                }
                prefixes.insert(lane, prefix);
            }
            let value = Vector::cast_from(prefixes);
            worker.write::<O, N, L>(output, at, starts, worker.vector(step, item), value);
        }
        carried += total;
    }
}

/// Adds `term` to one `lane` of a step's `running` sums, and returns its prefix sum.
#[cube]
fn advance<A: Numeric, W: Size>(
    running: &mut Vector<A, W>,
    carried: Vector<A, W>,
    #[comptime] lane: usize,
    term: A,
    #[comptime] inclusive: bool,
) -> A {
    let before = running.extract(lane);
    running.insert(lane, before + term);
    let within = if inclusive { before + term } else { before };
    // The large part comes last, so that it is rounded only once.
    within + carried.extract(lane)
}

fn run<'a>(
    client: &Client,
    name: &str,
    input: RawTensor<'a>,
    axis: usize,
    out: RawTensor<'a>,
    inclusive: bool,
) -> Result<(), Error> {
    let Some([input, out]) = matching_lines(name, &input, axis, &out)? else { return Ok(()) };
    let kept = accumulator(input.binding.elem, out.binding.elem);
    let (plan, count) = (Plan::new(client, name, Purpose::Scan, &input, kept)?, input.count());
    let scales = may_overflow(input.binding.elem, kept);
    let workspace = |wanted: bool| {
        // SAFETY: the first launch writes a sum for each split of each line, which is all of them.
        let new = || unsafe { Workspace::new(client, plan.splits * count, kept) };
        (wanted && plan.splits > 1).then(new).transpose()
    };
    let workspaces = [workspace(true)?, workspace(scales)?];
    let [sums, scaled_sums] = workspaces.each_ref().map(|one| one.as_ref().map(Workspace::binding));
    if let Some(binding) = sums {
        let others = Axes::from_elem((count, 1), 1);
        let results = Lines { binding, len: plan.splits, stride: count, others, crowded: false };
        let (lines, scaled) = ([&input, &results], [None, scaled_sums]);
        // SAFETY: each workspace has an element for every split of every line.
        unsafe { fold_splits(client, &plan, lines, scaled, (Fold::Sum, kept), None)? };
    }
    // SAFETY: a worker keeps to its lines, which are in both tensors, and to their sums.
    unsafe {
        scan::launch_unchecked(
            client,
            plan.cube_count(),
            plan.cube_dim(),
            plan.tiling.width,
            plan.tiling.lines(),
            plan.tiling.lines() << u32::from(scales),
            input.firsts(),
            plan.work(&input),
            sums,
            scaled_sums,
            out.firsts(),
            plan.place(&out, &input),
            inclusive,
            plan.tiling,
            input.binding.elem,
            kept,
            out.binding.elem,
        )
    }
}
