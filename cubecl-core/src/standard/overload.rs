//! The standard traits that a `#[cube] impl` can implement. Its expansions go to the trait here of that
//! name and `Expansion`.

#![allow(missing_docs, reason = "each stands for the standard item of its name")]

use crate::prelude::*;
use crate::trace::{
    Assignment, Comparable, Compares, Computed, Computes, Equality, Expanded, Operand, Operation,
    Order, Owned, Pass, Ref, Runtime, Scope, Traced, Unary, alias,
};
use std::cmp::Ordering;
use std::ops::*;

macro_rules! binary {
    ($($Op:ident $Expansion:ident $op:ident $Assign:ident $assign:ident)*) => {$(
        #[cube(__expansions_only)]
        pub trait $Expansion<R: CubeType = Self>: $Op<R, Output: CubeType> + Sized {
            fn $op(self, other: R) -> Self::Output;
        }

        #[cube(__expansions_only)]
        pub trait $Assign<R: CubeType = Self> {
            fn $assign(&mut self, other: R);
        }
    )*};
}

binary! {
    Add AddExpansion add AddAssignExpansion add_assign
    Sub SubExpansion sub SubAssignExpansion sub_assign
    Mul MulExpansion mul MulAssignExpansion mul_assign
    Div DivExpansion div DivAssignExpansion div_assign
    Rem RemExpansion rem RemAssignExpansion rem_assign
    BitAnd BitAndExpansion bitand BitAndAssignExpansion bitand_assign
    BitOr BitOrExpansion bitor BitOrAssignExpansion bitor_assign
    BitXor BitXorExpansion bitxor BitXorAssignExpansion bitxor_assign
    Shl ShlExpansion shl ShlAssignExpansion shl_assign
    Shr ShrExpansion shr ShrAssignExpansion shr_assign
}

#[cube(__expansions_only)]
pub trait NegExpansion: Neg<Output: CubeType> + Sized {
    fn neg(self) -> Self::Output;
}

#[cube(__expansions_only)]
pub trait NotExpansion: Not<Output: CubeType> + Sized {
    fn not(self) -> Self::Output;
}

#[cube(__expansions_only)]
pub trait PartialEqExpansion<R: CubeType + ?Sized = Self>: Comparable<Equality, R> {
    fn eq(&self, other: &R) -> bool;

    fn ne(&self, other: &R) -> bool {
        !<Self as PartialEqExpansion<R>>::eq(self, other)
    }
}

#[cube(__expansions_only)]
pub trait PartialOrdExpansion<R: CubeType + ?Sized = Self>: Comparable<Order, R> {
    fn partial_cmp(&self, other: &R) -> Option<Ordering>;

    fn lt(&self, other: &R) -> bool {
        matches!(<Self as PartialOrdExpansion<R>>::partial_cmp(self, other), Some(Ordering::Less))
    }

    fn le(&self, other: &R) -> bool {
        <Self as PartialOrdExpansion<R>>::partial_cmp(self, other)
            .is_some_and(|order| order.is_le())
    }

    fn gt(&self, other: &R) -> bool {
        matches!(
            <Self as PartialOrdExpansion<R>>::partial_cmp(self, other),
            Some(Ordering::Greater)
        )
    }

    fn ge(&self, other: &R) -> bool {
        <Self as PartialOrdExpansion<R>>::partial_cmp(self, other)
            .is_some_and(|order| order.is_ge())
    }
}

#[cube(__expansions_only)]
pub trait OrdExpansion: PartialOrdExpansion {
    fn cmp(&self, other: &Self) -> Ordering;
}

/// The rest of `Ord`, which numbers have from elsewhere.
#[cube(__expansions_only)]
pub trait OrdMethods: OrdExpansion + Sized {
    fn min(self, other: Self) -> Self {
        core::cmp::min::<Self>(self, other)
    }

    fn max(self, other: Self) -> Self {
        core::cmp::max::<Self>(self, other)
    }

    fn clamp(self, min: Self, max: Self) -> Self {
        assert!(&min <= &max, "clamp's minimum is above its maximum");
        if &self < &min { min } else { core::cmp::min::<Self>(self, max) }
    }
}

#[diagnostic::on_unimplemented(
    message = "a kernel cannot make a `{Self}` from a `{T}`",
    label = "the `impl From` needs `#[cube]`"
)]
#[cube(__expansions_only)]
pub trait FromExpansion<T: CubeType>: Sized {
    fn from(value: T) -> Self;
}

#[cube(__expansions_only)]
impl<T: Scalar, U: Scalar> From<T> for U {
    fn from(value: T) -> Self {
        Self::cast_from(value)
    }
}

#[cube(__expansions_only)]
pub trait IntoExpansion: Sized {
    fn into<U: FromExpansion<Self>>(self) -> U {
        U::from(self)
    }
}

impl<T: CubeType> IntoExpansion for T {}

#[cube(__expansions_only)]
pub trait IndexExpansion<I: CubeType>: Index<I, Output: CubeType> {
    fn index(&self, index: I) -> &Self::Output;
}

#[cube(__expansions_only)]
pub trait IndexMutExpansion<I: CubeType>: IndexExpansion<I> {
    fn index_mut(&mut self, index: I) -> &mut Self::Output;
}

/// `container[index]` of a user's type, before it is known which trait that calls.
pub struct Indexing<T: CubeType, I: CubeType>(T::ExpandType, I::ExpandType);

/// Starts an [`Indexing`].
pub trait OverloadedIndex<T: CubeType, I: CubeType> {
    /// `self[index]`.
    fn __index(&self, index: impl Pass<I>, scope: &Scope) -> Indexing<T, I>;
}

impl<X, T, I: CubeType> OverloadedIndex<T, I> for X
where
    X: Expanded<Source = T>,
    T: IndexExpansion<I, ExpandType = X>,
{
    fn __index(&self, index: impl Pass<I>, scope: &Scope) -> Indexing<T, I> {
        Indexing(alias(self, scope), index.pass(scope))
    }
}

/// What `__index` gives.
pub trait Indexed {
    /// A handle to the place.
    type Item;

    /// That, unless control does not go on. It is `mutable` where Rust would call `index_mut`.
    fn __at(self, mutable: bool, scope: &Scope) -> Option<Self::Item>;
}

impl<X> Indexed for Option<X> {
    type Item = X;

    fn __at(self, _: bool, _: &Scope) -> Self {
        self
    }
}

impl<T: IndexExpansion<I>, I: CubeType> Indexed for Indexing<T, I> {
    type Item = <T::Output as CubeType>::ExpandType;

    fn __at(self, _: bool, scope: &Scope) -> Option<Self::Item> {
        let this = Runtime(Ref::new(self.0));
        Some(T::_index_inside_a_cube_impl(this, Runtime(self.1), scope)?.0.referent())
    }
}

impl<T: IndexMutExpansion<I>, I: CubeType> Indexing<T, I> {
    /// [`Indexed::__at`], for a type that has both traits.
    pub fn __at(self, mutable: bool, scope: &Scope) -> Option<<Self as Indexed>::Item> {
        if !mutable {
            return Indexed::__at(self, false, scope);
        }
        let this = Runtime(Ref::to(&self.0, scope));
        Some(T::_index_mut_inside_a_cube_impl(this, Runtime(self.1), scope)?.0.referent())
    }
}

/// A type that is not a reference. Generic code needs this bound, and those below, to use an operator.
pub trait Valued:
    Sized
    + CubeType<
        ExpandType: Traced
                        + Operand<Computes, Form = Computed<Self>>
                        + Operand<Compares, Form = Computed<Self>>,
    >
{
}

impl<T> Valued for T where
    T: CubeType<
        ExpandType: Operand<Computes, Form = Computed<Self>>
                        + Operand<Compares, Form = Computed<Self>>,
    >
{
}

macro_rules! bounds {
    ($($name:ident<$($param:ident $(: $bound:ident)?),*> = [$($all:tt)*];)*) => {$(
        #[diagnostic::on_unimplemented(
            message = "a kernel does not have an operator that this needs of a `{Self}`",
            label = "its `impl` needs `#[cube]`"
        )]
        pub trait $name<$($param $(: $bound)?),*>: Valued + $($all)* {}

        impl<T: Valued + $($all)*, $($param $(: $bound)?),*> $name<$($param),*> for T {}
    )*};
}

bounds! {
    HasOperator<O, R: CubeType, Y: CubeType> = [
        Operation<O, R, Owned<false>, Owned<false>, Traced = Y::ExpandType>
        + Operation<O, R, Owned<false>, Owned<true>, Traced = Y::ExpandType>
    ];
    HasAssignment<O, R: CubeType> = [Assignment<O, R, Owned<false>> + Assignment<O, R, Owned<true>>];
    HasUnary<O, Y: CubeType> = [
        Unary<O, Owned<false>, Traced = Y::ExpandType>
    ];
}

/// Gives the operators the expansions of a `PartialEq` or a `PartialOrd`.
#[doc(hidden)]
#[macro_export]
macro_rules! compares {
    (PartialEq $($rest:tt)*) => {
        $crate::compares!(Equality PartialEqExpansion {Ne _ne_inside_a_cube_impl} _eq_inside_a_cube_impl $($rest)*);
    };
    (PartialOrd $($rest:tt)*) => {
        $crate::compares!(
            Order PartialOrdExpansion
            {Lt _lt_inside_a_cube_impl Le _le_inside_a_cube_impl Gt _gt_inside_a_cube_impl}
            _ge_inside_a_cube_impl $($rest)*
        );
    };
    (
        $kind:ident $trait:ident {$($op:ident $method:ident)*} $last:ident
        [$($generics:tt)*] $ty:ty, $other:ty, $($bounds:tt)*
    ) => {
        impl $($generics)* $crate::__cube::Comparable<$crate::__cube::$kind, $other> for $ty $($bounds)* {
            fn compare(
                op: $crate::__cube::Comparison,
                a: <Self as $crate::__cube::CubeType>::ExpandType,
                b: <$other as $crate::__cube::CubeType>::ExpandType,
                scope: &$crate::__cube::Scope,
            ) -> ::core::option::Option<$crate::__cube::Expand<bool>> {
                use $crate::__cube::{Ref, Runtime};
                let (a, b) = (Runtime(Ref::new(a)), Runtime(Ref::new(b)));
                let result = match op {
                    $($crate::__cube::Comparison::$op => {
                        <Self as $crate::__cube::$trait<$other>>::$method(a, b, scope)
                    })*
                    _ => <Self as $crate::__cube::$trait<$other>>::$last(a, b, scope),
                };
                result.map(|result| result.0)
            }
        }
    };
}
