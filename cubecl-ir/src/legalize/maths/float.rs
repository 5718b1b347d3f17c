//! The parts of an `f32` or an `f64`, and steps that several functions share.

use crate::Elem::{F32, F64, I32, I64, U32};
use crate::rewrite::{Expr, Operand};
use crate::{Const, Elem, UnaryOp};

/// The bits of the float nearest to a number, in the width of the integer beside them.
#[derive(Clone, Copy)]
pub(super) struct Bits(pub f64);

pub(super) const SIGN: Bits = Bits(-0.0);
pub(super) const INFINITY: Bits = Bits(f64::INFINITY);
pub(super) const NAN: Bits = Bits(f64::NAN.copysign(1.0));

impl<'a> Operand<'a> for Bits {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        let bits = Const::from_float(other.float(), self.0).bits();
        other.emitter.constant(Const::from_bits(other.elem(), bits))
    }
}

impl<'a> Expr<'a> {
    /// The first if this has 32 bits, and the second if it has 64.
    pub(super) fn by_width<T>(self, single: T, double: T) -> T {
        if self.elem().bits() == 64 { double } else { single }
    }

    /// The float type of this width.
    pub(super) fn float(self) -> Elem {
        self.by_width(F32, F64)
    }

    /// How many bits of that type's mantissa follow its point.
    pub(super) fn point(self) -> i64 {
        self.by_width(23, 52)
    }

    /// What that type adds to an exponent.
    pub(super) fn bias(self) -> i64 {
        self.by_width(127, 1023)
    }

    /// The signed integer with the same bits.
    pub(super) fn signed(self) -> Self {
        self.bitcast(self.by_width(I32, I64))
    }

    /// The bits without the sign, which order as magnitudes do, with NaN last.
    pub(super) fn magnitude(self) -> Self {
        self.bits() & self.by_width(i32::MAX.into(), i64::MAX)
    }

    pub(super) fn is_nan(self) -> Self {
        self.magnitude().gt(INFINITY)
    }

    pub(super) fn is_sign_negative(self) -> Self {
        self.bits().ge(SIGN)
    }

    /// Whether the magnitude is less than `limit`, which is never so of NaN.
    pub(super) fn within(self, limit: f64) -> Self {
        self.magnitude().lt(Bits(limit))
    }

    /// This, unless `condition` holds, and then the float with these bits.
    pub(super) fn unless_bits(self, condition: Self, bits: impl Operand<'a>) -> Self {
        self.bits().unless(condition, bits).bitcast(self.float())
    }

    /// This, negated if `other`'s sign is negative.
    pub(crate) fn times_sign(self, other: Self) -> Self {
        (self.bits() ^ (other.bits() & SIGN)).bitcast(self.float())
    }

    /// Completes an odd function with slope 1 at zero from this, its value at `|x|`.
    pub(super) fn odd_in(self, x: Self) -> Self {
        self.times_sign(x).unless_bits(x.within(x.by_width(1e-4, 1e-9)) | x.is_nan(), x.bits())
    }

    pub(super) fn sqrt(self) -> Self {
        self.unary(UnaryOp::Sqrt)
    }

    pub(super) fn recip(self) -> Self {
        self.like(1) / self
    }

    /// A whole number within a half of this, which is small.
    pub(super) fn nearest(self) -> Self {
        match self.elem() {
            F64 => (self + 0.5).unary(UnaryOp::Floor),
            _ => self.unary(UnaryOp::RoundEven),
        }
    }

    /// The polynomial in this with these coefficients, the constant first.
    pub(super) fn polynomial(self, coefficients: &[f64]) -> Self {
        let terms = coefficients.iter().rev().map(|&coefficient| self.like(coefficient));
        terms.reduce(|sum, coefficient| sum * self + coefficient).unwrap_or(self)
    }

    /// A power series in this, cut after so many terms for an `f32`, or for an `f64`.
    pub(super) fn series(self, terms: [usize; 2], coefficient: impl FnMut(usize) -> f64) -> Self {
        self.polynomial(&Vec::from_iter((0..self.by_width(terms[0], terms[1])).map(coefficient)))
    }

    /// The magnitude as `m · 2ⁿ`, with `m` from √½ to √2 and `n` an `i32`.
    pub(super) fn split(self) -> (Self, Self) {
        // A subnormal's bits count the least steps, and converting them survives a flush to zero.
        let (bits, point, start) =
            (self.magnitude(), self.point(), Bits(std::f64::consts::FRAC_1_SQRT_2));
        let is_subnormal = bits.lt(1_i64 << point);
        let offset = bits.unless(is_subnormal, bits.cast(self.float()).bits()).signed() - start;
        let exponent = (offset >> point).cast(I32);
        let mantissa = ((offset & ((1_i64 << point) - 1)) + start).bitcast(self.float());
        (mantissa, exponent.unless(is_subnormal, exponent - (self.bias() + point - 1)))
    }

    /// 2ⁿ in the float type of this width, where it is normal and `n` is an `i32`.
    pub(super) fn power_of_two(self, n: Self) -> Self {
        let biased = n + self.bias();
        let biased = if self.float() == F64 { biased.bitcast(U32).cast(Elem::U64) } else { biased };
        (biased << self.point()).bitcast(self.float())
    }

    /// This times 2ⁿ, whose square root is normal.
    pub(super) fn scaled(self, n: Self) -> Self {
        self * self.power_of_two(n >> 1) * self.power_of_two(n - (n >> 1))
    }
}
