//! Attention in units' own registers, for any type and device, and for few queries.

use super::blocks::Earlier;
use super::kernel::Head;
use super::mask::{FLOOR, HIDDEN, Mask, weight};
use super::output::{Output, Results};
use super::plan::Teams;
use crate::plan::BLOCK_TERMS;
use cubecl_core::prelude::*;
use cubecl_tile::worker_and_lane;

/// A unit's part of one row's work. A team's units take turns at the vectors of each line.
#[derive(CubeType)]
struct Row<N: Size> {
    /// Already scaled.
    query: Array<Vector<f32, N>>,
    accumulator: Array<Vector<f32, N>>,
    /// The scores of this step's keys, and then their weights.
    scores: Array<f32>,
    is_seen: Array<bool>,
    running_max: f32,
    total: f32,
    row: u32,
    earlier: Earlier,
}

/// Where in a line the `index`th vector of the unit at `lane` is.
#[cube]
fn column<N: Size>(index: usize, lane: u32, #[comptime] teams: Teams) -> u32 {
    (index as u32 * teams.size + lane) * N::value() as u32
}

#[cube]
impl<N: Size> Row<N> {
    fn new<E: Numeric, B: Numeric>(
        head: &Head<'_, E, B, N>,
        row: u32,
        lane: u32,
        #[comptime] teams: Teams,
    ) -> Self {
        let [terms, columns] = comptime!(
            [head.plan.depth, head.plan.width]
                .map(|len| len.div_ceil(teams.size * head.plan.vector) as usize)
        );
        let (mut query, mut accumulator) = (Array::new(terms), Array::new(columns));
        #[unroll]
        for index in 0..terms {
            let part = head.queries.read_checked((row, column::<N>(index, lane, teams)));
            query[index] = Vector::<f32, N>::cast_from(part) * Vector::new(head.mask.factor());
        }
        #[unroll]
        for index in 0..columns {
            accumulator[index] = Vector::new(0.0);
        }
        let (scores, is_seen) = (Array::new(teams.keys as usize), Array::new(teams.keys as usize));
        let earlier = Earlier::new(columns * N::value());
        Self { query, accumulator, scores, is_seen, running_max: FLOOR, total: 0.0, row, earlier }
    }

    /// Adds a block's accumulator to the earlier ones. After the `last` it holds them all, and else zeros.
    fn end_block(&mut self, #[comptime] last: bool) {
        let total =
            self.earlier.add(self.accumulator.as_scalars_mut(), self.total, self.running_max);
        self.total = if last { total } else { 0.0 };
        if !last {
            #[unroll]
            for index in 0..self.accumulator.len() {
                self.accumulator[index] = Vector::new(0.0);
            }
        }
    }

    /// Makes `running_max` the score whose weight is 1.
    fn rescale(&mut self, running_max: f32) {
        let rescale = weight(self.running_max, running_max);
        (self.running_max, self.total) = (running_max, self.total * rescale);
        #[unroll]
        for index in 0..self.accumulator.len() {
            self.accumulator[index] *= Vector::new(rescale);
        }
    }

    /// Adds up the team's parts of the scores of the keys from `first`, and makes them weights.
    fn weigh<B: Numeric>(
        &mut self,
        mask: &Mask<'_, B>,
        first: u32,
        #[comptime] masked: bool,
        #[comptime] teams: Teams,
    ) {
        let mut running_max = self.running_max;
        #[unroll]
        for key in 0..teams.keys {
            let score = &mut self.scores[key as usize];
            #[unroll]
            for bit in 0..teams.size.ilog2() {
                *score += plane_shuffle_xor(*score, 1 << bit);
            }
            if masked {
                *score = mask.logit(*score, (self.row, first + key));
            }
            running_max = running_max.max(*score);
        }
        // That is rare after the first few keys.
        if running_max > self.running_max {
            self.rescale(running_max);
        }
        #[unroll]
        for key in 0..teams.keys as usize {
            self.is_seen[key] = !masked || self.scores[key] != HIDDEN;
            self.scores[key] = weight(self.scores[key], running_max);
            self.total += self.scores[key];
        }
    }
}

#[cube]
pub(super) fn attend<E: Numeric, B: Numeric, O: Numeric, N: Size>(
    head: &Head<'_, E, B, N>,
    results: &mut Results<'_, O, N>,
    #[comptime] teams: Teams,
) {
    let ((team, lane), stride) = (worker_and_lane(teams.size), comptime!(head.plan.step()));
    let (top, first) = match teams.split {
        true => (head.first, head.start + team * teams.keys),
        false => (head.first + team * teams.rows, head.start),
    };
    let (out, mut rows) = (&mut results.of(head), Sequence::new());
    #[unroll]
    for row in 0..teams.rows {
        rows.push(Row::new(head, top + row, lane, teams));
    }
    // Every team takes as many steps, since a plane's units shuffle together.
    let steps = (head.end - head.start).div_ceil(stride);
    // Masks cost enough that the keys which every row sees get a loop without.
    let (mut skipped, mut unmasked) = (0, 0);
    if head.mask.is_plain() && head.mask.varies() && !teams.split {
        let (start, end) = head.mask.seen_by_all(head.first, comptime!(head.plan.rows()));
        skipped = start.saturating_sub(head.start).div_ceil(stride);
        unmasked = (end.min(head.end).saturating_sub(head.start) / stride).saturating_sub(skipped);
        for nth in 0..unmasked {
            take_step(head, &mut rows, (nth, first + (skipped + nth) * stride), false, teams);
        }
    }
    for nth in unmasked..steps {
        let step = select(nth - unmasked < skipped, nth - unmasked, nth);
        take_step(head, &mut rows, (nth, first + step * stride), true, teams);
    }
    if head.plan.blocked {
        #[unroll]
        for row in 0..rows.len() {
            rows[row].end_block(true);
        }
    }
    if teams.split {
        return merge(head, &mut rows, out, teams);
    }
    #[unroll]
    for nth in 0..rows.len() {
        let row = &rows[nth];
        #[unroll]
        for index in 0..row.accumulator.len() {
            let pos = (row.row, column::<N>(index, lane, teams));
            out.store(pos, row.accumulator[index], (row.running_max, row.total));
        }
    }
}

/// Takes in the keys from `first`, as its `nth` step. Unless they are `masked`, every row sees them all.
#[cube]
fn take_step<E: Numeric, B: Numeric, N: Size>(
    head: &Head<'_, E, B, N>,
    rows: &mut Sequence<Row<N>>,
    (nth, first): (u32, u32),
    #[comptime] masked: bool,
    #[comptime] teams: Teams,
) {
    let (_, lane) = worker_and_lane(teams.size);
    score(head, rows, first, lane, teams);
    #[unroll]
    for row in 0..rows.len() {
        rows[row].weigh(&head.mask, first, masked, teams);
    }
    accumulate(head, rows, first, lane, teams);
    if head.plan.blocked && (nth + 1).is_multiple_of(BLOCK_TERMS / teams.keys) {
        #[unroll]
        for row in 0..rows.len() {
            rows[row].end_block(false);
        }
    }
}

/// Multiplies this unit's parts of the queries and of the keys from `first`.
#[cube]
fn score<E: Numeric, B: Numeric, N: Size>(
    head: &Head<'_, E, B, N>,
    rows: &mut Sequence<Row<N>>,
    first: u32,
    lane: u32,
    #[comptime] teams: Teams,
) {
    #[unroll]
    for key in 0..teams.keys {
        #[unroll]
        for index in 0..rows[0].query.len() {
            let part = head.keys.read_checked((first + key, column::<N>(index, lane, teams)));
            let part = Vector::<f32, N>::cast_from(part);
            #[unroll]
            for row in 0..rows.len() {
                let query = rows[row].query[index];
                let mut score = if index == 0 { 0.0 } else { rows[row].scores[key as usize] };
                #[unroll]
                for at in 0..N::value() {
                    score = fma(query.extract(at), part.extract(at), score);
                }
                rows[row].scores[key as usize] = score;
            }
        }
    }
}

/// Adds the weighted values from `first` to the accumulators.
#[cube]
fn accumulate<E: Numeric, B: Numeric, N: Size>(
    head: &Head<'_, E, B, N>,
    rows: &mut Sequence<Row<N>>,
    first: u32,
    lane: u32,
    #[comptime] teams: Teams,
) {
    #[unroll]
    for key in 0..teams.keys {
        #[unroll]
        for index in 0..rows[0].accumulator.len() {
            let part = head.values.read_checked((first + key, column::<N>(index, lane, teams)));
            #[unroll]
            for row in 0..rows.len() {
                let weight = Vector::new(rows[row].scores[key as usize]);
                // A weight of 0 would not hide an infinity. Past the last key, values load as zeros.
                let is_seen = !head.mask.varies() || rows[row].is_seen[key as usize];
                let sum = &mut rows[row].accumulator[index];
                *sum = select(is_seen, fma(weight, Vector::cast_from(part), *sum), *sum);
            }
        }
    }
}

/// Stores the rows whose keys the teams have divided. Their accumulators are added in order.
#[cube]
fn merge<E: Numeric, B: Numeric, O: Numeric, N: Size>(
    head: &Head<'_, E, B, N>,
    rows: &mut Sequence<Row<N>>,
    out: &mut Output<'_, O, N>,
    #[comptime] teams: Teams,
) {
    let ((team, lane), vector) = (worker_and_lane(teams.size), head.plan.vector);
    let (team, count, line) = (team as usize, teams.count as usize, head.plan.width / vector);
    let mut accumulator = Shared::<[Vector<f32, N>]>::new_slice(count * line as usize);
    let mut maxes = Shared::<[f32]>::new_slice(count);
    let mut totals = Shared::<[f32]>::new_slice(count);
    #[unroll]
    for nth in 0..rows.len() {
        let row = &mut rows[nth];
        if lane == 0 {
            maxes[team] = row.running_max;
        }
        // Every unit is then done with the row before, too.
        sync_cube();
        row.rescale(maxes.iter().copied().fold(FLOOR, |running_max, other| running_max.max(other)));
        if lane == 0 {
            totals[team] = row.total;
        }
        #[unroll]
        for index in 0..row.accumulator.len() {
            let at = column::<N>(index, lane, teams) / vector;
            if at < line {
                accumulator[team * line as usize + at as usize] = row.accumulator[index];
            }
        }
        sync_cube();
        for at in (UNIT_POS..line).step_by(comptime!(head.plan.units() as usize)) {
            let (mut sum, mut total) = (Vector::new(0.0), 0.0);
            for team in 0..count {
                sum += accumulator[team * line as usize + at as usize];
                total += totals[team];
            }
            out.store((row.row, at * vector), sum, (row.running_max, total));
        }
    }
}
