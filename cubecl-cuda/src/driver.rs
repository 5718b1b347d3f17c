//! Owners of the driver's context, streams and events, and its errors.
//!
//! The driver may be called from any thread on which the context is current. So every entry to
//! this crate holds a [`Context::enter`], and every destructor uses [`Context::release`].

use cubecl_runtime::Error;
use cubecl_runtime::backend::lost;
use cudarc::driver::sys::{self, CUevent_flags, CUresult};
use cudarc::driver::{DriverError, result};
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// A version of CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// Starts the driver, and gives the newest CUDA that it supports. Nothing else may call the driver
/// until this has succeeded, because cudarc panics without the library.
pub fn version() -> Result<Version, Error> {
    static STARTED: OnceLock<Result<Version, Error>> = OnceLock::new();
    STARTED.get_or_init(|| start().map_err(Error::NoDevice)).clone()
}

fn start() -> Result<Version, String> {
    // SAFETY: the driver's library asks nothing of the code that loads it.
    if !unsafe { sys::is_culib_present() } {
        let library = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
        return Err(format!("{library} was not found. Install NVIDIA's driver to use CUDA"));
    }
    let mut number = 0;
    // SAFETY: the library is there, and the pointer is to an integer.
    let started =
        result::init().and_then(|()| unsafe { sys::cuDriverGetVersion(&mut number) }.result());
    started.map_err(|error| {
        format!(
            "NVIDIA's driver did not start: {}. Check that `nvidia-smi` lists a GPU, and that \
             CUDA_VISIBLE_DEVICES does not hide it",
            describe(error)
        )
    })?;
    Ok(Version { major: number as u32 / 1000, minor: number as u32 % 1000 / 10 })
}

/// The driver's words for an error, and its name.
pub fn describe(error: DriverError) -> String {
    match (error.error_string(), error.error_name()) {
        (Ok(words), Ok(name)) => {
            format!("{} ({})", words.to_string_lossy(), name.to_string_lossy())
        }
        _ => format!("error {}", error.0 as u32),
    }
}

/// Whether the driver's documentation says that the context can do nothing more after `error`.
fn is_fatal(error: DriverError) -> bool {
    use CUresult::*;
    // CONTAINED, TENSOR_MEMORY_LEAK, MPS_CLIENT_TERMINATED and EXTERNAL_DEVICE.
    [226, 721, 810, 911].contains(&(error.0 as u32))
        || matches!(
            error.0,
            CUDA_ERROR_ILLEGAL_ADDRESS
                | CUDA_ERROR_LAUNCH_TIMEOUT
                | CUDA_ERROR_CONTEXT_IS_DESTROYED
                | CUDA_ERROR_ASSERT
                | CUDA_ERROR_HARDWARE_STACK_ERROR
                | CUDA_ERROR_ILLEGAL_INSTRUCTION
                | CUDA_ERROR_MISALIGNED_ADDRESS
                | CUDA_ERROR_INVALID_ADDRESS_SPACE
                | CUDA_ERROR_INVALID_PC
                | CUDA_ERROR_LAUNCH_FAILED
                | CUDA_ERROR_ECC_UNCORRECTABLE
                | CUDA_ERROR_NVLINK_UNCORRECTABLE
        )
}

/// Turns the driver's errors into ours.
pub trait Outcome<T>: Sized {
    /// `activity` says what was being done.
    fn during(self, activity: &str) -> Result<T, Error>;

    /// For a call that asks for so many bytes.
    fn allocating(self, bytes: u64) -> Result<T, Error>;

    /// For a destructor, which has nobody to tell. A failed context fails the next call too.
    fn or_warn(self, activity: &str) {
        if let Err(error) = self.during(activity) {
            tracing::warn!(%error);
        }
    }
}

impl<T> Outcome<T> for Result<T, DriverError> {
    fn during(self, activity: &str) -> Result<T, Error> {
        self.map_err(|error| match is_fatal(error) {
            true => lost(describe(error) + ", after which CUDA needs a new process"),
            false if error.0 == CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::out_of_memory(0),
            false => Error::Device(format!("{activity}: {}", describe(error))),
        })
    }

    fn allocating(self, bytes: u64) -> Result<T, Error> {
        self.during("allocating memory").map_err(|error| match error {
            Error::OutOfMemory { .. } => Error::out_of_memory(bytes),
            other => other,
        })
    }
}

/// One of the driver's opaque pointers.
pub struct Handle<T>(pub *mut T);

// SAFETY: the pointer is only ever given to the driver, which is thread-safe.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// A share of a device's primary context, which other CUDA libraries in the process use too, or a
/// context of the program's own.
pub struct Context {
    /// The device whose primary context it is, if that was retained.
    retained: Option<sys::CUdevice>,
    pub handle: Handle<sys::CUctx_st>,
}

/// Gives the calling thread back the context that it had.
#[must_use]
pub struct Entered(Option<sys::CUcontext>);

impl Context {
    pub fn retain(device: sys::CUdevice) -> Result<Arc<Self>, Error> {
        // SAFETY: the driver checks the device's number.
        let handle = unsafe { result::primary_ctx::retain(device) }.during("opening the device")?;
        Ok(Arc::new(Self { retained: Some(device), handle: Handle(handle) }))
    }

    /// # Safety
    ///
    /// `handle` is a context that outlives the result.
    pub unsafe fn foreign(handle: sys::CUcontext) -> Arc<Self> {
        Arc::new(Self { retained: None, handle: Handle(handle) })
    }

    /// Makes this the calling thread's context.
    pub fn enter(&self) -> Result<Entered, Error> {
        self.make_current().during("entering the context")
    }

    /// Runs a destructor's call in this context.
    pub fn release(&self, what: &str, call: impl FnOnce() -> Result<(), DriverError>) {
        self.make_current().and_then(|_entered| call()).or_warn(what);
    }

    fn make_current(&self) -> Result<Entered, DriverError> {
        let current = result::ctx::get_current()?;
        if current == Some(self.handle.0) {
            return Ok(Entered(None));
        }
        // The program may destroy its own context, so that one is never left on a thread that had
        // none: a later call there would give the driver a dead handle to restore.
        let before = current.or(self.retained.is_none().then(std::ptr::null_mut));
        // SAFETY: the context is alive.
        unsafe { result::ctx::set_current(self.handle.0) }.map(|()| Entered(before))
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        if let Some(context) = self.0 {
            // SAFETY: the context was this thread's a moment ago, or is null for none.
            unsafe { result::ctx::set_current(context) }.or_warn("leaving the context");
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Some(device) = self.retained {
            // SAFETY: this matches one retain, and all that was made in the context holds `self`.
            unsafe { result::primary_ctx::release(device) }.or_warn("closing the device");
        }
    }
}

/// Commands that run in order.
pub struct Stream {
    pub context: Arc<Context>,
    handle: Handle<sys::CUstream_st>,
    is_ours: bool,
}

impl Stream {
    /// One that never waits for the default stream.
    pub fn new(context: Arc<Context>) -> Result<Self, Error> {
        let _entered = context.enter()?;
        let handle = result::stream::create(result::stream::StreamKind::NonBlocking);
        Ok(Self { context, handle: Handle(handle.during("creating a stream")?), is_ours: true })
    }

    /// # Safety
    ///
    /// `handle` is a stream of `context` that outlives the result.
    pub unsafe fn foreign(context: Arc<Context>, handle: sys::CUstream) -> Self {
        Self { context, handle: Handle(handle), is_ours: false }
    }

    /// Makes the commands that follow wait for `event`, as it was last recorded.
    pub fn follow(&self, event: &Event) -> Result<(), Error> {
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: both are live.
        unsafe { result::stream::wait_event(self.raw(), event.handle.0, flags) }
            .during("ordering two streams")
    }

    pub fn raw(&self) -> sys::CUstream {
        self.handle.0
    }

    /// Whether every command has finished without error.
    pub fn is_idle(&self) -> bool {
        // SAFETY: the stream is live.
        unsafe { sys::cuStreamQuery(self.raw()) }.result().is_ok()
    }

    pub fn wait(&self) -> Result<(), DriverError> {
        // SAFETY: the stream is live.
        unsafe { result::stream::synchronize(self.raw()) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is live, and is not used again.
        let destroy = || unsafe { result::stream::destroy(self.raw()) };
        if self.is_ours {
            self.context.release("destroying a stream", destroy);
        }
    }
}

/// A point in a stream. Until it is recorded, it counts as reached.
pub struct Event {
    context: Arc<Context>,
    handle: Handle<sys::CUevent_st>,
}

impl Event {
    pub fn new(context: &Arc<Context>, flags: CUevent_flags) -> Result<Self, Error> {
        let handle = result::event::create(flags).during("creating an event")?;
        Ok(Self { context: context.clone(), handle: Handle(handle) })
    }

    /// Moves the event to the end of `stream`.
    pub fn record(&self, stream: &Stream) -> Result<(), Error> {
        // SAFETY: both are live.
        unsafe { result::event::record(self.handle.0, stream.raw()) }.during("recording an event")
    }

    pub fn wait(&self) -> Result<(), DriverError> {
        // SAFETY: the event is live.
        unsafe { result::event::synchronize(self.handle.0) }
    }

    /// Waits for this event, and gives the device's time since `start`.
    pub fn since(&self, start: &Self) -> Result<Duration, Error> {
        // SAFETY: both are live.
        let elapsed = || unsafe { result::event::elapsed(start.handle.0, self.handle.0) };
        let milliseconds = self.wait().and_then(|()| elapsed()).during("timing the device")?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is live, and is not used again.
        self.context
            .release("destroying an event", || unsafe { result::event::destroy(self.handle.0) });
    }
}
