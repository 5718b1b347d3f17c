//! Buffers as arguments.

use super::argument::size;
use super::{Argument, KernelLauncher, LaunchArg};
use crate::prelude::*;
use crate::slice::{RawSlice, SliceExpand, SliceItem};
use crate::trace::{Expanded, Footprint, Ref, Scope};
use crate::{Binding, BufferSlice, BufferSliceMut, Elem, Storable};

/// What a kernel is specialised on, of a buffer.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct BufferKey {
    has_offset: bool,
}

/// What a launched kernel's slice can hold: a number, a vector, an atomic, or a [`Storable`] record.
/// An enum or a struct implements it only by deriving `CubeType`.
#[diagnostic::on_unimplemented(
    message = "a launched kernel cannot take a slice of `{Self}`",
    note = "a struct in a buffer is `#[repr(C)]`, and a record holds only numbers, `bool`s, vectors, atomics and other records"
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

macro_rules! records {
    ($([$($generics:tt)*] $record:ty;)*) => {$(
        impl<$($generics)*> BufferItem for $record
        where
            Self: CubeType + Storable,
        {
            type Stored = Self;
            const __SEALED: () = ();
        }
    )*};
}

records! {
    [T, const N: usize] [T; N];
    [T] Option<T>;
    [A, B] (A, B);
    [A, B, C] (A, B, C);
    [A, B, C, D] (A, B, C, D);
    [A, B, C, D, E] (A, B, C, D, E);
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
            if item.size == 0 {
                let name = std::any::type_name::<T>();
                launcher.error(format_args!("`{name}` is empty"));
                return Self { has_offset: false };
            }
            // The host counts a buffer of records in bytes.
            let [offset, len] = [binding.offset, binding.len].map(|bytes| bytes / elem.size());
            binding = binding.with(elem, offset, len);
        }
        launcher.push_buffer(binding, elem, width, mutable || item.atomic);
        Self { has_offset: binding.offset != 0 }
    }

    /// [`register`](Self::register), for a reference to the buffer's one item.
    fn register_item<'a, T: BufferItem>(
        binding: Binding<'a>,
        mutable: bool,
        launcher: &mut KernelLauncher<'a>,
    ) -> Self {
        let (_, width) = footprint::<T>(launcher.chosen()).storage();
        if binding.len != width {
            launcher.error(format_args!(
                "a reference to one item takes a buffer or a range of {width}, not of {}",
                binding.len
            ));
        }
        Self::register::<T>(binding, mutable, launcher)
    }

    fn define_item<T: BufferItem>(&self, mutable: bool, scope: &Scope) -> T::ExpandType {
        let items = self.define::<T>(mutable, scope).raw();
        items
            .valid_item::<T>(scope.index_constant(0), scope)
            .expect("what a buffer holds has parts")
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

type Stored<T> = <T as BufferItem>::Stored;

macro_rules! parameters {
    ($($parameter:ty, $item:ident, $mutable:tt: $define:ident, $register:ident;)*) => {$(
        impl<T: $item> LaunchArg for $parameter {
            type Key = BufferKey;

            fn define(key: &BufferKey, scope: &Scope) -> Self::ExpandType {
                Ref::new(key.$define::<T>($mutable, scope))
            }
        }

        /// For a type that the launch decides, and checks.
        impl<T: SliceItem> Argument<$parameter> for Binding<'_> {
            fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> BufferKey
            where
                Self: 'a,
            {
                if $mutable {
                    launcher.require_writable(self);
                }
                BufferKey::$register::<T>(self, $mutable, launcher)
            }
        }

        arguments!($mutable, $parameter, $item, $register);
    )*};
}

macro_rules! arguments {
    (false, $($rest:tt)*) => {
        arguments!([&Buffer<Stored<T>>, &mut Buffer<Stored<T>>, BufferSlice<'_, Stored<T>>, BufferSliceMut<'_, Stored<T>>, &BufferSliceMut<'_, Stored<T>>] BufferSlice false, $($rest)*);
    };
    (true, $($rest:tt)*) => {
        arguments!([&mut Buffer<Stored<T>>, BufferSliceMut<'_, Stored<T>>, &mut BufferSliceMut<'_, Stored<T>>] BufferSliceMut true, $($rest)*);
    };
    ([$($argument:ty),*] $Slice:ident $mutable:tt, $parameter:ty, $item:ident, $register:ident) => {$(
        impl<T: $item> Argument<$parameter> for $argument
        where
            Stored<T>: Storable,
        {
            fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> BufferKey
            where
                Self: 'a,
            {
                BufferKey::$register::<T>($Slice::from(self).binding(), $mutable, launcher)
            }
        }
    )*};
}

parameters! {
    &[T], BufferItem, false: define, register;
    &mut [T], BufferItem, true: define, register;
    &T, SliceItem, false: define_item, register_item;
    &mut T, SliceItem, true: define_item, register_item;
}
