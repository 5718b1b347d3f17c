//! The Rust expressions in which an expansion is written.

use super::Emitter;
use crate::*;

/// A value whose operators emit instructions.
#[derive(Clone, Copy)]
pub(crate) struct Expr<'a> {
    pub emitter: &'a Emitter,
    pub value: Value,
}

/// An expression, or a number that takes the type of the expression beside it.
pub(crate) trait Operand<'a>: Copy {
    fn beside(self, other: Expr<'a>) -> Expr<'a>;
}

impl<'a> Operand<'a> for Expr<'a> {
    fn beside(self, _: Expr<'a>) -> Expr<'a> {
        self
    }
}

impl<'a> Operand<'a> for i64 {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other.emitter.constant(Const::from_int(other.elem(), self.into()))
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other.emitter.constant(Const::from_float(other.elem(), self))
    }
}

impl<'a> Expr<'a> {
    pub(crate) fn elem(self) -> Elem {
        self.emitter.elem(self.value)
    }

    pub(crate) fn constant(self) -> Option<Const> {
        self.emitter.kernel()[self.value].constant
    }

    /// `number` in this expression's type.
    pub(crate) fn like(self, number: impl Operand<'a>) -> Self {
        number.beside(self)
    }

    pub(crate) fn unary(self, op: UnaryOp) -> Self {
        Self { value: self.emitter.builder.borrow_mut().unary(op, self.value), ..self }
    }

    pub(crate) fn binary(self, op: BinaryOp, other: impl Operand<'a>) -> Self {
        self.emitter.value(Op::Binary(op, self.value, self.like(other).value), self.elem())
    }

    pub(crate) fn compare(self, op: CompareOp, other: impl Operand<'a>) -> Self {
        self.emitter.value(Op::Compare(op, self.value, self.like(other).value), Elem::Bool)
    }

    pub(crate) fn eq(self, other: impl Operand<'a>) -> Self {
        self.compare(CompareOp::Eq, other)
    }

    pub(crate) fn ne(self, other: impl Operand<'a>) -> Self {
        self.compare(CompareOp::Ne, other)
    }

    pub(crate) fn lt(self, other: impl Operand<'a>) -> Self {
        self.compare(CompareOp::Lt, other)
    }

    pub(crate) fn le(self, other: impl Operand<'a>) -> Self {
        self.compare(CompareOp::Le, other)
    }

    pub(crate) fn gt(self, other: impl Operand<'a>) -> Self {
        self.like(other).lt(self)
    }

    pub(crate) fn ge(self, other: impl Operand<'a>) -> Self {
        self.like(other).le(self)
    }

    pub(crate) fn min(self, other: impl Operand<'a>) -> Self {
        self.binary(BinaryOp::Min, other)
    }

    pub(crate) fn max(self, other: impl Operand<'a>) -> Self {
        self.binary(BinaryOp::Max, other)
    }

    pub(crate) fn abs(self) -> Self {
        self.unary(UnaryOp::Abs)
    }

    /// `then` if this `bool` is true, else `otherwise`.
    pub(crate) fn select(self, then: Self, otherwise: impl Operand<'a>) -> Self {
        let op = Op::Select(self.value, then.value, then.like(otherwise).value);
        self.emitter.value(op, then.elem())
    }

    /// This, unless `condition` holds, and then `instead`.
    pub(crate) fn unless(self, condition: Self, instead: impl Operand<'a>) -> Self {
        condition.select(self.like(instead), self)
    }

    pub(crate) fn cast(self, to: Elem) -> Self {
        self.emitter.value(Op::Cast(self.value), to)
    }

    pub(crate) fn bitcast(self, to: Elem) -> Self {
        self.emitter.value(Op::Bitcast(self.value), to)
    }

    /// The unsigned integer with the same bits.
    pub(crate) fn bits(self) -> Self {
        self.bitcast(self.elem().unsigned())
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'a, T: Operand<'a>> std::ops::$trait<T> for Expr<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                // A number takes its type from this: a shift's amount is always a `u32`.
                let shifts = matches!(BinaryOp::$op, BinaryOp::Shl | BinaryOp::Shr);
                let model = if shifts { self.emitter.constant(0_u32) } else { self };
                self.binary(BinaryOp::$op, model.like(other))
            }
        }
    )*};
}

operators!(
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr
);

impl std::ops::Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

impl std::ops::Not for Expr<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}
