//! Maps from coordinates to positions.

mod chained;
mod concrete;
mod dynamic;
mod erased;
mod linear;
mod plain;
mod rearranged;
mod strided;
mod swizzled;
mod tensor;
mod tiled;

pub use chained::{ChainedLayout, ChainedLayoutLaunch};
pub use concrete::{ConcreteLayout, ConcreteLayoutLaunch};
pub use dynamic::{
    IntoDyn, IntoDyn2Layout, IntoDyn2LayoutLaunch, IntoDynLayout, IntoDynLayoutLaunch,
};
pub use erased::VirtualLayout;
pub(crate) use erased::VirtualLayoutExpand;
pub use linear::LinearLayout;
pub use plain::PlainLayout;
pub(crate) use rearranged::is_permutation;
pub use rearranged::{BroadcastLayout, PermutedLayout, SlicedLayout};
pub use strided::StridedLayout;
pub use swizzled::SwizzledLayout;
pub use tensor::TensorLayout;
pub use tiled::TiledLayout;

use crate::prelude::*;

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

    /// Whether different coordinates may be at one place. A write through such a layout is refused.
    fn may_overlap(&self) -> comptime_type!(bool) {
        false
    }
}
