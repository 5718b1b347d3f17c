//! Matrix multiplication for every device. Programs use this as `cubecl::matmul`.
//!
//! [`matmul`] picks a plan from the shapes and the device's capabilities. [`Matmul`] has the
//! options: other types, an existing output, and seeing or forcing the plan.

mod kernel;
mod plan;
mod precision;
mod problem;
mod tiling;
mod tune;

pub use plan::MatmulPlan;
pub use precision::MatmulPrecision;
pub use tiling::{Tile, Tiling};

use cubecl_core::{Client, Element, Error};
use cubecl_std::TensorHandle;
use precision::Precision;
use problem::Problem;
use std::marker::PhantomData;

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

/// A [`matmul`] with options, in the types that `P` names.
#[derive(Debug)]
pub struct Matmul<P> {
    tile: Option<Tile>,
    tiling: Option<Tiling>,
    tuned: bool,
    precision: PhantomData<P>,
}

impl<P> Default for Matmul<P> {
    fn default() -> Self {
        Self { tile: None, tiling: None, tuned: false, precision: PhantomData }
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

    /// Times the likeliest plans on the first run at each size, rounded up to powers of two, and
    /// keeps the fastest that is right. See [`Client::tune`].
    pub fn autotune(self) -> Self {
        Self { tuned: true, ..self }
    }

    /// The plan that [`run`](Self::run) uses for these operands, unless it tunes.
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
        let (shape, lhs) = (problem::output_shape(lhs.shape(), rhs.shape())?, lhs.raw());
        let out = problem::imagined(&shape, P::Output::ELEM, &lhs);
        plan::ranked(
            client,
            &Problem::new(lhs, rhs.raw(), out)?,
            Precision::of::<P>(),
            self.tile,
            self.tiling,
        )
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
        let (problem, precision) =
            (Problem::new(lhs.raw(), rhs.raw(), out.raw())?, Precision::of::<P>());
        let axes = [&problem.lhs, &problem.rhs, &problem.out].map(|tensor| tensor.axes.clone());
        // Weighing the plans takes longer than a small product does.
        let plan =
            client.remembered((axes, precision, self.tile, self.tiling, self.tuned), |_| {
                let plans = plan::ranked(client, &problem, precision, self.tile, self.tiling)?;
                match self.tuned && plans.len() > 1 && problem.outputs() > 0 {
                    true => tune::fastest::<P>(client, lhs, rhs, out, &plans),
                    false => Ok(plans[0]),
                }
            })?;
        tracing::trace!(%plan, "matmul");
        kernel::launch(client, problem, plan)
    }
}
