//! Mbarriers, TMA and warpgroups.
//!
//! An asynchronous operation takes effect as it is issued. The checker treats its accesses as those
//! of a separate actor, which a unit is ordered after only once it has waited for the operation.

mod groups;
mod mbarrier;
mod tma;
mod warpgroup;

use crate::check::Fault;
use crate::machine::Machine;
use crate::program::{PipelineStep, Program};
use cubecl_ir::{Location, WARPGROUP_UNITS};
use groups::Groups;
use mbarrier::Mbarriers;
use warpgroup::Warpgroup;

/// The state of one cube's asynchronous operations.
#[derive(Default)]
pub(crate) struct Pipeline {
    mbarriers: Mbarriers,
    /// Each unit's TMA stores.
    stores: Vec<Groups>,
    warpgroups: Vec<Warpgroup>,
}

impl Pipeline {
    pub(crate) fn new(program: &Program) -> Self {
        let warpgroups = program.units.div_ceil(WARPGROUP_UNITS) as usize;
        Self {
            mbarriers: Mbarriers::default(),
            stores: vec![Groups::default(); program.units as usize],
            warpgroups: vec![Warpgroup::new(program); warpgroups],
        }
    }

    /// Checks that nothing is in flight, since the next cube reuses the shared memory.
    pub(crate) fn end_cube(&self) -> Result<(), Fault> {
        let in_flight = |location, what: &str, remedy: &str| {
            let cause = format!("the cube ends with this {what} in flight: {remedy}");
            Err(Fault::new(location, cause))
        };
        if let Some((location, phase)) = self.mbarriers.unawaited_load() {
            return in_flight(location, "TMA load", &format!("no unit waits for {phase}"));
        }
        if let Some(location) = self.stores.iter().find_map(Groups::in_flight) {
            let remedy = "its unit must call `commit_stores` and then `wait_stores(0)`";
            return in_flight(location, "TMA store", remedy);
        }
        if let Some(location) = self.warpgroups.iter().find_map(Warpgroup::in_flight) {
            let remedy = "its warpgroup must call `commit` and then `wait(0)`";
            return in_flight(location, "wgmma", remedy);
        }
        Ok(())
    }
}

impl Machine<'_> {
    pub(crate) fn pipeline_step(
        &mut self,
        step: &PipelineStep,
        location: Location,
        active: &[u32],
    ) -> Result<(), Fault> {
        match *step {
            PipelineStep::Init(ref barrier, count) => self.init_mbarrier(barrier, count, active),
            PipelineStep::Arrive(ref barrier, bytes) => self.arrive(barrier, bytes, active),
            PipelineStep::Wait(..) => unreachable!("the scheduler runs waits"),
            PipelineStep::TmaLoad(ref tma, ref barrier) => {
                active.iter().try_for_each(|&unit| self.tma_load(tma, barrier, unit))
            }
            PipelineStep::TmaStore(ref tma) => {
                active.iter().try_for_each(|&unit| self.tma_store(tma, location, unit))
            }
            PipelineStep::CommitStores => self.commit_stores(active),
            PipelineStep::WaitStores(pending) => {
                self.wait_stores(pending, active);
                Ok(())
            }
            PipelineStep::ProxyFence => self.checker.order.proxy_fence(active),
            PipelineStep::Element(element) => self.accumulator_element(element, location, active),
            PipelineStep::Warpgroup(ref step) => self.warpgroup_step(step, location, active),
        }
    }
}
