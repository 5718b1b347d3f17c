//! What is multiplied: the sizes, and how each matrix lies in memory.

use cubecl_core::Error;
use cubecl_std::RawTensor;

/// A product whose shapes agree. Each tensor has the result's batch axes, then its two own.
pub struct Problem<'a> {
    pub lhs: RawTensor<'a>,
    pub rhs: RawTensor<'a>,
    /// `None` for a row-major one that is yet to be made.
    pub out: Option<RawTensor<'a>>,
    /// `[m, n, k]`.
    pub size: [u32; 3],
    pub batches: u32,
}

/// The shape of `lhs · rhs`.
pub fn output_shape(lhs: &[usize], rhs: &[usize]) -> Result<Vec<usize>, Error> {
    let mismatch =
        |why: &str| Error::InvalidArgument(format!("cannot multiply {lhs:?} by {rhs:?}: {why}"));
    let ([lhs_batch @ .., m, k], [rhs_batch @ .., rhs_k, n]) = (lhs, rhs) else {
        return Err(mismatch("each needs at least two axes"));
    };
    if k != rhs_k {
        return Err(mismatch(&format!("the first has {k} columns and the second {rhs_k} rows")));
    }
    let from_end =
        |batch: &[usize], back: usize| batch.iter().rev().nth(back).copied().unwrap_or(1);
    let batch = (0..lhs_batch.len().max(rhs_batch.len())).rev().map(|back| {
        match (from_end(lhs_batch, back), from_end(rhs_batch, back)) {
            (len, 1) | (1, len) => Ok(len),
            (len, other) if len == other => Ok(len),
            _ => Err(mismatch("their batch axes do not broadcast")),
        }
    });
    batch.chain([Ok(*m), Ok(*n)]).collect()
}

fn shape_of(tensor: &RawTensor<'_>) -> Vec<usize> {
    tensor.axes.iter().map(|&(len, _)| len).collect()
}

impl<'a> Problem<'a> {
    pub fn new(
        mut lhs: RawTensor<'a>,
        mut rhs: RawTensor<'a>,
        out: Option<RawTensor<'a>>,
    ) -> Result<Self, Error> {
        let (lhs_shape, rhs_shape) = (shape_of(&lhs), shape_of(&rhs));
        let shape = output_shape(&lhs_shape, &rhs_shape)?;
        let invalid = |why: String| {
            Error::InvalidArgument(format!("the product of {lhs_shape:?} and {rhs_shape:?} {why}"))
        };
        if let Some(given) = out.as_ref().map(shape_of).filter(|given| *given != shape) {
            return Err(invalid(format!("has the shape {shape:?}, and the output has {given:?}")));
        }
        let (batch, matrix) = shape.split_at(shape.len() - 2);
        for operand in [&mut lhs, &mut rhs] {
            operand.axes.insert_many(0, (operand.axes.len()..shape.len()).map(|_| (1, 0)));
            for (axis, &len) in operand.axes.iter_mut().zip(batch) {
                *axis = if axis.0 == len { *axis } else { (len, 0) };
            }
        }
        // Half the range, so that a coordinate in a tile past the edge cannot wrap.
        let narrow = |len: usize, what: &str| {
            let fits = i32::try_from(len).map(|len| len as u32);
            fits.map_err(|_| invalid(format!("has {len} {what}, and the limit is {}", i32::MAX)))
        };
        let size = [
            narrow(matrix[0], "rows")?,
            narrow(matrix[1], "columns")?,
            narrow(lhs_shape[lhs_shape.len() - 1], "terms in each sum")?,
        ];
        let batches = narrow(
            batch.iter().fold(1, |count: usize, &len| count.saturating_mul(len)),
            "batches",
        )?;
        Ok(Self { lhs, rhs, out, size, batches })
    }
}

/// Whether a matrix is better read down its columns, and the widest vectors, of at most
/// `most` elements, that tile that way.
pub fn contiguity(tensor: &RawTensor<'_>, most: u32) -> (bool, u32) {
    let [.., rows, columns] = tensor.axes[..] else {
        unreachable!("a problem's tensors are matrices")
    };
    let col_major = rows.0 > 1 && (columns.0 == 1 || rows.1 < columns.1);
    let along = tensor.axes.len() - if col_major { 2 } else { 1 };
    let tiles = |width: usize| {
        tensor.axes.iter().enumerate().all(|(axis, &(len, stride))| match axis == along {
            true => stride == 1 && len % width == 0,
            false => len == 1 || stride % width == 0,
        })
    };
    let width = (1..=most.ilog2()).rev().map(|log| 1 << log).find(|&width| tiles(width as usize));
    (col_major, width.unwrap_or(1))
}
