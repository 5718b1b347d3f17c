//! Which unit copies which vectors of a stage.

use crate::kernel::tiling_layout::{TilingLayout, dealt_line, offset};
use crate::plan::Operand;
use crate::tiling::Strategy;
use cubecl_core::prelude::*;

/// Copies that one unit may make for a stage, since each is an instruction of its own.
const MAX_COPIES: u32 = 128;

/// What a loader needs to know of the stages that it fills.
pub trait StageConfig: Copy + PartialEq {
    /// The layout that the tiles want to read.
    fn layout(&self) -> TilingLayout;
    /// Stages in the ring.
    fn stages(&self) -> u32;
    /// Elements in one copy.
    fn width(&self) -> u32;
    /// Units that copy.
    fn units(&self) -> u32;
    /// The rows and columns from one stage's tile to the next.
    fn advance(&self) -> (u32, u32);

    /// Vectors in a line.
    fn line_vectors(&self) -> u32 {
        self.layout().line_len / self.width()
    }
}

impl StageConfig for Operand {
    fn layout(&self) -> TilingLayout {
        TilingLayout::of(*self)
    }

    fn stages(&self) -> u32 {
        self.stages
    }

    fn width(&self) -> u32 {
        self.load_width
    }

    fn units(&self) -> u32 {
        self.units
    }

    fn advance(&self) -> (u32, u32) {
        if self.depth_axis == 0 { (self.tile[0], 0) } else { (0, self.tile[1]) }
    }
}

/// Units stand in rows of `across`, one row to a line, and each copies `run` adjacent vectors. Then
/// all move along the line, and at its end down to the next lines that are not done.
#[derive(Clone, Copy, PartialEq)]
pub struct Dealing {
    across: u32,
    run: u32,
}

impl Dealing {
    /// Lines that are copied at once.
    fn down(self, config: &impl StageConfig) -> u32 {
        config.units() / self.across
    }

    /// How far from its first each of a unit's copies is, in lines and in elements along one.
    pub fn copies(self, config: &impl StageConfig) -> Vec<(u32, u32)> {
        let lines = (0..config.layout().lines).step_by(self.down(config) as usize);
        let runs = (0..config.line_vectors()).step_by((self.across * self.run) as usize);
        let alongs =
            runs.flat_map(|first| first..first + self.run).map(|vector| vector * config.width());
        lines.flat_map(|line| alongs.clone().map(move |along| (line, along))).collect()
    }
}

/// A way for a cube's units to fill the whole of a stage.
pub trait AsyncFullLoadingStrategy: Copy + PartialEq {
    fn dealing(&self, config: &impl StageConfig) -> Dealing;

    /// Where the copies go: the layout that the tiles read, with its own order for writing lines.
    fn tiling_layout(&self, config: &impl StageConfig) -> TilingLayout;

    /// Says why it cannot serve `config`.
    fn check(&self, config: &impl StageConfig) -> Result<(), String> {
        let dealing @ Dealing { run, .. } = self.dealing(config);
        if run > config.line_vectors() {
            return Err(format!(
                "a unit's {run} vectors do not fit a line of {}",
                config.line_vectors()
            ));
        }
        match dealing.copies(config).len() {
            copies if copies > MAX_COPIES as usize => Err(format!(
                "a unit would make {copies} copies for a stage, and the limit is {MAX_COPIES}"
            )),
            _ => Ok(()),
        }
    }
}

impl AsyncFullLoadingStrategy for Strategy {
    fn tiling_layout(&self, config: &impl StageConfig) -> TilingLayout {
        // Interleaving suits only units that write whole lines side by side, eight lines at once.
        let dealing = self.dealing(config);
        match dealing.run == 1 && dealing.down(config) >= 8 {
            true => config.layout(),
            false => TilingLayout { interleave: 1, ..config.layout() },
        }
    }

    fn dealing(&self, config: &impl StageConfig) -> Dealing {
        let (line, units) = (config.line_vectors(), config.units());
        match self {
            // Vectors are dealt round the units, so neighbours load neighbouring memory.
            Strategy::Cyclic => Dealing { across: line.min(units), run: 1 },
            // All units copy each line together.
            Strategy::Cooperative => Dealing { across: units, run: 1 },
            // A unit copies whole lines.
            Strategy::LongestSlices => Dealing { across: 1, run: line },
            // Every unit copies one segment of one line.
            Strategy::MostUnits => {
                let run = (config.layout().lines * line / units).max(1);
                Dealing { across: (line / run).max(1), run }
            }
        }
    }
}

/// A unit's first copy, which is the same for every stage and is worked out once.
#[derive(CubeType)]
pub struct Job {
    pub line: u32,
    /// Elements along the line.
    pub along: u32,
    /// The vector in the stage.
    pub index: u32,
    /// Whether the unit copies at all.
    pub active: bool,
}

#[cube]
impl Job {
    pub fn new<G: StageConfig, S: AsyncFullLoadingStrategy>(
        #[comptime] config: G,
        #[comptime] strategy: S,
    ) -> Self {
        let (dealing, layout) =
            comptime!((strategy.dealing(&config), strategy.tiling_layout(&config)));
        let (turn, along) =
            (UNIT_POS / dealing.across, UNIT_POS % dealing.across * dealing.run * config.width());
        let line = dealt_line(turn, layout);
        let in_lines = dealing.down(&config) <= layout.lines || line < layout.lines;
        let in_line = dealing.across <= config.line_vectors() || along < layout.line_len;
        Self {
            line,
            along,
            index: offset(line, along, layout) / config.width(),
            active: in_lines && in_line,
        }
    }
}
