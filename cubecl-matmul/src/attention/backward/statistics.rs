//! What the gradients need to know of each row.

use super::super::layouts::{Batch, RowLayout, Rows};
use super::super::output::logit_of;
use super::super::problem::Problem;
use crate::problem::whole_vectors;
use cubecl_core::prelude::*;
use cubecl_core::view::{Layout, View};
use cubecl_core::{Elem, Error, RawTensor, TensorHandle};
use cubecl_tile::worker_and_lane;

const UNITS: u32 = 128;

pub(super) struct Workspace {
    /// For each row, the logit whose weight is 1, `D`, the logit's remainder and a 0, since TMA moves 16 bytes.
    pub statistics: TensorHandle<f32>,
    /// A word in which launches report a gradient that is not finite, so that repairs need not look for one.
    pub spoilt: Option<Buffer<u32>>,
}

/// A `team` of units takes one row.
#[cube(launch_unchecked)]
fn dot_rows<E: Numeric, N: Size>(
    (result, gradient): (&Rows<E, N>, &Rows<E, N>),
    (log_sum_exp, remainders): (&Tensor<f32>, Option<&Tensor<f32>>),
    statistics: &mut Rows<f32, Const<4>>,
    spoilt: Option<&mut [u32]>,
    #[comptime] (group, width, team): (u32, u32, u32),
    #[define(E)] _elem: Elem,
) {
    if team > 1 {
        assert_full_planes();
    }
    let (batch, (nth, lane)) = (Batch::of(result, CUBE_POS_Y), worker_and_lane(team));
    let (row, vector) = (CUBE_POS_X * (UNITS / team) + nth, N::value() as u32);
    let result = View::new(result, RowLayout::whole(result, batch, group, N::value()));
    let gradient = View::new(gradient, RowLayout::whole(gradient, batch, group, N::value()));
    let mut dot = 0.0;
    #[unroll(team > 1)]
    for first in (0..width).step_by((team * vector) as usize) {
        let pos = (row, first + lane * vector);
        let (a, b) = (result.read_checked(pos), gradient.read_checked(pos));
        #[unroll]
        for at in 0..N::value() {
            dot = fma(f32::cast_from(a.extract(at)), f32::cast_from(b.extract(at)), dot);
        }
    }
    #[unroll]
    for bit in 0..comptime!(team.ilog2()) {
        dot += plane_shuffle_xor(dot, 1 << bit);
    }
    if row >= result.shape().0 || lane > 0 {
        return;
    }
    let of_row = |tensor: &Tensor<f32>| {
        View::new(tensor, RowLayout::whole(tensor, batch, group, 1)).read((row, 0))
    };
    let mut all = Vector::new(0.0);
    all.insert(0, logit_of(of_row(log_sum_exp)));
    all.insert(1, dot);
    all.insert(2, remainders.map_or(0.0, of_row));
    let at = RowLayout::whole(statistics, batch, group, 4).to_source_pos((row, 0));
    statistics[at] = all;
    if let Some(spoilt) = spoilt
        && row == 0
        && batch.index == 0
    {
        spoilt[0] = 0;
    }
}

impl Workspace {
    /// Queues the launch that fills it. It has a word for launches that make `reports`.
    pub(super) fn new(
        client: &Client,
        problem: &Problem<'_>,
        gradient: &RawTensor<'_>,
        vector: u32,
        reports: bool,
    ) -> Result<Self, Error> {
        let shape = [problem.batches as usize, problem.group as usize, problem.shapes.queries, 4];
        let (device, width) = (client.capabilities(), problem.shapes.width as u32);
        // On a GPU, neighbours read neighbouring vectors, about four each.
        let plane = device.planes.filter(|_| !device.costs.serial_cubes).map_or(1, |all| all.min);
        let team = (width / vector / 4).next_power_of_two().min(plane);
        // SAFETY: the kernel writes every element, each tensor's lie within its buffer, and it tests its row.
        unsafe {
            let mut statistics = TensorHandle::uninit(client, &shape)?;
            let mut spoilt = reports.then(|| client.uninit(1)).transpose()?;
            let [log_sum_exp, remainders] = problem.statistics.clone();
            dot_rows::launch_unchecked(
                client,
                CubeCount::new_2d(problem.rows().div_ceil(UNITS / team), problem.batches),
                CubeDim::new_1d(UNITS),
                vector as usize,
                (whole_vectors(&problem.out, vector), whole_vectors(gradient, vector)),
                (log_sum_exp.expect("the caller has given one"), remainders),
                &mut statistics,
                spoilt.as_mut(),
                (problem.group, width, team),
                problem.out.binding.elem,
            )?;
            Ok(Self { statistics, spoilt })
        }
    }
}
