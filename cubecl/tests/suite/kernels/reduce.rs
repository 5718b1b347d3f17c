//! Elements are small integers, so sums are exact, and extremes tie unless one is planted.

use super::problem::*;
use crate::client;
use crate::support::{Outcome, assert_invalid, has};
use cubecl::prelude::*;
use cubecl::std::*;
use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reduction {
    Sum,
    Min,
    Max,
    ArgMin,
    ArgMax,
}
use Reduction::*;

impl Reduction {
    fn of(self, line: &[f64]) -> f64 {
        let sign = if matches!(self, Min | ArgMin) { -1.0 } else { 1.0 };
        let better = |best: usize, at: usize| match line[at] * sign > line[best] * sign {
            true => at,
            false => best,
        };
        let nan = line.iter().position(|x| x.is_nan());
        let extreme = nan.unwrap_or_else(|| (0..line.len()).fold(0, better));
        match self {
            Sum => line.iter().sum(),
            Min | Max => line[extreme],
            ArgMin | ArgMax => extreme as f64,
        }
    }
}

/// It saturates to a type's greatest number, or to infinity.
const LIMIT: f64 = f64::MAX;

const ALONG: bool = false;
const ALL: bool = true;

fn check<E: Number>(reduction: Reduction, problem: Problem, all: bool, rare: f64) -> Outcome {
    let (mut random, axis) = (seeded(), (!all).then_some(problem.axis));
    let (lines, mut shape) = (problem.lines(), problem.shape.clone());
    let count = lines.concat().len();
    let lines = if all { vec![Vec::from_iter(0..count)] } else { lines };
    // About two in each line, so that some have none and some a tie.
    let odds = (lines[0].len() / 2).max(3);
    // Or nothing else, so that a type's limits tie with what is read past a line's ends.
    let odds = if rare.abs() == LIMIT { 1 } else { odds };
    let mut value = |_| if random.usize(..odds) == 0 { rare } else { random.u8(2..9).into() };
    let input = Guarded::<E>::new(&shape, problem.input, &mut value)?;
    shape.remove(problem.axis);
    shape.retain(|_| !all);

    let (client, tensor) = (client(), &input.tensor);
    let found = if matches!(reduction, ArgMin | ArgMax) {
        let mut out = Guarded::output(&shape, problem.output)?;
        let run = if reduction == ArgMin { argmin_into } else { argmax_into };
        run(client, tensor, axis, &mut out.tensor).and_then(|()| out.read())?
    } else {
        let mut out = Guarded::<f32>::output(&shape, problem.output)?;
        let run = [sum_into, min_into, max_into][reduction as usize];
        run(client, tensor, axis, &mut out.tensor).and_then(|()| out.read())?
    };
    let of_line =
        |line: &Vec<usize>| reduction.of(&Vec::from_iter(line.iter().map(|&at| input.values[at])));
    let expected = Vec::from_iter(lines.iter().map(|line| f64::from(of_line(line) as f32)));
    let name = format!("{reduction:?} of {} over {axis:?} of {problem:?}", E::ELEM);
    assert_close(&found, &expected, [0.0; 2], &name);
    Ok(())
}

#[test]
fn sums_are_exact_along_and_across_memory() -> Outcome {
    check::<f32>(Sum, Problem::new(&[5, 301], 1, PADDED), ALONG, -7.0)?;
    check::<f16>(Sum, Problem::new(&[3, 20, 16], 1, DENSE).written(TURNED), ALONG, -7.0)?;
    check::<u8>(Sum, Problem::new(&[70_000], 0, DENSE), ALL, 200.0)
}

#[test]
fn extremes_are_the_first_and_a_nan_wins() -> Outcome {
    check::<f32>(Max, Problem::new(&[9, 40], 1, SPARSE), ALONG, f64::NAN)?;
    check::<f32>(ArgMin, Problem::new(&[12, 20], 0, DENSE), ALONG, f64::NAN)?;
    if is_thorough() {
        // Three passes: the rows, the splits of their results, and then those splits.
        check::<f32>(ArgMin, Problem::new(&[41_000, 2], 0, PADDED), ALL, -1.0)?;
    }
    check::<i32>(ArgMax, Problem::new(&[30, 21], 0, TURNED), ALL, 9.0)
}

#[test]
fn a_line_of_its_types_limit_has_its_extreme_first() -> Outcome {
    check::<u8>(ArgMin, Problem::new(&[3, 131], 1, DENSE), ALONG, LIMIT)?;
    check::<i16>(ArgMax, Problem::new(&[3, 131], 1, PADDED), ALL, -LIMIT)
}

fn check_any(problem: Problem, random: &mut Rng) -> Outcome {
    let reduction = [Sum, Sum, Min, Max, ArgMin, ArgMax][random.usize(..6)];
    let rare = [-5.0, 20.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
    let (all, small, any) = (random.u8(..3) == 0, rare[random.usize(..2)], rare[random.usize(..5)]);
    let limit = [LIMIT, -LIMIT][random.usize(..2)];
    let small = if reduction != Sum && random.u8(..3) == 0 { limit } else { small };
    match random.u8(..8) {
        0 => check::<u8>(reduction, problem, all, small),
        1 => check::<i32>(reduction, problem, all, small),
        2 => check::<f16>(reduction, problem, all, any),
        3 if has::<f64>() => check::<f64>(reduction, problem, all, any),
        4 => check::<i8>(reduction, problem, all, small),
        _ => check::<f32>(reduction, problem, all, any),
    }
}

#[test]
fn random_reductions_match_the_host() -> Outcome {
    on_random_problems(60, check_any)
}

#[test]
fn a_search_of_a_long_line_finds_the_first_of_equals() -> Outcome {
    let (client, mut values) = (client(), vec![f32::NEG_INFINITY; 50_000]);
    let first = |values: &[f32]| {
        argmax(client, &TensorHandle::upload(client, values, &[50_000])?, 0)?.read(client)
    };
    assert_eq!(first(&values)?, [0]);
    (values[49_999], values[30_001]) = (0.0, -0.0);
    assert_eq!(first(&values)?, [30_001]);
    (values[45_000], values[41_000]) = (f32::NAN, f32::NAN);
    assert_eq!(first(&values)?, [41_000]);
    Ok(())
}

#[test]
fn sums_wrap_and_half_floats_are_summed_in_f32() -> Outcome {
    let client = client();
    let bytes = TensorHandle::upload(client, &[100i8, 100, 100], &[3])?;
    assert_eq!(sum(client, &bytes, None)?.read(client)?, [44]);
    let large = TensorHandle::upload(client, &[f16::MAX; 3], &[3])?;
    let mean = mean(client, &large, 0)?;
    assert_eq!((mean.shape(), mean.read(client)?), (&[][..], vec![f16::MAX]));
    Ok(())
}

#[test]
fn no_elements_have_a_sum_but_no_extreme() -> Outcome {
    let client = client();
    let empty = TensorHandle::<f32>::zeros(client, &[3, 0])?;
    assert_eq!(sum(client, &empty, 1)?.read(client)?, [0.0; 3]);
    assert!(mean(client, &empty, None)?.read(client)?[0].is_nan());
    assert_eq!(max(client, &empty, 0)?.shape(), [0]);
    assert_invalid(min(client, &empty, 1), "min: axis 1 of the shape [3, 0] has no elements");
    assert_invalid(argmax(client, &empty, None), "argmax: the shape [3, 0] has no elements");
    Ok(())
}

#[test]
fn a_bad_axis_or_output_is_named() -> Outcome {
    let client = client();
    let x = TensorHandle::<f32>::zeros(client, &[2, 3])?;
    assert_invalid(sum(client, &x, 2), "sum: the shape [2, 3] has no axis 2");
    let mut out = TensorHandle::<f32>::zeros(client, &[2])?;
    assert_invalid(max_into(client, &x, 0, &mut out), "has the shape [2], and needs [3]");
    let mut repeated = TensorHandle::from_buffer(client.zeros::<f32>(1)?, &[3], &[0])?;
    assert_invalid(mean_into(client, &x, 0, &mut repeated), "mean: the output may overlap itself");
    // This one would take two launches, of which neither has both.
    let long = TensorHandle::<f32>::zeros(client, &[1 << 17])?;
    let mut first = long.slice(0, ..1)?.reshape(&[])?;
    assert_invalid(sum_into(client, &long, 0, &mut first), "shares the input's buffer");
    let huge = TensorHandle::from_buffer(client.zeros::<f32>(1)?, &[1 << 17; 2], &[0; 2])?;
    assert_invalid(argmin(client, &huge, None), "more elements than a `u32` can index");
    Ok(())
}
