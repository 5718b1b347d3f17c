//! Loading through registers, which any device can do ahead of time.

use crate::kernel::stage::SharedStage;
use crate::kernel::tiling_layout::{TilingLayout, allocate, dealt_line, offset};
use crate::plan::Operand;
use cubecl_core::prelude::*;
use cubecl_std::{Coords2d, View};

/// Owns an operand's two stages. Their vectors are dealt to the cube's units in turn.
#[derive(CubeType)]
pub struct SyncLoader<I: Numeric, S: Numeric, N: Size> {
    stages: Shared<[S]>,
    fetched: Array<Vector<I, N>>,
    #[cube(comptime)]
    layout: TilingLayout,
    #[cube(comptime)]
    units: u32,
    /// Vectors in a stage.
    #[cube(comptime)]
    vectors: u32,
}

#[cube]
impl<I: Numeric, S: Numeric, N: Size> SyncLoader<I, S, N> {
    pub fn new(#[comptime] operand: Operand) -> Self {
        let (layout, units) = comptime!((TilingLayout::of(operand), operand.units));
        let vectors = layout.lines * layout.line_len / operand.load_width;
        let fetched = Array::new(vectors.div_ceil(units) as usize);
        Self { stages: allocate::<S>(layout, 2), fetched, layout, units, vectors }
    }

    /// This unit's vector in a `round`: its line, its place in that, and whether there is one.
    fn share(&self, #[comptime] round: usize) -> (u32, u32, bool) {
        let (vector, width) = (round as u32 * self.units + UNIT_POS, N::value() as u32);
        let per_line = self.layout.line_len / width;
        let exists = self.vectors >= self.units || vector < self.vectors;
        (dealt_line(vector / per_line, self.layout), vector % per_line * width, exists)
    }

    /// Starts loading the tile of `view` at `origin`. What lies past an edge is zero.
    pub fn fetch(&mut self, view: &View<'_, Vector<I, N>, Coords2d>, origin: Coords2d) {
        #[unroll]
        for round in 0..self.fetched.len() {
            let (line, along, exists) = self.share(round);
            let (row, column) = if self.layout.col_major { (along, line) } else { (line, along) };
            if exists {
                self.fetched[round] = view.read_checked((origin.0 + row, origin.1 + column));
            }
        }
    }

    /// Writes what was fetched to stage 0 or 1.
    pub fn fill_stage(&mut self, stage: u32) {
        let first = stage as usize * (comptime!(self.layout.len()) as usize / N::value());
        #[unroll]
        for round in 0..self.fetched.len() {
            let (line, along, exists) = self.share(round);
            let index = first + offset(line, along, self.layout) as usize / N::value();
            if exists {
                self.stages.with_vector_size_mut::<N>()[index] =
                    Vector::cast_from(self.fetched[round]);
            }
        }
    }

    /// Stage 0 or 1.
    pub fn stage(&self, stage: u32) -> SharedStage<'_, S> {
        SharedStage::new(&self.stages, stage * comptime!(self.layout.len()), self.layout)
    }
}
