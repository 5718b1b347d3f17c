//! The library's kernels, against sums on the host.

use crate::{same, says};
use anyhow::{Result, ensure};
use cubecl::matmul::{Activation, Attention, Matmul, Quantized, Tile, matmul};
use cubecl::prelude::*;
use cubecl::quant::{Format, QuantizedTensor};
use cubecl::std::{self as common, SortOrder};

/// Multiples of a quarter from -1 to 1, which every type holds, and whose sums do not round.
fn cells(len: usize, seed: u32) -> Vec<f32> {
    let cell = |at: u32| ((at + 1000 * seed).wrapping_pow(2).wrapping_mul(0x9e37_79b1) >> 16) % 9;
    Vec::from_iter((0..len as u32).map(|at| cell(at) as f32 / 4.0 - 1.0))
}

fn tensor<E: Element + Float>(
    client: &Client,
    cells: &[f32],
    shape: &[usize],
) -> Result<TensorHandle<E>> {
    let cells = Vec::from_iter(cells.iter().map(|&cell| E::cast_from(cell)));
    Ok(TensorHandle::upload(client, &cells, shape)?)
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Each of the `rows`' dot products with each of the `columns`.
fn product(rows: &[f32], columns: &[f32], k: usize) -> Vec<f32> {
    rows.chunks(k).flat_map(|row| columns.chunks(k).map(|column| dot(row, column))).collect()
}

fn softmax(row: &[f32]) -> Vec<f32> {
    let total: f64 = row.iter().map(|&x| f64::from(x).exp()).sum();
    row.iter().map(|&x| (f64::from(x).exp() / total) as f32).collect()
}

async fn near<E: Element + Float>(
    client: &Client,
    what: &str,
    found: TensorHandle<E>,
    expected: &[f32],
    limit: f32,
) -> Result<()> {
    let found = found.read_async(client).await?;
    same(found.len(), expected.len())?;
    for (at, (found, expected)) in found.into_iter().map(f32::cast_from).zip(expected).enumerate() {
        ensure!(
            (found - expected).abs() <= limit,
            "{found} at {at} of {what} should be {expected}"
        );
    }
    Ok(())
}

pub async fn products_are_right(client: &Client) -> Result<()> {
    let [m, n, k] = [37, 50, 64];
    let (a, b, bias) = (cells(m * k, 1), cells(n * k, 2), cells(n, 3));
    let (lhs, rhs) = (tensor::<f32>(client, &a, &[m, k])?, tensor(client, &b, &[n, k])?);
    let (columns, expected) = (rhs.transpose(0, 1)?, product(&a, &b, k));
    near(client, "f32", matmul(client, &lhs, &columns)?, &expected, 0.0).await?;
    let row = matmul(client, &lhs.slice(0, ..1)?, &columns)?;
    near(client, "one row", row, &expected[..n], 0.0).await?;

    let halves = columns.cast::<f16>(client)?.into_contiguous(client)?;
    let added = tensor(client, &bias, &[n])?;
    let fused = Matmul::<f16>::new().bias(&added).activation(Activation::Relu);
    let rectified =
        expected.iter().zip(bias.iter().cycle()).map(|(sum, bias)| (sum + bias).max(0.0));
    let found = fused.run(client, &tensor(client, &a, &[m, k])?, &halves)?;
    near(client, "f16", found, &Vec::from_iter(rectified), 0.0).await?;

    let weights = QuantizedTensor::quantize(client, &rhs, Format::Q8_0)?;
    same(weights.read_async(client).await?.len(), n * k / 32 * 34)?;
    let found = Matmul::<f32, Quantized>::new().run(client, &lhs, &weights.transpose())?;
    near(client, "Q8_0", found, &expected, 0.1).await
}

pub async fn a_product_tunes(client: &Client) -> Result<()> {
    let (a, b) = (cells(64, 1), cells(8 * 64, 2));
    let (lhs, rhs) =
        (tensor(client, &a, &[1, 64])?, tensor(client, &b, &[8, 64])?.transpose(0, 1)?);
    let tuned = Matmul::<f32>::new().tile(Tile::Dot).autotune(true);
    says(tuned.run(client, &lhs, &rhs), &["`run_into_async`"])?;
    says(tuned.tuned_plan(client, &lhs, &rhs), &["`tuned_plan_async`"])?;
    let plan = tuned.tuned_plan_async(client, &lhs, &rhs).await?;
    same(tuned.tuned_plan(client, &lhs, &rhs)?.tiling(), plan.tiling())?;
    near(client, "the product", tuned.run(client, &lhs, &rhs)?, &product(&a, &b, 64), 0.0).await?;

    // An output of other strides may have other plans.
    let lhs = rhs.transpose(0, 1)?.slice(0, ..2)?;
    let mut out = TensorHandle::zeros(client, &[8, 2])?.transpose(0, 1)?;
    tuned.run_into_async(client, &lhs, &rhs, &mut out).await?;
    near(client, "the transposed product", out, &product(&b[..128], &b, 64), 0.0).await
}

pub async fn attention_is_right(client: &Client) -> Result<()> {
    let [keys, depth] = [40, 16];
    let [q, k, v] = [1, 2, 3].map(|seed| cells(keys * depth, seed));
    let (mut means, mut of_values) = (vec![0.0; keys * depth], vec![0.0; keys * depth]);
    for (query, scores) in product(&q, &k, depth).chunks(keys).enumerate() {
        let scaled = Vec::from_iter(scores[..=query].iter().map(|score| score / 4.0));
        for (key, weight) in softmax(&scaled).into_iter().enumerate() {
            for at in 0..depth {
                means[query * depth + at] += weight * v[key * depth + at];
                of_values[key * depth + at] += weight * q[query * depth + at];
            }
        }
    }
    let [q, k, v] = [q, k, v].map(|cells| tensor::<f32>(client, &cells, &[keys, depth]));
    let (q, k, v, attention) = (q?, k?, v?, Attention::new().causal(true));
    let forward = attention.forward(client, &q, &k, &v)?;
    // The queries stand in for the result's gradient.
    let gradients = attention.backward(client, &q, &k, &v, &forward, &q)?;
    let last = attention.run(client, &q.slice(0, keys - 1..)?, &k, &v)?;
    near(client, "the prompt", forward.result, &means, 1e-4).await?;
    near(client, "one token", last, &means[(keys - 1) * depth..], 1e-4).await?;
    near(client, "the values' gradient", gradients.values, &of_values, 1e-4).await
}

pub async fn reductions_are_right(client: &Client) -> Result<()> {
    let [rows, len] = [5, 300];
    let cells = cells(rows * len, 1);
    let x = tensor::<f32>(client, &cells, &[rows, len])?;
    let each_row = |f: fn(&[f32]) -> Vec<f32>| Vec::from_iter(cells.chunks(len).flat_map(f));
    near(client, "the sum", common::sum(client, &x, None)?, &[cells.iter().sum()], 0.0).await?;
    let sums = Vec::from_iter((0..len).map(|column| cells[column..].iter().step_by(len).sum()));
    near(client, "the columns' sums", common::sum(client, &x, 0)?, &sums, 0.0).await?;
    let first_greatest = |row: &[f32]| row.iter().position(|x| row.iter().all(|other| other <= x));
    let greatest = cells.chunks(len).flat_map(first_greatest).map(|at| at as u32);
    same(common::argmax(client, &x, 1)?.read_async(client).await?, Vec::from_iter(greatest))?;
    near(client, "softmax", common::softmax(client, &x, 1)?, &each_row(softmax), 1e-6).await?;

    let normal = each_row(|row| {
        let mean = row.iter().sum::<f32>() / row.len() as f32;
        let deviation = (dot(row, row) / row.len() as f32 - mean * mean).sqrt();
        row.iter().map(|x| (x - mean) / deviation).collect()
    });
    near(client, "layer norm", common::LayerNorm::new().run(client, &x)?, &normal, 1e-4).await?;
    let running = each_row(|row| (1..=row.len()).map(|end| row[..end].iter().sum()).collect());
    near(client, "the prefix sums", common::prefix_sum(client, &x, 1)?, &running, 0.0).await?;
    let sorted = each_row(|row| {
        let mut row = row.to_vec();
        row.sort_by(f32::total_cmp);
        row
    });
    near(client, "the sort", common::sort(client, &x, 1, SortOrder::Ascending)?, &sorted, 0.0).await
}
