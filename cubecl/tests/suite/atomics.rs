//! Atomics, in buffers and in shared memory.

use crate::client;
use crate::support::*;
use cubecl::prelude::*;

const UNITS: usize = 48;

#[cube]
fn contend<T: Numeric>(cells: &[Atomic<T>], x: T) {
    cells[0].fetch_add(x);
    cells[1].fetch_sub(x);
    cells[2].fetch_min(x);
    cells[3].fetch_max(x);
    cells[5].fetch_add(cells[4].exchange(x));
    let mut seen = cells[6].load();
    loop {
        let found = cells[6].compare_exchange_weak(seen, seen + x);
        if found == seen {
            break;
        }
        seen = found;
    }
}

/// The first half of `cells` is changed in place, and the second in shared memory.
#[cube(launch)]
fn numbers<T: Numeric>(x: &[T], cells: &[Atomic<T>]) {
    let (shared, own) = (Shared::<[Atomic<T>]>::new_slice(7), UNIT_POS as usize);
    if own < 7 {
        shared[own].store(cells[7 + own].load());
    }
    sync_cube();
    contend(&cells[..7], x[own]);
    contend(&shared, x[own]);
    sync_cube();
    if own < 7 {
        cells[7 + own].store(shared[own].load());
    }
}

fn check<T: Numeric + Element>(able: bool) -> Outcome {
    // Every partial sum is exact even in `bf16`, and in `u8` the difference wraps.
    let (lowest, highest) = if T::min_value() < T::from_int(0) { (-3, 5) } else { (1, 9) };
    let operands = Vec::from_iter((lowest..=highest).cycle().take(UNITS));
    let x = Vec::from_iter(operands.iter().copied().map(T::from_int));
    let (x, cells) = (client().upload(&x)?, client().upload(&[T::from_int(4); 14])?);
    let launch =
        numbers::launch::<T>(client(), ONE_CUBE, CubeDim::new_1d(UNITS as u32), &x, &cells);
    if ran(launch, able, T::ELEM.name()) {
        let sum: i64 = operands.iter().sum();
        let expected = [4 + sum, 4 - sum, lowest, highest, 8 + sum, 4 + sum];
        for c in client().read(&cells)?.chunks(7) {
            let found = [c[0], c[1], c[2], c[3], c[4] + c[5], c[6]];
            assert_eq!(found, expected.map(T::from_int), "in {}", T::ELEM);
        }
    }
    Ok(())
}

#[test]
fn of_32_bits() -> Outcome {
    check::<u32>(true).and(check::<i32>(true)).and(check::<f32>(true))
}

#[test]
fn of_64_bits() -> Outcome {
    let has_atomic = |elem| client().capabilities().atomics.contains(elem);
    check::<i64>(has_atomic(i64::ELEM))?;
    check::<f64>(has_atomic(u64::ELEM) && has::<f64>())
}

#[test]
fn of_8_and_16_bits() -> Outcome {
    check::<u8>(true).and(check::<i16>(true)).and(check::<f16>(true)).and(check::<bf16>(true))
}

#[test]
fn bits_and_tickets_across_cubes() -> Outcome {
    #[cube(launch)]
    fn kernel(cells: &mut [Atomic<u32>], owners: &mut [u32]) {
        let (bit, in_cube) = (1 << (ABSOLUTE_POS % 20), Shared::<Atomic<u32>>::new());
        if UNIT_POS == 0 {
            in_cube.store(0);
        }
        sync_cube();
        cells[0].fetch_or(bit);
        cells[1].fetch_and(!bit);
        cells[2].fetch_xor(bit);
        cells[3].fetch_add(in_cube.fetch_add(1));
        owners[cells[4].fetch_add(1) as usize] = ABSOLUTE_POS as u32;
    }
    let (mut cells, mut owners) = (client().upload(&[0, !0, 0, 0, 0])?, client().zeros(50)?);
    kernel::launch(client(), CubeCount::new_1d(5), CubeDim::new_1d(10), &mut cells, &mut owners)?;
    assert_eq!(client().read(&cells)?, [0xF_FFFF, !0xF_FFFF, 0x3FF, 5 * 45, 50]);
    let mut owners = client().read(&owners)?;
    owners.sort();
    assert_eq!(owners, Vec::from_iter(0..50));
    Ok(())
}

#[test]
fn a_strong_exchange_has_one_winner_and_compares_bits() -> Outcome {
    #[cube(launch)]
    fn kernel(cells: &[Atomic<f32>], outcomes: &mut [f32]) {
        let (own, mark) = (UNIT_POS as usize, UNIT_POS as f32 + 1.0);
        outcomes[own] = match cells[0].compare_exchange(0.0, mark) {
            Ok(old) => old - mark,
            Err(winner) => winner,
        };
        if own == 0 {
            outcomes[8] = f32::cast_from(cells[1].compare_exchange(0.0, 5.0).is_ok());
            outcomes[9] = f32::cast_from(cells[2].compare_exchange(cells[2].load(), 5.0).is_ok());
        }
    }
    let (cells, mut outcomes) = (client().upload(&[0.0, -0.0, f32::NAN])?, client().zeros(10)?);
    kernel::launch(client(), ONE_CUBE, CubeDim::new_1d(8), &cells, &mut outcomes)?;
    let cells = client().read(&cells)?;
    let mut expected = [cells[0]; 10];
    expected[cells[0] as usize - 1] *= -1.0;
    (expected[8], expected[9]) = (0.0, 1.0);
    assert_eq!(client().read(&outcomes)?, expected);
    assert_eq!(cells[1..], [0.0, 5.0]);
    Ok(())
}
