//! The handle through which a program uses a device.

use crate::backend::{ALLOCATION_GRAIN, Compiler, Erased, Opaque, Queue};
use crate::faults::Faults;
use crate::launch::Cache;
use crate::prints::PrintBuffer;
use crate::readback::Readback;
use crate::tune::Winners;
use crate::{Allocation, Buffer, DeviceInfo, Error, Storable};
use cubecl_ir::{Capabilities, Print};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// An open device. It is cheap to clone, and threads may share it.
///
/// Launches and writes are queued and run in order; [`read`](Self::read) and
/// [`sync`](Self::sync) wait for them, show what they printed and report a kernel's fault.
#[derive(Clone)]
pub struct Client {
    pub(crate) device: Arc<Device>,
    pub(crate) target: Arc<Target>,
}

/// What all the clients and buffers of one open device share.
pub(crate) struct Device {
    pub info: DeviceInfo,
    state: Mutex<State>,
    /// Every program, kept until the queue has drained: fields drop in order.
    pub programs: Mutex<Vec<Arc<Opaque>>>,
    pub compiler: Box<dyn Compiler<Program = Opaque>>,
    pub faults: Mutex<Faults>,
    /// What has reached the host and has not been shown.
    pub printed: Mutex<Vec<Print>>,
    timer: Mutex<()>,
    pub tuner: Mutex<()>,
}

pub(crate) struct State {
    pub queue: Box<dyn Queue<Program = Opaque, Memory = Opaque>>,
    pub fault_word: Opaque,
    pub may_have_faulted: bool,
    /// The bytes in buffers now, and the most that there have been.
    pub held_bytes: u64,
    pub peak_bytes: u64,
    pub prints: PrintBuffer,
}

/// The capabilities that a client compiles for, and the kernels that it has compiled and tuned.
pub(crate) struct Target {
    pub capabilities: Capabilities,
    pub cache: Cache,
    pub winners: Winners,
}

/// Locks a mutex whose data stays usable after another thread's panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Device {
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Shows what kernels printed, and returns the oldest error that no caller has seen. It runs on
    /// the caller's thread and uses `print!`, so that a test's output is captured as usual.
    pub fn deliver(&self) -> Result<(), Error> {
        for Print { to_stderr, text } in lock(&self.printed).drain(..) {
            if to_stderr { eprint!("{text}") } else { print!("{text}") }
        }
        lock(&self.faults).deliver()
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.queue.free(std::mem::replace(&mut self.fault_word, Box::new(())));
        self.prints.memory.take().into_iter().for_each(|memory| self.queue.free(memory));
    }
}

impl Client {
    /// Joins a backend's parts, less the capabilities that `CUBECL_DISABLE` lists.
    #[doc(hidden)]
    pub fn from_backend<C: Compiler>(
        info: DeviceInfo,
        capabilities: Capabilities,
        compiler: C,
        queue: impl Queue<Program = C::Program>,
    ) -> Result<Self, Error> {
        let mut queue = Box::new(Erased(queue));
        let fault_word = queue.allocate(ALLOCATION_GRAIN)?;
        queue.clear(&fault_word)?;
        let device = Device {
            info,
            state: Mutex::new(State {
                queue,
                fault_word,
                may_have_faulted: false,
                held_bytes: 0,
                peak_bytes: 0,
                prints: PrintBuffer::default(),
            }),
            programs: Mutex::default(),
            compiler: Box::new(Erased(compiler)),
            faults: Mutex::default(),
            printed: Mutex::default(),
            timer: Mutex::default(),
            tuner: Mutex::default(),
        };
        let disabled = std::env::var_os("CUBECL_DISABLE").unwrap_or_default();
        Self::restricted(Arc::new(device), capabilities, &disabled.to_string_lossy())
    }

    fn restricted(
        device: Arc<Device>,
        mut capabilities: Capabilities,
        names: &str,
    ) -> Result<Self, Error> {
        for name in names.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            capabilities.remove(name).map_err(|error| Error::InvalidArgument(error.to_string()))?;
        }
        let target = Target { capabilities, cache: Default::default(), winners: Mutex::default() };
        Ok(Self { device, target: Arc::new(target) })
    }

    /// A client of the same device and buffers that compiles as if the device lacked some
    /// capabilities: a comma-separated list from [`Capabilities::OPTIONAL`], or `all`.
    pub fn without(&self, capabilities: &str) -> Result<Self, Error> {
        Self::restricted(self.device.clone(), self.capabilities().clone(), capabilities)
    }

    /// Which device this is.
    pub fn info(&self) -> &DeviceInfo {
        &self.device.info
    }

    /// What the device can do.
    pub fn capabilities(&self) -> &Capabilities {
        &self.target.capabilities
    }

    /// The most bytes that the device's buffers have held at once.
    #[doc(hidden)]
    pub fn peak_bytes(&self) -> u64 {
        self.device.state().peak_bytes
    }

    /// A new buffer that holds a copy of `data`.
    pub fn upload<T: Storable>(&self, data: &[T]) -> Result<Buffer<T>, Error> {
        let mut buffer = Buffer::allocate(&self.device, data.len())?;
        self.write(&mut buffer, data)?;
        Ok(buffer)
    }

    /// A new buffer of `len` zeros.
    pub fn zeros<T: Storable>(&self, len: usize) -> Result<Buffer<T>, Error> {
        let buffer = Buffer::allocate(&self.device, len)?;
        let cleared = self.device.state().queue.clear(&buffer.allocation.memory);
        cleared.map(|()| buffer)
    }

    /// A new buffer of `len` elements that are not initialised.
    ///
    /// # Safety
    ///
    /// No element may be read before it is written: it may hold another buffer's old contents.
    pub unsafe fn uninit<T: Storable>(&self, len: usize) -> Result<Buffer<T>, Error> {
        Buffer::allocate(&self.device, len)
    }

    /// Replaces a buffer's contents with `data`, which has the same length.
    pub fn write<T: Storable>(&self, buffer: &mut Buffer<T>, data: &[T]) -> Result<(), Error> {
        self.check_owner(&buffer.allocation)?;
        if data.len() != buffer.len() {
            return Err(Error::InvalidArgument(format!(
                "cannot write {} elements to a buffer of {}",
                data.len(),
                buffer.len()
            )));
        }
        let bytes = T::to_bytes(data);
        let (words, rest) = bytes[..size_of_val(data)].as_chunks::<4>();
        let (queue, memory) = (&mut self.device.state().queue, &buffer.allocation.memory);
        if !words.is_empty() {
            queue.write(memory, 0, words.as_flattened())?;
        }
        if !rest.is_empty() {
            let mut last = [0; 4];
            last[..rest.len()].copy_from_slice(rest);
            queue.write(memory, words.len() as u64 * 4, &last)?;
        }
        Ok(())
    }

    /// Waits for the work queued so far, and returns the buffer's contents.
    pub fn read<T: Storable>(&self, buffer: &Buffer<T>) -> Result<Vec<T>, Error> {
        self.check_owner(&buffer.allocation)?;
        Readback::start(&self.device, Some(buffer))?.wait()
    }

    /// [`read`](Self::read) without blocking. The contents are those at the time of the call.
    pub fn read_async<T: Storable>(
        &self,
        buffer: &Buffer<T>,
    ) -> impl Future<Output = Result<Vec<T>, Error>> + Send + use<T> {
        let started = self
            .check_owner(&buffer.allocation)
            .and_then(|()| Readback::start(&self.device, Some(buffer)))
            .map(Readback::spawn);
        async { started?.await }
    }

    /// Waits for the work queued so far.
    pub fn sync(&self) -> Result<(), Error> {
        Readback::start::<u8>(&self.device, None)?.wait::<u8>().map(drop)
    }

    /// [`sync`](Self::sync) without blocking.
    pub fn sync_async(&self) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let started = Readback::start::<u8>(&self.device, None).map(Readback::spawn::<u8>);
        async { started?.await.map(drop) }
    }

    /// Runs `work`, waits for what it queued, and returns how long the device took over it: by the
    /// device's clock if it has one, else by the host's. One measurement runs at a time.
    pub fn time(&self, work: impl FnOnce() -> Result<(), Error>) -> Result<Duration, Error> {
        let _only_timer = match self.device.timer.try_lock() {
            Ok(guard) => guard,
            Err(std::sync::TryLockError::Poisoned(guard)) => guard.into_inner(),
            Err(_) => {
                return Err(Error::InvalidArgument("the device is already being timed".into()));
            }
        };
        self.sync()?;
        let start = Instant::now();
        self.device.state().queue.start_timer()?;
        let worked = work();
        let on_device = self.device.state().queue.stop_timer()?;
        worked.and_then(|()| self.sync())?;
        Ok(on_device.unwrap_or_else(|| start.elapsed()))
    }

    pub(crate) fn check_owner(&self, allocation: &Allocation) -> Result<(), Error> {
        if Arc::ptr_eq(&self.device, &allocation.device) {
            return Ok(());
        }
        Err(Error::InvalidArgument(format!(
            "a buffer made by another client, of {}, was given to this client of {}",
            allocation.device.info.id(),
            self.info().id()
        )))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({})", self.info())
    }
}
