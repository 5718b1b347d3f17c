//! Arithmetic on a pair of words. Operands are as legal form has them: a divisor is not zero, a
//! shift is by less than the width, and a float is in range.

use crate::BinaryOp::{And, Div, Max, Min, MulHi, Or, Rem, Xor};
use crate::Elem::*;
use crate::rewrite::{Emitter, Expr};
use crate::*;
use std::ops::{Add, Mul, Neg, Shl, Shr, Sub};

/// An integer, as two `u32`s or two `u64`s.
#[derive(Clone, Copy)]
pub(crate) struct Pair<'a> {
    pub low: Expr<'a>,
    pub high: Expr<'a>,
    pub signed: bool,
}

impl<'a> Pair<'a> {
    pub(crate) fn unsigned(low: Expr<'a>, high: Expr<'a>) -> Self {
        Self { low, high, signed: false }
    }

    fn word_bits(self) -> i64 {
        self.low.elem().bits().into()
    }

    /// A narrower integer or a float, as a pair of this type of `word` that may be `signed`.
    pub(crate) fn of(x: Expr<'a>, word: Elem, signed: bool) -> Self {
        if x.elem().is_float() {
            // Each step is exact, since it only moves or removes digits.
            let base = 2_f64.powi(word.bits() as i32);
            let high = (x.abs() * base.recip()).cast(word);
            let magnitude = Self::unsigned((x.abs() - high.cast(x.elem()) * base).cast(word), high);
            return if signed { magnitude.negated_if(x.lt(0)) } else { magnitude };
        }
        let low = x.cast(word);
        let high = match x.elem().is_signed() {
            true => (x >> i64::from(x.elem().bits() - 1)).cast(word),
            false => low.like(0),
        };
        Self::unsigned(low, high)
    }

    /// This as a narrower type.
    pub(crate) fn cast(self, to: Elem) -> Expr<'a> {
        if !to.is_float() {
            return if to == Bool { (self.low | self.high).ne(0) } else { self.low.cast(to) };
        }
        let (Self { low, high, .. }, bits) = (self.magnitude(), self.word_bits());
        let magnitude = if to == F64 && bits == 32 {
            high.cast(F64) * 2_f64.powi(32) + low.cast(F64)
        } else {
            // The top word rounds as the whole would, if its last bit is set when any below is.
            let zeros = high.unary(UnaryOp::LeadingZeros);
            let (top, float) =
                (Self::unsigned(low, high) << zeros, if to == F64 { F64 } else { F32 });
            let scale = ((zeros.like(127 + bits) - zeros) << 23).bitcast(F32);
            (top.high | top.low.min(1)).cast(float) * scale.cast(float)
        };
        magnitude.unless(self.is_negative(), -magnitude).cast(to)
    }

    pub(crate) fn get(e: &'a Emitter, [low, high]: [Slot; 2]) -> Self {
        Self::unsigned(e.get(low), e.get(high))
    }

    pub(crate) fn set(self, [low, high]: [Slot; 2]) {
        self.low.emitter.set(low, self.low);
        self.low.emitter.set(high, self.high);
    }

    /// New slots that are set to this here.
    pub(crate) fn variable(self, name: &'static str) -> [Slot; 2] {
        [self.low, self.high].map(|word| word.emitter.variable(name, word))
    }

    pub(crate) fn map(self, change: impl Fn(Expr<'a>) -> Expr<'a>) -> Self {
        Self { low: change(self.low), high: change(self.high), ..self }
    }

    /// This, unless `condition` holds, and then `instead`.
    pub(crate) fn unless(self, condition: Expr<'a>, instead: Self) -> Self {
        let low = self.low.unless(condition, instead.low);
        Self { low, high: self.high.unless(condition, instead.high), ..self }
    }

    /// The high word, in the type that orders it.
    fn top(self) -> Expr<'a> {
        if self.signed {
            self.high.bitcast(if self.word_bits() == 32 { I32 } else { I64 })
        } else {
            self.high
        }
    }

    fn is_negative(self) -> Expr<'a> {
        if self.signed { self.top().lt(0) } else { self.low.emitter.constant(false) }
    }

    fn negated_if(self, condition: Expr<'a>) -> Self {
        self.unless(condition, -self)
    }

    fn magnitude(self) -> Self {
        Self { signed: false, ..self.negated_if(self.is_negative()) }
    }

    pub(crate) fn compare(self, op: CompareOp, other: Self) -> Expr<'a> {
        let (lows, same_high) = (self.low.compare(op, other.low), self.high.eq(other.high));
        match op {
            CompareOp::Eq => same_high & lows,
            CompareOp::Ne => !same_high | lows,
            _ => self.top().lt(other.top()) | same_high & lows,
        }
    }

    pub(crate) fn binary(self, op: BinaryOp, other: Self) -> Self {
        match op {
            BinaryOp::Add => self + other,
            BinaryOp::Sub => self - other,
            BinaryOp::Mul => self * other,
            MulHi => self.mul_hi(other),
            Div => {
                let (quotient, _) = self.magnitude().div_rem(other.magnitude());
                quotient.negated_if(self.is_negative().ne(other.is_negative()))
            }
            // A signed remainder has already become a quotient and a product.
            Rem => self.div_rem(other).1,
            Min => self.unless(other.compare(CompareOp::Lt, self), other),
            Max => self.unless(self.compare(CompareOp::Lt, other), other),
            And | Or | Xor => {
                Self::unsigned(self.low.binary(op, other.low), self.high.binary(op, other.high))
            }
            _ => unreachable!("{op:?} does not take two integers"),
        }
    }

    /// The whole product of two words.
    fn product(a: Expr<'a>, b: Expr<'a>) -> Self {
        Self::unsigned(a * b, a.binary(MulHi, b))
    }

    /// Long multiplication, in which no partial sum overflows.
    fn mul_hi(self, other: Self) -> Self {
        let word = |word: Expr<'a>| Self::unsigned(word, word.like(0));
        let first = Self::product(self.high, other.low) + word(self.low.binary(MulHi, other.low));
        let second = Self::product(self.low, other.high) + word(first.low);
        Self::product(self.high, other.high) + word(first.high) + word(second.high)
    }

    /// The quotient and remainder of unsigned numbers: by one instruction if both are words, and
    /// otherwise a bit at a time.
    fn div_rem(self, divisor: Self) -> (Self, Self) {
        let (e, zero) = (self.low.emitter, self.low.like(0));
        let quotient = Self::unsigned(self.low / divisor.low, zero).variable("quotient");
        let rest = Self::unsigned(self.low % divisor.low, zero).variable("rest");
        e.when(Some((self.high | divisor.high).ne(0).value), || {
            // The dividend's bits leave from the top of `quotient` as the quotient's enter.
            self.set(quotient);
            Self::unsigned(zero, zero).set(rest);
            let (done, one) = (e.variable("bits", e.constant(0u32)), e.constant(1u32));
            e.repeat_until(|| {
                let (bits, old) = (Self::get(e, quotient), Self::get(e, rest));
                let mut raised = old << one;
                raised.low = raised.low | (bits.high >> (self.word_bits() - 1));
                let fits = divisor.compare(CompareOp::Le, raised);
                raised.unless(fits, raised - divisor).set(rest);
                let bits = bits << one;
                Self { low: bits.low | fits.select(zero + 1, 0), ..bits }.set(quotient);
                e.set(done, e.get(done) + 1);
                e.get(done).eq(2 * self.word_bits())
            });
        });
        (Self::get(e, quotient), Self::get(e, rest))
    }
}

impl Add for Pair<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let low = self.low + other.low;
        let carry = low.lt(self.low).select(low.like(1), 0);
        Self { low, high: self.high + other.high + carry, ..self }
    }
}

impl Sub for Pair<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let borrow = self.low.lt(other.low).select(self.low.like(1), 0);
        Self { low: self.low - other.low, high: self.high - other.high - borrow, ..self }
    }
}

impl Neg for Pair<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(|word| word.like(0)) - self
    }
}

impl Mul for Pair<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let Self { low, high, .. } = Self::product(self.low, other.low);
        Self { low, high: high + self.low * other.high + self.high * other.low, ..self }
    }
}

// A word's shift takes its amount modulo its width. The bits that cross between the words are shifted in
// two steps, so that none cross when the amount is zero.
impl<'a> Shl<Expr<'a>> for Pair<'a> {
    type Output = Self;

    fn shl(self, amount: Expr<'a>) -> Self {
        let low = self.low << amount;
        let near = Self { low, high: (self.high << amount) | (self.low >> 1 >> !amount), ..self };
        near.unless(amount.ge(self.word_bits()), Self::unsigned(low.like(0), low))
    }
}

impl<'a> Shr<Expr<'a>> for Pair<'a> {
    type Output = Self;

    fn shr(self, amount: Expr<'a>) -> Self {
        let high = (self.top() >> amount).bits();
        let near = Self { low: (self.low >> amount) | (self.high << 1 << !amount), high, ..self };
        near.unless(
            amount.ge(self.word_bits()),
            Self::unsigned(high, self.is_negative().select(high.like(-1), 0)),
        )
    }
}
