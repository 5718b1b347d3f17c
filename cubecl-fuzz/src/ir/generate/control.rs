//! Blocks and loops.

use super::{Generator, UNITS};
use cubecl_ir::{BinaryOp::*, Elem::*, *};

impl Generator<'_> {
    pub(super) fn labelled(&mut self, repeats: bool) {
        let label = self.b.kernel.new_label();
        self.labels.push(label);
        let op = match repeats {
            true => Op::Loop(label, self.counted(label)),
            false => Op::Block(label, self.region()),
        };
        self.b.push(op);
        self.labels.pop();
    }

    /// The body of a loop of up to three turns.
    fn counted(&mut self, label: Label) -> Region {
        let elem = self.random.pick(&[U32, U32, U64, I64, I8]);
        let (counter, turns) = (self.b.kernel.new_slot(elem), self.value(elem));
        let [zero, one, three] = [0, 1, 3].map(|n| self.b.int(elem, n));
        let start = if self.random.one_in(2) { zero } else { self.value(elem) };
        let turns = self.b.binary(And, turns, three);
        let end = self.b.binary(Add, start, turns);
        self.b.set(counter, start);
        self.b.open();
        let turn = self.b.get(counter);
        let (done, next) =
            (self.b.compare(CompareOp::Le, end, turn), self.b.binary(Add, turn, one));
        self.b.when(done, |b| b.push(Op::Break(label)));
        self.b.set(counter, next);
        let mut body = self.b.close();
        self.values.push(turn);
        body.extend(self.region());
        self.values.pop();
        body
    }

    /// A block with more exits in a row than a device may nest.
    pub(super) fn long_run(&mut self) {
        let (label, key, mask) = (self.b.kernel.new_label(), self.value(U32), self.b.int(U32, 127));
        let key = self.b.binary(And, key, mask);
        self.b.open();
        for at in (0..self.random.pick(&[7, 20, 100])).rev() {
            self.accumulate();
            let at = self.b.int(U32, at);
            let leaves = self.b.compare(CompareOp::Eq, key, at);
            let target = self.random.any(&self.labels).filter(|_| self.random.one_in(20));
            self.b.when(leaves, |b| b.push(Op::Break(target.unwrap_or(label))));
        }
        let body = self.b.close();
        self.b.push(Op::Block(label, body));
    }

    /// A loop, whose units may wait for each other, that only a fault can keep from ending or end.
    pub(super) fn endless_after_a_fault(&mut self) {
        let [zero, one, three] = [0, 1, 3].map(|n| self.b.int(U64, n));
        let (label, counter) = (self.b.kernel.new_label(), self.b.kernel.new_slot(U64));
        let (faults_before, divisor) = (self.random.one_in(2), self.value(U64));
        let (step, end) = if faults_before {
            let is_nonzero = self.b.compare(CompareOp::Ne, divisor, zero);
            self.assert(is_nonzero);
            (self.b.binary(Div, divisor, divisor), three)
        } else {
            (one, self.b.constant(u64::MAX))
        };
        self.b.open();
        let turn = self.b.get(counter);
        let (done, next) =
            (self.b.compare(CompareOp::Le, end, turn), self.b.binary(Add, turn, step));
        self.b.when(done, |b| b.push(Op::Break(label)));
        self.b.set(counter, next);
        let meeting = self.random.below(3);
        if !faults_before {
            let culprit = self.b.int(U32, self.random.below(UNITS as usize) as u32);
            let (is_early, is_other) = (
                self.b.compare(CompareOp::Lt, turn, three),
                self.b.compare(CompareOp::Ne, self.unit, culprit),
            );
            // Where units do not meet, each must fault for the launch to end.
            let meets = meeting > 0 && self.b.kernel.units() > 1;
            let holds = if meets { self.b.binary(Or, is_early, is_other) } else { is_early };
            self.assert(holds);
        }
        let statements = self.region();
        self.b.extend(statements);
        if meeting == 1 {
            self.b.push(Op::Barrier(Barrier::Cube));
        } else if meeting == 2 {
            let sum = self.b.value(Op::Plane(PlaneOp::Reduce(Reduction::Sum, self.unit)), U32);
            self.b.set(self.slots[0], sum);
            self.b.push(Op::Barrier(Barrier::Plane));
        }
        let body = self.b.close();
        self.b.push(Op::Loop(label, body));
    }
}
