//! Adds the exits by which a fault ends a launch.

use super::Faults;
use super::counted::Counted;
use super::plan::{self, Exit, Plan};
use crate::*;

/// Turns or barriers from one vote to the next: a power of two.
const VOTE_PERIOD: u32 = 256;
/// The turns after which a faulted unit that has met no vote leaves by itself.
const PATIENCE: u32 = 4 * VOTE_PERIOD;
/// Turns in a strip.
const STRIP: u64 = 1024;

struct Exits {
    b: Builder,
    plans: std::vec::IntoIter<Plan>,
    faults: Faults,
    /// Counts towards the next vote. It is the same in each of a cube's units.
    ticks: Slot,
    /// The shared word in which a cube votes, unless the kernel leaves no room.
    ballot: Option<MemoryId>,
}

pub fn add(mut kernel: Kernel, faults: Faults, device: &Capabilities) -> Kernel {
    if !crate::walk::contains(&kernel.body, &|op| matches!(op, Op::Loop(..) | Op::Barrier(_))) {
        return kernel;
    }
    let (plans, body) = (plan::of(&mut kernel).into_iter(), std::mem::take(&mut kernel.body));
    let (ticks, ballot) =
        (kernel.new_slot(Elem::U32), kernel.new_memory(Space::Shared(1), Elem::U32));
    (kernel[ticks].name, kernel[ballot].name) = (Some("ticks"), Some("faulted"));
    let ballot =
        Some(ballot).filter(|_| kernel.shared_layout().1 <= device.max_shared_bytes.into());
    let mut exits = Exits { b: Builder::new(kernel), plans, faults, ticks, ballot };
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
    fn append(&mut self, region: Region, voting: Option<Label>) {
        for inst in region {
            self.b.location = inst.location;
            let plan = self.plans.next().unwrap_or_default();
            if plan.vote_first {
                let faulted = self.vote();
                let sound = self.b.unary(UnaryOp::Not, faulted);
                self.when(sound, |this| this.inst(inst, plan, voting));
            } else {
                self.inst(inst, plan, voting);
            }
        }
    }

    fn inst(&mut self, mut inst: Inst, plan: Plan, voting: Option<Label>) {
        if let (Op::Loop(label, body), Some(exit)) = (&mut inst.op, plan.exit) {
            *body = self.region(|this| {
                if plan.polls {
                    this.faults.poll(&mut this.b);
                }
                this.turn(*label, std::mem::take(body), exit, voting);
            });
        } else {
            for nested in inst.op.regions_mut() {
                *nested = self.region(|this| this.append(std::mem::take(nested), voting));
            }
        }
        let is_barrier = matches!(inst.op, Op::Barrier(Barrier::Cube | Barrier::Storage));
        self.b.extend([inst]);
        if let Some(label) = voting.filter(|_| is_barrier) {
            self.tick(label);
        }
    }

    /// Appends a loop's body, with its exit.
    fn turn(&mut self, label: Label, body: Region, exit: Exit, mut voting: Option<Label>) {
        let faulted = self.faults.has_faulted(&mut self.b);
        match exit {
            Exit::Alone => self.leave_if(faulted, label),
            Exit::BetweenStrips(counted) => return self.strip(label, body, counted),
            Exit::ByPlane => {
                let any = self.b.value(Op::Plane(PlaneOp::Any(faulted)), Elem::Bool);
                self.leave_if(any, label);
            }
            Exit::ByCube => self.tick(label),
            Exit::AtBarriers => {
                voting = Some(label);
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

    /// Appends a loop of up to [`STRIP`] of a counted loop's turns, and then that loop's exits.
    fn strip(&mut self, label: Label, body: Region, Counted { counter, end, test, .. }: Counted) {
        let mut body = self.region(|this| this.append(body, None));
        let b = &mut self.b;
        let length = Const::max_value(b.elem(end)).bits().min(STRIP);
        let (start, length) = (b.get(counter), b.int(b.elem(end), length));
        let next = b.binary(BinaryOp::Add, start, length);
        let (wraps, nearer) =
            (b.compare(CompareOp::Lt, next, start), b.binary(BinaryOp::Min, next, end));
        let limit = b.select(wraps, end, nearer);
        let Op::If(_, leave, _) = body.remove(test).op else { unreachable!("a test is an `If`") };
        let has_reached = |b: &mut Builder, bound| {
            let current = b.get(counter);
            b.compare(CompareOp::Le, bound, current)
        };
        b.repeat(|b, inner| {
            let done = has_reached(b, limit);
            b.when(done, |b| b.push(Op::Break(inner)));
            b.extend(body);
        });
        let done = has_reached(b, end);
        b.push(Op::If(done, leave, Region::new()));
        let faulted = self.faults.has_faulted(b);
        self.leave_if(faulted, label);
    }

    /// Counts towards a vote, by which the cube leaves `label` after a fault.
    fn tick(&mut self, label: Label) {
        let [zero, one, mask] = [0, 1, VOTE_PERIOD - 1].map(|n| self.b.constant(n));
        let before = self.b.get(self.ticks);
        let after = self.b.binary(BinaryOp::Add, before, one);
        self.b.set(self.ticks, after);
        let phase = self.b.binary(BinaryOp::And, after, mask);
        let is_due = self.b.compare(CompareOp::Eq, phase, zero);
        self.when(is_due, |this| {
            let faulted = this.vote();
            this.when(faulted, |this| {
                // Every later loop then votes in its first turn.
                this.b.set(this.ticks, mask);
                this.b.push(Op::Break(label));
            });
        });
    }

    /// Whether any of the cube's units has faulted. All of them must get here together.
    fn vote(&mut self) -> Value {
        let b = &mut self.b;
        let faulted = self.faults.has_faulted(b);
        let Some(memory) = self.ballot else { return faulted };
        let word = Access { memory, index: b.int(b.kernel.index, 0), guard: None };
        let [no, yes] = [0_u32, 1].map(|n| b.constant(n));
        b.push(Op::Atomic(AtomicOp::Store(no), word));
        b.push(Op::Barrier(Barrier::Cube));
        b.when(faulted, |b| b.push(Op::Atomic(AtomicOp::Store(yes), word)));
        b.push(Op::Barrier(Barrier::Cube));
        let outcome = b.load(word, 1).first;
        b.push(Op::Barrier(Barrier::Cube));
        b.compare(CompareOp::Ne, outcome, no)
    }
}
