//! Layouts, and the views that index a slice through one. Programs use these as `cubecl::std`.

mod coordinates;
mod description;
mod divisor;
mod key;
mod launch;
mod layout;
mod refusal;
mod sealed;
mod slices;

pub use coordinates::{Coordinates, Coords1d, Coords2d, Coords3d, Coords4d, CoordsDyn};
pub use description::{BufferDescription, ViewLayoutLaunchArg};
pub use divisor::{FastDivisor, Unsigned};
pub use launch::ViewLaunch;
pub use layout::*;
pub use slices::{View, ViewMut};

use crate::{RawTensor, TensorHandle};
