//! PTX's scalar types.
//!
//! Every value travels in a `u64`. The bits above its type's width mean nothing, so whoever
//! reads a value extends it first.

mod exact;
mod format;

pub use exact::Exact;
pub use format::{Format, Rounding};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Unsigned,
    Signed,
    Float(Format),
    /// Two floats side by side, as in `f16x2`.
    Pair(Format),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    pub class: Class,
    pub bits: u32,
}

impl Type {
    pub const PRED: Self = Self::unsigned(1);
    pub const U32: Self = Self::unsigned(32);
    pub const U64: Self = Self::unsigned(64);
    pub const S32: Self = Self::signed(32);
    pub const F32: Self = Self::float(Format::F32);

    pub const fn unsigned(bits: u32) -> Self {
        Self { class: Class::Unsigned, bits }
    }

    pub const fn signed(bits: u32) -> Self {
        Self { class: Class::Signed, bits }
    }

    pub const fn float(format: Format) -> Self {
        Self { class: Class::Float(format), bits: format.bits() }
    }

    const fn pair(format: Format) -> Self {
        Self { class: Class::Pair(format), bits: 2 * format.bits() }
    }

    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "pred" => Self::PRED,
            "b8" | "u8" => Self::unsigned(8),
            "b16" | "u16" => Self::unsigned(16),
            "b32" | "u32" => Self::U32,
            "b64" | "u64" => Self::U64,
            "s8" => Self::signed(8),
            "s16" => Self::signed(16),
            "s32" => Self::S32,
            "s64" => Self::signed(64),
            "e4m3" => Self::float(Format::E4m3),
            "e5m2" => Self::float(Format::E5m2),
            "f16" => Self::float(Format::F16),
            "bf16" => Self::float(Format::Bf16),
            "tf32" => Self::float(Format::Tf32),
            "f32" => Self::F32,
            "f64" => Self::float(Format::F64),
            "e4m3x2" => Self::pair(Format::E4m3),
            "e5m2x2" => Self::pair(Format::E5m2),
            "f16x2" => Self::pair(Format::F16),
            "bf16x2" => Self::pair(Format::Bf16),
            _ => return None,
        })
    }

    pub fn bytes(self) -> usize {
        self.bits.div_ceil(8) as usize
    }

    pub fn format(self) -> Option<Format> {
        match self.class {
            Class::Float(format) | Class::Pair(format) => Some(format),
            Class::Unsigned | Class::Signed => None,
        }
    }

    #[inline]
    pub fn is_signed(self) -> bool {
        matches!(self.class, Class::Signed)
    }

    #[inline]
    pub fn is_pair(self) -> bool {
        matches!(self.class, Class::Pair(_))
    }

    #[inline]
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    #[inline]
    fn sign_bit(self) -> u64 {
        u64::from(self.is_signed()) << (self.bits - 1)
    }

    /// A key whose unsigned order is this integer type's order.
    #[inline]
    pub fn sort_key(self, value: u64) -> u64 {
        (value & self.mask()) ^ self.sign_bit()
    }

    /// Widens to 64 bits, with the sign if the type has one.
    #[inline]
    pub fn extend(self, value: u64) -> u64 {
        self.sort_key(value).wrapping_sub(self.sign_bit())
    }

    #[inline]
    pub fn integer(self, value: u64) -> i128 {
        i128::from(self.sort_key(value)) - i128::from(self.sign_bit())
    }

    pub fn saturate(self, value: i128) -> u64 {
        let min = -i128::from(self.sign_bit());
        value.clamp(min, min + i128::from(self.mask())) as u64
    }

    /// Applies `f` to the operands, or to each of their halves if the type is a pair.
    #[inline]
    pub fn each_half<const N: usize>(self, x: [u64; N], f: impl Fn([u64; N]) -> u64) -> u64 {
        if !self.is_pair() {
            return f(x);
        }
        let half = self.bits / 2;
        f(x) & ((1 << half) - 1) | f(x.map(|value| value >> half)) << half
    }
}

/// Reads up to eight little-endian bytes.
#[inline]
pub fn from_bytes(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(word)
}

/// Fills `bytes` with the low bytes of `value`.
#[inline]
pub fn to_bytes(value: u64, bytes: &mut [u8]) {
    bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
}
