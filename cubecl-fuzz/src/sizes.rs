//! Measures the compiler, from tracing to each target's code, on kernels of growing size.

mod shapes;
mod target;

use anyhow::{Context, Result, ensure};
use shapes::SHAPES;
use std::fs;
use std::process::Command;
use target::{TARGETS, compile, instructions};

/// Instructions in the legal kernel.
const SIZES: [usize; 2] = [10_000, 100_000];

/// Prints a table. Each figure comes from a process of its own, which has a fresh peak of memory.
pub fn table() -> Result<()> {
    println!("| Shape | {} |\n|---{}|", TARGETS.join(" | "), "|---".repeat(TARGETS.len()));
    for (shape, _) in SHAPES {
        let cell = |target| {
            let [small, large] = SIZES.map(|size| in_child(shape, target, size));
            let ([time, memory], [more_time, more_memory]) = (small?, large?);
            Ok(format!("{time} → {more_time} ms, {memory} → {more_memory} MiB"))
        };
        let cells = TARGETS.into_iter().map(cell).collect::<Result<Vec<_>>>()?;
        println!("| {shape} | {} |", cells.join(" | "));
    }
    Ok(())
}

fn in_child(shape: &str, target: &str, size: usize) -> Result<[u64; 2]> {
    let mut child = Command::new(std::env::current_exe()?);
    let output = child.args(["--size", shape, target, &size.to_string()]).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout)?;
    Ok([number(&text, "ms")?, number(&text, "MiB")?])
}

/// Prints the processor time of one compilation, and how far it raises the peak of memory.
pub fn measure(shape: &str, target: &str, size: usize) -> Result<()> {
    const SAMPLE: usize = 20;
    let (_, launch) = SHAPES.iter().find(|known| known.0 == shape).context("no such shape")?;
    let (few, more) = (instructions(*launch, SAMPLE)?, instructions(*launch, 2 * SAMPLE)?);
    compile(target, *launch, SAMPLE)?;
    let before = used()?;
    compile(target, *launch, size * SAMPLE / (more - few))?;
    let after = used()?;
    println!("ms {}\nMiB {}", (after[0] - before[0]) / 1_000_000, (after[1] - before[1]) >> 10);
    Ok(())
}

/// Nanoseconds that this thread has run, and the most KiB that the process has had resident.
fn used() -> Result<[u64; 2]> {
    let read = |file| fs::read_to_string(file).context("measuring needs Linux's /proc");
    Ok([
        number(&read("/proc/thread-self/schedstat")?, "")?,
        number(&read("/proc/self/status")?, "VmHWM:")?,
    ])
}

/// The number after `label`.
fn number(text: &str, label: &str) -> Result<u64> {
    let word = text.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(word.with_context(|| format!("no `{label}` in {text}"))?.parse()?)
}
