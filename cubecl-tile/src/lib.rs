//! The parts of a tiled kernel. Programs use this as `cubecl::tile`.
//!
//! ```text
//! View, TensorMap ──Loader──▶ Stage ──mma──▶ Accumulator ──epilogue──▶ ViewMut, TensorMap
//!                   └──── Pipeline ────┘       │      ▲
//!                                     RowVector, LeftOperand
//! ```
//!
//! The host picks an [`MmaLayout`] for a cube's tile of a product, from the device's capabilities. The
//! same kernel then multiplies by `wgmma`, by other tensor cores, by planes or by units.
//!
//! Every unit of the cube makes each call together. Where each worker has whole rows, as in
//! [`MmaLayout::by_rows`], a plane or a warpgroup of tensor cores may skip a step's multiplying, but not its pipeline.
//!
//! ```
//! # mod cubecl { pub use {cubecl_core::{*, view as std}, cubecl_tile as tile}; }
//! # use cubecl::TensorHandle;
//! use cubecl::prelude::*;
//! use cubecl::std::{Coords2d, View, ViewMut};
//! use cubecl::tile::{Accumulator, AsyncLoader, Mma, MmaLayout, Pipeline};
//!
//! type Matrix<'a> = View<'a, Vector<f16, Const<8>>, Coords2d>;
//! type Output<'a> = ViewMut<'a, Vector<f32, Const<4>>, Coords2d>;
//!
//! #[cube(launch)]
//! fn product(a: Matrix<'_>, b: Matrix<'_>, mut c: Output<'_>, #[comptime] layout: MmaLayout) {
//!     let [m, n, k] = layout.shape();
//!     let (top, left) = (CUBE_POS_Y * m, CUBE_POS_X * n);
//!     let mut pipeline = Pipeline::new((
//!         AsyncLoader::new(&a, (top, 0), layout.lhs_stages(3)),
//!         AsyncLoader::new(&b, (0, left), layout.rhs_stages(3)),
//!     ));
//!     let mut accumulator = Accumulator::filled(layout, 0.0f32);
//!     pipeline.mainloop(a.shape().1.div_ceil(k), &mut Mma::new(&mut accumulator));
//!     accumulator.store(&mut c, (top, left));
//! }
//!
//! # fn main() -> Result<(), cubecl::Error> {
//! # let client = cubecl_cpu::open(0)?;
//! let layout = MmaLayout::new::<f16, f32>(client.capabilities(), [64, 64, 32])?;
//! let ones = TensorHandle::upload(&client, &[f16::ONE; 72 * 72], &[72, 72])?;
//! let mut c = TensorHandle::zeros(&client, &[72, 72])?;
//! product::launch(&client, CubeCount::new_2d(2, 2), layout.cube_dim(), &ones, &ones, &mut c, layout)?;
//! assert_eq!(c.read(&client)?, [72.0; 72 * 72]);
//! # Ok(())
//! # }
//! ```

#![warn(unreachable_pub)]

mod accumulator;
mod convert;
mod elements;
mod epilogue;
mod layout;
mod loader;
mod mma;
mod operand;
mod pipeline;
mod rows;
mod stage;

pub use accumulator::Accumulator;
#[doc(inline)]
pub use cubecl_core::{Epilogue, VirtualEpilogue, VirtualEpilogueLaunch};
pub use elements::worker_and_lane;
pub use epilogue::{EpilogueTile, TmaStorer};
pub use layout::{MmaKind, MmaLayout};
pub use loader::{
    AsyncLoader, Asynchronous, Convert, CopyMechanism, DirectLoader, Immediate, Loader, Loaders,
    LoadingStrategy, SharedLoader, StageConfig, Staged, Strategy, SyncLoader, ThreadLayout,
    TmaLoader, Transfer, Transform,
};
pub use mma::{Mma, TileMatmul};
pub use operand::LeftOperand;
pub use pipeline::{Pipeline, Producer};
pub use rows::RowVector;
pub use stage::{
    FilledStage, SharedStage, SharedStages, Stage, StageLayout, TileKind, ViewStage, read_run,
};

use cubecl_core::Elem;
use cubecl_core::pipeline::{WARPGROUP_ROWS, WARPGROUP_UNITS};
use cubecl_core::prelude::*;
use cubecl_core::target::{elem_of, require};

/// How many of `elem` fill 16 bytes, which is the widest access that any device makes.
fn lanes(elem: Elem) -> u32 {
    16 / elem.size() as u32
}

/// Fails the launch if there is a `problem`.
#[cube]
#[track_caller]
fn refuse_if(#[comptime] problem: Option<String>) {
    require(problem.is_none(), comptime!(problem.clone().unwrap_or_default()));
}

/// Fails the launch unless `E`, the type of `what`, is the `wanted` type of its `layout`.
#[cube]
#[track_caller]
fn require_type<E: Numeric>(
    #[comptime] what: &'static str,
    #[comptime] wanted: Elem,
    #[comptime] layout: MmaLayout,
) {
    let elem = elem_of::<E>();
    require(
        elem == wanted,
        comptime!(format!("{what} is {elem}, and the layout is for {wanted}: {layout}")),
    );
}
