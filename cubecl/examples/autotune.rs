//! Lets the device choose the tile of a transposing kernel. Run it twice: the winner is remembered.

use cubecl::prelude::*;
use cubecl::{Buffer, DeviceClass, DeviceKind};
use std::error::Error;
use std::fmt;
use std::process::ExitCode;

/// A cube moves one square tile through shared memory, so that it both reads and writes along rows.
#[cube(launch)]
fn transpose(x: &[u32], y: &mut [u32], side: usize, #[comptime] tile: usize) {
    // One spare column keeps a column's items in different banks.
    let mut shared = Shared::<[u32]>::new_slice(tile * (tile + 1));
    let (top, left) = (CUBE_POS_Y as usize * tile, CUBE_POS_X as usize * tile);
    let across = UNIT_POS_X as usize;
    for down in (UNIT_POS_Y as usize..tile).step_by(CUBE_DIM_Y as usize) {
        if top + down < side && left + across < side {
            shared[down * (tile + 1) + across] = x[(top + down) * side + left + across];
        }
    }
    sync_cube();
    for down in (UNIT_POS_Y as usize..tile).step_by(CUBE_DIM_Y as usize) {
        if left + down < side && top + across < side {
            y[(left + down) * side + top + across] = shared[across * (tile + 1) + down];
        }
    }
}

struct Candidate {
    tile: u32,
    rows_of_units: u32,
}

/// A winner is remembered by this text, so it has every field.
impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tiles of {0}x{0}, moved by {0}x{1} units", self.tile, self.rows_of_units)
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let client = cubecl::client()?;
    let side = match client.info().class {
        DeviceClass::Interpreter => 100,
        DeviceClass::Processor | DeviceClass::Software => 500,
        _ => 4000,
    };
    let len = side * side;
    let x = client.upload(&Vec::from_iter(0..len as u32))?;
    let expected = Vec::from_iter((0..len).map(|at| (at % side * side + at / side) as u32));

    // The list need not suit every device. Few have cubes as large as the first, and it is dropped.
    let candidates = [(64, 64), (64, 4), (32, 8), (32, 2), (16, 16), (8, 1)]
        .map(|(tile, rows_of_units)| Candidate { tile, rows_of_units });
    let launch = |&Candidate { tile, rows_of_units }: &Candidate, y: &mut Buffer<u32>| {
        let tiles = (side as u32).div_ceil(tile);
        let (count, dim) = (CubeCount::new_2d(tiles, tiles), CubeDim::new_2d(tile, rows_of_units));
        transpose::launch(&client, count, dim, &x, y, side, tile as usize)
    };

    let mut trials = 0;
    let winner = client.tune(
        "examples::transpose",
        &format!("side={side}"),
        &candidates,
        || client.zeros(len),
        |candidate, y| {
            trials += 1;
            launch(candidate, y)
        },
        |_, y| Ok(client.read(y)? == expected),
    )?;
    println!("{side}x{side} on {}: {winner}", client.info());
    match (trials, client.info().kind) {
        (_, DeviceKind::Cpu) => {
            println!("Times mean nothing here, so the first to work won.")
        }
        (1, _) => println!("It was remembered, so it was only checked."),
        _ => println!("It was the fastest in {trials} trials."),
    }

    let mut y = client.zeros(len)?;
    launch(winner, &mut y)?;
    if client.read(&y)? != expected {
        return Err("the winner's result is not the transpose".into());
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
