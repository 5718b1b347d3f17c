//! `cargo xtask test`: runs the rows of the test matrix, and ends with a table of them.

mod chromium;
mod devices;
mod dumps;
mod errors;
mod examples;
mod log;
mod rows;
mod runner;

pub use devices::Survey;

use crate::tools::Tools;
use crate::workspace::{Workspace, fresh_folder};
use anyhow::Result;
use log::Log;
use runner::{Runner, Skip};
use std::process::ExitCode;
use std::time::{Duration, Instant};

#[derive(clap::Args)]
pub struct Options {
    /// The rows to run, or groups of them such as `vulkan` and `sim` [default: all]
    rows: Vec<String>,
    /// Runs the long rows whole, as naming them does
    #[arg(long)]
    full: bool,
    /// Lists the rows, and runs nothing
    #[arg(long)]
    list: bool,
    /// How long any one program may run
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u64,
    /// Arguments for the suite, such as a filter
    #[arg(last = true)]
    suite_arguments: Vec<String>,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<ExitCode> {
    // The suite runs whatever matches any filter, so a short row's would widen the user's.
    let rows = rows::chosen(&options.rows, options.full || !options.suite_arguments.is_empty())?;
    if options.list {
        rows.iter().for_each(|row| println!("{:<16}{}", row.name, row.about));
        return Ok(ExitCode::SUCCESS);
    }
    let tools = Tools::provide(workspace);
    let (pinned, in_ci) = (tools.are_pinned(), std::env::var("CI").is_ok_and(|ci| ci == "true"));
    let runner = Runner::new(workspace, tools, &options.suite_arguments, &rows)?;
    if options.rows.is_empty() {
        fresh_folder(&runner.dumps)?;
    }
    let (mut table, mut failed) = (String::new(), false);
    for row in &rows {
        println!("== {}: {}", row.name, row.about);
        let path = workspace.scratch.join("logs").join(format!("{}.log", row.name));
        let mut log = Log::new(path, Duration::from_secs(options.timeout))?;
        let start = Instant::now();
        let (verdict, note) = match runner.run(row, &mut log) {
            Ok(note) if row.only.is_empty() => ("ok", note),
            Ok(note) => ("ok", format!("{note} (in part; --full runs the rest)")),
            Err(error) if error.is::<Skip>() && row.may_skip(pinned, in_ci) => {
                ("skipped", error.to_string())
            }
            Err(error) => {
                failed = true;
                log.show();
                println!("{} failed: {error:#}", row.name);
                ("FAILED", format!("{error:#}"))
            }
        };
        let (name, seconds) = (&row.name, start.elapsed().as_secs());
        let (passed, skipped) = (log.passed(), log.skipped());
        table += &format!("{name:<16}{verdict:<8}{passed:>6}{skipped:>8}{seconds:>6} s  {note}\n");
    }
    print!("\n{:<16}{:<8}{:>6}{:>8}{:>8}\n{table}", "row", "result", "passed", "skipped", "time");
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
