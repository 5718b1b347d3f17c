//! Ends a kernel with mbarriers, TMA, warpgroups or clusters after a fault.
//!
//! There a fault can hang a launch without any loop, since one skipped arrival leaves others waiting.
//! So a unit reports its fault at once, and then neither arrives nor starts a TMA copy. Waits time
//! out to look for reports. A plane with a faulted unit [stops](Step::Stop) before it could part ways
//! with the others, and takes its cube with it.

use super::Faults;
use super::plan::{is_assert, is_cube_barrier, is_handshake, is_wait};
use crate::dependence::Dependence;
use crate::walk::{contains, holds};
use crate::*;
use rustc_hash::FxHashSet;

/// Nanoseconds from one of a waiting unit's polls to the next.
const WAIT_LIMIT: u32 = 100_000;

/// Whether a buffer's contents, which an earlier launch's fault may have corrupted, decide a handshake.
pub(crate) fn follows_buffer(kernel: &Kernel) -> bool {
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
            // A `wgmma` of a buffer's contents happens whatever they are.
            found |= !is_handshake(&inst.op) && holds(inst, is_handshake);
        }
        if is_handshake(&inst.op) {
            inst.op.for_each_operand(|value| found |= values.contains(&value));
        }
    });
    found
}

/// What may have happened since the last vote that would have found it.
#[derive(Clone, Copy, Default)]
struct Hazards {
    /// A unit of the plane has faulted.
    fault: bool,
    /// A load has failed its check, so that units may disagree on an operand's place.
    load: bool,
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
    hazards: Hazards,
    /// The accumulator, while a group of `wgmma`s is begun and not committed.
    open: Option<MatrixId>,
    /// Whether this is a branch within such a group that only part of the warpgroup may take.
    is_divergent: bool,
}

pub(crate) fn add(mut kernel: Kernel, faults: Faults, starts_by_polling: bool) -> Kernel {
    let synchronises = |op: &Op| matches!(op, Op::Barrier(_)) || is_handshake(op);
    let steers = Dependence::new(&kernel).needed_by(|inst| holds(inst, synchronises)).into_iter();
    let (body, has_given_up) = (std::mem::take(&mut kernel.body), kernel.new_slot(Elem::Bool));
    kernel[has_given_up].name = Some("gave_up");
    let mut stops = Stops {
        b: Builder::new(kernel),
        faults,
        steers,
        has_given_up,
        hazards: Hazards::default(),
        open: None,
        is_divergent: false,
    };
    if starts_by_polling {
        stops.poll();
    }
    stops.append(body);
    if stops.open.is_some() {
        stops.commit(stops.open);
    }
    // Unconditional, since it is also what tells a backend that the kernel stops.
    stops.stop();
    stops.b.finish()
}

fn is_guarded_load(op: &Op) -> bool {
    matches!(op, Op::Load(Access { guard: Some(_), .. }))
}

impl Stops {
    fn append(&mut self, region: Region) {
        for inst in region {
            self.b.location = inst.location;
            let steers = self.steers.next() == Some(true);
            match inst.op {
                Op::Pipeline(_) => self.pipeline(inst),
                Op::If(..) | Op::Loop(..) | Op::For(..) | Op::Block(..) => {
                    self.nested(inst, steers)
                }
                ref op if is_cube_barrier(op) => self.voting_barrier(|this| this.b.extend([inst])),
                ref op => {
                    if let &Op::Assert(holds, site, _) = op {
                        // A branch among `wgmma`s can make ptxas serialise them, so there the
                        // report waits for their commit.
                        if self.open.is_none() || self.is_divergent {
                            self.report_unless(holds, site);
                        }
                    } else if matches!(op, Op::Barrier(_)) || steers && matches!(op, Op::Plane(_)) {
                        self.check_plane();
                    }
                    self.hazards.fault |= self.may_fault(op);
                    self.hazards.load |= is_guarded_load(op);
                    self.b.extend([inst]);
                }
            }
        }
    }

    fn nested(&mut self, mut inst: Inst, steers: bool) {
        if steers {
            self.check_plane();
        }
        let has = |test: fn(Step) -> bool| {
            holds(&inst, |op| matches!(op, Op::Pipeline(op) if test(op.step)))
        };
        let (commits, multiplies) =
            (has(|step| step == Step::WgmmaCommit), has(|step| matches!(step, Step::Wgmma { .. })));
        let (faults_inside, was_open) =
            (holds(&inst, |op| self.may_fault(op)), self.open.is_some());
        // A check in a region counts only there, since part of a plane may have passed it by.
        let after = Hazards {
            fault: self.hazards.fault || faults_inside,
            load: self.hazards.load || holds(&inst, is_guarded_load),
            stop: self.hazards.stop || faults_inside && steers && (commits || !was_open),
        };
        let before = if inst.op.is_loop() { after } else { self.hazards };
        let (open, was_divergent) = (self.open, self.is_divergent);
        self.is_divergent |= was_open && !commits && !multiplies;
        let mut left_open = None;
        for nested in inst.op.regions_mut() {
            (self.hazards, self.open) = (before, open);
            self.b.open();
            self.append(std::mem::take(nested));
            *nested = self.b.close();
            left_open = left_open.or(self.open);
        }
        (self.hazards, self.open, self.is_divergent) = (after, left_open, was_divergent);
        self.b.extend([inst]);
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
            WaitPhase => {
                self.check_plane();
                self.wait(op);
            }
            Arrive | ArriveExpecting | ArriveInCube | TmaLoad { .. } | TmaStore(_) => {
                self.check_plane();
                let faulted = self.faults.has_faulted(&mut self.b);
                let is_sound = self.b.unary(UnaryOp::Not, faulted);
                self.b.when(is_sound, |b| b.extend([inst]));
            }
            // A cube that has stopped also comes to this barrier.
            SyncCluster => {
                self.voting_barrier(|this| this.b.push(Op::Barrier(Barrier::Cube)));
                self.b.extend([inst]);
                self.poll();
            }
            SyncWarpgroup => self.voting_barrier(|this| this.b.extend([inst])),
            WgmmaFence
            | Wgmma { .. }
            | WgmmaCommit
            | WgmmaWait(_)
            | ReleaseRegisters(_)
            | AcquireRegisters(_) => {
                let begins = matches!(op.step, WgmmaFence | Wgmma { .. });
                if begins && (self.open.is_none() || self.hazards.load) {
                    self.check_plane();
                    self.hazards.load = false;
                }
                // These need the whole warpgroup.
                if std::mem::take(&mut self.hazards.stop) {
                    self.push(SyncWarpgroup, Vec::new(), None);
                }
                if op.step == WgmmaCommit {
                    self.commit(op.accumulator);
                    self.open = None;
                } else {
                    self.open = op.accumulator.filter(|_| begins).or(self.open);
                    self.b.extend([inst]);
                }
            }
            _ => self.b.extend([inst]),
        }
    }

    fn push(&mut self, step: Step, operands: Vec<Value>, accumulator: Option<MatrixId>) {
        self.b.push(Op::Pipeline(Box::new(PipelineOp {
            step,
            places: Vec::new(),
            operands,
            accumulator,
            lhs: None,
        })));
    }

    fn commit(&mut self, accumulator: Option<MatrixId>) {
        self.push(Step::WgmmaCommit, Vec::new(), accumulator);
        if self.hazards.fault {
            self.faults.report(&mut self.b);
        }
    }

    fn stop(&mut self) {
        let faulted = self.faults.has_faulted(&mut self.b);
        self.push(Step::Stop, vec![faulted], None);
    }

    /// Stops a plane that has a faulted unit.
    fn check_plane(&mut self) {
        match self.open {
            _ if !self.hazards.fault || self.is_divergent => {}
            Some(_) => self.voting_barrier(|this| this.push(Step::SyncWarpgroup, Vec::new(), None)),
            None => {
                self.stop();
                self.hazards = Hazards { stop: true, ..Hazards::default() };
            }
        }
    }

    /// Appends a `barrier` of the cube or the warpgroup, at which all of them may stop. Stopping
    /// can wait only for `wgmma`s that are committed, so an open group is committed first. That only
    /// makes later waits stricter.
    fn voting_barrier(&mut self, barrier: impl FnOnce(&mut Self)) {
        if self.open.is_some() {
            self.commit(self.open);
        }
        if self.hazards.fault {
            self.stop();
        }
        barrier(self);
        self.hazards = Hazards::default();
        if self.open.is_some() {
            self.push(Step::WgmmaFence, Vec::new(), self.open);
        }
    }

    fn poll(&mut self) {
        self.faults.poll(&mut self.b);
        self.hazards.fault = true;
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
            let (gave_up, [none, limit]) =
                (b.get(has_given_up), [0, WAIT_LIMIT].map(|n| b.constant(n)));
            let mut op = PipelineOp { step: Step::TryPhase, ..wait.clone() };
            op.operands.push(b.select(gave_up, none, limit));
            let is_over = b.value(Op::Pipeline(Box::new(op)), Elem::Bool);
            b.when(is_over, |b| b.push(Op::Break(label)));
            faults.poll(b);
            let faulted = faults.has_faulted(b);
            b.set(has_given_up, faulted);
            b.when(faulted, |b| b.push(Op::Break(label)));
        });
        self.hazards.fault = true;
    }
}
