//! Clients, buffers, and the interface that backends implement.
//!
//! Programs use these through `cubecl` or `cubecl-core`. The backends' interface is hidden, and is
//! not stable.

#[doc(hidden)]
pub mod backend;
mod buffer;
mod client;
mod collection;
mod command;
mod device;
mod disk;
mod dump;
mod element;
mod error;
mod export;
mod faults;
mod files;
mod interop;
mod kernels;
mod launch;
mod pool;
mod prints;
mod readback;
mod recording;
mod settings;
mod span;
mod state;
mod stream;
#[cfg(test)]
mod tests;
mod timing;
mod transfer;
mod tune;

pub use buffer::{Buffer, BufferSlice, BufferSliceMut};
pub use client::Client;
pub use cubecl_ir::{Capabilities, Costs, Elem, ElemSet, MatrixShape, PlaneWidths};
pub use device::{DeviceClass, DeviceInfo, DeviceKind};
pub use element::{Element, Storable};
pub use error::Error;
pub use export::{Export, ExportedBuffer, ExportedTensorMap};
pub use launch::Binding;
pub use pool::MemoryUsage;
pub use readback::Pending;
pub use recording::Recording;
pub use timing::KernelTime;
#[doc(hidden)]
pub use {
    buffer::{Allocation, start_and_end},
    launch::CompiledKernel,
};
