//! How many kernels a line compiles as it grows.

use crate::client;
use crate::support::{Outcome, skip};
use cubecl::DeviceKind;
use cubecl::prelude::*;
use cubecl::std::{LayerNorm, argmax, prefix_sum, softmax, sum};
use std::collections::HashSet;

type Operation<E> = fn(&Client, &TensorHandle<E>) -> Outcome;

fn assert_few<E: Element + Float>(name: &str, operation: Operation<E>) -> Outcome {
    // Every short length, and then each remainder of a vector around each size of tile.
    let longer = (1..=16).flat_map(|step| 128 * step - 8..=128 * step + 1);
    let mut lengths = (1..120).chain(longer).filter(|&len| len <= 2048);
    let launches = cubecl::cuda::export(90, |client| {
        lengths.try_for_each(|len| operation(client, &TensorHandle::zeros(client, &[32, len])?))
    })?;
    let kernels = HashSet::<_>::from_iter(launches.iter().map(|launch| &launch.code)).len();
    assert!(kernels <= 12, "{name} of {} has {kernels} kernels", E::ELEM);
    Ok(())
}

fn layer_norm<E: Element + Float>(client: &Client, x: &TensorHandle<E>) -> Outcome {
    let table = TensorHandle::zeros(client, &x.shape()[1..])?;
    LayerNorm::new().weight(&table).bias(&table).run(client, x).map(drop)
}

#[test]
fn lengths_up_to_2048_share_twelve_kernels() -> Outcome {
    if client().info().kind != DeviceKind::Cpu {
        return skip("the interpreter");
    }
    assert_few::<f16>("softmax", |client, x| softmax(client, x, 1).map(drop))?;
    assert_few::<f32>("layer norm", layer_norm)?;
    assert_few::<f32>("sum", |client, x| sum(client, x, 1).map(drop))?;
    assert_few::<f16>("argmax", |client, x| argmax(client, x, 1).map(drop))?;
    assert_few::<f32>("prefix sum", |client, x| prefix_sum(client, x, 1).map(drop))
}
