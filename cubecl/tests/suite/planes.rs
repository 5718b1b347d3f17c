//! Plane operations. Each unit reports where it is, so nothing is assumed of how planes are formed.

use crate::client;
use crate::support::*;
use cubecl::prelude::*;

const NAMES: [&str; 17] = [
    "sum",
    "prod",
    "min",
    "max",
    "inclusive_sum",
    "exclusive_sum",
    "inclusive_prod",
    "exclusive_prod",
    "all",
    "any",
    "elect",
    "ballot",
    "shuffle",
    "broadcast",
    "shuffle_xor",
    "shuffle_up",
    "shuffle_down",
];

/// Units whose value is zero take no part.
#[cube(launch)]
fn every_operation<T: Numeric>(values: &[i32], places: &mut [u32], results: &mut [i32]) {
    let own = UNIT_POS as usize;
    (places[own * 3], places[own * 3 + 1]) = (PLANE_POS, UNIT_POS_PLANE);
    places[own * 3 + 2] = PLANE_DIM;
    let (value, out) = (values[own], &mut results[own * 17..]);
    if value != 0 {
        let (x, factor) = (T::cast_from(value), T::cast_from(select(own % 16 == 1, 2, 1)));
        out[0] = i32::cast_from(plane_sum(x));
        out[1] = i32::cast_from(plane_prod(factor));
        out[2] = i32::cast_from(plane_min(x));
        out[3] = i32::cast_from(plane_max(x));
        out[4] = i32::cast_from(plane_inclusive_sum(x));
        out[5] = i32::cast_from(plane_exclusive_sum(x));
        out[6] = i32::cast_from(plane_inclusive_prod(factor));
        out[7] = i32::cast_from(plane_exclusive_prod(factor));
        out[8] = plane_all(value != 4) as i32;
        out[9] = plane_any(value == 4) as i32;
        out[10] = plane_elect() as i32;
        let (ballot, lane) = (plane_ballot(value > 1), UNIT_POS_PLANE);
        let own_bit = (ballot.extract(lane as usize / 32) >> (lane % 32)) & 1;
        let counts = ballot.count_ones();
        out[11] =
            (own_bit + 2 * (counts.extract(0) + counts.extract(1) + counts.extract(2))) as i32;
        out[12] = i32::cast_from(plane_shuffle(x, lane * 3 + 1));
        out[13] = i32::cast_from(plane_broadcast(x, 1));
        out[14] = i32::cast_from(plane_shuffle_xor(Vector::<T, Const<2>>::new(x), 2).extract(1));
        out[15] = plane_shuffle_up(value > 1, 1) as i32;
        out[16] = i32::cast_from(plane_shuffle_down(x, 3));
    }
}

#[derive(Clone, Copy)]
struct Unit {
    position: usize,
    plane: u32,
    lane: u32,
    width: u32,
    value: i32,
}

/// What `unit` gets among the `active` ones of its plane, or `None` where that is unspecified.
fn expected(unit: Unit, active: &[Unit], is_signed: bool) -> [Option<i32>; 17] {
    let Unit { lane, width, value, .. } = unit;
    let below = |end| active.iter().filter(move |other| other.lane < end);
    let values = |end| below(end).map(|other| other.value);
    let product = |end| Some(1 << below(end).filter(|other| other.position % 16 == 1).count());
    let rank = |&value: &i32| if is_signed { i64::from(value) } else { (value as u32).into() };
    let at = |lane| active.iter().find(|other| other.lane == lane).map(|other| other.value);
    [
        Some(values(width).sum()),
        product(width),
        values(width).min_by_key(rank),
        values(width).max_by_key(rank),
        Some(values(lane + 1).sum()),
        Some(values(lane).sum()),
        product(lane + 1),
        product(lane),
        Some(values(width).all(|value| value != 4).into()),
        Some(values(width).any(|value| value == 4).into()),
        Some((below(lane).count() == 0).into()),
        Some(i32::from(value > 1) + 2 * values(width).filter(|&value| value > 1).count() as i32),
        at((lane * 3 + 1) % width),
        at(1 % width),
        at((lane ^ 2) % width),
        at(lane.saturating_sub(1)).map(|value| (value > 1).into()),
        at(if lane + 3 < width { lane + 3 } else { lane }),
    ]
}

fn check<T: Numeric>(client: &Client, dim: CubeDim, able: bool) -> Outcome {
    let units = dim.to_array().into_iter().product::<u32>() as usize;
    let patterns: [fn(usize) -> i32; 3] = [
        |i| [1, -2, 3, -1, 2, 4, -3][i % 7],
        |i| [0, 2, -1, 0, 4][i % 5],
        |i| if i < 4 { i as i32 + 1 } else { 0 },
    ];
    let is_signed = T::min_value() < T::from_int(0);
    let wrapped = |number: i32| i32::cast_from(T::cast_from(number));
    for pattern in patterns {
        let values = client.upload(&Vec::from_iter((0..units).map(pattern)))?;
        let (mut places, mut results) = (client.zeros(units * 3)?, client.zeros(units * 17)?);
        let launch =
            every_operation::launch::<T>(client, ONE_CUBE, dim, &values, &mut places, &mut results);
        let Some(widths) = client.capabilities().planes.filter(|_| able) else {
            assert_unsupported(launch, if able { "no plane operations" } else { "64`" });
            return if client.capabilities().planes.is_none() { skip("planes") } else { Ok(()) };
        };
        launch?;
        let (places, results) = (client.read(&places)?, client.read(&results)?);
        let units =
            places.as_chunks().0.iter().enumerate().map(|(position, &[plane, lane, width])| Unit {
                position,
                plane,
                lane,
                width,
                value: pattern(position),
            });
        let active = units.filter(|unit| unit.value != 0);
        for unit in active.clone() {
            assert!((widths.min..=widths.max).contains(&unit.width) && unit.lane < unit.width);
            let plane = Vec::from_iter(active.clone().filter(|other| other.plane == unit.plane));
            for (i, expected) in expected(unit, &plane, is_signed).into_iter().enumerate() {
                let (found, position) = (results[unit.position * 17 + i], unit.position);
                assert_eq!(
                    wrapped(found),
                    wrapped(expected.unwrap_or(found)),
                    "plane_{} in unit {position}",
                    NAMES[i]
                );
            }
        }
    }
    Ok(())
}

#[test]
fn in_full_planes() -> Outcome {
    let dim = CubeDim::new_1d(64);
    check::<i32>(client(), dim, true).and(check::<f32>(client(), dim, true))
}

#[test]
fn in_partial_planes() -> Outcome {
    let dim = CubeDim::new_1d(37);
    check::<u32>(client(), dim, true)?;
    check::<f32>(client(), CubeDim::new_3d(5, 3, 2), true)?;
    check::<i8>(client(), dim, true)?;
    check::<f16>(client(), dim, true)?;
    check::<i64>(client(), dim, true)?;
    if client().info().kind == cubecl::DeviceKind::Cpu || samples(0) > 0 {
        check::<u8>(client(), dim, true)?;
        check::<i16>(client(), dim, true)?;
        check::<u16>(client(), dim, true)?;
        check::<bf16>(client(), dim, true)?;
        check::<u64>(client(), dim, true)?;
        check::<f64>(client(), dim, has::<f64>())?;
    }
    Ok(())
}

#[test]
fn at_the_widths_of_other_devices() -> Outcome {
    [1, 16, 64].into_iter().try_for_each(|width| {
        let cpu = cubecl::cpu::open_with(cubecl::cpu::Options::new().plane_width(width))?;
        check::<i32>(&cpu, CubeDim::new_1d(100), true)
    })
}

#[test]
fn a_minimum_or_maximum_passes_over_nans_unless_there_is_nothing_else() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &[f32], out: &mut [[f32; 2]]) {
        let own = x[ABSOLUTE_POS];
        out[ABSOLUTE_POS] = [plane_min(own), plane_max(own)];
    }
    if client().capabilities().planes.is_none() {
        return skip("planes");
    }
    let x = client().upload(&[
        f32::NAN,
        2.0,
        f32::NAN,
        -3.0,
        f32::NAN,
        f32::NAN,
        f32::NAN,
        f32::NAN,
    ])?;
    let mut out = client().zeros(8)?;
    kernel::launch(client(), CubeCount::new_1d(2), CubeDim::new_1d(4), &x, &mut out)?;
    let out = client().read(&out)?;
    assert_eq!(out[..4], [[-3.0, 2.0]; 4]);
    assert!(out[4..].as_flattened().iter().all(|x| x.is_nan()), "{out:?}");
    Ok(())
}

#[test]
fn sync_plane_shows_writes_within_a_plane() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &mut [u32]) {
        let (mut memory, own) = (Shared::<[u32]>::new_slice(64), UNIT_POS as usize);
        let partner = plane_shuffle_xor(own, 1);
        memory[own] = x[own];
        sync_plane();
        x[own] = memory[partner] - partner as u32 + 1;
    }
    let (mut x, able) = (counting(64)?, client().capabilities().planes.is_some());
    let launch = kernel::launch(client(), ONE_CUBE, CubeDim::new_1d(64), &mut x);
    if ran(launch, able, concat!("no plane operations (used at ", file!())) {
        assert_eq!(client().read(&x)?, [1; 64]);
    }
    Ok(())
}

#[test]
fn planes_may_pass_different_numbers_of_their_own_barriers() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &mut [u32]) {
        let (mut memory, own) = (Shared::<[u32]>::new_slice(128), UNIT_POS as usize);
        memory[own] = 0;
        for _ in 0..4 * PLANE_POS {
            sync_plane();
            memory[own] += 1;
        }
        memory[own] += x[own] - 4 * PLANE_POS;
        sync_cube();
        x[own] = memory[127 - own];
    }
    let mut x = counting(128)?;
    let launch = kernel::launch(client(), ONE_CUBE, CubeDim::new_1d(128), &mut x);
    let able = client().capabilities().planes.is_some()
        && client().info().kind != cubecl::DeviceKind::Wgpu;
    if launch.is_ok() || ran(launch, able, "no plane") {
        assert_eq!(client().read(&x)?, Vec::from_iter((0..128).rev()));
    }
    Ok(())
}
