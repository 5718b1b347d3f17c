//! The checker catches a data race in a histogram, and then passes the kernel that has it fixed.
//!
//! On a GPU the first kernel could lose counts, with no error. The `cpu` device names the line.

use cubecl::Error;
use cubecl::prelude::*;
use std::process::ExitCode;

/// Two units with the same letter both read its old count, and both write that plus one.
#[cube(launch)]
fn count_racing(text: &[u8], counts: &mut [u32]) {
    if let Some(&letter) = text.get(ABSOLUTE_POS) {
        counts[letter as usize] += 1;
    }
}

/// An atomic reads and writes in one step. It takes the same buffer of `u32`.
#[cube(launch)]
fn count_atomically(text: &[u8], counts: &mut [Atomic<u32>]) {
    if let Some(&letter) = text.get(ABSOLUTE_POS) {
        counts[letter as usize].fetch_add(1);
    }
}

const TEXT: &[u8] = b"the quick brown fox jumps over the lazy dog";

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let cpu = cubecl::open("cpu")?;
    let (text, dim) = (cpu.upload(TEXT)?, CubeDim::new_1d(64));
    let count = CubeCount::covering(TEXT.len(), dim);

    // The launch itself succeeds. What a kernel does wrong comes from the next `sync` or `read`.
    count_racing::launch(&cpu, count, dim, &text, &mut cpu.zeros(256)?)?;
    match cpu.sync() {
        Err(fault @ Error::Fault { .. }) => println!("Caught: {fault}"),
        Err(other) => return Err(other.into()),
        Ok(()) => return Err("the checker missed the race".into()),
    }

    // The client still works after a fault.
    let mut counts = cpu.zeros(256)?;
    count_atomically::launch(&cpu, count, dim, &text, &mut counts)?;
    let mut expected = [0; 256];
    TEXT.iter().for_each(|&letter| expected[usize::from(letter)] += 1);
    if cpu.read(&counts)? != expected {
        return Err("the fixed kernel miscounted".into());
    }
    println!("Fixed: with atomics there is no race, and every count is right.");
    Ok(())
}

fn main() -> ExitCode {
    if let Err(error) = run() {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
