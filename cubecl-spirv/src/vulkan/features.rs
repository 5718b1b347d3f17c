//! The features and extensions that kernels can use: asked of a device, then enabled on it.

use super::adapter::offers;
use super::{Adapter, bfloat16, failed};
use ash::{ext, khr, vk};
use cubecl_runtime::Error;
use std::ffi::CStr;

/// A device's features. One that is absent, or that no kernel uses, is false. The structures are
/// not chained together.
#[derive(Clone, Default)]
pub struct Features {
    extensions: Vec<&'static CStr>,
    pub v10: vk::PhysicalDeviceFeatures,
    pub v11: vk::PhysicalDeviceVulkan11Features<'static>,
    pub v12: vk::PhysicalDeviceVulkan12Features<'static>,
    pub size_control: vk::PhysicalDeviceSubgroupSizeControlFeatures<'static>,
    pub matrix: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
    pub bfloat16: bfloat16::Features,
    pub atomic_float: vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT<'static>,
}

/// Copies the named fields of one of the structures, and leaves out the rest.
macro_rules! keep {
    ($from:ident => $to:ident; $($group:ident: $($field:ident),+;)+) => {
        $($($to.$group.$field = $from.$group.$field;)+)+
    };
}

impl Features {
    pub fn query(adapter: &Adapter, offered: &[vk::ExtensionProperties]) -> Self {
        let mut extensions = vec![
            ext::subgroup_size_control::NAME,
            khr::cooperative_matrix::NAME,
            bfloat16::NAME,
            ext::shader_atomic_float::NAME,
            // A device that has this one demands it.
            khr::portability_subset::NAME,
        ];
        extensions.retain(|name| offers(offered, name));
        let mut kept = Self { extensions, ..Self::default() };
        let mut all = kept.clone();
        let mut chain = all.chain();
        // SAFETY: the chain holds only structures that the device knows.
        unsafe { adapter.instance.get_physical_device_features2(adapter.physical, &mut chain) };
        all.v10 = chain.features;
        keep! { all => kept;
            v10: shader_int16, shader_int64, shader_float64;
            v11: storage_buffer16_bit_access;
            v12: shader_int8, shader_float16, storage_buffer8_bit_access,
                shader_buffer_int64_atomics, shader_shared_int64_atomics,
                shader_subgroup_extended_types, timeline_semaphore;
            size_control: subgroup_size_control, compute_full_subgroups;
            atomic_float: shader_buffer_float32_atomics, shader_buffer_float32_atomic_add,
                shader_shared_float32_atomics, shader_shared_float32_atomic_add;
        }
        // Once the memory model is on, even a kernel that does not use it needs the second
        // feature for its atomics.
        if all.v12.vulkan_memory_model & all.v12.vulkan_memory_model_device_scope == vk::TRUE {
            keep! { all => kept;
                v12: vulkan_memory_model, vulkan_memory_model_device_scope;
                matrix: cooperative_matrix;
                bfloat16: scalar_type, cooperative_matrix;
            }
        }
        kept
    }

    /// Links the structures that the device knows. `self` must not be chained again.
    fn chain(&mut self) -> vk::PhysicalDeviceFeatures2<'_> {
        let has = |name| self.extensions.contains(&name);
        let mut chain = vk::PhysicalDeviceFeatures2::default()
            .features(self.v10)
            .push_next(&mut self.v11)
            .push_next(&mut self.v12);
        if has(ext::subgroup_size_control::NAME) {
            chain = chain.push_next(&mut self.size_control);
        }
        if has(khr::cooperative_matrix::NAME) {
            chain = chain.push_next(&mut self.matrix);
        }
        if has(bfloat16::NAME) {
            chain = chain.push_next(&mut self.bfloat16);
        }
        if has(ext::shader_atomic_float::NAME) {
            chain = chain.push_next(&mut self.atomic_float);
        }
        chain
    }

    /// Creates a device with these features and one queue.
    pub fn create_device(mut self, adapter: &Adapter) -> Result<ash::Device, Error> {
        let extensions: Vec<_> = self.extensions.iter().map(|name| name.as_ptr()).collect();
        let queues = [vk::DeviceQueueCreateInfo::default()
            .queue_family_index(adapter.queue_family)
            .queue_priorities(&[1.0])];
        let mut features = self.chain();
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions)
            .push_next(&mut features);
        // SAFETY: the device reported each of these features and extensions.
        unsafe { adapter.instance.create_device(adapter.physical, &info, None) }
            .map_err(failed("opening the device"))
    }
}
