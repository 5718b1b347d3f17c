//! Where a cube's rows go.

use super::kernel::Head;
use super::layouts::{RowLayout, Rows};
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords2d, Layout, ViewMut};
use std::f32::consts::LN_2;

/// The tensors of a launch's results. Each split has its own batches in them.
#[derive(CubeType)]
pub struct Results<'a, O: Numeric, N: Size> {
    pub means: &'a mut Rows<O, N>,
    /// For each row, its log-sum-exp, or for a split its running max and its total weight.
    pub statistics: Option<&'a mut Tensor<f32>>,
}

/// One batch and split of those.
#[derive(CubeType)]
pub struct Output<'a, O: Numeric, N: Size> {
    pub means: ViewMut<'a, Vector<O, N>, Coords2d>,
    statistics: Option<(&'a mut [f32], RowLayout)>,
    /// The rows that are not padding.
    rows: u32,
    /// Whether the cube has the first columns, and so writes the statistics.
    is_leftmost: bool,
    #[cube(comptime)]
    is_split: bool,
}

#[cube]
pub(super) fn log_sum_exp(running_max: f32, total: f32) -> f32 {
    select(total == 0.0, f32::NEG_INFINITY, (running_max + total.log2()) * LN_2)
}

/// The share of a row's mean that a weight of 1 has.
#[cube]
pub(super) fn share(total: f32) -> f32 {
    select(total == 0.0, 0.0, 1.0 / total)
}

#[cube]
impl<'a, O: Numeric, N: Size> Results<'a, O, N> {
    /// Its offsets take registers from then on, so a loop that has none to spare comes first.
    pub fn of<E: Numeric, B: Numeric>(self, head: &Head<'_, E, B, N>) -> Output<'a, O, N> {
        let (plan, batch) = (comptime!(head.plan), head.mask.batch);
        let own = if plan.is_split { batch.of_split(CUBE_POS_Z) } else { batch };
        let layout =
            RowLayout::part(self.means, own, (head.left, plan.width), plan.group, N::value());
        let statistics = self.statistics.map(|tensor| {
            let layout = RowLayout::whole(tensor, own, plan.group, 1);
            (&mut **tensor, layout)
        });
        Output {
            means: ViewMut::new(self.means, layout),
            statistics,
            rows: head.mask.rows(),
            is_leftmost: head.left == 0,
            is_split: plan.is_split,
        }
    }
}

#[cube]
impl<O: Numeric, N: Size> Output<'_, O, N> {
    pub fn wants_statistics(&self) -> bool {
        self.statistics.is_some()
    }

    /// A row's first statistic. Its second is the `total`.
    pub fn statistic(&self, running_max: f32, total: f32) -> f32 {
        if self.is_split { running_max } else { log_sum_exp(running_max, total) }
    }

    /// Stores a row's `nth` statistic, if it has one.
    pub fn write_statistic(&mut self, row: u32, #[comptime] nth: u32, value: f32) {
        if let Some((statistics, layout)) = &mut self.statistics
            && (nth == 0 || self.is_split)
        {
            let (index, is_inside) = layout.to_source_pos_checked((row, nth));
            if is_inside && self.is_leftmost {
                statistics[index] = value;
            }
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
            let statistic = self.statistic(running_max, total);
            self.write_statistic(row, 0, statistic);
            self.write_statistic(row, 1, total);
        }
    }
}
