//! The ways of multiplying a worker's tiles.

mod cmma;
mod register;

pub use cmma::CmmaTile;
pub use register::RegisterTile;

use super::stage::Stage;
use crate::{MatmulPlan, MatmulPrecision};
use cubecl_core::prelude::*;
use cubecl_std::{Coords2d, ViewMut};

/// A worker's part of the cube's sums.
#[cube]
pub trait TileMatmul<P: MatmulPrecision>: Sized {
    /// Takes its first values from `initial`.
    fn start(initial: &impl Stage<P::Accumulator>, #[comptime] plan: MatmulPlan) -> Self;

    /// Adds its part of the product of two stages, which allow reads of widths `L` and `R`.
    fn multiply<L: Size, R: Size>(
        &mut self,
        lhs: &impl Stage<P::Stage>,
        rhs: &impl Stage<P::Stage>,
        #[comptime] plan: MatmulPlan,
    );

    /// Writes its part of the cube's tile at `origin`.
    fn store<W: Size>(
        &self,
        out: &mut ViewMut<'_, Vector<P::Output, W>, Coords2d>,
        origin: Coords2d,
        #[comptime] plan: MatmulPlan,
    );
}

/// This unit's worker in the cube, and its position in that worker.
#[cube]
fn worker_and_lane(#[comptime] plan: MatmulPlan) -> (u32, u32) {
    if plan.team == 1 {
        return (UNIT_POS, 0);
    }
    let workers_in_plane = PLANE_DIM / plan.team;
    (PLANE_POS * workers_in_plane + UNIT_POS_PLANE / plan.team, UNIT_POS_PLANE % plan.team)
}
