//! The kernel whose cubes stay for many tiles, which TMA loads and `wgmma` multiplies.

use super::epilogue::{EpilogueArgs, FusedEpilogue, Output, epilogue_args};
use super::product::store;
use super::scales::{MatrixScales, ScaleArgs, promote, scale_args, scale_result};
use super::schedule::{self, PersistentSchedule, Work, persistent_schedule};
use crate::MatmulPlan;
use crate::plan::{KernelPlan, Rounds};
use crate::problem::{Problem, merged_batches, whole_vectors};
use cubecl_core::pipeline::TensorMap;
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords2d, StridedLayout};
use cubecl_core::{Binding, Elem, Error};
use cubecl_tile::{
    Accumulator, EpilogueTile, FilledStage, Loader, Mma, Pipeline, TmaLoader, TmaStorer,
};

/// A result that TMA stores.
#[derive(CubeType, CubeLaunch)]
pub struct TiledOutput<O: Numeric> {
    map: &'static mut TensorMap<O>,
    /// Each matrix's, for an epilogue that reads by position.
    shape: Coords2d,
    /// From one matrix to the next, and from one row.
    strides: (usize, usize),
}

/// A result that has no tensor map, and that units store.
#[derive(CubeType, CubeLaunch)]
pub struct StridedOutput<O: Numeric, W: Size> {
    tensor: &'static mut Tensor<Vector<O, W>>,
    split_stride: usize,
}

/// Where sums go: to one kind of result, or to stream-K's `parts`.
#[derive(CubeType, CubeLaunch)]
pub struct Outputs<O: Numeric, A: Numeric, W: Size> {
    tiled: Option<TiledOutput<O>>,
    strided: Option<StridedOutput<O, W>>,
    parts: Option<&'static mut [Vector<A, Const<2>>]>,
}

#[cube]
impl<O: Numeric, A: Numeric, W: Size> Outputs<O, A, W> {
    /// The matrix that `work` goes to, in the vectors that are stored.
    fn matrix(&self, work: &Work) -> StridedLayout {
        let scalars = if let Some(out) = &self.tiled {
            StridedLayout::new(work.batch as usize * out.strides.0, out.shape, (out.strides.1, 1))
        } else {
            let out = self.strided.as_ref().unwrap();
            let offset = work.split as usize * out.split_stride;
            schedule::matrix_with(out.tensor, work.batch, offset, true)
        };
        scalars.vectorized(1, W::value())
    }
}

/// Writes the sums of a cube's tile to the `place` that it has among `parts`, row by row.
#[cube]
fn store_part<A: Numeric>(
    accumulator: &Accumulator<A>,
    parts: &mut [Vector<A, Const<2>>],
    place: u32,
    #[comptime] plan: KernelPlan,
) {
    let [m, n, _] = plan.tiling.cube;
    let (tile, first) = (comptime!(EpilogueTile::default()), place * (m * n / 2));
    accumulator.for_each_vector::<Const<2>>(tile, |pair, (row, column)| {
        parts[(first + row * (n / 2) + column / 2) as usize] = pair;
    });
}

/// Makes the `accumulator` the product of one `work`, on top of any bias.
#[cube]
pub(super) fn replace<F: Numeric, O: Numeric, S: Numeric, A: Numeric>(
    accumulator: &mut Accumulator<A>,
    pipeline: &mut Pipeline<(impl Loader<Element = S>, impl Loader<Element = S>)>,
    scales: &(MatrixScales, MatrixScales),
    epilogue: &FusedEpilogue<'_, F, O>,
    work: &Work,
    #[comptime] plan: KernelPlan,
) {
    let bias = if plan.biased { Some(epilogue.bias(work.origin).fetch(plan)) } else { None };
    if comptime!(plan.promotes()) {
        accumulator.load(&FilledStage::new(A::from_int(0)));
        promote::<S, A>(accumulator, pipeline, scales, work, plan);
    } else {
        pipeline.mainloop(work.steps, &mut Mma::<S, A>::replacing(accumulator));
    }
    if let Some(bias) = &bias {
        bias.add_to(accumulator);
    }
    scale_result(accumulator, scales, work, plan);
}

/// The next tile's loads run under this one's epilogue. An operand that is not `batched` has one matrix.
#[cube(launch_unchecked)]
fn warpgroup_matmul<F: Numeric, O: Numeric, S: Numeric, A: Numeric, W: Size>(
    lhs: &TensorMap<S>,
    rhs: &TensorMap<S>,
    scales: ScaleArgs,
    schedule: PersistentSchedule,
    batched: (bool, bool),
    out: &mut Outputs<O, A, W>,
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
            schedule.for_each_work(|work, _| {
                let (lhs, rhs) = producer.loaders();
                lhs.seek(select(batched.0, work.batch, 0), (work.origin.0, work.start));
                rhs.seek(select(batched.1, work.batch, 0), (work.start, work.origin.1));
                producer.load(work.steps);
            });
        });
    let mut storer = match plan.stores_by_tma {
        true => Some(TmaStorer::<O>::with_slabs(plan.mma(), plan.slabs)),
        false => None,
    };
    let mut accumulator = Accumulator::filled(plan.mma(), A::from_int(0));
    schedule.for_each_work(|work, part| {
        if !pipeline.takes_turn(work.steps) {
            return;
        }
        let (matrix, edges) = (out.matrix(work), plan.out_edges());
        let epilogue = FusedEpilogue::new(&epilogue, work.batch, matrix, edges, plan.biased);
        replace(
            &mut accumulator,
            &mut pipeline,
            &scales.of((work.batch, work.batch), plan),
            &epilogue,
            work,
            plan,
        );
        if let Some(parts) = &mut out.parts
            && part.is_partial
        {
            store_part(&accumulator, parts, part.place, plan);
        } else if let Some(storer) = &mut storer {
            let (map, batch) = (&mut *out.tiled.as_mut().unwrap().map, schedule.output(work));
            storer.store_with(&accumulator, map, batch, work.origin, |map, pair, pos| {
                epilogue.apply(map.as_slice().with_vector_size::<Const<2>>(), pos, pair)
            });
        } else {
            let buffer = &mut *out.strided.as_mut().unwrap().tensor;
            store(&accumulator, &mut Output { buffer, epilogue }, work.origin, plan);
        }
    });
    if let Some(storer) = &storer {
        storer.finish();
    }
}

/// Queues the product of operands that have tensor maps. Stream-K's partial sums go to `parts`.
pub(crate) fn multiply(
    client: &Client,
    problem: &Problem<'_>,
    plan: MatmulPlan,
    rounds: Rounds,
    parts: Option<Binding<'_>>,
) -> Result<(), Error> {
    let plan @ KernelPlan { tiling, precision: types, .. } = plan.kernel;
    let merged = |tensor| merged_batches(tensor).expect("the plan has checked this");
    let [left, right] = [&problem.lhs.tensor, &problem.rhs.tensor].map(merged);
    let batched = (left.axes[0].0 > 1, right.axes[0].0 > 1);
    let [lhs, rhs] = plan.tma_configs();
    let [left, right] = [lhs.tensor_map(left), rhs.tensor_map(right)];
    let tiled = plan.stores_by_tma.then(|| {
        let ([m, n, _], mut out) = (problem.size, merged(&problem.out));
        if tiling.splits > 1 {
            out.axes[0] = ((tiling.splits * problem.batches) as usize, m as usize * n as usize);
        }
        let strides = (out.axes[0].1, out.axes[1].1);
        let (out, tile, swizzle) = plan.out_slabs().tensor_map(out);
        TiledOutputLaunch::new(out.tiles::<_, true>(&tile, swizzle), (m, n), strides)
    });
    let strided = (!plan.stores_by_tma).then(|| {
        let out = whole_vectors(&problem.out, plan.out_width);
        StridedOutputLaunch::new(out, schedule::split_stride(problem, tiling))
    });
    // SAFETY: TMA keeps within each tensor, the plan has sized every stage and the workspace, and the
    // epilogue tests every edge that a tile crosses.
    unsafe {
        warpgroup_matmul::launch_unchecked(
            client,
            CubeCount::new_1d(rounds.clusters * tiling.cluster),
            CubeDim::new_1d(plan.units()),
            plan.out_width as usize,
            left.0.tiles::<_, false>(&left.1, left.2),
            right.0.tiles::<_, false>(&right.1, right.2),
            scale_args(problem),
            persistent_schedule(problem, tiling, rounds),
            batched,
            OutputsLaunch::new(tiled, strided, parts),
            epilogue_args(problem, plan.out_width),
            plan,
            problem.epilogue.value(types),
            types.output,
            types.stage,
            types.accumulator,
        )
    }
}
