//! A workload's random inputs, and the check of its result.

use crate::kernels::{UNITS, WIDTH};
use crate::workload::{Product, Workload};
use anyhow::{Result, ensure};
use cubecl::Element;
use cubecl::prelude::{Float, bf16, f16};

pub trait Real: Element + Float + Into<f64> {
    fn nearest(value: f32) -> Self;
}

impl Real for f32 {
    fn nearest(value: f32) -> Self {
        value
    }
}

impl Real for f16 {
    fn nearest(value: f32) -> Self {
        Self::from_f32(value)
    }
}

impl Real for bf16 {
    fn nearest(value: f32) -> Self {
        Self::from_f32(value)
    }
}

/// The output is checked as one weighted sum for each of its rows. For a product, that sees every
/// element at the cost of three matrix-vector products (Freivalds' method).
pub struct Trial<E> {
    pub inputs: Vec<Vec<E>>,
    weights: Vec<f64>,
    sums: Vec<f64>,
    /// A sum may be off by `tolerance * (scale + |sum|)`, where `scale` is the size of a usual one.
    tolerance: f64,
    scale: f64,
}

impl<E: Real> Trial<E> {
    pub fn output_len(&self) -> usize {
        self.sums.len() * self.weights.len()
    }

    /// An output in which any element that stays unwritten fails the check.
    pub fn poison(&self) -> Vec<E> {
        vec![E::NAN; self.output_len()]
    }

    pub fn check(&self, output: &[E]) -> Result<()> {
        ensure!(output.len() == self.output_len(), "wrong result: {} elements", output.len());
        for (row, (values, expected)) in
            output.chunks(self.weights.len()).zip(&self.sums).enumerate()
        {
            let found = dot(values, &self.weights);
            let close = (found - expected).abs() <= self.tolerance * (self.scale + expected.abs());
            ensure!(close, "wrong result: row {row} sums to {found:.6}, not {expected:.6}");
        }
        Ok(())
    }
}

fn dot<E: Copy + Into<f64>>(values: &[E], weights: &[f64]) -> f64 {
    values.iter().zip(weights).map(|(&value, weight)| value.into() * weight).sum()
}

/// Uniform in `-1..1`. Zeros would run faster than real data on a GPU, which draws less power.
fn random<E: Real>(len: usize) -> Vec<E> {
    let mut random = fastrand::Rng::new();
    (0..len).map(|_| E::nearest(random.f32() * 2.0 - 1.0)).collect()
}

/// None is near zero, and no two are alike, so that neither a wrong element nor a swap hides.
fn weights(len: usize) -> Vec<f64> {
    random::<f32>(len).into_iter().map(|x| f64::from(x + 0.5f32.copysign(x))).collect()
}

pub fn of_product<E: Real>(product: Product) -> Trial<E> {
    let Product { dtype, batch, size: [m, n, k], rhs_col_major } = product;
    let (lhs, rhs, weights) = (random::<E>(batch * m * k), random::<E>(batch * k * n), weights(n));
    let mut sums = Vec::new();
    for (lhs, rhs) in lhs.chunks(m * k).zip(rhs.chunks(k * n)) {
        let mut weighted = vec![0.0; k];
        if rhs_col_major {
            for (column, weight) in rhs.chunks(k).zip(&weights) {
                weighted.iter_mut().zip(column).for_each(|(sum, &x)| *sum += x.into() * weight);
            }
        } else {
            weighted = rhs.chunks(n).map(|row| dot(row, &weights)).collect();
        }
        sums.extend(lhs.chunks(k).map(|row| dot(row, &weighted)));
    }
    // Each term has a variance of 1/9, and the rounding of a sum grows with its length.
    let (k, n) = (k as f64, n as f64);
    let tolerance = 6.0 * dtype.rounding() + 8.0 * f64::from(f32::EPSILON) * k.sqrt();
    Trial { inputs: vec![lhs, rhs], weights, sums, tolerance, scale: (n * k).sqrt() / 3.0 }
}

/// The trial of a workload other than a product.
pub fn of_kernel(workload: Workload) -> Trial<f32> {
    let (rows, columns) = match workload {
        Workload::Softmax { rows, columns } => (rows, columns),
        Workload::Copy { mebibytes } => (mebibytes << 8, 1 << 10),
        _ => (1, UNITS as usize * WIDTH),
    };
    let (input, weights) = (random::<f32>(rows * columns), weights(columns));
    let softmax = |row: &[f32]| {
        let powers: Vec<_> = row.iter().map(|&x| f64::from(x).exp()).collect();
        dot(&powers, &weights) / powers.iter().sum::<f64>()
    };
    let (sums, tolerance) = match workload {
        Workload::Softmax { .. } => (input.chunks(columns).map(softmax).collect(), 1e-4),
        _ => (input.chunks(columns).map(|row| dot(row, &weights)).collect(), 0.0),
    };
    Trial { inputs: vec![input], weights, sums, tolerance, scale: (columns as f64).sqrt().recip() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Dtype;

    #[test]
    fn rounding_passes_and_a_lost_step_or_a_wrong_element_fails() {
        let [m, n, k] = [24, 40, 200];
        let product =
            Product { dtype: Dtype::Bf16, batch: 1, size: [m, n, k], rhs_col_major: false };
        let trial = of_product::<bf16>(product);
        let multiply = |steps: usize| -> Vec<bf16> {
            let term = |at: usize, i: usize| {
                trial.inputs[0][at / n * k + i].to_f32() * trial.inputs[1][i * n + at % n].to_f32()
            };
            (0..m * n).map(|at| bf16::from_f32((0..steps).map(|i| term(at, i)).sum())).collect()
        };
        let mut output = multiply(k);
        trial.check(&output).unwrap();
        assert!(trial.check(&multiply(k - 1)).is_err());
        output[5 * n + 7] += bf16::from_f32(16.0);
        assert!(trial.check(&output).unwrap_err().to_string().starts_with("wrong result: row 5 "));
    }
}
