//! Which unit copies which vectors of a stage.

use crate::stage::{moved, offset_in, oriented, staggered_line};
use crate::{StageConfig, StageLayout};
use cubecl_core::prelude::*;
use cubecl_core::view::Coords2d;

/// Copies that one unit may make for a stage, since each is an instruction of its own.
const MAX_COPIES: usize = 128;

/// Units stand in rows of `across`, one row to a line, and each copies `run` adjacent vectors. Then all
/// move along the line, and at its end down to the next lines that are not done. Both are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadLayout {
    /// Units on one line.
    pub across: u32,
    /// Adjacent vectors that each copies.
    pub run: u32,
}

/// A way for a cube's units to fill the whole of a stage.
pub trait LoadingStrategy: Copy + PartialEq + 'static {
    /// Where so many `units` stand, on a stage of `lines` that each have so many `vectors`.
    fn thread_layout(&self, lines: u32, vectors: u32, units: u32) -> ThreadLayout;
}

/// The library's [`LoadingStrategy`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Strategy {
    /// Each unit copies every nth vector, so neighbours load neighbouring memory.
    Cyclic,
    /// All units copy each line together.
    Cooperative,
    /// A unit copies whole lines.
    LongestSlices,
    /// Every unit copies one segment of one line.
    MostUnits,
}

impl LoadingStrategy for Strategy {
    fn thread_layout(&self, lines: u32, vectors: u32, units: u32) -> ThreadLayout {
        match self {
            Self::Cyclic => {
                ThreadLayout { across: 1 << (vectors | units).trailing_zeros(), run: 1 }
            }
            Self::Cooperative => ThreadLayout { across: units, run: 1 },
            Self::LongestSlices => ThreadLayout { across: 1, run: vectors },
            Self::MostUnits => {
                let run = (lines * vectors / units).max(1);
                ThreadLayout { across: (vectors / run).max(1), run }
            }
        }
    }
}

/// A strategy, fitted to a stage.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Copies {
    pub(crate) threads: ThreadLayout,
    /// Lines that are copied at once.
    pub(crate) down: u32,
    /// Elements in one copy.
    pub(crate) width: u32,
    pub(crate) layout: StageLayout,
}

impl StageConfig {
    /// Why `units` cannot copy vectors of `width` to a stage by `strategy`, if they cannot.
    pub fn copy_refusal(
        &self,
        strategy: impl LoadingStrategy,
        width: u32,
        units: u32,
    ) -> Option<String> {
        if let misfit @ Some(_) = self.misfit(width, units) {
            return misfit;
        }
        let vectors = self.layout.line_len / width;
        let threads @ ThreadLayout { across, run } =
            strategy.thread_layout(self.layout.lines, vectors, units);
        if !across.is_power_of_two() || !run.is_power_of_two() || across > units {
            return Some(format!("{threads:?} is not in powers of two, for {units} units"));
        } else if across * run < vectors && !vectors.is_multiple_of(across * run) {
            return Some(format!("{threads:?} does not divide a line of {vectors} vectors"));
        } else if !vectors.is_multiple_of(run) {
            return Some(format!("a unit's {run} vectors do not fit a line of {vectors}"));
        }
        let copies = self.copies(strategy, width, units).offsets().count();
        (copies > MAX_COPIES).then(|| {
            format!("a unit would make {copies} copies for a stage, and the limit is {MAX_COPIES}")
        })
    }

    pub(crate) fn copies(&self, strategy: impl LoadingStrategy, width: u32, units: u32) -> Copies {
        let mut layout = self.layout.for_vectors(width);
        let threads = strategy.thread_layout(layout.lines, layout.line_len / width, units);
        let down = units / threads.across;
        // Staggering suits only units that write whole lines side by side, eight lines at once.
        if threads.run > 1 || down < 8 {
            layout.stagger = 1;
        }
        Copies { threads, down, width, layout }
    }
}

impl Copies {
    /// How far from its first each of a unit's copies is, in lines and in elements along one.
    pub(crate) fn offsets(self) -> impl Iterator<Item = (u32, u32)> {
        let Self { threads: ThreadLayout { across, run }, down, width, layout } = self;
        let runs = (0..layout.line_len / width).step_by((across * run) as usize);
        let alongs =
            runs.flat_map(move |first| first..first + run).map(move |vector| vector * width);
        let lines = (0..layout.lines).step_by(down as usize);
        lines.flat_map(move |line| alongs.clone().map(move |along| (line, along)))
    }
}

/// A unit's first copy. The others are at comptime offsets from it, so they take no registers.
#[derive(CubeType)]
pub(crate) struct FirstCopy {
    /// Where it is in the view's first tile.
    pos: Coords2d,
    /// Where it is among a stage's vectors.
    index: u32,
    /// Whether the unit copies at all.
    pub(crate) exists: bool,
}

#[cube]
impl FirstCopy {
    pub(crate) fn new(origin: Coords2d, #[comptime] copies: Copies) -> Self {
        let (layout, threads, width) = comptime!((copies.layout, copies.threads, copies.width));
        let line = staggered_line(UNIT_POS / threads.across, layout);
        let along = UNIT_POS % threads.across * (threads.run * width);
        let in_lines = copies.down <= layout.lines || line < layout.lines;
        let in_line =
            threads.across * threads.run * width <= layout.line_len || along < layout.line_len;
        let (row, column) = oriented((line, along), layout);
        Self {
            pos: (origin.0 + row, origin.1 + column),
            index: offset_in(line, along, layout) / width,
            exists: in_lines && in_line,
        }
    }

    /// The position and the index of the copy at one of [`Copies::offsets`], in the tile of `step`.
    pub(crate) fn moved(
        &self,
        step: u32,
        #[comptime] offset: (u32, u32),
        #[comptime] config: StageConfig,
        #[comptime] copies: Copies,
    ) -> (Coords2d, u32) {
        let (top, left) = moved(self.pos, config.axis, step * config.advance());
        let (row, column) = oriented(offset, copies.layout);
        let further = comptime!(copies.layout.offset(offset.0, offset.1) / copies.width);
        ((top + row, left + column), self.index + further)
    }
}
