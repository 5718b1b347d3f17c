//! How values go into and out of expansions.

use super::{
    Action, CubeType, EnumExpand, Expand, Expanded, IntoExpand, Ref, Scope, Traced, Walk, read,
};
use crate::prelude::{__cube, CubePrimitive, cube};
use std::array::TryFromSliceError;
use std::marker::PhantomData;

/// An expansion's runtime parameter or result. Naming the kernel's type lets rustc infer generics.
pub struct Runtime<T: CubeType + ?Sized>(pub T::ExpandType);

/// An expansion's comptime parameter or result.
pub struct Comptime<T>(pub T);

impl<T: CubeType + ?Sized> Traced for Runtime<T> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        Self(self.0.walk(&other.0, walk))
    }
}

impl<T: Clone + PartialEq> Traced for Comptime<T> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        Self(walk.comptime(&self.0, &other.0))
    }
}

impl<T: CubePrimitive> Runtime<T> {
    /// [`Returned::__value`], which rustc picks while `T` is still being inferred.
    pub fn __value(self) -> Expand<T> {
        self.0
    }
}

/// What an expansion returns.
pub trait Returned {
    /// What its caller holds.
    type Value;

    /// Unwraps it.
    fn __value(self) -> Self::Value;
}

impl<T: CubeType + ?Sized> Returned for Runtime<T> {
    type Value = T::ExpandType;

    fn __value(self) -> T::ExpandType {
        self.0
    }
}

impl<T> Returned for Comptime<T> {
    type Value = T;

    fn __value(self) -> T {
        self.0
    }
}

/// What a name that may be a unit struct's stands for.
pub trait NotUnit: Sized {
    /// Itself. A `CubeType` unit struct's own method comes first, and expands it.
    fn __unit(self) -> Self {
        self
    }
}

impl<T> NotUnit for T {}

/// An expansion's value that is accepted where the kernel wants a runtime `T`.
#[diagnostic::on_unimplemented(
    message = "this value cannot be a runtime `{T}`",
    note = "convert it yourself: give a `?` a `map_err`, or a slice an `as_array`"
)]
pub trait Pass<T: CubeType + ?Sized> {
    /// Converts.
    fn pass(self, scope: &Scope) -> T::ExpandType;
}

/// A parameter that accepts a `V`.
#[diagnostic::on_unimplemented(
    message = "a runtime value where a comptime one is needed",
    label = "this must be known while compiling",
    note = "build it from constants, `#[comptime]` parameters and `comptime!`"
)]
pub trait Parameter<V> {
    /// Converts.
    fn accept(value: V, scope: &Scope) -> Self;
}

impl<T: CubeType + ?Sized, V: Pass<T>> Parameter<V> for Runtime<T> {
    fn accept(value: V, scope: &Scope) -> Self {
        Self(value.pass(scope))
    }
}

impl<T> Parameter<T> for Comptime<T> {
    fn accept(value: T, _: &Scope) -> Self {
        Self(value)
    }
}

/// `value` as the parameter or result that it goes to.
pub fn pass<P: Parameter<V>, V>(value: V, scope: &Scope) -> P {
    P::accept(value, scope)
}

/// A conversion's result, before it is unwrapped.
impl<T: CubeType> Pass<T> for Runtime<T> {
    fn pass(self, _: &Scope) -> T::ExpandType {
        self.0
    }
}

/// The result of a `try_into` whose place has no type.
pub struct Converted<V>(pub V);

impl<T, P, const N: usize> Converted<EnumExpand<Result<[T; N], TryFromSliceError>, P>> {
    /// [`AnyConversion::__result`], in a type from which rustc infers that a slice becomes an array.
    pub fn __result(self) -> EnumExpand<Result<[T; N], TryFromSliceError>, P> {
        self.0
    }
}

/// A [`Converted`] of any type.
pub trait AnyConversion<V> {
    /// Unwraps it.
    fn __result(self) -> V;
}

impl<V> AnyConversion<V> for Converted<V> {
    fn __result(self) -> V {
        self.0
    }
}

/// `place` as an argument of its own type.
pub fn exactly<'a, T: CubeType>(place: Ref<'a, T, true>) -> Runtime<&'a mut T> {
    Runtime(place)
}

/// `value` for a `let` whose type is written.
pub fn typed<T: CubeType, V: Pass<T>>(value: V, scope: &Scope) -> T::ExpandType {
    value.pass(scope)
}

/// A runtime handle to `place`.
pub fn receiver<P: Traced + IntoExpand>(place: &P, scope: &Scope) -> P::Expand {
    Action::Alias.of(place, scope).into_expand(scope)
}

/// What `locator` would return for the receiver's original type. It is not called.
pub fn locate<E: Expanded, T: Default>(_: &E, _locator: impl FnOnce(&E::Source) -> T) -> T {
    T::default()
}

/// How a method takes `self`.
pub trait Receiver {
    /// Whether that is by `&mut`.
    const IS_MUTABLE: bool;
}

/// A [`Receiver`] that is needed before rustc has inferred it.
pub struct Receiving<R>(PhantomData<R>);

impl<R: Receiver> Receiving<R> {
    /// One of any type.
    pub const UNKNOWN: Self = Self(PhantomData);

    /// See [`Receiver::IS_MUTABLE`].
    pub fn is_mutable(&self) -> bool {
        R::IS_MUTABLE
    }

    /// Gives it its type.
    pub fn is(&self, _: &R) {}
}

macro_rules! receivers {
    ($($(#[$doc:meta])* $name:ident $this:ty = $pass:expr, $mutable:literal;)*) => {$(
        $(#[$doc])*
        pub struct $name<T: ?Sized>(PhantomData<T>);

        impl<T: ?Sized> Default for $name<T> {
            fn default() -> Self {
                Self(PhantomData)
            }
        }

        impl<T: ?Sized> Receiver for $name<T> {
            const IS_MUTABLE: bool = $mutable;
        }

        impl<'a, T: CubeType + ?Sized + 'a> $name<T> {
            /// The method's `self`, from a receiver that deref coercion has brought to its type.
            pub fn pass(self, receiver: &T::ExpandType, scope: &Scope) -> Runtime<$this> {
                Runtime($pass(receiver, scope))
            }
        }
    )*};
}

receivers! {
    /// A method takes `self`.
    ByValue T = read, false;
    /// A method takes `&self`.
    ByRef &'a T = Ref::to, false;
    /// A method takes `&mut self`.
    ByMut &'a mut T = Ref::to, true;
}

/// Fails the launch unless cloning a `T` is copying its parts.
pub fn before_clone<T: CubeType>(scope: &Scope) {
    if let Some(name) = T::hand_cloned(&mut Default::default()) {
        scope.error(format_args!(
            "a kernel cannot run a hand-written `Clone` of `{name}`: write `#[derive(Clone)]` on the \
             line after its `#[derive(CubeType)]`, or call a `#[cube]` method of another name"
        ));
    }
}

/// The expansion of `Clone`, which copies every part.
#[cube(__expansions_only)]
pub trait CloneExpansion: Sized {
    fn clone(&self) -> Self {
        intrinsic!(|scope| {
            before_clone::<Self>(scope);
            read(&*self, scope)
        })
    }
}

impl<T: CubeType + Clone> CloneExpansion for T {}

/// The expansion of `Default`, which the host computes.
#[cube(__expansions_only)]
pub trait DefaultExpansion: Default {
    fn default() -> Self {
        intrinsic!(|scope| <Self as Default>::default().lift(scope))
    }
}

impl<T: CubeType + Default> DefaultExpansion for T {}

/// `Default::default()`, which takes the type of the place that it goes to.
pub struct Defaulted;

impl<T: CubeType + Default> Pass<T> for Defaulted {
    fn pass(self, scope: &Scope) -> T::ExpandType {
        <T as Default>::default().lift(scope)
    }
}
