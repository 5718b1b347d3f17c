//! Blocks and loops.

use super::{Generator, UNITS};
use cubecl_ir::{BinaryOp::*, Elem::*, *};

impl Generator<'_> {
    pub(super) fn labelled(&mut self, repeats: bool) {
        let label = self.b.kernel.new_label();
        self.labels.push(label);
        if repeats {
            self.counted(label);
        } else {
            let body = self.region();
            self.b.push(Op::Block(label, body));
        }
        self.labels.pop();
    }

    /// A `For` of a few iterations, or a `while` loop that does the same.
    fn counted(&mut self, label: Label) {
        let elem = self.random.pick(&[U32, U32, U64, U64, I64, I8]);
        let [zero, one, three] = [0, 1, 3].map(|n| self.b.int(elem, n));
        let start = if self.random.one_in(2) { zero } else { self.value(elem) };
        let iterations = self.value(elem);
        let iterations = self.b.binary(And, iterations, three);
        let mut end = self.b.binary(Add, start, iterations);
        if self.random.one_in(4) {
            let limit = self.value(elem);
            end = self.b.binary(Min, end, limit);
        }
        if !self.random.one_in(3) {
            let counter = self.b.kernel.new_value(elem);
            let body = self.iteration(counter);
            return self.b.push_defining(Op::For(label, start, end, body), Results::one(counter));
        }
        let slot = self.b.kernel.new_slot(elem);
        self.b.set(slot, start);
        self.b.open();
        let counter = self.b.get(slot);
        let (done, next) =
            (self.b.compare(CompareOp::Le, end, counter), self.b.binary(Add, counter, one));
        self.b.when(done, |b| b.push(Op::Break(label)));
        self.b.set(slot, next);
        let body = [self.b.close(), self.iteration(counter)].concat();
        self.b.push(Op::Loop(label, body));
        self.values.push(self.b.get(slot));
    }

    fn iteration(&mut self, counter: Value) -> Region {
        let scope = self.values.len();
        self.b.open();
        self.values.push(counter);
        self.accumulate();
        while self.may_fault && self.random.one_in(2) {
            self.check_affine_index(counter, scope);
        }
        let head = self.b.close();
        let body = [head, self.region()].concat();
        self.values.truncate(scope);
        body
    }

    /// Asserts a bound on a multiple of `counter` plus an offset, which are made of the first
    /// `invariants` values in scope.
    fn check_affine_index(&mut self, counter: Value, invariants: usize) {
        let (elem, inner) = (self.b.elem(counter), self.values.split_off(invariants));
        let mut index = counter;
        for _ in 0..self.random.below(3) {
            let (op, other) = (self.random.pick(&[Add, Sub, Mul, Mul, Shl]), self.value(elem));
            index = match op == Shl || self.random.one_in(2) {
                true => self.with_small(op, index),
                false => self.b.binary(op, index, other),
            };
        }
        let (op, len) = (self.random.pick(&[CompareOp::Lt, CompareOp::Le]), self.value(elem));
        let inside = self.b.compare(op, index, len);
        self.assert(inside);
        self.values.extend(inner);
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
        let is_for = !faults_before && self.random.one_in(2);
        self.b.open();
        let iteration = if is_for { self.b.kernel.new_value(U64) } else { self.b.get(counter) };
        if !is_for {
            let (done, next) = (
                self.b.compare(CompareOp::Le, end, iteration),
                self.b.binary(Add, iteration, step),
            );
            self.b.when(done, |b| b.push(Op::Break(label)));
            self.b.set(counter, next);
        }
        let meeting = self.random.below(3);
        if !faults_before {
            let culprit = self.b.int(U32, self.random.below(UNITS as usize) as u32);
            let (is_early, is_other) = (
                self.b.compare(CompareOp::Lt, iteration, three),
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
        match is_for {
            true => self.b.push_defining(Op::For(label, zero, end, body), Results::one(iteration)),
            false => self.b.push(Op::Loop(label, body)),
        }
    }
}
