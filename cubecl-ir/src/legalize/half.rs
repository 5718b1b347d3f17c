//! Converts between `f32` and the bits of a 16-bit float, held in a `u32`.

use crate::Elem::{self, F32};
use crate::rewrite::{Expr, Operand};

const F32_INFINITY: i64 = 0x7f80_0000;
const F16_INFINITY: i64 = 0x7c00;
/// The difference between the exponent biases of `f32` and `f16`, in an `f32`'s exponent field.
const REBIAS: i64 = (127 - 15) << 23;
/// One over the least positive `f16`.
const SUBNORMAL_SCALE: f64 = (1 << 24) as f64;

pub(super) fn decode(bits: Expr, half: Elem) -> Expr {
    if half == Elem::BF16 {
        return (bits << 16).bitcast(F32);
    }
    let magnitude = bits & 0x7fff;
    let subnormal = (magnitude.cast(F32) * SUBNORMAL_SCALE.recip()).bits();
    let wide = ((magnitude << 13) + REBIAS)
        .unless(magnitude.lt(0x400), subnormal)
        .unless(magnitude.ge(F16_INFINITY), (magnitude << 13) | F32_INFINITY);
    (wide | ((bits & 0x8000) << 16)).bitcast(F32)
}

/// Rounds to nearest, ties to even. A NaN stays one, and becomes quiet.
pub(super) fn encode(x: Expr, half: Elem) -> Expr {
    let bits = x.bits();
    let magnitude = bits & 0x7fff_ffff;
    let is_nan = magnitude.gt(F32_INFINITY);
    if half == Elem::BF16 {
        return drop_bits(bits, 16).unless(is_nan, (bits >> 16) | 0x40);
    }
    // A subnormal loses one more bit for each halving. Drivers' own rounding breaks ties wrongly.
    let lost = (magnitude.like(126) - (magnitude >> 23).min(125)).min(31);
    let subnormal = drop_bits((magnitude & 0x7f_ffff) | 0x80_0000, lost);
    let narrow = drop_bits(magnitude - REBIAS, 13)
        .min(F16_INFINITY)
        .unless(magnitude.lt(REBIAS + (1 << 23)), subnormal)
        .unless(is_nan, ((magnitude >> 13) & 0x3ff) | 0x7e00);
    narrow | ((bits >> 16) & 0x8000)
}

/// Shifts right, rounding to nearest with ties to even.
fn drop_bits<'a>(bits: Expr<'a>, count: impl Operand<'a>) -> Expr<'a> {
    let count = bits.like(count);
    (bits + ((bits >> count) & 1) + ((bits.like(1) << (count - 1)) - 1)) >> count
}
