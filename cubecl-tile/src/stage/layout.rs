//! Where a stage keeps its elements in shared memory.

use crate::lanes;
use cubecl_core::Elem;
use cubecl_core::cmma::{MatrixIdent, MatrixLayout};
use cubecl_core::pipeline::Swizzle;
use cubecl_core::prelude::*;
use cubecl_core::view::Coords2d;

/// Chunks of 16 bytes that shared memory serves at once, if no two are in the same banks.
const BANK_CHUNKS: u32 = 8;

/// How a stage lies in shared memory, so that reading it meets no bank conflicts.
///
/// It is a list of *lines*: the matrix's rows or columns, whichever its buffer has contiguous. A fragment
/// reads the same 16 bytes of eight lines, which must cover every bank once. Padding does that by making a
/// line an odd multiple of 16 bytes. A swizzle does it with no waste, for lines of up to 128 bytes, so
/// longer ones, and those that are no power of two, are cut into *slabs* that follow each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "SmemLayout")]
pub struct StageLayout {
    pub(crate) elem: Elem,
    pub(crate) col_major: bool,
    pub(crate) lines: u32,
    pub(crate) line_len: u32,
    /// Elements of a line in one slab.
    pub(crate) slab_len: u32,
    /// Elements from one line to the next.
    pub(crate) stride: u32,
    pub(crate) swizzle: Swizzle,
    /// Chunks in a line, if units must write the lines out of order, else 1.
    pub(crate) stagger: u32,
    pub(crate) feeds_wgmma: bool,
    /// The operand that it was made for, if any.
    pub(crate) operand: Option<MatrixIdent>,
}

impl StageLayout {
    /// `[rows, columns]` of `elem`, with 16 bytes after each line.
    pub fn padded(shape: [u32; 2], order: MatrixLayout, elem: Elem) -> Self {
        let col_major = order == MatrixLayout::ColMajor;
        let [lines, line_len] = if col_major { [shape[1], shape[0]] } else { shape };
        let chunks = line_len / lanes(elem);
        let staggers = matches!(chunks, 2 | 4) && lines >= BANK_CHUNKS;
        Self {
            elem,
            col_major,
            lines,
            line_len,
            slab_len: line_len,
            stride: line_len.saturating_add(if chunks > 1 { lanes(elem) } else { 0 }),
            swizzle: Swizzle::None,
            stagger: if staggers { chunks } else { 1 },
            feeds_wgmma: false,
            operand: None,
        }
    }

    /// `[rows, columns]` of `elem`, swizzled, if a line is a multiple of 32 bytes.
    pub fn swizzled(shape: [u32; 2], order: MatrixLayout, elem: Elem) -> Option<Self> {
        let padded = Self::padded(shape, order, elem);
        let slab_len = 1 << (padded.line_len | (BANK_CHUNKS * lanes(elem))).trailing_zeros();
        let swizzle = Swizzle::of_bytes(slab_len * elem.size() as u32);
        let swizzled = Self { slab_len, stride: slab_len, swizzle, stagger: 1, ..padded };
        (swizzle != Swizzle::None && padded.line_len > 0).then_some(swizzled)
    }

    /// The same, for `wgmma` to read if it is swizzled and has whole eights of lines. Units that write it
    /// then need a proxy fence before their barrier, which a pipeline has.
    pub fn for_wgmma(self) -> Self {
        Self { feeds_wgmma: self.swizzle != Swizzle::None && self.lines.is_multiple_of(8), ..self }
    }

    /// The same, with each line starting at a whole vector of `width`, as a loader of those has it.
    pub fn for_vectors(self, width: u32) -> Self {
        match self.swizzle {
            Swizzle::None => Self { stride: self.stride.next_multiple_of(width.max(1)), ..self },
            _ => self,
        }
    }

    /// Its rows and columns.
    pub fn shape(&self) -> [u32; 2] {
        if self.col_major { [self.line_len, self.lines] } else { [self.lines, self.line_len] }
    }

    /// Whether its lines are columns.
    pub fn is_col_major(&self) -> bool {
        self.col_major
    }

    /// The bytes of shared memory that one stage takes.
    pub(crate) fn bytes(&self) -> u64 {
        u64::from(self.len()) * self.elem.size() as u64
    }

    /// The axis that is contiguous.
    pub(crate) fn axis(&self) -> usize {
        usize::from(!self.col_major)
    }

    /// Elements in one stage.
    pub(crate) fn len(&self) -> u32 {
        (self.line_len / self.slab_len.max(1))
            .saturating_mul(self.lines)
            .saturating_mul(self.stride)
    }

    pub(crate) fn has_slabs(&self) -> bool {
        self.slab_len < self.line_len
    }

    /// Where an element of a line is, on the host.
    pub(crate) fn offset(&self, line: u32, along: u32) -> u32 {
        offset_in(line, along, *self)
    }
}

/// Where an element of a line is. For positions whose bits do not overlap, that of a sum is the sum
/// of theirs, which is how a comptime part becomes an instruction's immediate offset.
#[cube]
pub(crate) fn offset_in(line: u32, along: u32, #[comptime] layout: StageLayout) -> u32 {
    if layout.has_slabs() {
        (along / layout.slab_len * layout.lines + line) * layout.stride + along % layout.slab_len
    } else {
        line * layout.stride + along
    }
}

/// The `nth` line that units write. Short padded lines are written several at once, and in this order
/// those are in different banks too.
#[cube]
pub(crate) fn staggered_line(nth: u32, #[comptime] layout: StageLayout) -> u32 {
    let (at_once, in_group) = (BANK_CHUNKS / layout.stagger, nth % BANK_CHUNKS);
    match layout.stagger {
        1 => nth,
        spacing => {
            nth / BANK_CHUNKS * BANK_CHUNKS + in_group % at_once * spacing + in_group / at_once
        }
    }
}

/// A row and a column as a line and a position along it, or the reverse.
#[cube]
pub(crate) fn oriented((first, second): Coords2d, #[comptime] layout: StageLayout) -> Coords2d {
    if layout.col_major { (second, first) } else { (first, second) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    fn check_banks(layout: StageLayout) {
        let width = lanes(layout.elem);
        let (chunks, mask) =
            (layout.line_len / width, (layout.swizzle.bytes() / 16).saturating_sub(1));
        let bank = |&(line, chunk): &(u32, u32)| {
            let at = layout.offset(line, chunk * width) / width;
            (at ^ (at / BANK_CHUNKS) & mask) % BANK_CHUNKS
        };
        let units = 0..32 * chunks;
        let written: Vec<_> = units
            .clone()
            .map(|unit| (staggered_line(unit / chunks, layout), unit % chunks))
            .collect();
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
            for chunks in [1, 2, 4, 8, 16, 32] {
                let (shape, order) = ([32, chunks * lanes(elem)], MatrixLayout::RowMajor);
                check_banks(StageLayout::padded(shape, order, elem));
                let swizzled = StageLayout::swizzled(shape, order, elem);
                assert_eq!(swizzled.is_some(), chunks > 1);
                swizzled.into_iter().for_each(check_banks);
            }
            for (chunks, slab) in [(6, 2), (12, 4), (24, 8)] {
                let shape = [32, chunks * lanes(elem)];
                let swizzled = StageLayout::swizzled(shape, MatrixLayout::RowMajor, elem);
                assert_eq!(swizzled.map(|layout| layout.slab_len), Some(slab * lanes(elem)));
            }
        }
    }
}
