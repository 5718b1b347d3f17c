//! Builds the folder that tests and measures a GPU on a machine with no Rust or network.

use crate::process;
use crate::workspace::Workspace;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

const MAX_BYTES: u64 = 40 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// Where the bundle goes [default: xtask/gpu-bundle in the target folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn build(workspace: &Workspace, options: &Options) -> Result<ExitCode> {
    let native = cfg!(all(target_os = "linux", target_arch = "x86_64"));
    ensure!(native, "the bundle is for x86-64 Linux, and is built there");
    let built =
        workspace.build(&["--profile=bench", "--bin", "cubecl-bench", "--test", "suite"])?;
    let folder = options.out.clone().unwrap_or_else(|| workspace.scratch.join("gpu-bundle"));
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let mut bytes = fs::copy(workspace.root.join("ci/bundle.sh"), folder.join("run"))?;
    for program in ["cubecl-bench", "suite"] {
        let copy = folder.join(program);
        process::stdout(Command::new("strip").arg("-o").arg(&copy).arg(built.get(program)?))?;
        process::stdout(Command::new("gzip").args(["--force", "--best"]).arg(&copy))?;
        bytes += fs::metadata(copy.with_extension("gz"))?.len();
    }
    let mebibytes = bytes as f64 / f64::from(1 << 20);
    ensure!(bytes < MAX_BYTES, "the bundle is {mebibytes:.1} MiB, over {}", MAX_BYTES >> 20);
    println!("{} is {mebibytes:.1} MiB. Copy it anywhere, and start its `run`.", folder.display());
    Ok(ExitCode::SUCCESS)
}
