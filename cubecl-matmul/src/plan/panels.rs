//! The sizes of a `panel` tile's parts, and how much of the result each cube takes.

use super::KernelPlan;
use crate::Tile;
use crate::problem::Problem;
use cubecl_core::Capabilities;

/// A tile of up to so many rows packs nothing, since it uses each element too few times.
pub(crate) const STREAMED_ROWS: u32 = 8;

/// Terms in one turn of the microkernel's loop.
const UNROLLED: u32 = 4;

/// The columns of the right operand that are packed at once. Fewer would take too little of each row for
/// the processor to prefetch, and more would push the left operand out of the cache.
const PACKED_COLUMNS: u32 = 128;

/// Elements of padding, without which lines that are a power of two apart would share a set of the cache.
const PADDING: u32 = 16;

#[derive(Clone, Copy)]
pub struct Panels {
    /// Units in the plane.
    pub lanes: u32,
    /// The rows and columns that the microkernel takes, and its terms at a time.
    pub height: u32,
    pub width: u32,
    pub unrolled: u32,
    /// The tile's rows, as whole microkernels.
    pub rows: u32,
    columns: u32,
    /// Elements from one packed row of the left operand to the next, and from one panel of the right.
    pub pitch: u32,
    pub panel_len: u32,
    /// Panels that are packed at once.
    pub group: u32,
}

/// The microkernel's `[m, n, k]` in a tile of so many `rows`. Besides two registers of sums for each row,
/// it needs two of the right operand and one of the left.
pub(super) fn microkernel(rows: u32, lanes: u32, device: &Capabilities) -> [u32; 3] {
    let most = (device.registers_with_planes.saturating_sub(3) / 2).clamp(1, 12);
    [if rows <= STREAMED_ROWS { rows } else { most }, 2 * lanes, UNROLLED]
}

impl KernelPlan {
    pub fn panels(&self) -> Panels {
        let ([m, columns, k], [height, width, unrolled]) = (self.tiling.cube, self.fragment);
        Panels {
            lanes: self.team,
            height,
            width,
            unrolled,
            rows: m.next_multiple_of(height),
            columns,
            pitch: k.max(self.team) + PADDING,
            panel_len: k * width + PADDING,
            group: (columns.min(PACKED_COLUMNS) / width).max(1),
        }
    }
}

impl Panels {
    /// Elements in the sums, the packed left operand and the packed right one.
    pub fn lens(self) -> [u32; 3] {
        let packed = u32::from(self.rows > STREAMED_ROWS);
        [
            self.rows * self.columns,
            packed * self.rows * self.pitch,
            packed * self.group * self.panel_len,
        ]
    }
}

/// Fitted to a Zen processor: the price in multiply-adds of packing an element, or of streaming one, and how
/// many times that it is where elements are not side by side.
const LOAD: f64 = 12.0;
const STRIDED: f64 = 3.0;
/// Fitted likewise: the elements of a line that are read before prefetching has caught up.
const PREFETCH: f64 = 128.0;
/// A guess: the most sums that are still in the nearer caches when they are stored.
const CACHED_SUMS: f64 = 65_536.0;
/// A guess: how much of a tile's time is lost at the end, to a thread that is slower than the rest.
const STRAGGLING: f64 = 0.05;

/// The rows and columns for each cube that soonest finish `problem` on SIMD planes, and the time for that, in
/// multiply-adds. Only a `panel` tile has a choice. The order of each sum is the same for all.
pub(super) fn best_extent(
    plan: &KernelPlan,
    problem: &Problem<'_>,
    device: &Capabilities,
) -> ([u32; 2], f64) {
    let (tiling, threads) = (plan.tiling, device.multiprocessors.unwrap_or(1));
    let choices = |axis: usize| {
        let (len, most, grain) =
            (problem.size[axis].max(1), tiling.cube[axis], plan.fragment[axis]);
        // Where an edge is not tested, a tile must not cross it.
        let is_free = tiling.tile == Tile::Panel && (plan.ragged[axis] || axis == 1);
        let fewest = len.div_ceil(most);
        let counts = fewest..=fewest + if is_free { threads.min(32) } else { 0 };
        counts.map(move |count| len.div_ceil(count).next_multiple_of(grain).min(most))
    };
    let time = |[rows, columns]: [u32; 2]| {
        let counts = [
            problem.size[0].div_ceil(rows),
            problem.size[1].div_ceil(columns),
            problem.batches,
            tiling.splits,
        ];
        let rounds =
            (counts.into_iter().map(f64::from).product::<f64>() / f64::from(threads)).ceil();
        let (rows, columns) =
            (f64::from(rows.next_multiple_of(plan.fragment[0])), f64::from(columns));
        let waste = match (plan.rhs.col_major, tiling.tile) {
            _ if plan.rhs.format.is_some() => 0.5,
            // Rows after the first find the columns in the cache.
            (true, Tile::Dot) => 1.0 / f64::from(problem.size[0].clamp(1, 4)),
            (true, _) => STRIDED,
            (false, _) if tiling.cube[0] > STREAMED_ROWS => 2.0,
            (false, _) => 1.0 + PREFETCH / columns,
        };
        // Outside a microkernel, each multiply-add waits for a load.
        let pace = if tiling.cube[0] > STREAMED_ROWS { 1.0 } else { 2.0 };
        let term = pace * rows * columns + LOAD * (rows + waste * columns);
        let storing = rows * columns * LOAD * if rows * columns > CACHED_SUMS { 2.0 } else { 1.0 };
        (rounds + STRAGGLING)
            * (term * f64::from(problem.size[2].div_ceil(tiling.splits)) + storing)
    };
    let extents = choices(0).flat_map(|rows| choices(1).map(move |columns| [rows, columns]));
    let best = extents.map(|extent| (extent, time(extent))).min_by(|a, b| a.1.total_cmp(&b.1));
    best.expect("each axis has a choice")
}
