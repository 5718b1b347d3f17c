//! An open device, its memory allocator, and the count of batches that it has finished.

use super::profile::Profile;
use super::{Adapter, failed};
use ash::khr::pipeline_executable_properties as executables;
use ash::vk;
use cubecl_runtime::{DeviceClass, Error};
use gpu_allocator::AllocationSizes;
use gpu_allocator::vulkan::{Allocator, AllocatorCreateDesc};
use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Buffers are carved from blocks of memory, which grow from the first size to the second.
const BLOCK_BYTES: (u64, u64) = (64 << 20, 256 << 20);

/// Waking a thread can take longer than a small kernel does, so a wait polls for each batch before it
/// sleeps. One with more behind it is likely to be full of such kernels, and gets longer.
const POLLING: Duration = Duration::from_millis(3);
const POLLING_FOR_LAST: Duration = Duration::from_micros(200);

pub(crate) struct Context {
    pub profile: Profile,
    pub queue_family: u32,
    pub timestamp_bits: u32,
    /// A timeline semaphore: the serial number of the last batch that has finished.
    pub progress: vk::Semaphore,
    /// Present if pipelines are to be described.
    pub executables: Option<executables::Device>,
    /// A bit for each memory type that a device buffer may fall back to.
    pub fallback_types: u32,
    allocator: Mutex<Allocator>,
    /// Last, because fields drop in order.
    pub device: Device,
}

/// A logical device.
pub(crate) struct Device {
    pub raw: ash::Device,
    /// Whether it is the program's own, with commands that are not ours. If not, dropping destroys it.
    pub is_shared: bool,
}

impl Deref for Device {
    type Target = ash::Device;

    fn deref(&self) -> &ash::Device {
        &self.raw
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if !self.is_shared {
            // SAFETY: everything made on the device keeps its context alive, so nothing is left.
            unsafe { self.raw.destroy_device(None) };
        }
    }
}

impl Context {
    pub(crate) fn new(adapter: &Adapter, profile: Profile, device: Device) -> Result<Self, Error> {
        let (first, largest) = BLOCK_BYTES;
        let allocator = Allocator::new(&AllocatorCreateDesc {
            instance: adapter.instance.clone(),
            device: device.clone(),
            physical_device: adapter.physical,
            debug_settings: Default::default(),
            buffer_device_address: profile.capabilities.device_addresses,
            allocation_sizes: AllocationSizes::new(first, first)
                .with_max_device_memblock_size(largest),
        })
        .map_err(|error| Error::Device(format!("cannot manage Vulkan memory: {error}")))?;
        let mut timeline =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut timeline);
        // SAFETY: every Vulkan 1.2 device has timeline semaphores, and they are enabled.
        let progress = unsafe { device.create_semaphore(&info, None) }
            .map_err(failed("creating a semaphore"))?;
        let Adapter { queue_family, timestamp_bits, .. } = *adapter;
        let allocator = Mutex::new(allocator);
        let executables = (profile.describes_pipelines)
            .then(|| executables::Device::new(&adapter.instance, &device));
        // SAFETY: the device is one of this instance's.
        let memory =
            unsafe { adapter.instance.get_physical_device_memory_properties(adapter.physical) };
        let fallback_types = fallback_types(adapter.info.class, memory.memory_types_as_slice());
        Ok(Self {
            profile,
            queue_family,
            timestamp_bits,
            progress,
            executables,
            fallback_types,
            allocator,
            device,
        })
    }

    pub(crate) fn allocator(&self) -> MutexGuard<'_, Allocator> {
        self.allocator.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The serial number of the last batch that has finished.
    pub(crate) fn finished(&self) -> Result<u64, Error> {
        // SAFETY: the semaphore is a timeline of this device.
        match unsafe { self.device.get_semaphore_counter_value(self.progress) } {
            // Some drivers release every waiter this way when the device is reset.
            Ok(u64::MAX) => Err(vk::Result::ERROR_DEVICE_LOST),
            other => other,
        }
        .map_err(failed("polling the device"))
    }

    /// Waits for a batch that was submitted. A lost device ends the wait.
    pub(crate) fn wait(&self, serial: u64) -> Result<(), Error> {
        let mut finished = self.finished()?;
        while finished < serial {
            let start = Instant::now();
            let polling = if finished + 1 == serial { POLLING_FOR_LAST } else { POLLING };
            while self.finished()? == finished && start.elapsed() < polling {
                std::thread::yield_now();
            }
            finished = self.sleep_until(finished + 1)?;
        }
        Ok(())
    }

    fn sleep_until(&self, serial: u64) -> Result<u64, Error> {
        let (semaphores, values) = ([self.progress], [serial]);
        let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
        // SAFETY: the semaphore is a timeline of this device.
        unsafe { self.device.wait_semaphores(&info, u64::MAX) }
            .map_err(failed("waiting for the device"))?;
        // A wait on a lost device is allowed to succeed.
        self.finished()
    }
}

/// An integrated GPU may call only a small part of the system's memory its own, and the rest is as
/// fast. A card would read it over the bus, many times slower, so it runs out instead.
fn fallback_types(class: DeviceClass, types: &[vk::MemoryType]) -> u32 {
    use vk::MemoryPropertyFlags as Flags;
    let plain = Flags::HOST_VISIBLE | Flags::HOST_COHERENT | Flags::HOST_CACHED;
    let serves = |kind: &vk::MemoryType| {
        class == DeviceClass::IntegratedGpu && plain.contains(kind.property_flags)
    };
    (0..).zip(types).filter(|(_, kind)| serves(kind)).map(|(index, _)| 1 << index).sum()
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the queue waited for its batches before it let go of the context.
        unsafe { self.device.destroy_semaphore(self.progress, None) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_integrated_gpu_falls_back_to_system_memory() {
        use vk::MemoryPropertyFlags as Flags;
        let host = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
        let flags =
            [Flags::DEVICE_LOCAL, host, host | Flags::DEVICE_LOCAL, host | Flags::HOST_CACHED];
        let types = flags.map(|flags| vk::MemoryType::default().property_flags(flags));
        assert_eq!(fallback_types(DeviceClass::IntegratedGpu, &types), 0b1010);
        assert_eq!(fallback_types(DeviceClass::DiscreteGpu, &types), 0);
    }
}
