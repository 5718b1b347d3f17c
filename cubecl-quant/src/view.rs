//! A quantised tensor, as a kernel's parameter.

use crate::factors::FactorsView;
use crate::storage::{Storage, first_quad};
use crate::{Block, Format};
use cubecl_core::prelude::*;
use cubecl_core::target::is_checked;

/// A kernel's parameter for a [`QuantizedTensor`](crate::QuantizedTensor) of any format. Its argument is
/// [`tensor.view()`](crate::QuantizedTensor::view).
///
/// It has the rows as they are stored, even if the tensor is transposed. Loads are fastest where neighbouring units
/// take neighbouring rows, from a multiple of 32.
#[derive(CubeType, CubeLaunch)]
pub struct QuantizedView {
    pub(crate) quads: &'static [Vector<u32, Const<4>>],
    pub(crate) rest: Option<&'static [u16]>,
    pub(crate) scales: Option<FactorsView>,
    pub(crate) zero_points: Option<FactorsView>,
    /// Matrices, rows in each, and blocks in a row.
    pub(crate) extent: (u32, u32, u32),
    #[cube(comptime)]
    pub(crate) storage: Storage,
}

#[cube]
fn last(count: u32) -> u32 {
    count.max(1) - 1
}

#[cube]
impl QuantizedView {
    /// The blocks' format.
    pub fn format(&self) -> comptime_type!(Format) {
        comptime!(self.storage.format)
    }

    /// Its matrices, the rows in each, and the weights in a row.
    pub fn shape(&self) -> (u32, u32, u32) {
        (self.extent.0, self.extent.1, self.extent.2 * self.storage.format.len)
    }

    /// The `nth` block of a row. One that the tensor lacks is a fault, or in an unchecked launch any block.
    #[track_caller]
    pub fn block(&self, matrix: u32, row: u32, nth: u32) -> Block {
        let (matrices, rows, blocks) = self.extent;
        if is_checked() {
            assert!(
                matrix < matrices && row < rows && nth < blocks,
                "the tensor has no such block"
            );
        }
        self.nearest_block(matrix, row, nth)
    }

    /// The same, in a tile that may cross an edge.
    pub(crate) fn nearest_block(&self, matrix: u32, row: u32, nth: u32) -> Block {
        let ((matrices, rows, blocks), storage) = (self.extent, comptime!(self.storage));
        let (lanes, bytes) = comptime!((storage.lanes, storage.format.rest() as usize));
        let (panels, lane) = (last(rows) / lanes + 1, (row % lanes) as usize);
        let panel = matrix.min(last(matrices)) as usize * panels as usize
            + (row / lanes).min(panels - 1) as usize;
        let (nth, blocks) = (nth.min(last(blocks)), blocks.max(1) as usize);

        let mut rest = Array::<u32>::new(bytes / 2 + 2);
        if let Some(pairs) = self.rest {
            let first = match comptime!(bytes.is_multiple_of(2)) {
                true => (panel * blocks + nth as usize) * (bytes / 2),
                false => panel * (blocks * bytes).div_ceil(2) + nth as usize * bytes / 2,
            };
            #[unroll]
            for pair in 0..comptime!(bytes.div_ceil(2)) {
                // SAFETY: the panel and the block are the tensor's, and an empty one has room for one of each.
                rest[pair] =
                    unsafe { *pairs.get_unchecked((first + pair) * lanes as usize + lane) } as u32;
            }
        }
        // SAFETY: as above.
        let factor = |factors: &FactorsView| unsafe { factors.of(panel, lane, nth) };
        Block {
            quads: self.quads,
            first: first_quad(panel * blocks + nth as usize, lane, storage),
            fetched: None,
            rest,
            skipped: nth * bytes as u32 % 2 * 8,
            scale: self.scales.as_ref().map(&factor),
            zero_point: self.zero_points.as_ref().map(&factor),
            storage,
        }
    }
}
