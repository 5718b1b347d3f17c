//! The kernels of a grouped product. One launch turns the groups into a [`table`] of tiles, and the next
//! multiplies those as a plain product does.
//!
//! A tile starts at any row. Where its group ends within it, it multiplies the next group's rows too, and
//! does not store them.

mod table;

use super::epilogue::{EpilogueArgs, FusedEpilogue, Output, epilogue_args};
use super::input::{Input, RightInput, input, right_input};
use super::persistent::replace;
use super::product::multiply_tile;
use super::scales::{ScaleArgs, scale_args};
use super::schedule::Work;
use crate::MatmulPlan;
use crate::grouped::GroupedProblem;
use crate::plan::KernelPlan;
use crate::problem::{Problem, merged_batches, whole_vectors};
use crate::tiling::Loading;
use cubecl_core::pipeline::TensorMap;
use cubecl_core::prelude::*;
use cubecl_core::view::StridedLayout;
use cubecl_core::{Elem, Error};
use cubecl_tile::{Accumulator, EpilogueTile, Pipeline, TmaLoader, TmaStorer};
use table::{GroupTile, Table, TableLaunch};

#[cube]
impl GroupTile {
    fn work(&self, steps: u32) -> Work {
        Work { batch: self.group, split: 0, origin: self.origin, start: 0, steps }
    }

    /// The result, down to this tile's last row.
    fn result<T: CubePrimitive>(&self, out: &Tensor<T>) -> StridedLayout {
        StridedLayout::new(0, (self.end, out.shape(2) as u32), (out.stride(1), out.stride(2)))
    }
}

/// A cube computes one tile, which its units load. There are cubes for the most tiles that groups can have.
#[cube(launch_unchecked)]
fn grouped_matmul<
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
    table: Table,
    steps: u32,
    width: u32,
    epilogue: EpilogueArgs<F, O>,
    #[comptime] plan: KernelPlan,
    #[define(F)] _value: Elem,
    #[define(O)] _output: Elem,
    #[define(I)] _left: Elem,
    #[define(J)] _right: Elem,
    #[define(S)] _stage: Elem,
    #[define(A)] _accumulator: Elem,
) {
    let tile = table.tile(CUBE_POS_X);
    if tile.end <= tile.origin.0 {
        terminate!();
    }
    let layout = tile.result(out).vectorized(1, W::value());
    let epilogue = FusedEpilogue::new(&epilogue, tile.group, layout, plan.out_edges(), plan.biased);
    let (out, extent) = (&mut Output { buffer: out, epilogue }, (tile.end - tile.origin.0, width));
    multiply_tile::<F, O, I, J, S, A, L, R, W>(
        (&lhs, 0),
        &rhs,
        &scales,
        out,
        &tile.work(steps),
        Some(extent),
        plan,
    );
}

/// A persistent cube computes many tiles, which TMA loads. If the right operand is not `batched`, every
/// group has the same matrix.
#[cube(launch_unchecked)]
fn grouped_warpgroup_matmul<F: Numeric, O: Numeric, S: Numeric, A: Numeric>(
    lhs: &TensorMap<S>,
    rhs: &TensorMap<S>,
    scales: ScaleArgs,
    out: &mut TensorMap<O>,
    table: Table,
    steps: u32,
    batched: bool,
    epilogue: EpilogueArgs<F, O>,
    #[comptime] plan: KernelPlan,
    #[define(F)] _value: Elem,
    #[define(O)] _output: Elem,
    #[define(S)] _stage: Elem,
    #[define(A)] _accumulator: Elem,
) {
    let [left, right] = plan.tma_configs();
    let loaders = (TmaLoader::new(lhs, (0, 0), left), TmaLoader::new(rhs, (0, 0), right));
    let mut pipeline =
        Pipeline::specialized_with(loaders, plan.mma(), plan.consumer_registers(), |producer| {
            table.for_each_tile(|tile| {
                let (lhs, rhs) = producer.loaders();
                lhs.seek(0, (tile.origin.0, 0));
                rhs.seek(select(batched, tile.group, 0), (0, tile.origin.1));
                producer.load(steps);
            });
        });
    let mut storer = TmaStorer::<O>::with_slabs(plan.mma(), plan.slabs);
    let mut accumulator = Accumulator::filled(plan.mma(), A::from_int(0));
    table.for_each_tile(|tile| {
        if !pipeline.takes_turn(steps) {
            return;
        }
        let (layout, (top, left)) = (tile.result(out.as_tensor()).vectorized(1, 2), tile.origin);
        let epilogue =
            FusedEpilogue::new(&epilogue, tile.group, layout, plan.out_edges(), plan.biased);
        replace(
            &mut accumulator,
            &mut pipeline,
            &scales.of((0, tile.group), plan),
            &epilogue,
            &tile.work(steps.max(1)),
            plan,
        );
        // TMA would store the next group's rows too.
        if tile.end - top == plan.tiling.cube[0] {
            storer.store_with(&accumulator, out, 0, tile.origin, |map, pair, pos| {
                epilogue.apply(map.as_slice().with_vector_size::<Const<2>>(), pos, pair)
            });
        } else {
            let buffer = out.as_tensor_mut().with_vector_size_mut::<Const<2>>();
            let (mut out, direct) =
                (Output { buffer, epilogue }, comptime!(EpilogueTile::default()));
            accumulator.for_each_vector::<Const<2>>(direct, |pair, (row, column)| {
                out.write((top + row, left + column), pair);
            });
        }
    });
    storer.finish();
}

/// Queues `problem`.
pub(crate) fn launch(
    client: &Client,
    problem: &GroupedProblem<'_>,
    plan: MatmulPlan,
) -> Result<(), Error> {
    let (product, tiling) = (&problem.product, plan.tiling());
    let [height, width] = plan.extent.unwrap_or([tiling.cube[0], tiling.cube[1]]);
    let (len, across) = (table::len(problem, height), product.size[1].div_ceil(width));
    let tiles =
        len.checked_mul(across).filter(|&tiles| tiles <= i32::MAX as u32).ok_or_else(|| {
            Error::InvalidArgument(format!("{tiling} cuts the product into too many tiles"))
        })?;
    // SAFETY: the first launch writes every entry, and the second is sound for any.
    let mut entries = unsafe { client.uninit::<u32>(4 * len as usize)? };
    table::fill(client, problem, entries.binding_mut(), height)?;
    if tiles == 0 || product.batches == 0 {
        return Ok(());
    }
    let table =
        TableLaunch::new(&entries, across, (height, width), product.size[0], product.batches);
    match tiling.loading {
        Loading::Tma => by_tma(client, product, table, tiles, plan.kernel),
        _ => by_units(client, product, table, (tiles, width), plan.kernel),
    }
}

fn by_units(
    client: &Client,
    product: &Problem<'_>,
    table: impl Argument<Table>,
    (tiles, width): (u32, u32),
    plan: KernelPlan,
) -> Result<(), Error> {
    let (KernelPlan { precision: types, lhs, rhs, .. }, [m, n, k]) = (plan, product.size);
    // SAFETY: a tensor's elements lie within its buffer, the shapes agree, the table's tiles start within
    // them, and the plan tests every coordinate that can pass an edge.
    unsafe {
        grouped_matmul::launch_unchecked(
            client,
            CubeCount::new_1d(tiles),
            CubeDim::new_1d(plan.units()),
            lhs.load_width as usize,
            rhs.load_width as usize,
            plan.out_width as usize,
            input(&product.lhs, (m, k), lhs.load_width),
            right_input(&product.rhs, (k, n), rhs.load_width),
            scale_args(product),
            whole_vectors(&product.out, plan.out_width),
            table,
            k.div_ceil(plan.tiling.cube[2]),
            width,
            epilogue_args(product, plan.out_width),
            plan,
            product.epilogue.value(types),
            types.output,
            lhs.input,
            rhs.input,
            types.stage,
            types.accumulator,
        )
    }
}

fn by_tma(
    client: &Client,
    product: &Problem<'_>,
    table: impl Argument<Table>,
    tiles: u32,
    plan: KernelPlan,
) -> Result<(), Error> {
    let (types, [left, right]) = (plan.precision, plan.tma_configs());
    let weights = merged_batches(&product.rhs.tensor).expect("it has one batch axis");
    let batched = weights.axes[0].0 > 1;
    let (lhs, rhs) = (left.tensor_map(product.lhs.tensor.clone()), right.tensor_map(weights));
    let out = plan.out_slabs().tensor_map(product.out.clone());
    // SAFETY: TMA keeps within each tensor, the plan has sized every stage, and units test every edge
    // that a tile crosses.
    unsafe {
        grouped_warpgroup_matmul::launch_unchecked(
            client,
            CubeCount::new_1d(tiles.min(client.max_active_clusters(1)?)),
            CubeDim::new_1d(plan.units()),
            lhs.0.tiles::<_, false>(&lhs.1, lhs.2),
            rhs.0.tiles::<_, false>(&rhs.1, rhs.2),
            scale_args(product),
            out.0.tiles::<_, true>(&out.1, out.2),
            table,
            product.size[2].div_ceil(plan.tiling.cube[2]),
            batched,
            epilogue_args(product, 2),
            plan,
            product.epilogue.value(types),
            types.output,
            types.stage,
            types.accumulator,
        )
    }
}
