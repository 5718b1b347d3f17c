//! What differs between wgpu's own implementation and a browser's.

#[cfg(target_family = "wasm")]
mod browser;
#[cfg(not(target_family = "wasm"))]
mod native;

#[cfg(target_family = "wasm")]
pub(crate) use browser::*;
#[cfg(not(target_family = "wasm"))]
pub(crate) use native::*;

/// Whether nothing may block, and WGSL's own rules hold.
pub(crate) const IS_BROWSER: bool = cfg!(target_family = "wasm");

/// A position in the order of a device's submissions.
pub(crate) type Submission = u64;
