//! Typed device memory.

use crate::backend::{ALLOCATION_GRAIN, Opaque};
use crate::client::{Device, lock};
use crate::command::Command;
use crate::pool::Block;
use crate::span::{BufferId, Spans};
use crate::{Binding, Client, Error, Storable};
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

/// Untyped device memory, released when the last clone is dropped.
#[derive(Clone)]
#[doc(hidden)]
pub struct Allocation(Arc<Lease>);

struct Lease {
    device: Arc<Device>,
    block: Block,
    /// What was asked for, before padding.
    data_bytes: u64,
    id: BufferId,
    /// The launches that its contents depend on.
    spans: Mutex<Spans>,
    was_lent: AtomicBool,
}

/// The size of the memory for `bytes` of data.
pub(crate) fn padded(bytes: u64) -> Result<u64, Error> {
    bytes.max(1).checked_next_multiple_of(ALLOCATION_GRAIN).ok_or(Error::out_of_memory(bytes))
}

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

impl Allocation {
    pub(crate) fn new(client: &Client, bytes: u64) -> Result<Self, Error> {
        let room = padded(bytes)?;
        Ok(Self::of(client, client.on_stream(|state| state.allocate(room))?, bytes))
    }

    pub(crate) fn of(client: &Client, block: Block, data_bytes: u64) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let (device, id) = (client.device.clone(), MADE.fetch_add(1, Ordering::Relaxed));
        let (spans, was_lent) = Default::default();
        Self(Arc::new(Lease { device, block, data_bytes, id, spans, was_lent }))
    }

    pub(crate) fn id(&self) -> BufferId {
        self.0.id
    }

    pub(crate) fn spans(&self) -> MutexGuard<'_, Spans> {
        let mut spans = lock(&self.0.spans);
        spans.prune_buffer(self.0.id);
        spans
    }

    /// Notes that a range is replaced. If that is everything, no earlier fault spoils it.
    pub(crate) fn overwrite(&self, offset: u64, bytes: u64) {
        if offset == 0 && bytes >= self.0.data_bytes {
            lock(&self.0.spans).0.clear();
        }
    }

    pub(crate) fn device(&self) -> &Arc<Device> {
        &self.0.device
    }

    pub(crate) fn block(&self) -> &Block {
        &self.0.block
    }

    pub(crate) fn memory(&self) -> &Opaque {
        &self.0.block.memory
    }

    /// The size that was asked for.
    pub(crate) fn data_bytes(&self) -> u64 {
        self.0.data_bytes
    }

    /// Its padded size. The block may have more.
    pub(crate) fn bytes(&self) -> u64 {
        self.0.data_bytes.max(1).next_multiple_of(ALLOCATION_GRAIN)
    }

    /// Whether the program's own code has had the memory.
    pub(crate) fn was_lent(&self) -> &AtomicBool {
        &self.0.was_lent
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let block = std::mem::replace(&mut self.block, Block::new(Box::new(()), 0));
        self.device.take_back(block, *self.was_lent.get_mut());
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
    /// What a binding counts for each element.
    const UNITS: usize = {
        // A hand-written `Storable` could otherwise get less memory than it writes.
        assert!(
            size_of::<T>().is_multiple_of(T::UNIT.size()),
            "derive `CubeType` to be `Storable`"
        );
        size_of::<T>() / T::UNIT.size()
    };

    pub(crate) fn allocate(client: &Client, len: usize) -> Result<Self, Error> {
        let allocation = Allocation::new(client, Self::bytes(len))?;
        if client.recorder().is_some() {
            // What fills it runs only at a replay, and it can be read before that.
            let clear = Command::Clear(allocation.clone());
            client.on_stream(|state| state.run(&client.caller(), &clear))?;
        }
        Ok(Self::of(allocation, len))
    }

    pub(crate) fn of(allocation: Allocation, len: usize) -> Self {
        Self { allocation, len, element: PhantomData }
    }

    /// More than any device has, if a binding could not count so many in a `usize`.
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
