//! The kernel in which a cube computes one tile, which its units load.

use super::decode;
use super::dot::DotTile;
use super::epilogue::{EpilogueArgs, FusedEpilogue, Output, epilogue_args};
use super::input::{Input, RightInput, input, right_input};
use super::panel::PanelTile;
use super::scales::{MatrixScales, ScaleArgs, ScaledStage, promote, scale_args, scale_result};
use super::schedule::{self, Schedule, ScheduleLaunch, Work};
use super::staging::StagingLoader;
use crate::plan::KernelPlan;
use crate::problem::{Problem, whole_vectors};
use crate::tiling::Loading;
use crate::{MatmulPlan, Tile};
use cubecl_core::prelude::*;
use cubecl_core::view::Coords2d;
use cubecl_core::{Elem, Error};
use cubecl_quant::DecodedStage;
use cubecl_tile::{Accumulator, DirectLoader, FilledStage, Loader, Mma, Pipeline, ViewStage};

/// The product of one `work`, on top of any bias.
#[cube]
fn accumulate<S: Numeric, A: Numeric, F: Numeric, O: Numeric>(
    pipeline: &mut Pipeline<(impl Loader<Element = S>, impl Loader<Element = S>)>,
    scales: &(MatrixScales, MatrixScales),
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
    match comptime!(plan.promotes()) {
        true => promote::<S, A>(&mut accumulator, pipeline, scales, work, plan),
        false => pipeline.mainloop(work.steps, &mut Mma::<S, A>::new(&mut accumulator)),
    }
    scale_result(&mut accumulator, scales, work, plan);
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
    scales: &(MatrixScales, MatrixScales),
    out: &mut Output<'_, '_, F, O, W>,
    work: &Work,
    #[comptime] plan: KernelPlan,
) {
    let accumulator =
        accumulate::<S, A, F, O>(&mut Pipeline::new((lhs, rhs)), scales, &out.epilogue, work, plan);
    store(&accumulator, out, work.origin, plan);
}

#[cube(launch_unchecked)]
fn matmul<
    F: Numeric,
    O: Numeric,
    I: Numeric,
    J: Numeric,
    S: Numeric,
    A: Numeric,
    L: Size,
    R: Size,
    W: Size,
>(
    lhs: Input<I, L>,
    rhs: RightInput<J, R>,
    scales: ScaleArgs,
    out: &mut Tensor<Vector<O, W>>,
    schedule: Schedule,
    split_stride: usize,
    epilogue: EpilogueArgs<F, O>,
    #[comptime] plan: KernelPlan,
    #[define(F)] _value: Elem,
    #[define(O)] _output: Elem,
    #[define(I)] _left: Elem,
    #[define(J)] _right: Elem,
    #[define(S)] _stage: Elem,
    #[define(A)] _accumulator: Elem,
) {
    let work = schedule.work(CUBE_POS_X, CUBE_POS_Y, CUBE_POS_Z, plan.tiling);
    let (offset, unchecked) = (work.split as usize * split_stride, comptime!(plan.lhs.feeds_wgmma));
    let layout = schedule::matrix_with(out, work.batch, offset, unchecked);
    let layout = layout.vectorized(1, W::value());
    let epilogue = FusedEpilogue::new(&epilogue, work.batch, layout, plan.out_edges(), plan.biased);
    let out = &mut Output { buffer: out, epilogue };
    multiply_tile::<F, O, I, J, S, A, L, R, W>(
        (&lhs, work.batch),
        &rhs,
        &scales,
        out,
        &work,
        schedule.extent,
        plan,
    );
}

/// Computes one `work` by the plan's loaders and tile, from one `batch` of the left operand. A `panel` tile has an
/// `extent`.
#[cube]
pub(super) fn multiply_tile<
    F: Numeric,
    O: Numeric,
    I: Numeric,
    J: Numeric,
    S: Numeric,
    A: Numeric,
    L: Size,
    R: Size,
    W: Size,
>(
    (lhs, batch): (&Input<I, L>, u32),
    rhs: &RightInput<J, R>,
    scales: &ScaleArgs,
    out: &mut Output<'_, '_, F, O, W>,
    work: &Work,
    extent: Option<Coords2d>,
    #[comptime] plan: KernelPlan,
) {
    let ([m_edge, n_edge, k_edge], tile) = (plan.ragged, plan.tiling.tile);
    let (lhs_at, rhs_at) = ((work.origin.0, work.start), (work.start, work.origin.1));
    let tests_edges = comptime!(tile != Tile::Dot || plan.rhs.format.is_none());
    let lhs = &lhs.view(batch, plan.lhs, comptime!((m_edge && tests_edges, k_edge && tests_edges)));
    let scales = &scales.of((batch, work.batch), plan);
    let left = |term: u32| {
        let origin = (work.origin.0, term);
        let stage = ViewStage::<I, L, S>::new(lhs, origin, plan.lhs.axis());
        ScaledStage { stage, scales: scales.0.clone(), origin }
    };
    if let Some(weights) = &rhs.weights {
        let (matrices, columns, terms) = weights.shape();
        let matrix = work.batch % matrices.max(1);
        if tile == Tile::Dot {
            decode::multiply(lhs, weights, matrix, out, work, plan);
        } else if tile == Tile::Panel {
            // This shows a SIMD plane that its columns are in one panel of the weights.
            let first = work.origin.1 / plan.team * plan.team;
            let right = |term: u32| DecodedStage::<A>::new(weights, matrix, (term, first));
            let size = (lhs.shape().0, columns, terms);
            PanelTile::<A>::product(left, right, size, extent.unwrap(), work, plan)
                .store(out, work.origin);
        } else {
            let lhs = StagingLoader::<I, L, S>::new(lhs, lhs_at, plan.lhs);
            let rhs = StagingLoader::<J, R, S>::decoding(weights, matrix, rhs_at, plan.rhs);
            compute::<S, A, F, O, W>(lhs, rhs, scales, out, work, plan);
        }
        return;
    }
    let rhs = &rhs.plain.as_ref().unwrap().view(work.batch, plan.rhs, comptime!((k_edge, n_edge)));
    let right = |term: u32| {
        let origin = (term, work.origin.1);
        let stage = ViewStage::<J, R, S>::new(rhs, origin, plan.rhs.axis());
        ScaledStage { stage, scales: scales.1.clone(), origin }
    };
    if plan.tiling.loading != Loading::Direct {
        let lhs = StagingLoader::<I, L, S>::new(lhs, lhs_at, plan.lhs);
        let rhs = StagingLoader::<J, R, S>::new(rhs, rhs_at, plan.rhs);
        compute::<S, A, F, O, W>(lhs, rhs, scales, out, work, plan);
    } else if tile == Tile::Panel {
        let size = (lhs.shape().0, rhs.shape().1, lhs.shape().1);
        PanelTile::<A>::product(left, right, size, extent.unwrap(), work, plan)
            .store(out, work.origin);
    } else if tile == Tile::Dot {
        let mut tile = match plan.biased {
            true => DotTile::<A>::new(&out.epilogue.bias(work.origin), plan),
            false => DotTile::<A>::new(&FilledStage::new(A::from_int(0)), plan),
        };
        for step in 0..work.steps {
            let term = work.start + step * plan.tiling.cube[2];
            tile.add(&left(term), &right(term));
        }
        tile.store(out, work.origin);
    } else {
        let lhs = DirectLoader::<I, L, S>::new(lhs, lhs_at, plan.lhs.config());
        let rhs = DirectLoader::<J, R, S>::new(rhs, rhs_at, plan.rhs.config());
        compute::<S, A, F, O, W>(lhs, rhs, scales, out, work, plan);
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
            right_input(&problem.rhs, (k, n), rhs.load_width),
            scale_args(problem),
            whole_vectors(&problem.out, plan.out_width),
            ScheduleLaunch::new((rows, columns), steps, extent.map(Coords2d::from)),
            schedule::split_stride(problem, tiling),
            epilogue_args(problem, plan.out_width),
            plan,
            problem.epilogue.value(types),
            types.output,
            lhs.input,
            rhs.input,
            types.stage,
            types.accumulator,
        )
    }
}
