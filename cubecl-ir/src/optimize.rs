//! Rewrites that keep a kernel's meaning and make it cheaper.
//!
//! Each costs time in proportion to the kernel's size, times at most its depth. [`CLEAN`] keeps
//! legal form, but for slots' first values, so it can tidy up after the legaliser.

mod alignment;
mod blocks;
mod bounds;
mod calls;
mod compact;
mod dce;
mod demote;
mod facts;
mod identities;
mod induction;
mod records;
mod simplify;
mod sroa;
mod tables;
mod versioning;

pub(crate) use demote::is_long;

use crate::{Capabilities, Kernel};

/// A rewrite, and its name.
pub(crate) type Pass = (&'static str, fn(Kernel, &Capabilities) -> Kernel);

const BLOCKS: Pass = ("blocks", |kernel, _| blocks::flatten(kernel));
const SIMPLIFY: Pass = ("simplify", simplify::simplify);
const DCE: Pass = ("dce", |kernel, _| dce::remove(kernel));
const DEMOTE: Pass = ("demote", |kernel, _| demote::demote(kernel));
const SROA: Pass = ("sroa", |kernel, _| sroa::replace_with_slots(kernel));
const TABLES: Pass = ("tables", tables::make_constant);
const INDUCTION: Pass = ("induction", induction::recognize);
const VERSIONING: Pass = ("versioning", versioning::hoist_checks);
const RECORDS: Pass = ("records", records::widen);
/// It goes first, while the ids of a call's instructions are those that it was traced with.
pub(crate) const CALLS: Pass = ("calls", |kernel, _| calls::merge(kernel));
pub(crate) const COMPACT: Pass = ("compact", |kernel, _| compact::compact(kernel));

/// Folding reveals constant indices and blocks that nothing leaves, which reveal more to fold.
pub(crate) const OPTIMIZE: &[Pass] = &[
    BLOCKS, SIMPLIFY, DCE, SROA, BLOCKS, SIMPLIFY, DCE, TABLES, DEMOTE, SIMPLIFY, DCE, INDUCTION,
    VERSIONING, RECORDS, COMPACT,
];

/// Simplifies each instruction, then removes those that nothing needs.
pub(crate) const CLEAN: &[Pass] = &[SIMPLIFY, DCE];

/// Runs [`CLEAN`], for a pass that seldom changes a kernel and so tidies up only when it has.
fn clean(kernel: Kernel, device: &Capabilities) -> Kernel {
    CLEAN.iter().fold(kernel, |kernel, (_, pass)| pass(kernel, device))
}
