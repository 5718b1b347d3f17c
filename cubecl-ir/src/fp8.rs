//! The 8-bit floats of the OCP's FP8 specification, as the host holds them.

use crate::{Const, Elem};
use std::cmp::Ordering;
use std::fmt;
use std::ops::*;

const SIGN: u8 = 0x80;
/// What converting any NaN gives, in both types.
pub(crate) const NAN: u8 = 0x7f;

/// The fields of a float that is narrower than `f32`, and has a smaller exponent.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub fraction_bits: i64,
    pub bias: i64,
    /// The bits of the greatest finite number. Greater magnitudes are infinite or NaN.
    pub max: i64,
}

const fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

impl Format {
    pub(crate) const E4M3: Self = Self { fraction_bits: 3, bias: 7, max: 0x7e };
    pub(crate) const E5M2: Self = Self { fraction_bits: 2, bias: 15, max: 0x7b };

    /// The distance between neighbours that have this exponent field.
    pub(crate) const fn spacing(self, field: i64) -> f64 {
        power_of_two(field - self.bias - self.fraction_bits)
    }

    const fn decode(self, bits: u8) -> f32 {
        let (magnitude, one) = ((bits & !SIGN) as i64, 1 << self.fraction_bits);
        let size = match (magnitude / one, magnitude % one) {
            (_, 0) if magnitude > self.max => f64::INFINITY,
            _ if magnitude > self.max => f64::NAN,
            (0, fraction) => fraction as f64 * self.spacing(1),
            (field, fraction) => (one + fraction) as f64 * self.spacing(field),
        };
        if bits & SIGN == 0 { size as f32 } else { -size as f32 }
    }

    const fn encode(self, value: f32) -> u8 {
        if value.is_nan() {
            return NAN;
        }
        let size = value.abs().min(self.decode(self.max as u8));
        let field = (size.to_bits() >> 23) as i64 - 127 + self.bias;
        let field = if field < 1 { 1 } else { field };
        // The leading one of `steps` carries into the exponent field.
        let steps = (size as f64 / self.spacing(field)).round_ties_even() as i64;
        (((field - 1) << self.fraction_bits) + steps) as u8 | (value.to_bits() >> 24) as u8 & SIGN
    }
}

macro_rules! fp8 {
    ($(#[$doc:meta])* $ty:ident $elem:ident) => {
        $(#[$doc])*
        ///
        /// A conversion rounds to nearest, with ties to even, and saturates: whatever is past
        /// [`MAX`](Self::MAX), an infinity too, becomes that with its sign. A NaN stays a NaN.
        /// Arithmetic is that of `f32`, followed by one such conversion.
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        #[allow(non_camel_case_types)]
        pub struct $ty(u8);

        // SAFETY: it is a `u8`, and zero is a number.
        unsafe impl bytemuck::Zeroable for $ty {}
        // SAFETY: it is a `u8`, and every byte is a number or a NaN.
        unsafe impl bytemuck::Pod for $ty {}

        impl $ty {
            /// 0.
            pub const ZERO: Self = Self(0);
            /// 1.
            pub const ONE: Self = Self::from_f32(1.0);
            /// The greatest finite value.
            pub const MAX: Self = Self(Format::$elem.max as u8);
            /// The least finite value.
            pub const MIN: Self = Self(Self::MAX.0 | SIGN);
            /// The least positive value that is not subnormal.
            pub const MIN_POSITIVE: Self = Self(1 << Format::$elem.fraction_bits);
            /// Not a number.
            pub const NAN: Self = Self(NAN);

            /// The number that has these bits.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// Its bits.
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// The nearest finite number to `value`, or a NaN for a NaN.
            pub const fn from_f32(value: f32) -> Self {
                Self(Format::$elem.encode(value))
            }

            /// Its value, exactly.
            pub const fn to_f32(self) -> f32 {
                Format::$elem.decode(self.0)
            }

            /// The lesser of the two, passing over a NaN.
            pub const fn min(self, other: Self) -> Self {
                Self::from_f32(self.to_f32().min(other.to_f32()))
            }

            /// The greater of the two, passing over a NaN.
            pub const fn max(self, other: Self) -> Self {
                Self::from_f32(self.to_f32().max(other.to_f32()))
            }
        }

        impl From<$ty> for f32 {
            fn from(value: $ty) -> Self {
                value.to_f32()
            }
        }

        impl From<$ty> for f64 {
            fn from(value: $ty) -> Self {
                value.to_f32().into()
            }
        }

        impl From<$ty> for Const {
            fn from(value: $ty) -> Self {
                Self::from_bits(Elem::$elem, value.0.into())
            }
        }

        impl PartialEq for $ty {
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl PartialOrd for $ty {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.to_f32().partial_cmp(&other.to_f32())
            }
        }

        impl Neg for $ty {
            type Output = Self;

            fn neg(self) -> Self {
                Self(self.0 ^ SIGN)
            }
        }

        fp8!(@operators $ty: Add add AddAssign add_assign, Sub sub SubAssign sub_assign,
            Mul mul MulAssign mul_assign, Div div DivAssign div_assign, Rem rem RemAssign rem_assign);
        fp8!(@formats $ty: Debug Display LowerExp UpperExp);
    };
    (@operators $ty:ident: $($Op:ident $op:ident $Assign:ident $assign:ident),*) => {$(
        impl $Op for $ty {
            type Output = Self;

            fn $op(self, other: Self) -> Self {
                Self::from_f32(self.to_f32().$op(other.to_f32()))
            }
        }

        impl $Assign for $ty {
            fn $assign(&mut self, other: Self) {
                *self = self.$op(other);
            }
        }
    )*};
    (@formats $ty:ident: $($trait:ident)*) => {$(
        impl fmt::$trait for $ty {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::$trait::fmt(&self.to_f32(), f)
            }
        }
    )*};
}

fp8! {
    /// An 8-bit float with four bits of exponent and three of fraction, from 2⁻⁹ to 448. It has no
    /// infinity, and is also known as `float8_e4m3fn`.
    e4m3 E4M3
}

fp8! {
    /// An 8-bit float with five bits of exponent and two of fraction, from 2⁻¹⁶ to 57,344. It is the
    /// high byte of an `f16`.
    e5m2 E5M2
}

impl e5m2 {
    /// Positive infinity, which no conversion gives.
    pub const INFINITY: Self = Self(Self::MAX.0 + 1);
    /// Negative infinity.
    pub const NEG_INFINITY: Self = Self(Self::INFINITY.0 | SIGN);
}
