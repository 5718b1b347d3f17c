//! Finds which kernels some work launches, so that a tuning can tell when they have been edited.

use crate::files::hash;
use std::cell::RefCell;
use std::collections::BTreeSet;

thread_local! {
    /// The hashes of the kernels that this thread has launched, while it is watched.
    static LAUNCHED: RefCell<Option<BTreeSet<String>>> = const { RefCell::new(None) };
}

/// Notes the launch of a kernel with this hash.
pub(crate) fn note(code: &str) {
    // A thread that is ending is not watched.
    let _ = LAUNCHED
        .try_with(|launched| launched.borrow_mut().as_mut().map(|codes| codes.insert(code.into())));
}

/// Runs `work`, and hashes the kernels that it launches. Their grids and arguments follow from the
/// problem, so they do not count.
pub(crate) fn watch<T>(work: impl FnOnce() -> T) -> (T, String) {
    let outer = LAUNCHED.replace(Some(BTreeSet::new()));
    let result = work();
    let codes = String::from_iter(LAUNCHED.replace(outer).into_iter().flatten());
    (result, hash(codes.as_bytes()))
}
