//! Turns CUDA C++ into a chip's code, by NVRTC or from the disk cache.

use crate::arch::Arch;
use crate::driver::{self, Version};
use crate::library::remedy;
use crate::nvrtc::{Compiled, Nvrtc};
use cubecl_ir::Kernel;
use cubecl_runtime::Error;
use cubecl_runtime::backend::{CacheEntry, dump, is_dumping};
use std::ffi::CString;

/// From this version NVRTC has a cache, which is turned off. It drops ptxas's report, and goes
/// through a private interface of the driver, crashing under a stand-in that lacks it.
const FIRST_CACHING_NVRTC: Version = Version { major: 12, minor: 9 };

/// Floats follow IEEE. Some warnings are off, since the IR may ignore a result, such as a lane of
/// a load, or compare an unsigned number with zero.
pub(crate) const OPTIONS: [&str; 6] = [
    "--std=c++17",
    "--fmad=false",
    "--ftz=false",
    "--prec-div=true",
    "--prec-sqrt=true",
    "--diag-suppress=177,186,550",
];

pub(crate) struct Toolchain {
    pub nvrtc: &'static Nvrtc,
    chip: Arch,
    /// The chip's own architecture, or the newest before it that NVRTC knows.
    pub arch: Arch,
}

impl Toolchain {
    pub(crate) fn new(chip: Arch) -> Result<Self, Error> {
        let nvrtc = Nvrtc::get()?;
        // Code for sm_90a runs on nothing newer, so a chip that NVRTC predates gets sm_89's.
        let runs = |&arch: &Arch| arch == chip || (arch < chip && arch != Arch::HOPPER);
        let known = nvrtc.archs.iter().copied().filter(|&arch| arch >= Arch::TURING);
        let arch = known.filter(runs).max().ok_or_else(|| {
            let remedy = remedy("nvrtc", driver::version().map_or(u32::MAX, |driver| driver.major));
            Error::NoDevice(format!("NVRTC {} cannot compile for {chip}. {remedy}", nvrtc.version))
        })?;
        Ok(Self { nvrtc, chip, arch })
    }

    /// Makes PTX, and a cubin if NVRTC knows the chip.
    pub(crate) fn build(&self, kernel: &Kernel, source: &str) -> Result<Compiled, Error> {
        dump(kernel, "cu", || source)?;
        let target = match self.arch == self.chip {
            true => format!("--gpu-architecture={}", self.arch),
            false => format!("--gpu-architecture=compute_{}", self.arch.0),
        };
        let report = is_dumping().then_some("--ptxas-options=-v");
        let afresh = (self.nvrtc.version >= FIRST_CACHING_NVRTC).then_some("--no-cache");
        let options: Vec<_> =
            OPTIONS.into_iter().chain([&*target]).chain(report).chain(afresh).collect();
        let compiled = self.compile(source, &options);
        dump(kernel, "log", || compiled.as_ref().map_or_else(|log| log, |compiled| &compiled.log))?;
        let compiled = compiled.map_err(|reason| Error::compile(&kernel.name, reason))?;
        dump(kernel, "ptx", || compiled.ptx.as_bytes())?;
        if !compiled.cubin.is_empty() {
            dump(kernel, "cubin", || &compiled.cubin)?;
        }
        Ok(compiled)
    }

    fn compile(&self, source: &str, options: &[&str]) -> Result<Compiled, String> {
        // The file's own name has the patch level, which NVRTC does not report.
        let Nvrtc { version, path, .. } = self.nvrtc;
        let nvrtc =
            format!("NVRTC {version} {}", path.canonicalize().unwrap_or_default().display());
        let key = [&nvrtc, &options.join(" "), source];
        let entry = CacheEntry::new(&key.map(str::as_bytes));
        if let Some(compiled) = entry.as_ref().and_then(|entry| unpack(&entry.read()?)) {
            return Ok(compiled);
        }
        let compiled =
            tracing::debug_span!("nvrtc").in_scope(|| self.nvrtc.compile(source, options))?;
        if let Some(entry) = entry {
            entry.write(
                &[compiled.ptx.as_bytes(), compiled.log.as_bytes(), &compiled.cubin].join(&0),
            );
        }
        Ok(compiled)
    }
}

fn unpack(payload: &[u8]) -> Option<Compiled> {
    let mut parts = payload.splitn(3, |&byte| byte == 0).map(<[u8]>::to_vec);
    let (ptx, log) = (CString::new(parts.next()?).ok()?, String::from_utf8(parts.next()?).ok()?);
    Some(Compiled { ptx, log, cubin: parts.next()? })
}
