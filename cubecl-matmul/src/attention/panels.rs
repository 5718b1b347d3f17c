//! Attention of many rows on a processor, whose plane is one SIMD register.
//!
//! A cube is one plane, and each unit has its own rows, so a softmax needs no shuffle. A *panel* is a register or
//! two of rows, for each column or key. Each step's keys and values are packed once for all of the cube's panels.

use super::kernel::Head;
use super::layouts::Lines;
use super::mask::{FLOOR, HIDDEN, weight};
use super::output::Results;
use super::plan::Panels;
use cubecl_core::prelude::*;
use cubecl_core::view::Coords2d;

/// The weight of a hidden key. It adds nothing, and unlike one that has underflowed it has a sign.
const NO_WEIGHT: f32 = -0.0;

/// A step's lines of a matrix, as `f32`.
#[derive(CubeType)]
pub(super) struct Packed {
    elements: Shared<[f32]>,
    #[cube(comptime)]
    len: u32,
    #[cube(comptime)]
    panels: Panels,
}

#[cube]
impl Packed {
    /// For lines of `len` elements.
    pub(super) fn new(#[comptime] len: u32, #[comptime] panels: Panels) -> Self {
        let size = comptime!((panels.step * panels.pitch(len)) as usize);
        let mut elements = Shared::<[f32]>::new_slice(size);
        // The microkernel reads past the last line and column, where a stale denormal would slow it.
        for at in (0..size).step_by(panels.lanes as usize) {
            elements[at + UNIT_POS as usize] = 0.0;
        }
        Self { elements, len, panels }
    }

    /// Takes so many `lines` from the `first`, and says whether they are finite.
    pub(super) fn fill<E: Numeric, N: Size>(
        &mut self,
        from: &Lines<'_, E, N>,
        first: u32,
        lines: u32,
    ) -> bool {
        let (lanes, pitch) = comptime!((self.panels.lanes, self.panels.pitch(self.len)));
        let mut greatest = 0u32;
        sync_plane();
        for line in 0..lines {
            let mut copy = |column: u32, element: Vector<E, N>| {
                let element = f32::cast_from(element.extract(0));
                greatest = greatest.max(element.to_bits() << 1);
                self.elements[(line * pitch + column) as usize] = element;
            };
            for run in 0..self.len / lanes {
                copy(run * lanes + UNIT_POS, from.read((first + line, run * lanes + UNIT_POS)));
            }
            if !self.len.is_multiple_of(lanes) {
                let column = self.len / lanes * lanes + UNIT_POS;
                copy(column, from.read_checked((first + line, column)));
            }
        }
        sync_plane();
        plane_max(greatest) < comptime!(f32::INFINITY.to_bits() << 1)
    }

    /// The microkernel, for a few of the result's lines from `top`. Each is the sum of so many `terms` of a `panel`,
    /// by this one's line or, if `transposed`, its column.
    fn multiply(
        &self,
        top: u32,
        (panel, terms): (&[f32], u32),
        #[comptime] transposed: bool,
    ) -> Array<f32> {
        let Panels { lanes, across, height, .. } = comptime!(self.panels);
        let pitch = comptime!(self.panels.pitch(self.len));
        let (down, along) = comptime!(if transposed { (1, pitch) } else { (pitch, 1) });
        let mut sums = Array::<f32>::new((height * across) as usize);
        for term in 0..terms {
            let factors = &self.elements[(top * down + term * along) as usize..];
            #[unroll]
            for nth in 0..height * across {
                let a = factors[(nth / across * down) as usize];
                let b = panel[((term * across + nth % across) * lanes + UNIT_POS) as usize];
                sums[nth as usize] = fma(a, b, sums[nth as usize]);
            }
        }
        sums
    }

    /// Fills a panel of `scores` with the products of so many `lines` and a panel of `columns`.
    pub(super) fn score(&self, lines: u32, columns: &[f32], scores: &mut [f32]) {
        let Panels { lanes, across, height, .. } = comptime!(self.panels);
        for block in 0..lines.div_ceil(height) {
            let sums = self.multiply(block * height, (columns, self.len), false);
            #[unroll]
            for nth in 0..height * across {
                scores[((block * height * across + nth) * lanes + UNIT_POS) as usize] =
                    sums[nth as usize];
            }
        }
    }

    /// Multiplies each register across a panel of `sums` by one of the `factors`, and adds so many `lines` by their
    /// `weights`. Each step has its own partial sums, so that millions of lines do not drift.
    pub(super) fn accumulate(
        &self,
        lines: u32,
        weights: &[f32],
        factors: &[f32],
        sums: &mut [f32],
    ) {
        let Panels { lanes, across, height, .. } = comptime!(self.panels);
        for block in 0..comptime!(self.len.div_ceil(height)) {
            let parts = self.multiply(block * height, (weights, lines), true);
            #[unroll]
            for nth in 0..height * across {
                let sum = &mut sums[((block * height * across + nth) * lanes + UNIT_POS) as usize];
                *sum = fma(*sum, factors[(nth % across) as usize], parts[nth as usize]);
            }
        }
    }

    /// The same, bit for bit, but that a line with [`NO_WEIGHT`] need not be finite.
    fn accumulate_seen(&self, lines: u32, weights: &[f32], factors: &[f32], sums: &mut [f32]) {
        let Panels { lanes, across, .. } = comptime!(self.panels);
        let pitch = comptime!(self.panels.pitch(self.len));
        for nth in 0..self.len * across {
            let mut part = 0.0f32;
            for line in 0..lines {
                let weight = weights[((line * across + nth % across) * lanes + UNIT_POS) as usize];
                let next = fma(self.elements[(line * pitch + nth / across) as usize], weight, part);
                part = select(weight.to_bits() == comptime!(NO_WEIGHT.to_bits()), part, next);
            }
            let sum = &mut sums[(nth * lanes + UNIT_POS) as usize];
            *sum = fma(*sum, factors[(nth % across) as usize], part);
        }
    }
}

/// Some columns for each of a cube's panels.
#[derive(CubeType)]
pub(super) struct Columns {
    elements: Shared<[f32]>,
    #[cube(comptime)]
    len: u32,
    #[cube(comptime)]
    panels: Panels,
}

#[cube]
impl Columns {
    /// So many columns of what `f` gives for each of the cube's rows and each of those.
    pub(super) fn new(
        #[comptime] len: u32,
        #[comptime] panels: Panels,
        f: impl Fn(Coords2d) -> f32,
    ) -> Self {
        let len = comptime!(len.next_multiple_of(panels.height));
        let elements = Shared::<[f32]>::new_slice(comptime!((panels.rows() * len) as usize));
        let mut all = Self { elements, len, panels };
        for register in 0..panels.count * panels.across {
            for column in 0..len {
                all.set(register, column, f((register * panels.lanes + UNIT_POS, column)));
            }
        }
        all
    }

    /// Where this unit's element of a `column` is, in one `register` of the cube's rows.
    fn index(&self, register: u32, column: u32) -> usize {
        let Panels { lanes, across, .. } = comptime!(self.panels);
        (((register / across * self.len + column) * across + register % across) * lanes + UNIT_POS)
            as usize
    }

    pub(super) fn get(&self, register: u32, column: u32) -> f32 {
        self.elements[self.index(register, column)]
    }

    fn set(&mut self, register: u32, column: u32, value: f32) {
        let index = self.index(register, column);
        self.elements[index] = value;
    }

    pub(super) fn panel(&mut self, nth: u32) -> &mut [f32] {
        &mut self.elements[(nth * comptime!(self.len * self.panels.width())) as usize..]
    }
}

/// One register's step of the online softmax, over so many `keys` from the `first`. It returns the factor that
/// rescales the accumulator. `statistics` has the running max and the total weight.
#[cube]
fn weigh<E: Numeric, B: Numeric, N: Size>(
    head: &Head<'_, E, B, N>,
    scores: &mut [f32],
    statistics: &mut Columns,
    register: u32,
    (first, keys): (u32, u32),
) -> f32 {
    let Panels { lanes, across, .. } = comptime!(statistics.panels);
    let (top, before) = (head.first + register * lanes, statistics.get(register, 0));
    let index = |key: u32| ((key * across + register % across) * lanes + UNIT_POS) as usize;
    if head.mask.hides_any((top, first), (lanes, keys)) {
        for key in 0..keys {
            scores[index(key)] = head.mask.logit(scores[index(key)], (top + UNIT_POS, first + key));
        }
    }
    let (mut running_max, mut total) = (before, 0.0f32);
    for key in 0..keys {
        running_max = select(scores[index(key)] > running_max, scores[index(key)], running_max);
    }
    for key in 0..keys {
        let logit = scores[index(key)];
        scores[index(key)] = select(logit == HIDDEN, NO_WEIGHT, weight(logit, running_max));
        total += scores[index(key)];
    }
    let factor = weight(before, running_max);
    statistics.set(register, 0, running_max);
    statistics.set(register, 1, fma(statistics.get(register, 1), factor, total));
    factor
}

#[cube]
pub(super) fn attend<E: Numeric, B: Numeric, O: Numeric, N: Size>(
    head: &Head<'_, E, B, N>,
    results: &mut Results<'_, O, N>,
    #[comptime] panels: Panels,
) {
    let (plan, width) = comptime!((head.plan, panels.width()));
    let mut queries = Columns::new(plan.depth, panels, |(row, column)| {
        let query = head.queries.read_checked((head.first + row, column));
        f32::cast_from(query.extract(0)) * head.mask.factor()
    });
    let mut sums = Columns::new(plan.width, panels, |_| 0.0);
    let mut statistics = Columns::new(2, panels, |(_, nth)| select(nth == 0, FLOOR, 0.0));
    let (mut keys, mut values) = (Packed::new(plan.depth, panels), Packed::new(plan.width, panels));
    let mut scores = Shared::<[f32]>::new_slice((panels.step * width) as usize);
    for first in (head.start..head.end).step_by(panels.step as usize) {
        let count = (head.end - first).min(panels.step);
        keys.fill(&head.keys, first, count);
        let are_finite = values.fill(&head.values, first, count);
        for panel in 0..panels.count {
            let (start, end) = head.mask.seen_by_any(head.first + panel * width, width);
            if first.max(start) >= end.min(first + count) {
                continue;
            }
            let (count, mut factors) = (count.min(end - first), Array::new(panels.across as usize));
            keys.score(count, queries.panel(panel), &mut scores);
            for nth in 0..panels.across {
                let register = panel * panels.across + nth;
                factors[nth as usize] =
                    weigh(head, &mut scores, &mut statistics, register, (first, count));
            }
            if are_finite || !head.mask.varies() {
                values.accumulate(count, &scores, &factors, sums.panel(panel));
            } else {
                values.accumulate_seen(count, &scores, &factors, sums.panel(panel));
            }
        }
    }

    let mut out = results.of(head);
    for register in 0..panels.count * panels.across {
        let row = head.first + register * panels.lanes + UNIT_POS;
        let statistics = (statistics.get(register, 0), statistics.get(register, 1));
        for column in 0..plan.width {
            out.store((row, column), Vector::new(sums.get(register, column)), statistics);
        }
    }
}
