//! Complex numbers.

use cubecl_core::prelude::*;
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

/// A complex number, on the host, in a kernel or in a buffer. An operator's right side may be real, and
/// its left an `f32` or an `f64`.
///
/// ```
/// # use cubecl_std::Complex;
/// let z = Complex::new(3.0f32, 4.0);
/// assert_eq!(z * z.conj() / 5.0, Complex::from(z.norm()));
/// ```
#[derive(Clone, Copy, CubeType, CubeLaunch, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Complex<F: Float> {
    /// The real part.
    pub re: F,
    /// The imaginary part.
    pub im: F,
}

#[cube]
impl<F: Float> Complex<F> {
    /// `re + im·i`.
    pub fn new(re: F, im: F) -> Self {
        Self { re, im }
    }

    /// The number at this distance from 0, and this angle in radians.
    #[doc(alias = "cis")]
    pub fn from_polar(norm: F, angle: F) -> Self {
        Self::new(angle.cos(), angle.sin()) * norm
    }

    /// The conjugate.
    pub fn conj(self) -> Self {
        Self::new(self.re, -self.im)
    }

    /// The distance from 0.
    #[doc(alias = "abs")]
    pub fn norm(self) -> F {
        self.re.hypot(self.im)
    }

    /// Its square.
    pub fn norm_sqr(self) -> F {
        self.re * self.re + self.im * self.im
    }

    /// The angle, from -π to π.
    pub fn arg(self) -> F {
        self.im.atan2(self.re)
    }

    /// `e` to this power.
    pub fn exp(self) -> Self {
        Self::from_polar(self.re.exp(), self.im)
    }

    /// The logarithm whose imaginary part is from -π to π.
    pub fn ln(self) -> Self {
        Self::new(self.norm().ln(), self.arg())
    }

    /// This to an integer's power, by repeated squaring.
    pub fn powi(self, power: i32) -> Self {
        let one = Self::new(F::one(), F::zero());
        let (mut result, mut square, mut left) = (one, self, power.unsigned_abs());
        while left != 0 {
            if left % 2 == 1 {
                result *= square;
            }
            square *= square;
            left /= 2;
        }
        if power < 0 { one / result } else { result }
    }

    /// This to a real power, on the branch of [`ln`](Self::ln).
    pub fn powf(self, power: F) -> Self {
        Self::from_polar(self.norm().powf(power), self.arg() * power)
    }

    /// The sine.
    pub fn sin(self) -> Self {
        Self::new(self.re.sin() * self.im.cosh(), self.re.cos() * self.im.sinh())
    }

    /// The cosine.
    pub fn cos(self) -> Self {
        Self::new(self.re.cos() * self.im.cosh(), -self.re.sin() * self.im.sinh())
    }

    /// The root whose real part is not negative.
    pub fn sqrt(self) -> Self {
        let half = F::new(0.5);
        let large = (self.norm() * half + self.re.abs() * half).sqrt();
        let small = select(large == F::zero(), large, self.im.abs() * half / large);
        let (re, im) = if self.re < F::zero() { (small, large) } else { (large, small) };
        Self::new(re, im.copysign(self.im))
    }
}

#[cube]
impl<F: Float> From<F> for Complex<F> {
    fn from(re: F) -> Self {
        Self::new(re, F::zero())
    }
}

#[cube]
impl<F: Float> Neg for Complex<F> {
    type Output = Self;

    fn neg(self) -> Self {
        Self::new(-self.re, -self.im)
    }
}

macro_rules! operators {
    ($($Op:ident $op:ident $Assign:ident $assign:ident |$a:ident, $b:ident: $Other:ty| $body:expr;)*) => {$(
        #[cube]
        impl<F: Float> $Op<$Other> for Complex<F> {
            type Output = Self;

            fn $op(self, $b: $Other) -> Self {
                let $a = self;
                $body
            }
        }

        #[cube]
        impl<F: Float> $Assign<$Other> for Complex<F> {
            fn $assign(&mut self, $b: $Other) {
                let $a = *self;
                *self = $body;
            }
        }
    )*};
}

operators! {
    Add add AddAssign add_assign |a, b: Complex<F>| Self::new(a.re + b.re, a.im + b.im);
    Sub sub SubAssign sub_assign |a, b: Complex<F>| Self::new(a.re - b.re, a.im - b.im);
    Mul mul MulAssign mul_assign |a, b: Complex<F>| product(a, b);
    Div div DivAssign div_assign |a, b: Complex<F>| quotient(a, b);
    Add add AddAssign add_assign |a, b: F| Self::new(a.re + b, a.im);
    Sub sub SubAssign sub_assign |a, b: F| Self::new(a.re - b, a.im);
    Mul mul MulAssign mul_assign |a, b: F| Self::new(a.re * b, a.im * b);
    Div div DivAssign div_assign |a, b: F| Self::new(a.re / b, a.im / b);
}

macro_rules! real_first {
    ($($F:ty),*) => {$(
        real_first!($F: Add add |a, b| b + a; Sub sub |a, b| -b + a; Mul mul |a, b| b * a;
            Div div |a, b| Complex::<$F>::from(a) / b;);
    )*};
    ($F:ty: $($Op:ident $op:ident |$a:ident, $b:ident| $body:expr;)*) => {$(
        #[cube]
        impl $Op<Complex<$F>> for $F {
            type Output = Complex<$F>;

            fn $op(self, $b: Complex<$F>) -> Complex<$F> {
                let $a = self;
                $body
            }
        }
    )*};
}

real_first!(f32, f64);

#[cube]
fn product<F: Float>(a: Complex<F>, b: Complex<F>) -> Complex<F> {
    Complex::<F>::new(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)
}

/// Scaling the divisor first keeps its square from overflowing.
#[cube]
fn quotient<F: Float>(a: Complex<F>, b: Complex<F>) -> Complex<F> {
    let scale = b.re.abs().max(b.im.abs());
    let b = b / scale;
    a / scale * b.conj() / b.norm_sqr()
}
