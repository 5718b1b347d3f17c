//! Makes a random kernel of integers that come from units' positions, in cubes and grids of many shapes.
//!
//! `native` keeps such numbers as scalars, and hoists their comparisons, by rules about their low bits and about
//! wrapping. Four units in a row would meet few of those.

use cubecl_fuzz::Random;
use cubecl_ir::{BinaryOp::*, Elem::*, *};

const DIMS: [[u32; 3]; 8] =
    [[32, 1, 1], [16, 2, 1], [16, 1, 2], [8, 3, 2], [4, 5, 1], [24, 1, 1], [19, 1, 1], [3, 3, 3]];
pub const GRID: [u32; 3] = [11, 2, 1];

/// Scalars in the buffer that is read. Two more have four scalars, and one, for each unit.
pub const INPUT_LEN: u32 = 1024;

struct Generator<'a> {
    b: Builder,
    random: &'a mut Random,
    input: MemoryId,
    /// Every value is mixed into this, so that none is dropped.
    hash: Slot,
    slots: Vec<Slot>,
    // Those in scope.
    values: Vec<Value>,
    labels: Vec<Label>,
    /// Without loops and barriers, checks are hoisted.
    is_simple: bool,
}

/// A number near to where a rule changes.
pub fn edge(random: &mut Random) -> u32 {
    let near = random.pick(&[0, 0, 8, 16, 64, 256, 1 << 31]);
    let distance = random.pick(&[0, 0, 0, 1, 2, 3, 7, 40]);
    if random.one_in(3) { u32::wrapping_sub(near, distance) } else { near + distance }
}

pub fn kernel(random: &mut Random) -> Kernel {
    let dim = random.pick(&DIMS);
    let mut b = Builder::new(Kernel::new("ramps", dim, U32));
    let [input, vectors, hashes] =
        [false, true, true].map(|writes| b.kernel.new_binding(U32, writes));
    let (mut values, mut unit) = (vec![b.next_param(), b.next_param()], b.constant(0_u32));
    for axis in Axis::ALL.into_iter().rev() {
        let [own, cube] =
            [Builtin::UnitPos(axis), Builtin::CubePos(axis)].map(|one| b.builtin(one));
        let [len, all] =
            [1, GRID[axis as usize]].map(|cubes| b.constant(cubes * dim[axis as usize]));
        let (start, before) = (b.binary(Mul, cube, len), b.binary(Mul, unit, all));
        let absolute = b.binary(Add, own, start);
        unit = b.binary(Add, absolute, before);
        values.extend(if axis == Axis::X {
            vec![own, cube, absolute, absolute, unit]
        } else {
            vec![own]
        });
    }
    let (hash, slots) =
        (b.kernel.new_slot(U32), Vec::from_iter((0..3).map(|_| b.kernel.new_slot(U32))));
    let (labels, is_simple) = (Vec::new(), random.one_in(2));
    let mut generator = Generator { b, random, input, hash, slots, values, labels, is_simple };
    generator.statements(0, true);
    generator.copy_vector(vectors, unit);
    let hash = generator.b.get(hash);
    generator.b.push(Op::Store(Access { memory: hashes, index: unit, guard: None }, vec![hash]));
    generator.b.finish()
}

impl Generator<'_> {
    fn value(&mut self, elem: Elem) -> Value {
        let recent = self.values.len().saturating_sub(if self.random.one_in(2) { 4 } else { 99 });
        let value = self.random.pick(&self.values[recent..]);
        self.b.cast(value, elem)
    }

    fn operand(&mut self, elem: Elem) -> Value {
        let constant = edge(self.random);
        if self.random.one_in(3) { self.value(elem) } else { self.b.int(elem, constant) }
    }

    fn test(&mut self) -> Value {
        use CompareOp::*;
        let (elem, op) =
            (self.random.pick(&[U32, U32, U32, I32, U64]), self.random.pick(&[Lt, Lt, Le, Eq, Ne]));
        let (a, b) = (self.value(elem), self.operand(elem));
        let test =
            if self.random.one_in(2) { self.b.compare(op, a, b) } else { self.b.compare(op, b, a) };
        let Some(op) = self.random.pick(&[None, None, None, Some(And), Some(Or)]) else {
            return test;
        };
        let other = self.test();
        self.b.binary(op, test, other)
    }

    fn keep(&mut self, value: Value) {
        self.values.push(value);
        let b = &mut self.b;
        let (wide, [factor, half]) = (b.cast(value, U64), [31_u32, 32].map(|n| b.constant(n)));
        let (high, old) = (b.binary(Shr, wide, half), b.get(self.hash));
        let parts = [wide, high].map(|part| b.cast(part, U32));
        let new = parts.into_iter().fold(old, |hash, part| {
            let scaled = b.binary(Mul, hash, factor);
            b.binary(Add, scaled, part)
        });
        b.set(self.hash, new);
    }

    fn nested(&mut self, build: impl FnOnce(&mut Self)) -> Region {
        let known = self.values.len();
        self.b.open();
        build(self);
        self.values.truncate(known);
        self.b.close()
    }

    /// The whole cube runs them if it `is_together`.
    fn statements(&mut self, depth: usize, is_together: bool) {
        for _ in 0..[12, 4, 2, 2][depth] {
            let (elem, slot) =
                (self.random.pick(&[U32, U32, U32, I32, U64, I64]), self.random.pick(&self.slots));
            let value = match self.random.below(if depth < 3 { 16 } else { 12 }) {
                0..6 => {
                    let op = self.random.pick(&[
                        Add, Add, Sub, Mul, Div, Rem, Min, And, And, Or, Xor, Shl, Shr, Shr,
                    ]);
                    let (a, amount) = (self.value(elem), self.random.below(6) as u32);
                    let b = if matches!(op, Shl | Shr) {
                        self.b.constant(amount)
                    } else {
                        self.operand(elem)
                    };
                    self.b.binary(op, a, b)
                }
                6 => {
                    let (test, a, b) = (self.test(), self.value(elem), self.operand(elem));
                    self.b.select(test, a, b)
                }
                7 => self.load(1)[0],
                8 | 9 => self.b.get(slot),
                10 | 11 => {
                    let value = self.value(U32);
                    self.b.set(slot, value);
                    value
                }
                kind => {
                    self.control(kind, depth, is_together);
                    continue;
                }
            };
            self.keep(value);
        }
    }

    fn control(&mut self, kind: usize, depth: usize, is_together: bool) {
        let (test, label) = (self.test(), self.b.kernel.new_label());
        match (kind, self.random.any(&self.labels)) {
            (12, Some(label)) => self.b.when(test, |b| b.push(Op::Break(label))),
            (12, None) if is_together && !self.is_simple => self.b.push(Op::Barrier(Barrier::Cube)),
            (13, _) => {
                let (end, three) = (self.value(U32), self.b.constant(3_u32));
                let (start, end) = (self.b.constant(0_u32), self.b.binary(And, end, three));
                let counter = (!self.is_simple).then(|| self.b.kernel.new_value(U32));
                self.labels.push(label);
                let body = self.nested(|this| {
                    this.values.extend(counter);
                    this.statements(depth + 1, false);
                });
                self.labels.pop();
                match counter {
                    Some(counter) => self
                        .b
                        .push_defining(Op::For(label, start, end, body), Results::one(counter)),
                    None => self.b.push(Op::Block(label, body)),
                }
            }
            _ => {
                let [then, otherwise] =
                    [(); 2].map(|()| self.nested(|this| this.statements(depth + 1, false)));
                self.b.push(Op::If(test, then, otherwise));
            }
        }
    }

    /// What is out of range is zero, or now and then a fault.
    fn load(&mut self, width: u32) -> Vec<Value> {
        let (index, len) = (self.value(U32), self.b.constant(INPUT_LEN / width));
        let within = self.b.compare(CompareOp::Lt, index, len);
        if self.random.one_in(4) {
            self.b.assert(within, "index out of range");
        }
        self.b
            .load(Access { memory: self.input, index, guard: Some(within) }, width)
            .iter()
            .collect()
    }

    /// Its lanes are mostly treated alike.
    fn copy_vector(&mut self, memory: MemoryId, index: Value) {
        let (mut lanes, others, guard) = (self.load(4), self.load(4), Some(self.test()));
        lanes.rotate_left(usize::from(self.random.one_in(4)));
        let term = self.operand(U32);
        let sums = lanes.into_iter().zip(others).map(|(a, b)| {
            let product = self.b.binary(Mul, a, b);
            self.b.binary(Add, product, term)
        });
        let sums = sums.collect();
        self.b.push(Op::Store(Access { memory, index, guard }, sums));
    }
}
