//! A transformer's gated layer, `silu(x·G + bias) * (x·U)`, as one kernel built from tiles.
//!
//! Both products read the same stages of `x`, and SwiGLU is applied to their accumulators.

use cubecl::prelude::*;
use cubecl::std::{Coords2d, View, ViewMut};
use cubecl::tile::{Accumulator, AsyncLoader, MmaLayout, Pipeline, Stage, TileKind};

type Matrix<'a> = View<'a, Vector<f16, Const<8>>, Coords2d>;

/// A stage with no memory of its own: each of its rows is the bias, from the column `left`.
#[derive(CubeType)]
struct BiasStage<'a> {
    bias: &'a [f32],
    left: u32,
}

#[cube]
impl Stage<f32> for BiasStage<'_> {
    type Tile = Self;

    fn tile(&self, (_, column): Coords2d) -> Self {
        Self { bias: self.bias, left: self.left + column }
    }
}

#[cube]
impl TileKind<f32> for BiasStage<'_> {
    fn get(&self, (_, column): Coords2d) -> f32 {
        self.bias.get((self.left + column) as usize).copied().unwrap_or(0.0)
    }
}

#[cube(launch)]
fn swiglu(
    x: Matrix<'_>,
    (gate, up): (Matrix<'_>, Matrix<'_>),
    bias: &[f32],
    mut out: ViewMut<'_, Vector<f32, Const<2>>, Coords2d>,
    #[comptime] layout: MmaLayout,
) {
    let [m, n, k] = layout.shape();
    let (top, left) = (CUBE_POS_Y * m, CUBE_POS_X * n);
    let mut pipeline = Pipeline::new((
        AsyncLoader::new(&x, (top, 0), layout.lhs_stages(2)),
        AsyncLoader::new(&gate, (0, left), layout.rhs_stages(2)),
        AsyncLoader::new(&up, (0, left), layout.rhs_stages(2)),
    ));
    let mut gates = Accumulator::new(layout, &BiasStage { bias, left });
    let mut ups = Accumulator::filled(layout, 0.0f32);
    pipeline.run(x.shape().1.div_ceil(k), |_, (x, gate, up)| {
        gates.mma(&x, &gate);
        ups.mma(&x, &up);
    });
    gates.zip(&ups, |gate, up| gate / (1.0 + (-gate).exp()) * up);
    gates.store(&mut out, (top, left));
}

fn main() -> anyhow::Result<()> {
    // No side is a multiple of the tile's.
    const M: usize = 100;
    const N: usize = 88;
    const K: usize = 72;
    let (client, mut random) = (cubecl::client()?, fastrand::Rng::with_seed(1));
    let [x, gate, up] = [M * K, K * N, K * N]
        .map(|len| Vec::from_iter((0..len).map(|_| f16::from_f32(random.f32() - 0.5))));
    let bias = Vec::from_iter((0..N).map(|_| random.f32()));

    let layout = MmaLayout::new::<f16, f32>(client.capabilities(), [64, 32, 32])?;
    let count = CubeCount::new_2d(N.div_ceil(32) as u32, M.div_ceil(64) as u32);
    let upload = |data: &[f16], shape| TensorHandle::upload(&client, data, shape);
    let (input, biases) = (upload(&x, &[M, K])?, client.upload(&bias)?);
    let weights = (&upload(&gate, &[K, N])?, &upload(&up, &[K, N])?);
    let mut out = TensorHandle::zeros(&client, &[M, N])?;
    swiglu::launch(&client, count, layout.cube_dim(), &input, weights, &biases, &mut out, layout)?;

    for (at, found) in out.read(&client)?.into_iter().enumerate() {
        let (row, column) = (at / N, at % N);
        let term = |w: &[f16], k: usize| x[row * K + k].to_f32() * w[k * N + column].to_f32();
        let dot = |weights| (0..K).map(|k| term(weights, k)).sum::<f32>();
        let gate = dot(&gate) + bias[column];
        let expected = gate / (1.0 + (-gate).exp()) * dot(&up);
        let is_right = (found - expected).abs() < 1e-4;
        anyhow::ensure!(is_right, "({row}, {column}) is {found}, and not {expected}");
    }
    println!("device  {}\nlayout  {layout}\nresult  {M}x{N}, right", client.info());
    Ok(())
}
