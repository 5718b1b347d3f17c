//! Ends a cube early, with nothing left in flight.
//!
//! In a kernel that has a [`Step::Stop`], each cube or warpgroup barrier also takes a vote, and the
//! kernel ends with both. A plane that stops jumps past that end, and votes there. Barriers match by
//! number wherever they stand, so the others see its vote at their next one, and follow.

use super::pipeline::SYNC_CLUSTER;
use super::plane::FULL_MASK;
use super::text::emit;
use super::{Emitted, Generator};
use crate::arch::PLANE_WIDTH;
use cubecl_ir::{Inst, Kernel, Op, PipelineOp, Step, WARPGROUP_UNITS};

/// Nanoseconds that a stopped cube stays for TMA loads, which take microseconds. Only an mbarrier
/// can tell when one has landed, and after a fault its counts are unknown.
const LINGER: u32 = 1_000_000;

/// What a kernel may have started when it stops.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stopping {
    warpgroups: bool,
    wgmma: bool,
    loads: bool,
    stores: bool,
    /// The fewest registers that any warpgroup keeps.
    registers: Option<u32>,
}

impl Stopping {
    /// None, if the kernel never stops.
    pub(crate) fn of(kernel: &Kernel) -> Option<Self> {
        let (mut uses, mut stops) = (Self::default(), false);
        Inst::visit(&kernel.body, &mut |inst| {
            let Op::Pipeline(op) = &inst.op else { return };
            match op.step {
                Step::Stop => stops = true,
                Step::TmaLoad { .. } => uses.loads = true,
                Step::TmaStore(_) => uses.stores = true,
                Step::Wgmma { .. } => uses.wgmma = true,
                Step::ReleaseRegisters(n) => {
                    uses.registers = Some(uses.registers.unwrap_or(n).min(n))
                }
                Step::SyncWarpgroup => uses.warpgroups = true,
                _ => {}
            }
        });
        uses.warpgroups |= uses.wgmma || uses.registers.is_some();
        stops.then_some(uses)
    }
}

impl Generator<'_> {
    pub(super) fn stoppable_body(&mut self) -> Emitted {
        let Some(uses) = self.stopping else { return self.kernel_body() };
        // A jump cannot pass a declaration in its own scope.
        self.body.line("{");
        self.kernel_body()?;
        self.sync_cube();
        self.body.line("return;");
        self.body.line("}");

        self.body.line("plane_stopped:");
        if uses.warpgroups {
            let vote = self.vote_in_warpgroup(true);
            emit!(self.body, "{vote};");
            self.body.line("warpgroup_stopped:");
            // Another warpgroup may be waiting for these.
            if let Some(count) = uses.registers {
                self.asm(&format!("setmaxnreg.dec.sync.aligned.u32 {count};"));
            }
        }
        let vote = self.vote_in_cube(true);
        emit!(self.body, "{vote};");
        self.body.line("cube_stopped:");
        if uses.stores {
            self.asm("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;");
        }
        // Past this, the other cubes have ended or know of the fault, so they send nothing more.
        if self.kernel.cluster > 1 {
            self.asm(SYNC_CLUSTER);
        }
        if uses.loads {
            // The clock is read because `nanosleep` may return at once.
            let body = "u64 time;
                asm volatile(\"mov.u64 %0, %%globaltimer;\" : \"=l\"(time));
                return time;";
            self.prelude.function("u64", "now", "", body);
            emit!(self.body, "for (const u64 start = now(); now() - start < {LINGER};) {{");
            self.asm(&format!("nanosleep.u32 {};", LINGER / 4));
            self.body.line("}");
        }
        self.body.line("return;");
        Ok(())
    }

    pub(super) fn sync_cube(&mut self) {
        let Some(uses) = self.stopping else { return self.body.line("__syncthreads();") };
        if uses.warpgroups {
            self.sync_warpgroup_or_stop();
        }
        let vote = self.vote_in_cube(false);
        self.jump_if_any(self.whole_plane(), &vote, "cube_stopped");
    }

    /// Emits `op` if it is one that stopping changes, and says whether it was.
    pub(super) fn stop_step(&mut self, op: &PipelineOp, active: &str) -> bool {
        match (op.step, &op.operands[..]) {
            (Step::SyncWarpgroup, _) if self.stopping.is_some() => self.sync_warpgroup_or_stop(),
            (Step::Stop, &[condition]) => {
                self.jump_if_any(active, &self.operand(condition), "plane_stopped");
            }
            _ => return false,
        }
        true
    }

    fn sync_warpgroup_or_stop(&mut self) {
        let vote = self.vote_in_warpgroup(false);
        self.jump_if_any(self.whole_plane(), &vote, "warpgroup_stopped");
    }

    fn vote_in_warpgroup(&mut self, stops: bool) -> String {
        self.declare_vote("any_in_warpgroup", &format!(", {WARPGROUP_UNITS}"));
        format!("any_in_warpgroup({}, {stops})", self.warpgroup_barrier())
    }

    fn vote_in_cube(&mut self, stops: bool) -> String {
        self.declare_vote("any_in_cube", "");
        format!("any_in_cube(0, {stops})")
    }

    fn declare_vote(&mut self, name: &str, count: &str) {
        let body = format!(
            "asm volatile(\"{{ .reg .pred own, any; setp.ne.u32 own, %0, 0; \
             barrier.red.or.pred any, %1{count}, own; selp.u32 %0, 1, 0, any; }}\"
             : \"+r\"(vote) : \"r\"(barrier) : \"memory\");
             return vote;"
        );
        self.prelude.function("bool", name, "u32 barrier, u32 vote", &body);
    }

    fn whole_plane(&self) -> &'static str {
        if self.kernel.units().is_multiple_of(PLANE_WIDTH) { FULL_MASK } else { "active" }
    }

    /// Jumps if the whole plane is `active`, and `condition` holds in any unit. Even a barrier's
    /// result goes through the plane's vote, since ptxas otherwise gives up its uniform registers.
    /// `wgmma`s are awaited first, since ptxas serialises any that are in flight across a jump.
    fn jump_if_any(&mut self, active: &str, condition: &str, label: &str) {
        let (whole, mut test) = (self.whole_plane(), format!("__any_sync({active}, {condition})"));
        if active != whole {
            test = format!("{active} == {whole} && {test}");
        }
        emit!(self.body, "if ({test}) {{");
        if self.stopping.is_some_and(|uses| uses.wgmma) {
            self.asm("wgmma.wait_group.sync.aligned 0;");
        }
        emit!(self.body, "goto {label};");
        self.body.line("}");
    }

    fn asm(&mut self, ptx: &str) {
        emit!(self.body, "asm volatile(\"{ptx}\" ::: \"memory\");");
    }
}
