//! A first kernel: counts the Collatz steps of each number, with one unit for each.

use cubecl::prelude::*;
use std::error::Error;
use std::process::ExitCode;

/// Kernels can call a `#[cube]` function, and so can the host.
#[cube]
fn steps_to_one(start: u32) -> u32 {
    let (mut n, mut steps) = (start, 0);
    while n > 1 {
        n = if n.is_multiple_of(2) { n / 2 } else { 3 * n + 1 };
        steps += 1;
    }
    steps
}

/// Every unit runs this, each with its own `ABSOLUTE_POS`.
#[cube(launch)]
fn collatz(numbers: &[u32], steps: &mut [u32]) {
    // Units come in whole cubes, so the last few have no number.
    if ABSOLUTE_POS < numbers.len() {
        steps[ABSOLUTE_POS] = steps_to_one(numbers[ABSOLUTE_POS]);
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let client = cubecl::client()?;
    let numbers = Vec::from_iter(1..=1000);
    let (input, mut output) = (client.upload(&numbers)?, client.zeros(numbers.len())?);

    // A launch only queues the work. A read waits for it.
    let dim = CubeDim::new_1d(64);
    collatz::launch(&client, CubeCount::covering(numbers.len(), dim), dim, &input, &mut output)?;
    let steps = client.read(&output)?;

    for (&number, &found) in numbers.iter().zip(&steps) {
        let expected = steps_to_one(number);
        if found != expected {
            return Err(format!("{number} took {found} steps, and not {expected}").into());
        }
    }
    println!("On {}, the first numbers reach 1 in {:?} steps.", client.info(), &steps[..10]);
    Ok(())
}

fn main() -> ExitCode {
    if let Err(error) = run() {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
