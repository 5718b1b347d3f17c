//! Elements are small integers, so every sum is exact.

use super::problem::*;
use crate::client;
use crate::support::{Outcome, assert_invalid};
use cubecl::prelude::*;
use cubecl::std::{exclusive_prefix_sum, exclusive_prefix_sum_into, prefix_sum, prefix_sum_into};

fn check<E: Number, O: Number>(problem: Problem, inclusive: bool) -> Outcome {
    let mut random = seeded();
    let input = Guarded::<E>::new(&problem.shape, problem.input, &mut |_| random.u8(1..9).into())?;
    let mut out = Guarded::<O>::output(&problem.shape, problem.output)?;
    let run = if inclusive { prefix_sum_into } else { exclusive_prefix_sum_into };
    run(client(), &input.tensor, problem.axis, &mut out.tensor)?;
    let step = |sum: &mut f64, x: &f64| {
        *sum += x;
        Some(if inclusive { *sum } else { *sum - x })
    };
    let expected = problem.map_lines(&input.values, &|line| line.iter().scan(0.0, step).collect());
    let name = format!("prefix sum of {}, inclusive {inclusive}, {problem:?}", E::ELEM);
    assert_close(&out.read()?, &expected, [0.0; 2], &name);
    Ok(())
}

#[test]
fn prefix_sums_match_the_host() -> Outcome {
    check::<u8, u32>(Problem::new(&[30_001], 0, DENSE), false)?;
    check::<f32, f32>(Problem::new(&[2, 600, 8], 1, DENSE).written(PADDED), true)
}

#[test]
fn random_prefix_sums_match_the_host() -> Outcome {
    on_random_problems(30, |problem, random| match random.u8(..4) {
        0 => check::<u8, u32>(problem, random.bool()),
        1 => check::<f16, f32>(problem, random.bool()),
        _ => check::<f32, f32>(problem, random.bool()),
    })
}

#[test]
fn an_infinity_reaches_only_what_follows_it() -> Outcome {
    let (client, infinity) = (client(), f32::INFINITY);
    let x = TensorHandle::upload(client, &[1.0, 2.0, infinity, 4.0, 5.0], &[5])?;
    let found = exclusive_prefix_sum(client, &x, 0)?.read(client)?;
    assert_eq!(found, [0.0, 1.0, 3.0, infinity, infinity]);
    assert_invalid(prefix_sum(client, &x, 1), "prefix_sum: the shape [5] has no axis 1");
    assert_eq!(prefix_sum(client, &TensorHandle::<f32>::zeros(client, &[0])?, 0)?.shape(), [0]);
    Ok(())
}
