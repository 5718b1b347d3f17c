//! SPIR-V for a program that runs it itself.

use crate::codegen::{self, Target};
use cubecl_runtime::{Capabilities, Client, DeviceKind, Error, Export, PlaneWidths, backend};

/// What every Vulkan device can push.
const PUSH_WORDS: u32 = 32;

/// SPIR-V 1.5 for each launch that `work` gives its client. No device is needed, and nothing runs.
///
/// The default capabilities suit every Vulkan 1.2 device. The code sets no float controls, so a
/// driver may flush denormals, and assume that there are no NaNs or infinities. Nor does it ask
/// for a reconvergence mode, since each needs an extension. A kernel that uses `matrix_conversions`,
/// `matrix_reductions` or `matrix_positions` is SPIR-V 1.6, and needs `VK_NV_cooperative_matrix2`.
/// One that uses `fences` needs `vulkanMemoryModel`, and one that uses `dp4a` `shaderIntegerDotProduct`.
pub fn export(
    capabilities: &Capabilities,
    work: impl FnOnce(&Client) -> Result<(), Error>,
) -> Result<Vec<Export>, Error> {
    let plane_width = capabilities.planes.and_then(PlaneWidths::fixed);
    let target = Target {
        push_words: PUSH_WORDS,
        max_units_x: capabilities.max_cube_dim[0],
        full_planes: capabilities.planes.filter(|_| plane_width.is_some()),
        huge_buffers: capabilities.max_binding_bytes > 1 << 31,
        ..Target::default()
    };
    let generate = move |kernel: &cubecl_ir::Kernel| {
        let shader = codegen::generate(kernel, &target)?;
        let mut export =
            Export::new(kernel, shader.words.iter().flat_map(|w| w.to_le_bytes()).collect());
        export.plane_width = plane_width.filter(|_| shader.full_planes);
        export.shared_bytes = kernel.shared_layout().1 as u32;
        export.params_binding = shader.params_in_buffer.then_some(kernel.bindings);
        Ok(export)
    };
    let mut capabilities = capabilities.clone();
    (capabilities.device_addresses, capabilities.full_planes) = (false, plane_width.is_some());
    capabilities.traps = false;
    (capabilities.sequential_consistency, capabilities.inline_ptx) = (false, false);
    backend::export(DeviceKind::Vulkan, capabilities, generate, work)
}
