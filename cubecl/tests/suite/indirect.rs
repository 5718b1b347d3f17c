//! Cube counts that are read from a buffer.

use crate::support::*;
use crate::{client, own_client};
use cubecl::pipeline::{commit_copies, copy_async, wait_copies};
use cubecl::prelude::*;

#[cube(launch)]
fn positions(out: &mut [[u32; 8]]) {
    out[ABSOLUTE_POS] = [
        CUBE_POS_X,
        CUBE_POS_Y,
        CUBE_POS_Z,
        CUBE_COUNT_X,
        CUBE_COUNT_Y,
        CUBE_COUNT_Z,
        CUBE_POS as u32,
        out[ABSOLUTE_POS][7] + 1,
    ];
}

#[test]
fn a_grid_from_a_buffer_is_like_one_from_the_host() -> Outcome {
    let (client, dim) = (client(), CubeDim::new_1d(2));
    for counts in [&[3][..], &[0], &[35, 9], &[5, 20, 3], &[u32::MAX, u32::MAX, 0]] {
        let axis = |axis: usize| counts.get(axis).copied().unwrap_or(1);
        let (mut direct, mut indirect) = (client.zeros(640)?, client.zeros(640)?);
        positions::launch(client, CubeCount::new_3d(axis(0), axis(1), axis(2)), dim, &mut direct)?;
        let buffer = client.upload(&[&[7], counts].concat())?;
        positions::launch(client, CubeCount::indirect(buffer.slice(1..)?), dim, &mut indirect)?;
        assert!(client.read(&indirect)? == client.read(&direct)?, "{counts:?}");
    }
    Ok(())
}

#[cube(launch)]
fn decide(wanted: &[u32], cubes: &mut [u32]) {
    cubes[0] = wanted[0] * 100;
}

/// Some units leave early, and each cube reuses its shared memory.
#[cube(launch)]
fn reverse(x: &mut [u32]) {
    let (mut tile, own) = (Shared::<[u32]>::new_slice(4), UNIT_POS as usize);
    tile[own] = x[ABSOLUTE_POS];
    sync_cube();
    if own == CUBE_POS % 4 {
        return;
    }
    x[ABSOLUTE_POS] = tile[3 - own];
}

#[test]
fn a_replay_runs_as_many_cubes_as_an_earlier_kernel_decides() -> Outcome {
    let (client, dim) = (client(), CubeDim::new_1d(4));
    let (mut wanted, mut x) = (client.zeros(1)?, counting(2400)?);
    let (recording, ()) = client.record(|client| {
        let mut cubes = client.zeros(1)?;
        decide::launch(client, ONE_CUBE, ONE_UNIT, &wanted, &mut cubes)?;
        reverse::launch(client, CubeCount::indirect(&cubes), dim, &mut x)
    })?;
    let mut expected = Vec::from_iter(0..2400);
    for hundreds in [1, 6, 0] {
        client.write(&mut wanted, &[hundreds]).and(recording.replay())?;
        for (cube, tile) in expected.chunks_mut(4).enumerate().take(hundreds as usize * 100) {
            let kept = tile[cube % 4];
            tile.reverse();
            tile[cube % 4] = kept;
        }
        assert!(client.read(&x)? == expected, "{hundreds} hundred cubes");
    }
    Ok(())
}

#[cube(launch)]
fn with_barrier() {
    Shared::<Barrier>::new().init(1);
}

#[test]
fn a_bad_grid_in_a_buffer_is_an_error() -> Outcome {
    let client = own_client();
    let (mut counts, mut out) = (client.upload(&[1 << 16, 1 << 16, 1, 1])?, client.zeros(1)?);
    let mut launch = |len| {
        positions::launch(&client, CubeCount::indirect(counts.slice(..len)?), ONE_UNIT, &mut out)
    };
    assert_invalid(launch(0), "1 to 3 axes, not 0");
    assert_invalid(launch(4), "1 to 3 axes, not 4");
    launch(2)?;
    let fault = client.sync().unwrap_err().to_string();
    assert!(
        fault.contains("indirect.rs:") && fault.contains("counts 2^32 cubes or more"),
        "{fault}"
    );
    launch(1)?;
    assert!(client.sync().unwrap_err().to_string().contains("index out of range"));

    let (wanted, rest) = counts.split_at_mut(2)?;
    let (grid, cubes) = rest.split_at_mut(1)?;
    let grid = CubeCount::indirect(grid);
    decide::launch(&client, grid, ONE_UNIT, wanted, cubes)?;
    assert_miswritten(
        with_barrier::launch(&client, grid, ONE_UNIT),
        "cannot take its cube count from a buffer",
    );
    assert_eq!(client.read(counts.slice(3..)?)?, [100 << 16]);
    Ok(())
}

#[cube(launch)]
fn staged_sums(x: &[u32], sums: &mut [u32]) {
    let (mut stage, own) = (Shared::<[u32]>::new_slice(32), UNIT_POS as usize);
    copy_async(&mut stage[own], x, ABSOLUTE_POS, true);
    commit_copies();
    wait_copies(0);
    sync_cube();
    let sum = cubecl::std::cube_sum(stage[31 - own]);
    if own == 0 {
        sums[CUBE_POS] = sum;
    }
}

#[test]
fn cubes_that_take_turns_copy_and_sum_within_one_buffer() -> Outcome {
    const CUBES: u32 = 300;
    let mut arena = counting(33 * CUBES + 1)?;
    let (x, rest) = arena.split_at_mut(32 * CUBES as usize)?;
    let (mut sums, mut count) = rest.split_at_mut(CUBES as usize)?;
    client().write(count.slice_mut(..)?, &[CUBES])?;
    staged_sums::launch(
        client(),
        CubeCount::indirect(count),
        CubeDim::new_1d(32),
        x,
        sums.slice_mut(..)?,
    )?;
    assert_eq!(client().read(sums)?, Vec::from_iter((0..CUBES).map(|cube| cube * 1024 + 496)));
    Ok(())
}
