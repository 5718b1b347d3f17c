//! Products against an f64 reference.
//!
//! Operands are integers, so every sum is exact and any wrong term shows. A bare product's are so
//! large that 16 bits would not hold its sums. They lie among NaNs, or large numbers, which spoil any
//! sum that strays. `CUBECL_TEST_SEED` picks the random problems, and `CUBECL_TEST_EVERY_PLAN` runs
//! each plan in place of one of each kind.

mod attention;
mod convolution;
mod epilogue;
mod fused;
mod grouped;
mod long;
mod masks;
mod products;
mod reference;
mod sequences;
mod warpgroups;
