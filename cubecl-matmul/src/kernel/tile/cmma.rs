//! Multiplying on tensor cores.

use super::{TileMatmul, worker_and_lane};
use crate::kernel::stage::{Stage, TileKind};
use crate::{MatmulPlan, MatmulPrecision};
use cubecl_core::cmma::{Matrix, MatrixIdent, MatrixLayout};
use cubecl_core::prelude::*;
use cubecl_std::{Coords2d, ViewMut};

/// A plane's rectangle of accumulator fragments.
#[derive(CubeType)]
pub struct CmmaTile<A: Numeric> {
    /// Row by row.
    sums: Sequence<Matrix<A>>,
    /// Where the rectangle starts in the cube's tile.
    origin: Coords2d,
}

/// The rows and columns of fragments in a plane's rectangle.
fn grid(plan: MatmulPlan) -> [u32; 2] {
    [0, 1].map(|axis| plan.worker_tile()[axis] / plan.fragment[axis])
}

#[cube]
fn fragment<E: Numeric>(
    tile: &impl TileKind<E>,
    #[comptime] ident: MatrixIdent,
    #[comptime] plan: MatmulPlan,
) -> Matrix<E> {
    let [m, n, k] = comptime!(plan.fragment.map(|len| len as usize));
    let matrix = Matrix::from_value(ident, m, n, k, MatrixLayout::Undefined, E::from_int(0));
    tile.load(&matrix);
    matrix
}

#[cube]
impl<P: MatmulPrecision> TileMatmul<P> for CmmaTile<P::Accumulator> {
    fn start(initial: &impl Stage<P::Accumulator>, #[comptime] plan: MatmulPlan) -> Self {
        let ([m, n, _], [rows, columns]) = comptime!((plan.fragment, grid(plan)));
        let (plane, across) = (worker_and_lane(plan).0, plan.tiling.workers[1]);
        let origin = (plane / across * rows * m, plane % across * columns * n);
        let mut sums = Sequence::new();
        #[unroll]
        for index in 0..rows * columns {
            let tile =
                initial.tile((origin.0 + index / columns * m, origin.1 + index % columns * n));
            sums.push(fragment(&tile, MatrixIdent::Accumulator, plan));
        }
        Self { sums, origin }
    }

    fn multiply<L: Size, R: Size>(
        &mut self,
        lhs: &impl Stage<P::Stage>,
        rhs: &impl Stage<P::Stage>,
        #[comptime] plan: MatmulPlan,
    ) {
        let ([m, n, k], [rows, columns]) = comptime!((plan.fragment, grid(plan)));
        #[unroll]
        for depth in (0..plan.tiling.cube[2]).step_by(k as usize) {
            let mut rights = Sequence::new();
            #[unroll]
            for column in 0..columns {
                rights.push(fragment(
                    &rhs.tile((depth, self.origin.1 + column * n)),
                    MatrixIdent::B,
                    plan,
                ));
            }
            #[unroll]
            for row in 0..rows {
                let left =
                    fragment(&lhs.tile((self.origin.0 + row * m, depth)), MatrixIdent::A, plan);
                #[unroll]
                for column in 0..columns {
                    let sum = &self.sums[(row * columns + column) as usize];
                    cmma::execute(&left, &rights[column as usize], sum, sum);
                }
            }
        }
    }

    /// Which unit holds which element of a fragment is the device's secret, so each goes through
    /// shared memory, from where units can convert it and mind the edges.
    fn store<W: Size>(
        &self,
        out: &mut ViewMut<'_, Vector<P::Output, W>, Coords2d>,
        origin: Coords2d,
        #[comptime] plan: MatmulPlan,
    ) {
        let ([m, n, _], [rows, columns]) = comptime!((plan.fragment, grid(plan)));
        let (plane, lane) = worker_and_lane(plan);
        let vectors = m * n / plan.out_width;
        let len = (plan.scratch_len() / plan.out_width) as usize;
        let mut scratch = Shared::<[Vector<P::Accumulator, W>]>::new_slice(len);
        let scratch = &mut scratch[(plane * vectors) as usize..];
        #[unroll]
        for index in 0..rows * columns {
            cmma::store(scratch, &self.sums[index as usize], n, MatrixLayout::RowMajor);
            sync_plane();
            let row = origin.0 + self.origin.0 + index / columns * m;
            let column = origin.1 + self.origin.1 + index % columns * n;
            #[unroll]
            for round in 0..vectors.div_ceil(plan.team) {
                let vector = round * plan.team + lane;
                let first = vector * plan.out_width;
                if vectors >= plan.team || vector < vectors {
                    let value = Vector::cast_from(scratch[vector as usize]);
                    out.write_checked((row + first / n, column + first % n), value);
                }
            }
            sync_plane();
        }
    }
}
