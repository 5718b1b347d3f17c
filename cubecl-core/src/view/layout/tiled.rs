//! A matrix that is stored tile after tile.

use crate::prelude::*;
use crate::target::require;
use crate::view::{Coords1d, Coords2d, Layout};

/// A matrix whose tiles are each contiguous. The tiles, and the items in each, are in row-major
/// order. A tile on the edge takes as much room as any other.
#[derive(CubeType, CubeLaunch, Clone, Copy, Debug)]
pub struct TiledLayout {
    shape: Coords2d,
    #[cube(comptime)]
    tile: Coords2d,
}

#[cube]
impl TiledLayout {
    /// A matrix of `shape`, in tiles of as many rows and columns as `tile`.
    pub fn new(shape: Coords2d, #[comptime] tile: Coords2d) -> Self {
        Self { shape, tile }
    }
}

#[cube]
impl Layout for TiledLayout {
    type Coordinates = Coords2d;
    type SourceCoordinates = Coords1d;

    fn to_source_pos(&self, (row, column): Coords2d) -> usize {
        let (rows, columns) = comptime!((self.tile.0 as usize, self.tile.1 as usize));
        require(rows > 0 && columns > 0, comptime!(format!("a tile of {rows}×{columns} is empty")));
        let (row, column) = (row as usize, column as usize);
        let tile = row / rows * (self.shape.1 as usize).div_ceil(columns) + column / columns;
        (tile * rows + row % rows) * columns + column % columns
    }

    fn to_source_pos_checked(&self, pos: Coords2d) -> (usize, bool) {
        (self.to_source_pos(pos), pos.0 < self.shape.0 && pos.1 < self.shape.1)
    }

    fn shape(&self) -> Coords2d {
        self.shape
    }
}
