//! Buffers that are the program's own slices.

use crate::memory::{Bytes, Memory};
use crate::queue::NativeQueue;
use cubecl_runtime::backend::ALLOCATION_GRAIN;
use cubecl_runtime::{Buffer, Client, DeviceKind, Element, Error};
use std::sync::Arc;

/// Gives `work` a buffer that is `data` itself, and then reports faults as a read of it would.
///
/// Kernels read whole vectors, so a slice whose address or size is not a multiple of 16 bytes is copied
/// instead. So is one whose buffer is written, or is kept after `work`.
pub fn lend<T: Element, R>(
    client: &Client,
    data: &[T],
    work: impl FnOnce(Buffer<T>) -> Result<R, Error>,
) -> Result<R, Error> {
    // SAFETY: the slice outlives the call.
    unsafe { with_loan(client, data.as_ptr().cast_mut(), data.len(), false, work) }
}

/// [`lend`], and `data` ends with what was written to the buffer.
pub fn lend_mut<T: Element, R>(
    client: &Client,
    data: &mut [T],
    work: impl FnOnce(Buffer<T>) -> Result<R, Error>,
) -> Result<R, Error> {
    // SAFETY: the slice outlives the call, and any bits are a `T`.
    unsafe { with_loan(client, data.as_mut_ptr(), data.len(), true, work) }
}

/// # Safety
///
/// So many elements are borrowed for the call: exclusively, if they are `writable`.
unsafe fn with_loan<T: Element, R>(
    client: &Client,
    start: *mut T,
    len: usize,
    writable: bool,
    work: impl FnOnce(Buffer<T>) -> Result<R, Error>,
) -> Result<R, Error> {
    let (start, bytes) = (start.cast::<u8>(), len * size_of::<T>());
    let is_whole = |number: usize| number.is_multiple_of(ALLOCATION_GRAIN as usize);
    if client.info().kind != DeviceKind::Native {
        let device = client.info().id();
        return Err(Error::InvalidArgument(format!(
            "only `native` can be lent a slice, and this is {device}"
        )));
    }
    let mut loan = Loan { client, memory: None, start, bytes, writable };
    let adopt = |_: &mut NativeQueue, padded: u64| {
        let memory = if is_whole(start.addr()) && padded == bytes as u64 {
            // SAFETY: `loan` ends this before the call does.
            unsafe { Bytes::lent(start, bytes, writable) }
        } else {
            let memory = Bytes::new(padded)?;
            // SAFETY: the new memory is at least as long as the slice.
            unsafe { memory.at(0, 0).copy_from_nonoverlapping(start, bytes) };
            memory
        };
        Ok(loan.memory.insert(memory).clone())
    };
    // SAFETY: the memory is the host's, and has its padded size.
    let buffer = unsafe { client.wrap(len, adopt) }?;
    let allocation = buffer.binding().allocation().clone();
    let result = work(buffer);
    client.sync_with(&allocation).and(result)
}

/// Takes the slice back when it is dropped, even by a panic.
struct Loan<'a> {
    client: &'a Client,
    memory: Option<Memory>,
    start: *mut u8,
    bytes: usize,
    writable: bool,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let Some(memory) = &self.memory else { return };
        let ended = self.client.with_queue_at_any_time(|queue: &mut NativeQueue| {
            queue.finish_downloads(memory)?;
            let held = memory.at(0, self.bytes as u64);
            if self.writable && held != self.start {
                // SAFETY: the slice is still borrowed, and the lock keeps launches from the copy of it.
                unsafe { self.start.copy_from_nonoverlapping(held, self.bytes) };
            }
            if Arc::strong_count(memory) > 1 { memory.own() } else { Ok(()) }
        });
        // A buffer would otherwise outlive its slice.
        if ended.is_err() {
            eprintln!("cubecl: out of memory for a copy of a lent slice that is still in use");
            std::process::abort();
        }
    }
}
