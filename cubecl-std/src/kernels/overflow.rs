//! Sums that survive an overflow on the way to a finite result.
//!
//! Beside the plain sum runs a *scaled* one, of the terms times 2⁻⁶⁴. That cannot overflow, but loses
//! the smallest terms, so it counts only where the plain sum is not finite.

use super::fold::{Fold, fold_tile};
use cubecl_core::Elem;
use cubecl_core::prelude::*;

const RANGE: f32 = (1u128 << 64) as f32;
pub(crate) const SCALE: f32 = 1.0 / RANGE;

/// Whether finite numbers of `input` can add up to more than the `accumulator` holds.
pub(crate) fn may_overflow(input: Elem, accumulator: Elem) -> bool {
    matches!((input, accumulator), (Elem::F32 | Elem::BF16, Elem::F32) | (Elem::F64, Elem::F64))
}

/// The scaled sum of the first `items` of `tile`, for each of its `L` lines.
#[cube]
pub(crate) fn scaled_sum<A: Numeric, L: Size, N: Size>(
    tile: &[Vector<A, N>],
    #[comptime] items: usize,
) -> Vector<A, L> {
    let mut lanes = Array::<Vector<A, N>>::new(1);
    #[unroll]
    for item in 0..items {
        lanes[0] = fma(tile[item], Vector::new(A::cast_from(SCALE)), lanes[0]);
    }
    fold_tile::<A, L, N>(&lanes, 1, Fold::Sum)
}

#[cube]
fn is_finite<A: Numeric>(value: A) -> bool {
    value.abs() <= A::max_value()
}

/// `plain` if that is finite, and otherwise what `scaled` stands for. Rounding cannot take a `mean`
/// of finite numbers out of range.
#[cube]
pub(crate) fn recovered<A: Numeric>(plain: A, scaled: A, mean: bool) -> A {
    let mut restored = scaled * A::cast_from(RANGE);
    if mean && is_finite(scaled) {
        restored = restored.max(A::min_value()).min(A::max_value());
    }
    select(is_finite(plain), plain, restored)
}
