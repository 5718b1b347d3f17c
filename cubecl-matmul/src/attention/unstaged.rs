//! Values that tensor cores cannot take.
//!
//! They hide a value by a weight of 0, which fails if it is not finite. So a cube stages zeros from the
//! first such value that any of its queries does not see. The queries that see that far add the rest
//! at the end, without tensor cores.

use super::kernel::{Head, weight};
use super::plan::Planes;
use crate::kernel::schedule;
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords2d, Layout, StridedLayout, View, ViewMut};
use cubecl_tile::{RowVector, worker_and_lane};

/// The `values` that may be staged. The whole cube calls it.
#[cube]
pub(crate) fn staged<'a, E: Numeric, N: Size>(
    head: &Head<'_, E, N>,
    values: &'a Tensor<Vector<E, N>>,
    #[comptime] planes: Planes,
) -> View<'a, Vector<E, N>, Coords2d> {
    let (whole, rank) = (schedule::matrix(values, CUBE_POS_Y, 0), values.rank());
    let (mut count, width) = whole.shape();
    if head.plan.causal {
        count = count.min(end_of_finite(head, planes));
    }
    let strides = (values.stride(rank - 2), values.stride(rank - 1));
    let layout = StridedLayout::new(whole.to_source_pos((0, 0)), (count, width), strides);
    View::new(values, layout.vectorized(1, N::value()))
}

/// The first key that the cube's first query does not see and whose value is not finite, or else the
/// first that none of its queries sees.
#[cube]
fn end_of_finite<E: Numeric, N: Size>(head: &Head<'_, E, N>, #[comptime] planes: Planes) -> u32 {
    let (plan, first) = (head.plan, head.seen_by(head.first));
    let (keys, line) = comptime!((plan.rows() - 1, plan.width / plan.vector));
    let mut finite = keys;
    for at in (UNIT_POS..keys * line).step_by(comptime!(plan.units() as usize)) {
        let part = head.values.read_checked((first + at / line, at % line * plan.vector));
        let mut mean = 0.0;
        #[unroll]
        for lane in 0..N::value() {
            mean = fma(f32::cast_from(part.extract(lane)), 1.0 / N::value() as f32, mean);
        }
        finite = select(mean.is_finite(), finite, finite.min(at / line));
    }
    let ((plane, lane), own) = (worker_and_lane(planes.size), plane_min(finite));
    let mut shared = Shared::<[u32]>::new_slice(planes.count as usize);
    if lane == 0 {
        shared[plane as usize] = own;
    }
    sync_cube();
    #[unroll]
    for plane in 0..planes.count as usize {
        finite = finite.min(shared[plane]);
    }
    first + finite
}

/// Adds the values from `first` to the rows that see them, once the cube has stored the rest. The whole cube
/// calls it, with each row's `running_max` and the `share` that a weight of 1 has.
#[cube]
pub(crate) fn add_unstaged<E: Numeric, O: Numeric, N: Size>(
    head: &Head<'_, E, N>,
    out: &mut ViewMut<'_, Vector<O, N>, Coords2d>,
    first: u32,
    (running_max, share): (&RowVector<f32>, &RowVector<f32>),
) {
    let plan = comptime!(head.plan);
    let (rows, line) = (plan.rows(), plan.width / plan.vector);
    if first < head.seen_by(head.first + rows - 1) {
        let mut shared = Shared::<[f32]>::new_slice(2 * rows as usize);
        running_max.for_each(|value, row| shared[row as usize] = value);
        share.for_each(|value, row| shared[(rows + row) as usize] = value);
        sync_storage();
        for at in (UNIT_POS..rows * line).step_by(plan.units() as usize) {
            let (row, column) = (at / line, at % line * plan.vector);
            if head.first + row < head.queries.shape().0 && first < head.seen_by(head.first + row) {
                let softmax = (shared[row as usize], shared[(rows + row) as usize]);
                add_to_vector(head, out, (head.first + row, column), first, softmax);
            }
        }
    }
}

/// Adds to the result's vector at `pos` the values from `first` that its row sees, one at a time. The
/// row's weights have the `share`, and that of its `running_max` is 1.
#[cube]
fn add_to_vector<E: Numeric, O: Numeric, N: Size>(
    head: &Head<'_, E, N>,
    out: &mut ViewMut<'_, Vector<O, N>, Coords2d>,
    (row, column): Coords2d,
    first: u32,
    (running_max, share): (f32, f32),
) {
    let mut mean = Vector::<f32, N>::cast_from(out.read((row, column)));
    for key in first..head.seen_by(row) {
        let mut products = Vector::<f32, N>::new(0.0);
        for term in (0..head.keys.shape().1).step_by(N::value()) {
            let (query, part) = (head.queries.read((row, term)), head.keys.read((key, term)));
            products = fma(Vector::cast_from(query), Vector::cast_from(part), products);
        }
        let mut score = 0.0;
        #[unroll]
        for lane in 0..N::value() {
            score += products.extract(lane);
        }
        let weight = Vector::new(weight(score * head.scale, running_max) * share);
        mean = fma(weight, Vector::cast_from(head.values.read((key, column))), mean);
    }
    out.write((row, column), Vector::cast_from(mean));
}
