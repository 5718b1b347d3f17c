//! Slices, and the bounds checks of every container.

use crate::intrinsic;
use crate::prelude::*;
use crate::primitive::USIZE;
use crate::trace::{
    Action, Address, Cell, Expand, Expanded, Footprint, Iter, Parts, Pass, RangeExpand, Ref,
    Runtime, Scope, Traced, Walk,
};
use cubecl_ir::{BinaryOp, CompareOp, MemoryId, Space, Value};
use std::marker::PhantomData;
use std::ops::{Range, RangeInclusive};

/// What a tensor can hold: a scalar, a vector or an atomic.
#[diagnostic::on_unimplemented(
    message = "a kernel's tensors, and its references to one item, cannot hold a `{Self}`",
    note = "they hold numbers, vectors and atomics; take a struct or an array by value, or in a slice"
)]
pub trait SliceItem: CubeType + Sized {
    /// What is in memory.
    #[doc(hidden)]
    type Primitive: CubePrimitive;
}

/// A range of a memory.
#[derive(Clone, Copy)]
pub(crate) struct RawSlice {
    pub memory: MemoryId,
    /// See [`Address::chosen`].
    pub chosen: Cell,
    /// Scalars in one step of the offset.
    pub width: u32,
    pub offset: Cell,
    /// In items.
    pub len: Cell,
    /// Scalars from one item to the next, if they are records or lie in one.
    pub stride: Option<u32>,
    /// An item's [`Footprint::padding`].
    pub padding: u64,
    /// For an array in a record or in a longer slice, whether it is itself in range.
    pub enclosure: Option<Cell>,
}

/// The expanded form of `[T]`.
pub struct SliceExpand<T>(RawSlice, PhantomData<T>);

crate::expands_to!([T: CubeType] [T] => SliceExpand<T>, CubeType {
    fn lift(&self, scope: &Scope) -> SliceExpand<T> {
        SliceExpand::listing(self.iter().map(|item| item.lift(scope)), scope)
    }
});

impl<T> Traced for SliceExpand<T> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        let (slice, other) = (self.0, other.0);
        let chosen = walk.memory((slice.memory, slice.chosen), (other.memory, other.chosen));
        walk.fixed(crate::trace::LAYOUTS, &slice.stride, &other.stride);
        let enclosures = slice.enclosure.zip(other.enclosure);
        walk.fixed("arrays", &slice.enclosure.is_some(), &other.enclosure.is_some());
        Self::from_raw(RawSlice {
            chosen,
            offset: walk.pointer(slice.offset, other.offset),
            len: walk.pointer(slice.len, other.len),
            enclosure: enclosures.map(|(valid, other)| walk.pointer(valid, other)),
            ..slice
        })
    }
}

/// Faults unless `valid`, in a checked kernel, and returns what to guard accesses by.
pub(crate) fn check(valid: Value, cause: &'static str, scope: &Scope) -> Value {
    check_naming(valid, cause, None, scope)
}

/// [`check`], whose fault names an index and a length where the device can.
fn check_naming(
    valid: Value,
    cause: &'static str,
    bounds: Option<[Value; 2]>,
    scope: &Scope,
) -> Value {
    scope.build(|b| match scope.checked.get() {
        true => {
            b.assert_naming(valid, cause, bounds.filter(|_| scope.device.traps));
            valid
        }
        false => b.constant(true),
    })
}

/// Whether the `usize` `index` is below `len`.
pub(crate) fn is_below(index: Value, len: Value, scope: &Scope) -> Value {
    let len = scope.usize_of(len);
    scope.build(|b| b.compare(CompareOp::Lt, index, len))
}

pub(crate) fn check_index(index: Value, len: Value, scope: &Scope) -> Value {
    check_index_by(is_below(index, len, scope), index, len, scope)
}

/// [`check_index`], where the caller has worked out whether the index is `valid`.
pub(crate) fn check_index_by(valid: Value, index: Value, len: Value, scope: &Scope) -> Value {
    check_naming(valid, "index out of range", Some([index, len]), scope)
}

impl RawSlice {
    /// `len` items of `memory`, after `skipped` of them.
    pub(crate) fn new(
        memory: MemoryId,
        item: Footprint,
        skipped: Value,
        len: Value,
        scope: &Scope,
    ) -> Self {
        let (scalars, start) = (item.storage().1 as u32, Cell::Value(scope.index_constant(0)));
        let (width, stride) =
            if item.lanes.is_some() { (scalars, None) } else { (1, Some(scalars)) };
        let chosen = Cell::Value(scope.build(|b| b.constant(memory.0)));
        scope.build(|b| b.kernel[memory].holds_records = stride.is_some());
        let whole = Self {
            memory,
            chosen,
            width,
            offset: start,
            len: Cell::Value(len),
            stride,
            padding: item.padding,
            enclosure: None,
        };
        Self { offset: Cell::Value(whole.position(skipped, scope)), ..whole }
    }

    /// The array of `len` items that is at `address` in a record.
    pub(crate) fn in_record(address: Address, item: Footprint, len: usize, scope: &Scope) -> Self {
        let Address { memory, chosen, index: offset, valid, .. } = address;
        let stride = item.size / scope.build(|b| b.kernel[memory].elem.size());
        let len = Cell::Value(scope.index_constant(len));
        Self {
            memory,
            chosen,
            width: 1,
            offset,
            len,
            stride: Some(stride as u32),
            padding: item.padding,
            enclosure: Some(valid),
        }
    }

    /// The offset and the length.
    pub(crate) fn bounds(self, scope: &Scope) -> (Value, Value) {
        scope.build(|b| (self.offset.get(b), self.len.get(b)))
    }

    /// Where the item at `index` starts, if that is in range.
    pub(crate) fn position(self, index: Value, scope: &Scope) -> Value {
        let stride = self.stride.map(|stride| scope.index_constant(stride as usize));
        scope.build(|b| {
            let index = b.cast(index, scope.index);
            let distance = stride.map_or(index, |stride| b.binary(BinaryOp::Mul, index, stride));
            let offset = self.offset.get(b);
            b.binary(BinaryOp::Add, offset, distance)
        })
    }

    /// Whether what is `valid` in the slice is so in its memory.
    fn enclosed(self, valid: Value, scope: &Scope) -> Value {
        self.enclosure.map_or(valid, |enclosure| {
            scope.build(|b| {
                let enclosure = enclosure.get(b);
                b.binary(BinaryOp::And, enclosure, valid)
            })
        })
    }

    fn parts(self, index: Value, valid: Value, scope: &Scope) -> Parts<'_> {
        let valid = self.enclosed(valid, scope);
        let (index, valid) = (Cell::Value(self.position(index, scope)), Cell::Value(valid));
        let Self { memory, chosen, width, .. } = self;
        let item = Address { memory, chosen, width, index, valid, packed: None, padding: 0 };
        Parts::of_item(item, self.stride.is_some(), self.padding, scope)
    }

    /// An item that is known to exist. It is `None` only if declaring the memory was an error.
    pub(crate) fn valid_item<T: CubeType>(
        self,
        index: Value,
        scope: &Scope,
    ) -> Option<T::ExpandType> {
        let valid = scope.build(|b| b.constant(true));
        Expanded::assemble(&mut self.parts(index, valid, scope))
    }

    /// A range that is not valid is empty, so that nothing can be reached through it.
    fn part(self, offset: Value, len: Value, valid: Value, scope: &Scope) -> Self {
        let zero = scope.index_constant(0);
        let len = Cell::Value(scope.build(|b| b.select(valid, len, zero)));
        Self { offset: Cell::Value(offset), len, ..self }
    }

    fn range(
        self,
        start: Option<Value>,
        end: Option<Value>,
        inclusive: bool,
        scope: &Scope,
    ) -> Self {
        let len = scope.usize_of(self.bounds(scope).1);
        let (start, end) = (start.unwrap_or(scope.usize_constant(0)), end.unwrap_or(len));
        let offset = self.position(start, scope);
        let (count, within, valid) = scope.build(|b| {
            let within = b.compare(if inclusive { CompareOp::Lt } else { CompareOp::Le }, end, len);
            let past = b.int(USIZE, inclusive);
            let end = b.binary(BinaryOp::Add, end, past);
            let ordered = b.compare(CompareOp::Le, start, end);
            let valid = b.binary(BinaryOp::And, within, ordered);
            let count = b.binary(BinaryOp::Sub, end, start);
            (b.cast(count, scope.index), within, valid)
        });
        // The end is at fault if it is past the length, and otherwise the start is.
        let culprit = scope.build(|b| b.select(within, start, end));
        let valid =
            check_naming(valid, "range out of bounds, or reversed", Some([culprit, len]), scope);
        self.part(offset, count, valid, scope)
    }

    /// The same scalars, in items of `width`.
    pub(crate) fn regroup(self, width: usize, scope: &Scope) -> Self {
        if self.stride.is_some() {
            scope.error("a part of a struct or of a nested array cannot be vectors or a tile");
        }
        if width == self.width as usize {
            return self;
        }
        let (offset, len) = self.bounds(scope);
        let [old, new, zero] = [self.width as usize, width, 0].map(|n| scope.index_constant(n));
        let (offset, len, aligned) = scope.build(|b| {
            let [offset, len] = [offset, len].map(|items| b.binary(BinaryOp::Mul, items, old));
            let rest = b.binary(BinaryOp::Rem, offset, new);
            let [offset, len] = [offset, len].map(|scalars| b.binary(BinaryOp::Div, scalars, new));
            (offset, len, b.compare(CompareOp::Eq, rest, zero))
        });
        let valid =
            check(aligned, "a slice does not start at a multiple of its vector width", scope);
        Self { width: width as u32, ..self.part(offset, len, valid, scope) }
    }
}

impl<T> SliceExpand<T> {
    pub(crate) fn from_raw(raw: RawSlice) -> Self {
        Self(raw, PhantomData)
    }

    pub(crate) fn raw(&self) -> RawSlice {
        self.0
    }
}

impl<T: CubeType> SliceExpand<T> {
    /// Declares memory for `len` items, in the space that `space` makes of a number of scalars.
    pub(crate) fn declare(space: fn(u32) -> Space, len: usize, scope: &Scope) -> Self {
        const MAX_SCALARS: usize = 1 << 24;
        let item = T::ExpandType::footprint(&scope.chosen).unwrap_or_else(|| {
            let name = std::any::type_name::<T>();
            scope.error(format_args!("an array cannot hold a `{name}`: use a `Sequence`"));
            Footprint::of::<u32>(&[])
        });
        let (elem, width) = item.storage();
        let scalars = len.saturating_mul(width).max(width).max(1);
        if scalars > MAX_SCALARS {
            scope.error(format_args!("an array of {len} items has over {MAX_SCALARS} scalars"));
        }
        let memory = scope.build(|b| b.kernel.new_memory(space(scalars as u32), elem));
        let [start, len] = [0, len].map(|items| scope.index_constant(items));
        Self::from_raw(RawSlice::new(memory, item, start, len, scope))
    }

    /// A unit's array of `items`.
    pub(crate) fn listing(
        items: impl ExactSizeIterator<Item = T::ExpandType>,
        scope: &Scope,
    ) -> Self {
        let array = Self::declare(Space::Local, items.len(), scope);
        for (at, item) in items.enumerate() {
            array.store(scope.index_constant(at), &item, scope);
        }
        array
    }

    /// Replaces an item that is known to exist.
    pub(crate) fn store(&self, index: Value, item: &T::ExpandType, scope: &Scope) {
        if let Some(place) = self.0.valid_item::<T>(index, scope) {
            Action::Assign.on(&place, item, scope);
        }
    }

    /// `self.iter()`, or `self.iter_mut()`.
    pub fn __iter<'a, const MUT: bool>(
        &self,
        scope: &Scope,
    ) -> Iter<Ref<'a, [T], MUT>, Ref<'a, T, MUT>> {
        let (slice, count) = (Ref::<[T], MUT>::to(self, scope), self.0.bounds(scope).1);
        Iter::indexed(
            slice,
            count,
            |slice, at, scope| slice.raw().valid_item::<T>(at, scope).map(Ref::new),
            scope,
        )
    }

    /// The `len` items from `start`, which are known to exist.
    pub(crate) fn valid_part(&self, start: Value, len: Value, scope: &Scope) -> Self {
        let (offset, len) =
            (self.0.position(start, scope), scope.build(|b| b.cast(len, scope.index)));
        Self::from_raw(RawSlice { offset: Cell::Value(offset), len: Cell::Value(len), ..self.0 })
    }

    /// The `len` items from `start`, none of which can be reached unless they are `valid`.
    pub(crate) fn guarded_part(
        &self,
        start: Value,
        len: usize,
        valid: Value,
        scope: &Scope,
    ) -> Self {
        let (offset, len) = (self.0.position(start, scope), scope.index_constant(len));
        let enclosure = Some(Cell::Value(self.0.enclosed(valid, scope)));
        Self::from_raw(RawSlice { enclosure, ..self.0.part(offset, len, valid, scope) })
    }

    /// `self.len()`.
    pub fn __len(&self, scope: &Scope) -> Expand<usize> {
        Expand::new([scope.usize_of(self.0.bounds(scope).1)])
    }

    /// `self[start..end]`.
    pub fn __range(
        &self,
        start: Option<Runtime<usize>>,
        end: Option<Runtime<usize>>,
        inclusive: bool,
        scope: &Scope,
    ) -> Self {
        let [start, end] = [start, end].map(|bound| Some(bound?.0.value(scope)));
        Self::from_raw(self.0.range(start, end, inclusive, scope))
    }
}

/// A position in a slice, or a range of it.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot index a slice by this",
    label = "it takes a `usize`, or a range of them, which must be written here if it has an open end"
)]
pub trait SliceKey {
    /// Whichever it finds of an item and a slice.
    type Found<Item, Slice>;

    /// Looks it up.
    fn find<T: CubeType>(
        self,
        items: &SliceExpand<T>,
        scope: &Scope,
    ) -> Option<Found<Self, T, T::ExpandType>>;
}

type Found<K, T, Item> = <K as SliceKey>::Found<Item, SliceExpand<T>>;

#[diagnostic::do_not_recommend]
impl<P: Pass<usize>> SliceKey for P {
    type Found<Item, Slice> = Item;

    fn find<T: CubeType>(self, items: &SliceExpand<T>, scope: &Scope) -> Option<T::ExpandType> {
        let index = self.pass(scope).value(scope);
        let valid = check_index(index, items.0.bounds(scope).1, scope);
        Expanded::assemble(&mut items.0.parts(index, valid, scope))
    }
}

macro_rules! range_keys {
    ($($range:ty => $source:ty, $inclusive:expr;)*) => {$(
        impl SliceKey for $range {
            type Found<Item, Slice> = Slice;

            fn find<T: CubeType>(self, items: &SliceExpand<T>, scope: &Scope) -> Option<SliceExpand<T>> {
                let RangeExpand { start, end } = Pass::<$source>::pass(self, scope);
                Some(items.__range(Some(Runtime(start)), Some(Runtime(end)), $inclusive, scope))
            }
        }
    )*};
}

range_keys! {
    RangeExpand<usize, false> => Range<usize>, false;
    RangeExpand<usize, true> => RangeInclusive<usize>, true;
    Range<usize> => Range<usize>, false;
    RangeInclusive<usize> => RangeInclusive<usize>, true;
}

/// Indexes a slice of any item.
pub trait IndexAny<T: CubeType> {
    /// `self[key]`.
    fn __index<K: SliceKey>(&self, key: K, scope: &Scope) -> Option<Found<K, T, T::ExpandType>>;
}

impl<T: CubeType> IndexAny<T> for SliceExpand<T> {
    fn __index<K: SliceKey>(&self, key: K, scope: &Scope) -> Option<Found<K, T, T::ExpandType>> {
        key.find(self, scope)
    }
}

impl<T: CubePrimitive> SliceExpand<T> {
    /// [`IndexAny::__index`], which rustc picks while `T` is still being inferred, as after `Array::new`.
    pub fn __index<K: SliceKey>(&self, key: K, scope: &Scope) -> Option<Found<K, T, Expand<T>>> {
        key.find(self, scope)
    }

    /// `self[index]`, which is also out of range unless `valid`.
    pub(crate) fn index_if(
        &self,
        index: Expand<usize>,
        valid: Expand<bool>,
        scope: &Scope,
    ) -> Expand<T> {
        let (index, valid, len) = (index.value(scope), valid.value(scope), self.0.bounds(scope).1);
        if scope.device.traps {
            // The index and the length say nothing of this fault.
            check(valid, "index out of range", scope);
        }
        let within = is_below(index, len, scope);
        let valid = scope.build(|b| b.binary(BinaryOp::And, valid, within));
        self.0.parts(index, check_index_by(valid, index, len, scope), scope).primitive()
    }
}

/// Makes a container, whose expanded form derefs to a slice's, pass for a slice and be iterable.
macro_rules! slice_like {
    ([$($generics:tt)*] $container:ty) => {
        impl<$($generics)*> $crate::trace::Coerce<[T]> for $container {
            fn coerce(target: Self::ExpandType, _: &Scope) -> SliceExpand<T> {
                SliceExpand::from_raw(target.raw())
            }
        }

        slice_like!(@iterate [$($generics)*] $container);
    };
    (@iterate [$($generics:tt)*] $container:ty) => {
        impl<'a, const MUT: bool, $($generics)*> $crate::trace::Iterable for $crate::trace::Ref<'a, $container, MUT>
        where
            T: 'a,
        {
            type State = $crate::trace::Ref<'a, [T], MUT>;
            type Item = $crate::trace::Ref<'a, T, MUT>;

            fn items(self, scope: &Scope) -> $crate::trace::Iter<Self::State, Self::Item> {
                self.__iter(scope)
            }
        }
    };
}
pub(crate) use slice_like;

slice_like!(@iterate [T: CubeType] [T]);

/// Reads a slice's scalars in vectors of another width. The slice must start at a multiple of that
/// width, and scalars at its end that do not fill a vector are left out.
#[cube]
pub trait VectorSlice<T: CubePrimitive>: CubeType<ExpandType = SliceExpand<T>> {
    /// The slice as vectors of width `N`.
    fn with_vector_size<N: Size>(&self) -> &[Vector<T::Scalar, N>] {
        intrinsic!(|scope| regrouped::<Vector<T::Scalar, N>>(self.raw(), scope))
    }

    /// The slice as vectors of width `N`, to write to.
    fn with_vector_size_mut<N: Size>(&mut self) -> &mut [Vector<T::Scalar, N>] {
        intrinsic!(|scope| regrouped::<Vector<T::Scalar, N>>(self.raw(), scope))
    }

    /// The slice as scalars.
    fn as_scalars(&self) -> &[T::Scalar] {
        intrinsic!(|scope| regrouped::<T::Scalar>(self.raw(), scope))
    }

    /// The slice as scalars, to write to.
    fn as_scalars_mut(&mut self) -> &mut [T::Scalar] {
        intrinsic!(|scope| regrouped::<T::Scalar>(self.raw(), scope))
    }
}

impl<T: CubePrimitive> VectorSlice<T> for [T] {}

fn regrouped<'a, T: CubePrimitive>(slice: RawSlice, scope: &Scope) -> Ref<'a, [T], true> {
    Ref::new(SliceExpand::from_raw(slice.regroup(T::width(), scope)))
}
