//! Buffers, in the device's memory or in the host's.

use super::context::Context;
use super::failed;
use ash::vk;
use cubecl_runtime::Error;
use gpu_allocator::vulkan::{Allocation, AllocationCreateDesc, AllocationScheme};
use gpu_allocator::{AllocationError, MemoryLocation};
use std::sync::Arc;

/// Where a buffer lives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    /// Memory that kernels use and the host never touches: device-local, while there is any.
    Device,
    /// Mapped memory, through which transfers go in both directions. The allocator takes only a
    /// coherent type for it, which every device has, so nothing needs flushing or invalidating.
    Staging,
}

/// A buffer and its memory. Its owner drops it only when no unfinished batch uses it.
pub(crate) struct Buffer {
    context: Arc<Context>,
    pub handle: vk::Buffer,
    /// None if the buffer is the program's own.
    allocation: Option<Allocation>,
    pub bytes: u64,
    /// Where a kernel finds it, if it is too large to bind.
    pub address: Option<vk::DeviceAddress>,
}

impl Buffer {
    pub(crate) fn new(context: &Arc<Context>, bytes: u64, place: Place) -> Result<Self, Error> {
        use vk::BufferUsageFlags as Usage;
        let out_of_memory = Error::out_of_memory(bytes);
        let driver_error = |code| match failed("creating a buffer")(code) {
            Error::OutOfMemory { .. } => out_of_memory.clone(),
            other => other,
        };
        if bytes > context.profile.capabilities.max_buffer_bytes {
            return Err(out_of_memory);
        }
        let has_address = place == Place::Device && needs_address(context, bytes);
        let (usage, location) = match place {
            Place::Device if has_address => {
                (Usage::STORAGE_BUFFER | Usage::SHADER_DEVICE_ADDRESS, MemoryLocation::GpuOnly)
            }
            Place::Device => (Usage::STORAGE_BUFFER, MemoryLocation::GpuOnly),
            Place::Staging => (Usage::empty(), MemoryLocation::GpuToCpu),
        };
        let usage = usage | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        let (device, info) =
            (&context.device, vk::BufferCreateInfo::default().size(bytes).usage(usage));
        // SAFETY: the size is positive and within the device's limit.
        let handle = unsafe { device.create_buffer(&info, None) }.map_err(driver_error)?;
        let allocation = Some(Allocation::default());
        let mut buffer =
            Self { context: context.clone(), handle, allocation, bytes, address: None };
        let mut request = AllocationCreateDesc {
            name: "",
            // SAFETY: the buffer was just made on this device.
            requirements: unsafe { device.get_buffer_memory_requirements(handle) },
            location,
            linear: true,
            allocation_scheme: AllocationScheme::GpuAllocatorManaged,
        };
        let mut allocated = context.allocator().allocate(&request);
        request.requirements.memory_type_bits &= context.fallback_types;
        let may_fall_back = place == Place::Device && request.requirements.memory_type_bits != 0;
        if may_fall_back && matches!(allocated, Err(AllocationError::OutOfMemory)) {
            request.location = MemoryLocation::Unknown;
            allocated = context.allocator().allocate(&request);
        }
        let allocation = allocated.map_err(|error| match error {
            AllocationError::OutOfMemory | AllocationError::FailedToMap(_) => out_of_memory.clone(),
            // The allocator passes on the driver's other codes only as text.
            AllocationError::Internal(text) if text.contains("OUT_OF_HOST_MEMORY") => {
                out_of_memory.clone()
            }
            other => Error::Device(format!("cannot allocate {bytes} bytes: {other}")),
        })?;
        let allocation = buffer.allocation.insert(allocation);
        // SAFETY: the memory meets the buffer's requirements, and lives as long as it.
        unsafe { device.bind_buffer_memory(handle, allocation.memory(), allocation.offset()) }
            .map_err(driver_error)?;
        // SAFETY: the buffer has that usage, and its memory.
        buffer.address = has_address.then(|| unsafe { address(context, handle) });
        Ok(buffer)
    }

    /// # Safety
    ///
    /// As for [`crate::wrap`].
    pub(crate) unsafe fn foreign(context: &Arc<Context>, handle: vk::Buffer, bytes: u64) -> Self {
        // SAFETY: the caller vouches for the usage of a buffer this large.
        let address = needs_address(context, bytes).then(|| unsafe { address(context, handle) });
        Self { context: context.clone(), handle, allocation: None, bytes, address }
    }

    /// A staging buffer's contents.
    pub(crate) fn mapped(&mut self) -> &mut [u8] {
        let mapped = self.allocation.as_mut().and_then(Allocation::mapped_slice_mut);
        &mut mapped.expect("staging memory is mapped")[..self.bytes as usize]
    }
}

fn needs_address(context: &Context, bytes: u64) -> bool {
    let capabilities = &context.profile.capabilities;
    capabilities.device_addresses && bytes > capabilities.max_binding_bytes
}

/// # Safety
///
/// The buffer has memory, and the usage `SHADER_DEVICE_ADDRESS`.
unsafe fn address(context: &Context, buffer: vk::Buffer) -> vk::DeviceAddress {
    let info = vk::BufferDeviceAddressInfo::default().buffer(buffer);
    // SAFETY: the feature is enabled, and the caller vouches for the rest.
    unsafe { context.device.get_buffer_device_address(&info) }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let Some(allocation) = self.allocation.take() else { return };
        // SAFETY: no unfinished batch uses the buffer.
        unsafe { self.context.device.destroy_buffer(self.handle, None) };
        if let Err(error) = self.context.allocator().free(allocation) {
            tracing::error!(%error, bytes = self.bytes, "Vulkan memory was not released");
        }
    }
}
