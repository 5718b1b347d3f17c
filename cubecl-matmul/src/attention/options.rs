//! What a caller can ask of attention.

use crate::Epilogue;
use cubecl_core::prelude::{Argument, Float};
use cubecl_core::{Element, Error, RawTensor, TensorHandle, VirtualEpilogueLaunch};
use std::fmt::Debug;
use std::sync::Arc;

/// `softmax(Q·Kᵀ · scale) · V`, which never stores the scores.
///
/// The queries are `[.., queries, depth]`, the keys `[.., keys, depth]`, the values
/// `[.., keys, width]` and the result `[.., queries, width]`. Each may have any strides, and the
/// axes before the last two broadcast. On the last of those, the keys' heads may also divide the queries'.
/// Scores and the result are accumulated in `f32`, and a query that sees no key gets zeros.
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
#[derive(Clone, Debug)]
#[must_use]
#[doc(alias = "FlashAttention", alias = "scaled_dot_product_attention")]
pub struct Attention<S = ()> {
    pub(super) options: Options,
    pub(super) score: S,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Options {
    pub causal: bool,
    pub window: Option<[usize; 2]>,
    pub scale: Option<f32>,
    pub tensor_cores: Option<bool>,
    pub splits: Option<u32>,
    pub key_lengths: Option<TensorHandle<u32>>,
    pub query_lengths: Option<TensorHandle<u32>>,
    pub pages: Option<TensorHandle<u32>>,
    pub bias: Option<Arc<dyn AnyTensor>>,
}

/// A tensor of any type.
pub(super) trait AnyTensor: Debug + Send + Sync {
    fn raw(&self) -> RawTensor<'_>;
}

impl<E: Element> AnyTensor for TensorHandle<E> {
    fn raw(&self) -> RawTensor<'_> {
        TensorHandle::raw(self)
    }
}

/// A function with its arguments, or what was wrong with those.
type Recorded<'a> = Result<Arc<VirtualEpilogueLaunch<'a>>, Error>;

/// The state of an [`Attention`] that has a [`score`](Attention::score) function, and borrows its arguments.
#[derive(Clone, Debug)]
pub struct WithScore<'a> {
    function: Recorded<'a>,
    derivative: Option<Recorded<'a>>,
}

/// `()` or [`WithScore`].
pub trait Scoring {
    fn function(&self) -> Result<Option<&VirtualEpilogueLaunch<'_>>, Error> {
        Ok(None)
    }

    fn derivative(&self) -> Result<Option<&VirtualEpilogueLaunch<'_>>, Error> {
        Ok(None)
    }
}

impl Scoring for () {}

impl Scoring for WithScore<'_> {
    fn function(&self) -> Result<Option<&VirtualEpilogueLaunch<'_>>, Error> {
        self.function.as_deref().map(Some).map_err(Error::clone)
    }

    fn derivative(&self) -> Result<Option<&VirtualEpilogueLaunch<'_>>, Error> {
        let missing = "the gradients through a `score` function need its `derivative`";
        let derivative = self.derivative.as_ref().ok_or(Error::InvalidArgument(missing.into()))?;
        derivative.as_deref().map(Some).map_err(Error::clone)
    }
}

impl Default for Attention {
    fn default() -> Self {
        Self { options: Options::default(), score: () }
    }
}

impl Attention {
    /// Every query sees every key, and the scale is `1 / sqrt(depth)`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Passes each scaled score through the [`Epilogue`] `F`, before any bias is added. For a struct `Name`,
    /// `arguments` is `NameLaunch::new(..)`.
    ///
    /// Its batch counts the result's matrices, its row is the query and its column is the key. A result under
    /// −10³⁸ hides the key. It is not called for keys that a length, a window or `causal` hides, and may be
    /// called several times for the others.
    #[doc(alias = "score_mod", alias = "FlexAttention", alias = "softcap", alias = "ALiBi")]
    pub fn score<'a, F: Epilogue + 'static>(
        self,
        arguments: impl Argument<F> + 'a,
    ) -> Attention<WithScore<'a>> {
        let function = VirtualEpilogueLaunch::new::<F>(arguments).map(Arc::new);
        Attention { options: self.options, score: WithScore { function, derivative: None } }
    }
}

impl<'a> Attention<WithScore<'a>> {
    /// Gives [`backward`](Self::backward) the derivative of the score function, by the score that it takes.
    pub fn derivative<D: Epilogue + 'static>(mut self, arguments: impl Argument<D> + 'a) -> Self {
        self.score.derivative = Some(VirtualEpilogueLaunch::new::<D>(arguments).map(Arc::new));
        self
    }
}

impl<S> Attention<S> {
    /// Hides from each query the keys after its own position. The last query is at the last key,
    /// so earlier keys may be a cache.
    pub fn causal(mut self, causal: bool) -> Self {
        self.options.causal = causal;
        self
    }

    /// Shows each query only the key at its own position, so many `before` that and so many `after`. The last
    /// query is at the last key.
    #[doc(alias = "sliding_window")]
    pub fn window(mut self, before: usize, after: usize) -> Self {
        self.options.window = Some([before, after]);
        self
    }

    /// Sets what the scores are multiplied by, which is finite.
    pub fn scale(mut self, scale: f32) -> Self {
        self.options.scale = Some(scale);
        self
    }

    /// Adds to the scaled scores a tensor that broadcasts to `[.., queries, keys]`. An element under −10³⁸,
    /// such as −∞, hides its key.
    #[doc(alias = "mask", alias = "attn_mask")]
    pub fn bias<B: Element + Float>(mut self, bias: &TensorHandle<B>) -> Self {
        self.options.bias = Some(Arc::new(bias.clone()));
        self
    }

    /// Takes only so many of each sequence's keys, from its first. The device reads the `lengths` as it
    /// runs, so one recording serves a cache that grows, and one past the keys' axis is a fault.
    ///
    /// Their axes are the first of the batch axes: `[sequences]`, for queries of
    /// `[sequences, heads, queries, depth]`. A single length serves every sequence.
    #[doc(alias = "cache_seqlens")]
    pub fn key_lengths(mut self, lengths: &TensorHandle<u32>) -> Self {
        self.options.key_lengths = Some(lengths.clone());
        self
    }

    /// [`key_lengths`](Self::key_lengths), of the queries. The rest are padding, and get zeros.
    pub fn query_lengths(mut self, lengths: &TensorHandle<u32>) -> Self {
        self.options.query_lengths = Some(lengths.clone());
        self
    }

    /// Takes the keys as `[pages, .., keys in a page, depth]`, and the values likewise. Each row of the `table`
    /// lists the pages of one sequence, and sequences are the queries' first axis.
    ///
    /// The number of a page that does not exist is a fault, unless [`key_lengths`](Self::key_lengths) or a
    /// window hides all of that page.
    #[doc(alias = "block_table", alias = "PagedAttention")]
    pub fn pages(mut self, table: &TensorHandle<u32>) -> Self {
        self.options.pages = Some(table.clone());
        self
    }

    /// Multiplies on tensor cores, or fails if the device cannot; or never does. Unless told, it uses a GPU's
    /// where over four queries of `f16` or `bf16` share their keys, if their rows fit in shared memory and
    /// registers. They round each weight to that type.
    pub fn tensor_cores(mut self, tensor_cores: bool) -> Self {
        self.options.tensor_cores = Some(tensor_cores);
        self
    }

    /// Divides each query's keys among so many cubes, from 1 to 256. Unless told, it takes as many as fill a
    /// GPU. More than one take a workspace and a second launch, and change how the sums round.
    #[doc(alias = "Flash-Decoding", alias = "num_splits")]
    pub fn splits(mut self, splits: u32) -> Self {
        self.options.splits = Some(splits);
        self
    }
}
