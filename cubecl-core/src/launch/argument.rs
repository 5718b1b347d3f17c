//! What a kernel's parameters take at launch.
//!
//! An argument is split in two. Its data goes to the launcher, and its key, which says what the
//! kernel is specialised on, goes to [`LaunchArg::define`], which reads the data in the same order.

use super::KernelLauncher;
use crate::prelude::*;
use crate::primitive::sealed::Typed;
use crate::slice::{RawSlice, SliceExpand, SliceItem};
use crate::trace::{Expand, Expanded, Footprint, Ref, Scope, Tuple2, Tuple3, Tuple4, Tuple5};
use crate::{BufferSlice, BufferSliceMut, Storable, recipes};
use cubecl_ir::Elem;
use cubecl_runtime::Binding;
use std::hash::Hash;
use std::marker::PhantomData;

/// A type that a launched kernel can have as a parameter. A struct or an enum implements it only
/// by deriving `CubeLaunch`.
#[diagnostic::on_unimplemented(
    message = "a launched kernel cannot take a `{Self}`",
    note = "it takes scalars, slices, tensors, types that derive `CubeLaunch`, and `#[comptime]` values"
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
/// | a scalar | the same type |
/// | `&[T]` | `&Buffer`, `BufferSlice` or `&TensorHandle` of `T`'s scalar, or of `T` if it is a struct or an array |
/// | `&mut [T]` | `&mut Buffer`, `BufferSliceMut` or `&mut TensorHandle` |
/// | `&Tensor<T>`, `&mut Tensor<T>` | `&TensorHandle`, `&mut TensorHandle` |
/// | those, of a type that a `#[define]` chooses | a [`Cast`], a [`Binding`] or a [`RawTensor`](crate::RawTensor) |
/// | a tuple of 2 to 5 | the same, of arguments |
/// | `Sequence<T>` | a `Vec` of arguments |
/// | an `Option` | an `Option` of an argument |
/// | a struct `Name` | `NameLaunch::new(..)`, or a `Name` that holds only values |
/// | an enum | the same type |
#[diagnostic::on_unimplemented(message = "`{Self}` is not an argument for a kernel's `{P}`")]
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
fn size(elem: Elem, scope: &Scope) -> cubecl_ir::Value {
    let value = match (scope.long_sizes, elem.is_signed()) {
        (true, _) => scalar(Elem::U64, scope),
        (false, signed) => scalar(if signed { Elem::I32 } else { Elem::U32 }, scope),
    };
    scope.build(|b| b.cast(value, elem))
}

macro_rules! scalars {
    ($([$($generics:tt)*] $ty:ty),*) => {$(
        impl<$($generics)*> LaunchArg for $ty {
            type Key = ();

            fn define(_: &(), scope: &Scope) -> Expand<Self> {
                let elem = scope.elem::<Self>();
                Expand::new([if Self::IS_SIZE { size(elem, scope) } else { scalar(elem, scope) }])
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
    [] f16, [] bf16, [] tf32, [] f32, [] f64, [const ID: usize] __cube::ChosenNumber<ID>,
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

/// What a kernel is specialised on, of a buffer.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct BufferKey {
    has_offset: bool,
}

/// What a launched kernel's slice can hold: a number, a vector, an atomic, or a [`Storable`] array
/// or struct. A struct implements it only by deriving `CubeType`.
#[diagnostic::on_unimplemented(
    message = "a launched kernel cannot take a slice of `{Self}`",
    note = "a struct in a buffer is `#[repr(C)]`, and holds only numbers of a fixed size, and arrays and such structs of them"
)]
pub trait BufferItem: CubeType + Sized {
    /// What its buffer holds.
    type Stored;

    /// Keeps an `impl` written by hand out of the stable interface.
    #[doc(hidden)]
    const __SEALED: ();
}

#[diagnostic::do_not_recommend]
impl<T: SliceItem> BufferItem for T {
    type Stored = <T::Primitive as CubePrimitive>::Scalar;
    const __SEALED: () = ();
}

impl<T: CubeType + Storable, const N: usize> BufferItem for [T; N] {
    type Stored = Self;
    const __SEALED: () = ();
}

fn footprint<T: BufferItem>(chosen: &[Elem]) -> Footprint {
    T::ExpandType::footprint(chosen).expect("what a buffer holds has a footprint")
}

impl BufferKey {
    /// Adds a slice of `T` to a launch, for a parameter that is `mutable` or not.
    pub fn register<'a, T: BufferItem>(
        mut binding: Binding<'a>,
        mutable: bool,
        launcher: &mut KernelLauncher<'a>,
    ) -> Self {
        let item = footprint::<T>(launcher.chosen());
        let (elem, width) = item.storage();
        if item.lanes.is_none() {
            if item.size != size_of::<T>() || item.size == 0 {
                let name = std::any::type_name::<T>();
                launcher.error(format_args!("`{name}` is empty, or not laid out as on a device"));
                return Self { has_offset: false };
            }
            // The host counts a buffer of records in bytes.
            let [offset, len] = [binding.offset, binding.len].map(|bytes| bytes / elem.size());
            binding = binding.with(elem, offset, len);
        }
        launcher.push_buffer(binding, elem, width, mutable || item.atomic);
        Self { has_offset: binding.offset != 0 }
    }

    pub(crate) fn define<T: BufferItem>(&self, mutable: bool, scope: &Scope) -> SliceExpand<T> {
        let item = footprint::<T>(&scope.chosen);
        let memory =
            scope.build(|b| b.kernel.new_binding(item.storage().0, mutable || item.atomic));
        let len = size(scope.index, scope);
        let offset =
            if self.has_offset { size(scope.index, scope) } else { scope.index_constant(0) };
        SliceExpand::from_raw(RawSlice::new(memory, item, offset, len, scope))
    }
}

macro_rules! slices {
    ($($parameter:ty, $mutable:literal: $($argument:ty => |$this:ident| $binding:expr),*;)*) => {$(
        impl<T: BufferItem> LaunchArg for $parameter {
            type Key = BufferKey;

            fn define(key: &BufferKey, scope: &Scope) -> Self::ExpandType {
                Ref::new(key.define($mutable, scope))
            }
        }

        /// For a slice whose type the launch decides, and checks.
        impl<T: SliceItem> Argument<$parameter> for Binding<'_> {
            fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> BufferKey
            where
                Self: 'a,
            {
                if $mutable {
                    launcher.require_writable(self);
                }
                BufferKey::register::<T>(self, $mutable, launcher)
            }
        }

        $(impl<T: BufferItem> Argument<$parameter> for $argument
        where
            T::Stored: Storable,
        {
            fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> BufferKey
            where
                Self: 'a,
            {
                let $this = self;
                BufferKey::register::<T>($binding, $mutable, launcher)
            }
        })*
    )*};
}

slices! {
    &[T], false:
        &Buffer<T::Stored> => |buffer| buffer.binding(),
        &mut Buffer<T::Stored> => |buffer| buffer.binding(),
        BufferSlice<'_, T::Stored> => |slice| slice.binding(),
        BufferSliceMut<'_, T::Stored> => |slice| slice.binding();
    &mut [T], true:
        &mut Buffer<T::Stored> => |buffer| buffer.binding(),
        BufferSliceMut<'_, T::Stored> => |slice| slice.binding();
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
