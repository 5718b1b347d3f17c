//! Finds adapters, and says what they can do.

use crate::platform::{self, IS_BROWSER, has_language_feature};
use crate::wgsl::{MAX_NESTING, MAX_NESTING_IN_BROWSERS};
use cubecl_runtime::backend::Chip;
use cubecl_runtime::{Capabilities, DeviceClass, DeviceInfo, DeviceKind, Elem, Error, PlaneWidths};
use wgpu::{Adapter, Features};

/// The features that are requested where an adapter has them. Float atomics are not among them,
/// since wgpu has none in shared memory.
pub(crate) const USED_FEATURES: Features = Features::IMMEDIATES
    .union(Features::PIPELINE_CACHE)
    .union(Features::TIMESTAMP_QUERY)
    .union(Features::SUBGROUP)
    .union(Features::SUBGROUP_BARRIER)
    .union(Features::SHADER_F16)
    .union(Features::SHADER_F64)
    .union(Features::SHADER_I16)
    .union(Features::SHADER_INT64)
    .union(Features::SHADER_INT64_ATOMIC_ALL_OPS);

/// The adapters that run compute shaders, fastest class first. There is at least one.
pub(crate) async fn list() -> Result<Vec<Adapter>, Error> {
    let mut adapters = platform::adapters().await?;
    adapters.sort_by_cached_key(|adapter| class(&adapter.get_info()));
    Ok(adapters)
}

fn class(info: &wgpu::AdapterInfo) -> DeviceClass {
    match info.device_type {
        wgpu::DeviceType::DiscreteGpu => DeviceClass::DiscreteGpu,
        wgpu::DeviceType::Cpu => DeviceClass::Software,
        _ => DeviceClass::IntegratedGpu,
    }
}

pub(crate) fn describe(info: &wgpu::AdapterInfo, index: usize) -> DeviceInfo {
    let driver = format!("{} {} on {:?}", info.driver, info.driver_info, info.backend);
    let driver = driver.trim_start().trim_start_matches("on ").into();
    DeviceInfo::new(DeviceKind::Wgpu, index, info.name.clone(), class(info), driver)
}

pub(crate) fn capabilities(device: &wgpu::Device) -> Capabilities {
    let (info, mut features, limits) =
        (platform::adapter_info(device), device.features(), device.limits());
    let chip = Chip::identify(info.vendor, &info.name, &info.driver_info, class(&info));
    if !chip.compiles_int64(info.subgroup_max_size) {
        features.remove(Features::SHADER_INT64);
    }
    let mut capabilities = Capabilities::default();
    capabilities.max_nesting = if IS_BROWSER { MAX_NESTING_IN_BROWSERS } else { MAX_NESTING };
    // naga writes it out for a device that has no such instruction.
    capabilities.dp4a = has_language_feature("packed_4x8_integer_dot_product");
    for (elem, feature) in [
        (Elem::I16, Features::SHADER_I16),
        (Elem::U16, Features::SHADER_I16),
        (Elem::I64, Features::SHADER_INT64),
        (Elem::U64, Features::SHADER_INT64),
        (Elem::F16, Features::SHADER_F16),
        // naga reaches an `f64`'s bits only through `u64`.
        (Elem::F64, Features::SHADER_F64 | Features::SHADER_INT64),
    ] {
        capabilities.types.set(elem, features.contains(feature));
    }
    let wide_atomics = Features::SHADER_INT64 | Features::SHADER_INT64_ATOMIC_ALL_OPS;
    capabilities.atomics.set(Elem::I64, features.contains(wide_atomics));
    capabilities.atomics.set(Elem::U64, features.contains(wide_atomics));
    let widths = match chip {
        // wgpu gives Metal's range for every maker's chips, and all of Apple's have one width.
        Chip::Apple(_) => PlaneWidths::new(32, 32),
        _ => PlaneWidths::new(info.subgroup_min_size, info.subgroup_max_size),
    };
    let has_planes = features.contains(Features::SUBGROUP) && has_language_feature("subgroup_id");
    capabilities.planes = has_planes.then_some(widths);
    chip.describe(class(&info), widths, &mut capabilities);
    if matches!(chip, Chip::Lavapipe(..)) {
        // naga zeroes each array, which lavapipe compiles as a store to each scalar.
        capabilities.max_local_bytes /= 4;
    }
    capabilities.max_buffer_bytes = limits.max_buffer_size;
    capabilities.max_shared_bytes = limits.max_compute_workgroup_storage_size;
    // A cube that uses planes is laid out along x.
    capabilities.max_units =
        limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
    capabilities.max_cube_dim = [
        limits.max_compute_workgroup_size_x,
        limits.max_compute_workgroup_size_y,
        limits.max_compute_workgroup_size_z,
    ];
    capabilities.max_cube_count = [limits.max_compute_workgroups_per_dimension; 3];
    // The parameters may take one binding more.
    let all_buffers = limits
        .max_buffers_and_acceleration_structures_per_shader_stage
        .min(limits.max_bindings_per_bind_group);
    capabilities.max_bindings =
        limits.max_storage_buffers_per_shader_stage.min(all_buffers.saturating_sub(1));
    // WGSL's indices have 32 bits.
    capabilities.max_binding_bytes = limits.max_storage_buffer_binding_size.min(u32::MAX.into());
    capabilities
}
