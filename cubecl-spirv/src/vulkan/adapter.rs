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
pub struct Adapter {
    pub info: DeviceInfo,
    pub entry: ash::Entry,
    pub instance: ash::Instance,
    pub physical: vk::PhysicalDevice,
    pub extensions: Vec<vk::ExtensionProperties>,
    pub queue_family: u32,
    /// The valid bits of the queue's timestamps: zero if it has none.
    pub timestamp_bits: u32,
}

/// The devices, GPUs first. There is at least one.
pub fn adapters() -> Result<&'static [Adapter], Error> {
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
    let application =
        vk::ApplicationInfo::default().engine_name(c"cubecl").api_version(vk::API_VERSION_1_2);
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
pub fn offers(extensions: &[vk::ExtensionProperties], name: &CStr) -> bool {
    extensions.iter().any(|extension| extension.extension_name_as_c_str() == Ok(name))
}

/// The device with its first queue family that computes, or with the one that is `chosen`.
pub fn describe(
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
    let (queue_family, family) = (0..)
        .zip(families)
        .filter(|(index, _)| chosen.is_none_or(|chosen| chosen == *index))
        .find(|(_, family)| family.queue_flags.contains(vk::QueueFlags::COMPUTE))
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
        extensions,
        queue_family,
        timestamp_bits: family.timestamp_valid_bits,
    })
}
