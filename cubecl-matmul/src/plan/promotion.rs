//! Plans that add each step's product to a second accumulator, for its scales or for its precision.

use super::KernelPlan;
use super::fit::require;
use crate::Tile;

/// The most terms that tensor cores add in the 14 bits that they keep of a sum of fp8.
const NARROW_TERMS: u32 = 128;

impl KernelPlan {
    /// Whether the left operand's scales change along k, and whether the right one's do.
    pub fn scales_steps(&self) -> [bool; 2] {
        [0, 1].map(|side| self.scales[side].is_some_and(|block| block[1 - side].is_some()))
    }

    /// Whether each has scales that do not, and so multiply the finished accumulator.
    pub fn scales_result(&self) -> [bool; 2] {
        [0, 1].map(|side| {
            self.mma.is_some() && self.scales[side].is_some() && !self.scales_steps()[side]
        })
    }

    pub fn promotes(&self) -> bool {
        let has_tensor_cores = matches!(self.tiling.tile, Tile::Warpgroup | Tile::Cmma);
        self.mma.is_some()
            && (self.scales_steps().contains(&true)
                || has_tensor_cores && self.precision.stage.is_fp8())
    }

    /// Whether all of a tile's columns have one scale at each step.
    pub fn has_one_right_scale(&self) -> bool {
        !self.scales_steps()[1]
            || self.scales[1]
                .and_then(|[_, columns]| columns)
                .is_none_or(|columns| columns % self.tiling.cube[1] == 0)
    }
}

pub(super) fn check(plan: &KernelPlan) -> Result<(), String> {
    if !plan.promotes() {
        return Ok(());
    }
    let ([_, n, k], [left, right]) = (plan.tiling.cube, plan.scales.map(Option::unwrap_or_default));
    for terms in [left[1], right[0]].into_iter().flatten() {
        require!(terms % k == 0, "a step of {k} terms does not divide a block of {terms}");
    }
    require!(
        k <= NARROW_TERMS || !plan.precision.stage.is_fp8(),
        "sums of fp8 are promoted at each step, which has at most {NARROW_TERMS} terms"
    );
    let most = if plan.has_one_right_scale() { 192 } else { 128 };
    require!(
        plan.tiling.tile != Tile::Warpgroup || n <= most,
        "a warpgroup has registers for two accumulators of at most {most} columns"
    );
    Ok(())
}
