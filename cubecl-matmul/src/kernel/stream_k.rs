//! Adds up the parts of stream-K's tiles, in a fixed order, so that the result is the same on every run.
//! Those tiles have their epilogue here.

use super::epilogue::{EpilogueArgs, FusedEpilogue, Output, epilogue_args};
use super::schedule::{self, PersistentSchedule, persistent_schedule};
use crate::MatmulPlan;
use crate::plan::{Rounds, lanes};
use crate::problem::{Problem, contiguity, whole_vectors};
use cubecl_core::prelude::*;
use cubecl_core::{Binding, Elem, Error};

const UNITS: u32 = 128;

/// A unit adds one vector of the streamed tile at `CUBE_POS_Y`.
#[cube(launch_unchecked)]
fn sum_parts<F: Numeric, O: Numeric, A: Numeric, W: Size>(
    parts: &[Vector<A, W>],
    out: &mut Tensor<Vector<O, W>>,
    schedule: PersistentSchedule,
    epilogue: EpilogueArgs<F, O>,
    #[comptime] shape: [u32; 2],
    #[define(F)] _value: Elem,
    #[define(O)] _output: Elem,
    #[define(A)] _accumulator: Elem,
) {
    let (width, across) = comptime!((W::value() as u32, shape[1] / W::value() as u32));
    let (work, first, last) = schedule.streamed(CUBE_POS_Y);
    let vector = |part: u32| parts[(part * (shape[0] * across) + ABSOLUTE_POS_X) as usize];
    let mut sum = vector(first);
    for part in first..last {
        sum += vector(part + 1);
    }
    let matrix = schedule::matrix(out, work.batch, 0).vectorized(1, W::value());
    let epilogue =
        FusedEpilogue::new(&epilogue, work.batch, matrix, comptime!((true, true)), false);
    let (row, column) = (ABSOLUTE_POS_X / across, ABSOLUTE_POS_X % across * width);
    Output { buffer: out, epilogue }.write((work.origin.0 + row, work.origin.1 + column), sum);
}

pub(crate) fn sum(
    client: &Client,
    parts: Binding<'_>,
    problem: &Problem<'_>,
    plan: MatmulPlan,
    rounds: Rounds,
) -> Result<(), Error> {
    let (tiling, types) = (plan.tiling(), plan.precision);
    let (col_major, width) = contiguity(&problem.out, lanes(types.output).min(4));
    let width = if col_major { 1 } else { width };
    let shape = [tiling.cube[0] * tiling.cluster, tiling.cube[1]];
    // SAFETY: the product has filled every part that the schedule names, a tile is whole cubes of
    // vectors, and the epilogue tests both edges.
    unsafe {
        sum_parts::launch_unchecked(
            client,
            CubeCount::new_2d(shape[0] * shape[1] / width / UNITS, rounds.streamed),
            CubeDim::new_1d(UNITS),
            width as usize,
            parts,
            whole_vectors(&problem.out, width),
            persistent_schedule(problem, tiling, rounds),
            epilogue_args(problem, width),
            shape,
            problem.epilogue.value(types),
            types.output,
            types.accumulator,
        )
    }
}
