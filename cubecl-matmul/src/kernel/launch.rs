//! Launches a plan's kernels.

use super::epilogue::epilogue_args;
use super::input::input;
use super::product::{TiledOutputLaunch, matmul, warpgroup_matmul};
use super::schedule::ScheduleLaunch;
use super::split;
use crate::epilogue::EpilogueSpec;
use crate::plan::KernelPlan;
use crate::problem::{Problem, merged_batches, row_major, whole_vectors};
use crate::{MatmulPlan, Tile};
use cubecl_core::prelude::*;
use cubecl_core::view::Coords2d;
use cubecl_core::{Error, RawTensor};

/// Queues `problem`.
pub(crate) fn launch(
    client: &Client,
    problem: &Problem<'_>,
    plan: MatmulPlan,
) -> Result<(), Error> {
    let KernelPlan { tiling, precision, .. } = plan.kernel;
    if tiling.splits == 1 {
        return multiply(client, problem, plan);
    }
    // SAFETY: the product writes every partial result before any is read.
    let mut workspace = unsafe { client.uninit::<u8>(plan.workspace_bytes() as usize)? };
    let bytes = workspace.len();
    let (elem, axes) = (precision.accumulator, row_major(&problem.out.shape()).collect());
    let binding = workspace.binding_mut().with(elem, 0, bytes / elem.size());
    let (out, epilogue) = (RawTensor { binding, axes }, EpilogueSpec::default());
    multiply(client, &Problem { out, epilogue, ..problem.clone() }, plan)?;
    split::sum(client, binding, problem, plan)
}

fn multiply(client: &Client, problem: &Problem<'_>, plan: MatmulPlan) -> Result<(), Error> {
    let (extent, plan) = (plan.extent, plan.kernel);
    let KernelPlan { tiling, precision: types, lhs, rhs, .. } = plan;
    let [m, n, k] = problem.size;
    let value = problem.epilogue.value(types);
    let tile = extent.map_or(tiling.cube, |[rows, columns]| [rows, columns, tiling.cube[2]]);
    let [rows, columns, steps] = [0, 1, 2].map(|axis| problem.size[axis].div_ceil(tile[axis]));
    let rows = rows.div_ceil(tiling.cluster);
    let too_many =
        || Error::InvalidArgument(format!("{tiling} cuts the product into too many tiles"));
    let tiles = rows.checked_mul(columns).ok_or_else(too_many)?;
    let schedule =
        ScheduleLaunch::new((rows, columns), problem.batches, steps, extent.map(Coords2d::from));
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
                plan.out_width as usize,
                input(&problem.lhs, (m, k), lhs.load_width),
                input(&problem.rhs, (k, n), rhs.load_width),
                whole_vectors(&problem.out, plan.out_width),
                schedule,
                split_stride,
                epilogue_args(problem, plan.out_width),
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
    let [left, right, mut out] = [&problem.lhs.tensor, &problem.rhs.tensor, &problem.out]
        .map(|tensor| merged_batches(tensor).expect("the plan has checked this"));
    if tiling.splits > 1 {
        out.axes[0] = (
            (tiling.splits * problem.batches) as usize,
            (problem.outputs() / u64::from(problem.batches)) as usize,
        );
    }
    let batched = (left.axes[0].0 > 1, right.axes[0].0 > 1);
    let strides = (out.axes[0].1, out.axes[1].1);
    let [lhs, rhs] = plan.tma_configs();
    let [left, right, out] = [(lhs, left), (rhs, right), (plan.out_slabs(), out)]
        .map(|(config, tensor)| config.tensor_map(tensor));
    // SAFETY: TMA keeps within each tensor, the plan has sized every stage, and the
    // epilogue tests every edge that a tile crosses.
    unsafe {
        warpgroup_matmul::launch_unchecked(
            client,
            CubeCount::new_1d(clusters * tiling.cluster),
            cube_dim,
            left.0.tiles::<_, false>(&left.1, left.2),
            right.0.tiles::<_, false>(&right.1, right.2),
            schedule,
            batched,
            TiledOutputLaunch::new(
                out.0.tiles::<_, true>(&out.1, out.2),
                (m, n),
                strides,
                epilogue_args(problem, 2),
            ),
            plan,
            value,
            types.output,
            types.stage,
            types.accumulator,
        )
    }
}
