//! Tensors, layouts, views and common kernels. Programs use this as `cubecl::std`.
//!
//! A [`TensorHandle`] is a tensor on the host's side. A kernel sees memory through a [`Layout`], as a
//! [`View`] or a [`ViewMut`]. [`sum`], [`softmax`] and the other functions take any strides.
//!
//! ```
//! # mod cubecl { pub use {cubecl_core::Error, cubecl_std as std}; }
//! use cubecl::std::{TensorHandle, softmax};
//!
//! # let client = cubecl_cpu::open(0)?;
//! let x = TensorHandle::upload(&client, &[1.0f32, 7.0, 1.0, 7.0], &[2, 2])?;
//! let shares = softmax(&client, &x.transpose(0, 1)?, 1)?;
//! assert_eq!(shares.read(&client)?, [0.5; 4]);
//! # Ok::<(), cubecl::Error>(())
//! ```

#![warn(unreachable_pub)]

mod complex;
mod kernels;

pub use complex::Complex;
#[doc(inline)]
pub use cubecl_core::view::*;
#[doc(inline)]
pub use cubecl_core::{RawTensor, TensorHandle, Tiles};
pub use kernels::*;
