//! Runs the fuzzers. `cargo xtask fuzz` builds this, and gives it drivers.

mod ir;
mod sizes;
mod source;

use anyhow::{Result, ensure};
use clap::Parser;
use std::path::PathBuf;

/// Compares random kernels with rustc, and before and after each pass.
#[derive(Parser)]
#[command(bin_name = "cargo xtask fuzz")]
struct Options {
    /// The first case's seed. Each case after it has the next
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many Rust functions to compare with rustc
    #[arg(long, default_value_t = 0)]
    cases: u64,
    /// How many IR kernels to compare across passes
    #[arg(long, default_value_t = 0)]
    ir_cases: u64,
    /// How many of those also run on `native`, which takes a C compilation for each
    #[arg(long, default_value_t = 0)]
    native_cases: u64,
    /// The devices that run the Rust functions [default: all that there are]
    #[arg(long, value_delimiter = ',')]
    devices: Vec<String>,
    /// Prints the cases, and runs nothing
    #[arg(long)]
    print: bool,
    /// Measures how the compiler's time and memory grow with a kernel's size
    #[arg(long)]
    sizes: bool,
    /// Measures one cell of that table
    #[arg(long, num_args = 3, value_names = ["SHAPE", "TARGET", "INSTRUCTIONS"])]
    size: Vec<String>,
    /// This crate's built library, which has its dependencies beside it
    #[arg(long, hide = true, default_value = "libcubecl_fuzz.rlib")]
    library: PathBuf,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let [shape, target, size] = &options.size[..] {
        return sizes::measure(shape, target, size.parse()?);
    }
    if options.sizes {
        return sizes::table();
    }
    ensure!(options.cases > 0 || options.ir_cases > 0, "give --cases, --ir-cases or both");
    let seeds = |count| options.seed..options.seed.saturating_add(count);
    if options.print {
        seeds(options.ir_cases).for_each(|seed| println!("{}", ir::Case::new(seed).kernel));
        seeds(options.cases).for_each(|seed| println!("{}", source::generate(seed)));
        return Ok(());
    }
    ir::fuzz(seeds(options.ir_cases), options.native_cases)?;
    source::fuzz(seeds(options.cases), &options.library, &options.devices)
}
