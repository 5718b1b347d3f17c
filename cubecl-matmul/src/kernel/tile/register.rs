//! Multiplying in registers, by a plane or by each unit alone.
//!
//! A worker's units have the same rows and each its own columns. So they all need the same piece
//! of the left operand: each reads a share of it, and shuffles hand every element round. A unit
//! that works alone is a worker of one, whose share is the whole.

use super::{TileMatmul, worker_and_lane};
use crate::kernel::stage::{Stage, TileKind};
use crate::{MatmulPlan, MatmulPrecision};
use cubecl_core::prelude::*;
use cubecl_std::{Coords2d, ViewMut};

/// A unit's sums.
#[derive(CubeType)]
pub struct RegisterTile<A: Numeric> {
    /// Row by row.
    sums: Array<A>,
    /// Where the first is in the cube's tile.
    origin: Coords2d,
}

/// How far right of a unit's first column its `index`th is. Units take turns at a few adjacent
/// columns, so that neighbours read and write neighbouring memory.
fn column_offset(index: u32, plan: MatmulPlan) -> u32 {
    let (adjacent, units) = (plan.adjacent_columns(), plan.tiling.workers[1] * plan.team);
    index / adjacent * adjacent * units + index % adjacent
}

/// Which vector of the left operand's piece holds an element, and in which lane. They are numbered
/// down the rows first.
fn lhs_vector(row: u32, depth: u32, plan: MatmulPlan) -> (u32, u32) {
    let (rows, width) = (plan.fragment[0], plan.lhs.read_width);
    match plan.lhs.col_major {
        true => ((depth * rows + row) / width, row % width),
        false => (depth / width * rows + row, depth % width),
    }
}

/// This unit's share of the left operand's piece: every `team`th vector.
#[cube]
fn read_lhs<E: Numeric, A: Numeric, N: Size>(
    tile: &impl TileKind<E>,
    #[comptime] plan: MatmulPlan,
) -> Array<Vector<A, N>> {
    let ([rows, _, depth], width) = comptime!((plan.fragment, plan.lhs.read_width));
    let vectors = rows * depth / width;
    let mut share = Array::new(vectors.div_ceil(plan.team) as usize);
    #[unroll]
    for round in 0..vectors.div_ceil(plan.team) {
        let vector = (round * plan.team + worker_and_lane(plan).1) % vectors;
        let pos = match plan.lhs.col_major {
            true => (vector * width % rows, vector * width / rows),
            false => (vector % rows, vector / rows * width),
        };
        share[round as usize] = Vector::cast_from(tile.read::<N>(pos));
    }
    share
}

/// This unit's columns of the right operand's piece, row by row.
#[cube]
fn read_rhs<E: Numeric, A: Numeric, N: Size>(
    tile: &impl TileKind<E>,
    #[comptime] plan: MatmulPlan,
) -> Array<A> {
    let ([_, columns, depth], width) = comptime!((plan.fragment, plan.rhs.read_width));
    let (down, across) = comptime!(if plan.rhs.col_major { (width, 1) } else { (1, width) });
    let mut piece = Array::new((depth * columns) as usize);
    #[unroll]
    for row in (0..depth).step_by(down as usize) {
        #[unroll]
        for column in (0..columns).step_by(across as usize) {
            let vector = tile.read::<N>((row, comptime!(column_offset(column, plan))));
            #[unroll]
            for lane in 0..width {
                let index = (row + lane % down) * columns + column + lane % across;
                piece[index as usize] = A::cast_from(vector.extract(lane as usize));
            }
        }
    }
    piece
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
    fn start(initial: &impl Stage<P::Accumulator>, #[comptime] plan: MatmulPlan) -> Self {
        let [rows, columns, _] = plan.fragment;
        let ((worker, lane), across) = (worker_and_lane(plan), plan.tiling.workers[1]);
        let origin = (
            worker / across * rows,
            (worker % across * plan.team + lane) * plan.adjacent_columns(),
        );
        let (tile, mut sums) = (initial.tile(origin), Array::new((rows * columns) as usize));
        #[unroll]
        for index in 0..rows * columns {
            let pos = (index / columns, comptime!(column_offset(index % columns, plan)));
            sums[index as usize] = tile.read::<Const<1>>(pos).extract(0);
        }
        Self { sums, origin }
    }

    fn multiply<L: Size, R: Size>(
        &mut self,
        lhs: &impl Stage<P::Stage>,
        rhs: &impl Stage<P::Stage>,
        #[comptime] plan: MatmulPlan,
    ) {
        let [rows, columns, depth] = plan.fragment;
        let pieces = plan.tiling.cube[2] / depth;
        #[unroll(pieces == 1)]
        for piece in 0..pieces {
            let left = read_lhs::<P::Stage, P::Accumulator, L>(
                &lhs.tile((self.origin.0, piece * depth)),
                plan,
            );
            let right = read_rhs::<P::Stage, P::Accumulator, R>(
                &rhs.tile((piece * depth, self.origin.1)),
                plan,
            );
            #[unroll]
            for row in 0..rows {
                #[unroll]
                for term in 0..depth {
                    let (vector, lane) = comptime!(lhs_vector(row, term, plan));
                    let held = left[(vector / plan.team) as usize].extract(lane as usize);
                    let factor = from_lane(held, vector % plan.team, plan.team);
                    #[unroll]
                    for column in 0..columns {
                        let sum = &mut self.sums[(row * columns + column) as usize];
                        *sum = fma(factor, right[(term * columns + column) as usize], *sum);
                    }
                }
            }
        }
    }

    fn store<W: Size>(
        &self,
        out: &mut ViewMut<'_, Vector<P::Output, W>, Coords2d>,
        origin: Coords2d,
        #[comptime] plan: MatmulPlan,
    ) {
        let [rows, columns, _] = plan.fragment;
        let sums = self.sums.with_vector_size::<W>();
        #[unroll]
        for index in (0..rows * columns).step_by(W::value()) {
            let row = origin.0 + self.origin.0 + index / columns;
            let column = origin.1 + self.origin.1 + comptime!(column_offset(index % columns, plan));
            out.write_checked((row, column), Vector::cast_from(sums[index as usize / W::value()]));
        }
    }
}
