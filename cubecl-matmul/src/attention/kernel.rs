//! The entry point, and what both of its methods need.

use super::plan::{Method, Plan};
use super::problem::Problem;
use super::{tensor_cores, units};
use crate::kernel::schedule;
use crate::problem::whole_vectors;
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords2d, View, ViewMut};
use cubecl_core::{Elem, Error};

/// The score of a key that is hidden. WebGPU does not promise infinities.
pub(crate) const HIDDEN: f32 = f32::MIN;

/// One batch's matrices, and a cube's part in them.
#[derive(CubeType)]
pub struct Head<'a, E: Numeric, N: Size> {
    pub queries: View<'a, Vector<E, N>, Coords2d>,
    pub keys: View<'a, Vector<E, N>, Coords2d>,
    pub values: View<'a, Vector<E, N>, Coords2d>,
    /// The cube's first query.
    pub first: u32,
    /// Makes a score the base-2 logarithm of its weight.
    pub scale: f32,
    #[cube(comptime)]
    pub plan: Plan,
}

#[cube]
impl<E: Numeric, N: Size> Head<'_, E, N> {
    /// How many keys a query sees. One past the last sees them all.
    pub fn seen_by(&self, query: u32) -> u32 {
        let (queries, keys) = (self.queries.shape().0, self.keys.shape().0);
        if self.plan.causal { keys.min(keys - queries + query + 1) } else { keys }
    }
}

/// The weight of a score, where that of `running_max` is 1.
#[cube(fast_math)]
pub(crate) fn weight(score: f32, running_max: f32) -> f32 {
    (score - running_max).exp2()
}

#[cube]
fn rows<E: Numeric, N: Size>(tensor: &Tensor<Vector<E, N>>) -> View<'_, Vector<E, N>, Coords2d> {
    View::new(tensor, schedule::matrix(tensor, CUBE_POS_Y, 0).vectorized(1, N::value()))
}

#[cube(launch_unchecked)]
fn attention<E: Numeric, O: Numeric, N: Size>(
    queries: &Tensor<Vector<E, N>>,
    keys: &Tensor<Vector<E, N>>,
    values: &Tensor<Vector<E, N>>,
    out: &mut Tensor<Vector<O, N>>,
    scale: f32,
    #[comptime] plan: Plan,
    #[define(E)] _elem: Elem,
    #[define(O)] _output: Elem,
) {
    if comptime!(plan.uses_planes()) {
        assert_full_planes();
    }
    // The last queries see the most keys, so they start first.
    let first = (CUBE_COUNT_X - 1 - CUBE_POS_X) * plan.rows();
    let head =
        Head { queries: rows(queries), keys: rows(keys), values: rows(values), first, scale, plan };
    let layout = schedule::matrix(out, CUBE_POS_Y, 0).vectorized(1, N::value());
    let mut out = ViewMut::new(out, layout);
    match plan.method {
        Method::Units(teams) => units::attend(&head, &mut out, teams),
        Method::TensorCores(planes) => {
            tensor_cores::attend(&head, queries, values, &mut out, planes)
        }
    }
}

pub(crate) fn launch(client: &Client, problem: &Problem<'_>, plan: Plan) -> Result<(), Error> {
    let [queries, keys, values, out] =
        problem.tensors.each_ref().map(|tensor| whole_vectors(tensor, plan.vector));
    // SAFETY: a tensor's elements lie within its buffer, the kernel tests each of their
    // coordinates, and the plan has sized the shared memory.
    unsafe {
        attention::launch_unchecked(
            client,
            CubeCount::new_2d(problem.queries.div_ceil(plan.rows()), problem.batches),
            CubeDim::new_1d(plan.units()),
            plan.vector as usize,
            queries,
            keys,
            values,
            out,
            problem.scale * std::f32::consts::LOG2_E,
            plan,
            plan.elem,
            problem.tensors[3].binding.elem,
        )
    }
}
