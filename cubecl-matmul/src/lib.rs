//! Matrix multiplication for every device. Programs use this as `cubecl::matmul`.
//!
//! [`matmul`] picks a plan from the shapes and the device's capabilities. [`Matmul`] has the
//! options: other types, an existing output, and seeing or forcing the plan.

mod choose;
mod kernel;
mod plan;
mod precision;
mod problem;
mod tiling;

pub use plan::MatmulPlan;
pub use precision::MatmulPrecision;
pub use tiling::{Tile, Tiling};

use cubecl_core::{Client, Element, Error};
use cubecl_std::TensorHandle;
use precision::Precision;
use problem::Problem;
use std::marker::PhantomData;

/// Multiplies `[.., m, k]` by `[.., k, n]` into a new row-major `[.., m, n]`, summing in `f32`.
///
/// The operands may have any strides, and the axes before the last two broadcast as in NumPy.
pub fn matmul<E: Element + MatmulPrecision<Input = E, Output = E>>(
    client: &Client,
    lhs: &TensorHandle<E>,
    rhs: &TensorHandle<E>,
) -> Result<TensorHandle<E>, Error> {
    Matmul::<E>::new().run(client, lhs, rhs)
}

/// A [`matmul`] with options, in the types that `P` names.
#[derive(Debug)]
pub struct Matmul<P> {
    tile: Option<Tile>,
    tiling: Option<Tiling>,
    precision: PhantomData<P>,
}

impl<P> Default for Matmul<P> {
    fn default() -> Self {
        Self { tile: None, tiling: None, precision: PhantomData }
    }
}

impl<P: MatmulPrecision<Input: Element, Output: Element>> Matmul<P> {
    /// Leaves every choice to the library.
    pub fn new() -> Self {
        Self::default()
    }

    /// Multiplies by this kind of tile, or fails if the device cannot.
    pub fn tile(self, tile: Tile) -> Self {
        Self { tile: Some(tile), tiling: None, ..self }
    }

    /// Divides the work exactly so, or fails if the device cannot.
    pub fn tiling(self, tiling: Tiling) -> Self {
        Self { tiling: Some(tiling), ..self }
    }

    /// The plan that [`run`](Self::run) uses for these operands.
    pub fn plan(
        &self,
        client: &Client,
        lhs: &TensorHandle<P::Input>,
        rhs: &TensorHandle<P::Input>,
    ) -> Result<MatmulPlan, Error> {
        Ok(self.plans(client, lhs, rhs)?[0])
    }

    /// Every plan that the library weighs for these operands, its choice first. Each one's
    /// [`tiling`](MatmulPlan::tiling) can be forced.
    pub fn plans(
        &self,
        client: &Client,
        lhs: &TensorHandle<P::Input>,
        rhs: &TensorHandle<P::Input>,
    ) -> Result<Vec<MatmulPlan>, Error> {
        self.ranked(client, &Problem::new(lhs.raw(), rhs.raw(), None)?)
    }

    fn ranked(&self, client: &Client, problem: &Problem<'_>) -> Result<Vec<MatmulPlan>, Error> {
        choose::ranked(client, problem, Precision::of::<P>(), self.tile, self.tiling)
    }

    /// Queues the product, into a new row-major tensor.
    pub fn run(
        &self,
        client: &Client,
        lhs: &TensorHandle<P::Input>,
        rhs: &TensorHandle<P::Input>,
    ) -> Result<TensorHandle<P::Output>, Error> {
        let shape = problem::output_shape(lhs.shape(), rhs.shape())?;
        // SAFETY: the product writes every element, or the tensor is dropped with the error.
        let mut out = TensorHandle::row_major(&shape, |count| unsafe { client.uninit(count) })?;
        self.run_into(client, lhs, rhs, &mut out)?;
        Ok(out)
    }

    /// Queues the product, into `out`, which has the product's shape and any strides.
    pub fn run_into(
        &self,
        client: &Client,
        lhs: &TensorHandle<P::Input>,
        rhs: &TensorHandle<P::Input>,
        out: &mut TensorHandle<P::Output>,
    ) -> Result<(), Error> {
        let problem = Problem::new(lhs.raw(), rhs.raw(), Some(out.raw()))?;
        let plan = self.ranked(client, &problem)?[0];
        tracing::trace!(%plan, "matmul");
        kernel::launch(client, problem, out.raw(), plan)
    }
}
