//! Joins the results of split keys, in a fixed order, so that they are the same on every run.

use super::layouts::{Batch, RowLayout};
use super::mask::{FLOOR, weight};
use super::output::{Statistic, log_sum_exp, share, write_statistic};
use super::problem::Problem;
use cubecl_core::prelude::*;
use cubecl_core::view::{Layout, View, ViewMut};
use cubecl_core::{Elem, Error, RawTensor, TensorHandle};

const UNITS: u32 = 64;

/// A unit takes one element of a row. Each split has its own batches of `means`, `maxes` and `totals`.
#[cube(launch_unchecked)]
fn merge_splits<O: Numeric>(
    means: &Tensor<f32>,
    (maxes, totals): (&Tensor<f32>, &Tensor<f32>),
    out: &mut Tensor<O>,
    mut statistics: (Statistic<'_>, Statistic<'_>),
    splits: u32,
    #[comptime] group: u32,
    #[define(O)] _output: Elem,
) {
    let (batch, pos) = (Batch::of(out, CUBE_POS_Y), (CUBE_POS_X, ABSOLUTE_POS_Z));
    let layout = RowLayout::whole(out, batch, group, 1);
    if !layout.is_in_bounds(pos) {
        return;
    }
    let of_split = |tensor: &Tensor<f32>, split: u32, column: u32| {
        let layout = RowLayout::whole(tensor, batch.of_split(split), group, 1);
        View::new(tensor, layout).read((pos.0, column))
    };
    let (mut greatest, mut total, mut sum) = (FLOOR, 0.0, 0.0);
    for split in 0..splits {
        greatest = greatest.max(of_split(maxes, split, 0));
    }
    for split in 0..splits {
        let own = of_split(totals, split, 0) * weight(of_split(maxes, split, 0), greatest);
        (total, sum) = (total + own, fma(own, of_split(means, split, pos.1), sum));
    }
    ViewMut::new(out, layout).write(pos, O::cast_from(sum * share(total)));
    if pos.1 == 0 {
        let (sum, remainder) = log_sum_exp(greatest, total);
        write_statistic(&mut statistics.0, (batch, pos.0), sum, group);
        write_statistic(&mut statistics.1, (batch, pos.0), remainder, group);
    }
}

/// Has `attend` fill a workspace with the means and the statistics of so many `splits`, and joins them.
pub(super) fn run(
    client: &Client,
    problem: &Problem<'_>,
    splits: u32,
    attend: impl FnOnce(&RawTensor<'_>, [RawTensor<'_>; 2]) -> Result<(), Error>,
) -> Result<(), Error> {
    let (shapes, group) = (&problem.shapes, problem.group as usize);
    let batches = splits.checked_mul(problem.batches);
    let batches = batches
        .ok_or_else(|| shapes.invalid(&format!("has too many batches for {splits} splits")))?;
    let [means, maxes, totals] = [shapes.width, 1, 1].map(|columns| {
        let shape = [batches as usize, group, shapes.queries, columns];
        // SAFETY: the splits write every element before any is read.
        unsafe { TensorHandle::<f32>::uninit(client, &shape) }
    });
    let (mut means, mut maxes, mut totals) = (means?, maxes?, totals?);
    attend(&means.raw_mut(), [maxes.raw_mut(), totals.raw_mut()])?;
    let [log_sum_exp, remainder] = problem.statistics.clone();
    // SAFETY: each tensor's elements lie within its buffer, and the kernel tests its position.
    unsafe {
        merge_splits::launch_unchecked(
            client,
            CubeCount::new_3d(
                problem.rows(),
                problem.batches,
                (shapes.width as u32).div_ceil(UNITS),
            ),
            CubeDim::new_3d(1, 1, UNITS),
            &means,
            (&maxes, &totals),
            problem.out.clone(),
            (log_sum_exp, remainder),
            splits,
            problem.group,
            problem.out.binding.elem,
        )
    }
}
