//! Multiplying on tensor cores that read the stages by themselves.
//!
//! Nothing is read into registers and a product ends long after it starts, so this has the steps of
//! a [`TileMatmul`](super::TileMatmul) under other names.

use crate::MatmulPrecision;
use crate::kernel::output::Finisher;
use crate::kernel::stage::{SharedStage, Stage, TileKind};
use crate::kernel::tiling_layout::allocate;
use crate::plan::{KernelPlan, WARPGROUP_ROWS};
use cubecl_core::pipeline::{
    TensorMap, WarpgroupMatrix, commit_stores, publish_shared, sync_warpgroup, wait_stores,
};
use cubecl_core::prelude::*;
use cubecl_std::Coords2d;

/// A warpgroup's rows of the cube's sums.
#[derive(CubeType)]
pub struct WarpgroupTile<P: MatmulPrecision> {
    sums: WarpgroupMatrix<P::Accumulator>,
    worker: u32,
    /// Two slabs for each worker: one fills while the copy engine stores the other.
    slabs: Shared<[P::Output]>,
    /// The one that fills next.
    slab: u32,
}

/// Whether this is the unit that talks to the copy engine for its group.
#[cube]
fn is_leader() -> bool {
    UNIT_POS.is_multiple_of(128)
}

#[cube]
impl<P: MatmulPrecision> WarpgroupTile<P> {
    pub fn new(worker: u32, #[comptime] plan: KernelPlan) -> Self {
        let sums = WarpgroupMatrix::new(plan.tiling.cube[1], P::Accumulator::from_int(0));
        let slabs = allocate::<P::Output>(plan.out_slab(), 2 * plan.tiling.workers[0]);
        Self { sums, worker, slabs, slab: 2 * worker }
    }

    /// Takes a new tile's first values from `initial`.
    pub fn start(&mut self, initial: &impl Stage<P::Accumulator>, #[comptime] plan: KernelPlan) {
        let tile = initial.tile((self.worker * WARPGROUP_ROWS, 0));
        #[unroll]
        for index in (0..plan.tiling.cube[1] / 2).step_by(2) {
            let pair = tile.read::<Const<2>>(self.sums.position(index));
            self.sums.set(index, pair.extract(0));
            self.sums.set(index + 1, pair.extract(1));
        }
    }

    /// Starts to add its part of the product of two stages.
    pub fn multiply(
        &mut self,
        lhs: &SharedStage<'_, P::Stage>,
        rhs: &SharedStage<'_, P::Stage>,
        #[comptime] plan: KernelPlan,
    ) {
        let rows = lhs.tile((self.worker * WARPGROUP_ROWS, 0));
        self.sums.begin();
        #[unroll]
        for term in (0..plan.tiling.cube[2]).step_by(plan.fragment[2] as usize) {
            self.sums.multiply(
                rows.rest((0, term)),
                lhs.lines(1),
                rhs.rest((term, 0)),
                rhs.lines(0),
            );
        }
        self.sums.commit();
    }

    /// Waits for all but the `unfinished` newest products.
    pub fn wait(&mut self, #[comptime] unfinished: u32) {
        self.sums.wait(unfinished);
    }

    /// Starts to write its part of the cube's tile at `origin` of a `matrix`.
    pub fn store<F: Numeric>(
        &mut self,
        out: &mut TensorMap<P::Output>,
        finisher: &Finisher<'_, F, P::Output>,
        matrix: u32,
        origin: Coords2d,
        #[comptime] plan: KernelPlan,
    ) {
        let layout = plan.out_slab();
        let (top, (row, column)) = (origin.0 + self.worker * WARPGROUP_ROWS, self.sums.position(0));
        let first_pair = (row * layout.stride + column) / 2;
        #[unroll]
        for left in (0..plan.tiling.cube[1]).step_by(layout.line_len as usize) {
            let held = out.as_slice().with_vector_size::<Const<2>>();
            let pairs = self.slabs.with_vector_size_mut::<Const<2>>();
            #[unroll]
            for index in (0..layout.line_len / 2).step_by(2) {
                let mut pair =
                    Vector::<P::Accumulator, Const<2>>::new(self.sums.get(left / 2 + index));
                pair.insert(1, self.sums.get(left / 2 + index + 1));
                let (down, across) = comptime!((index / 2 % 2 * 8, index / 4 * 8));
                let pos = (top + row + down, origin.1 + column + (left + across));
                let from_first = (down * layout.stride + across) / 2;
                pairs[(self.slab * (layout.len() / 2) + first_pair + from_first) as usize] =
                    finisher.finish(held, pos, pair);
            }
            publish_shared();
            // Waiting here for the other slab lets one barrier serve both.
            self.finish();
            sync_warpgroup();
            if is_leader() {
                let at = [matrix as i32, top as i32, (origin.1 + left) as i32];
                out.store(&self.slabs[(self.slab * layout.len()) as usize..], at);
                commit_stores();
            }
            self.slab ^= 1;
        }
    }

    /// Waits until the copy engine has read every slab that it was given.
    pub fn finish(&self) {
        if is_leader() {
            wait_stores(0);
        }
    }
}
