//! Turns a device's features and limits into what the compiler and the runtime need to know.

use super::adapter::offers;
use super::features::Features;
use super::{Adapter, bfloat16, failed};
use crate::codegen::{Reconvergence, Target};
use ash::{amd, ext, khr, nv, vk};
use cubecl_ir::{Capabilities, Elem, ElemSet, MatrixShape, PlaneWidths};
use cubecl_runtime::backend::Chip;
use cubecl_runtime::{DeviceClass, Error};

/// What a device can do.
pub(crate) struct Profile {
    pub capabilities: Capabilities,
    pub target: Target,
    pub plane_control: PlaneControl,
    /// Whether pipelines can be asked for their statistics and their machine code.
    pub describes_pipelines: bool,
    pub nanoseconds_per_tick: f32,
    /// Names the drivers and devices that can use one another's compiled code.
    pub cache_id: [u8; vk::UUID_SIZE],
}

/// What a pipeline must ask for, so that its planes have a width in the capabilities' range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PlaneControl {
    /// Nothing: the device has one width.
    Fixed,
    /// This width, of the several that the device has.
    Pin(u32),
    /// To be told the true width, which the driver picks.
    Varying,
}

/// A device's properties. Those of an absent extension are zero.
#[derive(Default)]
struct Properties {
    limits: vk::PhysicalDeviceLimits,
    cache_id: [u8; vk::UUID_SIZE],
    vendor: u32,
    name: String,
    class: Option<DeviceClass>,
    nvidia: vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV<'static>,
    amd: vk::PhysicalDeviceShaderCoreProperties2AMD<'static>,
    v11: vk::PhysicalDeviceVulkan11Properties<'static>,
    v12: vk::PhysicalDeviceVulkan12Properties<'static>,
    size_control: vk::PhysicalDeviceSubgroupSizeControlProperties<'static>,
    matrix: vk::PhysicalDeviceCooperativeMatrixPropertiesKHR<'static>,
    maintenance4: vk::PhysicalDeviceMaintenance4Properties<'static>,
}

impl Properties {
    fn query(adapter: &Adapter) -> Self {
        let mut all = Self::default();
        let mut chain = vk::PhysicalDeviceProperties2::default()
            .push_next(&mut all.v11)
            .push_next(&mut all.v12);
        if offers(&adapter.extensions, ext::subgroup_size_control::NAME) {
            chain = chain.push_next(&mut all.size_control);
        }
        if offers(&adapter.extensions, khr::cooperative_matrix::NAME) {
            chain = chain.push_next(&mut all.matrix);
        }
        if offers(&adapter.extensions, khr::maintenance4::NAME) {
            chain = chain.push_next(&mut all.maintenance4);
        }
        if offers(&adapter.extensions, nv::shader_sm_builtins::NAME) {
            chain = chain.push_next(&mut all.nvidia);
        }
        if offers(&adapter.extensions, amd::shader_core_properties2::NAME) {
            chain = chain.push_next(&mut all.amd);
        }
        // SAFETY: the chain holds only structures that the device knows.
        unsafe { adapter.instance.get_physical_device_properties2(adapter.physical, &mut chain) };
        let basic = chain.properties;
        (all.limits, all.cache_id) = (basic.limits, basic.pipeline_cache_uuid);
        (all.vendor, all.name) = (basic.vendor_id, adapter.info.name.clone());
        all.class = Some(adapter.info.class);
        all
    }
}

fn all(features: &[vk::Bool32]) -> bool {
    !features.contains(&vk::FALSE)
}

impl Profile {
    /// What the device can do with these features.
    pub(crate) fn query(adapter: &Adapter, features: &Features) -> Result<Self, Error> {
        let Adapter { entry, instance, physical, .. } = adapter;
        let extension = khr::cooperative_matrix::Instance::new(entry, instance);
        let mut products = Vec::new();
        if features.matrix.cooperative_matrix == vk::TRUE {
            // SAFETY: the device has the extension.
            products =
                unsafe { extension.get_physical_device_cooperative_matrix_properties(*physical) }
                    .map_err(failed("listing matrix shapes"))?;
        }
        Ok(Self::new(features, &Properties::query(adapter), &products))
    }

    fn new(
        features: &Features,
        properties: &Properties,
        products: &[vk::CooperativeMatrixPropertiesKHR],
    ) -> Self {
        let limits = &properties.limits;
        let mut capabilities = types_and_atomics(features);
        capabilities.fences = features.v12.vulkan_memory_model == vk::TRUE;
        capabilities.packs_halves = true;
        capabilities.dp4a = features.dot_product.shader_integer_dot_product == vk::TRUE;
        let class = properties.class.unwrap_or(DeviceClass::DiscreteGpu);
        let driver = properties.v12.driver_info_as_c_str().unwrap_or_default().to_string_lossy();
        let chip = Chip::identify(properties.vendor, &properties.name, &driver, class);
        let offered = offered_widths(features, properties);
        chip.describe(class, offered, &mut capabilities);
        let counts = [properties.nvidia.shader_sm_count, properties.amd.active_compute_unit_count];
        let counted = counts.into_iter().find(|&count| count > 0);
        capabilities.multiprocessors = counted.or(capabilities.multiprocessors);

        let (widths, plane_control) = plane_widths(offered, chip, properties);
        capabilities.planes = has_plane_operations(features, properties).then_some(widths);
        capabilities.full_planes = features.size_control.compute_full_subgroups == vk::TRUE;
        let full_planes = capabilities.planes.filter(|_| capabilities.full_planes);
        let full_plane_width = full_planes.and_then(PlaneWidths::fixed);
        let stages = properties.matrix.cooperative_matrix_supported_stages;
        let lavapipe = properties.v12.driver_id == vk::DriverId::MESA_LLVMPIPE;
        if !chip.compiles_int64(widths.max) {
            for elem in [Elem::I64, Elem::U64] {
                capabilities.types.set(elem, false);
                capabilities.atomics.set(elem, false);
            }
        }
        // lavapipe also lists matrices for wider planes, and then crashes while compiling them.
        let width_suits = full_plane_width.is_some_and(|width| !lavapipe || width == 8);
        if width_suits && stages.contains(vk::ShaderStageFlags::COMPUTE) {
            let types = matrix_types(features, capabilities.types);
            for shape in products.iter().filter_map(|listed| matrix_shape(listed, types)) {
                if !capabilities.matrices.contains(&shape) {
                    capabilities.matrices.push(shape);
                }
            }
            capabilities.matrix_conversions = features.matrix2.conversions == vk::TRUE;
            capabilities.matrix_reductions = features.matrix2.reductions == vk::TRUE;
            capabilities.matrix_positions = features.matrix2.per_element_operations == vk::TRUE;
        }

        capabilities.max_shared_bytes = limits.max_compute_shared_memory_size;
        capabilities.max_units = limits.max_compute_work_group_invocations;
        if let PlaneControl::Pin(width) = plane_control {
            let planes = properties.size_control.max_compute_workgroup_subgroups;
            capabilities.max_units = capabilities.max_units.min(planes.saturating_mul(width));
        }
        capabilities.max_cube_dim = limits.max_compute_work_group_size;
        capabilities.max_cube_count = limits.max_compute_work_group_count;
        let descriptors = limits
            .max_per_stage_descriptor_storage_buffers
            .min(limits.max_descriptor_set_storage_buffers)
            .min(limits.max_per_stage_resources);
        // One is kept for parameters that do not fit in push constants.
        capabilities.max_bindings = descriptors.saturating_sub(1);
        // Without 64-bit integers, an index stops at 2^31.
        let reach = if capabilities.types.contains(Elem::U64) { u32::MAX } else { 1 << 31 };
        capabilities.max_binding_bytes = limits.max_storage_buffer_range.min(reach).into();
        capabilities.device_addresses = features.v12.buffer_device_address == vk::TRUE
            && capabilities.types.contains(Elem::U64);

        let target = Target {
            push_words: limits.max_push_constants_size / 4,
            max_units_x: limits.max_compute_work_group_size[0],
            full_planes,
            reconvergence: reconvergence(features),
            fuses: floats(features.fma.floats),
            // It also takes a plane's barrier for the cube's, and so abandons planes that pass more.
            planes_in_step: lavapipe,
            huge_buffers: capabilities.max_binding_bytes > 1 << 31,
            ..float_controls(&properties.v12)
        };
        capabilities.max_buffer_bytes = match properties.maintenance4.max_buffer_size {
            0 => properties.v11.max_memory_allocation_size,
            buffer => properties.v11.max_memory_allocation_size.min(buffer),
        };
        Self {
            capabilities,
            target,
            plane_control,
            describes_pipelines: features.executables.pipeline_executable_info == vk::TRUE,
            nanoseconds_per_tick: limits.timestamp_period,
            cache_id: properties.cache_id,
        }
    }
}

fn reconvergence(features: &Features) -> Option<Reconvergence> {
    if features.maximal_reconvergence.shader_maximal_reconvergence == vk::TRUE {
        return Some(Reconvergence::Maximal);
    }
    let offered = features.uniform_control_flow.shader_subgroup_uniform_control_flow == vk::TRUE;
    offered.then_some(Reconvergence::UniformControlFlow)
}

fn types_and_atomics(Features { v10, v11, v12, atomic_float, .. }: &Features) -> Capabilities {
    let mut capabilities = Capabilities::default();
    for (elems, needs) in [
        (&[Elem::I8, Elem::U8][..], &[v12.shader_int8, v12.storage_buffer8_bit_access][..]),
        (&[Elem::I16, Elem::U16], &[v10.shader_int16, v11.storage_buffer16_bit_access]),
        (&[Elem::I64, Elem::U64], &[v10.shader_int64]),
        (&[Elem::F16], &[v12.shader_float16, v11.storage_buffer16_bit_access]),
        (&[Elem::F64], &[v10.shader_float64]),
    ] {
        elems.iter().for_each(|&elem| capabilities.types.set(elem, all(needs)));
    }
    let wide = [v10.shader_int64, v12.shader_buffer_int64_atomics, v12.shader_shared_int64_atomics];
    capabilities.atomics.set(Elem::I64, all(&wide));
    capabilities.atomics.set(Elem::U64, all(&wide));
    capabilities.float_atomics = all(&[
        atomic_float.shader_buffer_float32_atomics,
        atomic_float.shader_buffer_float32_atomic_add,
        atomic_float.shader_shared_float32_atomics,
        atomic_float.shader_shared_float32_atomic_add,
    ]);
    capabilities
}

fn has_plane_operations(features: &Features, Properties { v11, .. }: &Properties) -> bool {
    use vk::SubgroupFeatureFlags as Has;
    let needed = Has::BASIC | Has::VOTE | Has::ARITHMETIC | Has::BALLOT | Has::SHUFFLE;
    v11.subgroup_supported_stages.contains(vk::ShaderStageFlags::COMPUTE)
        && v11.subgroup_supported_operations.contains(needed)
        && features.v12.shader_subgroup_extended_types == vk::TRUE
}

fn offered_widths(features: &Features, properties: &Properties) -> PlaneWidths {
    let (control, usual) = (&properties.size_control, properties.v11.subgroup_size);
    let (min, max) = (control.min_subgroup_size, control.max_subgroup_size);
    match features.size_control.subgroup_size_control == vk::TRUE && min < max {
        true => PlaneWidths::new(min, max),
        false => PlaneWidths::new(usual, usual),
    }
}

fn plane_widths(
    offered: PlaneWidths,
    chip: Chip,
    properties: &Properties,
) -> (PlaneWidths, PlaneControl) {
    let stages = properties.size_control.required_subgroup_size_stages;
    if offered.fixed().is_some() {
        (offered, PlaneControl::Fixed)
    } else if stages.contains(vk::ShaderStageFlags::COMPUTE) {
        let width = chip.plane_width(offered);
        (PlaneWidths::new(width, width), PlaneControl::Pin(width))
    } else {
        (offered, PlaneControl::Varying)
    }
}

/// The types that a matrix may have. `bf16` is emulated everywhere else, and lives in `u16` memory.
fn matrix_types(Features { bfloat16, .. }: &Features, mut types: ElemSet) -> ElemSet {
    let offered = all(&[bfloat16.scalar_type, bfloat16.cooperative_matrix]);
    types.set(Elem::BF16, offered && types.contains(Elem::U16));
    types
}

/// A product that the device lists, if the IR can describe it.
fn matrix_shape(
    listed: &vk::CooperativeMatrixPropertiesKHR,
    types: ElemSet,
) -> Option<MatrixShape> {
    use vk::ComponentTypeKHR as Component;
    let elem = |component| {
        let elem = match component {
            Component::FLOAT16 => Elem::F16,
            bfloat16::COMPONENT => Elem::BF16,
            Component::FLOAT32 => Elem::F32,
            Component::FLOAT64 => Elem::F64,
            Component::SINT8 => Elem::I8,
            Component::SINT16 => Elem::I16,
            Component::SINT32 => Elem::I32,
            Component::SINT64 => Elem::I64,
            Component::UINT8 => Elem::U8,
            Component::UINT16 => Elem::U16,
            Component::UINT32 => Elem::U32,
            Component::UINT64 => Elem::U64,
            _ => return None,
        };
        types.contains(elem).then_some(elem)
    };
    let plain = listed.scope == vk::ScopeKHR::SUBGROUP
        && listed.saturating_accumulation == vk::FALSE
        && (listed.a_type, listed.c_type) == (listed.b_type, listed.result_type);
    // A cast to a `bf16` accumulator would not be sure to round to nearest.
    let accumulator = elem(listed.c_type).filter(|&sum| sum != Elem::BF16)?;
    let shape = [listed.m_size, listed.n_size, listed.k_size];
    plain.then_some(MatrixShape::new(elem(listed.a_type)?, accumulator, shape))
}

/// Those of `f16`, `f32` and `f64` that are `offered`.
fn floats(offered: [vk::Bool32; 3]) -> ElemSet {
    let floats = [Elem::F16, Elem::F32, Elem::F64].into_iter().zip(offered);
    floats.filter(|&(_, offered)| offered == vk::TRUE).map(|(float, _)| float).collect()
}

/// A target with only its float fields set.
fn float_controls(v12: &vk::PhysicalDeviceVulkan12Properties) -> Target {
    use vk::ShaderFloatControlsIndependence as Independence;
    // Widths that are not independent get a control together, or not at all.
    let tied = |independence, [half, single, double]: [vk::Bool32; 3]| {
        let offered = match independence {
            Independence::ALL => [half, single, double],
            Independence::TYPE_32_ONLY => [half & double, single, half & double],
            _ => [half & single & double; 3],
        };
        floats(offered)
    };
    let specials = [
        v12.shader_signed_zero_inf_nan_preserve_float16,
        v12.shader_signed_zero_inf_nan_preserve_float32,
        v12.shader_signed_zero_inf_nan_preserve_float64,
    ];
    let denormals = [
        v12.shader_denorm_preserve_float16,
        v12.shader_denorm_preserve_float32,
        v12.shader_denorm_preserve_float64,
    ];
    let to_even = [
        v12.shader_rounding_mode_rte_float16,
        v12.shader_rounding_mode_rte_float32,
        v12.shader_rounding_mode_rte_float64,
    ];
    Target {
        keeps_specials: tied(Independence::ALL, specials),
        keeps_denormals: tied(v12.denorm_behavior_independence, denormals),
        rounds_to_even: tied(v12.rounding_mode_independence, to_even),
        ..Target::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use vk::ComponentTypeKHR as Component;

    /// A card with planes of 32 or 64 and `f16`, but with no 8-bit storage.
    fn card() -> (Features, Properties) {
        let (mut features, mut properties) = (Features::default(), Properties::default());
        features.v11 = features.v11.storage_buffer16_bit_access(true);
        features.v12 = features
            .v12
            .shader_float16(true)
            .shader_int8(true)
            .shader_subgroup_extended_types(true);
        features.size_control =
            features.size_control.subgroup_size_control(true).compute_full_subgroups(true);
        properties.limits.max_compute_work_group_invocations = 1024;
        properties.v11 = (properties.v11.subgroup_size(64))
            .subgroup_supported_stages(vk::ShaderStageFlags::COMPUTE)
            .subgroup_supported_operations(vk::SubgroupFeatureFlags::from_raw(0xff));
        properties.size_control = (properties.size_control.max_compute_workgroup_subgroups(16))
            .min_subgroup_size(32)
            .max_subgroup_size(64)
            .required_subgroup_size_stages(vk::ShaderStageFlags::COMPUTE);
        properties.matrix.cooperative_matrix_supported_stages = vk::ShaderStageFlags::COMPUTE;
        (features, properties)
    }

    fn product(input: Component, sum: Component) -> vk::CooperativeMatrixPropertiesKHR<'static> {
        let shape = vk::CooperativeMatrixPropertiesKHR::default().m_size(16).n_size(8).k_size(32);
        shape.a_type(input).b_type(input).c_type(sum).result_type(sum).scope(vk::ScopeKHR::SUBGROUP)
    }

    #[test]
    fn only_usable_products_are_listed() {
        let (features, properties) = card();
        let half = product(Component::FLOAT16, Component::FLOAT32);
        let products = [
            product(Component::from_raw(1_000_491_002), Component::FLOAT32),
            product(Component::SINT8, Component::SINT32),
            half.m_size(128).scope(vk::ScopeKHR::WORKGROUP),
            half.m_size(8).result_type(Component::FLOAT16),
            half,
            half,
        ];
        let listed = Profile::new(&features, &properties, &products).capabilities.matrices;
        let shape = MatrixShape::new(Elem::F16, Elem::F32, [16, 8, 32]);
        assert_eq!(listed, [shape]);
    }

    #[test]
    fn bf16_operands_need_the_extension_and_u16() {
        let products =
            [Component::FLOAT32, bfloat16::COMPONENT].map(|sum| product(bfloat16::COMPONENT, sum));
        let capabilities = |[scalar_type, cooperative_matrix, int16]: [vk::Bool32; 3]| {
            let (mut features, properties) = card();
            features.bfloat16.scalar_type = scalar_type;
            features.bfloat16.cooperative_matrix = cooperative_matrix;
            features.v10.shader_int16 = int16;
            Profile::new(&features, &properties, &products).capabilities
        };
        let offered = capabilities([1, 1, 1]);
        let shape = MatrixShape::new(Elem::BF16, Elem::F32, [16, 8, 32]);
        assert_eq!(offered.matrices, [shape]);
        assert!(!offered.types.contains(Elem::BF16));
        for lacking in [[0, 1, 1], [1, 0, 1], [1, 1, 0]] {
            assert_eq!(capabilities(lacking).matrices, [], "{lacking:?}");
        }
    }

    #[test]
    fn the_plane_width_is_pinned_where_it_can_be() {
        let (features, mut properties) = card();
        let products = [product(Component::FLOAT16, Component::FLOAT32)];
        let pinned = Profile::new(&features, &properties, &products);
        assert_eq!(pinned.plane_control, PlaneControl::Pin(32));
        assert_eq!(pinned.capabilities.max_units, 16 * 32);

        properties.size_control.required_subgroup_size_stages = vk::ShaderStageFlags::empty();
        let varying = Profile::new(&features, &properties, &products);
        assert_eq!(varying.capabilities.planes, Some(PlaneWidths::new(32, 64)));
        assert_eq!(varying.capabilities.matrices, []);
        assert_eq!(varying.target.full_planes, varying.capabilities.planes);
    }

    #[test]
    fn a_count_of_multiprocessors_beats_a_guess() {
        let (features, mut properties) = card();
        properties.vendor = 0x1002;
        let count = |of: &_| Profile::new(&features, of, &[]).capabilities.multiprocessors;
        assert_eq!(count(&properties), Some(40));
        properties.amd.active_compute_unit_count = 96;
        assert_eq!(count(&properties), Some(96));
    }

    #[test]
    fn float_widths_that_are_tied_get_a_control_together() {
        let v12 = vk::PhysicalDeviceVulkan12Properties::default()
            .denorm_behavior_independence(vk::ShaderFloatControlsIndependence::TYPE_32_ONLY)
            .shader_denorm_preserve_float16(true)
            .shader_denorm_preserve_float32(true);
        let target = float_controls(&v12);
        assert_eq!(target.keeps_denormals, ElemSet::from_iter([Elem::F32]));
    }
}
