//! The pipeline: a ring of stages that are filled ahead of their use.
//!
//! A producer *acquires* a stage and *commits* its loads, and a consumer *waits* for it and *releases* it.
//!
//! | | Every unit loads | A producer warpgroup loads |
//! |---|---|---|
//! | acquire | the barrier of this step's wait, which all passed after reading that stage | its `empty` mbarrier |
//! | commit | `commit_copies` | expects its bytes at its `full` mbarrier |
//! | wait | `wait_copies`, `sync_cube`, and `full` for any TMA loads | `full` |
//! | release | nothing | each plane arrives at `empty` |

mod turns;

use crate::{Loader, Loaders, MmaLayout, TileMatmul, Transfer, WARPGROUP_UNITS, refuse_if};
use cubecl_core::pipeline::{
    Cluster, acquire_registers, commit_copies, publish_shared, release_registers, wait_copies,
    warpgroup_pos,
};
use cubecl_core::prelude::*;
use cubecl_core::target::{cube_units, is_checked, require};
use turns::Turns;

/// The most stages in a pipeline.
const MAX_STAGES: u32 = 16;

/// The registers with which each unit of three warpgroups starts.
const EVEN_REGISTERS: u32 = 168;

/// Where a producer or a consumer is in the ring.
#[derive(CubeType)]
struct PipelineState {
    stage: u32,
    /// The stage before, which is the next to be filled where every unit loads.
    previous: u32,
    /// How many times it has gone round, which is the phase of the stage's mbarriers.
    phase: u32,
}

/// Keeps a tuple of [`Loader`]s some steps ahead of the code that reads their stages.
#[derive(CubeType)]
pub struct Pipeline<L: Loaders> {
    /// The loaders, to move between runs.
    pub loaders: L,
    /// For each stage, whether TMA has brought its bytes.
    full: Shared<[Barrier]>,
    /// For each stage, whether every consumer in the cluster is done with it.
    empty: Shared<[Barrier]>,
    state: PipelineState,
    turns: Option<Turns>,
    #[cube(comptime)]
    transfer: Transfer,
    #[cube(comptime)]
    has_producer: bool,
}

/// The unit that loads for a [specialized](Pipeline::specialized) pipeline.
#[derive(CubeType)]
pub struct Producer<'a, L: Loaders>(&'a mut Pipeline<L>);

impl Transfer {
    fn refusal(&self) -> Option<String> {
        match self.stages {
            0 if !self.by_units && self.tma_bytes == 0 => None,
            2..=MAX_STAGES => None,
            stages => Some(format!("a pipeline has 2 to {MAX_STAGES} stages, and not {stages}")),
        }
    }
}

#[cube]
impl<L: Loaders> Pipeline<L> {
    /// A pipeline in which every unit both loads and computes.
    #[track_caller]
    pub fn new(loaders: L) -> Self {
        Self::with_consumers(loaders, 0, false)
    }

    /// A warp-specialised pipeline of [`TmaLoader`](crate::TmaLoader)s, in a cube of
    /// [`MmaLayout::cube_dim_with_producer`].
    ///
    /// One unit of the last warpgroup calls `produce`, and that group then ends, so what follows must not
    /// use `sync_cube`. The others return, and make one [`run`](Self::run) or [`mainloop`](Pipeline::mainloop)
    /// for each of its [`Producer::load`]s, of as many steps.
    ///
    /// Where the cube has no such group, this is [`new`](Self::new), and `produce` is not called. So
    /// consumers move their own [`loaders`](Self::loaders) just as it does.
    #[track_caller]
    pub fn specialized(
        loaders: L,
        #[comptime] layout: MmaLayout,
        produce: impl FnOnce(&mut Producer<'_, L>),
    ) -> Self {
        // An accumulator takes one for every two columns.
        let registers = comptime!(if layout.shape[1] > 128 { 232 } else { EVEN_REGISTERS });
        Self::specialized_with(loaders, layout, registers, produce)
    }

    /// [`specialized`](Self::specialized), where two consumer warpgroups take so many `registers` for each
    /// unit from the producer: from 168, which is an even share, to 240, in steps of 8.
    #[track_caller]
    pub fn specialized_with(
        loaders: L,
        #[comptime] layout: MmaLayout,
        #[comptime] registers: u32,
        produce: impl FnOnce(&mut Producer<'_, L>),
    ) -> Self {
        require(
            comptime!((EVEN_REGISTERS..=240).contains(&registers)),
            comptime!(format!(
                "a consumer has {EVEN_REGISTERS} to 240 registers, and not {registers}"
            )),
        );
        let (units, transfer) = (cube_units(), loaders.transfers());
        if units == layout.units() && layout.consumers == 1 {
            return Self::new(loaders);
        }
        require(
            comptime!(units == layout.units() + WARPGROUP_UNITS && layout.team == WARPGROUP_UNITS),
            comptime!(format!(
                "a cube of {units} units is not the `cube_dim_with_producer()` of {layout}"
            )),
        );
        require(
            comptime!(!transfer.by_units && transfer.tma_bytes > 0),
            comptime!(
                "a producer needs `TmaLoader`s whose stages are swizzled, in eights of lines"
                    .into()
            ),
        );
        let (planes, groups) =
            (layout.units() / layout.consumers / 32, layout.units() / layout.team);
        let mut pipeline = Self::with_consumers(loaders, planes, layout.consumers > 1);
        let trades = groups == 2 && registers > EVEN_REGISTERS;
        if warpgroup_pos() >= groups {
            if trades {
                release_registers(3 * EVEN_REGISTERS - 2 * registers);
            }
            if UNIT_POS == layout.units() {
                produce(&mut Producer(&mut pipeline));
                pipeline.drain();
            }
            terminate!();
        }
        if trades {
            acquire_registers(registers);
        }
        pipeline
    }

    /// With a producer, so many `planes` of each cube release a stage.
    #[track_caller]
    fn with_consumers(loaders: L, #[comptime] planes: u32, #[comptime] ping_pong: bool) -> Self {
        let (all, has_producer) = (loaders.transfers(), planes > 0);
        refuse_if(comptime!(all.refusal()));
        let transfer =
            comptime!(Transfer { cluster: if has_producer { all.cluster } else { 1 }, ..all });
        let count = transfer.stages as usize;
        let (full, empty) =
            (Shared::<[Barrier]>::new_slice(count), Shared::<[Barrier]>::new_slice(count));
        let turns = if ping_pong { Some(Turns::new()) } else { None };
        if transfer.tma_bytes > 0 {
            // A plane initialises its barriers one at a time, so all whole planes share them.
            let units = cube_units();
            let sharers = comptime!((units / 32).max(1));
            let (plane, nth) = (UNIT_POS / 32, UNIT_POS % 32 * sharers + UNIT_POS / 32);
            if plane < sharers && nth < transfer.stages {
                full[nth as usize].init(1);
            }
            let nth = UNIT_POS % 32 * sharers + (sharers - 1).wrapping_sub(plane);
            if has_producer && plane < sharers && nth < transfer.stages {
                empty[nth as usize].init(planes * transfer.cluster);
            }
            Cluster::new(transfer.cluster).sync();
        }
        let state =
            PipelineState { stage: 0, previous: comptime!(transfer.stages.max(1) - 1), phase: 0 };
        Self { loaders, full, empty, state, turns, transfer, has_producer }
    }

    /// Whether the next run, of so many `steps`, is this warpgroup's to make. If not, it is passed over.
    ///
    /// Under [`MmaLayout::ping_pong`] both consumers ask before each of the producer's loads, and every
    /// second one is theirs. Otherwise it is always true.
    pub fn takes_turn(&mut self, steps: u32) -> bool {
        let Some(turns) = &mut self.turns else { return true };
        let (is_own, stages) = (turns.is_own(), self.transfer.stages);
        if !is_own {
            turns.skip();
            let passed = self.state.stage + steps;
            self.state.stage = passed % stages;
            self.state.phase += passed / stages;
        }
        is_own
    }

    /// Loads the first so many `steps` of tiles, and calls `body` with each step and its tuple of stages.
    ///
    /// Every unit gives the same `steps`. A worker may `return` from `body` early.
    #[track_caller]
    pub fn run(&mut self, steps: u32, mut body: impl FnMut(u32, L::Stages<'_>)) {
        self.start(steps);
        for step in 0..steps {
            self.wait(step, steps);
            body(step, self.stages(step));
            self.release();
        }
        self.finish();
    }

    /// Starts a [`run`](Self::run) that the kernel writes out by itself, as one whose first or last step
    /// differs must. Each step has a [`wait`](Self::wait) and a [`release`](Self::release), and
    /// [`finish`](Self::finish) ends it.
    pub fn start(&mut self, steps: u32) {
        self.prefill(steps, false, 0);
    }

    /// Waits for the tiles of a `step`, which is the next of so many `steps`.
    #[track_caller]
    pub fn wait(&mut self, step: u32, steps: u32) {
        self.enter(step);
        self.wait_stage(step, 0);
        self.refill(step, steps, false, 0);
    }

    /// The stages of the `step` that has been waited for.
    pub fn stages(&self, step: u32) -> L::Stages<'_> {
        self.loaders.stages(step, self.current_stage())
    }

    /// Which of each loader's stages those are.
    pub fn current_stage(&self) -> u32 {
        self.in_range(self.state.stage)
    }

    /// Lets the step's stages be filled again. No product may still be reading them.
    pub fn release(&mut self) {
        self.release_stage(self.state.stage, true);
        self.advance();
    }

    /// `stage`, in a form that shows a checked launch that it is in range.
    fn in_range(&self, stage: u32) -> u32 {
        if is_checked() { stage.min(comptime!(self.transfer.stages.max(1) - 1)) } else { stage }
    }

    /// Double buffering takes its stage from the step, which saves a register and shows its range.
    fn enter(&mut self, step: u32) {
        if self.transfer.stages == 2 && self.transfer.tma_bytes == 0 {
            (self.state.stage, self.state.previous) = (step & 1, (step + 1) & 1);
        }
    }

    fn advance(&mut self) {
        let (stage, stages) = (self.state.stage, comptime!(self.transfer.stages.max(1)));
        let is_last = stage == stages - 1;
        self.state.stage = if stages == 2 { stage ^ 1 } else { select(is_last, 0, stage + 1) };
        self.state.previous = stage;
        self.state.phase += is_last as u32;
    }

    /// Where every unit loads, fills all of the stages but one, and but those that products go on reading
    /// for a `lag` of 0 or 1 steps.
    #[track_caller]
    fn prefill(&mut self, steps: u32, #[comptime] predicated: bool, #[comptime] lag: u32) {
        if let Some(turns) = &self.turns {
            turns.wait();
        }
        let Transfer { stages, tma_bytes, .. } = comptime!(self.transfer);
        if self.has_producer || stages == 0 {
            return;
        }
        // A run starts at stage 0, unless mbarriers hold the phases of an earlier one.
        if tma_bytes == 0 {
            (self.state.stage, self.state.previous) = (0, stages - 1);
        }
        #[unroll]
        for step in 0..stages - 1 - lag {
            let stage = if tma_bytes == 0 { step } else { (self.state.stage + step) % stages };
            self.fill(step, stage, step < steps, predicated);
        }
    }

    /// Where every unit loads, acquires the stage that was last finished with, and fills it.
    fn refill(
        &mut self,
        step: u32,
        steps: u32,
        #[comptime] predicated: bool,
        #[comptime] lag: u32,
    ) {
        let (stages, previous) = (self.transfer.stages, self.state.previous);
        if !self.has_producer && stages > 0 {
            let free =
                if lag == 0 { previous } else { select(previous == 0, stages, previous) - 1 };
            let ahead = step + (stages - 1 - lag);
            self.fill(ahead, self.in_range(free), ahead < steps, predicated);
        }
    }

    /// Starts and commits a stage's loads. If they are `predicated`, those not `wanted` bring zeros, so
    /// that the loop has no branch.
    fn fill(&mut self, step: u32, stage: u32, wanted: bool, #[comptime] predicated: bool) {
        if predicated {
            self.loaders.fill_stages(step, stage, wanted);
        } else if wanted {
            self.loaders.fill_stages(step, stage, true);
            if self.transfer.tma_bytes > 0 && UNIT_POS == 0 {
                self.commit_tma(step, stage);
            }
        }
        if self.transfer.copies {
            commit_copies();
        }
    }

    fn commit_tma(&mut self, step: u32, stage: u32) {
        let full = &self.full[stage as usize];
        full.arrive_expecting(self.transfer.tma_bytes);
        self.loaders.fill_all_by_tma(step, stage, full, self.has_producer);
    }

    /// Waits until the current stage holds the tiles of `step`.
    #[track_caller]
    fn wait_stage(&mut self, step: u32, #[comptime] lag: u32) {
        if !self.has_producer && self.transfer.stages > 0 {
            self.loaders.finish_stages(step, self.in_range(self.state.stage));
        }
        self.wait_finished(lag);
    }

    /// The same, once this unit has stored what it held of them.
    #[track_caller]
    fn wait_finished(&mut self, #[comptime] lag: u32) {
        let (transfer, stage) = (comptime!(self.transfer), self.in_range(self.state.stage));
        if !self.has_producer && transfer.stages > 0 {
            if transfer.copies {
                wait_copies(transfer.stages - 2 - lag);
            }
            if transfer.feeds_wgmma {
                publish_shared();
            }
            sync_cube();
        }
        if transfer.tma_bytes > 0 {
            self.full[stage as usize].wait(self.state.phase);
        }
    }

    /// Tells every producer in the cluster that this plane is done with `stage`. Units that have read it
    /// `separately` meet first.
    fn release_stage(&self, stage: u32, #[comptime] separately: bool) {
        let cubes = self.transfer.cluster;
        if self.has_producer {
            if separately {
                sync_plane();
            }
            let empty = &self.empty[self.in_range(stage) as usize];
            if UNIT_POS_PLANE < cubes {
                if cubes == 1 {
                    empty.arrive()
                } else {
                    empty.arrive_in(&Cluster::new(cubes), UNIT_POS_PLANE)
                }
            }
        }
    }

    /// Leaves the stages free for another run.
    #[track_caller]
    pub fn finish(&mut self) {
        self.pass_turn();
        self.settle();
    }

    fn pass_turn(&mut self) {
        if let Some(turns) = &mut self.turns {
            turns.pass();
        }
    }

    #[track_caller]
    fn settle(&mut self) {
        if !self.has_producer && self.transfer.stages > 0 {
            if self.transfer.copies {
                wait_copies(0);
            }
            sync_cube();
        }
    }

    /// The producer waits until the current stage has been released, and returns it.
    fn acquire(&self) -> u32 {
        let stage = self.in_range(self.state.stage);
        self.empty[stage as usize].wait(self.state.phase + 1);
        stage
    }

    /// A cube must outlast the arrivals that the others in its cluster aim at it.
    fn drain(&mut self) {
        if self.transfer.cluster > 1 {
            for _ in 0..self.transfer.stages {
                self.acquire();
                self.advance();
            }
        }
    }
}

#[cube]
impl<E: Numeric, Lhs: Loader<Element = E>, Rhs: Loader<Element = E>> Pipeline<(Lhs, Rhs)> {
    /// [`run`](Self::run) for one product, which `mma` accumulates.
    ///
    /// It hides the latency of shared memory. With asynchronous copies each k-block's operands are read while
    /// the one before multiplies, across steps too. With a producer, or four stages of copies, one step's
    /// `wgmma`s stay in flight. Tiles that go through registers are stored under the last step's `wgmma`s.
    #[track_caller]
    pub fn mainloop(&mut self, steps: u32, mma: &mut impl TileMatmul<E>) {
        let (transfer, blocks, is_asynchronous) =
            (comptime!(self.transfer), mma.k_blocks(), mma.is_asynchronous());
        let copies_alone =
            transfer.by_units && !transfer.through_registers && transfer.tma_bytes == 0;
        let prefetches = comptime!(copies_alone && blocks.is_multiple_of(2));
        // Units start their copies once the tensor cores have been given their work.
        let overlaps = comptime!(copies_alone && is_asynchronous && !prefetches);
        let lags =
            comptime!(self.has_producer && is_asynchronous || overlaps && transfer.stages >= 4);
        let lag = comptime!(u32::from(lags));
        // Units convert the next step's tiles while the tensor cores multiply this one's.
        let converts_ahead = comptime!(transfer.through_registers && is_asynchronous);
        self.prefill(steps, prefetches, lag);
        if converts_ahead && steps > 0 {
            self.loaders.finish_stages(0, self.in_range(self.state.stage));
        }
        if prefetches {
            self.wait_stage(0, 0);
            let (lhs, rhs) = self.stages(0);
            mma.read(&lhs, &rhs, 0);
        }
        // ptxas serialises every `wgmma` if a way round the loop joins it before the last wait.
        if !lags || steps > 0 {
            for step in 0..steps {
                self.enter(step);
                if converts_ahead {
                    self.wait_finished(lag);
                } else if !prefetches {
                    self.wait_stage(step, lag);
                }
                if !prefetches && !overlaps {
                    self.refill(step, steps, false, 0);
                }
                #[unroll]
                for block in 0..blocks {
                    let is_next = comptime!(prefetches && block == blocks - 1);
                    if is_next {
                        self.advance();
                        self.wait_stage(step + 1, 0);
                    }
                    {
                        let (lhs, rhs) = self.stages(step + is_next as u32);
                        mma.read(&lhs, &rhs, comptime!((block + u32::from(prefetches)) % blocks));
                    }
                    if prefetches && block == 0 {
                        self.refill(step, steps, true, 0);
                    }
                    mma.accumulate(block);
                }
                if overlaps {
                    self.refill(step, steps, false, lag);
                }
                if converts_ahead && step + 1 < steps {
                    self.loaders.finish_stages(step + 1, self.in_range(self.state.previous));
                }
                mma.wait(lag);
                if !lags {
                    self.release_stage(self.state.stage, true);
                } else if step > 0 {
                    self.release_stage(self.state.previous, false);
                }
                if !prefetches {
                    self.advance();
                }
            }
            // The other consumer's first products queue behind this one's last.
            self.pass_turn();
            if lags {
                mma.wait(0);
                self.release_stage(self.state.previous, false);
            }
        } else {
            self.pass_turn();
        }
        self.settle();
    }
}

#[cube]
impl<L: Loaders> Producer<'_, L> {
    /// The loaders, to move between loads.
    pub fn loaders(&mut self) -> &mut L {
        &mut self.0.loaders
    }

    /// Loads the first so many `steps` of tiles, each as soon as a stage is free.
    pub fn load(&mut self, steps: u32) {
        for step in 0..steps {
            let stage = self.0.acquire();
            self.0.commit_tma(step, stage);
            self.0.advance();
        }
    }
}
