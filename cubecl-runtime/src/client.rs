//! The handle through which a program uses a device.

use crate::backend::{Compiler, Erased, Opaque, Queue};
use crate::launch::Cache;
use crate::pool::Block;
use crate::prints::Printed;
use crate::readback::{Pending, Range, Readback};
use crate::recording::Recorder;
use crate::settings::{is_off, setting};
use crate::span::Caller;
use crate::state::State;
use crate::stream::OpenStream;
use crate::tune::Winners;
use crate::{Allocation, Binding, DeviceInfo, Error, MemoryUsage};
use cubecl_ir::Capabilities;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// An open device, and a stream of work on it. It is cheap to clone, and threads may share it.
///
/// Launches and writes are queued, and take effect in the order of the calls. [`read`](Self::read)
/// and [`sync`](Self::sync) wait for them, show what they printed and report a kernel's fault: one of
/// this thread's launches, or one that spoilt what is read.
#[derive(Clone)]
pub struct Client {
    pub(crate) device: Arc<Device>,
    pub(crate) target: Arc<Target>,
    pub(crate) stream: Arc<OpenStream>,
    pub(crate) recorder: Option<Arc<Recorder>>,
}

/// What all the clients and buffers of one open device share.
pub(crate) struct Device {
    pub info: DeviceInfo,
    /// Whether it checks every access as it runs, which [`Capabilities::traps`] shows. Its times are
    /// then those of its checks, and it finds more in fresh memory of the exact size.
    pub is_checker: bool,
    state: Mutex<State>,
    pub printed: Printed,
    /// The blocks of dropped buffers, each with whether it was lent, until `state` is next locked.
    returned: Mutex<Vec<(Block, bool)>>,
    pub compiler: Box<dyn Compiler<Program = Opaque>>,
    pub is_timed: AtomicBool,
    pub tuner: Mutex<()>,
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
        self.with_returns(lock(&self.state))
    }

    /// It never waits for the lock, which this thread may hold: wgpu runs the program's callbacks
    /// within our calls, and they may drop buffers.
    pub fn take_back(&self, block: Block, was_lent: bool) {
        lock(&self.returned).push((block, was_lent));
        drop(self.state.try_lock().map(|state| self.with_returns(state)));
    }

    fn with_returns<'a>(&self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let next = || lock(&self.returned).pop();
        std::iter::from_fn(next).for_each(|(block, was_lent)| state.free(block, was_lent));
        state
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        drop(self.state());
    }
}

impl Target {
    /// `capabilities`, less a list of them.
    pub fn without(mut capabilities: Capabilities, names: &str) -> Result<Arc<Self>, Error> {
        for name in names.to_lowercase().split(',').flat_map(str::split_whitespace) {
            capabilities.remove(name).map_err(|error| Error::InvalidArgument(error.to_string()))?;
        }
        Ok(Arc::new(Self { capabilities, cache: Cache::default(), winners: Mutex::default() }))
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
        let is_checker = capabilities.traps;
        let mut state = State::new(Box::new(Erased(queue)), !is_checker, &capabilities);
        let stream = state.open_stream()?;
        let device = Arc::new(Device {
            info,
            is_checker,
            printed: state.printed.clone(),
            state: Mutex::new(state),
            returned: Mutex::default(),
            compiler: Box::new(Erased(compiler)),
            is_timed: AtomicBool::new(false),
            tuner: Mutex::default(),
        });
        let disabled = setting("CUBECL_DISABLE").filter(|value| !is_off(value)).unwrap_or_default();
        let target = Target::without(capabilities, &disabled.to_string_lossy())
            .map_err(|error| Error::InvalidArgument(format!("CUBECL_DISABLE: {error}")))?;
        Ok(Self { device, target, stream, recorder: None })
    }

    /// A client of the same device, buffers and kernels, whose work may overlap this one's.
    ///
    /// Where two streams use one buffer, and one of them writes it, the later call still takes effect
    /// later. A stream reports its own faults, and those of the work that it had to wait for.
    pub fn new_stream(&self) -> Result<Self, Error> {
        self.refuse_in_recording("make a stream")?;
        let stream = self.device.state().open_stream()?;
        Ok(Self { stream, ..self.clone() })
    }

    /// A client of the same device and buffers that compiles as if the device lacked some
    /// capabilities: a comma-separated list from [`Capabilities::OPTIONAL`], or `all`.
    pub fn without(&self, capabilities: &str) -> Result<Self, Error> {
        let target = Target::without(self.capabilities().clone(), capabilities)?;
        Ok(Self { target, ..self.clone() })
    }

    /// Which device this is.
    pub fn info(&self) -> &DeviceInfo {
        &self.device.info
    }

    /// What the device can do.
    pub fn capabilities(&self) -> &Capabilities {
        &self.target.capabilities
    }

    /// How many clusters of so many `cubes` run at once, if each cube takes a whole multiprocessor.
    /// A persistent kernel launches no more. Large clusters leave some multiprocessors unused.
    pub fn max_active_clusters(&self, cubes: u32) -> Result<u32, Error> {
        let Capabilities { max_cluster, multiprocessors, .. } = *self.capabilities();
        if !(1..=max_cluster).contains(&cubes) {
            let why = format!("a cluster on this device has 1 to {max_cluster} cubes, not {cubes}");
            return Err(Error::InvalidArgument(why));
        }
        let counted = self.on_stream(|state| state.queue.max_active_clusters(cubes))?;
        Ok(counted.or(multiprocessors.map(|count| count / cubes)).unwrap_or(0).max(1))
    }

    /// The memory of the device's buffers, of every stream.
    pub fn memory_usage(&self) -> MemoryUsage {
        self.device.state().pool.usage
    }

    /// Waits for every stream, and gives the driver back the memory that dropped buffers left, and
    /// the compiled kernels that no recording has.
    pub fn release_memory(&self) -> Result<(), Error> {
        self.on_stream(|state| {
            state.pool.usage.peak = state.pool.usage.in_use;
            state.release()?;
            state.evict_kernels(0)
        })
    }

    /// Starts the work queued so far, without waiting. A device may otherwise hold back the last few
    /// launches until something waits.
    pub fn flush(&self) -> Result<(), Error> {
        self.on_stream(|state| state.queue.flush())
    }

    /// Waits for the work queued so far.
    pub fn sync(&self) -> Result<(), Error> {
        Readback::start(self, None)?.wait(|_| ())
    }

    /// [`sync`](Self::sync) without blocking.
    pub fn sync_async(&self) -> Pending<()> {
        Readback::spawn(Readback::start(self, None), |_| ())
    }

    pub(crate) fn caller(&self) -> Caller {
        Caller::on(&self.stream)
    }

    pub(crate) fn on_stream<T>(
        &self,
        work: impl FnOnce(&mut State) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.device.state().on(self.stream.index, work)
    }

    /// The bytes of `binding`, if it is of this device.
    pub(crate) fn range<'a>(&self, binding: Binding<'a>) -> Result<Range<'a>, Error> {
        self.check_owner(binding.allocation)?;
        assert!(binding.is_within_allocation(), "a slice is made from its buffer");
        let [offset, bytes] =
            [binding.offset, binding.len].map(|n| n as u64 * binding.elem.size() as u64);
        Ok(((binding.allocation, offset), bytes))
    }

    pub(crate) fn check_owner(&self, allocation: &Allocation) -> Result<(), Error> {
        if Arc::ptr_eq(&self.device, allocation.device()) {
            return Ok(());
        }
        Err(Error::InvalidArgument(format!(
            "a buffer made by another client, of {}, was given to this client of {}",
            allocation.device().info.id(),
            self.info().id()
        )))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({})", self.info())
    }
}
