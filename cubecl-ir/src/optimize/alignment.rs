//! Known trailing zero bits of integers, which prove that offsets and strides are aligned.

use super::simplify::Simplifier;
use crate::BinaryOp::*;
use crate::*;

impl Simplifier<'_> {
    /// How many of an integer's lowest bits are surely zero. It may exceed the width, for a zero.
    fn trailing_zeros(&self, value: Value) -> u32 {
        self.bits(value).map_or(self.facts.of(value).trailing_zeros, u64::trailing_zeros)
    }

    /// A mask of the bits that [`Self::trailing_zeros`] counts.
    pub(crate) fn zero_bits(&self, value: Value) -> u64 {
        !u64::MAX.checked_shl(self.trailing_zeros(value)).unwrap_or(0)
    }

    /// Notes the trailing zeros that `op` gives `result`.
    pub(crate) fn note_alignment(&mut self, op: &Op, result: Value) {
        let zeros = of_result(op, result, &self.builder.kernel, |value| self.trailing_zeros(value));
        if zeros > self.trailing_zeros(result) {
            self.facts.learn(result).trailing_zeros = zeros;
        }
    }
}

/// The trailing zeros that `op` gives `result`, from those `of` its operands. Wrapping changes no low bit.
fn of_result(op: &Op, result: Value, kernel: &Kernel, of: impl Fn(Value) -> u32) -> u32 {
    let elem = kernel[result].elem;
    let amount =
        |value: Value| Some((kernel[value].constant?.bits() % u64::from(elem.bits())) as u32);
    let zeros = match *op {
        _ if !elem.is_int() => 0,
        Op::Binary(Add | Sub | Or | Xor | Min | Max | Rem, a, b) | Op::Select(_, a, b) => {
            of(a).min(of(b))
        }
        Op::Binary(And, a, b) => of(a).max(of(b)),
        Op::Binary(Mul, a, b) => of(a) + of(b),
        Op::Binary(Shl, a, b) => of(a) + amount(b).unwrap_or(0),
        Op::Binary(Shr, a, b) => amount(b).map_or(0, |amount| of(a).saturating_sub(amount)),
        Op::Unary(UnaryOp::Neg, a) | Op::Cast(a) | Op::Bitcast(a) if kernel[a].elem.is_int() => {
            of(a)
        }
        _ => 0,
    };
    zeros.min(u64::BITS)
}

/// Each value's trailing zeros. Unlike the simplifier's, they are followed through slots.
pub(super) fn trailing_zeros_in(kernel: &Kernel) -> Vec<u32> {
    /// A longer chain of slots in a loop is given up on.
    const MAX_ROUNDS: u32 = 8;
    let of_constant =
        |value: &Variable| value.constant.map_or(0, |one| one.bits().trailing_zeros());
    let mut values = Vec::from_iter(kernel.values.iter().map(of_constant));
    let (mut slots, mut is_settled) = (vec![u64::BITS; kernel.slots.len()], false);
    for round in 0..=MAX_ROUNDS {
        if std::mem::replace(&mut is_settled, true) {
            break;
        } else if round == MAX_ROUNDS {
            slots.fill(0);
        }
        Inst::visit(&kernel.body, &mut |Inst { op, results, .. }| match *op {
            Op::Get(slot) => values[results.first.index()] = slots[slot.index()],
            Op::Set(slot, value) if values[value.index()] < slots[slot.index()] => {
                (slots[slot.index()], is_settled) = (values[value.index()], false);
            }
            _ if op.is_pure() => {
                values[results.first.index()] =
                    of_result(op, results.first, kernel, |v| values[v.index()]);
            }
            _ => {}
        });
    }
    values
}
