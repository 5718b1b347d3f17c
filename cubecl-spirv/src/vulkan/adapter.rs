//! Loads Vulkan and finds its devices.

use ash::vk;
use cubecl_runtime::{DeviceClass, DeviceInfo, DeviceKind, Error};
use std::ffi::CStr;
use std::sync::LazyLock;

const REMEDY: &str = "install the GPU's Vulkan driver, or Mesa's lavapipe to run without a GPU";

const LOADER_REMEDY: &str = cfg_select! {
    target_os = "linux" => "install it (libvulkan1 or vulkan-loader), and",
    target_vendor = "apple" => "install the Vulkan SDK, which has it and MoltenVK, or",
    _ => "it comes with a driver, so",
};

/// A physical device that has Vulkan 1.2 and a queue for compute.
#[derive(Clone)]
pub(crate) struct Adapter {
    pub info: DeviceInfo,
    pub entry: ash::Entry,
    pub instance: ash::Instance,
    pub physical: vk::PhysicalDevice,
    /// The newest Vulkan that the device has.
    pub version: u32,
    pub extensions: Vec<vk::ExtensionProperties>,
    pub queue_family: u32,
    /// The valid bits of the queue's timestamps: zero if it has none.
    pub timestamp_bits: u32,
}

/// The devices, GPUs first. There is at least one.
pub(crate) fn adapters() -> Result<&'static [Adapter], Error> {
    // One instance serves the whole process and is never destroyed, so no driver is unloaded
    // under another thread.
    static ADAPTERS: LazyLock<Result<Vec<Adapter>, String>> = LazyLock::new(discover);
    ADAPTERS.as_deref().map_err(|reason| Error::NoDevice(reason.clone()))
}

fn discover() -> Result<Vec<Adapter>, String> {
    // SAFETY: the library of this name is the system's Vulkan loader, and each adapter keeps it
    // loaded.
    let entry = unsafe { ash::Entry::load() }.map_err(|error| {
        format!("the Vulkan loader is missing ({error}); {LOADER_REMEDY} {REMEDY}")
    })?;
    let no_driver = |code| format!("no Vulkan driver could start ({code:?}); {REMEDY}");
    let instance = create_instance(&entry).map_err(no_driver)?;
    // SAFETY: the instance is alive.
    let physical = unsafe { instance.enumerate_physical_devices() }.map_err(no_driver)?;
    let (mut adapters, mut refusals) = (Vec::new(), Vec::new());
    for device in physical {
        match describe(&entry, &instance, device, None) {
            Ok(adapter) => adapters.push(adapter),
            Err(refusal) => {
                tracing::debug!("skipping a Vulkan device: {refusal}");
                refusals.push(format!("{refusal}; "));
            }
        }
    }
    if adapters.is_empty() {
        return Err(format!("Vulkan has no usable device; {}{REMEDY}", refusals.concat()));
    }
    adapters.sort_by_key(|adapter| adapter.info.class);
    for (index, adapter) in adapters.iter_mut().enumerate() {
        adapter.info.index = index;
    }
    Ok(adapters)
}

fn create_instance(entry: &ash::Entry) -> Result<ash::Instance, vk::Result> {
    // SAFETY: the loader is loaded.
    let (version, offered) = unsafe {
        let version = entry.try_enumerate_instance_version()?;
        (version, entry.enumerate_instance_extension_properties(None)?)
    };
    if version < Some(vk::API_VERSION_1_1) {
        return Err(vk::Result::ERROR_INCOMPATIBLE_DRIVER);
    }
    // This is the newest that is used, and older devices are still listed.
    let application =
        vk::ApplicationInfo::default().engine_name(c"cubecl").api_version(vk::API_VERSION_1_3);
    let mut info = vk::InstanceCreateInfo::default().application_info(&application);
    // Drivers layered on another API, such as MoltenVK, are listed only on request.
    let portability = [ash::khr::portability_enumeration::NAME.as_ptr()];
    if offers(&offered, ash::khr::portability_enumeration::NAME) {
        info = info
            .flags(vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR)
            .enabled_extension_names(&portability);
    }
    // SAFETY: `info` names only an extension that the loader offers.
    unsafe { entry.create_instance(&info, None) }
}

/// Whether an extension is in a list.
pub(crate) fn offers(extensions: &[vk::ExtensionProperties], name: &CStr) -> bool {
    extensions.iter().any(|extension| extension.extension_name_as_c_str() == Ok(name))
}

/// The family that is `chosen`, or else the best that computes. One without graphics shares no
/// queue with the desktop, and drivers give its work longer before they reset the device.
fn queue_family(families: &[vk::QueueFamilyProperties], chosen: Option<u32>) -> Option<u32> {
    let usable = (0..).zip(families).filter(|(index, family)| {
        chosen.is_none_or(|chosen| chosen == *index)
            && family.queue_flags.contains(vk::QueueFlags::COMPUTE)
    });
    let drawbacks = |family: &vk::QueueFamilyProperties| {
        (family.timestamp_valid_bits == 0, family.queue_flags.contains(vk::QueueFlags::GRAPHICS))
    };
    usable.min_by_key(|(_, family)| drawbacks(family)).map(|(index, _)| index)
}

/// The device with its best queue family, or with the one that is `chosen`.
pub(crate) fn describe(
    entry: &ash::Entry,
    instance: &ash::Instance,
    physical: vk::PhysicalDevice,
    chosen: Option<u32>,
) -> Result<Adapter, String> {
    let text = |text: Result<&CStr, _>| text.unwrap_or_default().to_string_lossy().into_owned();
    // SAFETY: the device is one of this instance's.
    let (properties, families) = unsafe {
        let families = instance.get_physical_device_queue_family_properties(physical);
        (instance.get_physical_device_properties(physical), families)
    };
    let name = text(properties.device_name_as_c_str());
    if properties.api_version < vk::API_VERSION_1_2 {
        let minor = vk::api_version_minor(properties.api_version);
        return Err(format!("{name} has Vulkan 1.{minor}, and 1.2 is needed"));
    }
    let queue_family = queue_family(&families, chosen)
        .ok_or_else(|| format!("{name} has no such queue for compute"))?;
    // SAFETY: the device is one of this instance's.
    let extensions = unsafe { instance.enumerate_device_extension_properties(physical) }
        .map_err(|code| format!("{name} cannot list its extensions ({code:?})"))?;
    let mut driver = vk::PhysicalDeviceDriverProperties::default();
    let mut chain = vk::PhysicalDeviceProperties2::default().push_next(&mut driver);
    // SAFETY: the device has Vulkan 1.2, which defines the chained structure.
    unsafe { instance.get_physical_device_properties2(physical, &mut chain) };
    let driver = [text(driver.driver_name_as_c_str()), text(driver.driver_info_as_c_str())];
    let class = match properties.device_type {
        vk::PhysicalDeviceType::DISCRETE_GPU => DeviceClass::DiscreteGpu,
        vk::PhysicalDeviceType::CPU => DeviceClass::Software,
        _ => DeviceClass::IntegratedGpu,
    };
    Ok(Adapter {
        info: DeviceInfo::new(DeviceKind::Vulkan, 0, name, class, driver.join(" ")),
        entry: entry.clone(),
        instance: instance.clone(),
        physical,
        version: properties.api_version,
        extensions,
        queue_family,
        timestamp_bits: families[queue_family as usize].timestamp_valid_bits,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_without_graphics_is_preferred_if_it_has_a_clock() {
        use vk::QueueFlags as Can;
        let family = |(queue_flags, timestamp_valid_bits)| vk::QueueFamilyProperties {
            queue_flags,
            timestamp_valid_bits,
            ..Default::default()
        };
        let all = Can::GRAPHICS | Can::COMPUTE;
        let families =
            [(all, 64), (Can::TRANSFER, 64), (Can::COMPUTE, 0), (Can::COMPUTE, 64)].map(family);
        assert_eq!(queue_family(&families, None), Some(3));
        assert_eq!(queue_family(&families[..3], None), Some(0));
        assert_eq!([0, 1].map(|chosen| queue_family(&families, Some(chosen))), [Some(0), None]);
    }
}
