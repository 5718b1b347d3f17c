//! Typed device memory.

use crate::backend::{ALLOCATION_GRAIN, Opaque};
use crate::client::Device;
use crate::{Binding, Error, Storable};
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

/// Untyped device memory, released when dropped.
pub struct Allocation {
    pub(crate) device: Arc<Device>,
    pub(crate) memory: Opaque,
    pub(crate) bytes: u64,
}

impl Allocation {
    pub(crate) fn new(device: &Arc<Device>, len: usize, size: usize) -> Result<Self, Error> {
        let bytes = (len as u64).saturating_mul(size as u64).max(1);
        let padded = bytes.checked_next_multiple_of(ALLOCATION_GRAIN);
        let bytes = padded.ok_or(Error::OutOfMemory { bytes })?;
        let mut state = device.state();
        let memory = state.queue.allocate(bytes)?;
        state.held_bytes += bytes;
        state.peak_bytes = state.peak_bytes.max(state.held_bytes);
        Ok(Self { device: device.clone(), memory, bytes })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let memory = std::mem::replace(&mut self.memory, Box::new(()));
        let mut state = self.device.state();
        state.queue.free(memory);
        state.held_bytes -= self.bytes;
    }
}

/// An array of `T` on a device.
///
/// A kernel's `&[T]` takes a `&Buffer<T>` and its `&mut [T]` a `&mut Buffer<T>`. A buffer may be
/// dropped while launches still use it.
pub struct Buffer<T: Storable> {
    pub(crate) allocation: Allocation,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Storable> Buffer<T> {
    pub(crate) fn allocate(device: &Arc<Device>, len: usize) -> Result<Self, Error> {
        Ok(Self {
            allocation: Allocation::new(device, len, size_of::<T>())?,
            len,
            element: PhantomData,
        })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A part of the buffer, to pass to a kernel's `&[T]`.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<BufferSlice<'_, T>, Error> {
        Ok(BufferSlice(self.part(range)?, PhantomData))
    }

    /// A part of the buffer, to pass to a kernel's `&mut [T]`.
    pub fn slice_mut(
        &mut self,
        range: impl RangeBounds<usize>,
    ) -> Result<BufferSliceMut<'_, T>, Error> {
        Ok(BufferSliceMut(self.part(range)?, PhantomData))
    }

    #[doc(hidden)]
    pub fn binding(&self) -> Binding<'_> {
        self.items(0, self.len)
    }

    fn items(&self, start: usize, len: usize) -> Binding<'_> {
        let [offset, len] = [start, len].map(|items| items * (size_of::<T>() / T::UNIT.size()));
        Binding { allocation: &self.allocation, elem: T::UNIT, offset, len }
    }

    fn part(&self, range: impl RangeBounds<usize>) -> Result<Binding<'_>, Error> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        if start > end || end > self.len {
            return Err(Error::InvalidArgument(format!(
                "the range {start}..{end} is not within a buffer of {} elements",
                self.len
            )));
        }
        Ok(self.items(start, end - start))
    }
}

impl<T: Storable> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (item, device) = (T::name(), self.allocation.device.info.id());
        write!(f, "Buffer<{item}>[{}] on {device}", self.len)
    }
}

/// A range of a [`Buffer`] that a kernel may read.
#[derive(Clone, Copy, Debug)]
pub struct BufferSlice<'a, T>(#[doc(hidden)] pub Binding<'a>, PhantomData<&'a [T]>);

/// A range of a [`Buffer`] that a kernel may write.
#[derive(Debug)]
pub struct BufferSliceMut<'a, T>(#[doc(hidden)] pub Binding<'a>, PhantomData<&'a mut [T]>);
