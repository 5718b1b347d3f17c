//! Ends a kernel with mbarriers, TMA, warpgroups or clusters after a fault.
//!
//! There a fault can hang a launch without any loop, since one skipped arrival leaves others waiting.
//! So a unit reports its fault at once, and then neither arrives nor starts a tile's copy. Waits time
//! out to look for reports. A plane with a faulted unit [stops](Step::Stop) before it could part ways
//! with the others, and takes its cube with it.

use super::Faults;
use super::plan::{holds, is_assert, is_cube_barrier, is_handshake, is_wait};
use crate::dependence::Dependence;
use crate::walk::contains;
use crate::*;
use rustc_hash::FxHashSet;

/// Nanoseconds from one of a waiting unit's polls to the next.
const WAIT_LIMIT: u32 = 100_000;

/// Whether a buffer's contents, which an earlier launch's fault may have spoilt, decide a handshake.
pub fn follows_buffer(kernel: &Kernel) -> bool {
    if !contains(&kernel.body, &is_handshake) {
        return false;
    }
    let is_global = |at: Access| matches!(kernel[at.memory].space, Space::Global { .. });
    let affected =
        Dependence::new(kernel).affected_by(|inst| inst.op.access().is_some_and(is_global));
    let (mut affected, mut values, mut found) = (affected.into_iter(), FxHashSet::default(), false);
    Inst::visit(&kernel.body, &mut |inst| {
        if affected.next() == Some(true) {
            values.extend(inst.results.iter());
            found |= holds(inst, is_handshake);
        }
        if is_handshake(&inst.op) {
            inst.op.for_each_operand(|value| found |= values.contains(&value));
        }
    });
    found
}

/// What may have happened since it was last looked for.
#[derive(Clone, Copy, Default)]
struct Doubts {
    /// A unit of the plane has faulted.
    fault: bool,
    /// A plane of the warpgroup has stopped.
    stop: bool,
}

struct Stops {
    b: Builder,
    faults: Faults,
    /// For each instruction, whether it decides if units reach a barrier or a handshake.
    steers: std::vec::IntoIter<bool>,
    /// Whether the unit has given up a wait, after which it does not wait again.
    has_given_up: Slot,
    doubts: Doubts,
}

pub fn add(mut kernel: Kernel, faults: Faults, starts_by_polling: bool) -> Kernel {
    let meets = |op: &Op| matches!(op, Op::Barrier(_)) || is_handshake(op);
    let steers = Dependence::new(&kernel).needed_by(|inst| holds(inst, meets)).into_iter();
    let (body, has_given_up) = (std::mem::take(&mut kernel.body), kernel.new_slot(Elem::Bool));
    kernel[has_given_up].name = Some("gave_up");
    let mut stops =
        Stops { b: Builder::new(kernel), faults, steers, has_given_up, doubts: Doubts::default() };
    if starts_by_polling {
        stops.poll();
    }
    stops.append(body);
    // Unconditional, since it is also what tells a backend that the kernel stops.
    stops.stop();
    stops.b.finish()
}

impl Stops {
    fn append(&mut self, region: Region) {
        for mut inst in region {
            self.b.location = inst.location;
            let steers = self.steers.next() == Some(true);
            match &inst.op {
                &Op::Assert(holds, site, _) => self.report_unless(holds, site),
                Op::Pipeline(_) => {
                    self.pipeline(inst);
                    continue;
                }
                Op::Barrier(_) => self.check_plane(),
                Op::If(..) | Op::Loop(..) | Op::Block(..) | Op::Plane(_) if steers => {
                    self.check_plane()
                }
                _ => {}
            }
            let faults_inside = holds(&inst, |op| self.may_fault(op));
            // A check in a region counts only there, since part of a plane may have passed it by.
            let after = Doubts {
                fault: self.doubts.fault || faults_inside || self.may_fault(&inst.op),
                stop: self.doubts.stop && !is_cube_barrier(&inst.op) || faults_inside && steers,
            };
            let before = if matches!(inst.op, Op::Loop(..)) { after } else { self.doubts };
            for nested in inst.op.regions_mut() {
                self.doubts = before;
                self.b.open();
                self.append(std::mem::take(nested));
                *nested = self.b.close();
            }
            self.doubts = after;
            self.b.extend([inst]);
        }
    }

    /// Whether a unit may fault at `op`, or learn of another's fault.
    fn may_fault(&self, op: &Op) -> bool {
        is_assert(op)
            || is_wait(op)
            || matches!(op, Op::Set(slot, _) if *slot == self.faults.slot)
            || matches!(op, Op::Pipeline(op) if op.step == Step::SyncCluster)
    }

    fn pipeline(&mut self, inst: Inst) {
        use Step::*;
        let Op::Pipeline(op) = &inst.op else { unreachable!("the caller has matched it") };
        match op.step {
            WaitPhase => return self.wait(op),
            Arrive | ArriveExpecting | ArriveInCube | LoadTile { .. } | StoreTile(_) => {
                self.check_plane();
                let faulted = self.faults.has_faulted(&mut self.b);
                let is_sound = self.b.unary(UnaryOp::Not, faulted);
                return self.b.when(is_sound, |b| b.extend([inst]));
            }
            SyncCluster => {
                // A cube that has stopped also comes to this barrier.
                self.check_plane();
                self.b.push(Op::Barrier(Barrier::Cube));
                self.doubts.stop = false;
                self.b.extend([inst]);
                return self.poll();
            }
            SyncWarpgroup => {
                self.check_plane();
                self.doubts.stop = false;
            }
            // These need the whole warpgroup, which may include a faulted unit.
            BeginProducts
            | Multiply { .. }
            | CommitProducts
            | WaitProducts(_)
            | ReleaseRegisters(_)
            | AcquireRegisters(_)
                if self.doubts.stop =>
            {
                self.push(SyncWarpgroup, Vec::new());
                self.doubts.stop = false;
            }
            _ => {}
        }
        self.b.extend([inst]);
    }

    fn push(&mut self, step: Step, operands: Vec<Value>) {
        let op = PipelineOp { step, places: Vec::new(), operands, sums: None };
        self.b.push(Op::Pipeline(Box::new(op)));
    }

    fn stop(&mut self) {
        let faulted = self.faults.has_faulted(&mut self.b);
        self.push(Step::Stop, vec![faulted]);
    }

    fn check_plane(&mut self) {
        if self.doubts.fault {
            self.stop();
            self.doubts = Doubts { fault: false, stop: true };
        }
    }

    fn poll(&mut self) {
        self.faults.poll(&mut self.b);
        self.doubts.fault = true;
    }

    fn report_unless(&mut self, holds: Value, site: FaultId) {
        let (faults, fails) = (self.faults, self.b.unary(UnaryOp::Not, holds));
        self.b.when(fails, |b| {
            let (base, site) =
                (b.value(Op::Param(Kernel::FAULT_BASE_WORD), Elem::U32), b.constant(site.0));
            let (expected, new) = (b.constant(0_u32), b.binary(BinaryOp::Add, base, site));
            let word = faults.word(b);
            b.value(Op::Atomic(AtomicOp::CompareSwap { expected, new }, word), Elem::U32);
        });
    }

    /// Waits for a phase, unless it is late and any unit has faulted.
    fn wait(&mut self, wait: &PipelineOp) {
        let (faults, has_given_up) = (self.faults, self.has_given_up);
        self.b.repeat(|b, label| {
            let (is_hasty, [none, limit]) =
                (b.get(has_given_up), [0, WAIT_LIMIT].map(|n| b.constant(n)));
            let mut op = PipelineOp { step: Step::TryPhase, ..wait.clone() };
            op.operands.push(b.select(is_hasty, none, limit));
            let is_over = b.value(Op::Pipeline(Box::new(op)), Elem::Bool);
            b.when(is_over, |b| b.push(Op::Break(label)));
            faults.poll(b);
            let faulted = faults.has_faulted(b);
            b.set(has_given_up, faulted);
            b.when(faulted, |b| b.push(Op::Break(label)));
        });
        self.doubts.fault = true;
    }
}
