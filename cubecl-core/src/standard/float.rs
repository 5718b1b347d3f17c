//! The methods that only concrete float types have.

use super::integer::Integer;
use crate::prelude::*;
use std::cmp::Ordering;
use std::f64::consts::PI;

/// A float, and the integer that orders its bits.
pub trait Binary: Float {
    type Ordinal: Integer;
    const MIN_POSITIVE: Self;
}

macro_rules! floats {
    ($($ty:ty => $ordinal:ty),*) => {$(
        impl Binary for $ty {
            type Ordinal = $ordinal;
            const MIN_POSITIVE: Self = <$ty>::MIN_POSITIVE;
        }
    )*};
}

floats!(f16 => i16, bf16 => i16, f32 => i32, f64 => i64);

/// The bits less the sign. Tests of them hold where a device flushes denormals.
#[cube]
fn magnitude<F: Binary>(x: F) -> F::Ordinal {
    F::Ordinal::reinterpret(x) & F::Ordinal::max_value()
}

/// A number that rises with `x`, from negative NaNs to positive ones.
#[cube]
fn ordinal<F: Binary>(x: F) -> F::Ordinal {
    select(x.is_sign_negative(), !magnitude(x), magnitude(x))
}

/// The next float toward the infinity of the given sign.
#[cube]
fn neighbour<F: Binary>(x: F, downward: bool) -> F {
    let (bits, one) = (F::Ordinal::reinterpret(x), F::Ordinal::from_int(1));
    let outward = x.is_sign_negative() == downward;
    let from_zero = select(downward, F::Ordinal::min_value() | one, one);
    let next = select(magnitude(x) < one, from_zero, select(outward, bits + one, bits - one));
    F::reinterpret(select(x.is_nan() || x.is_infinite() && outward, bits, next))
}

/// The methods that only scalar floats have.
#[cube(__expansions_only)]
pub trait FloatScalarExpansions: Binary {
    fn total_cmp(&self, other: &Self) -> Ordering {
        ordinal::<Self>(*self).cmp(&ordinal::<Self>(*other))
    }

    fn is_sign_positive(self) -> bool {
        !self.is_sign_negative()
    }

    fn is_normal(self) -> bool {
        self.is_finite() && magnitude(self) >= magnitude(Self::MIN_POSITIVE)
    }

    fn is_subnormal(self) -> bool {
        magnitude(self).is_positive() && magnitude(self) < magnitude(Self::MIN_POSITIVE)
    }

    fn next_up(self) -> Self {
        neighbour(self, false)
    }

    fn next_down(self) -> Self {
        neighbour(self, true)
    }

    fn to_degrees(self) -> Self {
        self * Self::cast_from(comptime!(180.0 / PI))
    }

    fn to_radians(self) -> Self {
        self * Self::cast_from(comptime!(PI / 180.0))
    }

    fn sin_cos(self) -> (Self, Self) {
        (self.sin(), self.cos())
    }

    fn log(self, base: Self) -> Self {
        self.ln() / base.ln()
    }

    fn midpoint(self, other: Self) -> Self {
        let (sum, half) = (self + other, Self::new(0.5));
        select(sum.is_infinite(), self * half + other * half, sum * half)
    }
}

impl<T: Binary> FloatScalarExpansions for T {}
