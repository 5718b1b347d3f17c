//! Generates each target's code and runs nothing, so that no driver's time is counted.

use super::shapes::Launch;
use anyhow::{Result, bail};
use cubecl::{Capabilities, Client, DeviceKind, Export};
use cubecl_ir::{Inst, Kernel};

pub const TARGETS: [&str; 3] = ["CUDA", "SPIR-V", "WGSL"];

/// CUDA is for Hopper, and the others are for a device with no optional capability.
pub fn compile(target: &str, launch: Launch, steps: usize) -> Result<()> {
    let work = |client: &Client| launch(client, steps);
    let exported = match target {
        "CUDA" => cubecl::cuda::export(90, work),
        "SPIR-V" => cubecl::vulkan::export(&Capabilities::default(), work),
        "WGSL" => cubecl::wgpu::export(&Capabilities::default(), work),
        _ => bail!("the targets are {TARGETS:?}"),
    };
    Ok(exported.map(drop)?)
}

/// The instructions of a shape in legal form, for a device with no optional capability.
pub fn instructions(launch: Launch, steps: usize) -> Result<usize> {
    let a_byte_for_each = |kernel: &Kernel| {
        let mut code = Vec::new();
        Inst::visit(&kernel.body, &mut |_| code.push(0));
        Ok(Export::new(kernel, code))
    };
    let (kind, work) = (DeviceKind::Cpu, |client: &Client| launch(client, steps));
    let exported =
        cubecl_runtime::backend::export(kind, Default::default(), a_byte_for_each, work)?;
    Ok(exported[0].code.len())
}
