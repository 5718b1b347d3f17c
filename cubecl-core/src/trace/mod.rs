//! What expansions call to build a kernel's IR. `cubecl-macros` explains expansions.

mod adapt;
mod call;
mod closure;
mod comparison;
mod compound;
mod control;
mod enums;
mod iterate;
mod mistakes;
mod operators;
mod parts;
mod pattern;
mod place;
mod range;
mod reference;
mod scope;
mod tuple;
mod walk;

pub use call::*;
pub use closure::{Capture, Captured, result};
pub use comparison::*;
pub use compound::{BuiltIn, PlaceFirst, Sides};
pub use control::{Branch, Exit, Late, assert};
pub use enums::*;
pub use iterate::{Items, Iter, Iterable, Iterated, listed};
pub(crate) use iterate::{branch, count};
pub use mistakes::*;
pub use operators::*;
pub use parts::{Footprint, Parts};
pub use pattern::*;
pub use place::Expand;
pub(crate) use place::{Address, Cell, Lanes, Place};
pub use range::{RangeExpand, Rolled, Unrolled, endless, range};
pub use reference::*;
pub use scope::Scope;
pub use tuple::*;
pub use walk::*;

use std::marker::PhantomData;

/// A type that a kernel can hold at run time. A struct or an enum implements it only by deriving it.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot hold a `{Self}` at run time",
    note = "derive `CubeType` for a struct or an enum, or mark the value `#[comptime]`",
    note = "write an iterator's type as `impl Iterator<Item = T>`, and a function's as `impl Fn(T) -> U`",
    note = "a kernel has no heap: use an array, `Array::new(len)` or a `Sequence`"
)]
pub trait CubeType {
    /// What stands for a value of this type in an expansion.
    #[doc(hidden)]
    type ExpandType: Expanded<Source = Self> + Pass<Self>;

    /// A comptime value as a runtime one. The default is for types that the host has no value of.
    #[doc(hidden)]
    fn lift(&self, _: &Scope) -> Self::ExpandType {
        kernel_only()
    }

    /// The name of a type that this one is or owns, and whose `Clone` is not derived.
    #[doc(hidden)]
    fn hand_cloned(_: &mut SeenTypes) -> Option<&'static str> {
        None
    }
}

/// The item types of the sequences that have been looked into, since a type may hold itself in one.
pub type SeenTypes = std::collections::HashSet<&'static str>;

/// What stands for a runtime value in an expansion. It is never `Clone`: that marks a comptime value.
pub trait Expanded: Traced + IntoExpand<Expand = Self> {
    /// The kernel's type.
    type Source: ?Sized;

    /// What it takes up in a slice, given the types that the launch has chosen, if a slice can hold it.
    fn footprint(_: &[crate::Elem]) -> Option<Footprint> {
        None
    }

    /// Puts one together, if it has a footprint.
    fn assemble(_: &mut Parts<'_>) -> Option<Self> {
        None
    }
}

/// An expansion's value that can become a runtime one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` exists only while compiling",
    note = "wrap the expression in `comptime!`"
)]
pub trait IntoExpand {
    /// The runtime form.
    type Expand: Expanded;

    /// Converts.
    fn into_expand(self, scope: &Scope) -> Self::Expand;
}

/// The runtime form of `value`.
pub fn expand<V: IntoExpand>(value: V, scope: &Scope) -> V::Expand {
    value.into_expand(scope)
}

/// The host's body for a function that has meaning only on a device.
#[track_caller]
pub fn kernel_only() -> ! {
    panic!("this works only inside a launched kernel, and was called on the host")
}

/// Joins a type and its expanded form, which still needs a [`Traced`]. The blocks that may follow
/// hold those traits' optional methods.
#[doc(hidden)]
#[macro_export]
macro_rules! expands_to {
    (
        [$($generics:tt)*] $source:ty => $expand:ty
        $(, CubeType { $($lift:tt)* })? $(, Expanded { $($parts:tt)* })?
    ) => {
        impl<$($generics)*> $crate::__cube::CubeType for $source {
            type ExpandType = $expand;
            $($($lift)*)?
        }
        $crate::expands_to!(@from [$($generics)*] $source => $expand, { $($($parts)*)? });
    };
    (@from [$($generics:tt)*] $source:ty => $expand:ty, { $($parts:tt)* }) => {
        impl<$($generics)*> $crate::__cube::Expanded for $expand {
            type Source = $source;
            $($parts)*
        }
        impl<$($generics)*> $crate::__cube::Pass<$source> for $expand {
            fn pass(self, _: &$crate::__cube::Scope) -> Self {
                self
            }
        }
        $crate::expands_to!(@identity [$($generics)*] $expand);
    };
    (@identity [$($generics:tt)*] $expand:ty) => {
        impl<$($generics)*> $crate::__cube::IntoExpand for $expand {
            type Expand = Self;

            fn into_expand(self, _: &$crate::__cube::Scope) -> Self {
                self
            }
        }
    };
}

/// Lets a comptime value of a type, or a reference to one, go where a runtime one is wanted.
#[doc(hidden)]
#[macro_export]
macro_rules! lifts {
    ([$($generics:tt)*] $ty:ty $(where $($bounds:tt)*)?) => {
        impl<$($generics)*> $crate::__cube::IntoExpand for $ty $(where $($bounds)*)? {
            type Expand = <Self as $crate::__cube::CubeType>::ExpandType;

            fn into_expand(self, scope: &$crate::__cube::Scope) -> Self::Expand {
                $crate::__cube::CubeType::lift(&self, scope)
            }
        }
        impl<$($generics)*> $crate::__cube::Pass<Self> for $ty $(where $($bounds)*)? {
            fn pass(self, scope: &$crate::__cube::Scope) -> <Self as $crate::__cube::CubeType>::ExpandType {
                $crate::__cube::CubeType::lift(&self, scope)
            }
        }
        impl<'__to, $($generics)*> $crate::__cube::Pass<&'__to $ty> for &$ty $(where $($bounds)*)? {
            fn pass(self, scope: &$crate::__cube::Scope) -> $crate::__cube::Ref<'__to, $ty, false> {
                $crate::__cube::Ref::new(<$ty as $crate::__cube::CubeType>::lift(self, scope))
            }
        }
    };
}

macro_rules! empty_types {
    ($([$($generics:tt)*] $ty:ty),*) => {$(
        expands_to!([$($generics)*] $ty => $ty, CubeType {
            fn lift(&self, _: &Scope) -> Self {
                *self
            }
        }, Expanded {
            fn footprint(_: &[crate::Elem]) -> Option<Footprint> {
                Footprint::of_record(&[], 1)
            }

            fn assemble(_: &mut Parts<'_>) -> Option<Self> {
                Some(Self::default())
            }
        });
    )*};
}

empty_types!([] (), [T: ?Sized] PhantomData<T>);
