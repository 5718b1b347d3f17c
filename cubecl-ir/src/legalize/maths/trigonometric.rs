//! The trigonometric functions and their inverses.

use super::exponential::{factorial, lambert};
use super::float::{Bits, INFINITY, NAN};
use super::power::scaled_pair;
use crate::BinaryOp::MulHi;
use crate::Elem::U32;
use crate::rewrite::Expr;
use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, PI, SQRT_2};

/// 2/π in binary, after the point.
#[rustfmt::skip]
const TWO_OVER_PI: [u64; 19] = [
    0xa2f9_836e_4e44_1529, 0xfc27_57d1_f534_ddc0, 0xdb62_9599_3c43_9041, 0xfe51_63ab_debb_c561,
    0xb724_6e3a_424d_d2e0, 0x0649_2eea_09d1_921c, 0xfe1d_eb1c_b129_a73e, 0xe882_35f5_2ebb_4484,
    0xe99c_7026_b45f_7e41, 0x3991_d639_8353_39f4, 0x9c84_5f8b_bdf9_283b, 0x1ff8_97ff_de05_980f,
    0xef2f_118b_5a0a_6d1f, 0x6d36_7ecf_27cb_09b7, 0x4f46_3f66_9e5f_ea2d, 0x7527_bac7_ebe5_f17b,
    0x3d07_39f7_8a52_92ea, 0x6bfb_5fb1_1f8d_5d08, 0x5603_3046_fc7b_6bab,
];

/// `|x|` less the nearest multiple of π/2, and that multiple's last two bits. It is Payne and
/// Hanek's method: only three words of 2/π matter, as wide as `x`, and the exponent says which.
fn reduce(x: Expr) -> (Expr, Expr) {
    let (width, point) = (i64::from(x.elem().bits()), x.point());
    let after_point = TWO_OVER_PI.iter().flat_map(|&w| x.by_width(vec![w >> 32, w], vec![w]));
    let table = Vec::from_iter([0].into_iter().chain(after_point).map(|word| word as i64));
    let mantissa = (x.bits() & ((1_i64 << point) - 1)) | (1_i64 << point);
    let start = (x.magnitude() >> point).cast(U32) - (x.bias() + point + 2 - width);
    let (first, shift) = (start >> i64::from(width.ilog2()), start & (width - 1));
    let words: [Expr; 4] = std::array::from_fn(|offset| {
        let choices = table[offset + 1..].iter().zip(1..=x.by_width(4_i64, 16));
        choices.fold(mantissa.like(table[offset]), |word, (&w, at)| word.unless(first.eq(at), w))
    });
    let window = |at: usize| (words[at] << shift) | (words[at + 1] >> 1 >> (shift ^ (width - 1)));
    // Quarter turns, in fixed point with two whole bits.
    let carried = mantissa.binary(MulHi, window(2));
    let low = mantissa * window(1) + carried;
    let carry = low.lt(carried).select(low.like(1), 0);
    let high = mantissa * window(0) + mantissa.binary(MulHi, window(1)) + carry;

    let (upper, lower) = ((high << 2) | (low >> (width - 2)), low << 2);
    let (flip, step) = ((upper.signed() >> (width - 1)).bits(), 0.5_f64.powi(width as i32));
    let distance = (upper ^ flip).cast(x.elem()) + (lower ^ flip).cast(x.elem()) * step;
    let angle = (distance * (FRAC_PI_2 * step)).times_sign(flip);
    let (multiple, small) = ((high + (1_i64 << (width - 3))) >> (width - 2), x.within(FRAC_PI_4));
    (angle.unless(small, x.abs()), multiple.unless(small, 0))
}

/// The sine of `|x|` plus so many quarter turns.
fn turned_sine(x: Expr, turns: i64) -> Expr {
    let (angle, multiple) = reduce(x);
    let (quadrant, fall) = (multiple + turns, -(angle * angle));
    let sine = angle + angle * fall * fall.series([4, 8], |n| 1.0 / factorial(2 * n + 3));
    let cosine = fall.series([6, 9], |n| 1.0 / factorial(2 * n));
    (quadrant & 1)
        .eq(0)
        .select(sine, cosine)
        .times_sign(quadrant << x.by_width(30, 62))
        .unless_bits(x.magnitude().ge(INFINITY), NAN)
}

pub(super) fn sin(x: Expr) -> Expr {
    turned_sine(x, 0).odd_in(x)
}

pub(super) fn cos(x: Expr) -> Expr {
    turned_sine(x, 1)
}

pub(super) fn tan(x: Expr) -> Expr {
    let (angle, multiple) = reduce(x);
    let (square, [p, q]) = (angle * angle, lambert(x.by_width(6, 9), -1.0));
    let tangent = angle + square.polynomial(&p) * square * angle / square.polynomial(&q);
    tangent
        .unless((multiple & 1).ne(0), -tangent.recip())
        .unless_bits(x.magnitude().eq(INFINITY), NAN)
        .odd_in(x)
}

/// The arcsine of `|x|` up to ½. Beyond that, half the arccosine, which is the arcsine of
/// `√((1 - |x|) / 2)`.
fn folded_asin(x: Expr) -> Expr {
    let (a, central) = (x.abs(), x.within(0.5));
    let square = central.select(a * a, (x.like(1) - a) * 0.5);
    let sine = central.select(a, square.sqrt());
    let mut binomial = 1.0;
    let taylor = |n| {
        binomial *= (2 * n + 1) as f64 / (2 * n + 2) as f64;
        binomial / (2 * n + 3) as f64
    };
    sine + sine * square * square.series([9, 23], taylor)
}

pub(super) fn asin(x: Expr) -> Expr {
    let angle = folded_asin(x);
    let result = x.within(0.5).select(angle, x.like(FRAC_PI_2) - angle * 2);
    result.unless_bits(x.magnitude().gt(Bits(1.0)), NAN).odd_in(x)
}

pub(super) fn acos(x: Expr) -> Expr {
    let angle = folded_asin(x);
    (angle * 2)
        .unless(x.is_sign_negative(), x.like(PI) - angle * 2)
        .unless(x.within(0.5), x.like(FRAC_PI_2) - angle.times_sign(x))
        .unless_bits(x.magnitude().gt(Bits(1.0)), NAN)
}

pub(super) fn atan2<'a>(y: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    let [greater, lesser, _] = scaled_pair(y, x);
    let (rise, run) = (y.magnitude(), x.magnitude());
    // Two subnormals, which may be flushed, have the ratio of their bits.
    let faint = rise.max(run).lt(1_i64 << x.point());
    let lesser = lesser.unless(faint, rise.min(run).cast(x.elem()));
    let slope = (lesser / greater.unless(faint, rise.max(run).cast(x.elem())))
        .unless(rise.min(run).eq(0) | rise.max(run).eq(INFINITY), 0)
        .unless(rise.min(run).eq(INFINITY), 1);
    let steep = slope.gt(SQRT_2 - 1.0);
    let t = slope.unless(steep, (slope - 1) / (slope + 1));
    let near = t + t * (t * t) * (-(t * t)).series([8, 19], |n| -1.0 / (2 * n + 3) as f64);

    let octant = near.unless(steep, near + FRAC_PI_4);
    let quadrant = octant.unless(rise.gt(run), x.like(FRAC_PI_2) - octant);
    let half = quadrant.unless(x.is_sign_negative(), x.like(PI) - quadrant);
    half.times_sign(y).unless_bits(x.is_nan() | y.is_nan(), NAN)
}
