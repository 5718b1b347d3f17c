//! The gradients, which work the weights out again from each row's log-sum-exp.
//!
//! One launch gives each cube some rows, and another some keys, so no sum needs atomics and results repeat
//! exactly. With weights `P`, and `D` each row's dot product of its result and that result's gradient `dO`:
//!
//! ```text
//! dS = P ∘ (dO·Vᵀ − D)      dQ = dS·K · scale      dK = dSᵀ·Q · scale      dV = Pᵀ·dO
//! ```

mod kernel;
mod panels;
mod plan;
mod repair;
mod share;
mod statistics;
mod sums;
mod tiles;
mod warpgroups;

use super::options::Scoring;
use super::plan::{along_rows, widest_vector};
use super::problem::Problem;
use super::{Attention, AttentionOutput};
use cubecl_core::prelude::*;
use cubecl_core::{Error, RawTensor, TensorHandle, VirtualEpilogueLaunch};
use plan::{Method, Part};
use statistics::Workspace;

/// What [`Attention::backward`] computes. Each is row-major, in the shape of the tensor that it is the gradient of.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct AttentionGradients<E: Element> {
    pub queries: TensorHandle<E>,
    pub keys: TensorHandle<E>,
    pub values: TensorHandle<E>,
}

impl<S: Scoring> Attention<S> {
    /// Queues the gradients of a loss by the queries, the keys and the values, from what
    /// [`forward`](Self::forward) gave for them and the `gradient` by its result.
    ///
    /// Heads may be grouped, but nothing else may be broadcast, and the keys may not be paged.
    pub fn backward<E: Element + Float>(
        &self,
        client: &Client,
        queries: &TensorHandle<E>,
        keys: &TensorHandle<E>,
        values: &TensorHandle<E>,
        forward: &AttentionOutput<E>,
        gradient: &TensorHandle<E>,
    ) -> Result<AttentionGradients<E>, Error> {
        let (inputs, shape) = ([queries, keys, values], forward.result.shape());
        let rows = &shape[..shape.len().saturating_sub(1)];
        for (what, given, wanted) in [
            ("gradient", gradient.shape(), shape),
            ("log-sum-exp", forward.log_sum_exp.shape(), rows),
            ("remainder", forward.remainder.as_ref().map_or(rows, TensorHandle::shape), rows),
        ] {
            if given != wanted {
                return Err(Error::InvalidArgument(format!(
                    "attention's result of {shape:?} takes a {what} of {wanted:?}, and this one has {given:?}"
                )));
            }
        }
        let (function, derivative) = (self.score.function()?, self.score.derivative()?);
        let sums = [Some(&forward.log_sum_exp), forward.remainder.as_ref()];
        let (result, sums) = (forward.result.raw(), sums.map(|one| one.map(TensorHandle::raw)));
        let problem =
            Problem::new(inputs.map(TensorHandle::raw), result, sums, &self.options, function)?;
        problem.as_ref().map_or(Ok(()), Problem::check_differentiable)?;
        let [queries, keys, values] = inputs.map(|input| match problem {
            // SAFETY: the kernels write every element, or the tensor is dropped with the error.
            Some(_) => unsafe { TensorHandle::uninit(client, input.shape()) },
            None => TensorHandle::zeros(client, input.shape()),
        });
        let mut all = AttentionGradients { queries: queries?, keys: keys?, values: values? };
        let Some(problem) = problem else { return Ok(all) };

        let gradient = problem.shapes.grouped(gradient.raw());
        let vector = along_rows(&gradient, widest_vector(&problem));
        let vector = if client.capabilities().costs.simd_planes { 1 } else { vector };
        let inputs = [&problem.queries, &gradient, &problem.keys, &problem.values];
        let plans = plan::choose(
            client.capabilities(),
            &problem,
            inputs,
            vector,
            self.options.tensor_cores,
        )?;
        let repairs = Vec::from_iter(plan::repairs(&problem, plans[0]));
        let reports = !repairs.is_empty() && matches!(plans[0].method, Method::Warpgroups(_));
        let mut workspace = Workspace::new(client, &problem, &gradient, vector, reports)?;
        let [of_keys, of_values] =
            [&mut all.keys, &mut all.values].map(|one| problem.like_keys(one.raw_mut()));
        let of_queries = problem.shapes.grouped(all.queries.raw_mut());
        for plan in plans.into_iter().chain(repairs) {
            let results = match plan.part {
                Part::Queries => [Some(&of_queries), None],
                part => [
                    (part != Part::Values).then_some(&of_keys),
                    part.has_values().then_some(&of_values),
                ],
            };
            let work = Work { problem: &problem, inputs, results, derivative, plan };
            match plan.method {
                Method::Warpgroups(groups) => {
                    warpgroups::launch(client, &work, &mut workspace, groups)
                }
                _ => kernel::launch(client, &work, &workspace, vector),
            }?;
        }
        Ok(all)
    }
}

/// What one launch takes.
struct Work<'a> {
    problem: &'a Problem<'a>,
    /// The queries, `dO`, the keys and the values.
    inputs: [&'a RawTensor<'a>; 4],
    /// The gradient of the queries or of the keys, and that of the values.
    results: [Option<&'a RawTensor<'a>>; 2],
    derivative: Option<&'a VirtualEpilogueLaunch<'a>>,
    plan: plan::Plan,
}
