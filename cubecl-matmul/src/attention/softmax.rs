//! The online softmax of a tile of rows, and their weighted values.
//!
//! A row's running max moves only once it is far behind, so most steps neither reduce a row nor rescale.

use super::kernel::Head;
use super::mask::{FLOOR, HIDDEN, weight};
use super::output::{Output, share};
use super::plan::{Plan, Planes};
use crate::plan::BLOCK_TERMS;
use cubecl_core::Elem;
use cubecl_core::prelude::*;
use cubecl_tile::{Accumulator, RowVector};

/// How far a row's greatest logit may rise before its running max moves.
const SLACK: f32 = 8.0;

/// How far below the greatest logit a running max is put. The weights of `f16` then reach 2¹⁵, so that the
/// small ones, which add up over many keys, are not rounded away.
fn headroom(elem: Elem) -> f32 {
    if elem == Elem::F16 { 15.0 - SLACK } else { 0.0 }
}

/// Whether products keep their order under `factor`, and can be divided by it.
#[cube]
pub(super) fn is_fusable(factor: f32) -> bool {
    (1e-9..1e9).contains(&factor)
}

/// Whether rounding may have moved a running max so far from its exact logit that a weight would show it.
#[cube]
fn is_large(running_max: f32) -> bool {
    running_max.abs() > 1024.0
}

#[cube(fast_math)]
fn fused_weight(product: f32, factor: f32, offset: f32) -> f32 {
    fma(product, factor, -offset).exp2()
}

/// Takes each of the rows' `offsets` that [`is_large`] from its `products`, rounded as it was, and leaves 0.
#[cube]
fn subtract_large(products: &mut Accumulator<f32>, offsets: &mut RowVector<f32>, factor: f32) {
    let (before, mut any) = (offsets.clone(), false);
    offsets.map(|offset, _| {
        any |= is_large(offset);
        select(is_large(offset), 0.0, offset)
    });
    if plane_any(any) {
        let inverse = reciprocal(factor);
        products.zip_rows(&before, |x, offset| {
            select(is_large(offset), (x * factor - offset) * inverse, x)
        });
    }
}

#[cube(fast_math)]
fn reciprocal(x: f32) -> f32 {
    1.0 / x
}

/// Each row's running max, and each unit's share of its total weight.
#[derive(CubeType)]
pub struct Softmax {
    running_max: RowVector<f32>,
    total: RowVector<f32>,
    /// That of the blocks of keys that are done. Very many keys are added in blocks, so that sums do not drift.
    earlier: RowVector<f32>,
    #[cube(comptime)]
    plan: Plan,
}

/// The weighted values so far.
#[derive(CubeType)]
pub struct Weighted {
    pub accumulator: Accumulator<f32>,
    /// Those of the blocks that are done, if there are blocks.
    earlier: Sequence<Accumulator<f32>>,
    #[cube(comptime)]
    planes: Planes,
}

#[cube]
impl Softmax {
    pub fn new(#[comptime] plan: Plan, #[comptime] planes: Planes) -> Self {
        let zeros = RowVector::filled(planes.softmax, 0.0f32);
        let running_max = RowVector::filled(planes.softmax, FLOOR);
        Self { running_max, total: zeros.clone(), earlier: zeros, plan }
    }

    /// Makes `logits` weights. If that moves a running max of the plane's, it calls `rescale` with what each
    /// row's weighted values so far must be multiplied by.
    ///
    /// With a `factor` that [`is_fusable`], they have yet to be multiplied by it, which then costs nothing.
    pub fn weigh(
        &mut self,
        logits: &mut Accumulator<f32>,
        factor: Option<f32>,
        rescale: impl FnOnce(&RowVector<f32>),
    ) {
        let headroom = comptime!(headroom(self.plan.elem));
        let (mut raised, mut is_behind) = (self.running_max.clone(), false);
        if factor.is_some() {
            raised.map(|_, _| HIDDEN);
        }
        raised.fold(logits, |a, b| a.max(b));
        raised.zip(&self.running_max, |mut greatest, old| {
            if let Some(factor) = factor {
                greatest = old.max(greatest * factor);
                is_behind |= is_large(old);
            }
            is_behind |= greatest - old > SLACK + headroom;
            greatest
        });
        let mut offsets = self.running_max.clone();
        if plane_any(is_behind) {
            raised.reduce(|a, b| a.max(b));
            // The other rows keep theirs, or keys that they do not see would change their rounding.
            raised.zip(&self.running_max, |new, old| {
                select(new - old > SLACK + headroom, new - headroom, old)
            });
            self.running_max.zip(&raised, weight);
            rescale(&self.running_max);
            self.total.zip(&self.running_max, |total, by| total * by);
            if self.plan.blocked {
                self.earlier.zip(&self.running_max, |total, by| total * by);
            }
            (self.running_max, offsets) = (raised.clone(), raised);
            if let Some(factor) = factor {
                subtract_large(logits, &mut offsets, factor);
            }
        }
        match factor {
            Some(factor) => logits.zip_rows(&offsets, |x, offset| fused_weight(x, factor, offset)),
            None => logits.zip_rows(&self.running_max, weight),
        }
        self.total.fold(logits, |a, b| a + b);
    }

    /// Ends a block of keys, if one ends with this `step`.
    pub fn end_step(&mut self, weighted: &mut Weighted, step: u32) {
        if self.plan.blocked && (step + 1).is_multiple_of(BLOCK_TERMS / weighted.planes.keys) {
            self.earlier.zip(&self.total, |a, b| a + b);
            self.total.map(|_, _| 0.0);
            weighted.earlier[0].zip(&weighted.accumulator, |a, b| a + b);
            weighted.accumulator.map(|_, _| 0.0);
        }
    }

    /// Stores the rows' means and statistics.
    pub fn store<E: Numeric, B: Numeric, O: Numeric, N: Size>(
        &mut self,
        weighted: &mut Weighted,
        head: &Head<'_, E, B, N>,
        out: &mut Output<'_, O, N>,
    ) {
        let (planes, total) = (comptime!(weighted.planes), &mut self.total);
        if self.plan.blocked {
            total.zip(&self.earlier, |a, b| a + b);
            weighted.accumulator.zip(&weighted.earlier[0], |a, b| a + b);
        }
        total.reduce(|a, b| a + b);
        total.map(|total, row| select(head.first + row < head.mask.rows(), total, 0.0));
        if out.wants_statistics() {
            #[unroll]
            for nth in 0..2u32 {
                let mut values = self.running_max.clone();
                values.zip(total, |running_max, total| out.statistic(nth, running_max, total));
                values.for_each(|value, row| out.write_statistic(head.first + row, nth, value));
            }
        }
        total.map(|total, _| share(total));
        let mean = |value: f32, share: f32| select(share == 0.0, 0.0, value * share);
        weighted.accumulator.zip_rows(&total.to_layout(planes.output), mean);
        weighted.accumulator.for_each_vector::<N>(planes.epilogue, |mean, (row, column)| {
            out.means.write_checked((head.first + row, column), Vector::cast_from(mean));
        });
    }
}

#[cube]
impl Weighted {
    pub fn new(#[comptime] plan: Plan, #[comptime] planes: Planes) -> Self {
        let mut earlier = Sequence::new();
        if plan.blocked {
            earlier.push(Accumulator::filled(planes.output, 0.0f32));
        }
        Self { accumulator: Accumulator::filled(planes.output, 0.0f32), earlier, planes }
    }

    pub fn rescale(&mut self, factors: &RowVector<f32>) {
        let factors = factors.to_layout(self.planes.output);
        self.accumulator.zip_rows(&factors, |value, by| value * by);
        if !self.earlier.is_empty() {
            self.earlier[0].zip_rows(&factors, |value, by| value * by);
        }
    }
}
