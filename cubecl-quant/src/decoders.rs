//! The library's formats. Each works on the four bytes of a word at once, as far as it can.

use crate::block::half;
use crate::{Block, Decoded, Decoder, byte_fields, field};
use cubecl_core::prelude::*;

/// Bit 0 of each byte.
const ONES: u32 = 0x0101_0101;

#[cube]
fn each(words: [u32; 4], change: impl Fn(u32, usize) -> u32) -> [u32; 4] {
    [change(words[0], 0), change(words[1], 1), change(words[2], 2), change(words[3], 3)]
}

/// A quad's bytes, shifted so that each has its low nibble at the bottom, or if `high` is 1 its high one.
#[cube]
fn nibbles(block: &Block, quad: u32, high: u32) -> [u32; 4] {
    each(block.quad(quad), |word, _| word >> (4 * high))
}

/// Nibbles, under the bits that `high` has from bit 4 of each byte.
#[cube]
fn joined(nibbles: [u32; 4], high: impl Fn(usize) -> u32) -> [u32; 4] {
    each(nibbles, |word, nth| word & (15 * ONES) | high(nth) & !(15 * ONES))
}

#[cube]
fn scaled(codes: [f32; 16], scale: f32) -> Decoded {
    Decoded { codes, scale: Some(scale), min: None }
}

#[cube]
fn unscaled(codes: [f32; 16]) -> Decoded {
    Decoded { codes, scale: None, min: None }
}

pub(crate) struct Q8_0;

#[cube]
impl Decoder for Q8_0 {
    const NAME: &'static str = "Q8_0";
    const LEN: u32 = 32;
    const BYTES: u32 = 34;

    fn decode(block: &Block, part: u32) -> Decoded {
        let biased = each(block.quad(part), |word, _| word ^ (0x80 * ONES));
        scaled(byte_fields(biased, 8, 128), block.half(0))
    }
}

pub(crate) struct Q4_0;

#[cube]
impl Decoder for Q4_0 {
    const NAME: &'static str = "Q4_0";
    const LEN: u32 = 32;
    const BYTES: u32 = 18;

    fn decode(block: &Block, part: u32) -> Decoded {
        scaled(byte_fields(nibbles(block, 0, part), 4, 8), block.half(0))
    }
}

pub(crate) struct Q5_0;

#[cube]
impl Decoder for Q5_0 {
    const NAME: &'static str = "Q5_0";
    const LEN: u32 = 32;
    const BYTES: u32 = 22;

    fn decode(block: &Block, part: u32) -> Decoded {
        let fifths = select(part == 0, block.short(2), block.short(4));
        // The product moves each of four neighbouring bits to bit 4 of its own byte.
        let spread = |nth: usize| ((fifths >> (4 * nth as u32)) & 15) * 0x0204_0810;
        scaled(byte_fields(joined(nibbles(block, 0, part), spread), 5, 16), block.half(0))
    }
}

/// A part of Q4_K or Q5_K. Each pair of parts has a scale and a minimum of 6 bits. The first four pairs' fill the low
/// bits of a word each, and the others' are in the nibbles of a third, with their top bits above the first four's.
#[cube]
fn with_minimum(codes: [f32; 16], block: &Block, part: u32) -> Decoded {
    let ([halves, scales, mins, later], shift) = (block.quad(0), part / 2 % 4 * 8);
    let six_bits = |own: u32, nibbles: u32| {
        let all = select(part < 8, own, nibbles & (15 * ONES) | (own >> 2) & (0x30 * ONES));
        field(all >> shift, 0, 6, 0)
    };
    let (scale, min) = (six_bits(scales, later), six_bits(mins, later >> 4));
    Decoded { codes, scale: Some(half(halves) * scale), min: Some(half(halves >> 16) * min) }
}

pub(crate) struct Q4K;

#[cube]
impl Decoder for Q4K {
    const NAME: &'static str = "Q4_K";
    const LEN: u32 = 256;
    const BYTES: u32 = 144;

    fn decode(block: &Block, part: u32) -> Decoded {
        let low = nibbles(block, 1 + part / 4 * 2 + part % 2, part / 2 % 2);
        with_minimum(byte_fields(low, 4, 0), block, part)
    }
}

pub(crate) struct Q5K;

#[cube]
impl Decoder for Q5K {
    const NAME: &'static str = "Q5_K";
    const LEN: u32 = 256;
    const BYTES: u32 = 176;

    fn decode(block: &Block, part: u32) -> Decoded {
        let low = nibbles(block, 3 + part / 4 * 2 + part % 2, part / 2 % 2);
        let fifths = block.quad(1 + part % 2);
        let codes = joined(low, |nth| fifths[nth] >> (part / 2) << 4);
        with_minimum(byte_fields(codes, 5, 0), block, part)
    }
}

pub(crate) struct Q6K;

#[cube]
impl Decoder for Q6K {
    const NAME: &'static str = "Q6_K";
    const LEN: u32 = 256;
    const BYTES: u32 = 210;
    const FIRST_QUAD: u32 = 0;

    fn decode(block: &Block, part: u32) -> Decoded {
        let low = nibbles(block, part / 8 * 4 + part % 4, part / 4 % 2);
        let (high, [a, b, c, d]) = (block.quad(8 + part / 8 * 2 + part % 2), block.quad(12));
        let codes = joined(low, |nth| high[nth] >> (part / 2 % 4 * 2) << 4);
        let scales = select(part < 8, select(part < 4, a, b), select(part < 12, c, d));
        let scale = field((scales ^ (0x80 * ONES)) >> (part % 4 * 8), 0, 8, 128);
        scaled(byte_fields(codes, 6, 32), block.half(208) * scale)
    }
}

pub(crate) struct Mxfp4;

/// Half of the power of two that an `exponent` stands for, since codes are doubled to make them whole.
#[cube]
pub(crate) fn halved_power(exponent: u32) -> f32 {
    f32::from_bits(select(exponent < 2, 0x0020_0000 << exponent, exponent.wrapping_sub(1) << 23))
}

#[cube]
impl Decoder for Mxfp4 {
    const NAME: &'static str = "MXFP4";
    const LEN: u32 = 32;
    const BYTES: u32 = 17;

    fn decode(block: &Block, part: u32) -> Decoded {
        let biased = each(nibbles(block, 0, part), |word, _| {
            // The magnitudes are 0, 1, 2, 3, 4, 6, 8 and 12.
            let above_four = word & (((word >> 2) & ONES) * 3);
            let magnitude =
                (word & (7 * ONES)) + above_four + (above_four & (above_four << 1) & (2 * ONES));
            let negative = ((word >> 3) & ONES) * 15;
            (magnitude ^ negative) + (16 * ONES - negative)
        });
        scaled(byte_fields(biased, 5, 16), halved_power(block.byte(0)))
    }
}

pub(crate) struct Integers<const BITS: u32, const SIGNED: bool>;

#[cube]
impl<const BITS: u32, const SIGNED: bool> Decoder for Integers<BITS, SIGNED> {
    const NAME: &'static str =
        [["UINT4", "INT4"], ["UINT8", "INT8"]][BITS as usize / 8][SIGNED as usize];
    const LEN: u32 = 128 / BITS;
    const BYTES: u32 = 16;

    fn decode(block: &Block, part: u32) -> Decoded {
        let zero = comptime!(u32::from(SIGNED) << (BITS - 1));
        let signs = comptime!(u32::MAX / ((1 << BITS) - 1) * zero);
        let [a, b, c, d] = each(block.quad(0), |word, _| word ^ signs);
        let (words, mut codes) =
            ([select(part == 0, a, c), select(part == 0, b, d), c, d], [0.0; 16]);
        #[unroll]
        for nth in 0..16 {
            codes[nth as usize] =
                field(words[(nth * BITS / 32) as usize], nth * BITS % 32, BITS, zero);
        }
        unscaled(codes)
    }
}

/// Floats of so many `bits`, each of which `convert` takes from the low ones of a word.
#[cube]
fn floats(block: &Block, #[comptime] bits: u32, convert: impl Fn(u32) -> f32) -> Decoded {
    let mut codes = [0.0; 16];
    #[unroll]
    for nth in 0..16 {
        let word = block.quad(nth * bits / 128)[(nth * bits / 32 % 4) as usize];
        codes[nth as usize] = convert(word >> (nth * bits % 32));
    }
    unscaled(codes)
}

macro_rules! floats {
    ($($decoder:ident $name:literal $bits:literal |$word:ident| $convert:expr;)*) => {$(
        pub(crate) struct $decoder;

        #[cube]
        impl Decoder for $decoder {
            const NAME: &'static str = $name;
            const LEN: u32 = 16;
            const BYTES: u32 = 2 * $bits;

            fn decode(block: &Block, _: u32) -> Decoded {
                floats(block, $bits, |$word| $convert)
            }
        }
    )*};
}

floats! {
    F16 "F16" 16 |word| half(word);
    Bf16 "BF16" 16 |word| f32::from_bits(word << 16);
    F32 "F32" 32 |word| f32::from_bits(word);
}
