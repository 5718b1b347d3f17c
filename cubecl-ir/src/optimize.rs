//! Rewrites that keep a kernel's meaning and make it cheaper.
//!
//! Each costs time in proportion to the kernel's size, times at most its depth. [`clean`] keeps
//! legal form, but for slots' first values, so it can tidy up after the legaliser.

mod arrays;
mod blocks;
mod bounds;
mod compact;
mod dead;
mod facts;
mod identities;
mod simplify;

pub(crate) use compact::compact;

use crate::{Capabilities, Kernel};

pub(crate) fn optimize(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    blocks::flatten(&mut kernel);
    // Folding reveals constant indices and blocks that nothing leaves, which reveal more to fold.
    kernel = arrays::replace_with_slots(clean(kernel, device));
    blocks::flatten(&mut kernel);
    clean(kernel, device)
}

/// Simplifies each instruction, then removes those that nothing needs.
pub(crate) fn clean(kernel: Kernel, device: &Capabilities) -> Kernel {
    let mut kernel = simplify::simplify(kernel, device);
    dead::remove(&mut kernel);
    kernel
}
