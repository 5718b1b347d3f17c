//! Writes random `#[cube]` functions, has rustc compile them in batches, and runs each batch.

mod closure;
mod control;
mod expression;
mod function;
mod iterator;
mod number;
mod option;
mod pattern;
mod rounding;
mod runs;
mod statement;
mod types;
mod variables;

pub use function::generate;

use anyhow::{Context, Result, ensure};
use cubecl_fuzz::batch::PROGRESS;
use std::fmt::Write;
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

/// Functions in one program, which share its generic code and its linking.
const BATCH: usize = 200;

/// Integers wrap, as in a release build, and constants that overflow or panic are no errors.
const FLAGS: [&str; 5] = [
    "--edition=2024",
    "--cap-lints=allow",
    "-Cdebug-assertions=off",
    "-Ccodegen-units=1",
    "-Cstrip=symbols",
];

/// Stops after the first batch that has a mismatch.
pub fn fuzz(seeds: Range<u64>, library: &Path, devices: &[String]) -> Result<()> {
    let library = std::path::absolute(library)?;
    for first in seeds.clone().step_by(BATCH) {
        let batch = first..seeds.end.min(first.saturating_add(BATCH as u64));
        let folder = tempfile::tempdir()?;
        compile(batch.clone(), &library, folder.path())?;
        let status = Command::new(folder.path().join("batch")).args(devices).status()?;
        let last = fs::read_to_string(folder.path().join(PROGRESS)).unwrap_or_default();
        ensure!(status.success(), "source seeds {batch:?} failed: {status}; the last was {last}");
        println!("source seeds {:?} agree with rustc", seeds.start..batch.end);
    }
    Ok(())
}

fn file(seed: u64) -> String {
    format!("case_{seed}.rs")
}

fn compile(seeds: Range<u64>, library: &Path, folder: &Path) -> Result<()> {
    for seed in seeds.clone() {
        fs::write(folder.join(file(seed)), generate(seed))?;
    }
    fs::write(folder.join("batch.rs"), program(seeds.clone())?)?;
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
    // Rustup chooses the toolchain by the current folder, so that stays as it is.
    rustc.args(FLAGS).arg(folder.join("batch.rs")).arg("--out-dir").arg(folder);
    rustc.arg(format!("--remap-path-prefix={}=", folder.display()));
    rustc.arg(format!("--extern=cubecl_fuzz={}", library.display()));
    rustc.args(library.parent().map(|folder| format!("-Ldependency={}", folder.display())));
    let output = rustc.output().context("cannot run rustc")?;
    let errors = String::from_utf8_lossy(&output.stderr);
    for seed in seeds.filter(|&seed| errors.contains(&file(seed))) {
        println!("MISMATCH: source seed {seed} does not compile\n{}", generate(seed));
    }
    ensure!(output.status.success(), "rustc failed:\n{errors}");
    Ok(())
}

fn program(seeds: Range<u64>) -> Result<String> {
    let [mut modules, mut calls, mut cases] = [const { String::new() }; 3];
    for (number, seed) in seeds.enumerate() {
        let (file, call) = (file(seed), format!("case_{seed}::case(words, record)"));
        writeln!(modules, "mod case_{seed};")?;
        writeln!(calls, "if number == {number} {{ result = {call}; }}")?;
        writeln!(
            cases,
            "Case {{ seed: {seed}, file: {file:?}, source: include_str!({file:?}) }},"
        )?;
    }
    Ok(format!(
        "use cubecl_fuzz::{{batch::*, prelude::*}};
        {modules}
        #[cube]
        fn one(all: &mut [u32], #[comptime] number: usize) {{
            let (mut kept, mut result) = (0u32, 0u32);
            let (words, record) = (&mut all[..WORDS], &mut kept);
            {calls}
            note(result, record);
            all[WORDS] = kept;
        }}

        #[cube(launch)]
        fn kernel(
            all: &mut [u32], units: usize, chosen: usize, rounds: u64,
            #[comptime] first: usize, #[comptime] end: usize, #[comptime] repeat: Repeat,
        ) {{
            #[unroll(repeat == Repeat::Never)]
            for _ in 0..if repeat == Repeat::Never {{ 1 }} else {{ rounds }} {{
                #[unroll]
                for number in first..end {{
                    if ABSOLUTE_POS < units && chosen == number {{
                        one(&mut all[ABSOLUTE_POS * (WORDS + 1)..], number);
                    }}
                }}
                meet(all, repeat);
            }}
        }}

        fn main() -> std::process::ExitCode {{
            run(&[{cases}], one, |client, dim, all, work| {{
                let Work {{ units, chosen, rounds, group, repeat }} = work;
                let (count, first, end) = (CubeCount::new_single(), group.start, group.end);
                kernel::launch(client, count, dim, all, units, chosen, rounds, first, end, repeat)
            }})
        }}"
    ))
}
