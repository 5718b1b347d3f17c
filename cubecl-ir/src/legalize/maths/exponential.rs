//! Exponentials, logarithms, hyperbolic functions and `erf`.

use super::float::{Bits, INFINITY, NAN, SIGN};
use crate::Elem::{F64, I32};
use crate::UnaryOp;
use crate::rewrite::Expr;
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E};

/// `exp` overflows from here on.
fn exp_limit(x: Expr) -> f64 {
    x.by_width(88.722_84, 709.782_712_893_384_1)
}

/// Below this, `x + x²` is `x`.
fn negligible(x: Expr) -> f64 {
    x.by_width(1e-8, 1e-17)
}

pub(super) fn factorial(n: usize) -> f64 {
    (1..=n).map(|factor| factor as f64).product()
}

/// Lambert's continued fraction for `tanh x`, cut after so many `terms`, is `x - x³ p / q`. These are
/// the coefficients of `p` and `q` in `x²`. A `sign` of -1 gives those for `tan x`, which is `x + x³ p / q`.
pub(super) fn lambert(terms: usize, sign: f64) -> [Vec<f64>; 2] {
    [(vec![], vec![1.0]), (vec![1.0], vec![3.0, sign])].map(|(mut earlier, mut last)| {
        for term in 3..=terms {
            let mut next = Vec::from_iter(last.iter().map(|c| c * (2 * term - 1) as f64));
            next.resize(earlier.len() + 1, 0.0);
            next[1..].iter_mut().zip(&earlier).for_each(|(sum, c)| *sum += sign * c);
            earlier = std::mem::replace(&mut last, next);
        }
        last
    })
}

/// `exp(x) - 1`, for `x` up to 0.7.
fn exp_m1_near_zero(x: Expr) -> Expr {
    x + x * x * x.series([9, 15], |n| 1.0 / factorial(n + 2))
}

/// `exp(rest) · 2ⁿ`, which stands for an exponential of the `f64` `x` if that is within `limit`.
fn double_exponential<'a>(x: Expr<'a>, limit: f64, n: Expr<'a>, rest: Expr<'a>) -> Expr<'a> {
    (exp_m1_near_zero(rest) + 1)
        .scaled(n.cast(I32))
        .unless_bits(x.bits().ge(Bits(limit)) & x.bits().lt(SIGN), INFINITY)
        .unless_bits(x.bits().ge(Bits(-1.1 * limit)), 0)
        .unless_bits(x.is_nan(), NAN)
}

impl Expr<'_> {
    pub(super) fn exp(self) -> Self {
        /// ln 2, as a part that is short enough for its product to be exact, and the rest.
        const LN_2_PARTS: [f64; 2] =
            [2_977_044_471.0 / (1_u64 << 32) as f64, 1.908_214_929_270_587_7e-10];
        if self.elem() != F64 {
            return self.unary(UnaryOp::Exp);
        }
        let n = (self * LOG2_E).nearest();
        double_exponential(self, exp_limit(self), n, self - n * LN_2_PARTS[0] - n * LN_2_PARTS[1])
    }

    pub(super) fn exp2(self) -> Self {
        if self.elem() != F64 {
            return self.unary(UnaryOp::Exp2);
        }
        let n = self.nearest();
        double_exponential(self, 1024.0, n, (self - n) * LN_2)
    }
}

/// `atanh(s) - s`, for `s` up to 0.18.
pub(super) fn atanh_tail(s: Expr) -> Expr {
    s * (s * s) * (s * s).series([5, 10], |n| 1.0 / (2 * n + 3) as f64)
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
    let (n, rest) = (exponent.cast(x.elem()), ln_near_one(mantissa - 1) * (of_two / LN_2));
    (n * high + if high == of_two { rest } else { n * (of_two - high) + rest })
        .unless_bits(x.bits().eq(INFINITY), INFINITY)
        .unless_bits(x.bits().gt(INFINITY), NAN)
        .unless_bits(x.magnitude().eq(0), Bits(f64::NEG_INFINITY))
}

/// `ln(1 + x)`, without special cases.
fn finite_ln_1p(x: Expr) -> Expr {
    let (mantissa, exponent) = (x + 1).split();
    exponent.cast(x.elem()) * LN_2 + ln_near_one((mantissa - 1).unless(exponent.eq(0), x))
}

pub(super) fn ln_1p(x: Expr) -> Expr {
    finite_ln_1p(x)
        .unless_bits(x.within(negligible(x)) | x.bits().ge(INFINITY) & x.bits().lt(SIGN), x.bits())
        .unless_bits(x.bits().gt(Bits(-1.0)), NAN)
        .unless_bits(x.bits().eq(Bits(-1.0)), Bits(f64::NEG_INFINITY))
}

pub(super) fn exp_m1(x: Expr) -> Expr {
    let near_zero = exp_m1_near_zero(x);
    (x.exp() - 1)
        .unless(x.within(0.7), near_zero)
        .unless_bits(!x.within(exp_limit(x)), INFINITY)
        .unless_bits(x.bits().gt(Bits(x.by_width(-20.0, -40.0))), Bits(-1.0))
        .unless_bits(x.within(negligible(x)) | x.is_nan(), x.bits())
}

/// `(exp|x| + sign · exp(-|x|)) / 2`, which is finite a little past where `exp` is.
fn half_sum(x: Expr, sign: f64) -> Expr {
    let moderate = x.within(80.0);
    let power = moderate.select(x.abs(), x.abs() * 0.5).exp();
    let half = power * 0.5;
    let result = moderate.select(half + x.like(0.5 * sign) / power, half * power);
    result.unless_bits(!x.within(exp_limit(x) + LN_2), INFINITY)
}

pub(super) fn sinh(x: Expr) -> Expr {
    let (a, square) = (x.abs(), x * x);
    let near_zero = a + a * square * square.series([5, 8], |n| 1.0 / factorial(2 * n + 3));
    half_sum(x, -1.0).unless(x.within(1.0), near_zero).odd_in(x)
}

pub(super) fn cosh(x: Expr) -> Expr {
    half_sum(x, 1.0).unless_bits(x.is_nan(), NAN)
}

pub(super) fn tanh(x: Expr) -> Expr {
    let (a, square, [p, q]) = (x.abs(), x * x, lambert(x.by_width(5, 9), 1.0));
    let deficit = square.polynomial(&p) / square.polynomial(&q) * square * a;
    let far = x.like(1) - x.like(2) / ((a * 2).exp() + 1);
    far.unless(x.within(0.625), a - deficit).unless(!x.within(x.by_width(10.0, 20.0)), 1).odd_in(x)
}

/// `ln(1 + excess)`, or `ln(2a)` for a large `a`, whose square would overflow in `excess`.
fn inverse_hyperbolic<'a>(a: Expr<'a>, excess: Expr<'a>) -> Expr<'a> {
    // From here on, `a² ± 1` is `a²`.
    let large = !a.within(a.by_width(4096.0, 1e9));
    let result = finite_ln_1p(excess.unless(large, a - 1)) + large.select(a.like(LN_2), 0);
    result.unless_bits(a.magnitude().eq(INFINITY), INFINITY)
}

pub(super) fn asinh(x: Expr) -> Expr {
    let (a, square) = (x.abs(), x * x);
    inverse_hyperbolic(a, a + square / ((square + 1).sqrt() + 1)).odd_in(x)
}

pub(super) fn acosh(x: Expr) -> Expr {
    let excess = x - 1;
    let undefined = x.bits().lt(Bits(1.0)) | x.bits().gt(INFINITY);
    inverse_hyperbolic(x, excess + (excess * (x + 1)).sqrt()).unless_bits(undefined, NAN)
}

pub(super) fn atanh(x: Expr) -> Expr {
    let a = x.abs();
    (finite_ln_1p(a * 2 / (x.like(1) - a)) * 0.5)
        .unless_bits(!x.within(1.0), NAN)
        .unless_bits(x.magnitude().eq(Bits(1.0)), INFINITY)
        .odd_in(x)
}

pub(super) fn erf(x: Expr) -> Expr {
    /// `erfc(a) · exp(a²)` in `1 / (1 + a) - 0.35`, interpolated at Chebyshev nodes for `a` from 1
    /// to 4.
    const SINGLE: [f64; 7] = [
        0.271_552_886,
        0.977_584_246,
        0.482_356_596,
        -0.410_909_796,
        -0.221_888_413,
        0.543_329_804,
        -0.181_351_485,
    ];
    /// The same, from 1 to 6.
    const DOUBLE: [f64; 18] = [
        0.271_552_886_146_694_87,
        0.977_584_991_083_991,
        0.482_355_297_449_996_83,
        -0.411_174_256_803_693_35,
        -0.221_424_891_208_548_55,
        0.566_702_038_669_67,
        -0.223_013_106_770_943_94,
        -0.581_162_220_339_126_5,
        1.096_203_340_443_852_3,
        -0.519_777_823_517_668_8,
        -1.289_067_625_632_924_5,
        3.206_416_769_710_672,
        -2.927_229_111_258_440_3,
        -1.499_044_420_637_822_6,
        9.782_493_362_936_915,
        -21.761_242_648_780_033,
        10.419_536_358_704_892,
        81.140_946_230_831_39,
    ];
    let (scaled_complement, end) = x.by_width((&SINGLE[..], 4.0), (&DOUBLE[..], 6.0));
    let (a, square) = (x.abs(), x * x);
    let taylor = |n: usize| FRAC_2_SQRT_PI / (factorial(n) * (2 * n + 1) as f64);
    let complement = ((a + 1).recip() - 0.35).polynomial(scaled_complement) * (-square).exp();
    (x.like(1) - complement)
        .unless(x.within(1.0), a * (-square).series([11, 18], taylor))
        .unless(!x.within(end), 1)
        .times_sign(x)
        .unless_bits(x.is_nan(), NAN)
}
