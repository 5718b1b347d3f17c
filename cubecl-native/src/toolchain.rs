//! Finds the system's C compiler, runs it, and loads what it builds.
//!
//! A library is only ever loaded from a folder that this process has just made for itself, so nothing can
//! replace it between being verified and being run.

use crate::codegen;
use crate::processor::Processor;
use crate::program::Program;
use cubecl_ir::{Elem, Kernel};
use cubecl_runtime::Error;
use cubecl_runtime::backend::{CacheEntry, Compiler, dump, setting};
use libloading::Library;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::{fs, io};

const INSTALL: &str = "Install GCC or Clang, with `apt install gcc`, `dnf install gcc` or \
    `xcode-select --install`, or set CC to one";

/// Integers wrap, and floats are neither fused nor reordered. The code is already in vectors. They come after
/// any in `CC`, some of which would link code that changes the whole process as it loads.
const FLAGS: &str = "-std=gnu11 -O2 -fPIC -shared -pipe -w -fwrapv -fno-strict-aliasing \
    -ffp-contract=off -fno-fast-math -fno-unsafe-math-optimizations -fno-math-errno \
    -fno-sanitize=all -fno-tree-vectorize -fno-stack-protector";

/// The lines of a compiler's complaint that an error repeats.
const QUOTED_LINES: usize = 12;

pub(crate) struct Toolchain {
    /// The program, then its arguments.
    command: Vec<OsString>,
    /// The first line of its `--version`.
    version: String,
    processor: Processor,
}

/// The words of a command as `make` would take it, unless all of it names a file.
fn words(command: OsString) -> Vec<OsString> {
    match command.to_str().filter(|_| !Path::new(&command).is_file()) {
        Some(text) => text.split_whitespace().map(Into::into).collect(),
        None => vec![command],
    }
}

/// What a command prints, or why it failed.
fn run(command: &mut Command) -> Result<String, String> {
    let output = command.stdin(Stdio::null()).output().map_err(|error| error.to_string())?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint = Vec::from_iter(complaint.lines().take(QUOTED_LINES)).join("\n");
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => Err(format!("{}: {complaint}", output.status)),
    }
}

impl Toolchain {
    pub(crate) fn find(chosen: Option<OsString>, processor: Processor) -> Result<Self, Error> {
        if !cfg!(all(unix, target_pointer_width = "64")) {
            return Err(Error::NoDevice(
                "`native` needs a 64-bit Unix, such as Linux or macOS".into(),
            ));
        }
        let identify = |command: Vec<OsString>| {
            let version = run(Command::new(&command[0]).args(&command[1..]).arg("--version"))?;
            let version = version.lines().next().unwrap_or_default().into();
            Ok::<_, String>(Self { command, version, processor })
        };
        let named = chosen
            .map(words)
            .filter(|words| !words.is_empty())
            .map(|words| (words, "the C compiler"));
        let from_cc = || Some((words(setting("CC")?), "CC")).filter(|(words, _)| !words.is_empty());
        let found = match named.or_else(from_cc) {
            Some((command, source)) => {
                let typed = command.join(" ".as_ref());
                identify(command).map_err(|why| {
                    format!("{source} is `{}`, which does not run ({why})", typed.display())
                })
            }
            None => ["cc", "gcc", "clang"]
                .into_iter()
                .find_map(|name| identify(vec![name.into()]).ok())
                .ok_or(
                    "`native` needs a C compiler, and there is no `cc`, `gcc` or `clang`".into(),
                ),
        };
        found.map_err(|why| Error::NoDevice(format!("{why}. {INSTALL}")))
    }

    pub(crate) fn version(&self) -> &str {
        &self.version
    }

    /// All that decides a library, but for its source.
    fn identity(&self) -> String {
        let (system, flags) =
            ([std::env::consts::OS, std::env::consts::ARCH], self.processor.flags());
        format!("native {system:?} {:?} {} {FLAGS} {flags:?}", self.command, self.version)
    }

    /// Builds and loads a kernel that does nothing, so that a compiler that is too old or is for another
    /// machine costs only this device, and not the program's first launch.
    pub(crate) fn check(&self) -> Result<(), Error> {
        static WORKING: Mutex<Vec<String>> = Mutex::new(Vec::new());
        let mut working = WORKING.lock().unwrap_or_else(PoisonError::into_inner);
        if !working.contains(&self.identity()) {
            let source = codegen::generate(
                &Kernel::new("nothing", [1; 3], Elem::U32),
                self.processor.lanes,
            )?;
            self.library(&source.text).map_err(|why| {
                Error::NoDevice(format!(
                    "`native` cannot build and load C with {}: {why}",
                    self.version
                ))
            })?;
            working.push(self.identity());
        }
        Ok(())
    }

    fn library(&self, source: &str) -> Result<Library, String> {
        let entry = CacheEntry::private(&[self.identity().as_bytes(), source.as_bytes()]);
        // What was linked on another machine that shares the folder may not load on this one.
        if let Some(Ok(library)) = entry.as_ref().and_then(CacheEntry::read).map(|code| load(&code))
        {
            return Ok(library);
        }
        let code = self.build(source)?;
        let library = load(&code)?;
        entry.inspect(|entry| entry.write(&code));
        Ok(library)
    }

    fn build(&self, source: &str) -> Result<Vec<u8>, String> {
        let _span = tracing::debug_span!("cc").entered();
        let folder = folder_with("kernel.c", source.as_bytes())?;
        let [input, output] = ["kernel.c", "kernel.so"].map(|name| folder.path().join(name));
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).args(FLAGS.split(' ')).args(self.processor.flags());
        run(command.args(["-x", "c"]).arg(input).arg("-o").arg(&output).arg("-lm"))?;
        fs::read(output).map_err(|error| format!("the compiler left no library: {error}"))
    }
}

/// A new folder that only the user may enter, with one file.
fn folder_with(name: &str, contents: &[u8]) -> Result<tempfile::TempDir, String> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let made = builder.prefix("cubecl-").tempdir();
    let filled =
        made.and_then(|folder| fs::write(folder.path().join(name), contents).map(|()| folder));
    filled.map_err(|error: io::Error| {
        format!("cannot write a temporary file ({error}): set TMPDIR to another folder")
    })
}

fn load(code: &[u8]) -> Result<Library, String> {
    let folder = folder_with("kernel.so", code)?;
    // SAFETY: it is the user's own compiler's build of generated code, which runs nothing as it loads.
    unsafe { Library::new(folder.path().join("kernel.so")) }.map_err(|error| {
        let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
        format!("cannot load what it built ({cause}). If that folder is mounted `noexec`, set TMPDIR to another")
    })
}

impl Compiler for Toolchain {
    type Program = Program;

    fn compile(&self, kernel: &Kernel) -> Result<Program, Error> {
        let source = codegen::generate(kernel, self.processor.lanes)?;
        dump(kernel, "c", || &source.text)?;
        Program::new(kernel, self.processor.lanes, &source, || self.library(&source.text))
    }
}
