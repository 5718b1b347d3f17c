//! Keeps each rounding that Rust makes.
//!
//! WGSL lets a compiler reorder and fuse float arithmetic, and has no way to forbid that. But none
//! can look through an exclusive or with a zero that the launch gives, so each rounded result goes
//! through one. Fast math does without, and so does a chain of `fma`s, where a matmul spends its time.

use super::Param;
use super::emitter::{Emitter, Expr};
use cubecl_ir::{BinaryOp, CompareOp, Const, Elem, Kernel, Op, UnaryOp, Value, made_by};
use cubecl_runtime::Error;
use naga::{BinaryOperator, Expression};
use std::collections::HashSet;

fn is_loose(op: &Op) -> bool {
    matches!(op, Op::Fma(..) | Op::FastUnary(..) | Op::FastBinary(..))
}

/// Whether `op` gives an operand as it is, or with another sign or a wider type.
fn passes_on(op: &Op, kernel: &Kernel, result: Elem) -> bool {
    match *op {
        Op::Cast(a) => kernel[a].elem.is_float() && result.is_float() && kernel[a].elem < result,
        _ => matches!(
            op,
            Op::Select(..) | Op::Bitcast(_) | Op::Unary(UnaryOp::Neg | UnaryOp::Abs, _)
        ),
    }
}

/// The floats in which a compiler may still see the `fma` or the fast operation that made them.
pub(crate) fn exposed(kernel: &Kernel) -> HashSet<Value> {
    made_by(kernel, |op, _| is_loose(op), |op, result| passes_on(op, kernel, result))
}

impl Emitter<'_> {
    /// Operand number `position` of `op`, hidden unless `op` may be combined with what made it.
    pub(crate) fn strict_operand(
        &mut self,
        op: &Op,
        result: Elem,
        position: usize,
        value: Value,
    ) -> Result<Expr, Error> {
        let (expr, elem) = (self.value(value)?, self.kernel[value].elem);
        // A compiler takes `x - x` for zero and `x / x` for one, even of an infinity.
        let repeats = position == 1
            && matches!(*op, Op::Binary(BinaryOp::Sub | BinaryOp::Div, a, b) if a == b);
        // It also takes a choice between two floats that it has compared for their minimum or maximum.
        let orders = matches!(*op, Op::Compare(CompareOp::Lt | CompareOp::Le, a, b)
            if a != b && position == usize::from(self.kernel[a].constant.is_some()));
        let is_strict = !is_loose(op) && !passes_on(op, self.kernel, result);
        let is_exposed = self.exposed.contains(&value);
        match elem.is_float() {
            // A second exclusive or would cancel the first.
            true if repeats || orders => self.hide(BinaryOperator::InclusiveOr, expr, elem),
            true if is_strict && is_exposed => self.hide(BinaryOperator::ExclusiveOr, expr, elem),
            _ => Ok(expr),
        }
    }

    /// A value for a variable. A float zero is hidden, or unrolling would show it to a sum.
    pub(crate) fn stored_value(&mut self, value: Value) -> Result<Expr, Error> {
        match self.kernel[value].constant {
            Some(zero) if zero.elem().is_float() && zero.to_float() == 0.0 => self.opaque(zero),
            _ => self.value(value),
        }
    }

    /// The result of `op`, hidden if it has been rounded, or negated: `x + -x` is not always zero.
    pub(crate) fn strict_result(&mut self, op: &Op, elem: Elem, expr: Expr) -> Result<Expr, Error> {
        use BinaryOp::{Add, Div, Mul, Sub};
        use UnaryOp::{Exp, Exp2, Neg, Sqrt};
        let hides = match op {
            Op::Binary(op, ..) => matches!(op, Add | Sub | Mul | Div),
            Op::Unary(op, _) => matches!(op, Sqrt | Exp | Exp2 | Neg),
            Op::Cast(_) => !passes_on(op, self.kernel, elem),
            _ => false,
        };
        if hides && elem.is_float() {
            self.hide(BinaryOperator::ExclusiveOr, expr, elem)
        } else {
            Ok(expr)
        }
    }

    fn hide(&mut self, by: BinaryOperator, float: Expr, elem: Elem) -> Result<Expr, Error> {
        let mut zero = self.param(Param::Zero)?;
        let bits = match elem {
            // WGSL has no 16-bit integer, but makes a word of two halves.
            Elem::F16 => {
                let components = vec![float, self.constant(Const::zero(elem))?];
                let ty = self.item_type(elem, 2)?;
                let pair = self.emit(Expression::Compose { ty, components });
                self.bitcast(pair, Elem::U32, 1)?
            }
            _ => self.bitcast(float, elem.unsigned(), 1)?,
        };
        if elem == Elem::F64 {
            zero = self.convert(zero, Elem::U64)?;
        }
        let bits = self.operator(by, bits, zero);
        match elem {
            Elem::F16 => self.bitcast(bits, elem, 2).map(|pair| self.member(pair, 0)),
            _ => self.bitcast(bits, elem, 1),
        }
    }
}
