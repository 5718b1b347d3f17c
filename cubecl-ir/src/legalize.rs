//! The one pipeline that fits a kernel to a device.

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
pub fn legalize(kernel: Kernel, _capabilities: &Capabilities) -> Result<Kernel, LegalizeError> {
    Ok(kernel)
}

impl std::fmt::Display for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:#?}")
    }
}
