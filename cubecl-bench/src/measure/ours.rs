//! The workloads on this library, through its public interface.

use super::trial::{Real, Trial};
use super::{CALLS_IN_GRAPH, Contender};
use crate::kernels::{self, WIDTH};
use crate::workload::{Product, Workload};
use anyhow::Result;
use cubecl::matmul::{Groups, Matmul, MatmulPlan, MatmulPrecision, Tiling};
use cubecl::prelude::*;
use cubecl::{DeviceClass, DeviceKind, Error, Recording};
use std::time::{Duration, Instant};

pub struct Clock {
    pub client: Client,
    /// Whether launching and waiting count too, rather than the device's time alone.
    pub by_host: bool,
    /// Whether the sides have threads that compete for the host's cores.
    pub shares_cores: bool,
}

impl Clock {
    /// How many calls of `product` make a graph, if it is to be replayed.
    pub fn calls_in_graph(&self, product: Product) -> Option<u32> {
        match self.client.info().class {
            // That is enough to check the path.
            DeviceClass::Interpreter => Some(2),
            _ => (!self.by_host && product.is_short()).then_some(CALLS_IN_GRAPH),
        }
    }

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

/// A recording of so many calls, if they are to be replayed. The first call makes it.
pub struct Graph(Option<u32>, Option<Recording>);

impl Graph {
    pub fn of(calls: Option<u32>) -> Self {
        Self(calls, None)
    }

    pub fn time(
        &mut self,
        clock: &Clock,
        calls: u32,
        mut call: impl FnMut(&Client) -> Result<(), Error>,
    ) -> Result<Duration> {
        let Some(each) = self.0 else { return clock.time(calls, || call(&clock.client)) };
        let graph = match &mut self.1 {
            Some(graph) => graph,
            none => none.insert(clock.client.record(|to| (0..each).try_for_each(|_| call(to)))?.0),
        };
        let replays = calls.div_ceil(each);
        Ok(clock.time(replays, || graph.replay())? * calls / (replays * each))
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
    /// If the product is grouped.
    ends: Option<TensorHandle<u32>>,
    graph: Graph,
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
        Ok(Self {
            clock,
            matmul,
            lhs,
            rhs,
            out,
            ends: None,
            graph: Graph::of(clock.calls_in_graph(product)),
        })
    }

    /// The same operands, with the batch's rows in groups that have these `ends`.
    pub fn grouped(self, product: Product, ends: &[usize]) -> Result<Self> {
        let (client, Product { batch, size: [m, n, k], .. }) = (&self.clock.client, product);
        let ends = Vec::from_iter(ends.iter().map(|&end| end as u32));
        let ends = Some(TensorHandle::upload(client, &ends, &[batch])?);
        let (lhs, out) = (self.lhs.reshape(&[batch * m, k])?, self.out.reshape(&[batch * m, n])?);
        let rhs = if batch == 1 { self.rhs.broadcast(&[1, k, n])? } else { self.rhs };
        client.sync()?;
        Ok(Self { lhs, rhs, out, ends, ..self })
    }

    /// The plan that runs, then the others that were weighed.
    pub fn plans(&self) -> Result<Vec<MatmulPlan>> {
        let Self { clock: Clock { client, .. }, matmul, lhs, rhs, .. } = self;
        Ok(match &self.ends {
            Some(ends) => matmul.clone().grouped(Groups::Ends(ends)).plans(client, lhs, rhs),
            None => matmul.plans(client, lhs, rhs),
        }?)
    }
}

impl<P: MatmulPrecision<Input = E, Output = E>, E: Real> Contender<E> for Multiplication<'_, P, E> {
    fn time(&mut self, calls: u32) -> Result<Duration> {
        let Self { clock, matmul, lhs, rhs, out, ends, graph } = self;
        let grouped = ends.as_ref().map(|ends| matmul.clone().grouped(Groups::Ends(ends)));
        graph.time(clock, calls, |client| match &grouped {
            Some(grouped) => grouped.run_into(client, lhs, rhs, out),
            None => matmul.run_into(client, lhs, rhs, out),
        })
    }

    fn output(&mut self) -> Result<Vec<E>> {
        Ok(self.out.read(&self.clock.client)?)
    }
}

/// Generates the code of a product's plan. Its result is that of running the plan.
pub struct Compilation<'a, P, E: Element>(pub Multiplication<'a, P, E>);

impl<P: MatmulPrecision<Input = E, Output = E>, E: Real> Contender<E> for Compilation<'_, P, E> {
    fn time(&mut self, calls: u32) -> Result<Duration> {
        let Multiplication { clock, lhs, rhs, .. } = &self.0;
        let matmul = Matmul::<P>::new().tiling(self.0.plans()?[0].tiling());
        let work = |client: &Client| {
            let [lhs, rhs] = [lhs, rhs].map(|real| {
                let buffer = client.zeros(real.buffer().len())?;
                TensorHandle::from_buffer(buffer, real.shape(), real.strides())
            });
            matmul.run(client, &lhs?, &rhs?).map(drop)
        };
        let (device, start) = (clock.client.capabilities(), Instant::now());
        for _ in 0..calls {
            match clock.client.info().kind {
                DeviceKind::Cuda if device.warpgroups => cubecl::cuda::export(90, work),
                DeviceKind::Cuda => {
                    cubecl::cuda::export(if device.async_copies { 80 } else { 75 }, work)
                }
                DeviceKind::Wgpu => cubecl::wgpu::export(device, work),
                _ => cubecl::vulkan::export(device, work),
            }?;
        }
        Ok(start.elapsed())
    }

    fn output(&mut self) -> Result<Vec<E>> {
        self.0.time(1).and_then(|_| self.0.output())
    }
}

/// The compiler proves one of its indices to be in range, and must check the other.
#[cube(launch, launch_unchecked)]
fn elementwise(input: &[f32], output: &mut [f32]) {
    if ABSOLUTE_POS < output.len() {
        output[ABSOLUTE_POS] = input[ABSOLUTE_POS];
    }
}

/// One of the benchmarks' own kernels.
pub struct Kernel<'a> {
    clock: &'a Clock,
    workload: Workload,
    units: u32,
    input: Buffer<f32>,
    output: Buffer<f32>,
    recording: Option<Recording>,
    pub is_checked: bool,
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
        let mut kernel =
            Self { clock, workload, units, input, output, recording: None, is_checked: true };
        if let Workload::Queue { replayed: true, .. } = workload {
            kernel.recording = Some(client.record(|client| kernel.call(client))?.0);
        }
        Ok(kernel)
    }

    fn call(&mut self, client: &Client) -> Result<(), Error> {
        if let Some(recording) = &self.recording {
            return recording.replay();
        }
        let units = CubeDim::new_1d(self.units);
        let (input, output) = (&self.input, &mut self.output);
        let cubes = CubeCount::covering(input.len() / WIDTH, units);
        let mut copy = || kernels::copy::launch(client, cubes, units, WIDTH, input, &mut *output);
        match self.workload {
            Workload::Launches { count } | Workload::Queue { count, .. } => {
                (0..count).try_for_each(|_| copy())
            }
            Workload::RoundTrip => copy().and_then(|()| client.read(&*output)).map(drop),
            Workload::Softmax { rows, columns } => {
                let cubes = CubeCount::covering(rows, units);
                kernels::softmax::launch(client, cubes, units, input, output, columns)
            }
            Workload::Checks { .. } => {
                let cubes = CubeCount::covering(input.len(), units);
                match self.is_checked {
                    true => elementwise::launch(client, cubes, units, input, output),
                    // SAFETY: the buffers have one length.
                    false => unsafe {
                        elementwise::launch_unchecked(client, cubes, units, input, output)
                    },
                }
            }
            _ => copy(),
        }
    }
}

impl Contender<f32> for Kernel<'_> {
    fn time(&mut self, calls: u32) -> Result<Duration> {
        let client = &self.clock.client;
        if !matches!(self.workload, Workload::Queue { .. }) {
            return self.clock.time(calls, || self.call(client));
        }
        let queue = |_| {
            let start = Instant::now();
            let queued = self.call(client).map(|()| start.elapsed());
            client.sync().and(queued)
        };
        Ok((0..calls).map(queue).sum::<Result<_, _>>()?)
    }

    fn output(&mut self) -> Result<Vec<f32>> {
        Ok(self.clock.client.read(&self.output)?)
    }
}
