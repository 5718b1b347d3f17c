//! Measures one case: ours and a rival take turns on the same inputs, and both are checked.

mod cublas;
mod gemm;
mod ours;
mod peer;
mod trial;

pub use peer::PEER;

use crate::record::{Outcome, Timing};
use crate::workload::{Dtype, Product, Workload};
use anyhow::Result;
use cubecl::DeviceClass;
use cubecl::matmul::MatmulPrecision;
use cubecl::prelude::{bf16, f16, tf32};
use cublas::Cublas;
use ours::Clock;
use serde::{Deserialize, Serialize};
use std::collections::hash_map::{Entry, HashMap};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use trial::{Real, Trial};

/// A sample repeats its call for about this long, so that starting and waiting count for little.
const SAMPLE: Duration = Duration::from_millis(10);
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
}

#[derive(Serialize, Deserialize)]
pub struct Measured {
    pub plan: Option<String>,
    pub other_tilings: Vec<String>,
    pub ours: Outcome,
    pub rival: Option<Outcome>,
}

/// One implementation of a workload, with its inputs and a poisoned output on the device.
trait Contender<E> {
    /// Makes so many calls, and waits for them.
    fn time(&mut self, calls: u32) -> Result<Duration>;
    fn output(&mut self) -> Result<Vec<E>>;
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
        let clock = Clock { client, by_host };
        match case.workload {
            Workload::Matmul(product) => match product.dtype {
                Dtype::Bf16 => self.product::<bf16, _>(case, product, &clock),
                Dtype::F16 => self.product::<f16, _>(case, product, &clock),
                Dtype::Tf32 => self.product::<tf32, _>(case, product, &clock),
                Dtype::F32 => self.product::<f32, _>(case, product, &clock),
            },
            workload => {
                let trial = trial::of_kernel(workload);
                self.contest(case, &clock, &trial, ours::Kernel::new(&clock, workload, &trial)?)
            }
        }
    }

    fn product<P, E>(&mut self, case: &Case, product: Product, clock: &Clock) -> Result<Measured>
    where
        P: MatmulPrecision<Input = E, Output = E>,
        E: Real,
    {
        let trial = trial::of_product::<E>(product);
        let tiling = case.tiling.as_deref().map(str::parse).transpose()?;
        let ours = ours::Multiplication::<P, E>::new(clock, product, tiling, &trial)?;
        let plans = ours.plans()?;
        Ok(Measured {
            plan: plans.first().map(ToString::to_string),
            other_tilings: plans.iter().skip(1).map(|plan| plan.tiling().to_string()).collect(),
            ..self.contest(case, clock, &trial, ours)?
        })
    }

    fn contest<E: Real>(
        &mut self,
        case: &Case,
        clock: &Clock,
        trial: &Trial<E>,
        ours: impl Contender<E>,
    ) -> Result<Measured> {
        let mut lanes = vec![Lane::start(Ok(ours))];
        match (&case.rival, case.workload) {
            (Some(Rival::Peer(program)), _) => {
                lanes.push(Lane::start(peer::Peer::start(program, case, trial)));
            }
            (Some(Rival::Cublas { ordinal }), Workload::Matmul(product)) => {
                let cublas = self.cublas(*ordinal);
                lanes.push(Lane::start(cublas.and_then(|cublas| cublas.prepare(product, trial))));
            }
            _ => {}
        }
        match clock.client.info().class {
            DeviceClass::Interpreter => {}
            // A processor is shared, and so noisier than a GPU.
            DeviceClass::Software => take_turns(&mut lanes, Duration::from_secs(4)),
            _ => take_turns(&mut lanes, Duration::from_millis(400)),
        }
        let mut outcomes: Vec<_> = lanes.into_iter().map(|lane| judge(lane, trial)).collect();
        let (ours, rival) = (outcomes.remove(0), outcomes.pop());
        Ok(Measured { plan: None, other_tilings: Vec::new(), ours, rival })
    }
}

/// A contender and its times so far.
struct Lane<'a, E> {
    contender: Box<dyn Contender<E> + 'a>,
    first_call: Duration,
    calls_per_sample: u32,
    seconds: Vec<f64>,
}

impl<'a, E> Lane<'a, E> {
    fn start(contender: Result<impl Contender<E> + 'a>) -> Result<Self> {
        let (mut contender, start) = (Box::new(contender?), Instant::now());
        contender.time(1)?;
        Ok(Self { contender, first_call: start.elapsed(), calls_per_sample: 1, seconds: vec![] })
    }

    fn sample(&mut self, warming_up: bool) -> Result<()> {
        let time = self.contender.time(self.calls_per_sample)?;
        let seconds = time.as_secs_f64() / f64::from(self.calls_per_sample);
        match warming_up {
            true => self.calls_per_sample = (SAMPLE.as_secs_f64() / seconds).clamp(1.0, 2e3) as u32,
            false => self.seconds.push(seconds),
        }
        Ok(())
    }
}

/// Samples each lane in turn for about `budget`, so that all meet the same clocks and load.
fn take_turns<E>(lanes: &mut [Result<Lane<'_, E>>], budget: Duration) {
    const WARM_UP: usize = 2;
    let start = Instant::now();
    for round in 0..WARM_UP + MAX_SAMPLES {
        if round >= WARM_UP + MIN_SAMPLES && start.elapsed() > budget {
            break;
        }
        for lane in &mut *lanes {
            if let Ok(Err(error)) = lane.as_mut().map(|lane| lane.sample(round < WARM_UP)) {
                *lane = Err(error);
            }
        }
    }
}

fn judge<E: Real>(lane: Result<Lane<'_, E>>, trial: &Trial<E>) -> Outcome {
    let checked = lane.and_then(|mut lane| trial.check(&lane.contender.output()?).map(|()| lane));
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
            [trial.inputs[0].clone(), trial.poison()].map(|o| Lane::start(Ok(Fixed(o))));
        take_turns(&mut lanes, Duration::ZERO);
        let [right, unwritten] = lanes.map(|lane| judge(lane, &trial));
        let timing = right.timing().unwrap();
        assert!((timing.seconds - 1e-3).abs() < 1e-9 && timing.samples == MIN_SAMPLES);
        assert!(unwritten.failure().unwrap().starts_with("wrong result"));
    }
}
