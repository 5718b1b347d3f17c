//! Sums again each gradient that is not finite, without the keys or the rows that are hidden from it.
//!
//! The other kernels hide by a weight of 0, which fails if what it multiplies is not finite. That is rare, so a
//! unit here takes a whole line, and most only read theirs.

use super::super::layouts::{Lines, Rows};
use super::super::mask::HIDDEN;
use super::super::not_finite::is_finite;
use super::kernel::Inputs;
use super::share::Share;
use crate::plan::BLOCK_TERMS;
use cubecl_core::prelude::*;

/// How many columns' sums a unit keeps in its registers.
const COLUMNS: u32 = 32;

/// The dot product of a line of each matrix.
#[cube]
fn dot<E: Numeric, N: Size>(
    (a, a_line): (&Lines<'_, E, N>, u32),
    (b, b_line): (&Lines<'_, E, N>, u32),
) -> f32 {
    let mut sum = 0.0;
    for column in (0..a.shape().1).step_by(N::value()) {
        let (a, b) = (a.read((a_line, column)), b.read((b_line, column)));
        #[unroll]
        for lane in 0..N::value() {
            sum = fma(f32::cast_from(a.extract(lane)), f32::cast_from(b.extract(lane)), sum);
        }
    }
    sum
}

/// What multiplies the line of an `other` in this unit's gradient, unless that is hidden.
#[cube]
fn factor<E: Numeric, B: Numeric, N: Size>(
    share: &Share<'_, B>,
    inputs: &Inputs<'_, E, N>,
    other: u32,
    #[comptime] of_values: bool,
) -> Option<f32> {
    let (own, pos) = (share.top + UNIT_POS, share.row_and_key((UNIT_POS, other)));
    let score = dot((&inputs.own.0, own), (&inputs.others.0, other)) * share.mask.factor();
    let (logit, statistics) = (share.mask.logit(score, pos), inputs.statistics(pos.0));
    let mut factor = statistics.probability(logit);
    if !of_values {
        let slope = dot((&inputs.own.1, own), (&inputs.others.1, other)) - statistics.dot;
        factor *= slope * share.derivative(score, pos) * share.mask.scale();
    }
    (logit != HIDDEN).then_some(factor)
}

#[cube]
pub(super) fn repair<E: Numeric, B: Numeric, N: Size>(
    share: &Share<'_, B>,
    inputs: &Inputs<'_, E, N>,
    tensor: &mut Rows<E, N>,
    #[comptime] of_values: bool,
) {
    let len = comptime!(if of_values { share.plan.width } else { share.plan.depth });
    let (mut result, own, lanes) =
        (share.result::<E, N, N>(tensor), share.top + UNIT_POS, N::value());
    if own >= result.shape().0
        || (0..len).step_by(lanes).all(|at| is_finite(result.read((own, at))))
    {
        return;
    }
    let terms = if of_values { &inputs.others.1 } else { &inputs.others.0 };
    let ((start, end), vectors) = (share.met(UNIT_POS, 1), len.min(COLUMNS) as usize / lanes);
    for left in (0..len).step_by(COLUMNS as usize) {
        let mut sums = Array::<Vector<f32, N>>::new(vectors);
        for first in (start..end).step_by(BLOCK_TERMS as usize) {
            let mut block = Array::<Vector<f32, N>>::new(vectors);
            for other in first..end.min(first + BLOCK_TERMS) {
                let Some(factor) = factor(share, inputs, other, of_values) else { continue };
                for nth in 0..vectors {
                    let term =
                        terms.read((other, (left + (nth * lanes) as u32).min(len - lanes as u32)));
                    block[nth] += Vector::cast_from(term) * factor;
                }
            }
            for nth in 0..vectors {
                sums[nth] += block[nth];
            }
        }
        for nth in 0..vectors {
            let column = left + (nth * lanes) as u32;
            if column < len {
                result.write((own, column), Vector::cast_from(sums[nth]));
            }
        }
    }
}
