//! Development tasks, run as `cargo xtask TASK`.

mod process;
mod simulator;
mod test;
mod tools;
mod workspace;

use anyhow::Result;
use clap::Parser;
use std::path::PathBuf;
use std::process::ExitCode;
use workspace::Workspace;

/// Development tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Runs the tests on every device, with pinned drivers and validators
    Test(test::Options),
    /// Runs a command with the PTX simulator as its CUDA driver
    Sim(simulator::Options),
    /// Runs each PTX matmul in a folder on the simulator, and checks its result
    SimCheck {
        /// Holds NAME.ptx and NAME.json for each kernel
        dir: PathBuf,
    },
}

fn run(task: Task) -> Result<ExitCode> {
    let workspace = Workspace::locate()?;
    match task {
        Task::Test(options) => test::run(&workspace, &options),
        Task::Sim(options) => simulator::run(&workspace, &options),
        Task::SimCheck { dir } => simulator::check(&workspace, &dir),
    }
}

fn main() -> ExitCode {
    run(Task::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
