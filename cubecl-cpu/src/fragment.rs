//! Which elements of a matrix each unit holds.

use cubecl_ir::{Matrix, MatrixIdent};

/// A unit's share of a matrix: as `mma.sync` has it if the shapes allow, and otherwise every
/// `width`th element, as AMD's and Intel's GPUs have it.
pub(crate) struct Fragment<'a> {
    matrix: &'a Matrix,
    width: u32,
    /// Elements that a unit holds. If the units do not divide the matrix, some hold the same one.
    pub len: u32,
}

/// Whether planes of `width` hold products of this `[m, n, k]` as `mma.sync` does.
pub(crate) fn is_documented([m, n, k]: [u32; 3], width: u32) -> bool {
    width == 32 && m == 16 && matches!(n, 8 | 16) && k.is_multiple_of(8)
}

impl<'a> Fragment<'a> {
    pub(crate) fn of(matrix: &'a Matrix, width: u32) -> Self {
        let (rows, columns) = matrix.rows_and_columns();
        Self { matrix, width, len: (rows * columns).div_ceil(width) }
    }

    /// Where the element at `index` of the unit at `lane` is, in row-major order.
    pub(crate) fn position(&self, lane: u32, index: u32) -> usize {
        let (Matrix { ident, shape, .. }, (rows, columns)) =
            (self.matrix, self.matrix.rows_and_columns());
        if !is_documented(*shape, self.width) {
            return ((index * self.width + lane) % (rows * columns)) as usize;
        }
        // A unit holds runs of neighbours, in blocks of 8 rows.
        let run = if *ident == MatrixIdent::Accumulator { 2 } else { shape[2] / 8 };
        let (block, line, along) = (index / run, lane / 4, lane % 4 * run + index % run);
        let (row, column) = match ident {
            MatrixIdent::B => (along + block % 2 * 4 * run, line + block / 2 * 8),
            _ => (line + block % 2 * 8, along + block / 2 * 4 * run),
        };
        (row * columns + column) as usize
    }
}
