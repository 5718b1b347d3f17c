//! Copies that are not of whole words, which wgpu has no command for.

use crate::gpu::Gpu;
use crate::queue::Memory;
use cubecl_runtime::Error;
use cubecl_runtime::backend::At;
use std::num::NonZeroU64;

/// The most that one dispatch copies.
const PIECE_BYTES: u64 = 8 << 20;
const BYTES_PER_CUBE: u64 = 64 * 4;

pub(crate) struct ByteCopier(wgpu::ComputePipeline);

impl ByteCopier {
    pub(crate) fn new(gpu: &Gpu) -> Result<Self, Error> {
        gpu.built_in(include_str!("bytes.wgsl")).map(Self)
    }

    pub(crate) fn copy(
        &self,
        gpu: &Gpu,
        pass: &mut wgpu::ComputePass,
        places: [At<Memory>; 2],
        bytes: u64,
    ) -> Result<(), Error> {
        let alignment = u64::from(gpu.limits.min_storage_buffer_offset_alignment);
        for done in (0..bytes).step_by(PIECE_BYTES as usize) {
            let len = PIECE_BYTES.min(bytes - done);
            // Only a window is bound, so a buffer may be past the limit on a binding's size.
            let [(source, from), (sink, to)] = places.map(|(Memory { buffer, .. }, start)| {
                let within = (start + done) % alignment;
                let size = NonZeroU64::new((within + len).next_multiple_of(4));
                (wgpu::BufferBinding { buffer, offset: start + done - within, size }, within)
            });
            let range =
                gpu.buffer(16, wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST)?;
            let words = [from, to, len].map(|word| word as u32);
            gpu.require(|_| gpu.queue.write_buffer(&range, 0, bytemuck::cast_slice(&words)))?;
            let cubes = (to % 4 + len).div_ceil(BYTES_PER_CUBE) as u32;
            gpu.dispatch(pass, &self.0, [source, sink, range.as_entire_buffer_binding()], cubes)?;
        }
        Ok(())
    }
}
