//! The trials of attention and of a convolution.

use super::{Real, Trial, dot, random, weights, widened};
use crate::workload::{Convolution, Heads, Variant};

/// Its inputs are the queries, the keys, the values, a bias and the result's gradient. The last two are empty
/// unless they are used. Gradients are checked as one matrix: the queries' rows, the keys' and the values'.
pub fn of_attention<E: Real>(heads: Heads) -> Trial<E> {
    const CHECKED_ROWS: usize = 64;
    let Heads { dtype, count, queries, keys, depth, .. } = heads;
    let (rows, key_rows) = (count * queries, heads.key_heads() * keys);
    let optional = |variant, len| random(if heads.has(variant) { len } else { 0 });
    // Larger queries spread the weights, so that a plain mean of the values fails.
    let sharpened = random(rows * depth).into_iter().map(|x: f32| E::nearest(4.0 * x));
    let inputs = vec![
        sharpened.collect(),
        random(key_rows * depth),
        random(key_rows * depth),
        optional(Variant::Bias, queries * keys),
        optional(Variant::Backward, rows * depth),
    ];
    let exact = Exact { heads, inputs: &inputs, weights: weights(depth) };
    let sums = if heads.has(Variant::Backward) {
        exact.gradients(fastrand::usize(..heads.key_heads()))
    } else {
        let mut sums = vec![None; rows];
        for row in (0..CHECKED_ROWS).map(|_| fastrand::usize(..rows)) {
            let terms = exact.softmax(row).into_iter().map(|(key, p)| p * exact.weighted(2, key));
            sums[row] = Some(terms.sum());
        }
        sums
    };
    // A mean of many values is small, and one of a few is as large as they are.
    let (scale, tolerance) = ((depth as f64).sqrt() / 3.0, 6.0 * dtype.rounding() + 1e-4);
    Trial { weights: exact.weights, inputs, sums, tolerance, scale }
}

/// Attention in `f64`. Rows and keys are numbered through all heads.
struct Exact<'a, E> {
    heads: Heads,
    inputs: &'a [Vec<E>],
    weights: Vec<f64>,
}

impl<E: Real> Exact<'_, E> {
    fn line(&self, input: usize, nth: usize) -> &[E] {
        &self.inputs[input][nth * self.heads.depth..][..self.heads.depth]
    }

    fn weighted(&self, input: usize, nth: usize) -> f64 {
        dot(self.line(input, nth), &self.weights)
    }

    fn scale(&self) -> f64 {
        (self.heads.depth as f64).sqrt().recip()
    }

    /// Each key that a `row` sees, with its probability.
    fn softmax(&self, row: usize) -> Vec<(usize, f64)> {
        let (Heads { queries, keys, .. }, query) = (self.heads, widened(self.line(0, row)));
        let first = row / queries / self.heads.group() * keys;
        let power = |key: usize| {
            let bias = self.inputs[3].get(row % queries * keys + key).map_or(0.0, |&x| x.into());
            (first + key, (dot(self.line(1, first + key), &query) * self.scale() + bias).exp())
        };
        let powers = Vec::from_iter(self.heads.seen(row % queries).map(power));
        let total: f64 = powers.iter().map(|(_, power)| power).sum();
        powers.into_iter().map(|(key, power)| (key, power / total)).collect()
    }

    /// The weighted sums of the gradients that belong to one `head` of the keys.
    fn gradients(&self, head: usize) -> Vec<Option<f64>> {
        let Heads { count, queries, keys, .. } = self.heads;
        let (rows, key_rows) = (count * queries, self.heads.key_heads() * keys);
        let (mut sums, own) = (vec![None; rows + 2 * key_rows], self.heads.group() * queries);
        let of_keys = Vec::from_iter((0..keys).map(|key| self.weighted(1, head * keys + key)));
        let mut add = |row: usize, term: f64| *sums[row].get_or_insert(0.0) += term;
        for row in head * own..(head + 1) * own {
            let (softmax, gradient) = (self.softmax(row), widened(self.line(4, row)));
            let slopes = softmax.iter().map(|&(key, _)| dot(self.line(2, key), &gradient));
            let slopes = Vec::from_iter(slopes);
            let mean: f64 = softmax.iter().zip(&slopes).map(|((_, p), slope)| p * slope).sum();
            let (of_query, of_gradient) = (self.weighted(0, row), self.weighted(4, row));
            for ((key, p), slope) in softmax.into_iter().zip(slopes) {
                let slope = p * (slope - mean) * self.scale();
                add(row, slope * of_keys[key % keys]);
                add(rows + key, slope * of_query);
                add(rows + key_rows + key, p * of_gradient);
            }
        }
        sums
    }
}

pub fn of_convolution<E: Real>(convolution: Convolution) -> Trial<E> {
    let Convolution { dtype, images, side, channels, filters } = convolution;
    let (pixels, terms, weights) = (images * side * side, 9 * channels, weights(filters));
    let inputs = vec![random::<E>(pixels * channels), random(filters * terms)];
    let mut filter = vec![0.0; terms];
    for (own, weight) in inputs[1].chunks(terms).zip(&weights) {
        filter.iter_mut().zip(own).for_each(|(sum, &x)| *sum += x.into() * weight);
    }
    let sum = |pixel: usize| {
        let shifted = |at: usize, by: usize| (at + by).checked_sub(1).filter(|&at| at < side);
        let tap = |(tap, factors): (usize, &[f64])| {
            let (y, x) = (shifted(pixel / side % side, tap / 3)?, shifted(pixel % side, tap % 3)?);
            let at = (pixel / side / side * side + y) * side + x;
            Some(dot(&inputs[0][at * channels..][..channels], factors))
        };
        Some(filter.chunks(channels).enumerate().filter_map(tap).sum())
    };
    let (sums, terms) = ((0..pixels).map(sum).collect(), terms as f64);
    let tolerance = 6.0 * dtype.rounding() + 8.0 * f64::from(f32::EPSILON) * terms.sqrt();
    Trial { inputs, weights, sums, tolerance, scale: (filters as f64 * terms).sqrt() / 3.0 }
}
