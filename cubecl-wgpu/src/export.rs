//! WGSL for a program that runs it itself.

use crate::wgsl::{self, Target};
use cubecl_runtime::{Capabilities, Client, DeviceKind, Error, Export, backend};

/// WGSL for each launch that `work` gives its client. No device is needed, and nothing runs.
///
/// The default capabilities suit every WebGPU device. A shader declares only the buffers that it
/// uses, so state the bind group's layout rather than have it derived. With planes, it starts with
/// the directives that browsers need and naga refuses.
pub fn export(
    capabilities: &Capabilities,
    work: impl FnOnce(&Client) -> Result<(), Error>,
) -> Result<Vec<Export>, Error> {
    let generate = |kernel: &cubecl_ir::Kernel| {
        let shader = wgsl::generate(kernel, Target { every_word: true, ..Target::default() })?;
        let mut export = Export::new(kernel, shader.for_browsers().into());
        export.params.resize(shader.interface.params.len(), 0);
        export.shared_bytes = kernel.shared_layout().1 as u32;
        export.params_binding = Some(kernel.bindings);
        Ok(export)
    };
    let mut capabilities = capabilities.clone();
    (capabilities.device_addresses, capabilities.full_planes) = (false, false);
    (capabilities.traps, capabilities.fences, capabilities.inline_ptx) = (false, false, false);
    capabilities.max_nesting = capabilities.max_nesting.min(wgsl::MAX_NESTING_IN_BROWSERS);
    backend::export(DeviceKind::Wgpu, capabilities, generate, work)
}
