//! Where a stage keeps its elements in shared memory.

use crate::plan::{Operand, lanes};
use cubecl_core::Elem;
use cubecl_core::pipeline::Swizzle;
use cubecl_core::prelude::*;

/// Pieces of 16 bytes that shared memory serves at once, if no two are in the same banks.
const BANK_PIECES: u32 = 8;

/// A stage is a list of *lines*: the operand's rows or columns, whichever its buffer has
/// contiguous. A fragment reads the same piece of eight lines, which must cover every bank once.
///
/// Padding does that by putting an odd number of pieces between lines. A swizzle does it with no
/// waste, for lines of up to 128 bytes, so longer ones are cut into *slabs* that follow each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TilingLayout {
    pub col_major: bool,
    pub lines: u32,
    pub line_len: u32,
    /// Elements of a line in one slab.
    pub slab_len: u32,
    /// Elements from one line to the next.
    pub stride: u32,
    pub swizzle: Swizzle,
    /// Pieces in a line, if the lines need dealing out of order, else 1.
    pub interleave: u32,
}

impl TilingLayout {
    pub fn of(operand: Operand) -> Self {
        let Operand { col_major, elem, .. } = operand;
        let (lines, line_len) = (operand.tile[1 - operand.axis()], operand.tile[operand.axis()]);
        if operand.swizzled {
            return Self::swizzled(col_major, lines, line_len, elem);
        }
        let pieces = line_len / lanes(elem);
        let padding = if pieces > 1 { lanes(elem) } else { 0 };
        let stride = (line_len + padding).next_multiple_of(operand.load_width);
        let interleave =
            if (2..BANK_PIECES).contains(&pieces) && lines >= BANK_PIECES { pieces } else { 1 };
        Self {
            col_major,
            lines,
            line_len,
            slab_len: line_len,
            stride,
            swizzle: Swizzle::None,
            interleave,
        }
    }

    /// A line has at least two pieces.
    pub fn swizzled(col_major: bool, lines: u32, line_len: u32, elem: Elem) -> Self {
        let slab_len = line_len.min(BANK_PIECES * lanes(elem));
        let swizzle = match slab_len / lanes(elem) {
            2 => Swizzle::B32,
            4 => Swizzle::B64,
            _ => Swizzle::B128,
        };
        Self { col_major, lines, line_len, slab_len, stride: slab_len, swizzle, interleave: 1 }
    }

    /// Elements in one stage.
    pub fn len(&self) -> u32 {
        self.line_len / self.slab_len * self.lines * self.stride
    }

    /// The tile of a tensor map that fills one of a slab's `parts`.
    pub fn tile(&self, parts: u32) -> [u32; 3] {
        [1, self.lines / parts, self.slab_len]
    }
}

/// Where an element of a line is. For positions whose bits do not overlap, that of a sum is the sum
/// of theirs, which is how a comptime part becomes an instruction's immediate offset.
#[cube]
pub fn offset(line: u32, along: u32, #[comptime] layout: TilingLayout) -> u32 {
    (along / layout.slab_len * layout.lines + line) * layout.stride + along % layout.slab_len
}

/// The line that units write in their `turn`. Short padded lines are written several at once, and
/// with this order those are in different banks too.
#[cube]
pub fn dealt_line(turn: u32, #[comptime] layout: TilingLayout) -> u32 {
    let at_once = BANK_PIECES / layout.interleave;
    let in_group = turn % BANK_PIECES;
    match layout.interleave {
        1 => turn,
        spacing => turn - in_group + in_group % at_once * spacing + in_group / at_once,
    }
}

/// Memory for `count` stages.
#[cube]
pub fn allocate<S: Numeric>(
    #[comptime] layout: TilingLayout,
    #[comptime] count: u32,
) -> Shared<[S]> {
    Shared::new_swizzled((count * layout.len()) as usize, layout.swizzle)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    fn check_banks(elem: Elem, line_len: u32, swizzled: bool) {
        let (width, tile) = (lanes(elem), [32, line_len]);
        let layout = TilingLayout::of(Operand {
            tile,
            depth_axis: 1,
            col_major: false,
            load_width: width,
            read_width: 1,
            elem,
            stages: 2,
            swizzled,
            units: 32,
        });
        let (pieces, mask) = (line_len / width, (layout.swizzle.bytes() / 16).saturating_sub(1));
        let bank = |&(line, piece): &(u32, u32)| {
            let at = offset(line, piece * width, layout) / width;
            (at ^ (at / BANK_PIECES) & mask) % BANK_PIECES
        };
        let units = 0..32 * pieces;
        let written: Vec<_> =
            units.clone().map(|unit| (dealt_line(unit / pieces, layout), unit % pieces)).collect();
        let read: Vec<_> = units.map(|unit| (unit % 32, unit / 32)).collect();
        assert_eq!(HashSet::<_>::from_iter(&written), HashSet::from_iter(&read));
        for together in written.chunks(8).chain(read.chunks(8)) {
            let banks: HashSet<_> = together.iter().map(bank).collect();
            assert_eq!(banks.len(), 8, "{layout:?} at {together:?}");
        }
    }

    #[test]
    fn loaders_and_fragments_meet_no_bank_conflicts() {
        for elem in [Elem::I8, Elem::F16, Elem::F32] {
            for pieces in [1, 2, 4, 8, 16, 32] {
                check_banks(elem, pieces * lanes(elem), false);
                check_banks(elem, pieces.max(2) * lanes(elem), true);
            }
        }
    }
}
