//! The entry point of the gradients whose units do their own loading.

use super::super::layouts::{Lines, Rows, key_view, row_view};
use super::super::mask::{MaskArgs, mask_args};
use super::super::order::{Order, order};
use super::plan::{Method, Part, Plan};
use super::repair::repair;
use super::share::{Share, Statistics};
use super::statistics::Workspace;
use super::{Work, panels, tiles};
use crate::problem::whole_vectors;
use cubecl_core::prelude::*;
use cubecl_core::{Elem, Error, VirtualEpilogue};

/// One batch's matrices. Each side has a pair: the queries and `dO`, or the keys and the values.
#[derive(CubeType)]
pub(super) struct Inputs<'a, E: Numeric, N: Size> {
    pub own: (Lines<'a, E, N>, Lines<'a, E, N>),
    pub others: (Lines<'a, E, N>, Lines<'a, E, N>),
    statistics: Lines<'a, f32, Const<2>>,
    #[cube(comptime)]
    plan: Plan,
}

#[cube]
impl<E: Numeric, N: Size> Inputs<'_, E, N> {
    pub(super) fn statistics(&self, row: u32) -> Statistics {
        let pair = |column: u32| self.statistics.read_checked((row, column / 2 * 2));
        Statistics::read(|column| pair(column).extract(column as usize % 2), self.plan)
    }
}

/// Where a gradient goes, if it is wanted.
type Wanted<'a, E, N> = Option<&'a mut Rows<E, N>>;

#[cube(launch_unchecked)]
fn gradients<E: Numeric, B: Numeric, N: Size>(
    (queries, gradient): (&Rows<E, N>, &Rows<E, N>),
    (keys, values): (&Rows<E, N>, &Rows<E, N>),
    statistics: &Rows<f32, Const<2>>,
    mask: MaskArgs<B>,
    derivative: Option<VirtualEpilogue>,
    (first, second): (Wanted<'_, E, N>, Wanted<'_, E, N>),
    spoilt: Option<&[u32]>,
    order: Order,
    #[comptime] plan: Plan,
    #[define(E)] _elem: Elem,
    #[define(B)] _bias: Elem,
) {
    if spoilt.is_some_and(|spoilt| spoilt[0] == 0) {
        return;
    }
    let share = Share::new((&mask, &derivative), &order, 0, plan);
    let (batch, rows, columns) = (share.mask.batch, share.mask.queries, share.mask.keys);
    let by_rows = (
        row_view(queries, (batch, rows), plan.group),
        row_view(gradient, (batch, rows), plan.group),
    );
    let by_keys = (
        key_view(keys, &None, batch, (columns, plan.depth), false, false),
        key_view(values, &None, batch, (columns, plan.width), true, false),
    );
    let (own, others) =
        if plan.part == Part::Queries { (by_rows, by_keys) } else { (by_keys, by_rows) };
    let statistics = row_view(statistics, (batch, rows), plan.group);
    let inputs = Inputs { own, others, statistics, plan };
    match plan.method {
        Method::Tiles(plan) => tiles::differentiate(&share, &inputs, first, second, plan),
        Method::Panels(plan) => panels::differentiate(&share, &inputs, first, second, plan),
        Method::Warpgroups(_) => {}
        Method::Repair => {
            if let Some(tensor) = first {
                repair(&share, &inputs, tensor, false);
            }
            if let Some(tensor) = second {
                repair(&share, &inputs, tensor, true);
            }
        }
    }
}

pub(super) fn launch(
    client: &Client,
    &Work { problem, inputs, results, derivative, plan }: &Work<'_>,
    workspace: &Workspace,
    vector: u32,
) -> Result<(), Error> {
    let [queries, gradient, keys, values] = inputs.map(|tensor| whole_vectors(tensor, vector));
    let (count, order) = order(problem, (plan.tiles(problem), 1), false, client.capabilities());
    // SAFETY: a tensor's elements lie within its buffer, the kernel tests each of their
    // coordinates and clamps each length, and the plan has sized the shared memory.
    unsafe {
        gradients::launch_unchecked(
            client,
            count,
            plan.cube_dim(),
            vector as usize,
            (queries, gradient),
            (keys, values),
            &workspace.statistics,
            mask_args(problem),
            derivative,
            (results[0].cloned(), results[1].cloned()),
            workspace.spoilt.as_ref(),
            order,
            plan,
            problem.queries.binding.elem,
            problem.bias_elem(),
        )
    }
}
