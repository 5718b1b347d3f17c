//! The layout of a matrix.

use crate::Error;
use crate::prelude::*;
use crate::target::require;
use crate::view::refusal::known_to_overlap;
use crate::view::{
    BufferDescription, Coordinates, Coords1d, Coords2d, Layout, ViewLayoutLaunchArg,
};

/// A matrix with any strides, in a slice of scalars or of vectors.
#[derive(CubeType, CubeLaunch, Clone, Copy, Debug)]
pub struct StridedLayout {
    offset: usize,
    shape: Coords2d,
    strides: (usize, usize),
    /// Rows and columns in one item.
    #[cube(comptime)]
    item: (u32, u32),
    #[cube(comptime)]
    checked: (bool, bool),
    #[cube(comptime)]
    overlaps: bool,
}

#[cube]
impl StridedLayout {
    /// A matrix of scalars whose first is at `offset`.
    pub fn new(offset: usize, shape: Coords2d, strides: (usize, usize)) -> Self {
        let (item, checked) = comptime!(((1, 1), (true, true)));
        let overlaps = known_to_overlap(&shape.axes(), &strides.axes());
        Self { offset, shape, strides, item, checked, overlaps }
    }

    /// The same matrix in a slice of vectors, which run along `axis`: 1 if rows are contiguous, and
    /// 0 if columns are. Coordinates still count scalars.
    ///
    /// That axis has stride 1, and `width` divides its length, its coordinate, the other stride and
    /// the offset.
    pub fn vectorized(self, #[comptime] axis: usize, #[comptime] width: usize) -> Self {
        let problem = comptime!(format!("a matrix has no vectors of {width} along axis {axis}"));
        require(axis < 2 && width > 0, problem);
        let (rows, columns) = self.strides;
        let strides = if width == 1 {
            (rows, columns)
        } else if axis == 0 {
            (1, columns / width)
        } else {
            (rows / width, 1)
        };
        let item = comptime!(if axis == 0 { (width as u32, 1) } else { (1, width as u32) });
        let (offset, shape) = (self.offset / width, self.shape);
        Self { offset, shape, strides, item, checked: self.checked, overlaps: self.overlaps }
    }

    /// Says whether a row, and whether a column, can be out of bounds. One that cannot is not tested,
    /// though a checked launch still tests the index in the slice.
    pub fn checking(self, #[comptime] rows: bool, #[comptime] columns: bool) -> Self {
        let (offset, shape, strides) = (self.offset, self.shape, self.strides);
        let checked = comptime!((rows, columns));
        Self { offset, shape, strides, item: self.item, checked, overlaps: self.overlaps }
    }
}

#[cube]
impl Layout for StridedLayout {
    type Coordinates = Coords2d;
    type SourceCoordinates = Coords1d;

    fn to_source_pos(&self, (row, column): Coords2d) -> usize {
        let (row, column) = ((row / self.item.0) as usize, (column / self.item.1) as usize);
        self.offset + row * self.strides.0 + column * self.strides.1
    }

    fn to_source_pos_checked(&self, pos: Coords2d) -> (usize, bool) {
        let row_fits = !self.checked.0 || pos.0 < self.shape.0;
        let column_fits = !self.checked.1 || pos.1 < self.shape.1;
        (self.to_source_pos(pos), row_fits && column_fits)
    }

    fn shape(&self) -> Coords2d {
        self.shape
    }

    fn may_overlap(&self) -> comptime_type!(bool) {
        self.overlaps
    }
}

/// Fits a tensor of two axes. Vectors run along its rows if those are contiguous, else its columns.
impl ViewLayoutLaunchArg for StridedLayout {
    fn fit((): (), buffer: BufferDescription) -> Result<impl Argument<Self>, Error> {
        buffer.check_coordinates::<Coords2d>()?;
        let (shape, width) = (buffer.shape(), buffer.vector_size() as u32);
        let (strides, item) = match buffer.item_strides(1) {
            Ok(strides) => (strides, (1, width)),
            Err(_) => (buffer.item_strides(0)?, (width, 1)),
        };
        let (shape, strides) = ((shape[0] as u32, shape[1] as u32), (strides[0], strides[1]));
        Ok(Self { offset: 0, shape, strides, item, checked: (true, true), overlaps: false })
    }
}
