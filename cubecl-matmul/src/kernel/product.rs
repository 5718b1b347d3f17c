//! The entry points of a product. Both run [`accumulate`], and differ in how tiles come and go.

use super::dot::DotTile;
use super::epilogue::{EpilogueArgs, FusedEpilogue, Output};
use super::input::Input;
use super::panel::PanelTile;
use super::schedule::{self, Schedule, Work};
use crate::Tile;
use crate::plan::KernelPlan;
use crate::tiling::Loading;
use cubecl_core::Elem;
use cubecl_core::pipeline::TensorMap;
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords2d, StridedLayout};
use cubecl_tile::{
    Accumulator, AsyncLoader, Asynchronous, DirectLoader, FilledStage, Immediate, Loader, Mma,
    Pipeline, Strategy, SyncLoader, TmaLoader, TmaStorer,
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
    let (top, left) = work.origin;
    accumulator.for_each_vector::<W>(plan.epilogue_tile, |values, (row, column)| {
        out.write((top + row, left + column), values);
    });
}

/// A cube computes one tile, which its units load.
#[cube(launch_unchecked)]
pub(crate) fn matmul<
    F: Numeric,
    O: Numeric,
    I: Numeric,
    S: Numeric,
    A: Numeric,
    L: Size,
    R: Size,
    W: Size,
>(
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
    let work = schedule.work(CUBE_POS_X, CUBE_POS_Y, CUBE_POS_Z, plan);
    let [m_edge, n_edge, k_edge] = plan.ragged;
    let lhs = lhs.view(work.batch, plan.lhs, comptime!((m_edge, k_edge)));
    let rhs = rhs.view(work.batch, plan.rhs, comptime!((k_edge, n_edge)));
    let layout = schedule::matrix(out, work.batch, work.split as usize * split_stride);
    let layout = layout.vectorized(1, W::value());
    let epilogue = FusedEpilogue::new(&epilogue, work.batch, layout, plan.out_edges(), plan.biased);
    let out = &mut Output { buffer: out, epilogue };

    let (left, right) = comptime!((plan.lhs.config(), plan.rhs.config()));
    let (lhs_at, rhs_at) = ((work.origin.0, work.start), (work.start, work.origin.1));
    match plan.tiling.loading {
        Loading::Async(how) if plan.precision.input == plan.precision.stage.storage() => {
            let lhs = AsyncLoader::<I, L, S, Asynchronous>::with_strategy::<Strategy>(
                &lhs, lhs_at, left, how,
            );
            let rhs = AsyncLoader::<I, R, S, Asynchronous>::with_strategy::<Strategy>(
                &rhs, rhs_at, right, how,
            );
            compute::<S, A, F, O, W>(lhs, rhs, out, &work, plan);
        }
        Loading::Async(how) => {
            let lhs = AsyncLoader::<I, L, S, Immediate>::with_strategy::<Strategy>(
                &lhs, lhs_at, left, how,
            );
            let rhs = AsyncLoader::<I, R, S, Immediate>::with_strategy::<Strategy>(
                &rhs, rhs_at, right, how,
            );
            compute::<S, A, F, O, W>(lhs, rhs, out, &work, plan);
        }
        Loading::Sync => {
            let (lhs, rhs) =
                (SyncLoader::new(&lhs, lhs_at, left), SyncLoader::new(&rhs, rhs_at, right));
            compute::<S, A, F, O, W>(lhs, rhs, out, &work, plan);
        }
        _ => {
            let ((rows, terms), (_, columns)) = (lhs.shape(), rhs.shape());
            let lhs = DirectLoader::<I, L, S>::new(&lhs, lhs_at, left);
            let rhs = DirectLoader::<I, R, S>::new(&rhs, rhs_at, right);
            if plan.tiling.tile == Tile::Panel {
                let (m, n) = schedule.extent.unwrap();
                let extent = (m.min(rows - work.origin.0), n.min(columns - work.origin.1));
                let mut tile = PanelTile::<A>::new(extent, terms - work.start, plan);
                Pipeline::new((lhs, rhs)).mainloop(work.steps, &mut tile);
                return tile.store(out, work.origin);
            } else if plan.tiling.tile != Tile::Dot {
                return compute::<S, A, F, O, W>(lhs, rhs, out, &work, plan);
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

/// The result, which TMA stores.
#[derive(CubeType, CubeLaunch)]
pub struct TiledOutput<F: Numeric, O: Numeric> {
    pub map: &'static mut TensorMap<O>,
    /// Each matrix's, for an epilogue that reads by position.
    pub shape: Coords2d,
    /// From one matrix to the next, and from one row.
    pub strides: (usize, usize),
    pub epilogue: EpilogueArgs<F, O>,
}

/// A persistent cube computes many tiles, so the next one's TMA loads run under this one's epilogue. An
/// operand that is not `batched` has one matrix.
#[cube(launch_unchecked)]
pub(crate) fn warpgroup_matmul<F: Numeric, O: Numeric, S: Numeric, A: Numeric>(
    lhs: &TensorMap<S>,
    rhs: &TensorMap<S>,
    schedule: Schedule,
    batched: (bool, bool),
    out: &mut TiledOutput<F, O>,
    #[comptime] plan: KernelPlan,
    #[define(F)] _value: Elem,
    #[define(O)] _output: Elem,
    #[define(S)] _stage: Elem,
    #[define(A)] _accumulator: Elem,
) {
    let [left, right] = plan.tma_configs();
    let loaders = (TmaLoader::new(lhs, (0, 0), left), TmaLoader::new(rhs, (0, 0), right));
    let mut pipeline = Pipeline::specialized(loaders, plan.mma(), |producer| {
        schedule.for_each_work(plan, |work| {
            let (lhs, rhs) = producer.loaders();
            lhs.seek(select(batched.0, work.batch, 0), (work.origin.0, work.start));
            rhs.seek(select(batched.1, work.batch, 0), (work.start, work.origin.1));
            producer.load(work.steps);
        });
    });
    let mut storer = TmaStorer::<O>::new(plan.mma());
    schedule.for_each_work(plan, |work| {
        let offset = work.batch as usize * out.strides.0;
        let layout = StridedLayout::new(offset, out.shape, (out.strides.1, 1)).vectorized(1, 2);
        let epilogue =
            FusedEpilogue::new(&out.epilogue, work.batch, layout, plan.out_edges(), plan.biased);
        let accumulator = accumulate::<S, A, F, O>(&mut pipeline, &epilogue, work, plan);
        storer.store_with(
            &accumulator,
            out.map,
            schedule.output(work),
            work.origin,
            |map, pair, pos| {
                epilogue.apply(map.as_slice().with_vector_size::<Const<2>>(), pos, pair)
            },
        );
    });
    storer.finish();
}
