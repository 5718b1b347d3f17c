use super::problem::*;
use crate::client;
use crate::support::{Outcome, assert_invalid};
use cubecl::prelude::*;
use cubecl::std::SortOrder::{self, Ascending, Descending};
use cubecl::std::{sort, sort_into, sort_pairs, sort_pairs_into, top_k, top_k_into};
use fastrand::Rng;

/// The positions of a line's elements, in the order of a stable sort.
fn host_order(line: &[f64], order: SortOrder) -> Vec<usize> {
    let rising = |a: f64, b: f64| a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
    let mut positions = Vec::from_iter(0..line.len());
    positions.sort_by(|&a, &b| match order {
        Ascending => rising(line[a], line[b]),
        Descending => rising(line[b], line[a]),
    });
    positions
}

/// Keys of every size, of which many are equal.
fn keys<K: Number>(problem: &Problem) -> Result<Guarded<K>, cubecl::Error> {
    let (mut random, bits) = (seeded(), K::ELEM.bits());
    let special = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0];
    Guarded::new(&problem.shape, problem.input, &mut |_| match random.u16(..400) {
        rare @ ..6 => special[usize::from(rare)],
        ..150 => f64::from(random.i8(-3..4)) * 2f64.powi(bits as i32 - 3),
        _ => (random.f64() - 0.5) * 2f64.powi(random.u32(..=bits) as i32),
    })
}

fn check_pairs<K: Number>(problem: Problem, order: SortOrder) -> Outcome {
    let (keys, shape) = (keys::<K>(&problem)?, &problem.shape);
    let values = Guarded::<u32>::new(shape, DENSE, &mut |index| index as f64)?;
    let mut sorted = Guarded::<K>::output(shape, problem.output)?;
    let mut origins = Guarded::<u32>::output(shape, DENSE)?;
    let out = (&mut sorted.tensor, &mut origins.tensor);
    sort_pairs_into(client(), (&keys.tensor, &values.tensor), problem.axis, order, out)?;
    let (mut expected, mut expected_origins) = (keys.values.clone(), values.values);
    for line in problem.lines() {
        let own = Vec::from_iter(line.iter().map(|&index| keys.values[index]));
        for (&index, position) in line.iter().zip(host_order(&own, order)) {
            (expected[index], expected_origins[index]) = (own[position], line[position] as f64);
        }
    }
    let name = format!("{order:?} {} in {problem:?}", K::ELEM);
    assert_close(&sorted.read()?, &expected, [0.0; 2], &name);
    assert_close(&origins.read()?, &expected_origins, [0.0; 2], &name);
    Ok(())
}

fn check_top<K: Number>(problem: Problem, k: usize) -> Outcome {
    let (keys, mut kept) = (keys::<K>(&problem)?, problem.clone());
    kept.shape[problem.axis] = k;
    let mut top = Guarded::<K>::output(&kept.shape, problem.output)?;
    let mut positions = Guarded::<u32>::output(&kept.shape, DENSE)?;
    top_k_into(client(), &keys.tensor, problem.axis, k, (&mut top.tensor, &mut positions.tensor))?;
    let (mut expected, mut expected_positions) = (top.values.clone(), top.values.clone());
    for (line, places) in problem.lines().into_iter().zip(kept.lines()) {
        let own = Vec::from_iter(line.iter().map(|&index| keys.values[index]));
        for (place, position) in places.into_iter().zip(host_order(&own, Descending)) {
            (expected[place], expected_positions[place]) = (own[position], position as f64);
        }
    }
    let name = format!("the top {k} {} of {problem:?}", K::ELEM);
    assert_close(&top.read()?, &expected, [0.0; 2], &name);
    assert_close(&positions.read()?, &expected_positions, [0.0; 2], &name);
    Ok(())
}

#[test]
fn short_lines_are_sorted_stably() -> Outcome {
    check_pairs::<f32>(Problem::new(&[420, 5], 1, DENSE), Ascending)
}

#[test]
fn long_lines_are_sorted_stably() -> Outcome {
    check_pairs::<i16>(Problem::new(&[2, 16_500], 1, DENSE), Descending)
}

#[test]
fn a_sort_keeps_every_bit() -> Outcome {
    let keys = [f64::from_bits(0xfff8 << 48 | 7), 0.0, 5e-324, -0.0, f64::MIN, f64::INFINITY];
    let sorted = sort(client(), &TensorHandle::upload(client(), &keys, &[6])?, 0, Ascending)?;
    let found = Vec::from_iter(sorted.read(client())?.into_iter().map(f64::to_bits));
    assert_eq!(found, [4, 1, 3, 2, 5, 0].map(|at| keys[at].to_bits()));
    Ok(())
}

#[test]
fn long_integers_are_keys_and_values() -> Outcome {
    let mut keys = Vec::from_iter((0..90).map(|at: i128| ((at * 37 % 91 - 45) << 120) / 3 + at));
    let tensor = TensorHandle::upload(client(), &keys, &[90])?;
    let (sorted, values) = sort_pairs(client(), (&tensor, &tensor), 0, Ascending)?;
    keys.sort();
    assert_eq!([sorted.read(client())?, values.read(client())?], [&keys[..]; 2]);
    assert_eq!(top_k(client(), &tensor, 0, 2)?.0.read(client())?, [keys[89], keys[88]]);
    Ok(())
}

/// On a GPU's plan the first takes two rounds, and its last tile has fewer than `k`. A software device
/// screens it by runs, as a GPU does the last.
#[test]
fn the_top_k_are_the_start_of_a_stable_sort() -> Outcome {
    check_top::<f32>(Problem::new(&[2, 16_400], 1, DENSE), 40)?;
    if is_thorough() {
        check_top::<u8>(Problem::new(&[2100, 2], 0, DENSE).written(PADDED), 600)?;
        check_top::<bf16>(Problem::new(&[3, 350_003], 1, DENSE), 50)?;
    }
    Ok(())
}

fn check_any(problem: Problem, random: &mut Rng) -> Outcome {
    let k = (problem.shape[problem.axis] as f64).powf(random.f64()) as usize;
    let order = [Ascending, Descending][random.usize(..2)];
    match random.u8(..6) {
        0 => check_pairs::<i64>(problem, order),
        1 => check_pairs::<u32>(problem, order),
        2 => check_pairs::<f16>(problem, order),
        3 => check_top::<i64>(problem, k),
        4 => check_top::<bf16>(problem, k),
        _ => check_top::<f32>(problem, k),
    }
}

#[test]
fn random_sorts_match_the_host() -> Outcome {
    on_random_problems(8, check_any)
}

#[test]
fn empty_lines_are_fine_and_bad_arguments_are_named() -> Outcome {
    let client = client();
    let zeros = |shape: &[usize]| TensorHandle::<u32>::zeros(client, shape);
    let x = zeros(&[2, 3])?;
    assert_eq!(sort(client, &zeros(&[2, 0])?, 1, Ascending)?.shape(), [2, 0]);
    assert_eq!(top_k(client, &x, 1, 0)?.1.shape(), [2, 0]);
    assert_invalid(sort(client, &x, 2, Ascending), "sort: the shape [2, 3] has no axis 2");
    assert_invalid(top_k(client, &x, 0, 3), "top-k: axis 0 of the shape [2, 3] has fewer than 3");
    let unmatched = sort_pairs(client, (&x, &zeros(&[6])?), 0, Ascending);
    assert_invalid(unmatched, "keys of [2, 3] have values of [6]");
    assert_invalid(sort_into(client, &x, 0, Ascending, &mut x.clone()), "shares the input's");
    Ok(())
}
