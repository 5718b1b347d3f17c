//! Describes a launch's tensors to TMA.

use crate::api::{self, Address};
use crate::arch::Arch;
use crate::driver::Outcome;
use cubecl_ir::TensorMap;
use cubecl_runtime::Error;

/// The most axes that the hardware takes.
const MAX_RANK: usize = 5;

// Values of the driver's enums.
const NO_INTERLEAVE: u32 = 0;
const PROMOTE_256_BYTES: u32 = 3;
const FILL_WITH_ZEROS: u32 = 0;

/// Tiles are only moved, so the unsigned type of an element's size does for it.
fn data_type(bytes: usize) -> u32 {
    if bytes == 8 { 4 } else { bytes.ilog2() }
}

fn swizzle(bytes: u32) -> u32 {
    (bytes / 16).max(1).ilog2()
}

/// The driver's opaque description, which a kernel takes by value.
#[repr(C, align(128))]
pub(crate) struct Encoded([u8; 128]);

impl Encoded {
    /// Some drivers set bit 85 for a strided tensor of under 128 KiB, and Blackwell's TMA may then fault past
    /// its end. NVIDIA's notes on release 595.71.05 have programs clear it.
    fn mend(&mut self, chip: Arch, lens: &[u64], strides: &[u64]) {
        let reach = |(len, stride): (&u64, &u64)| len.saturating_sub(1).saturating_mul(*stride);
        let last = lens.iter().zip(strides).map(reach).fold(0, u64::saturating_add);
        if chip.is_blackwell() && last < 128 << 10 {
            self.0[85 / 8] &= !(1 << (85 % 8));
        }
    }
}

/// Describes the buffer at `address` as `map` and the launch's `params` say.
pub(crate) fn encode(
    map: &TensorMap,
    address: Address,
    params: &[u32],
    chip: Arch,
) -> Result<Encoded, Error> {
    let number = |position: usize| {
        let words = &params[map.first_word as usize + 2 * position..];
        u64::from(words[0]) | u64::from(words[1]) << 32
    };
    let (mut lens, mut strides) = ([0; MAX_RANK], [0; MAX_RANK]);
    for axis in 0..map.tile.len() {
        (lens[axis], strides[axis]) = (number(1 + 2 * axis), number(2 + 2 * axis));
    }
    let mut encoded = Encoded([0; 128]);
    // SAFETY: the result has the driver's size and alignment, and each array has an entry for every
    // axis that the driver reads. It takes no stride for the innermost.
    let outcome = unsafe {
        api::cuTensorMapEncodeTiled(
            (&raw mut encoded).cast(),
            data_type(map.elem.size()),
            map.tile.len() as u32,
            address + number(0),
            lens.as_ptr(),
            strides[1..].as_ptr(),
            map.tile.as_ptr(),
            [1; MAX_RANK].as_ptr(),
            NO_INTERLEAVE,
            swizzle(map.swizzle),
            PROMOTE_256_BYTES,
            FILL_WITH_ZEROS,
        )
    };
    outcome.during("describing a tensor map")?;
    encoded.mend(chip, &lens, &strides);
    Ok(encoded)
}

#[cfg(test)]
mod tests {
    use super::*;
    use cudarc::driver::sys::{self, CUtensorMapDataType::*, CUtensorMapSwizzle::*};

    #[test]
    fn only_a_small_tensors_map_on_blackwell_is_mended() {
        let second_word = |chip, rows| {
            let mut map = Encoded([0xff; 128]);
            map.mend(Arch(chip), &[64, rows, 0], &[2, 1024, 0]);
            u64::from_le_bytes(map.0.as_chunks().0[1])
        };
        assert_eq!([second_word(100, 128), second_word(120, 1)], [!(1 << 21); 2]);
        assert_eq!([second_word(100, 129), second_word(90, 1)], [u64::MAX; 2]);
    }

    #[test]
    fn constants_are_those_of_the_header() {
        let types = [
            CU_TENSOR_MAP_DATA_TYPE_UINT8,
            CU_TENSOR_MAP_DATA_TYPE_UINT16,
            CU_TENSOR_MAP_DATA_TYPE_UINT32,
            CU_TENSOR_MAP_DATA_TYPE_UINT64,
        ];
        assert_eq!([1, 2, 4, 8].map(data_type), types.map(|value| value as u32));
        let swizzles = [
            CU_TENSOR_MAP_SWIZZLE_NONE,
            CU_TENSOR_MAP_SWIZZLE_32B,
            CU_TENSOR_MAP_SWIZZLE_64B,
            CU_TENSOR_MAP_SWIZZLE_128B,
        ];
        assert_eq!([0, 32, 64, 128].map(swizzle), swizzles.map(|value| value as u32));
        let theirs = [
            sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE as u32,
            sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B as u32,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE as u32,
        ];
        assert_eq!([NO_INTERLEAVE, PROMOTE_256_BYTES, FILL_WITH_ZEROS], theirs);
    }
}
