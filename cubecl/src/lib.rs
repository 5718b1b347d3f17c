#![doc = include_str!("../../README.md")]

mod devices;

#[cfg(doctest)]
#[doc = include_str!("../../docs/language.md")]
#[doc = include_str!("../../docs/layouts.md")]
#[doc = include_str!("../../docs/autotuning.md")]
#[doc = include_str!("../../docs/matmul.md")]
#[doc = include_str!("../../docs/kernels.md")]
struct Manual;

pub use cubecl_core::{
    Buffer, BufferSlice, BufferSliceMut, Capabilities, Client, DeviceClass, DeviceInfo, DeviceKind,
    Elem, ElemSet, Element, Error, MatrixShape, PlaneWidths, Storable, cmma, pipeline,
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

/// Everything that kernels and their launches name.
pub mod prelude {
    pub use cubecl_core::prelude::*;
    pub use cubecl_std::TensorHandle;
}
