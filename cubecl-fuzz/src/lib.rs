//! What a batch of random kernels links to. `docs/testing.md` describes the fuzzers.

pub mod batch;
pub mod prelude;
mod random;
mod watchdog;

pub use random::Random;
pub use watchdog::{announce, watch};
