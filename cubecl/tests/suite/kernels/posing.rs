//! The kernels on the interpreter, as it poses as GPUs that no row of the test matrix is.

use super::problem::assert_close;
use crate::client;
use crate::support::Outcome;
use cubecl::cpu::{Options, open_with};
use cubecl::prelude::*;
use cubecl::std::{SortOrder, argmax, prefix_sum, softmax, sort, sum, top_k};
use cubecl::{DeviceKind, Error};

fn results(client: &Client, shape: [usize; 2], axis: usize) -> Result<Vec<f64>, Error> {
    let values = Vec::from_iter((0..shape[0] * shape[1]).map(|at| (at * at % 1009 / 128) as f32));
    let x = TensorHandle::upload(client, &values, &shape)?;
    let mut all = argmax(client, &x, axis)?.cast::<f32>(client)?.read(client)?;
    for result in [sum(client, &x, axis), prefix_sum(client, &x, axis), softmax(client, &x, axis)] {
        all.extend(result?.read(client)?);
    }
    all.extend(sort(client, &x, axis, SortOrder::Ascending)?.read(client)?);
    all.extend(top_k(client, &x, axis, 5)?.1.cast::<f32>(client)?.read(client)?);
    Ok(all.into_iter().map(f64::from).collect())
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
