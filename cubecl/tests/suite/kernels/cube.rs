//! The building blocks that work across a cube.

use super::problem::{samples, seeded};
use crate::client;
use crate::support::{ONE_CUBE, Outcome};
use cubecl::prelude::*;
use cubecl::std::{cube_exclusive_sum, cube_inclusive_sum, cube_max, cube_min, cube_sum};

/// The loop makes each call use its shared memory again.
#[cube(launch)]
fn across(values: &[i32], results: &mut [i32]) {
    for start in (0..values.len()).step_by(CUBE_DIM as usize) {
        let at = start + UNIT_POS as usize;
        results[5 * at] = cube_sum(values[at]);
        results[5 * at + 1] = cube_min(values[at]);
        results[5 * at + 2] = cube_max(values[at]);
        results[5 * at + 3] = cube_exclusive_sum(values[at]);
        results[5 * at + 4] = cube_inclusive_sum(values[at]);
    }
}

/// One call alone in a loop, where no other's barrier protects it.
#[cube(launch)]
fn repeated(values: &mut [i32], rounds: u32) {
    for _ in 0..rounds {
        values[UNIT_POS as usize] += cube_max(values[UNIT_POS as usize]);
    }
}

#[test]
fn a_cube_of_any_shape_reduces_and_scans() -> Outcome {
    let (client, mut random) = (client(), seeded());
    let shapes = Vec::from_iter((0..samples(12)).map(|_| [random.u32(1..=64), random.u32(1..=4)]));
    for [x, y] in [[32, 3]].into_iter().chain(shapes) {
        let units = (x * y) as usize;
        let values = Vec::from_iter((0..2 * units).map(|_| random.i32(-1000..1000)));
        let (input, mut results) = (client.upload(&values)?, client.zeros(5 * values.len())?);
        across::launch(client, ONE_CUBE, CubeDim::new_2d(x, y), &input, &mut results)?;
        for (at, found) in client.read(&results)?.chunks(5).enumerate() {
            let cube = &values[at / units * units..][..units];
            let sum = |count| cube[..count].iter().sum::<i32>();
            let (least, most) = (cube.iter().min().unwrap(), cube.iter().max().unwrap());
            let expected = [sum(units), *least, *most, sum(at % units), sum(at % units + 1)];
            assert_eq!(found, expected, "element {at} in a cube of {x} by {y}");
        }
    }
    Ok(())
}

#[test]
fn a_call_may_follow_itself() -> Outcome {
    let mut values = client().upload(&Vec::from_iter(0..64))?;
    repeated::launch(client(), ONE_CUBE, CubeDim::new_1d(64), &mut values, 3)?;
    assert_eq!(client().read(&values)?, Vec::from_iter((0..64).map(|x| x + 63 * 7)));
    Ok(())
}
