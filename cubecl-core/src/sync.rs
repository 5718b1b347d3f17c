//! Barriers.

use crate::intrinsic;
use crate::prelude::*;
use cubecl_ir::{Barrier, Op};

/// Waits for every unit of the cube, and shows each the others' writes to shared memory. All of
/// the cube's units must reach the same call.
#[cube]
pub fn sync_cube() {
    intrinsic!(|scope| scope.build(|b| b.push(Op::Barrier(Barrier::Cube))))
}

/// [`sync_cube`], which also shows the cube's writes to buffers.
#[cube]
pub fn sync_storage() {
    intrinsic!(|scope| scope.build(|b| b.push(Op::Barrier(Barrier::Storage))))
}

/// [`sync_cube`], for the units of one plane.
#[cube]
pub fn sync_plane() {
    intrinsic!(|scope| scope.build(|b| b.push(Op::Barrier(Barrier::Plane))))
}
