//! The libraries for the host's processor, each in a process that `bench/host` builds.

use super::peer::Peer;
use super::trial::{Real, Trial};
use crate::child::Child;
use crate::record::Library;
use crate::workload::{Dtype, Plain, Product, Workload};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

#[derive(Clone, Serialize, Deserialize)]
pub struct Host {
    pub program: PathBuf,
    pub threads: u32,
    /// Those that load.
    pub libraries: Vec<Library>,
}

impl Host {
    /// The library's name and version, or why it does not load.
    pub fn describe(&self, library: Library, limit: Duration) -> Result<String> {
        let reply = Child::spawn(self.command(library)?)?.reply(limit)?;
        match reply.strip_prefix("missing ") {
            Some(reason) => bail!("{reason}"),
            None => Ok(reply),
        }
    }

    /// Starts each library that has this workload.
    pub fn start<E: Real>(
        &self,
        workload: Workload,
        trial: &Trial<E>,
    ) -> Vec<(Library, Result<Peer>)> {
        let (kind, sizes) = match workload {
            Workload::Matmul(Product { dtype: Dtype::F32, batch: 1, size, rhs_col_major }) => {
                (if rhs_col_major { "f32:col" } else { "f32" }, size.to_vec())
            }
            Workload::Copy { .. } => ("copy", vec![trial.output_len()]),
            Workload::Plain(Plain::Axpy { len }) => ("axpy", vec![len]),
            Workload::Plain(Plain::Mandelbrot { width, height }) => {
                ("mandelbrot", vec![width, height])
            }
            Workload::Plain(Plain::Stencil { width, height }) => ("stencil", vec![width, height]),
            _ => return Vec::new(),
        };
        let is_product = matches!(workload, Workload::Matmul(_));
        let able = self.libraries.iter().filter(|&&one| (one != Library::Rayon) == is_product);
        let start = |library| Peer::spawn(self.command(library)?, kind, &sizes, trial);
        able.map(|&library| (library, start(library))).collect()
    }

    fn command(&self, library: Library) -> Result<Command> {
        let mut command = Command::new(std::path::absolute(&self.program)?);
        command.args([library.name().to_lowercase(), self.threads.to_string()]);
        Ok(command)
    }
}
