//! Scaled dot-product attention, as one kernel that never stores the scores.
//!
//! A query's row of the result is a weighted mean of the values. It is built a few keys at a time,
//! by an online softmax: beside the running max of its scores and the sum of its weights, and is rescaled as
//! that max grows.

mod blocks;
mod kernel;
mod plan;
mod problem;
mod tensor_cores;
mod units;
mod unstaged;

use cubecl_core::TensorHandle;
use cubecl_core::prelude::Float;
use cubecl_core::{Client, Element, Error};
use problem::Problem;

/// `softmax(Q·Kᵀ · scale) · V`, in one launch that needs no memory but the result.
///
/// The queries are `[.., queries, depth]`, the keys `[.., keys, depth]`, the values
/// `[.., keys, width]` and the result `[.., queries, width]`. Each may have any strides, and the
/// axes before the last two broadcast. Scores and the result are accumulated in `f32`.
///
/// ```
/// # use cubecl_matmul::Attention;
/// # use cubecl_core::TensorHandle;
/// # let client = cubecl_cpu::open(0)?;
/// let alike = TensorHandle::<f32>::zeros(&client, &[2, 8])?;
/// let values = TensorHandle::upload(&client, &[1.0, 3.0], &[2, 1])?;
/// let means = Attention::new().causal(true).run(&client, &alike, &alike, &values)?;
/// assert_eq!(means.read(&client)?, [1.0, 2.0]);
/// # Ok::<(), cubecl_core::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
#[doc(alias = "FlashAttention")]
pub struct Attention {
    causal: bool,
    scale: Option<f32>,
    tensor_cores: Option<bool>,
}

impl Attention {
    /// Every query sees every key, and the scale is `1 / sqrt(depth)`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Hides from each query the keys after its own position. The last query is at the last key,
    /// so earlier keys may be a cache, and there are no more queries than keys.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// Sets what the scores are multiplied by, which is finite.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Multiplies on tensor cores, or fails if the device cannot; or never does. Unless told, it
    /// uses a GPU's for 16 or more queries of `f16` or `bf16`, if their rows fit in shared memory
    /// and registers. They round each weight to that type.
    pub fn tensor_cores(self, tensor_cores: bool) -> Self {
        Self { tensor_cores: Some(tensor_cores), ..self }
    }

    /// Queues the work, into a new row-major tensor.
    pub fn run<E: Element + Float>(
        &self,
        client: &Client,
        queries: &TensorHandle<E>,
        keys: &TensorHandle<E>,
        values: &TensorHandle<E>,
    ) -> Result<TensorHandle<E>, Error> {
        let shape = problem::output_shape([queries, keys, values].map(TensorHandle::shape))?;
        // SAFETY: the kernel writes every element, or the tensor is dropped with the error.
        let mut out = unsafe { TensorHandle::uninit(client, &shape)? };
        self.run_into(client, queries, keys, values, &mut out).map(|()| out)
    }

    /// Queues the work, into `out`, which has the result's shape, any strides and its own type.
    pub fn run_into<E: Element + Float, O: Element + Float>(
        &self,
        client: &Client,
        queries: &TensorHandle<E>,
        keys: &TensorHandle<E>,
        values: &TensorHandle<E>,
        out: &mut TensorHandle<O>,
    ) -> Result<(), Error> {
        let inputs = [queries, keys, values].map(TensorHandle::raw);
        match Problem::new(inputs, out.raw_mut(), self)? {
            Some(problem) => {
                kernel::launch(client, &problem, plan::choose(client, &problem, self)?)
            }
            None => Ok(()),
        }
    }
}
