//! A quantised tensor as the right operand of a tile's product. Its rows are that operand's columns.

use crate::{Block, Format, PART_LEN, QuantizedView};
use cubecl_core::prelude::*;
use cubecl_core::target::{cube_units, elem_of, is_checked, require};
use cubecl_core::view::Coords2d;
use cubecl_tile::{
    Loader, SharedLoader, SharedStage, SharedStages, Stage, StageConfig, Staged, TileKind, Transfer,
};
use std::marker::PhantomData;

/// The most bytes of a block that wait in registers.
const FETCHED_BYTES: u32 = 64;

/// How a cube's units share a stage. Each takes runs of weights down one column.
#[derive(Clone, Copy, PartialEq)]
struct Runs {
    len: u32,
    /// In the whole stage.
    count: u32,
    /// Whether each is a whole block, and is loaded a step ahead.
    are_fetched: bool,
}

impl Runs {
    fn new(format: Format, [terms, columns]: [u32; 2], units: u32) -> Self {
        let are_fetched = format.len <= terms && format.bytes <= FETCHED_BYTES;
        // A longer run shares more of its block's loads.
        let share =
            (1 << (terms * columns / units).max(1).ilog2()).clamp(2 * PART_LEN, 4 * PART_LEN);
        let len = format.len.min(if are_fetched { terms } else { terms.min(share) });
        Self { len, count: terms / len * columns, are_fetched }
    }
}

impl Format {
    /// The registers in which each of so many `units` holds a [`DecodingLoader`]'s next stage of `[k, n]`.
    pub fn loader_registers(&self, stage: [u32; 2], units: u32) -> u32 {
        let runs = Runs::new(*self, stage, units);
        let quads = if runs.are_fetched { 4 * self.quads() } else { 1 };
        runs.count.div_ceil(units) * (quads + self.rest().div_ceil(2))
    }
}

/// Decodes tiles of a quantised tensor into two column-major stages of `E`. What lies past a row's end comes out zero,
/// and a column past the last is any other.
///
/// A block of up to 64 bytes is loaded a step ahead, as a `SyncLoader`'s vectors are.
#[derive(CubeType)]
pub struct DecodingLoader<'a, E: Numeric> {
    tensor: &'a QuantizedView,
    stages: SharedStages<E>,
    /// The block of each of this unit's runs.
    blocks: Sequence<Block>,
    matrix: u32,
    origin: Coords2d,
    #[cube(comptime)]
    config: StageConfig,
    #[cube(comptime)]
    runs: Runs,
}

#[cube]
impl<'a, E: Numeric> DecodingLoader<'a, E> {
    /// Starts at the tile of a `matrix` at `origin`, which is a term and a column. That term is a multiple of a
    /// stage's. The `config` is as `layout.rhs_stages(2).col_major()`, of 16 terms or more.
    #[track_caller]
    pub fn new(
        tensor: &'a QuantizedView,
        matrix: u32,
        origin: Coords2d,
        #[comptime] config: StageConfig,
    ) -> Self {
        let (layout, format, units) = (comptime!(config.layout()), tensor.format(), cube_units());
        let [terms, columns] = comptime!(layout.shape());
        require(
            comptime!(config == StageConfig::new(layout, 2, 0) && layout.is_col_major()),
            comptime!("a `DecodingLoader` fills 2 column-major stages of a right operand".into()),
        );
        require(
            comptime!(terms.is_power_of_two() && terms >= PART_LEN),
            comptime!(format!(
                "a `DecodingLoader` needs a power of two from 16 terms, and has {terms}"
            )),
        );
        if is_checked() {
            assert!(
                origin.0.is_multiple_of(terms),
                "a tile does not start at a multiple of its terms"
            );
            assert!(matrix < tensor.shape().0, "the tensor has no such matrix");
        }
        let (runs, mut blocks) =
            (comptime!(Runs::new(format, [terms, columns], units)), Sequence::new());
        #[unroll]
        for _ in 0..comptime!(runs.count.div_ceil(units)) {
            let block = tensor.nearest_block(0, 0, 0);
            blocks.push(if runs.are_fetched { block.fetch() } else { block });
        }
        Self { tensor, stages: SharedStages::new(layout, 2), blocks, matrix, origin, config, runs }
    }

    /// Starts the loads of a `step`. Past a row's end, they are its last block's again.
    fn fetch(&mut self, step: u32) {
        let format = self.tensor.format();
        #[unroll]
        for nth in 0..self.blocks.len() {
            let ((_, column), term, exists) = self.place(step, nth);
            if exists {
                let block = self.tensor.nearest_block(
                    self.matrix,
                    self.origin.1 + column,
                    term / format.len,
                );
                self.blocks[nth].replace(if self.runs.are_fetched { block.fetch() } else { block });
            }
        }
    }

    /// Where this unit's `nth` run is in a stage, and the term that it starts at in a `step`, if it has one.
    fn place(&self, step: u32, #[comptime] nth: usize) -> (Coords2d, u32, bool) {
        let ([terms, columns], runs) = comptime!((self.config.layout().shape(), self.runs));
        let first = nth as u32 * cube_units();
        let (down, column) =
            ((first + UNIT_POS) / columns * runs.len, (first + UNIT_POS) % columns);
        let exists = first + cube_units() <= runs.count || first + UNIT_POS < runs.count;
        ((down, column), self.origin.0 + step * terms + down, exists)
    }
}

impl<E: Numeric> Staged for DecodingLoader<'_, E> {
    type Element = E;
    type Stage<'s> = SharedStage<'s, E>;
}

#[cube]
fn write_part<E: Numeric, N: Size>(
    stages: &mut SharedStages<E>,
    stage: u32,
    (term, column): Coords2d,
    weights: [f32; 16],
) {
    #[unroll]
    for first in (0..16).step_by(N::value()) {
        let mut vector = Vector::<E, N>::cast_from(0u32);
        #[unroll]
        for lane in 0..N::value() {
            vector.insert(lane, E::cast_from(weights[first + lane]));
        }
        stages.write(stage, (term + first as u32, column), vector);
    }
}

#[cube]
impl<E: Numeric> Loader for DecodingLoader<'_, E> {
    fn transfer(&self) -> comptime_type!(Transfer) {
        comptime!(Transfer::through_registers(self.config))
    }

    fn fill_stage(&mut self, step: u32, _: u32, wanted: bool) {
        // Each later step's loads start as soon as the one before has left the registers.
        if wanted && step == 0 {
            self.fetch(0);
        }
    }

    fn finish_stage(&mut self, step: u32, stage: u32) {
        let (format, elem, runs) = (self.tensor.format(), elem_of::<E>(), comptime!(self.runs));
        #[unroll]
        for nth in 0..self.blocks.len() {
            let ((down, column), term, exists) = self.place(step, nth);
            let first =
                if runs.len == format.len { 0 } else { term / runs.len * (runs.len / PART_LEN) };
            let mut write = |part: u32, weights: [f32; 16]| {
                let pos = (down + part * PART_LEN, column);
                match comptime!(elem.size() <= 2) {
                    true => write_part::<E, Const<8>>(&mut self.stages, stage, pos, weights),
                    false => write_part::<E, Const<4>>(&mut self.stages, stage, pos, weights),
                }
            };
            // A row is whole blocks, so only a step that is longer than one can pass its end.
            let may_pass = comptime!(self.config.layout().shape()[0] > format.len);
            if exists && (!may_pass || term < self.tensor.shape().2) {
                #[unroll]
                for part in 0..runs.len / PART_LEN {
                    write(part, self.blocks[nth].weights(first + part));
                }
            } else if exists {
                for part in 0..runs.len / PART_LEN {
                    write(part, [0.0; 16]);
                }
            }
        }
        self.fetch(step + 1);
    }

    fn stage(&self, _: u32, stage: u32) -> Self::Stage<'_> {
        self.stages.stage(stage)
    }
}

#[cube]
impl<E: Numeric> SharedLoader for DecodingLoader<'_, E> {
    fn memory(&mut self) -> &mut SharedStages<E> {
        &mut self.stages
    }
}

/// A stage that leaves a quantised matrix where it is, and decodes it as it is read, best 16 terms at a time. What lies
/// past an edge is any weight. A tile of it is the same, from a later origin.
#[derive(CubeType)]
pub struct DecodedStage<'a, E: Numeric> {
    tensor: &'a QuantizedView,
    matrix: u32,
    origin: Coords2d,
    element: PhantomData<E>,
}

#[cube]
impl<'a, E: Numeric> DecodedStage<'a, E> {
    /// The part of a `matrix` from `origin`, which is a term and a column.
    #[track_caller]
    pub fn new(tensor: &'a QuantizedView, matrix: u32, origin: Coords2d) -> Self {
        if is_checked() {
            assert!(matrix < tensor.shape().0, "the tensor has no such matrix");
        }
        Self { tensor, matrix, origin, element: PhantomData }
    }
}

#[cube]
impl<E: Numeric> Stage<E> for DecodedStage<'_, E> {
    type Tile = Self;

    fn tile(&self, (term, column): Coords2d) -> Self {
        let origin = (self.origin.0 + term, self.origin.1 + column);
        Self { tensor: self.tensor, matrix: self.matrix, origin, element: PhantomData }
    }
}

#[cube]
impl<E: Numeric> TileKind<E> for DecodedStage<'_, E> {
    fn get(&self, pos: Coords2d) -> E {
        self.read::<Const<1>>(pos).extract(0)
    }

    fn vectors(&self) -> comptime_type!((usize, u32)) {
        comptime!((0, PART_LEN))
    }

    fn read<N: Size>(&self, (term, column): Coords2d) -> Vector<E, N> {
        let (term, format) = (self.origin.0 + term, self.tensor.format());
        let block =
            self.tensor.nearest_block(self.matrix, self.origin.1 + column, term / format.len);
        let (weights, mut vector) =
            (block.weights(term / PART_LEN), Vector::<E, N>::cast_from(0u32));
        let first = if N::value() == 16 { 0 } else { term as usize };
        #[unroll]
        for lane in 0..N::value() {
            vector.insert(lane, E::cast_from(weights[(first + lane) % 16]));
        }
        vector
    }
}
