//! Asynchronous copies, barriers, tensor maps, clusters and warpgroups, as a user writes them.

use crate::support::{ONE_CUBE, Outcome, assert_invalid, counting, ran};
use crate::{client, own_client};
use cubecl::Error;
use cubecl::pipeline::*;
use cubecl::prelude::*;

/// Each unit copies a vector, or zeros past the end, and reads the one opposite.
#[cube(launch)]
fn mirror<N: Size>(
    source: &[Vector<u32, N>],
    out: &mut [Vector<u32, N>],
    wanted: usize,
    #[comptime] swizzle: Swizzle,
) {
    let (mut stage, unit) =
        (Shared::<[Vector<u32, N>]>::new_swizzled(64, swizzle), UNIT_POS as usize);
    copy_async(&mut stage[unit], source, unit, unit < wanted);
    commit_copies();
    wait_copies(0);
    sync_cube();
    out[unit] = stage[63 - unit];
}

fn run_mirror(
    client: &Client,
    width: usize,
    wanted: usize,
    swizzle: Swizzle,
) -> Result<Vec<u32>, Error> {
    let source = client.upload(&Vec::from_iter(1..=50 * width as u32))?;
    let mut out = client.zeros(64 * width)?;
    mirror::launch(
        client,
        ONE_CUBE,
        CubeDim::new_1d(64),
        width,
        &source,
        &mut out,
        wanted,
        swizzle,
    )?;
    client.read(&out)
}

#[test]
fn copies_land_everywhere_and_swizzles_change_nothing() -> Outcome {
    for (width, swizzle) in [
        (1, Swizzle::None),
        (3, Swizzle::None),
        (4, Swizzle::None),
        (2, Swizzle::B32),
        (4, Swizzle::B128),
    ] {
        let vector = |unit: usize| {
            (1..=width).map(move |lane| if unit < 50 { (unit * width + lane) as u32 } else { 0 })
        };
        let found = run_mirror(client(), width, 50, swizzle)?;
        assert_eq!(found, Vec::from_iter((0..64).rev().flat_map(vector)));
    }
    Ok(())
}

#[test]
fn a_wanted_copy_out_of_range_faults() {
    let error = run_mirror(&own_client(), 4, 51, Swizzle::None).expect_err("the source has 50");
    assert!(
        matches!(&error, Error::Fault { cause, file, .. } if cause.starts_with("index out of range") && *file == file!()),
        "{error}"
    );
}

/// The first plane publishes a number in each round, and the second takes it.
#[cube(launch)]
fn hand_over(numbers: &[u32], out: &mut [u32]) {
    let (barriers, mut mailbox) = (Shared::<[Barrier]>::new_slice(2), Shared::<u32>::new());
    if UNIT_POS < 2 {
        barriers[UNIT_POS as usize].init(1);
    }
    sync_cube();
    for round in 0..numbers.len() {
        if UNIT_POS == 0 {
            barriers[1].wait(round as u32 + 1);
            *mailbox = numbers[round] * 2;
            barriers[0].arrive();
        } else if UNIT_POS == 32 {
            barriers[0].wait(round as u32);
            out[round] = *mailbox;
            barriers[1].arrive();
        }
    }
}

#[test]
fn barriers_pass_values_between_planes() -> Outcome {
    let (client, mut out) = (client(), client().zeros(5)?);
    let launch = hand_over::launch(client, ONE_CUBE, CubeDim::new_1d(64), &counting(5)?, &mut out);
    let missing = if client.capabilities().types.contains(cubecl::Elem::U64) {
        "no barriers"
    } else {
        "the device has no"
    };
    if ran(launch, client.capabilities().barriers, missing) {
        assert_eq!(client.read(&out)?, [0, 2, 4, 6, 8]);
    }
    Ok(())
}

/// Two cubes each load half of a 16×32 tile for both. Each adds its position, and stores its own.
#[cube(launch)]
fn share_tile(source: &TensorMap<u32>, out: &mut TensorMap<u32>, column: i32) {
    let (cluster, barrier) = (Cluster::new(2), Shared::<Barrier>::new());
    let (cube, mut tile) = (cluster.cube_pos(), Shared::<[u32]>::new_swizzled(512, Swizzle::B128));
    if UNIT_POS == 0 {
        barrier.init(1);
    }
    cluster.sync();
    if UNIT_POS == 0 {
        barrier.arrive_expecting(2048);
        source.load_multicast(
            &mut tile[cube as usize * 256..],
            [cube as i32 * 8, column],
            &barrier,
            &cluster,
        );
    }
    barrier.wait(0);
    tile[UNIT_POS as usize] += 1000 * cube;
    publish_shared();
    cluster.sync();
    if UNIT_POS == 0 {
        out.store(&tile, [cube as i32, 0, 0]);
        commit_stores();
        wait_stores(0);
    }
}

#[test]
fn tiles_are_shared_zero_filled_and_clipped() -> Outcome {
    let client = own_client();
    let source = TensorHandle::upload(&client, &Vec::from_iter(1..=12 * 24), &[12, 24])?;
    let mut out = TensorHandle::<u32>::zeros(&client, &[2, 14, 28])?;
    let mut launch = |cubes, tile: &[u32], column| {
        let (source, out) =
            (source.tiles(tile, Swizzle::B128), out.tiles_mut(&[1, 16, 32], Swizzle::B128));
        share_tile::launch(
            &client,
            CubeCount::new_1d(cubes),
            CubeDim::new_1d(512),
            source,
            out,
            column,
        )
    };
    assert_invalid(launch(2, &[8, 16], 0), "not one swizzled line");
    let able = client.capabilities().tensor_maps && client.capabilities().max_cluster > 1;
    if !ran(launch(2, &[8, 32], 4), able, "the device") {
        return crate::support::skip("tensor maps and clusters");
    }
    client.sync()?;
    launch(2, &[8, 32], 1)?;
    let error = client.sync().expect_err("the tile's column is not aligned");
    assert!(matches!(&error, Error::Fault { cause, .. } if cause.contains("16 bytes")), "{error}");
    launch(2, &[8, 32], 4)?;
    assert_invalid(launch(3, &[8, 32], 4), "clusters of 2 cubes");
    let element = |at: u32| {
        let (cube, row, column) = (at / (14 * 28), at / 28 % 14, at % 28 + 4);
        1000 * cube + if row < 12 && column < 24 { row * 24 + column + 1 } else { 0 }
    };
    assert_eq!(out.read(&client)?, Vec::from_iter((0..2 * 14 * 28).map(element)));
    Ok(())
}

/// Loads a 2×4×8 tile at `from`, and stores it at `to`.
#[cube(launch)]
fn move_tile(
    source: &TensorMap<u32>,
    out: &mut TensorMap<u32>,
    from: (i32, i32, i32),
    to: (i32, i32, i32),
) {
    let (barrier, mut tile) = (Shared::<Barrier>::new(), Shared::<[u32]>::new_slice(64));
    if UNIT_POS == 0 {
        barrier.init(1);
    }
    sync_cube();
    if UNIT_POS == 0 {
        barrier.arrive_expecting(256);
        source.load::<u32, 3>(&mut tile, [from.0, from.1, from.2], &barrier);
        barrier.wait(0);
        out.store(&tile, [to.0, to.1, to.2]);
        commit_stores();
        wait_stores(0);
    }
}

#[test]
fn a_tile_is_zero_filled_and_clipped_at_every_edge() -> Outcome {
    let client = client();
    if !client.capabilities().tensor_maps {
        return crate::support::skip("tensor maps");
    }
    let source = TensorHandle::upload(client, &Vec::from_iter(1..=180), &[3, 5, 12])?;
    for (from, to) in [
        ([1, 1, 4], [0, 0, 0]),
        ([-1, -2, -4], [1, 1, 4]),
        ([2, 3, 8], [0, 1, 0]),
        ([0, 0, 0], [2, 3, 8]),
        ([0, 0, 12], [0, 0, 0]),
        ([0, 0, 0], [0, 5, 0]),
    ] {
        let mut out = TensorHandle::upload(client, &[999_u32; 180], &[3, 5, 12])?;
        let (tiles, out_tiles) =
            (source.tiles(&[2, 4, 8], Swizzle::None), out.tiles_mut(&[2, 4, 8], Swizzle::None));
        let (from_arg, to_arg): ((i32, i32, i32), (i32, i32, i32)) = (from.into(), to.into());
        move_tile::launch(
            client,
            ONE_CUBE,
            CubeDim::new_1d(32),
            tiles,
            out_tiles,
            from_arg,
            to_arg,
        )?;
        let within = |at: [i32; 3], shape: [i32; 3]| (0..3).all(|n| (0..shape[n]).contains(&at[n]));
        let element = |at: i32| {
            let in_tile = [at / 60 - to[0], at / 12 % 5 - to[1], at % 12 - to[2]];
            let [z, y, x] = [0, 1, 2].map(|n| from[n] + in_tile[n]);
            match (within(in_tile, [2, 4, 8]), within([z, y, x], [3, 5, 12])) {
                (false, _) => 999,
                (true, false) => 0,
                (true, true) => (z * 60 + y * 12 + x + 1) as u32,
            }
        };
        assert_eq!(out.read(client)?, Vec::from_iter((0..180).map(element)), "{from:?} to {to:?}");
    }
    Ok(())
}

/// `64×16 · (32×16)ᵀ + 5`, from operands that the units write.
#[cube(launch)]
fn group_product(lhs: &[f16], rhs: &[f16], out: &mut [f32], start: usize) {
    let mut left = Shared::<[f16]>::new_swizzled(1024, Swizzle::B32);
    let mut right = Shared::<[f16]>::new_swizzled(512, Swizzle::B32);
    for at in (UNIT_POS as usize..1024).step_by(128) {
        left[at] = lhs[at];
        if at < 512 {
            right[at] = rhs[at];
        }
    }
    publish_shared();
    sync_warpgroup();
    let mut sums = WarpgroupMatrix::<f32>::new(32, 5.0);
    sums.begin();
    sums.multiply(&left, Lines::AlongK, &right[start..], Lines::AlongK);
    sums.commit();
    sums.wait(0);
    #[unroll]
    for index in 0..16 {
        let (row, column) = sums.position(index);
        out[(row * 32 + column) as usize] = sums.get(index);
    }
}

#[test]
fn a_warpgroup_multiplies_and_checks_its_operands() -> Outcome {
    let client = own_client();
    let value = |at: usize| (at * at % 7) as f32 - 3.0;
    let [lhs, rhs] = [0..1024, 1024..1536]
        .map(|range| client.upload(&Vec::from_iter(range.map(value).map(f16::from_f32))));
    let (lhs, rhs, mut out) = (lhs?, rhs?, client.zeros(64 * 32)?);
    let mut launch = |start| {
        group_product::launch(&client, ONE_CUBE, CubeDim::new_1d(128), &lhs, &rhs, &mut out, start)
    };
    if !ran(launch(16), client.capabilities().warpgroups, "the device has no") {
        return crate::support::skip("warpgroups");
    }
    let error = client.sync().expect_err("the right operand is a line short");
    assert!(error.to_string().contains("a tile reaches past the end of its slice"), "{error}");
    launch(0)?;
    let sum = |at: usize| {
        5.0 + (0..16).map(|k| value(at / 32 * 16 + k) * value(1024 + at % 32 * 16 + k)).sum::<f32>()
    };
    assert_eq!(client.read(&out)?, Vec::from_iter((0..64 * 32).map(sum)));
    Ok(())
}
