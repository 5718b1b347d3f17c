//! Where operands, and the sums' first values, wait for a tile to read them.

use super::tiling_layout::{TilingLayout, offset};
use cubecl_core::pipeline::Lines;
use cubecl_core::prelude::*;
use cubecl_std::{Coords2d, View};

/// A cube's part of a matrix.
#[cube]
pub trait Stage<E: Numeric> {
    /// The kind of its tiles.
    type Tile: TileKind<E>;

    /// The tile that starts at `origin`.
    fn tile(&self, origin: Coords2d) -> Self::Tile;
}

/// A stage's tile, as the two ways of multiplying take it.
#[cube]
pub trait TileKind<E: Numeric> {
    /// The vector at `pos`, along the axis that the stage has contiguous.
    fn read<N: Size>(&self, pos: Coords2d) -> Vector<E, N>;

    /// Fills a plane's `matrix` from `pos` on.
    fn load(&self, matrix: &cmma::Matrix<E>, pos: Coords2d);
}

/// The stage that holds one value and no memory.
#[derive(CubeType)]
pub struct FilledStage<E: Numeric>(E);

/// A tile with one value everywhere.
#[derive(CubeType)]
pub struct Filled<E: Numeric>(E);

#[cube]
impl<E: Numeric> FilledStage<E> {
    pub fn new(value: E) -> Self {
        Self(value)
    }
}

#[cube]
impl<E: Numeric> Stage<E> for FilledStage<E> {
    type Tile = Filled<E>;

    fn tile(&self, _: Coords2d) -> Filled<E> {
        Filled(self.0)
    }
}

#[cube]
impl<E: Numeric> TileKind<E> for Filled<E> {
    fn read<N: Size>(&self, _: Coords2d) -> Vector<E, N> {
        Vector::new(self.0)
    }

    fn load(&self, matrix: &cmma::Matrix<E>, _: Coords2d) {
        cmma::fill(matrix, self.0);
    }
}

/// A stage in shared memory. A tile of it is the same, from a later start.
#[derive(CubeType)]
pub struct SharedStage<'a, E: Numeric> {
    memory: &'a [E],
    start: u32,
    #[cube(comptime)]
    layout: TilingLayout,
}

#[cube]
impl<'a, E: Numeric> SharedStage<'a, E> {
    pub fn new(memory: &'a [E], start: u32, #[comptime] layout: TilingLayout) -> Self {
        Self { memory, start, layout }
    }

    fn offset(&self, (row, column): Coords2d) -> u32 {
        let (line, along) = if self.layout.col_major { (column, row) } else { (row, column) };
        offset(line, along, self.layout)
    }

    /// The memory from `pos` on.
    pub fn rest(&self, pos: Coords2d) -> &[E] {
        &self.memory[(self.start + self.offset(pos)) as usize..]
    }

    /// Elements from one line to the next.
    pub fn stride(&self) -> u32 {
        self.layout.stride
    }

    /// How its lines run, if k is its `depth_axis`.
    pub fn lines(&self, #[comptime] depth_axis: usize) -> comptime_type!(Lines) {
        comptime!(match self.layout.col_major == (depth_axis == 0) {
            true => Lines::AlongK,
            false => Lines::AcrossK(self.layout.lines * self.layout.stride),
        })
    }
}

#[cube]
impl<E: Numeric> Stage<E> for SharedStage<'_, E> {
    type Tile = Self;

    fn tile(&self, origin: Coords2d) -> Self {
        Self::new(self.memory, self.start + self.offset(origin), self.layout)
    }
}

#[cube]
impl<E: Numeric> TileKind<E> for SharedStage<'_, E> {
    fn read<N: Size>(&self, pos: Coords2d) -> Vector<E, N> {
        let index = self.start as usize / N::value() + self.offset(pos) as usize / N::value();
        self.memory.with_vector_size::<N>()[index]
    }

    fn load(&self, matrix: &cmma::Matrix<E>, pos: Coords2d) {
        let layout = comptime!(match self.layout.col_major {
            true => cmma::MatrixLayout::ColMajor,
            false => cmma::MatrixLayout::RowMajor,
        });
        cmma::load_with_layout(matrix, self.rest(pos), self.layout.stride, layout);
    }
}

/// A stage that leaves an operand in its buffer. A tile of it is the same, from a later origin.
#[derive(CubeType)]
pub struct DirectStage<'a, 'v, I: Numeric, L: Size> {
    view: &'a View<'v, Vector<I, L>, Coords2d>,
    origin: Coords2d,
}

#[cube]
impl<'a, 'v, I: Numeric, L: Size> DirectStage<'a, 'v, I, L> {
    pub fn new(view: &'a View<'v, Vector<I, L>, Coords2d>, origin: Coords2d) -> Self {
        Self { view, origin }
    }
}

#[cube]
impl<I: Numeric, L: Size, E: Numeric> Stage<E> for DirectStage<'_, '_, I, L> {
    type Tile = Self;

    fn tile(&self, (row, column): Coords2d) -> Self {
        Self::new(self.view, (self.origin.0 + row, self.origin.1 + column))
    }
}

#[cube]
impl<I: Numeric, L: Size, E: Numeric> TileKind<E> for DirectStage<'_, '_, I, L> {
    fn read<N: Size>(&self, (row, column): Coords2d) -> Vector<E, N> {
        Vector::cast_from(self.view.read_checked((self.origin.0 + row, self.origin.1 + column)))
    }

    fn load(&self, _: &cmma::Matrix<E>, _: Coords2d) {
        unreachable!("a plan gives tensor cores shared stages");
    }
}
