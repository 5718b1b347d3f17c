//! Makes a random kernel that ends, and has no race: each unit has its own part of every memory.

mod control;

use super::UNITS;
use cubecl_fuzz::Random;
use cubecl_ir::{
    BinaryOp::*,
    Elem::*,
    PlaneOp::*,
    Reduction::{Product, Sum},
    UnaryOp::*,
    *,
};

/// Instructions in a region at each depth, at most.
const STATEMENTS: [usize; 6] = [24, 9, 6, 4, 3, 2];

/// The buffer after the record. Narrow atomics need one that nothing else touches.
const ONLY_ATOMIC: MemoryId = MemoryId(1);

struct Generator<'a> {
    b: Builder,
    random: &'a mut Random,
    /// The few types of this kernel, so that its values meet.
    types: Vec<Elem>,
    /// For each memory, the scalars that one unit has.
    lens: Vec<u32>,
    /// The unit's position in the launch.
    unit: Value,
    slots: Vec<Slot>,
    // Those in scope.
    values: Vec<Value>,
    labels: Vec<Label>,
    may_fault: bool,
    /// Whether the device lacks 64-bit integers, and so their atomics and the bits of an `f64`.
    emulates_long: bool,
}

/// A kernel, and the scalars that one unit has of each of its memories.
pub fn kernel(random: &mut Random, emulates_long: bool) -> (Kernel, Vec<u32>) {
    let (units, index) = (random.pick(&[1, UNITS, UNITS]), random.pick(&[U32, U32, U64]));
    let index = if emulates_long { U32 } else { index };
    let mut b = Builder::new(Kernel::new("random", [units, 1, 1], index));
    let position = if units == 1 { Builtin::CubePos } else { Builtin::UnitPos };
    let unit = b.builtin(position(Axis::X));
    let all = Vec::from_iter(Elem::VALUES.iter().copied().filter(|&e| e != F64 || !emulates_long));
    let last = random.pick(&all);
    let types = vec![U32, Bool, random.pick(&all), random.pick(&[U64, I64, last, last])];
    let slots = types.iter().chain(&types[2..]).map(|&elem| b.kernel.new_slot(elem)).collect();
    let values = vec![unit, b.next_param(), b.next_param(), b.next_param()];
    let (lens, labels, may_fault) = (Vec::new(), Vec::new(), random.one_in(3));
    let mut generator =
        Generator { b, random, types, lens, unit, slots, values, labels, may_fault, emulates_long };
    generator.body();
    (generator.b.finish(), generator.lens)
}

impl Generator<'_> {
    fn body(&mut self) {
        let record = self.b.kernel.new_binding(U64, true);
        self.lens.push(self.slots.len() as u32);
        let elem = self.random.pick(&self.types[2..]);
        self.b.kernel.new_binding(if self.has_atomics(elem) { elem } else { U8 }, true);
        self.lens.push(3);
        for kind in [0, 1, 2, 3] {
            self.memory(kind);
        }
        let statements = self.region();
        self.b.extend(statements);
        if self.may_fault && self.random.one_in(4) {
            self.endless_after_a_fault();
        }
        for slot in self.slots.clone() {
            let mut value = self.b.get(slot);
            if self.b.elem(value).is_float() {
                // One NaN is as good as another.
                let elem = if self.b.elem(value) == F64 { F64 } else { F32 };
                let wide = self.b.cast(value, elem);
                let (is_nan, nan) =
                    (self.b.compare(CompareOp::Ne, wide, wide), self.b.int(elem, 99));
                let number = self.b.select(is_nan, nan, wide);
                value = self.b.bitcast(number, elem.unsigned());
            }
            let (value, position) = (self.b.cast(value, U64), self.index(slot.0));
            let access = self.own(record, position, 1);
            self.b.push(Op::Store(access, vec![value]));
        }
    }

    /// Declares a buffer to read, a buffer to write, shared memory or local memory.
    fn memory(&mut self, kind: u32) {
        let (elem, len) = (self.random.pick(&self.types), self.random.pick(&[3, 4, 6, 12, 16]));
        let kernel = &mut self.b.kernel;
        let memory = match kind {
            0 | 1 => kernel.new_binding(if elem == Bool { U32 } else { elem }, kind == 1),
            2 => kernel.new_memory(Space::Shared(len * UNITS), elem),
            _ => kernel.new_memory(Space::Local(len), elem),
        };
        self.lens.push(len);
        if kind < 2 {
            let first = self.index(0);
            let access = self.own(memory, first, 1);
            self.values.push(self.b.load(access, 1).first);
        } else {
            let (first, values) = (self.index(0), [self.value(elem), self.value(elem)]);
            let access = self.own(memory, first, len);
            self.b.push(Op::Store(access, values.into_iter().cycle().take(len as usize).collect()));
        }
    }

    fn has_atomics(&self, elem: Elem) -> bool {
        elem != Bool && (elem.bits() < 64 || !self.emulates_long)
    }

    fn index(&mut self, number: u32) -> Value {
        self.b.int(self.b.kernel.index, number)
    }

    /// An item of the unit's own part of `memory`.
    fn own(&mut self, memory: MemoryId, mut index: Value, width: u32) -> Access {
        if !matches!(self.b.kernel[memory].space, Space::Local(_)) {
            let items = self.index(self.lens[memory.index()] / width);
            let unit = self.b.cast(self.unit, self.b.kernel.index);
            let start = self.b.binary(Mul, unit, items);
            index = self.b.binary(Add, start, index);
        }
        Access { memory, index, guard: None }
    }

    fn value(&mut self, elem: Elem) -> Value {
        if self.random.one_in(4) {
            return self.b.constant(self.random.scalar(elem));
        }
        let recent = &self.values[self.values.len().saturating_sub(10)..];
        let alike: Vec<_> = recent.iter().copied().filter(|&v| self.b.elem(v) == elem).collect();
        let value = self.random.any(&alike).filter(|_| !self.random.one_in(5));
        let value = value.unwrap_or_else(|| self.random.pick(recent));
        self.b.cast(value, elem)
    }

    fn condition(&mut self) -> Value {
        use CompareOp::*;
        let elem = self.random.pick(&self.types);
        let (x, y) = (self.value(elem), self.value(elem));
        if elem == Bool && !self.random.one_in(4) {
            return x;
        }
        let condition = self.b.compare(self.random.pick(&[Eq, Ne, Lt, Lt, Le, Le]), x, y);
        self.values.push(condition);
        condition
    }

    fn region(&mut self) -> Region {
        let (scope, most) = (self.values.len(), STATEMENTS[self.b.depth()]);
        self.b.open();
        for _ in 0..self.random.below(most) + most / 6 {
            self.statement();
        }
        if let Some(label) = self.random.any(&self.labels).filter(|_| self.random.one_in(3)) {
            self.b.push(Op::Break(label));
        }
        self.values.truncate(scope);
        self.b.close()
    }

    fn statement(&mut self) {
        let (elem, slot) = (self.random.pick(&self.types), self.random.pick(&self.slots));
        let kinds = if self.b.depth() + 1 < STATEMENTS.len() { 24 } else { 19 };
        let value = match self.random.below(kinds) {
            0..6 => self.arithmetic(elem),
            6 if elem.is_int() && self.random.one_in(2) => {
                // Range analysis knows that such a difference does not wrap, if it is `x - y`.
                let (x, y, other) = (self.value(elem), self.value(elem), self.value(elem));
                let (op, [a, b]) = (
                    self.random.pick(&[CompareOp::Lt, CompareOp::Le]),
                    self.random.pick(&[[x, y], [y, x]]),
                );
                let (condition, difference) = (self.b.compare(op, a, b), self.b.binary(Sub, x, y));
                let [a, b] = self.random.pick(&[[difference, other], [other, difference]]);
                self.b.select(condition, a, b)
            }
            6 => {
                let (condition, x, y) = (self.condition(), self.value(elem), self.value(elem));
                self.b.select(condition, x, y)
            }
            7..9 => self.b.get(slot),
            9..11 => {
                let value = self.value(self.b.kernel[slot].elem);
                return self.b.set(slot, value);
            }
            11..14 => return self.accumulate(),
            14..18 => return self.access(),
            18 if self.may_fault && self.random.one_in(2) => {
                let (first, second) = (self.condition(), self.condition());
                let either = self.b.binary(Or, first, second);
                return self.assert(either);
            }
            18 => {
                let (how, elem) =
                    (self.random.pick(&[Sum, Product]), self.random.pick(&[U32, U64, I64]));
                let (value, extreme) =
                    (self.value(elem), self.random.pick(&[Reduction::Min, Reduction::Max]));
                let ops = [
                    Reduce(how, value),
                    Reduce(extreme, value),
                    InclusiveScan(how, value),
                    ExclusiveScan(how, value),
                ];
                self.b.value(Op::Plane(self.random.pick(&ops)), elem)
            }
            22 if self.random.one_in(30) => return self.long_run(),
            19..22 => {
                let op = Op::If(self.condition(), self.region(), self.region());
                return self.b.push(op);
            }
            kind => return self.labelled(kind == 22),
        };
        self.values.push(value);
    }

    fn assert(&mut self, condition: Value) {
        self.b.location.line += 1;
        self.b.assert(condition, "asserted");
    }

    /// Mixes the newest value into the first slot, so that it and the way here are observed.
    fn accumulate(&mut self) {
        let (slot, newest) = (self.slots[0], self.values[self.values.len() - 1]);
        let (old, factor, term) = (self.b.get(slot), self.b.int(U32, 31), self.b.cast(newest, U32));
        let scaled = self.b.binary(Mul, old, factor);
        let sum = self.b.binary(Add, scaled, term);
        self.b.set(slot, sum);
    }

    /// An operation whose result is exact.
    fn arithmetic(&mut self, elem: Elem) -> Value {
        let (unary, binary): (&[_], &[_]) = match elem {
            Bool => (&[Not], &[And, Or, Xor, Min, Max]),
            _ if elem.is_float() => {
                (&[Neg, Abs, Floor, Trunc, Round, RoundEven, Sqrt], &[Add, Sub, Mul, Div, Rem])
            }
            _ => (
                &[Neg, Abs, Not, CountOnes, LeadingZeros, TrailingZeros, ReverseBits],
                &[Add, Add, Add, Sub, Mul, Mul, MulHi, Div, Rem, Min, Max, And, Or, Xor, Shl, Shr],
            ),
        };
        let x = if elem == Bool { self.condition() } else { self.value(elem) };
        match self.random.below(15) {
            14 if elem.is_int() => self.room_check(x),
            12 if elem.is_int() => self.alignment_check(x),
            13 if elem.is_int() => self.range_check(x),
            0..2 => self.b.unary(self.random.pick(unary), x),
            2 => self.b.cast(x, self.random.pick(Elem::VALUES)),
            3 if elem.is_int() => {
                let sized = Elem::VALUES.iter().copied().filter(|to| to.bits() == elem.bits());
                let sized = sized.filter(|&to| to != F64 || !self.emulates_long);
                self.b.bitcast(x, self.random.pick(&Vec::from_iter(sized)))
            }
            _ => {
                let op = self.random.pick(binary);
                let y = self.value(if matches!(op, Shl | Shr) { U32 } else { elem });
                self.b.binary(op, x, y)
            }
        }
    }

    fn with_small(&mut self, op: BinaryOp, x: Value) -> Value {
        let elem = if matches!(op, Shl | Shr) { U32 } else { self.b.elem(x) };
        let small = self.b.int(elem, self.random.pick(&[1, 2, 3, 4, 7, 8, 12, 16, 32, 63, 64]));
        self.b.binary(op, x, small)
    }

    /// The low bits of a multiple, of which the optimiser may know some.
    fn alignment_check(&mut self, x: Value) -> Value {
        let scale = self.random.pick(&[Mul, Shl, And]);
        let mut x = self.with_small(scale, x);
        for _ in 0..self.random.below(3) {
            let op = self.random.pick(&[Add, Sub, Mul, Div, Rem, Min, Max, Or, Xor, Shl, Shr]);
            x = self.with_small(op, x);
        }
        let x = self.b.cast(x, self.random.pick(&[self.b.elem(x), U8, U32, I64]));
        let low = self.random.pick(&[And, Rem]);
        self.with_small(low, x)
    }

    /// What slicing computes of `start..start + len`, which may wrap.
    fn range_check(&mut self, x: Value) -> Value {
        let (elem, op) = (self.b.elem(x), self.random.pick(&[Add, Add, Rem, Shr, Min]));
        let (start, len) = (self.with_small(op, x), self.value(elem));
        let len = if self.random.one_in(2) { self.with_small(And, len) } else { len };
        let end = self.b.binary(Add, self.random.pick(&[start, start, x]), len);
        let is_ordered = self.b.compare(CompareOp::Le, start, end);
        self.values.push(is_ordered);
        self.accumulate();
        self.b.binary(Sub, end, start)
    }

    /// Whether what is left after a bounded offset has room for a constant.
    fn room_check(&mut self, x: Value) -> Value {
        let len = self.b.int(self.b.elem(x), self.random.pick(&[8, 64, 100]));
        let offset = self.with_small(And, x);
        let mut room = self.b.binary(Sub, len, offset);
        for _ in 0..self.random.below(3) {
            let op = self.random.pick(&[Add, Sub, Mul, Div, Min, Max, Or, Shr]);
            room = self.with_small(op, room);
        }
        let needed = self.b.int(self.b.elem(x), self.random.below(70) as u32);
        self.b.compare(self.random.pick(&[CompareOp::Lt, CompareOp::Le]), needed, room)
    }

    fn access(&mut self) {
        let memory = MemoryId(1 + self.random.below(self.lens.len() - 1) as u32);
        let (Memory { elem, space, .. }, len) = (&self.b.kernel[memory], self.lens[memory.index()]);
        let (elem, space) = (*elem, *space);
        let writes =
            !matches!(space, Space::Global { writable: false, .. }) && self.random.one_in(2);
        let is_mixed = writes && elem.bits() >= 32 && !matches!(space, Space::Local(_));
        let atomic =
            memory == ONLY_ATOMIC || is_mixed && self.has_atomics(elem) && self.random.one_in(4);
        let widths = [1, 1, 1, 2, 3, 4, 6, 8, 16].into_iter().filter(|width| len % width == 0);
        let width = if atomic { 1 } else { self.random.pick(&Vec::from_iter(widths)) };

        let (items, any) = (self.index(len / width), self.value(self.b.kernel.index));
        let position = match self.random.below(4) {
            // So that a local array is often indexed by constants alone.
            kind if kind == 0 || matches!(space, Space::Local(3 | 6 | 16)) => {
                let position = self.random.below((len / width) as usize);
                self.index(position as u32)
            }
            1 => self.b.binary(Rem, any, items),
            _ => any,
        };
        let mut guard = self.b.compare(CompareOp::Lt, position, items);
        if self.may_fault && self.random.one_in(3) {
            self.assert(guard);
        } else if self.random.one_in(4) {
            let also = self.condition();
            guard = self.b.binary(And, guard, also);
        }
        let access = Access { guard: Some(guard), ..self.own(memory, position, width) };
        if atomic {
            let op = self.atomic(elem);
            self.values.push(self.b.value(Op::Atomic(op, access), elem));
        } else if writes {
            let values = (0..width).map(|_| self.value(elem)).collect();
            self.b.push(Op::Store(access, values));
        } else {
            let lanes = Vec::from_iter(self.b.load(access, width).iter());
            self.values.extend([self.random.pick(&lanes), self.random.pick(&lanes)]);
        }
    }

    fn atomic(&mut self, elem: Elem) -> AtomicOp {
        let value = self.value(elem);
        match self.random.below(5) {
            0 => AtomicOp::Load,
            1 => AtomicOp::Swap(value),
            _ if elem.is_float() => AtomicOp::Update(Add, value),
            2 => AtomicOp::CompareSwap { expected: self.value(elem), new: value },
            _ => AtomicOp::Update(self.random.pick(&[Add, Min, Max, And, Or, Xor]), value),
        }
    }
}
