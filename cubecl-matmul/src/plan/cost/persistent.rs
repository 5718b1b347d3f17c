//! The cycles of a plan whose cubes are persistent.
//!
//! The constants are fitted to the times of 533 tilings of 59 products on an H100, so that the least estimate
//! is near the least time. They rank plans, and need not be the hardware's own.

use super::{MEMORY_BYTES, tiles};
use crate::plan::{MatmulPlan, Rounds};
use crate::problem::Problem;

/// Published: the bytes of each operand's elements that tensor cores pair in a cycle.
const PRODUCT_BYTES: f64 = 4096.0;
/// What a launch takes, and what clusters add to that.
const START: f64 = 1400.0;
const CLUSTER: f64 = 2500.0;
/// The least that a step takes, and the wait for a load, which the other stages divide.
const STEP: f64 = 60.0;
const LATENCY: f64 = 1950.0;
/// Bytes that a multiprocessor takes in a cycle, and its share of those that the cache gives.
const LOAD_BYTES: f64 = 80.0;
const CACHE_BYTES: f64 = 47.0;
/// Operands and results of up to so many bytes may stay in the cache.
const CACHED: f64 = 36e6;
/// What TMA takes over each line of a tile that is past an edge.
const EMPTY_LINE: f64 = 18.0;
/// What a step adds where the left operand passes through registers.
const HOLDING: f64 = 220.0;
/// A guess: what it adds for each column, where those have different scales.
const COLUMN_SCALE: f64 = 4.0;
/// At its limit of power a chip slows down, so it gains little by leaving no multiprocessor idle.
const POWER: f64 = 0.9;
/// Between tiles: whatever their size, for each 128 bytes that TMA stores, for each of a unit's own stores, and
/// for each of its activations.
const TILE: f64 = 100.0;
const LINE: f64 = 0.53;
const STORE: f64 = 9.0;
const ACTIVATION: f64 = 18.0;
/// A store of one element, by way of shared memory, to a row that starts anywhere.
const UNALIGNED_STORE: f64 = 27.0;
/// How much longer TMA takes over slabs of only 16 columns.
const NARROW: f64 = 10.0;
/// A second launch that adds partial sums, and a multiprocessor's bytes of those in a cycle.
const SUMMING: f64 = 2100.0;
const SUMMING_STREAMED: f64 = 2900.0;
const SUM_BYTES: f64 = 4.9;

/// The time of things that mostly overlap, of which the longest counts for most.
fn longest<const N: usize>(times: [f64; N]) -> f64 {
    times.iter().map(|time| time.powi(4)).sum::<f64>().powf(0.25)
}

pub(super) fn cycles(
    plan: &MatmulPlan,
    rounds: Rounds,
    problem: &Problem<'_>,
    multiprocessors: f64,
) -> f64 {
    let (kernel, tiling, types) = (&plan.kernel, plan.tiling(), plan.kernel.precision);
    let ([m, n, k], [rows, columns, terms]) =
        (tiling.cube.map(f64::from), problem.size.map(f64::from));
    let (loaded, line) = ([m.min(rows), n.min(columns)], k * types.stage.size() as f64);
    let multiplying = m * n * line / PRODUCT_BYTES;
    let is_held = !kernel.lhs.is_k_major() && types.stage.size() > 2;
    let scaling = if kernel.has_one_right_scale() { 0.0 } else { n * COLUMN_SCALE };
    let step = longest([
        multiplying + scaling + if is_held { HOLDING } else { 0.0 },
        STEP,
        (loaded[0] + loaded[1]) * line / LOAD_BYTES,
        LATENCY / f64::from(tiling.stages - 1),
        (m + n - loaded[0] - loaded[1]) * EMPTY_LINE,
    ]);

    let storing = match kernel.stores_by_tma {
        true if tiling.cube[1] % 32 != 0 => NARROW * LINE * types.output.size() as f64,
        true => LINE * types.output.size() as f64,
        false if kernel.epilogue_tile.shared.is_some() && kernel.out_width == 1 => UNALIGNED_STORE,
        false => STORE / 2.0,
    };
    let computes = tiling.splits == 1 && problem.epilogue.needs(plan.precision).computes;
    let epilogue = TILE + m * n / 128.0 * (storing + if computes { ACTIVATION / 2.0 } else { 0.0 });
    let steps = f64::from(problem.size[2].div_ceil(tiling.cube[2]).div_ceil(tiling.splits));
    let own = f64::from(rounds.whole.div_ceil(rounds.clusters));
    let own_steps = own * steps + f64::from(rounds.share);
    let working = match tiling.ping_pong {
        // An epilogue that is alone on its schedulers waits for each of its own results.
        true => longest([own_steps * step, own * 2.0 * epilogue]) + epilogue,
        false => own_steps * step + (own + f64::from(rounds.share.min(1))) * epilogue,
    };

    // Clusters lie close together, so they gain nothing from the multiprocessors that are idle.
    let (cubes, is_paired) = (f64::from(tiling.cluster), tiling.cluster > 1);
    let active = if is_paired { 1.0 } else { f64::from(rounds.clusters) / multiprocessors };
    let from_cache = own_steps * (loaded[0] + loaded[1] / cubes) * line * active / CACHE_BYTES;
    let bytes = f64::from(problem.batches)
        * ((rows + columns) * terms * types.stage.size() as f64
            + rows * columns * plan.precision.output.size() as f64);
    let from_memory = if bytes > CACHED { bytes / (MEMORY_BYTES * multiprocessors) } else { 0.0 };
    let busy = tiles(tiling, problem) * steps * multiplying * loaded[0] / m / multiprocessors;

    let summing = match (plan.sums_bytes, tiling.stream_k) {
        (0, _) => 0.0,
        (bytes, stream_k) => {
            bytes as f64 / (SUM_BYTES * multiprocessors)
                + if stream_k { SUMMING_STREAMED } else { SUMMING }
        }
    };
    let start = START + if is_paired { CLUSTER } else { 0.0 };
    start + longest([working, from_cache, from_memory, POWER * busy]) + summing
}
