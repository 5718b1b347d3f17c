//! The loop along k where a copy engine fills a ring of stages.
//!
//! One unit of the first warpgroup produces, and the other groups consume. Cubes stay for many
//! tiles, so the next tile's loads run under this one's stores.

use super::batch::{Schedule, Work};
use super::output::{Finisher, Steps};
use super::stage::{FilledStage, SharedStage};
use super::tile::WarpgroupTile;
use super::tiling_layout::{TilingLayout, allocate};
use crate::MatmulPrecision;
use crate::plan::KernelPlan;
use cubecl_core::pipeline::{
    Cluster, TensorMap, acquire_registers, release_registers, warpgroup_pos,
};
use cubecl_core::prelude::*;
use cubecl_std::{Coords2d, StridedLayout};

/// Planes in a warpgroup.
const GROUP_PLANES: u32 = 4;

#[derive(CubeType)]
struct Ring<S: Numeric> {
    lhs: Shared<[S]>,
    rhs: Shared<[S]>,
    /// For each stage, whether its bytes have come.
    full: Shared<[Barrier]>,
    /// For each stage, whether every consumer in the cluster is done with it.
    empty: Shared<[Barrier]>,
    cluster: Cluster,
}

/// The result, which the copy engine stores.
#[derive(CubeType, CubeLaunch)]
pub struct TiledOutput<F: Numeric, O: Numeric> {
    pub map: &'static mut TensorMap<O>,
    /// Each matrix's, for the steps that read by position.
    pub shape: Coords2d,
    /// From one matrix to the next, and from one row.
    pub strides: (usize, usize),
    pub steps: Steps<F, O>,
}

/// Where a producer or a consumer is in the ring.
#[derive(CubeType)]
struct Turn {
    stage: u32,
    lap: u32,
}

#[cube]
impl Turn {
    fn advance(&mut self, #[comptime] plan: KernelPlan) {
        self.stage += 1;
        if self.stage == plan.tiling.stages {
            *self = Turn { stage: 0, lap: self.lap + 1 };
        }
    }
}

/// Loads the tile at `origin`. In `parts`, each cube of the cluster loads some lines for all.
#[cube]
fn load<I: Numeric, S: Numeric>(
    map: &TensorMap<I>,
    stage: &mut [S],
    (batch, origin): (u32, Coords2d),
    (full, cluster): (&Barrier, &Cluster),
    #[comptime] layout: TilingLayout,
    #[comptime] parts: u32,
) {
    let first_line = if parts == 1 { 0 } else { cluster.cube_pos() * (layout.lines / parts) };
    let (line, along) = if layout.col_major { (origin.1, origin.0) } else { origin };
    #[unroll]
    for slab in (0..layout.line_len).step_by(layout.slab_len as usize) {
        let tile = &mut stage[(first_line * layout.stride + slab * layout.lines) as usize..];
        let at = [batch as i32, (line + first_line) as i32, (along + slab) as i32];
        if parts == 1 {
            map.load(tile, at, full);
        } else {
            map.load_multicast(tile, at, full, cluster);
        }
    }
}

#[cube]
impl<S: Numeric> Ring<S> {
    fn new(#[comptime] plan: KernelPlan) -> Self {
        let count = plan.tiling.stages;
        let ring = Self {
            lhs: allocate::<S>(comptime!(TilingLayout::of(plan.lhs)), count),
            rhs: allocate::<S>(comptime!(TilingLayout::of(plan.rhs)), count),
            full: Shared::new_slice(count as usize),
            empty: Shared::new_slice(count as usize),
            cluster: Cluster::new(plan.tiling.cluster),
        };
        if UNIT_POS < count {
            ring.full[UNIT_POS as usize].init(1);
            ring.empty[UNIT_POS as usize]
                .init(plan.tiling.workers[0] * GROUP_PLANES * plan.tiling.cluster);
        }
        ring.cluster.sync();
        ring
    }

    /// This cube's part of a cluster's work.
    fn work(&self, schedule: &Schedule, item: u32, #[comptime] plan: KernelPlan) -> Work {
        let mut work = schedule.item(item, plan);
        work.origin.0 += self.cluster.cube_pos() * plan.tiling.cube[0];
        work
    }

    fn produce<I: Numeric>(
        &mut self,
        (lhs, rhs): (&TensorMap<I>, &TensorMap<I>),
        schedule: &Schedule,
        batched: (bool, bool),
        #[comptime] plan: KernelPlan,
    ) {
        let (left, right) = comptime!((TilingLayout::of(plan.lhs), TilingLayout::of(plan.rhs)));
        let bytes = (left.len() + right.len()) * plan.lhs.elem.size() as u32;
        let mut turn = Turn { stage: 0, lap: 0 };
        let mut item = CUBE_POS_X / plan.tiling.cluster;
        while item < schedule.items(plan) {
            let work = self.work(schedule, item, plan);
            for step in 0..work.steps {
                self.empty[turn.stage as usize].wait(turn.lap + 1);
                let full = &self.full[turn.stage as usize];
                full.arrive_expecting(bytes);
                let start = work.start + step * plan.tiling.cube[2];
                let at = (select(batched.0, work.batch, 0), (work.origin.0, start));
                load(
                    lhs,
                    &mut self.lhs[(turn.stage * left.len()) as usize..],
                    at,
                    (full, &self.cluster),
                    left,
                    1,
                );
                let at = (select(batched.1, work.batch, 0), (start, work.origin.1));
                let stage = &mut self.rhs[(turn.stage * right.len()) as usize..];
                load(rhs, stage, at, (full, &self.cluster), right, plan.tiling.cluster);
                turn.advance(plan);
            }
            item += CUBE_COUNT_X / plan.tiling.cluster;
        }
        // The cube must outlast the arrivals that other cubes aim at it.
        if plan.tiling.cluster > 1 {
            for _ in 0..plan.tiling.stages {
                self.empty[turn.stage as usize].wait(turn.lap + 1);
                turn.advance(plan);
            }
        }
    }

    /// Tells every producer in the cluster that this plane is done with `stage`.
    fn release(&self, stage: u32, #[comptime] plan: KernelPlan) {
        if UNIT_POS_PLANE < plan.tiling.cluster {
            match plan.tiling.cluster {
                1 => self.empty[stage as usize].arrive(),
                _ => self.empty[stage as usize].arrive_in(&self.cluster, UNIT_POS_PLANE),
            }
        }
    }

    fn consume<P: MatmulPrecision<Stage = S>, F: Numeric>(
        &self,
        out: &mut TiledOutput<F, P::Output>,
        schedule: &Schedule,
        worker: u32,
        #[comptime] plan: KernelPlan,
    ) {
        let (left, right) = comptime!((TilingLayout::of(plan.lhs), TilingLayout::of(plan.rhs)));
        let mut sums = WarpgroupTile::<P>::new(worker, plan);
        let mut turn = Turn { stage: 0, lap: 0 };
        let mut item = CUBE_POS_X / plan.tiling.cluster;
        while item < schedule.items(plan) {
            let work = self.work(schedule, item, plan);
            let offset = work.batch as usize * out.strides.0;
            let layout = StridedLayout::new(offset, out.shape, (out.strides.1, 1)).vectorized(1, 2);
            let finisher =
                Finisher::new(&out.steps, work.batch, layout, plan.out_edges(), plan.biased);
            if plan.biased {
                sums.start(&finisher.bias(work.origin), plan);
            } else {
                sums.start(&FilledStage::new(P::Accumulator::from_int(0)), plan);
            }
            let mut previous = 0;
            for step in 0..work.steps {
                self.full[turn.stage as usize].wait(turn.lap);
                let lhs = SharedStage::new(&self.lhs, turn.stage * left.len(), left);
                sums.multiply(
                    &lhs,
                    &SharedStage::new(&self.rhs, turn.stage * right.len(), right),
                    plan,
                );
                // This step stays in flight, so the tensor cores never wait for the loop.
                sums.wait(1);
                if step > 0 {
                    self.release(previous, plan);
                }
                previous = turn.stage;
                turn.advance(plan);
            }
            sums.wait(0);
            self.release(previous, plan);
            sums.store(out.map, &finisher, schedule.output(&work), work.origin, plan);
            item += CUBE_COUNT_X / plan.tiling.cluster;
        }
        sums.finish();
    }
}

/// Computes this cube's share of the schedule. An operand that is not `batched` has one matrix.
#[cube]
pub fn run<P: MatmulPrecision, F: Numeric>(
    lhs: &TensorMap<P::Input>,
    rhs: &TensorMap<P::Input>,
    out: &mut TiledOutput<F, P::Output>,
    schedule: &Schedule,
    batched: (bool, bool),
    #[comptime] plan: KernelPlan,
) {
    // Three groups start with 168 registers a unit, of which the widest sums take 128.
    let trades = plan.tiling.workers[0] == 2 && plan.tiling.cube[1] == 256;
    let mut ring = Ring::<P::Stage>::new(plan);
    let group = warpgroup_pos();
    if group == 0 {
        if trades {
            release_registers(40);
        }
        if UNIT_POS == 0 {
            ring.produce((lhs, rhs), schedule, batched, plan);
        }
    } else {
        if trades {
            acquire_registers(232);
        }
        ring.consume::<P, F>(out, schedule, group - 1, plan);
    }
}
