//! Attention, against a reference that stores every score.

use super::reference::{COLUMNS, ROWS, Storage, filled, guard, offsets, random};
use crate::client;
use crate::support::{Outcome, assert_invalid, assert_unsupported, samples};
use cubecl::cpu::{Options, open_with};
use cubecl::matmul::Attention;
use cubecl::prelude::*;
use cubecl::{DeviceKind, Elem, MatrixShape};

#[derive(Clone, Debug)]
struct Case {
    /// The batch axes of the queries, and of the keys and values.
    batches: [Vec<usize>; 2],
    /// Queries, keys, depth and width.
    size: [usize; 4],
    causal: bool,
    /// At 1, scores are far apart, and later keys often outweigh all before them.
    scale: Option<f32>,
    storage: [Storage; 4],
}

fn case(size: [usize; 4], causal: bool, scale: Option<f32>) -> Case {
    Case { batches: [vec![], vec![]], size, causal, scale, storage: [ROWS; 4] }
}

fn check<E: Element + Float>(client: &Client, attention: Attention, case: &Case) -> Outcome {
    check_into::<E, E>(client, attention, case)
}

/// Checks every element of the output's buffer.
fn check_into<E, O>(client: &Client, attention: Attention, case: &Case) -> Outcome
where
    E: Element + Float,
    O: Element + Float,
{
    let ([queries, keys, depth, width], [batch, shared]) = (case.size, &case.batches);
    let shape = |batch: &[usize], own: [usize; 2]| [batch, &own].concat();
    let shapes = [
        shape(batch, [queries, depth]),
        shape(shared, [keys, depth]),
        shape(shared, [keys, width]),
    ];
    let (mut random, mut inputs, mut rows) = (random(), Vec::new(), Vec::new());
    for (own, storage) in shapes.iter().zip(case.storage) {
        let (exact, tensor) = filled::<E>(client, own, storage.strides(own), &mut random)?;
        let all = offsets(&[batch, &own[own.len() - 2..]].concat(), own, tensor.strides());
        rows.push(Vec::from_iter(all.into_iter().map(|at| exact[at])));
        inputs.push(tensor);
    }
    let shape = shape(batch, [queries, width]);
    let (strides, len) = case.storage[3].strides(&shape);
    let mut out =
        TensorHandle::from_buffer(client.upload(&vec![guard::<O>(); len])?, &shape, &strides)?;
    let attention = attention.causal(case.causal);
    let attention = case.scale.into_iter().fold(attention, Attention::scale);
    attention.run_into(client, &inputs[0], &inputs[1], &inputs[2], &mut out)?;

    let scale = case.scale.map_or((depth as f64).sqrt().recip(), f64::from);
    let (mut expected, places) = (vec![f64::NAN; len], offsets(&shape, &shape, &strides));
    for (row, query) in rows[0].chunks(depth).enumerate() {
        let (first, seen) = (row / queries * keys, keys + row % queries + 1 - queries.min(keys));
        let keys = first..first + if case.causal { seen } else { keys };
        let score = |key: usize| -> f64 {
            query.iter().zip(&rows[1][key * depth..]).map(|(a, b)| a * b * scale).sum()
        };
        let scores = Vec::from_iter(keys.map(score));
        let max = scores.iter().copied().fold(f64::MIN, f64::max);
        let weights = Vec::from_iter(scores.iter().map(|score| (score - max).exp()));
        let total: f64 = weights.iter().sum();
        for column in 0..width {
            let values = rows[2][first * width + column..].iter().step_by(width);
            let sum: f64 = weights.iter().zip(values).map(|(a, b)| a * b).sum();
            expected[places[row * width + column]] = sum / total;
        }
    }
    // Values reach 3, and each weight and each result may be rounded once.
    let limit = match [E::ELEM, O::ELEM] {
        [Elem::BF16, _] | [_, Elem::BF16] => 2.4e-2,
        [Elem::F16, _] | [_, Elem::F16] => 3e-3,
        _ => 1e-4,
    };
    for (at, (found, expected)) in client.read(out.buffer())?.into_iter().zip(expected).enumerate()
    {
        let found = f64::cast_from(found);
        let right = (found - expected).abs() <= limit || found.is_nan() && expected.is_nan();
        assert!(right, "{found} at {at} should be {expected}, in {case:?} by {attention:?}");
    }
    Ok(())
}

pub fn has_tensor_cores(elem: Elem) -> bool {
    let device = client().capabilities();
    let sums = |one: &MatrixShape| (one.input, one.accumulator) == (elem, Elem::F32);
    device.matrices.iter().any(sums) && device.planes.is_some_and(|planes| planes.min >= 8)
}

#[test]
fn units_take_many_queries_or_divide_the_keys_of_few() -> Outcome {
    let grouped = [vec![2, 2], vec![2, 1]];
    let prompt = Case { batches: grouped.clone(), ..case([19, 22, 12, 8], true, Some(1.0)) };
    check::<f32>(client(), Attention::new(), &prompt)?;
    let cached = Case { batches: grouped, ..case([2, 301, 16, 8], true, None) };
    check_into::<f16, f32>(client(), Attention::new(), &cached)?;
    let odd = Case { storage: [COLUMNS; 4], ..case([17, 5, 3, 2], false, Some(-0.5)) };
    check_into::<f32, f16>(client(), Attention::new(), &odd)
}

#[test]
fn tensor_cores_take_ragged_tiles_and_rescale_their_sums() -> Outcome {
    let forced = Attention::new().tensor_cores(true);
    if !has_tensor_cores(Elem::F16) {
        let outcome = check::<f16>(client(), forced, &case([16, 16, 16, 16], false, None));
        assert_unsupported(outcome, "attention");
        return crate::support::skip("tensor cores");
    }
    // One kernel runs both.
    for size in [[140, 150, 24, 40], [3, 3, 24, 40]] {
        check::<f16>(client(), forced.clone(), &case(size, true, Some(1.0)))?;
    }
    // Warpgroups scale the keys that every row sees within their exponentials, unless that is unsafe.
    if client().capabilities().warpgroups {
        for scale in [0.3, 3e7, -0.3, 1e12] {
            check::<f16>(client(), forced.clone(), &case([70, 460, 24, 40], true, Some(scale)))?;
        }
    }
    match has_tensor_cores(Elem::BF16) {
        true => check_into::<bf16, f32>(client(), forced, &case([17, 70, 128, 7], false, None)),
        false => Ok(()),
    }
}

#[test]
fn extreme_scores_neither_show_hidden_values_nor_lose_weights() -> Outcome {
    if !has_tensor_cores(Elem::F16) {
        return crate::support::skip("tensor cores");
    }
    // Both have the depth and the width of a kernel that another test compiles.
    let rows = |width: usize, rows: &[[f32; 2]]| {
        let cell = |row: &[f32; 2], at: usize| f16::from_f32(row.get(at).copied().unwrap_or(0.0));
        let cells = rows.iter().flat_map(|row| (0..width).map(move |at| cell(row, at)));
        TensorHandle::upload(client(), &Vec::from_iter(cells), &[rows.len(), width])
    };
    let first = |scale, queries: &[_], keys: &[_], values: &[_]| {
        let attention = Attention::new().causal(true).scale(scale).tensor_cores(true);
        let [queries, keys, values] = [rows(24, queries)?, rows(24, keys)?, rows(40, values)?];
        Ok::<_, cubecl::Error>(
            attention.run(client(), &queries, &keys, &values)?.read(client())?[0],
        )
    };
    let (one, never) = ([1.0, 0.0], [f32::NEG_INFINITY, 0.0]);
    assert_eq!(first(1.0, &[one; 2], &[never, one], &[one; 2])?, f16::ZERO);

    // The last score is 16 above the others, which is the least step that an `f32` takes there.
    let (mut keys, mut values) = (vec![[16384.0, 16.0]; 300], vec![[0.0; 2]; 300]);
    (keys[299][1], values[299]) = (32.0, one);
    let mean = first(std::f32::consts::LN_2, &[[8192.0, 1.0]], &keys, &values)?.to_f32();
    assert!((mean - 65536.0 / (65536.0 + 299.0)).abs() < 1e-3, "{mean}");

    // Each key after the first has 2⁻²⁶ of its weight, which an `f16` rounds to 0.
    let (mut keys, mut values) = (vec![[-26.0, 0.0]; 300], vec![[65504.0, 0.0]; 300]);
    (keys[0], values[0]) = ([0.0; 2], [0.0; 2]);
    let mean = first(std::f32::consts::LN_2, &[one], &keys, &values)?.to_f32();
    assert!((mean - 299.0 * 65504.0 / 2f32.powi(26)).abs() < 1e-3, "{mean}");
    Ok(())
}

#[test]
fn other_vendors_shapes_give_the_same_results() -> Outcome {
    if client().info().kind != DeviceKind::Cpu || !has_tensor_cores(Elem::F16) {
        return crate::support::skip("the interpreter, with tensor cores");
    }
    for (plane, shape, shared) in [(64, [16; 3], 64), (16, [8, 16, 16], 32), (8, [8, 8, 16], 16)] {
        let product = MatrixShape::new(Elem::F16, Elem::F32, shape);
        let options = Options::new().plane_width(plane).matrices([product]);
        let client = open_with(options.max_shared_bytes(shared << 10))?;
        for tensor_cores in [true, false] {
            let attention = Attention::new().tensor_cores(tensor_cores);
            let case = case([20, 70, 64, 64], true, Some(0.5));
            check::<f16>(&client, attention.clone(), &case)?;
            check_into::<f16, f32>(&client.without(crate::support::MATRIX2)?, attention, &case)?;
        }
    }
    Ok(())
}

#[test]
fn tensor_cores_without_reductions_pass_scores_through_shared_memory() -> Outcome {
    if !has_tensor_cores(Elem::F16) || !client().capabilities().matrix_reductions {
        return crate::support::skip("tensor cores with reductions to take away");
    }
    let client = client().without("fragment-layouts")?.without(crate::support::MATRIX2)?;
    check::<f16>(&client, Attention::new().tensor_cores(true), &case([70, 90, 16, 8], true, None))
}

#[test]
fn queries_too_long_for_registers_stay_in_shared_memory() -> Outcome {
    let roomy = match client().info().kind {
        _ if !has_tensor_cores(Elem::F16) => return crate::support::skip("tensor cores"),
        DeviceKind::Cpu => open_with(Options::new().max_shared_bytes(96 << 10))?,
        DeviceKind::Cuda => client().clone(),
        _ => return crate::support::skip("96 KiB of shared memory"),
    };
    check::<f16>(&roomy, Attention::new().tensor_cores(true), &case([20, 40, 232, 256], true, None))
}

#[test]
fn random_problems_match() -> Outcome {
    let mut random = random();
    for _ in 0..samples(2) {
        let [few, many] = [(); 2].map(|()| random.usize(1..20) << random.u32(..4));
        let [depth, width] = [(); 2].map(|()| random.usize(1..9) << random.u32(..5));
        let (causal, scale) = (random.bool(), random.bool().then_some(0.5));
        let keys = if causal { few.max(many) } else { many };
        let case = Case {
            batches: [vec![2], vec![random.usize(1..3)]],
            storage: [(); 4]
                .map(|()| if random.bool() { Storage::random(&mut random) } else { ROWS }),
            ..case([few, keys, depth, width], causal, scale)
        };
        match random.bool() {
            true => check::<f32>(client(), Attention::new(), &case)?,
            false => check::<f16>(client(), Attention::new(), &case)?,
        }
    }
    Ok(())
}

#[test]
fn bad_shapes_are_refused_and_empty_results_are_not() -> Outcome {
    let run = |attention: Attention, shapes: [&[usize]; 3]| {
        let [queries, keys, values] =
            shapes.map(|shape| TensorHandle::<f32>::zeros(client(), shape));
        attention.run(client(), &queries?, &keys?, &values?)
    };
    let (plain, square): (_, &[usize]) = (Attention::new, &[2, 2]);
    for (attention, shapes, words) in [
        (plain(), [&[2][..], square, square], "at least two axes"),
        (plain(), [&[2, 3], square, square], "the queries [2, 3] to the keys [2, 2]"),
        (plain(), [square, square, &[3, 2]], "a value for each key"),
        (plain(), [&[2, 2, 2], square, &[3, 2, 2]], "do not broadcast"),
        (plain(), [square, &[0, 2], &[0, 2]], "no key"),
        (plain(), [&[2, 0], &[2, 0], square], "1 to 576 elements"),
        (plain(), [square, square, &[2, 577]], "1 to 576 elements"),
        (plain().causal(true), [&[3, 2], square, square], "more queries than keys"),
        (plain().scale(f32::NAN), [square; 3], "the scale NaN"),
    ] {
        assert_invalid(run(attention, shapes), words);
    }
    assert_unsupported(run(plain().tensor_cores(true), [square; 3]), "tensor cores that take f32");
    assert_eq!(run(plain(), [&[0, 2], square, &[2, 5]])?.shape(), [0, 5]);

    let x = TensorHandle::<f32>::zeros(client(), square)?;
    let mut wide = TensorHandle::<f64>::zeros(client(), square)?;
    assert_invalid(plain().run_into(client(), &x, &x, &x, &mut wide), "no `f64`");
    assert_invalid(plain().run_into(client(), &wide, &wide, &wide, &mut x.clone()), "no `f64`");
    let wrong = &mut TensorHandle::<f32>::zeros(client(), &[2, 3])?;
    assert_invalid(plain().run_into(client(), &x, &x, &x, wrong), "the output has [2, 3]");
    assert_invalid(plain().run_into(client(), &x, &x, &x, &mut x.clone()), "also another");
    Ok(())
}
