//! Mistakes that are found while a kernel is traced.

use crate::handle::axes::{Axes, may_overlap};
use crate::intrinsic;
use crate::prelude::*;
use crate::target::require;

/// Fails the launch unless coordinates have as many axes as their layout.
#[cube]
pub(crate) fn require_rank(#[comptime] found: usize, #[comptime] expected: usize) {
    let problem = comptime!(format!("a layout of {expected} axes is given {found} coordinates"));
    require(found == expected, problem)
}

/// Whether strides that the host gives may put two positions at one place. A kernel's are data.
#[cube]
pub(crate) fn known_to_overlap(
    shape: &Sequence<usize>,
    strides: &Sequence<usize>,
) -> comptime_type!(bool) {
    intrinsic!(
        may_overlap(&Axes::from_iter(shape.iter().copied().zip(strides.iter().copied()))),
        |_| false
    )
}
