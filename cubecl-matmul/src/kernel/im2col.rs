//! A convolution's windows as a matrix, which is never in memory.
//!
//! ```text
//! (window, term) ──Im2colLayout──▶ (position, offsets) ──ImagesLayout──▶ index
//!                                  [n, y, x]   [dy, dx, c]
//! ```
//!
//! A unit's windows stay the same along k, and its copies in a step share their term. With the two
//! kept apart, a position is worked out before the loop, and offsets once in each step.

use crate::source::Windows;
use cubecl_core::prelude::*;
use cubecl_core::view::{
    ChainedLayout, Coords1d, Coords2d, Coords3d, CoordsDyn, FastDivisor, IntoDyn2Layout, Layout,
    View,
};

/// [`Windows`], as a kernel takes them. One kernel serves every size of image and filter.
#[derive(CubeType, CubeLaunch, Clone, Copy)]
pub struct Unfolding {
    /// The matrix's rows and columns.
    shape: Coords2d,
    batch_step: u32,
    /// The lengths of the last two axes that count windows, and of those that count terms.
    windows: Radices,
    terms: Radices,
    stride: Coords2d,
    padding: Coords2d,
    dilation: Coords2d,
    #[cube(comptime)]
    padded: bool,
    #[cube(comptime)]
    channels_last: bool,
    #[cube(comptime)]
    transposed: bool,
}

type Radices = (FastDivisor<u32>, FastDivisor<u32>);

/// The argument for a matrix of `shape`, in images of so many `channels`.
pub(crate) fn unfolding(
    windows: Windows,
    channels: usize,
    shape: Coords2d,
) -> impl Argument<Unfolding> {
    let pair = |[first, second]: [usize; 2]| (first as u32, second as u32);
    // With no channels, there are no terms to divide.
    let [_, terms @ ..] = windows.term_order([windows.size[0], windows.size[1], channels.max(1)]);
    UnfoldingLaunch::new(
        shape,
        windows.batch_step as u32,
        pair(windows.count),
        pair(terms),
        pair(windows.stride),
        pair(windows.padding),
        pair(windows.dilation),
        windows.padding != [0; 2],
        windows.channels_last,
        windows.transposed,
    )
}

#[cube]
impl Unfolding {
    /// The matrix of one `batch`, of which tiles may cross the `ragged` edges.
    pub fn view<'a, I: Numeric, N: Size>(
        &self,
        images: &'a Tensor<Vector<I, N>>,
        batch: u32,
        #[comptime] ragged: (bool, bool),
    ) -> View<'a, Vector<I, N>, Coords2d> {
        let matrix = Im2colLayout { unfolding: *self, first: batch * self.batch_step, ragged };
        let pixels = ImagesLayout::new(images, self.padded);
        View::new(images, ChainedLayout::new(IntoDyn2Layout::new(matrix), pixels))
    }
}

/// From a window and a term, to the window's first pixel and the term's offsets from that.
#[derive(CubeType)]
struct Im2colLayout {
    unfolding: Unfolding,
    /// The first window.
    first: u32,
    #[cube(comptime)]
    ragged: (bool, bool),
}

/// A number's three digits, outermost first.
#[cube]
fn digits(number: u32, (middle, inner): Radices) -> Coords3d {
    let (rest, last) = inner.div_rem(number);
    let (first, second) = middle.div_rem(rest);
    (first, second, last)
}

#[cube]
impl Layout for Im2colLayout {
    type Coordinates = Coords2d;
    type SourceCoordinates = ((u32, i32, i32), Coords3d);

    fn to_source_pos(&self, (row, column): Coords2d) -> ((u32, i32, i32), Coords3d) {
        let (unfolding, (stride, padding, dilation)) = (
            &self.unfolding,
            (self.unfolding.stride, self.unfolding.padding, self.unfolding.dilation),
        );
        let (window, term) = if unfolding.transposed { (column, row) } else { (row, column) };
        let (image, y, x) = digits(self.first + window, unfolding.windows);
        let (outer, middle, inner) = digits(term, unfolding.terms);
        let (dy, dx, channel) =
            if unfolding.channels_last { (outer, middle, inner) } else { (middle, inner, outer) };
        let (top, left) = (y * stride.0 - padding.0, x * stride.1 - padding.1);
        ((image, top as i32, left as i32), (dy * dilation.0, dx * dilation.1, channel))
    }

    fn to_source_pos_checked(&self, pos: Coords2d) -> (((u32, i32, i32), Coords3d), bool) {
        let row_fits = !self.ragged.0 || pos.0 < self.unfolding.shape.0;
        let column_fits = !self.ragged.1 || pos.1 < self.unfolding.shape.1;
        (self.to_source_pos(pos), row_fits && column_fits)
    }

    fn shape(&self) -> Coords2d {
        self.unfolding.shape
    }
}

/// Images of any rank, by a position on all axes but the last, and offsets on all but the first.
/// Vectors run along the last. What is out of bounds is the padding.
#[derive(CubeType)]
struct ImagesLayout {
    shape: Sequence<u32>,
    /// In vectors.
    strides: Sequence<usize>,
    #[cube(comptime)]
    width: u32,
    #[cube(comptime)]
    padded: bool,
}

#[cube]
impl ImagesLayout {
    fn new<I: Numeric, N: Size>(images: &Tensor<Vector<I, N>>, #[comptime] padded: bool) -> Self {
        let (mut shape, mut strides) = (Sequence::<u32>::new(), Sequence::<usize>::new());
        #[unroll]
        for axis in 0..images.rank() {
            let along_vectors = N::value() > 1 && axis + 1 == images.rank();
            shape.push(images.shape(axis) as u32);
            strides.push(if along_vectors { 1 } else { images.stride(axis) / N::value() });
        }
        Self { shape, strides, width: comptime!(N::value() as u32), padded }
    }

    fn index(&self, position: &CoordsDyn, offsets: &CoordsDyn) -> usize {
        let (mut corner, mut tap) = (0, 0);
        #[unroll]
        for axis in 0..position.len() {
            let last = axis + 1 == offsets.len();
            let offset = offsets[axis] as u32 / if last { self.width } else { 1 };
            // A corner in the padding wraps below zero, and its offsets wrap back.
            corner += position[axis] as usize * self.strides[axis];
            tap += offset as usize * self.strides[axis + 1];
        }
        corner + tap
    }
}

#[cube]
impl Layout for ImagesLayout {
    type Coordinates = (CoordsDyn, CoordsDyn);
    type SourceCoordinates = Coords1d;

    fn to_source_pos(&self, (position, offsets): (CoordsDyn, CoordsDyn)) -> usize {
        self.index(&position, &offsets)
    }

    fn to_source_pos_checked(&self, (position, offsets): (CoordsDyn, CoordsDyn)) -> (usize, bool) {
        let mut inside = true;
        #[unroll]
        for axis in 1..position.len() {
            inside &=
                !self.padded || ((position[axis] + offsets[axis - 1]) as u32) < self.shape[axis];
        }
        (self.index(&position, &offsets), inside)
    }

    fn shape(&self) -> (CoordsDyn, CoordsDyn) {
        let (mut position, mut offsets) = (CoordsDyn::new(), CoordsDyn::new());
        #[unroll]
        for axis in 1..self.shape.len() {
            position.push(self.shape[axis - 1] as i32);
            offsets.push(self.shape[axis] as i32);
        }
        (position, offsets)
    }
}
