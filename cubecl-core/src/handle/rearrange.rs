//! Other shapes and strides over a tensor's buffer. Nothing here copies an element.

use super::{TensorHandle, axes};
use crate::view::is_permutation;
use crate::{Element, Error};
use cubecl_runtime::start_and_end;
use std::ops::RangeBounds;

impl<T: Element> TensorHandle<T> {
    /// The same elements with two axes exchanged. Nothing is copied.
    pub fn transpose(&self, first: usize, second: usize) -> Result<Self, Error> {
        self.len_of(first.max(second))?;
        let mut transposed = self.clone();
        transposed.shape.swap(first, second);
        transposed.strides.swap(first, second);
        Ok(transposed)
    }

    /// The same elements with `axes[i]` as axis `i`. Nothing is copied.
    pub fn permute(&self, axes: &[usize]) -> Result<Self, Error> {
        if !is_permutation(axes, self.shape.len()) {
            return Err(self.refusal(format!("cannot have its axes in the order {axes:?}")));
        }
        let reorder = |values: &[usize]| axes.iter().map(|&axis| values[axis]).collect();
        Ok(self.with(reorder(&self.shape), reorder(&self.strides)))
    }

    /// The elements whose position on `axis` is in `range`. Nothing is copied.
    pub fn slice(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self, Error> {
        let len = self.len_of(axis)?;
        let (start, end) = start_and_end(range, len);
        if start > end || end > len {
            return Err(self.refusal(format!("has no range {start}..{end} on axis {axis}")));
        }
        let mut sliced = self.clone();
        sliced.shape[axis] = end - start;
        let extent = axes::extent(&sliced.axes());
        let first = if extent == 0 { 0 } else { self.offset() + start * self.strides[axis] };
        sliced.range = first..first + extent;
        Ok(sliced)
    }

    /// The tensor repeated to fill `shape`, by NumPy's rule: along its axes of length 1, and new
    /// axes at the front. Nothing is copied, so a kernel cannot write to the result.
    pub fn broadcast(&self, shape: &[usize]) -> Result<Self, Error> {
        axes::element_count(shape)?;
        let refusal = || self.refusal(format!("cannot be broadcast to {shape:?}"));
        let new_axes = shape.len().checked_sub(self.shape.len()).ok_or_else(refusal)?;
        let mut strides = vec![0; new_axes];
        for ((len, stride), &wanted) in self.axes().into_iter().zip(&shape[new_axes..]) {
            strides.push(match len {
                _ if len == wanted => stride,
                1 => 0,
                _ => return Err(refusal()),
            });
        }
        Ok(self.with(shape.into(), strides))
    }

    /// The same elements, in the same row-major order, with another shape. Nothing is copied: where
    /// no strides can do it, this fails, and [`into_contiguous`](Self::into_contiguous) helps.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self, Error> {
        let (count, wanted) = (axes::element_count(&self.shape)?, axes::element_count(shape)?);
        if count != wanted {
            return Err(self.refusal(format!("has {count} elements, and {shape:?} has {wanted}")));
        }
        if self.is_contiguous() {
            return Ok(self.with(shape.into(), axes::row_major(shape)));
        }
        // Each new axis must lie within one run, of which `left` steps of `stride` are not yet taken.
        let mut runs = axes::runs(&self.axes()).into_iter();
        let (mut strides, (mut left, mut stride)) = (vec![0; shape.len()], (1, 1));
        for (axis, &len) in shape.iter().enumerate().rev() {
            if left == 1 {
                (left, stride) = runs.next().unwrap_or((left, stride));
            }
            if !left.is_multiple_of(len) {
                return Err(self.refusal(format!(
                    "with strides {:?} cannot become {shape:?} without a copy: call `into_contiguous`",
                    self.strides
                )));
            }
            strides[axis] = stride;
            (left, stride) = (left / len, stride * len);
        }
        Ok(self.with(shape.into(), strides))
    }

    /// The memory from the first element to the last, gaps included, as a tensor of one axis.
    /// Nothing is copied. It is contiguous, so a kernel can take it as a slice.
    pub fn storage(&self) -> Self {
        self.with(vec![axes::extent(&self.axes())], vec![1])
    }

    pub(super) fn with(&self, shape: Vec<usize>, strides: Vec<usize>) -> Self {
        Self { buffer: self.buffer.clone(), range: self.range.clone(), shape, strides }
    }

    fn len_of(&self, axis: usize) -> Result<usize, Error> {
        self.shape.get(axis).copied().ok_or_else(|| self.refusal(format!("has no axis {axis}")))
    }

    fn refusal(&self, problem: String) -> Error {
        Error::InvalidArgument(format!("the shape {:?} {problem}", self.shape))
    }
}
