//! What twins call to build a kernel's IR. `cubecl-macros` explains twins.

pub mod adapt;
mod call;
mod control;
mod iterate;
mod operators;
mod place;
mod reference;
mod scope;
mod tuple;
mod walk;

pub use call::*;
pub use control::{Branch, Exit, Late, assert};
pub(crate) use iterate::Iterate;
pub use iterate::{Counting, Cursor, Listed, Rolled, Unrolled};
pub use operators::*;
pub use place::Expand;
pub(crate) use place::{Address, Cell, Lanes, Place};
pub use reference::*;
pub use scope::Scope;
pub use tuple::*;
pub use walk::*;

/// A type that a kernel can hold at run time. Derive it for a struct.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot hold a `{Self}` at run time",
    note = "derive `CubeType` for a struct, or mark the value `#[comptime]`"
)]
pub trait CubeType {
    /// What stands for a value of this type in a twin.
    #[doc(hidden)]
    type ExpandType: Expanded<Source = Self> + Pass<Self>;
}

/// What stands for a runtime value in a twin. It is never `Clone`: that marks a comptime value.
pub trait Expanded: Traced + IntoExpand<Expand = Self> {
    /// The kernel's type.
    type Source: ?Sized;
}

/// A twin's value that can become a runtime one.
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

/// Joins a type and its expanded form, which still needs a [`Traced`].
#[doc(hidden)]
#[macro_export]
macro_rules! expands_to {
    ([$($generics:tt)*] $source:ty => $expand:ty) => {
        impl<$($generics)*> $crate::__cube::CubeType for $source {
            type ExpandType = $expand;
        }
        $crate::expands_to!(@from [$($generics)*] $source => $expand);
    };
    (@from [$($generics:tt)*] $source:ty => $expand:ty) => {
        impl<$($generics)*> $crate::__cube::Expanded for $expand {
            type Source = $source;
        }
        impl<$($generics)*> $crate::__cube::IntoExpand for $expand {
            type Expand = Self;

            fn into_expand(self, _: &$crate::__cube::Scope) -> Self {
                self
            }
        }
        impl<$($generics)*> $crate::__cube::Pass<$source> for $expand {
            fn pass(self, _: &$crate::__cube::Scope) -> Self {
                self
            }
        }
    };
}

expands_to!([] () => ());
expands_to!([T: ?Sized] std::marker::PhantomData<T> => std::marker::PhantomData<T>);
