//! Powers and roots of `f32`.

use super::exponential::atanh_tail;
use super::float::{INFINITY, NAN, SIGN, bits_of};
use crate::Elem::{F32, I32, U32};
use crate::UnaryOp;
use crate::rewrite::Expr;
use std::f64::consts::LOG2_E;

/// The leading 12 bits of `x`. The product of two of these is exact.
fn leading(x: Expr) -> Expr {
    (x.bits() & 0xffff_f000).bitcast(F32)
}

/// `log2(m)` for `m` from √½ to √2, as 12 leading bits and the rest. An error here is multiplied
/// by the exponent, so one `f32` would not do.
fn log2_in_parts(m: Expr) -> (Expr, Expr) {
    const FACTOR: f64 = 2.0 * LOG2_E;
    const FACTOR_HIGH: f64 = 2954.0 / 1024.0;
    // ln(m) = 2 atanh(s), where s = (m - 1) / (m + 1).
    let (above, below) = (m - 1, m + 1);
    let s = above / below;
    let (s_high, below_high) = (leading(s), leading(below));
    let below_low = m - (below_high - 1);
    let s_low = (above - s_high * below_high - s_high * below_low) / below;
    let product = s_high * FACTOR_HIGH;
    let rest = s_high * (FACTOR - FACTOR_HIGH) + (s_low + atanh_tail(s)) * FACTOR;
    let high = leading(product + rest);
    (high, product - high + rest)
}

/// `|x|` to the power `y`, where both are finite and `x` is not zero.
fn finite_pow<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let nearest = |x: Expr<'a>| x.unary(UnaryOp::RoundEven);
    let (mantissa, exponent) = x.split();
    let (n, (high, low)) = (exponent.cast(F32), log2_in_parts(mantissa));
    // y · (n + high + low), with the whole parts of the two large, exact products set aside.
    let y_high = leading(y);
    let (first, second) = (y_high * n, y_high * high);
    let small = (y - y_high) * (n + high) + y * low;
    let fraction = (first - nearest(first)) + (second - nearest(second)) + small;
    let whole = (nearest(first) + nearest(second) + nearest(fraction)).cast(I32);
    let power = (fraction - nearest(fraction)).unary(UnaryOp::Exp2);
    let result = power * (whole >> 1).power_of_two() * (whole - (whole >> 1)).power_of_two();

    let estimate = y * (n + high);
    let limit = estimate.is_sign_negative().select(x.emitter.constant(0_u32), INFINITY);
    result.unless_bits(!estimate.within(200.0), limit)
}

pub(super) fn pow<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let (base, one) = (x.magnitude(), bits_of(1.0));
    let is_whole =
        |y: Expr<'a>| !y.within(8_388_608.0) | y.unary(UnaryOp::Trunc).bits().eq(y.bits());
    let is_odd = is_whole(y) & !is_whole(y * 0.5) & !y.within(1.0);
    let extreme_base = base.eq(0) | base.eq(INFINITY);
    let grows = base.gt(one).ne(y.is_sign_negative());
    let magnitude = finite_pow(x, y)
        .bits()
        .unless(extreme_base | y.magnitude().eq(INFINITY), grows.select(base.like(INFINITY), 0))
        .unless(base.eq(one), one);
    let imaginary = x.is_sign_negative() & !extreme_base & !is_whole(y);
    (magnitude | is_odd.select(x.bits() & SIGN, 0))
        .unless(imaginary | x.is_nan() | y.is_nan(), NAN)
        .unless(x.bits().eq(one) | y.magnitude().eq(0), one)
        .bitcast(F32)
}

pub(super) fn cbrt(x: Expr) -> Expr {
    let (mantissa, exponent) = x.split();
    let positive = (exponent + 150).bitcast(U32);
    let reduced = mantissa * (positive % 3).bitcast(I32).power_of_two();
    let guess = (reduced.fast(UnaryOp::Log2) * (1.0 / 3.0)).unary(UnaryOp::Exp2);
    // One step of Newton's method squares the guess's error.
    let root = guess - (guess - reduced / (guess * guess)) * (1.0 / 3.0);
    (root * ((positive / 3).bitcast(I32) - 50).power_of_two())
        .times_sign(x)
        .unless_bits(x.magnitude().eq(0) | x.magnitude().ge(INFINITY), x.bits())
}

/// The greater and the lesser magnitude, scaled so that the greater can be squared or divided by,
/// and the `i32` power of two that undoes the scaling.
pub(super) fn scaled_pair<'a>(a: Expr<'a>, b: Expr<'a>) -> [Expr<'a>; 3] {
    let (greater, lesser) = (a.magnitude().max(b.magnitude()), a.magnitude().min(b.magnitude()));
    let exponent = ((greater >> 23).bitcast(I32) - 127).max(-126).min(126);
    let scale = (-exponent).power_of_two();
    [greater.bitcast(F32) * scale, lesser.bitcast(F32) * scale, exponent]
}

pub(super) fn hypot<'a>(a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    let [greater, lesser, exponent] = scaled_pair(a, b);
    // Passing through an integer keeps a compiler from moving the scaling past the squares.
    let [greater, lesser] = [greater, lesser].map(|x| x.bits().min(INFINITY).bitcast(F32));
    ((greater * greater + lesser * lesser).sqrt() * exponent.power_of_two())
        .unless_bits(a.is_nan() | b.is_nan(), NAN)
        .unless_bits(a.magnitude().eq(INFINITY) | b.magnitude().eq(INFINITY), INFINITY)
}
