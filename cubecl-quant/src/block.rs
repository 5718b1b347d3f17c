//! One block, as a kernel reads it.

use crate::factors::Factor;
use crate::storage::Storage;
use cubecl_core::call_virtual;
use cubecl_core::prelude::*;
use cubecl_core::target::require;

/// The weights that are decoded together.
pub const PART_LEN: u32 = 16;

/// One part of a block. Each weight is `scale * code - min`. A product of one row applies those once, to a sum.
#[derive(CubeType)]
pub struct Decoded {
    /// The weights, before their scale.
    pub codes: [f32; 16],
    /// What multiplies each.
    pub scale: Option<f32>,
    /// What is then taken from each.
    pub min: Option<f32>,
}

/// A block's bytes. Most are in *quads* of four little-endian words, each of which is one load.
#[derive(CubeType, Clone)]
pub struct Block {
    pub(crate) quads: &'static [Vector<u32, Const<4>>],
    /// Where its first quad is, counting the loads that this device makes.
    pub(crate) first: usize,
    /// The quads' words, if they are in registers.
    pub(crate) fetched: Option<Array<u32>>,
    /// The other bytes, in pairs, after `skipped` bits of another block.
    pub(crate) rest: Array<u32>,
    pub(crate) skipped: u32,
    pub(crate) scale: Option<Factor>,
    pub(crate) zero_point: Option<Factor>,
    #[cube(comptime)]
    pub(crate) storage: Storage,
}

#[cube]
impl Block {
    /// The `nth` 16 bytes from [`Decoder::FIRST_QUAD`](crate::Decoder::FIRST_QUAD).
    #[track_caller]
    pub fn quad(&self, nth: u32) -> [u32; 4] {
        let (format, lanes) = comptime!((self.storage.format, self.storage.lanes as usize));
        require(
            comptime!(format.quads() > 0),
            comptime!(format!("a block of {format} has under 16 bytes, and so no quad")),
        );
        assert!(nth < comptime!(format.quads()), "the block has no such quad");
        let nth = nth.min(comptime!(format.quads() - 1)) as usize;
        if let Some(fetched) = &self.fetched {
            return std::array::from_fn(|word| fetched[4 * nth + word]);
        }
        // SAFETY: the view has kept the block within the buffer, and the quad is one of its own.
        unsafe {
            if comptime!(self.storage.by_words) {
                let words = self.quads.as_scalars();
                std::array::from_fn(|word| {
                    *words.get_unchecked(self.first + (4 * nth + word) * lanes)
                })
            } else {
                let quad = *self.quads.get_unchecked(self.first + nth * lanes);
                std::array::from_fn(|word| quad.extract(word))
            }
        }
    }

    /// The byte that is `at` from the block's start.
    #[track_caller]
    pub fn byte(&self, #[comptime] at: u32) -> u32 {
        let format = comptime!(self.storage.format);
        require(
            at < format.bytes,
            comptime!(format!("a block of {format} has {} bytes, and no byte {at}", format.bytes)),
        );
        let (first, quads) = comptime!((format.first_quad, 16 * format.quads()));
        if comptime!((first..first + quads).contains(&at)) {
            let word = self.quad((at - first) / 16)[((at - first) % 16 / 4) as usize];
            return (word >> ((at - first) % 4 * 8)) & 0xff;
        }
        let at = comptime!(if at < first { at } else { at - quads });
        let pair = self.rest[at as usize / 2] | (self.rest[at as usize / 2 + 1] << 16);
        if comptime!(format.rest().is_multiple_of(2)) {
            (self.rest[at as usize / 2] >> (at % 2 * 8)) & 0xff
        } else {
            (pair >> (self.skipped + at % 2 * 8)) & 0xff
        }
    }

    /// The two bytes from `at`, as a little-endian number.
    #[track_caller]
    pub fn short(&self, #[comptime] at: u32) -> u32 {
        let format = comptime!(self.storage.format);
        let (first, quads) = comptime!((format.first_quad, 16 * format.quads()));
        let is_pair = comptime!((at | first | format.bytes).is_multiple_of(2) && at < format.bytes);
        if comptime!(is_pair && !(first..first + quads).contains(&at)) {
            self.rest[comptime!(if at < first { at } else { at - quads }) as usize / 2]
        } else {
            self.byte(at) | (self.byte(at + 1) << 8)
        }
    }

    /// The `f16` that starts `at` a byte.
    #[track_caller]
    pub fn half(&self, #[comptime] at: u32) -> f32 {
        half(self.short(at))
    }

    /// The same block, with all of its loads started, to keep in registers until it is decoded. Those are fastest if
    /// each part that is asked for is known while compiling.
    pub fn fetch(&self) -> Self {
        let (quads, block) = (comptime!(self.storage.format.quads()), self.clone());
        if quads == 0 {
            return block;
        }
        let mut words = Array::<u32>::new(4 * quads as usize);
        #[unroll]
        for nth in 0..quads {
            words[4 * nth as usize..][..4].copy_from_slice(&self.quad(nth));
        }
        Self { fetched: Some(words), ..block }
    }

    /// Becomes an `other` block of the same tensor.
    pub(crate) fn replace(&mut self, other: Self) {
        (self.first, self.fetched, self.rest) = (other.first, other.fetched, other.rest);
        (self.skipped, self.scale, self.zero_point) =
            (other.skipped, other.scale, other.zero_point);
    }

    /// A `part`, with the tensor's own scale and zero point.
    pub fn decode(&self, part: u32) -> Decoded {
        let outer = self.scale.clone().map(|scale| scale.value());
        // Taken from a sum, a zero point would leave its rounding where a weight is zero.
        if self.zero_point.is_some() {
            return Decoded { codes: self.unscaled(part), scale: outer, min: None };
        }
        let Decoded { codes, scale, min } = self.decode_bytes(part);
        let Some(outer) = outer else { return Decoded { codes, scale, min } };
        let scale = Some(scale.map_or(outer, |scale| scale * outer));
        Decoded { codes, scale, min: min.map(|min| min * outer) }
    }

    /// The weights of a `part`, rounded at each step of their definition.
    pub fn weights(&self, part: u32) -> [f32; 16] {
        let weights = self.unscaled(part);
        match &self.scale {
            Some(scale) => weights.map(|weight| weight * scale.value()),
            None => weights,
        }
    }

    /// Those, before the tensor's own scale.
    fn unscaled(&self, part: u32) -> [f32; 16] {
        let Decoded { codes, scale, min } = self.decode_bytes(part);
        let mut weights = codes;
        #[unroll]
        for lane in 0..16 {
            let weight = &mut weights[lane];
            if let Some(scale) = scale {
                *weight *= scale;
            }
            if let Some(min) = min {
                *weight -= min;
            }
            if let Some(zero_point) = &self.zero_point {
                *weight -= zero_point.value();
            }
        }
        weights
    }

    fn decode_bytes(&self, part: u32) -> Decoded {
        let format = comptime!(self.storage.format);
        call_virtual(format.decode, (self.clone(), part % comptime!(format.parts())))
    }
}

/// The `f16` in a word's low bits.
#[cube]
pub(crate) fn half(word: u32) -> f32 {
    f32::cast_from(f16::from_bits(word as u16))
}

/// The unsigned number in so many `bits` of a word, from the bit `first`, less `zero`. It has up to 8 bits.
///
/// It is masked into the mantissa of a power of two, since GPUs convert integers at a fraction of that speed.
#[cube]
#[track_caller]
pub fn field(
    word: u32,
    #[comptime] first: u32,
    #[comptime] bits: u32,
    #[comptime] zero: u32,
) -> f32 {
    require(
        comptime!((1..=8).contains(&bits) && first <= 32 - bits && zero <= 256),
        comptime!(format!("a word has no field of {bits} bits from bit {first}, less {zero}")),
    );
    // Each half of the word is shifted once, and then needs the same few constants.
    let (shift, at) = comptime!((first / 16 * 16, first % 16));
    let (mask, power) = comptime!((((1u32 << bits) - 1) << at, (1u32 << (23 - at)) as f32));
    f32::from_bits((word >> shift) & mask | comptime!(power.to_bits()))
        - comptime!(power + zero as f32)
}

/// The [`field`] in the low `bits` of each of 16 bytes.
#[cube]
#[track_caller]
pub fn byte_fields(words: [u32; 4], #[comptime] bits: u32, #[comptime] zero: u32) -> [f32; 16] {
    let mut codes = [0.0f32; 16];
    #[unroll]
    for byte in 0..16u32 {
        codes[byte as usize] = field(words[byte as usize / 4], byte % 4 * 8, bits, zero);
    }
    codes
}
