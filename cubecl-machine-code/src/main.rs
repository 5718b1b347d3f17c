//! Has GPUs' own compilers compile the library's default kernels, with no GPU, and holds what they
//! make to a table. `cargo xtask machine-code` runs it, and `docs/machine-code.md` explains it.

mod attention;
mod busy;
mod case;
mod chip;
mod common;
mod listing;
mod measure;
mod plain;
mod table;
mod worker;

use anyhow::{Context, Result, ensure};
use case::Case;
use chip::{CHIPS, Chip};
use clap::Parser;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};
use table::Row;

/// Compiles the library's default kernels for real GPUs, and compares them with the table.
#[derive(Parser)]
#[command(
    bin_name = "cargo xtask machine-code",
    override_usage = "cargo xtask machine-code [OPTIONS] [CHIPS]..."
)]
struct Options {
    /// Chips such as sm_90 and iris-xe, or the groups nvidia, mesa and all
    #[arg(default_value = "nvidia")]
    chips: Vec<String>,
    /// Measures this and not the table's cases, as in f32:512x512x512@unit:64x64x8:16x16:shared
    #[arg(long = "case")]
    cases: Vec<Case>,
    /// Measures every plan that the library weighs for each case, its choice first
    #[arg(long, requires = "cases")]
    plans: bool,
    /// Puts the figures in the table
    #[arg(long, conflicts_with = "cases")]
    write: bool,
    /// Leaves out the cases that only sm_90 has
    #[arg(long, conflicts_with_all = ["cases", "write"])]
    short: bool,
    #[arg(long, hide = true)]
    table: PathBuf,
    #[arg(long, hide = true)]
    dumps: PathBuf,
    #[arg(long, hide = true)]
    mesa: Option<PathBuf>,
    #[arg(long, hide = true)]
    i915_shim: Option<PathBuf>,
    /// Prints whether Mesa is needed, and does nothing else
    #[arg(long, hide = true)]
    needs_mesa: bool,
    #[arg(long, hide = true)]
    worker: Option<String>,
}

impl Options {
    fn cases(&self, chip: &Chip) -> Result<Vec<Case>> {
        match self.cases.is_empty() {
            true => case::standard(chip, self.short),
            false => Ok(self.cases.clone()),
        }
    }
}

/// Measures a chip on each processor at once.
fn measure(chips: &[&Chip], options: &Options) -> Result<Vec<Row>> {
    println!("{} seconds", table::heading());
    let waiting = Mutex::new(chips.iter());
    let next = || waiting.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work =
        || Vec::from_iter(std::iter::from_fn(next).map(|chip| worker::measure(chip, options)));
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let count = std::thread::available_parallelism().map_or(1, usize::from);
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("it does not panic")).collect()
    });
    Ok(outcomes.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

/// What is wrong with each row, in words.
fn faults(rows: &[Row], kept: Option<&[Row]>) -> Vec<String> {
    let of = |row: &Row| {
        let mut faults = match kept.map(|kept| kept.iter().find(|old| old.is_about(row))) {
            Some(Some(old)) => row.regressions(old),
            Some(None) => vec!["it is not in the table".into()],
            None => Vec::new(),
        };
        faults.extend((row.figures.spills != Some(0)).then(|| "it spills".into()));
        (!faults.is_empty()).then(|| format!("{} {}: {}", row.chip, row.case, faults.join("; ")))
    };
    rows.iter().filter_map(of).collect()
}

fn run(options: &Options) -> Result<()> {
    let chips = chip::chosen(&options.chips)?;
    if let Some(name) = &options.worker {
        return worker::serve(chip::chosen(std::slice::from_ref(name))?[0], options);
    } else if options.needs_mesa {
        println!("{}", chips.iter().any(|chip| !chip.is_nvidia()));
        return Ok(());
    }
    let path = &options.table;
    let mut kept = Vec::new();
    if options.cases.is_empty() && (path.exists() || !options.write) {
        let read = || table::read(&std::fs::read_to_string(path)?);
        kept = read().with_context(|| format!("cannot read {}", path.display()))?;
    }
    let rows = measure(&chips, options)?;
    println!("\nEach kernel's code is under {}", options.dumps.display());
    if !options.cases.is_empty() {
        return Ok(());
    }
    let faults = faults(&rows, (!options.write).then_some(&kept));
    if options.write {
        kept.retain(|row| chips.iter().all(|chip| chip.name != row.chip));
        kept.extend(rows.iter().cloned());
        kept.sort_by_key(|row| CHIPS.iter().position(|chip| chip.name == row.chip));
        std::fs::write(path, table::write(&kept))?;
    }
    let remedy =
        "If a worse figure buys more than it costs, keep it with --write. A spill never does";
    ensure!(faults.is_empty(), "\n{}\n{remedy}", faults.join("\n"));
    let is_kept = |row: &&Row| kept.iter().any(|old| old.to_string() == row.to_string());
    match rows.len() - rows.iter().filter(is_kept).count() {
        0 => println!("All {} rows are as in the table", rows.len()),
        changed => {
            println!("No figure is worse, and {changed} rows have changed: keep them with --write")
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    run(&Options::parse()).map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
