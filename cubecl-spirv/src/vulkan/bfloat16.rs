//! The parts of `VK_KHR_shader_bfloat16` that ash 0.38 predates, as the Vulkan registry has them.

use ash::vk;
use std::ffi::{CStr, c_void};

pub(crate) const NAME: &CStr = c"VK_KHR_shader_bfloat16";

/// `VK_COMPONENT_TYPE_BFLOAT16_KHR`.
pub(crate) const COMPONENT: vk::ComponentTypeKHR = vk::ComponentTypeKHR::from_raw(1_000_141_000);

/// `VkPhysicalDeviceShaderBfloat16FeaturesKHR`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Features {
    pub s_type: vk::StructureType,
    p_next: *mut c_void,
    pub scalar_type: vk::Bool32,
    dot_product: vk::Bool32,
    pub cooperative_matrix: vk::Bool32,
}

impl Default for Features {
    fn default() -> Self {
        Self {
            s_type: vk::StructureType::from_raw(1_000_141_000),
            p_next: std::ptr::null_mut(),
            scalar_type: vk::FALSE,
            dot_product: vk::FALSE,
            cooperative_matrix: vk::FALSE,
        }
    }
}

// SAFETY: it starts as every chained structure does, and the registry allows it in this chain.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Features {}
