//! The functions that a product can pass its results through.

use cubecl_core::Elem;
use cubecl_core::prelude::*;
use cubecl_core::target::elem_of;
use std::f64::consts::FRAC_1_SQRT_2;

/// A function of each result. It is computed in `f32`, or in `f64` for such an accumulator, and keeps a NaN.
/// Each gives 0 at -∞, and +∞ at +∞.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`, which is the only one for integers.
    Relu,
    /// `x · Φ(x)`, where `Φ` is the normal distribution. Rounding aside, it is within 2·10⁻⁸ of that,
    /// or 6·10⁻⁷ if the result has 16 bits.
    Gelu,
    /// `x / (1 + exp(-x))`.
    Silu,
}

/// Past this size, every tail is 0.
const FAR: f32 = 1024.0;

/// `activation` of `x`, for a result that will be an `O`.
///
/// GELU and SiLU are both `relu(x) - a · tail(a)`, where `a` is the size of `x`. With a limit on `a`,
/// nothing in that overflows, and an infinity never meets a zero.
#[cube]
pub(crate) fn activate<F: Numeric, O: Numeric>(x: F, #[comptime] activation: Activation) -> F {
    let (double, output) = (elem_of::<F>() == Elem::F64, elem_of::<O>());
    let short = comptime!(output.size() <= 2);
    let relu = select(x < F::from_int(0), F::from_int(0), x);
    if activation == Activation::Relu {
        relu
    } else {
        let size = x.abs().min(F::cast_from(FAR));
        let tail = match activation {
            Activation::Gelu if double => {
                F::cast_from(0.5 - 0.5 * (f64::cast_from(size) * FRAC_1_SQRT_2).erf())
            }
            Activation::Gelu => F::cast_from(normal_tail(f32::cast_from(size), short)),
            _ if double => F::cast_from(logistic_tail(f64::cast_from(size))),
            _ => F::cast_from(logistic_tail(f32::cast_from(size))),
        };
        fma(size * F::from_int(-1), tail, relu)
    }
}

#[cube(fast_math)]
fn logistic_tail<F: Float>(size: F) -> F {
    let odds = (-size).exp();
    odds / (F::new(1.0) + odds)
}

/// `log₂ Φ(-a)`, from the highest power of `a`. Each is the minimax fit for the error in `a · Φ(-a)`,
/// and falls without end.
const SHORT_TAIL: [f32; 6] =
    [-4.957_319e-4, 7.253_099e-3, -5.228_135e-2, -0.459_459_87, -1.151_047, -1.0];
const LONG_TAIL: [f32; 9] = [
    -2.154_851_2e-6,
    3.144_263_5e-5,
    -1.496_963e-4,
    -2.213_981e-4,
    7.167_615e-3,
    -5.256_261_7e-2,
    -0.459_188_9,
    -1.151_107,
    -1.0,
];

/// Tensor cores wait while this runs. It takes under half of `erf`'s instructions, and does not
/// lose the negative side to cancellation.
#[cube]
fn normal_tail(size: f32, #[comptime] short: bool) -> f32 {
    let fit = comptime!(if short { &SHORT_TAIL[..] } else { &LONG_TAIL[..] });
    let mut log = fma(comptime!(fit[0]), size, comptime!(fit[1]));
    #[unroll]
    for power in 2..fit.len() {
        log = fma(log, size, comptime!(fit[power]));
    }
    flushed_exp2(log)
}

/// Keeping subnormal results would take three more instructions.
#[cube(fast_math)]
fn flushed_exp2(x: f32) -> f32 {
    x.exp2()
}
