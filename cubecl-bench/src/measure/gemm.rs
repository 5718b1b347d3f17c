//! A row-major product, in the column-major terms of BLAS.

use crate::workload::Product;

/// The arguments of `C = op(A) × B`, where `C` is `m×n` and every matrix is column-major.
///
/// A row-major matrix, read as column-major, is its own transpose. So `out = lhs × rhs` is asked
/// for as `outᵀ = rhsᵀ × lhsᵀ`: `A` is the right operand, and `B` is the left.
pub struct Gemm {
    pub transpose_a: bool,
    /// `[m, n, k]`.
    pub size: [i32; 3],
    /// For `A`, `B` and `C`: the elements from one column to the next.
    pub leading: [i32; 3],
    /// For `A`, `B` and `C`: the elements from one matrix of the batch to the next.
    pub strides: [i64; 3],
    pub batch: i32,
}

impl Gemm {
    /// A product's buffers hold under 2³¹ elements, so every number fits.
    pub fn of(product: Product) -> Self {
        let [m, n, k] = product.size.map(|size| size as i32);
        Self {
            transpose_a: product.rhs_col_major,
            size: [n, m, k],
            leading: [if product.rhs_col_major { k } else { n }, k, n],
            strides: [k * n, m * k, m * n].map(i64::from),
            batch: product.batch as i32,
        }
    }

    /// The rows and columns of `A`, `B` and `C`, as they lie in memory.
    pub fn stored(&self) -> [[i32; 2]; 3] {
        let [m, n, k] = self.size;
        [if self.transpose_a { [k, m] } else { [m, k] }, [k, n], [m, n]]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::trial;
    use crate::workload::Dtype;

    /// A strided batch of products, as BLAS defines it.
    fn model(gemm: &Gemm, a: &[f32], b: &[f32], c: &mut [f32]) {
        let [m, n, k] = gemm.size;
        let [lda, ldb, ldc] = gemm.leading;
        assert!(lda >= if gemm.transpose_a { k } else { m } && ldb >= k && ldc >= m);
        for batch in 0..i64::from(gemm.batch) {
            let at = |matrix: usize, row: i32, column: i32| {
                let [rows, columns] = gemm.stored()[matrix];
                assert!(row < rows && column < columns && rows == gemm.leading[matrix]);
                let within = row + column * gemm.leading[matrix];
                (batch * gemm.strides[matrix] + i64::from(within)) as usize
            };
            let op_a = |i, l| if gemm.transpose_a { a[at(0, l, i)] } else { a[at(0, i, l)] };
            for (i, j) in (0..m).flat_map(|i| (0..n).map(move |j| (i, j))) {
                c[at(2, i, j)] = (0..k).map(|l| op_a(i, l) * b[at(1, l, j)]).sum();
            }
        }
    }

    #[test]
    fn blas_computes_the_row_major_product() {
        for size in [[3, 5, 7], [7, 5, 3], [1, 4, 6], [6, 1, 4]] {
            for (batch, rhs_col_major) in [(1, false), (1, true), (3, false), (3, true)] {
                let product = Product { dtype: Dtype::F32, batch, size, rhs_col_major };
                let trial = trial::of_product::<f32>(product);
                let mut out = trial.poison();
                model(&Gemm::of(product), &trial.inputs[1], &trial.inputs[0], &mut out);
                trial.check(&out).unwrap();
            }
        }
    }
}
