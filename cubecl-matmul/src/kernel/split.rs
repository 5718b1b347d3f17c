//! Adds up a split's partial sums, in a fixed order, so that the result is the same on every run.
//! The whole epilogue is here, and none of it in the launch that multiplies.

use super::epilogue::{EpilogueArgs, FusedEpilogue, Output, epilogue_args};
use super::schedule;
use crate::MatmulPlan;
use crate::plan::lanes;
use crate::problem::{Problem, contiguity, whole_vectors};
use cubecl_core::Binding;
use cubecl_core::prelude::*;
use cubecl_core::view::Layout;
use cubecl_core::{Elem, Error};

const UNITS: u32 = 128;

/// `partials` is row-major, with an axis for the splits before the result's. A unit adds one vector.
#[cube(launch_unchecked)]
fn sum_splits<F: Numeric, O: Numeric, A: Numeric, W: Size>(
    partials: &[Vector<A, W>],
    out: &mut Tensor<Vector<O, W>>,
    epilogue: EpilogueArgs<F, O>,
    #[comptime] splits: usize,
    #[define(F)] _value: Elem,
    #[define(O)] _output: Elem,
    #[define(A)] _accumulator: Elem,
) {
    let (layout, width) = (schedule::matrix(out, CUBE_POS_Y, 0), W::value() as u32);
    let (rows, across) = (layout.shape().0, layout.shape().1 / width);
    let layout = layout.vectorized(1, W::value());
    let epilogue =
        FusedEpilogue::new(&epilogue, CUBE_POS_Y, layout, comptime!((false, false)), false);
    let mut out = Output { buffer: out, epilogue };
    if ABSOLUTE_POS_X < rows * across {
        let first = (CUBE_POS_Y * rows * across + ABSOLUTE_POS_X) as usize;
        let mut sum = partials[first];
        #[unroll(splits <= 64)]
        for split in 1..splits {
            sum += partials[first + split * (partials.len() / splits)];
        }
        let across = across.max(1);
        out.write((ABSOLUTE_POS_X / across, ABSOLUTE_POS_X % across * width), sum);
    }
}

pub(crate) fn sum(
    client: &Client,
    partials: Binding<'_>,
    problem: &Problem<'_>,
    plan: MatmulPlan,
) -> Result<(), Error> {
    let Problem { size: [m, n, _], batches, .. } = *problem;
    let (splits, types) = (plan.tiling().splits as usize, plan.precision);
    // A SIMD plane loads its units' scalars together, and many splits are enough to have in flight.
    let is_scalar = client.capabilities().costs.serial_cubes || splits > 8;
    let width = match contiguity(&problem.out, if is_scalar { 1 } else { lanes(types.accumulator) })
    {
        (false, width) => width.min(lanes(types.output)),
        (true, _) => 1,
    };
    // SAFETY: `partials` has `splits` sums for each element of `out`, which lie within its buffer.
    unsafe {
        sum_splits::launch_unchecked(
            client,
            CubeCount::new_2d((m * n / width).div_ceil(UNITS), batches),
            CubeDim::new_1d(UNITS),
            width as usize,
            partials,
            whole_vectors(&problem.out, width),
            epilogue_args(problem, width),
            splits,
            problem.epilogue.value(types),
            types.output,
            types.accumulator,
        )
    }
}
