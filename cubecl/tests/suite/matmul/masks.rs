//! What is hidden from a result has no effect on it, even if it is not finite.

use super::attention::has_tensor_cores;
use super::reference::{forced, random, small_cmma};
use crate::client;
use crate::support::Outcome;
use cubecl::matmul::{Attention, Conv2d};
use cubecl::prelude::*;
use cubecl::{DeviceClass, Elem};

fn upload<E: Element + Float>(
    cells: &[f32],
    shape: &[usize],
) -> Result<TensorHandle<E>, cubecl::Error> {
    TensorHandle::upload(client(), &Vec::from_iter(cells.iter().map(|&x| E::cast_from(x))), shape)
}

/// Spoils one key, or one element of its value, and compares each row with what it was before.
fn check_causal<E: Element + Float>(
    attention: Attention,
    [queries, keys, depth, width]: [usize; 4],
) -> Outcome {
    let mut random = random();
    let [q, k, v] = [queries * depth, keys * depth, keys * width]
        .map(|len| Vec::from_iter((0..len).map(|_| f32::from(random.i8(-3..=3)))));
    let (attention, q) = (attention.causal(true), upload::<E>(&q, &[queries, depth])?);
    let run = |k: &[f32], v: &[f32]| {
        let (k, v) = (upload::<E>(k, &[keys, depth])?, upload::<E>(v, &[keys, width])?);
        let found = attention.run(client(), &q, &k, &v)?.read(client())?;
        Ok::<_, cubecl::Error>(Vec::from_iter(found.into_iter().map(f32::cast_from)))
    };
    let clean = run(&k, &v)?;
    for (row, bad) in
        [(queries - 1, f32::INFINITY), (queries / 2, f32::NAN), (1, f32::NEG_INFINITY)]
    {
        let (key, hidden) = (keys - queries + row, row * width);
        let (mut bad_keys, mut bad_values) = (k.clone(), v.clone());
        bad_keys[key * depth..][..depth].fill(bad);
        bad_keys[(keys - 1) * depth] = 1000.0;
        assert_eq!(run(&bad_keys, &v)?[..hidden], clean[..hidden], "{bad} in key {key}");

        bad_values[key * width + 1] = bad;
        let found = run(&k, &bad_values)?;
        assert_eq!(found[..hidden], clean[..hidden], "{bad} in value {key}");
        for at in hidden..found.len() {
            let right = match at % width {
                1 => !found[at].is_finite(),
                _ => (found[at] - clean[at]).abs() < 5e-3,
            };
            assert!(right, "{} at {at} was {}, before {bad} in value {key}", found[at], clean[at]);
        }
    }
    Ok(())
}

#[test]
fn units_hide_keys_and_values() -> Outcome {
    check_causal::<f32>(Attention::new(), [19, 22, 12, 8])?;
    check_causal::<f32>(Attention::new(), [5, 70, 4, 4])
}

#[test]
fn tensor_cores_hide_keys_and_values() -> Outcome {
    match has_tensor_cores(Elem::F16) {
        true => check_causal::<f16>(Attention::new().tensor_cores(true), [140, 150, 24, 40])?,
        false => return Ok(()),
    }
    // Warpgroups test lines that divide their units all at once.
    match client().capabilities().warpgroups {
        true => check_causal::<f16>(Attention::new(), [140, 290, 24, 32]),
        false => Ok(()),
    }
}

#[test]
fn an_infinity_at_a_ragged_edge_keeps_to_its_row_and_column() -> Outcome {
    let ([m, n, k], infinity) = ([5, 7, 11], f32::INFINITY);
    let (mut lhs, mut rhs) = (vec![1.0; m * k], vec![1.0; k * n]);
    (lhs[m * k - 1], rhs[k * n - 1]) = (infinity, infinity);
    let (lhs, rhs) = (upload::<f16>(&lhs, &[m, k])?, upload(&rhs, &[k, n])?);
    let sum = |at: usize| if at / n == m - 1 || at % n == n - 1 { infinity } else { k as f32 };
    let tilings = ["dot:1x4x8:2x4:direct", "unit:8x8x8:4x4:cyclic2"].map(String::from);
    let cmma = small_cmma().filter(|_| client().info().class != DeviceClass::Software);
    for tiling in tilings.into_iter().chain(cmma) {
        let found = forced::<(f16, f16, f32, f32)>(&tiling).run(client(), &lhs, &rhs)?;
        assert_eq!(found.read(client())?, Vec::from_iter((0..m * n).map(sum)), "{tiling}");
    }
    Ok(())
}

#[test]
fn padding_is_zeros_whatever_lies_beside_the_image() -> Outcome {
    let (nan, infinity) = (f32::NAN, f32::INFINITY);
    let frame = [[nan; 4], [infinity, 1.0, 2.0, nan], [nan, 3.0, infinity, nan], [infinity; 4]];
    let image =
        upload::<f32>(frame.as_flattened(), &[1, 4, 4, 1])?.slice(1, 1..3)?.slice(2, 1..3)?;
    let padded = forced::<f32>("unit:4x4x2:4x4:direct").convolution(Conv2d::nhwc().padding([1, 1]));
    let found = padded.run(client(), &image, &upload(&[1.0; 4], &[1, 2, 2, 1])?)?.read(client())?;
    assert_eq!(found, [1.0, 3.0, 2.0, 4.0, infinity, infinity, 3.0, infinity, infinity]);
    Ok(())
}
