//! A process for each chip, since a kernel shim takes over the process that loads it.

use crate::Options;
use crate::case::Case;
use crate::chip::{Chip, Compiler};
use crate::measure::Bench;
use crate::table::Row;
use anyhow::{Context, Result, ensure};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

/// Measures in this process, and prints each row with its seconds.
pub fn serve(chip: &'static Chip, options: &Options) -> Result<()> {
    let bench = Bench::new(chip)?;
    for case in options.cases(chip)? {
        let tilings = if options.plans { bench.tilings(&case)? } else { Vec::new() };
        let forced = tilings.into_iter().map(|tiling| case.clone().with(tiling));
        let cases: Vec<Case> = forced.collect();
        for case in if cases.is_empty() { vec![case] } else { cases } {
            let keep = options.dumps.join(chip.name).join(case.to_string().replace(':', "-"));
            let row = bench.measure(&case, &keep).with_context(|| format!("{case}"))?;
            println!("{row} {:>7.1}", row.seconds);
        }
    }
    // Dropping the device would wait for work that a shim never finishes.
    std::process::exit(0)
}

/// Has a new process [`serve`], and shows each row as it comes.
pub fn measure(chip: &Chip, options: &Options) -> Result<Vec<Row>> {
    let mut command = command(chip, options)?;
    command.args(std::env::args_os().skip(1)).args(["--worker", chip.name]);
    command.env("CUBECL_DUMP", options.dumps.join(chip.name).join("latest"));
    command.env("CUBECL_CACHE_DIR", "off").env_remove("CUBECL_DISABLE");
    // Shims complain of each request that they do not know.
    let complaints = tempfile::NamedTempFile::new()?;
    let mut child = command.stdout(Stdio::piped()).stderr(complaints.reopen()?).spawn()?;
    let lines = BufReader::new(child.stdout.take().context("it has no output")?).lines();
    let rows = lines.map(|line| line.inspect(|line| println!("{line}"))?.parse()).collect();
    let status = child.wait()?;
    let complaints = std::fs::read_to_string(&complaints)?;
    let reason = complaints.rsplit_once("error: ").map(|(_, reason)| reason.trim_end().into());
    ensure!(
        status.success(),
        "{}: {}",
        chip.name,
        reason.unwrap_or(format!("{status}\n{complaints}"))
    );
    rows
}

fn command(chip: &Chip, options: &Options) -> Result<Command> {
    let (driver, shim, variable) = match chip.compiler {
        Compiler::Nvrtc(_) => return Ok(Command::new(std::env::current_exe()?)),
        Compiler::Radv(id) => ("radeon", Some("amdgpu"), Some(("AMDGPU_GPU_ID", id))),
        Compiler::Anv(id) => ("intel", None, Some(("CUBECL_I915_DEVICE", id))),
        Compiler::Turnip(id) => ("freedreno", Some("freedreno"), Some(("FD_GPU_ID", id))),
        Compiler::Honeykrisp => ("asahi", Some("asahi"), None),
    };
    let (root, ours): (&Path, &Path) = options
        .mesa
        .as_deref()
        .zip(options.i915_shim.as_deref())
        .context("Mesa is not installed")?;
    let libraries = root.join("usr/lib/x86_64-linux-gnu");
    let shim =
        shim.map_or(ours.into(), |name| libraries.join(format!("lib{name}_noop_drm_shim.so")));
    // The drivers need a newer C library than the system may have, and so its loader.
    let mut command = Command::new(libraries.join("ld-linux-x86-64.so.2"));
    command.arg("--library-path").arg(&libraries).arg("--preload").arg(shim);
    command.arg(std::env::current_exe()?).envs(variable).env("MESA_SHADER_CACHE_DISABLE", "true");
    command.env("VK_DRIVER_FILES", root.join(format!("usr/share/vulkan/icd.d/{driver}_icd.json")));
    Ok(command)
}
