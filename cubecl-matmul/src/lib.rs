//! Matrix multiplication and convolution for every device. Programs use this as `cubecl::matmul`.
//!
//! [`matmul`] and [`conv2d`] pick a plan from the shapes and the device's capabilities. [`Matmul`]
//! has the options: other types, an existing output, steps that are fused into the launch, and
//! seeing or forcing the plan.

mod activation;
mod convolution;
mod epilogue;
mod fusion;
mod kernel;
mod options;
mod plan;
mod precision;
mod problem;
mod source;
mod tiling;
mod tune;

pub use activation::Activation;
pub use convolution::Conv2d;
pub use epilogue::Epilogue;
pub use options::Matmul;
pub use plan::MatmulPlan;
pub use precision::MatmulPrecision;
pub use tiling::{Tile, Tiling};

use cubecl_core::{Client, Element, Error};
use cubecl_std::TensorHandle;

/// Multiplies `[.., m, k]` by `[.., k, n]` into a new row-major `[.., m, n]`, summing floats in `f32`.
///
/// The operands may have any strides, and the axes before the last two broadcast as in NumPy.
pub fn matmul<E: Element + MatmulPrecision<Input = E, Output = E>>(
    client: &Client,
    lhs: &TensorHandle<E>,
    rhs: &TensorHandle<E>,
) -> Result<TensorHandle<E>, Error> {
    Matmul::<E>::new().run(client, lhs, rhs)
}

/// Slides `filters` over `images` into a new row-major tensor, summing floats in `f32`.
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
