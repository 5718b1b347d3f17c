//! A tensor as a list of lines, and the checks of a kernel's arguments.

use crate::{RawTensor, TensorHandle};
use cubecl_core::Binding;
use cubecl_core::prelude::*;
use cubecl_core::{BufferSlice, Elem, Error};
use smallvec::SmallVec;
use std::cmp::Reverse;

/// Each axis's length and stride.
pub(crate) type Axes = SmallVec<[(usize, usize); 6]>;

/// A number for each axis.
pub(crate) type PerAxis = SmallVec<[usize; 6]>;

/// A new row-major tensor, of which `fill` writes every element or fails.
pub(crate) fn filled<T: Element>(
    client: &Client,
    shape: &[usize],
    fill: impl FnOnce(&mut TensorHandle<T>) -> Result<(), Error>,
) -> Result<TensorHandle<T>, Error> {
    // SAFETY: the tensor is written in full, or dropped with the error.
    let mut out = unsafe { TensorHandle::uninit(client, shape)? };
    fill(&mut out).map(|()| out)
}

/// The runs of a tensor along one axis.
#[derive(Clone)]
pub(crate) struct Lines<'a> {
    pub binding: Binding<'a>,
    /// The elements in each line, and the stride between them.
    pub len: usize,
    pub stride: usize,
    /// The other axes, with the fastest last.
    pub others: Axes,
    /// Whether the launch writes to another part of the buffer, into which no vector may then reach.
    pub crowded: bool,
}

impl<'a> Lines<'a> {
    /// The lines of `tensor` along `axis`, in the order in which those of `like` lie in memory.
    pub(crate) fn of(tensor: &RawTensor<'a>, axis: usize, like: &RawTensor<'_>) -> Self {
        let mut order: SmallVec<[_; 6]> = (0..like.axes.len()).filter(|&at| at != axis).collect();
        order.sort_by_key(|&at| Reverse(distance(like.axes[at])));
        let (len, stride) = tensor.axes[axis];
        let others = order.into_iter().map(|at| tensor.axes[at]).collect();
        Self { binding: tensor.binding, len, stride, others, crowded: false }
    }

    /// The lines as the input of a launch that writes to `out`.
    pub(crate) fn beside(self, out: &RawTensor<'_>) -> Self {
        Self { crowded: self.binding.shares_buffer(&out.binding), ..self }
    }

    pub(crate) fn count(&self) -> usize {
        self.others.iter().map(|(len, _)| len).product()
    }

    /// Whether the next line is nearer in memory than a line's next element.
    pub(crate) fn lie_side_by_side(&self) -> bool {
        let own = distance((self.len, self.stride));
        self.others.last().is_some_and(|&axis| distance(axis) < own)
    }

    /// Whether vectors of `width` fit exactly: `across` neighbouring lines, or else along each.
    pub(crate) fn hold_vectors(&self, width: usize, across: bool) -> bool {
        let (mut axes, own) = (merged(&self.others), (self.len, self.stride));
        axes.insert(if across { 0 } else { axes.len() }, own);
        let divides = |number: usize| number.is_multiple_of(width);
        let runs_along = axes.pop().is_some_and(|(len, stride)| stride == 1 && divides(len));
        let starts_on_one = axes.iter().all(|&(len, stride)| len == 1 || divides(stride));
        width == 1 || runs_along && starts_on_one && divides(self.binding.offset)
    }

    /// Whether each line is contiguous, and starts as far into a vector as that of `other` does.
    pub(crate) fn are_in_step_with(&self, other: &Lines<'_>, width: usize) -> bool {
        let mut strides = self.others.iter().zip(&other.others);
        self.stride == 1
            && self.binding.offset % width == other.binding.offset % width
            && strides.all(|(own, other)| own.0 == 1 || own.1 % width == other.1 % width)
    }

    /// The argument for a kernel's tensor of the lines' first elements.
    pub(crate) fn firsts(&self) -> RawTensor<'a> {
        RawTensor { binding: aligned(self.binding), axes: merged(&self.others) }
    }
}

/// An axis's stride, except that one on which nothing moves is the furthest.
pub(crate) fn distance((len, stride): (usize, usize)) -> usize {
    if len <= 1 || stride == 0 { usize::MAX } else { stride }
}

/// The fewest axes that walk the same elements in the same order, with the fastest still last.
pub(crate) fn merged(axes: &[(usize, usize)]) -> Axes {
    RawTensor::merge_axes(axes).into_iter().rev().collect()
}

/// The axes of a row-major tensor.
pub(crate) fn row_major(shape: &[usize]) -> Axes {
    (0..shape.len()).map(|at| (shape[at], shape[at + 1..].iter().product())).collect()
}

/// The elements between a range and the start of the widest vector that it begins in.
pub(crate) fn skew(binding: Binding<'_>) -> usize {
    binding.offset % 16
}

/// The range with its [`skew`], so that vectors can straddle its start.
pub(crate) fn aligned(binding: Binding<'_>) -> Binding<'_> {
    binding.stretched_back(skew(binding))
}

/// Memory between one launch and the next.
pub(crate) struct Workspace(Buffer<u8>, Elem);

impl Workspace {
    /// # Safety
    ///
    /// Each element that is used must be written first.
    pub(crate) unsafe fn new(client: &Client, len: usize, elem: Elem) -> Result<Self, Error> {
        // SAFETY: the caller's.
        Ok(Self(unsafe { client.uninit(len.saturating_mul(elem.size()))? }, elem))
    }

    pub(crate) fn binding(&self) -> Binding<'_> {
        // SAFETY: only the launches that fill the workspace and read it have its buffer.
        let whole = unsafe { BufferSlice::from(&self.0).writable() }.binding();
        whole.with(self.1, 0, self.0.len() / self.1.size())
    }
}

pub(crate) fn invalid<T>(kernel: &str, problem: std::fmt::Arguments<'_>) -> Result<T, Error> {
    Err(Error::InvalidArgument(format!("{kernel}: {problem}")))
}

pub(crate) fn check_axis(kernel: &str, shape: &[usize], axis: usize) -> Result<(), Error> {
    match axis < shape.len() {
        true => Ok(()),
        false => invalid(kernel, format_args!("the shape {shape:?} has no axis {axis}")),
    }
}

/// Fails unless a result of `shape` can be written to `out`.
pub(crate) fn check_output(
    kernel: &str,
    out: &RawTensor<'_>,
    shape: &[usize],
) -> Result<(), Error> {
    let (found, strides): (PerAxis, PerAxis) = out.axes.iter().copied().unzip();
    if found[..] != *shape {
        invalid(kernel, format_args!("the output has the shape {found:?}, and needs {shape:?}"))
    } else if out.may_overlap() {
        let layout = format_args!("shape {shape:?}, strides {strides:?}");
        invalid(kernel, format_args!("the output may overlap itself: {layout}"))
    } else {
        Ok(())
    }
}

/// Fails if `out` is in the buffer of `input`. A launch would too, but only one that binds both.
pub(crate) fn check_apart(
    kernel: &str,
    input: &RawTensor<'_>,
    out: &RawTensor<'_>,
) -> Result<(), Error> {
    match input.binding.overlaps(&out.binding) {
        true => invalid(kernel, format_args!("the output shares the input's buffer")),
        false => Ok(()),
    }
}

/// The lines of `input` and `out`, for a kernel that keeps the shape, unless they are empty.
pub(crate) fn matching_lines<'a>(
    kernel: &str,
    input: &RawTensor<'a>,
    axis: usize,
    out: &RawTensor<'a>,
) -> Result<Option<[Lines<'a>; 2]>, Error> {
    let shape = input.shape();
    check_axis(kernel, &shape, axis)?;
    check_output(kernel, out, &shape)?;
    check_apart(kernel, input, out)?;
    Ok((!shape.contains(&0))
        .then(|| [Lines::of(input, axis, input).beside(out), Lines::of(out, axis, input)]))
}

/// The lines of `tensor`, for a kernel that overwrites them, unless they are empty.
pub(crate) fn own_lines<'a>(
    kernel: &str,
    axis: usize,
    tensor: &RawTensor<'a>,
) -> Result<Option<Lines<'a>>, Error> {
    let shape = tensor.shape();
    check_axis(kernel, &shape, axis)?;
    check_output(kernel, tensor, &shape)?;
    Ok((!shape.contains(&0)).then(|| Lines::of(tensor, axis, tensor)))
}
