//! Algebra that is exact in Rust. Float arithmetic has almost none, because of `-0` and NaN.

use super::bounds::{covering_mask, is_unsigned, opposite};
use super::simplify::Simplifier;
use crate::BinaryOp::*;
use crate::*;

impl Simplifier<'_> {
    /// Orders operands that may be swapped, with a constant last.
    pub(crate) fn order_operands(&self, op: &mut Op) {
        if let Op::Binary(Add | Mul | MulHi | Min | Max | And | Or | Xor, a, b)
        | Op::Compare(CompareOp::Eq | CompareOp::Ne, a, b) = op
            && !self.builder.elem(*a).is_float()
            && (self.bits(*a).is_some(), *a) > (self.bits(*b).is_some(), *b)
        {
            std::mem::swap(a, b);
        }
    }

    /// A simpler way to compute `op`, if there is one.
    pub(crate) fn identity(&mut self, op: &Op, elem: Elem) -> Option<Value> {
        match *op {
            Op::Builtin(Builtin::PlaneDim) => {
                Some(self.builder.constant(self.device.planes?.fixed()?))
            }
            Op::Unary(op @ (UnaryOp::Not | UnaryOp::Neg), a) => match *self.definition(a)? {
                Op::Unary(inner, x) if inner == op => Some(x),
                Op::Compare(op, x, y) if self.builder.elem(x).is_int() => {
                    let (op, x, y) = opposite(op, x, y);
                    Some(self.compute(Op::Compare(op, x, y), elem))
                }
                _ => None,
            },
            Op::Binary(op, a, b) if !elem.is_float() => self
                .absorb(op, a, b)
                .or_else(|| self.cancel(op, a, b))
                .or_else(|| self.reassociate(op, a, b)),
            Op::Compare(op, a, b) if !self.builder.elem(a).is_float() => {
                Some(self.builder.constant(self.decide(op, a, b)?))
            }
            Op::Select(condition, a, b) => self.select(condition, a, b),
            Op::Cast(a) => {
                let Op::Cast(x) = *self.definition(a)? else { return None };
                let through = self.builder.elem(a);
                let lossless = elem.is_int() && through.is_int() && through.bits() >= elem.bits();
                let from = self.builder.elem(x);
                let is_direct = from == elem || !from.is_float() && through.bits() == 64;
                (lossless && is_direct).then(|| self.compute(Op::Cast(x), elem))
            }
            Op::Bitcast(a) => {
                let Op::Bitcast(x) = *self.definition(a)? else { return None };
                (self.builder.elem(x) == elem).then_some(x)
            }
            _ => None,
        }
    }

    fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        self.compute(Op::Binary(op, a, b), self.builder.elem(a))
    }

    /// Identities of an operand that is repeated, neutral, absorbing or a power of two.
    fn absorb(&mut self, op: BinaryOp, a: Value, b: Value) -> Option<Value> {
        let elem = self.builder.elem(a);
        let (ones, unsigned) = (Const::from_bits(elem, u64::MAX).bits(), is_unsigned(elem));
        Some(match (op, self.bits(b)) {
            (And | Or | Min | Max, _) if a == b => a,
            (And | Or, _) if self.is_dual_of(op, b, a) => a,
            (And | Or, _) if self.is_dual_of(op, a, b) => b,
            (Sub | Xor, _) if a == b => self.builder.int(elem, 0),
            (Add | Sub | Or | Xor | Shl | Shr, Some(0)) | (Mul | Div, Some(1)) => a,
            (Mul | MulHi | And | Div | Rem, Some(0)) => b,
            (And, Some(mask)) if mask == ones => a,
            (Or, Some(mask)) if mask == ones => b,
            (And, Some(mask)) if mask & !self.zero_bits(a) == 0 => self.builder.int(elem, 0),
            (And, Some(mask)) if unsigned && covering_mask(self.bound(a)) & !mask == 0 => a,
            (Min, Some(limit)) if unsigned && self.bound(a) <= limit => a,
            (Rem, Some(divisor)) if unsigned && self.bound(a) < divisor => a,
            (Div, Some(divisor)) if unsigned && divisor.is_power_of_two() => {
                let amount = self.builder.constant(divisor.ilog2());
                self.binary(Shr, a, amount)
            }
            (Rem, Some(divisor)) if unsigned && divisor.is_power_of_two() => {
                let mask = self.builder.int(elem, divisor - 1);
                self.binary(And, a, mask)
            }
            _ => return None,
        })
    }

    /// Whether `value` is `x | y` where `op` is `&`, or the reverse. Either way, `x op value` is `x`.
    fn is_dual_of(&self, op: BinaryOp, value: Value, x: Value) -> bool {
        matches!(self.definition(value), Some(&Op::Binary(inner @ (And | Or), a, b)) if inner != op && (a == x || b == x))
    }

    /// `value` as `x op constant`.
    fn with_constant(&self, op: BinaryOp, value: Value) -> Option<(Value, Value)> {
        match *self.definition(value)? {
            Op::Binary(found, x, c) if found == op && self.bits(c).is_some() => Some((x, c)),
            _ => None,
        }
    }

    /// `value` as a base, and the bits of a constant that is added to it.
    pub(crate) fn base_and_offset(&self, value: Value) -> (Value, u64) {
        let sum = self.with_constant(Add, value).and_then(|(x, c)| Some((x, self.bits(c)?)));
        sum.unwrap_or((value, 0))
    }

    /// The `y` for which `sum` is `x + y`.
    pub(crate) fn other_term(&self, sum: Value, x: Value) -> Option<Value> {
        match *self.definition(sum)? {
            Op::Binary(Add, a, b) if a == x => Some(b),
            Op::Binary(Add, a, b) if b == x => Some(a),
            _ => None,
        }
    }

    /// `(x + y) - x` is `y`, which gives the slice `start..start + n` its length.
    fn cancel(&mut self, op: BinaryOp, a: Value, b: Value) -> Option<Value> {
        if op != Sub {
            return None;
        }
        let [(sum, more), (x, less)] = [a, b].map(|value| self.base_and_offset(value));
        let rest = if sum == x { None } else { Some(self.other_term(sum, x)?) };
        let offset = self.builder.int(self.builder.elem(a), more.wrapping_sub(less));
        Some(rest.map_or(offset, |rest| self.binary(Add, rest, offset)))
    }

    /// Moves constant offsets outwards, so that an unrolled loop's addresses share one base.
    fn reassociate(&mut self, op: BinaryOp, a: Value, b: Value) -> Option<Value> {
        if self.bits(b).is_none() {
            let offset = |a, b| Some((self.with_constant(Add, a).filter(|_| op == Add)?, b));
            let ((x, c), other) = offset(a, b).or_else(|| offset(b, a))?;
            let base = self.binary(Add, x, other);
            return Some(self.binary(Add, base, c));
        }
        if let (Add | Mul | And | Or | Xor, Some((x, c))) = (op, self.with_constant(op, a)) {
            let both = self.binary(op, c, b);
            return Some(self.binary(op, x, both));
        }
        let (x, c) = self.with_constant(Add, a).filter(|_| matches!(op, Mul | Shl))?;
        let (base, offset) = (self.binary(op, x, b), self.binary(op, c, b));
        Some(self.binary(Add, base, offset))
    }

    fn select(&mut self, condition: Value, a: Value, b: Value) -> Option<Value> {
        let elem = self.builder.elem(a);
        let arms = |value| match self.definition(value) {
            Some(&Op::Select(inner, x, y)) if inner == condition => (x, y),
            _ => (value, value),
        };
        let (then, otherwise) = (arms(a).0, arms(b).1);
        if then == otherwise {
            Some(then)
        } else if (then, otherwise) != (a, b) {
            Some(self.compute(Op::Select(condition, then, otherwise), elem))
        } else if elem != Elem::Bool {
            None
        } else if b == condition || self.bits(b) == Some(0) {
            Some(self.binary(And, condition, a))
        } else if a == condition || self.bits(a) == Some(1) {
            Some(self.binary(Or, condition, b))
        } else {
            None
        }
    }
}
