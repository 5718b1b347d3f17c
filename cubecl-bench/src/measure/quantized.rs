//! Products by quantised weights, and of fp8. Each is checked against the operands that it stands for.

use super::library::Filling;
use super::ours::Clock;
use super::trial::{self, Real, Trial};
use crate::workload::{Packing, Product};
use anyhow::{Result, ensure};
use cubecl::matmul::{Matmul, MatmulPlan, MatmulPrecision, Quantized, RightOperand, Tiling};
use cubecl::prelude::*;
use cubecl::quant::{Format, QuantizedTensor};

/// The terms, and for fp8 the columns, that share a scale.
const GROUP: usize = 128;

/// Random blocks of `[n, k]`, and their weights. Any format's bytes are drawn until they give weights of about 1.
fn weights<E: Real>(
    client: &Client,
    format: Format,
    [n, k]: [usize; 2],
) -> Result<(QuantizedTensor, Vec<E>)> {
    const DRAWN: usize = 1 << 12;
    let (len, size) = (format.block_len(), format.block_bytes());
    if [Format::INT8, Format::UINT8, Format::INT4, Format::UINT4].contains(&format) {
        let random = TensorHandle::upload(client, &trial::random::<E>(n * k), &[n, k])?;
        let (weights, _) = QuantizedTensor::quantize_groups(client, &random, format, GROUP.min(k))?;
        return Ok((weights.clone(), weights.dequantize(client)?.read(client)?));
    }
    let drawn = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(DRAWN * size));
    let expanded = QuantizedTensor::upload(client, format, &drawn, &[DRAWN, len])?
        .dequantize::<E>(client)?
        .read(client)?;
    let is_usual = |block: &[E]| {
        let sizes = || block.iter().map(|&weight| weight.into().abs());
        sizes().all(|size| size < 2.0) && sizes().any(|size| size > 0.5)
    };
    let usual = Vec::from_iter(
        drawn.chunks(size).zip(expanded.chunks(len)).filter(|block| is_usual(block.1)),
    );
    ensure!(!usual.is_empty(), "random bytes make no usual block of {format}");
    let (mut bytes, mut weights) = (Vec::new(), Vec::new());
    for (own, expanded) in (0..n * k / len).map(|_| usual[fastrand::usize(..usual.len())]) {
        bytes.extend_from_slice(own);
        weights.extend_from_slice(expanded);
    }
    Ok((QuantizedTensor::upload(client, format, &bytes, &[n, k])?, weights))
}

/// Random fp8 of `[lines, k]`, a scale for each `height` lines and [`GROUP`] terms, and the elements times those.
fn blocks<E: Real>(
    client: &Client,
    [lines, k]: [usize; 2],
    height: usize,
) -> Result<(TensorHandle<e4m3>, TensorHandle<f32>, Vec<E>)> {
    let (down, across) = (lines.div_ceil(height), k.div_ceil(GROUP));
    let elements = Vec::from_iter(
        trial::random::<f32>(lines * k).into_iter().map(|x| e4m3::from_f32(256.0 * x)),
    );
    let scales = Vec::from_iter((0..down * across).map(|_| 0.5f32.powi(fastrand::i32(8..10))));
    let scaled = |(at, x): (usize, &e4m3)| {
        E::nearest(x.to_f32() * scales[at / k / height * across + at % k / GROUP])
    };
    let expanded = elements.iter().enumerate().map(scaled).collect();
    Ok((
        TensorHandle::upload(client, &elements, &[lines, k])?,
        TensorHandle::upload(client, &scales, &[down, across])?,
        expanded,
    ))
}

/// The product, its trial, and its plans, of which the first runs.
pub fn prepare<'a, E: Real + MatmulPrecision<Input = E, Output = E>>(
    clock: &'a Clock,
    product: Product,
    packing: Packing,
    tiling: Option<Tiling>,
) -> Result<(Filling<'a, E>, Trial<E>, Vec<MatmulPlan>)> {
    fn forced<P, R>(matmul: Matmul<'_, P, R>, tiling: Option<Tiling>) -> Matmul<'_, P, R>
    where
        P: MatmulPrecision<Input: Element, Output: Element>,
        R: RightOperand,
    {
        tiling.into_iter().fold(matmul, Matmul::tiling)
    }
    let (client, [m, n, k]) = (&clock.client, product.size);
    if let Packing::Blocks(format) = packing {
        let (rhs, expanded) = weights::<E>(client, format, [n, k])?;
        let trial = trial::of_operands(product, trial::random(m * k), expanded, &[m]);
        let (lhs, rhs) =
            (TensorHandle::upload(client, &trial.inputs[0], &[m, k])?, rhs.transpose());
        let matmul = forced(Matmul::<E, Quantized>::new(), tiling);
        let plans = matmul.plans(client, &lhs, &rhs)?;
        let call = move |client: &Client, out: &mut _| matmul.run_into(client, &lhs, &rhs, out);
        return Ok((Filling::new(clock, &trial, &[m, n], call)?, trial, plans));
    }
    let ((lhs, by_left, left), (rhs, by_right, right)) =
        (blocks(client, [m, k], 1)?, blocks(client, [n, k], GROUP)?);
    let (rhs, by_right) = (rhs.transpose(0, 1)?, by_right.transpose(0, 1)?);
    fn scaled<'a, E: Real>(
        left: &'a TensorHandle<f32>,
        right: &'a TensorHandle<f32>,
    ) -> Matmul<'a, (e4m3, e4m3, f32, E)> {
        Matmul::new().lhs_scales(left, [1, GROUP]).rhs_scales(right, [GROUP; 2])
    }
    let plans = forced(scaled::<E>(&by_left, &by_right), tiling).plans(client, &lhs, &rhs)?;
    let call = move |client: &Client, out: &mut _| {
        forced(scaled(&by_left, &by_right), tiling).run_into(client, &lhs, &rhs, out)
    };
    let trial = trial::of_operands(product, left, right, &[m]);
    Ok((Filling::new(clock, &trial, &[m, n], call)?, trial, plans))
}
