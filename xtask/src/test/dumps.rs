//! Checks the code that a row left in its `CUBECL_DUMP` folder.

use super::log::Log;
use crate::process::Environment;
use crate::workspace::{entries, files};
use anyhow::{Context, Result, ensure};
use std::collections::HashSet;
use std::fs;
use std::path::Path;

/// Checks that NVRTC made a cubin for `chip` of every kernel, though the simulator ran its PTX.
pub fn cubins(folder: &Path, chip: &str) -> Result<String> {
    let target = if chip == "sm_90" { "sm_90a" } else { chip };
    let kernels = files(folder, "ptx");
    ensure!(!kernels.is_empty(), "no CUDA kernel was dumped");
    for ptx in &kernels {
        let text = fs::read_to_string(ptx)?;
        let targeted = text.lines().any(|line| line.strip_prefix(".target ") == Some(target));
        ensure!(targeted, "{} is not for {target}", ptx.display());
        ensure!(ptx.with_extension("cubin").exists(), "{} has no cubin", ptx.display());
    }
    Ok(format!("{} cubins for {target}", kernels.len()))
}

/// Validates each distinct module in the folders under `dumps`.
pub fn spirv(dumps: &Path, programs: &Environment, log: &mut Log) -> Result<String> {
    let mut seen = HashSet::new();
    for module in entries(dumps).iter().flat_map(|folder| files(folder, "spv")) {
        let bytes = fs::read(&module)?;
        // This is the header's minor version, and SPIR-V 1.6 came with Vulkan 1.3.
        let environment = if bytes.get(5) == Some(&6) { "vulkan1.3" } else { "vulkan1.2" };
        if seen.insert(bytes) {
            let mut validate = programs.command("spirv-val");
            validate.args(["--target-env", environment]).arg(&module);
            log.run(validate).with_context(|| module.display().to_string())?;
        }
    }
    ensure!(!seen.is_empty(), "no SPIR-V module was dumped; run a Vulkan row too");
    Ok(format!("{} modules", seen.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_counts_only_with_a_cubin_for_the_chip() {
        let folder = std::env::temp_dir().join(format!("xtask-dump-{}", std::process::id()));
        fs::create_dir_all(&folder).unwrap();
        let refusal = |chip| cubins(&folder, chip).unwrap_err().to_string();
        assert_eq!(refusal("sm_90"), "no CUDA kernel was dumped");
        fs::write(folder.join("a.ptx"), ".version 9.0\n.target sm_90a\n").unwrap();
        assert!(refusal("sm_90").ends_with("a.ptx has no cubin"));
        fs::write(folder.join("a.cubin"), "ELF").unwrap();
        assert!(refusal("sm_80").ends_with("a.ptx is not for sm_80"));
        assert_eq!(cubins(&folder, "sm_90").unwrap(), "1 cubins for sm_90a");
        fs::remove_dir_all(folder).unwrap();
    }
}
