//! Shares a device and buffers with the program's own Vulkan code.

use super::adapter::describe;
use super::buffer::Buffer as Memory;
use super::context::Device;
use super::features::Features;
use super::profile::Profile;
use super::queue::CommandQueue;
use ash::vk;
use cubecl_runtime::{Buffer, Client, Error, Storable};

/// Opens a client on the program's own device, which was created from `info`, and on its `queue`
/// of that `family`.
///
/// Kernels use the features that `info` enables, among which must be Vulkan 1.2's
/// `timelineSemaphore`. Those of 1.1 and 1.2 count only in `vk::PhysicalDeviceVulkan11Features` and
/// `vk::PhysicalDeviceVulkan12Features`, and those of `VK_NV_cooperative_matrix2` do not count, since
/// they need an instance of 1.3. The client's commands come after all that the program has
/// submitted, and before all that it submits after a [`Client::flush`], with barriers on both sides.
///
/// # Safety
///
/// The handles belong together, the instance is of Vulkan 1.2 or later, and the pointers in `info`
/// are still valid. The device outlives the client, its buffers and its recordings, and each of its
/// futures is awaited. No other thread uses `queue` during a call, a poll or a drop of those.
pub unsafe fn open_on(
    entry: &ash::Entry,
    instance: &ash::Instance,
    physical: vk::PhysicalDevice,
    device: &ash::Device,
    info: &vk::DeviceCreateInfo,
    family: u32,
    queue: vk::Queue,
) -> Result<Client, Error> {
    let adapter = describe(entry, instance, physical, Some(family)).map_err(Error::NoDevice)?;
    // SAFETY: the caller vouches for the pointers.
    let features = unsafe { Features::enabled_by(info) }?;
    let device = Device { raw: device.clone(), is_shared: true };
    super::client(&adapter, Profile::query(&adapter, &features)?, device, queue)
}

/// Takes the first `len` elements of the program's own buffer as a [`Buffer`], which does not
/// destroy it.
///
/// # Safety
///
/// `buffer` is of the client's device and queue family. It has memory, the usages `STORAGE_BUFFER`,
/// `TRANSFER_SRC` and `TRANSFER_DST`, and room for those elements rounded up to 16 bytes, or for 16
/// if there are none. Past the binding limit it also has `SHADER_DEVICE_ADDRESS`. It lives until
/// the work that uses it has finished, and no other [`Buffer`] has its memory.
pub unsafe fn wrap<T: Storable>(
    client: &Client,
    buffer: vk::Buffer,
    len: usize,
) -> Result<Buffer<T>, Error> {
    // SAFETY: the caller vouches for the buffer.
    unsafe {
        client.wrap(len, |queue: &mut CommandQueue, bytes| {
            Ok(Memory::foreign(&queue.context, buffer, bytes))
        })
    }
}

/// Flushes the client, and gives the handle of `buffer` for the commands that the program submits
/// next to the queue of [`open_on`]. They must finish before `buffer` is dropped.
///
/// It has the usages `STORAGE_BUFFER`, `TRANSFER_SRC` and `TRANSFER_DST`, and may be longer than
/// its elements.
pub fn lend<T: Storable>(client: &Client, buffer: &Buffer<T>) -> Result<vk::Buffer, Error> {
    client.lend::<CommandQueue, _, _>(buffer, |memory| memory.handle)
}
