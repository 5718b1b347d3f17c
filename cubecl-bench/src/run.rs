//! Supervises a run: picks devices and cases, keeps to the time limits, and writes the record.

use crate::devices::{Device, Survey, backend, cores, is_native};
use crate::measure::{Case, Host, PEER, PyTorch, Rival};
use crate::record::{DeviceRecord, FORMAT, Kind, Library, Measurement, Outcome, Record};
use crate::worker::Worker;
use crate::workload::{self, Workload};
use crate::{report, suite};
use anyhow::{Context, Result, anyhow, ensure};
use cubecl::matmul::Tiling;
use std::path::PathBuf;
use std::time::{Duration, Instant};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Options {
    /// Runs only this part
    #[arg(long)]
    only: Option<Part>,
    /// A device, such as cuda or vulkan:1 [default: each backend's best; only GPUs if there is one]
    #[arg(long = "device", value_name = "DEVICE")]
    devices: Vec<String>,
    /// A benchmark, such as bf16:4096x4096x4096, f16:64x512x512x512:col (a batch, with a
    /// column-major right operand), gelu:bf16:4096x4096x4096, softmax:f32:8192x4096,
    /// attention:bf16:32x4096x4096x128, stencil:4096x4096, copy:256, launches:10000
    /// or round-trip [default: the device's]
    #[arg(long = "case", value_name = "CASE")]
    cases: Vec<Workload>,
    /// Runs no suite, and times every plan that the library weighs for each matmul
    #[arg(long, conflicts_with = "only")]
    sweep: bool,
    /// One more tiling to time for each matmul, as a plan prints it
    #[arg(long = "tiling", value_name = "TILING")]
    tilings: Vec<Tiling>,
    /// The time limit of each test and benchmark
    #[arg(long, value_name = "SECONDS", default_value_t = 45)]
    limit: u32,
    /// The time limit of the whole run
    #[arg(long, value_name = "SECONDS", default_value_t = 465)]
    budget: u32,
    /// Where the record goes. It is rewritten after every case
    #[arg(long, value_name = "FILE", default_value = "results.json")]
    out: PathBuf,
    /// The test suite's executable
    #[arg(long, value_name = "FILE")]
    suite: Option<PathBuf>,
    /// The executable of bench/peer, to compare with in place of cuBLAS
    #[arg(long, value_name = "FILE")]
    peer: Option<PathBuf>,
    /// The executable of bench/host, to compare with OpenBLAS, faer and rayon. It makes native the
    /// default device
    #[arg(long, value_name = "FILE", conflicts_with = "peer")]
    host: Option<PathBuf>,
    /// The Python that has PyTorch, to compare attention and convolution with
    #[arg(long, value_name = "FILE", default_value = "python3")]
    python: PathBuf,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Suite,
    Bench,
}

/// The share of the budget that the suite may take, when benchmarks follow it.
const SUITE_SHARE: f64 = 0.4;

/// The time that one device's benchmarks leave for each later device, if there is that much.
const RESERVE: Duration = Duration::from_secs(30);

struct Run<'a> {
    options: &'a Options,
    worker: Worker,
    record: Record,
    limit: Duration,
    /// When the current part must end.
    deadline: Instant,
}

/// Returns whether everything of ours ran and was right.
pub fn run(options: &Options) -> Result<bool> {
    if let Some(program) = &options.host {
        ensure!(program.is_file(), "there is no program {}", program.display());
    }
    let limit = Duration::from_secs(options.limit.into());
    let deadline = Instant::now() + Duration::from_secs(options.budget.into());
    let mut worker = Worker::default();
    let survey = worker.survey(limit).context("cannot list the devices")?;
    // The suite should find no context of the worker's on the device.
    worker.retire();
    let wanted = |(backend, _): &(&String, _)| options.peer.is_none() || *backend != "cuda";
    let takes_all = options.devices.is_empty() && options.host.is_none();
    let missing = survey.missing.iter().filter(wanted).filter(|_| takes_all);
    let record = Record {
        format: FORMAT,
        kind: match (options.sweep || !options.tilings.is_empty(), &options.peer) {
            (true, _) => Kind::Sweep,
            (_, Some(_)) => Kind::Peer,
            _ => Kind::Standard,
        },
        host: host(),
        notes: missing.map(|(backend, reason)| format!("No {backend}: {reason}.")).collect(),
        devices: choose(&survey, options)?.into_iter().map(DeviceRecord::of).collect(),
    };
    record.save(&options.out)?;
    let mut run = Run { options, worker, record, limit, deadline };
    if options.only != Some(Part::Bench) && !options.sweep {
        run.suites()?;
    }
    if options.only != Some(Part::Suite) {
        for (index, later) in (0..run.record.devices.len() as u32).rev().enumerate() {
            let left = deadline.saturating_duration_since(Instant::now());
            run.deadline = deadline - RESERVE.min(left / (later + 1)) * later;
            run.benchmarks(index, &survey)?;
        }
    }
    println!("\n{}The record is in {}", report::summary(&run.record), options.out.display());
    Ok(run.record.devices.iter().all(DeviceRecord::is_clean))
}

fn choose(survey: &Survey, options: &Options) -> Result<Vec<Device>> {
    let find = |name: &str| {
        let found = survey.devices.iter().find(|d| d.id == name || backend(&d.id) == name);
        found.cloned().with_context(|| match survey.missing.get(backend(name)) {
            Some(reason) => format!("`{name}` did not open: {reason}"),
            None => format!("there is no device `{name}`"),
        })
    };
    if !options.devices.is_empty() {
        return options.devices.iter().map(|name| find(name)).collect();
    } else if options.host.is_some() {
        return Ok(vec![find("native")?]);
    }
    let backends = &["cuda", "vulkan", "wgpu"][usize::from(options.peer.is_some())..];
    let mut devices: Vec<_> = backends.iter().flat_map(|backend| find(backend)).collect();
    if devices.iter().any(|device| device.is_gpu) {
        devices.retain(|device| device.is_gpu);
    }
    let reasons: String = survey.missing.iter().map(|(b, why)| format!("\n{b}: {why}")).collect();
    ensure!(!devices.is_empty(), "no driver was found{reasons}");
    Ok(devices)
}

fn host() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    format!("{}, {} cores", model.map_or(std::env::consts::ARCH, |(_, model)| model), cores())
}

/// That of the same card.
fn cuda_ordinal(device: &Device, survey: &Survey) -> Option<usize> {
    let same_card = survey.devices.iter().filter(|other| other.name == device.name);
    let mut ids = [device].into_iter().chain(same_card).map(|device| &device.id);
    ids.find_map(|id| id.strip_prefix("cuda:")?.parse().ok())
}

impl Run<'_> {
    fn left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    fn suites(&mut self) -> Result<()> {
        let alone = self.options.only == Some(Part::Suite);
        let Some(program) = &self.options.suite else {
            ensure!(!alone, "`--only suite` needs `--suite FILE`");
            return Ok(());
        };
        let tests = suite::list(program, self.limit)?;
        // The last test to start may take its whole limit.
        let time = if alone {
            self.left().saturating_sub(self.limit)
        } else {
            self.left().mul_f64(SUITE_SHARE)
        };
        let (end, count) = (Instant::now() + time, self.record.devices.len());
        for index in 0..count {
            let share = end.saturating_duration_since(Instant::now()) / (count - index) as u32;
            let (limit, until) = (self.limit.min(self.left()), Instant::now() + share);
            let entry = &mut self.record.devices[index];
            println!("{} runs {} tests", entry.device.id, tests.len());
            entry.suite = Some(suite::run(program, &tests, &entry.device.id, limit, until));
            self.record.save(&self.options.out)?;
        }
        Ok(())
    }

    fn benchmarks(&mut self, index: usize, survey: &Survey) -> Result<()> {
        let (options, device) = (self.options, self.record.devices[index].device.clone());
        let (name, rival) = self.rival(&device, survey).unzip();
        self.record.devices[index].rival = name;
        let rival = rival.or_else(|| self.libraries(index).map(Rival::Host));
        let workloads = match (options.cases.is_empty(), options.sweep) {
            (false, _) => options.cases.clone(),
            (true, true) => workload::swept(&device)?,
            (true, false) => workload::standard(&device, options.peer.is_some())?,
        };
        let wants_pytorch = options.peer.is_none() && workloads.iter().copied().any(PyTorch::has);
        let pytorch = wants_pytorch.then(|| self.pytorch(index, survey)).flatten();
        for workload in workloads {
            let pytorch = pytorch.clone().filter(|_| PyTorch::has(workload));
            let rival = pytorch.map(Rival::PyTorch).or_else(|| rival.clone());
            let case = Case { device: device.id.clone(), workload, tiling: None, rival };
            let mut tilings = self.measure(index, case.clone())?;
            tilings.retain(|_| options.sweep);
            if matches!(
                workload,
                Workload::Matmul(_) | Workload::Grouped(_) | Workload::Quantized(..)
            ) {
                tilings.extend(options.tilings.iter().map(Tiling::to_string));
            }
            for tiling in tilings {
                self.measure(index, Case { tiling: Some(tiling), ..case.clone() })?;
            }
        }
        Ok(())
    }

    /// The peer if there is one, or else cuBLAS on the same card, with its name.
    fn rival(&mut self, device: &Device, survey: &Survey) -> Option<(String, Rival)> {
        if let Some(program) = &self.options.peer {
            return Some((PEER.into(), Rival::Peer(program.clone())));
        }
        let ordinal = cuda_ordinal(device, survey)?;
        match self.worker.start_cublas(ordinal, self.limit.min(self.left())) {
            Ok(name) => Some((name, Rival::Cublas { ordinal })),
            Err(error) => {
                self.record.notes.push(format!("{} ran without cuBLAS: {error:#}.", device.id));
                None
            }
        }
    }

    /// The libraries for the host's processor, if they were asked for and the device runs there too.
    fn libraries(&mut self, index: usize) -> Option<Host> {
        let Record { devices, notes, .. } = &mut self.record;
        let DeviceRecord { device, libraries, .. } = &mut devices[index];
        let program = self.options.host.clone().filter(|_| !device.is_gpu)?;
        let host =
            Host { program, threads: device.threads.unwrap_or(cores() as u32), libraries: vec![] };
        for library in Library::HOST {
            match host.describe(library, self.limit) {
                Ok(name) => drop(libraries.insert(library, name)),
                Err(why) => {
                    notes.push(format!("{} ran without {}: {why:#}.", device.id, library.name()))
                }
            }
        }
        Some(Host { libraries: libraries.keys().copied().collect(), ..host })
    }

    /// PyTorch on the same card or processor, if it starts there.
    fn pytorch(&mut self, index: usize, survey: &Survey) -> Option<PyTorch> {
        let limit = self.limit.min(self.left());
        let Record { devices, notes, .. } = &mut self.record;
        let DeviceRecord { device, libraries, .. } = &mut devices[index];
        let name = match device.is_gpu {
            true => format!("cuda:{}", cuda_ordinal(device, survey)?),
            false if is_native(&device.id) => "cpu".into(),
            false => return None,
        };
        let threads = device.threads.unwrap_or(cores() as u32);
        let pytorch = PyTorch { python: self.options.python.clone(), device: name, threads };
        match pytorch.describe(limit) {
            Ok(name) => libraries.insert(Library::PyTorch, name),
            Err(why) => {
                let why = format!("{why:#}");
                let cause = why.lines().last().unwrap_or_default();
                notes.push(format!("{} ran without PyTorch: {cause}.", device.id));
                return None;
            }
        };
        Some(pytorch)
    }

    /// Records one case, and returns the other tilings that the library weighed.
    fn measure(&mut self, index: usize, case: Case) -> Result<Vec<String>> {
        let (workload, forced) = (case.workload, case.tiling.clone());
        let measured = match self.limit.min(self.left()) {
            Duration::ZERO => Err(anyhow!("not run, since the budget was spent")),
            limit => self.worker.measure(case, limit),
        };
        // The peer starts afresh for each case, so first calls compare only if ours does too.
        if self.options.peer.is_some() {
            self.worker.retire();
        }
        let (measurement, others) = match measured {
            Ok(measured) => (measured.measurement, measured.other_tilings),
            Err(error) => {
                (Measurement::of(workload, Outcome::Failed(format!("{error:#}"))), vec![])
            }
        };
        let (entry, measurement) =
            (&mut self.record.devices[index], Measurement { forced, ..measurement });
        println!("{} {}", entry.device.id, report::line(&measurement));
        entry.measurements.push(measurement);
        self.record.save(&self.options.out).map(|()| others)
    }
}
