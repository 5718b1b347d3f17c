//! What a block's bytes mean.

use crate::decoders as builtin;
use crate::{Block, Decoded, PART_LEN};
use cubecl_core::prelude::*;
use cubecl_core::{Error, Function, VirtualFunction};
use std::fmt;
use std::marker::PhantomData;

/// The most weights in a block, and the most bytes.
const MAX_LEN: u32 = 1024;
const MAX_BYTES: u32 = 4096;

/// A way to store a block of weights. [`Format::of`] makes it one that tensors and products take.
#[cube]
pub trait Decoder: 'static {
    /// What errors and plans call it. Tunings are stored under it too.
    const NAME: &'static str;
    /// The weights in a block: a power of two, from 16 to 1024.
    const LEN: u32;
    /// The bytes in a block, up to 4096.
    const BYTES: u32;
    /// The byte at which the first [quad](Block::quad) starts. By default the last one ends with the block.
    const FIRST_QUAD: u32 = Self::BYTES % 16;

    /// The 16 weights from `16 * part` on. Any unit may call it, so barriers and plane operations are refused.
    fn decode(block: &Block, part: u32) -> Decoded;
}

struct Decode<D>(PhantomData<D>);

#[cube]
impl<D: Decoder> Function<(Block, u32), Decoded> for Decode<D> {
    fn call((block, part): (Block, u32)) -> Decoded {
        D::decode(&block, part)
    }
}

/// A [`Decoder`], as a value. It prints as its name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Format {
    name: &'static str,
    pub(crate) len: u32,
    pub(crate) bytes: u32,
    pub(crate) first_quad: u32,
    pub(crate) decode: VirtualFunction<(Block, u32), Decoded>,
}

impl Format {
    /// GGUF's: 32 signed bytes, after an `f16` scale.
    pub const Q8_0: Self = Self::of::<builtin::Q8_0>();
    /// GGUF's: 32 weights of 4 bits, after an `f16` scale.
    pub const Q4_0: Self = Self::of::<builtin::Q4_0>();
    /// GGUF's: 32 weights of 5 bits, after an `f16` scale.
    pub const Q5_0: Self = Self::of::<builtin::Q5_0>();
    /// GGUF's: 256 weights of 4 bits, with a scale and a minimum for each 32.
    pub const Q4_K: Self = Self::of::<builtin::Q4K>();
    /// GGUF's: the same, of 5 bits.
    pub const Q5_K: Self = Self::of::<builtin::Q5K>();
    /// GGUF's: 256 weights of 6 bits, with a scale for each 16.
    pub const Q6_K: Self = Self::of::<builtin::Q6K>();
    /// OCP's, in GGUF's order: 32 floats of 4 bits, after a power of two.
    pub const MXFP4: Self = Self::of::<builtin::Mxfp4>();
    /// Signed bytes, in blocks of 16. Their [scales](crate::QuantizedTensor::with_scales) are given apart.
    pub const INT8: Self = Self::of::<builtin::Integers<8, true>>();
    /// The same, unsigned.
    pub const UINT8: Self = Self::of::<builtin::Integers<8, false>>();
    /// Integers from -8 to 7, in blocks of 32. Each byte has two neighbours, the first in its low bits.
    pub const INT4: Self = Self::of::<builtin::Integers<4, true>>();
    /// The same, from 0 to 15.
    pub const UINT4: Self = Self::of::<builtin::Integers<4, false>>();
    /// Plain `f16`, in blocks of 16, for a model whose matrices are not all quantised.
    pub const F16: Self = Self::of::<builtin::F16>();
    /// The same, of `bf16`.
    pub const BF16: Self = Self::of::<builtin::Bf16>();
    /// The same, of `f32`.
    pub const F32: Self = Self::of::<builtin::F32>();

    /// Each of those.
    pub const ALL: &[Self] = &[
        Self::Q8_0,
        Self::Q4_0,
        Self::Q5_0,
        Self::Q4_K,
        Self::Q5_K,
        Self::Q6_K,
        Self::MXFP4,
        Self::INT8,
        Self::UINT8,
        Self::INT4,
        Self::UINT4,
        Self::F16,
        Self::BF16,
        Self::F32,
    ];

    /// The format that `D` decodes.
    pub const fn of<D: Decoder>() -> Self {
        let decode = VirtualFunction::new::<Decode<D>>();
        Self { name: D::NAME, len: D::LEN, bytes: D::BYTES, first_quad: D::FIRST_QUAD, decode }
    }

    /// The weights in a block.
    pub const fn block_len(&self) -> usize {
        self.len as usize
    }

    /// The bytes in a block.
    pub const fn block_bytes(&self) -> usize {
        self.bytes as usize
    }

    pub(crate) const fn parts(&self) -> u32 {
        self.len / PART_LEN
    }

    pub(crate) const fn quads(&self) -> u32 {
        self.bytes / 16
    }

    /// The bytes that are in no quad.
    pub(crate) const fn rest(&self) -> u32 {
        self.bytes % 16
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let Self { name, len, bytes, first_quad, .. } = *self;
        let why = if !len.is_power_of_two() || !(PART_LEN..=MAX_LEN).contains(&len) {
            format!("{len} weights, and not a power of two from {PART_LEN} to {MAX_LEN}")
        } else if !(1..=MAX_BYTES).contains(&bytes) {
            format!("{bytes} bytes, and not 1 to {MAX_BYTES}")
        } else if first_quad > self.rest() {
            format!("{bytes} bytes, so its first quad cannot start at byte {first_quad}")
        } else {
            return Ok(());
        };
        Err(Error::InvalidArgument(format!("a block of {name} has {why}")))
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}
