//! What a kernel's parameters take at launch.
//!
//! An argument is split in two. Its data goes to the launcher, and its key, which says what the
//! kernel is specialised on, goes to [`LaunchArg::define`], which reads the data in the same order.

use super::KernelLauncher;
use crate::prelude::*;
use crate::recipes;
use crate::trace::{Expand, Runtime, Scope, Tuple2, Tuple3, Tuple4, Tuple5};
use cubecl_ir::Elem;
use std::hash::Hash;
use std::marker::PhantomData;

/// A type that a launched kernel can have as a parameter. A struct or an enum implements it only
/// by deriving `CubeLaunch`.
#[diagnostic::on_unimplemented(
    message = "a launched kernel cannot take a `{Self}`",
    note = "it takes scalars, slices, tensors, types that derive `CubeLaunch`, and `#[comptime]` values",
    note = "a slice holds what a buffer can, and a struct in a buffer is `#[repr(C)]`"
)]
pub trait LaunchArg: CubeType {
    /// What the kernel is specialised on.
    #[doc(hidden)]
    type Key: Hash + Eq + Send + Sync + 'static;

    /// Declares the parameter.
    #[doc(hidden)]
    fn define(key: &Self::Key, scope: &Scope) -> Self::ExpandType;
}

/// What a launch accepts for a parameter of type `P`. It is implemented only by deriving
/// `CubeLaunch`.
///
/// | `P` | Arguments |
/// |---|---|
/// | a scalar, or a vector of a `Const` width | the same type |
/// | `&[T]` | `&Buffer`, `BufferSlice` or `&TensorHandle` of `T`'s scalar, or of `T` if it is a record |
/// | `&mut [T]` | `&mut Buffer`, `BufferSliceMut` or `&mut TensorHandle` |
/// | `&T` or `&mut T`, of a number, a vector or an atomic | a buffer or a slice that holds one |
/// | `&Tensor<T>`, `&mut Tensor<T>` | `&TensorHandle`, `&mut TensorHandle` |
/// | those, of a type that a `#[define]` chooses | a [`Cast`], a [`Binding`](crate::Binding) or a [`RawTensor`](crate::RawTensor) |
/// | an array, `()`, or a tuple of 2 to 5 | the same, of arguments |
/// | `Sequence<T>` | a `Vec` of arguments |
/// | an `Option` | an `Option` of an argument |
/// | a struct `Name` | `NameLaunch::new(..)`, or a `Name` that holds only values |
/// | an enum | the same type |
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an argument for a kernel's `{P}`",
    note = "a slice of vectors or atomics takes a buffer of their scalars, which `retype` gives"
)]
pub trait Argument<P: LaunchArg> {
    /// Gives the launcher the data, and returns the key.
    #[doc(hidden)]
    fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> P::Key
    where
        Self: 'a;
}

/// The argument for a comptime field, which is the value itself.
pub trait Exactly<T> {
    /// The value.
    fn get(self) -> T;
}

impl<T> Exactly<T> for T {
    fn get(self) -> T {
        self
    }
}

/// The result of a `fn(&'static ()) -> T`, which is `T` with that lifetime for each that it leaves out.
pub type Static<F> = <F as Returns>::Type;

/// See [`Static`].
pub trait Returns {
    /// The result.
    type Type;
}

impl<T> Returns for fn(&'static ()) -> T {
    type Type = T;
}

/// Reads the launch's next scalar.
fn scalar(elem: Elem, scope: &Scope) -> cubecl_ir::Value {
    scope.build(|b| {
        let low = b.next_param();
        match elem {
            Elem::Bool => b.cast(low, elem),
            _ if elem.bits() >= 64 => {
                let higher = (1..elem.bits() / 32).map(|_| b.next_param());
                let words = Vec::from_iter([low].into_iter().chain(higher));
                recipes::reinterpret(b, &words, elem)[0]
            }
            _ => {
                let bits = b.cast(low, elem.unsigned());
                b.bitcast(bits, elem)
            }
        }
    })
}

/// Reads the launch's next `usize` or `isize`, as an `elem`.
pub(super) fn size(elem: Elem, scope: &Scope) -> cubecl_ir::Value {
    let value = match (scope.long_sizes, elem.is_signed()) {
        (true, _) => scalar(Elem::U64, scope),
        (false, signed) => scalar(if signed { Elem::I32 } else { Elem::U32 }, scope),
    };
    scope.build(|b| b.cast(value, elem))
}

/// Reads the launch's next `T`.
fn next<T: Scalar>(scope: &Scope) -> cubecl_ir::Value {
    if T::IS_SIZE { size(scope.elem::<T>(), scope) } else { scalar(scope.elem::<T>(), scope) }
}

macro_rules! scalars {
    ($([$($generics:tt)*] $ty:ty),*) => {$(
        impl<$($generics)*> LaunchArg for $ty {
            type Key = ();

            fn define(_: &(), scope: &Scope) -> Expand<Self> {
                Expand::new([next::<Self>(scope)])
            }
        }
    )*};
}

impl<T: Scalar> Argument<T> for T {
    fn register<'a>(self, launcher: &mut KernelLauncher<'a>)
    where
        Self: 'a,
    {
        launcher.push_scalar(self);
    }
}

scalars!(
    [] bool, [] i8, [] i16, [] i32, [] i64, [] isize, [] u8, [] u16, [] u32, [] u64, [] usize, [] i128, [] u128,
    [] e4m3, [] e5m2, [] f16, [] bf16, [] tf32, [] f32, [] f64, [const ID: usize] __cube::ChosenNumber<ID>,
    [const ID: usize] __cube::ChosenFloat<ID>, [const ID: usize] __cube::ChosenInt<ID>
);

/// The argument for a scalar of any type, to which the number is converted as `as` does. It suits a
/// type that the launch chooses.
#[derive(Clone, Copy, Debug)]
pub struct Cast<T>(pub T);

impl<From: Scalar, To: Scalar> Argument<To> for Cast<From> {
    fn register<'a>(self, launcher: &mut KernelLauncher<'a>)
    where
        Self: 'a,
    {
        launcher.push_scalar_as::<To>(self.0.lane(0));
    }
}

macro_rules! tuples {
    ($($tuple:ident($($at:tt $A:ident $P:ident),*);)*) => {$(
        impl<$($P: LaunchArg),*> LaunchArg for ($($P,)*) {
            type Key = ($($P::Key,)*);

            fn define(key: &Self::Key, scope: &Scope) -> Self::ExpandType {
                $tuple($($P::define(&key.$at, scope)),*)
            }
        }

        impl<$($A: Argument<$P>, $P: LaunchArg),*> Argument<($($P,)*)> for ($($A,)*) {
            fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> ($($P::Key,)*)
            where
                Self: 'a,
            {
                ($(self.$at.register(launcher),)*)
            }
        }
    )*};
}

tuples! {
    Tuple2(0 A0 P0, 1 A1 P1);
    Tuple3(0 A0 P0, 1 A1 P1, 2 A2 P2);
    Tuple4(0 A0 P0, 1 A1 P1, 2 A2 P2, 3 A3 P3);
    Tuple5(0 A0 P0, 1 A1 P1, 2 A2 P2, 3 A3 P3, 4 A4 P4);
}

impl LaunchArg for () {
    type Key = ();

    fn define(_: &(), _: &Scope) {}
}

impl Argument<()> for () {
    fn register<'a>(self, _: &mut KernelLauncher<'a>)
    where
        Self: 'a,
    {
    }
}

impl<P: LaunchArg, const N: usize> LaunchArg for [P; N] {
    type Key = [P::Key; N];

    fn define(keys: &Self::Key, scope: &Scope) -> Self::ExpandType {
        __cube::array(keys.each_ref().map(|key| Runtime(P::define(key, scope))), scope)
    }
}

impl<A: Argument<P>, P: LaunchArg, const N: usize> Argument<[P; N]> for [A; N] {
    fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> [P::Key; N]
    where
        Self: 'a,
    {
        self.map(|argument| argument.register(launcher))
    }
}

impl<T: Scalar, const N: usize> LaunchArg for Vector<T, Const<N>> {
    type Key = ();

    fn define(_: &(), scope: &Scope) -> Expand<Self> {
        Expand::new((0..N).map(|_| next::<T>(scope)))
    }
}

impl<T: Scalar, const N: usize> Argument<Self> for Vector<T, Const<N>> {
    fn register<'a>(self, launcher: &mut KernelLauncher<'a>)
    where
        Self: 'a,
    {
        (0..N).for_each(|lane| launcher.push_scalar(self.extract(lane)));
    }
}

impl<P: LaunchArg> LaunchArg for Option<P> {
    type Key = Option<P::Key>;

    fn define(key: &Self::Key, scope: &Scope) -> Self::ExpandType {
        match key {
            Some(key) => __cube::some(P::define(key, scope), scope),
            None => None::<P>.lift(scope),
        }
    }
}

impl<A: Argument<P>, P: LaunchArg> Argument<Option<P>> for Option<A> {
    fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> Option<P::Key>
    where
        Self: 'a,
    {
        self.map(|argument| argument.register(launcher))
    }
}

impl<T: ?Sized> LaunchArg for PhantomData<T> {
    type Key = ();

    fn define(_: &(), _: &Scope) -> Self {
        PhantomData
    }
}

impl<T: ?Sized> Argument<PhantomData<T>> for PhantomData<T> {
    fn register<'a>(self, _: &mut KernelLauncher<'a>)
    where
        Self: 'a,
    {
    }
}
