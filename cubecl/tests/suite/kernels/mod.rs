//! The common kernels, against references in `f64`.
//!
//! Every device runs a few chosen problems, which between them take each path through the kernels.
//! Random ones follow: `CUBECL_TEST_SAMPLES` is their number, and `CUBECL_TEST_SEED` picks them.

mod compiles;
mod cube;
mod fft;
mod fp8;
mod gather;
mod map;
mod normalize;
mod posing;
mod problem;
mod random;
mod range;
mod reduce;
mod rope;
mod sample;
mod scan;
mod sort;
