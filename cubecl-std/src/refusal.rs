//! Mistakes that are found while a kernel is traced.

use cubecl_core::intrinsic;
use cubecl_core::prelude::*;

/// Fails the compilation, or panics on the host, unless a condition `holds`.
#[cube]
pub fn require(#[comptime] holds: bool, #[comptime] problem: String) {
    intrinsic!(assert!(holds, "{problem}"), |scope| {
        if !holds {
            scope.error(problem);
            return None;
        }
    })
}

/// Fails likewise unless coordinates have as many axes as their layout.
#[cube]
pub fn require_rank(#[comptime] found: usize, #[comptime] expected: usize) {
    let problem = comptime!(format!("a layout of {expected} axes is given {found} coordinates"));
    require(found == expected, problem)
}
