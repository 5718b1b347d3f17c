//! The one pipeline that fits a kernel to a device.
//!
//! Each stage may emit what a later one lowers, and nothing that an earlier one removed.

mod atomics;
mod control;
mod copies;
mod counters;
mod emulate;
mod fast;
mod faults;
mod fragile;
mod guards;
mod half;
mod idioms;
mod integers;
mod limits;
mod loop_cap;
mod maths;
mod narrow;
mod nesting;
mod pairs;
mod prints;
mod widths;
mod zeros;

pub(crate) use atomics::{is_native_atomic, on_bits as atomic_on_bits};
pub use counters::lower_for_loops;
pub(crate) use fast::is_fast_instruction;
pub(crate) use maths::is_base_function;

use crate::optimize::{CALLS, CLEAN, COMPACT, OPTIMIZE, Pass};
use crate::verify::{check_depth, verify, verify_legal};
use crate::{Capabilities, Kernel};

/// Why a kernel cannot be compiled for a device.
#[derive(Debug, Clone, thiserror::Error)]
pub enum LegalizeError {
    /// The kernel needs something that the device lacks and that cannot be emulated.
    #[error("{0}")]
    Unsupported(String),
    /// The kernel breaks a rule of the IR, which is a bug in the compiler.
    #[error("invalid IR: {0}")]
    Invalid(String),
}

const BEFORE_OPTIMIZING: &[Pass] = &[
    CALLS,
    ("copies", copies::lower),
    ("prints", |kernel, _| prints::lower(kernel)),
    ("wide", pairs::lower_wide),
];

/// What changes the operations that a kernel needs of its device.
const BEFORE_CHECKING: &[Pass] =
    &[("fast", fast::lower), ("narrow atomics", |kernel, _| atomics::widen(kernel)), COMPACT];

const LOWER: &[Pass] = &[
    ("loop cap", loop_cap::detect),
    ("faults", faults::lower),
    ("counters", |kernel, _| lower_for_loops(kernel)),
    ("narrow", narrow::lower),
    ("atomics", atomics::lower),
    ("maths", maths::lower),
    ("pairs", pairs::lower),
    ("emulate", emulate::lower),
    ("integers", |kernel, _| integers::lower(kernel)),
    ("widths", widths::lower),
    ("guards", guards::lower),
    ("control", |kernel, _| control::lower(kernel)),
];

const FINISH: &[Pass] = &[
    ("idle lanes", loop_cap::dismiss_idle_lanes),
    ("zeros", zeros::hide),
    ("idioms", idioms::hide),
    ("nesting", nesting::limit),
    ("fragile loops", fragile::lower),
    ("slots", |kernel, _| control::initialize_slots(kernel)),
    COMPACT,
];

/// Every pass that [`legalize`] runs, some of them more than once.
#[cfg(test)]
pub(crate) fn passes() -> impl Iterator<Item = Pass> {
    [BEFORE_OPTIMIZING, OPTIMIZE, BEFORE_CHECKING, LOWER, CLEAN, FINISH].concat().into_iter()
}

/// Optimises `kernel` and rewrites it into the legal form that the crate's documentation defines.
pub fn legalize(kernel: Kernel, capabilities: &Capabilities) -> Result<Kernel, LegalizeError> {
    legalize_observed(kernel, capabilities, &mut |_, _| {})
}

/// [`legalize`], which shows `observe` each pass's name and result.
pub fn legalize_observed(
    mut kernel: Kernel,
    capabilities: &Capabilities,
    observe: &mut dyn FnMut(&'static str, &Kernel),
) -> Result<Kernel, LegalizeError> {
    let _span = tracing::debug_span!("legalize", kernel = kernel.name).entered();
    let mut run = |mut kernel, stages: &[&[Pass]]| {
        for &(name, pass) in stages.iter().copied().flatten() {
            kernel = pass(kernel, capabilities);
            observe(name, &kernel);
        }
        kernel
    };
    verify(&kernel)?;
    limits::check_cube(&kernel, capabilities)?;
    limits::check_wide(&kernel)?;
    kernel = run(kernel, &[BEFORE_OPTIMIZING, OPTIMIZE, BEFORE_CHECKING]);
    limits::check_operations(&kernel, capabilities)?;
    kernel = run(kernel, &[LOWER, CLEAN, FINISH]);
    check_depth(&kernel.body, capabilities.max_nesting)?;
    limits::check_memory(&kernel, capabilities)?;
    if cfg!(debug_assertions) {
        verify_legal(&kernel, capabilities)?;
    }
    Ok(kernel)
}
