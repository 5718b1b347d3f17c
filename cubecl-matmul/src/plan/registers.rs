//! Estimates the registers that a plan's unit needs.
//!
//! The constants are fitted to what `cargo xtask machine-code --plans` reports for its cases.
//! Other shapes and other compilers may spill where these say that a plan fits.

use super::{KernelPlan, Operand, Staging};
use crate::Tile;
use crate::tiling::Loading;
use cubecl_core::{Capabilities, Elem};

/// Registers for positions, strides and the loop's counters.
pub(crate) const BOOKKEEPING: u32 = 12;

/// Registers for a part of a block on its way to the stage.
const DECODER: u32 = 16;

fn words(count: u32, elem: Elem) -> u32 {
    (count * elem.size() as u32).div_ceil(4)
}

impl Operand {
    /// The loads with which one unit does its part of filling a stage.
    pub fn loads(&self) -> u32 {
        (self.tile[0] * self.tile[1] / self.load_width).div_ceil(self.units)
    }
}

impl KernelPlan {
    pub fn registers(&self, device: &Capabilities) -> u32 {
        let ([rows, columns], [m, n, k]) = (self.worker_tile(), self.fragment);
        let (types, team) = (self.precision, self.team);
        let (accumulator, operands) = match self.tiling.tile {
            Tile::Warpgroup => (rows * columns / team, 0),
            Tile::Cmma => (rows * columns / team, words((rows + columns) * k / team, types.stage)),
            Tile::Plane | Tile::Unit => {
                (m * n, words((m * k).div_ceil(team) + n * k, types.accumulator))
            }
            Tile::Panel => (m * n / team, n / team + 1),
            // It holds a part of each column as `f32`, and a few terms of each row.
            Tile::Dot if self.rhs.format.is_some() => {
                (m * n, (f64::from(k * n) * self.rhs.input_bytes() / 4.0) as u32 + 6 * m + 15 * n)
            }
            // What it loads is converted as it is used.
            Tile::Dot => (n, words(k, self.lhs.input) + words(k * n, self.rhs.input)),
        };
        // Shader compilers keep bytes apart, as emulation does any type.
        let is_bytes = types.input.size() == 1;
        let held = |elem: Elem| {
            let is_packed = device.has_type(elem) && (device.mixed_widths || elem.size() > 1);
            if is_packed { elem } else { Elem::U32 }
        };
        // Each load has an address, and at an edge a condition.
        let place = 1 + u32::from(self.ragged.contains(&true));
        let copies_words = |side: Operand| side.load_width as usize * side.input.size() >= 4;
        let loading = |side: Operand| match side.staging {
            Staging::None => 0,
            _ if let Some(format) = side.format => {
                format.loader_registers(side.tile, side.units) + DECODER
            }
            Staging::Registers => side.loads() * (words(side.load_width, held(side.input)) + place),
            // A copy of under a word passes through a register. Between fragments, ptxas finds
            // the time to work an address out afresh.
            _ if self.tiling.tile == Tile::Cmma && copies_words(side) => side.loads(),
            _ => side.loads() * (1 + place),
        };
        // Compilers start on the next k-block's reads.
        let ahead = match (self.tiling.tile, self.tiling.loading) {
            _ if self.k_blocks() == 1 => 0,
            (Tile::Cmma, Loading::Sync) => operands * 7 / 4,
            (Tile::Plane | Tile::Unit, _) if is_bytes => operands,
            _ => operands / 2,
        };
        let loads = loading(self.lhs) + loading(self.rhs);
        let accumulator = accumulator << u32::from(self.promotes());
        words(accumulator, types.accumulator) + operands + ahead + loads + BOOKKEEPING
    }

    /// What each of two warpgroups takes from a producer. An accumulator has one for every two columns.
    pub fn consumer_registers(&self) -> u32 {
        if self.tiling.cube[1] << u32::from(self.promotes()) > 128 { 232 } else { 168 }
    }

    /// The registers that it needs and cannot have.
    pub fn spills(&self, device: &Capabilities) -> u32 {
        // A producer gives up its registers. Such tiles, like a microkernel, are sized to what they get.
        if self.tiling.loading == Loading::Tma || self.tiling.tile == Tile::Panel {
            return 0;
        }
        self.registers(device).saturating_sub(device.registers_in_cube(self.units(), self.team > 1))
    }
}
