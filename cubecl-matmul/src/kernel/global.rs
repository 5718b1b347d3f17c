//! The loop along k.

use super::batch::Work;
use super::loader::{AsyncLoader, Asynchronous, CopyMechanism, Immediate, SyncLoader};
use super::output::Output;
use super::stage::{DirectStage, FilledStage, Stage};
use super::tile::TileMatmul;
use crate::MatmulPrecision;
use crate::plan::{KernelPlan, Operand};
use crate::tiling::{Loading, Strategy};
use cubecl_core::prelude::*;
use cubecl_std::{Coords2d, View};

/// An operand, in vectors of `N`.
type Input<'a, P, N> = View<'a, Vector<<P as MatmulPrecision>::Input, N>, Coords2d>;

/// Computes `work`. Tiles read their stages in vectors of `LR` and `RR`.
#[cube]
pub fn run<
    P: MatmulPrecision,
    T: TileMatmul<P>,
    F: Numeric,
    L: Size,
    R: Size,
    LR: Size,
    RR: Size,
    W: Size,
>(
    lhs: &Input<'_, P, L>,
    rhs: &Input<'_, P, R>,
    out: &mut Output<'_, '_, F, P::Output, W>,
    work: &Work,
    #[comptime] plan: KernelPlan,
) {
    let mut sums = if !plan.biased {
        T::start(&FilledStage::new(P::Accumulator::from_int(0)), plan)
    } else if plan.bias_len > 0 {
        let mut memory = Shared::<[P::Accumulator]>::new_slice(plan.bias_len as usize);
        T::start(&out.finisher.bias(work.origin).share(&mut memory, plan), plan)
    } else {
        T::start(&out.finisher.bias(work.origin), plan)
    };
    match plan.tiling.loading {
        Loading::Async(strategy) if plan.precision.input == plan.precision.stage.storage() => {
            pipelined::<P, T, Asynchronous, L, R, LR, RR>(
                &mut sums, lhs, rhs, work, strategy, plan,
            );
        }
        Loading::Async(strategy) => {
            pipelined::<P, T, Immediate, L, R, LR, RR>(&mut sums, lhs, rhs, work, strategy, plan);
        }
        Loading::Sync => double_buffered::<P, T, L, R, LR, RR>(&mut sums, lhs, rhs, work, plan),
        _ => {
            for step in 0..work.steps {
                let start = work.start + step * plan.tiling.cube[2];
                let lhs = DirectStage::new(lhs, (work.origin.0, start));
                let rhs = DirectStage::new(rhs, (start, work.origin.1));
                multiply::<P, T, LR, RR>(&mut sums, &lhs, &rhs, plan);
            }
        }
    }
    sums.store(out, work.origin, plan);
}

#[cube]
fn multiply<P: MatmulPrecision, T: TileMatmul<P>, L: Size, R: Size>(
    sums: &mut T,
    lhs: &impl Stage<P::Stage>,
    rhs: &impl Stage<P::Stage>,
    #[comptime] plan: KernelPlan,
) {
    #[unroll]
    for piece in 0..plan.pieces() {
        sums.read::<L, R>(lhs, rhs, piece, plan);
        sums.accumulate(piece, plan);
    }
}

/// Loads each step into registers while the one before multiplies.
#[cube]
fn double_buffered<P: MatmulPrecision, T: TileMatmul<P>, L: Size, R: Size, LR: Size, RR: Size>(
    sums: &mut T,
    lhs: &Input<'_, P, L>,
    rhs: &Input<'_, P, R>,
    work: &Work,
    #[comptime] plan: KernelPlan,
) {
    let mut left = SyncLoader::<P::Input, P::Stage, L>::new(plan.lhs);
    let mut right = SyncLoader::<P::Input, P::Stage, R>::new(plan.rhs);
    if work.steps > 0 {
        left.fetch(lhs, (work.origin.0, work.start));
        right.fetch(rhs, (work.start, work.origin.1));
    }
    // One barrier a step is enough: a stage is refilled two steps after it was, and every unit has
    // finished reading it by the barrier in between.
    for step in 0..work.steps {
        left.fill_stage(step % 2);
        right.fill_stage(step % 2);
        sync_cube();
        if step + 1 < work.steps {
            let start = work.start + (step + 1) * plan.tiling.cube[2];
            left.fetch(lhs, (work.origin.0, start));
            right.fetch(rhs, (start, work.origin.1));
        }
        multiply::<P, T, LR, RR>(sums, &left.stage(step % 2), &right.stage(step % 2), plan);
    }
}

/// Keeps all but one of a ring's stages filling, and reads each piece while the one before
/// multiplies. Stages past the end fill with zeros, so that the loop has no branch.
#[cube]
fn pipelined<
    P: MatmulPrecision,
    T: TileMatmul<P>,
    C: CopyMechanism,
    L: Size,
    R: Size,
    LR: Size,
    RR: Size,
>(
    sums: &mut T,
    lhs: &Input<'_, P, L>,
    rhs: &Input<'_, P, R>,
    work: &Work,
    #[comptime] strategy: Strategy,
    #[comptime] plan: KernelPlan,
) {
    let (stages, pieces) = comptime!((plan.tiling.stages, plan.pieces()));
    let mut left = AsyncLoader::<P, L, C, Operand, Strategy>::new(
        lhs,
        (work.origin.0, work.start),
        plan.lhs,
        strategy,
    );
    let mut right = AsyncLoader::<P, R, C, Operand, Strategy>::new(
        rhs,
        (work.start, work.origin.1),
        plan.rhs,
        strategy,
    );
    #[unroll]
    for stage in 0..stages - 1 {
        left.fill_stage(stage, stage < work.steps);
        right.fill_stage(stage, stage < work.steps);
        left.advance_view();
        right.advance_view();
        C::commit();
    }
    C::wait(stages - 2);
    sync_cube();
    let (mut reading, mut filling) = (0, stages - 1);
    sums.read::<LR, RR>(&left.stage(reading), &right.stage(reading), 0, plan);
    for step in 0..work.steps {
        #[unroll]
        for piece in 0..pieces {
            if piece == pieces - 1 {
                C::wait(stages - 2);
                sync_cube();
                (reading, filling) = (select(reading == stages - 1, 0, reading + 1), reading);
            }
            sums.read::<LR, RR>(
                &left.stage(reading),
                &right.stage(reading),
                (piece + 1) % pieces,
                plan,
            );
            if piece == 0 {
                // Every unit read its last of this stage before the latest barrier.
                left.fill_stage(filling, step + (stages - 1) < work.steps);
                right.fill_stage(filling, step + (stages - 1) < work.steps);
                left.advance_view();
                right.advance_view();
                C::commit();
            }
            sums.accumulate(piece, plan);
        }
    }
    C::wait(0);
}
