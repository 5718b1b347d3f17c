//! Multiplying on tensor cores that a plane feeds.

use super::{TileMatmul, worker_and_lane};
use crate::MatmulPrecision;
use crate::kernel::output::Output;
use crate::kernel::stage::{Stage, TileKind};
use crate::plan::KernelPlan;
use cubecl_core::cmma::{Matrix, MatrixIdent, MatrixLayout};
use cubecl_core::prelude::*;
use cubecl_std::Coords2d;

/// A plane's rectangle of accumulator fragments.
#[derive(CubeType)]
pub struct CmmaTile<S: Numeric, A: Numeric> {
    /// Row by row.
    sums: Sequence<Matrix<A>>,
    /// A column of fragments for even pieces, then one for odd pieces.
    lefts: Sequence<Matrix<S>>,
    /// The same, of rows.
    rights: Sequence<Matrix<S>>,
    /// Where the rectangle starts in the cube's tile.
    origin: Coords2d,
}

/// The rows and columns of fragments in a plane's rectangle.
fn grid(plan: KernelPlan) -> [u32; 2] {
    [0, 1].map(|axis| plan.worker_tile()[axis] / plan.fragment[axis])
}

#[cube]
fn fragments<E: Numeric>(
    #[comptime] ident: MatrixIdent,
    #[comptime] count: u32,
    #[comptime] plan: KernelPlan,
) -> Sequence<Matrix<E>> {
    let [m, n, k] = comptime!(plan.fragment.map(|len| len as usize));
    let mut fragments = Sequence::new();
    #[unroll]
    for _ in 0..count {
        fragments.push(Matrix::from_value(ident, m, n, k, MatrixLayout::Undefined, E::from_int(0)));
    }
    fragments
}

#[cube]
impl<P: MatmulPrecision> TileMatmul<P> for CmmaTile<P::Stage, P::Accumulator> {
    fn start(initial: &impl Stage<P::Accumulator>, #[comptime] plan: KernelPlan) -> Self {
        let ([m, n, _], [rows, columns]) = comptime!((plan.fragment, grid(plan)));
        let (plane, across) = (worker_and_lane(plan.team).0, plan.tiling.workers[1]);
        let origin = (plane / across * rows * m, plane % across * columns * n);
        let sums = fragments::<P::Accumulator>(MatrixIdent::Accumulator, rows * columns, plan);
        #[unroll]
        for index in 0..rows * columns {
            initial
                .tile(origin)
                .load(&sums[index as usize], (index / columns * m, index % columns * n));
        }
        let lefts = fragments::<P::Stage>(MatrixIdent::A, 2 * rows, plan);
        Self {
            sums,
            lefts,
            rights: fragments::<P::Stage>(MatrixIdent::B, 2 * columns, plan),
            origin,
        }
    }

    fn read<L: Size, R: Size>(
        &mut self,
        lhs: &impl Stage<P::Stage>,
        rhs: &impl Stage<P::Stage>,
        #[comptime] piece: u32,
        #[comptime] plan: KernelPlan,
    ) {
        let ([m, n, k], [rows, columns]) = comptime!((plan.fragment, grid(plan)));
        let (lhs, rhs) = (lhs.tile((self.origin.0, 0)), rhs.tile((0, self.origin.1)));
        #[unroll]
        for row in 0..rows {
            lhs.load(&self.lefts[(piece % 2 * rows + row) as usize], (row * m, piece * k));
        }
        #[unroll]
        for column in 0..columns {
            rhs.load(
                &self.rights[(piece % 2 * columns + column) as usize],
                (piece * k, column * n),
            );
        }
    }

    fn accumulate(&mut self, #[comptime] piece: u32, #[comptime] plan: KernelPlan) {
        let [rows, columns] = comptime!(grid(plan));
        #[unroll]
        for index in 0..rows * columns {
            let left = &self.lefts[(piece % 2 * rows + index / columns) as usize];
            let right = &self.rights[(piece % 2 * columns + index % columns) as usize];
            cmma::execute(left, right, &self.sums[index as usize], &self.sums[index as usize]);
        }
    }

    /// Which unit holds which element of a fragment is the device's secret, so a few at a time go
    /// through shared memory. From there units convert whole vectors of a row, and mind the edges.
    fn store<F: Numeric, W: Size>(
        &self,
        out: &mut Output<'_, '_, F, P::Output, W>,
        origin: Coords2d,
        #[comptime] plan: KernelPlan,
    ) {
        let ([m, n, _], [rows, columns], (span, stride)) =
            comptime!((plan.fragment, grid(plan), plan.scratch));
        let (plane, lane) = worker_and_lane(plan.team);
        let (vectors, width) = comptime!((m * span / plan.out_width, plan.out_width));
        let mut scratch =
            Shared::<[Vector<P::Accumulator, W>]>::new_slice((plan.scratch_len() / width) as usize);
        let scratch = &mut scratch[(plane * (m * stride / width)) as usize..];
        #[unroll]
        for first in (0..rows * columns).step_by((span / n) as usize) {
            #[unroll]
            for next in 0..span / n {
                let place = &mut scratch[(next * n / width) as usize..];
                cmma::store(
                    place,
                    &self.sums[(first + next) as usize],
                    stride,
                    MatrixLayout::RowMajor,
                );
            }
            sync_plane();
            let top = origin.0 + self.origin.0 + first / columns * m;
            let left = origin.1 + self.origin.1 + first % columns * n;
            #[unroll(!plan.rolled_store)]
            for round in 0..vectors.div_ceil(plan.team) {
                let vector = round * plan.team + lane;
                let (row, column) = (vector / (span / width), vector % (span / width));
                if vectors >= plan.team || vector < vectors {
                    let sums = scratch[(row * (stride / width) + column) as usize];
                    out.write((top + row, left + column * width), sums);
                }
            }
            sync_plane();
        }
    }
}
