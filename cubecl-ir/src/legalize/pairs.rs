//! Emulates an integer as a pair of words: one of 128 bits everywhere, and one of 64 on a device that lacks it.

mod arithmetic;

use super::integers;
use crate::Elem::*;
use crate::optimize::is_long;
use crate::rewrite::{Emitter, Expansion, Expr, rewrite};
use crate::*;
use arithmetic::Pair;
use rustc_hash::FxHashMap;

struct Emulator {
    /// The type of each half.
    word: Elem,
    /// Each value's low and high word.
    values: FxHashMap<Value, [Value; 2]>,
    slots: FxHashMap<Slot, [Slot; 2]>,
    /// For each memory, the emulated type that it held.
    held: Vec<Option<Elem>>,
    plane_width: Option<u32>,
}

pub(super) fn is_wide(elem: Elem) -> bool {
    elem.bits() == 128
}

pub(super) fn lower(kernel: Kernel, device: &Capabilities) -> Kernel {
    if device.has_type(U64) { kernel } else { emulate(kernel, is_long, U32, device) }
}

/// This comes before the optimiser, which knows only 64 bits.
pub(super) fn lower_wide(kernel: Kernel, device: &Capabilities) -> Kernel {
    let counts = |op: &Op| matches!(*op, Op::For(_, start, ..) if is_wide(kernel[start].elem));
    let kernel =
        if crate::walk::contains(&kernel.body, &counts) { lower_for_loops(kernel) } else { kernel };
    emulate(kernel, is_wide, U64, device)
}

fn emulate(kernel: Kernel, is_pair: fn(Elem) -> bool, word: Elem, device: &Capabilities) -> Kernel {
    let values = kernel.values.iter().map(|value| value.elem);
    if !values.chain(kernel.memories.iter().map(|m| m.elem)).any(is_pair) {
        return kernel;
    }
    let mut kernel = integers::lower_if(kernel, is_pair);
    let retype = |memory: &mut Memory| {
        let elem = Some(memory.elem).filter(|&elem| is_pair(elem))?;
        memory.elem = word;
        if let Space::Shared(len) | Space::Local(len) = &mut memory.space {
            *len = len.saturating_mul(2);
        }
        Some(elem)
    };
    let mut emulator = Emulator {
        word,
        held: kernel.memories.iter_mut().map(retype).collect(),
        values: FxHashMap::default(),
        slots: FxHashMap::default(),
        plane_width: device.planes.and_then(PlaneWidths::fixed),
    };
    rewrite(kernel, |e, inst| emulator.inst(e, inst))
}

impl Emulator {
    fn is_pair(&self, elem: Elem) -> bool {
        elem.is_int() && elem.bits() == 2 * self.word.bits()
    }

    fn pair<'a>(&self, e: &'a Emitter, value: Value) -> Pair<'a> {
        let Variable { elem, constant, .. } = e.kernel()[value];
        let [low, high] = match constant {
            Some(constant) => [0, self.word.bits()]
                .map(|at| e.constant(Const::from_int(self.word, constant.to_int() >> at))),
            None => self.values[&value].map(|value| Expr { emitter: e, value }),
        };
        Pair { low, high, signed: elem.is_signed() }
    }

    fn slot(&mut self, e: &Emitter, slot: Slot) -> [Slot; 2] {
        let (name, word) = (e.kernel()[slot].name, self.word);
        *self.slots.entry(slot).or_insert_with(|| [(); 2].map(|()| e.new_slot(word, name)))
    }

    fn inst<'a>(&mut self, e: &'a Emitter, inst: &Inst) -> Expansion<'a> {
        let result = inst.results.iter().next().map(|value| e.elem(value));
        let long = |value| self.is_pair(e.elem(value));
        let pairs = match inst.op {
            Op::Load(access) | Op::Store(access, _) => {
                self.held[access.memory.index()]?;
                self.access(e, inst, access)
            }
            Op::Set(slot, value) if long(value) => {
                self.pair(e, value).set(self.slot(e, slot));
                Vec::new()
            }
            Op::Assert(holds, site, Some(bounds)) if bounds.into_iter().any(long) => {
                e.push(Op::Assert(e.operand(holds).value, site, None));
                Vec::new()
            }
            Op::Compare(op, a, b) if long(a) => {
                return Some(vec![self.pair(e, a).compare(op, self.pair(e, b))]);
            }
            Op::Cast(a) if long(a) && !self.is_pair(result?) => {
                return Some(vec![self.pair(e, a).cast(result?)]);
            }
            _ if self.is_pair(result?) => vec![self.compute(e, &inst.op, result?.is_signed())],
            _ => return None,
        };
        let words = pairs.iter().map(|pair| [pair.low.value, pair.high.value]);
        self.values.extend(inst.results.iter().zip(words));
        Some(Vec::new())
    }

    /// Repeats a load or a store for each number, as one of two words.
    fn access<'a>(&self, e: &'a Emitter, inst: &Inst, access: Access) -> Vec<Pair<'a>> {
        let count = i64::from(inst.width());
        let first = e.operand(access.index) * count;
        let places = (0..count).map(|at| Access { index: (first + at).value, ..e.access(access) });
        let Op::Store(_, values) = &inst.op else {
            let loaded = places.map(|place| e.load(place, 2));
            return loaded.map(|words| Pair::unsigned(words[0], words[1])).collect();
        };
        for (place, &value) in places.zip(values) {
            let Pair { low, high, .. } = self.pair(e, value);
            e.store(place, [low, high]);
        }
        Vec::new()
    }

    fn compute<'a>(&mut self, e: &'a Emitter, op: &Op, signed: bool) -> Pair<'a> {
        if let Op::Get(slot) = *op {
            return Pair::get(e, self.slot(e, slot));
        }
        let pair = |value| self.pair(e, value);
        match *op {
            Op::Unary(UnaryOp::Neg, a) => -pair(a),
            Op::Unary(UnaryOp::Not, a) => pair(a).map(|word| !word),
            Op::Binary(BinaryOp::Shl, a, amount) => pair(a) << e.operand(amount),
            Op::Binary(BinaryOp::Shr, a, amount) => pair(a) >> e.operand(amount),
            Op::Binary(op, a, b) => pair(a).binary(op, pair(b)),
            Op::Select(condition, a, b) => pair(b).unless(e.operand(condition), pair(a)),
            Op::Cast(a) | Op::Bitcast(a) if self.is_pair(e.elem(a)) => pair(a),
            Op::Cast(a) => Pair::of(e.operand(a), self.word, signed),
            Op::Plane(PlaneOp::Shuffle { value, lane }) => shuffle(pair(value), e.operand(lane)),
            Op::Plane(PlaneOp::Reduce(how, a)) => self.fold(how, pair(a), None),
            Op::Plane(PlaneOp::InclusiveScan(how, a)) => {
                self.fold(how, pair(a), Some(CompareOp::Le))
            }
            Op::Plane(PlaneOp::ExclusiveScan(how, a)) => {
                self.fold(how, pair(a), Some(CompareOp::Lt))
            }
            _ => unreachable!("the rest has been lowered or refused"),
        }
    }

    /// Combines `x` of each active lane, or of those that compare with the unit's own by `scan`.
    fn fold<'a>(&self, how: Reduction, x: Pair<'a>, scan: Option<CompareOp>) -> Pair<'a> {
        let (e, zero) = (x.low.emitter, x.low.like(0));
        let first = e.constant(0u32);
        let builtin = |builtin| e.value(Op::Builtin(builtin), U32);
        let width = self.plane_width.map_or_else(|| builtin(Builtin::PlaneDim), |n| e.constant(n));
        let active = e.values(Op::Plane(PlaneOp::Ballot(e.constant(true).value)), U32, 4);
        let (op, start) = match how {
            Reduction::Sum => (BinaryOp::Add, Pair { low: zero, high: zero, ..x }),
            Reduction::Product => (BinaryOp::Mul, Pair { low: zero + 1, high: zero, ..x }),
            Reduction::Min => (BinaryOp::Min, x),
            Reduction::Max => (BinaryOp::Max, x),
        };
        let (total, next) = (start.variable("total"), e.variable("lane", first));
        e.repeat_until(|| {
            let (lane, so_far) = (e.get(next), Pair { signed: x.signed, ..Pair::get(e, total) });
            let word = (1..4)
                .fold(active[0], |word, at| word.unless((lane >> 5).eq(at), active[at as usize]));
            let mut counts = ((word >> lane) & 1).ne(0);
            if let Some(order) = scan {
                counts = counts & lane.compare(order, builtin(Builtin::UnitPosPlane));
            }
            so_far.unless(counts, so_far.binary(op, shuffle(x, lane))).set(total);
            e.set(next, lane + 1);
            (lane + 1).eq(width)
        });
        Pair::get(e, total)
    }
}

fn shuffle<'a>(x: Pair<'a>, Expr { emitter, value: lane }: Expr<'a>) -> Pair<'a> {
    x.map(|word| {
        emitter.value(Op::Plane(PlaneOp::Shuffle { value: word.value, lane }), word.elem())
    })
}
