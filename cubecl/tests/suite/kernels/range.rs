//! Finite inputs with a finite result give it, whatever their mean and their scale.

use super::normalize::{host_layer_norm, host_softmax};
use super::problem::*;
use crate::client;
use crate::support::{Outcome, has, skip};
use cubecl::prelude::*;
use cubecl::std::{LayerNorm, mean, prefix_sum, softmax, sum};

const MAX: f64 = f32::MAX as f64;

/// An element, from its position.
type Line = fn(usize) -> f64;

fn sign(at: usize) -> f64 {
    [1.0, -1.0][at % 2]
}

/// A tensor with a row for each of the `lines`.
fn rows<E: Number>(
    lines: &[Line],
    len: usize,
    storage: Storage,
) -> Result<Guarded<E>, cubecl::Error> {
    Guarded::new(&[lines.len(), len], storage, &mut |index| lines[index / len](index % len))
}

fn numbers<E: Number>(tensor: TensorHandle<E>) -> Result<Vec<f64>, cubecl::Error> {
    Ok(tensor.read(client())?.into_iter().map(f64::cast_from).collect())
}

const CONSTANT: [Line; 4] = [|_| 1234.567, |_| -1e9, |_| 3e38, |_| 1e-30];
const VARIED: [Line; 8] = [
    |at| 1e20 * sign(at),
    |at| if at == 1 { -3.3e38 } else { 3.3e38 },
    |at| 1e-30 * (at % 5) as f64,
    // Neighbouring floats, whose mean is not one.
    |at| 1e9 + 64.0 * f64::from(at == 2),
    |at| 2f64.powi(-100) * (1.0 + (at % 3) as f64 * f64::from(f32::EPSILON)),
    |at| if at == 0 { 1e30 } else { (at % 7) as f64 },
    // The scale rises from part to part.
    |at| 1e-30 * 10f64.powi((at as i32 + 3).ilog2() as i32 * 4) * sign(at),
    |at| 1e4 + (at % 9) as f64,
];

fn check_layer_norm<E: Number + Float>(
    lines: &[Line],
    (len, storage): (usize, Storage),
    epsilon: f32,
) -> Outcome {
    let input = rows::<E>(lines, len, storage)?;
    let found = numbers(LayerNorm::new().epsilon(epsilon).run(client(), &input.tensor)?)?;
    for (row, (found, line)) in found.chunks(len).zip(input.values.chunks(len)).enumerate() {
        let expected = host_layer_norm(line, epsilon.into());
        let typical = expected.iter().map(|x| x.abs()).sum::<f64>() / len as f64;
        let name = format!("row {row} of {len} {} with an epsilon of {epsilon}", E::ELEM);
        assert_close(found, &expected, [1e-5 * typical, rounding::<E>()], &name);
    }
    Ok(())
}

#[test]
fn layer_norm_takes_any_mean_and_scale() -> Outcome {
    // Lines that one step holds, that a cube loops over, and that are split.
    let long = [(3, DENSE), (768, DENSE), (4500, TURNED)];
    for form in long.into_iter().chain(is_thorough().then_some((17_001, TURNED))) {
        check_layer_norm::<f32>(&[CONSTANT, CONSTANT].concat(), form, 1e-5)?;
        check_layer_norm::<f32>(&VARIED, form, 1e-5)?;
        check_layer_norm::<f32>(&VARIED, form, 0.0)?;
    }
    check_layer_norm::<bf16>(&[&CONSTANT[..], &VARIED].concat(), (7, DENSE), 1e-5)
}

#[test]
fn doubles_take_their_whole_range() -> Outcome {
    if !has::<f64>() {
        return skip("f64");
    }
    let lines = [[f64::MAX, f64::MIN], [1e-300, 3e-300], [1e300, 1e300f64.next_up()]];
    let x = TensorHandle::upload(client(), lines.as_flattened(), &[3, 2])?;
    let found = LayerNorm::new().epsilon(0.0).run(client(), &x)?.read(client())?;
    assert_close(&found, &[1.0, -1.0, -1.0, 1.0, -1.0, 1.0], [0.0, 1e-15], "layer norm");
    let x = TensorHandle::upload(client(), &[f64::MAX; 2], &[2])?;
    assert_eq!(mean(client(), &x, 0)?.read(client())?, [f64::MAX]);
    Ok(())
}

#[test]
fn softmax_takes_any_mean_and_scale() -> Outcome {
    let input = rows::<f32>(&[&CONSTANT[..], &VARIED, &[|_| -MAX]].concat(), 7, DENSE)?;
    let expected = Vec::from_iter(input.values.chunks(7).flat_map(host_softmax));
    let found = numbers(softmax(client(), &input.tensor, 1)?)?;
    assert_close(&found, &expected, [1e-37, 1e-5], "softmax");
    Ok(())
}

/// Neighbours cancel, so sums of every other element overflow, and no prefix does.
const CANCELLING: Line = |at| 2f64.powi(127) * sign(at);

#[test]
fn sums_and_means_survive_an_overflow_on_the_way() -> Outcome {
    let lines = [CANCELLING, |_| 1e-37, |_| MAX, |_| -3e38];
    // The longer lines are split.
    for len in [9, 50_001] {
        let input = rows::<f32>(&lines, len, DENSE)?;
        let sums = Vec::from_iter(input.values.chunks(len).map(|line| line.iter().sum::<f64>()));
        let means = Vec::from_iter(sums.iter().map(|sum| sum / len as f64));
        assert_close(&numbers(mean(client(), &input.tensor, 1)?)?, &means, [0.0, 1e-5], "mean");
        let expected = [sums[0], sums[1], f64::INFINITY, f64::NEG_INFINITY];
        assert_close(&numbers(sum(client(), &input.tensor, 1)?)?, &expected, [0.0, 1e-5], "sum");
    }
    let halves = rows::<bf16>(&[CONSTANT[2]; 3], 5, PADDED)?;
    assert_eq!(numbers(mean(client(), &halves.tensor, None)?)?, halves.values[..1]);
    Ok(())
}

#[test]
fn prefix_sums_survive_an_overflow_on_the_way() -> Outcome {
    let (len, there_and_back) = (30_000, |at| [1.0, 1.0, -1.0, -1.0][at % 4] * 2f64.powi(127));
    let input = rows::<f32>(&[CANCELLING, there_and_back, |_| 2f64.powi(-120)], len, DENSE)?;
    let step = |sum: &mut f64, x: &f64| {
        *sum += x;
        Some(f64::from(*sum as f32))
    };
    let expected = input.values.chunks(len).flat_map(|line| line.iter().scan(0.0, step));
    let found = numbers(prefix_sum(client(), &input.tensor, 1)?)?;
    assert_close(&found, &Vec::from_iter(expected), [0.0; 2], "prefix sum");
    Ok(())
}

#[test]
fn a_million_terms_do_not_drift() -> Outcome {
    if !is_thorough() {
        return skip("a row with many samples");
    }
    let x = TensorHandle::upload(client(), &[0.1f32], &[1])?.broadcast(&[1_000_000])?;
    let last = prefix_sum(client(), &x, 0)?.slice(0, 999_999..)?;
    let found = [numbers(sum(client(), &x, 0)?)?, numbers(last)?].concat();
    assert_close(&found, &[1e5; 2], [0.0, 1e-4], "sum and prefix sum");
    Ok(())
}
