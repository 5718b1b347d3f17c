//! Powers and roots.

use super::exponential::atanh_tail;
use super::float::{Bits, INFINITY, NAN, SIGN};
use crate::Elem::{F32, F64, I32, U32};
use crate::UnaryOp;
use crate::rewrite::Expr;
use std::f64::consts::LOG2_E;

/// The first `bits` bits of `x`'s mantissa.
fn first_bits(x: Expr, bits: i64) -> Expr {
    (x.bits() & (-1_i64 << (x.point() + 1 - bits))).bitcast(x.elem())
}

/// The leading half of `x`'s bits. The product of two of these is exact.
fn leading(x: Expr) -> Expr {
    first_bits(x, x.by_width(12, 26))
}

/// `3 atanh(s)`, as leading bits and the rest, for an `f64` that is `high + low`. The cube of `high`
/// is exact, which an exponent of up to 1024 needs.
fn triple_atanh<'a>(s: Expr<'a>, high: Expr<'a>, low: Expr<'a>) -> (Expr<'a>, Expr<'a>) {
    let (triple, cube, square) = (high * 3, high * high * high, s * s);
    let tail = s * square * square * square.series([0, 11], |n| 3.0 / (2 * n + 5) as f64);
    let sum = leading(triple + cube);
    (sum, triple - sum + cube + (low * ((high * s + 1) * 3 + low * low) + tail))
}

/// `log2(m)` for `m` from √½ to √2, as leading bits and the rest. An error here is multiplied by the
/// exponent, so one float would not do.
fn log2_in_parts(m: Expr) -> (Expr, Expr) {
    /// 2 / ln 2, as leading bits and the rest.
    const FACTOR: [f64; 2] = [2954.0 / 1024.0, 2.0 * LOG2_E - 2954.0 / 1024.0];
    /// A third of that.
    const THIRD: [f64; 2] = [64_545_083.0 / (1 << 26) as f64, 7.872_699_542_894_897e-9];
    // ln(m) = 2 atanh(s), where s = (m - 1) / (m + 1).
    let (above, below) = (m - 1, m + 1);
    let s = above / below;
    let (s_high, below_high) = (first_bits(s, s.by_width(12, 17)), leading(below));
    let below_low = m - (below_high - 1);
    let s_low = (above - s_high * below_high - s_high * below_low) / below;
    let ((sum_high, sum_low), [factor_high, factor_low]) = match m.elem() {
        F64 => (triple_atanh(s, s_high, s_low), THIRD),
        _ => ((s_high, s_low + atanh_tail(s)), FACTOR),
    };
    let product = sum_high * factor_high;
    let rest = sum_high * factor_low + sum_low * (factor_high + factor_low);
    let high = leading(product + rest);
    (high, product - high + rest)
}

/// `|x|` to the power `y`, where both are finite and `x` is not zero.
fn finite_pow<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let (mantissa, exponent) = x.split();
    let (n, (high, low)) = (exponent.cast(x.elem()), log2_in_parts(mantissa));
    // y · (n + high + low), with the whole parts of the two large, exact products set aside.
    let y_high = leading(y);
    let (first, second) = (y_high * n, y_high * high);
    let small = (y - y_high) * (n + high) + y * low;
    let fraction = (first - first.nearest()) + (second - second.nearest()) + small;
    let whole = (first.nearest() + second.nearest() + fraction.nearest()).cast(I32);
    let result = (fraction - fraction.nearest()).exp2().scaled(whole);

    let estimate = y * (n + high);
    let limit = estimate.is_sign_negative().select(x.bits().like(0), INFINITY);
    result.unless_bits(!estimate.within(x.by_width(200.0, 1500.0)), limit)
}

pub(super) fn pow<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let (base, one) = (x.magnitude(), Bits(1.0));
    let is_whole = |y: Expr<'a>| {
        !y.within((1_i64 << y.point()) as f64) | y.unary(UnaryOp::Trunc).bits().eq(y.bits())
    };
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
        .bitcast(x.elem())
}

pub(super) fn cbrt(x: Expr) -> Expr {
    let (mantissa, exponent) = x.split();
    let thirds = x.by_width(50_i64, 359);
    let positive = (exponent + 3 * thirds).bitcast(U32);
    let reduced = mantissa * x.power_of_two((positive % 3).bitcast(I32));
    let guess = (reduced.cast(F32).fast(UnaryOp::Log2) * (1.0 / 3.0)).exp2().cast(x.elem());
    // Each step of Newton's method squares the guess's error.
    let root = (0..x.by_width(1, 2))
        .fold(guess, |root, _| root - (root - reduced / (root * root)) * (1.0 / 3.0));
    (root * x.power_of_two((positive / 3).bitcast(I32) - thirds))
        .times_sign(x)
        .unless_bits(x.magnitude().eq(0) | x.magnitude().ge(INFINITY), x.bits())
}

/// The greater and the lesser magnitude, scaled so that the greater can be squared or divided by,
/// and the `i32` power of two that undoes the scaling.
pub(super) fn scaled_pair<'a>(a: Expr<'a>, b: Expr<'a>) -> [Expr<'a>; 3] {
    let (greater, lesser) = (a.magnitude().max(b.magnitude()), a.magnitude().min(b.magnitude()));
    let (exponent, bias) = ((greater >> a.point()).cast(U32).bitcast(I32), a.bias());
    let exponent = (exponent - bias).max(1 - bias).min(bias - 1);
    let scale = a.power_of_two(-exponent);
    [greater.bitcast(a.elem()) * scale, lesser.bitcast(a.elem()) * scale, exponent]
}

pub(super) fn hypot<'a>(a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    let [greater, lesser, exponent] = scaled_pair(a, b);
    // Passing through an integer keeps a compiler from moving the scaling past the squares.
    let [greater, lesser] = [greater, lesser].map(|x| x.bits().min(INFINITY).bitcast(a.elem()));
    ((greater * greater + lesser * lesser).sqrt() * a.power_of_two(exponent))
        .unless_bits(a.is_nan() | b.is_nan(), NAN)
        .unless_bits(a.magnitude().eq(INFINITY) | b.magnitude().eq(INFINITY), INFINITY)
}
