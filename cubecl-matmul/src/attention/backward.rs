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
mod tiles;

use super::layouts::{Batch, RowLayout, Rows};
use super::mask::mask_args;
use super::options::Scoring;
use super::order::order;
use super::output::logit_of;
use super::plan::{along_rows, widest_vector};
use super::problem::Problem;
use super::{Attention, AttentionOutput};
use crate::problem::whole_vectors;
use cubecl_core::prelude::*;
use cubecl_core::view::{Layout, View};
use cubecl_core::{Elem, Error, RawTensor, TensorHandle};
use kernel::{Part, gradients};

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
        let plans =
            plan::choose(client.capabilities(), &problem, vector, self.options.tensor_cores)?;
        let statistics = row_statistics(client, &problem, &gradient, vector)?;
        let inputs = [&problem.queries, &gradient, &problem.keys, &problem.values];
        let [of_keys, of_values] =
            [&mut all.keys, &mut all.values].map(|one| problem.like_keys(one.raw_mut()));
        let of_queries = problem.shapes.grouped(all.queries.raw_mut());
        let repairs = plan::repairs(&problem, plans[0]);
        for plan in plans.into_iter().chain(repairs) {
            let [queries, gradient, keys, values] =
                inputs.map(|tensor| whole_vectors(tensor, vector));
            let (count, first, second) = match plan.part {
                Part::Queries => (problem.rows(), Some(&of_queries), None),
                part => (
                    problem.shapes.keys as u32,
                    (part != Part::Values).then_some(&of_keys),
                    (part != Part::Keys).then_some(&of_values),
                ),
            };
            let tiles = count.div_ceil(plan.own());
            // SAFETY: a tensor's elements lie within its buffer, the kernel tests each of their
            // coordinates and clamps each length, and the plan has sized the shared memory.
            unsafe {
                gradients::launch_unchecked(
                    client,
                    CubeCount::new_2d(tiles, problem.batches),
                    plan.cube_dim(),
                    vector as usize,
                    (queries, gradient),
                    (keys, values),
                    (&statistics, problem.statistics[1].clone()),
                    mask_args(&problem),
                    derivative,
                    first.cloned(),
                    second.cloned(),
                    order(&problem, tiles, client.capabilities()),
                    plan,
                    E::ELEM,
                    problem.bias_elem(),
                )?;
            }
        }
        Ok(all)
    }
}

const UNITS: u32 = 64;

/// A unit takes one row.
#[cube(launch_unchecked)]
fn dot_rows<E: Numeric, N: Size>(
    (result, gradient): (&Rows<E, N>, &Rows<E, N>),
    log_sum_exp: &Tensor<f32>,
    statistics: &mut Tensor<f32>,
    #[comptime] group: u32,
    #[define(E)] _elem: Elem,
) {
    let (batch, row) = (Batch::of(result, CUBE_POS_Y), ABSOLUTE_POS_X);
    let result = View::new(result, RowLayout::whole(result, batch, group, N::value()));
    let gradient = View::new(gradient, RowLayout::whole(gradient, batch, group, N::value()));
    let (rows, width) = result.shape();
    if row < rows {
        let mut dot = 0.0;
        for column in (0..width).step_by(N::value()) {
            let (a, b) = (result.read((row, column)), gradient.read((row, column)));
            #[unroll]
            for lane in 0..N::value() {
                dot = fma(f32::cast_from(a.extract(lane)), f32::cast_from(b.extract(lane)), dot);
            }
        }
        let sum =
            View::new(log_sum_exp, RowLayout::whole(log_sum_exp, batch, group, 1)).read((row, 0));
        let at = RowLayout::whole(statistics, batch, group, 1).to_source_pos((row, 0));
        (statistics[at], statistics[at + 1]) = (logit_of(sum), dot);
    }
}

/// For each row, the logit whose weight is 1, and `D`.
fn row_statistics(
    client: &Client,
    problem: &Problem<'_>,
    gradient: &RawTensor<'_>,
    vector: u32,
) -> Result<TensorHandle<f32>, Error> {
    let shape = [problem.batches as usize, problem.group as usize, problem.shapes.queries, 2];
    // SAFETY: the kernel writes every element, each tensor's lie within its buffer, and it tests its row.
    unsafe {
        let mut statistics = TensorHandle::uninit(client, &shape)?;
        dot_rows::launch_unchecked(
            client,
            CubeCount::new_2d(problem.rows().div_ceil(UNITS), problem.batches),
            CubeDim::new_1d(UNITS),
            vector as usize,
            (whole_vectors(&problem.out, vector), whole_vectors(gradient, vector)),
            problem.statistics[0].clone().expect("the caller has given one"),
            &mut statistics,
            problem.group,
            problem.out.binding.elem,
        )?;
        Ok(statistics)
    }
}
