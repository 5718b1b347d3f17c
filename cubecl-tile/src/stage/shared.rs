//! Stages in shared memory.

use super::{Stage, StageLayout, TileKind, offset_in, oriented};
use crate::lanes;
use cubecl_core::cmma::{Matrix, MatrixLayout};
use cubecl_core::prelude::*;
use cubecl_core::target::{elem_of, is_checked, require};
use cubecl_core::view::Coords2d;

/// Shared memory for some stages of one layout. A loader owns one, and a kernel can fill its own.
#[derive(CubeType)]
pub struct SharedStages<E: Numeric> {
    pub(crate) memory: Shared<[E]>,
    #[cube(comptime)]
    pub(crate) layout: StageLayout,
}

#[cube]
impl<E: Numeric> SharedStages<E> {
    /// Memory for `count` stages, which starts undefined.
    #[track_caller]
    pub fn new(#[comptime] layout: StageLayout, #[comptime] count: u32) -> Self {
        let elem = elem_of::<E>();
        require(
            comptime!(elem.size() == layout.elem.size()),
            comptime!(format!("a stage of {elem} has a layout for {}", layout.elem)),
        );
        let len = comptime!(count.saturating_mul(layout.len()) as usize);
        Self { memory: Shared::new_swizzled(len, layout.swizzle), layout }
    }

    /// Writes the vector at `pos` of a `stage`, along its contiguous axis. That coordinate is a multiple of
    /// `N`. Other units see it after a barrier, and `wgmma` after a `publish_shared` before that.
    #[track_caller]
    pub fn write<N: Size>(&mut self, stage: u32, pos: Coords2d, value: Vector<E, N>) {
        let (layout, width) = comptime!((self.layout, N::value() as u32));
        let (line, along) = oriented(pos, layout);
        require(
            comptime!(layout.stride.is_multiple_of(width)),
            comptime!(format!("a stage's lines are not whole vectors of {width}")),
        );
        if is_checked() {
            let inside = line < layout.lines && along < layout.line_len;
            assert!(inside && along % width == 0, "no vector of the stage starts there");
        }
        let index = stage * (layout.len() / width) + offset_in(line, along, layout) / width;
        self.memory.with_vector_size_mut::<N>()[index as usize] = value;
    }

    /// One of the stages, to read.
    pub fn stage(&self, stage: u32) -> SharedStage<'_, E> {
        let (layout, start) = (comptime!(self.layout), stage * comptime!(self.layout.len()));
        SharedStage { memory: &self.memory, start, along: 0, layout, part: comptime!(Part::Whole) }
    }
}

/// A stage in shared memory. A tile of it is the same, from a later start.
#[derive(CubeType)]
pub struct SharedStage<'a, E: Numeric> {
    memory: &'a [E],
    start: u32,
    /// How far along its lines a tile starts, unless `start` counts that. It cannot where a position in
    /// the tile may carry into the next slab.
    along: u32,
    #[cube(comptime)]
    pub(crate) layout: StageLayout,
    #[cube(comptime)]
    part: Part,
}

/// How much of its stage a [`SharedStage`] is.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Whole,
    AlignedTile,
    Tile,
}

#[cube]
impl<'a, E: Numeric> SharedStage<'a, E> {
    /// The same memory, with rows and columns exchanged.
    pub fn transposed(&self) -> Self {
        let layout = comptime!(StageLayout {
            col_major: !self.layout.col_major,
            operand: None,
            ..self.layout
        });
        let (memory, start, along) = (self.memory, self.start, self.along);
        Self { memory, start, along, layout, part: self.part }
    }

    fn offset(&self, pos: Coords2d) -> u32 {
        let (line, along) = oriented(pos, self.layout);
        offset_in(line, self.along + along, self.layout)
    }

    /// The memory from `pos` on.
    pub(crate) fn rest(&self, pos: Coords2d) -> &'a [E] {
        &self.memory[(self.start + self.offset(pos)) as usize..]
    }

    fn part(&self, origin: Coords2d, #[comptime] is_aligned: bool) -> Self {
        let ((line, along), layout) = (oriented(origin, self.layout), comptime!(self.layout));
        let (skipped, along) = match comptime!(is_aligned || !layout.has_slabs()) {
            true => (offset_in(line, along, layout), self.along),
            false => (line * layout.stride, self.along + along),
        };
        let part = comptime!(if is_aligned { Part::AlignedTile } else { Part::Tile });
        Self { memory: self.memory, start: self.start + skipped, along, layout, part }
    }
}

#[cube]
impl<E: Numeric> Stage<E> for SharedStage<'_, E> {
    type Tile = Self;

    fn tile(&self, origin: Coords2d) -> Self {
        self.part(origin, false)
    }

    fn aligned_tile(&self, origin: Coords2d) -> Self {
        self.part(origin, comptime!(self.part != Part::Tile))
    }

    fn layout(&self) -> comptime_type!(Option<StageLayout>) {
        comptime!((self.part == Part::Whole).then_some(self.layout))
    }

    fn as_shared(&self) -> Option<SharedStage<'_, E>> {
        let (memory, start, along) = (self.memory, self.start, self.along);
        let whole = SharedStage { memory, start, along, layout: self.layout, part: self.part };
        if comptime!(self.part != Part::Tile) { Some(whole) } else { None }
    }
}

#[cube]
impl<E: Numeric> TileKind<E> for SharedStage<'_, E> {
    #[track_caller]
    fn get(&self, pos: Coords2d) -> E {
        if is_checked() {
            let [rows, columns] = comptime!(self.layout.shape());
            assert!(pos.0 < rows && pos.1 < columns, "a position is outside its stage");
        }
        self.memory[(self.start + self.offset(pos)) as usize]
    }

    fn vectors(&self) -> comptime_type!((usize, u32)) {
        let layout = comptime!(self.layout);
        comptime!((
            layout.axis(),
            lanes(layout.elem).min(4).min(1 << layout.stride.trailing_zeros())
        ))
    }

    fn read<N: Size>(&self, pos: Coords2d) -> Vector<E, N> {
        let index = self.start as usize / N::value() + self.offset(pos) as usize / N::value();
        self.memory.with_vector_size::<N>()[index]
    }

    fn load(&self, fragment: &mut Matrix<E>, pos: Coords2d) {
        let order = comptime!(match self.layout.col_major {
            true => MatrixLayout::ColMajor,
            false => MatrixLayout::RowMajor,
        });
        cmma::load_with_layout(fragment, self.rest(pos), self.layout.stride, order);
    }
}
