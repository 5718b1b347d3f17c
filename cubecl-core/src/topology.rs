//! Where a unit is.

use crate::launch::{CUBE_COUNT_WORD, CUBE_OFFSET_WORD};
use crate::prelude::Scalar;
use crate::primitive::USIZE;
use crate::trace::{Expand, IntoExpand, Scope, kernel_only};
use cubecl_ir::Axis::{self, X, Y, Z};
use cubecl_ir::{BinaryOp, Builder, Builtin, Elem, Op, Value};

type Recipe = fn(&mut Builder) -> Value;

macro_rules! positions {
    ($($(#[$doc:meta])* $name:ident: $ty:ty = $recipe:expr;)*) => {
        /// Statics, so that an expansion can tell each from a user's constant by its address.
        pub(crate) mod positions {$(
            $(#[$doc])*
            // A constant may share a static's storage, but none will have this value.
            pub static $name: $ty = 0xC0BE_5EED;
        )*}

        fn recipe<T>(item: &T) -> Option<(&'static str, Recipe)> {
            $(if std::ptr::addr_eq(item, &positions::$name) && size_of::<T>() == size_of::<$ty>() {
                return Some((stringify!($name), $recipe));
            })*
            None
        }
    };
}

positions! {
    /// The unit's position among all of the launch's, with X fastest.
    ABSOLUTE_POS: usize = |b| linear(b, USIZE, absolute_pos, absolute_len);
    /// The unit's position among all of the launch's, along X.
    ABSOLUTE_POS_X: u32 = |b| absolute_pos(b, X, Elem::U32);
    /// The unit's position among all of the launch's, along Y.
    ABSOLUTE_POS_Y: u32 = |b| absolute_pos(b, Y, Elem::U32);
    /// The unit's position among all of the launch's, along Z.
    ABSOLUTE_POS_Z: u32 = |b| absolute_pos(b, Z, Elem::U32);
    /// The cube's position in the grid, with X fastest.
    CUBE_POS: usize = |b| linear(b, USIZE, cube_pos, cube_count);
    /// The cube's position along X.
    CUBE_POS_X: u32 = |b| cube_pos(b, X, Elem::U32);
    /// The cube's position along Y.
    CUBE_POS_Y: u32 = |b| cube_pos(b, Y, Elem::U32);
    /// The cube's position along Z.
    CUBE_POS_Z: u32 = |b| cube_pos(b, Z, Elem::U32);
    /// The number of cubes in the grid.
    CUBE_COUNT: usize = |b| {
        let [x, y, z] = Axis::ALL.map(|axis| cube_count(b, axis, USIZE));
        let layer = b.binary(BinaryOp::Mul, x, y);
        b.binary(BinaryOp::Mul, layer, z)
    };
    /// The number of cubes along X.
    CUBE_COUNT_X: u32 = |b| cube_count(b, X, Elem::U32);
    /// The number of cubes along Y.
    CUBE_COUNT_Y: u32 = |b| cube_count(b, Y, Elem::U32);
    /// The number of cubes along Z.
    CUBE_COUNT_Z: u32 = |b| cube_count(b, Z, Elem::U32);
    /// The unit's position in its cube, with X fastest.
    UNIT_POS: u32 = unit_in_cube;
    /// The unit's position in its cube, along X.
    UNIT_POS_X: u32 = |b| unit_pos(b, X, Elem::U32);
    /// The unit's position in its cube, along Y.
    UNIT_POS_Y: u32 = |b| unit_pos(b, Y, Elem::U32);
    /// The unit's position in its cube, along Z.
    UNIT_POS_Z: u32 = |b| unit_pos(b, Z, Elem::U32);
    /// The number of units in a cube.
    CUBE_DIM: u32 = |b| b.constant(b.kernel.units());
    /// The number of units in a cube, along X.
    CUBE_DIM_X: u32 = |b| cube_dim(b, X, Elem::U32);
    /// The number of units in a cube, along Y.
    CUBE_DIM_Y: u32 = |b| cube_dim(b, Y, Elem::U32);
    /// The number of units in a cube, along Z.
    CUBE_DIM_Z: u32 = |b| cube_dim(b, Z, Elem::U32);
    /// The number of units in a full plane.
    PLANE_DIM: u32 = |b| b.builtin(Builtin::PlaneDim);
    /// The plane's position in its cube.
    PLANE_POS: u32 = |b| b.builtin(Builtin::PlanePos);
    /// The unit's position in its plane.
    UNIT_POS_PLANE: u32 = |b| b.builtin(Builtin::UnitPosPlane);
}

type PerAxis = fn(&mut Builder, Axis, Elem) -> Value;

pub(crate) fn unit_in_cube(b: &mut Builder) -> Value {
    linear(b, Elem::U32, unit_pos, cube_dim)
}

fn cube_dim(b: &mut Builder, axis: Axis, elem: Elem) -> Value {
    b.int(elem, b.kernel.cube_dim[axis as usize])
}

fn cube_count(b: &mut Builder, axis: Axis, elem: Elem) -> Value {
    let count = b.value(Op::Param(CUBE_COUNT_WORD + axis as u32), Elem::U32);
    b.cast(count, elem)
}

fn unit_pos(b: &mut Builder, axis: Axis, elem: Elem) -> Value {
    if b.kernel.cube_dim[axis as usize] == 1 {
        return b.int(elem, 0);
    }
    let position = b.builtin(Builtin::UnitPos(axis));
    b.cast(position, elem)
}

/// A grid past the device's limits runs in pieces, each of which is told where it starts.
fn cube_pos(b: &mut Builder, axis: Axis, elem: Elem) -> Value {
    let start = b.value(Op::Param(CUBE_OFFSET_WORD + axis as u32), Elem::U32);
    let in_piece = b.builtin(Builtin::CubePos(axis));
    let position = b.binary(BinaryOp::Add, start, in_piece);
    b.cast(position, elem)
}

fn absolute_pos(b: &mut Builder, axis: Axis, elem: Elem) -> Value {
    let [cube, dim, unit] = [cube_pos, cube_dim, unit_pos].map(|of: PerAxis| of(b, axis, elem));
    multiply_add(b, cube, dim, unit)
}

fn absolute_len(b: &mut Builder, axis: Axis, elem: Elem) -> Value {
    let (count, dim) = (cube_count(b, axis, elem), cube_dim(b, axis, elem));
    b.binary(BinaryOp::Mul, count, dim)
}

fn multiply_add(b: &mut Builder, x: Value, y: Value, z: Value) -> Value {
    let product = b.binary(BinaryOp::Mul, x, y);
    b.binary(BinaryOp::Add, product, z)
}

fn linear(b: &mut Builder, elem: Elem, position: PerAxis, len: PerAxis) -> Value {
    [Y, X].into_iter().fold(position(b, Z, elem), |outer, axis| {
        let (len, inner) = (len(b, axis, elem), position(b, axis, elem));
        multiply_add(b, outer, len, inner)
    })
}

/// The value of an item that has a position's name, which may still be a user's constant.
pub fn position<T: Scalar>(item: &T, scope: &Scope) -> Expand<T> {
    match recipe(item) {
        Some((_, recipe)) => Expand::new([scope.build(recipe)]),
        None => (*item).into_expand(scope),
    }
}

/// [`position`], when a kernel's function runs on the host.
#[track_caller]
pub fn position_on_host<T: Copy>(item: &T) -> T {
    if recipe(item).is_some() { kernel_only() } else { *item }
}

/// Fails if `item`, which an expansion is about to take for a constant, is a position.
pub fn refuse_renamed_position<T>(item: &T, scope: &Scope) {
    if let Some((name, _)) = recipe(item) {
        scope.error(format_args!("`{name}` must be used by that name"));
    }
}
