//! Rounding and `%`, which are exact, for `f32` and `f64`.

use super::float::SIGN;
use crate::rewrite::Expr;
use crate::{Elem, UnaryOp};

/// `floor` or `ceil`. A driver that rounds by way of an integer loses the sign of a zero.
pub(super) fn directed(op: UnaryOp, x: Expr) -> Expr {
    with_sign_of(x.unary(op), x)
}

/// Lavapipe's own `trunc` of an `f64` is wrong, and its `floor` is right.
pub(super) fn trunc(x: Expr) -> Expr {
    let whole = match x.elem() {
        Elem::F64 => x.lt(0).select(x.unary(UnaryOp::Ceil), x.unary(UnaryOp::Floor)),
        _ => x.unary(UnaryOp::Trunc),
    };
    with_sign_of(whole, x)
}

/// `whole`, which is `x` rounded, with the sign of `x` even if it is zero.
fn with_sign_of<'a>(whole: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    match x.elem() {
        // The device may have no `u64` for the bits.
        Elem::F64 => whole.unless(whole.eq(0), x * 0.0),
        _ => (whole.bits() | (x.bits() & SIGN)).bitcast(Elem::F32),
    }
}

/// A driver that adds a half and truncates breaks ties away from zero.
pub(super) fn round_ties_even(x: Expr) -> Expr {
    let whole = trunc(x);
    let (rest, half) = ((x - whole).abs(), whole * 0.5);
    whole.unless(rest.gt(0.5) | rest.eq(0.5) & trunc(half).ne(half), away_from_zero(whole, x))
}

fn away_from_zero<'a>(whole: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    whole + x.lt(0).select(x.like(-1), 1)
}

/// Rounds half away from zero. Adding one half first would itself round.
pub(super) fn round(x: Expr) -> Expr {
    let whole = trunc(x);
    whole.unless((x - whole).abs().ge(0.5), away_from_zero(whole, x))
}

/// Long division of the mantissas, as many bits at a time as their integer has to spare.
pub(super) fn remainder<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let (e, elem) = (x.emitter, x.elem());
    let (spare, point): (i64, i64) = if elem == Elem::F64 { (11, 52) } else { (8, 23) };
    let (unsigned, infinity) = (i64::MAX >> (63 - spare - point), ((1_i64 << spare) - 1) << point);
    let (a, b) = (x.bits() & unsigned, y.bits() & unsigned);
    // The exponent counts from that of a subnormal, and the mantissa has its leading one.
    let parts = |bits: Expr<'a>| {
        let exponent = (bits >> point).max(1) - 1;
        (exponent.cast(Elem::U32), bits - (exponent << point))
    };
    let ((high, dividend), (low, divisor)) = (parts(a), parts(b));
    let (undefined, unchanged) = (a.ge(infinity) | b.gt(infinity) | b.eq(0), a.lt(b));

    let rest = e.variable("rest", dividend);
    let gap = e.variable("gap", (high - low).unless(undefined | unchanged, 0));
    e.repeat_until(|| {
        let step = e.get(gap).min(spare);
        e.set(rest, (e.get(rest) << step) % divisor);
        e.set(gap, e.get(gap) - step);
        e.get(gap).eq(0)
    });

    let rest = e.get(rest);
    let shift = (rest.unary(UnaryOp::LeadingZeros) - spare).min(low);
    let magnitude = ((low - shift).cast(rest.elem()) << point) + (rest << shift);
    let signed = magnitude.unless(rest.eq(0), 0).unless(unchanged, a) | (x.bits() ^ a);
    signed.unless(undefined, infinity | (1 << (point - 1))).bitcast(elem)
}
