//! The common kernels, convolution and the fused product, and what each is compared with.

use super::Contender;
use super::ours::{Clock, Graph, operands};
use super::trial::{Real, Trial};
use crate::record::Baseline;
use crate::workload::{Convolution, Operation, Product, Stream};
use anyhow::{Result, bail};
use cubecl::Error;
use cubecl::matmul::{Activation, Conv2d, Matmul, MatmulPrecision};
use cubecl::prelude::*;
use cubecl::std::{
    self as common, Complex, Elementwise, LayerNorm, RmsNorm, SortOrder, softmax_into, sum_into,
};
use std::f32::consts::FRAC_1_SQRT_2;
use std::time::Duration;

/// Few enough cubes that a GPU is bound by its memory, and not by starting them.
pub const STREAMING_UNITS: u32 = 256;

type Call<'a, E> = dyn FnMut(&Client, &mut TensorHandle<E>) -> Result<(), Error> + 'a;

/// Work that fills one tensor.
pub struct Filling<'a, E: Element> {
    clock: &'a Clock,
    call: Box<Call<'a, E>>,
    out: TensorHandle<E>,
    graph: Graph,
}

impl<'a, E: Real> Filling<'a, E> {
    pub fn new(
        clock: &'a Clock,
        trial: &Trial<E>,
        shape: &[usize],
        call: impl FnMut(&Client, &mut TensorHandle<E>) -> Result<(), Error> + 'a,
    ) -> Result<Self> {
        let out = TensorHandle::upload(&clock.client, &trial.poison(), shape)?;
        clock.client.sync()?;
        Ok(Self { clock, call: Box::new(call), out, graph: Graph::of(None) })
    }

    /// Replays so many `calls` at a time, if any.
    pub fn in_graphs(self, calls: Option<u32>) -> Self {
        Self { graph: Graph::of(calls), ..self }
    }

    pub fn stream(clock: &'a Clock, stream: Stream, trial: &Trial<E>) -> Result<Self> {
        let upload =
            |at: usize, shape| TensorHandle::upload(&clock.client, &trial.inputs[at], shape);
        let (shape, row) = ([stream.rows, stream.columns], [stream.columns]);
        let x = upload(0, &shape[..])?;
        match stream.operation {
            Operation::Sum => {
                Self::new(clock, trial, &[], move |client, out| sum_into(client, &x, None, out))
            }
            Operation::Softmax => {
                Self::new(clock, trial, &shape, move |client, out| softmax_into(client, &x, 1, out))
            }
            Operation::LayerNorm => {
                let norm = LayerNorm::new().weight(&upload(1, &row)?).bias(&upload(2, &row)?);
                Self::new(clock, trial, &shape, move |client, out| norm.run_into(client, &x, out))
            }
            Operation::RmsNorm => {
                let norm = RmsNorm::new().weight(&upload(1, &row)?);
                Self::new(clock, trial, &shape, move |client, out| norm.run_into(client, &x, out))
            }
            Operation::Map => {
                let (weight, bias) = (upload(1, &row)?, upload(2, &row)?);
                Self::new(clock, trial, &shape, move |client, out| {
                    common::map_into(client, MultiplyAdd, [&x, &weight, &bias], out)
                })
            }
            Operation::Transpose => {
                let x = x.reshape(&[stream.columns, stream.rows])?.transpose(0, 1)?;
                Self::new(clock, trial, &shape, move |client, out| {
                    common::copy_into(client, &x, out)
                })
            }
            Operation::Gather | Operation::Scatter => {
                let rows = TensorHandle::upload(
                    &clock.client,
                    &stream.shuffled_rows(),
                    &[stream.rows, 1],
                )?;
                Self::new(clock, trial, &shape, move |client, out| match stream.operation {
                    Operation::Gather => common::gather_into(client, &x, 0, &rows, out),
                    _ => common::scatter_into(client, &x, 0, &rows, out),
                })
            }
            Operation::TopK => {
                let kept = [stream.rows, stream.k()];
                let mut positions = TensorHandle::zeros(&clock.client, &kept)?;
                Self::new(clock, trial, &kept, move |client, out| {
                    common::top_k_into(client, &x, 1, stream.k(), (out, &mut positions))
                })
            }
            Operation::Sort => Self::new(clock, trial, &shape, move |client, out| {
                common::sort_into(client, &x, 1, SortOrder::Ascending, out)
            }),
            Operation::Fft => bail!("a transform fills no tensor"),
            Operation::SortPairs => {
                let values = upload(3, &shape)?;
                let mut keys = TensorHandle::zeros(&clock.client, &shape)?;
                Self::new(clock, trial, &shape, move |client, out| {
                    let out = (&mut keys, out);
                    common::sort_pairs_into(client, (&x, &values), 1, SortOrder::Ascending, out)
                })
            }
        }
    }

    pub fn convolution(clock: &'a Clock, sizes: Convolution, trial: &Trial<E>) -> Result<Self>
    where
        E: MatmulPrecision<Input = E, Output = E>,
    {
        let Convolution { images, side, channels, filters, .. } = sizes;
        let upload = |at: usize, shape: [usize; 4]| {
            TensorHandle::upload(&clock.client, &trial.inputs[at], &shape)
        };
        let (lhs, rhs) =
            (upload(0, [images, side, side, channels])?, upload(1, [filters, 3, 3, channels])?);
        let matmul = Matmul::<E>::new().convolution(Conv2d::nhwc().padding([1, 1]));
        Self::new(clock, trial, &[images, side, side, filters], move |client, out| {
            matmul.run_into(client, &lhs, &rhs, out)
        })
    }

    /// `gelu(product + bias)` in one launch, or else the `baseline`.
    pub fn gelu<P: MatmulPrecision<Input = E, Output = E>>(
        clock: &'a Clock,
        product: Product,
        baseline: Option<Baseline>,
        trial: &Trial<E>,
    ) -> Result<Self> {
        let ([lhs, rhs], [m, n, _]) = (operands(&clock.client, product, trial)?, product.size);
        let bias = TensorHandle::upload(&clock.client, &trial.inputs[2], &[n])?;
        Self::new(clock, trial, &[m, n], move |client, out| {
            let matmul = match baseline {
                None => Matmul::<P>::new().bias(&bias).activation(Activation::Gelu),
                Some(_) => Matmul::new(),
            };
            matmul.run_into(client, &lhs, &rhs, out)?;
            if baseline != Some(Baseline::TwoLaunches) {
                return Ok(());
            }
            let width = (16 / size_of::<E>()).min(1 << n.trailing_zeros());
            let dim = CubeDim::new_1d(STREAMING_UNITS);
            let count = CubeCount::covering(m * n / width, dim);
            bias_and_gelu::launch::<E>(client, count, dim, width, &bias, out)
        })
    }
}

impl<E: Real> Contender<E> for Filling<'_, E> {
    fn time(&mut self, calls: u32) -> Result<Duration> {
        let Self { clock, call, out, graph } = self;
        graph.time(clock, calls, |client| call(client, out))
    }

    fn output(&mut self) -> Result<Vec<E>> {
        Ok(self.out.read(&self.clock.client)?)
    }
}

/// The FFT, which makes its own output.
pub struct Transform<'a, E: Real> {
    clock: &'a Clock,
    len: usize,
    input: Buffer<Complex<E>>,
    output: Buffer<Complex<E>>,
}

impl<'a, E: Real> Transform<'a, E> {
    pub fn new(clock: &'a Clock, len: usize, trial: &Trial<E>) -> Result<Self> {
        let upload = |numbers: &[E]| {
            let pairs = numbers.chunks(2).map(|pair| Complex::new(pair[0], pair[1]));
            clock.client.upload(&Vec::from_iter(pairs))
        };
        let (input, output) = (upload(&trial.inputs[0])?, upload(&trial.poison())?);
        clock.client.sync()?;
        Ok(Self { clock, len, input, output })
    }
}

impl<E: Real> Contender<E> for Transform<'_, E> {
    fn time(&mut self, calls: u32) -> Result<Duration> {
        let Self { clock, len, input, output } = self;
        clock.time(calls, || common::fft(&clock.client, input, *len).map(|new| *output = new))
    }

    fn output(&mut self) -> Result<Vec<E>> {
        Ok(self.clock.client.read(&self.output)?.iter().flat_map(|z| [z.re, z.im]).collect())
    }
}

#[derive(CubeType, CubeLaunch)]
struct MultiplyAdd;

#[cube]
impl Elementwise<3> for MultiplyAdd {
    type Value = f32;

    fn apply(&self, [x, weight, bias]: [f32; 3]) -> f32 {
        fma(x, weight, bias)
    }
}

#[cube(launch)]
fn bias_and_gelu<E: Float, N: Size>(bias: &[Vector<E, N>], matrix: &mut [Vector<E, N>]) {
    if ABSOLUTE_POS < matrix.len() {
        let x = Vector::<f32, N>::cast_from(matrix[ABSOLUTE_POS])
            + Vector::<f32, N>::cast_from(bias[ABSOLUTE_POS % bias.len()]);
        matrix[ABSOLUTE_POS] = Vector::cast_from(x * 0.5 * ((x * FRAC_1_SQRT_2).erf() + 1.0));
    }
}
