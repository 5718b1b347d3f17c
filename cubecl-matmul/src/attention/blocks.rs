//! A second accumulator, so that sums over very many keys do not drift.

use super::mask::{FLOOR, weight};
use cubecl_core::prelude::*;

/// A unit's part of a row's accumulator over the blocks of keys that are done.
#[derive(CubeType)]
pub struct Earlier {
    accumulator: Array<f32>,
    total: f32,
    running_max: f32,
}

#[cube]
impl Earlier {
    pub fn new(#[comptime] len: usize) -> Self {
        Self { accumulator: Array::new(len), total: 0.0, running_max: FLOOR }
    }

    /// Rescales to a `running_max` that is no lower, and adds a block's `accumulator` and `total` weight.
    /// It leaves the results in both, and returns the total of them all.
    pub fn add(&mut self, accumulator: &mut [f32], total: f32, running_max: f32) -> f32 {
        let rescale = weight(self.running_max, running_max);
        #[unroll]
        for index in 0..self.accumulator.len() {
            self.accumulator[index] = self.accumulator[index] * rescale + accumulator[index];
            accumulator[index] = self.accumulator[index];
        }
        (self.total, self.running_max) = (fma(self.total, rescale, total), running_max);
        self.total
    }
}
