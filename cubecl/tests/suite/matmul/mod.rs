//! Products against an f64 reference.
//!
//! Operands are small integers, so every sum is exact and any wrong term shows. They lie among
//! NaNs, or large numbers, which spoil any sum that strays. `CUBECL_TEST_SEED` picks the random
//! problems, and `CUBECL_TEST_EVERY_PLAN` runs each plan in place of one of each kind.

mod attention;
mod convolution;
mod fused;
mod products;
mod reference;
mod steps;
