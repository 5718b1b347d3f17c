//! The part of NVRTC's C interface that the backend calls.

use crate::arch::Arch;
use crate::driver::Version;
use crate::library::{FoundLibrary, find_library, remedy};
use cubecl_runtime::Error;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

type Status = c_int;
type Handle = *mut c_void;
type Strings = *const *const c_char;

const SUCCESS: Status = 0;
const BUILTIN_OPERATION_FAILURE: Status = 7;

/// The two functions that give one of a program's outputs: its size, and its bytes.
type Getter = (
    unsafe extern "C" fn(Handle, *mut usize) -> Status,
    unsafe extern "C" fn(Handle, *mut u8) -> Status,
);

/// The loaded library. Threads may compile at once.
pub(crate) struct Nvrtc {
    pub version: Version,
    pub path: PathBuf,
    /// The architectures that it compiles for.
    pub archs: Vec<Arch>,
    create: unsafe extern "C" fn(
        *mut Handle,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> Status,
    compile: unsafe extern "C" fn(Handle, c_int, Strings) -> Status,
    destroy: unsafe extern "C" fn(*mut Handle) -> Status,
    describe: unsafe extern "C" fn(Status) -> *const c_char,
    log: Getter,
    ptx: Getter,
    cubin: Getter,
}

/// What a compilation made.
pub(crate) struct Compiled {
    pub ptx: CString,
    /// Empty for a virtual architecture.
    pub cubin: Vec<u8>,
    pub log: String,
}

/// # Safety
///
/// `F` is the type of the function `name`.
unsafe fn function<F: Copy>(found: &FoundLibrary, name: &str) -> Result<F, Error> {
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    let symbol = unsafe { found.library.get::<F>(name) };
    symbol.map(|symbol| *symbol).map_err(|_| broken(found, &format!("it lacks {name}")))
}

fn broken(found: &FoundLibrary, reason: &str) -> Error {
    let (path, remedy) = (found.path.display(), remedy("nvrtc", u32::MAX));
    Error::NoDevice(format!("{path} is not a working NVRTC: {reason}. {remedy}"))
}

impl Nvrtc {
    /// The process's one NVRTC.
    pub(crate) fn get() -> Result<&'static Self, Error> {
        static LOADED: OnceLock<Result<Nvrtc, Error>> = OnceLock::new();
        LOADED.get_or_init(Self::load).as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self, Error> {
        type Query = unsafe extern "C" fn(*mut c_int) -> Status;
        type PairQuery = unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status;
        let found = &find_library("nvrtc", "nvrtc-builtins")?;
        let check = |status| match status {
            SUCCESS => Ok(()),
            _ => Err(broken(found, &format!("a query failed with status {status}"))),
        };
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: each type is the one in nvrtc.h, and `archs` has the length that was asked for.
        unsafe {
            check(function::<PairQuery>(found, "nvrtcVersion")?(&mut major, &mut minor))?;
            check(function::<Query>(found, "nvrtcGetNumSupportedArchs")?(&mut count))?;
            let mut archs = vec![0; count as usize];
            check(function::<Query>(found, "nvrtcGetSupportedArchs")?(archs.as_mut_ptr()))?;
            let getter = |name| -> Result<Getter, Error> {
                Ok((function(found, &format!("{name}Size"))?, function(found, name)?))
            };
            Ok(Self {
                version: Version { major: major as u32, minor: minor as u32 },
                path: found.path.clone(),
                archs: archs.into_iter().map(|arch| Arch(arch as u32)).collect(),
                create: function(found, "nvrtcCreateProgram")?,
                compile: function(found, "nvrtcCompileProgram")?,
                destroy: function(found, "nvrtcDestroyProgram")?,
                describe: function(found, "nvrtcGetErrorString")?,
                log: getter("nvrtcGetProgramLog")?,
                ptx: getter("nvrtcGetPTX")?,
                cubin: getter("nvrtcGetCUBIN")?,
            })
        }
    }

    /// Compiles `source`. The error is the compiler's message.
    pub(crate) fn compile(&self, source: &str, options: &[&str]) -> Result<Compiled, String> {
        let c_string = |text: &str| CString::new(text).map_err(|error| error.to_string());
        let source = c_string(source)?;
        let options =
            options.iter().map(|option| c_string(option)).collect::<Result<Vec<_>, _>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let mut program = Program { nvrtc: self, handle: null_mut() };
        // SAFETY: the strings end in NUL and outlive the calls, and the counts are the arrays'.
        let status = unsafe {
            let (source, name) = (source.as_ptr(), c"kernel.cu".as_ptr());
            self.check((self.create)(&mut program.handle, source, name, 0, null(), null()))?;
            (self.compile)(program.handle, options.len() as c_int, options.as_ptr())
        };
        let log = program.text(self.log)?.to_string_lossy().into_owned();
        self.check(status).map_err(|error| format!("{error}\n{log}"))?;
        Ok(Compiled { ptx: program.text(self.ptx)?, cubin: program.bytes(self.cubin)?, log })
    }

    fn check(&self, status: Status) -> Result<(), String> {
        match status {
            SUCCESS => Ok(()),
            BUILTIN_OPERATION_FAILURE => Err(format!(
                "{} could not load its nvrtc-builtins library, which belongs in the same folder. {}",
                self.path.display(),
                remedy("nvrtc", self.version.major)
            )),
            // SAFETY: any status has a static description.
            _ => Err(unsafe { CStr::from_ptr((self.describe)(status)) }.to_string_lossy().into()),
        }
    }
}

struct Program<'a> {
    nvrtc: &'a Nvrtc,
    handle: Handle,
}

impl Program<'_> {
    fn bytes(&self, (size_of, copy): Getter) -> Result<Vec<u8>, String> {
        let mut size = 0;
        // SAFETY: the program is live.
        self.nvrtc.check(unsafe { size_of(self.handle, &mut size) })?;
        let mut bytes = vec![0; size];
        if size > 0 {
            // SAFETY: the buffer has the size that was asked for.
            self.nvrtc.check(unsafe { copy(self.handle, bytes.as_mut_ptr()) })?;
        }
        Ok(bytes)
    }

    fn text(&self, getter: Getter) -> Result<CString, String> {
        Ok(CStr::from_bytes_until_nul(&self.bytes(getter)?).unwrap_or_default().into())
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: the program is live, and is not used again.
            unsafe { (self.nvrtc.destroy)(&mut self.handle) };
        }
    }
}
