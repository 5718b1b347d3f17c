//! The kernel language, and typed launch.
//!
//! Programs use this through the `cubecl` crate, or with one backend crate. Either way, a module
//! that has `#[cube]` items starts with a glob import of [`prelude`].
//!
//! ```
//! use cubecl_core::prelude::*;
//!
//! #[cube(launch)]
//! fn count(out: &mut [u32]) {
//!     out[ABSOLUTE_POS] = UNIT_POS;
//! }
//!
//! fn main() -> Result<(), cubecl_core::Error> {
//!     let client = cubecl_cpu::open(0)?; // or cubecl_cuda, cubecl_spirv or cubecl_wgpu
//!     let mut out = client.zeros(3)?;
//!     count::launch(&client, CubeCount::new_single(), CubeDim::new_1d(3), &mut out)?;
//!     assert_eq!(client.read(&out)?, [0, 1, 2]);
//!     Ok(())
//! }
//! ```

#![warn(unreachable_pub)]

mod array;
mod atomic;
pub mod cmma;
mod epilogue;
mod function;
mod handle;
mod launch;
mod math;
mod packed;
pub mod pipeline;
mod plane;
mod primitive;
mod print;
pub mod ptx;
mod recipes;
mod sequence;
mod shared;
mod slice;
mod stand_in;
mod standard;
mod sync;
pub mod target;
mod tensor;
mod topology;
mod trace;
mod vector;
pub mod view;

pub use cubecl_runtime::{
    Binding, Buffer, BufferSlice, BufferSliceMut, Capabilities, Client, Costs, DeviceClass,
    DeviceInfo, DeviceKind, Elem, ElemSet, Element, Error, Export, ExportedBuffer,
    ExportedTensorMap, KernelTime, MatrixShape, MemoryUsage, Pending, PlaneWidths, Recording,
    Storable,
};

pub use cubecl_ir::{e4m3, e5m2};
pub use epilogue::{Epilogue, VirtualEpilogue, VirtualEpilogueLaunch};
pub use function::{Function, VirtualFunction, call_virtual};
pub use handle::{RawTensor, TensorHandle, Tiles};
pub use launch::{Cast, Grid, IndirectCount};

/// Everything that kernels and their launches name.
pub mod prelude {
    pub use crate::array::Array;
    pub use crate::atomic::Atomic;
    pub use crate::launch::{Argument, BufferItem, CubeCount, CubeDim, LaunchArg};
    pub use crate::math::{FloatMath, IntMath, NumberMath, fma, select};
    pub use crate::packed::{PackedBytes, dp4a};
    pub use crate::pipeline::Barrier;
    pub use crate::plane::*;
    pub use crate::primitive::{CubePrimitive, Float, Int, Numeric, Scalar};
    pub use crate::sequence::Sequence;
    pub use crate::shared::Shared;
    pub use crate::slice::VectorSlice;
    pub use crate::stand_in::tf32;
    pub use crate::sync::{fence, sync_cube, sync_plane, sync_storage};
    pub use crate::tensor::Tensor;
    pub use crate::topology::positions::*;
    pub use crate::trace::CubeType;
    pub use crate::vector::{Const, Size, Vector, select_many};
    pub use crate::{
        Buffer, Client, Element, cmma, comptime, comptime_type, e4m3, e5m2, terminate,
    };
    pub use cubecl_macros::{CubeLaunch, CubeType, cube};
    pub use half::{bf16, f16};

    #[doc(hidden)]
    pub use crate::__cube;
    /// The expansion of the standard prelude's function.
    #[doc(hidden)]
    pub use crate::standard::prelude::size_of;
}

/// What generated code names. None of it is stable.
#[doc(hidden)]
pub mod __cube {
    pub use crate::array::{array, repeat};
    pub use crate::launch::{
        Argument, BufferItem, BufferKey, CubeCount, CubeDim, Exactly, KernelLauncher, LaunchArg,
        Static,
    };
    pub use crate::launch::{Cubes, Grid};
    pub use crate::primitive::Scalar;
    pub use crate::print::Printer;
    pub use crate::slice::SliceItem;
    pub use crate::stand_in::{Chosen, ChosenFloat, ChosenInt, ChosenNumber, LaunchSize};
    pub use crate::standard::functions;
    pub use crate::standard::overload::*;
    pub use crate::topology::{position, position_on_host, refuse_renamed_position};
    pub use crate::trace::*;
    pub use crate::{__fast_math, compares, fieldless, intrinsic, lifts};
    pub use cubecl_ir::{BinaryOp, Elem, UnaryOp};
    pub use cubecl_macros::{
        call_a_standard_function_by_its_module_or_mark_yours_with_cube, cube,
        give_its_impl_a_cube_attribute_or_call_it_in_comptime, mark_this_function_with_cube,
    };
    pub use cubecl_runtime::{ByteLayout, Client, Error, Storable};

    /// The traits that give expansions to the methods of types defined elsewhere.
    pub mod methods {
        pub use crate::array::TableIndex as _;
        pub use crate::math::expansions::*;
        pub use crate::slice::{IndexAny as _, VectorSlice as _};
        pub use crate::standard::expansions::*;
        pub use crate::trace::{
            AnyConversion as _, AnyReceiver as _, CloneExpansion as _, ComptimeValue as _,
            DefaultExpansion as _, HeldAtRunTime as _, InComptime as _, NoTarget as _,
            NotUnit as _, OwnType as _, Part as _, PlaceFirst as _, Returned as _,
            RuntimeValue as _, Target as _,
        };
    }
}

/// Runs ordinary Rust while a kernel is compiled. It sees constants and comptime values.
///
/// `let mut i = comptime!(0)` declares a comptime variable, which may change anywhere but under a
/// runtime condition.
#[macro_export]
macro_rules! comptime {
    ($($code:tt)*) => {{ $($code)* }};
}

/// Marks a `#[cube]` function's return type as known while compiling.
#[macro_export]
macro_rules! comptime_type {
    ($ty:ty) => {
        $ty
    };
}

/// Ends the kernel for this unit, from any depth of calls.
#[macro_export]
macro_rules! terminate {
    () => {
        $crate::__cube::kernel_only()
    };
}

/// Begins a `#[cube(fast_math)]` function. The host computes as Rust does.
#[doc(hidden)]
#[macro_export]
macro_rules! __fast_math {
    ($allowed:literal) => {};
}

/// The body of a function whose expansion is written by hand, after what the host computes if anything.
#[doc(hidden)]
#[macro_export]
macro_rules! intrinsic {
    (|$scope:tt| $expansion:expr $(,)?) => {
        $crate::__cube::kernel_only()
    };
    ($host:expr, |$scope:tt| $expansion:expr $(,)?) => {
        $host
    };
}
