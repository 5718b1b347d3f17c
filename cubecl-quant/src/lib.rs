//! Quantised tensors. Programs use this as `cubecl::quant`.
//!
//! A [`QuantizedTensor`] keeps each row as blocks of one [`Format`], which a [`Decoder`] turns into weights. The
//! library's products read it as it is, and so can your own kernels, through a [`QuantizedView`].
//!
//! ```
//! # mod cubecl { pub use {cubecl_core::{self as std, Error}, cubecl_quant as quant}; }
//! use cubecl::quant::{Format, QuantizedTensor};
//! use cubecl::std::TensorHandle;
//!
//! # let client = cubecl_cpu::open(0)?;
//! let weights = TensorHandle::upload(&client, &[-8.0f32; 64], &[2, 32])?;
//! let packed = QuantizedTensor::quantize(&client, &weights, Format::Q4_0)?;
//! assert_eq!(packed.read(&client)?.len(), 36);
//! assert_eq!(packed.dequantize::<f32>(&client)?.read(&client)?, [-8.0; 64]);
//! # Ok::<(), cubecl::Error>(())
//! ```

#![warn(unreachable_pub)]

mod block;
mod decoders;
mod dequantize;
mod factors;
mod format;
mod loader;
mod quantize;
mod storage;
mod tensor;
mod view;

pub use block::{Block, Decoded, PART_LEN, byte_fields, field};
pub use format::{Decoder, Format};
pub use loader::{DecodedStage, DecodingLoader};
pub use quantize::Scales;
pub use tensor::QuantizedTensor;
pub use view::QuantizedView;
