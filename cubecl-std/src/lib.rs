//! Tensors on the host's side, and layouts and views inside kernels.
//!
//! Programs use this as `cubecl::std`.

mod coordinates;
mod description;
mod divisor;
mod kernels;
mod layout;
mod refusal;
mod tensor;
mod tiles;
mod view;

pub use coordinates::{Coordinates, Coords1d, Coords2d, Coords3d, Coords4d, CoordsDyn};
pub use description::{BufferDescription, ViewLayoutLaunchArg};
pub use divisor::FastDivisor;
pub use kernels::*;
pub use layout::*;
#[doc(hidden)]
pub use tensor::RawTensor;
pub use tensor::TensorHandle;
pub use tiles::Tiles;
pub use view::{View, ViewLaunch, ViewMut};
