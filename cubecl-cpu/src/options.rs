//! The shapes of the GPU that the interpreter emulates.

use crate::fragment::is_documented;
use cubecl_ir::{Capabilities, Costs, Elem, MatrixShape, PlaneWidths};
use cubecl_runtime::Error;

/// How [`open_with`](crate::open_with) shapes the device. The defaults are those of NVIDIA's cards.
///
/// It always has `barriers` and `tensor_maps`, and never clusters. It has `warpgroups` if its planes
/// have 32 units and its matrices have `mma.sync`'s shapes, including 16×16×16 from `f16` to `f32`.
///
/// ```
/// let client = cubecl_cpu::open_with(cubecl_cpu::Options::new().plane_width(64))?;
/// assert_eq!(client.capabilities().planes.and_then(|widths| widths.fixed()), Some(64));
/// # Ok::<(), cubecl_runtime::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Options {
    plane_width: u32,
    matrices: Vec<MatrixShape>,
    max_shared_bytes: u32,
    multiprocessors: Option<u32>,
    simd_planes: bool,
}

impl Default for Options {
    fn default() -> Self {
        use Elem::*;
        let products =
            [(F16, F16, 16), (F16, F32, 16), (BF16, F32, 16), (I8, I32, 16), (U8, I32, 16)];
        let matrices =
            (products.into_iter().chain([(TF32, F32, 8), (E4M3, F32, 32), (E5M2, F32, 32)]))
                .map(|(input, accumulator, k)| MatrixShape::new(input, accumulator, [16, 16, k]));
        Self {
            plane_width: 32,
            matrices: matrices.collect(),
            max_shared_bytes: 48 << 10,
            multiprocessors: None,
            simd_planes: false,
        }
    }
}

impl Options {
    /// Planes of 32 units, 16×16×16 matrices (16×16×8 in tf32, and 16×16×32 in fp8) and 48 KiB of shared memory.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the units in a plane: a power of two from 1 to 128.
    pub fn plane_width(self, plane_width: u32) -> Self {
        Self { plane_width, ..self }
    }

    /// Replaces the matrix products that the device computes.
    pub fn matrices(self, matrices: impl IntoIterator<Item = MatrixShape>) -> Self {
        Self { matrices: matrices.into_iter().collect(), ..self }
    }

    /// Sets the bytes of shared memory that a cube may use. An H100 allows 232,448.
    pub fn max_shared_bytes(self, max_shared_bytes: u32) -> Self {
        Self { max_shared_bytes, ..self }
    }

    /// Has it claim so many multiprocessors, and at least one, so that persistent cubes each take several tiles.
    pub fn multiprocessors(self, count: u32) -> Self {
        Self { multiprocessors: Some(count.max(1)), ..self }
    }

    /// Gives it the [costs](cubecl_ir::Costs::simd_planes) of `native`, so that the kernels which are planned for a
    /// processor can be checked. That has 4 MiB of shared memory.
    pub fn simd_planes(self, simd_planes: bool) -> Self {
        Self { simd_planes, ..self }
    }

    pub(crate) fn checked_plane_width(&self) -> Result<u32, Error> {
        match self.plane_width {
            width @ 1..=128 if width.is_power_of_two() => Ok(width),
            width => Err(Error::InvalidArgument(format!(
                "a plane's width is a power of two from 1 to 128, not {width}"
            ))),
        }
    }

    pub(crate) fn capabilities(&self) -> Result<Capabilities, Error> {
        if let Some(product) = self.matrices.iter().find(|product| !is_computable(product)) {
            return Err(Error::InvalidArgument(format!(
                "cannot pose as a device with the matrix product {product}: each side is from 1 \
                 to 256, and it takes floats to floats, or integers of up to 16 bits to 32"
            )));
        }
        let width = self.checked_plane_width()?;
        let mut capabilities = Capabilities::default();
        capabilities.types = Elem::VALUES.iter().copied().collect();
        capabilities.atomics = [Elem::I32, Elem::U32, Elem::I64, Elem::U64].into_iter().collect();
        capabilities.float_atomics = true;
        (capabilities.fences, capabilities.sequential_consistency) = (true, true);
        capabilities.dp4a = true;
        capabilities.math_library = true;
        capabilities.mixed_widths = true;
        capabilities.planes = Some(PlaneWidths::new(width, width));
        capabilities.full_planes = true;
        (capabilities.registers, capabilities.registers_with_planes) = (255, 255);
        if self.simd_planes {
            capabilities.costs = Costs::PROCESSOR;
            capabilities.costs.simd_planes = true;
            // AVX2 has half as many as NEON and AVX-512.
            capabilities.registers = if width == 8 { 16 } else { 32 };
            capabilities.registers_with_planes = capabilities.registers;
        }
        capabilities.multiprocessors = self.multiprocessors;
        capabilities.multiprocessor_registers = 64 << 10;
        capabilities.matrices = self.matrices.clone();
        capabilities.any_float_accumulator = true;
        capabilities.fragment_layouts =
            self.matrices.iter().all(|product| is_documented(product.shape, width));
        capabilities.matrix_conversions = true;
        capabilities.matrix_reductions = true;
        capabilities.matrix_positions = true;
        capabilities.async_copies = true;
        capabilities.swizzles = true;
        capabilities.barriers = true;
        capabilities.tensor_maps = true;
        let half_product = MatrixShape::new(Elem::F16, Elem::F32, [16; 3]);
        capabilities.warpgroups =
            width == 32 && capabilities.fragment_layouts && self.matrices.contains(&half_product);
        (capabilities.traps, capabilities.is_checker) = (true, true);
        capabilities.max_shared_bytes = self.max_shared_bytes;
        capabilities.max_units = crate::program::MAX_UNITS;
        capabilities.max_cube_dim = [1024, 1024, 64];
        capabilities.max_cube_count = [65_535; 3];
        capabilities.max_bindings = 256;
        capabilities.max_binding_bytes = 64 << 30;
        Ok(capabilities)
    }
}

/// Whether an `f64` holds each input and each accumulator element exactly.
fn is_computable(&MatrixShape { input, accumulator, shape, .. }: &MatrixShape) -> bool {
    let floats = input.is_float() && accumulator.is_float();
    let ints = input.is_int() && input.size() <= 2 && matches!(accumulator, Elem::I32 | Elem::U32);
    (floats || ints) && shape.iter().all(|side| (1..=256).contains(side))
}
