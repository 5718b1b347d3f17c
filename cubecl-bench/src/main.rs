//! The benchmarks, against other libraries and the published CubeCL, and the bundle's test runner.
//!
//! `run` supervises: kernels run only in its child processes, so that it outlives a crash or a
//! hang. It writes a [`record::Record`], which `report` turns into documentation.

mod adopt;
mod child;
mod devices;
mod kernels;
mod measure;
mod record;
mod report;
mod run;
mod suite;
mod worker;
mod workload;

use anyhow::Result;
use clap::Parser;
use std::process::ExitCode;

/// Benchmarks, and the test suite's runner for machines without Rust.
#[derive(Parser)]
enum Task {
    /// Lists the devices, as JSON
    Devices,
    /// Runs the suite and the benchmarks, and records the results
    Run(run::Options),
    /// Turns records into tables and charts
    Report(report::Options),
    /// Makes a sweep's winners the library's defaults
    Adopt(adopt::Options),
    #[command(hide = true)]
    Worker,
    #[command(hide = true)]
    FirstCall { device: String, product: workload::Workload },
}

/// Returns whether everything that ran was right.
fn perform(task: Task) -> Result<bool> {
    match task {
        Task::Devices => println!("{}", serde_json::to_string(&devices::Survey::take())?),
        Task::Run(options) => return run::run(&options),
        Task::Report(options) => report::run(&options)?,
        Task::Adopt(options) => adopt::run(&options)?,
        Task::Worker => worker::serve()?,
        Task::FirstCall { device, product } => measure::first_call::serve(&device, product)?,
    }
    Ok(true)
}

fn main() -> ExitCode {
    match perform(Task::parse()) {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => eprintln!("error: something failed or did not run"),
        Err(error) => eprintln!("error: {error:#}"),
    }
    ExitCode::FAILURE
}
