//! Any tensor, by its axes.

use crate::Error;
use crate::handle::axes::PerAxis;
use crate::prelude::*;
use crate::view::coordinates::is_within;
use crate::view::refusal::{known_to_overlap, require_rank};
use crate::view::{BufferDescription, Coordinates, Coords1d, Layout, ViewLayoutLaunchArg};
use std::marker::PhantomData;

/// A tensor of any rank and strides.
///
/// Fitted to a slice of vectors, its coordinates still count scalars, and find the vector that holds
/// that scalar. Vectors run along the last axis.
#[derive(CubeType, CubeLaunch, Clone, Debug)]
pub struct TensorLayout<C: Coordinates> {
    shape: Sequence<usize>,
    /// In items.
    strides: Sequence<usize>,
    /// The scalars in an item, if the last axis is known to be contiguous.
    #[cube(comptime)]
    width: Option<usize>,
    #[cube(comptime)]
    overlaps: bool,
    coordinates: PhantomData<C>,
}

#[cube]
impl<C: Coordinates> TensorLayout<C> {
    /// A tensor whose `strides` count the slice's items.
    pub fn new(shape: C, strides: C) -> Self {
        let (shape, strides) = (shape.lengths(), strides.axes());
        require_rank(strides.len(), shape.len());
        let overlaps = known_to_overlap(&shape, &strides);
        Self { shape, strides, width: None, overlaps, coordinates: PhantomData }
    }

    /// A tensor with no gaps, whose last axis is contiguous.
    pub fn row_major(shape: C) -> Self {
        let (shape, mut strides, mut stride) = (shape.lengths(), Sequence::<usize>::new(), 1);
        for len in shape.iter().rev() {
            strides.push(stride);
            stride *= *len;
        }
        strides.reverse();
        Self {
            shape,
            strides,
            width: comptime!(Some(1)),
            overlaps: false,
            coordinates: PhantomData,
        }
    }
}

#[cube]
impl<C: Coordinates> Layout for TensorLayout<C> {
    type Coordinates = C;
    type SourceCoordinates = Coords1d;

    fn to_source_pos(&self, pos: C) -> usize {
        let (pos, rank, mut index) = (pos.axes(), self.shape.len(), 0usize);
        require_rank(pos.len(), rank);
        #[unroll]
        for axis in 0..rank {
            index = index.wrapping_add(match comptime!(self.width.filter(|_| axis + 1 == rank)) {
                Some(width) => pos[axis] / width,
                None => pos[axis].wrapping_mul(self.strides[axis]),
            });
        }
        index
    }

    fn to_source_pos_checked(&self, pos: C) -> (usize, bool) {
        let within = is_within(&pos.axes(), &self.shape);
        (self.to_source_pos(pos), within)
    }

    fn shape(&self) -> C {
        C::from_axes(self.shape.clone())
    }

    fn may_overlap(&self) -> comptime_type!(bool) {
        self.overlaps
    }
}

impl<C: Coordinates> ViewLayoutLaunchArg for TensorLayout<C> {
    fn fit((): (), buffer: BufferDescription) -> Result<impl Argument<Self>, Error> {
        buffer.check_coordinates::<C>()?;
        let strides = buffer.item_strides(buffer.shape().len().saturating_sub(1))?;
        let width = (strides.last() == Some(&1)).then_some(buffer.vector_size());
        Ok(TensorLayoutLaunch::new(
            PerAxis::from(buffer.shape()),
            strides,
            width,
            false,
            PhantomData,
        ))
    }
}
