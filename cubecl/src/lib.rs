#![doc = include_str!("../../README.md")]

mod devices;

#[cfg(doctest)]
#[doc = include_str!("../../docs/language.md")]
#[doc = include_str!("../../docs/layouts.md")]
#[doc = include_str!("../../docs/autotuning.md")]
#[doc = include_str!("../../docs/matmul.md")]
#[doc = include_str!("../../docs/kernels.md")]
#[doc = include_str!("../../docs/runtime.md")]
struct Manual;

pub use cubecl_core::{
    Buffer, BufferSlice, BufferSliceMut, Capabilities, Client, DeviceClass, DeviceInfo, DeviceKind,
    Elem, ElemSet, Element, Error, Export, ExportedBuffer, ExportedTensorMap, KernelTime,
    MatrixShape, MemoryUsage, Pending, PlaneWidths, Recording, Storable, cmma, pipeline,
};
pub use devices::{client, devices, open};

#[cfg(feature = "matmul")]
#[doc(inline)]
pub use cubecl_matmul as matmul;
#[doc(inline)]
pub use cubecl_std as std;

/// The interpreter, which can pose as other GPUs.
pub mod cpu {
    pub use cubecl_cpu::{Options, open_with};
}

/// Sharing a CUDA context, stream and memory, and exporting kernels as CUDA C++ or PTX.
#[cfg(feature = "cuda")]
pub mod cuda {
    pub use cubecl_cuda::{context, export, export_ptx, lend, open_on, stream, wrap};
}

/// Sharing a Vulkan device and buffers, and exporting kernels as SPIR-V.
#[cfg(feature = "vulkan")]
pub mod vulkan {
    pub use cubecl_spirv::{ash, export, lend, open_on, wrap};
}

/// Sharing a wgpu device and buffers, and exporting kernels as WGSL.
#[cfg(feature = "wgpu")]
pub mod wgpu {
    pub use cubecl_wgpu::{export, lend, open_on, wgpu, wrap};
}

/// Everything that kernels and their launches name.
pub mod prelude {
    pub use cubecl_core::prelude::*;
    pub use cubecl_std::TensorHandle;
}
