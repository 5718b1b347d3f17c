//! What a backend supplies: a [`Compiler`] and a [`Queue`], joined by [`Client::from_backend`].
//!
//! A backend crate's public functions are `devices() -> Result<Vec<DeviceInfo>, Error>`, whose
//! error says why the backend is missing and how to get it, and `open(index) -> Result<Client,
//! Error>`.
//!
//! [`Client::from_backend`]: crate::Client::from_backend

use crate::Error;
use cubecl_ir::Kernel;
use std::any::Any;
use std::time::Duration;

pub use crate::dump::dump;

/// Every allocation's size is a positive multiple of this.
pub const ALLOCATION_GRAIN: u64 = 16;

/// Turns kernels into programs. Several threads may call it at once.
pub trait Compiler: Send + Sync + 'static {
    /// A kernel that is ready to launch. It lives as long as the queue, and is dropped after it.
    type Program: Send + Sync + 'static;

    /// Compiles a kernel in legal form, and passes the generated code to [`dump`].
    fn compile(&self, kernel: &Kernel) -> Result<Self::Program, Error>;
}

/// Runs commands on a device, each seeing the effects of all before it. None waits for the device
/// unless it must. Dropping a queue waits for its commands.
pub trait Queue: Send + 'static {
    /// What the backend's [`Compiler`] makes.
    type Program: Send + Sync + 'static;
    /// Device memory.
    type Memory: Send + Sync + 'static;

    /// Allocates memory with undefined contents. Running out is [`Error::OutOfMemory`].
    fn allocate(&mut self, bytes: u64) -> Result<Self::Memory, Error>;

    /// Releases memory once the commands so far have finished.
    fn free(&mut self, memory: Self::Memory);

    /// Sets every byte to zero.
    fn clear(&mut self, memory: &Self::Memory) -> Result<(), Error>;

    /// Copies `data` to `offset`. Both are multiples of 4 bytes, and `data` is not empty.
    fn write(&mut self, memory: &Self::Memory, offset: u64, data: &[u8]) -> Result<(), Error>;

    /// Runs a grid that is not empty and is within the device's limits. There is one memory for
    /// each of the kernel's bindings and one word for each of its parameter words.
    fn launch(
        &mut self,
        program: &Self::Program,
        cube_count: [u32; 3],
        memories: &[&Self::Memory],
        params: &[u32],
    ) -> Result<(), Error>;

    /// Sends the commands so far to the device, followed by a copy to the host of the first so many
    /// bytes of each memory: a positive multiple of 4. There may be no memories.
    fn download(&mut self, parts: &[(&Self::Memory, u64)]) -> Result<Box<dyn Download>, Error>;

    /// Notes the device's clock when the commands so far have finished, if it has one.
    fn start_timer(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Waits for the commands so far, and gives the device's time since [`Queue::start_timer`].
    fn stop_timer(&mut self) -> Result<Option<Duration>, Error> {
        Ok(None)
    }
}

/// A copy to the host that may not have finished. It may be waited for on any thread, while the
/// queue goes on or after it is dropped, or be dropped unfinished.
pub trait Download: Send {
    /// Waits for the copy and every command before it, then shows `receive` each part in order.
    fn wait(self: Box<Self>, receive: &mut dyn FnMut(&[u8])) -> Result<(), Error>;
}

/// A backend's program or memory, whose type only that backend knows.
pub(crate) type Opaque = Box<dyn Any + Send + Sync>;

fn reveal<T: 'static>(opaque: &Opaque) -> &T {
    opaque.downcast_ref().expect("a client passes a backend only what that backend made")
}

/// Hides a backend's types, so that `Client` is not generic.
pub(crate) struct Erased<T>(pub T);

impl<C: Compiler> Compiler for Erased<C> {
    type Program = Opaque;

    fn compile(&self, kernel: &Kernel) -> Result<Opaque, Error> {
        Ok(Box::new(self.0.compile(kernel)?))
    }
}

impl<Q: Queue> Queue for Erased<Q> {
    type Program = Opaque;
    type Memory = Opaque;

    fn allocate(&mut self, bytes: u64) -> Result<Opaque, Error> {
        Ok(Box::new(self.0.allocate(bytes)?))
    }

    fn free(&mut self, memory: Opaque) {
        if let Ok(memory) = memory.downcast() {
            self.0.free(*memory);
        }
    }

    fn clear(&mut self, memory: &Opaque) -> Result<(), Error> {
        self.0.clear(reveal(memory))
    }

    fn write(&mut self, memory: &Opaque, offset: u64, data: &[u8]) -> Result<(), Error> {
        self.0.write(reveal(memory), offset, data)
    }

    fn launch(
        &mut self,
        program: &Opaque,
        cube_count: [u32; 3],
        memories: &[&Opaque],
        params: &[u32],
    ) -> Result<(), Error> {
        let memories: smallvec::SmallVec<[_; 16]> = memories.iter().map(|m| reveal(m)).collect();
        self.0.launch(reveal(program), cube_count, &memories, params)
    }

    fn download(&mut self, parts: &[(&Opaque, u64)]) -> Result<Box<dyn Download>, Error> {
        let parts: Vec<_> = parts.iter().map(|&(memory, bytes)| (reveal(memory), bytes)).collect();
        self.0.download(&parts)
    }

    fn start_timer(&mut self) -> Result<(), Error> {
        self.0.start_timer()
    }

    fn stop_timer(&mut self) -> Result<Option<Duration>, Error> {
        self.0.stop_timer()
    }
}
