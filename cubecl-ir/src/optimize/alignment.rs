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

    /// Notes the trailing zeros that `op` gives `result`. Wrapping changes no low bit.
    pub(crate) fn note_alignment(&mut self, op: &Op, result: Value) {
        let (elem, of) = (self.builder.elem(result), |value| self.trailing_zeros(value));
        let amount = |value| Some((self.bits(value)? % u64::from(elem.bits())) as u32);
        let zeros = match *op {
            _ if !elem.is_int() => 0,
            Op::Binary(Add | Sub | Or | Xor | Min | Max | Rem, a, b) | Op::Select(_, a, b) => {
                of(a).min(of(b))
            }
            Op::Binary(And, a, b) => of(a).max(of(b)),
            Op::Binary(Mul, a, b) => of(a) + of(b),
            Op::Binary(Shl, a, b) => of(a) + amount(b).unwrap_or(0),
            Op::Binary(Shr, a, b) => amount(b).map_or(0, |amount| of(a).saturating_sub(amount)),
            Op::Unary(UnaryOp::Neg, a) | Op::Cast(a) | Op::Bitcast(a)
                if self.builder.elem(a).is_int() =>
            {
                of(a)
            }
            _ => 0,
        };
        if zeros > of(result) {
            self.facts.learn(result).trailing_zeros = zeros.min(u64::BITS);
        }
    }
}
