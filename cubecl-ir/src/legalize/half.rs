//! Converts between `f32` and the bits of a 16- or 8-bit float, held in a `u32`.

use crate::Elem::{self, F32};
use crate::fp8::{self, Format};
use crate::rewrite::{Expr, Operand};

const F32_INFINITY: i64 = 0x7f80_0000;

/// A type's format, its sign bit, and the difference between the exponent biases of `f32` and it,
/// in an `f32`'s exponent field.
fn fields(elem: Elem) -> (Format, i64, i64) {
    let format = match elem {
        Elem::E4M3 => Format::E4M3,
        Elem::E5M2 => Format::E5M2,
        _ => Format { fraction_bits: 10, bias: 15, max: 0x7bff },
    };
    (format, 1 << (elem.bits() - 1), (127 - format.bias) << 23)
}

/// No step makes a subnormal `f32`, which a device may flush.
pub(super) fn decode(bits: Expr, elem: Elem) -> Expr {
    if elem == Elem::BF16 {
        return (bits << 16).bitcast(F32);
    }
    let (format @ Format { fraction_bits, max, .. }, sign, rebias) = fields(elem);
    let (magnitude, spare) = (bits & (sign - 1), 23 - fraction_bits);
    let subnormal = (magnitude.cast(F32) * format.spacing(1)).bits();
    let wide = ((magnitude << spare) + rebias)
        .unless(magnitude.lt(1_i64 << fraction_bits), subnormal)
        .unless(magnitude.ge(max + 1), (magnitude << spare) | F32_INFINITY);
    (wide | ((bits & sign) << i64::from(32 - elem.bits()))).bitcast(F32)
}

/// Rounds to nearest, ties to even. A NaN stays one, and becomes quiet. An 8-bit float saturates.
pub(super) fn encode(x: Expr, elem: Elem) -> Expr {
    let bits = x.bits();
    let magnitude = bits & 0x7fff_ffff;
    let is_nan = magnitude.gt(F32_INFINITY);
    if elem == Elem::BF16 {
        return drop_bits(bits, 16).unless(is_nan, (bits >> 16) | 0x40);
    }
    let (Format { fraction_bits, bias, max }, sign, rebias) = fields(elem);
    // A subnormal loses one more bit for each halving. Drivers' own rounding breaks ties wrongly.
    let exact_at = 151 - bias - fraction_bits;
    let lost = (magnitude.like(exact_at) - (magnitude >> 23).min(exact_at - 1)).min(31);
    let subnormal = drop_bits((magnitude & 0x7f_ffff) | 0x80_0000, lost);
    let narrow = drop_bits(magnitude - rebias, 23 - fraction_bits)
        .min(if elem.is_fp8() { max } else { max + 1 })
        .unless(magnitude.lt(rebias + (1 << 23)), subnormal);
    if elem.is_fp8() {
        return (narrow | ((bits >> 24) & sign)).unless(is_nan, i64::from(fp8::NAN));
    }
    narrow.unless(is_nan, ((magnitude >> 13) & 0x3ff) | 0x7e00) | ((bits >> 16) & sign)
}

/// Shifts right, rounding to nearest with ties to even.
fn drop_bits<'a>(bits: Expr<'a>, count: impl Operand<'a>) -> Expr<'a> {
    let count = bits.like(count);
    (bits + ((bits >> count) & 1) + ((bits.like(1) << (count - 1)) - 1)) >> count
}
