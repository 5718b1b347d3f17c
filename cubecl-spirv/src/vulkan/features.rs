//! The features and extensions that kernels can use: asked of a device, then enabled on it.

use super::adapter::offers;
use super::{Adapter, bfloat16, failed, fma, matrix2};
use ash::vk::TaggedStructure;
use ash::{ext, khr, vk};
use cubecl_runtime::Error;
use std::ffi::CStr;

/// A device's features. One that is absent, or that no kernel uses, is false. The structures are
/// not chained together.
#[derive(Clone, Default)]
pub(crate) struct Features {
    extensions: Vec<&'static CStr>,
    pub v10: vk::PhysicalDeviceFeatures,
    pub v11: vk::PhysicalDeviceVulkan11Features<'static>,
    pub v12: vk::PhysicalDeviceVulkan12Features<'static>,
    pub size_control: vk::PhysicalDeviceSubgroupSizeControlFeatures<'static>,
    pub matrix: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
    pub matrix2: matrix2::Features,
    pub bfloat16: bfloat16::Features,
    pub fma: fma::Features,
    pub dot_product: vk::PhysicalDeviceShaderIntegerDotProductFeatures<'static>,
    pub atomic_float: vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT<'static>,
    pub maximal_reconvergence: vk::PhysicalDeviceShaderMaximalReconvergenceFeaturesKHR<'static>,
    pub uniform_control_flow:
        vk::PhysicalDeviceShaderSubgroupUniformControlFlowFeaturesKHR<'static>,
    pub executables: vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR<'static>,
}

/// Copies the named fields of one of the structures, and leaves out the rest.
macro_rules! keep {
    ($from:ident => $to:ident; $($group:ident: $($field:ident),+;)+) => {
        $($($to.$group.$field = $from.$group.$field;)+)+
    };
}

/// The extensions that kernels can use.
const EXTENSIONS: [&CStr; 11] = [
    ext::subgroup_size_control::NAME,
    khr::cooperative_matrix::NAME,
    matrix2::NAME,
    bfloat16::NAME,
    fma::NAME,
    khr::shader_integer_dot_product::NAME,
    ext::shader_atomic_float::NAME,
    khr::shader_maximal_reconvergence::NAME,
    khr::shader_subgroup_uniform_control_flow::NAME,
    khr::pipeline_executable_properties::NAME,
    // A device that has this one demands it.
    khr::portability_subset::NAME,
];

impl Features {
    /// Those that a device offers.
    pub(crate) fn query(adapter: &Adapter) -> Self {
        let offered = EXTENSIONS.into_iter().filter(|name| offers(&adapter.extensions, name));
        // Its instructions need SPIR-V 1.6.
        let offered =
            offered.filter(|&name| name != matrix2::NAME || adapter.version >= vk::API_VERSION_1_3);
        let mut all = Self { extensions: offered.collect(), ..Self::default() };
        let mut chain = all.chain();
        // SAFETY: the chain holds only structures that the device knows.
        unsafe { adapter.instance.get_physical_device_features2(adapter.physical, &mut chain) };
        all.v10 = chain.features;
        all.used()
    }

    /// Those that a device was created with, if they will do.
    ///
    /// # Safety
    ///
    /// The pointers in `info` are valid, as for `vkCreateDevice`.
    pub(crate) unsafe fn enabled_by(info: &vk::DeviceCreateInfo) -> Result<Self, Error> {
        let mut all = Self::default();
        // SAFETY: the caller vouches for the pointers, and each structure has the type that it says.
        unsafe {
            all.v10 = info.p_enabled_features.as_ref().copied().unwrap_or_default();
            let mut next = info.p_next.cast::<vk::BaseInStructure>();
            while let Some(link) = next.as_ref() {
                match link.s_type {
                    vk::PhysicalDeviceFeatures2::STRUCTURE_TYPE => {
                        all.v10 = (*next.cast::<vk::PhysicalDeviceFeatures2>()).features;
                    }
                    vk::PhysicalDeviceVulkan13Features::STRUCTURE_TYPE => {
                        let v13 = &*next.cast::<vk::PhysicalDeviceVulkan13Features>();
                        all.size_control.subgroup_size_control = v13.subgroup_size_control;
                        all.size_control.compute_full_subgroups = v13.compute_full_subgroups;
                        all.dot_product.shader_integer_dot_product = v13.shader_integer_dot_product;
                    }
                    kind if kind == all.v11.s_type => all.v11 = *next.cast(),
                    kind if kind == all.v12.s_type => all.v12 = *next.cast(),
                    kind if kind == all.size_control.s_type => all.size_control = *next.cast(),
                    kind if kind == all.matrix.s_type => all.matrix = *next.cast(),
                    kind if kind == all.bfloat16.s_type => all.bfloat16 = *next.cast(),
                    kind if kind == all.fma.s_type => all.fma = *next.cast(),
                    kind if kind == all.dot_product.s_type => all.dot_product = *next.cast(),
                    kind if kind == all.atomic_float.s_type => all.atomic_float = *next.cast(),
                    kind if kind == all.maximal_reconvergence.s_type => {
                        all.maximal_reconvergence = *next.cast();
                    }
                    kind if kind == all.uniform_control_flow.s_type => {
                        all.uniform_control_flow = *next.cast();
                    }
                    _ => {}
                }
                next = link.p_next;
            }
        }
        let lacking = match all.v12 {
            v12 if v12.timeline_semaphore == vk::FALSE => "timeline_semaphore",
            v12 if v12.vulkan_memory_model > v12.vulkan_memory_model_device_scope => {
                "vulkan_memory_model_device_scope"
            }
            _ => return Ok(all.used()),
        };
        Err(Error::InvalidArgument(format!(
            "the device needs `{lacking}`, in `vk::PhysicalDeviceVulkan12Features`"
        )))
    }

    /// Only those that kernels use, unchained.
    fn used(self) -> Self {
        let mut kept = Self { extensions: self.extensions.clone(), ..Self::default() };
        let all = self;
        keep! { all => kept;
            v10: shader_int16, shader_int64, shader_float64;
            v11: storage_buffer16_bit_access;
            v12: shader_int8, shader_float16, storage_buffer8_bit_access,
                shader_buffer_int64_atomics, shader_shared_int64_atomics,
                shader_subgroup_extended_types, timeline_semaphore, buffer_device_address;
            size_control: subgroup_size_control, compute_full_subgroups;
            atomic_float: shader_buffer_float32_atomics, shader_buffer_float32_atomic_add,
                shader_shared_float32_atomics, shader_shared_float32_atomic_add;
            fma: floats;
            dot_product: shader_integer_dot_product;
            maximal_reconvergence: shader_maximal_reconvergence;
            uniform_control_flow: shader_subgroup_uniform_control_flow;
        }
        if cubecl_runtime::backend::is_dumping() {
            keep! { all => kept; executables: pipeline_executable_info; }
        }
        // Once the memory model is on, even a kernel that does not use it needs the second
        // feature for its atomics.
        if all.v12.vulkan_memory_model & all.v12.vulkan_memory_model_device_scope == vk::TRUE {
            keep! { all => kept;
                v12: vulkan_memory_model, vulkan_memory_model_device_scope;
                matrix: cooperative_matrix;
                matrix2: reductions, conversions, per_element_operations;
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
        if has(matrix2::NAME) {
            chain = chain.push_next(&mut self.matrix2);
        }
        if has(bfloat16::NAME) {
            chain = chain.push_next(&mut self.bfloat16);
        }
        if has(fma::NAME) {
            chain = chain.push_next(&mut self.fma);
        }
        if has(khr::shader_integer_dot_product::NAME) {
            chain = chain.push_next(&mut self.dot_product);
        }
        if has(ext::shader_atomic_float::NAME) {
            chain = chain.push_next(&mut self.atomic_float);
        }
        if has(khr::shader_maximal_reconvergence::NAME) {
            chain = chain.push_next(&mut self.maximal_reconvergence);
        }
        if has(khr::shader_subgroup_uniform_control_flow::NAME) {
            chain = chain.push_next(&mut self.uniform_control_flow);
        }
        if has(khr::pipeline_executable_properties::NAME) {
            chain = chain.push_next(&mut self.executables);
        }
        chain
    }

    /// Creates a device with these features and one queue.
    pub(crate) fn create_device(mut self, adapter: &Adapter) -> Result<ash::Device, Error> {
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
