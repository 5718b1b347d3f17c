//! Runs the fuzzers, with every backend's stand-in for a GPU.

use crate::process;
use crate::simulator;
use crate::tools::{NO_LLVM_OPTIMISER, Tools};
use crate::workspace::{Artifacts, Workspace};
use anyhow::Result;
use std::ffi::OsString;
use std::process::{Command, ExitCode};

pub const TARGET: [&str; 2] = ["--bin", "fuzz"];

#[derive(clap::Args)]
pub struct Options {
    /// Uses this machine's drivers, and not lavapipe and the simulator
    #[arg(long)]
    hardware: bool,
    /// Options for the fuzzers, such as --seed and --cases; try `-- --help`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    options: Vec<OsString>,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<ExitCode> {
    let (built, tools) =
        (workspace.build(&[TARGET, simulator::TARGET].concat())?, Tools::provide(workspace));
    let mut command = match options.hardware {
        true => tools.hardware().apply(fuzzer(&built)?),
        false => on_stand_ins(workspace, &tools, &built)?,
    };
    process::exit_code(command.args(&options.options))
}

pub fn on_stand_ins(workspace: &Workspace, tools: &Tools, built: &Artifacts) -> Result<Command> {
    // Lavapipe compiles in a third of the time with narrow planes and without LLVM's optimiser.
    let (name, value) = NO_LLVM_OPTIMISER;
    let hasty = tools.lavapipe().set(name, value).set("LP_NATIVE_VECTOR_WIDTH", "128");
    let both = simulator::added_to(hasty, workspace, built)?;
    Ok(tools.nvrtc().apply(both.apply(fuzzer(built)?)))
}

fn fuzzer(built: &Artifacts) -> Result<Command> {
    let mut command = Command::new(built.get("fuzz")?);
    command.arg("--library").arg(built.get("cubecl_fuzz")?);
    Ok(command)
}
