//! A workload's random inputs, and the check of its result.

mod layers;

pub use layers::{of_attention, of_convolution};

use super::plain::{FACTOR, MAX_STEPS};
use crate::devices::cores;
use crate::kernels::{UNITS, WIDTH};
use crate::workload::{Dtype, Operation, Plain, Product, Stream, Workload};
use anyhow::{Result, ensure};
use cubecl::Element;
use cubecl::prelude::{Float, FloatMath, bf16, f16};
use cubecl::std::Complex;
use std::f64::consts::{FRAC_1_SQRT_2, TAU};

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
    /// A row without one is checked only for being written.
    sums: Vec<Option<f64>>,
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
        let found = per_row(output, self.weights.len(), |row| dot(row, &self.weights));
        for (row, (found, expected)) in found.into_iter().zip(&self.sums).enumerate() {
            let expected = expected.unwrap_or(found);
            let close = (found - expected).abs() <= self.tolerance * (self.scale + expected.abs());
            ensure!(close, "wrong result: row {row} sums to {found:.6}, not {expected:.6}");
        }
        Ok(())
    }
}

/// What `each` gives for every row of `len`. It takes every core, or a GPU would mostly wait for this.
fn per_row<E: Sync, T: Send>(all: &[E], len: usize, each: impl Fn(&[E]) -> T + Sync) -> Vec<T> {
    let shares = all.chunks(len * all.len().div_ceil(len * cores()).max(1));
    std::thread::scope(|scope| {
        let rows = shares.map(|share| share.chunks(len).map(&each));
        let threads = Vec::from_iter(rows.map(|rows| scope.spawn(|| Vec::from_iter(rows))));
        threads.into_iter().flat_map(|thread| thread.join().expect("a check panicked")).collect()
    })
}

fn dot<E: Copy + Into<f64>>(values: &[E], weights: &[f64]) -> f64 {
    values.iter().zip(weights).map(|(&value, weight)| value.into() * weight).sum()
}

fn widened<E: Real>(values: &[E]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

/// Uniform in `-1..1`. Zeros would run faster than real data on a GPU, which draws less power.
pub fn random<E: Real>(len: usize) -> Vec<E> {
    let mut values = vec![E::default(); len];
    std::thread::scope(|scope| {
        for share in values.chunks_mut(len.div_ceil(cores()).max(1 << 16)) {
            let mut random = fastrand::Rng::new();
            scope.spawn(move || share.fill_with(|| E::nearest(random.f32() * 2.0 - 1.0)));
        }
    });
    values
}

/// None is near zero, and no two are alike, so that neither a wrong element nor a swap hides.
fn weights(len: usize) -> Vec<f64> {
    random::<f32>(len).into_iter().map(|x| f64::from(x + 0.5f32.copysign(x))).collect()
}

pub fn of_product<E: Real>(product: Product) -> Trial<E> {
    of_groups(product, &Vec::from_iter((1..=product.batch).map(|count| count * product.size[0])))
}

/// Of a batch whose right operands take the rows up to these `ends`.
pub fn of_groups<E: Real>(product: Product, ends: &[usize]) -> Trial<E> {
    let Product { batch, size: [m, n, k], .. } = product;
    of_operands(product, random(batch * m * k), random(batch * k * n), ends)
}

/// The same, of given operands, whose elements are about as large as random ones.
pub fn of_operands<E: Real>(
    product: Product,
    lhs: Vec<E>,
    rhs: Vec<E>,
    ends: &[usize],
) -> Trial<E> {
    let Product { dtype, size: [_, n, k], rhs_col_major, .. } = product;
    let (weights, mut sums) = (weights(n), Vec::new());
    for (end, rhs) in ends.iter().zip(rhs.chunks(k * n)) {
        let (lhs, mut weighted) = (&lhs[sums.len() * k..end * k], vec![0.0; k]);
        if rhs_col_major {
            for (column, weight) in rhs.chunks(k).zip(&weights) {
                weighted.iter_mut().zip(column).for_each(|(sum, &x)| *sum += x.into() * weight);
            }
        } else {
            weighted = per_row(rhs, n, |row| dot(row, &weights));
        }
        sums.extend(per_row(lhs, k, |row| Some(dot(row, &weighted))));
    }
    // Each term has a variance of 1/9, and the rounding of a sum grows with its length.
    let (k, n) = (k as f64, n as f64);
    let tolerance = 6.0 * dtype.rounding() + 8.0 * f64::from(f32::EPSILON) * k.sqrt();
    Trial { inputs: vec![lhs, rhs], weights, sums, tolerance, scale: (n * k).sqrt() / 3.0 }
}

/// The trials of a bare product, and of the same with a bias and GELU.
pub fn of_gelu<E: Real>(product: Product) -> [Trial<E>; 2] {
    // GELU is not linear, so each row that is checked must be multiplied out.
    const CHECKED_ROWS: usize = 16;
    let (mut bare, [m, n, k]) = (of_product::<E>(product), product.size);
    // As large as the sums, so that leaving it out shows.
    let scaled = |x: f32| E::nearest(x * (k as f32).sqrt() / 3.0);
    bare.inputs.push(random(n).into_iter().map(scaled).collect());
    let [lhs, rhs, bias] = [0, 1, 2].map(|at| &bare.inputs[at]);
    let mut sums = vec![None; m];
    for row in (0..CHECKED_ROWS).map(|_| fastrand::usize(..m)) {
        let (left, mut values) = (widened(&lhs[row * k..][..k]), widened(bias));
        if product.rhs_col_major {
            values.iter_mut().zip(rhs.chunks(k)).for_each(|(sum, line)| *sum += dot(line, &left));
        } else {
            for (line, factor) in rhs.chunks(n).zip(left) {
                values.iter_mut().zip(line).for_each(|(sum, &x)| *sum += x.into() * factor);
            }
        }
        values.iter_mut().for_each(|x| *x *= 0.5 + 0.5 * FloatMath::erf(*x * FRAC_1_SQRT_2));
        sums[row] = Some(dot(&values, &bare.weights));
    }
    let gelu = Trial { inputs: bare.inputs.clone(), weights: bare.weights.clone(), sums, ..bare };
    [bare, gelu]
}

fn softmax<E: Real>(row: &[E], weights: &[f64]) -> f64 {
    let powers: Vec<_> = row.iter().map(|&x| x.into().exp()).collect();
    dot(&powers, weights) / powers.iter().sum::<f64>()
}

/// Each element's difference from the mean, over the deviation.
fn standardized<E: Real>(row: &[E]) -> Vec<f64> {
    let mut values = widened(row);
    let mean = values.iter().sum::<f64>() / row.len() as f64;
    let variance = values.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / row.len() as f64;
    let factor = (variance + 1e-5).sqrt().recip();
    values.iter_mut().for_each(|x| *x = (*x - mean) * factor);
    values
}

/// The `values` in the order of a stable sort of their `keys`.
fn sorted<E: Real>(keys: &[E], values: &[E]) -> Vec<E> {
    let mut pairs = Vec::from_iter(keys.iter().copied().zip(values.iter().copied()));
    // Adding zero makes -0 equal to 0.
    pairs.sort_by(|a, b| (a.0.into() + 0.0).total_cmp(&(b.0.into() + 0.0)));
    pairs.into_iter().map(|(_, value)| value).collect()
}

/// The discrete Fourier transform, from those of the parts that the length's least factor interleaves.
fn transformed(x: &[Complex<f64>]) -> Vec<Complex<f64>> {
    let len = x.len();
    let Some(factor) = (2..=len).find(|&factor| len.is_multiple_of(factor)) else {
        return x.into();
    };
    let mut sums = vec![Complex::default(); len];
    for first in 0..factor {
        let part = transformed(&Vec::from_iter(x[first..].iter().step_by(factor).copied()));
        for (at, (sum, &term)) in sums.iter_mut().zip(part.iter().cycle()).enumerate() {
            *sum += term * Complex::from_polar(1.0, -TAU * (first * at % len) as f64 / len as f64);
        }
    }
    sums
}

pub fn of_stream<E: Real>(stream: Stream) -> Trial<E> {
    let Stream { operation, dtype, rows, columns } = stream;
    let mut inputs = vec![random::<E>(rows * stream.numbers()), random(columns), random(columns)];
    inputs.extend((operation == Operation::SortPairs).then(|| random(rows * columns)));
    let weights = weights(match operation {
        Operation::Sum => 1,
        Operation::TopK => stream.k(),
        _ => stream.numbers(),
    });
    let scaled = || Vec::from_iter(inputs[1].iter().zip(&weights).map(|(&x, y)| x.into() * y));
    let sum = |row: &[E]| Some(dot(row, &weights));
    let (root, each_row) = ((columns as f64).sqrt(), inputs[0].chunks(stream.numbers()));
    let each =
        |sum: &(dyn Fn(&[E]) -> Option<f64> + Sync)| per_row(&inputs[0], stream.numbers(), sum);
    let (sums, scale) = match operation {
        Operation::Sum => {
            let sum: f64 = inputs[0].iter().map(|&x| x.into()).sum();
            // Only the result is rounded to its type, and that error is in proportion to it.
            (vec![Some(sum * weights[0])], 0.01 * root * (rows as f64).sqrt())
        }
        Operation::Softmax => (each(&|row| Some(softmax(row, &weights))), root.recip()),
        Operation::LayerNorm => {
            let (scaled, shift) = (scaled(), dot(&inputs[2], &weights));
            (each(&|row| Some(dot(&standardized(row), &scaled) + shift)), root)
        }
        Operation::RmsNorm => {
            let scaled = scaled();
            let size = |row: &[E]| (dot(row, &widened(row)) / columns as f64 + 1e-5).sqrt();
            (each(&|row| Some(dot(row, &scaled) / size(row))), root)
        }
        Operation::Map => {
            let (scaled, shift) = (scaled(), dot(&inputs[2], &weights));
            (each(&|row| Some(dot(row, &scaled) + shift)), root)
        }
        Operation::Transpose => {
            let row = |at| Vec::from_iter(inputs[0][at..].iter().step_by(rows).copied());
            ((0..rows).map(|at| sum(&row(at))).collect(), 0.0)
        }
        Operation::Gather => {
            let row = |at: u32| sum(&inputs[0][at as usize * columns..][..columns]);
            (stream.shuffled_rows().into_iter().map(row).collect(), 0.0)
        }
        Operation::Scatter => {
            let mut sums = vec![None; rows];
            each_row.zip(stream.shuffled_rows()).for_each(|(row, at)| sums[at as usize] = sum(row));
            (sums, 0.0)
        }
        Operation::TopK => {
            (each(&|row| sum(&Vec::from_iter(sorted(row, row).into_iter().rev()))), 0.0)
        }
        Operation::Sort => (each(&|row| sum(&sorted(row, row))), 0.0),
        Operation::SortPairs => {
            let pairs = each_row.zip(inputs[3].chunks(columns));
            (pairs.map(|(keys, values)| sum(&sorted(keys, values))).collect(), 0.0)
        }
        Operation::Fft => {
            // The transform's matrix is symmetric, so it can be applied to the weights instead.
            let conjugates = weights.chunks(2).map(|pair| Complex::new(pair[0], -pair[1]));
            let turned = transformed(&Vec::from_iter(conjugates));
            let turned = Vec::from_iter(turned.iter().flat_map(|z| [z.re, -z.im]));
            (each(&|row| Some(dot(row, &turned))), columns as f64)
        }
    };
    // What only moves elements has no scale, and is exact.
    let tolerance = if scale == 0.0 { 0.0 } else { 6.0 * dtype.rounding() + 2e-4 };
    Trial { inputs, weights, sums, tolerance, scale }
}

/// The trial of one of the benchmarks' own kernels.
pub fn of_kernel(workload: Workload) -> Trial<f32> {
    let (rows, columns) = match workload {
        Workload::Softmax { rows, columns } => {
            return of_stream(Stream {
                operation: Operation::Softmax,
                dtype: Dtype::F32,
                rows,
                columns,
            });
        }
        Workload::Copy { mebibytes } | Workload::Checks { mebibytes } => (mebibytes << 8, 1 << 10),
        _ => (1, UNITS as usize * WIDTH),
    };
    let (input, weights) = (random::<f32>(rows * columns), weights(columns));
    let sums = per_row(&input, columns, |row| Some(dot(row, &weights)));
    Trial { inputs: vec![input], weights, sums, tolerance: 0.0, scale: 0.0 }
}

pub fn of_plain(plain: Plain) -> Trial<f32> {
    let (inputs, width, expected): (_, _, Vec<f64>) = match plain {
        Plain::Axpy { len } => {
            let (x, y) = (random::<f32>(len), random::<f32>(len));
            let out = x.iter().zip(&y).map(|(&x, &y)| f64::from(FACTOR * x + y)).collect();
            (vec![x, y], 1 << len.trailing_zeros().min(10), out)
        }
        Plain::Stencil { width, height } => {
            let input = random::<f32>(width * height);
            let cell = |at: usize| {
                if [0, width - 1].contains(&(at % width)) || [0, height - 1].contains(&(at / width))
                {
                    return input[at].into();
                }
                let points = [at, at - 1, at + 1, at - width, at + width];
                points.map(|at| f64::from(input[at])).iter().sum::<f64>() / 5.0
            };
            let out = (0..width * height).map(cell).collect();
            (vec![input], width, out)
        }
        Plain::Mandelbrot { width, height } => {
            let share = |at: usize, of: usize| 3.0 * at as f64 / of as f64;
            let pixel =
                |at| escape_time(share(at % width, width) - 2.0, share(at / width, height) - 1.5);
            let sums = (0..width * height).map(pixel).collect();
            return Trial { inputs: vec![], weights: vec![1.0], sums, tolerance: 0.0, scale: 0.0 };
        }
    };
    let weights = weights(width);
    let sums = expected.chunks(width).map(|row| Some(dot(row, &weights))).collect();
    Trial { inputs, weights, sums, tolerance: 2e-6, scale: (width as f64).sqrt() }
}

/// The steps that a point takes to leave the Mandelbrot set's circle, unless rounding could change
/// that. Near the set's edge it can, and devices round differently.
fn escape_time(c_re: f64, c_im: f64) -> Option<f64> {
    // More than f32 loses in one step within the circle, with the error in the point itself.
    const ROUNDING: f64 = 16.0 * f32::EPSILON as f64;
    let (mut re, mut im, mut error) = (0.0f64, 0.0f64, 0.0f64);
    for steps in 0..MAX_STEPS {
        let radius = (re * re + im * im).sqrt();
        if (radius - 2.0).abs() <= error + ROUNDING {
            return None;
        } else if radius > 2.0 {
            return Some(steps.into());
        }
        error = (2.0 * radius + error) * error + ROUNDING;
        (re, im) = (re * re - im * im + c_re, 2.0 * re * im + c_im);
    }
    Some(MAX_STEPS.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_passes_and_a_lost_step_or_a_wrong_element_fails() {
        fastrand::seed(1);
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

    #[test]
    fn nearly_every_pixel_of_the_mandelbrot_set_is_checked() {
        let trial = of_plain(Plain::Mandelbrot { width: 60, height: 60 });
        assert!(trial.sums.iter().flatten().count() > 60 * 60 * 97 / 100);
        // These are the points -2 - 1.5i, 0 and 0.5.
        let known = [0, 30 * 60 + 40, 30 * 60 + 50].map(|at| trial.sums[at]);
        assert_eq!(known, [1.0, 256.0, 5.0].map(Some));
        let mut output: Vec<_> = trial.sums.iter().map(|sum| sum.unwrap_or(0.0) as f32).collect();
        trial.check(&output).unwrap();
        output[0] += 1.0;
        assert!(trial.check(&output).is_err());
    }

    #[test]
    fn a_product_without_its_bias_or_its_gelu_fails() {
        fastrand::seed(1);
        let product =
            Product { dtype: Dtype::F32, batch: 1, size: [3, 40, 1], rhs_col_major: false };
        let [bare, gelu] = of_gelu::<f32>(product);
        let [lhs, rhs, bias] = [0, 1, 2].map(|at| &gelu.inputs[at]);
        let output = |bias_share: f32, last: fn(f32) -> f32| {
            let at = |at: usize| last(lhs[at / 40] * rhs[at % 40] + bias_share * bias[at % 40]);
            Vec::from_iter((0..120).map(at))
        };
        let exact = |x: f32| 0.5 * x * (1.0 + FloatMath::erf(x / 2f32.sqrt()));
        bare.check(&output(0.0, |x| x)).unwrap();
        gelu.check(&output(1.0, exact)).unwrap();
        for wrong in [output(0.0, exact), output(1.0, |x| x.max(0.0)), gelu.poison()] {
            assert!(gelu.check(&wrong).is_err());
        }
    }
}
