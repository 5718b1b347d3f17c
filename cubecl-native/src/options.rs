//! What a program or its environment may choose.

use cubecl_runtime::Error;
use cubecl_runtime::backend::{is_off, setting};
use std::ffi::OsString;

const MAX_THREADS: u32 = 4096;

/// How [`open_with`](crate::open_with) sets the device up. What is not set here comes from the environment.
///
/// ```
/// let client = cubecl_native::open_with(cubecl_native::Options::new().threads(3))?;
/// assert_eq!(client.capabilities().multiprocessors, Some(3));
/// # Ok::<(), cubecl_runtime::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Options {
    threads: Option<u32>,
    plane_width: Option<u32>,
    compiler: Option<OsString>,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the threads that run a launch, its caller among them. The default is `CUBECL_THREADS`, or else
    /// one for each core that the process may use.
    pub fn threads(self, threads: u32) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Sets the units in a plane: 4, 8 or 16. The default is `CUBECL_PLANE_WIDTH`, or else the `f32`s in the
    /// processor's widest register. A wider plane than that works, slowly.
    pub fn plane_width(self, plane_width: u32) -> Self {
        Self { plane_width: Some(plane_width), ..self }
    }

    /// Sets the C compiler, which may be followed by arguments. The default is `CC`, or else the first of
    /// `cc`, `gcc` and `clang` that is installed.
    pub fn compiler(self, command: impl Into<OsString>) -> Self {
        Self { compiler: Some(command.into()), ..self }
    }

    pub(crate) fn compiler_command(&self) -> Option<OsString> {
        self.compiler.clone()
    }

    pub(crate) fn checked_threads(&self) -> Result<u32, Error> {
        let rule = format!("a number of threads from 1 to {MAX_THREADS}");
        let threads =
            number(self.threads, "CUBECL_THREADS", &rule, |n| (1..=MAX_THREADS).contains(&n))?;
        let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        Ok(threads.unwrap_or_else(cores))
    }

    pub(crate) fn checked_plane_width(&self) -> Result<Option<u32>, Error> {
        let rule = "a plane width of 4, 8 or 16";
        number(self.plane_width, "CUBECL_PLANE_WIDTH", rule, |width| matches!(width, 4 | 8 | 16))
    }
}

/// The number that was `chosen`, or else a `variable`'s.
fn number(
    chosen: Option<u32>,
    variable: &str,
    rule: &str,
    holds: fn(u32) -> bool,
) -> Result<Option<u32>, Error> {
    let (number, given) = match (chosen, setting(variable).filter(|typed| !is_off(typed))) {
        (Some(number), _) => (Some(number), number.to_string()),
        (None, Some(typed)) => {
            let number = typed.to_str().and_then(|typed| typed.parse().ok());
            (number, format!("{variable} is `{}`, which", typed.display()))
        }
        (None, None) => return Ok(None),
    };
    let refusal = || Error::InvalidArgument(format!("{given} is not {rule}"));
    number.filter(|&number| holds(number)).ok_or_else(refusal).map(Some)
}
