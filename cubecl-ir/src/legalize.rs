//! The one pipeline that fits a kernel to a device.
//!
//! Each stage may emit what a later one lowers, and nothing that an earlier one removed.

mod atomics;
mod control;
mod copies;
mod emulate;
mod faults;
mod guards;
mod half;
mod integers;
mod limits;
mod maths;
mod narrow;
mod widths;

pub(crate) use atomics::is_native_atomic;
pub(crate) use maths::is_base_function;

use crate::optimize::{clean, compact, optimize};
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

/// Optimises `kernel` and rewrites it into the legal form that the crate's documentation defines.
pub fn legalize(mut kernel: Kernel, capabilities: &Capabilities) -> Result<Kernel, LegalizeError> {
    let _span = tracing::debug_span!("legalize", kernel = kernel.name).entered();
    verify(&kernel)?;
    limits::check_cube(&kernel, capabilities)?;

    kernel = copies::lower(kernel, capabilities);
    kernel = optimize(kernel, capabilities);
    compact(&mut kernel);
    limits::check_operations(&kernel, capabilities)?;

    kernel = faults::lower(kernel);
    kernel = narrow::lower(kernel, capabilities);
    kernel = atomics::lower(kernel, capabilities);
    kernel = maths::lower(kernel, capabilities);
    kernel = emulate::lower(kernel, capabilities);
    kernel = integers::lower(kernel);
    kernel = widths::lower(kernel, capabilities);
    kernel = guards::lower(kernel);
    kernel = control::lower(kernel);

    kernel = clean(kernel, capabilities);
    control::initialize_slots(&mut kernel);
    compact(&mut kernel);
    check_depth(&kernel.body)?;
    limits::check_memory(&kernel, capabilities)?;
    if cfg!(debug_assertions) {
        verify_legal(&kernel, capabilities)?;
    }
    Ok(kernel)
}
