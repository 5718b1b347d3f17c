//! Mistakes with mbarriers, TMA and warpgroups, marked as in the parent module.

use super::{NO_MISTAKE, check_marks};
use crate::support::*;
use crate::{client, own_client};
use cubecl::matmul::{Matmul, MatmulPrecision};
use cubecl::pipeline::*;
use cubecl::prelude::*;
use cubecl::{DeviceKind, Error};

const TWO_CUBES: CubeCount = CubeCount::new_1d(2);
/// Elements in a tile of 64 lines of 16.
const TILE: usize = 1024;
const ITERATIONS: u32 = 5;

/// Checks that the kernel gives `expected` with no mistake, and that each mistake is reported.
fn check<T: PartialEq + std::fmt::Debug>(
    kernel: &str,
    run: impl Fn(&Client, u32) -> Result<Vec<T>, Error>,
    expected: &[T],
    mistakes: &[&str],
) -> Outcome {
    if client().info().kind != DeviceKind::Cpu || !client().capabilities().warpgroups {
        return skip("the interpreter, with warpgroups");
    }
    let cpu = own_client();
    assert_eq!(run(&cpu, NO_MISTAKE)?, expected);
    let source = (file!(), include_str!("pipelines.rs"));
    check_marks(source, kernel, |mistake| run(&cpu, mistake).map(drop), mistakes)
}

/// One 64×16 tile for each iteration, filled with 1, 2 and so on.
fn numbered_tiles(cpu: &Client) -> Result<TensorHandle<f16>, Error> {
    let numbers = (0..ITERATIONS as usize * TILE).map(|at| f16::from_f32((at / TILE + 1) as f32));
    TensorHandle::upload(cpu, &Vec::from_iter(numbers), &[ITERATIONS as usize * 64, 16])
}

/// Unit 0 passes numbers to the second plane, after the rest of its own has ended.
#[cube(launch)]
fn mailbox(out: &mut [u32], mistake: u32) {
    let (full, empty) = (Shared::<Barrier>::new(), Shared::<Barrier>::new());
    let mut slot = Shared::<u32>::new();
    if UNIT_POS == 0 && mistake != 0 {
        full.init(1); // 1 other
        empty.init(if mistake == 2 { 2 } else { 1 });
    }
    if mistake != 1 {
        sync_cube();
    }
    if UNIT_POS > 0 && UNIT_POS < 32 {
        terminate!();
    }
    for iteration in 0..ITERATIONS {
        if UNIT_POS == 0 {
            empty.wait(iteration + 1); // 0 here, 2 here
            *slot = iteration; // 4 here, 5 here
            full.arrive();
        } else {
            full.wait(iteration); // 1 here, 2 other
            if mistake == 4 && UNIT_POS == 32 {
                empty.arrive();
            }
            out[ABSOLUTE_POS] += *slot; // 4 other, 5 other
            if mistake != 5 {
                sync_plane();
            }
            if UNIT_POS == 32 && mistake != 4 || mistake == 3 {
                empty.arrive(); // 3 here
            }
        }
    }
    if mistake == 6 {
        sync_cube(); // 6 here
    }
    let is_stuck = || {
        full.wait(0);
        mistake == 7
    };
    while UNIT_POS >= 32 && is_stuck() {} // 7 here
}

#[test]
fn a_misused_mbarrier_names_its_line() -> Outcome {
    let run = |cpu: &Client, mistake| {
        let mut out = cpu.zeros(128)?;
        mailbox::launch(cpu, TWO_CUBES, CubeDim::new_1d(64), &mut out, mistake)?;
        cpu.read(&out)
    };
    let mistakes = [
        "uninitialised mbarrier: unit 0 uses mbarrier 0 of shared memory `empty` before its `init`",
        "data race: unit 32 uses the mbarrier in element 0 of shared memory `full`",
        "deadlock: unit 0 waits for phase 0 of mbarrier 0 of shared memory `empty`, which lacks 1 of its 2 arrivals",
        "too many arrivals: unit 33 arrives at mbarrier 0 of shared memory `empty`",
        "data race: unit 0 writes element 0 of shared memory `slot`, which unit 32 reads",
        "data race: unit 0 writes element 0 of shared memory `slot`, which unit 33 reads",
        "only 33 of the cube's 64 units reach this barrier; unit 1 has ended",
        "never leaves this loop",
    ];
    check("mailbox", run, &[[0; 32], [10; 32]].concat().repeat(2), &mistakes)
}

/// The odd units of a plane wait for the even ones, which come later in the program, and then the
/// reverse. Afterwards the plane reconverges.
#[cube(launch)]
fn divergent(out: &mut [u32], mistake: u32) {
    let (barriers, mut slots) = (Shared::<[Barrier]>::new_slice(2), Shared::<[u32]>::new_slice(32));
    let own = UNIT_POS as usize;
    if own < 2 {
        barriers[own].init(16);
    }
    sync_cube();
    if own % 2 == 1 {
        let factor = out[ABSOLUTE_POS] + 3;
        barriers[0].wait(0); // 0 here
        slots[own] = slots[own - 1] * factor;
        barriers[1].arrive();
    }
    if own.is_multiple_of(2) {
        slots[own] = (UNIT_POS + 5) * (UNIT_POS + 7) + CUBE_POS_X;
        if mistake != 0 || own > 0 {
            barriers[0].arrive();
        }
        barriers[1].wait(0); // 0 other
    }
    out[ABSOLUTE_POS] = plane_sum(slots[own | 1]);
}

#[test]
fn units_of_one_plane_wait_for_each_other() -> Outcome {
    let run = |cpu: &Client, mistake| {
        let mut out = cpu.zeros(64)?;
        divergent::launch(cpu, TWO_CUBES, CubeDim::new_1d(32), &mut out, mistake)?;
        cpu.read(&out)
    };
    let total =
        |cube| (0..32_u32).step_by(2).map(|unit| 6 * ((unit + 5) * (unit + 7) + cube)).sum();
    let expected: [[u32; 32]; 2] = [[total(0); 32], [total(1); 32]];
    check("divergent", run, &expected.concat(), &["lacks 1 of its 16 arrivals"])
}

/// A producer fills two stages by TMA, and two warpgroups multiply each tile by itself.
#[cube(launch)]
fn ring(source: &TensorMap<f16>, out: &mut [f32], mistake: u32) {
    let mut stages = Shared::<[f16]>::new_swizzled(2 * TILE, Swizzle::B32);
    let (full, empty) = (Shared::<[Barrier]>::new_slice(2), Shared::<[Barrier]>::new_slice(2));
    if UNIT_POS < 2 {
        full[UNIT_POS as usize].init(1);
        empty[UNIT_POS as usize].init(2);
    }
    sync_cube();
    if warpgroup_pos() == 0 {
        release_registers(40);
        if UNIT_POS > 0 {
            terminate!();
        }
        for iteration in 0..ITERATIONS + (mistake == 7) as u32 {
            let (stage, at) = (iteration as usize % 2, [iteration as i32 * 64, 0]);
            if mistake != 3 {
                empty[stage].wait(iteration / 2 + 1); // 4 here, 5 other
            }
            let bytes = 2048 + 16 * (mistake == 5) as u32 - 16 * (mistake == 6) as u32;
            full[stage].arrive_expecting(bytes); // 3 here
            if mistake == 9 {
                full[stage].arrive(); // 9 here
            }
            let tile = &mut stages[stage * TILE..];
            source.load::<f16, 2>(tile, at, &full[stage]); // 0 other, 2 here, 6 here, 7 here
            if mistake == 8 {
                source.load::<f16, 2>(&mut stages[TILE..], at, &full[stage]); // 8 here
            }
        }
    } else {
        acquire_registers(232);
        let mut accumulator = WarpgroupMatrix::<f32>::new(16, 0.0);
        for iteration in 0..ITERATIONS {
            let stage = iteration as usize % 2;
            if mistake != 0 {
                full[stage].wait(iteration / 2 + (mistake == 1) as u32); // 1 here, 4 other, 5 here
            }
            let tile = &stages[stage * TILE..];
            accumulator.begin();
            accumulator.multiply(tile, Lines::AlongK, tile, Lines::AlongK); // 0 here, 2 other
            accumulator.commit();
            // Only the second consumer releases too early or not at all.
            let is_wrong = |which: u32| mistake == which && UNIT_POS >= 256;
            if !is_wrong(2) {
                accumulator.wait(1);
            }
            if iteration > 0 && UNIT_POS.is_multiple_of(128) && !is_wrong(4) {
                empty[1 - stage].arrive();
            }
        }
        accumulator.wait(0);
        out[CUBE_POS * 256 + UNIT_POS as usize - 128] = accumulator.get(0);
    }
}

#[test]
fn a_broken_ring_of_stages_names_its_line() -> Outcome {
    let run = |cpu: &Client, mistake| {
        let (source, mut out) = (numbered_tiles(cpu)?, cpu.zeros(512)?);
        let tiles = source.tiles(&[64, 16], Swizzle::B32);
        ring::launch(cpu, TWO_CUBES, CubeDim::new_1d(384), tiles, &mut out, mistake)?;
        cpu.read(&out)
    };
    let mistakes = [
        "unawaited TMA load: a wgmma of warpgroup 1 reads element 0 of shared memory `stages`",
        "wrong phase: unit 128 waits at mbarrier 0 of shared memory `full` with parity 1",
        "stage refilled too early: a TMA load writes element 0 of shared memory `stages`, which a wgmma of warpgroup 2 reads",
        "with no wait for that phase between",
        "phase 0 of mbarrier 0 of shared memory `empty`, which lacks 1 of its 2 arrivals",
        "deadlock: unit 128 waits for phase 0 of mbarrier 0 of shared memory `full`, which lacks 16 of its 2064 expected bytes",
        "expects 2032 bytes, and its TMA loads bring 2048",
        "the cube ends with this TMA load in flight: no unit waits for phase 2 of mbarrier 1",
        "has had the 2048 bytes that it expected, and unit 0 loads 2048 more",
        "too many arrivals: unit 0 arrives in phase 0",
    ];
    check("ring", run, &[16.0 * 55.0; 512], &mistakes)
}

/// Unit 0 refills one stage that every plane reads as a matrix. A barrier frees it, or if `arrives`,
/// one unit of each plane does.
#[cube(launch)]
fn refill(source: &TensorMap<f16>, out: &mut [f32], mistake: u32, #[comptime] arrives: bool) {
    use cmma::{Matrix, MatrixIdent::*, MatrixLayout::*};
    let mut stage = Shared::<[f16]>::new_slice(TILE);
    let (full, empty) = (Shared::<Barrier>::new(), Shared::<Barrier>::new());
    if UNIT_POS == 0 {
        full.init(1);
        empty.init(3);
    }
    sync_cube();
    let b = Matrix::<f16>::from_value(B, 16, 16, 16, RowMajor, f16::new(1.0));
    let c = Matrix::<f32>::from_value(Accumulator, 16, 16, 16, Undefined, 0.0);
    for iteration in 0..ITERATIONS {
        if UNIT_POS == 0 {
            if arrives && mistake != 1 {
                empty.wait(iteration + 1);
            }
            full.arrive_expecting(2048);
            source.load::<f16, 2>(&mut stage, [iteration as i32 * 64, 0], &full); // 0 other, 1 here
        }
        if mistake == 0 {
            // A barrier does not wait for the load.
            sync_cube();
        } else {
            full.wait(iteration);
        }
        let a = Matrix::<f16>::from_slice(A, 16, 16, 16, RowMajor, &stage, 16); // 0 here, 1 other
        cmma::execute(&a, &b, &c, &c);
        if !arrives && mistake != 1 {
            sync_cube();
        } else if arrives && UNIT_POS_PLANE == 7 {
            empty.arrive();
        }
    }
    cmma::store(&mut out[ABSOLUTE_POS / 32 * 256..], &c, 16, RowMajor);
}

#[test]
fn a_stage_that_planes_read_is_freed_by_a_barrier_or_by_arrivals() -> Outcome {
    let mistakes = [
        "unawaited TMA load: the plane of unit 0 reads element 0 of shared memory `stage`",
        "stage refilled too early: a TMA load writes element 0 of shared memory `stage`",
    ];
    for arrives in [false, true] {
        let run = |cpu: &Client, mistake| {
            let (source, mut out) = (numbered_tiles(cpu)?, cpu.zeros(6 * 256)?);
            let tiles = source.tiles(&[64, 16], Swizzle::None);
            refill::launch(cpu, TWO_CUBES, CubeDim::new_1d(96), tiles, &mut out, mistake, arrives)?;
            cpu.read(&out)
        };
        check("refill", run, &[16.0 * 15.0; 6 * 256], &mistakes)?;
    }
    Ok(())
}

/// Units fill a wgmma's operands, one by stores and one by copies, and TMA stores the product.
#[cube(launch)]
fn fenced(ones: &[Vector<f16, Const<2>>], out: &mut TensorMap<f32>, mistake: u32) {
    let mut left = Shared::<[f16]>::new_swizzled(TILE, Swizzle::B32);
    let mut right = Shared::<[f16]>::new_swizzled(256, Swizzle::B32);
    let (mut result, own) = (Shared::<[f32]>::new_slice(TILE), UNIT_POS as usize);
    let pairs = right.with_vector_size_mut::<Const<2>>();
    copy_async(&mut pairs[own], ones, own, true); // 1 other
    commit_copies();
    if mistake != 1 {
        wait_copies(0);
    }
    for at in (own..TILE).step_by(128) {
        left[at] = f16::new(2.0); // 0 other, 2 other
    }
    if mistake != 0 || own / 32 != 2 {
        publish_shared();
    }
    wait_copies(0);
    if mistake != 2 {
        sync_cube();
    }
    let mut accumulator = WarpgroupMatrix::<f32>::new(16, 0.0);
    accumulator.begin();
    if mistake == 3 {
        accumulator.set(0, 1.0);
    }
    if mistake != 4 || own < 96 {
        accumulator.multiply(&left, Lines::AlongK, &right, Lines::AlongK); // 0 here, 1 here, 2 here, 3 here, 4 here, 5 other, 6 other, 7 other, 8 here
    }
    if mistake != 5 {
        accumulator.commit();
    }
    if mistake == 6 {
        accumulator.set(0, 1.0); // 6 here
    } else if mistake == 7 {
        sync_cube();
        left[own] = f16::new(0.0); // 7 here
    } else if mistake == 8 {
        terminate!();
    }
    accumulator.wait(0);
    #[unroll]
    for index in 0..8 {
        let (row, column) = accumulator.position(index);
        result[(row * 16 + column) as usize] = accumulator.get(index); // 5 here, 9 other, 10 other
    }
    if mistake != 9 {
        publish_shared();
    }
    if mistake != 10 {
        sync_warpgroup();
    }
    if own == 0 {
        out.store(&result, [CUBE_POS as i32 * 64, 0]); // 9 here, 10 here, 11 other, 12 here
        commit_stores();
        if mistake != 11 && mistake != 12 {
            wait_stores(0);
        }
    }
    sync_warpgroup();
    if mistake != 12 {
        result[own] = 0.0; // 11 here
    }
}

/// The first product replaces what the accumulator held.
#[cube(launch)]
fn from_registers(out: &mut [f32], mistake: u32) {
    let mut right = Shared::<[f16]>::new_swizzled(256, Swizzle::B32);
    for at in (UNIT_POS as usize..256).step_by(128) {
        right[at] = f16::new(1.0);
    }
    publish_shared();
    sync_cube();
    let (own, layout) = (f16::cast_from(UNIT_POS / 32), cmma::MatrixLayout::RowMajor);
    let left = cmma::Matrix::<f16>::from_value(cmma::MatrixIdent::A, 16, 16, 16, layout, own);
    let mut accumulator = WarpgroupMatrix::<f32>::new(16, 1000.0);
    accumulator.begin();
    if mistake == 0 {
        cmma::fill(&left, own);
    }
    for nth in 0..2 {
        accumulator.multiply_fragment(&left, &right, Lines::AlongK, nth > 0); // 0 here, 1 other
    }
    accumulator.commit();
    if mistake == 1 {
        cmma::fill(&left, own); // 1 here
    }
    accumulator.wait(0);
    out[UNIT_POS as usize] = accumulator.get(0);
}

#[test]
fn a_missing_fence_or_wait_around_a_wgmma_names_its_line() -> Outcome {
    let run = |cpu: &Client, mistake| {
        let (ones, mut out) =
            (cpu.upload(&[f16::ONE; 256])?, TensorHandle::zeros(cpu, &[128, 16])?);
        let tiles = out.tiles_mut(&[64, 16], Swizzle::None);
        fenced::launch(cpu, TWO_CUBES, CubeDim::new_1d(128), &ones, tiles, mistake)?;
        out.read(cpu)
    };
    let mistakes = [
        "missing proxy fence: a wgmma of warpgroup 0 reads element 64 of shared memory `left`",
        "no `publish_shared` after its `wait_copies`",
        "data race: a wgmma of warpgroup 0 reads element 0 of shared memory `left`",
        "missing `begin`",
        "only 96 of the 128 units of warpgroup 0 reach this warpgroup operation",
        "unawaited wgmma: unit 0 reads the accumulator",
        "unawaited wgmma: unit 0 writes the accumulator",
        "unawaited wgmma: unit 0 writes element 0 of shared memory `left`",
        "the cube ends with this wgmma in flight",
        "missing proxy fence: a TMA store of unit 0 reads element 0 of shared memory `result`",
        "data race: a TMA store of unit 0 reads element 2 of shared memory `result`",
        "unawaited TMA store: unit 0 writes element 0 of shared memory `result`",
        "the cube ends with this TMA store in flight",
    ];
    check("fenced", run, &[32.0_f32; 2 * TILE], &mistakes)
}

#[test]
fn a_left_operand_in_registers_is_left_alone() -> Outcome {
    let run = |cpu: &Client, mistake| {
        let mut out = cpu.zeros(128)?;
        from_registers::launch(cpu, ONE_CUBE, CubeDim::new_1d(128), &mut out, mistake)?;
        cpu.read(&out)
    };
    let expected = Vec::from_iter((0..128).map(|unit| (unit / 32 * 32) as f32));
    let mistakes =
        ["since its units last wrote its left operand", "unit 0 writes the left operand"];
    check("from_registers", run, &expected, &mistakes)
}

/// One warpgroup waits for another. The planes run separately, so a plane that misses its
/// warpgroup's barrier shows only when all are blocked.
#[cube(launch)]
fn parted_warpgroup(out: &mut [u32], mistake: u32) {
    let ready = Shared::<Barrier>::new();
    if UNIT_POS == 0 {
        ready.init(1);
    }
    sync_cube();
    if UNIT_POS < 128 {
        ready.wait(0); // 1 here
    } else if mistake != 0 || UNIT_POS < 224 {
        sync_warpgroup(); // 0 here
        if UNIT_POS == 128 {
            ready.arrive();
            if mistake == 1 {
                ready.arrive();
            }
        }
    }
    out[ABSOLUTE_POS] = 1;
}

#[test]
fn a_missed_warpgroup_barrier_or_phase_names_its_line() -> Outcome {
    let run = |cpu: &Client, mistake| {
        let mut out = cpu.zeros(512)?;
        parted_warpgroup::launch(cpu, TWO_CUBES, CubeDim::new_1d(256), &mut out, mistake)?;
        cpu.read(&out)
    };
    let words = "only 96 of the 128 units of warpgroup 1 reach this warpgroup operation; unit 224 has ended";
    let missed = "missed phase: unit 0 waits at mbarrier 0 of shared memory `ready`";
    check("parted_warpgroup", run, &[1; 512], &[words, missed])
}

/// Multiplies small integers with ragged edges. `transposed` says which operands are column-major.
fn library_product<
    P: MatmulPrecision<Input: Element, Output: Element + PartialEq + std::fmt::Debug>,
>(
    cpu: &Client,
    tiling: &str,
    transposed: [bool; 2],
) -> Outcome {
    let [m, n, k] = [144, 272, 304];
    let value = |row: usize, column: usize| {
        ((row * row + 3 * column * column + row * column) % 7) as i64 - 3
    };
    let operand = |rows: usize, columns: usize, transposed: bool| {
        let strides = if transposed { [1, rows] } else { [columns, 1] };
        let element = |at: usize| value(at / strides[0] % rows, at / strides[1] % columns);
        let elements = (0..rows * columns).map(|at| P::Input::from_int(element(at)));
        TensorHandle::from_buffer(
            cpu.upload(&Vec::from_iter(elements))?,
            &[rows, columns],
            &strides,
        )
    };
    let (lhs, rhs) = (operand(m, k, transposed[0])?, operand(k, n, transposed[1])?);
    let matmul = Matmul::<P>::new().tiling(tiling.parse().expect("the tiling is well formed"));
    let expected = (0..m * n)
        .map(|at| P::Output::from_int((0..k).map(|i| value(at / n, i) * value(i, at % n)).sum()));
    assert!(
        matmul.run(cpu, &lhs, &rhs)?.read(cpu)? == Vec::from_iter(expected),
        "{tiling}, {transposed:?}"
    );
    Ok(())
}

#[test]
fn library_warpgroup_products_are_right_and_pass_the_checker() -> Outcome {
    if client().info().kind != DeviceKind::Cpu || !client().capabilities().warpgroups {
        return skip("the interpreter, with warpgroups");
    }
    let cpu = cubecl::cpu::open_with(cubecl::cpu::Options::new().max_shared_bytes(232_448))?;
    for transposed in [[false, false], [false, true], [true, false], [true, true]] {
        library_product::<(bf16, bf16, f32, f32)>(
            &cpu,
            "warpgroup:128x256x64:2x1:tma3",
            transposed,
        )?;
    }
    library_product::<(f16, f16, f32, f32)>(
        &cpu,
        "warpgroup:64x16x32:1x1:tma2:split2",
        [true, false],
    )?;
    library_product::<(f32, tf32, f32, f32)>(&cpu, "warpgroup:64x64x32:1x1:tma2", [false, true])?;
    library_product::<(i8, i8, i32, i32)>(&cpu, "warpgroup:64x64x64:1x1:tma2", [false, true])
}
