//! What a kernel can ask while it is compiled. Each result is a comptime value.
//!
//! ```
//! # use cubecl_core as cubecl;
//! use cubecl::prelude::*;
//! use cubecl::target::{capabilities, cube_units, require};
//!
//! #[cube(launch)]
//! fn count(out: &mut [u32]) {
//!     let (device, units) = (capabilities(), cube_units());
//!     require(units <= 4, comptime!(format!("it counts to 4, and not {units}")));
//!     out[0] = if comptime!(device.planes.is_some()) { plane_sum(1) } else { units };
//! }
//!
//! # let client = cubecl_cpu::open(0)?;
//! let (one, mut out) = (CubeCount::new_single(), client.zeros(1)?);
//! let error = count::launch(&client, one, CubeDim::new_1d(5), &mut out).unwrap_err();
//! assert!(error.to_string().contains("it counts to 4, and not 5"));
//! # Ok::<(), cubecl::Error>(())
//! ```

use crate::prelude::*;
use crate::primitive::{elem_among, host_only};
use crate::{Capabilities, Elem, intrinsic};

/// The capabilities of the device that the kernel is compiled for.
#[cube]
pub fn capabilities() -> comptime_type!(Capabilities) {
    intrinsic!(|scope| scope.device.clone())
}

/// The units in a cube: [`CUBE_DIM`], as a comptime value.
#[cube]
pub fn cube_units() -> comptime_type!(u32) {
    intrinsic!(|scope| scope.build(|b| b.kernel.units()))
}

/// Whether indices are checked here, as they are except under `launch_unchecked`.
#[cube]
pub fn is_checked() -> comptime_type!(bool) {
    intrinsic!(true, |scope| scope.is_checked())
}

/// The type of a `T`'s lanes, as a value. For a type that the launch chooses, call it outside
/// `comptime!`.
#[cube]
pub fn elem_of<T: CubePrimitive>() -> comptime_type!(Elem) {
    intrinsic!(host_only::<T>(), |scope| elem_among::<T>(&scope.chosen))
}

/// Fails the launch with an [`Error::Compile`](crate::Error::Compile) unless a condition `holds`. On
/// the host it panics.
#[cube]
pub fn require(#[comptime] holds: bool, #[comptime] problem: String) {
    intrinsic!(assert!(holds, "{problem}"), |scope| {
        if !holds {
            scope.error(problem);
            return None;
        }
    })
}
