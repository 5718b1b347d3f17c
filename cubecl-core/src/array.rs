//! A unit's own arrays: `Array<T>`, `[T; N]` and constant tables.

use crate::intrinsic;
use crate::prelude::*;
use crate::slice::{RawSlice, SliceExpand, slice_like};
use crate::trace::{
    Action, Comptime, Counting, Cursor, Expand, IntoExpand, Iterate, Known, Listed, Operand, Pass,
    Place, Ref, Rolled, Runtime, Scope, Traced, Walk, assert,
};
use cubecl_ir::{Const, Space, Value};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

/// Longer arrays are filled and copied by a loop.
const MAX_UNROLLED: usize = 256;

/// A unit's array, whose length is a comptime value. It dereferences to a slice, and stays in
/// registers if every index is known while compiling.
#[derive(Clone, Debug, PartialEq)]
pub struct Array<T>(Vec<T>);

#[cube]
impl<T: CubePrimitive> Array<T> {
    /// An array of `len` zeros.
    pub fn new(#[comptime] len: usize) -> Self {
        intrinsic!(Self(vec![T::default(); len]), |scope| {
            let zero = scope.build(|b| b.constant(Const::zero(scope.elem::<T>())));
            ArrayExpand::<T, Self>::filled(&Expand::new(vec![zero; T::width()]), len, scope)
        })
    }
}

impl<T> Deref for Array<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for Array<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<'a, T> IntoIterator for &'a Array<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, T> IntoIterator for &'a mut Array<T> {
    type Item = &'a mut T;
    type IntoIter = std::slice::IterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

/// The expanded form of an array `A` of `T`.
pub struct ArrayExpand<T, A> {
    items: SliceExpand<T>,
    len: usize,
    array: PhantomData<A>,
}

crate::expands_to!([T: CubePrimitive] Array<T> => ArrayExpand<T, Array<T>>);
crate::expands_to!([T: CubePrimitive, const N: usize] [T; N] => ArrayExpand<T, [T; N]>);
slice_like!([T: CubePrimitive] Array<T>);
slice_like!([T: CubePrimitive, const N: usize] [T; N]);

impl<T: CubePrimitive, A> ArrayExpand<T, A> {
    fn declare(len: usize, scope: &Scope) -> Self {
        Self { items: SliceExpand::declare(Space::Local, len, scope), len, array: PhantomData }
    }

    fn filled(item: &Expand<T>, len: usize, scope: &Scope) -> Self {
        let array = Self::declare(len, scope);
        write_each(array.raw(), len, &|_| item.0.clone(), scope);
        array
    }

    fn copy_from(&self, source: &Self, scope: &Scope) {
        let (source, len) = (source.raw(), self.len.min(source.len));
        write_each(self.raw(), len, &|at| Place::Memory(source.valid_address(at, scope)), scope);
    }
}

fn write_each(array: RawSlice, len: usize, item: &dyn Fn(Value) -> Place, scope: &Scope) {
    let bound = |bound: usize| Runtime(bound.into_expand(scope));
    let positions = Counting::<_, usize>::new(Rolled, bound(0), bound(len), false, scope);
    let (mut cursor, mut exit) = Cursor::new(positions, Comptime(len <= MAX_UNROLLED), scope);
    while let Some(at) = cursor.next(&mut exit) {
        let at = at.value(scope);
        let (source, target) = (item(at), Place::Memory(array.valid_address(at, scope)));
        target.store(scope.build(|b| source.load(b)), scope);
    }
    cursor.finish(exit);
}

impl<T, A> Deref for ArrayExpand<T, A> {
    type Target = SliceExpand<T>;

    fn deref(&self) -> &SliceExpand<T> {
        &self.items
    }
}

impl<T: CubePrimitive, A> Traced for ArrayExpand<T, A> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        let len = walk.fixed("array lengths", &self.len, &other.len);
        let items = match walk.owned_action() {
            Some(Action::Read) => {
                let copy = Self::declare(len, walk.scope);
                copy.copy_from(self, walk.scope);
                copy.items
            }
            Some(Action::Assign) => {
                self.copy_from(other, walk.scope);
                SliceExpand::from_raw(self.raw())
            }
            _ => walk.pinned(&self.items, &other.items),
        };
        Self { items, len, array: PhantomData }
    }
}

impl<T: CubePrimitive, const N: usize> Iterate for ArrayExpand<T, [T; N]> {
    type Item = Expand<T>;

    fn count(&self, scope: &Scope) -> Value {
        scope.index_constant(N)
    }

    fn nth(&self, position: Value, scope: &Scope) -> Option<Expand<T>> {
        Some(Expand::new(T::at(self.raw().valid_address(position, scope)).lanes(scope)))
    }
}

fn listing<T: CubePrimitive, A>(
    items: impl ExactSizeIterator<Item = Expand<T>>,
    scope: &Scope,
) -> ArrayExpand<T, A> {
    let array = ArrayExpand::declare(items.len(), scope);
    for (at, item) in items.enumerate() {
        let address = array.raw().valid_address(scope.index_constant(at), scope);
        Place::Memory(address).store(item.lanes(scope), scope);
    }
    array
}

/// `[a, b, c]`.
pub fn array<T: CubePrimitive, const N: usize>(
    items: [Runtime<T>; N],
    scope: &Scope,
) -> ArrayExpand<T, [T; N]> {
    listing(items.into_iter().map(|item| item.0), scope)
}

/// `[item; N]`.
pub fn repeat<T: CubePrimitive, const N: usize>(
    item: Runtime<T>,
    _: [(); N],
    scope: &Scope,
) -> ArrayExpand<T, [T; N]> {
    ArrayExpand::filled(&item.0, N, scope)
}

fn table<T: Scalar, A>(items: &[T], scope: &Scope) -> ArrayExpand<T, A> {
    listing(items.iter().map(|&item| item.into_expand(scope)), scope)
}

impl<T: Scalar, const N: usize> IntoExpand for [T; N] {
    type Expand = ArrayExpand<T, [T; N]>;

    fn into_expand(self, scope: &Scope) -> Self::Expand {
        table(&self, scope)
    }
}

impl<T: Scalar, const N: usize> Pass<[T; N]> for [T; N] {
    fn pass(self, scope: &Scope) -> ArrayExpand<T, [T; N]> {
        table(&self, scope)
    }
}

impl<'a, T: Scalar, const N: usize> Pass<&'a [T]> for &[T; N] {
    fn pass(self, scope: &Scope) -> Ref<'a, [T], false> {
        Ref::new(table::<T, ()>(self, scope).items)
    }
}

/// An index into a comptime slice of `T`.
pub trait TableKey<T> {
    /// The item: comptime if the index is.
    type Item;

    /// Looks it up.
    fn find(self, items: &[T], scope: &Scope) -> Option<Self::Item>;
}

impl<T: Clone> TableKey<T> for Known<usize> {
    type Item = T;

    fn find(self, items: &[T], scope: &Scope) -> Option<T> {
        assert(Runtime((self.0 < items.len()).into_expand(scope)), "index out of range", scope);
        items.get(self.0).cloned()
    }
}

impl<T: Scalar> TableKey<T> for Expand<usize> {
    type Item = Expand<T>;

    fn find(self, items: &[T], scope: &Scope) -> Option<Expand<T>> {
        table::<T, ()>(items, scope).__index(self, scope)
    }
}

/// Indexes a comptime slice, array or `Vec`.
pub trait TableIndex<T> {
    /// `self[index]`.
    fn __index<I: Operand<Form: TableKey<T>>>(
        &self,
        index: I,
        scope: &Scope,
    ) -> Option<<I::Form as TableKey<T>>::Item>;

    /// `self.iter()`, where only its type says that `self` is comptime.
    fn __iter<const MUT: bool>(&self, _: &Scope) -> Listed<&T>;
}

impl<T> TableIndex<T> for [T] {
    fn __index<I: Operand<Form: TableKey<T>>>(
        &self,
        index: I,
        scope: &Scope,
    ) -> Option<<I::Form as TableKey<T>>::Item> {
        index.form(scope).find(self, scope)
    }

    fn __iter<const MUT: bool>(&self, _: &Scope) -> Listed<&T> {
        const { assert!(!MUT, "change a comptime collection inside `comptime!`") };
        Listed::new(self)
    }
}
