//! Where one batch's rows and keys are in their buffers.

use super::problem::Paging;
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords1d, Coords2d, Layout, StridedLayout, View};

/// A tensor whose vectors run along its last axis.
pub(super) type Rows<E, N> = Tensor<Vector<E, N>>;

/// One batch's matrix of those.
pub(super) type Lines<'a, E, N> = View<'a, Vector<E, N>, Coords2d>;

/// One of a problem's batches.
#[derive(CubeType, Clone, Copy)]
pub struct Batch {
    pub index: u32,
    /// Its place along the last batch axis, and among the others together.
    pub inner: u32,
    pub outer: u32,
}

#[cube]
impl Batch {
    /// That of a tensor of rows at an `index`.
    pub fn of<T: CubePrimitive>(rows: &Tensor<T>, index: u32) -> Self {
        let len = (rows.shape(rows.rank() - 4) as u32).max(1);
        Self { index, inner: index % len, outer: index / len }
    }

    /// This batch of one `split`, in a workspace whose batches have one axis.
    pub fn of_split(self, split: u32) -> Self {
        Self { index: split * CUBE_COUNT_Y + self.index, ..self }
    }
}

/// Where a `batch` starts in a tensor whose last so many axes are its `own`.
#[cube]
pub(super) fn batch_offset<T: CubePrimitive>(
    tensor: &Tensor<T>,
    batch: Batch,
    #[comptime] own: usize,
) -> usize {
    let (last, mut offset, mut rest) = (tensor.rank() - own - 1, 0, batch.outer);
    #[unroll]
    for axis in (0..last + 1).rev() {
        // The bounds change nothing, but show the compiler that no division needs a check, nor an offset 64 bits.
        let len = (tensor.shape(axis) as u32).max(1);
        let place = match comptime!((axis == 0, axis == last)) {
            (true, true) => batch.index,
            (false, true) => batch.inner,
            (true, false) => rest,
            (false, false) => rest % len,
        };
        offset += place.min(len - 1) as usize * tensor.stride(axis);
        rest = if axis == last { rest } else { rest / len };
    }
    offset
}

/// The first so many `rows` of the matrix at `offset`, on a tensor's last two axes, in vectors of `width`.
#[cube]
pub(super) fn matrix<T: CubePrimitive>(
    tensor: &Tensor<T>,
    offset: usize,
    rows: u32,
    #[comptime] width: usize,
) -> StridedLayout {
    let last = tensor.rank() - 1;
    let strides = (tensor.stride(last - 1), tensor.stride(last));
    StridedLayout::new(offset, (rows, tensor.shape(last) as u32), strides).vectorized(1, width)
}

/// The queries of a group of heads as one matrix, whose rows go through the heads first.
#[derive(CubeType, Clone, Copy)]
pub struct RowLayout {
    first_head: StridedLayout,
    /// From one head to the next.
    stride: usize,
    #[cube(comptime)]
    group: u32,
}

#[cube]
impl RowLayout {
    /// The first so many `queries` of a `batch`, in vectors of `width`.
    pub fn new<T: CubePrimitive>(
        tensor: &Tensor<T>,
        batch: Batch,
        queries: u32,
        #[comptime] group: u32,
        #[comptime] width: usize,
    ) -> Self {
        let first_head = matrix(tensor, batch_offset(tensor, batch, 3), queries, width);
        Self { first_head, stride: tensor.stride(tensor.rank() - 3) / width, group }
    }

    /// All of a `batch`.
    pub fn whole<T: CubePrimitive>(
        tensor: &Tensor<T>,
        batch: Batch,
        #[comptime] group: u32,
        #[comptime] width: usize,
    ) -> Self {
        Self::new(tensor, batch, tensor.shape(tensor.rank() - 2) as u32, group, width)
    }

    /// So many queries and columns of a `batch`, from the `left`. If the columns are a constant, most accesses need
    /// no test of theirs.
    pub fn part<T: CubePrimitive>(
        tensor: &Tensor<T>,
        batch: Batch,
        left: u32,
        shape: Coords2d,
        #[comptime] group: u32,
        #[comptime] width: usize,
    ) -> Self {
        let last = tensor.rank() - 1;
        let strides = (tensor.stride(last - 1), tensor.stride(last));
        let offset = batch_offset(tensor, batch, 3) + left as usize * strides.1;
        let first_head = StridedLayout::new(offset, shape, strides).vectorized(1, width);
        Self { first_head, stride: tensor.stride(last - 2) / width, group }
    }
}

#[cube]
impl Layout for RowLayout {
    type Coordinates = Coords2d;
    type SourceCoordinates = Coords1d;

    fn to_source_pos(&self, pos: Coords2d) -> usize {
        self.to_source_pos_checked(pos).0
    }

    fn to_source_pos_checked(&self, (row, column): Coords2d) -> (usize, bool) {
        let (index, is_inside) = self.first_head.to_source_pos_checked((row / self.group, column));
        (index + (row % self.group) as usize * self.stride, is_inside)
    }

    fn shape(&self) -> Coords2d {
        let (queries, columns) = self.first_head.shape();
        (queries * self.group, columns)
    }
}

/// The rows of the first so many `queries` of a `batch`.
#[cube]
pub(super) fn row_view<E: Numeric, N: Size>(
    tensor: &Tensor<Vector<E, N>>,
    (batch, queries): (Batch, u32),
    #[comptime] group: u32,
) -> View<'_, Vector<E, N>, Coords2d> {
    View::new(tensor, RowLayout::new(tensor, batch, queries, group, N::value()))
}

/// A [`Paging`].
#[derive(CubeType, CubeLaunch)]
pub struct Pages {
    table: &'static Tensor<u32>,
    count: u32,
    strides: (usize, usize),
    /// Keys in a page.
    #[cube(comptime)]
    size: u32,
}

pub(super) fn pages<'a>(paging: &Paging<'a>, size: usize) -> impl Argument<Pages> + use<'a> {
    let Paging { table, count, strides: [keys, values] } = paging.clone();
    PagesLaunch::new(table, count, (keys, values), size as u32)
}

#[cube]
impl Pages {
    /// Faults unless the pages of a `batch`'s keys from `start` to `end` exist. The whole cube calls it.
    pub fn check(&self, batch: Batch, (start, end): (u32, u32), #[comptime] units: u32) {
        let entries = select(start < end, end.div_ceil(self.size), 0);
        let table = View::new(self.table, self.entries(batch));
        for entry in (start / self.size + UNIT_POS..entries).step_by(units as usize) {
            assert!(
                table.read((0, entry)) < self.count,
                "a page table names a page that the cache does not have"
            );
        }
    }

    fn entries(&self, batch: Batch) -> StridedLayout {
        matrix(self.table, batch_offset(self.table, batch, 2), 1, 1)
    }
}

/// A sequence's keys or values, which a table finds page by page.
#[derive(CubeType)]
struct PagedLayout {
    /// The first page, as if it had all the keys.
    page: StridedLayout,
    stride: usize,
    table: &'static Tensor<u32>,
    entries: StridedLayout,
    last_page: u32,
    #[cube(comptime)]
    size: u32,
}

#[cube]
impl Layout for PagedLayout {
    type Coordinates = Coords2d;
    type SourceCoordinates = Coords1d;

    /// Both numbers are clamped, so that neither a key past the end nor a bad table reads outside a buffer.
    fn to_source_pos(&self, (key, column): Coords2d) -> usize {
        let entry = (key / self.size).min(self.entries.shape().1 - 1);
        let page = self.table[self.entries.to_source_pos((0, entry))].min(self.last_page);
        page as usize * self.stride + self.page.to_source_pos((key % self.size, column))
    }

    fn to_source_pos_checked(&self, pos: Coords2d) -> (usize, bool) {
        (self.to_source_pos(pos), self.page.is_in_bounds(pos))
    }

    fn shape(&self) -> Coords2d {
        self.page.shape()
    }
}

/// The first so many `keys` of a `batch`, in the tensor of the keys or else of the values. If its `columns`
/// are a constant, most loads need no test of theirs.
#[cube]
pub(super) fn key_view<'a, E: Numeric, N: Size>(
    tensor: &'a Tensor<Vector<E, N>>,
    pages: &Option<Pages>,
    batch: Batch,
    (keys, columns): Coords2d,
    #[comptime] of_values: bool,
    #[comptime] is_dense: bool,
) -> View<'a, Vector<E, N>, Coords2d> {
    let (offset, last) = (batch_offset(tensor, batch, 2), tensor.rank() - 1);
    let strides = (tensor.stride(last - 1), if is_dense { 1 } else { tensor.stride(last) });
    let page = StridedLayout::new(offset, (keys, columns), strides).vectorized(1, N::value());
    let Some(pages) = pages else { return View::new(tensor, page) };
    let stride = if of_values { pages.strides.1 } else { pages.strides.0 } / N::value();
    let (table, entries, last_page) = (pages.table, pages.entries(batch), pages.count - 1);
    View::new(tensor, PagedLayout { page, stride, table, entries, last_page, size: pages.size })
}
