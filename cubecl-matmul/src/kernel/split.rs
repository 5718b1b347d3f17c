//! Adds up a split's partial sums, in a fixed order, so that the result is the same on every run.

use super::batch;
use crate::MatmulPlan;
use crate::problem::Problem;
use cubecl_core::prelude::__cube::Binding;
use cubecl_core::prelude::*;
use cubecl_core::{Elem, Error};
use cubecl_std::ViewMut;

const UNITS: u32 = 128;

/// `partials` is row-major, with an axis for the splits before the result's.
#[cube(launch_unchecked)]
fn sum_splits<A: Numeric, O: Numeric>(
    partials: &[A],
    out: &mut Tensor<Vector<O, Const<1>>>,
    #[comptime] splits: usize,
    #[define(A)] _accumulator: Elem,
    #[define(O)] _output: Elem,
) {
    let layout = batch::matrix(out, CUBE_POS_Y, 0, 1);
    let mut out = ViewMut::new(out, layout);
    let (rows, columns) = out.shape();
    if ABSOLUTE_POS_X < rows * columns {
        let first = (CUBE_POS_Y * rows * columns + ABSOLUTE_POS_X) as usize;
        let mut sum = partials[first];
        #[unroll]
        for split in 1..splits {
            sum += partials[first + split * (partials.len() / splits)];
        }
        out.write((ABSOLUTE_POS_X / columns, ABSOLUTE_POS_X % columns), Vector::cast_from(sum));
    }
}

pub fn sum(
    client: &Client,
    partials: Binding<'_>,
    problem: Problem<'_>,
    plan: MatmulPlan,
) -> Result<(), Error> {
    let Problem { out, size: [m, n, _], batches, .. } = problem;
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
            out,
            splits,
            types.accumulator,
            types.output,
        )
    }
}
