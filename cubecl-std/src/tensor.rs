//! A buffer with a shape and strides.

use cubecl_core::Error;
use cubecl_core::prelude::__cube::{Binding, BufferKey, KernelLauncher, SliceItem, TensorKey};
use cubecl_core::prelude::*;
use std::sync::Arc;

/// A tensor on a device. Its strides count elements.
///
/// A clone or a transpose shares the buffer, and so sees what a kernel writes to the original. A
/// launch that writes to one while using another is refused.
#[derive(Clone, Debug)]
pub struct TensorHandle<T: Element> {
    buffer: Arc<Buffer<T>>,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

fn element_count(shape: &[usize]) -> Result<usize, Error> {
    // An empty axis does not excuse the others, whose product the strides hold.
    let full = shape.iter().try_fold(1usize, |count, &len| count.checked_mul(len.max(1)));
    let too_many = || Error::InvalidArgument(format!("the shape {shape:?} has too many elements"));
    full.map(|_| shape.iter().product()).ok_or_else(too_many)
}

impl<T: Element> TensorHandle<T> {
    /// A new row-major tensor that holds a copy of `data`.
    pub fn upload(client: &Client, data: &[T], shape: &[usize]) -> Result<Self, Error> {
        Self::row_major(shape, |count| match count == data.len() {
            true => client.upload(data),
            false => Err(Error::InvalidArgument(format!(
                "the shape {shape:?} has {count} elements, and the data has {}",
                data.len()
            ))),
        })
    }

    /// A new row-major tensor of zeros.
    pub fn zeros(client: &Client, shape: &[usize]) -> Result<Self, Error> {
        Self::row_major(shape, |count| client.zeros(count))
    }

    /// A row-major tensor over the buffer that `allocate` makes for its number of elements.
    #[doc(hidden)]
    pub fn row_major(
        shape: &[usize],
        allocate: impl FnOnce(usize) -> Result<Buffer<T>, Error>,
    ) -> Result<Self, Error> {
        let buffer = allocate(element_count(shape)?)?;
        let strides: Vec<_> =
            (1..=shape.len()).map(|next| shape[next..].iter().product()).collect();
        Self::from_buffer(buffer, shape, &strides)
    }

    /// A tensor over `buffer`, in which every element must lie.
    pub fn from_buffer(
        buffer: Buffer<T>,
        shape: &[usize],
        strides: &[usize],
    ) -> Result<Self, Error> {
        let invalid = |problem| {
            let message = format!("the shape {shape:?} and the strides {strides:?} {problem}");
            Err(Error::InvalidArgument(message))
        };
        if shape.len() != strides.len() {
            return invalid("differ in rank".into());
        }
        if element_count(shape)? > 0 {
            let reach = |last: usize, (len, stride): (&usize, &usize)| {
                last.saturating_add((len - 1).saturating_mul(*stride))
            };
            let last = shape.iter().zip(strides).fold(0, reach);
            if last >= buffer.len() {
                return invalid(format!("reach element {last} of a buffer of {}", buffer.len()));
            }
        }
        Ok(Self { buffer: Arc::new(buffer), shape: shape.into(), strides: strides.into() })
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements from one position on each axis to the next.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// The buffer that holds the elements.
    pub fn buffer(&self) -> &Buffer<T> {
        &self.buffer
    }

    /// The same elements with two axes exchanged. Nothing is copied.
    pub fn transpose(&self, first: usize, second: usize) -> Result<Self, Error> {
        if first.max(second) >= self.shape.len() {
            let message = format!("the shape {:?} has no axis {}", self.shape, first.max(second));
            return Err(Error::InvalidArgument(message));
        }
        let mut transposed = self.clone();
        transposed.shape.swap(first, second);
        transposed.strides.swap(first, second);
        Ok(transposed)
    }

    /// Waits for the work queued so far, and returns the elements in row-major order.
    pub fn read(&self, client: &Client) -> Result<Vec<T>, Error> {
        self.gather(client.read(&self.buffer)?)
    }

    /// [`read`](Self::read) without blocking.
    pub fn read_async(
        &self,
        client: &Client,
    ) -> impl Future<Output = Result<Vec<T>, Error>> + Send + use<T> {
        let (tensor, stored) = (self.clone(), client.read_async(&self.buffer));
        async move { tensor.gather(stored.await?) }
    }

    fn gather(&self, mut stored: Vec<T>) -> Result<Vec<T>, Error> {
        let count = self.shape.iter().product();
        let axes = || self.shape.iter().zip(&self.strides).rev().filter(|(len, _)| **len > 1);
        let next_stride = |inner, (len, &stride)| (stride == inner).then(|| inner * len);
        if count == 0 || axes().try_fold(1, next_stride).is_some() {
            stored.truncate(count);
            return Ok(stored);
        }
        let position = |index: usize| {
            let step =
                |(rest, position), (len, stride)| (rest / len, position + rest % len * stride);
            axes().fold((index, 0), step).1
        };
        // Broadcasting can make the tensor far larger than its buffer.
        let (mut elements, bytes) = (Vec::new(), count.saturating_mul(size_of::<T>()) as u64);
        elements.try_reserve_exact(count).map_err(|_| Error::OutOfMemory { bytes })?;
        elements.extend((0..count).map(|index| stored[position(index)]));
        Ok(elements)
    }

    #[doc(hidden)]
    pub fn raw(&self) -> RawTensor<'_> {
        let axes = self.shape.iter().copied().zip(self.strides.iter().copied()).collect();
        RawTensor { binding: self.buffer.binding(), axes }
    }
}

/// A tensor without its Rust type, for kernels whose types the launch decides.
#[derive(Clone, Debug)]
pub struct RawTensor<'a> {
    /// The buffer.
    pub binding: Binding<'a>,
    /// Each axis's length and stride.
    pub axes: smallvec::SmallVec<[(usize, usize); 6]>,
}

impl RawTensor<'_> {
    /// Fails a launch that would write to this tensor, if it may overlap itself.
    pub(crate) fn refuse_overlap(&self, launcher: &mut KernelLauncher<'_>) {
        if self.may_overlap() {
            let (shape, strides): (Vec<_>, Vec<_>) = self.axes.iter().copied().unzip();
            launcher.error(format_args!(
                "a tensor that is written may overlap itself: shape {shape:?}, strides {strides:?}"
            ));
        }
    }

    /// Whether two positions may be one element: some stride lies within the smaller ones' reach.
    pub fn may_overlap(&self) -> bool {
        let mut axes = self.axes.clone();
        axes.retain(|(len, _)| *len != 1);
        axes.sort_by_key(|&(_, stride)| stride);
        let clear = |reach, &(len, stride): &(usize, usize)| {
            (stride > reach).then(|| (len - 1).saturating_mul(stride).saturating_add(reach))
        };
        axes.iter().all(|&(len, _)| len > 0) && axes.iter().try_fold(0, clear).is_none()
    }
}

impl<T: SliceItem> Argument<&Tensor<T>> for RawTensor<'_> {
    fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> TensorKey
    where
        Self: 'a,
    {
        TensorKey::register::<T>(self.binding, self.axes.into_iter(), launcher)
    }
}

impl<T: SliceItem> Argument<&mut Tensor<T>> for RawTensor<'_> {
    fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> TensorKey
    where
        Self: 'a,
    {
        self.refuse_overlap(launcher);
        TensorKey::register::<T>(self.binding, self.axes.into_iter(), launcher)
    }
}

macro_rules! arguments {
    ($($handle:ty: $tensor:ty, $slice:ty;)*) => {$(
        impl<T: SliceItem<Primitive: CubePrimitive<Scalar = E>>, E: Element> Argument<$tensor> for $handle {
            fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> TensorKey
            where
                Self: 'a,
            {
                Argument::<$tensor>::register(TensorHandle::raw(self), launcher)
            }
        }

        impl<T: SliceItem<Primitive: CubePrimitive<Scalar = E>>, E: Element> Argument<$slice> for $handle {
            fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> BufferKey
            where
                Self: 'a,
            {
                BufferKey::register::<T>(self.buffer.binding(), launcher)
            }
        }
    )*};
}

arguments! {
    &TensorHandle<E>: &Tensor<T>, &[T];
    &mut TensorHandle<E>: &mut Tensor<T>, &mut [T];
}
