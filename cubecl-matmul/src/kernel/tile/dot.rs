//! Multiplying one row, where loading the right operand is all that costs.
//!
//! Nothing is read twice, so the aim is many wide loads in flight. The units share the terms as
//! well as the columns, standing side by side along the right operand's lines.

use super::{TileMatmul, dealt, read_rhs, store_own};
use crate::MatmulPrecision;
use crate::kernel::output::Output;
use crate::kernel::stage::{Stage, TileKind};
use crate::plan::KernelPlan;
use cubecl_core::prelude::*;
use cubecl_std::Coords2d;

/// A unit's share of some columns' sums. A step is one piece.
#[derive(CubeType)]
pub struct DotTile<A: Numeric> {
    sums: Array<A>,
    left: Array<A>,
    /// Row by row.
    right: Array<A>,
    /// Which of the units that share its columns this is.
    rank: u32,
    /// Its first column.
    column: u32,
}

/// How terms, and columns, are [`dealt`] to the units.
fn dealing(plan: KernelPlan) -> [(u32, u32); 2] {
    let [deep, across] = plan.tiling.workers;
    [(plan.rhs.read_width / plan.adjacent_columns(), deep), (plan.adjacent_columns(), across)]
}

#[cube]
impl<P: MatmulPrecision> TileMatmul<P> for DotTile<P::Accumulator> {
    fn start(initial: &impl Stage<P::Accumulator>, #[comptime] plan: KernelPlan) -> Self {
        let ([_, columns, depth], [deep, across]) = comptime!((plan.fragment, plan.tiling.workers));
        let (rank, turn) = match plan.rhs.col_major {
            true => (UNIT_POS % deep, UNIT_POS / deep),
            false => (UNIT_POS / across, UNIT_POS % across),
        };
        let (column, mut sums) = (turn * plan.adjacent_columns(), Array::new(columns as usize));
        #[unroll]
        for index in 0..columns {
            let first = initial
                .tile((0, column))
                .read::<Const<1>>(comptime!((0, dealt(index, dealing(plan)[1]))));
            sums[index as usize] = select(rank == 0, first.extract(0), P::Accumulator::from_int(0));
        }
        let (left, right) = (Array::new(depth as usize), Array::new((depth * columns) as usize));
        Self { sums, left, right, rank, column }
    }

    fn read<L: Size, R: Size>(
        &mut self,
        lhs: &impl Stage<P::Stage>,
        rhs: &impl Stage<P::Stage>,
        #[comptime] _: u32,
        #[comptime] plan: KernelPlan,
    ) {
        let dealing = comptime!(dealing(plan));
        let first = self.rank * dealing[0].0;
        read_rhs::<P::Stage, P::Accumulator, R>(
            &rhs.tile((first, self.column)),
            &mut self.right,
            dealing,
            plan,
        );
        let left = self.left.with_vector_size_mut::<L>();
        #[unroll]
        for term in (0..plan.fragment[2]).step_by(L::value()) {
            let terms = lhs.tile((0, first)).read::<L>(comptime!((0, dealt(term, dealing[0]))));
            left[term as usize / L::value()] = Vector::cast_from(terms);
        }
    }

    fn accumulate(&mut self, #[comptime] _: u32, #[comptime] plan: KernelPlan) {
        let [_, columns, depth] = comptime!(plan.fragment.map(|len| len as usize));
        #[unroll]
        for index in 0..depth * columns {
            let sum = &mut self.sums[index % columns];
            *sum = fma(self.left[index / columns], self.right[index], *sum);
        }
    }

    /// The shares meet in shared memory, and are added in order.
    fn store<F: Numeric, W: Size>(
        &self,
        out: &mut Output<'_, '_, F, P::Output, W>,
        origin: Coords2d,
        #[comptime] plan: KernelPlan,
    ) {
        let (n, deep) = comptime!((plan.tiling.cube[1], plan.tiling.workers[0]));
        if deep == 1 {
            let first = (origin.0, origin.1 + self.column);
            return store_own(&self.sums, out, first, comptime!(dealing(plan)[1]), plan);
        }
        let mut shares = Shared::<[P::Accumulator]>::new_slice(plan.scratch_len() as usize);
        #[unroll]
        for index in 0..plan.fragment[1] {
            let column = self.column + comptime!(dealt(index, dealing(plan)[1]));
            shares[(self.rank * n + column) as usize] = self.sums[index as usize];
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
}
