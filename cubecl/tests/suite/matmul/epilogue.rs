//! The epilogue on the host, and comparing it with a device's.

use super::reference::{ROWS, Storage, filled, guard, offsets, random};
use crate::support::Outcome;
use cubecl::Elem;
use cubecl::matmul::{Activation, Epilogue, Matmul, MatmulPrecision};
use cubecl::prelude::*;
use fastrand::Rng;
use std::f64::consts::FRAC_1_SQRT_2;

/// Has an argument of each kind, depends on each coordinate, and counts its calls.
#[derive(CubeType, CubeLaunch)]
struct Marked<'a> {
    scale: f32,
    shifts: &'a [f32],
    calls: &'a mut Tensor<u32>,
}

#[cube]
impl Epilogue for Marked<'_> {
    type Value = f32;

    fn apply(self, value: f32, batch: usize, row: usize, column: usize) -> f32 {
        let at = batch * self.calls.stride(0) + row * self.calls.stride(1) + column;
        self.calls[at] += 1;
        value * self.scale + self.shifts[column] + (batch * 3 + row % 7) as f32
    }
}

#[derive(Clone, Debug)]
pub struct Fused {
    pub alpha: f64,
    pub beta: f64,
    /// How it is stored, and a bit for each axis, from the last, that is broadcast.
    pub addend: Option<(Storage, u32)>,
    /// Its stride.
    pub bias: Option<usize>,
    pub activation: Option<Activation>,
    pub marked: bool,
}

pub const BARE: Fused =
    Fused { alpha: 1.0, beta: 0.0, addend: None, bias: None, activation: None, marked: false };

/// Every part, with accumulators that start from the bias.
pub const BIAS_FIRST: Fused = Fused {
    alpha: 1.0,
    beta: -2.0,
    addend: Some((ROWS, 0)),
    bias: Some(1),
    activation: Some(Activation::Gelu),
    marked: true,
};

/// Every part, with a bias that waits for alpha, and the output as `C`.
pub const IN_PLACE: Fused = Fused {
    alpha: 0.125,
    beta: 0.5,
    addend: None,
    bias: Some(2),
    activation: Some(Activation::Silu),
    marked: true,
};

impl Fused {
    pub fn random(random: &mut Rng) -> Self {
        let activations = [Activation::Relu, Activation::Gelu, Activation::Silu];
        Self {
            alpha: [1.0, 1.0, -0.25, 2.0][random.usize(..4)],
            beta: [0.0, 1.0, -0.5][random.usize(..3)],
            addend: random
                .bool()
                .then(|| (Storage::random(random), random.u32(..) & random.u32(..))),
            bias: [None, Some(1), Some(1), Some(3)][random.usize(..4)],
            activation: activations.get(random.usize(..5)).copied(),
            marked: random.bool(),
        }
    }
}

pub fn activate(x: f64, activation: Activation) -> f64 {
    match activation {
        Activation::Gelu => 0.5 * x * (1.0 + FloatMath::erf(x * FRAC_1_SQRT_2)),
        Activation::Silu => x / (1.0 + (-x).exp()),
        _ if x < 0.0 => 0.0,
        _ => x,
    }
}

/// An output, and what the host expects of it.
pub struct Expected<'a> {
    pub shape: &'a [usize],
    /// With its buffer's length.
    pub strides: (Vec<usize>, usize),
    /// The bare result, in row-major order.
    pub sums: &'a [f64],
    /// The batches, rows and columns that an epilogue sees.
    pub size: [usize; 3],
    /// Whether the row-major order has rows innermost.
    pub rows_last: bool,
}

type Run<'a, P> =
    dyn Fn(&Matmul<'_, P>, &mut TensorHandle<<P as MatmulPrecision>::Output>) -> Outcome + 'a;

/// Gives `matmul` the `fused`, has `run` use it, and checks every element of the output's buffer.
pub fn check_epilogue<P: MatmulPrecision<Input: Element, Output: Element>>(
    client: &Client,
    (matmul, fused): (Matmul<'static, P>, &Fused),
    expected: &Expected<'_>,
    run: &Run<'_, P>,
    context: &dyn std::fmt::Debug,
) -> Outcome {
    let (&Expected { shape, size: [_, rows, columns], .. }, mut random) = (expected, random());
    let (held, mut out) = filled(client, shape, expected.strides.clone(), &mut random)?;
    if fused.beta == 0.0 || fused.addend.is_some() {
        let guards = client.upload(&vec![guard::<P::Output>(); held.len()])?;
        out = TensorHandle::from_buffer(guards, shape, &expected.strides.0)?;
    }
    let (storage, broadcast) = fused.addend.unwrap_or((ROWS, !0));
    let kept =
        |axis: usize| if broadcast >> (shape.len() - 1 - axis) & 1 == 0 { shape[axis] } else { 1 };
    let own: Vec<_> = (0..shape.len()).map(kept).skip_while(|&len| len == 1).collect();
    let (addends, addend) = filled(client, &own, storage.strides(&own), &mut random)?;
    let step = fused.bias.unwrap_or(1);
    let (biases, bias) = filled(client, &[columns], (vec![step], columns * step), &mut random)?;
    let (shifts, shift) = filled::<f32>(client, &[columns], (vec![1], columns), &mut random)?;
    let mut calls = TensorHandle::<u32>::zeros(client, &expected.size)?;

    let mut matmul = matmul.alpha(fused.alpha).beta(fused.beta);
    if fused.addend.is_some() {
        matmul = matmul.addend(&addend);
    }
    if fused.bias.is_some() {
        matmul = matmul.bias(&bias);
    }
    if let Some(activation) = fused.activation {
        matmul = matmul.activation(activation);
    }
    if fused.marked {
        matmul = matmul.epilogue::<Marked>(MarkedLaunch::new(2.0, &shift, &mut calls));
    }
    run(&matmul, &mut out)?;

    let (places, in_addend) =
        (offsets(shape, shape, out.strides()), offsets(shape, &own, addend.strides()));
    let mut wanted = vec![f64::cast_from(guard::<P::Output>()); held.len()];
    for (at, &sum) in expected.sums.iter().enumerate() {
        let (batch, (row, column)) = match expected.rows_last {
            true => (at / (rows * columns), (at % rows, at / rows % columns)),
            false => (at / (rows * columns), (at / columns % rows, at % columns)),
        };
        let c = if fused.addend.is_some() { addends[in_addend[at]] } else { held[places[at]] };
        let value = fused.alpha * sum
            + fused.beta * c
            + fused.bias.map_or(0.0, |step| biases[column * step]);
        let value = fused.activation.map_or(value, |activation| activate(value, activation));
        let mark = shifts[column] + (batch * 3 + row % 7) as f64;
        wanted[places[at]] = if fused.marked { value * 2.0 + mark } else { value };
    }
    let rounding = if P::Output::ELEM == Elem::F16 { 5e-4 } else { 1e-6 };
    for (at, (found, wanted)) in client.read(out.buffer())?.into_iter().zip(wanted).enumerate() {
        let found = f64::cast_from(found);
        let right = (found - wanted).abs() <= rounding * wanted.abs() + 1e-5;
        assert!(
            right || found.is_nan() && wanted.is_nan(),
            "{found} at {at} should be {wanted}, with {fused:?} in {context:?}"
        );
    }
    let once = calls.read(client)?.iter().all(|&count| count == u32::from(fused.marked));
    assert!(once, "the epilogue did not run once for each element, in {context:?}");
    Ok(())
}
