//! Typed device memory.

use crate::recorder::Claim;
use crate::{Allocation, Binding, Client, Error, Storable};
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

/// The ends of a range of `len` items, which may be reversed or past them.
pub fn start_and_end(range: impl RangeBounds<usize>, len: usize) -> (usize, usize) {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    (start, end)
}

/// An array of `T` on a device.
///
/// A kernel's `&[T]` takes a `&Buffer<T>` and its `&mut [T]` a `&mut Buffer<T>`. A buffer may be
/// dropped while launches still use it.
pub struct Buffer<T: Storable> {
    pub(crate) allocation: Allocation,
    len: usize,
    claim: Option<Claim>,
    element: PhantomData<T>,
}

impl<T: Storable> Buffer<T> {
    /// The scalars of type `T::UNIT` in one element, which are what a [`Binding`] counts.
    const UNITS: usize = {
        // A hand-written `Storable` could otherwise get less memory than it writes.
        assert!(
            size_of::<T>().is_multiple_of(T::UNIT.size()),
            "derive `CubeType` to be `Storable`"
        );
        size_of::<T>() / T::UNIT.size()
    };

    pub(crate) fn allocate(client: &Client, len: usize) -> Result<Self, Error> {
        let Some(recorder) = client.recorder() else {
            return Ok(Self::of(client.allocate(Self::bytes(len))?, len));
        };
        let (allocation, claim) = recorder.allocate(client, Self::bytes(len))?;
        Ok(Self { claim: Some(claim), ..Self::of(allocation, len) })
    }

    pub(crate) fn of(allocation: Allocation, len: usize) -> Self {
        Self { allocation, len, claim: None, element: PhantomData }
    }

    /// The size of `len` elements. It saturates if they overflow a `usize`, so that allocation fails.
    pub(crate) fn bytes(len: usize) -> u64 {
        let units = len.checked_mul(Self::UNITS).map_or(u64::MAX, |units| units as u64);
        units.saturating_mul(T::UNIT.size() as u64)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A part of the buffer, to read, to copy from or to pass to a kernel's `&[T]`.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<BufferSlice<'_, T>, Error> {
        let (binding, len) = self.part(range)?;
        Ok(BufferSlice(binding, len, PhantomData))
    }

    /// A part of the buffer, to write, to copy to or to pass to a kernel's `&mut [T]`.
    pub fn slice_mut(
        &mut self,
        range: impl RangeBounds<usize>,
    ) -> Result<BufferSliceMut<'_, T>, Error> {
        let (binding, len) = self.part(range)?;
        Ok(BufferSliceMut(binding, len, PhantomData))
    }

    /// The buffer without its Rust type, for a kernel to read.
    pub fn binding(&self) -> Binding<'_> {
        self.items(0, self.len)
    }

    /// The buffer without its Rust type, for a kernel to read and write.
    pub fn binding_mut(&mut self) -> Binding<'_> {
        Binding { writable: true, ..self.binding() }
    }

    fn items(&self, start: usize, len: usize) -> Binding<'_> {
        let [offset, len] = [start, len].map(|items| items * Self::UNITS);
        Binding { allocation: &self.allocation, elem: T::UNIT, offset, len, writable: false }
    }

    fn part(&self, range: impl RangeBounds<usize>) -> Result<(Binding<'_>, usize), Error> {
        let (start, end) = start_and_end(range, self.len);
        if start > end || end > self.len {
            return Err(Error::InvalidArgument(format!(
                "the range {start}..{end} is not within a buffer of {} elements",
                self.len
            )));
        }
        Ok((self.items(start, end - start), end - start))
    }
}

impl<T: Storable> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (item, device) = (T::name(), self.allocation.device().info.id());
        write!(f, "Buffer<{item}>[{}] on {device}", self.len)
    }
}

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
