//! Logarithms, hyperbolic functions and `erf`, on `f32`.

use super::float::{INFINITY, NAN, SIGN, bits_of};
use crate::Elem::F32;
use crate::rewrite::Expr;
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2};

/// Above this, `x² ± 1` is `x²` to an `f32`.
const LARGE: f64 = 4096.0;
/// `exp` of more than this overflows.
const EXP_LIMIT: f64 = 88.722_84;

pub(super) fn factorial(n: usize) -> f64 {
    (1..=n).map(|factor| factor as f64).product()
}

pub(super) fn series<const N: usize>(x: Expr, coefficient: impl Fn(usize) -> f64) -> Expr {
    x.polynomial(&std::array::from_fn::<_, N, _>(coefficient))
}

/// `atanh(s) - s`, for `s` up to 0.18.
pub(super) fn atanh_tail(s: Expr) -> Expr {
    s * (s * s) * series::<5>(s * s, |n| 1.0 / (2 * n + 3) as f64)
}

/// `ln(1 + x)`, for `1 + x` from √½ to √2: `2 atanh(s)`, with `2s` written as `x - s·x`.
fn ln_near_one(x: Expr) -> Expr {
    let s = x / (x + 2);
    x - (s * x - atanh_tail(s) * 2)
}

/// The logarithm in the base in which that of two is `of_two`.
pub(super) fn logarithm(x: Expr, of_two: f64) -> Expr {
    // The first part is short, so that its product is exact.
    let high = (of_two * 4096.0).floor() / 4096.0;
    let (mantissa, exponent) = x.split();
    let (n, rest) = (exponent.cast(F32), ln_near_one(mantissa - 1) * (of_two / LN_2));
    (n * high + if high == of_two { rest } else { n * (of_two - high) + rest })
        .unless_bits(x.bits().eq(INFINITY), INFINITY)
        .unless_bits(x.bits().gt(INFINITY), NAN)
        .unless_bits(x.magnitude().eq(0), SIGN | INFINITY)
}

/// `ln(1 + x)`, without special cases.
fn finite_ln_1p(x: Expr) -> Expr {
    let (mantissa, exponent) = (x + 1).split();
    exponent.cast(F32) * LN_2 + ln_near_one((mantissa - 1).unless(exponent.eq(0), x))
}

pub(super) fn ln_1p(x: Expr) -> Expr {
    finite_ln_1p(x)
        .unless_bits(x.within(1e-8) | x.bits().ge(INFINITY) & x.bits().lt(SIGN), x.bits())
        .unless_bits(x.bits().gt(bits_of(-1.0)), NAN)
        .unless_bits(x.bits().eq(bits_of(-1.0)), SIGN | INFINITY)
}

pub(super) fn exp_m1(x: Expr) -> Expr {
    let near_zero = x + x * x * series::<9>(x, |n| 1.0 / factorial(n + 2));
    (x.exp() - 1)
        .unless(x.within(0.7), near_zero)
        .unless_bits(!x.within(EXP_LIMIT), INFINITY)
        .unless_bits(x.bits().gt(bits_of(-20.0)), bits_of(-1.0))
        .unless_bits(x.within(1e-8) | x.is_nan(), x.bits())
}

/// `(exp|x| + sign · exp(-|x|)) / 2`, which is finite a little past where `exp` is.
fn half_sum(x: Expr, sign: f64) -> Expr {
    let moderate = x.within(80.0);
    let power = moderate.select(x.abs(), x.abs() * 0.5).exp();
    let half = power * 0.5;
    let result = moderate.select(half + x.like(0.5 * sign) / power, half * power);
    result.unless_bits(!x.within(EXP_LIMIT + LN_2), INFINITY)
}

pub(super) fn sinh(x: Expr) -> Expr {
    let (a, square) = (x.abs(), x * x);
    let near_zero = a + a * square * series::<5>(square, |n| 1.0 / factorial(2 * n + 3));
    half_sum(x, -1.0).unless(x.within(1.0), near_zero).odd_in(x)
}

pub(super) fn cosh(x: Expr) -> Expr {
    half_sum(x, 1.0).unless_bits(x.is_nan(), NAN)
}

pub(super) fn tanh(x: Expr) -> Expr {
    // Lambert's continued fraction, cut after its fifth term.
    let (a, square) = (x.abs(), x * x);
    let deficit = square.polynomial(&[315.0, 14.0]) / square.polynomial(&[945.0, 420.0, 15.0]);
    let deficit = deficit * square * a;
    let far = x.like(1) - x.like(2) / ((a * 2).exp() + 1);
    far.unless(x.within(0.625), a - deficit).unless(!x.within(10.0), 1).odd_in(x)
}

/// `ln(1 + excess)`, or `ln(2a)` for a large `a`, whose square would overflow in `excess`.
fn inverse_hyperbolic<'a>(a: Expr<'a>, excess: Expr<'a>) -> Expr<'a> {
    let large = !a.within(LARGE);
    let result = finite_ln_1p(excess.unless(large, a - 1)) + large.select(a.like(LN_2), 0);
    result.unless_bits(a.magnitude().eq(INFINITY), INFINITY)
}

pub(super) fn asinh(x: Expr) -> Expr {
    let (a, square) = (x.abs(), x * x);
    inverse_hyperbolic(a, a + square / ((square + 1).sqrt() + 1)).odd_in(x)
}

pub(super) fn acosh(x: Expr) -> Expr {
    let excess = x - 1;
    let undefined = x.bits().lt(bits_of(1.0)) | x.bits().gt(INFINITY);
    inverse_hyperbolic(x, excess + (excess * (x + 1)).sqrt()).unless_bits(undefined, NAN)
}

pub(super) fn atanh(x: Expr) -> Expr {
    let a = x.abs();
    (finite_ln_1p(a * 2 / (x.like(1) - a)) * 0.5)
        .unless_bits(!x.within(1.0), NAN)
        .unless_bits(x.magnitude().eq(bits_of(1.0)), INFINITY)
        .odd_in(x)
}

pub(super) fn erf(x: Expr) -> Expr {
    /// `erfc(a) · exp(a²)` in `1 / (1 + a) - 0.35`, interpolated at Chebyshev nodes for `a` from 1
    /// to 4.
    const SCALED_COMPLEMENT: [f64; 7] = [
        0.271_552_886,
        0.977_584_246,
        0.482_356_596,
        -0.410_909_796,
        -0.221_888_413,
        0.543_329_804,
        -0.181_351_485,
    ];
    let (a, square) = (x.abs(), x * x);
    let taylor = |n: usize| FRAC_2_SQRT_PI / (factorial(n) * (2 * n + 1) as f64);
    let complement = ((a + 1).recip() - 0.35).polynomial(&SCALED_COMPLEMENT) * (-square).exp();
    (x.like(1) - complement)
        .unless(x.within(1.0), a * series::<11>(-square, taylor))
        .unless(!x.within(4.0), 1)
        .times_sign(x)
        .unless_bits(x.is_nan(), NAN)
}
