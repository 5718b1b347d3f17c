//! A PTX simulator that stands in for the CUDA driver in tests.
//!
//! Text is parsed (`ptx`), each instruction is decoded once into a closure that acts on a whole
//! warp (`isa`), and a seeded scheduler runs those closures (`machine`). [`Device`] is the safe
//! way in, and [`driver`] wraps it in the C interface of `libcuda`.
//!
//! The simulator checks the compiler, so it must not share any code with it.

#![allow(missing_docs, reason = "it is not published, and its functions are the CUDA driver's")]

mod chip;
mod device;
pub mod driver;
mod fault;
mod isa;
mod kernel;
mod launch;
mod machine;
mod number;
mod ptx;
mod random;
mod tensor_map;

pub use chip::Chip;
pub use device::{Device, Module};
pub use fault::{Fault, FaultKind, Result};
pub use kernel::Kernel;
pub use launch::Launch;
pub use random::Random;
pub use tensor_map::TensorMap;
