//! The loop along k.

use super::loader::Loader;
use super::stage::{DirectStage, FilledStage};
use super::tile::TileMatmul;
use crate::{MatmulPlan, MatmulPrecision};
use cubecl_core::prelude::*;
use cubecl_std::{Coords2d, View, ViewMut};

/// Computes the tile of `out` at `origin`. Tiles read their stages in vectors of `LR` and `RR`.
#[cube]
pub fn run<P: MatmulPrecision, T: TileMatmul<P>, L: Size, R: Size, LR: Size, RR: Size, W: Size>(
    lhs: &View<'_, Vector<P::Input, L>, Coords2d>,
    rhs: &View<'_, Vector<P::Input, R>, Coords2d>,
    out: &mut ViewMut<'_, Vector<P::Output, W>, Coords2d>,
    origin: Coords2d,
    #[comptime] plan: MatmulPlan,
) {
    let depth = plan.tiling.cube[2];
    let steps = lhs.shape().1.div_ceil(depth);
    let mut sums = T::start(&FilledStage::new(P::Accumulator::from_int(0)), plan);
    if plan.tiling.staged {
        let mut lhs_loader = Loader::<P::Input, P::Stage, L>::new(plan.lhs, plan);
        let mut rhs_loader = Loader::<P::Input, P::Stage, R>::new(plan.rhs, plan);
        if steps > 0 {
            lhs_loader.fetch(lhs, (origin.0, 0));
            rhs_loader.fetch(rhs, (0, origin.1));
        }
        // One barrier a step is enough: a stage is refilled two steps after it was, and every unit
        // has finished reading it by the barrier in between.
        for step in 0..steps {
            lhs_loader.fill_stage(step % 2);
            rhs_loader.fill_stage(step % 2);
            sync_cube();
            // These loads are in flight while the tiles multiply.
            if step + 1 < steps {
                lhs_loader.fetch(lhs, (origin.0, (step + 1) * depth));
                rhs_loader.fetch(rhs, ((step + 1) * depth, origin.1));
            }
            sums.multiply::<LR, RR>(&lhs_loader.stage(step % 2), &rhs_loader.stage(step % 2), plan);
        }
    } else {
        for step in 0..steps {
            let lhs = DirectStage::new(lhs, (origin.0, step * depth));
            let rhs = DirectStage::new(rhs, (step * depth, origin.1));
            sums.multiply::<LR, RR>(&lhs, &rhs, plan);
        }
    }
    sums.store(out, origin, plan);
}
