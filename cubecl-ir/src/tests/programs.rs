//! Random programs must do the same before and after legalising.

use super::machine::run;
use super::numbers::samples;
use super::{Random, at, builder, rich, without};
use crate::{BinaryOp::*, Elem::*, *};

const TYPES: [Elem; 8] = [U32, U32, U32, I32, Bool, U8, I16, U64];
/// Scalars in each memory.
const LEN: u32 = 48;

struct Generator {
    b: Builder,
    random: Random,
    /// Those in scope.
    values: Vec<Value>,
    labels: Vec<Label>,
    slots: Vec<Slot>,
    loops: u32,
    /// Whether loops may fault. A faulted unit may leave one early.
    faults_in_loops: bool,
}

impl Generator {
    fn value(&mut self, elem: Elem) -> Value {
        if self.random.below(4) == 0 {
            return self.b.int(elem, self.random.pick(&[0, 1, 2, 3, 4, 7, 8, 31, 64, -1]));
        }
        let recent = &self.values[self.values.len().saturating_sub(12)..];
        let alike: Vec<_> = recent.iter().copied().filter(|&v| self.b.elem(v) == elem).collect();
        let value = self.random.pick(if alike.is_empty() { recent } else { &alike });
        self.b.cast(value, elem)
    }

    fn condition(&mut self) -> Value {
        use CompareOp::*;
        let elem = self.random.pick(&TYPES);
        let (x, y) = (self.value(elem), self.value(elem));
        if elem == Bool { x } else { self.b.compare(self.random.pick(&[Eq, Ne, Lt, Le]), x, y) }
    }

    fn region(&mut self, may_leave: bool) -> Region {
        let scope = self.values.len();
        self.b.open();
        let most = [1, 14, 7, 4, 3, 2].get(self.b.depth()).copied().unwrap_or(1);
        for _ in 0..self.random.below(2 * most) {
            self.statement();
        }
        if may_leave && !self.labels.is_empty() && self.random.below(3) == 0 {
            self.b.push(Op::Break(self.random.pick(&self.labels)));
        }
        self.values.truncate(scope);
        self.b.close()
    }

    fn statement(&mut self) {
        let (elem, slot) = (self.random.pick(&TYPES), self.random.pick(&self.slots));
        let value = match self.random.below(if self.b.depth() < 6 { 16 } else { 12 }) {
            0..4 if elem == Bool => {
                let (x, y) = (self.condition(), self.condition());
                self.b.binary(self.random.pick(&[And, Or, Xor]), x, y)
            }
            0..4 => {
                let ops = [Add, Add, Add, Sub, Mul, Div, Rem, Min, Max, And, Or, Xor, Shl, Shr];
                let op = self.random.pick(&ops);
                let (x, y) = (
                    self.value(elem),
                    self.value(if matches!(op, Shl | Shr) { U32 } else { elem }),
                );
                self.b.binary(op, x, y)
            }
            4 => {
                let (c, x, y) = (self.condition(), self.value(elem), self.value(elem));
                self.b.select(c, x, y)
            }
            5 | 6 => self.b.get(slot),
            7..10 => {
                let value = self.value(self.b.kernel[slot].elem);
                return self.b.set(slot, value);
            }
            10 | 11 => return self.access(),
            12 | 13 => {
                let op = Op::If(self.condition(), self.region(true), self.region(true));
                return self.b.push(op);
            }
            kind => return self.labelled(kind == 14),
        };
        self.values.push(value);
    }

    fn labelled(&mut self, repeats: bool) {
        let (label, counter) = (self.b.kernel.new_label(), self.b.kernel.new_slot(U32));
        self.labels.push(label);
        if repeats {
            let [zero, one, three] = [0_u32, 1, 3].map(|n| self.b.constant(n));
            self.b.set(counter, zero);
            self.b.open();
            let turn = self.b.get(counter);
            let (done, next) =
                (self.b.compare(CompareOp::Le, three, turn), self.b.binary(Add, turn, one));
            self.b.when(done, |b| b.push(Op::Break(label)));
            self.b.set(counter, next);
            self.values.push(turn);
            self.loops += 1;
            let body = self.region(true);
            self.loops -= 1;
            self.values.pop();
            self.b.extend(body);
        }
        let op = if repeats {
            Op::Loop(label, self.b.close())
        } else {
            Op::Block(label, self.region(true))
        };
        self.b.push(op);
        self.labels.pop();
    }

    fn access(&mut self) {
        let memory = MemoryId(self.random.below(self.b.kernel.memories.len()) as u32);
        let Memory { elem, space, .. } = self.b.kernel[memory];
        let kind = self.random.below(5);
        let atomic = kind == 0 && elem == F32;
        let width = if atomic { 1 } else { self.random.pick(&[1, 1, 2, 3, 4, 4, 8, 16]) };
        let index = self.value(self.b.kernel.index);
        // Only what is asserted is spelled `<`, so that no other guard is shared with it.
        let asserted = self.faults_in_loops == (self.loops > 0);
        let limit = self.b.int(self.b.kernel.index, LEN / width - u32::from(!asserted));
        let test = if asserted { CompareOp::Lt } else { CompareOp::Le };
        let inside = self.b.compare(test, index, limit);
        if asserted {
            self.b.location.line += 1;
            self.b.assert(inside, "out of range");
        }
        let access = Access { guard: Some(inside), ..at(memory, index) };
        if atomic {
            let update = AtomicOp::Update(self.random.pick(&[Add, Max]), self.value(elem));
            self.values.push(self.b.value(Op::Atomic(update, access), elem));
        } else if kind < 3 && !matches!(space, Space::Global { writable: false, .. }) {
            let values = (0..width).map(|_| self.value(elem)).collect();
            self.b.push(Op::Store(access, values));
        } else {
            self.values.extend(self.b.load(access, width).iter());
        }
    }
}

fn generate(seed: u64) -> Kernel {
    let mut b = builder();
    b.kernel.index = if seed.is_multiple_of(3) { U64 } else { U32 };
    let (input, output) = (b.kernel.new_binding(U32, false), b.kernel.new_binding(U64, true));
    for elem in [U32, U8, I16, F32] {
        b.kernel.new_binding(elem, true);
    }
    for (space, elem) in
        [(Space::Shared(LEN), Bool), (Space::Local(LEN), U32), (Space::Local(LEN), I8)]
    {
        b.kernel.new_memory(space, elem);
    }
    let unit = b.builtin(Builtin::UnitPos(Axis::X));
    let index = b.cast(unit, b.kernel.index);
    let values =
        [unit, b.next_param()].into_iter().chain(b.load(at(input, index), 4).iter()).collect();
    let slots = TYPES.iter().map(|&elem| b.kernel.new_slot(elem)).collect();
    let random = Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let faults_in_loops = seed.is_multiple_of(4);
    let mut generator =
        Generator { b, random, values, labels: Vec::new(), slots, loops: 0, faults_in_loops };
    let body = generator.region(false);
    let Generator { mut b, slots, .. } = generator;
    b.extend(body);
    for slot in slots {
        let (index, value) = (b.int(b.kernel.index, slot.0), b.get(slot));
        let value = b.cast(value, U64);
        b.push(Op::Store(at(output, index), vec![value]));
    }
    b.finish()
}

#[test]
fn random_programs_keep_their_meaning() {
    let devices = [rich(), without(&["int8", "int16", "mixed-widths"])];
    for seed in 1..=samples(100) as u64 {
        let (kernel, mut random) = (generate(seed), Random(seed));
        // Mostly zeros, so that many words are valid indices. No byte makes a float NaN.
        let mut byte = |at: u32| {
            if at.is_multiple_of(4) || random.below(16) == 0 { random.below(20) as u8 } else { 0 }
        };
        let before: Vec<Vec<u8>> = (0..6).map(|_| (0..LEN * 8).map(&mut byte).collect()).collect();
        let mut expected = before.clone();
        let fault = run(&kernel, false, &mut expected);
        for device in &devices {
            let (legal, mut found) = (legalize(kernel.clone(), device).unwrap(), before.clone());
            assert_eq!(run(&legal, true, &mut found), fault, "seed {seed}: {kernel}{legal}");
            let may_differ = fault.is_some() && seed.is_multiple_of(4);
            assert!(may_differ || found == expected, "seed {seed}: {kernel}{legal}");
        }
    }
}
