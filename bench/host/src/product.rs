//! A product whose sizes fit its buffers, and faer's way with it.

use crate::Outcome;
use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

/// Row-major `m×k` by `k×n`, into row-major `m×n`.
pub struct Product<'a> {
    /// `[m, n, k]`. Each fits BLAS's `int`.
    pub size: [usize; 3],
    pub rhs_col_major: bool,
    pub lhs: &'a [f32],
    pub rhs: &'a [f32],
    pub out: &'a mut [f32],
}

impl<'a> Product<'a> {
    pub fn new(
        kind: &str,
        sizes: &[usize],
        inputs: &[&'a [f32]],
        out: &'a mut [f32],
    ) -> Outcome<Self> {
        match (kind, sizes, inputs) {
            ("f32" | "f32:col", &[m, n, k], &[lhs, rhs])
                if sizes.iter().all(|&size| i32::try_from(size).is_ok())
                    && [lhs.len(), rhs.len(), out.len()] == [m * k, k * n, m * n] =>
            {
                Ok(Self { size: [m, n, k], rhs_col_major: kind == "f32:col", lhs, rhs, out })
            }
            _ => Err(format!("{kind} {sizes:?} is not a product of these files").into()),
        }
    }

    pub fn by_faer(self, threads: Par) {
        let [m, n, k] = self.size;
        let lhs = MatRef::from_row_major_slice(self.lhs, m, k);
        let rhs = match self.rhs_col_major {
            true => MatRef::from_column_major_slice(self.rhs, k, n),
            false => MatRef::from_row_major_slice(self.rhs, k, n),
        };
        let out = MatMut::from_row_major_slice_mut(self.out, m, n);
        // faer is fastest with a column-major result, so it is asked for `outᵀ = rhsᵀ × lhsᵀ`.
        matmul(out.transpose_mut(), Accum::Replace, rhs.transpose(), lhs.transpose(), 1.0, threads);
    }
}
