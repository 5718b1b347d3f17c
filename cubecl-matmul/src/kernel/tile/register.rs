//! Multiplying in registers, by a plane or by each unit alone.
//!
//! A worker's units have the same rows and each its own columns. So they all need the same piece
//! of the left operand: each reads a share of it, and shuffles hand every element round. A unit
//! that works alone is a worker of one, whose share is the whole.

use super::{TileMatmul, dealt, read_rhs, store_own, worker_and_lane};
use crate::MatmulPrecision;
use crate::kernel::output::Output;
use crate::kernel::stage::{Stage, TileKind};
use crate::plan::KernelPlan;
use cubecl_core::prelude::*;
use cubecl_std::Coords2d;

/// A unit's sums.
#[derive(CubeType)]
pub struct RegisterTile<A: Numeric> {
    /// Row by row.
    sums: Array<A>,
    /// This unit's share of an even piece, which is every `team`th vector, then of an odd one.
    lefts: Array<A>,
    /// This unit's columns of an even piece, then of an odd one.
    rights: Array<A>,
    /// Where the first sum is in the cube's tile.
    origin: Coords2d,
}

/// How the cube's columns are [`dealt`] to its units.
fn column_dealing(plan: KernelPlan) -> (u32, u32) {
    (plan.adjacent_columns(), plan.tiling.workers[1] * plan.team)
}

/// Vectors in a piece of the left operand, and elements in a unit's share of them.
fn lhs_sizes(plan: KernelPlan) -> (u32, u32) {
    let vectors = plan.fragment[0] * plan.fragment[2] / plan.lhs.read_width;
    (vectors, vectors.div_ceil(plan.team) * plan.lhs.read_width)
}

/// Which unit holds an element of the left operand's piece, and where in its share. Vectors are
/// numbered down the rows first.
fn lhs_holder(row: u32, term: u32, plan: KernelPlan) -> (u32, u32) {
    let (rows, width) = (plan.fragment[0], plan.lhs.read_width);
    let (vector, lane) = match plan.lhs.col_major {
        true => ((term * rows + row) / width, row % width),
        false => (term / width * rows + row, term % width),
    };
    (vector % plan.team, vector / plan.team * width + lane)
}

/// The `value` of the unit at `lane` in this worker, which a wider plane holds beside others.
#[cube]
fn from_lane<A: Numeric>(value: A, #[comptime] lane: u32, #[comptime] team: u32) -> A {
    if team == 1 {
        value
    } else if PLANE_DIM == team {
        plane_broadcast(value, lane)
    } else {
        plane_shuffle(value, UNIT_POS_PLANE / team * team + lane)
    }
}

#[cube]
impl<P: MatmulPrecision> TileMatmul<P> for RegisterTile<P::Accumulator> {
    fn start(initial: &impl Stage<P::Accumulator>, #[comptime] plan: KernelPlan) -> Self {
        let [rows, columns, depth] = plan.fragment;
        let ((worker, lane), across) = (worker_and_lane(plan.team), plan.tiling.workers[1]);
        let origin = (
            worker / across * rows,
            (worker % across * plan.team + lane) * plan.adjacent_columns(),
        );
        let (tile, mut sums) = (initial.tile(origin), Array::new((rows * columns) as usize));
        #[unroll]
        for index in 0..rows * columns {
            let pos = comptime!((index / columns, dealt(index % columns, column_dealing(plan))));
            sums[index as usize] = tile.read::<Const<1>>(pos).extract(0);
        }
        let lefts = Array::new(comptime!(2 * lhs_sizes(plan).1 as usize));
        Self { sums, lefts, rights: Array::new((2 * depth * columns) as usize), origin }
    }

    fn read<L: Size, R: Size>(
        &mut self,
        lhs: &impl Stage<P::Stage>,
        rhs: &impl Stage<P::Stage>,
        #[comptime] piece: u32,
        #[comptime] plan: KernelPlan,
    ) {
        let ([rows, columns, depth], (vectors, share)) =
            comptime!((plan.fragment, lhs_sizes(plan)));
        let (tile, width) = (lhs.tile((self.origin.0, 0)), plan.lhs.read_width);
        let lefts = self.lefts[(piece % 2 * share) as usize..].with_vector_size_mut::<L>();
        #[unroll]
        for round in 0..share / width {
            let vector = (round * plan.team + worker_and_lane(plan.team).1) % vectors;
            let (row, term) = match plan.lhs.col_major {
                true => (vector * width % rows, vector * width / rows),
                false => (vector % rows, vector / rows * width),
            };
            lefts[round as usize] = Vector::cast_from(tile.read::<L>((row, piece * depth + term)));
        }
        let rights = &mut self.rights[(piece % 2 * depth * columns) as usize..];
        let dealing = comptime!([(1, 1), column_dealing(plan)]);
        read_rhs::<P::Stage, P::Accumulator, R>(
            &rhs.tile((piece * depth, self.origin.1)),
            rights,
            dealing,
            plan,
        );
    }

    fn accumulate(&mut self, #[comptime] piece: u32, #[comptime] plan: KernelPlan) {
        let ([rows, columns, depth], (_, share)) = comptime!((plan.fragment, lhs_sizes(plan)));
        #[unroll]
        for row in 0..rows {
            #[unroll]
            for term in 0..depth {
                let (lane, index) = comptime!(lhs_holder(row, term, plan));
                let left =
                    from_lane(self.lefts[(piece % 2 * share + index) as usize], lane, plan.team);
                #[unroll]
                for column in 0..columns {
                    let right =
                        self.rights[((piece % 2 * depth + term) * columns + column) as usize];
                    let sum = &mut self.sums[(row * columns + column) as usize];
                    *sum = fma(left, right, *sum);
                }
            }
        }
    }

    fn store<F: Numeric, W: Size>(
        &self,
        out: &mut Output<'_, '_, F, P::Output, W>,
        origin: Coords2d,
        #[comptime] plan: KernelPlan,
    ) {
        let first = (origin.0 + self.origin.0, origin.1 + self.origin.1);
        store_own(&self.sums, out, first, comptime!(column_dealing(plan)), plan);
    }
}
