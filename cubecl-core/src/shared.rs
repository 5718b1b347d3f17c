//! Memory that a cube's units share.

use crate::intrinsic;
use crate::prelude::*;
use crate::slice::{SliceExpand, slice_like};
use crate::trace::{Coerce, Scope, Traced, Walk, kernel_only};
use cubecl_ir::Space;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

/// A value or a slice in shared memory, to which it dereferences.
///
/// Each call of a constructor in the unrolled kernel is one memory, which starts undefined. Units
/// see each other's writes after [`sync_cube`].
pub struct Shared<T: ?Sized>(PhantomData<T>);

#[cube]
impl<T: CubeType> Shared<T> {
    /// One value.
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        intrinsic!(|scope| {
            let slice = SliceExpand::<T>::declare(Space::Shared, 1, scope);
            SharedExpand::<T>(slice.raw().valid_item::<T>(scope.index_constant(0), scope)?)
        })
    }
}

#[cube]
impl<T: CubeType> Shared<[T]> {
    /// A slice of `len` items.
    pub fn new_slice(#[comptime] len: usize) -> Self {
        intrinsic!(|scope| SharedExpand::<[T]>(SliceExpand::declare(Space::Shared, len, scope)))
    }
}

impl<T: ?Sized> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        kernel_only()
    }
}

impl<T: ?Sized> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        kernel_only()
    }
}

/// The expanded form of a [`Shared`].
pub struct SharedExpand<T: CubeType + ?Sized>(T::ExpandType);

crate::expands_to!([T: CubeType + ?Sized] Shared<T> => SharedExpand<T>);
slice_like!(@iterate [T: CubeType] Shared<[T]>);

impl<T: CubeType + ?Sized> Coerce<T> for Shared<T> {
    fn coerce(target: SharedExpand<T>, _: &Scope) -> T::ExpandType {
        target.0
    }
}

impl<T: CubeType + ?Sized> Deref for SharedExpand<T> {
    type Target = T::ExpandType;

    fn deref(&self) -> &T::ExpandType {
        &self.0
    }
}

impl<T: CubeType + ?Sized> Traced for SharedExpand<T> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        Self(walk.whole(&self.0, &other.0))
    }
}
