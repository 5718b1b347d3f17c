//! What each format makes of a block of weights. GGUF's round at the steps where its own tools do.

use crate::Format;
use crate::decoders::halved_power;
use cubecl_core::Elem;
use cubecl_core::prelude::*;
use cubecl_core::target::capabilities;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Encoder {
    Q8,
    /// Q4_0 or Q5_0, by their bits.
    Offset(u32),
    Mxfp4,
    /// Their weights are already whole numbers.
    Integers {
        bits: u32,
        signed: bool,
    },
    Floats(Elem),
}

impl Encoder {
    pub(super) fn of(format: Format) -> Option<Self> {
        let integers = |bits, signed| Self::Integers { bits, signed };
        let known = [
            (Format::Q8_0, Self::Q8),
            (Format::Q4_0, Self::Offset(4)),
            (Format::Q5_0, Self::Offset(5)),
            (Format::MXFP4, Self::Mxfp4),
            (Format::INT8, integers(8, true)),
            (Format::UINT8, integers(8, false)),
            (Format::INT4, integers(4, true)),
            (Format::UINT4, integers(4, false)),
            (Format::F16, Self::Floats(Elem::F16)),
            (Format::BF16, Self::Floats(Elem::BF16)),
            (Format::F32, Self::Floats(Elem::F32)),
        ];
        known.into_iter().find(|one| one.0 == format).map(|one| one.1)
    }
}

/// `a / b`, correctly rounded if all three are normal. A shader's own quotient may be a few places out.
#[cube]
pub(super) fn divide(a: f32, b: f32) -> f32 {
    let device = capabilities();
    if device.math_library {
        return a / b;
    }
    let exponent = |x: f32| ((x.to_bits() >> 23) & 0xff) as i32;
    let mantissa = |x: f32| x.to_bits() & 0x7f_ffff | 0x80_0000;
    let is_less = mantissa(a) < mantissa(b);
    let (mut rest, mut digits) = (mantissa(a) << is_less as u32, 0u32);
    for _ in 0..25 {
        let fits = rest >= mantissa(b);
        (rest, digits) = ((rest - select(fits, mantissa(b), 0)) << 1, 2 * digits + fits as u32);
    }
    let biased = exponent(a) - exponent(b) + 127 - is_less as i32;
    let is_normal = |exponent: i32| exponent > 0 && exponent < 255;
    // No quotient lies halfway. The leading digit adds one to the exponent.
    let magnitude = (((biased - 1) as u32) << 23) + digits.div_ceil(2);
    let exact = f32::from_bits(magnitude | (a.to_bits() ^ b.to_bits()) & 0x8000_0000);
    select(is_normal(exponent(a)) && is_normal(exponent(b)) && is_normal(biased), exact, a / b)
}

/// The first of the weights that are furthest from zero.
#[cube]
fn extreme(weights: &[f32]) -> f32 {
    let mut extreme = weights[0];
    for &weight in weights {
        assert!(weight.is_finite(), "a weight is not finite");
        extreme = select(weight.abs() > extreme.abs(), weight, extreme);
    }
    extreme
}

/// A `scale` as an `f16`, and its reciprocal before that rounding.
#[cube]
fn stored_scale(scale: f32) -> (u32, f32) {
    let bits = f16::cast_from(scale).to_bits() as u32;
    assert!(bits & 0x7fff != 0x7c00, "a weight is too large for its block's f16 scale");
    (bits, select(scale == 0.0, 0.0, divide(1.0, scale)))
}

/// The exponent that brings a block's greatest `magnitude` to between 4 and 8.
#[cube]
fn shared_exponent(magnitude: f32) -> u32 {
    let (biased, below_next) =
        (magnitude.to_bits() >> 23, 0x80_0000 - (magnitude.to_bits() & 0x7f_ffff));
    // GGUF takes the floor of a logarithm in `f32`, which rounds up from just below a power of two.
    let next = biased as f32 - 126.0;
    let rounds_up = next - below_next as f32 * (std::f32::consts::LOG2_E / 16_777_216.0) == next;
    (biased + rounds_up as u32).saturating_sub(2)
}

/// The code whose doubled value, times `scale`, is nearest to a `weight`. The first wins a tie.
#[cube]
fn nearest_e2m1(weight: f32, scale: f32) -> u32 {
    const DOUBLED: [f32; 8] = [0.0, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0];
    let (mut best, mut least) = (0u32, weight.abs());
    #[unroll]
    for code in 1..8u32 {
        let error = (scale * DOUBLED[code as usize] - weight.abs()).abs();
        (best, least) = (select(error < least, code, best), least.min(error));
    }
    best + select(best > 0 && weight < 0.0, 8, 0)
}

/// Packs the low `bits` of each weight's code in turn.
#[cube]
fn in_order(weights: &[f32], words: &mut [u32], #[comptime] bits: u32, code: impl Fn(f32) -> u32) {
    for (nth, &weight) in weights.iter().enumerate() {
        let at = nth as u32 * bits;
        words[at as usize / 32] |= (code(weight) & (u32::MAX >> (32 - bits))) << (at % 32);
    }
}

/// Packs the first 16 codes in low nibbles, and the others in high ones. It returns their fifth bits.
#[cube]
fn in_halves(weights: &[f32], words: &mut [u32], code: impl Fn(f32) -> u32) -> u32 {
    let mut fifths = 0u32;
    for (nth, &weight) in weights.iter().enumerate() {
        let code = code(weight);
        words[nth % 16 / 4] |= (code & 15) << (nth % 4 * 8 + nth / 16 * 4);
        fifths |= code >> 4 << nth;
    }
    fifths
}

/// Fills the quads' `words`, which are zero, and returns the first two of the other bytes and the next four.
#[cube]
pub(super) fn encode(
    weights: &[f32],
    words: &mut [u32],
    #[comptime] encoder: Encoder,
) -> (u32, u32) {
    match encoder {
        Encoder::Q8 => {
            let (scale, inverse) = stored_scale(divide(extreme(weights).abs(), 127.0));
            in_order(weights, words, 8, |weight| (weight * inverse).round() as i32 as u32);
            return (scale, 0);
        }
        Encoder::Offset(bits) => {
            let zero = comptime!((1u32 << (bits - 1)) as f32);
            let (scale, inverse) = stored_scale(extreme(weights) * comptime!(-1.0 / zero));
            let code =
                |weight: f32| ((weight * inverse + (zero + 0.5)) as u32).min((1 << bits) - 1);
            return (scale, in_halves(weights, words, code));
        }
        Encoder::Mxfp4 => {
            let exponent = shared_exponent(extreme(weights).abs());
            in_halves(weights, words, |weight| nearest_e2m1(weight, halved_power(exponent)));
            return (exponent, 0);
        }
        Encoder::Integers { bits, signed } => {
            let most = comptime!((1i32 << (bits - u32::from(signed))) - 1);
            let least = comptime!(if signed { -most } else { 0 });
            in_order(weights, words, bits, |weight| (weight as i32).clamp(least, most) as u32);
        }
        Encoder::Floats(Elem::F16) => {
            in_order(weights, words, 16, |x| f16::cast_from(x).to_bits() as u32)
        }
        Encoder::Floats(Elem::BF16) => {
            in_order(weights, words, 16, |x| bf16::cast_from(x).to_bits() as u32)
        }
        Encoder::Floats(_) => in_order(weights, words, 32, |x| x.to_bits()),
    }
    (0, 0)
}
