//! Decides how units leave each loop after a fault.
//!
//! A unit that has faulted carries on with values that Rust would never have reached, so any loop
//! may be endless, and so may one that reads what such a unit wrote, in this launch or an earlier
//! one. But units that wait for each other must leave together.

use crate::dependence::Dependence;
use crate::ranges::{Interval, Ranges, Term, TermId};
use crate::walk::{contains, holds};
use crate::*;

/// The iterations that nested loops may take between them, and still be left to end by themselves.
const SHORT: Interval = Interval::new(i64::MIN, 1 << 20);
const NATURAL: Interval = Interval::new(0, i64::MAX);

/// How a loop is left.
#[derive(Clone, Copy)]
pub(crate) enum Exit {
    /// By a faulted unit, at its next iteration or its next poll.
    Alone,
    /// The same, between strips of iterations, so that a driver still sees a loop that it can unroll.
    BetweenStrips,
    /// By each plane that has a faulted unit.
    ByPlane,
    /// By the whole cube, which votes now and then at the start of an iteration.
    ByCube,
    /// The same, but after a barrier, since only there is the whole cube sure to be.
    AtBarriers,
}

/// What is added to an instruction.
#[derive(Clone, Copy, Default)]
pub(crate) struct Plan {
    /// Whether the cube first votes, and skips it after a fault.
    pub vote_first: bool,
    pub exit: Option<Exit>,
    /// Whether the loop now and then looks for another unit's fault, which may have corrupted its data.
    pub polls: bool,
    /// Whether a unit first reports its fault, since it may not reach the end while others loop.
    pub reports_first: bool,
}

impl Plan {
    pub(crate) fn votes(&self) -> bool {
        self.vote_first || matches!(self.exit, Some(Exit::ByCube | Exit::AtBarriers))
    }

    /// Drops what a kernel that [stops](super::stops) does anyway: votes and reports.
    pub(crate) fn drop_votes_and_reports(&mut self, device: &Capabilities) {
        (self.vote_first, self.reports_first) = (false, false);
        if let Some(exit @ (Exit::ByPlane | Exit::ByCube | Exit::AtBarriers)) = &mut self.exit {
            *exit = if device.planes.is_some() { Exit::ByPlane } else { Exit::Alone };
        }
    }
}

struct Planner<'a> {
    kernel: &'a Kernel,
    ranges: Ranges,
    uniformity: Uniformity,
    /// For each instruction, whether it decides if units reach a barrier, or a plane's operation.
    steers_barrier: Vec<bool>,
    steers_plane: Vec<bool>,
    /// For each instruction, whether it depends on a buffer, on memory that other units of this
    /// launch may write, or on a plane's operation.
    follows_buffer: Vec<bool>,
    follows_others: Vec<bool>,
    follows_plane: Vec<bool>,
    /// Whether any unit may fault, which also ends the others' waits at mbarriers.
    any_may_fault: bool,
    may_have_faulted: bool,
    may_be_unreported: bool,
    /// Whether a report at the kernel's end may come too late for a loop that polls, or never.
    needs_early_reports: bool,
    plans: Vec<Plan>,
}

pub(crate) fn is_assert(op: &Op) -> bool {
    matches!(op, Op::Assert(..))
}

pub(crate) fn is_cube_barrier(op: &Op) -> bool {
    matches!(op, Op::Barrier(Barrier::Cube | Barrier::Storage))
}

pub(crate) fn is_wait(op: &Op) -> bool {
    matches!(op, Op::Pipeline(op) if op.step == Step::WaitPhase)
}

/// Whether `op` is a pipeline step that other units or the hardware wait for, such as an arrival
/// at an mbarrier, a TMA copy or a `wgmma`.
pub(crate) fn is_handshake(op: &Op) -> bool {
    use Step::{CommitCopies, Copy, GetAccumulator, SetAccumulator, WaitCopies};
    matches!(op, Op::Pipeline(op)
        if !matches!(op.step, Copy(_) | CommitCopies | WaitCopies(_) | GetAccumulator(_) | SetAccumulator(_)))
}

/// A plan for each instruction, in the order of [`Inst::visit`], or none if none needs one.
/// With `follows_fault`, an earlier launch's fault may have corrupted the data that it starts from.
pub(crate) fn of(kernel: &mut Kernel, follows_fault: bool) -> Vec<Plan> {
    let waits = |op: &Op| matches!(op, Op::Barrier(_));
    let uses_plane = |op: &Op| matches!(op, Op::Plane(_) | Op::Matrix(_)) || is_handshake(op);
    if !contains(&kernel.body, &|op| op.is_loop() || waits(op)) {
        return Vec::new();
    }
    let shares_buffers = contains(&kernel.body, &Op::shares_buffers);
    let space = |inst: &Inst| inst.op.access().map(|access| kernel[access.memory].space);
    let is_shared = |inst: &Inst| match space(inst) {
        Some(Space::Global { writable, .. }) => {
            writable && shares_buffers || matches!(inst.op, Op::Atomic(..))
        }
        space => matches!(space, Some(Space::Shared(_))),
    };
    let dependence = Dependence::new(kernel);
    let mut planner = Planner {
        kernel,
        ranges: Ranges::of(kernel),
        uniformity: Uniformity::of(kernel, UniformityScope::Cube),
        steers_barrier: dependence.needed_by(|inst| holds(inst, waits)),
        steers_plane: dependence.needed_by(|inst| holds(inst, uses_plane)),
        follows_buffer: dependence
            .affected_by(|inst| matches!(space(inst), Some(Space::Global { .. }))),
        follows_others: dependence.affected_by(is_shared),
        follows_plane: dependence.affected_by(|inst| matches!(inst.op, Op::Plane(_))),
        any_may_fault: follows_fault || contains(&kernel.body, &is_assert),
        may_have_faulted: follows_fault,
        may_be_unreported: false,
        needs_early_reports: false,
        plans: Vec::new(),
    };
    planner.region(&kernel.body, None);
    let Planner { ranges, mut plans, needs_early_reports, .. } = planner;
    plans.iter_mut().for_each(|plan| plan.reports_first &= needs_early_reports);
    ranges.commit(kernel);
    plans
}

impl Planner<'_> {
    /// Plans a region, which runs at most `iterations` times between tests for a fault.
    fn region(&mut self, region: &[Inst], iterations: Option<TermId>) {
        for inst in region {
            let (mut plan, mut iterations) = (Plan::default(), iterations);
            // After a fault, units may disagree on a condition that they otherwise share.
            let may_split = self.may_have_faulted && !self.uniformity.is_uniform_inside(inst);
            plan.vote_first = may_split && holds(inst, is_cube_barrier);
            if let Op::Loop(_, body) | Op::For(.., body) = &inst.op {
                iterations = self.plan_loop(inst, body, iterations, &mut plan);
            }
            plan.vote_first &= self.uniformity.is_uniform_before(inst);
            // Lavapipe drops a unit that a fault has sent to more barriers than the others reach.
            self.needs_early_reports |= self.may_have_faulted
                && is_cube_barrier(&inst.op)
                && !self.uniformity.is_uniform(inst);
            let is_seen =
                plan.polls || matches!(inst.op, Op::Barrier(_) | Op::Plane(_) | Op::Atomic(..));
            plan.reports_first = is_seen && std::mem::take(&mut self.may_be_unreported);
            self.plans.push(plan);
            let asserts = is_assert(&inst.op) || holds(inst, is_assert);
            let before = self.may_be_unreported;
            for nested in inst.op.regions() {
                self.may_be_unreported = before || asserts && inst.op.is_loop();
                self.region(nested, iterations);
            }
            self.may_be_unreported = before || asserts;
            self.may_have_faulted |= asserts || is_wait(&inst.op) && self.any_may_fault;
        }
    }

    /// Plans a loop that starts `outer` times, and gives its iterations if they need no exit.
    fn plan_loop(
        &mut self,
        inst: &Inst,
        body: &[Inst],
        outer: Option<TermId>,
        plan: &mut Plan,
    ) -> Option<TermId> {
        let at = self.plans.len();
        let follows_unit = self.follows_others[at] || self.follows_plane[at];
        let follows = self.follows_buffer[at] || self.any_may_fault && follows_unit;
        self.may_have_faulted |= contains(body, &is_assert);
        self.may_have_faulted |= self.any_may_fault && contains(body, &is_wait);
        if !self.may_have_faulted && !follows {
            return None;
        }
        let iterations = self.short_trip_count(inst, outer);
        if iterations.is_none() {
            let exit = self.exit(inst);
            (plan.exit, plan.polls, self.may_have_faulted) = (Some(exit), follows, true);
            self.needs_early_reports |= match exit {
                Exit::ByCube | Exit::AtBarriers => false,
                Exit::ByPlane => self.follows_others[at],
                _ => self.follows_others[at] || self.follows_plane[at],
            };
        }
        iterations
    }

    /// The iterations of a `For` that starts `outer` times, if there are few enough to need no exit.
    fn short_trip_count(&mut self, inst: &Inst, outer: Option<TermId>) -> Option<TermId> {
        let Op::For(..) = inst.op else { return None };
        let counter = inst.results.first;
        let ranges = &mut self.ranges;
        let [start, end] = ranges.operands(counter);
        let (both, none) = (ranges.union(end, start), ranges.constant(Interval::point(0)));
        let mut term = |op, a, b| ranges.term(Term::Binary(op, Elem::I64, a, b));
        let distance = term(BinaryOp::Sub, end, start);
        let own = term(BinaryOp::Max, distance, none);
        let iterations = outer.map_or(own, |outer| term(BinaryOp::Mul, outer, own));
        let is_short = ranges.assume(iterations, &[SHORT])
            && (self.kernel[counter].elem.is_signed() || ranges.assume(both, &[NATURAL]));
        is_short.then_some(iterations)
    }

    fn exit(&self, inst: &Inst) -> Exit {
        let position = self.plans.len();
        let plane_waits = || holds(inst, |op| *op == Op::Barrier(Barrier::Plane));
        if self.steers_barrier[position] && self.uniformity.is_uniform_inside(inst) {
            Exit::ByCube
        } else if holds(inst, is_cube_barrier) {
            Exit::AtBarriers
        } else if self.steers_plane[position] || plane_waits() {
            Exit::ByPlane
        } else if matches!(inst.op, Op::For(..)) && !holds(inst, Op::is_loop) {
            Exit::BetweenStrips
        } else {
            Exit::Alone
        }
    }
}
