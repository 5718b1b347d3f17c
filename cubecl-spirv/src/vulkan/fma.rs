//! `VK_KHR_shader_fma`, which ash 0.38 predates, as the Vulkan registry has it.

use ash::vk;
use std::ffi::{CStr, c_void};

pub(crate) const NAME: &CStr = c"VK_KHR_shader_fma";

/// `VkPhysicalDeviceShaderFmaFeaturesKHR`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Features {
    pub s_type: vk::StructureType,
    p_next: *mut c_void,
    /// For `f16`, `f32` and `f64`.
    pub floats: [vk::Bool32; 3],
}

impl Default for Features {
    fn default() -> Self {
        let s_type = vk::StructureType::from_raw(1_000_579_000);
        Self { s_type, p_next: std::ptr::null_mut(), floats: [vk::FALSE; 3] }
    }
}

// SAFETY: it starts as every chained structure does, and the registry allows it in this chain.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Features {}
