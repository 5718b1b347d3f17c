//! Does two like operations on 16-bit floats as one on a word, by PTX's `f16x2` and `bf16x2` forms. Those
//! round each half as the scalar forms do.
//!
//! Two values are *wanted* as a pair where they end up in one word: in a wide store, a matrix's register,
//! or neighbouring slots. If like operations make both, their operands are wanted as pairs in turn. A pair
//! is computed where the later of the two was, so nothing may use the earlier one before that.

use super::packing::lanes_per_word;
use super::text::emit;
use super::{Emitted, Generator};
use crate::arch::Arch;
use cubecl_ir::{BinaryOp, Elem, Inst, InstId, Kernel, MatrixOp, Op, Step, UnaryOp, Value};
use std::collections::HashMap;

/// Which instructions are done in pairs.
#[derive(Default)]
pub(crate) struct Pairs<'k> {
    /// For each of the two, the instructions of the low half and the high one, and whether it is the later.
    members: HashMap<InstId, ([&'k Inst; 2], bool)>,
}

fn is_half(elem: Elem) -> bool {
    matches!(elem, Elem::F16 | Elem::BF16)
}

fn operands(op: &Op) -> Vec<Value> {
    let mut all = Vec::new();
    op.for_each_operand(|value| all.push(value));
    all
}

impl<'k> Pairs<'k> {
    pub(crate) fn of(kernel: &'k Kernel, arch: Arch) -> Self {
        let mut pairs = Self::default();
        if kernel.values.iter().any(|value| is_half(value.elem)) {
            pairs.find(kernel, arch, &kernel.body, &mut HashMap::new());
        }
        pairs
    }

    /// The value in the low half of the word that `inst` makes a half of, and which half that is.
    pub(crate) fn lane(&self, inst: &Inst) -> Option<(Value, u32)> {
        let ([low, _], _) = self.members.get(&inst.id)?;
        (inst.results.count == 1).then_some((low.results.first, u32::from(inst.id != low.id)))
    }

    /// Goes backwards, so that every use of a value is placed before the value is. `wanted` has each
    /// value's pair, the low half first.
    fn find(
        &mut self,
        kernel: &Kernel,
        arch: Arch,
        region: &'k [Inst],
        wanted: &mut HashMap<Value, [Value; 2]>,
    ) {
        let defines = |(at, inst): (usize, &Inst)| {
            (inst.results.count == 1).then_some((inst.results.first, at))
        };
        let defined: HashMap<_, _> = region.iter().enumerate().filter_map(defines).collect();
        let mut users: HashMap<Value, Vec<usize>> = HashMap::new();
        for at in 0..region.len() {
            Inst::visit(&region[at..=at], &mut |inst| {
                let halves =
                    operands(&inst.op).into_iter().filter(|&value| is_half(kernel[value].elem));
                halves.for_each(|value| users.entry(value).or_default().push(at));
            });
        }
        // Where each instruction is done.
        let mut places = Vec::from_iter(0..region.len());
        let sinks = sinks(kernel, region);
        for (at, inst) in region.iter().enumerate().rev() {
            inst.op.regions().for_each(|nested| self.find(kernel, arch, nested, wanted));
            let result = Some(inst.results.first).filter(|_| inst.results.count == 1);
            let made = result
                .and_then(|result| wanted.get(&result))
                .and_then(|[low, high]| Some([*defined.get(low)?, *defined.get(high)?]));
            let mut want = |pair: [Value; 2]| {
                if is_half(kernel[pair[0]].elem) && pair[0] != pair[1] {
                    for value in pair {
                        wanted.entry(value).or_insert(pair);
                    }
                }
            };
            if let Op::Store(to, values) = &inst.op
                && lanes_per_word(kernel[to.memory].space, kernel[to.memory].elem, values.len())
                    == Some(2)
            {
                values.as_chunks().0.iter().for_each(|&pair| want(pair));
            }
            let twins = sinks.get(&at).map(|&earlier| [earlier, at]).or(made);
            let Some([low, high]) = twins.filter(|&[low, high]| low.max(high) == at) else {
                continue;
            };
            let (earlier, both) = (low.min(high), [&region[low], &region[high]]);
            let is_free = [places[earlier], places[at]] == [earlier, at];
            let is_unused = || {
                let users = users.get(&region[earlier].results.first).into_iter().flatten();
                users.into_iter().all(|&user| places[user] > at)
            };
            let is_done_together = match (&both[0].op, &both[1].op) {
                (Op::Matrix(MatrixOp::Set(..)), _) => true,
                // These move lanes as they find them.
                (Op::Set(..), _) => false,
                (Op::Select(a, ..), Op::Select(b, ..)) if a == b => false,
                _ if is_free && are_alike(kernel, arch, both) && is_unused() => true,
                _ => continue,
            };
            if is_done_together {
                places[earlier] = at;
                self.members.extend([(region[earlier].id, (both, false)), (inst.id, (both, true))]);
            }
            let [lows, highs] = both.map(|inst| operands(&inst.op));
            lows.into_iter().zip(highs).for_each(|(low, high)| want([low, high]));
        }
    }
}

/// Whether one instruction does both.
fn are_alike(kernel: &Kernel, arch: Arch, [low, high]: [&Inst; 2]) -> bool {
    use BinaryOp::{Add, Mul, Sub};
    match (&low.op, &high.op) {
        (Op::Binary(a @ (Add | Sub | Mul), ..), Op::Binary(b, ..)) => a == b,
        (Op::Fma(..), Op::Fma(..)) | (Op::Unary(UnaryOp::Neg, _), Op::Unary(UnaryOp::Neg, _)) => {
            true
        }
        (&Op::Cast(a), &Op::Cast(b)) => {
            arch.converts_pairs() && [a, b].iter().all(|&from| kernel[from].elem == Elem::F32)
        }
        _ => false,
    }
}

/// The place of each write of a word's high half, with that of the earlier write of its low half.
fn sinks(kernel: &Kernel, region: &[Inst]) -> HashMap<usize, usize> {
    // For each matrix, the latest write if that was of a low half, with its index.
    let (mut found, mut slot, mut elements) = (HashMap::new(), None, HashMap::new());
    for (at, inst) in region.iter().enumerate() {
        let first_slot = slot.take();
        match inst.op {
            Op::Set(_, value) if is_half(kernel[value].elem) => match first_slot {
                Some((low, elem)) if elem == kernel[value].elem => _ = found.insert(at, low),
                _ => slot = Some((at, kernel[value].elem)),
            },
            Op::Matrix(MatrixOp::Set(matrix, index, _)) if is_half(kernel[matrix].elem) => {
                match (elements.remove(&matrix), kernel[index].constant.map(|index| index.bits())) {
                    (Some((low, even)), Some(odd)) if odd == even + 1 => _ = found.insert(at, low),
                    (_, Some(even)) if even % 2 == 0 => _ = elements.insert(matrix, (at, even)),
                    _ => {}
                }
            }
            // The low half's write is put off, but only past what cannot see it.
            Op::Matrix(MatrixOp::Get(matrix, _)) => _ = elements.remove(&matrix),
            Op::Pipeline(ref op) if matches!(op.step, Step::GetAccumulator(_)) => {}
            Op::Get(_) | Op::Set(..) | Op::Load(_) => {}
            ref op if op.is_pure() && !matches!(op, Op::Matrix(_)) => {}
            _ => elements.clear(),
        }
    }
    found
}

impl Generator<'_> {
    /// Whether `inst` is one of a pair. If it is the later, this emits both.
    pub(super) fn paired(&mut self, inst: &Inst) -> Emitted<bool> {
        let Some(&([low, high], is_later)) = self.pairs.members.get(&inst.id) else {
            return Ok(false);
        };
        if !is_later {
            return Ok(true);
        }
        let (lows, highs) = (operands(&low.op), operands(&high.op));
        let word = |nth: usize| {
            let word = self.word(&[lows[nth], highs[nth]]);
            if word.contains(' ') { format!("({word})") } else { word }
        };
        if let Op::Matrix(MatrixOp::Set(matrix, index, _)) = low.op {
            let (word, index) =
                (word(1), self.kernel[index].constant.map_or(0, |index| index.bits()));
            let registers = self.registers(matrix);
            emit!(self.body, "{registers}[{}] = {word};", index / 2);
            return Ok(true);
        }
        let (result, elem) = (low.results.first, self.elem(low.results.first));
        let expression = match low.op {
            Op::Cast(a) => self.cast_pair(elem, [&self.operand(a), &self.operand(highs[0])]),
            Op::Unary(..) => format!("{} ^ 0x80008000u", word(0)),
            Op::Binary(op, ..) => self.half_binary(op, elem, 2, &word(0), &word(1))?,
            _ => self.half_fma(elem, 2, [&word(0), &word(1), &word(2)])?,
        };
        self.packing.place(result, self.name(result), 0);
        self.packing.place(high.results.first, self.name(result), 1);
        self.define(result, &expression);
        Ok(true)
    }
}
