//! The workloads on this library, through its public interface.

use super::Contender;
use super::trial::{Real, Trial};
use crate::kernels::{self, WIDTH};
use crate::workload::{Product, Workload};
use anyhow::Result;
use cubecl::Error;
use cubecl::matmul::{Matmul, MatmulPlan, MatmulPrecision, Tiling};
use cubecl::prelude::*;
use std::time::{Duration, Instant};

pub struct Clock {
    pub client: Client,
    /// Whether launching and waiting count too, rather than the device's time alone.
    pub by_host: bool,
}

impl Clock {
    pub fn time(
        &self,
        calls: u32,
        mut call: impl FnMut() -> Result<(), Error>,
    ) -> Result<Duration> {
        let (mut work, start) = (|| (0..calls).try_for_each(|_| call()), Instant::now());
        Ok(match self.by_host {
            true => work().and_then(|()| self.client.sync()).map(|()| start.elapsed())?,
            false => self.client.time(work)?,
        })
    }
}

/// A batch of one has no axis.
fn matrices<E: Real>(client: &Client, data: &[E], shape: [usize; 3]) -> Result<TensorHandle<E>> {
    Ok(TensorHandle::upload(client, data, &shape[usize::from(shape[0] == 1)..])?)
}

pub fn operands<E: Real>(
    client: &Client,
    product: Product,
    trial: &Trial<E>,
) -> Result<[TensorHandle<E>; 2]> {
    let Product { batch, size: [m, n, k], rhs_col_major, .. } = product;
    let lhs = matrices(client, &trial.inputs[0], [batch, m, k])?;
    let last = lhs.shape().len() - 1;
    let rhs = match rhs_col_major {
        true => matrices(client, &trial.inputs[1], [batch, n, k])?.transpose(last - 1, last)?,
        false => matrices(client, &trial.inputs[1], [batch, k, n])?,
    };
    Ok([lhs, rhs])
}

pub struct Multiplication<'a, P, E: Element> {
    clock: &'a Clock,
    matmul: Matmul<'static, P>,
    lhs: TensorHandle<E>,
    rhs: TensorHandle<E>,
    out: TensorHandle<E>,
}

impl<'a, P: MatmulPrecision<Input = E, Output = E>, E: Real> Multiplication<'a, P, E> {
    pub fn new(
        clock: &'a Clock,
        product: Product,
        tiling: Option<Tiling>,
        trial: &Trial<E>,
    ) -> Result<Self> {
        let ([lhs, rhs], [m, n, _]) = (operands(&clock.client, product, trial)?, product.size);
        let out = matrices(&clock.client, &trial.poison(), [product.batch, m, n])?;
        let matmul = tiling.map_or_else(Matmul::new, |tiling| Matmul::new().tiling(tiling));
        clock.client.sync()?;
        Ok(Self { clock, matmul, lhs, rhs, out })
    }

    /// The plan that runs, then the others that were weighed.
    pub fn plans(&self) -> Result<Vec<MatmulPlan>> {
        Ok(self.matmul.plans(&self.clock.client, &self.lhs, &self.rhs)?)
    }
}

impl<P: MatmulPrecision<Input = E, Output = E>, E: Real> Contender<E> for Multiplication<'_, P, E> {
    fn time(&mut self, calls: u32) -> Result<Duration> {
        let Self { clock, matmul, lhs, rhs, out } = self;
        clock.time(calls, || matmul.run_into(&clock.client, lhs, rhs, out))
    }

    fn output(&mut self) -> Result<Vec<E>> {
        Ok(self.out.read(&self.clock.client)?)
    }
}

/// One of the benchmarks' own kernels.
pub struct Kernel<'a> {
    clock: &'a Clock,
    workload: Workload,
    units: u32,
    input: Buffer<f32>,
    output: Buffer<f32>,
}

impl<'a> Kernel<'a> {
    pub fn new(
        clock: &'a Clock,
        workload: Workload,
        units: u32,
        trial: &Trial<f32>,
    ) -> Result<Self> {
        let client = &clock.client;
        let (input, output) = (client.upload(&trial.inputs[0])?, client.upload(&trial.poison())?);
        client.sync()?;
        Ok(Self { clock, workload, units, input, output })
    }

    fn call(&mut self) -> Result<(), Error> {
        let (client, units) = (&self.clock.client, CubeDim::new_1d(self.units));
        let (input, output) = (&self.input, &mut self.output);
        let cubes = CubeCount::covering(input.len() / WIDTH, units);
        let mut copy = || kernels::copy::launch(client, cubes, units, WIDTH, input, &mut *output);
        match self.workload {
            Workload::Launches { count } => (0..count).try_for_each(|_| copy()),
            Workload::RoundTrip => copy().and_then(|()| client.read(output)).map(drop),
            Workload::Softmax { rows, columns } => {
                let cubes = CubeCount::covering(rows, units);
                kernels::softmax::launch(client, cubes, units, input, output, columns)
            }
            _ => copy(),
        }
    }
}

impl Contender<f32> for Kernel<'_> {
    fn time(&mut self, calls: u32) -> Result<Duration> {
        self.clock.time(calls, || self.call())
    }

    fn output(&mut self) -> Result<Vec<f32>> {
        Ok(self.clock.client.read(&self.output)?)
    }
}
