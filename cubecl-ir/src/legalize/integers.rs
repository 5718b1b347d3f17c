//! Gives 32- and 64-bit integers Rust's results where targets leave them undefined.

use crate::Elem::*;
use crate::rewrite::{Expr, rewrite};
use crate::*;

pub(super) fn lower(kernel: Kernel) -> Kernel {
    lower_if(kernel, Elem::is_int)
}

/// Does so for the integer types that are `chosen`.
pub(super) fn lower_if(kernel: Kernel, chosen: fn(Elem) -> bool) -> Kernel {
    rewrite(kernel, |e, inst| {
        let result = match inst.op {
            Op::Unary(op, a) if chosen(e.elem(a)) => unary(op, e.operand(a))?,
            Op::Binary(op, a, b) if chosen(e.elem(a)) => binary(op, e.operand(a), e.operand(b))?,
            Op::Cast(a) if e.elem(a).is_float() && chosen(e.elem(inst.results.first)) => {
                saturate(e.operand(a), e.elem(inst.results.first))
            }
            _ => return None,
        };
        Some(vec![result])
    })
}

fn unary(op: UnaryOp, x: Expr) -> Option<Expr> {
    use UnaryOp::*;
    let elem = x.elem();
    Some(match op {
        Neg if !elem.is_signed() => x.like(0) - x,
        Abs if !elem.is_signed() => x,
        // An old lavapipe mistakes the sign of a widened integer in a comparison.
        Abs if elem == I64 => (x ^ (x >> 63)) - (x >> 63),
        Abs => x.unless(x.lt(0), -x),
        CountOnes | LeadingZeros | TrailingZeros if elem == I32 => x.bits().unary(op),
        ReverseBits if elem == I32 => x.bits().unary(op).bitcast(I32),
        CountOnes | LeadingZeros | TrailingZeros | ReverseBits if elem.bits() >= 64 => {
            let (half, bits) =
                (if elem.bits() == 64 { U32 } else { U64 }, i64::from(elem.bits() / 2));
            let (low, high) = (x.bits().cast(half), (x.bits() >> bits).cast(half));
            let (of_low, of_high) = (low.unary(op), high.unary(op));
            match op {
                CountOnes => of_low + of_high,
                LeadingZeros => of_high.unless(high.eq(0), of_low + bits),
                TrailingZeros => of_low.unless(low.eq(0), of_high + bits),
                _ => (of_low.cast(elem) << bits) | of_high.cast(elem),
            }
        }
        _ => return None,
    })
}

fn binary<'a>(op: BinaryOp, a: Expr<'a>, b: Expr<'a>) -> Option<Expr<'a>> {
    use BinaryOp::*;
    let elem = a.elem();
    Some(match op {
        Shl | Shr => a.binary(op, b & i64::from(elem.bits() - 1)),
        Div | Rem if elem.is_signed() => {
            // `MIN / -1` wraps to `MIN`, which is also `MIN / 1`.
            let overflows = a.eq(a.emitter.constant(Const::min_value(elem))) & b.eq(-1);
            let divisor = b.unless(b.eq(0) | overflows, 1);
            let divisor = if b.constant().is_some_and(|b| b.to_int() > 0) { b } else { divisor };
            let quotient = a / divisor;
            if op == Div { quotient.unless(b.eq(0), 0) } else { a - quotient * divisor }
        }
        Div => (a / b.max(1)).unless(b.eq(0), 0),
        Rem => a % b.max(1),
        MulHi if elem.is_signed() => {
            let unsigned = a.bits().binary(MulHi, b.bits()).bitcast(elem);
            unsigned - a.lt(0).select(b, 0) - b.lt(0).select(a, 0)
        }
        _ => return None,
    })
}

/// `x as to` for a float, which saturates and makes NaN zero.
fn saturate(x: Expr, to: Elem) -> Expr {
    let x = if x.elem().bits() < 32 { x.cast(F32) } else { x };
    let (min, max) = (Const::min_value(to), Const::max_value(to));
    let (low, high) = (x.le(min.to_float()), x.ge(max.to_float() + 1.0));
    // A compiler may assume that no float is NaN, but it cannot assume anything of bits. Rounding
    // an `f64` keeps it NaN, and needs no 64-bit integer.
    let is_nan = (x.cast(F32).bits() & 0x7fff_ffff).gt(0x7f80_0000);
    let inside = x.unless(low | high | is_nan, 0).cast(to);
    let limit = |limit| x.emitter.constant(limit);
    let clamped = inside.unless(high & !is_nan, limit(max));
    if to.is_signed() { clamped.unless(low & !is_nan, limit(min)) } else { clamped }
}
