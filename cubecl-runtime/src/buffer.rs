//! Typed device memory.

mod slices;

pub use slices::{BufferSlice, BufferSliceMut};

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
        assert!(T::STRIDE.is_multiple_of(T::UNIT.size()), "derive `CubeType` to be `Storable`");
        T::STRIDE / T::UNIT.size()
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
        BufferSlice::from(self).slice(range)
    }

    /// A part of the buffer, to write, to copy to or to pass to a kernel's `&mut [T]`.
    pub fn slice_mut(
        &mut self,
        range: impl RangeBounds<usize>,
    ) -> Result<BufferSliceMut<'_, T>, Error> {
        BufferSliceMut::from(self).within(range)
    }

    /// The elements before `mid`, and the rest. One launch or copy may take both.
    pub fn split_at_mut(
        &mut self,
        mid: usize,
    ) -> Result<(BufferSliceMut<'_, T>, BufferSliceMut<'_, T>), Error> {
        BufferSliceMut::from(self).split_at_mut(mid)
    }

    /// The same bytes as elements of another type, whose size must divide them. Nothing is copied.
    /// To keep the buffer, retype a [slice](BufferSlice::retype) of it.
    #[doc(alias("reinterpret", "transmute"))]
    pub fn retype<U: Storable>(self) -> Result<Buffer<U>, Error> {
        let len = BufferSlice::from(&self).retype::<U>()?.len();
        Ok(Buffer { claim: self.claim, ..Buffer::of(self.allocation, len) })
    }

    /// The buffer without its Rust type, for a kernel to read.
    pub fn binding(&self) -> Binding<'_> {
        let (allocation, len) = (&self.allocation, self.len * Self::UNITS);
        Binding { allocation, elem: T::UNIT, offset: 0, len, writable: false, unused_bytes: 0 }
    }

    /// The buffer without its Rust type, for a kernel to read and write.
    pub fn binding_mut(&mut self) -> Binding<'_> {
        Binding { writable: true, ..self.binding() }
    }
}

impl<T: Storable> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (item, device) = (T::name(), self.allocation.device().info.id());
        write!(f, "Buffer<{item}>[{}] on {device}", self.len)
    }
}
