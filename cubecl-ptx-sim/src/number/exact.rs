//! Arithmetic that remembers what rounding to `f64` lost, so that any other rounding can follow.

/// The true result is `nearest` plus something with the sign of `error`.
#[derive(Clone, Copy)]
pub struct Exact {
    pub nearest: f64,
    pub error: f64,
}

impl From<f64> for Exact {
    fn from(nearest: f64) -> Self {
        Self { nearest, error: 0.0 }
    }
}

impl From<i128> for Exact {
    fn from(value: i128) -> Self {
        let nearest = value as f64;
        let error = (value - nearest as i128) as f64;
        Self { nearest, error }
    }
}

impl Exact {
    pub fn sum(a: f64, b: f64) -> Self {
        let (nearest, error) = two_sum(a, b);
        Self::checked(nearest, error, a.is_finite() && b.is_finite())
    }

    /// `a * b + c`, with the error term of Boldo and Muller.
    pub fn fused(a: f64, b: f64, c: f64) -> Self {
        let nearest = a.mul_add(b, c);
        let product = a * b;
        let (low, lowest) = two_sum(c, a.mul_add(b, -product));
        let (high, middle) = two_sum(product, low);
        let error = (high - nearest) + middle + lowest;
        Self::checked(nearest, error, [a, b, c].iter().all(|x| x.is_finite()))
    }

    pub fn quotient(a: f64, b: f64) -> Self {
        let nearest = a / b;
        let error = (-nearest).mul_add(b, a) * b.signum();
        Self::checked(nearest, error, a.is_finite() && b != 0.0)
    }

    pub fn root(a: f64) -> Self {
        let nearest = a.sqrt();
        Self::checked(nearest, (-nearest).mul_add(nearest, a), false)
    }

    fn checked(nearest: f64, error: f64, infinity_is_overflow: bool) -> Self {
        let error = match nearest.is_infinite() && infinity_is_overflow {
            true => -nearest,
            false if error.is_finite() => error,
            false => 0.0,
        };
        Self { nearest, error }
    }

    /// The neighbour of `nearest` on the side of the true result.
    pub(super) fn other_neighbour(self) -> f64 {
        if self.error > 0.0 { self.nearest.next_up() } else { self.nearest.next_down() }
    }
}

fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}
