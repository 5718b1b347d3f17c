//! What the `cpu` device finds in a kernel, and which lines it names.
//!
//! A comment such as `// 3 here` marks the line at which mistake 3 is reported, and `// 3 other` the
//! access that it races with. With no mistake, each kernel passes.

mod pipelines;

use crate::support::*;
use crate::{client, own_client};
use cubecl::pipeline::*;
use cubecl::prelude::*;
use cubecl::{DeviceKind, Error};

const NO_MISTAKE: u32 = 99;

type Launch = fn(&Client, CubeCount, CubeDim, &mut Buffer<u32>, u32) -> Outcome;

/// Makes each mistake in turn, which must be reported in the given words.
fn check(kernel: &str, launch: Launch, mistakes: &[&str]) -> Outcome {
    if client().info().kind != DeviceKind::Cpu {
        return skip("the interpreter");
    }
    let cpu = own_client();
    let run = |mistake| {
        let (count, dim) = (CubeCount::new_1d(2), CubeDim::new_1d(64));
        launch(&cpu, count, dim, &mut cpu.upload(&Vec::from_iter(0..512))?, mistake)?;
        cpu.sync()
    };
    run(NO_MISTAKE)?;
    check_marks((file!(), include_str!("checker.rs")), kernel, run, mistakes)
}

/// Compares the fault of each mistake with the marks in the kernel's `source`.
fn check_marks(
    (path, source): (&str, &str),
    kernel: &str,
    run: impl Fn(u32) -> Outcome,
    mistakes: &[&str],
) -> Outcome {
    let marked = |mark: String| {
        let lines = source.lines().zip(1..);
        let body = lines.skip_while(|(text, _)| !text.starts_with(&format!("fn {kernel}(")));
        let mut body = body.take_while(|(text, _)| *text != "}");
        body.find(|(text, _)| {
            text.split("// ").skip(1).flat_map(|marks| marks.split(", ")).any(|own| own == mark)
        })
    };
    for (mistake, words) in (0..).zip(mistakes) {
        let Err(Error::Fault { kernel: name, cause, file, line, .. }) = run(mistake) else {
            panic!("mistake {mistake} of `{kernel}` was not found");
        };
        let here = marked(format!("{mistake} here")).expect("the mistake is marked").1;
        assert_eq!((&*name, file, line), (kernel, path, here), "mistake {mistake}: {cause}");
        let other = marked(format!("{mistake} other")).map(|(_, line)| format!("at {file}:{line}"));
        assert_eq!(cause.contains(file), other.is_some(), "mistake {mistake}: {cause}");
        let says_all = cause.contains(words) && other.is_none_or(|other| cause.contains(&other));
        assert!(says_all, "mistake {mistake}: {cause}");
    }
    Ok(())
}

#[cube(launch)]
fn shared_races(x: &mut [u32], mistake: u32, #[comptime] has_planes: bool) {
    let (mut tile, mut total) = (Shared::<[u32]>::new_slice(64), Shared::<u32>::new());
    let own = UNIT_POS as usize;
    tile[own] = x[ABSOLUTE_POS]; // 0 other, 1 other
    if has_planes && mistake == 1 {
        sync_plane();
    } else if mistake > 1 {
        sync_cube();
    }
    let across = &tile[63 - own];
    let doubled = UNIT_POS * 2;
    let seen = *across + doubled; // 0 here, 1 here, 2 other
    if mistake != 2 {
        sync_cube();
    }
    tile[own] = seen; // 2 here
    if own == 0 || mistake == 3 {
        *total = seen; // 3 here, 3 other, 4 other
    }
    if mistake != 4 {
        sync_cube();
    }
    let sum = *total; // 4 here
    x[ABSOLUTE_POS] = sum + tile[own];
}

#[test]
fn a_race_in_shared_memory_names_both_lines() -> Outcome {
    let (read, write) =
        ("reads element 63 of shared memory `tile`, which unit 63 writes", "writes");
    let mistakes = [read, read, "which unit 63 reads", write, "of shared memory `total`"];
    let launch: Launch =
        |c, n, d, x, m| shared_races::launch(c, n, d, x, m, c.capabilities().planes.is_some());
    check("shared_races", launch, &mistakes)
}

#[cube(launch)]
fn global_races(x: &mut [u32], mistake: u32) {
    x[ABSOLUTE_POS] += 1; // 0 other, 1 other
    if mistake == 0 {
        sync_cube();
    } else {
        sync_storage();
    }
    let neighbour = if mistake == 1 { UNIT_POS as usize } else { ABSOLUTE_POS ^ 1 };
    let seen = x[neighbour]; // 0 here, 1 here
    x[256 + if mistake == 2 { CUBE_POS } else { ABSOLUTE_POS }] = seen; // 2 here, 2 other
}

#[test]
fn a_race_in_a_buffer_names_both_lines() -> Outcome {
    let mistakes =
        ["with no `sync_storage` between", "of another cube", "element 256 of buffer `x`"];
    check("global_races", |c, n, d, x, m| global_races::launch(c, n, d, x, m), &mistakes)
}

#[cube(launch)]
fn uninitialised(x: &mut [u32], mistake: u32) {
    let (mut tile, own) = (Shared::<[u32]>::new_slice(64), UNIT_POS as usize);
    let cells = Shared::<[Atomic<u32>]>::new_slice(2);
    // The first cube's write does not count for the second.
    if own < 63 || mistake != 0 && (mistake != 1 || CUBE_POS == 0) {
        tile[own] = 1;
    }
    if own < 2 && mistake != UNIT_POS + 2 {
        cells[own].store(0);
    }
    sync_cube();
    cells[0].fetch_add(1); // 2 here
    cells[1].fetch_or(1 << (own % 32)); // 3 here
    x[ABSOLUTE_POS] = tile[63 - own]; // 0 here, 1 here
}

#[test]
fn a_read_of_unwritten_shared_memory_names_its_line() -> Outcome {
    let mistakes = [
        "uninitialised read: unit 0 reads element 63 of shared memory `tile`",
        "which nothing has written (in cube 1, 0, 0)",
        "atomically accesses element 0 of shared memory `cells`",
        "atomically accesses element 1 of shared memory `cells`",
    ];
    check("uninitialised", |c, n, d, x, m| uninitialised::launch(c, n, d, x, m), &mistakes)
}

#[cube(launch)]
fn parted(x: &mut [u32], mistake: u32) {
    if mistake == 0 && UNIT_POS >= 60 {
        return;
    }
    sync_cube(); // 0 here
    for _ in 0..if mistake == 1 { UNIT_POS % 2 + 1 } else { 2 } {
        sync_storage(); // 1 here
    }
    if mistake == 2 && UNIT_POS < 32 {
        sync_cube(); // 2 here
    } else {
        sync_cube();
    }
    x[ABSOLUTE_POS] = 1;
}

#[test]
fn a_barrier_that_some_units_miss_names_its_line() -> Outcome {
    let mistakes =
        ["only 60 of the cube's 64 units reach this barrier", "only 32 of", "only 32 of"];
    check("parted", |c, n, d, x, m| parted::launch(c, n, d, x, m), &mistakes)
}

#[cube(launch)]
fn matrices(x: &mut [u32], mistake: u32) {
    use cmma::{Matrix, MatrixIdent::*, MatrixLayout::*};
    let (mut sums, own) = (Shared::<[f32]>::new_slice(256), UNIT_POS as usize);
    let a = Matrix::<f16>::from_value(A, 16, 16, 16, RowMajor, f16::new(1.0));
    let b = Matrix::<f16>::from_value(B, 16, 16, 16, RowMajor, f16::new(2.0));
    let c = Matrix::<f32>::from_value(Accumulator, 16, 16, 16, Undefined, 0.0);
    if own < if mistake == 0 { 48 } else { 32 } {
        cmma::execute(&a, &b, &c, &c); // 0 here
    }
    if own < if mistake == 1 { 31 } else { 32 } {
        cmma::store(&mut sums, &c, 16, RowMajor); // 1 here, 2 other
    }
    if mistake != 2 {
        sync_cube();
    }
    x[ABSOLUTE_POS] = sums[own] as u32; // 2 here
}

#[test]
fn a_matrix_operation_that_some_units_miss_names_its_line() -> Outcome {
    if client().capabilities().matrices.is_empty() {
        return skip("matrices");
    }
    let mistakes = [
        "only 16 of the 32 units of plane 1 reach this matrix operation",
        "only 31 of the 32 units of plane 0",
        "which the plane of unit 0 writes",
    ];
    check("matrices", |c, n, d, x, m| matrices::launch(c, n, d, x, m), &mistakes)
}

/// Two stages, of which the first is used while the second is on its way.
#[cube(launch)]
fn staged(x: &mut [u32], mistake: u32) {
    let (mut stages, own) = (Shared::<[u32]>::new_slice(128), UNIT_POS as usize);
    copy_async(&mut stages[own], x, ABSOLUTE_POS, true); // 0 other, 1 other
    commit_copies();
    copy_async(&mut stages[64 + own], x, 128 + ABSOLUTE_POS, own < 60); // 2 other, 3 other, 5 other, 6 other, 7 other
    if mistake != 2 {
        commit_copies();
    }
    if mistake == 1 {
        sync_cube();
    }
    if mistake != 0 {
        wait_copies(1);
        if mistake == 2 {
            wait_copies(0);
        }
    }
    if mistake != 1 {
        sync_cube();
    }
    let first = stages[63 - own]; // 0 here, 1 here, 4 other
    match mistake {
        3 => x[256 + ABSOLUTE_POS] = stages[64 + own], // 3 here
        4 => copy_async(&mut stages[own], x, ABSOLUTE_POS, true), // 4 here
        5 => stages[64 + own] = 0,                     // 5 here
        6 => copy_async(&mut stages[64 + own], x, ABSOLUTE_POS, true), // 6 here
        7 => x[128 + ABSOLUTE_POS] = 0,                // 7 here
        _ => {}
    }
    wait_copies(0);
    x[256 + ABSOLUTE_POS] = first + stages[64 + own]; // 2 here
}

#[test]
fn a_stage_that_is_touched_before_its_copy_is_awaited_names_both_lines() -> Outcome {
    if !client().capabilities().async_copies {
        return skip("asynchronous copies");
    }
    let mistakes = [
        "unawaited copy: unit 0 reads element 63 of shared memory `stages`, which unit 63 copies to",
        "with no barrier after its `wait_copies`",
        "unawaited copy: unit 0 reads element 64",
        "unawaited copy: unit 0 reads element 64",
        "data race: unit 0 copies to element 0 of shared memory `stages`, which unit 63 reads",
        "unawaited copy: unit 0 writes element 64",
        "unawaited copy: unit 0 copies to element 64",
        "unawaited copy: unit 0 writes element 128 of buffer `x`, which unit 0 reads",
    ];
    check("staged", |c, n, d, x, m| staged::launch(c, n, d, x, m), &mistakes)
}

#[cube(launch)]
fn waits(x: &mut [u32], mistake: u32) {
    let flag = Shared::<Atomic<u32>>::new();
    if UNIT_POS == 0 {
        flag.store(0);
    }
    sync_cube();
    if mistake == 0 {
        while flag.load() == 0 {} // 0 here
    } else if mistake == 1 {
        while flag.exchange(1) != 0 {} // 1 here
        flag.store(0);
    } else if UNIT_POS == 0 {
        // Only memory changes in one, and only a variable in the other.
        while x[ABSOLUTE_POS] < 3000 {
            x[ABSOLUTE_POS] += 1;
        }
        let mut turns = 0;
        while turns < x[ABSOLUTE_POS] + flag.load() {
            turns += 1;
        }
        x[ABSOLUTE_POS] = turns;
    }
}

#[test]
fn a_wait_that_nothing_can_end_is_a_fault() -> Outcome {
    let launch: Launch = |cpu, count, dim, x, mistake| waits::launch(cpu, count, dim, x, mistake);
    check("waits", launch, &["unit 0 never leaves this loop", "unit 1 never leaves this loop"])
}
