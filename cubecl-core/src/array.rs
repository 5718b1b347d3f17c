//! A unit's own arrays: `Array<T>`, `[T; N]` and constant tables.

use crate::intrinsic;
use crate::prelude::*;
use crate::slice::{RawSlice, SliceExpand, SliceKey, slice_like};
use crate::trace::{
    Action, Computed, Equal, Expand, Footprint, IntoExpand, Iter, Iterable, Known, Operand, Parts,
    Pass, Ref, Runtime, Scope, Traced, Walk, all, assert, count, listed, read,
};
use cubecl_ir::{Space, Value};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range, RangeInclusive};
use std::rc::Rc;

/// Longer arrays are filled and copied by a loop.
const MAX_UNROLLED: usize = 256;

/// A unit's array, whose length is a comptime value. It dereferences to a slice, and stays in
/// registers if every index is known while compiling.
#[derive(Clone, Debug, PartialEq)]
pub struct Array<T>(Vec<T>);

#[cube]
impl<T: CubeType + Clone + Default> Array<T> {
    /// An array of `len` defaults, which for numbers are zeros.
    pub fn new(#[comptime] len: usize) -> Self {
        intrinsic!(Self(vec![T::default(); len]), |scope| {
            ArrayExpand::<T, Self>::filled(&T::default().lift(scope), len, scope)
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

crate::expands_to!([T: CubeType] Array<T> => ArrayExpand<T, Array<T>>, CubeType {
    fn lift(&self, scope: &Scope) -> Self::ExpandType {
        ArrayExpand::of(self.0.lift(scope), self.len())
    }

    fn hand_cloned(seen: &mut crate::trace::SeenTypes) -> Option<&'static str> {
        T::hand_cloned(seen)
    }
});
crate::expands_to!([T: CubeType, const N: usize] [T; N] => ArrayExpand<T, [T; N]>, CubeType {
    fn lift(&self, scope: &Scope) -> Self::ExpandType {
        ArrayExpand::of(self[..].lift(scope), N)
    }

    fn hand_cloned(seen: &mut crate::trace::SeenTypes) -> Option<&'static str> {
        T::hand_cloned(seen)
    }
}, Expanded {
    fn footprint(chosen: &[crate::Elem]) -> Option<Footprint> {
        T::ExpandType::footprint(chosen)?.repeated(N)
    }

    fn assemble(parts: &mut Parts<'_>) -> Option<Self> {
        let scope = parts.scope;
        let Some(address) = parts.address() else {
            return Some(Self::filled(&Parts::blank(scope)?, N, scope));
        };
        let item = T::ExpandType::footprint(&scope.chosen)?;
        Some(Self::of(SliceExpand::from_raw(RawSlice::in_record(address, item, N, scope)), N))
    }
});
crate::lifts!([T: CubeType, const N: usize] [T; N]);
slice_like!([T: CubeType] Array<T>);
slice_like!([T: CubeType, const N: usize] [T; N]);

impl<T: CubeType, A> ArrayExpand<T, A> {
    pub(crate) fn of(items: SliceExpand<T>, len: usize) -> Self {
        Self { items, len, array: PhantomData }
    }

    fn declare(len: usize, scope: &Scope) -> Self {
        Self::of(SliceExpand::declare(Space::Local, len, scope), len)
    }

    fn filled(item: &T::ExpandType, len: usize, scope: &Scope) -> Self {
        let array = Self::declare(len, scope);
        for_each_index(len, &|at| array.store(at, item, scope), scope);
        array
    }

    /// An array of what `item` gives for each index in turn.
    pub(crate) fn from_fn(
        len: usize,
        scope: &Scope,
        item: impl Fn(Value) -> Option<T::ExpandType>,
    ) -> Self {
        let array = Self::declare(len, scope);
        let store = |at| item(at).into_iter().for_each(|item| array.store(at, &item, scope));
        for_each_index(len, &store, scope);
        array
    }

    fn copy_from(&self, source: &Self, scope: &Scope) {
        let copy = |at| {
            if let Some(item) = source.raw().valid_item::<T>(at, scope) {
                self.store(at, &item, scope);
            }
        };
        for_each_index(self.len.min(source.len), &copy, scope);
    }
}

fn for_each_index(len: usize, body: &dyn Fn(Value), scope: &Scope) {
    count([0, len].map(|end| scope.usize_constant(end)), len <= MAX_UNROLLED, scope, &mut |at| {
        body(at)
    });
}

impl<T, A> Deref for ArrayExpand<T, A> {
    type Target = SliceExpand<T>;

    fn deref(&self) -> &SliceExpand<T> {
        &self.items
    }
}

impl<T: CubeType, A> Traced for ArrayExpand<T, A> {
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
            // A reference can move from one record's array, or one part of a slice, to another.
            _ if self.raw().enclosure.is_some() => self.items.walk(&other.items, walk),
            _ => walk.whole(&self.items, &other.items),
        };
        Self::of(items, len)
    }
}

impl<T: CubeType, const N: usize> ArrayExpand<T, [T; N]> {
    fn item(&self, position: Value, scope: &Scope) -> Option<T::ExpandType> {
        Some(read(&self.raw().valid_item::<T>(position, scope)?, scope))
    }
}

impl<T: CubeType, const N: usize> Iterable for ArrayExpand<T, [T; N]> {
    type State = Self;
    type Item = T::ExpandType;

    fn items(self, scope: &Scope) -> Iter<Self, T::ExpandType> {
        Iter::indexed(self, scope.index_constant(N), Self::item, scope)
    }
}

crate::expanded_operand!([T: CubeType, const N: usize,] [T; N] => ArrayExpand<T, [T; N]>);
crate::expanded_operand!([T: CubeType,] [T] => SliceExpand<T>);

impl<T: CubeType<ExpandType: Equal>, const N: usize> Equal for ArrayExpand<T, [T; N]> {
    fn equal(&self, other: &Self, scope: &Scope) -> Expand<bool> {
        let items = (0..N)
            .map(|at| scope.index_constant(at))
            .filter_map(|at| Some(self.item(at, scope)?.equal(&other.item(at, scope)?, scope)));
        all(items, scope)
    }
}

/// `[a, b, c]`.
pub fn array<T: CubeType, const N: usize>(
    items: [Runtime<T>; N],
    scope: &Scope,
) -> ArrayExpand<T, [T; N]> {
    ArrayExpand::of(SliceExpand::listing(items.into_iter().map(|item| item.0), scope), N)
}

/// `[item; N]`.
pub fn repeat<T: CubeType, const N: usize>(
    item: Runtime<T>,
    _: [(); N],
    scope: &Scope,
) -> ArrayExpand<T, [T; N]> {
    ArrayExpand::filled(&item.0, N, scope)
}

impl<'a, T: CubeType, const N: usize> Pass<&'a [T]> for &[T; N] {
    fn pass(self, scope: &Scope) -> Ref<'a, [T], false> {
        Ref::new(self[..].lift(scope))
    }
}

impl<'a, T: CubeType> Pass<&'a [T]> for &[T] {
    fn pass(self, scope: &Scope) -> Ref<'a, [T], false> {
        Ref::new(<[T]>::lift(self, scope))
    }
}

impl<'a, T: CubeType> IntoExpand for &'a [T] {
    type Expand = Ref<'a, [T], false>;

    fn into_expand(self, scope: &Scope) -> Self::Expand {
        Ref::new(<[T]>::lift(self, scope))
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

macro_rules! table_keys {
    ($($key:ty => $item:ty),*) => {$(
        impl<T: CubeType> TableKey<T> for $key {
            type Item = $item;

            fn find(self, items: &[T], scope: &Scope) -> Option<$item> {
                SliceKey::find(self.0, &items.lift(scope), scope)
            }
        }
    )*};
}

table_keys!(
    Computed<usize> => T::ExpandType,
    Computed<Range<usize>> => SliceExpand<T>, Computed<RangeInclusive<usize>> => SliceExpand<T>,
    Known<Range<usize>> => SliceExpand<T>, Known<RangeInclusive<usize>> => SliceExpand<T>
);

/// Indexes a comptime slice, array or `Vec`.
pub trait TableIndex<T> {
    /// `self[index]`.
    fn __index<I: Operand<Form: TableKey<T>>>(
        &self,
        index: I,
        scope: &Scope,
    ) -> Option<<I::Form as TableKey<T>>::Item>;

    /// `self[start..end]`, which is a runtime slice.
    fn __range(
        &self,
        start: Option<Runtime<usize>>,
        end: Option<Runtime<usize>>,
        inclusive: bool,
        scope: &Scope,
    ) -> SliceExpand<T>
    where
        Self: CubeType<ExpandType = SliceExpand<T>>,
        T: CubeType,
    {
        self.lift(scope).__range(start, end, inclusive, scope)
    }

    /// `self.iter()`, where only its type says that `self` is comptime.
    fn __iter<const MUT: bool>(&self, scope: &Scope) -> Iter<Rc<[&T]>, &T>;

    /// `self.len()`, for a pattern.
    fn __len(&self, _: &Scope) -> usize;
}

impl<T> TableIndex<T> for [T] {
    fn __index<I: Operand<Form: TableKey<T>>>(
        &self,
        index: I,
        scope: &Scope,
    ) -> Option<<I::Form as TableKey<T>>::Item> {
        index.form(scope).find(self, scope)
    }

    fn __iter<const MUT: bool>(&self, scope: &Scope) -> Iter<Rc<[&T]>, &T> {
        const { assert!(!MUT, "change a comptime collection inside `comptime!`") };
        listed(self, scope)
    }

    fn __len(&self, _: &Scope) -> usize {
        self.len()
    }
}
