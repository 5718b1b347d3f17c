//! The trigonometric functions and their inverses, on `f32`.

use super::exponential::{factorial, series};
use super::float::{INFINITY, NAN, bits_of};
use super::power::scaled_pair;
use crate::BinaryOp::MulHi;
use crate::Elem::{F32, I32};
use crate::rewrite::Expr;
use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, PI, SQRT_2};

/// 2/π in binary: a word before the point, and seven after.
const TWO_OVER_PI: [i64; 8] =
    [0, 0xa2f9_836e, 0x4e44_1529, 0xfc27_57d1, 0xf534_ddc0, 0xdb62_9599, 0x3c43_9041, 0xfe51_63ab];

/// `|x|` less the nearest multiple of π/2, and that multiple's last two bits. It is Payne and
/// Hanek's method: only 96 bits of 2/π matter, and the exponent says which.
fn reduce(x: Expr) -> (Expr, Expr) {
    const WORD: f64 = (1_u64 << 32) as f64;
    let (mantissa, start) = ((x.bits() & 0x7f_ffff) | 0x80_0000, (x.magnitude() >> 23) - 120);
    let (first, shift) = (start >> 5, start & 31);
    let words: [Expr; 4] = std::array::from_fn(|offset| {
        let choices = TWO_OVER_PI[offset + 1..offset + 5].iter().zip(1_i64..);
        choices.fold(first.like(TWO_OVER_PI[offset]), |word, (&w, at)| word.unless(first.eq(at), w))
    });
    let window = |at: usize| (words[at] << shift) | (words[at + 1] >> 1 >> (shift ^ 31));
    // Quarter turns, in fixed point with two whole bits.
    let carried = mantissa.binary(MulHi, window(2));
    let low = mantissa * window(1) + carried;
    let carry = low.lt(carried).select(low.like(1), 0);
    let high = mantissa * window(0) + mantissa.binary(MulHi, window(1)) + carry;

    let (upper, lower) = ((high << 2) | (low >> 30), low << 2);
    let flip = (upper.bitcast(I32) >> 31).bits();
    let distance = (upper ^ flip).cast(F32) + (lower ^ flip).cast(F32) * WORD.recip();
    let angle = (distance * (FRAC_PI_2 / WORD)).times_sign(flip);
    let (multiple, small) = ((high + (1_i64 << 29)) >> 30, x.within(FRAC_PI_4));
    (angle.unless(small, x.abs()), multiple.unless(small, 0))
}

/// The sine of `|x|` plus so many quarter turns.
fn turned_sine(x: Expr, turns: i64) -> Expr {
    let (angle, multiple) = reduce(x);
    let (quadrant, fall) = (multiple + turns, -(angle * angle));
    let sine = angle + angle * fall * series::<4>(fall, |n| 1.0 / factorial(2 * n + 3));
    let cosine = series::<6>(fall, |n| 1.0 / factorial(2 * n));
    (quadrant & 1)
        .eq(0)
        .select(sine, cosine)
        .times_sign(quadrant << 30)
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
    // Lambert's continued fraction, cut after its sixth term.
    let square = angle * angle;
    let excess = square.polynomial(&[3465.0, -189.0, 1.0]) * square * angle;
    let tangent = angle + excess / square.polynomial(&[10395.0, -4725.0, 210.0, -1.0]);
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
    let taylor: [f64; 9] = std::array::from_fn(|n| {
        binomial *= (2 * n + 1) as f64 / (2 * n + 2) as f64;
        binomial / (2 * n + 3) as f64
    });
    sine + sine * square * square.polynomial(&taylor)
}

pub(super) fn asin(x: Expr) -> Expr {
    let angle = folded_asin(x);
    let result = x.within(0.5).select(angle, x.like(FRAC_PI_2) - angle * 2);
    result.unless_bits(x.magnitude().gt(bits_of(1.0)), NAN).odd_in(x)
}

pub(super) fn acos(x: Expr) -> Expr {
    let angle = folded_asin(x);
    (angle * 2)
        .unless(x.is_sign_negative(), x.like(PI) - angle * 2)
        .unless(x.within(0.5), x.like(FRAC_PI_2) - angle.times_sign(x))
        .unless_bits(x.magnitude().gt(bits_of(1.0)), NAN)
}

pub(super) fn atan2<'a>(y: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    let [greater, lesser, _] = scaled_pair(y, x);
    let (rise, run) = (y.magnitude(), x.magnitude());
    // Two subnormals, which may be flushed, have the ratio of their bits.
    let faint = rise.max(run).lt(1_i64 << 23);
    let lesser = lesser.unless(faint, rise.min(run).cast(F32));
    let slope = (lesser / greater.unless(faint, rise.max(run).cast(F32)))
        .unless(rise.min(run).eq(0) | rise.max(run).eq(INFINITY), 0)
        .unless(rise.min(run).eq(INFINITY), 1);
    let steep = slope.gt(SQRT_2 - 1.0);
    let t = slope.unless(steep, (slope - 1) / (slope + 1));
    let taylor: [f64; 8] = std::array::from_fn(|n| -1.0 / (2 * n + 3) as f64);
    let near = t + t * (t * t) * (-(t * t)).polynomial(&taylor);

    let octant = near.unless(steep, near + FRAC_PI_4);
    let quadrant = octant.unless(rise.gt(run), x.like(FRAC_PI_2) - octant);
    let half = quadrant.unless(x.is_sign_negative(), x.like(PI) - quadrant);
    half.times_sign(y).unless_bits(x.is_nan() | y.is_nan(), NAN)
}
