//! The kernels on the interpreter, as it poses as GPUs that no row of the test matrix is.

use super::problem::assert_close;
use crate::client;
use crate::support::Outcome;
use cubecl::cpu::{Options, open_with};
use cubecl::prelude::*;
use cubecl::std::{LayerNorm, argmax, prefix_sum, softmax, sum, top_k};
use cubecl::{DeviceKind, Error};

fn results(client: &Client, shape: [usize; 2], axis: usize) -> Result<Vec<f64>, Error> {
    let values = Vec::from_iter((0..shape[0] * shape[1]).map(|at| (at * at % 1009 / 128) as f32));
    let x = TensorHandle::upload(client, &values, &shape)?;
    let mut all = argmax(client, &x, axis)?.cast::<f32>(client)?.read(client)?;
    for result in [sum(client, &x, axis), prefix_sum(client, &x, axis), softmax(client, &x, axis)] {
        all.extend(result?.read(client)?);
    }
    Ok(all.into_iter().map(f64::from).collect())
}

/// `native` does not check, so the interpreter runs its plan.
#[test]
fn a_pipelined_norm_in_place_has_no_race() -> Outcome {
    if client().info().kind != DeviceKind::Cpu {
        return crate::support::skip("the interpreter");
    }
    let simd = open_with(Options::new().plane_width(8).simd_planes(true))?;
    let values = Vec::from_iter((0..40 * 75).map(|at| (at * at % 1009) as f32));
    let mut x = TensorHandle::upload(&simd, &values, &[40, 75])?;
    let expected = LayerNorm::new().run(&simd, &x)?.read(&simd)?;
    LayerNorm::new().run_in_place(&simd, &mut x)?;
    assert_eq!(x.read(&simd)?, expected);
    Ok(())
}

#[test]
fn a_processors_sorts_and_transforms_have_no_race() -> Outcome {
    if client().info().kind != DeviceKind::Cpu {
        return crate::support::skip("the interpreter");
    }
    for lanes in [4, 16] {
        let simd = open_with(
            Options::new().plane_width(lanes).simd_planes(true).max_shared_bytes(4 << 20),
        )?;
        for (len, k) in [(1, 1), (7, 1), (70, 70), (200, 9), (700, 700), (66_000, 20)] {
            let keys = Vec::from_iter((0..2 * len).map(|at| (at * at % 1009) as u16));
            let mut expected = Vec::from_iter(0..len as u32);
            expected.sort_by_key(|&at| !keys[len + at as usize]);
            let x = TensorHandle::upload(&simd, &keys, &[2, len])?;
            assert_eq!(top_k(&simd, &x, 1, k)?.1.read(&simd)?[k..], expected[..k], "{k} of {len}");
        }
        for (len, signals) in [(1, 3), (15, 5), (96, 19), (2 * 27 * 25, 1)] {
            super::fft::check(&simd, len, signals)?;
        }
    }
    Ok(())
}

#[test]
fn a_sort_needs_no_planes_and_little_shared_memory() -> Outcome {
    if client().info().kind != DeviceKind::Cpu {
        return crate::support::skip("the interpreter");
    }
    let keys = Vec::from_iter((0..900u32).map(|at| (at * at % 1009) as u16));
    let mut expected = Vec::from_iter(0..900u32);
    expected.sort_by_key(|&at| !keys[at as usize]);
    let small = open_with(Options::new().max_shared_bytes(4096))?.without("all")?;
    let x = TensorHandle::upload(&small, &keys, &[900])?;
    for k in [5, 900] {
        assert_eq!(top_k(&small, &x, 0, k)?.1.read(&small)?, expected[..k]);
    }
    Ok(())
}

#[test]
fn wide_planes_and_little_shared_memory_change_no_result() -> Outcome {
    if client().info().kind != DeviceKind::Cpu {
        return crate::support::skip("the interpreter");
    }
    for (shape, axis) in [([2, 5001], 1), ([300, 16], 0)] {
        let expected = results(client(), shape, axis)?;
        for options in
            [Options::new().plane_width(64), Options::new().plane_width(1).max_shared_bytes(4096)]
        {
            let name = format!("{shape:?} with {options:?}");
            assert_close(
                &results(&open_with(options)?, shape, axis)?,
                &expected,
                [0.0, 1e-5],
                &name,
            );
        }
    }
    Ok(())
}
