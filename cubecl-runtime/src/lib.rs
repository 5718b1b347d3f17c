//! Clients, buffers, and the interface that backends implement.
//!
//! Programs use these through the `cubecl` crate. [`backend`] is the compiler's inside.

#[doc(hidden)]
pub mod backend;
mod buffer;
mod client;
mod device;
mod dump;
mod element;
mod error;
mod faults;
mod files;
mod launch;
mod prints;
mod readback;
mod tune;

pub use buffer::{Buffer, BufferSlice, BufferSliceMut};
pub use client::Client;
pub use cubecl_ir::{Capabilities, Elem, ElemSet, MatrixShape, PlaneWidths};
pub use device::{DeviceClass, DeviceInfo, DeviceKind};
pub use element::{Element, Storable};
pub use error::Error;
#[doc(hidden)]
pub use {
    buffer::Allocation,
    launch::{Binding, CompiledKernel},
};
