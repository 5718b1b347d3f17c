//! The copy of a tensor whose contiguous axis is not its last.
//!
//! Neighbouring units would read a line apart. So a cube reads a tile down its columns into shared
//! memory, and writes it along its rows.

use super::{RawTensor, axes};
use crate::Binding;
use crate::prelude::*;
use crate::view::{
    BufferDescription, ChainedLayout, ConcreteLayout, ConcreteLayoutLaunch, Coords2d, Layout,
    LinearLayout, StridedLayout, SwizzledLayout, TensorLayout, View, ViewMut,
};
use crate::{Elem, Error};

/// A tile's rows and columns, which is as many as shared memory has banks.
const SIDE: u32 = 32;
/// The lines of a tile that a cube moves at once.
const LINES: u32 = 4;

/// Queues the copy of `from` to row-major order, if it has matrices that mostly fill their tiles.
pub(crate) fn copy(
    client: &Client,
    from: &RawTensor<'_>,
    to: Binding<'_>,
) -> Option<Result<(), Error>> {
    let (mut shape, mut strides): (Vec<_>, Vec<_>) =
        axes::runs(&from.axes).into_iter().rev().unzip();
    let mut out_strides = axes::row_major(&shape);
    let (columns, column_stride, _) = (shape.pop()?, strides.pop()?, out_strides.pop()?);
    let down = strides.iter().position(|&stride| stride == 1 && column_stride > 1)?;
    let (rows, _, row_stride) =
        (shape.remove(down), strides.remove(down), out_strides.remove(down));
    let side = |len: usize| u32::try_from(len).ok().filter(|&len| len >= SIDE / 2);
    let (rows, columns) = (side(rows)?, side(columns)?);
    let matrices = u32::try_from(shape.iter().product::<usize>()).ok()?;

    let (input, output) = (from.binding.elem, to.elem);
    let firsts = |strides: &[usize], elem| {
        BufferDescription::new(&shape, strides, elem).map(|all| ConcreteLayoutLaunch::new(all, ()))
    };
    let firsts = (firsts(&strides, input).ok()?, firsts(&out_strides, output).ok()?);
    let count = CubeCount::new_3d(columns.div_ceil(SIDE), rows.div_ceil(SIDE), matrices);
    Some(transpose::launch(
        client,
        count,
        CubeDim::new_2d(SIDE, LINES),
        from.binding,
        to,
        firsts,
        (rows, columns),
        (column_stride, row_stride),
        input,
        output,
    ))
}

/// `firsts` find each matrix, and `strides` are those of the axis that is not contiguous.
#[cube(launch)]
fn transpose<I: Numeric, O: Numeric>(
    from: &[I],
    to: &mut [O],
    firsts: (ConcreteLayout<LinearLayout>, ConcreteLayout<LinearLayout>),
    shape: Coords2d,
    strides: (usize, usize),
    #[define(I)] _input: Elem,
    #[define(O)] _output: Elem,
) {
    let (matrix, corner) = (CUBE_POS_Z as usize, (CUBE_POS_Y * SIDE, CUBE_POS_X * SIDE));
    let from =
        View::new(from, StridedLayout::new(firsts.0.to_source_pos(matrix), shape, (1, strides.0)));
    let mut to =
        ViewMut::new(to, StridedLayout::new(firsts.1.to_source_pos(matrix), shape, (strides.1, 1)));
    let (from, mut to) = (from.slice(corner, (SIDE, SIDE)), to.slice_mut(corner, (SIDE, SIDE)));

    let mut shared = Shared::<[I]>::new_slice((SIDE * SIDE) as usize);
    let banks = SwizzledLayout::new(shared.len(), SIDE.ilog2(), 0, SIDE.ilog2());
    let rows = TensorLayout::<Coords2d>::row_major((SIDE, SIDE));
    let mut tile = ViewMut::new(&mut shared, ChainedLayout::new(rows, banks));
    #[unroll]
    for line in (0..SIDE).step_by(LINES as usize) {
        let pos = (UNIT_POS_X, line + UNIT_POS_Y);
        tile.write(pos, from.read_checked(pos));
    }
    sync_cube();
    #[unroll]
    for line in (0..SIDE).step_by(LINES as usize) {
        let pos = (line + UNIT_POS_Y, UNIT_POS_X);
        to.write_checked(pos, O::cast_from(tile.read(pos)));
    }
}
