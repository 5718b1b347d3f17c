//! The ways of multiplying a worker's tiles.

mod cmma;
mod dot;
mod register;
mod warpgroup;

pub use cmma::CmmaTile;
pub use dot::DotTile;
pub use register::RegisterTile;
pub use warpgroup::WarpgroupTile;

use super::output::Output;
use super::stage::{Stage, TileKind};
use crate::MatmulPrecision;
use crate::plan::KernelPlan;
use cubecl_core::prelude::*;
use cubecl_std::Coords2d;

/// A worker's part of the cube's sums, and its operands for two pieces of a step along k.
#[cube]
pub trait TileMatmul<P: MatmulPrecision>: Sized {
    /// Takes its first values from `initial`.
    fn start(initial: &impl Stage<P::Accumulator>, #[comptime] plan: KernelPlan) -> Self;

    /// Reads a `piece` of two stages, which allow vectors of `L` and `R`. It replaces the one before
    /// last, so one piece can be read while another multiplies.
    fn read<L: Size, R: Size>(
        &mut self,
        lhs: &impl Stage<P::Stage>,
        rhs: &impl Stage<P::Stage>,
        #[comptime] piece: u32,
        #[comptime] plan: KernelPlan,
    );

    /// Adds the product of a `piece` that has been read.
    fn accumulate(&mut self, #[comptime] piece: u32, #[comptime] plan: KernelPlan);

    /// Writes its part of the cube's tile at `origin`.
    fn store<F: Numeric, W: Size>(
        &self,
        out: &mut Output<'_, '_, F, P::Output, W>,
        origin: Coords2d,
        #[comptime] plan: KernelPlan,
    );
}

/// This unit's worker in the cube, and its position in that worker, which is a `team` of units.
#[cube]
pub fn worker_and_lane(#[comptime] team: u32) -> (u32, u32) {
    if team == 1 {
        return (UNIT_POS, 0);
    }
    (PLANE_POS * (PLANE_DIM / team) + UNIT_POS_PLANE / team, UNIT_POS_PLANE % team)
}

/// Where a unit's `index`th row or column is from its first, when `units` take turns at `run`
/// adjacent ones, so that neighbours read and write neighbouring memory.
#[cube]
fn dealt(index: u32, #[comptime] dealing: (u32, u32)) -> u32 {
    let (run, units) = dealing;
    index / run * run * units + index % run
}

/// Reads a unit's `depth` by `columns` of the right operand, row by row. Its rows and its columns
/// are each [`dealt`] by a run and a number of units.
#[cube]
fn read_rhs<E: Numeric, A: Numeric, N: Size>(
    tile: &impl TileKind<E>,
    piece: &mut [A],
    #[comptime] dealing: [(u32, u32); 2],
    #[comptime] plan: KernelPlan,
) {
    let ([_, columns, depth], width) = comptime!((plan.fragment, plan.rhs.read_width));
    let (down, across) = comptime!(if plan.rhs.col_major { (width, 1) } else { (1, width) });
    #[unroll]
    for row in (0..depth).step_by(down as usize) {
        #[unroll]
        for column in (0..columns).step_by(across as usize) {
            let pos = comptime!((dealt(row, dealing[0]), dealt(column, dealing[1])));
            let vector = tile.read::<N>(pos);
            #[unroll]
            for lane in 0..width {
                let index = (row + lane % down) * columns + column + lane % across;
                piece[index as usize] = A::cast_from(vector.extract(lane as usize));
            }
        }
    }
}

/// Writes the `sums` that a unit holds, row by row from `first`. Its columns are [`dealt`].
#[cube]
fn store_own<A: Numeric, F: Numeric, O: Numeric, W: Size>(
    sums: &[A],
    out: &mut Output<'_, '_, F, O, W>,
    first: Coords2d,
    #[comptime] dealing: (u32, u32),
    #[comptime] plan: KernelPlan,
) {
    let ([rows, columns, _], width) = comptime!((plan.fragment, plan.out_width));
    // A rolled loop's indices would keep the sums themselves out of registers.
    let mut copy = Array::<Vector<A, W>>::new((rows * columns / width) as usize);
    #[unroll]
    for index in 0..copy.len() {
        copy[index] = sums.with_vector_size::<W>()[index];
    }
    #[unroll(!plan.rolled_store)]
    for index in 0..rows * columns / width {
        let (row, column) = (index * width / columns, dealt(index * width % columns, dealing));
        out.write((first.0 + row, first.1 + column), copy[index as usize]);
    }
}
