//! Matrix multiplication, convolution and attention. Programs use this as `cubecl::matmul`.
//!
//! [`matmul`] and [`conv2d`] pick a plan from the shapes and the device's capabilities. [`Matmul`]
//! has the options: other types, an existing output, a fused epilogue, and
//! seeing or forcing the plan. [`Attention`] fuses two products and a softmax.
//!
//! ```
//! # mod cubecl { pub use {cubecl_core::{self as std, Error}, cubecl_matmul as matmul}; }
//! use cubecl::matmul::{Activation, Matmul, matmul};
//! use cubecl::std::TensorHandle;
//!
//! # let client = cubecl_cpu::open(0)?;
//! let x = TensorHandle::upload(&client, &[1.0f32, 2.0, -3.0, 0.0], &[2, 2])?;
//! assert_eq!(matmul(&client, &x, &x)?.read(&client)?, [-5.0, 2.0, -3.0, -6.0]);
//! let rectified = Matmul::<f32>::new().activation(Activation::Relu).run(&client, &x, &x)?;
//! assert_eq!(rectified.read(&client)?, [0.0, 2.0, 0.0, 0.0]);
//! # Ok::<(), cubecl::Error>(())
//! ```

#![warn(unreachable_pub)]

mod activation;
mod attention;
mod convolution;
mod epilogue;
mod grouped;
mod kernel;
mod options;
mod plan;
mod precision;
mod problem;
mod scales;
mod source;
mod tiling;
mod tune;

pub use activation::Activation;
pub use attention::{Attention, AttentionGradients, AttentionOutput, WithScore};
pub use convolution::Conv2d;
#[doc(inline)]
pub use cubecl_core::Epilogue;
pub use grouped::{GroupedMatmul, Groups};
pub use options::Matmul;
pub use plan::MatmulPlan;
pub use precision::{MatmulPrecision, Quantized, RightOperand};
pub use tiling::{Tile, Tiling};

use cubecl_core::TensorHandle;
use cubecl_core::{Client, Element, Error};

/// Multiplies `[.., m, k]` by `[.., k, n]` into a new row-major `[.., m, n]`, accumulating floats in `f32`.
///
/// The operands may have any strides, and the axes before the last two broadcast as in NumPy.
pub fn matmul<E: Element + MatmulPrecision<Input = E, Output = E>>(
    client: &Client,
    lhs: &TensorHandle<E>,
    rhs: &TensorHandle<E>,
) -> Result<TensorHandle<E>, Error> {
    Matmul::<E>::new().run(client, lhs, rhs)
}

/// Multiplies each group of the rows of `[m, k]` by its own matrix of `[groups, k, n]`, into a new row-major
/// `[m, n]`, as a mixture of experts does. Rows after the last group are zeros.
///
/// The operands may have any strides. [`Matmul::grouped`] has the options.
#[doc(alias = "grouped_mm")]
pub fn grouped_matmul<E: Element + MatmulPrecision<Input = E, Output = E>>(
    client: &Client,
    lhs: &TensorHandle<E>,
    rhs: &TensorHandle<E>,
    groups: Groups<'_>,
) -> Result<TensorHandle<E>, Error> {
    Matmul::<E>::new().grouped(groups).run(client, lhs, rhs)
}

/// Slides `filters` over `images` into a new row-major tensor, accumulating floats in `f32`.
///
/// It is one matrix product, which reads the windows where they are. [`Matmul::convolution`] has
/// the options.
pub fn conv2d<E: Element + MatmulPrecision<Input = E, Output = E>>(
    client: &Client,
    images: &TensorHandle<E>,
    filters: &TensorHandle<E>,
    convolution: Conv2d,
) -> Result<TensorHandle<E>, Error> {
    Matmul::<E>::new().convolution(convolution).run(client, images, filters)
}
