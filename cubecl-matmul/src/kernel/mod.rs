//! The kernels that run a plan, in layers that each know only the next:
//!
//! - [`batch`] gives each cube its tiles of the result;
//! - an [`input`] is a view of an operand, by its strides or through [`im2col`];
//! - [`global`] walks along k, filling stages through a [`loader`]; [`ring`] does so by the copy
//!   engine, whose operands are tensor maps and so need an entry point of their own;
//! - a [`stage`] is where operands wait;
//! - a [`tile`] multiplies them, starting from zero or a [`bias`];
//! - the [`output`] takes the sums through the fused steps, and stores them.
//!
//! The launch decides every type, so rustc compiles each layer once. Each entry point's first two
//! are [`Value`](crate::epilogue::Value) and [`Stored`](crate::epilogue::Stored).

pub mod batch;
mod bias;
mod global;
mod im2col;
mod input;
mod launch;
pub mod loader;
mod output;
mod ring;
mod split;
pub mod stage;
mod tile;
mod tiling_layout;

pub use launch::launch;
pub use loader::AsyncFullLoadingStrategy;
pub use tile::worker_and_lane;
pub use tiling_layout::TilingLayout;
