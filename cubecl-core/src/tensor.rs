//! A kernel's view of a tensor argument.

use crate::launch::{BufferKey, KernelLauncher, LaunchArg};
use crate::prelude::*;
use crate::slice::{SliceExpand, SliceItem, check_index, slice_like};
use crate::trace::{Expand, Ref, Scope, Traced, Walk, kernel_only};
use crate::{intrinsic, recipes};
use cubecl_ir::Value;
use cubecl_runtime::Binding;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

/// A buffer with a shape and strides, taken by reference. It dereferences to the buffer's slice.
///
/// The shape and strides count scalars, even when `T` is a vector.
pub struct Tensor<T>(PhantomData<T>);

#[cube]
impl<T: SliceItem> Tensor<T> {
    /// The number of axes.
    pub fn rank(&self) -> comptime_type!(usize) {
        intrinsic!(|_| self.shape.len())
    }

    /// The length of an axis.
    pub fn shape(&self, axis: usize) -> usize {
        intrinsic!(|scope| of_axis(&self.shape, axis, scope))
    }

    /// The product of the axes' lengths. The slice's `len` measures memory instead: it counts vectors
    /// and gaps, and no broadcast.
    #[doc(alias = "numel")]
    pub fn element_count(&self) -> usize {
        let mut count = 1;
        #[unroll]
        for axis in 0..self.rank() {
            count *= self.shape(axis);
        }
        count
    }

    /// The scalars from one position on an axis to the next.
    pub fn stride(&self, axis: usize) -> usize {
        intrinsic!(|scope| of_axis(&self.strides, axis, scope))
    }
}

fn of_axis(values: &[Value], axis: Expand<usize>, scope: &Scope) -> Expand<usize> {
    let (axis, zero) = (axis.value(scope), [scope.usize_constant(0)]);
    check_index(axis, scope.index_constant(values.len()), scope);
    let values = if values.is_empty() { &zero } else { values };
    Expand::new([scope.build(|b| recipes::pick(b, values, axis))])
}

impl<T> Deref for Tensor<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        kernel_only()
    }
}

impl<T> DerefMut for Tensor<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        kernel_only()
    }
}

/// The expanded form of a [`Tensor`].
pub struct TensorExpand<T> {
    pub(crate) items: SliceExpand<T>,
    pub(crate) shape: Vec<Value>,
    pub(crate) strides: Vec<Value>,
}

crate::expands_to!([T: SliceItem] Tensor<T> => TensorExpand<T>);
slice_like!([T: SliceItem] Tensor<T>);

impl<T> Deref for TensorExpand<T> {
    type Target = SliceExpand<T>;

    fn deref(&self) -> &SliceExpand<T> {
        &self.items
    }
}

impl<T> Traced for TensorExpand<T> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        let items = walk.pinned(&self.items, &other.items);
        Self { items, shape: self.shape.clone(), strides: self.strides.clone() }
    }
}

/// What a kernel is specialised on, of a tensor.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TensorKey {
    buffer: BufferKey,
    rank: usize,
}

impl TensorKey {
    /// Adds a tensor of `T` to a launch, with the length and stride of each axis.
    pub fn register<'a, T: SliceItem>(
        binding: Binding<'a>,
        mutable: bool,
        axes: impl ExactSizeIterator<Item = (usize, usize)>,
        launcher: &mut KernelLauncher<'a>,
    ) -> Self {
        let buffer = BufferKey::register::<T>(binding, mutable, launcher);
        let rank = axes.len();
        axes.flat_map(|(len, stride)| [len, stride]).for_each(|n| launcher.push_scalar(n));
        Self { buffer, rank }
    }

    fn define<T: SliceItem>(&self, writable: bool, scope: &Scope) -> TensorExpand<T> {
        let items = self.buffer.define(writable, scope);
        let next = || usize::define(&(), scope).value(scope);
        let (shape, strides) = (0..self.rank).map(|_| (next(), next())).unzip();
        TensorExpand { items, shape, strides }
    }
}

impl<T: SliceItem> LaunchArg for &Tensor<T> {
    type Key = TensorKey;

    fn define(key: &TensorKey, scope: &Scope) -> Self::ExpandType {
        Ref::new(key.define(false, scope))
    }
}

impl<T: SliceItem> LaunchArg for &mut Tensor<T> {
    type Key = TensorKey;

    fn define(key: &TensorKey, scope: &Scope) -> Self::ExpandType {
        Ref::new(key.define(true, scope))
    }
}
