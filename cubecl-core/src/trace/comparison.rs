//! `==`, `<` and their kin, and constants as patterns.

use super::{
    Computed, CubeType, EnumExpand, Expand, IntoExpand, Known, Lift, Operand, Payloads, Place, Ref,
    Scope,
};
use crate::prelude::{CubePrimitive, Scalar};
use crate::recipes;
use cubecl_ir::{BinaryOp, Builder, CompareOp, Value};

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

    /// Vectors are equal when all their lanes are.
    fn of_lanes(self, xs: &Place, ys: &Place, scope: &Scope) -> Expand<bool> {
        let join = if self == Comparison::Ne { BinaryOp::Or } else { BinaryOp::And };
        let pairs = xs.load(scope).into_iter().zip(ys.load(scope));
        Expand::new(scope.build(|b| {
            let tests: super::Lanes = pairs.map(|(x, y)| self.of(b, x, y)).collect();
            tests.into_iter().reduce(|all, test| b.binary(join, all, test))
        }))
    }
}

/// An operand's use in a comparison. A constant variant need not be `Clone` for that.
pub struct Compares;

impl<T: PartialEq> Operand<Compares> for T {
    type Form = Known<T>;

    fn form(self, _: &Scope) -> Known<T> {
        Known(self)
    }
}

/// `==` and `!=`.
pub struct Equality;

/// `<` and its kin.
pub struct Order;

/// The comparisons of a `Kind`, of this and an `R`.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot compare a `{Self}` with a `{R}` in this way",
    label = "derive the trait, or give its `impl` a `#[cube]`",
    note = "in a doctest or a macro's output, that derive goes on the line after `#[derive(CubeType)]`"
)]
pub trait Comparable<Kind, R: CubeType + ?Sized = Self>: CubeType {
    /// Applies `op`, unless control does not come back.
    fn compare(
        op: Comparison,
        a: Self::ExpandType,
        b: R::ExpandType,
        scope: &Scope,
    ) -> Option<Expand<bool>>;
}

macro_rules! numbers {
    ($($bound:ident $kind:ty),*) => {$(
        impl<T: $bound> Comparable<$kind> for T {
            fn compare(op: Comparison, a: Expand<T>, b: Expand<T>, scope: &Scope) -> Option<Expand<bool>> {
                Some(op.of_lanes(&a.0, &b.0, scope))
            }
        }

        // A comptime reference, such as `&3`, beside a runtime one.
        impl<T: $bound> Comparable<$kind, &T> for T {
            fn compare(op: Comparison, a: Expand<T>, b: Ref<'_, T, false>, scope: &Scope) -> Option<Expand<bool>> {
                Some(op.of_lanes(&a.0, &b.referent().0, scope))
            }
        }

        impl<T: $bound> Comparable<$kind, T> for &T {
            fn compare(op: Comparison, a: Ref<'_, T, false>, b: Expand<T>, scope: &Scope) -> Option<Expand<bool>> {
                Some(op.of_lanes(&a.referent().0, &b.0, scope))
            }
        }
    )*};
}

numbers!(CubePrimitive Equality, Scalar Order);

/// The forms of a comparison's operands.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot compare these",
    label = "derive the trait, or give its `impl` a `#[cube]`",
    note = "in a key, a tuple or an `Option`, only references to numbers compare: copy any other"
)]
pub trait Compare<Kind, B> {
    /// `bool`, or its expanded form.
    type Output;

    /// Applies `op`.
    fn compare(self, op: Comparison, other: B, scope: &Scope) -> Self::Output;
}

impl<T: PartialEq> Compare<Equality, Known<T>> for Known<T> {
    type Output = bool;

    fn compare(self, op: Comparison, other: Self, _: &Scope) -> bool {
        if op == Comparison::Eq { self.0 == other.0 } else { self.0 != other.0 }
    }
}

impl<T: PartialOrd> Compare<Order, Known<T>> for Known<T> {
    type Output = bool;

    fn compare(self, op: Comparison, other: Self, _: &Scope) -> bool {
        match op {
            Comparison::Lt => self.0 < other.0,
            Comparison::Le => self.0 <= other.0,
            Comparison::Gt => self.0 > other.0,
            _ => self.0 >= other.0,
        }
    }
}

fn returned(result: Option<Expand<bool>>, scope: &Scope) -> Expand<bool> {
    result.unwrap_or_else(|| {
        scope.error("a comparison must have a way to return");
        false.into_expand(scope)
    })
}

macro_rules! forms {
    ($([$($generics:tt)*] $a:ty, $b:ty;)*) => {$(
        impl<Kind, $($generics)*> Compare<Kind, $b> for $a
        where
            T: Comparable<Kind, U>,
            U: CubeType,
        {
            type Output = Expand<bool>;

            fn compare(self, op: Comparison, other: $b, scope: &Scope) -> Expand<bool> {
                returned(T::compare(op, Lift::lift(self, scope), Lift::lift(other, scope), scope), scope)
            }
        }
    )*};
}

forms! {
    [T, U: ?Sized, B] Known<T>, Computed<U, B>;
    [T: ?Sized, U, A] Computed<T, A>, Known<U>;
    [T: ?Sized, U: ?Sized, A, B] Computed<T, A>, Computed<U, B>;
}

/// `a == b`, `a < b` or their kin.
pub fn compare<Kind, A: Operand<Compares>, B: Operand<Compares>>(
    op: Comparison,
    a: A,
    b: B,
    scope: &Scope,
) -> <A::Form as Compare<Kind, B::Form>>::Output
where
    A::Form: Compare<Kind, B::Form>,
{
    a.form(scope).compare(op, b.form(scope), scope)
}

/// An expanded value that a constant can match, part by part.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot match a constant of this type",
    note = "write a pattern for each field"
)]
pub trait Equal {
    /// Whether every part equals `other`'s.
    fn equal(&self, other: &Self, scope: &Scope) -> Expand<bool>;
}

/// Whether all of `tests` hold.
pub fn all(tests: impl IntoIterator<Item = Expand<bool>>, scope: &Scope) -> Expand<bool> {
    tests.into_iter().fold(true.into_expand(scope), |all, test| {
        let operands = [all.lanes(scope), test.lanes(scope)];
        scope.map(operands, |b, [x, y]| recipes::binary(b, BinaryOp::And, x, y))
    })
}

impl Equal for () {
    fn equal(&self, _: &(), scope: &Scope) -> Expand<bool> {
        true.into_expand(scope)
    }
}

impl<T> Equal for Expand<T> {
    fn equal(&self, other: &Self, scope: &Scope) -> Expand<bool> {
        Comparison::Eq.of_lanes(&self.0, &other.0, scope)
    }
}

impl<X: Equal, Rest: Equal> Equal for Payloads<X, Rest> {
    fn equal(&self, other: &Self, scope: &Scope) -> Expand<bool> {
        let rest = self.1.equal(&other.1, scope);
        match (&self.0, &other.0) {
            (Some(this), Some(other)) => all([this.equal(other, scope), rest], scope),
            _ => rest,
        }
    }
}

impl<E, P: Equal> Equal for EnumExpand<E, P> {
    fn equal(&self, other: &Self, scope: &Scope) -> Expand<bool> {
        all([self.tag.equal(&other.tag, scope), self.payloads.equal(&other.payloads, scope)], scope)
    }
}
