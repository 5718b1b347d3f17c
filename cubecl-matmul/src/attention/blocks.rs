//! A second level of sums, so that those over very many keys do not drift.

use super::kernel::{HIDDEN, weight};
use cubecl_core::prelude::*;

/// A unit's part of a row's sums over the blocks of keys that are done.
#[derive(CubeType)]
pub struct Earlier {
    sums: Array<f32>,
    len: usize,
    total: f32,
    peak: f32,
}

#[cube]
impl Earlier {
    /// For `len` sums, which is at most `room`. If a compiler cannot tell what it is, it keeps them
    /// in memory, which suits them: they are seldom used, and would crowd the registers.
    pub fn new(len: usize, #[comptime] room: usize) -> Self {
        Self { sums: Array::new(room), len, total: 0.0, peak: HIDDEN }
    }

    /// Makes `peak`, which is no lower, the score whose weight is 1. Then it adds a block's `total`,
    /// and returns that of them all.
    pub fn add_total(&mut self, total: f32, peak: f32) -> f32 {
        let fade = weight(self.peak, peak);
        for index in 0..self.len {
            self.sums[index] *= fade;
        }
        (self.total, self.peak) = (fma(self.total, fade, total), peak);
        self.total
    }

    /// Adds that block's `sums` to those from `first`, and leaves the results in both.
    pub fn add_sums(&mut self, #[comptime] first: usize, sums: &mut [f32]) {
        #[unroll]
        for index in 0..sums.len() {
            self.sums[first + index] += sums[index];
            sums[index] = self.sums[first + index];
        }
    }
}
