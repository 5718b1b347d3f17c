//! The kernel in which a cube computes one tile, which its units load.

use super::dot::DotTile;
use super::epilogue::{EpilogueArgs, FusedEpilogue, Output, epilogue_args};
use super::input::{Input, input};
use super::panel::PanelTile;
use super::schedule::{self, Schedule, ScheduleLaunch, Work};
use crate::plan::KernelPlan;
use crate::problem::{Problem, whole_vectors};
use crate::tiling::Loading;
use crate::{MatmulPlan, Tile};
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords2d, View};
use cubecl_core::{Elem, Error};
use cubecl_tile::{
    Accumulator, AsyncLoader, Asynchronous, DirectLoader, FilledStage, Immediate, Loader, Mma,
    Pipeline, Strategy, SyncLoader,
};

/// The product of one `work`, on top of any bias.
#[cube]
fn accumulate<S: Numeric, A: Numeric, F: Numeric, O: Numeric>(
    pipeline: &mut Pipeline<(impl Loader<Element = S>, impl Loader<Element = S>)>,
    epilogue: &FusedEpilogue<'_, F, O>,
    work: &Work,
    #[comptime] plan: KernelPlan,
) -> Accumulator<A> {
    let mut accumulator = if !plan.biased {
        Accumulator::filled(plan.mma(), A::from_int(0))
    } else if plan.bias_len > 0 {
        let mut memory = Shared::<[A]>::new_slice(plan.bias_len as usize);
        Accumulator::new(plan.mma(), &epilogue.bias(work.origin).share(&mut memory, plan))
    } else {
        Accumulator::new(plan.mma(), &epilogue.bias(work.origin))
    };
    pipeline.mainloop(work.steps, &mut Mma::<S, A>::new(&mut accumulator));
    accumulator
}

/// Has units store the tile at `origin`.
#[cube]
pub(super) fn store<A: Numeric, F: Numeric, O: Numeric, W: Size>(
    accumulator: &Accumulator<A>,
    out: &mut Output<'_, '_, F, O, W>,
    (top, left): Coords2d,
    #[comptime] plan: KernelPlan,
) {
    accumulator.for_each_vector::<W>(plan.epilogue_tile, |values, (row, column)| {
        out.write((top + row, left + column), values);
    });
}

/// Computes one `work` from these loaders, and has units store it.
#[cube]
fn compute<S: Numeric, A: Numeric, F: Numeric, O: Numeric, W: Size>(
    lhs: impl Loader<Element = S>,
    rhs: impl Loader<Element = S>,
    out: &mut Output<'_, '_, F, O, W>,
    work: &Work,
    #[comptime] plan: KernelPlan,
) {
    let accumulator =
        accumulate::<S, A, F, O>(&mut Pipeline::new((lhs, rhs)), &out.epilogue, work, plan);
    store(&accumulator, out, work.origin, plan);
}

#[cube(launch_unchecked)]
fn matmul<F: Numeric, O: Numeric, I: Numeric, S: Numeric, A: Numeric, L: Size, R: Size, W: Size>(
    lhs: Input<I, L>,
    rhs: Input<I, R>,
    out: &mut Tensor<Vector<O, W>>,
    schedule: Schedule,
    split_stride: usize,
    epilogue: EpilogueArgs<F, O>,
    #[comptime] plan: KernelPlan,
    #[define(F)] _value: Elem,
    #[define(O)] _output: Elem,
    #[define(I)] _input: Elem,
    #[define(S)] _stage: Elem,
    #[define(A)] _accumulator: Elem,
) {
    let work = schedule.work(CUBE_POS_X, CUBE_POS_Y, CUBE_POS_Z, plan.tiling);
    let [m_edge, n_edge, k_edge] = plan.ragged;
    let lhs = lhs.view(work.batch, plan.lhs, comptime!((m_edge, k_edge)));
    let rhs = rhs.view(work.batch, plan.rhs, comptime!((k_edge, n_edge)));
    let (offset, unchecked) = (work.split as usize * split_stride, comptime!(plan.lhs.feeds_wgmma));
    let layout = schedule::matrix_with(out, work.batch, offset, unchecked);
    let layout = layout.vectorized(1, W::value());
    let epilogue = FusedEpilogue::new(&epilogue, work.batch, layout, plan.out_edges(), plan.biased);
    let out = &mut Output { buffer: out, epilogue };
    multiply_tile::<F, O, I, S, A, L, R, W>(&lhs, &rhs, out, &work, schedule.extent, plan);
}

/// Computes one `work` by the plan's loaders and tile. A `panel` tile has an `extent`.
#[cube]
pub(super) fn multiply_tile<
    F: Numeric,
    O: Numeric,
    I: Numeric,
    S: Numeric,
    A: Numeric,
    L: Size,
    R: Size,
    W: Size,
>(
    lhs: &View<'_, Vector<I, L>, Coords2d>,
    rhs: &View<'_, Vector<I, R>, Coords2d>,
    out: &mut Output<'_, '_, F, O, W>,
    work: &Work,
    extent: Option<Coords2d>,
    #[comptime] plan: KernelPlan,
) {
    let (left, right) = comptime!((plan.lhs.config(), plan.rhs.config()));
    let (lhs_at, rhs_at) = ((work.origin.0, work.start), (work.start, work.origin.1));
    match plan.tiling.loading {
        Loading::Async(how) if plan.precision.input == plan.precision.stage.storage() => {
            let lhs = AsyncLoader::<I, L, S, Asynchronous>::with_strategy::<Strategy>(
                lhs, lhs_at, left, how,
            );
            let rhs = AsyncLoader::<I, R, S, Asynchronous>::with_strategy::<Strategy>(
                rhs, rhs_at, right, how,
            );
            compute::<S, A, F, O, W>(lhs, rhs, out, work, plan);
        }
        Loading::Async(how) => {
            let lhs = AsyncLoader::<I, L, S, Immediate>::with_strategy::<Strategy>(
                lhs, lhs_at, left, how,
            );
            let rhs = AsyncLoader::<I, R, S, Immediate>::with_strategy::<Strategy>(
                rhs, rhs_at, right, how,
            );
            compute::<S, A, F, O, W>(lhs, rhs, out, work, plan);
        }
        Loading::Sync => {
            let (lhs, rhs) =
                (SyncLoader::new(lhs, lhs_at, left), SyncLoader::new(rhs, rhs_at, right));
            compute::<S, A, F, O, W>(lhs, rhs, out, work, plan);
        }
        _ => {
            let ((rows, terms), (_, columns)) = (lhs.shape(), rhs.shape());
            let lhs = DirectLoader::<I, L, S>::new(lhs, lhs_at, left);
            let rhs = DirectLoader::<I, R, S>::new(rhs, rhs_at, right);
            if plan.tiling.tile == Tile::Panel {
                let (m, n) = extent.unwrap();
                let extent = (m.min(rows - work.origin.0), n.min(columns - work.origin.1));
                let mut tile = PanelTile::<A>::new(extent, terms - work.start, plan);
                Pipeline::new((lhs, rhs)).mainloop(work.steps, &mut tile);
                return tile.store(out, work.origin);
            } else if plan.tiling.tile != Tile::Dot {
                return compute::<S, A, F, O, W>(lhs, rhs, out, work, plan);
            }
            let mut tile = match plan.biased {
                true => DotTile::<A>::new(&out.epilogue.bias(work.origin), plan),
                false => DotTile::<A>::new(&FilledStage::new(A::from_int(0)), plan),
            };
            Pipeline::new((lhs, rhs)).mainloop(work.steps, &mut tile);
            tile.store(out, work.origin);
        }
    }
}

/// Queues the product, or each split's.
pub(crate) fn multiply(
    client: &Client,
    problem: &Problem<'_>,
    plan: MatmulPlan,
) -> Result<(), Error> {
    let (extent, plan) = (plan.extent, plan.kernel);
    let KernelPlan { tiling, precision: types, lhs, rhs, .. } = plan;
    let [m, n, k] = problem.size;
    let tile = extent.map_or(tiling.cube, |[rows, columns]| [rows, columns, tiling.cube[2]]);
    let [rows, columns, steps] = [0, 1, 2].map(|axis| problem.size[axis].div_ceil(tile[axis]));
    let tiles = rows.checked_mul(columns).ok_or_else(|| {
        Error::InvalidArgument(format!("{tiling} cuts the product into too many tiles"))
    })?;
    // SAFETY: a tensor's elements lie within its buffer, `Problem` has checked that the shapes
    // agree, and the plan tests every coordinate that can pass an edge or lie in padding.
    unsafe {
        matmul::launch_unchecked(
            client,
            CubeCount::new_3d(tiles, problem.batches, tiling.splits),
            CubeDim::new_1d(plan.units()),
            lhs.load_width as usize,
            rhs.load_width as usize,
            plan.out_width as usize,
            input(&problem.lhs, (m, k), lhs.load_width),
            input(&problem.rhs, (k, n), rhs.load_width),
            whole_vectors(&problem.out, plan.out_width),
            ScheduleLaunch::new((rows, columns), steps, extent.map(Coords2d::from)),
            schedule::split_stride(problem, tiling),
            epilogue_args(problem, plan.out_width),
            plan,
            problem.epilogue.value(types),
            types.output,
            types.input,
            types.stage,
            types.accumulator,
        )
    }
}
