//! The entry points, and their launches.

use super::batch::{self, Schedule, ScheduleLaunch};
use super::input::{Input, input};
use super::output::{Finisher, Output, Steps, steps};
use super::ring::{TiledOutput, TiledOutputLaunch};
use super::tile::{CmmaTile, DotTile, RegisterTile};
use super::{TilingLayout, global, ring, split};
use crate::fusion::Fusion;
use crate::plan::KernelPlan;
use crate::problem::{Problem, as_lines, row_major, whole_vectors};
use crate::{MatmulPlan, Tile};
use cubecl_core::pipeline::TensorMap;
use cubecl_core::prelude::*;
use cubecl_core::{Elem, Error};
use cubecl_std::RawTensor;

#[cube(launch_unchecked)]
fn matmul<
    F: Numeric,
    O: Numeric,
    I: Numeric,
    S: Numeric,
    A: Numeric,
    L: Size,
    R: Size,
    LR: Size,
    RR: Size,
    W: Size,
>(
    lhs: Input<I, L>,
    rhs: Input<I, R>,
    out: &mut Tensor<Vector<O, W>>,
    schedule: Schedule,
    split_stride: usize,
    steps: Steps<F, O>,
    #[comptime] plan: KernelPlan,
    #[__define(F)] _value: Elem,
    #[__define(O)] _output: Elem,
    #[__define(I)] _input: Elem,
    #[__define(S)] _stage: Elem,
    #[__define(A)] _accumulator: Elem,
) {
    if plan.team > 1 {
        assert_full_planes();
    }
    let work = schedule.work(CUBE_POS_X, CUBE_POS_Y, CUBE_POS_Z, plan);
    let [m_edge, n_edge, k_edge] = plan.ragged;
    let lhs = lhs.view(work.batch, plan.lhs.axis(), comptime!((m_edge, k_edge)));
    let rhs = rhs.view(work.batch, plan.rhs.axis(), comptime!((k_edge, n_edge)));
    let layout = batch::matrix(out, work.batch, work.split as usize * split_stride);
    let layout = layout.vectorized(1, W::value());
    let finisher = Finisher::new(&steps, work.batch, layout, plan.out_edges(), plan.biased);
    let out = &mut Output { buffer: out, finisher };
    match plan.tiling.tile {
        Tile::Cmma => global::run::<(I, S, A, O), CmmaTile<S, A>, F, L, R, LR, RR, W>(
            &lhs, &rhs, out, &work, plan,
        ),
        Tile::Dot => global::run::<(I, S, A, O), DotTile<A>, F, L, R, LR, RR, W>(
            &lhs, &rhs, out, &work, plan,
        ),
        _ => global::run::<(I, S, A, O), RegisterTile<A>, F, L, R, LR, RR, W>(
            &lhs, &rhs, out, &work, plan,
        ),
    }
}

#[cube(launch_unchecked)]
fn warpgroup_matmul<F: Numeric, O: Numeric, I: Numeric, S: Numeric, A: Numeric>(
    lhs: &TensorMap<I>,
    rhs: &TensorMap<I>,
    schedule: Schedule,
    batched: (bool, bool),
    out: &mut TiledOutput<F, O>,
    #[comptime] plan: KernelPlan,
    #[__define(F)] _value: Elem,
    #[__define(O)] _output: Elem,
    #[__define(I)] _input: Elem,
    #[__define(S)] _stage: Elem,
    #[__define(A)] _accumulator: Elem,
) {
    ring::run::<(I, S, A, O), F>(lhs, rhs, out, &schedule, batched, plan);
}

/// Queues `problem`.
pub fn launch(client: &Client, problem: &Problem<'_>, plan: MatmulPlan) -> Result<(), Error> {
    let KernelPlan { tiling, precision, .. } = plan.kernel;
    if tiling.splits == 1 {
        return multiply(client, problem, plan.kernel);
    }
    // SAFETY: the product writes every partial sum before any is read.
    let mut workspace = unsafe { client.uninit::<u8>(plan.workspace_bytes() as usize)? };
    let bytes = workspace.len();
    let (elem, axes) = (precision.accumulator, row_major(&problem.out.shape()).collect());
    let binding = workspace.binding_mut().with(elem, 0, bytes / elem.size());
    let (out, fusion) = (RawTensor { binding, axes }, Fusion::default());
    multiply(client, &Problem { out, fusion, ..problem.clone() }, plan.kernel)?;
    split::sum(client, binding, problem, plan)
}

fn multiply(client: &Client, problem: &Problem<'_>, plan: KernelPlan) -> Result<(), Error> {
    let KernelPlan { tiling, precision: types, lhs, rhs, .. } = plan;
    let [m, n, k] = problem.size;
    let (value, fused) = (problem.fusion.value(types), steps(problem, plan.out_width));
    let [rows, columns, steps] =
        [0, 1, 2].map(|axis| problem.size[axis].div_ceil(tiling.cube[axis]));
    let rows = rows.div_ceil(tiling.cluster);
    let too_many =
        || Error::InvalidArgument(format!("{tiling} cuts the product into too many tiles"));
    let tiles = rows.checked_mul(columns).ok_or_else(too_many)?;
    let schedule = ScheduleLaunch::new((rows, columns), problem.batches, steps);
    let cube_dim = CubeDim::new_1d(plan.units());
    if tiling.tile != Tile::Warpgroup {
        let split_stride = if tiling.splits > 1 { problem.outputs() as usize } else { 0 };
        // SAFETY: a tensor's elements lie within its buffer, `Problem` has checked that the shapes
        // agree, and the plan tests every coordinate that can pass an edge or lie in padding.
        return unsafe {
            matmul::launch_unchecked(
                client,
                CubeCount::new_3d(tiles, problem.batches, tiling.splits),
                cube_dim,
                lhs.load_width as usize,
                rhs.load_width as usize,
                lhs.read_width as usize,
                rhs.read_width as usize,
                plan.out_width as usize,
                input(&problem.lhs, (m, k), lhs.load_width),
                input(&problem.rhs, (k, n), rhs.load_width),
                whole_vectors(&problem.out, plan.out_width),
                schedule,
                split_stride,
                fused,
                plan,
                value,
                types.output,
                types.input,
                types.stage,
                types.accumulator,
            )
        };
    }

    let items =
        i32::try_from(u128::from(tiles) * u128::from(problem.batches) * u128::from(tiling.splits));
    let items = items.map_err(|_| too_many())? as u32;
    // The fewest clusters that take no more rounds than all would, which leaves each more cache.
    let room = client.max_active_clusters(tiling.cluster)?;
    let clusters = items.div_ceil(items.div_ceil(room));
    let layouts = [TilingLayout::of(lhs), TilingLayout::of(rhs), plan.out_slab()];
    let [left, right, mut out] =
        [(&problem.lhs.tensor, 0), (&problem.rhs.tensor, 1), (&problem.out, 2)].map(
            |(tensor, at)| {
                as_lines(tensor, layouts[at].col_major).expect("the plan has checked this")
            },
        );
    if tiling.splits > 1 {
        out.axes[0] = (
            (tiling.splits * problem.batches) as usize,
            (problem.outputs() / u64::from(problem.batches)) as usize,
        );
    }
    let batched = (left.axes[0].0 > 1, right.axes[0].0 > 1);
    let strides = (out.axes[0].1, out.axes[1].1);
    let out = out.tiles::<_, true>(&layouts[2].tile(1), layouts[2].swizzle);
    // SAFETY: the copy engine keeps within each tensor, the plan has sized every stage, and the
    // fused steps test every edge that a tile crosses.
    unsafe {
        warpgroup_matmul::launch_unchecked(
            client,
            CubeCount::new_1d(clusters * tiling.cluster),
            cube_dim,
            left.tiles::<_, false>(&layouts[0].tile(1), layouts[0].swizzle),
            right.tiles::<_, false>(&layouts[1].tile(tiling.cluster), layouts[1].swizzle),
            schedule,
            batched,
            TiledOutputLaunch::new(out, (m, n), strides, fused),
            plan,
            value,
            types.output,
            types.input,
            types.stage,
            types.accumulator,
        )
    }
}
