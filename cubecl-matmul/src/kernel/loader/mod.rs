//! What moves an operand's tiles from its buffer to shared memory.

mod asynchronous;
mod strategy;
mod sync;

pub use asynchronous::{AsyncLoader, Asynchronous, CopyMechanism, Immediate};
pub use strategy::AsyncFullLoadingStrategy;
pub use sync::SyncLoader;
