//! FlashAttention-2, with a causal mask, built from tiles.
//!
//! A cube takes some queries through the keys, a tile at a time. The scores are an accumulator, the online
//! softmax works on its elements, and it is then the left operand of the product with the values.

use cubecl::cmma::MatrixLayout::RowMajor;
use cubecl::prelude::*;
use cubecl::std::{Coords2d, View, ViewMut};
use cubecl::tile::{
    Accumulator, AsyncLoader, LeftOperand, MmaLayout, Pipeline, RowVector, StageConfig, ViewStage,
};

type Matrix<'a> = View<'a, Vector<f16, Const<8>>, Coords2d>;

/// The score of a key that a query does not see. WebGPU does not promise infinities.
const HIDDEN: f32 = -1e30;

/// `qk` is the layout of a tile of `Q·Kᵀ`, and `pv` that of its weights times `V`.
#[cube(launch, fast_math)]
fn flash_attention(
    (q, k, v): (Matrix<'_>, Matrix<'_>, Matrix<'_>),
    mut out: ViewMut<'_, Vector<f32, Const<2>>, Coords2d>,
    scale: f32,
    #[comptime] (qk, pv): (MmaLayout, MmaLayout),
) {
    let [queries, keys, depth] = qk.shape();
    let top = CUBE_POS_X * queries;
    let stages = comptime!(StageConfig::new(qk.stage([keys, depth], RowMajor), 2, 0));
    let loaders = (AsyncLoader::new(&k, (0, 0), stages), AsyncLoader::new(&v, (0, 0), stages));
    let q = LeftOperand::<f16>::load(qk, &ViewStage::new(&q, (top, 0), 1));
    let mut accumulator = Accumulator::filled(pv, 0.0f32);
    let (mut running_max, mut total) = (RowVector::filled(qk, HIDDEN), RowVector::filled(qk, 0.0));

    Pipeline::new(loaders).run((top + queries).div_ceil(keys), |step, (k, v)| {
        let mut scores = Accumulator::filled(qk, 0.0f32);
        scores.mma_operand(&q, &k.transposed());
        scores.map(|s, (row, key)| select(step * keys + key <= top + row, s * scale, HIDDEN));

        let (mut max, mut rescale) = (scores.row_max(), running_max.clone());
        max.zip(&running_max, |new, old| new.max(old));
        rescale.zip(&max, |old, new| (old - new).exp2());
        scores.zip_rows(&max, |score, max| (score - max).exp2());
        running_max = max;

        total.zip(&rescale, |total, by| total * by);
        total.fold(&scores, |total, weight| total + weight);
        accumulator.zip_rows(&rescale, |value, by| value * by);
        accumulator.mma_operand(&scores.to_operand::<f16>(), &v);
    });

    total.reduce(|a, b| a + b);
    accumulator.zip_rows(&total, |value, total| value / total);
    accumulator.store(&mut out, (top, 0));
}

/// Checks the kernel against the host.
pub fn main() -> anyhow::Result<()> {
    const LEN: usize = 150;
    const DEPTH: usize = 32;
    let (client, mut random) = (cubecl::client()?, fastrand::Rng::with_seed(1));
    let [q, k, v] = [(); 3].map(|()| {
        Vec::from_iter((0..LEN * DEPTH).map(|_| f16::from_f32(4.0 * random.f32() - 2.0)))
    });
    let scale = (DEPTH as f32).sqrt().recip();

    let qk = MmaLayout::by_rows::<f16, f32>(client.capabilities(), [64, 32, DEPTH as u32])?;
    let layouts = (qk, qk.followed_by(DEPTH as u32)?);
    let upload = |data: &[f16]| TensorHandle::upload(&client, data, &[LEN, DEPTH]);
    let inputs = (&upload(&q)?, &upload(&k)?, &upload(&v)?);
    let mut out = TensorHandle::zeros(&client, &[LEN, DEPTH])?;
    let (count, base_2) = (CubeCount::new_1d(LEN.div_ceil(64) as u32), std::f32::consts::LOG2_E);
    flash_attention::launch(
        &client,
        count,
        qk.cube_dim(),
        inputs,
        &mut out,
        scale * base_2,
        layouts,
    )?;

    for (row, found) in out.read(&client)?.chunks(DEPTH).enumerate() {
        let dot = |key: &[f16]| -> f32 {
            key.iter().zip(&q[row * DEPTH..]).map(|(a, b)| a.to_f32() * b.to_f32()).sum()
        };
        let weights =
            Vec::from_iter(k.chunks(DEPTH).take(row + 1).map(|key| (dot(key) * scale).exp()));
        for (column, found) in found.iter().enumerate() {
            let values = v[column..].iter().step_by(DEPTH);
            let sum: f32 = weights.iter().zip(values).map(|(w, value)| w * value.to_f32()).sum();
            let expected = sum / weights.iter().sum::<f32>();
            // Each weight is rounded to an `f16`.
            let is_right = (found - expected).abs() < 2e-3;
            anyhow::ensure!(is_right, "({row}, {column}) is {found}, and not {expected}");
        }
    }
    println!("device  {}\nlayout  {qk}\nresult  {LEN}x{DEPTH}, right", client.info());
    Ok(())
}
