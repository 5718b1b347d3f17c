//! Maps from coordinates to positions.

use cubecl_core::prelude::*;

/// A position in a slice.
pub type Coords1d = usize;

/// A row and a column.
pub type Coords2d = (u32, u32);

/// Says where each of some coordinates is in a source, which is usually a slice.
#[cube]
pub trait Layout {
    /// What the layout takes.
    type Coordinates: CubeType;
    /// What it gives.
    type SourceCoordinates: CubeType;

    /// Where `pos` is. It need not mean anything unless `pos` is in bounds.
    fn to_source_pos(&self, pos: Self::Coordinates) -> Self::SourceCoordinates;

    /// Where `pos` is, and whether it is in bounds.
    fn to_source_pos_checked(&self, pos: Self::Coordinates) -> (Self::SourceCoordinates, bool);

    /// The extent of each coordinate.
    fn shape(&self) -> Self::Coordinates;

    /// Whether `pos` is in bounds.
    fn is_in_bounds(&self, pos: Self::Coordinates) -> bool {
        self.to_source_pos_checked(pos).1
    }
}
