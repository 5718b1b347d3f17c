//! What is multiplied: the sizes, and how each matrix lies in memory.

use crate::Tiling;
use crate::epilogue::EpilogueSpec;
use crate::precision::Precision;
use crate::scales::{Block, Scales, checked_scales};
use crate::source::Source;
use cubecl_core::RawTensor;
use cubecl_core::{Elem, Error};
use std::borrow::Cow;

/// Up to this many, rows are best multiplied one at a time, though each reads the right operand.
pub(crate) const FEW_ROWS: u32 = 2;

/// A product whose shapes agree. Each tensor has the result's batch axes, then its two own.
///
/// Kernels store along rows. So a result that has few columns, or is better stored down them, is
/// transposed, with the operands transposed and exchanged. Quantised weights stay on the right.
#[derive(Clone)]
pub(crate) struct Problem<'a> {
    pub lhs: Source<'a>,
    pub rhs: Source<'a>,
    pub out: RawTensor<'a>,
    /// The left operand's, and the right one's.
    pub scales: [Option<Scales<'a>>; 2],
    pub epilogue: EpilogueSpec<'a>,
    /// `[m, n, k]`.
    pub size: [u32; 3],
    pub batches: u32,
    pub transposed: bool,
    /// The rows in one of the epilogue's batches, where those are not the product's: a convolution's windows in an
    /// image, or the rows of each matrix in a stack.
    pub pixels: Option<u32>,
}

pub(crate) type Shape = smallvec::SmallVec<[usize; 6]>;

/// The shape of `lhs · rhs`.
pub(crate) fn output_shape(lhs: &[usize], rhs: &[usize]) -> Result<Shape, Error> {
    let mismatch =
        |why: &str| Error::InvalidArgument(format!("cannot multiply {lhs:?} by {rhs:?}: {why}"));
    let ([lhs_batch @ .., m, k], [rhs_batch @ .., rhs_k, n]) = (lhs, rhs) else {
        return Err(mismatch("each needs at least two axes"));
    };
    if k != rhs_k {
        return Err(mismatch(&format!("the first has {k} columns and the second {rhs_k} rows")));
    }
    let batch = batch_shape(lhs_batch, rhs_batch);
    let batch = batch.ok_or_else(|| mismatch("their batch axes do not broadcast"))?;
    Ok(batch.into_iter().chain([*m, *n]).collect())
}

/// The shape that two others broadcast to, if they do.
pub(crate) fn batch_shape(first: &[usize], second: &[usize]) -> Option<Shape> {
    let from_end = |axes: &[usize], back: usize| axes.iter().rev().nth(back).copied().unwrap_or(1);
    let both = |back| match (from_end(first, back), from_end(second, back)) {
        (len, 1) | (1, len) => Some(len),
        (len, other) => (len == other).then_some(len),
    };
    (0..first.len().max(second.len())).rev().map(both).collect()
}

/// Each axis's length and stride, in a row-major tensor.
pub(crate) fn row_major(shape: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    let count = |axes: &[usize]| axes.iter().fold(1, |all: usize, &len| all.saturating_mul(len));
    shape.iter().enumerate().map(move |(axis, &len)| (len, count(&shape[axis + 1..])))
}

/// A row-major tensor of `elem` to plan for. It has `other`'s buffer in place of its own.
pub(crate) fn imagined<'a>(shape: &[usize], elem: Elem, other: &RawTensor<'a>) -> RawTensor<'a> {
    RawTensor { binding: other.binding.with(elem, 0, usize::MAX), axes: row_major(shape).collect() }
}

/// Gives `tensor` a `rank`, and repeats it along its first axes to the lengths of `shape`.
pub(crate) fn broadcast(tensor: &mut RawTensor<'_>, rank: usize, shape: &[usize]) {
    tensor.axes.insert_many(0, (tensor.axes.len()..rank).map(|_| (1, 0)));
    for (axis, &len) in tensor.axes.iter_mut().zip(shape) {
        *axis = if axis.0 == len { *axis } else { (len, 0) };
    }
}

/// Says why `out` cannot take a result of `shape`.
pub(crate) fn check_output(out: &RawTensor<'_>, shape: &[usize]) -> Result<(), String> {
    match out.shape() {
        given if given[..] != *shape => {
            Err(format!("has the shape {shape:?}, and the output has {given:?}"))
        }
        _ if out.may_overlap() => Err("cannot go to an output that may overlap itself".into()),
        _ => Ok(()),
    }
}

/// Makes each tensor one matrix, if the strides of all allow it, and says whether they did.
fn stack_batches(tensors: Vec<&mut RawTensor<'_>>) -> bool {
    let rows = |tensor: &RawTensor<'_>| {
        let rows = merged(&tensor.axes[..tensor.axes.len() - 1]);
        rows.filter(|&(len, _)| (1..=i32::MAX as usize).contains(&len))
    };
    let Some(rows) = tensors.iter().map(|tensor| rows(tensor)).collect::<Option<Vec<_>>>() else {
        return false;
    };
    for (tensor, rows) in tensors.into_iter().zip(rows) {
        tensor.axes = [rows, tensor.axes[tensor.axes.len() - 1]].into_iter().collect();
    }
    true
}

fn swap_scales(scales: &mut [Option<Scales<'_>>; 2]) {
    scales.reverse();
    scales.iter_mut().flatten().for_each(Scales::transpose);
}

impl<'a> Problem<'a> {
    pub(crate) fn product(
        mut lhs: RawTensor<'a>,
        rhs: Source<'a>,
        mut out: RawTensor<'a>,
        scales: &[Option<Scales<'a>>; 2],
        epilogue: &EpilogueSpec<'a>,
        precision: Precision,
    ) -> Result<Self, Error> {
        let [lhs_shape, rhs_shape] = [&lhs, &rhs.tensor].map(RawTensor::shape);
        let shape = output_shape(&lhs_shape, &rhs_shape)?;
        let invalid = |why: String| {
            Error::InvalidArgument(format!("the product of {lhs_shape:?} and {rhs_shape:?} {why}"))
        };
        check_output(&out, &shape).map_err(invalid)?;
        let mut epilogue = epilogue.checked(&shape, shape.len() - 1, precision)?;
        let shapes = [&lhs_shape[..], &rhs_shape[..]];
        let mut scales = checked_scales(scales, shapes, &shape[..shape.len() - 2], &rhs, precision)
            .map_err(invalid)?;
        let (terms, rows) = (lhs_shape[lhs_shape.len() - 1], shape[shape.len() - 2]);
        // Batches that share their weights become rows, so that those are decoded once for all.
        let shares = rhs.weights.is_some() && rhs_shape.len() == 2 && shape.len() > 2;
        let tensors = [Some(&mut lhs), Some(&mut out), epilogue.addend.as_mut()];
        let pixels = (shares && stack_batches(tensors.into_iter().flatten().collect()))
            .then_some(rows as u32);
        let problem =
            Self::new([Source::strided(lhs), rhs], out, epilogue, terms).map_err(invalid)?;
        if problem.transposed {
            swap_scales(&mut scales);
        }
        Ok(Self { scales, pixels, ..problem })
    }

    /// The product of operands that agree with `out`, with so many `terms` in each sum.
    pub(crate) fn new(
        [mut lhs, mut rhs]: [Source<'a>; 2],
        out: RawTensor<'a>,
        epilogue: EpilogueSpec<'a>,
        terms: usize,
    ) -> Result<Self, String> {
        let shape = out.shape();
        let (batch, rows) = (&shape[..shape.len() - 2], shape.len() - 2);
        lhs.broadcast(batch);
        rhs.broadcast(batch);
        // Half the range, so that a coordinate in a tile past the edge cannot wrap.
        let narrow = |len: usize, what: &str| {
            let fits = i32::try_from(len).map(|len| len as u32);
            fits.map_err(|_| format!("has {len} {what}, and the limit is {}", i32::MAX))
        };
        let size = [
            narrow(shape[rows], "rows")?,
            narrow(shape[rows + 1], "columns")?,
            narrow(terms, "terms in each sum")?,
        ];
        let batches =
            narrow(batch.iter().fold(1, |all: usize, &len| all.saturating_mul(len)), "batches")?;
        let [m, n, _] = size;
        let is_better = if m.min(n) <= FEW_ROWS { n < m } else { contiguity(&out, 1).0 };
        let (scales, transposed, pixels) = ([None, None], false, None);
        let problem = Self { lhs, rhs, out, scales, epilogue, size, batches, transposed, pixels };
        Ok(if is_better && problem.rhs.weights.is_none() { problem.swapped() } else { problem })
    }

    /// The transposed product, of the same operands into the same memory.
    pub(crate) fn swapped(mut self) -> Self {
        for tensor in [&mut self.out].into_iter().chain(&mut self.epilogue.addend) {
            let rank = tensor.axes.len();
            tensor.axes.swap(rank - 2, rank - 1);
        }
        self.lhs.transpose();
        self.rhs.transpose();
        std::mem::swap(&mut self.lhs, &mut self.rhs);
        swap_scales(&mut self.scales);
        self.size.swap(0, 1);
        Self { transposed: !self.transposed, ..self }
    }

    /// The product that a `tiling` divides.
    pub(crate) fn under(&self, tiling: Tiling) -> Cow<'_, Self> {
        if tiling.swaps { Cow::Owned(self.clone().swapped()) } else { Cow::Borrowed(self) }
    }

    /// All that a plan depends on, of the operands and the result.
    pub(crate) fn forms(&self) -> impl std::hash::Hash + Eq + Send + Sync + use<> {
        let tensors = [&self.lhs, &self.rhs, &Source::strided(self.out.clone())].map(Source::form);
        (tensors, self.scale_blocks())
    }

    pub(crate) fn scale_blocks(&self) -> [Option<Block>; 2] {
        self.scales.each_ref().map(|scales| scales.as_ref().map(Scales::block))
    }

    /// Whether the operands differ in type.
    pub(crate) fn is_mixed(&self) -> bool {
        self.rhs.weights.is_some() || self.lhs.elem() != self.rhs.elem()
    }

    /// The axis of the result's matrices that a bias runs along.
    pub(crate) fn bias_axis(&self) -> usize {
        usize::from(!self.transposed)
    }

    /// Elements in the result.
    pub(crate) fn outputs(&self) -> u64 {
        (u64::from(self.size[0]) * u64::from(self.size[1])).saturating_mul(self.batches.into())
    }
}

/// Whether a matrix is better read down its columns, and the widest vectors, of at most
/// `most` elements, that tile that way.
pub(crate) fn contiguity(tensor: &RawTensor<'_>, most: u32) -> (bool, u32) {
    let [.., rows, columns] = tensor.axes[..] else {
        unreachable!("a problem's tensors are matrices")
    };
    let col_major = rows.0 > 1 && (columns.0 == 1 || rows.1 < columns.1);
    let along = tensor.axes.len() - if col_major { 2 } else { 1 };
    let tiles = |width: usize| {
        let fits = |(axis, &(len, stride)): (usize, &(usize, usize))| match axis == along {
            true => stride == 1 && len % width == 0,
            false => len == 1 || stride % width == 0,
        };
        tensor.binding.offset.is_multiple_of(width) && tensor.axes.iter().enumerate().all(fits)
    };
    let width = (1..=most.ilog2()).rev().map(|log| 1 << log).find(|&width| tiles(width as usize));
    (col_major, width.unwrap_or(1))
}

/// Leaves out the buffer's end, past the tensor, that does not fill a vector.
pub(crate) fn whole_vectors<'a>(tensor: &RawTensor<'a>, width: u32) -> RawTensor<'a> {
    let mut tensor = tensor.clone();
    tensor.binding.len -= tensor.binding.len % width as usize;
    tensor
}

/// Where an element of one of a tensor's matrices is in its buffer.
pub(crate) fn position(tensor: &RawTensor<'_>, batch: usize, row: usize, column: usize) -> usize {
    let (outer, matrix) = tensor.axes.split_at(tensor.axes.len() - 2);
    let first = tensor.binding.offset + row * matrix[0].1 + column * matrix[1].1;
    let step = |(rest, at), &(len, stride)| (rest / len, at + rest % len * stride);
    outer.iter().rev().fold((batch, first), step).1
}

/// The length and stride of one axis that walks all of `axes` in order, if their strides are even.
pub(crate) fn merged(axes: &[(usize, usize)]) -> Option<(usize, usize)> {
    let mut axes = axes.iter().rev().filter(|(len, _)| *len != 1);
    let innermost = axes.next().copied().unwrap_or((1, 0));
    let merge = |(count, step): (usize, usize), &(len, stride): &(usize, usize)| {
        (count.checked_mul(step) == Some(stride)).then_some((count.saturating_mul(len), step))
    };
    axes.try_fold(innermost, merge)
}

/// The tensor with one batch axis, as a tensor map takes it. That has length 1 if every batch is the same
/// matrix, and there is none if strides are uneven.
pub(crate) fn merged_batches<'a>(tensor: &RawTensor<'a>) -> Option<RawTensor<'a>> {
    let (batch, matrix) = tensor.axes.split_at(tensor.axes.len() - 2);
    let (count, step) = merged(batch)?;
    let batch = (if step == 0 { count.min(1) } else { count }, step);
    Some(RawTensor {
        binding: tensor.binding,
        axes: [batch, matrix[0], matrix[1]].into_iter().collect(),
    })
}
