//! Fences and ordered atomics, which pass data between cubes.

use crate::support::*;
use crate::{client, own_client};
use cubecl::prelude::*;
use cubecl::{DeviceKind, Error};
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};

const UNITS: usize = 16;

/// How a cube takes its ticket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Ticket {
    Ordered(Ordering),
    BetweenFences,
    /// Its units have not met since they wrote.
    TooEarly,
    /// Only the unit that took it is ordered after the other cubes.
    KeptToItself,
    /// The fences are on the wrong sides of the atomic.
    FencesSwapped,
}

/// Each unit writes a square, and the cube that ends last sums them by columns.
#[cube(launch)]
fn last_cube(parts: &mut [u32], done: &[Atomic<u32>], sums: &mut [u32], #[comptime] how: Ticket) {
    let (own, mut is_last) = (UNIT_POS as usize, Shared::<u32>::new());
    parts[ABSOLUTE_POS] = (ABSOLUTE_POS * ABSOLUTE_POS) as u32;
    if comptime!(how != Ticket::TooEarly) {
        sync_storage();
    }
    if own == 0 {
        let ticket = match how {
            Ticket::Ordered(order) => done[0].fetch_add_explicit(1, order),
            Ticket::BetweenFences => between(&done[0], Release, Acquire),
            Ticket::FencesSwapped => between(&done[0], Acquire, Release),
            _ => done[0].fetch_add_explicit(1, AcqRel),
        };
        *is_last = u32::cast_from(ticket as usize == CUBE_COUNT - 1);
    }
    if comptime!(how == Ticket::KeptToItself) {
        sync_cube();
    } else {
        sync_storage();
    }
    if *is_last == 1 {
        for cube in 0..CUBE_COUNT {
            sums[own] += parts[cube * UNITS + own];
        }
    }
}

#[cube]
fn between(count: &Atomic<u32>, #[comptime] before: Ordering, #[comptime] after: Ordering) -> u32 {
    fence(before);
    let ticket = count.fetch_add(1);
    fence(after);
    ticket
}

fn sum_by_last_cube(client: &Client, how: Ticket) -> Outcome {
    let cubes = samples(200);
    let (mut parts, done) = (client.zeros(cubes * UNITS)?, client.zeros(1)?);
    let (count, mut sums) = (CubeCount::new_1d(cubes as u32), client.zeros(UNITS)?);
    let dim = CubeDim::new_1d(UNITS as u32);
    last_cube::launch(client, count, dim, &mut parts, &done, &mut sums, how)?;
    let column =
        |own: usize| (0..cubes).map(|cube| (cube * UNITS + own).pow(2)).sum::<usize>() as u32;
    assert_eq!(client.read(&sums)?, Vec::from_iter((0..UNITS).map(column)), "{how:?}");
    Ok(())
}

#[test]
fn the_last_cube_sums_what_all_wrote() {
    let device = client().capabilities();
    for how in [Ticket::Ordered(AcqRel), Ticket::BetweenFences] {
        ran(sum_by_last_cube(client(), how), device.fences, "no `fences`");
    }
    let words = if device.fences { "no `SeqCst`" } else { "no `fences`" };
    ran(sum_by_last_cube(client(), Ticket::Ordered(SeqCst)), device.sequential_consistency, words);
}

/// The simulator has no caches, so only the code can show that a load may not be a stale one.
#[test]
fn cuda_may_not_cache_across_a_fence() -> Outcome {
    let work = |client: &Client| {
        let (cells, mut total) = (client.zeros(2)?, client.zeros(1)?);
        try_lock::launch(client, ONE_CUBE, ONE_UNIT, &cells, &mut total, Release)
    };
    let export = cubecl::cuda::export(80, work)?.remove(0);
    let code = String::from_utf8_lossy(&export.code);
    // Its pointer is not `__restrict__`.
    assert!(code.contains("u32* total_m") && code.contains("fence.acq_rel.gpu"), "{code}");
    Ok(())
}

/// A client that may race, if the device under test finds that.
fn checker() -> Option<Client> {
    (client().info().kind == DeviceKind::Cpu && client().capabilities().fences).then(own_client)
}

#[track_caller]
fn assert_race(outcome: Result<impl std::fmt::Debug, Error>, words: &str) {
    let error = outcome.expect_err("a race").to_string();
    assert!(error.contains("data race") && error.contains(words), "{error}");
}

#[test]
fn the_checker_finds_each_missing_step() -> Outcome {
    let Some(cpu) = checker() else { return skip("the interpreter, with fences") };
    assert_race(sum_by_last_cube(&cpu, Ticket::Ordered(Relaxed)), "of another cube");
    let halves = [Release, Acquire].map(Ticket::Ordered);
    let others = [Ticket::TooEarly, Ticket::KeptToItself, Ticket::FencesSwapped];
    for how in halves.into_iter().chain(others) {
        assert_race(sum_by_last_cube(&cpu, how), "no release and acquire");
    }
    Ok(())
}

/// Whoever gets a lock adds to a plain number, and counts that it did. Nobody waits.
#[cube(launch)]
fn try_lock(cells: &[Atomic<u32>], total: &mut [u32], #[comptime] unlock: Ordering) {
    for _ in 0..3 {
        if cells[0].compare_exchange_explicit(0, 1, Acquire, Relaxed).is_ok() {
            total[0] += 1;
            cells[1].fetch_add(1);
            cells[0].store_explicit(0, unlock);
        }
    }
}

#[test]
fn a_lock_orders_its_holders() {
    let run = |client: &Client, unlock| {
        let (cells, mut total) = (client.zeros(2)?, client.zeros(1)?);
        let (count, dim) = (CubeCount::new_1d(50), CubeDim::new_1d(4));
        try_lock::launch(client, count, dim, &cells, &mut total, unlock)?;
        let (cells, total) = (client.read(&cells)?, client.read(&total)?[0]);
        assert!(total > 0 && cells == [0, total], "{total} additions, and {cells:?}");
        Ok(())
    };
    ran(run(client(), Release), client().capabilities().fences, "no `fences`");
    if let Some(cpu) = checker() {
        assert_race(run(&cpu, Relaxed), "of another cube");
    }
}

#[test]
fn the_checker_follows_a_flag_within_a_cube() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &mut [u32], flag: &[Atomic<u32>], #[comptime] case: u32) {
        if UNIT_POS == 0 {
            x[0] = 7;
            flag[0].store_explicit(1, Release);
            if case == 1 {
                x[0] = 8;
            }
        }
        if case == 2 && UNIT_POS == 1 {
            flag[0].store(1);
        }
        if UNIT_POS == 2 && flag[0].load_explicit(Acquire) == 1 {
            x[1] = x[0];
        }
    }
    let Some(cpu) = checker() else { return skip("the interpreter, with fences") };
    let run = |case| {
        let mut x = cpu.zeros(2)?;
        kernel::launch(&cpu, ONE_CUBE, CubeDim::new_1d(3), &mut x, &cpu.zeros(1)?, case)?;
        cpu.read(&x)
    };
    assert_eq!(run(0)?, [7, 7]);
    // A write after the release, and then a store that replaces what it published.
    assert_race(run(1), "unit 2 reads element 0");
    assert_race(run(2), "unit 2 reads element 0");
    Ok(())
}

#[test]
fn orderings_that_rust_refuses_are_errors() -> Outcome {
    #[cube(launch)]
    fn kernel(cell: &[Atomic<u32>], #[comptime] case: usize) {
        match case {
            0 => fence(Relaxed),
            1 => cell[0].store(cell[0].load_explicit(Release)),
            2 => cell[0].store_explicit(1, AcqRel),
            _ => assert!(cell[0].compare_exchange_explicit(0, 1, AcqRel, Release).is_ok()),
        }
    }
    let (client, errors) = (own_client(), ["fence", "load", "store", "fails"]);
    for (case, what) in errors.into_iter().enumerate() {
        let launch = kernel::launch(&client, ONE_CUBE, ONE_UNIT, &client.zeros(1)?, case);
        assert_miswritten(launch, &format!("{what} cannot be"));
    }
    Ok(())
}
