//! A tensor as the argument for a kernel's `Tensor` or slice.

use super::TensorHandle;
use super::axes::{self, Axes, PerAxis};
use crate::__cube::{BufferKey, KernelLauncher, SliceItem};
use crate::Binding;
use crate::prelude::*;
use crate::tensor::TensorKey;
use crate::view::BufferDescription;

/// A tensor whose type is a value. It is the argument for a `Tensor` or a view whose element type the
/// launch chooses, and comes from [`TensorHandle::raw`] or from any [`Binding`].
#[derive(Clone, Debug)]
pub struct RawTensor<'a> {
    /// The buffer, from the tensor's first element, which need not be aligned for vectors.
    pub binding: Binding<'a>,
    /// Each axis's length and stride.
    pub axes: Axes,
}

impl RawTensor<'_> {
    /// Fails a launch that would write to this tensor, if it is only borrowed or may overlap itself.
    pub(crate) fn require_writable(&self, launcher: &mut KernelLauncher<'_>) {
        launcher.require_writable(self.binding);
        if self.may_overlap() {
            let (shape, strides): (Vec<_>, Vec<_>) = self.axes.iter().copied().unzip();
            launcher.error(format_args!(
                "a tensor that is written may overlap itself: shape {shape:?}, strides {strides:?}"
            ));
        }
    }

    /// Fails a launch that would take this tensor as `what`, which knows no strides, if it has gaps
    /// or another order.
    pub(crate) fn refuse_strides(&self, what: &str, launcher: &mut KernelLauncher<'_>) {
        if !matches!(axes::runs(&self.axes)[..], [(_, 1)]) {
            let (shape, strides): (Vec<_>, Vec<_>) = self.axes.iter().copied().unzip();
            launcher.error(format_args!(
                "the tensor of shape {shape:?} and strides {strides:?} is not contiguous, and {what} \
                 ignores strides: take it as a `View` or a `Tensor`, copy it with `into_contiguous`, \
                 or pass its `storage()` for the memory as it lies"
            ));
        }
    }

    /// The length of each axis.
    pub fn shape(&self) -> PerAxis {
        self.axes.iter().map(|&(len, _)| len).collect()
    }

    /// The lengths and strides of the fewest axes that walk the elements of `axes` in order, innermost
    /// first. There is at least one, and a contiguous tensor has only `(count, 1)`.
    pub fn merge_axes(axes: &[(usize, usize)]) -> Axes {
        axes::runs(axes)
    }

    /// Whether two positions may be one element.
    pub fn may_overlap(&self) -> bool {
        axes::may_overlap(&self.axes)
    }

    /// The widest vectors, a power of two of at most `most`, that a linear view can have.
    pub(crate) fn max_vector_size(&self, most: usize) -> usize {
        let fits = |&width: &usize| {
            self.binding.offset.is_multiple_of(width)
                && BufferDescription::of(self, width).runs().is_ok()
        };
        (1..=most.ilog2()).rev().map(|log| 1 << log).find(fits).unwrap_or(1)
    }
}

impl<T: SliceItem> Argument<&Tensor<T>> for RawTensor<'_> {
    fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> TensorKey
    where
        Self: 'a,
    {
        TensorKey::register::<T>(self.binding, false, self.axes.into_iter(), launcher)
    }
}

impl<T: SliceItem> Argument<&mut Tensor<T>> for RawTensor<'_> {
    fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> TensorKey
    where
        Self: 'a,
    {
        self.require_writable(launcher);
        TensorKey::register::<T>(self.binding, true, self.axes.into_iter(), launcher)
    }
}

macro_rules! arguments {
    ($($handle:ty => $raw:ident: $tensor:ty, $slice:ty;)*) => {$(
        impl<T: SliceItem<Primitive: CubePrimitive<Scalar = E>>, E: Element> Argument<$tensor> for $handle {
            fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> TensorKey
            where
                Self: 'a,
            {
                Argument::<$tensor>::register(TensorHandle::$raw(self), launcher)
            }
        }

        impl<T: SliceItem<Primitive: CubePrimitive<Scalar = E>>, E: Element> Argument<$slice> for $handle {
            fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> BufferKey
            where
                Self: 'a,
            {
                let tensor = TensorHandle::$raw(self);
                tensor.refuse_strides("a slice", launcher);
                let len = axes::extent(&tensor.axes);
                let Binding { elem, offset, .. } = tensor.binding;
                let binding = tensor.binding.with(elem, offset, len);
                BufferKey::register::<T>(binding, binding.is_writable(), launcher)
            }
        }
    )*};
}

arguments! {
    &TensorHandle<E> => raw: &Tensor<T>, &[T];
    &mut TensorHandle<E> => raw_mut: &mut Tensor<T>, &mut [T];
}
