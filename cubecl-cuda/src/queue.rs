//! Runs a client's commands on one stream.

use crate::compiler::Program;
use crate::driver::{Context, Event, Outcome, Stream};
use crate::staging::{Downloads, Uploads};
use crate::tensor_map;
use cubecl_runtime::Error;
use cubecl_runtime::backend::{Download, Queue};
use cudarc::driver::result;
use cudarc::driver::sys::{CUdeviceptr, CUevent_flags};
use smallvec::SmallVec;
use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

/// Past this much freed memory that the device may still be using, an allocation waits for it.
const MAX_RETIRED_BYTES: u64 = 1 << 30;

/// An allocation. Its queue frees it.
pub struct Memory {
    address: CUdeviceptr,
    bytes: u64,
}

pub struct CudaQueue {
    stream: Stream,
    uploads: Uploads,
    downloads: Downloads,
    /// Freed memory that queued commands may use. The driver's free waits for the device, so it is
    /// put off until the stream is idle. Later commands can reuse the memory at once.
    retired: Vec<Memory>,
    timer_start: Event,
    timer_stop: Event,
}

impl CudaQueue {
    pub fn new(context: Arc<Context>) -> Result<Self, Error> {
        let stream = Stream::new(context)?;
        let timer = || Event::new(&stream.context, CUevent_flags::CU_EVENT_DEFAULT);
        let (timer_start, timer_stop) = (timer()?, timer()?);
        let (uploads, downloads) = (Uploads::default(), Downloads::new());
        Ok(Self { stream, uploads, downloads, retired: Vec::new(), timer_start, timer_stop })
    }

    fn enter(&self) -> Result<(), Error> {
        self.stream.context.enter()
    }

    fn release_if_idle(&mut self) {
        if !self.retired.is_empty() && self.stream.is_idle() {
            self.release();
        }
    }

    fn wait_and_release(&mut self) -> Result<(), Error> {
        let waited = self.stream.wait().during("waiting for the device");
        self.release();
        waited
    }

    /// Gives retired memory back to the driver. The stream has finished, or failed.
    fn release(&mut self) {
        for memory in self.retired.drain(..) {
            // SAFETY: no command is left to use the memory, and nothing else owns it.
            unsafe { result::free_sync(memory.address) }.or_warn("freeing memory");
        }
    }
}

fn allocate(bytes: u64) -> Result<Memory, Error> {
    // The driver calls a size beyond any address space invalid, rather than too large.
    let size = usize::try_from(bytes).ok().filter(|_| bytes < 1 << 47);
    // SAFETY: the memory's contents are allowed to be undefined.
    let address = unsafe { result::malloc_sync(size.ok_or(Error::OutOfMemory { bytes })?) };
    Ok(Memory { address: address.allocating(bytes)?, bytes })
}

impl Queue for CudaQueue {
    type Program = Program;
    type Memory = Memory;

    fn allocate(&mut self, bytes: u64) -> Result<Memory, Error> {
        if let Some(position) = self.retired.iter().rposition(|memory| memory.bytes == bytes) {
            return Ok(self.retired.swap_remove(position));
        }
        self.enter()?;
        self.release_if_idle();
        if self.retired.iter().map(|memory| memory.bytes).sum::<u64>() > MAX_RETIRED_BYTES {
            self.wait_and_release()?;
        }
        match allocate(bytes) {
            Err(Error::OutOfMemory { .. }) if !self.retired.is_empty() => {
                self.wait_and_release().and_then(|()| allocate(bytes))
            }
            allocated => allocated,
        }
    }

    fn free(&mut self, memory: Memory) {
        self.retired.push(memory);
        if self.enter().is_ok() {
            self.release_if_idle();
        }
    }

    fn clear(&mut self, memory: &Memory) -> Result<(), Error> {
        self.enter()?;
        let &Memory { address, bytes } = memory;
        // SAFETY: the range is the allocation, which is released only after this command.
        unsafe { result::memset_d8_async(address, 0, bytes as usize, self.stream.raw()) }
            .during("clearing memory")
    }

    fn write(&mut self, memory: &Memory, offset: u64, data: &[u8]) -> Result<(), Error> {
        self.enter()?;
        // SAFETY: the client writes within the allocation, which is released only after the copy.
        unsafe { self.uploads.write(&self.stream, memory.address + offset, data) }
    }

    fn launch(
        &mut self,
        program: &Program,
        cube_count: [u32; 3],
        memories: &[&Memory],
        params: &[u32],
    ) -> Result<(), Error> {
        self.enter()?;
        let addresses = memories.iter().map(|memory| (&raw const memory.address).cast::<c_void>());
        let maps = (program.tensor_maps.iter())
            .map(|map| tensor_map::encode(map, memories[map.binding as usize].address, params))
            .collect::<Result<SmallVec<[_; 4]>, _>>()?;
        let maps = maps.iter().map(|map| std::ptr::from_ref(map).cast());
        let mut arguments: SmallVec<[_; 17]> = addresses
            .chain(maps)
            .chain([params.as_ptr().cast()])
            .map(<*const c_void>::cast_mut)
            .collect();
        // SAFETY: these are the entry point's arguments, which the driver copies and does not
        // change. Whoever dispatched the kernel vouches for what it does with them.
        let launched = unsafe {
            result::launch_kernel(
                program.function.0,
                cube_count.into(),
                program.cube_dim.into(),
                program.shared_bytes,
                self.stream.raw(),
                &mut arguments,
            )
        };
        launched.or_else(|_| launched.during(&format!("launching kernel `{}`", program.name)))
    }

    fn download(&mut self, parts: &[(&Memory, u64)]) -> Result<Box<dyn Download>, Error> {
        self.enter()?;
        self.release_if_idle();
        let parts: SmallVec<[_; 2]> =
            parts.iter().map(|&(memory, bytes)| (memory.address, bytes as usize)).collect();
        // SAFETY: the client reads within each allocation, which is released only after the copy.
        unsafe { self.downloads.start(&self.stream, &parts) }
    }

    fn start_timer(&mut self) -> Result<(), Error> {
        self.enter()?;
        self.timer_start.record(&self.stream)
    }

    fn stop_timer(&mut self) -> Result<Option<Duration>, Error> {
        self.enter()?;
        self.timer_stop.record(&self.stream)?;
        self.timer_stop.since(&self.timer_start).map(Some)
    }
}

impl Drop for CudaQueue {
    fn drop(&mut self) {
        if let Err(error) = self.enter().and_then(|()| self.wait_and_release()) {
            tracing::warn!(%error, "while closing a queue");
        }
    }
}
