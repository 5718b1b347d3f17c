//! CUDA C++ and PTX, for a program that runs them itself.

use crate::arch::Arch;
use crate::codegen::{self, Source};
use crate::toolchain::{OPTIONS, Toolchain};
use cubecl_ir::Kernel;
use cubecl_runtime::{Client, DeviceKind, Error, Export, backend};

/// CUDA C++ for each launch that `work` gives its client, for a compute capability such as 86.
/// Nothing runs, and no device or library is needed. The first line has the compiler's options.
pub fn export(
    compute_capability: u32,
    work: impl FnOnce(&Client) -> Result<(), Error>,
) -> Result<Vec<Export>, Error> {
    let arch = supported(compute_capability)?;
    let options = format!("// --gpu-architecture={arch} {}\n", OPTIONS.join(" "));
    export_as(arch, move |_, text| Ok([&options, text].concat().into()), work)
}

/// As [`export`], but compiled to PTX. It needs NVRTC, and no device or driver.
pub fn export_ptx(
    compute_capability: u32,
    work: impl FnOnce(&Client) -> Result<(), Error>,
) -> Result<Vec<Export>, Error> {
    let toolchain = Toolchain::new(supported(compute_capability)?)?;
    export_as(
        toolchain.arch,
        move |kernel, text| Ok(toolchain.build(kernel, text)?.ptx.into()),
        work,
    )
}

fn supported(compute_capability: u32) -> Result<Arch, Error> {
    Some(Arch(compute_capability)).filter(|&arch| arch >= Arch::TURING).ok_or_else(|| {
        Error::InvalidArgument(format!(
            "the compute capability must be 75 or more, not {compute_capability}"
        ))
    })
}

fn export_as(
    arch: Arch,
    finish: impl Fn(&Kernel, &str) -> Result<Vec<u8>, Error> + Send + Sync + 'static,
    work: impl FnOnce(&Client) -> Result<(), Error>,
) -> Result<Vec<Export>, Error> {
    let generate = move |kernel: &Kernel| {
        let Source { text, shared_bytes, .. } = codegen::generate(kernel, arch)?;
        let mut export = Export::new(kernel, finish(kernel, &text)?);
        export.shared_bytes = shared_bytes;
        Ok(export)
    };
    backend::export(DeviceKind::Cuda, arch.capabilities(), generate, work)
}
