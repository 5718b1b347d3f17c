//! Where a cube's rows go.

use super::kernel::Head;
use super::layouts::{Batch, RowLayout, Rows};
use super::mask::FLOOR;
use super::plan::Plan;
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords2d, ViewMut};
use std::f32::consts::{LN_2, LOG2_E};

/// A number for each row, if it is wanted.
pub(super) type Statistic<'a> = Option<&'a mut Tensor<f32>>;

#[cube]
fn reborrow<'a>(statistic: &'a mut Statistic<'_>) -> Statistic<'a> {
    if let Some(tensor) = statistic { Some(&mut **tensor) } else { None }
}

/// The tensors of a launch's results. Each split has its own batches in them.
#[derive(CubeType)]
pub struct Results<'a, O: Numeric, N: Size> {
    pub means: &'a mut Rows<O, N>,
    /// The log-sum-exp and its remainder, or for a split the running max and the total weight.
    pub statistics: (Statistic<'a>, Statistic<'a>),
}

/// One batch and split of those.
#[derive(CubeType)]
pub struct Output<'a, O: Numeric, N: Size> {
    pub means: ViewMut<'a, Vector<O, N>, Coords2d>,
    statistics: (Statistic<'a>, Statistic<'a>),
    batch: Batch,
    /// The rows that are not padding.
    rows: u32,
    /// Whether the cube has the first columns, and so writes the statistics.
    is_leftmost: bool,
    #[cube(comptime)]
    plan: Plan,
}

/// A row's log-sum-exp, and what rounding has taken from its [`logit_of`].
#[cube]
pub(super) fn log_sum_exp(running_max: f32, total: f32) -> (f32, f32) {
    let sum = select(total == 0.0, f32::NEG_INFINITY, (running_max + total.log2()) * LN_2);
    (sum, select(total == 0.0, 0.0, (running_max - logit_of(sum)) + total.log2()))
}

/// The logit whose probability is 1. Hidden keys have none in a row that sees nothing, either.
#[cube]
pub(super) fn logit_of(log_sum_exp: f32) -> f32 {
    select(log_sum_exp < FLOOR, 0.0, log_sum_exp * LOG2_E)
}

/// The share of a row's mean that a weight of 1 has.
#[cube]
pub(super) fn share(total: f32) -> f32 {
    select(total == 0.0, 0.0, 1.0 / total)
}

/// Stores a `row`'s number, unless it is past the last.
#[cube]
pub(super) fn write_statistic(
    to: &mut Statistic<'_>,
    (batch, row): (Batch, u32),
    value: f32,
    #[comptime] group: u32,
) {
    if let Some(tensor) = reborrow(to) {
        let layout = RowLayout::whole(tensor, batch, group, 1);
        ViewMut::new(tensor, layout).write_checked((row, 0), value);
    }
}

#[cube]
impl<O: Numeric, N: Size> Results<'_, O, N> {
    /// Its offsets take registers from then on, so a loop that has none to spare comes first.
    pub fn of<E: Numeric, B: Numeric>(&mut self, head: &Head<'_, E, B, N>) -> Output<'_, O, N> {
        let (plan, batch) = (comptime!(head.plan), head.mask.batch);
        let batch = if plan.is_split { batch.of_split(CUBE_POS_Z) } else { batch };
        let shape = (self.means.shape(self.means.rank() - 2) as u32, plan.width);
        let layout = RowLayout::part(self.means, batch, head.left, shape, plan.group, N::value());
        Output {
            means: ViewMut::new(&mut *self.means, layout),
            statistics: (reborrow(&mut self.statistics.0), reborrow(&mut self.statistics.1)),
            batch,
            rows: head.mask.rows(),
            is_leftmost: head.left == 0,
            plan,
        }
    }
}

#[cube]
impl<O: Numeric, N: Size> Output<'_, O, N> {
    pub fn wants_statistics(&self) -> bool {
        self.statistics.0.is_some()
    }

    /// A row's `nth` statistic.
    pub fn statistic(&self, #[comptime] nth: u32, running_max: f32, total: f32) -> f32 {
        let both =
            if self.plan.is_split { (running_max, total) } else { log_sum_exp(running_max, total) };
        if nth == 0 { both.0 } else { both.1 }
    }

    pub fn write_statistic(&mut self, row: u32, #[comptime] nth: u32, value: f32) {
        let to = if nth == 0 { &mut self.statistics.0 } else { &mut self.statistics.1 };
        if self.is_leftmost {
            write_statistic(to, (self.batch, row), value, self.plan.group);
        }
    }

    /// Stores the mean at a `row` and a `column` from its weighted `sum`, and with the first column the statistics.
    pub fn store(
        &mut self,
        (row, column): Coords2d,
        sum: Vector<f32, N>,
        (running_max, total): (f32, f32),
    ) {
        let total = select(row < self.rows, total, 0.0);
        let mean = select(total == 0.0, Vector::new(0.0), sum * Vector::new(1.0 / total));
        self.means.write_checked((row, column), Vector::cast_from(mean));
        if self.wants_statistics() && column == 0 {
            #[unroll]
            for nth in 0..2u32 {
                let statistic = self.statistic(nth, running_max, total);
                self.write_statistic(row, nth, statistic);
            }
        }
    }
}
