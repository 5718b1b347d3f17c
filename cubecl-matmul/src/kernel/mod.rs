//! The one kernel that runs every plan, in layers that each know only the next:
//!
//! - [`batch`] gives each cube a tile of the result;
//! - [`global`] walks along k, filling stages through a [`loader`];
//! - a [`stage`] is where operands wait;
//! - a [`tile`] multiplies them, and stores the sums.

mod batch;
mod global;
mod loader;
mod stage;
mod tile;
mod tiling_layout;

pub use tiling_layout::TilingLayout;

use crate::problem::Problem;
use crate::{MatmulPlan, Tile};
use cubecl_core::prelude::*;
use cubecl_core::{Elem, Error};
use cubecl_std::{RawTensor, View, ViewMut};
use tile::{CmmaTile, RegisterTile};

/// The launch decides every type, so rustc compiles this once.
#[cube(launch_unchecked)]
fn matmul<
    I: Numeric,
    S: Numeric,
    A: Numeric,
    O: Numeric,
    L: Size,
    R: Size,
    LR: Size,
    RR: Size,
    W: Size,
>(
    lhs: &Tensor<Vector<I, L>>,
    rhs: &Tensor<Vector<I, R>>,
    out: &mut Tensor<Vector<O, W>>,
    #[comptime] plan: MatmulPlan,
    #[define(I)] _input: Elem,
    #[define(S)] _stage: Elem,
    #[define(A)] _accumulator: Elem,
    #[define(O)] _output: Elem,
) {
    let [m_edge, n_edge, k_edge] = plan.ragged;
    let lhs = View::new(lhs, batch::matrix(lhs, plan.lhs.axis()).checking(m_edge, k_edge));
    let rhs = View::new(rhs, batch::matrix(rhs, plan.rhs.axis()).checking(k_edge, n_edge));
    let layout = batch::matrix(out, 1).checking(m_edge, n_edge);
    let mut out = ViewMut::new(out, layout);
    let origin = batch::origin(out.shape(), plan);
    if plan.tiling.tile == Tile::Cmma {
        global::run::<(I, S, A, O), CmmaTile<A>, L, R, LR, RR, W>(
            &lhs, &rhs, &mut out, origin, plan,
        );
    } else {
        global::run::<(I, S, A, O), RegisterTile<A>, L, R, LR, RR, W>(
            &lhs, &rhs, &mut out, origin, plan,
        );
    }
}

/// Queues `problem`, whose output is `out`.
pub fn launch(
    client: &Client,
    problem: Problem<'_>,
    out: RawTensor<'_>,
    plan: MatmulPlan,
) -> Result<(), Error> {
    let [rows, columns] = [0, 1].map(|axis| problem.size[axis].div_ceil(plan.tiling.cube[axis]));
    let tiles = rows.checked_mul(columns).ok_or_else(|| {
        Error::InvalidArgument(format!("{} cuts the product into too many tiles", plan.tiling))
    })?;
    let (types, [lhs, rhs]) = (plan.precision, [plan.lhs, plan.rhs]);
    // SAFETY: a tensor's elements lie within its buffer, `Problem` has checked that the shapes
    // agree, and the plan tests every coordinate that can pass an edge.
    unsafe {
        matmul::launch_unchecked(
            client,
            CubeCount::new_2d(tiles, problem.batches),
            CubeDim::new_1d(plan.units()),
            lhs.load_width as usize,
            rhs.load_width as usize,
            lhs.read_width as usize,
            rhs.read_width as usize,
            plan.out_width as usize,
            whole_vectors(problem.lhs, lhs.load_width),
            whole_vectors(problem.rhs, rhs.load_width),
            whole_vectors(out, plan.out_width),
            plan,
            types.input,
            types.stage,
            types.accumulator,
            types.output,
        )
    }
}

/// Leaves out the buffer's end, past the tensor, that does not fill a vector.
fn whole_vectors(mut tensor: RawTensor<'_>, width: u32) -> RawTensor<'_> {
    tensor.binding.len -= tensor.binding.len % width as usize;
    tensor
}
