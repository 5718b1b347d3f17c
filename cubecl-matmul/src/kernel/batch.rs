//! Which cube computes which tile of which matrix.

use crate::MatmulPlan;
use cubecl_core::prelude::*;
use cubecl_std::{Coords2d, StridedLayout};

/// Rows of tiles that consecutive cubes go down before moving right. Cubes that run together then
/// share few rows and columns of the operands, which stay in cache.
const GROUP_ROWS: u32 = 8;

/// The layout of this cube's matrix in `tensor`, whose vectors run along `axis`.
#[cube]
pub fn matrix<E: Numeric, N: Size>(
    tensor: &Tensor<Vector<E, N>>,
    #[comptime] axis: usize,
) -> StridedLayout {
    let (rows, columns) = (tensor.rank() - 2, tensor.rank() - 1);
    let mut batch = CUBE_POS_Y as usize;
    let mut offset = 0;
    #[unroll]
    for outer in (0..rows).rev() {
        let position = if outer == 0 { batch } else { batch % tensor.shape(outer) };
        offset += position * tensor.stride(outer);
        batch /= tensor.shape(outer);
    }
    let shape = (tensor.shape(rows) as u32, tensor.shape(columns) as u32);
    StridedLayout::new(offset, shape, (tensor.stride(rows), tensor.stride(columns)))
        .vectorized(axis, N::value())
}

/// The first row and column of this cube's tile, in a result of `shape`.
#[cube]
pub fn origin(shape: Coords2d, #[comptime] plan: MatmulPlan) -> Coords2d {
    let [m, n, _] = plan.tiling.cube;
    let (rows, columns) = (shape.0.div_ceil(m), shape.1.div_ceil(n));
    let group_len = rows.min(GROUP_ROWS) * columns;
    let (first_row, in_group) = (CUBE_POS_X / group_len * GROUP_ROWS, CUBE_POS_X % group_len);
    let group_rows = (rows - first_row).min(GROUP_ROWS);
    ((first_row + in_group % group_rows) * m, in_group / group_rows * n)
}
