//! Slices, and the bounds checks of every container.

use crate::intrinsic;
use crate::prelude::*;
use crate::primitive::sealed::Lanes as _;
use crate::trace::{Address, Cell, Expand, Pass, Ref, Runtime, Scope, Traced, Walk};
use cubecl_ir::{BinaryOp, CompareOp, MemoryId, Space, Value};
use std::marker::PhantomData;

/// What a slice can hold: a scalar, a vector or an atomic.
#[diagnostic::on_unimplemented(
    message = "a kernel's slices and arrays cannot hold a `{Self}`",
    note = "they hold numbers, vectors and atomics; a `Sequence` holds anything"
)]
pub trait SliceItem: CubeType + Sized {
    /// What is in memory.
    #[doc(hidden)]
    type Primitive: CubePrimitive;
    /// Whether a shared reference can write to it.
    #[doc(hidden)]
    const ATOMIC: bool;

    /// The item at `address`.
    #[doc(hidden)]
    fn at(address: Address) -> Self::ExpandType;
}

/// A range of a memory, counted in items.
#[derive(Clone, Copy)]
pub(crate) struct RawSlice {
    pub memory: MemoryId,
    /// Scalars in an item.
    pub width: u32,
    pub offset: Cell,
    pub len: Cell,
}

/// The expanded form of `[T]`.
pub struct SliceExpand<T>(RawSlice, PhantomData<T>);

crate::expands_to!([T: SliceItem] [T] => SliceExpand<T>);

impl<T> Traced for SliceExpand<T> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        let (slice, other) = (self.0, other.0);
        Self::from_raw(RawSlice {
            memory: walk.memory(slice.memory, other.memory),
            width: slice.width,
            offset: walk.pointer(slice.offset, other.offset),
            len: walk.pointer(slice.len, other.len),
        })
    }
}

/// Faults unless `valid`, in a checked kernel, and returns what to guard accesses by.
pub(crate) fn check(valid: Value, cause: &'static str, scope: &Scope) -> Value {
    scope.build(|b| match scope.checked.get() {
        true => {
            b.assert(valid, cause);
            valid
        }
        false => b.constant(true),
    })
}

pub(crate) fn check_index(index: Value, len: Value, scope: &Scope) -> Value {
    check(scope.build(|b| b.compare(CompareOp::Lt, index, len)), "index out of range", scope)
}

impl RawSlice {
    pub fn new(memory: MemoryId, width: usize, offset: Value, len: Value) -> Self {
        Self { memory, width: width as u32, offset: Cell::Value(offset), len: Cell::Value(len) }
    }

    /// The offset and the length.
    pub fn bounds(self, scope: &Scope) -> (Value, Value) {
        scope.build(|b| (self.offset.get(b), self.len.get(b)))
    }

    pub fn address(self, index: Value, valid: Value, scope: &Scope) -> Address {
        let offset = self.bounds(scope).0;
        let index = Cell::Value(scope.build(|b| b.binary(BinaryOp::Add, offset, index)));
        Address { memory: self.memory, width: self.width, index, valid: Cell::Value(valid) }
    }

    /// The address of an item that is known to exist.
    pub fn valid_address(self, index: Value, scope: &Scope) -> Address {
        let (index, valid) = scope.build(|b| (b.cast(index, scope.index), b.constant(true)));
        self.address(index, valid, scope)
    }

    fn checked_address(self, index: Value, scope: &Scope) -> Address {
        self.address(index, check_index(index, self.bounds(scope).1, scope), scope)
    }

    /// A range that is not valid is empty, so that nothing can be reached through it.
    fn part(self, width: usize, offset: Value, len: Value, valid: Value, scope: &Scope) -> Self {
        let zero = scope.index_constant(0);
        Self::new(self.memory, width, offset, scope.build(|b| b.select(valid, len, zero)))
    }

    fn range(
        self,
        start: Option<Value>,
        end: Option<Value>,
        inclusive: bool,
        scope: &Scope,
    ) -> Self {
        let (offset, len) = self.bounds(scope);
        let (start, end) = (start.unwrap_or(scope.index_constant(0)), end.unwrap_or(len));
        let (offset, len, valid) = scope.build(|b| {
            let within = b.compare(if inclusive { CompareOp::Lt } else { CompareOp::Le }, end, len);
            let past = b.int(scope.index, inclusive);
            let end = b.binary(BinaryOp::Add, end, past);
            let ordered = b.compare(CompareOp::Le, start, end);
            let valid = b.binary(BinaryOp::And, within, ordered);
            (b.binary(BinaryOp::Add, offset, start), b.binary(BinaryOp::Sub, end, start), valid)
        });
        let valid = check(valid, "range out of bounds", scope);
        self.part(self.width as usize, offset, len, valid, scope)
    }

    /// The same scalars, in items of `width`.
    pub fn regroup(self, width: usize, scope: &Scope) -> Self {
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
        self.part(width, offset, len, valid, scope)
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

impl<T: SliceItem> SliceExpand<T> {
    /// Declares memory for `len` items, in the space that `space` makes of a number of scalars.
    pub(crate) fn declare(space: fn(u32) -> Space, len: usize, scope: &Scope) -> Self {
        const MAX_SCALARS: usize = 1 << 24;
        let (width, elem) = (T::Primitive::width(), scope.elem::<T::Primitive>());
        let scalars = len.max(1).saturating_mul(width);
        if scalars > MAX_SCALARS {
            scope.error(format_args!("an array of {len} items has over {MAX_SCALARS} scalars"));
        }
        let memory = scope.build(|b| b.kernel.new_memory(space(scalars as u32), elem));
        Self::from_raw(RawSlice::new(
            memory,
            width,
            scope.index_constant(0),
            scope.index_constant(len),
        ))
    }

    /// `self.iter()`, or `self.iter_mut()`.
    pub fn __iter<'a, const MUT: bool>(&self, scope: &Scope) -> Ref<'a, [T], MUT> {
        Ref::to(self, scope)
    }

    /// `self.len()`.
    pub fn __len(&self, scope: &Scope) -> Expand<usize> {
        Expand::new([self.0.bounds(scope).1])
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

/// Indexes a slice of any item.
pub trait IndexAny<T: SliceItem> {
    /// `self[index]`.
    fn __index(&self, index: impl Pass<usize>, scope: &Scope) -> Option<T::ExpandType>;
}

impl<T: SliceItem> IndexAny<T> for SliceExpand<T> {
    fn __index(&self, index: impl Pass<usize>, scope: &Scope) -> Option<T::ExpandType> {
        Some(T::at(self.0.checked_address(index.pass(scope).value(scope), scope)))
    }
}

impl<T: CubePrimitive> SliceExpand<T> {
    /// [`IndexAny::__index`], in a type from which rustc can infer that of `[0.0; 4]`.
    pub fn __index(&self, index: impl Pass<usize>, scope: &Scope) -> Option<Expand<T>> {
        IndexAny::__index(self, index, scope)
    }

    /// `self[index]`, which is also out of range unless `valid`.
    pub fn index_if(&self, index: Expand<usize>, valid: Expand<bool>, scope: &Scope) -> Expand<T> {
        let (index, valid, len) = (index.value(scope), valid.value(scope), self.0.bounds(scope).1);
        let valid = scope.build(|b| {
            let within = b.compare(CompareOp::Lt, index, len);
            b.binary(BinaryOp::And, valid, within)
        });
        T::at(self.0.address(index, check(valid, "index out of range", scope), scope))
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
        impl<'a, const MUT: bool, $($generics)*> $crate::trace::Iterate for Ref<'a, $container, MUT> {
            type Item = Ref<'a, T, MUT>;

            fn count(&self, scope: &Scope) -> Value {
                self.raw().bounds(scope).1
            }

            fn nth(&self, position: Value, scope: &Scope) -> Option<Self::Item> {
                Some(Ref::new(T::at(self.raw().valid_address(position, scope))))
            }
        }
    };
}
pub(crate) use slice_like;

slice_like!(@iterate [T: SliceItem] [T]);

/// The twins of a slice's own methods.
#[cube(__twins_only)]
pub trait SliceTwins<T: SliceItem>: CubeType<ExpandType = SliceExpand<T>> {
    fn len(&self) -> usize {
        intrinsic!(|scope| self.__len(scope))
    }

    fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T: SliceItem> SliceTwins<T> for [T] {}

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
