//! Prefix sums. A line that is split has each split summed first, so no cube waits for another.

use super::fold::{Fold, accumulator, fold_tile};
use super::lines::{Lines, Workspace, matching_lines};
use super::plan::{Pace, Plan, Purpose, Tiling};
use super::reduce::fold_splits;
use super::team::{exchange, team_fold};
use super::worker::{Placement, Work, Worker};
use crate::tensor::axes::Axes;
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
            TensorHandle::filled(client, input.shape(), |out| $into(client, input, axis, out))
        }

        #[doc = concat!("[`", stringify!($name), "`] into `out`, which has the input's shape.")]
        pub fn $into<E: Element, O: Element>(
            client: &Client,
            input: &TensorHandle<E>,
            axis: usize,
            out: &mut TensorHandle<O>,
        ) -> Result<(), Error> {
            run(client, stringify!($name), input.raw(), axis, out.raw(), $inclusive)
        }
    )*};
}

scans! {
    /// For each element, the sum of it and those before it along `axis`.
    prefix_sum, prefix_sum_into = true;
    /// For each element, the sum of those before it along `axis`.
    exclusive_prefix_sum, exclusive_prefix_sum_into = false;
}

/// If lines are split, `sums` has a row for each split, with its sum for each line.
#[cube(launch_unchecked)]
fn scan<E: Numeric, A: Numeric, O: Numeric, N: Size, L: Size>(
    input: &Tensor<E>,
    work: Work,
    sums: Option<&[Vector<A, L>]>,
    output: &mut Tensor<O>,
    at: &Placement,
    #[comptime] inclusive: bool,
    #[comptime] tiling: Tiling,
    #[__define(E)] _input_type: Elem,
    #[__define(A)] _accumulator_type: Elem,
    #[__define(O)] _output_type: Elem,
) {
    let worker = Worker::new(input, work, tiling);
    let starts = worker.starts::<O, L>(output, at);
    let mut carried = Vector::<A, L>::default();
    if let Some(sums) = sums {
        for split in (worker.member..CUBE_POS_Y as usize).step_by(tiling.team.size as usize) {
            carried += sums[worker.slot(split)];
        }
        carried = team_fold::<A, L>(carried, Fold::Sum, tiling.team);
    }
    for step in worker.first_step..worker.end_step {
        let tile = worker.read::<E, A, N>(input, step, E::from_int(0));
        let own = fold_tile::<A, L, N>(&tile, tiling.items, Fold::Sum);
        let (mut running, total) =
            exchange::<A, L>(own, Fold::Sum, tiling.team, tiling.pace != Pace::OneStep);
        #[unroll]
        for item in 0..tiling.items {
            let mut prefixes = Vector::<A, N>::default();
            #[unroll]
            for lane in 0..N::value() {
                let before = running.extract(lane % L::value());
                let after = before + tile[item].extract(lane);
                running.insert(lane % L::value(), after);
                prefixes.insert(lane, if inclusive { after } else { before });
            }
            // The large part comes last, so that it is rounded only once.
            let value = Vector::cast_from(prefixes + Vector::<A, N>::cast_from(carried));
            worker.write::<O, N, L>(output, at, starts, worker.vector(step, item), value);
        }
        carried += total;
    }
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
    let (workspace, mut sums);
    sums = None;
    if plan.splits > 1 {
        // SAFETY: the first launch writes a sum for each split of each line, which is all of them.
        unsafe {
            workspace = Workspace::new(client, plan.splits * count, kept)?;
            let (binding, others) = (workspace.binding(), Axes::from_elem((count, 1), 1));
            sums = Some(binding);
            let results = Lines { binding, len: plan.splits, stride: count, others };
            fold_splits(client, &plan, [&input, &results], (Fold::Sum, kept), None)?;
        }
    }
    // SAFETY: a worker keeps to its lines, which are in both tensors, and to their sums.
    unsafe {
        scan::launch_unchecked(
            client,
            plan.cube_count(),
            plan.cube_dim(),
            plan.tiling.width,
            plan.tiling.lines(),
            input.firsts(),
            plan.work(&input),
            sums,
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
