//! Runs the benchmarks here, and writes their page.

use crate::process::{self, Environment};
use crate::test::Survey;
use crate::tools::Tools;
use crate::workspace::{Artifacts, Workspace};
use anyhow::Result;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

/// Names a folder in which the peer's dependencies, a quarter of an hour's work, stay built.
const PEER_TARGET: &str = "CUBECL_PEER_TARGET_DIR";

#[derive(clap::Args)]
pub struct Options {
    /// Compares with the published CubeCL, which is built in CUBECL_PEER_TARGET_DIR if that is set
    #[arg(long)]
    peer: bool,
    /// Runs on the host's processor, against OpenBLAS, faer and rayon
    #[arg(long, conflicts_with = "peer")]
    native: bool,
    /// Options for `cubecl-bench run`, such as --case and --sweep; try `-- --help`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    options: Vec<OsString>,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<ExitCode> {
    let bench = build(workspace)?;
    let environment =
        if options.native { Environment::default() } else { drivers(workspace, &bench)? };
    let mut command = environment.command(bench);
    command.args(["run", "--out"]).arg(latest(workspace));
    if options.peer {
        // Its first call on cooperative matrices alone takes most of the usual limit.
        command.arg("--limit=200").arg("--peer").arg(build_peer(workspace)?);
    } else if options.native {
        command.arg("--host").arg(build_host(workspace)?);
    }
    process::exit_code(command.args(&options.options))
}

/// The machine's own drivers if it has a GPU, or else lavapipe.
fn drivers(workspace: &Workspace, bench: &Path) -> Result<Environment> {
    let tools = Tools::provide(workspace);
    let has_gpu = Survey::take(bench, &tools.hardware())?.devices().any(|device| device.is_gpu);
    Ok(if has_gpu { tools.hardware() } else { tools.lavapipe() })
}

/// With no records given, it takes the last run's, unless that was taken before.
pub fn report(workspace: &Workspace, records: &[PathBuf]) -> Result<ExitCode> {
    let mut command = Command::new(build(workspace)?);
    command.arg("report").arg("--kept").arg(workspace.root.join("bench/results"));
    command.arg("--page").arg(workspace.root.join("docs/benchmarks.md"));
    let last_run = Some(latest(workspace)).filter(|path| records.is_empty() && path.exists());
    print!("{}", process::stdout(command.args(records).args(&last_run))?);
    last_run.map(fs::remove_file).transpose()?;
    Ok(ExitCode::SUCCESS)
}

pub fn adopt(workspace: &Workspace, records: &[PathBuf]) -> Result<ExitCode> {
    let mut command = Command::new(build(workspace)?);
    command
        .args(["adopt", "--table"])
        .arg(workspace.root.join("cubecl-matmul/src/plan/winners.txt"));
    process::exit_code(command.args(records).args(records.is_empty().then(|| latest(workspace))))
}

fn build(workspace: &Workspace) -> Result<PathBuf> {
    Ok(workspace.build(&["--profile=bench", "--bin", "cubecl-bench"])?.get("cubecl-bench")?.into())
}

fn build_peer(workspace: &Workspace) -> Result<PathBuf> {
    let target = std::env::var_os(PEER_TARGET).filter(|folder| !folder.is_empty());
    let target = target.map_or_else(|| workspace.scratch.join("peer"), PathBuf::from);
    // The lock file is not committed, so it is kept with the dependencies that were built from it.
    let (lock, kept) = (workspace.root.join("bench/peer/Cargo.lock"), target.join("Cargo.lock"));
    if kept.exists() {
        fs::copy(&kept, &lock)?;
    }
    let mut cargo = workspace.cargo(&["build", "--release"]);
    cargo.arg("--manifest-path=bench/peer/Cargo.toml");
    let built = Artifacts::of(cargo.env("CARGO_TARGET_DIR", std::path::absolute(target)?))?;
    fs::copy(lock, kept)?;
    Ok(built.get("peer-bench")?.into())
}

fn build_host(workspace: &Workspace) -> Result<PathBuf> {
    let mut cargo = workspace.cargo(&["build", "--release"]);
    cargo.arg("--manifest-path=bench/host/Cargo.toml");
    // The rivals get every instruction that this processor has, as our kernels do.
    cargo.env("RUSTFLAGS", "-C target-cpu=native").env_remove("CARGO_ENCODED_RUSTFLAGS");
    let built = Artifacts::of(cargo.env("CARGO_TARGET_DIR", workspace.scratch.join("host")))?;
    Ok(built.get("host-bench")?.into())
}

fn latest(workspace: &Workspace) -> PathBuf {
    workspace.scratch.join("bench.json")
}
