//! The workloads on the published CubeCL, in the process that `bench/peer` builds.

use super::folder::Folder;
use super::trial::{Real, Trial};
use super::{Case, Contender};
use crate::child::Child;
use crate::devices::backend;
use crate::workload::{Product, Workload};
use anyhow::{Result, bail};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

pub const PEER: &str = "CubeCL 0.11.0 with cubek-matmul 0.3.0";

/// The peer can take a minute to compile one kernel.
const LIMIT: Duration = Duration::from_secs(150);

pub struct Peer {
    process: Child,
    /// Holds the buffers that the two processes exchange.
    folder: Folder,
}

impl Peer {
    pub fn start<E: Real>(program: &Path, case: &Case, trial: &Trial<E>) -> Result<Self> {
        let target = match backend(&case.device) {
            "vulkan" => "spirv",
            "wgpu" => "wgsl",
            other => bail!("the peer is not built for {other}"),
        };
        let (kind, sizes) = match case.workload {
            Workload::Matmul(Product { dtype, batch: 1, size, rhs_col_major: false }) => {
                (dtype.name(), size.to_vec())
            }
            Workload::Matmul(_) => bail!("the peer is driven only for one row-major product"),
            Workload::Copy { .. } => ("copy", vec![trial.output_len(), 1]),
            Workload::Launches { count } => ("copy", vec![trial.output_len(), count]),
            Workload::RoundTrip => ("round-trip", vec![trial.output_len()]),
            Workload::Softmax { rows, columns } => ("softmax", vec![rows, columns]),
            Workload::Queue { count, replayed: false } => {
                ("queue", vec![trial.output_len(), count])
            }
            _ => bail!("the peer is not driven for this"),
        };
        let mut command = Command::new(std::path::absolute(program)?);
        command.arg(target);
        Self::spawn(command, kind, &sizes, trial)
    }

    /// Starts any program that answers as the peer does, with `FOLDER KIND SIZES..` as its last arguments.
    pub fn spawn<E: Real>(
        mut command: Command,
        kind: &str,
        sizes: &[usize],
        trial: &Trial<E>,
    ) -> Result<Self> {
        let folder = Folder::new()?;
        for (index, input) in trial.inputs.iter().enumerate() {
            fs::write(folder.path().join(index.to_string()), bytemuck::cast_slice(input))?;
        }
        fs::write(folder.path().join("output"), bytemuck::cast_slice(&trial.poison()))?;
        // Whatever it caches in its working folder goes when that does.
        command.current_dir(folder.path()).args([".", kind]);
        command.args(sizes.iter().map(usize::to_string));
        let mut process = Child::spawn(command)?;
        process.reply(LIMIT)?;
        Ok(Self { process, folder })
    }
}

impl<E: Real> Contender<E> for Peer {
    fn time(&mut self, calls: u32) -> Result<Duration> {
        let seconds = self.process.ask(&format!("time {calls}"), LIMIT)?.parse()?;
        Ok(Duration::try_from_secs_f64(seconds)?)
    }

    fn output(&mut self) -> Result<Vec<E>> {
        self.process.ask("save", LIMIT)?;
        Ok(bytemuck::pod_collect_to_vec(&fs::read(self.folder.path().join("output"))?))
    }
}
