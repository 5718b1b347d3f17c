//! Adds up a split's partial sums, in a fixed order, so that the result is the same on every run.
//! The whole epilogue is here, and none of it in the launch that multiplies.

use super::epilogue::{EpilogueArgs, FusedEpilogue, Output, epilogue_args};
use super::schedule;
use crate::MatmulPlan;
use crate::problem::Problem;
use cubecl_core::Binding;
use cubecl_core::prelude::*;
use cubecl_core::view::Layout;
use cubecl_core::{Elem, Error};

const UNITS: u32 = 128;

/// `partials` is row-major, with an axis for the splits before the result's.
#[cube(launch_unchecked)]
fn sum_splits<F: Numeric, O: Numeric, A: Numeric>(
    partials: &[A],
    out: &mut Tensor<Vector<O, Const<1>>>,
    epilogue: EpilogueArgs<F, O>,
    #[comptime] splits: usize,
    #[define(F)] _value: Elem,
    #[define(O)] _output: Elem,
    #[define(A)] _accumulator: Elem,
) {
    let layout = schedule::matrix(out, CUBE_POS_Y, 0);
    let (rows, columns) = layout.shape();
    let epilogue =
        FusedEpilogue::new(&epilogue, CUBE_POS_Y, layout, comptime!((false, false)), false);
    let mut out = Output { buffer: out, epilogue };
    if ABSOLUTE_POS_X < rows * columns {
        let first = (CUBE_POS_Y * rows * columns + ABSOLUTE_POS_X) as usize;
        let mut sum = partials[first];
        #[unroll(splits <= 64)]
        for split in 1..splits {
            sum += partials[first + split * (partials.len() / splits)];
        }
        out.write((ABSOLUTE_POS_X / columns, ABSOLUTE_POS_X % columns), Vector::new(sum));
    }
}

pub(crate) fn sum(
    client: &Client,
    partials: Binding<'_>,
    problem: &Problem<'_>,
    plan: MatmulPlan,
) -> Result<(), Error> {
    let Problem { size: [m, n, _], batches, .. } = *problem;
    let (count, dim) =
        (CubeCount::new_2d((m * n).div_ceil(UNITS), batches), CubeDim::new_1d(UNITS));
    let (splits, types) = (plan.tiling().splits as usize, plan.precision);
    // SAFETY: `partials` has `splits` sums for each element of `out`, which lie within its buffer.
    unsafe {
        sum_splits::launch_unchecked(
            client,
            count,
            dim,
            partials,
            problem.out.clone(),
            epilogue_args(problem, 1),
            splits,
            problem.epilogue.value(types),
            types.output,
            types.accumulator,
        )
    }
}
