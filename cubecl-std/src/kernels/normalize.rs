//! Softmax and layer norm.

mod kernel;
mod pipelined;
mod summary;

use super::lines::{Lines, invalid, matching_lines};
use crate::{RawTensor, TensorHandle};
use cubecl_core::Error;
use cubecl_core::prelude::*;
use summary::Norm;

/// `exp(x)` over its sum along `axis`, computed without overflow, and for half floats in `f32`.
///
/// An element of -∞ gives 0. A line that has a NaN or +∞, or nothing but -∞, gives NaN throughout.
pub fn softmax<E: Element + Float>(
    client: &Client,
    input: &TensorHandle<E>,
    axis: usize,
) -> Result<TensorHandle<E>, Error> {
    super::lines::filled(client, input.shape(), |out| softmax_into(client, input, axis, out))
}

/// [`softmax`] into `out`, which has the input's shape.
pub fn softmax_into<E: Element + Float, O: Element>(
    client: &Client,
    input: &TensorHandle<E>,
    axis: usize,
    out: &mut TensorHandle<O>,
) -> Result<(), Error> {
    let Some(lines) = matching_lines("softmax", &input.raw(), axis, &out.raw_mut())? else {
        return Ok(());
    };
    // SAFETY: the lines match.
    unsafe { kernel::launch(client, "softmax", Norm::Softmax, &lines, [None, None], 0.0) }
}

/// `(x - mean) / sqrt(variance + epsilon) * weight + bias`, along the last axis.
///
/// The variance is the mean of the squared differences from the mean. Half floats are computed in
/// `f32`. A line that has a NaN or an infinity gives NaN throughout.
#[derive(Clone, Debug)]
#[must_use]
pub struct LayerNorm<E: Element> {
    weight: Option<TensorHandle<E>>,
    bias: Option<TensorHandle<E>>,
    epsilon: f32,
}

impl<E: Element + Float> Default for LayerNorm<E> {
    fn default() -> Self {
        Self { weight: None, bias: None, epsilon: 1e-5 }
    }
}

impl<E: Element + Float> LayerNorm<E> {
    /// With no weight or bias, and an epsilon of 10⁻⁵.
    pub fn new() -> Self {
        Self::default()
    }

    /// Multiplies by `weight`, which has one axis as long as the input's last. It is not copied.
    pub fn weight(self, weight: &TensorHandle<E>) -> Self {
        Self { weight: Some(weight.clone()), ..self }
    }

    /// Adds `bias`, which has one axis as long as the input's last. It is not copied.
    pub fn bias(self, bias: &TensorHandle<E>) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// Sets what is added to the variance, which is finite and not negative.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// Queues the work, into a new row-major tensor.
    pub fn run(&self, client: &Client, input: &TensorHandle<E>) -> Result<TensorHandle<E>, Error> {
        super::lines::filled(client, input.shape(), |out| self.run_into(client, input, out))
    }

    /// Queues the work, into `out`, which has the input's shape.
    pub fn run_into<O: Element>(
        &self,
        client: &Client,
        input: &TensorHandle<E>,
        out: &mut TensorHandle<O>,
    ) -> Result<(), Error> {
        let tables = [&self.weight, &self.bias].map(|table| table.as_ref().map(TensorHandle::raw));
        layer_norm(client, input.raw(), tables, self.epsilon, out.raw_mut())
    }
}

fn layer_norm<'a>(
    client: &Client,
    input: RawTensor<'a>,
    tables: [Option<RawTensor<'a>>; 2],
    epsilon: f32,
    out: RawTensor<'a>,
) -> Result<(), Error> {
    const NAME: &str = "layer norm";
    let shape = input.shape();
    let Some(&len) = shape.last() else {
        return invalid(NAME, format_args!("the shape [] has no last axis"));
    };
    if !(0.0..f32::INFINITY).contains(&epsilon) {
        return invalid(NAME, format_args!("epsilon is {epsilon}, not a finite number from 0 up"));
    }
    for (table, role) in tables.iter().zip(["weight", "bias"]) {
        if let Some(found) = table.as_ref().map(RawTensor::shape).filter(|found| found[..] != [len])
        {
            let needs = format_args!("an input of {shape:?} needs [{len}]");
            return invalid(NAME, format_args!("the {role} has the shape {found:?}, and {needs}"));
        }
    }
    let Some(lines) = matching_lines(NAME, &input, shape.len() - 1, &out)? else { return Ok(()) };
    let tables = tables.map(|table| table.map(|table| Lines::of(&table, 0, &table)));
    // SAFETY: the lines match, and each table is as long as one.
    unsafe { kernel::launch(client, NAME, Norm::Layer, &lines, tables, epsilon) }
}
