//! Measures one case: ours takes turns with a rival or with baselines, and all are checked.

mod attention;
mod cublas;
mod cublas_lt;
pub mod first_call;
mod folder;
mod gemm;
mod host;
mod library;
mod ours;
mod peer;
mod plain;
mod pytorch;
mod quantized;
mod trial;

pub use host::Host;
pub use peer::PEER;
pub use pytorch::PyTorch;

use crate::devices::is_native;
use crate::kernels::UNITS;
use crate::record::{Baseline, Library, Measurement, Memory, Outcome, Timing};
use crate::workload::{Convolution, Dtype, Heads, Operation, Packing, Product, Stream, Workload};
use anyhow::Result;
use attention::Attending;
use cubecl::DeviceClass;
use cubecl::matmul::MatmulPrecision;
use cubecl::prelude::{bf16, f16, tf32};
use cublas::Cublas;
use first_call::FirstCall;
use folder::Folder;
use library::{Filling, STREAMING_UNITS};
use ours::Clock;
use serde::{Deserialize, Serialize};
use std::collections::hash_map::{Entry, HashMap};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use trial::{Real, Trial};

/// A sample repeats its call for about this long, so that starting and waiting count for little.
const SAMPLE: Duration = Duration::from_millis(10);
/// The calls of a short product in one graph, which both sides replay so that neither's time is that
/// of launching.
const CALLS_IN_GRAPH: u32 = 32;
/// Long enough for the idle threads of the side that has just run to stop spinning.
const PAUSE: Duration = Duration::from_millis(3);
const MIN_SAMPLES: usize = 7;
const MAX_SAMPLES: usize = 21;

#[derive(Clone, Serialize, Deserialize)]
pub struct Case {
    pub device: String,
    pub workload: Workload,
    pub tiling: Option<String>,
    pub rival: Option<Rival>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Rival {
    Cublas { ordinal: usize },
    Peer(PathBuf),
    Host(Host),
    PyTorch(PyTorch),
}

#[derive(Serialize, Deserialize)]
pub struct Measured {
    pub measurement: Measurement,
    pub other_tilings: Vec<String>,
}

/// One implementation of a workload, with its inputs and a poisoned output on the device.
trait Contender<E> {
    /// Makes so many calls, and waits for them.
    fn time(&mut self, calls: u32) -> Result<Duration>;
    fn output(&mut self) -> Result<Vec<E>>;
}

/// A contender of any type, with the trial that judges it.
trait Entrant {
    fn time(&mut self, calls: u32) -> Result<Duration>;
    fn check(&mut self) -> Result<()>;
}

impl<E: Real, C: Contender<E>> Entrant for (C, &Trial<E>) {
    fn time(&mut self, calls: u32) -> Result<Duration> {
        self.0.time(calls)
    }

    fn check(&mut self) -> Result<()> {
        self.1.check(&self.0.output()?)
    }
}

/// What lasts from one case to the next.
#[derive(Default)]
pub struct Session {
    cublas: HashMap<usize, Cublas>,
    /// The last case's client, which keeps the driver started while the next one opens. Each case
    /// has its own, so that its first call compiles.
    client: Option<cubecl::Client>,
}

impl Session {
    pub fn cublas(&mut self, ordinal: usize) -> Result<&Cublas> {
        Ok(match self.cublas.entry(ordinal) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Cublas::start(ordinal)?),
        })
    }

    pub fn measure(&mut self, case: &Case) -> Result<Measured> {
        let client = self.client.insert(cubecl::open(&case.device)?).clone();
        let against_peer = matches!(case.rival, Some(Rival::Peer(_)));
        let by_host = against_peer || case.workload.is_latency() || !client.info().is_gpu();
        let shares_cores = is_native(&case.device)
            || !client.info().is_gpu()
                && matches!(case.rival, Some(Rival::Host(_) | Rival::PyTorch(_)));
        let clock = Clock { client, by_host, shares_cores };
        let alone = |measurement| Measured { measurement, other_tilings: Vec::new() };
        match case.workload {
            Workload::Matmul(product)
            | Workload::Gelu(product)
            | Workload::Grouped(product)
            | Workload::Compile(product) => match product.dtype {
                Dtype::Bf16 => self.product::<bf16, _>(case, product, &clock),
                Dtype::F16 => self.product::<f16, _>(case, product, &clock),
                Dtype::Tf32 => self.product::<tf32, _>(case, product, &clock),
                Dtype::F32 => self.product::<f32, _>(case, product, &clock),
            },
            Workload::Quantized(product, packing) => match product.dtype {
                Dtype::Bf16 => self.quantized::<bf16>(case, product, packing, &clock),
                Dtype::F16 => self.quantized::<f16>(case, product, packing, &clock),
                Dtype::Tf32 | Dtype::F32 => self.quantized::<f32>(case, product, packing, &clock),
            },
            Workload::Stream(stream) => Ok(alone(match stream.dtype {
                Dtype::Bf16 => against_copy::<bf16>(case, stream, &clock)?,
                Dtype::F16 => against_copy::<f16>(case, stream, &clock)?,
                Dtype::Tf32 | Dtype::F32 => against_copy::<f32>(case, stream, &clock)?,
            })),
            Workload::Attention(heads) => Ok(alone(match heads.dtype {
                Dtype::Bf16 => self.attention::<bf16>(case, heads, &clock)?,
                Dtype::F16 => self.attention::<f16>(case, heads, &clock)?,
                Dtype::Tf32 | Dtype::F32 => self.attention::<f32>(case, heads, &clock)?,
            })),
            Workload::Convolution(sizes) => Ok(alone(match sizes.dtype {
                Dtype::Bf16 => self.convolution::<bf16>(case, sizes, &clock)?,
                Dtype::F16 => self.convolution::<f16>(case, sizes, &clock)?,
                Dtype::Tf32 | Dtype::F32 => self.convolution::<f32>(case, sizes, &clock)?,
            })),
            Workload::Checks { .. } => Ok(alone(against_unchecked(case.workload, &clock))),
            Workload::FirstCall(product) => Ok(alone(cold_and_warm(case, product, clock))),
            Workload::Plain(kernel) => {
                let trial = trial::of_plain(kernel);
                let ours = plain::Kernel::new(&clock, kernel, &trial)?;
                Ok(alone(self.against_rival(case, &clock, &trial, ours)))
            }
            workload => {
                let trial = trial::of_kernel(workload);
                let ours = ours::Kernel::new(&clock, workload, UNITS, &trial)?;
                Ok(alone(self.against_rival(case, &clock, &trial, ours)))
            }
        }
    }

    fn attention<E: Real>(
        &mut self,
        case: &Case,
        heads: Heads,
        clock: &Clock,
    ) -> Result<Measurement> {
        let trial = trial::of_attention::<E>(heads);
        Ok(self.against_rival(case, clock, &trial, Attending::new(clock, heads, &trial)?))
    }

    fn convolution<E: Real + MatmulPrecision<Input = E, Output = E>>(
        &mut self,
        case: &Case,
        sizes: Convolution,
        clock: &Clock,
    ) -> Result<Measurement> {
        let trial = trial::of_convolution::<E>(sizes);
        Ok(self.against_rival(case, clock, &trial, Filling::convolution(clock, sizes, &trial)?))
    }

    fn product<P, E>(&mut self, case: &Case, product: Product, clock: &Clock) -> Result<Measured>
    where
        P: MatmulPrecision<Input = E, Output = E>,
        E: Real,
    {
        if case.workload == Workload::Gelu(product) {
            let measurement = against_unfused::<P, E>(product, clock);
            return Ok(Measured { measurement, other_tilings: Vec::new() });
        }
        let ends = (case.workload == Workload::Grouped(product)).then(|| product.uneven_ends());
        let trial = match &ends {
            Some(ends) => trial::of_groups::<E>(product, ends),
            None => trial::of_product(product),
        };
        let tiling = case.tiling.as_deref().map(str::parse).transpose()?;
        let mut ours = ours::Multiplication::<P, E>::new(clock, product, tiling, &trial)?;
        if let Some(ends) = &ends {
            ours = ours.grouped(product, ends)?;
        }
        let plans = ours.plans()?;
        let plan = plans.first().map(ToString::to_string);
        if case.workload == Workload::Compile(product) {
            let measurement = self.against_rival(case, clock, &trial, ours::Compilation(ours));
            return Ok(Measured {
                measurement: Measurement { plan, ..measurement },
                other_tilings: Vec::new(),
            });
        }
        Ok(Measured {
            measurement: Measurement { plan, ..self.against_rival(case, clock, &trial, ours) },
            other_tilings: plans.iter().skip(1).map(|plan| plan.tiling().to_string()).collect(),
        })
    }

    /// It faces the plain product of what its operands stand for: ours, and cuBLAS's if there is one.
    fn quantized<E: Real + MatmulPrecision<Input = E, Output = E>>(
        &mut self,
        case: &Case,
        product: Product,
        packing: Packing,
        clock: &Clock,
    ) -> Result<Measured> {
        let tiling = case.tiling.as_deref().map(str::parse).transpose()?;
        let (ours, trial, plans) = quantized::prepare::<E>(clock, product, packing, tiling)?;
        let ours = ours.in_graphs(clock.calls_in_graph(product));
        let expanded = ours::Multiplication::<E, E>::new(clock, product, None, &trial);
        let mut lanes = vec![Lane::start(Ok(ours), &trial), Lane::start(expanded, &trial)];
        if let Some(Rival::Cublas { ordinal }) = case.rival {
            let graph = clock.calls_in_graph(product);
            let prepared = self.cublas(ordinal).and_then(|one| one.prepare(product, graph, &trial));
            lanes.push(Lane::start(prepared, &trial));
        }
        let (ours, others) = contest(clock, lanes);
        let (mut others, plan) = (others.into_iter(), plans.first().map(ToString::to_string));
        let baselines = [Baseline::Expanded].into_iter().zip(&mut others).collect();
        Ok(Measured {
            measurement: Measurement {
                baselines,
                rival: others.next(),
                plan,
                ..Measurement::of(case.workload, ours)
            },
            other_tilings: plans.iter().skip(1).map(|plan| plan.tiling().to_string()).collect(),
        })
    }

    fn against_rival<E: Real>(
        &mut self,
        case: &Case,
        clock: &Clock,
        trial: &Trial<E>,
        ours: impl Contender<E>,
    ) -> Measurement {
        let even;
        let (mut lanes, mut libraries) = (vec![Lane::start(Ok(ours), trial)], Vec::new());
        match (&case.rival, case.workload) {
            (Some(Rival::Peer(program)), _) => {
                lanes.push(Lane::start(peer::Peer::start(program, case, trial), trial));
            }
            (
                Some(Rival::Cublas { ordinal }),
                Workload::Matmul(product) | Workload::Grouped(product),
            ) => {
                // cuBLAS takes no sizes from the device, so it does as much work in equal groups.
                even = (case.workload == Workload::Grouped(product))
                    .then(|| trial::of_product(product));
                let trial = even.as_ref().unwrap_or(trial);
                let graph = clock.calls_in_graph(product);
                let prepared =
                    self.cublas(*ordinal).and_then(|one| one.prepare(product, graph, trial));
                lanes.push(Lane::start(prepared, trial));
            }
            (Some(Rival::Host(host)), workload) => {
                for (library, process) in host.start(workload, trial) {
                    libraries.push(library);
                    lanes.push(Lane::start(process, trial));
                }
            }
            (Some(Rival::PyTorch(pytorch)), workload) => {
                libraries.push(Library::PyTorch);
                lanes.push(Lane::start(pytorch.start(workload, trial), trial));
            }
            _ => {}
        }
        let (ours, others) = contest(clock, lanes);
        let mut others = others.into_iter();
        let libraries = libraries.into_iter().zip(&mut others).collect();
        Measurement { libraries, rival: others.next(), ..Measurement::of(case.workload, ours) }
    }
}

fn against_copy<E: Real>(case: &Case, stream: Stream, clock: &Clock) -> Result<Measurement> {
    let (trial, copied) = (trial::of_stream::<E>(stream), trial::of_kernel(stream.copy()));
    let peak = || clock.client.memory_usage().peak;
    let (operands, ours) = if stream.operation == Operation::Fft {
        let ours = library::Transform::new(clock, stream.columns, &trial)?;
        (peak(), Lane::start(Ok(ours), &trial)?)
    } else {
        let ours = Filling::stream(clock, stream, &trial)?;
        (peak(), Lane::start(Ok(ours), &trial)?)
    };
    let memory = Some(Memory { operands, workspace: peak() - operands });
    let copy = ours::Kernel::new(clock, stream.copy(), STREAMING_UNITS, &copied);
    let mut lanes = vec![Ok(ours), Lane::start(copy, &copied)];
    // A slow copy of our own would flatter the kernel.
    if let Some(Rival::Host(host)) = &case.rival {
        let started = host.start(stream.copy(), &copied).into_iter();
        lanes.extend(started.map(|(_, process)| Lane::start(process, &copied)));
    }
    let (ours, others) = contest(clock, lanes);
    let baselines = [Baseline::Copy, Baseline::Memcpy].into_iter().zip(others).collect();
    Ok(Measurement { baselines, memory, ..Measurement::of(Workload::Stream(stream), ours) })
}

fn cold_and_warm(case: &Case, product: Product, clock: Clock) -> Measurement {
    let lane = |cache| Lane::of(Box::new(FirstCall { device: &case.device, product, cache }));
    // The second lane's first call fills its cache.
    let lanes = vec![lane(None), Folder::new().and_then(|cache| lane(Some(cache)))];
    // Each process has ended before the next starts.
    let (ours, others) = contest(&Clock { shares_cores: false, ..clock }, lanes);
    let baselines = [Baseline::WarmCache].into_iter().zip(others).collect();
    Measurement { baselines, ..Measurement::of(case.workload, ours) }
}

fn against_unchecked(workload: Workload, clock: &Clock) -> Measurement {
    let trial = trial::of_kernel(workload);
    let lane = |is_checked| {
        let mut kernel = ours::Kernel::new(clock, workload, STREAMING_UNITS, &trial)?;
        kernel.is_checked = is_checked;
        Lane::start(Ok(kernel), &trial)
    };
    let (ours, others) = contest(clock, vec![lane(true), lane(false)]);
    let baselines = [Baseline::Unchecked].into_iter().zip(others).collect();
    Measurement { baselines, ..Measurement::of(workload, ours) }
}

fn against_unfused<P, E>(product: Product, clock: &Clock) -> Measurement
where
    P: MatmulPrecision<Input = E, Output = E>,
    E: Real,
{
    const BASELINES: [Baseline; 2] = [Baseline::Bare, Baseline::TwoLaunches];
    let [bare, gelu] = trial::of_gelu::<E>(product);
    let lane = |baseline| {
        let trial = if baseline == Some(Baseline::Bare) { &bare } else { &gelu };
        Lane::start(Filling::gelu::<P>(clock, product, baseline, trial), trial)
    };
    let lanes = [None].into_iter().chain(BASELINES.map(Some)).map(lane).collect();
    let (ours, others) = contest(clock, lanes);
    let baselines = BASELINES.into_iter().zip(others).collect();
    Measurement { baselines, ..Measurement::of(Workload::Gelu(product), ours) }
}

/// The outcome of the first lane, and those of the rest.
fn contest(clock: &Clock, mut lanes: Vec<Result<Lane<'_>>>) -> (Outcome, Vec<Outcome>) {
    let info = clock.client.info();
    if info.class != DeviceClass::Interpreter {
        // A processor is shared, and so noisier than a GPU.
        let budget = Duration::from_millis(if info.is_gpu() { 400 } else { 4000 });
        take_turns(&mut lanes, budget, clock.shares_cores);
    }
    let mut outcomes: Vec<_> = lanes.into_iter().map(judge).collect();
    (outcomes.remove(0), outcomes)
}

/// An entrant and its times so far.
struct Lane<'a> {
    entrant: Box<dyn Entrant + 'a>,
    first_call: Duration,
    calls_per_sample: u32,
    seconds: Vec<f64>,
}

impl<'a> Lane<'a> {
    fn start<E: Real>(
        contender: Result<impl Contender<E> + 'a>,
        trial: &'a Trial<E>,
    ) -> Result<Self> {
        Self::of(Box::new((contender?, trial)))
    }

    fn of(mut entrant: Box<dyn Entrant + 'a>) -> Result<Self> {
        let start = Instant::now();
        entrant.time(1)?;
        Ok(Self { entrant, first_call: start.elapsed(), calls_per_sample: 1, seconds: vec![] })
    }

    fn sample(&mut self, warming_up: bool, shares_cores: bool) -> Result<()> {
        if shares_cores {
            std::thread::sleep(PAUSE);
            // This call wakes the side's own threads, and brings its operands back into the cache.
            self.entrant.time(1)?;
        }
        let (start, calls) = (Instant::now(), f64::from(self.calls_per_sample));
        let time = self.entrant.time(self.calls_per_sample)?;
        match warming_up {
            // An entrant may spend time that it does not count.
            true => {
                self.calls_per_sample = (calls * SAMPLE.div_duration_f64(time.max(start.elapsed())))
                    .clamp(1.0, 2e3) as u32
            }
            false => self.seconds.push(time.as_secs_f64() / calls),
        }
        Ok(())
    }
}

/// Samples each lane in turn for about `budget`, so that all meet the same clocks and load.
fn take_turns(lanes: &mut [Result<Lane<'_>>], budget: Duration, shares_cores: bool) {
    const WARM_UP: usize = 2;
    let start = Instant::now();
    for round in 0..WARM_UP + MAX_SAMPLES {
        if round >= WARM_UP + MIN_SAMPLES && start.elapsed() > budget {
            break;
        }
        for lane in &mut *lanes {
            let sampled = lane.as_mut().map(|lane| lane.sample(round < WARM_UP, shares_cores));
            if let Ok(Err(error)) = sampled {
                *lane = Err(error);
            }
        }
    }
}

fn judge(lane: Result<Lane<'_>>) -> Outcome {
    let checked = lane.and_then(|mut lane| lane.entrant.check().map(|()| lane));
    match checked {
        Err(error) => Outcome::Failed(format!("{error:#}")),
        Ok(lane) if lane.seconds.is_empty() => Outcome::Right,
        Ok(mut lane) => {
            lane.seconds.sort_by(f64::total_cmp);
            let samples = lane.seconds.len();
            let [low, seconds, high] = [1, 2, 3].map(|quarter| lane.seconds[samples * quarter / 4]);
            let (spread, first_call_seconds) =
                ((high - low) / seconds, lane.first_call.as_secs_f64());
            Outcome::Timed(Timing { seconds, spread, samples, first_call_seconds })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes a millisecond for each call, and gives this output.
    struct Fixed(Vec<f32>);

    impl Contender<f32> for Fixed {
        fn time(&mut self, calls: u32) -> Result<Duration> {
            Ok(Duration::from_millis(calls.into()))
        }

        fn output(&mut self) -> Result<Vec<f32>> {
            Ok(self.0.clone())
        }
    }

    #[test]
    fn only_a_right_result_gets_a_time() {
        let trial = trial::of_kernel(Workload::RoundTrip);
        let mut lanes =
            [trial.inputs[0].clone(), trial.poison()].map(|o| Lane::start(Ok(Fixed(o)), &trial));
        take_turns(&mut lanes, Duration::ZERO, false);
        let [right, unwritten] = lanes.map(judge);
        let timing = right.timing().unwrap();
        assert!((timing.seconds - 1e-3).abs() < 1e-9 && timing.samples == MIN_SAMPLES);
        assert!(unwritten.failure().unwrap().starts_with("wrong result"));
    }
}
