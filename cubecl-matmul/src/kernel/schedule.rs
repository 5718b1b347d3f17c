//! Which cube computes which tile of which matrix.

mod persistent;

pub(crate) use persistent::{PersistentSchedule, persistent_schedule};

use crate::problem::Problem;
use crate::{Tile, Tiling};
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords2d, StridedLayout};

/// The rows of tiles in a group, which consecutive tiles go down before moving right. Cubes that run
/// together then share few rows and columns of the operands, which stay in cache.
fn group_rows(tiling: Tiling) -> u32 {
    (2048 / (tiling.cube[0] * tiling.cluster)).clamp(1, 16)
}

/// Elements from one split's partial sums to the next's.
pub(crate) fn split_stride(problem: &Problem<'_>, tiling: Tiling) -> usize {
    if tiling.splits > 1 { problem.outputs() as usize } else { 0 }
}

/// How a product is cut up, for cubes that each take one tile.
#[derive(CubeType, CubeLaunch)]
pub struct Schedule {
    /// Rows and columns of tiles in each matrix.
    pub tiles: Coords2d,
    /// Steps along k in all.
    pub steps: u32,
    /// A tile's rows and columns, where those are not the tiling's.
    pub extent: Option<Coords2d>,
}

/// One tile of the result, over some of the terms.
#[derive(CubeType)]
pub struct Work {
    pub batch: u32,
    pub split: u32,
    /// The tile's first row and column.
    pub origin: Coords2d,
    /// Its first term.
    pub start: u32,
    pub steps: u32,
}

/// A count that is never zero. If `unchecked`, the compiler is shown that, since one check anywhere in
/// a kernel with TMA or `wgmma` adds votes to its main loop.
#[cube]
fn divisor<N: Int>(count: N, #[comptime] unchecked: bool) -> N {
    if unchecked { count.max(N::from_int(1)) } else { count }
}

#[cube]
impl Work {
    /// One `split` of a tile that has so many `steps` in all.
    fn new(
        batch: u32,
        split: u32,
        origin: Coords2d,
        steps: u32,
        #[comptime] tiling: Tiling,
    ) -> Self {
        if tiling.splits == 1 {
            return Work { batch, split: 0, origin, start: 0, steps };
        }
        // The first splits take the steps that are left over.
        let (share, extra) = (steps / tiling.splits, steps % tiling.splits);
        let start = (split * share + split.min(extra)) * tiling.cube[2];
        Work { batch, split, origin, start, steps: share + (split < extra) as u32 }
    }
}

#[cube]
impl Schedule {
    pub fn work(&self, tile: u32, batch: u32, split: u32, #[comptime] tiling: Tiling) -> Work {
        let ([m, n, _], group) = comptime!((tiling.cube, group_rows(tiling)));
        let (rows, columns) = self.tiles;
        let unchecked = comptime!(tiling.tile == Tile::Warpgroup);
        let group_len = divisor(rows.min(group) * columns, unchecked);
        let (first_row, in_group) = (tile / group_len * group, tile % group_len);
        let own_rows = divisor((rows - first_row).min(group), unchecked);
        let (m, n) = self.extent.unwrap_or((m, n));
        let origin = ((first_row + in_group % own_rows) * m, in_group / own_rows * n);
        Work::new(batch, split, origin, self.steps, tiling)
    }
}

/// The layout of one `batch` of `tensor`, moved by `offset`, in scalars.
#[cube]
pub(crate) fn matrix<T: CubePrimitive>(
    tensor: &Tensor<T>,
    batch: u32,
    offset: usize,
) -> StridedLayout {
    matrix_with(tensor, batch, offset, false)
}

/// [`matrix`], with each [`divisor`] `unchecked` or not.
#[cube]
pub(crate) fn matrix_with<T: CubePrimitive>(
    tensor: &Tensor<T>,
    batch: u32,
    mut offset: usize,
    #[comptime] unchecked: bool,
) -> StridedLayout {
    let (rows, columns) = (tensor.rank() - 2, tensor.rank() - 1);
    let mut batch = batch as usize;
    #[unroll]
    for outer in (0..rows).rev() {
        let len = divisor(tensor.shape(outer), unchecked);
        let position = if outer == 0 { batch } else { batch % len };
        offset += position * tensor.stride(outer);
        batch /= len;
    }
    let shape = (tensor.shape(rows) as u32, tensor.shape(columns) as u32);
    StridedLayout::new(offset, shape, (tensor.stride(rows), tensor.stride(columns)))
}
