//! `==` and constant patterns, on values of several parts.

use super::{
    Comparable, Comparison, CubeType, EnumExpand, Expand, Expanded, IntoExpand, Known, Operand,
    Payloads, Scope, compare_lanes,
};
use crate::prelude::CubePrimitive;
use crate::recipes;
use cubecl_ir::{BinaryOp, UnaryOp};

/// An expanded value that can be compared part by part.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot compare values of this type",
    note = "use `match` or `matches!`, with a pattern for each field"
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
        compare_lanes(Comparison::Eq, self.lanes(scope), other.lanes(scope), scope)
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

/// A type whose `==` a kernel may know without seeing its `PartialEq`.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot compare a `{Self}` with `==`",
    note = "use `match` or `matches!`, with a pattern for each field"
)]
pub trait Equatable {
    /// Whether it compares part by part.
    fn is_structural() -> bool;
}

impl<T: CubePrimitive> Equatable for T {
    fn is_structural() -> bool {
        true
    }
}

impl<T: Equatable> Equatable for Option<T> {
    fn is_structural() -> bool {
        T::is_structural()
    }
}

impl<T: Equatable, const N: usize> Equatable for [T; N] {
    fn is_structural() -> bool {
        T::is_structural()
    }
}

impl<T: Equatable, E: Equatable> Equatable for Result<T, E> {
    fn is_structural() -> bool {
        T::is_structural() && E::is_structural()
    }
}

/// An operand of several parts.
pub struct Compound<X>(pub(crate) X);

/// What a [`Compound`] is to a comparison: `==` takes it, and `<` does not.
#[derive(PartialEq)]
pub struct Unordered;

impl<E, P> Operand for EnumExpand<E, P> {
    type Form = Compound<Self>;

    fn form(self, _: &Scope) -> Self::Form {
        Compound(self)
    }
}

macro_rules! comparisons {
    ($($a:ty, $b:ty => |$x:ident, $y:ident, $scope:ident| $operands:expr;)*) => {$(
        impl<E, X: Equal + Expanded<Source = E>> Comparable<$b> for $a
        where
            E: Equatable + CubeType<ExpandType = X>,
        {
            type Value = Unordered;
            type Output = Expand<bool>;

            fn compare(
                self,
                op: Comparison,
                $y: $b,
                _: impl FnOnce(Unordered, Unordered) -> bool,
                $scope: &Scope,
            ) -> Expand<bool> {
                if !E::is_structural() {
                    $scope.error("a kernel cannot run this enum's own `PartialEq`: use `match`");
                }
                let $x = self;
                let (x, y) = $operands;
                let equal = x.equal(&y, $scope);
                match op {
                    Comparison::Eq => equal,
                    _ => $scope.map([equal.lanes($scope)], |b, [x]| b.unary(UnaryOp::Not, x)),
                }
            }
        }
    )*};
}

comparisons! {
    Compound<X>, Compound<X> => |x, y, scope| (x.0, y.0);
    Compound<X>, Known<E> => |x, y, scope| (x.0, y.0.lift(scope));
    Known<E>, Compound<X> => |x, y, scope| (x.0.lift(scope), y.0);
}
