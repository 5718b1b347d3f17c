//! Decides how units leave each loop after a fault.
//!
//! A unit that has faulted carries on with values that Rust would never have reached, so any loop
//! may be endless. But units that wait for each other must leave together.

use super::counted::Counted;
use crate::dependence::Dependence;
use crate::ranges::{Interval, Ranges, Term, TermId};
use crate::walk::contains;
use crate::*;

/// The turns that nested loops may take between them, and still be left to end by themselves.
const SHORT: Interval = Interval::new(i64::MIN, 1 << 20);
const NATURAL: Interval = Interval::new(0, i64::MAX);

/// How a loop is left.
#[derive(Clone, Copy)]
pub enum Exit {
    /// By a faulted unit, at its next turn.
    Alone,
    /// The same, between strips of turns, so that a driver still sees a loop that it can unroll.
    BetweenStrips(Counted),
    /// By each plane that has a faulted unit.
    ByPlane,
    /// By the whole cube, which votes now and then at the start of a turn.
    ByCube,
    /// The same, but after a barrier, since only there is the whole cube sure to be.
    AtBarriers,
}

/// What is added to a branch, a block or a loop.
#[derive(Clone, Copy, Default)]
pub struct Plan {
    /// Whether the cube first votes, and skips it after a fault.
    pub vote_first: bool,
    pub exit: Option<Exit>,
    /// Whether each turn looks for another unit's fault, since it may be waiting for that unit.
    pub polls: bool,
}

struct Planner<'a> {
    kernel: &'a Kernel,
    ranges: Ranges,
    uniformity: Uniformity,
    /// For each instruction, whether it decides if units reach a barrier, or a plane's operation.
    steers_barrier: Vec<bool>,
    steers_plane: Vec<bool>,
    /// For each instruction, whether it depends on what an atomic gives.
    follows_atomic: Vec<bool>,
    may_have_faulted: bool,
    plans: Vec<Plan>,
}

fn is_cube_barrier(op: &Op) -> bool {
    matches!(op, Op::Barrier(Barrier::Cube | Barrier::Storage))
}

/// Whether other units or the hardware count on `op`, which is not a barrier.
fn is_handshake(op: &Op) -> bool {
    use Step::{CommitCopies, Copy, WaitCopies};
    matches!(op, Op::Pipeline(op) if !matches!(op.step, Copy(_) | CommitCopies | WaitCopies(_)))
}

fn holds(inst: &Inst, test: impl Fn(&Op) -> bool) -> bool {
    inst.op.regions().any(|region| contains(region, &test))
}

/// A plan for each instruction, in the order of [`Inst::visit`].
pub fn of(kernel: &mut Kernel) -> Vec<Plan> {
    let waits = |op: &Op| matches!(op, Op::Barrier(_)) || is_handshake(op);
    let uses_plane = |op: &Op| matches!(op, Op::Plane(_) | Op::Matrix(_));
    let dependence = Dependence::new(kernel);
    let mut planner = Planner {
        kernel,
        ranges: Ranges::of(kernel),
        uniformity: Uniformity::of(kernel),
        steers_barrier: dependence.needed_by(|inst| holds(inst, waits)),
        steers_plane: dependence.needed_by(|inst| holds(inst, uses_plane)),
        follows_atomic: dependence.affected_by(|inst| matches!(inst.op, Op::Atomic(..))),
        may_have_faulted: false,
        plans: Vec::new(),
    };
    planner.region(&kernel.body, None);
    let Planner { ranges, plans, .. } = planner;
    ranges.commit(kernel);
    plans
}

impl Planner<'_> {
    /// Plans a region, which runs at most `turns` times between checks.
    fn region(&mut self, region: &[Inst], turns: Option<TermId>) {
        let is_assert = |op: &Op| matches!(op, Op::Assert(..));
        for inst in region {
            let (mut plan, mut turns) = (Plan::default(), turns);
            // After a fault, units may disagree on a condition that they otherwise share.
            let may_split = self.may_have_faulted && !self.uniformity.is_uniform_inside(inst);
            plan.vote_first = may_split && holds(inst, is_cube_barrier);
            self.may_have_faulted |= is_assert(&inst.op);
            if let Op::Loop(_, body) = &inst.op {
                let before = self.may_have_faulted;
                let counted = Counted::of(self.kernel, body);
                plan.polls = counted.is_none()
                    && self.follows_atomic[self.plans.len()]
                    && holds(inst, |op| matches!(op, Op::Atomic(..)));
                self.may_have_faulted |= plan.polls || contains(body, &is_assert);
                let counted = counted.filter(|_| self.may_have_faulted);
                turns = counted.and_then(|counted| self.short_turns(counted, turns));
                if turns.is_none() && holds(inst, is_handshake) {
                    // Leaving would strand a copy in flight, or another unit that waits for this.
                    plan.vote_first = before && self.kernel.cluster == 1;
                } else if turns.is_none() && self.may_have_faulted {
                    plan.exit = Some(self.exit(inst, counted));
                }
            }
            plan.vote_first &= self.uniformity.is_uniform_before(inst);
            self.plans.push(plan);
            inst.op.regions().for_each(|nested| self.region(nested, turns));
        }
    }

    /// The turns of a loop that starts `outer` times, if they are few.
    fn short_turns(&mut self, counted: Counted, outer: Option<TermId>) -> Option<TermId> {
        let ranges = &mut self.ranges;
        let [end, counter] = ranges.operands(counted.done);
        let (both, none) = (ranges.union(end, counter), ranges.constant(Interval::point(0)));
        let mut term = |op, a, b| ranges.term(Term::Binary(op, Elem::I64, a, b));
        let distance = term(BinaryOp::Sub, end, counter);
        let own = term(BinaryOp::Max, distance, none);
        let turns = outer.map_or(own, |outer| term(BinaryOp::Mul, outer, own));
        let is_short = ranges.assume(turns, &[SHORT])
            && (self.kernel[counted.end].elem.is_signed() || ranges.assume(both, &[NATURAL]));
        is_short.then_some(turns)
    }

    fn exit(&self, inst: &Inst, counted: Option<Counted>) -> Exit {
        let position = self.plans.len();
        let plane_waits = || holds(inst, |op| *op == Op::Barrier(Barrier::Plane));
        if self.steers_barrier[position] && self.uniformity.is_uniform_inside(inst) {
            Exit::ByCube
        } else if holds(inst, is_cube_barrier) {
            Exit::AtBarriers
        } else if self.steers_plane[position] || plane_waits() {
            Exit::ByPlane
        } else {
            let is_innermost = !holds(inst, |op| matches!(op, Op::Loop(..)));
            counted.filter(|_| is_innermost).map_or(Exit::Alone, Exit::BetweenStrips)
        }
    }
}
