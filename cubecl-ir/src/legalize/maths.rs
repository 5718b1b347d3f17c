//! Builds the float functions that a device has no library for.
//!
//! Shader compilers may assume that no float is NaN or infinite, and may reassociate. So special
//! cases are found and made on the bits, and exact steps use integers. Targets also promise only
//! an absolute error for `ln` near 1, and for `sin` and `cos` none beyond π, so those are built too.

mod double;
mod exponential;
mod float;
mod power;
mod rounding;
mod trigonometric;

use crate::rewrite::rewrite;
use crate::*;
use std::f64::consts::{LN_2, LOG10_2};

/// Whether a device with no maths library has `op` on `elem`, which is `f32` or `f64`.
pub(crate) fn is_base_function(op: UnaryOp, elem: Elem) -> bool {
    use UnaryOp::*;
    matches!(op, Neg | Abs | Floor | Ceil | Sqrt)
        || elem == Elem::F32 && matches!(op, Trunc | RoundEven | Exp | Exp2)
}

pub(super) fn lower(kernel: Kernel, device: &Capabilities) -> Kernel {
    use {BinaryOp::*, UnaryOp::*};
    if device.math_library && !device.scalar_maths {
        return kernel;
    }
    rewrite(kernel, |e, inst| {
        let is_double = |x| e.elem(x) == Elem::F64;
        let result = match inst.op {
            Op::Unary(_, x) | Op::Binary(_, x, _) if device.math_library && is_double(x) => {
                return None;
            }
            Op::Unary(op, x) if device.math_library && is_base_function(op, e.elem(x)) => {
                return None;
            }
            Op::FastUnary(Sin, x) if device.scalar_maths => trigonometric::sin(e.operand(x)),
            Op::FastUnary(Cos, x) if device.scalar_maths => trigonometric::cos(e.operand(x)),
            Op::Unary(op, x) => {
                let x = e.operand(x);
                match op {
                    Trunc => rounding::trunc(x),
                    Floor | Ceil => rounding::directed(op, x),
                    RoundEven => rounding::round_ties_even(x),
                    Sqrt if x.elem() == Elem::F64 => double::sqrt(x),
                    // SwiftShader clamps the argument first, which makes a NaN infinite.
                    Exp | Exp2 => x.unary(op).unless_bits(x.is_nan(), x.bits()),
                    Round => rounding::round(x),
                    Cbrt => power::cbrt(x),
                    ExpM1 => exponential::exp_m1(x),
                    Ln => exponential::logarithm(x, LN_2),
                    Log2 => exponential::logarithm(x, 1.0),
                    Log10 => exponential::logarithm(x, LOG10_2),
                    Ln1p => exponential::ln_1p(x),
                    Sin => trigonometric::sin(x),
                    Cos => trigonometric::cos(x),
                    Tan => trigonometric::tan(x),
                    Asin => trigonometric::asin(x),
                    Acos => trigonometric::acos(x),
                    Atan => trigonometric::atan2(x, x.like(1)),
                    Sinh => exponential::sinh(x),
                    Cosh => exponential::cosh(x),
                    Tanh => exponential::tanh(x),
                    Asinh => exponential::asinh(x),
                    Acosh => exponential::acosh(x),
                    Atanh => exponential::atanh(x),
                    Erf => exponential::erf(x),
                    _ => return None,
                }
            }
            Op::Binary(op, a, b) if e.elem(a).is_float() => {
                let (a, b) = (e.operand(a), e.operand(b));
                match op {
                    Div if a.elem() == Elem::F64 => double::quotient(a, b),
                    Rem => rounding::remainder(a, b),
                    Pow => power::pow(a, b),
                    Hypot => power::hypot(a, b),
                    Atan2 => trigonometric::atan2(a, b),
                    _ => return None,
                }
            }
            // Of nothing but NaNs, a target's minimum or maximum is undefined.
            Op::Plane(PlaneOp::Reduce(op @ (Reduction::Min | Reduction::Max), x))
                if e.elem(x).is_float() && !device.math_library =>
            {
                let x = e.operand(x);
                let is_nan = if x.elem() == Elem::F32 { x.is_nan() } else { x.ne(x) };
                let all = e.value(Op::Plane(PlaneOp::All(is_nan.value)), Elem::Bool);
                e.value(Op::Plane(PlaneOp::Reduce(op, x.value)), x.elem()).unless(all, x)
            }
            _ => return None,
        };
        Some(vec![result])
    })
}
