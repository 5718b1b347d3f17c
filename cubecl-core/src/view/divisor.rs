//! Division by a number that a launch gives, as a multiplication.
//!
//! This is Granlund and Montgomery's method, which is exact for every dividend. For `N` bits and
//! `2^(l-1) < d <= 2^l`, `n / d` is `(n * m >> N) >> l` where `m = 2^(N+l) / d + 1`. That `m` has
//! `N + 1` bits, so its top bit is left out of the multiplication and `n` is added instead.

use crate::__cube::KernelLauncher;
use crate::Error;
use crate::prelude::*;
use crate::view::sealed::Sealed;

/// A `u32`, `u64` or `usize` to divide by, in five instructions where `/` takes a GPU about twenty.
///
/// Its launch argument is the number itself. Zero fails the launch.
#[derive(CubeType, CubeLaunch, Clone, Copy, Debug)]
pub struct FastDivisor<T: Unsigned> {
    divisor: T,
    /// The multiplier for 32 bits, and the bits after it for 64.
    multiplier: (u32, u32),
    /// `l`, split so that adding `n` cannot overflow.
    shifts: (u32, u32),
}

/// A type that a [`FastDivisor`] divides: `u32`, `u64` or `usize`.
pub trait Unsigned: Int + Sealed {}

impl<T: Unsigned> FastDivisor<T> {
    /// A divisor for running a `#[cube]` function on the host.
    pub fn new(divisor: T) -> Result<Self, Error> {
        let wide = u128::from(u64::cast_from(divisor));
        if wide == 0 {
            return Err(Error::InvalidArgument("a divisor is zero".into()));
        }
        let log = wide.next_power_of_two().ilog2();
        let fraction = (((1 << log) - wide) << 64) / wide;
        let multiplier = (((fraction >> 32) as u32).wrapping_add(1), fraction as u32);
        Ok(Self { divisor, multiplier, shifts: (log.min(1), log.saturating_sub(1)) })
    }
}

#[cube]
fn divide<T: Int>(dividend: T, multiplier: T, shifts: (u32, u32)) -> T {
    let product = dividend.mul_hi(multiplier);
    (product + ((dividend - product) >> shifts.0)) >> shifts.1
}

#[cube]
impl<T: Unsigned> FastDivisor<T> {
    /// The number itself.
    pub fn get(&self) -> T {
        self.divisor
    }

    /// `dividend / self`.
    pub fn quotient(&self, dividend: T) -> T {
        let (high, low) = self.multiplier;
        let (wide_dividend, wide_divisor) =
            (u64::cast_from(dividend), u64::cast_from(self.divisor));
        // The compiler settles this for a `u32`, and for a `usize` that it knows to be small.
        if wide_dividend <= u32::MAX as u64 && wide_divisor <= u32::MAX as u64 {
            T::cast_from(divide::<u32>(u32::cast_from(dividend), high, self.shifts))
        } else {
            let multiplier = ((high.wrapping_sub(1) as u64) << 32 | low as u64) + 1;
            // The minimum changes nothing, but tells range analysis that a quotient is small too.
            T::cast_from(divide::<u64>(wide_dividend, multiplier, self.shifts).min(wide_dividend))
        }
    }

    /// `dividend % self`.
    pub fn remainder(&self, dividend: T) -> T {
        self.div_rem(dividend).1
    }

    /// `(dividend / self, dividend % self)`.
    pub fn div_rem(&self, dividend: T) -> (T, T) {
        let quotient = self.quotient(dividend);
        (quotient, dividend - quotient * self.divisor)
    }
}

macro_rules! arguments {
    ($($number:ty),*) => {$(
        impl Unsigned for $number {}

        impl Argument<FastDivisor<$number>> for $number {
            fn register<'a>(
                self,
                launcher: &mut KernelLauncher<'a>,
            ) -> <FastDivisor<$number> as LaunchArg>::Key
            where
                Self: 'a,
            {
                let argument = FastDivisor::new(self).map_err(|error| launcher.error(error));
                let (multiplier, shifts) =
                    argument.map(|fast| (fast.multiplier, fast.shifts)).unwrap_or_default();
                let argument = FastDivisorLaunch::new(self, multiplier, shifts);
                Argument::<FastDivisor<$number>>::register(argument, launcher)
            }
        }
    )*};
}

arguments!(u32, u64, usize);
