//! Softmax, layer norm and RMS norm.

mod kernel;
mod pipelined;
mod source;
mod summary;

use super::lines::{Lines, invalid, matching_lines, own_lines};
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
    // SAFETY: there are no tables.
    unsafe {
        run(client, Norm::Softmax, (Some(input.raw()), out.raw_mut()), axis, [None, None], 0.0)
    }
}

/// [`softmax`], which replaces the tensor's elements.
pub fn softmax_in_place<E: Element + Float>(
    client: &Client,
    tensor: &mut TensorHandle<E>,
    axis: usize,
) -> Result<(), Error> {
    // SAFETY: there are no tables.
    unsafe { run(client, Norm::Softmax, (None, tensor.raw_mut()), axis, [None, None], 0.0) }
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
        self.queue(client, Norm::Layer, Some(input.raw()), out.raw_mut())
    }

    /// Queues the work, which replaces the tensor's elements.
    pub fn run_in_place(&self, client: &Client, tensor: &mut TensorHandle<E>) -> Result<(), Error> {
        self.queue(client, Norm::Layer, None, tensor.raw_mut())
    }

    fn queue<'a>(
        &'a self,
        client: &Client,
        norm: Norm,
        input: Option<RawTensor<'a>>,
        out: RawTensor<'a>,
    ) -> Result<(), Error> {
        let tables = [&self.weight, &self.bias].map(|table| table.as_ref().map(TensorHandle::raw));
        along_last_axis(client, norm, input, tables, self.epsilon, out)
    }
}

/// `x / sqrt(mean(x²) + epsilon) * weight`, along the last axis.
///
/// Half floats are computed in `f32`. A line that has a NaN gives NaN throughout.
#[derive(Clone, Debug)]
#[must_use]
pub struct RmsNorm<E: Element>(LayerNorm<E>);

impl<E: Element + Float> Default for RmsNorm<E> {
    fn default() -> Self {
        Self(LayerNorm::new())
    }
}

impl<E: Element + Float> RmsNorm<E> {
    /// With no weight, and an epsilon of 10⁻⁵.
    pub fn new() -> Self {
        Self::default()
    }

    /// Multiplies by `weight`, which has one axis as long as the input's last. It is not copied.
    pub fn weight(self, weight: &TensorHandle<E>) -> Self {
        Self(self.0.weight(weight))
    }

    /// Sets what is added to the mean of the squares, which is finite and not negative.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self(self.0.epsilon(epsilon))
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
        self.0.queue(client, Norm::Rms, Some(input.raw()), out.raw_mut())
    }

    /// Queues the work, which replaces the tensor's elements.
    pub fn run_in_place(&self, client: &Client, tensor: &mut TensorHandle<E>) -> Result<(), Error> {
        self.0.queue(client, Norm::Rms, None, tensor.raw_mut())
    }
}

fn along_last_axis<'a>(
    client: &Client,
    norm: Norm,
    input: Option<RawTensor<'a>>,
    tables: [Option<RawTensor<'a>>; 2],
    epsilon: f32,
    out: RawTensor<'a>,
) -> Result<(), Error> {
    let (name, shape) = (norm.name(), input.as_ref().unwrap_or(&out).shape());
    let Some(&len) = shape.last() else {
        return invalid(name, format_args!("the shape [] has no last axis"));
    };
    if !(0.0..f32::INFINITY).contains(&epsilon) {
        return invalid(name, format_args!("epsilon is {epsilon}, not a finite number from 0 up"));
    }
    for (table, role) in tables.iter().zip(["weight", "bias"]) {
        if let Some(found) = table.as_ref().map(RawTensor::shape).filter(|found| found[..] != [len])
        {
            let needs = format_args!("an input of {shape:?} needs [{len}]");
            return invalid(name, format_args!("the {role} has the shape {found:?}, and {needs}"));
        }
    }
    let tables = tables.map(|table| table.map(|table| Lines::of(&table, 0, &table)));
    // SAFETY: each table is as long as a line.
    unsafe { run(client, norm, (input, out), shape.len() - 1, tables, epsilon) }
}

/// With no `input`, it works on `out` in place.
///
/// # Safety
///
/// Each table is one line along `axis`, of the input's type.
unsafe fn run<'a>(
    client: &Client,
    norm: Norm,
    (input, out): (Option<RawTensor<'a>>, RawTensor<'a>),
    axis: usize,
    tables: [Option<Lines<'_>>; 2],
    epsilon: f32,
) -> Result<(), Error> {
    let elem = input.as_ref().unwrap_or(&out).binding.elem;
    // It reads -∞ past a line's ends, which no conversion to these types gives.
    if norm == Norm::Softmax && elem.is_fp8() {
        return invalid(norm.name(), format_args!("takes floats of 16 bits or more, not {elem}"));
    }
    let lines = match &input {
        Some(input) => matching_lines(norm.name(), input, axis, &out)?.map(|[a, b]| (Some(a), b)),
        None => own_lines(norm.name(), axis, &out)?.map(|lines| (None, lines)),
    };
    let Some((input, out)) = lines else { return Ok(()) };
    // SAFETY: the lines match, and the caller vouches for the tables.
    unsafe { kernel::launch(client, norm, (input.as_ref(), &out), tables, epsilon) }
}
