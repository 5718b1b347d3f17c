//! Moves an operand's tiles from its buffer to shared memory, through registers.

use super::stage::SharedStage;
use super::tiling_layout::{TilingLayout, dealt_line};
use crate::MatmulPlan;
use crate::plan::Operand;
use cubecl_core::prelude::*;
use cubecl_std::{Coords2d, View};

/// Owns an operand's two stages. Their vectors are dealt to the cube's units in turn.
#[derive(CubeType)]
pub struct Loader<I: Numeric, S: Numeric, N: Size> {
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
impl<I: Numeric, S: Numeric, N: Size> Loader<I, S, N> {
    pub fn new(#[comptime] operand: Operand, #[comptime] plan: MatmulPlan) -> Self {
        let (layout, units) = comptime!((plan.stage(operand), plan.units()));
        let vectors = layout.lines * layout.line_len / operand.load_width;
        let stages = Shared::new_slice(2 * layout.len() as usize);
        Self {
            stages,
            fetched: Array::new(vectors.div_ceil(units) as usize),
            layout,
            units,
            vectors,
        }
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
        #[unroll]
        for round in 0..self.fetched.len() {
            let (line, along, exists) = self.share(round);
            let position = (stage * self.layout.lines + line) * self.layout.stride + along;
            if exists {
                let vectors = self.stages.with_vector_size_mut::<N>();
                vectors[position as usize / N::value()] = Vector::cast_from(self.fetched[round]);
            }
        }
    }

    /// Stage 0 or 1.
    pub fn stage(&self, stage: u32) -> SharedStage<'_, S> {
        SharedStage::new(&self.stages, stage * comptime!(self.layout.len()), self.layout)
    }
}
