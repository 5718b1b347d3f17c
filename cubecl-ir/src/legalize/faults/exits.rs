//! Adds the exits by which a fault ends a launch.

use super::Faults;
use super::plan::{Exit, Plan};
use super::vote::Ballot;
use crate::*;

/// Iterations or barriers from one vote to the next: a power of two.
const VOTE_PERIOD: u32 = 256;
/// The iterations after which a faulted unit that has met no vote leaves by itself.
const PATIENCE: u32 = 4 * VOTE_PERIOD;
/// Iterations in a strip, or from one of a unit's polls to the next: a power of two.
const STRIP: u32 = 1024;

struct Exits {
    b: Builder,
    plans: std::vec::IntoIter<Plan>,
    faults: Faults,
    /// Counts towards the next vote. It is the same in each of a cube's units.
    ticks: Slot,
    /// Counts towards the unit's next poll.
    iterations: Slot,
    ballot: Ballot,
}

/// A loop that is given an exit, and whether it polls.
#[derive(Clone, Copy)]
struct Leaving {
    label: Label,
    polls: bool,
}

pub(crate) fn add(mut kernel: Kernel, plans: Vec<Plan>, faults: Faults, ballot: Ballot) -> Kernel {
    if plans.is_empty() {
        return kernel;
    }
    let (plans, body) = (plans.into_iter(), std::mem::take(&mut kernel.body));
    let (iterations, ticks) = (kernel.new_slot(Elem::U32), kernel.new_slot(Elem::U32));
    (kernel[iterations].name, kernel[ticks].name) = (Some("iterations"), Some("ticks"));
    let mut exits = Exits { b: Builder::new(kernel), plans, faults, ticks, iterations, ballot };
    exits.append(body, None);
    exits.b.finish()
}

impl Exits {
    fn region(&mut self, build: impl FnOnce(&mut Self)) -> Region {
        self.b.open();
        build(self);
        self.b.close()
    }

    fn when(&mut self, condition: Value, then: impl FnOnce(&mut Self)) {
        let then = self.region(then);
        self.b.push(Op::If(condition, then, Region::new()));
    }

    fn leave_if(&mut self, condition: Value, label: Label) {
        self.b.when(condition, |b| b.push(Op::Break(label)));
    }

    /// Appends `region`, whose barriers are followed by votes on whether to leave `voting`.
    fn append(&mut self, region: Region, voting: Option<Leaving>) {
        for inst in region {
            self.b.location = inst.location;
            let plan = self.plans.next().unwrap_or_default();
            if plan.reports_first {
                self.faults.report(&mut self.b);
            }
            if plan.vote_first {
                let faulted = self.ballot.vote(&mut self.b, self.faults);
                let sound = self.b.unary(UnaryOp::Not, faulted);
                self.when(sound, |this| this.inst(inst, plan, voting));
            } else {
                self.inst(inst, plan, voting);
            }
        }
    }

    fn inst(&mut self, mut inst: Inst, plan: Plan, voting: Option<Leaving>) {
        if let Some(Exit::BetweenStrips) = plan.exit {
            return self.strip_mine(inst, plan.polls);
        } else if let (Op::Loop(label, body) | Op::For(label, .., body), Some(exit)) =
            (&mut inst.op, plan.exit)
        {
            let (own, body_before) =
                (Leaving { label: *label, polls: plan.polls }, std::mem::take(body));
            *body = self.region(|this| this.body_with_exit(own, body_before, exit, voting));
        } else {
            for nested in inst.op.regions_mut() {
                *nested = self.region(|this| this.append(std::mem::take(nested), voting));
            }
        }
        let is_barrier = matches!(inst.op, Op::Barrier(Barrier::Cube | Barrier::Storage));
        self.b.extend([inst]);
        if let Some(voting) = voting.filter(|_| is_barrier) {
            self.tick(voting);
        }
    }

    /// Appends a loop's body, with its exit.
    fn body_with_exit(
        &mut self,
        own: Leaving,
        body: Region,
        exit: Exit,
        mut voting: Option<Leaving>,
    ) {
        let (Leaving { label, polls }, iterations) = (own, self.iterations);
        if polls && matches!(exit, Exit::Alone | Exit::ByPlane) {
            self.every(STRIP, iterations, |this| {
                this.poll();
                if matches!(exit, Exit::Alone) {
                    let faulted = this.faults.has_faulted(&mut this.b);
                    this.leave_all_if(faulted, label, STRIP, iterations);
                }
            });
        }
        let faulted = self.faults.has_faulted(&mut self.b);
        match exit {
            Exit::Alone if polls => {}
            Exit::Alone | Exit::BetweenStrips => self.leave_if(faulted, label),
            Exit::ByPlane => {
                let any = self.b.value(Op::Plane(PlaneOp::Any(faulted)), Elem::Bool);
                self.leave_if(any, label);
            }
            Exit::ByCube => self.tick(own),
            Exit::AtBarriers => {
                voting = Some(own);
                let (waited, b) = (self.b.kernel.new_slot(Elem::U32), &mut self.b);
                let (before, step) = (b.get(waited), b.cast(faulted, Elem::U32));
                let (after, patience) =
                    (b.binary(BinaryOp::Add, before, step), b.constant(PATIENCE));
                b.set(waited, after);
                let gives_up = b.compare(CompareOp::Le, patience, after);
                self.leave_if(gives_up, label);
            }
        }
        self.append(body, voting);
    }

    /// Appends a `For` as a loop of strips, each a `For` of up to [`STRIP`] iterations.
    fn strip_mine(&mut self, inst: Inst, polls: bool) {
        let Op::For(label, start, end, body) = inst.op else {
            unreachable!("only a `For` is planned in strips")
        };
        let (body, elem) = (self.region(|this| this.append(body, None)), self.b.elem(start));
        self.b.location = inst.location;
        let next_start = self.b.kernel.new_slot(elem);
        self.b.set(next_start, start);
        let strips = self.region(|this| {
            let faulted = this.faults.has_faulted(&mut this.b);
            this.leave_if(faulted, label);
            let b = &mut this.b;
            let length = b.int(elem, Const::max_value(elem).bits().min(STRIP.into()));
            let (start, inner) = (b.get(next_start), b.kernel.new_label());
            let next = b.binary(BinaryOp::Add, start, length);
            let (wraps, nearer) =
                (b.compare(CompareOp::Lt, next, start), b.binary(BinaryOp::Min, next, end));
            let limit = b.select(wraps, end, nearer);
            b.push_defining(Op::For(inner, start, limit, body), inst.results);
            b.set(next_start, limit);
            let done = b.compare(CompareOp::Le, end, limit);
            this.leave_if(done, label);
            if polls {
                this.poll();
            }
        });
        self.b.push(Op::Loop(label, strips));
    }

    /// Looks for another unit's fault. The unit first reports its own, since after leaving the loop
    /// it may have to wait for neighbours that need that report to leave too.
    fn poll(&mut self) {
        self.faults.report(&mut self.b);
        self.faults.poll(&mut self.b);
    }

    /// Counts towards a vote, by which the cube leaves a loop after a fault.
    fn tick(&mut self, Leaving { label, polls }: Leaving) {
        self.every(VOTE_PERIOD, self.ticks, |this| {
            if polls {
                this.poll();
            }
            let faulted = this.ballot.vote(&mut this.b, this.faults);
            this.leave_all_if(faulted, label, VOTE_PERIOD, this.ticks);
        });
    }

    /// Raises `counter`, and appends what is done once in a `period`.
    fn every(&mut self, period: u32, counter: Slot, then: impl FnOnce(&mut Self)) {
        let [zero, one, mask] = [0, 1, period - 1].map(|n| self.b.constant(n));
        let before = self.b.get(counter);
        let after = self.b.binary(BinaryOp::Add, before, one);
        let phase = self.b.binary(BinaryOp::And, after, mask);
        self.b.set(counter, phase);
        let is_due = self.b.compare(CompareOp::Eq, phase, zero);
        self.when(is_due, then);
    }

    /// Leaves `label`, and sets `counter` so that every later loop checks in its first iteration.
    fn leave_all_if(&mut self, condition: Value, label: Label, period: u32, counter: Slot) {
        self.b.when(condition, |b| {
            let last = b.constant(period - 1);
            b.set(counter, last);
            b.push(Op::Break(label));
        });
    }
}
