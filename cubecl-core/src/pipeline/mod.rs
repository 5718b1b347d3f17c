//! Copies and products that run beside a unit, from which pipelines are built.
//!
//! [`copy_async`] works everywhere. Each other item needs a [capability](crate::Capabilities), and
//! a launch on a device without it is refused by name.
//!
//! Ranges and alignments are checked like any index. The order of steps is not: as with
//! [`sync_cube`], a missing wait gives wrong results and a missing arrival hangs, unless a fault
//! caused it. The `cpu` device finds both, and names the line.
//!
//! ```
//! # use cubecl_core as cubecl;
//! use cubecl::pipeline::{commit_copies, copy_async, wait_copies};
//! use cubecl::prelude::*;
//!
//! #[cube(launch)]
//! fn reverse(x: &[u32], out: &mut [u32]) {
//!     let (mut stage, own) = (Shared::<[u32]>::new_slice(4), UNIT_POS as usize);
//!     copy_async(&mut stage[own], x, own, own < x.len());
//!     commit_copies();
//!     // Work that does not need the stage goes here.
//!     wait_copies(0);
//!     sync_cube();
//!     out[own] = stage[3 - own];
//! }
//!
//! # fn main() -> Result<(), cubecl::Error> {
//! # let client = cubecl_cpu::open(0)?;
//! let (x, mut out) = (client.upload(&[1, 2, 3])?, client.zeros(4)?);
//! reverse::launch(&client, CubeCount::new_single(), CubeDim::new_1d(4), &x, &mut out)?;
//! assert_eq!(client.read(&out)?, [0, 3, 2, 1]);
//! # Ok(())
//! # }
//! ```

mod barrier;
mod cluster;
mod copy;
mod tensor_map;
mod warpgroup;

pub use barrier::Barrier;
pub use cluster::Cluster;
pub use copy::{commit_copies, copy_async, wait_copies};
pub(crate) use tensor_map::TensorMapKey;
pub use tensor_map::{TensorMap, commit_stores, publish_shared, wait_stores};
pub use warpgroup::{
    Lines, WARPGROUP_ROWS, WARPGROUP_UNITS, WarpgroupMatrix, acquire_registers, release_registers,
    sync_warpgroup, warpgroup_pos,
};

use crate::intrinsic;
use crate::prelude::*;
use crate::slice::{RawSlice, check};
use crate::trace::{Address, Scope};
use cubecl_ir::{BinaryOp, CompareOp, MemoryId, Op, PipelineOp, Space, Step, Value};

/// The length of a line whose 16-byte pieces shared memory permutes, so that the same piece of
/// eight lines is in eight different banks. A kernel sees no difference but speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Swizzle {
    /// Nothing is permuted.
    None,
    /// Lines of 32 bytes.
    B32,
    /// Lines of 64 bytes.
    B64,
    /// Lines of 128 bytes.
    B128,
}

impl Swizzle {
    /// The bytes in a line, or 0.
    pub fn bytes(self) -> u32 {
        [0, 32, 64, 128][self as usize]
    }

    /// The swizzle whose lines have so many `bytes`, if there is one, and otherwise `None`.
    pub fn of_bytes(bytes: u32) -> Self {
        [Self::B32, Self::B64, Self::B128]
            .into_iter()
            .find(|one| one.bytes() == bytes)
            .unwrap_or(Self::None)
    }
}

#[cube]
impl<T: CubePrimitive> Shared<[T]> {
    /// A swizzled slice of `len` items. A device without `swizzles` makes a plain one.
    pub fn new_swizzled(#[comptime] len: usize, #[comptime] swizzle: Swizzle) -> Self {
        intrinsic!(|scope| {
            // The permutation stays within a line, so the last must be whole.
            let item_bytes = scope.elem::<T>().size() * T::width();
            let line = (swizzle.bytes() as usize).max(1);
            let shared = Self::_new_slice_inside_a_cube_impl(__cube::Comptime(len), scope)?.0;
            if !len.saturating_mul(item_bytes).is_multiple_of(line) {
                scope.error(format_args!(
                    "{len} items of {item_bytes} bytes are not whole lines of {line}"
                ));
            }
            scope.build(|b| b.kernel[shared.raw().memory].swizzle = swizzle.bytes());
            shared
        })
    }
}

/// A place in shared memory, and whether it passed its checks.
#[derive(Clone, Copy)]
struct Spot {
    memory: MemoryId,
    position: Value,
    valid: Value,
}

impl Spot {
    fn new(
        memory: MemoryId,
        position: Value,
        valid: Value,
        what: &str,
        scope: &Scope,
    ) -> Option<Self> {
        if !matches!(scope.build(|b| b.kernel[memory].space), Space::Shared(_)) {
            scope.error(format_args!("{what} must be in shared memory"));
            return None;
        }
        Some(Self { memory, position, valid })
    }

    fn item(address: Address, what: &str, scope: &Scope) -> Option<Self> {
        let (position, valid) = scope.build(|b| (address.index.get(b), address.valid.get(b)));
        Self::new(address.memory, position, valid, what, scope)
    }

    /// The start of a slice that needs `len` scalars, where the bits of `zeros` must be clear.
    fn tile(slice: RawSlice, len: usize, zeros: usize, what: &str, scope: &Scope) -> Option<Self> {
        let (position, available) = slice.regroup(1, scope).bounds(scope);
        let [len, zeros, none] = [len, zeros, 0].map(|number| scope.index_constant(number));
        let (fits, aligned) = scope.build(|b| {
            let stray = b.binary(BinaryOp::And, position, zeros);
            (b.compare(CompareOp::Le, len, available), b.compare(CompareOp::Eq, stray, none))
        });
        let mut spot =
            Self::new(slice.memory, position, scope.build(|b| b.constant(true)), what, scope)?;
        spot.require(fits, "a tile reaches past the end of its slice", scope);
        spot.require(aligned, "a tile's start is not aligned", scope);
        Some(spot)
    }

    /// Moves the place to its array's start if it has failed a check so far.
    fn clamp_to_start(&mut self, scope: &Scope) {
        let start = scope.index_constant(0);
        self.position = scope.build(|b| b.select(self.valid, self.position, start));
    }

    /// Adds a check, which faults with `cause`.
    fn require(&mut self, holds: Value, cause: &'static str, scope: &Scope) {
        let holds = check(holds, cause, scope);
        self.valid = scope.build(|b| b.binary(BinaryOp::And, self.valid, holds));
    }
}

/// Emits `step`, to be skipped if one of its places failed a check.
fn emit(step: Step, spots: &[Spot], operands: &[Value], scope: &Scope) {
    let places = spots.iter().map(|spot| (spot.memory, spot.position)).collect();
    emit_op(
        PipelineOp { step, places, operands: operands.into(), accumulator: None, lhs: None },
        spots,
        scope,
    );
}

fn emit_op(op: PipelineOp, spots: &[Spot], scope: &Scope) {
    scope.build(|b| {
        let always = b.constant(true);
        let valid = spots.iter().fold(always, |all, spot| b.binary(BinaryOp::And, all, spot.valid));
        b.when(valid, |b| b.push(Op::Pipeline(Box::new(op))));
    });
}
