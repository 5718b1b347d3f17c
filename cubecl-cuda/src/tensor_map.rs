//! Describes a launch's tensors to the copy engine.

use crate::driver::Outcome;
use cubecl_ir::TensorMap;
use cubecl_runtime::Error;
use cudarc::driver::sys::{
    self, CUdeviceptr, CUtensorMapDataType as Type, CUtensorMapSwizzle as Swizzle,
};

/// The most axes that the hardware takes.
const MAX_RANK: usize = 5;

/// The driver's opaque description, which a kernel takes by value.
#[repr(C, align(128))]
pub struct Encoded([u8; 128]);

/// Describes the buffer at `address` as `map` and the launch's `params` say.
pub fn encode(map: &TensorMap, address: CUdeviceptr, params: &[u32]) -> Result<Encoded, Error> {
    let number = |position: usize| {
        let words = &params[map.first_word as usize + 2 * position..];
        u64::from(words[0]) | u64::from(words[1]) << 32
    };
    let (mut lens, mut strides) = ([0; MAX_RANK], [0; MAX_RANK]);
    for axis in 0..map.tile.len() {
        (lens[axis], strides[axis]) = (number(1 + 2 * axis), number(2 + 2 * axis));
    }
    // Tiles are only moved, so an element's size is all that matters of its type.
    let element = match map.elem.size() {
        1 => Type::CU_TENSOR_MAP_DATA_TYPE_UINT8,
        2 => Type::CU_TENSOR_MAP_DATA_TYPE_UINT16,
        4 => Type::CU_TENSOR_MAP_DATA_TYPE_UINT32,
        _ => Type::CU_TENSOR_MAP_DATA_TYPE_UINT64,
    };
    let swizzle = match map.swizzle {
        32 => Swizzle::CU_TENSOR_MAP_SWIZZLE_32B,
        64 => Swizzle::CU_TENSOR_MAP_SWIZZLE_64B,
        128 => Swizzle::CU_TENSOR_MAP_SWIZZLE_128B,
        _ => Swizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
    };
    let mut encoded = Encoded([0; 128]);
    // SAFETY: the result has the driver's size and alignment, and each array has an entry for every
    // axis that the driver reads. It takes no stride for the innermost.
    let outcome = unsafe {
        sys::cuTensorMapEncodeTiled(
            (&raw mut encoded).cast(),
            element,
            map.tile.len() as u32,
            (address + number(0)) as *mut _,
            lens.as_ptr(),
            strides[1..].as_ptr(),
            map.tile.as_ptr(),
            [1; MAX_RANK].as_ptr(),
            sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle,
            sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    };
    outcome.result().during("describing a tensor map").map(|()| encoded)
}
