//! Sums a buffer in five ways, each aimed at a cost that the one before has on a GPU.
//!
//! The numbers are integers, so that every order of addition gives the same total.

use cubecl::prelude::*;
use cubecl::{Client, DeviceClass, Error};
use std::process::ExitCode;
use std::time::Duration;

const UNITS: usize = 256;
const WIDTH: usize = 4;
const VECTORS_PER_UNIT: usize = 8;

/// Step 1: every unit queues for the same word.
#[cube(launch)]
fn atomics(x: &[u32], total: &mut [Atomic<u32>]) {
    if let Some(&value) = x.get(ABSOLUTE_POS) {
        total[0].fetch_add(value);
    }
}

/// Step 2: a cube folds its numbers in half until one is left, and only that goes to the total.
#[cube(launch)]
fn tree(x: &[u32], total: &mut [Atomic<u32>]) {
    let (mut sums, own) = (Shared::<[u32]>::new_slice(UNITS), UNIT_POS as usize);
    // A unit past the end cannot return, since the whole cube must reach each barrier.
    sums[own] = if ABSOLUTE_POS < x.len() { x[ABSOLUTE_POS] } else { 0 };
    let mut half = UNITS / 2;
    while half > 0 {
        sync_cube();
        if own < half {
            sums[own] += sums[own + half];
        }
        half /= 2;
    }
    if own == 0 {
        total[0].fetch_add(sums[0]);
    }
}

/// Step 3: a plane sums in its registers, so two barriers do the work of eight.
#[cube(launch)]
fn planes(x: &[u32], total: &mut [Atomic<u32>]) {
    add_by_planes(if ABSOLUTE_POS < x.len() { x[ABSOLUTE_POS] } else { 0 }, total);
}

#[cube]
fn add_by_planes(value: u32, total: &mut [Atomic<u32>]) {
    let of_cube = Shared::<Atomic<u32>>::new();
    if UNIT_POS == 0 {
        of_cube.store(0);
    }
    sync_cube();
    let of_plane = plane_sum(value);
    if plane_elect() {
        of_cube.fetch_add(of_plane);
    }
    sync_cube();
    if UNIT_POS == 0 {
        total[0].fetch_add(of_cube.load());
    }
}

/// Step 4: a unit loads 32 numbers before it meets the others, 16 bytes at a time.
#[cube(launch)]
fn vectors(x: &[Vector<u32, Const<WIDTH>>], total: &mut [Atomic<u32>]) {
    let mut sums = Vector::<u32, Const<WIDTH>>::new(0);
    // Neighbouring units read neighbouring vectors, which memory serves together.
    for index in (ABSOLUTE_POS..x.len()).step_by(CUBE_COUNT * UNITS) {
        sums += x[index];
    }
    add_by_planes(sums.extract(0) + sums.extract(1) + sums.extract(2) + sums.extract(3), total);
}

type Step<'a> = &'a dyn Fn(&mut TensorHandle<u32>) -> Result<(), Error>;

/// A step's total, and the least time of a few more runs. The first would count compiling too.
fn measure(client: &Client, step: Step) -> Result<(u32, Duration), Error> {
    let mut total = TensorHandle::zeros(client, &[])?;
    step(&mut total)?;
    let (found, mut least) = (total.read(client)?[0], Duration::MAX);
    for _ in 0..3 {
        least = least.min(client.time(|| step(&mut total))?);
    }
    Ok((found, least))
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let client = cubecl::client()?;
    let len = match client.info().class {
        DeviceClass::Interpreter => 10_000,
        DeviceClass::Processor | DeviceClass::Software => 1_000_000,
        _ => 30_000_000,
    };
    let numbers: Vec<_> = (0..len).map(|_| fastrand::u32(..100)).collect();
    let (x, expected) = (TensorHandle::upload(&client, &numbers, &[len])?, numbers.iter().sum());

    let dim = CubeDim::new_1d(UNITS as u32);
    let many = CubeCount::covering(len, dim);
    let few = CubeCount::covering(len.div_ceil(WIDTH * VECTORS_PER_UNIT), dim);
    let steps: [(&str, Step); 5] = [
        ("an atomic for each number", &|total| atomics::launch(&client, many, dim, &x, total)),
        ("a tree in shared memory", &|total| tree::launch(&client, many, dim, &x, total)),
        ("plane operations", &|total| planes::launch(&client, many, dim, &x, total)),
        ("several vectors a unit", &|total| vectors::launch(&client, few, dim, &x, total)),
        ("the library's sum", &|total| cubecl::std::sum_into(&client, &x, None, total)),
    ];

    println!("{len} numbers on {}", client.info());
    for (name, step) in steps {
        match measure(&client, step) {
            Ok((found, time)) if found == expected => println!("{name:<26}{time:>10.1?}"),
            Ok((found, _)) => return Err(format!("{name} gave {found}, not {expected}").into()),
            Err(Error::Unsupported { reason, .. }) => println!("{name:<26}cannot run: {reason}"),
            Err(error) => return Err(error.into()),
        }
    }
    if !client.info().is_gpu() {
        println!("These are software's times, and a GPU may rank the steps differently.");
    }
    Ok(())
}

fn main() -> ExitCode {
    if let Err(error) = run() {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
