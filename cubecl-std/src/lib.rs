//! Tensors on the host's side, and layouts and views inside kernels.
//!
//! Programs use this as `cubecl::std`.

mod kernels;
mod layout;
mod strided;
mod tensor;
mod tiles;
mod view;
mod virtual_layout;

pub use kernels::*;
pub use layout::{Coords1d, Coords2d, Layout};
pub use strided::StridedLayout;
#[doc(hidden)]
pub use tensor::RawTensor;
pub use tensor::TensorHandle;
pub use tiles::Tiles;
pub use view::{View, ViewMut};
pub use virtual_layout::VirtualLayout;
