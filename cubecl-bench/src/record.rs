//! The results of a run, as they are stored in JSON.

use crate::devices::Device;
use crate::workload::Workload;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// Changes whenever an older record would be misread.
pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub kind: Kind,
    /// The host's processor and its cores, which are what a software device runs on.
    pub host: String,
    /// What was missing.
    pub notes: Vec<String>,
    pub devices: Vec<DeviceRecord>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Standard,
    Peer,
    Sweep,
}

#[derive(Serialize, Deserialize)]
pub struct DeviceRecord {
    pub device: Device,
    /// What ran interleaved with ours, with its version.
    pub rival: Option<String>,
    /// The same for other libraries.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub libraries: BTreeMap<Library, String>,
    pub suite: Option<SuiteResult>,
    pub measurements: Vec<Measurement>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SuiteResult {
    pub passed: usize,
    /// The end of each failed test's output, by its name.
    pub failed: BTreeMap<String, String>,
    /// The tests for which no time was left.
    pub not_run: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Measurement {
    pub workload: Workload,
    /// The tiling that a sweep forced.
    pub forced: Option<String>,
    /// The matmul's plan, as it prints.
    pub plan: Option<String>,
    pub ours: Outcome,
    pub rival: Option<Outcome>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub libraries: BTreeMap<Library, Outcome>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub baselines: BTreeMap<Baseline, Outcome>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
}

/// A rival that has only some of the workloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Library {
    OpenBlas,
    Faer,
    Rayon,
    PyTorch,
}

impl Library {
    /// Those of `bench/host`.
    pub const HOST: [Self; 3] = [Self::OpenBlas, Self::Faer, Self::Rayon];

    pub fn name(self) -> &'static str {
        ["OpenBLAS", "faer", "rayon", "PyTorch"][self as usize]
    }
}

/// Other work, which takes turns with a case to give it a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Baseline {
    Copy,
    /// The product alone.
    Bare,
    /// The product, and then a kernel that does the rest in place.
    TwoLaunches,
    Unchecked,
    /// The C library's copy, on as many threads.
    Memcpy,
    /// A first call that finds its kernels on disk.
    WarmCache,
    /// Our plain product of what quantised operands stand for.
    Expanded,
}

/// Bytes of the device's buffers, as the client counts them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Memory {
    pub operands: u64,
    /// The most that a call adds to those.
    pub workspace: u64,
}

/// Only a result that passed its check has a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Timed(Timing),
    /// The result was right, on a device whose times mean nothing.
    Right,
    Failed(String),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timing {
    /// The median time of one call.
    pub seconds: f64,
    /// The gap between the quartiles, as a share of the median.
    pub spread: f64,
    pub samples: usize,
    /// By the host's clock, with compiling.
    pub first_call_seconds: f64,
}

impl Outcome {
    pub fn timing(&self) -> Option<Timing> {
        if let Self::Timed(timing) = self { Some(*timing) } else { None }
    }

    pub fn failure(&self) -> Option<&str> {
        if let Self::Failed(reason) = self { Some(reason) } else { None }
    }
}

impl Measurement {
    pub fn of(workload: Workload, ours: Outcome) -> Self {
        let (libraries, baselines) = Default::default();
        let (forced, plan) = (None, None);
        Self { workload, forced, plan, ours, rival: None, libraries, baselines, memory: None }
    }

    /// Whether ours and its baselines ran and were right.
    pub fn is_clean(&self) -> bool {
        self.baselines.values().chain([&self.ours]).all(|outcome| outcome.failure().is_none())
    }

    /// How many times faster than the rival ours is.
    pub fn speedup(&self) -> Option<f64> {
        Some(self.rival.as_ref()?.timing()?.seconds / self.ours.timing()?.seconds)
    }

    pub fn speedup_over(&self, library: Library) -> Option<f64> {
        Some(self.libraries.get(&library)?.timing()?.seconds / self.ours.timing()?.seconds)
    }
}

impl DeviceRecord {
    pub fn of(device: Device) -> Self {
        Self { device, rival: None, libraries: BTreeMap::new(), suite: None, measurements: vec![] }
    }

    /// Whether everything of ours ran and was right.
    pub fn is_clean(&self) -> bool {
        self.suite.as_ref().is_none_or(|suite| suite.failed.is_empty() && suite.not_run == 0)
            && self.measurements.iter().all(Measurement::is_clean)
    }
}

impl Record {
    pub fn load(path: &Path) -> Result<Self> {
        let read = || {
            let json: serde_json::Value = serde_json::from_slice(&fs::read(path)?)?;
            ensure!(json["format"] == FORMAT, "its format is {}, not {FORMAT}", json["format"]);
            Ok(serde_json::from_value(json)?)
        };
        read().with_context(|| format!("cannot read the record {}", path.display()))
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let json = serde_json::to_string_pretty(self)? + "\n";
        fs::write(path, json).with_context(|| format!("cannot write {}", path.display()))
    }
}
