//! Which cube computes which tile of which matrix.

use crate::plan::KernelPlan;
use crate::tiling::Loading;
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords2d, StridedLayout};

/// Rows of the result that consecutive tiles go down before moving right. Cubes that run together
/// then share few rows and columns of the operands, which stay in cache.
const GROUP_ROWS: u32 = 2048;

/// How a product is cut up. A cluster's cubes, one under another, count as one tile.
#[derive(CubeType, CubeLaunch)]
pub struct Schedule {
    /// Rows and columns of tiles in each matrix.
    pub tiles: Coords2d,
    pub batches: u32,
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
/// a TMA kernel adds votes to its main loop.
#[cube]
fn divisor<N: Int>(count: N, #[comptime] unchecked: bool) -> N {
    if unchecked { count.max(N::from_int(1)) } else { count }
}

#[cube]
impl Schedule {
    pub fn work(&self, tile: u32, batch: u32, split: u32, #[comptime] plan: KernelPlan) -> Work {
        let ([_, n, k], m) =
            comptime!((plan.tiling.cube, plan.tiling.cube[0] * plan.tiling.cluster));
        let group = (GROUP_ROWS / m).clamp(1, 16);
        let (rows, columns) = self.tiles;
        let uses_tma = comptime!(plan.tiling.loading == Loading::Tma);
        let group_len = divisor(rows.min(group) * columns, uses_tma);
        let (first_row, in_group) = (tile / group_len * group, tile % group_len);
        let group_rows = divisor((rows - first_row).min(group), uses_tma);
        let (m, n) = self.extent.unwrap_or((m, n));
        let origin = ((first_row + in_group % group_rows) * m, in_group / group_rows * n);
        if plan.tiling.splits == 1 {
            return Work { batch, split: 0, origin, start: 0, steps: self.steps };
        }
        // The first splits take the steps that are left over.
        let (share, extra) = (self.steps / plan.tiling.splits, self.steps % plan.tiling.splits);
        let start = (split * share + split.min(extra)) * k;
        Work { batch, split, origin, start, steps: share + (split < extra) as u32 }
    }

    /// Calls `f` with each work of a persistent cube. Its cluster takes every nth.
    pub fn for_each_work(&self, #[comptime] plan: KernelPlan, mut f: impl FnMut(&Work)) {
        let mut item = CUBE_POS_X / plan.tiling.cluster;
        while item < self.tiles.0 * self.tiles.1 * self.batches * plan.tiling.splits {
            let mut work = self.item(item, plan);
            work.origin.0 += CUBE_POS_X % plan.tiling.cluster * plan.tiling.cube[0];
            f(&work);
            item += CUBE_COUNT_X / plan.tiling.cluster;
        }
    }

    fn item(&self, item: u32, #[comptime] plan: KernelPlan) -> Work {
        let (tiles, batches) =
            (divisor(self.tiles.0 * self.tiles.1, true), divisor(self.batches, true));
        let matrix = item / tiles;
        let (batch, split) = if plan.tiling.splits == 1 {
            (matrix, 0u32)
        } else {
            (matrix % batches, matrix / batches)
        };
        self.work(item % tiles, batch, split, plan)
    }

    /// Which of the output's matrices `work` goes to, where each split has its own.
    pub fn output(&self, work: &Work) -> u32 {
        work.split * self.batches + work.batch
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
