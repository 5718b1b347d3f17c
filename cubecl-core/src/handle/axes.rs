//! Arithmetic on shapes and strides.

use crate::Error;
use smallvec::{SmallVec, smallvec};

/// Each axis's length and stride.
pub(crate) type Axes = SmallVec<[(usize, usize); 6]>;

/// A number for each axis.
pub(crate) type PerAxis = SmallVec<[usize; 6]>;

pub(crate) fn zip(shape: &[usize], strides: &[usize]) -> Axes {
    shape.iter().copied().zip(strides.iter().copied()).collect()
}

pub(crate) fn element_count(shape: &[usize]) -> Result<usize, Error> {
    // An empty axis does not excuse the others, whose product the strides hold.
    let full = shape.iter().try_fold(1usize, |count, &len| count.checked_mul(len.max(1)));
    let too_many = || Error::InvalidArgument(format!("the shape {shape:?} has too many elements"));
    full.map(|_| shape.iter().product()).ok_or_else(too_many)
}

/// The strides of a row-major tensor, whose [`element_count`] has been checked.
pub(crate) fn row_major(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len()).map(|next| shape[next..].iter().product()).collect()
}

/// Fails unless there is such a tensor in a buffer of `len`.
pub(crate) fn check(shape: &[usize], strides: &[usize], len: usize) -> Result<(), Error> {
    let invalid = |problem| {
        let message = format!("the shape {shape:?} and the strides {strides:?} {problem}");
        Err(Error::InvalidArgument(message))
    };
    if shape.len() != strides.len() {
        return invalid("differ in rank".into());
    }
    element_count(shape)?;
    match extent(&zip(shape, strides)) {
        end if end > len => invalid(format!("reach element {} of a buffer of {len}", end - 1)),
        _ => Ok(()),
    }
}

/// The elements from the first to past the last, or the most that a `usize` holds.
pub(crate) fn extent(axes: &[(usize, usize)]) -> usize {
    let reach = |end: usize, &(len, stride): &(usize, usize)| {
        Some(end.saturating_add(len.checked_sub(1)?.saturating_mul(stride)))
    };
    axes.iter().try_fold(1, reach).unwrap_or(0)
}

/// Whether two positions may be one element: some stride lies within the smaller ones' reach.
pub(crate) fn may_overlap(axes: &[(usize, usize)]) -> bool {
    let mut axes: Axes = axes.iter().copied().filter(|(len, _)| *len != 1).collect();
    axes.sort_by_key(|&(_, stride)| stride);
    let clear = |reach, &(len, stride): &(usize, usize)| {
        (stride > reach).then(|| (len - 1).saturating_mul(stride).saturating_add(reach))
    };
    axes.iter().all(|&(len, _)| len > 0) && axes.iter().try_fold(0, clear).is_none()
}

/// The fewest axes that walk the same elements in the same order, innermost first. There is at
/// least one, and a contiguous tensor has only `(count, 1)`.
pub(crate) fn runs(axes: &[(usize, usize)]) -> Axes {
    if extent(axes) == 0 {
        return smallvec![(0, 1)];
    }
    let mut runs = Axes::new();
    for &(len, stride) in axes.iter().rev().filter(|(len, _)| *len != 1) {
        match runs.last_mut() {
            Some((count, step)) if count.checked_mul(*step) == Some(stride) => *count *= len,
            _ => runs.push((len, stride)),
        }
    }
    if runs.is_empty() { smallvec![(1, 1)] } else { runs }
}
