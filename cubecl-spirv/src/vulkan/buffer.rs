//! Buffers, in the device's memory or in the host's.

use super::context::Context;
use super::failed;
use ash::vk;
use cubecl_runtime::Error;
use gpu_allocator::vulkan::{Allocation, AllocationCreateDesc, AllocationScheme};
use gpu_allocator::{AllocationError, MemoryLocation};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Where a buffer lives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// Device-local memory, which kernels use and the host never touches.
    Device,
    /// Mapped memory, through which transfers go in both directions. The allocator takes only a
    /// coherent type for it, which every device has, so nothing needs flushing or invalidating.
    Staging,
}

/// A buffer and its memory. Its owner drops it only when no unfinished batch uses it.
pub struct Buffer {
    context: Arc<Context>,
    handle: vk::Buffer,
    allocation: Allocation,
    pub bytes: u64,
    /// The serial number of the last batch that uses it.
    last_use: AtomicU64,
}

impl Buffer {
    pub fn new(context: &Arc<Context>, bytes: u64, place: Place) -> Result<Self, Error> {
        use vk::BufferUsageFlags as Usage;
        let out_of_memory = Error::OutOfMemory { bytes };
        let driver_error = |code| match code {
            vk::Result::ERROR_OUT_OF_DEVICE_MEMORY | vk::Result::ERROR_OUT_OF_HOST_MEMORY => {
                out_of_memory.clone()
            }
            _ => failed("creating a buffer")(code),
        };
        if bytes > context.profile.max_allocation_bytes {
            return Err(out_of_memory);
        }
        let (usage, location) = match place {
            Place::Device => (Usage::STORAGE_BUFFER, MemoryLocation::GpuOnly),
            Place::Staging => (Usage::empty(), MemoryLocation::GpuToCpu),
        };
        let usage = usage | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        let (device, info) =
            (&context.device, vk::BufferCreateInfo::default().size(bytes).usage(usage));
        // SAFETY: the size is positive and within the device's limit.
        let handle = unsafe { device.create_buffer(&info, None) }.map_err(driver_error)?;
        let (allocation, last_use) = Default::default();
        let mut buffer = Self { context: context.clone(), handle, allocation, bytes, last_use };
        let request = AllocationCreateDesc {
            name: "",
            // SAFETY: the buffer was just made on this device.
            requirements: unsafe { device.get_buffer_memory_requirements(handle) },
            location,
            linear: true,
            allocation_scheme: AllocationScheme::GpuAllocatorManaged,
        };
        let allocated = context.allocator().allocate(&request);
        buffer.allocation = allocated.map_err(|error| match error {
            AllocationError::OutOfMemory | AllocationError::FailedToMap(_) => out_of_memory.clone(),
            // The allocator passes on the driver's other codes only as text.
            AllocationError::Internal(text) if text.contains("OUT_OF_HOST_MEMORY") => {
                out_of_memory.clone()
            }
            other => Error::Device(format!("cannot allocate {bytes} bytes: {other}")),
        })?;
        let allocation = &buffer.allocation;
        // SAFETY: the memory meets the buffer's requirements, and lives as long as it.
        unsafe { device.bind_buffer_memory(handle, allocation.memory(), allocation.offset()) }
            .map_err(driver_error)?;
        Ok(buffer)
    }

    /// The handle, for a command of the batch with this serial number.
    pub fn use_in(&self, serial: u64) -> vk::Buffer {
        self.last_use.store(serial, Ordering::Relaxed);
        self.handle
    }

    pub fn last_use(&self) -> u64 {
        self.last_use.load(Ordering::Relaxed)
    }

    /// A staging buffer's contents.
    pub fn mapped(&mut self) -> &mut [u8] {
        let mapped = self.allocation.mapped_slice_mut().expect("staging memory is mapped");
        &mut mapped[..self.bytes as usize]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: no unfinished batch uses the buffer.
        unsafe { self.context.device.destroy_buffer(self.handle, None) };
        if let Err(error) = self.context.allocator().free(std::mem::take(&mut self.allocation)) {
            tracing::error!(%error, bytes = self.bytes, "Vulkan memory was not released");
        }
    }
}
