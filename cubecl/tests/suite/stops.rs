//! A fault ends a launch whose units wait at mbarriers, for TMA, in warpgroups or across a cluster,
//! or that has no shared memory to spare. The simulator fails one that leaves anything in flight.

use crate::own_client;
use crate::support::*;
use cubecl::Error;
use cubecl::pipeline::*;
use cubecl::prelude::*;

fn marked(kernel: &str) -> Vec<Error> {
    marked_in(file!(), include_str!("stops.rs"), kernel)
}

/// `x` is ones, and `far` is past its end unless all is to go well.
#[cube(launch)]
fn arrivals(x: &[u32], out: &mut [u32], far: usize, #[comptime] which: usize) {
    let (barriers, own) = (Shared::<[Barrier]>::new_slice(2), UNIT_POS as usize);
    if own == 0 {
        barriers[0].init(1);
        barriers[1].init(CUBE_DIM);
    }
    sync_cube();
    let (mut done, mut phase) = (0, 0u32);
    if which == 0 {
        while done < 3 {
            done += x[far + out[own] as usize % 2]; // index out of range
            barriers[1].arrive();
            barriers[1].wait(phase);
            phase += 1;
        }
    } else if which == 1 {
        if own == 40 {
            barriers[far].arrive(); // index out of range
        }
        barriers[0].wait(0);
        done = 3;
    } else if which == 2 {
        if own == 1 {
            let is_ready = x[far] == 1; // index out of range
            if is_ready {
                barriers[0].arrive();
            }
        } else {
            barriers[0].wait(0);
        }
        done = plane_max(3u32);
        sync_cube();
    } else if which == 3 {
        for turn in 0..select(far == 0, 3, 1_000_000u32) {
            if own == 0 {
                barriers[0].arrive_expecting(1 - x[far]); // index out of range
            } else if own == 33 {
                barriers[0].wait(turn);
            }
            sync_cube();
            done += 1;
        }
    } else {
        loop {
            let end = 3 * x[if own == 5 { far } else { 0 }]; // index out of range
            if done >= end {
                break;
            }
            sync_cube();
            barriers[1].arrive();
            barriers[1].wait(done);
            done = plane_max(done + 1);
        }
    }
    out[own] = done;
}

#[test]
fn a_fault_ends_waits_at_mbarriers() -> Outcome {
    let client = own_client();
    if !client.capabilities().barriers {
        return skip("barriers");
    }
    let x = client.upload(&[1; 2])?;
    for (which, fault) in marked("arrivals").into_iter().enumerate() {
        // Of 45 units, the last plane is partly filled.
        for units in [64, 45] {
            let run = |far| {
                let (dim, mut out) = (CubeDim::new_1d(units), client.zeros(units as usize)?);
                arrivals::launch(&client, ONE_CUBE, dim, &x, &mut out, far, which)?;
                client.read(&out)
            };
            assert_eq!(briefly(run(9)), Err(fault.clone()), "{which} in {units}");
            assert_eq!(run(0)?, vec![3; units as usize], "{which} in {units}");
        }
    }
    Ok(())
}

#[cube(launch)]
fn raise(x: &[u32], flag: &mut [u32], at: usize) {
    flag[0] = x[at]; // index out of range
}

/// It has no assertion and no loop. Without the flag it arrives too often, and waits for ever.
#[cube(launch)]
fn await_flag(flag: &[u32], out: &mut [u32]) {
    let barrier = Shared::<Barrier>::new();
    barrier.init(1);
    if flag.first().copied().unwrap_or(1) == 1 {
        barrier.arrive();
    } else {
        barrier.arrive_expecting(16);
        barrier.arrive();
    }
    barrier.wait(0);
    if let Some(out) = out.first_mut() {
        *out = 7;
    }
}

#[test]
fn a_fault_ends_a_wait_in_a_later_launch() -> Outcome {
    let client = own_client();
    if !client.capabilities().barriers {
        return skip("barriers");
    }
    for second in [client.clone(), client.new_stream()?] {
        let run = |at| {
            let (mut flag, mut out) = (client.zeros(1)?, client.zeros(1)?);
            raise::launch(&client, ONE_CUBE, ONE_UNIT, &client.upload(&[1])?, &mut flag, at)?;
            await_flag::launch(&second, ONE_CUBE, ONE_UNIT, &flag, &mut out)?;
            client.read(&out)
        };
        assert_eq!(briefly(run(9)), Err(marked("raise").remove(0)));
        assert_eq!(run(0)?, [7]);
    }
    Ok(())
}

/// Elements in a tile of 64 lines of 16.
const TILE: usize = 1024;
const TURNS: u32 = 6;

/// In each of two cubes, a producer warpgroup multicasts half of each tile of ones, and a consumer
/// multiplies the tile by itself. The `victim` cube, unit and turn find their step out of range, and
/// would never end.
#[cube(launch)]
fn specialised(
    source: &TensorMap<f16>,
    out: &mut TensorMap<f32>,
    steps: &[u32],
    victim: (u32, u32, u32),
) {
    let (cluster, mut stages) = (Cluster::new(2), Shared::new_swizzled(2 * TILE, Swizzle::B32));
    let (full, empty) = (Shared::<[Barrier]>::new_slice(2), Shared::<[Barrier]>::new_slice(2));
    let (cube, mut result) = (cluster.cube_pos(), Shared::<[f32]>::new_slice(TILE));
    if UNIT_POS < 2 {
        full[UNIT_POS as usize].init(1);
        empty[UNIT_POS as usize].init(8);
    }
    cluster.sync();
    let step = |turn: u32| {
        let is_victim = cube == victim.0 && UNIT_POS == victim.1 && turn == victim.2;
        steps[is_victim as usize] // index out of range
    };
    let mut turn = step(u32::MAX) - 1;
    if warpgroup_pos() == 0 {
        release_registers(40);
        while UNIT_POS == 0 && turn != TURNS + 2 {
            let stage = turn as usize % 2;
            empty[stage].wait(turn / 2 + 1);
            if turn < TURNS {
                full[stage].arrive_expecting(2 * TILE as u32);
                let half = &mut stages[stage * TILE + cube as usize * TILE / 2..];
                source.load_multicast::<f16, 2>(half, [0, 0], &full[stage], &cluster);
            }
            turn += step(turn);
        }
    } else {
        acquire_registers(256);
        let mut sums = WarpgroupMatrix::<f32>::new(16, 0.0);
        while turn != TURNS {
            let stage = turn as usize % 2;
            full[stage].wait(turn / 2);
            let tile = &stages[stage * TILE..];
            sums.begin();
            sums.multiply(tile, Lines::AlongK, tile, Lines::AlongK);
            sums.commit();
            turn += step(turn);
            sums.wait(0);
            if UNIT_POS_PLANE < 2 {
                empty[stage].arrive_in(&cluster, UNIT_POS_PLANE);
            }
        }
        #[unroll]
        for index in 0..8 {
            let (row, column) = sums.position(index);
            result[(row * 16 + column) as usize] = sums.get(index);
        }
        publish_shared();
        sync_warpgroup();
        if UNIT_POS == 128 {
            out.store(&result, [cube as i32 * 64, 0]);
        }
        if step(TURNS) == 1 {
            sync_warpgroup();
            commit_stores();
            wait_stores(0);
        }
    }
}

#[test]
fn a_fault_in_any_role_ends_a_cluster_with_nothing_in_flight() -> Outcome {
    let client = own_client();
    if !client.capabilities().warpgroups || client.capabilities().max_cluster == 1 {
        return skip("warpgroups and clusters");
    }
    let source = TensorHandle::upload(&client, &[f16::ONE; TILE / 2], &[32, 16])?;
    let run = |victim| {
        let mut out = TensorHandle::<f32>::zeros(&client, &[128, 16])?;
        specialised::launch(
            &client,
            CubeCount::new_1d(2),
            CubeDim::new_1d(256),
            source.tiles(&[32, 16], Swizzle::B32),
            out.tiles_mut(&[64, 16], Swizzle::None),
            &client.upload(&[1])?,
            victim,
        )?;
        out.read(&client)
    };
    for (cube, unit) in [(0, 0), (1, 0), (0, 128), (1, 201)] {
        for turn in [u32::MAX, 0, 3, TURNS - 1, TURNS] {
            let victim = (cube, unit, turn);
            assert_eq!(run(victim), Err(marked("specialised").remove(0)), "{victim:?}");
        }
    }
    assert_eq!(run((2, 0, 0))?, [16.0 * TURNS as f32; 2 * TILE]);
    Ok(())
}

/// One unit's check fails just as something is under way: a load, a product, another warpgroup's wait
/// for registers, or another cube's arrivals.
#[cube(launch)]
fn interrupted(source: &TensorMap<f16>, x: &[u32], far: usize, #[comptime] what: usize) {
    let (barrier, mut tile) = (Shared::<Barrier>::new(), Shared::new_swizzled(TILE, Swizzle::B32));
    let is_well = || x[if ABSOLUTE_POS == 0 { far } else { 0 }] == 1; // index out of range
    if UNIT_POS == 0 {
        barrier.init(1);
    }
    sync_cube();
    if what == 0 {
        if UNIT_POS == 0 {
            barrier.arrive_expecting(TILE as u32);
            source.load::<f16, 2>(&mut tile, [0, 0], &barrier);
        }
        if is_well() {
            sync_cube();
            barrier.wait(0);
        }
    } else if what == 1 {
        let mut sums = WarpgroupMatrix::<f32>::new(16, 0.0);
        sums.begin();
        sums.multiply(&tile, Lines::AlongK, &tile, Lines::AlongK);
        sums.commit();
        if is_well() {
            sync_warpgroup();
        }
        sums.wait(0);
        assert!(sums.get(0) != 0.5);
    } else if what == 2 {
        if is_well() && warpgroup_pos() == 0 {
            release_registers(40);
        } else if warpgroup_pos() > 0 {
            acquire_registers(232);
        }
    } else {
        let cluster = Cluster::new(2);
        cluster.sync();
        if ABSOLUTE_POS == 0 {
            barrier.wait(0);
            is_well();
        } else if ABSOLUTE_POS == CUBE_DIM as usize {
            for _ in 0..100_001u32 {
                barrier.arrive_in(&cluster, 0);
            }
        }
        cluster.sync();
    }
}

#[test]
fn a_cube_that_stops_outlasts_what_is_under_way() -> Outcome {
    let client = own_client();
    if !client.capabilities().warpgroups || client.capabilities().max_cluster == 1 {
        return skip("warpgroups and clusters");
    }
    let source = TensorHandle::upload(&client, &[f16::ONE; TILE / 2], &[32, 16])?;
    let (x, count, dim) = (client.upload(&[1])?, CubeCount::new_1d(2), CubeDim::new_1d(384));
    for what in 0..4 {
        let run = |far| {
            let tiles = source.tiles(&[32, 16], Swizzle::B32);
            interrupted::launch(&client, count, dim, tiles, &x, far, what).and(client.sync())
        };
        assert_eq!((run(9), run(0)), (Err(marked("interrupted").remove(0)), Ok(())), "{what}");
    }
    Ok(())
}

/// Each unit reads `x`, which has 16s, for an operand's start, for a phase, or within a group of products.
#[cube(launch)]
fn spoilt_products(source: &TensorMap<f16>, x: &[u32], out: &mut [f32], #[comptime] what: usize) {
    let (full, mut tile) =
        (Shared::<Barrier>::new(), Shared::new_swizzled(4 * TILE, Swizzle::B128));
    let sixteen = |when: usize| if what == when { x[UNIT_POS as usize] } else { 16u32 }; // index out of range
    if UNIT_POS == 0 {
        full.init(1);
        full.arrive_expecting(8 * TILE as u32);
        source.load::<f16, 2>(&mut tile, [0, 0], &full);
    }
    sync_cube();
    full.wait(1 - sixteen(0) / 16);
    let (mut sums, start) = (WarpgroupMatrix::<f32>::new(16, 0.0), sixteen(1) as usize);
    sums.begin();
    sums.multiply(&tile[start..], Lines::AlongK, &tile, Lines::AlongK);
    for step in 0..out.len() / 32 {
        sums.multiply(&tile[step * 16..], Lines::AlongK, &tile, Lines::AlongK);
    }
    if what == 3 {
        sums.multiply(&tile[sixteen(3) as usize..], Lines::AlongK, &tile, Lines::AlongK);
    } else if what == 2 {
        let mut depth = 0;
        while depth < 32 {
            sums.multiply(&tile, Lines::AlongK, &tile, Lines::AlongK);
            depth += sixteen(2);
        }
    }
    sums.commit();
    sums.wait(0);
    out[UNIT_POS as usize] = sums.get(0);
}

#[test]
fn a_fault_stops_a_warpgroup_before_and_among_its_products() -> Outcome {
    let client = own_client();
    if !client.capabilities().warpgroups {
        return skip("warpgroups");
    }
    let source = TensorHandle::upload(&client, &[f16::ONE; 4 * TILE], &[64, 64])?;
    for (what, sum) in [80.0, 80.0, 112.0, 96.0].into_iter().enumerate() {
        let run = |len| {
            let (x, mut out) = (client.upload(&vec![16; len])?, client.zeros(128)?);
            let (tiles, dim) = (source.tiles(&[64, 64], Swizzle::B128), CubeDim::new_1d(128));
            spoilt_products::launch(&client, ONE_CUBE, dim, tiles, &x, &mut out, what)?;
            client.read(&out)
        };
        for len in [0, 127] {
            assert_eq!(
                briefly(run(len)),
                Err(marked("spoilt_products").remove(0)),
                "{what} with {len}"
            );
        }
        assert_eq!(run(128)?, [sum; 128]);
    }
    Ok(())
}

/// It fills shared memory, and counts in the first scalar for long enough to vote. The loop is
/// endless if `far` is odd, and then one unit faults.
#[cube(launch)]
fn crowded<N: Numeric>(x: &[u32], out: &mut [N], far: usize, #[comptime] len: usize) {
    let (mut shared, own) = (Shared::<[N]>::new_slice(len), UNIT_POS as usize);
    if own == 0 {
        (shared[0], shared[len - 1]) = (N::from_int(5), N::from_int(2));
    }
    let mut done = 0;
    while done != x[1] + far as u32 {
        sync_cube();
        if own == 63 && done % 16 == 0 {
            shared[0] += N::cast_from(x[far]); // index out of range
        }
        done += 2;
    }
    sync_cube();
    out[own] = shared[0] + shared[(len - 1) * x[0] as usize];
}

#[test]
fn a_cube_with_no_shared_memory_to_spare_votes_and_keeps_its_data() -> Outcome {
    fn check<N: Numeric + Element>(client: &Client, expected: N) -> Outcome {
        let len = client.capabilities().max_shared_bytes as usize / size_of::<N>();
        let run = |far| {
            let (x, mut out) = (client.upload(&[1, 1200])?, client.zeros::<N>(64)?);
            crowded::launch::<N>(client, ONE_CUBE, CubeDim::new_1d(64), &x, &mut out, far, len)?;
            client.read(&out)
        };
        assert_eq!(briefly(run(9)).err(), marked("crowded").pop());
        assert!(run(0)? == [expected; 64]);
        Ok(())
    }
    let client = own_client();
    check(&client, 82_u32).and(check(&client, 82_f32)).and(check(&client, 82_u64))
}
