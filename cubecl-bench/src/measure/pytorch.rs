//! Attention and convolution on PyTorch, in a Python process.

use super::peer::Peer;
use super::trial::{Real, Trial};
use crate::child::Child;
use crate::workload::{Convolution, Heads, Workload};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

#[derive(Clone, Serialize, Deserialize)]
pub struct PyTorch {
    pub python: PathBuf,
    /// As PyTorch names it.
    pub device: String,
    pub threads: u32,
}

impl PyTorch {
    pub fn has(workload: Workload) -> bool {
        matches!(workload, Workload::Attention(_) | Workload::Convolution(_))
    }

    /// Its name and version, if it starts on the device.
    pub fn describe(&self, limit: Duration) -> Result<String> {
        Child::spawn(self.command()?)?.reply(limit)
    }

    pub fn start<E: Real>(&self, workload: Workload, trial: &Trial<E>) -> Result<Peer> {
        let (kind, dtype, sizes) = match workload {
            Workload::Attention(heads @ Heads { dtype, count, queries, keys, depth, .. }) => {
                let sizes = vec![count, heads.key_heads(), queries, keys, depth, heads.window()];
                ("attention", dtype, sizes)
            }
            Workload::Convolution(Convolution { dtype, images, side, channels, filters }) => {
                ("conv", dtype, vec![images, side, channels, filters])
            }
            _ => bail!("PyTorch is not driven for this"),
        };
        Peer::spawn(self.command()?, &format!("{kind}:{}", dtype.name()), &sizes, trial)
    }

    fn command(&self) -> Result<Command> {
        // A bare name is looked for on the `PATH`, and any other must outlast a change of folder.
        let is_name = self.python.components().count() == 1;
        let python = if is_name { self.python.clone() } else { std::path::absolute(&self.python)? };
        let mut command = Command::new(python);
        command.args(["-u", "-c", include_str!("pytorch.py"), &self.device]);
        // LLVM's and Intel's OpenMP would spin for 200 ms, through all of our turn.
        command.arg(self.threads.to_string()).env("KMP_BLOCKTIME", "1");
        Ok(command)
    }
}
