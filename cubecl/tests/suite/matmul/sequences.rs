//! Attention as models use it: lengths, pages, windows, biases, grouped heads, splits and gradients.

mod reference;

use super::attention::has_tensor_cores;
use crate::support::{Outcome, assert_invalid, samples, skip};
use crate::{client, own_client};
use cubecl::cpu::{Options, open_with};
use cubecl::matmul::Attention;
use cubecl::prelude::*;
use cubecl::{DeviceKind, Elem, Error};
use reference::Case;

/// One query for each of three heads to a key. The last two sequences have no key, and no query.
fn decoding() -> Case {
    let lengths = vec![[1, 140], [1, 37], [1, 0], [0, 9]];
    Case { heads: [6, 2], size: [1, 140, 16, 8], lengths, causal: true, ..Case::default() }
}

/// The second sequence has more queries than keys, so that its first ones see nothing.
fn prompts() -> Case {
    let lengths = vec![[75, 290], [41, 30]];
    Case { heads: [4, 2], size: [75, 300, 24, 40], lengths, causal: true, ..Case::default() }
}

/// Every way to hide a key.
fn masked(case: Case) -> Case {
    Case { causal: false, window: Some([50, 3]), has_bias: true, has_function: true, ..case }
}

fn small() -> Case {
    Case { size: [19, 40, 8, 12], lengths: vec![[19, 35], [11, 7]], ..prompts() }
}

#[test]
fn units_decode_from_pages_in_splits() -> Outcome {
    let case = Case { page: Some(20), window: Some([100, 0]), ..decoding() };
    case.check::<f16>(client(), Attention::new().splits(3))
}

#[test]
fn units_take_every_mask_and_give_gradients() -> Outcome {
    let case = Case { window: Some([9, 3]), ..masked(small()) };
    Case { has_gradients: true, ..case }.check::<f32>(client(), Attention::new())
}

#[test]
fn units_take_the_gradients_of_rows_that_a_finite_mask_covers() -> Outcome {
    const MASKS: [f32; 8] = [0.0, -1e4, -1e6, -3e7, -1e9, -1.234e9, -7e12, -9e37];
    let upload = |data: &[f32], shape: [usize; 2]| TensorHandle::upload(client(), data, &shape);
    let (zeros, ones) = (upload(&[0.0; 8], [8, 1])?, upload(&[1.0; 8], [8, 1])?);
    for splits in [1, 2] {
        let attention = Attention::new().bias(&upload(&MASKS, [8, 1])?).splits(splits);
        let forward = attention.forward(client(), &zeros, &zeros, &ones)?;
        let gradients = attention.backward(client(), &zeros, &zeros, &ones, &forward, &ones)?;
        // Each value is an eighth of each row.
        let of_values = gradients.values.read(client())?;
        assert!(of_values.iter().all(|sum| (sum - 1.0).abs() < 1e-4), "{of_values:?}");
    }
    Ok(())
}

#[test]
fn units_take_the_gradients_of_huge_scores() -> Outcome {
    let upload = |data: &[f32]| TensorHandle::upload(client(), data, &[data.len(), 1]);
    let queries = Vec::from_iter((0..32).map(|nth| 1e9 + 3.7e7 * nth as f32));
    let (queries, one, ones) = (upload(&queries)?, upload(&[1.3])?, upload(&[1.0; 32])?);
    let forward = Attention::new().forward(client(), &queries, &one, &one)?;
    let gradients = Attention::new().backward(client(), &queries, &one, &one, &forward, &ones)?;
    // No weight is over 1, whichever way a score rounds.
    let sum = gradients.values.read(client())?[0];
    assert!(sum <= 32.0, "{sum}");
    Ok(())
}

#[test]
fn units_skip_what_is_outside_a_window() -> Outcome {
    let case = Case { size: [70, 90, 4, 4], lengths: vec![], window: Some([75, 9]), ..small() };
    Case { causal: false, ..case }.check::<f32>(client(), Attention::new())
}

#[test]
fn units_take_a_latent_cache() -> Outcome {
    let case = Case { heads: [2, 1], size: [1, 9, 576, 512], ..Case::default() };
    case.check::<f16>(client(), Attention::new())
}

#[test]
fn a_processors_kernels_pass_the_checker_at_each_width() -> Outcome {
    if client().info().kind != DeviceKind::Cpu || client().capabilities().planes.is_none() {
        return skip("the interpreter, with planes");
    }
    let long = Case { heads: [1, 1], size: [131, 140, 5, 13], lengths: vec![], ..prompts() };
    let few = Case { size: [1, 140, 20, 70], page: Some(20), ..masked(decoding()) };
    for (width, case) in [
        (4, masked(small())),
        (8, long),
        (16, Case { size: [8, 40, 17, 3], lengths: vec![], ..small() }),
    ] {
        let options = Options::new().plane_width(width).simd_planes(true);
        let client = open_with(options.max_shared_bytes(4 << 20))?;
        few.check::<f16>(&client, Attention::new())?;
        Case { has_gradients: true, ..case }.check::<f32>(&client, Attention::new())?;
    }
    Ok(())
}

/// Checks `cases` on tensor cores, if the device has any.
fn on_tensor_cores(splits: u32, cases: &[Case]) -> Outcome {
    if !has_tensor_cores(Elem::F16) {
        return skip("tensor cores");
    }
    let attention = Attention::new().tensor_cores(true).splits(splits);
    cases.iter().try_for_each(|case| case.check::<f16>(client(), attention.clone()))
}

#[test]
fn tensor_cores_take_mixed_lengths_and_give_gradients() -> Outcome {
    on_tensor_cores(1, &[Case { has_gradients: true, ..prompts() }])
}

#[test]
fn tensor_cores_take_every_mask_from_pages_in_splits() -> Outcome {
    on_tensor_cores(2, &[Case { page: Some(12), ..masked(prompts()) }])
}

#[test]
fn tensor_cores_decode_grouped_heads() -> Outcome {
    on_tensor_cores(3, &[Case { heads: [12, 2], page: Some(20), ..decoding() }])
}

#[test]
fn tensor_cores_divide_the_columns_of_a_latent_cache() -> Outcome {
    let roomy = match client().info().kind {
        _ if !has_tensor_cores(Elem::F16) => return skip("tensor cores"),
        DeviceKind::Cpu => open_with(Options::new().max_shared_bytes(160 << 10))?,
        _ if client().capabilities().max_shared_bytes >= 160 << 10 => client().clone(),
        _ => return skip("160 KiB of shared memory"),
    };
    let case = Case { heads: [5, 1], size: [2, 40, 576, 512], causal: true, ..Case::default() };
    case.check::<f16>(&roomy, Attention::new().splits(1))
}

/// Checks `cases` on warpgroups with an H100's shared memory, if the device has any. The interpreter has two
/// persistent cubes.
fn on_warpgroups(cases: &[Case]) -> Outcome {
    let roomy = match client().info().kind {
        _ if !client().capabilities().warpgroups => return skip("warpgroups"),
        DeviceKind::Cpu => {
            open_with(Options::new().max_shared_bytes(227 << 10).multiprocessors(2))?
        }
        _ => client().clone(),
    };
    cases.iter().try_for_each(|case| case.check::<f16>(&roomy, Attention::new().splits(1)))
}

#[test]
fn warpgroups_take_a_depth_that_is_no_power_of_two() -> Outcome {
    let case = Case { size: [66, 70, 192, 128], causal: true, ..Case::default() };
    on_warpgroups(&[Case { has_gradients: true, ..case }])
}

#[test]
fn warpgroups_give_the_gradients_of_every_mask() -> Outcome {
    on_warpgroups(&[Case { heads: [2, 1], has_gradients: true, ..masked(prompts()) }])
}

#[test]
fn persistent_cubes_take_many_tiles_and_give_gradients() -> Outcome {
    let case = Case { causal: true, has_gradients: true, ..Case::default() };
    if !client().info().is_gpu() {
        // The simulator has a cube for each of these tiles, as an H100 would.
        return on_warpgroups(&[Case { heads: [4, 2], size: [70, 260, 16, 16], ..case }]);
    }
    on_warpgroups(&[
        Case { heads: [150, 150], size: [600, 620, 16, 16], ..case.clone() },
        Case { heads: [140, 70], size: [130, 130, 128, 128], ..case.clone() },
        Case { heads: [70, 70], size: [130, 140, 256, 256], has_bias: true, ..case },
    ])
}

#[test]
fn random_sequences_match() -> Outcome {
    let mut random = super::reference::random();
    for _ in 0..samples(0) {
        let [queries, keys] = [(); 2].map(|()| random.usize(1..20) << random.u32(..5));
        let [depth, width] = [(); 2].map(|()| random.usize(1..9) << random.u32(..6));
        let (key_heads, page) = (random.usize(1..3), random.bool().then(|| random.usize(1..20)));
        let keys = keys.next_multiple_of(page.unwrap_or(1));
        let lengths = Vec::from_iter(
            (0..random.u32(..3)).map(|_| [queries, keys].map(|most| random.usize(..=most))),
        );
        let case = Case {
            heads: [key_heads * random.usize(1..4), key_heads],
            size: [queries, keys, depth, width],
            causal: random.bool() && (queries <= keys || !lengths.is_empty()),
            lengths,
            window: random.bool().then(|| [keys, queries].map(|most| random.usize(..most))),
            page,
            has_bias: random.u8(..3) == 0,
            has_function: random.u8(..3) == 0,
            has_gradients: page.is_none() && random.bool(),
        };
        let attention = Attention::new().splits(random.u32(1..4));
        match random.u8(..3) {
            0 => case.check::<f32>(client(), attention)?,
            1 => case.check::<f16>(client(), attention)?,
            _ => case.check::<bf16>(client(), attention)?,
        }
    }
    if samples(0) == 0 { skip("CUBECL_TEST_SAMPLES") } else { Ok(()) }
}

#[test]
fn one_recording_serves_a_growing_cache_and_a_bad_length_or_page_faults() -> Outcome {
    let client = &own_client();
    let (queries, keys) =
        (TensorHandle::<f32>::zeros(client, &[1, 1, 8])?, TensorHandle::zeros(client, &[2, 2, 8])?);
    let values = TensorHandle::upload(client, &[1.0, f32::NAN, 6.0, 2.0], &[2, 2, 1])?;
    let (mut length, mut table) =
        (TensorHandle::zeros(client, &[1])?, TensorHandle::zeros(client, &[1, 2])?);
    let attention = Attention::new().causal(true).key_lengths(&length).pages(&table);
    let (recording, means) =
        client.record(|client| attention.run(client, &queries, &keys, &values))?;
    let mut replay = |keys: u32, pages: [u32; 2]| -> Result<f32, Error> {
        length.write(client, &[keys])?;
        table.write(client, &pages)?;
        recording.replay()?;
        Ok(means.read(client)?[0])
    };
    for (keys, pages, mean) in
        [(0, [9, 9], 0.0), (1, [1, 9], 6.0), (2, [1, 9], 4.0), (3, [1, 0], 3.0)]
    {
        assert!((replay(keys, pages)? - mean).abs() < 1e-6, "{keys} keys");
    }
    for (keys, pages, words) in
        [(5, [1, 0], "more than its keys"), (3, [1, u32::MAX], "names a page")]
    {
        let error = replay(keys, pages).expect_err(words);
        assert!(
            matches!(error, Error::Fault { .. }) && error.to_string().contains(words),
            "{error}"
        );
    }
    Ok(())
}

#[test]
fn tensor_cores_fault_at_a_bad_length() -> Outcome {
    if !client().capabilities().warpgroups {
        return skip("warpgroups");
    }
    let client = &own_client();
    let x = TensorHandle::<f16>::zeros(client, &[2, 70, 16])?;
    let lengths = TensorHandle::upload(client, &[70, u32::MAX], &[2])?;
    let means =
        Attention::new().tensor_cores(true).key_lengths(&lengths).run(client, &x, &x, &x)?;
    let error = means.read(client).expect_err("the length is too great");
    assert!(error.to_string().contains("more than its keys"), "{error}");
    Ok(())
}

#[test]
fn options_that_do_not_fit_the_tensors_are_refused() -> Outcome {
    let zeros = |shape: &[usize]| TensorHandle::<f32>::zeros(client(), shape);
    let counts = |shape: &[usize]| TensorHandle::<u32>::zeros(client(), shape);
    let (x, plain) = (zeros(&[2, 4, 3, 8])?, Attention::new);
    for (attention, words) in [
        (
            plain().key_lengths(&counts(&[4])?),
            "key lengths of [4], which are not the first of the batch axes [2, 4]",
        ),
        (plain().query_lengths(&counts(&[2, 4, 3])?), "query lengths of [2, 4, 3]"),
        (plain().pages(&counts(&[3, 1])?), "a page table of [2, pages], and has [3, 1]"),
        (plain().pages(&counts(&[2, 0])?), "no key"),
        (plain().bias(&zeros(&[3, 4])?), "a bias of [3, 4], for scores of [2, 4, 3, 3]"),
        (plain().splits(0), "1 to 256 splits"),
    ] {
        assert_invalid(attention.run(client(), &x, &x, &x), words);
    }
    let (three, one) = (zeros(&[2, 3, 3, 8])?, zeros(&[1, 4, 3, 8])?);
    assert_invalid(plain().run(client(), &x, &three, &three), "do not broadcast");

    let forward = cubecl::matmul::AttentionOutput {
        result: x.clone(),
        log_sum_exp: zeros(&[2, 4, 3])?,
        remainder: None,
    };
    assert_invalid(
        plain().backward(client(), &x, &one, &one, &forward, &x),
        "broadcasts more than heads",
    );
    assert_invalid(
        plain().backward(client(), &x, &x, &x, &forward, &one),
        "takes a gradient of [2, 4, 3, 8]",
    );
    assert_invalid(
        plain().pages(&counts(&[2, 1])?).backward(client(), &x, &x, &x, &forward, &x),
        "paged",
    );
    Ok(())
}
