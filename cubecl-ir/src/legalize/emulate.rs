//! Emulates the 8- and 16-bit types that a device lacks.
//!
//! A value of such a type becomes a `u32` that holds its bits, zero-extended. Its memory becomes
//! the unsigned integer of its size, if the device has that, and otherwise `u32` words.

use super::half;
use crate::Elem::*;
use crate::rewrite::{Emitter, Expansion, Expr, rewrite};
use crate::*;

/// How a memory holds its scalars.
#[derive(Clone, Copy, PartialEq)]
enum Holding {
    Native,
    /// Each in an integer of its own.
    Integer,
    /// This many to a word, the first in the low bits.
    Packed(u32),
}

struct Emulator<'a> {
    device: &'a Capabilities,
    /// Each value's type before this pass.
    elems: Vec<Elem>,
    holdings: Vec<Holding>,
    /// For each memory, whether a store changes part of a word that another unit may be using.
    shares_words: Vec<bool>,
}

pub(super) fn lower(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    let holdings: Vec<_> =
        kernel.memories.iter_mut().map(|memory| retype(memory, device)).collect();
    let elems: Vec<_> = kernel.values.iter().map(|value| value.elem).collect();
    if elems.iter().all(|&elem| device.has_type(elem))
        && holdings.iter().all(|&holding| holding == Holding::Native)
    {
        return kernel;
    }
    let mut shares_words = vec![false; holdings.len()];
    let mut body = std::mem::take(&mut kernel.body);
    Inst::visit(&body, &mut |inst| {
        if let Op::Store(Access { memory, .. }, _) = inst.op
            && let Holding::Packed(per_word) = holdings[memory.index()]
        {
            shares_words[memory.index()] |= !inst.width().is_multiple_of(per_word);
        }
    });
    // Constants are shared, so they are replaced. Everything else changes type where it stands.
    Inst::visit_mut(&mut body, &mut |inst| {
        inst.op.for_each_operand_mut(|value| {
            if let Some(constant) = kernel[*value].constant.filter(|c| !device.has_type(c.elem())) {
                *value = kernel.constant(constant.bits() as u32);
            }
        });
    });
    kernel.body = body;
    for variable in kernel.values.iter_mut().chain(&mut kernel.slots) {
        if variable.constant.is_none() && !device.has_type(variable.elem) {
            variable.elem = U32;
        }
    }
    let emulator = Emulator { device, elems, holdings, shares_words };
    rewrite(kernel, |e, inst| emulator.inst(e, inst))
}

fn retype(memory: &mut Memory, device: &Capabilities) -> Holding {
    let elem = memory.elem;
    if device.has_type(elem) {
        return Holding::Native;
    }
    if device.has_type(elem.unsigned()) {
        memory.elem = elem.unsigned();
        return Holding::Integer;
    }
    memory.elem = U32;
    let per_word = (32 / elem.bits()).max(1);
    match &mut memory.space {
        // It lives in registers, where packing would cost more than it saved.
        Space::Local(_) if memory.contents.is_none() => return Holding::Integer,
        Space::Shared(len) | Space::Local(len) => *len = len.div_ceil(per_word),
        Space::Global { .. } => {}
    }
    Holding::Packed(per_word)
}

impl Emulator<'_> {
    fn inst<'a>(&self, e: &'a Emitter, inst: &Inst) -> Expansion<'a> {
        match inst.op {
            Op::Cast(a) | Op::Bitcast(a) => {
                let (from, to) = (self.elems[a.index()], self.elems[inst.results.first.index()]);
                if self.device.has_type(from) && self.device.has_type(to) {
                    return None;
                }
                let convert =
                    if matches!(inst.op, Op::Cast(_)) { Self::cast } else { Self::bitcast };
                Some(vec![convert(self, e.operand(a), from, to)])
            }
            Op::Matrix(op) => self.matrix(e, op),
            Op::Load(access) | Op::Store(access, _) => match self.holdings[access.memory.index()] {
                Holding::Native => None,
                Holding::Integer => {
                    let integer = e.kernel()[access.memory].elem;
                    e.convert_access(inst, |held| held.cast(U32), |bits| bits.cast(integer))
                }
                Holding::Packed(per_word) => {
                    let atomic = self.shares_words[access.memory.index()];
                    let words = Words { e, access: e.access(access), per_word, atomic };
                    let Op::Store(_, values) = &inst.op else {
                        return Some(words.load(inst.width()));
                    };
                    words.store(&values.iter().map(|&value| e.operand(value)).collect::<Vec<_>>());
                    Some(Vec::new())
                }
            },
            _ => None,
        }
    }

    /// The elements of an emulated `bf16` matrix go in and out as `u16`.
    fn matrix<'a>(&self, e: &'a Emitter, op: MatrixOp) -> Expansion<'a> {
        if op.matrices().iter().all(|&id| self.device.has_type(e.kernel()[id].elem.storage())) {
            return None;
        }
        let bits = |value| e.operand(value).cast(U16).value;
        e.push(Op::Matrix(match op {
            MatrixOp::Fill(matrix, value) => MatrixOp::Fill(matrix, bits(value)),
            MatrixOp::Set(matrix, index, value) => {
                MatrixOp::Set(matrix, e.operand(index).value, bits(value))
            }
            MatrixOp::Get(matrix, index) => {
                let get = MatrixOp::Get(matrix, e.operand(index).value);
                return Some(vec![e.value(Op::Matrix(get), U16).cast(U32)]);
            }
            _ => return None,
        }));
        Some(Vec::new())
    }

    /// A cast between an emulated type and its 32-bit counterpart.
    fn cast<'a>(&self, x: Expr<'a>, from: Elem, to: Elem) -> Expr<'a> {
        match (from, to) {
            (E4M3 | E5M2 | F16 | BF16, _) => half::decode(x, from),
            (_, E4M3 | E5M2 | F16 | BF16) => half::encode(x, to),
            (I8 | I16, _) => sign_extend(x, from).bitcast(to),
            (U8 | U16, _) => x.bitcast(to),
            _ => x.bits() & ((1_i64 << to.bits()) - 1),
        }
    }

    /// A bitcast of which at least one side is emulated.
    fn bitcast<'a>(&self, x: Expr<'a>, from: Elem, to: Elem) -> Expr<'a> {
        let has = |elem| self.device.has_type(elem);
        match (has(from), has(to)) {
            (true, _) if has(from.unsigned()) => x.bits().cast(U32),
            (true, _) if from.is_float() => half::encode(x.cast(F32), from),
            (true, _) => self.cast(x.cast(I32), I32, to.unsigned()),
            (_, true) if has(to.unsigned()) => x.cast(to.unsigned()).bitcast(to),
            (_, true) if to.is_float() => half::decode(x, to).cast(to),
            (_, true) => x.cast(to),
            _ => x,
        }
    }
}

fn sign_extend(bits: Expr, elem: Elem) -> Expr {
    let spare = i64::from(32 - elem.bits());
    (bits << spare).bitcast(I32) >> spare
}

/// One access to packed memory.
struct Words<'a> {
    e: &'a Emitter,
    access: Access,
    per_word: u32,
    /// Whether other units may be changing other parts of a word.
    atomic: bool,
}

impl<'a> Words<'a> {
    /// Bits in one scalar.
    fn bits(&self) -> i64 {
        (32 / self.per_word).into()
    }

    /// The most scalars of an access that are sure to lie in one word.
    fn run(&self, width: u32) -> u32 {
        self.per_word.min(1 << width.trailing_zeros())
    }

    /// The word that holds one of an access's runs, and the bit at which the run starts.
    fn locate(&self, width: u32, number: u32) -> (Access, Expr<'a>) {
        let run = self.run(width);
        let (index, runs_per_word) =
            (Expr { emitter: self.e, value: self.access.index }, self.per_word / run);
        let position = index * i64::from(width / run) + i64::from(number);
        let word = position >> i64::from(runs_per_word.ilog2());
        let within = position.cast(U32) & i64::from(runs_per_word - 1);
        (Access { index: word.value, ..self.access }, within * (self.bits() * i64::from(run)))
    }

    fn load(&self, width: u32) -> Vec<Expr<'a>> {
        let run = self.run(width);
        let runs = if run == self.per_word {
            self.e.load(self.access, width / run)
        } else {
            let read = |(word, shift)| {
                let op =
                    if self.atomic { Op::Atomic(AtomicOp::Load, word) } else { Op::Load(word) };
                self.e.value(op, U32) >> shift
            };
            (0..width / run).map(|number| self.locate(width, number)).map(read).collect()
        };
        let lane = |bits: Expr<'a>, lane: i64| {
            (bits >> (lane * self.bits())) & ((1_i64 << self.bits()) - 1)
        };
        runs.into_iter().flat_map(|bits| (0..run.into()).map(move |at| lane(bits, at))).collect()
    }

    fn store(&self, values: &[Expr<'a>]) {
        let width = values.len() as u32;
        let run = self.run(width);
        let runs = values.chunks(run as usize).map(|lanes| {
            let rest = lanes[1..].iter().zip(1_i64..);
            rest.fold(lanes[0], |bits, (&lane, at)| bits | (lane << (at * self.bits())))
        });
        if run == self.per_word {
            return self.e.store(self.access, runs);
        }
        let mask = (1_i64 << (self.bits() * i64::from(run))) - 1;
        self.e.when(self.access.guard, || {
            for (bits, number) in runs.zip(0..) {
                let (word, shift) = self.locate(width, number);
                let others = !(bits.like(mask) << shift);
                for (op, operand) in [(BinaryOp::And, others), (BinaryOp::Or, bits << shift)] {
                    let update = AtomicOp::Update(op, operand.value);
                    self.e.value(Op::Atomic(update, Access { guard: None, ..word }), U32);
                }
            }
        });
    }
}
