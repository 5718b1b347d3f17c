//! From PTX text to kernels that are ready to run.

mod builder;
mod lexer;
mod parser;
mod reconvergence;
pub mod syntax;

pub use builder::{Builder, Home, build};
pub use parser::parse;
