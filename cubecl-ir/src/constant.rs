//! Scalars whose bits are known.

use crate::{Elem, e4m3, e5m2};
use half::{bf16, f16};
use std::fmt;

/// A typed scalar. Two are equal when their types and bits are, so a NaN equals itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Const {
    elem: Elem,
    bits: u64,
    /// Those of a 128-bit integer above its lowest 64.
    high: u64,
}

impl Const {
    /// The scalar made of the low bits of `bits`.
    #[inline]
    pub const fn from_bits(elem: Elem, bits: u64) -> Self {
        Self { elem, bits: bits & (u64::MAX >> 64_u32.saturating_sub(elem.bits())), high: 0 }
    }

    /// The same, of any type.
    #[inline]
    pub const fn from_wide_bits(elem: Elem, bits: u128) -> Self {
        let high = if elem.bits() == 128 { (bits >> 64) as u64 } else { 0 };
        Self { high, ..Self::from_bits(elem, bits as u64) }
    }

    /// Zero, or `false`.
    pub const fn zero(elem: Elem) -> Self {
        Self { elem, bits: 0, high: 0 }
    }

    /// `value as elem`, for a number type.
    #[inline]
    pub fn from_int(elem: Elem, value: i128) -> Self {
        match elem {
            Elem::F64 => (value as f64).into(),
            Elem::F32 => (value as f32).into(),
            _ if elem.is_float() => {
                let near = value as f32;
                Self::narrow(elem, near, value.unsigned_abs().cmp(&(near.abs() as u128)))
            }
            _ => Self::from_wide_bits(elem, value as u128),
        }
    }

    /// `value as elem`, for a number type.
    #[inline]
    pub fn from_float(elem: Elem, value: f64) -> Self {
        match elem {
            Elem::F64 => value.into(),
            Elem::F32 | Elem::TF32 => (value as f32).into(),
            Elem::E4M3 | Elem::E5M2 | Elem::F16 | Elem::BF16 => {
                let near = value as f32;
                let side = value.abs().partial_cmp(&f64::from(near).abs());
                Self::narrow(elem, near, side.unwrap_or(std::cmp::Ordering::Equal))
            }
            Elem::U128 => (value as u128).into(),
            _ => {
                let (min, max) = (Self::min_value(elem).to_int(), Self::max_value(elem).to_int());
                Self::from_wide_bits(elem, (value as i128).clamp(min, max) as u128)
            }
        }
    }

    /// [`from_float`](Self::from_float), but an infinity stays one in `e5m2`, where a cast saturates.
    pub fn from_literal(elem: Elem, value: f64) -> Self {
        match (elem, value) {
            (Elem::E5M2, f64::INFINITY) => e5m2::INFINITY.into(),
            (Elem::E5M2, f64::NEG_INFINITY) => e5m2::NEG_INFINITY.into(),
            _ => Self::from_float(elem, value),
        }
    }

    /// Rounds to a narrow float the number that lies on `side` of `near`, by magnitude. Making an
    /// inexact `near` odd keeps the second rounding from seeing a tie that was not there.
    fn narrow(elem: Elem, near: f32, side: std::cmp::Ordering) -> Self {
        let even = near.to_bits() & 1 == 0;
        let step = if even { side as i32 } else { 0 };
        let odd = f32::from_bits(near.to_bits().wrapping_add_signed(step));
        match elem {
            Elem::E4M3 => e4m3::from_f32(odd).into(),
            Elem::E5M2 => e5m2::from_f32(odd).into(),
            Elem::F16 => f16::from_f32(odd).into(),
            _ => bf16::from_f32(odd).into(),
        }
    }

    /// The greatest finite value.
    #[inline]
    pub const fn max_value(elem: Elem) -> Self {
        let bits = match elem {
            Elem::E4M3 => e4m3::MAX.to_bits() as u128,
            Elem::E5M2 => e5m2::MAX.to_bits() as u128,
            Elem::F16 => f16::MAX.to_bits() as u128,
            Elem::BF16 => bf16::MAX.to_bits() as u128,
            Elem::F32 | Elem::TF32 => f32::MAX.to_bits() as u128,
            Elem::F64 => f64::MAX.to_bits() as u128,
            _ if elem.is_signed() => (1 << (elem.bits() - 1)) - 1,
            _ => u128::MAX,
        };
        Self::from_wide_bits(elem, bits)
    }

    /// The least finite value.
    #[inline]
    pub const fn min_value(elem: Elem) -> Self {
        let max = Self::max_value(elem).to_int() as u128;
        let sign = 1 << (elem.bits() - 1);
        Self::from_wide_bits(elem, if elem.is_float() { max | sign } else { !max })
    }

    /// The type.
    #[inline]
    pub const fn elem(self) -> Elem {
        self.elem
    }

    /// The bits, zero-extended, or a 128-bit integer's lowest.
    #[inline]
    pub const fn bits(self) -> u64 {
        self.bits
    }

    /// The value of an integer or a `bool`. That of a `u128` wraps.
    #[inline]
    pub const fn to_int(self) -> i128 {
        if self.elem.bits() == 128 {
            return (self.high as i128) << 64 | self.bits as i128;
        }
        let spare = 64 - self.elem.bits();
        match self.elem.is_signed() {
            true => ((self.bits << spare) as i64 >> spare) as i128,
            false => self.bits as i128,
        }
    }

    /// The value as an `f64`, which is exact for every float.
    #[inline]
    pub fn to_float(self) -> f64 {
        match self.elem {
            Elem::E4M3 => e4m3::from_bits(self.bits as u8).into(),
            Elem::E5M2 => e5m2::from_bits(self.bits as u8).into(),
            Elem::F16 => f16::from_bits(self.bits as u16).to_f64(),
            Elem::BF16 => bf16::from_bits(self.bits as u16).to_f64(),
            Elem::F32 | Elem::TF32 => f32::from_bits(self.bits as u32).into(),
            Elem::F64 => f64::from_bits(self.bits),
            Elem::U128 => self.to_int() as u128 as f64,
            _ => self.to_int() as f64,
        }
    }
}

macro_rules! const_from {
    ($($ty:ty => $elem:ident $(.$bits:ident())?),*) => {$(
        impl From<$ty> for Const {
            #[inline]
            fn from(value: $ty) -> Self {
                Self::from_wide_bits(Elem::$elem, value$(.$bits())? as u128)
            }
        }
    )*};
}

const_from!(
    bool => Bool, i8 => I8, i16 => I16, i32 => I32, i64 => I64,
    u8 => U8, u16 => U16, u32 => U32, u64 => U64, i128 => I128, u128 => U128,
    f16 => F16.to_bits(), bf16 => BF16.to_bits(), f32 => F32.to_bits(), f64 => F64.to_bits()
);

impl fmt::Display for Const {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.elem {
            Elem::Bool => write!(f, "{}", self.bits != 0),
            Elem::F64 => write!(f, "{:?}_f64", self.to_float()),
            elem if elem.is_float() => write!(f, "{:?}_{elem}", self.to_float() as f32),
            Elem::U128 => write!(f, "{}_u128", self.to_int() as u128),
            elem => write!(f, "{}_{elem}", self.to_int()),
        }
    }
}
