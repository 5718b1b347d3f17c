//! How blocks lie on a device.
//!
//! A unit decodes a row by itself, so a plane loads together only if its rows are interleaved. Each *panel* of
//! `lanes` rows keeps their first quads side by side, then their second, and so on. The bytes that are in no quad
//! are a second buffer, interleaved by pairs. So no block is padded, and every load is aligned.

use crate::Format;
use cubecl_core::Capabilities;
use cubecl_core::prelude::*;

/// Rows in a panel on a GPU: a plane of 32 then loads 512 bytes in a row.
const GPU_LANES: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Storage {
    pub format: Format,
    /// Rows in a panel.
    pub lanes: u32,
    /// Whether a quad's words are interleaved too, since a SIMD register loads one word for each unit.
    pub by_words: bool,
}

impl Storage {
    pub fn new(format: Format, device: &Capabilities) -> Self {
        let simd =
            device.planes.and_then(|widths| widths.fixed()).filter(|_| device.costs.simd_planes);
        Self { format, lanes: simd.unwrap_or(GPU_LANES), by_words: simd.is_some() }
    }

    /// The words, and the pairs of other bytes, in a panel whose rows have so many `blocks`.
    pub fn panel_lens(&self, blocks: usize) -> [usize; 2] {
        let (format, lanes) = (self.format, self.lanes as usize);
        [blocks * 4 * format.quads() as usize, (blocks * format.rest() as usize).div_ceil(2)]
            .map(|len| len * lanes)
    }

    /// Calls `piece` for the bytes of a panel's row that lie together, with the buffer that has them, where they
    /// are in the panel, where they are in the row as a file has it, and their number.
    pub fn for_each_piece(
        &self,
        lane: usize,
        blocks: usize,
        mut piece: impl FnMut(usize, usize, usize, usize),
    ) {
        let (format, lanes) = (self.format, self.lanes as usize);
        let [bytes, first, rest] =
            [format.bytes, format.first_quad, format.rest()].map(|n| n as usize);
        let (in_quads, run) = (bytes - rest, if self.by_words { 4 } else { 16 });
        for block in 0..blocks {
            for at in (0..in_quads).step_by(run) {
                piece(
                    0,
                    (block * in_quads + at) * lanes + lane * run,
                    block * bytes + first + at,
                    run,
                );
            }
            for at in 0..rest {
                let within = if at < first { at } else { at + in_quads };
                piece(1, rest_byte(block * rest + at, lane, self.lanes), block * bytes + within, 1);
            }
        }
    }
}

/// Where the `nth` of a row's other bytes is in its panel.
#[cube]
pub(crate) fn rest_byte(nth: usize, lane: usize, #[comptime] lanes: u32) -> usize {
    (nth / 2 * lanes as usize + lane) * 2 + nth % 2
}

/// Where a block's first quad is, in words if they are interleaved and otherwise in quads. The block is counted
/// through all panels.
#[cube]
pub(crate) fn first_quad(block: usize, lane: usize, #[comptime] storage: Storage) -> usize {
    let loads = comptime!(storage.format.quads() * if storage.by_words { 4 } else { 1 });
    block * (loads * storage.lanes) as usize + lane
}
