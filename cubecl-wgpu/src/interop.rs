//! Shares a device and buffers with the program's own wgpu code.

use crate::gpu::Gpu;
use crate::queue::{Memory, Queue, USAGES};
use cubecl_runtime::{Buffer, Client, Error, Storable};

/// Opens a client on the program's own device and queue, whose error callbacks it leaves alone.
///
/// Kernels use the features and limits that the device was requested with. The client's commands
/// come after all that the program has submitted, and before all that it submits after a
/// [`Client::flush`]. wgpu may run the program's callbacks within the client's calls: they may drop
/// buffers, and must not call the client.
pub fn open_on(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Client, Error> {
    crate::client(Gpu::new(device.clone(), queue.clone(), false)?, 0)
}

/// Takes the first `len` elements of the program's own buffer as a [`Buffer`].
///
/// It needs the usages `STORAGE`, `COPY_SRC` and `COPY_DST`, and room for those elements rounded up
/// to 16 bytes.
pub fn wrap<T: Storable>(
    client: &Client,
    buffer: &wgpu::Buffer,
    len: usize,
) -> Result<Buffer<T>, Error> {
    let refusal = |why: String| Error::InvalidArgument(format!("cannot wrap a wgpu buffer: {why}"));
    let adopt = |queue: &mut Queue, bytes| {
        if !buffer.usage().contains(USAGES) {
            return Err(refusal(format!("it lacks the usages {:?}", USAGES - buffer.usage())));
        } else if buffer.size() < bytes {
            let size = buffer.size();
            return Err(refusal(format!("it has {size} bytes, and {len} elements need {bytes}")));
        }
        // An empty write shows whether it is of this device, and neither mapped nor destroyed.
        let gpu = &queue.gpu;
        gpu.catch(
            |_| gpu.queue.write_buffer(buffer, 0, &[]),
            move |error| refusal(error.to_string()),
        )?;
        Ok(Memory { buffer: buffer.clone(), start: 0, bytes })
    };
    // SAFETY: `adopt` checks the device and the size.
    unsafe { client.wrap(len, adopt) }
}

/// Flushes the client, and gives `buffer` to the commands that the program submits next to the queue
/// of [`open_on`].
///
/// It has the usages `STORAGE`, `COPY_SRC` and `COPY_DST`, and may be longer than its elements.
pub fn lend<T: Storable>(client: &Client, buffer: &Buffer<T>) -> Result<wgpu::Buffer, Error> {
    let lent = client.lend::<Queue, _, _>(buffer, |memory| memory.buffer.clone())?;
    client.with_queue(|queue: &mut Queue| {
        queue.disown(&lent);
        Ok(())
    })?;
    Ok(lent)
}
