//! Where a stage keeps its elements in shared memory.

use crate::plan::{Operand, lanes};
use cubecl_core::Elem;
use cubecl_core::prelude::*;

/// Pieces of 16 bytes that shared memory serves at once, if no two are in the same banks.
const BANK_PIECES: u32 = 8;

/// A stage is a list of *lines*: the operand's rows or columns, whichever its buffer has
/// contiguous. Padding puts an odd number of pieces between lines, so the same piece of eight
/// consecutive lines, which is what a fragment reads, covers every bank once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TilingLayout {
    pub col_major: bool,
    pub lines: u32,
    pub line_len: u32,
    /// Elements from one line to the next.
    pub stride: u32,
    /// Pieces in a line, if the lines need dealing out of order, else 1.
    pub interleave: u32,
}

impl TilingLayout {
    pub fn new(operand: Operand, elem: Elem) -> Self {
        let (lines, line_len) = (operand.tile[1 - operand.axis()], operand.tile[operand.axis()]);
        let pieces = line_len / lanes(elem);
        let padding = if pieces > 1 { lanes(elem) } else { 0 };
        let stride = (line_len + padding).next_multiple_of(operand.load_width);
        let interleave =
            if (2..BANK_PIECES).contains(&pieces) && lines >= BANK_PIECES { pieces } else { 1 };
        Self { col_major: operand.col_major, lines, line_len, stride, interleave }
    }

    /// Elements in one stage.
    pub fn len(&self) -> u32 {
        self.lines * self.stride
    }
}

/// The line that units write in their `turn`. Short lines are written several at once, and with
/// this order those are in different banks too.
#[cube]
pub fn dealt_line(turn: u32, #[comptime] layout: TilingLayout) -> u32 {
    let at_once = BANK_PIECES / layout.interleave;
    let in_group = turn % BANK_PIECES;
    match layout.interleave {
        1 => turn,
        spacing => turn - in_group + in_group % at_once * spacing + in_group / at_once,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn loaders_and_fragments_meet_no_bank_conflicts() {
        for (elem, line_len) in
            [8, 16, 32, 64, 128].into_iter().flat_map(|len| [(Elem::F16, len), (Elem::F32, len)])
        {
            let width = lanes(elem);
            let operand = Operand {
                tile: [32, line_len],
                col_major: false,
                load_width: width,
                read_width: 1,
            };
            let (layout, pieces) = (TilingLayout::new(operand, elem), line_len / width);
            let bank = |line: u32, piece: u32| (line * layout.stride / width + piece) % BANK_PIECES;
            let written: Vec<_> = (0..32 * pieces)
                .map(|unit| (dealt_line(unit / pieces, layout), unit % pieces))
                .collect();
            let read: Vec<_> = (0..32 * pieces).map(|unit| (unit % 32, unit / 32)).collect();
            assert_eq!(HashSet::<_>::from_iter(&written), HashSet::from_iter(&read));
            for together in written.chunks(8).chain(read.chunks(8)) {
                let banks: HashSet<_> =
                    together.iter().map(|&(line, piece)| bank(line, piece)).collect();
                assert_eq!(banks.len(), 8, "{layout:?} at {together:?}");
            }
        }
    }
}
