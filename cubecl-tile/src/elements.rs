//! Which elements of a tile a unit holds.
//!
//! A worker holds a grid of *fragments*. With tensor cores each is a matrix, of which a unit has some
//! elements. Without them the grid is a unit's own, and a fragment is one element.

use crate::{MmaKind, MmaLayout, WARPGROUP_ROWS};
use cubecl_core::cmma::{Matrix, MatrixIdent, MatrixLayout};
use cubecl_core::pipeline::warpgroup_pos;
use cubecl_core::prelude::*;
use cubecl_core::target::capabilities;
use cubecl_core::view::Coords2d;

/// One of a unit's elements.
#[derive(CubeType, Clone, Copy)]
pub(crate) struct Element {
    /// Its fragment's row and column in the grid, which are known while compiling.
    pub(crate) row: u32,
    pub(crate) column: u32,
    /// Its index in that fragment.
    pub(crate) index: u32,
    /// Where it is in the cube's tile.
    pub(crate) pos: Coords2d,
}

/// This unit's worker in the cube, and its position in that worker, which is a `team` of units in a plane.
#[cube]
pub fn worker_and_lane(#[comptime] team: u32) -> (u32, u32) {
    if team == 1 {
        return (UNIT_POS, 0);
    }
    (PLANE_POS * (PLANE_DIM / team) + UNIT_POS_PLANE / team, UNIT_POS_PLANE % team)
}

/// Where this plane's first fragment is in the cube's tile, or this unit's first element.
#[cube]
pub(crate) fn origin(#[comptime] layout: MmaLayout) -> Coords2d {
    let (layout, [rows, columns]) = comptime!((layout.of_planes(), layout.grid()));
    let ((mut worker, lane), across) = (worker_and_lane(layout.team), layout.workers[1]);
    if layout.kind == MmaKind::Plane && layout.team == 1 {
        // Such units take the rows of their plane, whatever their order in the cube.
        worker = PLANE_POS * PLANE_DIM + UNIT_POS_PLANE;
    }
    if layout.consumers > 1 {
        worker %= layout.workers[0] * across;
    }
    if layout.uses_tensor_cores() {
        let [m, n, _] = layout.fragment;
        (worker / across * (rows * m), worker % across * (columns * n))
    } else {
        (worker / across * rows, (worker % across * layout.team + lane) * layout.run)
    }
}

/// This warpgroup's first row in its tile.
#[cube]
pub(crate) fn warpgroup_top(#[comptime] layout: MmaLayout) -> u32 {
    if layout.workers[0] == 1 { 0 } else { warpgroup_pos() * WARPGROUP_ROWS }
}

/// Whether the layout's fragments are matrices whose elements only the running kernel can place.
#[cube]
pub(crate) fn is_opaque(#[comptime] layout: MmaLayout) -> comptime_type!(bool) {
    let device = capabilities();
    comptime!(layout.uses_tensor_cores() && !device.fragment_layouts)
}

/// A fragment of zeros.
#[cube]
pub(crate) fn fragment<E: Numeric>(
    #[comptime] ident: MatrixIdent,
    #[comptime] layout: MmaLayout,
) -> Matrix<E> {
    let [m, n, k] = comptime!(layout.fragment.map(|len| len as usize));
    Matrix::from_value(ident, m, n, k, MatrixLayout::Undefined, E::from_int(0))
}

/// So many fragments of zeros, or none if the layout has no tensor cores.
#[cube]
pub(crate) fn fragments<E: Numeric>(
    #[comptime] ident: MatrixIdent,
    #[comptime] count: u32,
    #[comptime] layout: MmaLayout,
) -> Sequence<Matrix<E>> {
    let mut fragments = Sequence::new();
    #[unroll]
    for _ in 0..comptime!(if layout.uses_tensor_cores() { count } else { 0 }) {
        fragments.push(fragment::<E>(ident, layout));
    }
    fragments
}

/// Calls `body` for each element that this unit holds of an accumulator of `A`, in the first so many
/// `columns` of the grid.
#[cube]
pub(crate) fn each_element<A: Numeric>(
    #[comptime] layout: MmaLayout,
    #[comptime] columns: u32,
    mut body: impl FnMut(Element),
) {
    let ((top, left), [rows, _]) = (origin(layout), layout.grid());
    let mut in_each_fragment = |index: u32, (down, across): Coords2d| {
        let first = (top + down, left + across);
        #[unroll]
        for nth in 0..rows * columns {
            let (row, column) = (nth / columns, nth % columns);
            let offset = comptime!(layout.offset(row, column));
            body(Element { row, column, index, pos: (first.0 + offset.0, first.1 + offset.1) });
        }
    };
    if layout.uses_tensor_cores() {
        let (sample, is_opaque) =
            (fragment::<A>(MatrixIdent::Accumulator, layout), is_opaque(layout));
        #[unroll(!is_opaque)]
        for index in 0..sample.len() {
            in_each_fragment(index, sample.position(index));
        }
    } else {
        in_each_fragment(0, (0, 0));
    }
}

/// A barrier for the units that hold the same rows as this one.
#[cube]
#[track_caller]
pub(crate) fn sync_rows(#[comptime] layout: MmaLayout) {
    if layout.workers[1] > 1 {
        sync_cube();
    } else if layout.team > 1 {
        sync_plane();
    }
}
