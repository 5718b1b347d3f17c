//! Transfers, through pinned host memory so that they do not make the host wait.

use crate::api::{self, Address, made};
use crate::driver::{Context, Event, Handle, Outcome, Stream};
use cubecl_runtime::Error;
use cubecl_runtime::backend::Download;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

/// Uploads go round a ring of segments. The host fills one while the device reads another.
const SEGMENT_BYTES: usize = 4 << 20;
const SEGMENTS: usize = 4;

/// Pinning is slow, so this many download buffers within these sizes are kept for reuse.
const SPARES: usize = 4;
const SMALLEST_SPARE: usize = 64 << 10;
const LARGEST_SPARE: usize = 256 << 20;

/// Page-locked host memory.
struct Pinned {
    context: Arc<Context>,
    start: Handle<u8>,
    bytes: usize,
    /// Comes after the last copy that uses the memory.
    copied: Event,
}

impl Pinned {
    fn new(context: &Arc<Context>, bytes: usize) -> Result<Self, Error> {
        let copied = Event::new(context, api::EVENT_WITHOUT_TIMING)?;
        // SAFETY: it writes a pointer.
        let start =
            unsafe { made(|to| api::cuMemHostAlloc(to, bytes, 0)) }.allocating(bytes as u64)?;
        Ok(Self { context: context.clone(), start: Handle(start), bytes, copied })
    }

    fn wait(&self) -> Result<(), Error> {
        self.copied.wait().during("waiting for the device")
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.context.release("freeing pinned memory", || {
            self.copied.wait()?;
            // SAFETY: the device has finished with the memory.
            unsafe { api::cuMemFreeHost(self.start.0) }
        });
    }
}

/// The ring that uploads pass through. The stream must be waited for before it is dropped.
#[derive(Default)]
pub(crate) struct Uploads {
    /// Oldest first. The last is being filled.
    segments: VecDeque<Pinned>,
    /// Bytes left in the last segment.
    room: usize,
}

impl Uploads {
    /// Queues a copy of `data`, and waits only if the ring is full.
    ///
    /// # Safety
    ///
    /// As many bytes at `target` are allocated, until the stream has passed the copy.
    pub(crate) unsafe fn write(
        &mut self,
        stream: &Stream,
        mut target: Address,
        data: &[u8],
    ) -> Result<(), Error> {
        for piece in data.chunks(SEGMENT_BYTES) {
            if piece.len() > self.room {
                self.advance(stream)?;
            }
            let segment = &self.segments[self.segments.len() - 1];
            // SAFETY: the piece fits in the segment's room, which no queued copy reads.
            let queued = unsafe {
                let staged = segment.start.0.add(SEGMENT_BYTES - self.room);
                staged.copy_from_nonoverlapping(piece.as_ptr(), piece.len());
                api::cuMemcpyHtoDAsync_v2(target, staged, piece.len(), stream.raw())
            };
            queued.during("copying to the device")?;
            self.room -= piece.len();
            target += piece.len() as u64;
        }
        Ok(())
    }

    /// Puts an empty segment last.
    fn advance(&mut self, stream: &Stream) -> Result<(), Error> {
        self.room = 0;
        if let Some(filled) = self.segments.back() {
            filled.copied.record(stream)?;
        }
        if self.segments.len() < SEGMENTS {
            self.segments.push_back(Pinned::new(&stream.context, SEGMENT_BYTES)?);
        } else {
            self.segments[0].wait()?;
            self.segments.rotate_left(1);
        }
        self.room = SEGMENT_BYTES;
        Ok(())
    }
}

/// The buffers that finished downloads have handed back.
pub(crate) struct Downloads {
    spares: Receiver<Pinned>,
    hand_back: SyncSender<Pinned>,
}

impl Downloads {
    pub(crate) fn new() -> Self {
        let (hand_back, spares) = sync_channel(SPARES);
        Self { spares, hand_back }
    }

    /// Queues a copy of so many bytes from each address.
    ///
    /// # Safety
    ///
    /// Each part is allocated, until the stream has passed the copy.
    pub(crate) unsafe fn start(
        &self,
        stream: &Stream,
        parts: &[(Address, usize)],
    ) -> Result<Box<dyn Download>, Error> {
        let lengths: Vec<_> = parts.iter().map(|&(_, bytes)| bytes).collect();
        let buffer = self.buffer(&stream.context, lengths.iter().map(|&len| padded(len)).sum())?;
        let mut target = buffer.start.0;
        let queued = parts.iter().try_for_each(|&(source, bytes)| {
            // SAFETY: the buffer has room for every part, and waits for `copied` before it goes.
            let queued = unsafe { api::cuMemcpyDtoHAsync_v2(target, source, bytes, stream.raw()) };
            target = target.wrapping_add(padded(bytes));
            queued
        });
        let recorded = buffer.copied.record(stream);
        queued.during("copying from the device").and(recorded)?;
        Ok(Box::new(Pending { buffer, lengths, hand_back: self.hand_back.clone() }))
    }

    /// A buffer of at least `bytes`. Spares that are too small are let go on the way.
    fn buffer(&self, context: &Arc<Context>, bytes: usize) -> Result<Pinned, Error> {
        match self.spares.try_iter().find(|spare| spare.bytes >= bytes) {
            Some(spare) => Ok(spare),
            None if bytes > LARGEST_SPARE => Pinned::new(context, bytes),
            None => Pinned::new(context, bytes.next_power_of_two().max(SMALLEST_SPARE)),
        }
    }
}

/// The room that a part takes, which keeps the next one aligned for DMA.
fn padded(bytes: usize) -> usize {
    bytes.next_multiple_of(256)
}

struct Pending {
    buffer: Pinned,
    lengths: Vec<usize>,
    hand_back: SyncSender<Pinned>,
}

impl Download for Pending {
    fn wait(self: Box<Self>, receive: &mut dyn FnMut(&[u8])) -> Result<(), Error> {
        let Self { buffer, lengths, hand_back } = *self;
        let _entered = buffer.context.enter()?;
        buffer.wait()?;
        let mut part = buffer.start.0;
        for length in lengths {
            // SAFETY: the copy that filled these bytes has finished.
            receive(unsafe { std::slice::from_raw_parts(part, length) });
            part = part.wrapping_add(padded(length));
        }
        if buffer.bytes <= LARGEST_SPARE {
            // With enough spares, or no queue left to take it, the buffer is freed.
            drop(hand_back.try_send(buffer));
        }
        Ok(())
    }
}
