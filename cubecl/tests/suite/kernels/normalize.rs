use super::problem::*;
use crate::client;
use crate::support::{Outcome, assert_invalid};
use cubecl::prelude::*;
use cubecl::std::{LayerNorm, RmsNorm, softmax, softmax_in_place, softmax_into};
use fastrand::Rng;

pub fn host_softmax(line: &[f64]) -> Vec<f64> {
    let largest = line.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = line.iter().map(|x| (x - largest).exp()).sum();
    line.iter().map(|x| (x - largest).exp() / sum).collect()
}

/// It measures from the first element, so that a constant line's mean is exact.
pub fn host_layer_norm(line: &[f64], epsilon: f64) -> Vec<f64> {
    let offsets = Vec::from_iter(line.iter().map(|x| x - line[0]));
    let mean = offsets.iter().sum::<f64>() / line.len() as f64;
    let variance = offsets.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / line.len() as f64;
    offsets.iter().map(|x| (x - mean) / (variance + epsilon).sqrt()).collect()
}

pub fn host_rms_norm(line: &[f64], epsilon: f64) -> Vec<f64> {
    let square = line.iter().map(|x| x * x).sum::<f64>() / line.len() as f64;
    line.iter().map(|x| x / (square + epsilon).sqrt()).collect()
}

/// The elements are where `exp` overflows, and they rise, so that a line's parts differ.
fn check_softmax<E: Number + Float>(problem: Problem) -> Outcome {
    let (mut random, count) = (seeded(), problem.shape.iter().product::<usize>() as f64);
    let mut value = |index| match random.u8(..16) {
        0 => f64::NEG_INFINITY,
        _ => 100.0 + 4.0 * (random.f64() + index as f64 / count),
    };
    let input = Guarded::<E>::new(&problem.shape, problem.input, &mut value)?;
    let mut out = Guarded::<f32>::output(&problem.shape, problem.output)?;
    softmax_into(client(), &input.tensor, problem.axis, &mut out.tensor)?;
    let expected = problem.map_lines(&input.values, &host_softmax);
    let name = format!("softmax of {} {problem:?}", E::ELEM);
    assert_close(&out.read()?, &expected, [0.0, 1e-5], &name);
    Ok(())
}

/// The mean is so far from 0 that a variance taken from the sum of squares would fail.
fn check_layer_norm<E: Number + Float>(
    mut problem: Problem,
    tables: [Option<Storage>; 2],
) -> Outcome {
    problem.axis = problem.shape.len() - 1;
    let (mut random, count) = (seeded(), problem.shape.iter().product::<usize>() as f64);
    let mut value = |index| 100.0 + 2.0 * (random.f64() + index as f64 / count);
    let input = Guarded::<E>::new(&problem.shape, problem.input, &mut value)?;
    let (len, mut norm) = (problem.shape[problem.axis], LayerNorm::new().epsilon(0.25));
    let mut expected = problem.map_lines(&input.values, &|line| host_layer_norm(line, 0.25));
    if let Some(storage) = tables[0] {
        let weight = Guarded::<E>::new(&[len], storage, &mut |_| random.f64() - 0.5)?;
        expected.iter_mut().zip(weight.values.iter().cycle()).for_each(|(x, weight)| *x *= weight);
        norm = norm.weight(&weight.tensor);
    }
    if let Some(storage) = tables[1] {
        let bias = Guarded::<E>::new(&[len], storage, &mut |_| random.f64() - 0.5)?;
        expected.iter_mut().zip(bias.values.iter().cycle()).for_each(|(x, bias)| *x += bias);
        norm = norm.bias(&bias.tensor);
    }
    let mut out = Guarded::<E>::output(&problem.shape, problem.output)?;
    norm.run_into(client(), &input.tensor, &mut out.tensor)?;
    let name = format!("layer norm of {} {problem:?} with {tables:?}", E::ELEM);
    assert_close(&out.read()?, &expected, [2e-4, rounding::<E>()], &name);
    Ok(())
}

/// The elements' squares overflow, and they rise, so that a line's parts have different scales.
fn check_rms_norm<E: Number + Float>(mut problem: Problem) -> Outcome {
    problem.axis = problem.shape.len() - 1;
    let (mut random, len) = (seeded(), problem.shape[problem.axis]);
    let mut value = |index| 1e25 * (random.f64() - 0.3) * (1 + index % len) as f64;
    let input = Guarded::<E>::new(&problem.shape, problem.input, &mut value)?;
    let weight = Guarded::<E>::new(&[len], DENSE, &mut |_| random.f64() - 0.5)?;
    let mut expected = problem.map_lines(&input.values, &|line| host_rms_norm(line, 1e-5));
    expected.iter_mut().zip(weight.values.iter().cycle()).for_each(|(x, weight)| *x *= weight);
    let mut out = Guarded::<E>::output(&problem.shape, problem.output)?;
    RmsNorm::new().weight(&weight.tensor).run_into(client(), &input.tensor, &mut out.tensor)?;
    let name = format!("RMS norm of {} {problem:?}", E::ELEM);
    assert_close(&out.read()?, &expected, [0.0, rounding::<E>()], &name);
    Ok(())
}

/// Of softmax, layer norm or RMS norm, by `which`.
fn check_in_place<E: Number + Float>(mut problem: Problem, which: u8) -> Outcome {
    problem.axis = if which == 0 { problem.axis } else { problem.shape.len() - 1 };
    let (mut random, input) = (seeded(), problem.input.unrepeated());
    let mut x = Guarded::<E>::new(&problem.shape, input, &mut |_| 4.0 * random.f64() - 1.0)?;
    let host: fn(&[f64]) -> Vec<f64> = match which {
        0 => softmax_in_place(client(), &mut x.tensor, problem.axis).map(|()| host_softmax)?,
        1 => {
            LayerNorm::new().epsilon(0.5).run_in_place(client(), &mut x.tensor)?;
            |line| host_layer_norm(line, 0.5)
        }
        _ => {
            RmsNorm::new().epsilon(0.5).run_in_place(client(), &mut x.tensor)?;
            |line| host_rms_norm(line, 0.5)
        }
    };
    let (name, expected) = (format!("{which} {problem:?}"), problem.map_lines(&x.values, &host));
    let absolute = if which == 1 { 1e-5 } else { 0.0 };
    assert_close(&x.read()?, &expected, [absolute, rounding::<E>()], &name);
    Ok(())
}

#[test]
fn rms_norm_matches_the_host() -> Outcome {
    check_rms_norm::<bf16>(Problem::new(&[3, 200], 1, DENSE))?;
    if is_thorough() {
        check_rms_norm::<f32>(Problem::new(&[2, 17_001], 1, SPARSE))?;
        check_rms_norm::<f32>(Problem::new(&[1, 66_001], 1, SPARSE))?;
    }
    Ok(())
}

/// Lines share vectors with their neighbours, and the longest are split among cubes.
#[test]
fn norms_work_in_place() -> Outcome {
    check_in_place::<f32>(Problem::new(&[37, 301], 1, DENSE), 1)?;
    check_in_place::<bf16>(Problem::new(&[9, 8], 0, DENSE), 0)?;
    if is_thorough() {
        check_in_place::<f32>(Problem::new(&[2, 17_001], 1, SPARSE), 2)?;
        check_in_place::<f32>(Problem::new(&[2, 66_001], 1, SPARSE), 1)?;
    }
    Ok(())
}

#[test]
fn softmax_matches_the_host() -> Outcome {
    check_softmax::<bf16>(Problem::new(&[5, 301], 1, DENSE))
}

#[test]
fn layer_norm_matches_the_host() -> Outcome {
    check_layer_norm::<bf16>(Problem::new(&[3, 2, 256], 2, DENSE), [Some(DENSE); 2])
}

/// On a GPU's plan, the shorter lines loop in one cube and the longer are split.
#[test]
fn lines_too_long_for_registers_match_the_host() -> Outcome {
    check_softmax::<f32>(Problem::new(&[6000, 8], 0, DENSE))?;
    check_layer_norm::<f32>(Problem::new(&[2, 17_001], 1, SPARSE), [None, Some(SPARSE)])?;
    if is_thorough() {
        check_softmax::<f32>(Problem::new(&[17_000, 8], 0, DENSE))?;
        check_layer_norm::<f32>(Problem::new(&[2, 66_001], 1, SPARSE), [Some(DENSE), None])?;
    }
    Ok(())
}

fn check_any(problem: Problem, random: &mut Rng) -> Outcome {
    let tables = [(); 2].map(|()| [None, Some(DENSE), Some(SPARSE)][random.usize(..3)]);
    match random.u8(..9) {
        0 => check_softmax::<bf16>(problem),
        1 | 2 => check_softmax::<f32>(problem),
        3 => check_layer_norm::<bf16>(problem, tables),
        4 => check_rms_norm::<f32>(problem),
        5 => check_in_place::<bf16>(problem, random.u8(..3)),
        6 => check_in_place::<f32>(problem, random.u8(..3)),
        _ => check_layer_norm::<f32>(problem, tables),
    }
}

#[test]
fn random_norms_match_the_host() -> Outcome {
    on_random_problems(40, check_any)
}

#[test]
fn a_line_that_is_not_finite_is_nan_and_spares_the_others() -> Outcome {
    let (client, nan, infinity) = (client(), f32::NAN, f32::INFINITY);
    let rows = [[1.0, nan], [1.0, infinity], [-infinity; 2], [-3e38, 3e38], [7.0; 2]];
    let x = TensorHandle::upload(client, rows.as_flattened(), &[5, 2])?;
    let found = softmax(client, &x, 1)?.read(client)?;
    assert!(
        found[..6].iter().all(|x| x.is_nan()) && found[6..] == [0.0, 1.0, 0.5, 0.5],
        "{found:?}"
    );
    let found = LayerNorm::new().run(client, &x)?.read(client)?;
    assert!(found[..6].iter().all(|x| x.is_nan()) && found[8..] == [0.0; 2], "{found:?}");
    Ok(())
}

#[test]
fn empty_input_is_fine_and_bad_arguments_are_named() -> Outcome {
    let client = client();
    let zeros = |shape: &[usize]| TensorHandle::<f32>::zeros(client, shape);
    let (x, norm) = (zeros(&[2, 3])?, LayerNorm::new);
    assert_eq!(softmax(client, &zeros(&[2, 0])?, 1)?.shape(), [2, 0]);
    assert_eq!(norm().run(client, &zeros(&[0, 2])?)?.shape(), [0, 2]);
    assert_invalid(softmax(client, &x, 2), "softmax: the shape [2, 3] has no axis 2");
    assert_invalid(softmax_into(client, &x, 0, &mut zeros(&[3, 2])?), "[3, 2], and needs [2, 3]");
    assert_invalid(softmax_into(client, &x, 0, &mut x.clone()), "shares the input's buffer");
    assert_invalid(norm().run(client, &zeros(&[])?), "the shape [] has no last axis");
    assert_invalid(softmax_in_place(client, &mut x.broadcast(&[2, 2, 3])?, 0), "overlap itself");
    assert_invalid(RmsNorm::new().weight(&x).run(client, &x), "RMS norm: the weight has the shape");
    assert_invalid(norm().epsilon(-1.0).run(client, &x), "epsilon is -1");
    assert_invalid(
        norm().bias(&zeros(&[2])?).run(client, &x),
        "the bias has the shape [2], and an input of [2, 3] needs [3]",
    );
    Ok(())
}
