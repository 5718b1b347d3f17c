//! Finds which kernels a candidate runs.

use crate::CompiledKernel;
use crate::files::hash;
use std::cell::RefCell;
use std::collections::BTreeSet;

thread_local! {
    /// The hashes of the kernels that this thread has launched, while it is watched.
    static LAUNCHED: RefCell<Option<BTreeSet<String>>> = const { RefCell::new(None) };
}

pub(crate) fn note_launch(kernel: &CompiledKernel) {
    // A thread that is ending is not watched.
    let _ = LAUNCHED.try_with(|launched| {
        launched.borrow_mut().as_mut().map(|codes| codes.insert(kernel.code.clone()))
    });
}

/// Runs `work`, and hashes the kernels that it launches. Their grids and arguments follow from the
/// problem, so they do not count.
pub(super) fn watch<T>(work: impl FnOnce() -> T) -> (T, String) {
    let outer = LAUNCHED.replace(Some(BTreeSet::new()));
    let result = work();
    let codes = String::from_iter(LAUNCHED.replace(outer).into_iter().flatten());
    (result, hash(codes.as_bytes()))
}
