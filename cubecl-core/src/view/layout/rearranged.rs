//! Layouts from coordinates to others of the same type.

use crate::prelude::*;
use crate::target::require;
use crate::view::coordinates::is_within;
use crate::view::refusal::require_rank;
use crate::view::{Coordinates, Layout};

/// A window of `shape` that starts at `origin`.
///
/// It knows nothing of its source's bounds, which a [`ChainedLayout`](crate::view::ChainedLayout) or a
/// view adds. So it may hang over any edge, and with signed coordinates start before zero.
#[derive(CubeType, CubeLaunch, Clone, Debug)]
pub struct SlicedLayout<C: Coordinates> {
    origin: C,
    shape: C,
}

#[cube]
impl<C: Coordinates> SlicedLayout<C> {
    /// The window whose position zero is the source's `origin`.
    pub fn new(origin: C, shape: C) -> Self {
        Self { origin, shape }
    }
}

#[cube]
impl<C: Coordinates> Layout for SlicedLayout<C> {
    type Coordinates = C;
    type SourceCoordinates = C;

    fn to_source_pos(&self, pos: C) -> C {
        let (mut pos, origin) = (pos.axes(), self.origin.axes());
        require_rank(pos.len(), origin.len());
        for (at, start) in pos.iter_mut().zip(origin.iter()) {
            *at = (*at).wrapping_add(*start);
        }
        C::from_axes(pos)
    }

    fn to_source_pos_checked(&self, pos: C) -> (C, bool) {
        let within = is_within(&pos.axes(), &self.shape.lengths());
        (self.to_source_pos(pos), within)
    }

    fn shape(&self) -> C {
        self.shape.clone()
    }
}

/// A source with its axes in another order.
#[derive(CubeType, CubeLaunch, Clone, Debug)]
pub struct PermutedLayout<C: Coordinates> {
    source_shape: C,
    #[cube(comptime)]
    axes: Vec<usize>,
}

#[cube]
impl<C: Coordinates> PermutedLayout<C> {
    /// The layout whose axis `i` is the source's `axes[i]`, as in NumPy's `transpose`.
    pub fn new(source_shape: C, #[comptime] axes: Vec<usize>) -> Self {
        Self { source_shape, axes }
    }

    /// `values[order[0]], values[order[1]], ..`, where the order is the axes' or its `inverse`.
    fn reorder(&self, values: &C, #[comptime] inverse: bool) -> C {
        let (values, mut reordered) = (values.axes(), Sequence::<usize>::new());
        let (rank, axes) = (values.len(), comptime!(self.axes.clone()));
        let problem = comptime!(format!("{axes:?} is not an order of {rank} axes"));
        require(comptime!(is_permutation(&axes, rank)), problem);
        #[unroll]
        for axis in 0..rank {
            let position = comptime!(axes.iter().take_while(|&&other| other != axis).count());
            reordered.push(values[comptime!(if inverse { position } else { axes[axis] })]);
        }
        C::from_axes(reordered)
    }
}

/// Whether `axes` has each number below `rank` once.
pub(crate) fn is_permutation(axes: &[usize], rank: usize) -> bool {
    axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis))
}

#[cube]
impl<C: Coordinates> Layout for PermutedLayout<C> {
    type Coordinates = C;
    type SourceCoordinates = C;

    fn to_source_pos(&self, pos: C) -> C {
        self.reorder(&pos, true)
    }

    fn to_source_pos_checked(&self, pos: C) -> (C, bool) {
        let source = self.to_source_pos(pos);
        let within = is_within(&source.axes(), &self.source_shape.lengths());
        (source, within)
    }

    fn shape(&self) -> C {
        self.reorder(&self.source_shape, false)
    }
}

/// A source that is repeated along each of its axes of length 1. It cannot be written through.
#[derive(CubeType, CubeLaunch, Clone, Debug)]
pub struct BroadcastLayout<C: Coordinates> {
    source_shape: C,
    shape: C,
}

#[cube]
impl<C: Coordinates> BroadcastLayout<C> {
    /// Stretches `source_shape` to `shape`. A `Sequence` may gain axes at its front, as in NumPy.
    /// Past the end of a source's axis that is longer than 1, a position is out of bounds.
    pub fn new(source_shape: C, shape: C) -> Self {
        Self { source_shape, shape }
    }
}

#[cube]
impl<C: Coordinates> Layout for BroadcastLayout<C> {
    type Coordinates = C;
    type SourceCoordinates = C;

    fn to_source_pos(&self, pos: C) -> C {
        let (pos, mut source) = (pos.axes(), self.source_shape.axes());
        let (rank, source_rank) = (pos.len(), source.len());
        let problem = comptime!(format!("{source_rank} axes cannot be broadcast to {rank}"));
        require(source_rank <= rank, problem);
        for (axis, at) in source.iter_mut().rev().zip(pos.iter().rev()) {
            *axis = select(*axis == 1, 0, *at);
        }
        C::from_axes(source)
    }

    fn to_source_pos_checked(&self, pos: C) -> (C, bool) {
        let within = is_within(&pos.axes(), &self.shape.lengths());
        let source = self.to_source_pos(pos);
        let exists = is_within(&source.axes(), &self.source_shape.lengths());
        (source, within && exists)
    }

    fn shape(&self) -> C {
        self.shape.clone()
    }

    fn may_overlap(&self) -> comptime_type!(bool) {
        true
    }
}
