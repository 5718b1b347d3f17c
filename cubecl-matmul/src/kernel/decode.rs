//! The `dot` tile for quantised weights: a few rows, for which loading and decoding the weights is what costs.
//!
//! Each unit decodes its own columns, so no weight is loaded twice or leaves its registers. Neighbouring units have
//! neighbouring columns, whose blocks lie side by side, and read the same terms of the left operand.

use super::epilogue::Output;
use super::schedule::Work;
use crate::plan::KernelPlan;
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords2d, View};
use cubecl_quant::{Block, Decoded, PART_LEN, QuantizedView};
use cubecl_tile::{ViewStage, read_run};

/// Adds the products of one part of each column's `block`, and the terms that `left` gives for each row.
#[cube]
fn add_part(
    sums: &mut Array<f32>,
    block: impl Fn(usize) -> Block,
    part: u32,
    left: impl Fn(u32) -> Array<f32>,
    #[comptime] rows: u32,
    #[comptime] columns: usize,
) {
    if rows == 1 {
        let left = left(0);
        // A multiply-add waits for the one before, so a lone column has two sums.
        let chains = comptime!(if columns == 1 { 2usize } else { 1 });
        #[unroll]
        for column in 0..columns {
            let Decoded { codes, scale, min } = block(column).decode(part);
            let (mut dots, mut totals) = ([0.0f32; 2], [0.0f32; 2]);
            #[unroll]
            for term in 0..16 {
                let (dot, total) = (&mut dots[term % chains], &mut totals[term % chains]);
                *dot = if term < chains {
                    left[term] * codes[term]
                } else {
                    fma(left[term], codes[term], *dot)
                };
                *total = if term < chains { left[term] } else { *total + left[term] };
            }
            let (mut dot, mut total) = (dots[0], totals[0]);
            #[unroll]
            for chain in 1..chains {
                (dot, total) = (dot + dots[chain], total + totals[chain]);
            }
            let sum = &mut sums[column];
            *sum = scale.map_or(dot + *sum, |scale| fma(dot, scale, *sum));
            *sum = min.map_or(*sum, |min| fma(-total, min, *sum));
        }
        return;
    }
    let (mut lefts, mut weights) = (Sequence::new(), Sequence::new());
    #[unroll]
    for row in 0..rows {
        lefts.push(left(row));
    }
    #[unroll]
    for column in 0..columns {
        weights.push(block(column).weights(part));
    }
    #[unroll]
    for term in 0..16 {
        #[unroll]
        for nth in 0..rows as usize * columns {
            sums[nth] = fma(lefts[nth / columns][term], weights[nth % columns][term], sums[nth]);
        }
    }
}

/// Computes one `work` of the product by a `matrix` of `weights`. No coordinate of `lhs` is tested.
#[cube]
pub(super) fn multiply<F: Numeric, O: Numeric, I: Numeric, L: Size, W: Size>(
    lhs: &View<'_, Vector<I, L>, Coords2d>,
    weights: &QuantizedView,
    matrix: u32,
    out: &mut Output<'_, '_, F, O, W>,
    work: &Work,
    #[comptime] plan: KernelPlan,
) {
    let ([rows, columns, terms], [deep, across]) = comptime!((plan.fragment, plan.tiling.workers));
    let ([_, n, k], format) = (plan.tiling.cube, weights.format());
    let (len, (top, left), (height, depth)) =
        (comptime!(format.block_len() as u32), work.origin, lhs.shape());
    let (rank, lane) =
        if deep == 1 { (0, UNIT_POS) } else { (UNIT_POS / across, UNIT_POS % across) };
    let lhs = ViewStage::<I, L, f32>::new(lhs, (0, 0), plan.lhs.axis());
    // Rows past the edge repeat the last, and are never stored.
    let own_row = |row: u32| if plan.ragged[0] { (top + row).min(height - 1) } else { top + row };

    let mut sums = Array::<f32>::new((rows * columns) as usize);
    let turns = (work.steps * k).min(depth - work.start) / terms;
    let first_term = |turn: u32| (work.start / terms + turn) * terms;
    // A turn has so many runs of terms, each within one block of every column.
    let (runs, columns) = (comptime!(terms.div_ceil(len) as usize), columns as usize);
    let own_column = |nth: usize| left / across * across + nth as u32 * across + lane;
    let block = |turn: u32, nth: usize| {
        let (column, run) = (own_column(nth % columns), (nth / columns) as u32);
        let block = weights.block(matrix, column, first_term(turn) / len + run);
        if plan.fetches_ahead { block.fetch() } else { block }
    };
    let mut ahead = Sequence::new();
    #[unroll]
    for nth in 0..if plan.fetches_ahead { runs * columns } else { 0 } {
        ahead.push(block(rank, nth));
    }
    for turn in (rank..turns).step_by(deep as usize) {
        let (first, mut blocks) = (first_term(turn), Sequence::new());
        #[unroll]
        for nth in 0..runs * columns {
            blocks.push(if plan.fetches_ahead { ahead[nth].clone() } else { block(turn, nth) });
        }
        if turn + deep < turns {
            #[unroll]
            for nth in 0..ahead.len() {
                ahead[nth] = block(turn + deep, nth);
            }
        }
        #[unroll]
        for within in (0..terms).step_by(PART_LEN as usize) {
            let part = (if terms < len { first % len } else { 0 }) / PART_LEN + within / PART_LEN;
            let block = |column: usize| blocks[(within / len) as usize * columns + column].clone();
            let left =
                |row: u32| read_run::<f32, f32>(&lhs, (own_row(row), first + within), 1, PART_LEN);
            add_part(&mut sums, block, part, left, rows, columns);
        }
    }

    // A sum of codes can overflow, or cancel an infinity, where the sum of weights does not. Then that one is taken.
    if rows == 1 {
        let mut is_finite = true;
        #[unroll]
        for column in 0..columns {
            is_finite &= sums[column].is_finite();
        }
        for column in 0..select(is_finite, 0, columns) {
            let mut sum = 0.0f32;
            for turn in (rank..turns).step_by(deep as usize) {
                for first in (first_term(turn)..first_term(turn + 1)).step_by(PART_LEN as usize) {
                    let block = weights.block(matrix, own_column(column), first / len);
                    let right = block.weights(first % len / PART_LEN);
                    let left = read_run::<f32, f32>(&lhs, (top, first), 1, PART_LEN);
                    #[unroll]
                    for term in 0..16 {
                        sum = fma(left[term], right[term], sum);
                    }
                }
            }
            #[unroll]
            for nth in 0..columns {
                sums[nth] = select(nth == column, sum, sums[nth]);
            }
        }
    }

    let columns = columns as u32;
    if deep == 1 {
        // A rolled loop's indices would keep the sums themselves out of registers.
        let copy = sums.clone();
        #[unroll(!plan.epilogue_tile.is_rolled)]
        for nth in 0..rows * columns {
            let pos = (top + nth / columns, left + nth % columns * across + lane);
            out.write(pos, Vector::new(copy[nth as usize]));
        }
        return;
    }
    // Shares meet in shared memory, and are added in order.
    let mut shares = Shared::<[f32]>::new_slice(plan.scratch_len() as usize);
    #[unroll]
    for nth in 0..rows * columns {
        shares[(rank * (rows * n) + nth * across + lane) as usize] = sums[nth as usize];
    }
    sync_cube();
    for place in (UNIT_POS..rows * n).step_by(plan.units() as usize) {
        let mut sum = shares[place as usize];
        for rank in 1..deep {
            sum += shares[(rank * (rows * n) + place) as usize];
        }
        out.write((top + place / n, left + place % n), Vector::new(sum));
    }
}
