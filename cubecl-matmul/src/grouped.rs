//! The grouped product, whose rows each have their group's right operand.

mod plan;
mod problem;

pub(crate) use problem::GroupedProblem;

use crate::precision::Precision;
use crate::problem::imagined;
use crate::{Matmul, MatmulPlan, MatmulPrecision, RightOperand, kernel};
use cubecl_core::{Client, Element, Error, RawTensor, TensorHandle};

/// Which rows are in each group, as a tensor with one number for each. Only the device reads it, so one
/// recording serves any numbers.
///
/// The first group starts at row 0, and each other where the one before it ends. Groups that pass the
/// last row are an [`Error::Fault`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Groups<'a> {
    /// How many rows each has.
    Sizes(&'a TensorHandle<u32>),
    /// The row after each one's last, as in PyTorch's `offs`. An end before the previous one is a fault.
    Ends(&'a TensorHandle<u32>),
}

/// A [`grouped_matmul`](crate::grouped_matmul) with the options of a [`Matmul`], which
/// [`Matmul::grouped`] makes.
#[derive(Debug)]
#[must_use]
pub struct GroupedMatmul<'a, P, R = P> {
    matmul: Matmul<'a, P, R>,
    groups: Groups<'a>,
}

impl<P, R> Clone for GroupedMatmul<'_, P, R> {
    fn clone(&self) -> Self {
        Self { matmul: self.matmul.clone(), groups: self.groups }
    }
}

impl<'a, P, R> Matmul<'a, P, R> {
    /// Multiplies each group of the rows of `[m, k]` by its own matrix of `[groups, k, n]`, with the
    /// options given so far.
    ///
    /// A [`bias`](Self::bias) may be `[groups, n]`, if there is no `C`. An [`Epilogue`](crate::Epilogue) sees
    /// the group as its batch, and the row among all `m`. Rows after the last group are zeros, whatever
    /// the options.
    pub fn grouped(self, groups: Groups<'a>) -> GroupedMatmul<'a, P, R> {
        GroupedMatmul { matmul: self, groups }
    }
}

impl<P: MatmulPrecision<Input: Element, Output: Element>, R: RightOperand> GroupedMatmul<'_, P, R> {
    /// Every plan that the library weighs for these operands, the one that [`run`](Self::run) uses first.
    pub fn plans(
        &self,
        client: &Client,
        lhs: &TensorHandle<P::Input>,
        rhs: &R::Tensor,
    ) -> Result<Vec<MatmulPlan>, Error> {
        let shape = problem::output_shape(lhs.shape(), &R::erased(rhs).shape()?)?;
        let out = imagined(&shape, P::Output::ELEM, &lhs.raw());
        self.ranked(client, &self.problem(lhs, rhs, out)?)
    }

    /// Queues the product, into a new row-major `[m, n]`.
    pub fn run(
        &self,
        client: &Client,
        lhs: &TensorHandle<P::Input>,
        rhs: &R::Tensor,
    ) -> Result<TensorHandle<P::Output>, Error> {
        let shape = problem::output_shape(lhs.shape(), &R::erased(rhs).shape()?)?;
        let mut out = self.matmul.allocate(client, &shape)?;
        self.run_into(client, lhs, rhs, &mut out)?;
        Ok(out)
    }

    /// Queues the product, into `out`, which is `[m, n]` with any strides.
    pub fn run_into(
        &self,
        client: &Client,
        lhs: &TensorHandle<P::Input>,
        rhs: &R::Tensor,
        out: &mut TensorHandle<P::Output>,
    ) -> Result<(), Error> {
        let problem = self.problem(lhs, rhs, out.raw_mut())?;
        let (product, precision) = (&problem.product, Precision::of::<P>());
        let forced = (self.matmul.tile, self.matmul.tiling);
        // Weighing the plans takes longer than a small product does.
        let key = (product.forms(), product.epilogue.needs(precision), precision, forced);
        let plan = client.remembered(key, |_| Ok(self.ranked(client, &problem)?[0]))?;
        tracing::trace!(%plan, "grouped matmul");
        kernel::grouped::launch(client, &problem, plan)
    }

    fn problem<'t>(
        &'t self,
        lhs: &'t TensorHandle<P::Input>,
        rhs: &'t R::Tensor,
        out: RawTensor<'t>,
    ) -> Result<GroupedProblem<'t>, Error> {
        let Matmul { refusal, convolution, tuned, scales, epilogue, .. } = &self.matmul;
        refusal.clone().map_or(Ok(()), Err)?;
        let invalid = |why: &str| Err(Error::InvalidArgument(format!("a grouped product {why}")));
        if convolution.is_some() {
            return invalid("cannot be a convolution");
        } else if *tuned {
            return invalid("cannot be tuned, since its time depends on its groups");
        }
        let (lhs, precision) = (lhs.raw(), Precision::of::<P>());
        let rhs = R::erased(rhs).source(&lhs, precision)?;
        GroupedProblem::new(lhs, rhs, out, self.groups, scales, epilogue, precision)
    }

    fn ranked(
        &self,
        client: &Client,
        problem: &GroupedProblem<'_>,
    ) -> Result<Vec<MatmulPlan>, Error> {
        plan::ranked(client, problem, Precision::of::<P>(), self.matmul.tile, self.matmul.tiling)
    }
}
