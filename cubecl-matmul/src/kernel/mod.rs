//! The kernels that run a plan, built from `cubecl-tile`:
//!
//! - the [`schedule`] gives each cube its tiles of the result;
//! - an [`input`] is a view of an operand, by its strides or through [`im2col`];
//! - [`product`] is the kernel whose units load one tile, and [`persistent`] the one that TMA loads;
//! - [`grouped`] has both for a grouped product;
//! - [`repack`] first copies an operand that TMA cannot read;
//! - [`scales`] multiply blocks of the operands;
//! - an accumulator starts from zero or a [`bias`], and leaves through the [`epilogue`];
//! - [`staging`] is the loader that a plan has chosen;
//! - [`dot`] is a tile of this crate's own, for one row, [`decode`] its form for quantised weights, and [`panel`] is
//!   one for processors;
//! - [`split`] adds the partial results of a split k, and [`stream_k`] those of its tiles.
//!
//! The launch chooses every type, so rustc compiles each kernel once.

mod bias;
mod decode;
mod dot;
mod epilogue;
pub(crate) mod grouped;
mod im2col;
mod input;
mod launch;
mod panel;
mod persistent;
mod product;
mod repack;
mod scales;
pub(crate) mod schedule;
mod split;
mod staging;
mod stream_k;

pub(crate) use launch::launch;
