//! Which elements of a matrix each unit holds, as `mma.sync` lays them out.
//!
//! A matrix is two or four *blocks* of 8 *lines*. A line is part of a row, or for B of a column.
//! In every block, lane `l` holds one *run* of adjacent elements: run `l % 4` of line `l / 4`.
//!
//! ```text
//!            run 0   run 1   run 2   run 3       blocks of A and     blocks
//!   line 0   lane 0  lane 1  lane 2  lane 3      the accumulator     of B
//!   line 1   lane 4  lane 5  lane 6  lane 7          0  2            0  2
//!    ...                                             1  3            1  3
//! ```

use super::{Emitted, unsupported};
use cubecl_ir::{Elem, Matrix, MatrixIdent};

/// Lines in a block.
const BLOCK_LINES: u32 = 8;
/// Runs in a block's line.
const LINE_RUNS: u32 = 4;

/// A distance in elements: across the lines, and along one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offset {
    pub across: u32,
    pub along: u32,
}

/// One unit's share of a matrix: its runs in block order, packed into 32-bit registers.
#[derive(Clone, Debug)]
pub(crate) struct Fragment {
    pub elem: Elem,
    /// Elements in a run.
    pub run: u32,
    /// For each bit of a block's number, how far it moves the block.
    pub block_steps: Vec<Offset>,
    pub lines_are_columns: bool,
}

impl Fragment {
    pub(crate) fn of(matrix: &Matrix) -> Emitted<Self> {
        use Elem::*;
        let (ident, elem, [m, n, k]) = (matrix.ident, matrix.elem, matrix.shape);
        let (run, valid) = match ident {
            MatrixIdent::Accumulator => (2, matches!(elem, F16 | BF16 | F32 | I32)),
            MatrixIdent::A | MatrixIdent::B => {
                let run = 32 / elem.bits();
                let is_input = matches!(elem, E4M3 | E5M2 | F16 | BF16 | TF32 | I8 | U8);
                (run, is_input && k == 2 * LINE_RUNS * run)
            }
            _ => (0, false),
        };
        if !valid || m != 16 || !matches!(n, 8 | 16) {
            return unsupported(format_args!("a {m}x{n}x{k} {ident:?} matrix of {elem}"));
        }
        let across = Offset { across: BLOCK_LINES, along: 0 };
        let along = Offset { across: 0, along: LINE_RUNS * run };
        let block_steps = match (ident, n) {
            (MatrixIdent::B, 8) => vec![along],
            (MatrixIdent::B, _) => vec![along, across],
            (MatrixIdent::Accumulator, 8) => vec![across],
            _ => vec![across, along],
        };
        Ok(Self { elem, run, block_steps, lines_are_columns: ident == MatrixIdent::B })
    }

    pub(crate) fn blocks(&self) -> u32 {
        1 << self.block_steps.len()
    }

    pub(crate) fn elements(&self) -> u32 {
        self.blocks() * self.run
    }

    pub(crate) fn per_register(&self) -> u32 {
        32 / self.elem.bits()
    }

    pub(crate) fn registers(&self) -> u32 {
        self.elements() / self.per_register()
    }

    /// The registers' type.
    pub(crate) fn register(&self) -> Elem {
        if matches!(self.elem, Elem::F32 | Elem::I32) { self.elem } else { Elem::U32 }
    }

    /// Where a unit's element is, from its first.
    pub(crate) fn offset(&self, element: u32) -> Offset {
        let mut offset = Offset { across: 0, along: element % self.run };
        for (bit, step) in self.block_steps.iter().enumerate() {
            let taken = (element / self.run) >> bit & 1;
            offset.across += taken * step.across;
            offset.along += taken * step.along;
        }
        offset
    }
}
