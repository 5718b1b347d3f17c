//! Fast math: fuses products into sums, and builds functions from the few approximations that GPUs
//! have an instruction for.

use crate::BinaryOp::{Add, Div, Mul, Pow, Sub};
use crate::Elem::{F32, F64};
use crate::UnaryOp::*;
use crate::rewrite::{Expr, rewrite};
use crate::walk::contains;
use crate::*;
use rustc_hash::FxHashMap;
use std::f64::consts::{LN_2, LOG2_E, LOG10_2};

/// Whether legal form has the fast `op`, whose operands are `f32`.
pub(crate) fn is_fast_instruction(op: &Op) -> bool {
    matches!(
        op,
        Op::FastUnary(Exp2 | Log2 | Sin | Cos | Sqrt, _)
            | Op::FastBinary(Add | Sub | Mul | Div, ..)
    )
}

pub(super) fn lower(kernel: Kernel, device: &Capabilities) -> Kernel {
    if !contains(&kernel.body, &|op| matches!(op, Op::FastUnary(..) | Op::FastBinary(..))) {
        return kernel;
    }
    let mut products = FxHashMap::default();
    rewrite(kernel, |e, inst| {
        let result = match inst.op {
            Op::FastUnary(op, x) => {
                let x = e.operand(x);
                in_f32([x], |[x]| function(op, x)).unwrap_or_else(|| x.unary(op))
            }
            Op::FastBinary(op, a, b) => {
                // Where halves are emulated, their one rounding costs more than two.
                if op == Mul && device.has_type(e.elem(a)) {
                    products.insert(inst.results.first, [a, b]);
                }
                let factors = |value| Some(products.get(&value)?.map(|factor| e.operand(factor)));
                match (op, factors(a), factors(b), e.operand(a), e.operand(b)) {
                    (Add, Some([x, y]), _, _, z) | (Add, _, Some([x, y]), z, _) => x.fma(y, z),
                    (Sub, Some([x, y]), _, _, z) => x.fma(y, -z),
                    (Sub, _, Some([x, y]), z, _) => (-x).fma(y, z),
                    (Add | Sub | Mul, .., a, b) if a.elem() == F32 => a.fast_binary(op, b),
                    (.., a, b) => {
                        in_f32([a, b], |[a, b]| of_two(op, a, b)).unwrap_or_else(|| a.binary(op, b))
                    }
                }
            }
            _ => return None,
        };
        Some(vec![result])
    })
}

/// What `approximate` gives for operands of at most 32 bits. An `f64` has no approximations.
fn in_f32<'a, const N: usize>(
    operands: [Expr<'a>; N],
    approximate: impl Fn([Expr<'a>; N]) -> Option<Expr<'a>>,
) -> Option<Expr<'a>> {
    let elem = Some(operands[0].elem()).filter(|&elem| elem != F64)?;
    Some(approximate(operands.map(|x| x.cast(F32)))?.cast(elem))
}

/// The functions that are cheaper when approximate.
fn function(op: UnaryOp, x: Expr) -> Option<Expr> {
    Some(match op {
        Exp2 | Log2 | Sin | Cos | Sqrt => x.fast(op),
        Exp => (x * LOG2_E).fast(Exp2),
        Ln => x.fast(Log2) * LN_2,
        Log10 => x.fast(Log2) * LOG10_2,
        Tan => x.fast(Sin).fast_binary(Div, x.fast(Cos)),
        Tanh => tanh(x),
        Erf => erf(x),
        _ => return None,
    })
}

fn of_two<'a>(op: BinaryOp, a: Expr<'a>, b: Expr<'a>) -> Option<Expr<'a>> {
    match op {
        Div => Some(a.fast_binary(Div, b)),
        Pow => Some(pow(a, b)),
        _ => None,
    }
}

fn tanh(x: Expr) -> Expr {
    // The exponent is never positive, so nothing overflows.
    let decay = (x.abs() * (-2.0 * LOG2_E)).fast(Exp2);
    let magnitude = (x.like(1) - decay).fast_binary(Div, decay + 1);
    magnitude.times_sign(x).unless(x.abs().lt(1.0 / 128.0), x)
}

/// Formula 7.1.26 of Abramowitz and Stegun's handbook.
fn erf(x: Expr) -> Expr {
    const COEFFICIENTS: [f64; 5] =
        [1.061_405_429, -1.453_152_027, 1.421_413_741, -0.284_496_736, 0.254_829_592];
    let one = x.like(1);
    let t = one.fast_binary(Div, x.abs().fma(x.like(0.327_591_1), one));
    let terms = COEFFICIENTS.into_iter().map(|coefficient| x.like(coefficient));
    let sum = terms.reduce(|sum, coefficient| sum.fma(t, coefficient)).unwrap_or(t);
    (-(sum * t)).fma((x * x * -LOG2_E).fast(Exp2), one).times_sign(x)
}

/// A negative base keeps its meaning, which costs nothing when the exponent is a constant.
fn pow<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let is_whole = |y: Expr<'a>| y.unary(Trunc).eq(y);
    let magnitude = (y * x.abs().fast(Log2)).fast(Exp2);
    let signed = magnitude.unless(!is_whole(y * 0.5), magnitude.times_sign(x));
    signed.unless(x.lt(0) & !is_whole(y), f64::NAN).unless(y.eq(0), 1)
}

impl<'a> Expr<'a> {
    pub(super) fn fast(self, op: UnaryOp) -> Self {
        self.emitter.value(Op::FastUnary(op, self.value), self.elem())
    }

    fn fast_binary(self, op: BinaryOp, other: Self) -> Self {
        self.emitter.value(Op::FastBinary(op, self.value, other.value), self.elem())
    }

    pub(super) fn fma(self, factor: Self, term: Self) -> Self {
        self.emitter.value(Op::Fma(self.value, factor.value, term.value), self.elem())
    }
}
