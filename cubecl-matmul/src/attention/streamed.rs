//! Attention of fewer rows than a processor's SIMD register has lanes, as in decoding.
//!
//! A cube is one plane, which reads each key and value in order, where it is. Its units take turns at a line's
//! columns for the products, and at the keys for the softmax.

use super::kernel::Head;
use super::layouts::Lines;
use super::mask::{FLOOR, HIDDEN, weight};
use super::output::Results;
use super::plan::Streamed;
use cubecl_core::prelude::*;

/// The most registers of sums at a time.
const HELD: u32 = 8;

/// So many elements for each row.
#[cube]
fn by_rows(#[comptime] lanes: u32, #[comptime] len: u32) -> Shared<[f32]> {
    Shared::<[f32]>::new_slice((lanes * len) as usize)
}

/// This unit's element in one `run` of a `line` that has `len` of them.
#[cube]
fn element<E: Numeric, N: Size>(
    lines: &Lines<'_, E, N>,
    line: u32,
    #[comptime] run: u32,
    #[comptime] (len, lanes): (u32, u32),
) -> f32 {
    let pos = (line, run * lanes + UNIT_POS);
    let element = if (run + 1) * lanes <= len { lines.read(pos) } else { lines.read_checked(pos) };
    f32::cast_from(element.extract(0))
}

/// A row's logits for so many `keys` from the `first`, one in each unit.
#[cube]
fn logits<E: Numeric, B: Numeric, N: Size>(
    head: &Head<'_, E, B, N>,
    (row, query): (u32, &[f32]),
    (first, keys): (u32, u32),
    #[comptime] lanes: u32,
) -> f32 {
    let (depth, mut scores) = (comptime!(head.plan.depth), 0.0f32);
    for key in 0..keys {
        // One sum would wait for each multiply-add in turn.
        let mut sums = [0.0f32; 2];
        #[unroll]
        for run in 0..comptime!(depth.div_ceil(lanes)) {
            let term = element(&head.keys, first + key, run, comptime!((depth, lanes)));
            let sum = &mut sums[run as usize % 2];
            *sum = fma(query[(run * lanes + UNIT_POS) as usize], term, *sum);
        }
        scores = select(key == UNIT_POS, plane_sum(sums[0] + sums[1]), scores);
    }
    if UNIT_POS < keys { head.mask.logit(scores, (row, first + UNIT_POS)) } else { HIDDEN }
}

#[cube]
pub(super) fn attend<E: Numeric, B: Numeric, O: Numeric, N: Size>(
    head: &Head<'_, E, B, N>,
    results: &mut Results<'_, O, N>,
    #[comptime] Streamed { lanes, step }: Streamed,
) {
    let [depth, width] =
        comptime!([head.plan.depth, head.plan.width].map(|len| len.next_multiple_of(lanes)));
    let (mut queries, mut sums, mut weights) =
        (by_rows(lanes, depth), by_rows(lanes, width), by_rows(lanes, step));
    // Each row's running max, this unit's share of its total weight, and what the last step multiplied that by.
    let (mut maxes, mut totals, mut factors) =
        (by_rows(lanes, lanes), by_rows(lanes, lanes), by_rows(lanes, lanes));
    let at = |row: u32, len: u32, run: u32| (row * len + run * lanes + UNIT_POS) as usize;
    for row in 0..lanes {
        for run in 0..depth / lanes {
            let query = head.queries.read_checked((row, run * lanes + UNIT_POS));
            queries[at(row, depth, run)] = f32::cast_from(query.extract(0)) * head.mask.factor();
        }
        for run in 0..width / lanes {
            sums[at(row, width, run)] = 0.0;
        }
        (maxes[at(row, lanes, 0)], totals[at(row, lanes, 0)]) = (FLOOR, 0.0);
    }

    for first in (head.start..head.end).step_by(step as usize) {
        let keys = (head.end - first).min(step);
        for row in 0..head.mask.rows() {
            let (query, own) = ((row, &queries[(row * depth) as usize..]), at(row, lanes, 0));
            let (mut greatest, mut total) = (maxes[own], 0.0f32);
            for run in 0..keys.div_ceil(lanes) {
                let logit = logits(
                    head,
                    query,
                    (first + run * lanes, lanes.min(keys - run * lanes)),
                    lanes,
                );
                (weights[at(row, step, run)], greatest) = (logit, greatest.max(logit));
            }
            let running_max = plane_max(greatest);
            for run in 0..keys.div_ceil(lanes) {
                let logit = weights[at(row, step, run)];
                let weight = weight(logit, running_max);
                // A weight of 0 would not hide an infinity.
                weights[at(row, step, run)] = select(logit == HIDDEN, -1.0, weight);
                total += weight;
            }
            factors[own] = weight(maxes[own], running_max);
            (maxes[own], totals[own]) = (running_max, fma(totals[own], factors[own], total));
        }
        sync_plane();
        for row in 0..head.mask.rows() {
            #[unroll]
            for left in (0..width / lanes).step_by(HELD as usize) {
                // Each step has its own partial sums, so that millions of keys do not drift.
                let mut parts =
                    Array::<f32>::new(comptime!(HELD.min(width / lanes - left) as usize));
                for key in 0..keys {
                    let weight = weights[(row * step + key) as usize];
                    if weight != -1.0 {
                        #[unroll]
                        for nth in 0..parts.len() {
                            let line = comptime!((head.plan.width, lanes));
                            let value = element(&head.values, first + key, left + nth as u32, line);
                            parts[nth] = fma(weight, value, parts[nth]);
                        }
                    }
                }
                #[unroll]
                for nth in 0..parts.len() {
                    let sum = &mut sums[at(row, width, left + nth as u32)];
                    *sum = fma(*sum, factors[at(row, lanes, 0)], parts[nth]);
                }
            }
        }
        sync_plane();
    }

    let mut out = results.of(head);
    for row in 0..out.means.shape().0 {
        let statistics = (maxes[at(row, lanes, 0)], plane_sum(totals[at(row, lanes, 0)]));
        for run in 0..width / lanes {
            let sum = Vector::new(sums[at(row, width, run)]);
            out.store((row, run * lanes + UNIT_POS), sum, statistics);
        }
    }
}
