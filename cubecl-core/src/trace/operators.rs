//! Operators. One whose operands are all comptime gives a comptime value.

use super::{Expand, IntoExpand, Lanes, Ref, Scope, assign, read};
use crate::prelude::{CubePrimitive, Scalar, Size, Vector};
use crate::recipes;
use cubecl_ir::{BinaryOp, Builder, CompareOp, UnaryOp, Value, eval};

/// A comptime operand.
pub struct Known<T>(pub(crate) T);

/// What an operator takes. Expanded types are not `PartialEq`, so one `impl` covers every comptime
/// value, and with it a literal whose type rustc has yet to infer.
#[diagnostic::on_unimplemented(message = "a kernel has no operators for this type")]
pub trait Operand {
    /// [`Known`] or [`Expand`].
    type Form;

    /// Converts.
    fn form(self, scope: &Scope) -> Self::Form;
}

impl<T: PartialEq> Operand for T {
    type Form = Known<T>;

    fn form(self, _: &Scope) -> Known<T> {
        Known(self)
    }
}

impl<T> Operand for Expand<T> {
    type Form = Self;

    fn form(self, _: &Scope) -> Self {
        self
    }
}

impl<T: CubePrimitive, const MUT: bool> Operand for Ref<'_, T, MUT> {
    type Form = Expand<T>;

    fn form(self, scope: &Scope) -> Expand<T> {
        read(&*self, scope)
    }
}

impl<T: Scalar> Known<T> {
    fn lanes(self, scope: &Scope) -> Lanes {
        self.0.into_expand(scope).lanes(scope)
    }

    fn binary<U: Scalar>(self, op: BinaryOp, other: Known<U>, scope: &Scope) -> T {
        let (x, y) = (self.0.lane(0), other.0.lane(0));
        // Through the builder, so that dividing by zero faults only if the kernel gets here.
        let result = scope.build(|b| {
            let (x, y) = (b.constant(x), b.constant(y));
            let result = recipes::binary(b, op, x, y);
            b.kernel[result].constant
        });
        T::from_lanes(|_| result.unwrap_or(x))
    }
}

/// Both operands have one type, or the right one is a vector's scalar.
#[diagnostic::on_unimplemented(
    message = "a kernel's operators take numbers and vectors",
    note = "wrap an operation on other comptime values in `comptime!`"
)]
pub trait Arithmetic<B> {
    /// The result.
    type Output;

    /// Applies `op`.
    fn apply(self, op: BinaryOp, other: B, scope: &Scope) -> Self::Output;
}

/// The right operand is any integer.
pub trait Shift<B> {
    /// The result.
    type Output;

    /// Applies `op`.
    fn apply(self, op: BinaryOp, other: B, scope: &Scope) -> Self::Output;
}

macro_rules! binary_operators {
    ($($trait:ident[$($generics:tt)*] $a:ty, $b:ty => $output:ty;)*) => {$(
        impl<$($generics)*> $trait<$b> for $a {
            type Output = Expand<$output>;

            fn apply(self, op: BinaryOp, other: $b, scope: &Scope) -> Self::Output {
                let operands = [self.lanes(scope), other.lanes(scope)];
                scope.map(operands, |b, [x, y]| recipes::binary(b, op, x, y))
            }
        }
    )*};
}

binary_operators! {
    Arithmetic[T: Scalar] Known<T>, Expand<T> => T;
    Arithmetic[T: Scalar] Expand<T>, Known<T> => T;
    Arithmetic[T: CubePrimitive] Expand<T>, Expand<T> => T;
    Arithmetic[T: Scalar, N: Size] Expand<Vector<T, N>>, Known<T> => Vector<T, N>;
    Arithmetic[T: Scalar, N: Size] Expand<Vector<T, N>>, Expand<T> => Vector<T, N>;
    Shift[T: Scalar, U] Known<T>, Expand<U> => T;
    Shift[T: CubePrimitive, U: Scalar] Expand<T>, Known<U> => T;
    Shift[T: CubePrimitive, U] Expand<T>, Expand<U> => T;
}

impl<T: Scalar> Arithmetic<Known<T>> for Known<T> {
    type Output = T;

    fn apply(self, op: BinaryOp, other: Known<T>, scope: &Scope) -> T {
        self.binary(op, other, scope)
    }
}

/// Lets one operand be a comptime reference, such as an item of a constant table.
macro_rules! borrowed_operands {
    ($($a:ty, $b:ty => $output:ty, |$x:ident, $y:ident| $operands:expr;)*) => {$(
        impl<T: Scalar> Arithmetic<$b> for $a {
            type Output = $output;

            fn apply(self, op: BinaryOp, $y: $b, scope: &Scope) -> $output {
                let $x = self;
                let (x, y) = $operands;
                Arithmetic::apply(x, op, y, scope)
            }
        }
    )*};
}

borrowed_operands! {
    Known<&T>, Expand<T> => Expand<T>, |x, y| (Known(*x.0), y);
    Expand<T>, Known<&T> => Expand<T>, |x, y| (x, Known(*y.0));
    Known<&T>, Known<T> => T, |x, y| (Known(*x.0), y);
    Known<T>, Known<&T> => T, |x, y| (x, Known(*y.0));
}

impl<T: Scalar, U: Scalar> Shift<Known<U>> for Known<T> {
    type Output = T;

    fn apply(self, op: BinaryOp, other: Known<U>, scope: &Scope) -> T {
        self.binary(op, other, scope)
    }
}

macro_rules! binary_functions {
    ($($trait:ident $function:ident $compound:ident;)*) => {$(
        /// `a op b`.
        pub fn $function<A: Operand, B: Operand>(
            op: BinaryOp,
            a: A,
            b: B,
            scope: &Scope,
        ) -> <A::Form as $trait<B::Form>>::Output
        where
            A::Form: $trait<B::Form>,
        {
            $trait::apply(a.form(scope), op, b.form(scope), scope)
        }

        /// `place op= b`.
        pub fn $compound<T: CubePrimitive, B: Operand>(
            op: BinaryOp,
            place: &Expand<T>,
            b: B,
            scope: &Scope,
        ) where
            Expand<T>: $trait<B::Form, Output = Expand<T>>,
        {
            let b = b.form(scope);
            assign(place, $trait::apply(read(place, scope), op, b, scope), scope);
        }
    )*};
}

binary_functions! {
    Arithmetic arithmetic arithmetic_assign;
    Shift shift shift_assign;
}

/// A comparison operator.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Comparison {
    pub(crate) fn of(self, b: &mut Builder, x: Value, y: Value) -> Value {
        match self {
            Self::Eq => b.compare(CompareOp::Eq, x, y),
            Self::Ne => b.compare(CompareOp::Ne, x, y),
            Self::Lt => b.compare(CompareOp::Lt, x, y),
            Self::Le => b.compare(CompareOp::Le, x, y),
            Self::Gt => b.compare(CompareOp::Lt, y, x),
            Self::Ge => b.compare(CompareOp::Le, y, x),
        }
    }
}

/// Two operands of one type.
pub trait Comparable<B> {
    /// Their type.
    type Value;
    /// `bool`, or its expanded form.
    type Output;

    /// Applies `op`, which is `known` for comptime operands.
    fn compare(
        self,
        op: Comparison,
        other: B,
        known: impl FnOnce(Self::Value, Self::Value) -> bool,
        scope: &Scope,
    ) -> Self::Output;
}

impl<T> Comparable<Known<T>> for Known<T> {
    type Value = T;
    type Output = bool;

    fn compare(
        self,
        _: Comparison,
        other: Self,
        known: impl FnOnce(T, T) -> bool,
        _: &Scope,
    ) -> bool {
        known(self.0, other.0)
    }
}

macro_rules! comparisons {
    ($($bound:ident $a:ty, $b:ty;)*) => {$(
        impl<T: $bound> Comparable<$b> for $a {
            type Value = T;
            type Output = Expand<bool>;

            fn compare(
                self,
                op: Comparison,
                other: $b,
                _: impl FnOnce(T, T) -> bool,
                scope: &Scope,
            ) -> Expand<bool> {
                compare_lanes(op, self.lanes(scope), other.lanes(scope), scope)
            }
        }
    )*};
}

comparisons! {
    Scalar Known<T>, Expand<T>;
    Scalar Expand<T>, Known<T>;
    CubePrimitive Expand<T>, Expand<T>;
}

/// Vectors are equal when all their lanes are.
pub(super) fn compare_lanes(op: Comparison, xs: Lanes, ys: Lanes, scope: &Scope) -> Expand<bool> {
    let join = if op == Comparison::Ne { BinaryOp::Or } else { BinaryOp::And };
    Expand::new(scope.build(|b| {
        let tests: Lanes = xs.into_iter().zip(ys).map(|(x, y)| op.of(b, x, y)).collect();
        tests.into_iter().reduce(|all, test| b.binary(join, all, test))
    }))
}

/// `a == b` or `a != b`.
pub fn equality<A: Operand, B: Operand>(
    op: Comparison,
    a: A,
    b: B,
    scope: &Scope,
) -> <A::Form as Comparable<B::Form>>::Output
where
    A::Form: Comparable<B::Form, Value: PartialEq>,
{
    a.form(scope).compare(op, b.form(scope), |a, b| (a == b) == (op == Comparison::Eq), scope)
}

/// `a < b` and its kin.
pub fn order<A: Operand, B: Operand>(
    op: Comparison,
    a: A,
    b: B,
    scope: &Scope,
) -> <A::Form as Comparable<B::Form>>::Output
where
    A::Form: Comparable<B::Form, Value: PartialOrd>,
{
    let known = |a, b| match op {
        Comparison::Lt => a < b,
        Comparison::Le => a <= b,
        Comparison::Gt => a > b,
        _ => a >= b,
    };
    a.form(scope).compare(op, b.form(scope), known, scope)
}

/// An operand of `-` or `!`.
#[diagnostic::on_unimplemented(
    message = "a kernel's operators take numbers and vectors",
    note = "wrap an operation on other comptime values in `comptime!`"
)]
pub trait Unary: Sized {
    /// The type of `-self`.
    type Same;

    /// Applies `op`.
    fn apply(self, op: UnaryOp, scope: &Scope) -> Self::Same;
}

/// An operand of `as`.
#[diagnostic::on_unimplemented(
    message = "a kernel casts numbers, and runtime enums without fields",
    note = "wrap a cast of another comptime value in `comptime!`"
)]
pub trait Cast {
    /// A `T` that is comptime if this is.
    type As<T>;

    /// `self as T`.
    fn cast<T: Scalar>(self, scope: &Scope) -> Self::As<T>;
}

impl<S: Scalar> Unary for Known<S> {
    type Same = S;

    fn apply(self, op: UnaryOp, _: &Scope) -> S {
        S::from_lanes(|_| eval::unary(op, self.0.lane(0)))
    }
}

/// A comptime operand of `as`.
#[diagnostic::on_unimplemented(
    message = "a kernel casts numbers, and `CubeType` enums without fields",
    note = "wrap a cast of another comptime value in `comptime!`"
)]
pub trait KnownCast {
    /// `self as T`.
    fn cast<T: Scalar>(self) -> T;
}

impl<S: Scalar> KnownCast for S {
    fn cast<T: Scalar>(self) -> T {
        T::cast_from(self)
    }
}

impl<S: KnownCast> Cast for Known<S> {
    type As<T> = T;

    fn cast<T: Scalar>(self, _: &Scope) -> T {
        self.0.cast()
    }
}

impl<S: CubePrimitive> Unary for Expand<S> {
    type Same = Self;

    fn apply(self, op: UnaryOp, scope: &Scope) -> Self {
        scope.map([self.lanes(scope)], |b, [x]| b.unary(op, x))
    }
}

impl<S: CubePrimitive> Cast for Expand<S> {
    type As<T> = Expand<T>;

    fn cast<T: Scalar>(self, scope: &Scope) -> Expand<T> {
        scope.map([self.lanes(scope)], |b, [x]| b.cast(x, scope.elem::<T>()))
    }
}

/// `-a` or `!a`.
pub fn unary<A: Operand<Form: Unary>>(
    op: UnaryOp,
    a: A,
    scope: &Scope,
) -> <A::Form as Unary>::Same {
    Unary::apply(a.form(scope), op, scope)
}

/// `a as T`.
pub fn cast<T: Scalar, A: Operand<Form: Cast>>(a: A, scope: &Scope) -> <A::Form as Cast>::As<T> {
    a.form(scope).cast(scope)
}
