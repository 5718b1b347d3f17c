//! Runs the program that measures machine code, with the compilers that it needs.

use crate::process;
use crate::tools::Tools;
use crate::workspace::{Artifacts, Workspace, files, fresh_folder};
use anyhow::{Context, Result, ensure};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

pub const TARGET: [&str; 2] = ["--bin", "cubecl-machine-code"];

/// Debian's suites, of which the last has the Mesa that the table was made with.
const SUITES: [&str; 2] = ["trixie", "trixie-backports"];
const PACKAGES: [&str; 3] = ["mesa-vulkan-drivers", "mesa-drm-shim", "libvulkan1"];
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Options {
    /// Chips and options; try --help
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    options: Vec<OsString>,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<ExitCode> {
    let (built, tools) =
        (workspace.build(&[TARGET[0], TARGET[1], "--lib"])?, Tools::provide(workspace));
    let mut question = command(workspace, &tools, &built)?;
    let needs_mesa =
        question.arg("--needs-mesa").args(&options.options).output()?.stdout == b"true\n";
    let mut command = command(workspace, &tools, &built)?;
    if needs_mesa {
        command.arg("--mesa").arg(mesa(workspace).context("cannot install Mesa's drivers")?);
        command.arg("--i915-shim").arg(built.get("cubecl_i915_shim")?);
    }
    process::exit_code(command.args(&options.options))
}

/// With no more arguments, it checks NVIDIA's chips.
pub fn command(workspace: &Workspace, tools: &Tools, built: &Artifacts) -> Result<Command> {
    let mut command = tools.nvrtc().command(built.get(TARGET[1])?);
    command.arg("--table").arg(workspace.root.join("bench/machine-code.txt"));
    command.arg("--dumps").arg(workspace.scratch.join("machine-code"));
    Ok(command)
}

/// Unpacks Mesa's drivers with all that they need, unless that has been done. Apt keeps its state
/// beside them, so the system's is left alone.
fn mesa(workspace: &Workspace) -> Result<PathBuf> {
    let folder = workspace.scratch.join("mesa");
    let (root, stamp) = (folder.join("root"), folder.join("installed"));
    if stamp.exists() {
        return Ok(root);
    }
    let is_debian = cfg!(target_arch = "x86_64") && Path::new(KEYRING).exists();
    ensure!(
        is_debian,
        "they are Debian's, for x86-64, and need apt-get and debian-archive-keyring"
    );
    let mirror = debian_mirror()?;
    eprintln!("unpacking Mesa's drivers into {}", root.display());
    fresh_folder(&folder)?;
    for part in ["lists/partial", "cache/archives/partial", "empty"] {
        fs::create_dir_all(folder.join(part))?;
    }
    let sources = SUITES.map(|suite| format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n"));
    fs::write(folder.join("sources.list"), sources.concat())?;
    fs::write(folder.join("status"), "")?;
    let apt = |arguments: &[&str]| {
        let mut apt = Command::new("apt-get");
        for (option, name) in [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "empty"),
            ("State::Lists", "lists"),
            ("State::status", "status"),
            ("Cache", "cache"),
        ] {
            apt.arg("-o").arg(format!("Dir::{option}={}", folder.join(name).display()));
        }
        process::stdout(apt.args(["-qq", "-o", "Debug::NoLocking=1"]).args(arguments))
    };
    apt(&["update"])?;
    let install = ["install", "--download-only", "--no-install-recommends", "-t", SUITES[1]];
    apt(&[&install[..], &PACKAGES].concat())?;
    for package in files(&folder.join("cache/archives"), "deb") {
        process::stdout(Command::new("dpkg-deb").arg("--extract").arg(package).arg(&root))?;
    }
    fs::write(stamp, "")?;
    Ok(root)
}

/// The mirror that the system is set up to use.
fn debian_mirror() -> Result<String> {
    let mut apt = Command::new("apt-get");
    apt.args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)"]);
    let mirrors = process::stdout(&mut apt)?;
    let debian = mirrors.lines().find(|mirror| mirror.ends_with("/debian/"));
    debian.map(Into::into).context("apt's sources name no mirror of Debian")
}
