//! Multiplying one row, where loading the right operand is all that costs.
//!
//! Nothing is read twice, so the aim is many wide loads in flight. The units share the terms as
//! well as the columns, standing side by side along the right operand's lines.

use super::epilogue::Output;
use crate::plan::KernelPlan;
use cubecl_core::prelude::*;
use cubecl_core::view::Coords2d;
use cubecl_tile::{Stage, TileKind, read_run};

/// A unit's share of the accumulator of some columns.
#[derive(CubeType)]
pub struct DotTile<A: Numeric> {
    accumulator: Array<A>,
    /// Which of the units that share its columns this is.
    rank: u32,
    /// Its first column.
    column: u32,
    #[cube(comptime)]
    plan: KernelPlan,
}

/// How many of a unit's terms are adjacent, and how many of its columns.
fn runs(plan: KernelPlan) -> [u32; 2] {
    [plan.rhs.read_width / plan.adjacent_columns(), plan.adjacent_columns()]
}

/// Where a unit's `index`th term or column is from its first. Units take turns at runs of them, so that
/// neighbours read neighbouring memory.
#[cube]
fn spread(index: u32, #[comptime] axis: usize, #[comptime] plan: KernelPlan) -> u32 {
    let (run, units) = comptime!((runs(plan)[axis], plan.tiling.workers[axis]));
    index / run * run * units + index % run
}

#[cube]
impl<A: Numeric> DotTile<A> {
    /// Starts from the values of `first`.
    pub fn new(first: &impl Stage<A>, #[comptime] plan: KernelPlan) -> Self {
        let ([_, columns, _], [deep, across]) = comptime!((plan.fragment, plan.tiling.workers));
        let (rank, group) = match plan.rhs.col_major {
            true => (UNIT_POS % deep, UNIT_POS / deep),
            false => (UNIT_POS / across, UNIT_POS % across),
        };
        let (column, mut accumulator) =
            (group * plan.adjacent_columns(), Array::new(columns as usize));
        #[unroll]
        for index in 0..columns {
            let value = first.tile((0, column)).get((0, spread(index, 1, plan)));
            accumulator[index as usize] = select(rank == 0, value, A::from_int(0));
        }
        Self { accumulator, rank, column, plan }
    }

    /// Writes its part of the cube's tile at `origin`. Shares meet in shared memory, and are added in order.
    pub fn store<F: Numeric, O: Numeric, W: Size>(
        &self,
        out: &mut Output<'_, '_, F, O, W>,
        origin: Coords2d,
    ) {
        let plan = comptime!(self.plan);
        let (n, deep, columns) = (plan.tiling.cube[1], plan.tiling.workers[0], plan.fragment[1]);
        if deep == 1 {
            // A rolled loop's indices would keep the accumulator itself out of registers.
            let copy = self.accumulator.clone();
            #[unroll(!plan.epilogue_tile.is_rolled)]
            for index in 0..columns {
                let column = origin.1 + self.column + spread(index, 1, plan);
                out.write((origin.0, column), Vector::new(copy[index as usize]));
            }
            return;
        }
        let mut shares = Shared::<[A]>::new_slice(plan.scratch_len() as usize);
        #[unroll]
        for index in 0..columns {
            let column = self.column + spread(index, 1, plan);
            shares[(self.rank * n + column) as usize] = self.accumulator[index as usize];
        }
        sync_cube();
        for column in (UNIT_POS..n).step_by(plan.units() as usize) {
            let mut sum = shares[column as usize];
            for rank in 1..deep {
                sum += shares[(rank * n + column) as usize];
            }
            out.write((origin.0, origin.1 + column), Vector::new(sum));
        }
    }

    /// Adds one step's product.
    pub fn add(&mut self, lhs: &impl Stage<A>, rhs: &impl Stage<A>) {
        let (plan, [down, across]) = comptime!((self.plan, runs(self.plan)));
        let ([_, columns, depth], width) = (plan.fragment, plan.lhs.read_width);
        let (mut left, mut right) =
            (Array::<A>::new(depth as usize), Array::<A>::new((depth * columns) as usize));
        let (lhs, rhs) =
            (lhs.tile((0, self.rank * down)), rhs.tile((self.rank * down, self.column)));
        #[unroll]
        for term in (0..depth).step_by(down as usize) {
            #[unroll]
            for column in (0..columns).step_by(across as usize) {
                let pos = (spread(term, 0, plan), spread(column, 1, plan));
                let run = read_run::<A, A>(&rhs, pos, plan.rhs.axis(), down * across);
                #[unroll]
                for lane in 0..down * across {
                    right[((term + lane % down) * columns + column + lane % across) as usize] =
                        run[lane as usize];
                }
            }
        }
        #[unroll]
        for term in (0..depth).step_by(width as usize) {
            let run = read_run::<A, A>(&lhs, (0, spread(term, 0, plan)), 1, width);
            #[unroll]
            for lane in 0..width {
                left[(term + lane) as usize] = run[lane as usize];
            }
        }
        let (columns, depth) = (columns as usize, depth as usize);
        #[unroll]
        for index in 0..depth * columns {
            let sum = &mut self.accumulator[index % columns];
            *sum = fma(left[index / columns], right[index], *sum);
        }
    }
}
