//! Barriers and fences.

use crate::intrinsic;
use crate::prelude::*;
use crate::trace::Scope;
use cubecl_ir::{Barrier, Fence, Op};
use std::sync::atomic::Ordering;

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

/// Orders the unit's accesses around its atomics, for every unit of the launch, as Rust's
/// [`fence`](std::sync::atomic::fence) does. It waits for no one, and needs
/// [`Capabilities::fences`](crate::Capabilities::fences).
///
/// A release covers what the unit's cube did before their last [`sync_storage`], too. The next one passes
/// an acquire on to the cube.
#[cube]
pub fn fence(#[comptime] order: Ordering) {
    intrinsic!(std::sync::atomic::fence(order), |scope| {
        if order == Ordering::Relaxed {
            scope.error("a fence cannot be `Relaxed`");
        }
        push_fence(order, scope)
    })
}

/// Emits the fence of an `order`, if it has one.
pub(crate) fn push_fence(order: Ordering, scope: &Scope) {
    let fence = match order {
        Ordering::Relaxed => return,
        Ordering::Acquire => Fence::Acquire,
        Ordering::Release => Fence::Release,
        Ordering::AcqRel => Fence::AcqRel,
        _ => Fence::SeqCst,
    };
    scope.build(|b| b.push(Op::Fence(fence)));
}
