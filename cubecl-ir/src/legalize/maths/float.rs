//! The parts of an `f32`, and steps that several functions share.

use crate::Elem::{F32, I32};
use crate::UnaryOp;
use crate::rewrite::Expr;

pub(super) const SIGN: i64 = 0x8000_0000;
pub(super) const INFINITY: i64 = 0x7f80_0000;
pub(super) const NAN: i64 = 0x7fc0_0000;

/// The bits of the `f32` nearest to `number`.
pub(super) const fn bits_of(number: f64) -> i64 {
    (number as f32).to_bits() as i64
}

impl<'a> Expr<'a> {
    /// The bits without the sign, which order as magnitudes do, with NaN last.
    pub(super) fn magnitude(self) -> Self {
        self.bits() & (SIGN - 1)
    }

    pub(super) fn is_nan(self) -> Self {
        self.magnitude().gt(INFINITY)
    }

    pub(super) fn is_sign_negative(self) -> Self {
        self.bits().ge(SIGN)
    }

    /// Whether the magnitude is less than `limit`, which is never so of NaN.
    pub(super) fn within(self, limit: f64) -> Self {
        self.magnitude().lt(bits_of(limit))
    }

    /// This, unless `condition` holds, and then the float with these bits.
    pub(super) fn unless_bits(
        self,
        condition: Self,
        bits: impl crate::rewrite::Operand<'a>,
    ) -> Self {
        self.bits().unless(condition, bits).bitcast(F32)
    }

    /// This, negated if `other`'s sign is negative.
    pub(crate) fn times_sign(self, other: Self) -> Self {
        (self.bits() ^ (other.bits() & SIGN)).bitcast(F32)
    }

    /// Completes an odd function with slope 1 at zero from this, its value at `|x|`.
    pub(super) fn odd_in(self, x: Self) -> Self {
        self.times_sign(x).unless_bits(x.within(1e-4) | x.is_nan(), x.bits())
    }

    pub(super) fn sqrt(self) -> Self {
        self.unary(UnaryOp::Sqrt)
    }

    pub(super) fn exp(self) -> Self {
        self.unary(UnaryOp::Exp)
    }

    pub(super) fn recip(self) -> Self {
        self.like(1) / self
    }

    /// The polynomial in this with these coefficients, the constant first.
    pub(super) fn polynomial(self, coefficients: &[f64]) -> Self {
        let terms = coefficients.iter().rev().map(|&coefficient| self.like(coefficient));
        terms.reduce(|sum, coefficient| sum * self + coefficient).unwrap_or(self)
    }

    /// The magnitude as `m · 2ⁿ`, with `m` from √½ to √2 and `n` an `i32`.
    pub(super) fn split(self) -> (Self, Self) {
        // A subnormal's bits count steps of 2⁻¹⁴⁹, and converting them survives a flush to zero.
        let (bits, start) = (self.magnitude(), bits_of(std::f64::consts::FRAC_1_SQRT_2));
        let is_subnormal = bits.lt(1_i64 << 23);
        let offset = bits.unless(is_subnormal, bits.cast(F32).bits()).bitcast(I32) - start;
        let exponent = offset >> 23;
        (((offset & 0x7f_ffff) + start).bitcast(F32), exponent.unless(is_subnormal, exponent - 149))
    }

    /// 2 to the power of this `i32`, which is from -126 to 127.
    pub(super) fn power_of_two(self) -> Self {
        ((self + 127) << 23).bitcast(F32)
    }
}
