//! Typed launch: arguments, grids, and the launcher that a kernel's `launch` drives.

mod argument;
mod buffers;
mod dispatch;
mod grid;
mod launcher;
mod slices;

pub use argument::{Argument, Cast, Exactly, LaunchArg, Static};
pub use grid::{CubeCount, CubeDim, Cubes, Grid, IndirectCount};
pub use launcher::KernelLauncher;
pub(crate) use launcher::Recording;
pub use slices::{BufferItem, BufferKey};

/// The first of three parameter words that hold the whole grid's size.
pub(crate) const CUBE_COUNT_WORD: u32 = cubecl_ir::Kernel::FAULT_BASE_WORD + 1;
/// The first of three that hold where in the grid this dispatch starts.
pub(crate) const CUBE_OFFSET_WORD: u32 = CUBE_COUNT_WORD + 3;
/// The first word of the arguments.
const ARGUMENTS_WORD: u32 = CUBE_OFFSET_WORD + 3;
