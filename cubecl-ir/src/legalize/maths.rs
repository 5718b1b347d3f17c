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

use crate::rewrite::{Expr, rewrite};
use crate::walk::contains;
use crate::*;
use std::f64::consts::{LN_2, LOG10_2};

/// Whether a device with no maths library has `op` on `elem`, which is `f32` or `f64`.
pub(crate) fn is_base_function(op: UnaryOp, elem: Elem) -> bool {
    use UnaryOp::*;
    matches!(op, Neg | Abs | Floor | Ceil | Sqrt)
        || elem == Elem::F32 && matches!(op, Trunc | RoundEven | Exp | Exp2)
}

/// Whether `op` is an `f64` function that a device with no maths library builds from its bits.
pub(super) fn needs_bits(op: &Op, kernel: &Kernel) -> bool {
    use {BinaryOp::*, UnaryOp::*};
    match *op {
        Op::Unary(Trunc | Round | RoundEven, _) => false,
        Op::Unary(op, x) => kernel[x].elem == Elem::F64 && !is_base_function(op, Elem::F64),
        Op::Binary(Pow | Atan2 | Hypot, x, _) => kernel[x].elem == Elem::F64,
        _ => false,
    }
}

pub(super) fn lower(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    use {BinaryOp::*, UnaryOp::*};
    if device.math_library && !device.scalar_maths {
        return kernel;
    }
    // These go first, since their own quotients and roots must be refined.
    if !device.math_library && contains(&kernel.body, &|op| needs_bits(op, &kernel)) {
        kernel = rewrite(kernel, |e, inst| {
            let is_built = needs_bits(&inst.op, &e.kernel());
            Some(vec![match inst.op {
                Op::Unary(op, x) if is_built => function(op, e.operand(x))?,
                Op::Binary(op, a, b) if is_built => of_two(op, e.operand(a), e.operand(b))?,
                _ => return None,
            }])
        });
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
                    _ => function(op, x)?,
                }
            }
            Op::Binary(op, a, b) if e.elem(a).is_float() => {
                let (a, b) = (e.operand(a), e.operand(b));
                match op {
                    Div if a.elem() == Elem::F64 => double::quotient(a, b),
                    Rem => rounding::remainder(a, b),
                    _ => of_two(op, a, b)?,
                }
            }
            // Of nothing but NaNs, a target's minimum or maximum is undefined, and NVIDIA's keeps any NaN.
            Op::Plane(PlaneOp::Reduce(op @ (Reduction::Min | Reduction::Max), x))
                if e.elem(x).is_float() && !device.math_library =>
            {
                let x = e.operand(x);
                let is_nan = if x.elem() == Elem::F32 { x.is_nan() } else { x.ne(x) };
                let all = e.value(Op::Plane(PlaneOp::All(is_nan.value)), Elem::Bool);
                let loser = if op == Reduction::Min { f64::INFINITY } else { f64::NEG_INFINITY };
                let number = x.unless(is_nan, loser);
                e.value(Op::Plane(PlaneOp::Reduce(op, number.value)), x.elem()).unless(all, x)
            }
            _ => return None,
        };
        Some(vec![result])
    })
}

/// A function of an `f32` or an `f64`.
fn function(op: UnaryOp, x: Expr) -> Option<Expr> {
    use UnaryOp::*;
    Some(match op {
        Exp => x.exp(),
        Exp2 => x.exp2(),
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
    })
}

fn of_two<'a>(op: BinaryOp, a: Expr<'a>, b: Expr<'a>) -> Option<Expr<'a>> {
    use BinaryOp::*;
    Some(match op {
        Pow => power::pow(a, b),
        Hypot => power::hypot(a, b),
        Atan2 => trigonometric::atan2(a, b),
        _ => return None,
    })
}
