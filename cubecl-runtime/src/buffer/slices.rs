//! Ranges of a buffer.

use super::{Buffer, start_and_end};
use crate::{Binding, Error, Storable};
use std::marker::PhantomData;
use std::ops::RangeBounds;

/// A range of a [`Buffer`] that may be read.
#[derive(Debug)]
pub struct BufferSlice<'a, T>(pub(crate) Binding<'a>, pub(crate) usize, PhantomData<&'a [T]>);

/// A range of a [`Buffer`] that may be written.
#[derive(Debug)]
pub struct BufferSliceMut<'a, T>(
    pub(crate) Binding<'a>,
    pub(crate) usize,
    PhantomData<&'a mut [T]>,
);

impl<'a, T> BufferSlice<'a, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.1
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.1 == 0
    }

    /// The range without its Rust type, for a kernel to read.
    pub fn binding(self) -> Binding<'a> {
        self.0
    }

    /// The range as one that may be written, for an owner that shares its buffer as a tensor does.
    ///
    /// # Safety
    ///
    /// Whoever else has the buffer expects it to change. An unchecked launch may trust the contents
    /// of one that is only borrowed.
    pub unsafe fn writable(self) -> BufferSliceMut<'a, T> {
        BufferSliceMut(self.0, self.1, PhantomData)
    }
}

impl<'a, T> BufferSliceMut<'a, T> {
    /// The range without its Rust type, for a kernel to read and write.
    pub fn binding(self) -> Binding<'a> {
        Binding { writable: true, ..self.0 }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.1
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.1 == 0
    }
}

impl<'a, T: Storable> BufferSlice<'a, T> {
    /// A part of the range.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self, Error> {
        let (start, end) = start_and_end(range, self.1);
        if start > end || end > self.1 {
            return Err(Error::InvalidArgument(format!(
                "the range {start}..{end} is not within a buffer of {} elements",
                self.1
            )));
        }
        let [skipped, len] = [start, end - start].map(|items| items * Buffer::<T>::UNITS);
        Ok(Self(self.0.with(T::UNIT, self.0.offset + skipped, len), end - start, PhantomData))
    }

    /// The same bytes as elements of another type, whose size must divide their start and length.
    pub fn retype<U: Storable>(self) -> Result<BufferSlice<'a, U>, Error> {
        let (bytes, size) = (self.0.bytes(), Buffer::<U>::bytes(1));
        let (start, len) = (bytes.start, bytes.end - bytes.start);
        if size == 0 || start % size != 0 || len % size != 0 {
            return Err(Error::InvalidArgument(format!(
                "{len} bytes at offset {start} do not divide into elements of `{}`, which have {size}",
                U::name()
            )));
        }
        let [offset, units] = [start, len].map(|bytes| bytes as usize / U::UNIT.size());
        Ok(BufferSlice(self.0.with(U::UNIT, offset, units), (len / size) as usize, PhantomData))
    }

    /// For a range that came from a mutable borrow.
    fn into_mut(self) -> BufferSliceMut<'a, T> {
        BufferSliceMut(self.0, self.1, PhantomData)
    }
}

impl<'a, T: Storable> BufferSliceMut<'a, T> {
    /// A part of the range, to read. The range can be used again afterwards.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<BufferSlice<'_, T>, Error> {
        self.shared().slice(range)
    }

    /// A part of the range, to write. The range can be used again afterwards.
    pub fn slice_mut(
        &mut self,
        range: impl RangeBounds<usize>,
    ) -> Result<BufferSliceMut<'_, T>, Error> {
        self.slice(range).map(BufferSlice::into_mut)
    }

    /// The elements before `mid`, and the rest. One launch or copy may take both.
    pub fn split_at_mut(self, mid: usize) -> Result<(Self, Self), Error> {
        Ok((self.shared().slice(..mid)?.into_mut(), self.shared().slice(mid..)?.into_mut()))
    }

    /// See [`BufferSlice::retype`].
    pub fn retype<U: Storable>(self) -> Result<BufferSliceMut<'a, U>, Error> {
        self.shared().retype().map(BufferSlice::into_mut)
    }

    pub(super) fn within(self, range: impl RangeBounds<usize>) -> Result<Self, Error> {
        self.shared().slice(range).map(BufferSlice::into_mut)
    }

    fn shared(&self) -> BufferSlice<'a, T> {
        BufferSlice(self.0, self.1, PhantomData)
    }
}

impl<T> Clone for BufferSlice<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for BufferSlice<'_, T> {}

impl<'a, T: Storable> From<&'a Buffer<T>> for BufferSlice<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        Self(buffer.binding(), buffer.len, PhantomData)
    }
}

impl<'a, T: Storable> From<&'a mut Buffer<T>> for BufferSlice<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        Self::from(&*buffer)
    }
}

impl<'a, T: Storable> From<&'a mut Buffer<T>> for BufferSliceMut<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        Self(buffer.binding(), buffer.len, PhantomData)
    }
}

impl<'a, T: Storable> From<BufferSliceMut<'a, T>> for BufferSlice<'a, T> {
    fn from(slice: BufferSliceMut<'a, T>) -> Self {
        slice.shared()
    }
}

impl<'a, T: Storable> From<&'a BufferSliceMut<'_, T>> for BufferSlice<'a, T> {
    fn from(slice: &'a BufferSliceMut<'_, T>) -> Self {
        slice.shared()
    }
}

impl<'a, T: Storable> From<&'a mut BufferSliceMut<'_, T>> for BufferSliceMut<'a, T> {
    fn from(slice: &'a mut BufferSliceMut<'_, T>) -> Self {
        slice.shared().into_mut()
    }
}
