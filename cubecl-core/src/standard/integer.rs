//! The methods that only concrete integer types have.

use crate::prelude::*;

/// An integer, and those of its size.
pub trait Integer: Int {
    type Signed: Integer;
    type Unsigned: Integer;
}

/// An integer of `N` bytes on every device.
#[cube(__expansions_only)]
pub trait ByteExpansions<const N: usize>: Integer {
    fn to_le_bytes(self) -> [u8; N] {
        let mut bytes = [0u8; N];
        #[unroll]
        for at in 0..N {
            bytes[at] = u8::cast_from(self >> 8 * at as u32);
        }
        bytes
    }

    fn to_be_bytes(self) -> [u8; N] {
        self.swap_bytes().to_le_bytes()
    }

    fn from_le_bytes(bytes: [u8; N]) -> Self {
        let mut whole = Self::from_int(0);
        #[unroll]
        for at in 0..N {
            whole |= Self::cast_from(bytes[at]) << 8 * at as u32;
        }
        whole
    }

    fn from_be_bytes(bytes: [u8; N]) -> Self {
        Self::from_le_bytes(bytes).swap_bytes()
    }
}

macro_rules! integers {
    ($($signed:ty, $unsigned:ty $(, $bytes:tt)?;)*) => {$(
        integers!(@one $signed, $signed, $unsigned $(, $bytes)?);
        integers!(@one $unsigned, $signed, $unsigned $(, $bytes)?);
    )*};
    (@one $ty:ty, $signed:ty, $unsigned:ty $(, $bytes:tt)?) => {
        impl Integer for $ty {
            type Signed = $signed;
            type Unsigned = $unsigned;
        }
        $(impl ByteExpansions<$bytes> for $ty {})?
    };
}

integers! {
    i8, u8, 1;
    i16, u16, 2;
    i32, u32, 4;
    i64, u64, 8;
    i128, u128, 16;
    isize, usize, { size_of::<usize>() };
}

#[cube]
fn bits<I: Int>() -> u32 {
    I::from_int(0).leading_zeros()
}

#[cube]
fn unless_wrapped<I: Int>((value, wrapped): (I, bool)) -> Option<I> {
    (!wrapped).then_some(value)
}

#[cube]
fn saturated<I: Int>((value, wrapped): (I, bool), downward: bool) -> I {
    select(wrapped, select(downward, I::min_value(), I::max_value()), value)
}

/// A divisor that cannot overflow and gives the wrapped result, and whether `divisor` would have.
#[cube]
fn safe_divisor<I: Int>(dividend: I, divisor: I) -> (I, bool) {
    let wraps =
        dividend == I::min_value() && divisor == !I::from_int(0) && divisor < I::from_int(0);
    (select(wraps, I::from_int(1), divisor), wraps)
}

#[cube]
fn divides<I: Int>(dividend: I, divisor: I) -> bool {
    divisor != I::from_int(0) && !safe_divisor(dividend, divisor).1
}

/// The methods that only scalar integers have.
#[cube(__expansions_only)]
pub trait IntScalarExpansions: Integer {
    fn carrying_add(self, other: Self, carry: bool) -> (Self, bool) {
        let (sum, first) = self.overflowing_add(other);
        let (sum, second) = sum.overflowing_add(Self::cast_from(carry));
        (sum, first != second)
    }

    fn borrowing_sub(self, other: Self, borrow: bool) -> (Self, bool) {
        let (difference, first) = self.overflowing_sub(other);
        let (difference, second) = difference.overflowing_sub(Self::cast_from(borrow));
        (difference, first != second)
    }

    fn carrying_mul(self, other: Self, carry: Self) -> (Self, Self) {
        let (low, carried) = (self * other).overflowing_add(carry);
        (low, self.mul_hi(other) + Self::cast_from(carried))
    }

    fn carrying_mul_add(self, other: Self, carry: Self, term: Self) -> (Self, Self) {
        let (low, high) = self.carrying_mul(other, carry);
        let (low, carried) = low.overflowing_add(term);
        (low, high + Self::cast_from(carried))
    }

    fn is_negative(self) -> bool {
        self < Self::from_int(0)
    }

    fn is_positive(self) -> bool {
        self > Self::from_int(0)
    }

    fn cast_signed(self) -> Self::Signed {
        Self::Signed::cast_from(self)
    }

    fn cast_unsigned(self) -> Self::Unsigned {
        Self::Unsigned::cast_from(self)
    }

    fn unsigned_abs(self) -> Self::Unsigned {
        self.abs().cast_unsigned()
    }

    fn count_zeros(self) -> u32 {
        (!self).count_ones()
    }

    fn leading_ones(self) -> u32 {
        (!self).leading_zeros()
    }

    fn trailing_ones(self) -> u32 {
        (!self).trailing_zeros()
    }

    fn swap_bytes(self) -> Self {
        let mut swapped = Self::from_int(0);
        #[unroll]
        for at in 0..bits::<Self>() / 8 {
            swapped |= (self >> 8 * at & Self::from_int(255)) << bits::<Self>() - 8 - 8 * at;
        }
        swapped
    }

    /// Rounds toward zero.
    fn midpoint(self, other: Self) -> Self {
        let floor = (self & other) + ((self ^ other) >> 1u32);
        floor + (Self::cast_from(floor.is_negative()) & (self ^ other))
    }

    fn isqrt(self) -> Self {
        assert!(!self.is_negative(), "the square root of a negative integer");
        let (mut root, half) = (Self::Unsigned::from_int(0), bits::<Self>() / 2);
        for bit in (0..half).rev() {
            let tried = root | Self::Unsigned::from_int(1) << bit;
            root = select(tried * tried <= self.cast_unsigned(), tried, root);
        }
        Self::cast_from(root)
    }

    fn ilog(self, base: Self) -> u32 {
        assert!(self.is_positive(), "the logarithm of an integer that is not positive");
        assert!(base > Self::from_int(1), "a logarithm's base is below 2");
        let (mut rest, mut log) = (self, 0u32);
        while rest >= base && base > Self::from_int(1) {
            rest /= base;
            log += 1;
        }
        log
    }

    fn ilog10(self) -> u32 {
        self.ilog(Self::from_int(10))
    }

    fn unbounded_shl(self, amount: u32) -> Self {
        select(amount < bits::<Self>(), self << amount, Self::from_int(0))
    }

    fn unbounded_shr(self, amount: u32) -> Self {
        select(amount < bits::<Self>(), self >> amount, self >> bits::<Self>() - 1 >> 1u32)
    }

    fn overflowing_div(self, divisor: Self) -> (Self, bool) {
        let (divisor, wraps) = safe_divisor(self, divisor);
        (self / divisor, wraps)
    }

    fn overflowing_rem(self, divisor: Self) -> (Self, bool) {
        let (divisor, wraps) = safe_divisor(self, divisor);
        (self % divisor, wraps)
    }

    fn overflowing_div_euclid(self, divisor: Self) -> (Self, bool) {
        let (divisor, wraps) = safe_divisor(self, divisor);
        (self.div_euclid(divisor), wraps)
    }

    fn overflowing_rem_euclid(self, divisor: Self) -> (Self, bool) {
        let (divisor, wraps) = safe_divisor(self, divisor);
        (self.rem_euclid(divisor), wraps)
    }

    fn overflowing_neg(self) -> (Self, bool) {
        Self::from_int(0).overflowing_sub(self)
    }

    fn overflowing_abs(self) -> (Self, bool) {
        (self.abs(), self.abs().is_negative())
    }

    fn overflowing_shl(self, amount: u32) -> (Self, bool) {
        (self << amount, amount >= bits::<Self>())
    }

    fn overflowing_shr(self, amount: u32) -> (Self, bool) {
        (self >> amount, amount >= bits::<Self>())
    }

    fn overflowing_pow(self, exponent: u32) -> (Self, bool) {
        let (mut power, mut wrapped) = (Self::from_int(1), false);
        // From the top bit down, each step's exact result is no larger than the last's.
        for bit in (0..32 - exponent.leading_zeros()).rev() {
            let (square, by_squaring) = power.overflowing_mul(power);
            let factor = select(exponent >> bit & 1 == 1, self, Self::from_int(1));
            let (product, by_factor) = square.overflowing_mul(factor);
            power = product;
            wrapped |= by_squaring | by_factor;
        }
        (power, wrapped)
    }

    fn overflowing_add_signed(self, other: Self::Signed) -> (Self, bool) {
        let (sum, carried) = self.overflowing_add(Self::cast_from(other));
        (sum, carried != other.is_negative())
    }

    fn overflowing_add_unsigned(self, other: Self::Unsigned) -> (Self, bool) {
        let sum = self + Self::cast_from(other);
        (sum, sum < self)
    }

    fn overflowing_sub_unsigned(self, other: Self::Unsigned) -> (Self, bool) {
        let difference = self - Self::cast_from(other);
        (difference, difference > self)
    }

    fn wrapping_div(self, divisor: Self) -> Self {
        self.overflowing_div(divisor).0
    }

    fn wrapping_rem(self, divisor: Self) -> Self {
        self.overflowing_rem(divisor).0
    }

    fn wrapping_div_euclid(self, divisor: Self) -> Self {
        self.overflowing_div_euclid(divisor).0
    }

    fn wrapping_rem_euclid(self, divisor: Self) -> Self {
        self.overflowing_rem_euclid(divisor).0
    }

    fn wrapping_abs(self) -> Self {
        self.abs()
    }

    fn wrapping_pow(self, exponent: u32) -> Self {
        self.pow(exponent)
    }

    fn wrapping_add_signed(self, other: Self::Signed) -> Self {
        self + Self::cast_from(other)
    }

    fn wrapping_add_unsigned(self, other: Self::Unsigned) -> Self {
        self + Self::cast_from(other)
    }

    fn wrapping_sub_unsigned(self, other: Self::Unsigned) -> Self {
        self - Self::cast_from(other)
    }

    fn saturating_div(self, divisor: Self) -> Self {
        saturated(self.overflowing_div(divisor), false)
    }

    fn saturating_neg(self) -> Self {
        saturated(self.overflowing_neg(), false)
    }

    fn saturating_abs(self) -> Self {
        saturated(self.overflowing_abs(), false)
    }

    fn saturating_pow(self, exponent: u32) -> Self {
        saturated(self.overflowing_pow(exponent), self.is_negative() && exponent & 1 == 1)
    }

    fn saturating_add_signed(self, other: Self::Signed) -> Self {
        saturated(self.overflowing_add_signed(other), other.is_negative())
    }

    fn saturating_add_unsigned(self, other: Self::Unsigned) -> Self {
        saturated(self.overflowing_add_unsigned(other), false)
    }

    fn saturating_sub_unsigned(self, other: Self::Unsigned) -> Self {
        saturated(self.overflowing_sub_unsigned(other), true)
    }

    fn checked_add(self, other: Self) -> Option<Self> {
        unless_wrapped(self.overflowing_add(other))
    }

    fn checked_sub(self, other: Self) -> Option<Self> {
        unless_wrapped(self.overflowing_sub(other))
    }

    fn checked_mul(self, other: Self) -> Option<Self> {
        unless_wrapped(self.overflowing_mul(other))
    }

    fn checked_div(self, divisor: Self) -> Option<Self> {
        divides(self, divisor).then(|| self / divisor)
    }

    fn checked_rem(self, divisor: Self) -> Option<Self> {
        divides(self, divisor).then(|| self % divisor)
    }

    fn checked_div_euclid(self, divisor: Self) -> Option<Self> {
        divides(self, divisor).then(|| self.div_euclid(divisor))
    }

    fn checked_rem_euclid(self, divisor: Self) -> Option<Self> {
        divides(self, divisor).then(|| self.rem_euclid(divisor))
    }

    fn checked_neg(self) -> Option<Self> {
        unless_wrapped(self.overflowing_neg())
    }

    fn checked_abs(self) -> Option<Self> {
        unless_wrapped(self.overflowing_abs())
    }

    fn checked_shl(self, amount: u32) -> Option<Self> {
        unless_wrapped(self.overflowing_shl(amount))
    }

    fn checked_shr(self, amount: u32) -> Option<Self> {
        unless_wrapped(self.overflowing_shr(amount))
    }

    fn checked_pow(self, exponent: u32) -> Option<Self> {
        unless_wrapped(self.overflowing_pow(exponent))
    }

    fn checked_add_signed(self, other: Self::Signed) -> Option<Self> {
        unless_wrapped(self.overflowing_add_signed(other))
    }

    fn checked_add_unsigned(self, other: Self::Unsigned) -> Option<Self> {
        unless_wrapped(self.overflowing_add_unsigned(other))
    }

    fn checked_sub_unsigned(self, other: Self::Unsigned) -> Option<Self> {
        unless_wrapped(self.overflowing_sub_unsigned(other))
    }

    fn checked_isqrt(self) -> Option<Self> {
        (!self.is_negative()).then(|| self.isqrt())
    }

    fn checked_ilog(self, base: Self) -> Option<u32> {
        (self.is_positive() && base > Self::from_int(1)).then(|| self.ilog(base))
    }

    fn checked_ilog2(self) -> Option<u32> {
        self.is_positive().then(|| self.ilog2())
    }

    fn checked_ilog10(self) -> Option<u32> {
        self.checked_ilog(Self::from_int(10))
    }

    fn checked_next_power_of_two(self) -> Option<Self> {
        let power = self.next_power_of_two();
        power.is_positive().then_some(power)
    }

    fn checked_next_multiple_of(self, factor: Self) -> Option<Self> {
        let rest = self.checked_rem(factor)?;
        self.checked_add(select(rest.is_positive(), factor - rest, rest))
    }
}

impl<T: Integer> IntScalarExpansions for T {}
