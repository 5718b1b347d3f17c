//! Estimates a plan's time, to rank it among others.
//!
//! A GPU's rates are for one multiprocessor of an H100, and other chips differ through their
//! capabilities. Each constant says whether it is *published* by NVIDIA, *measured* on that card,
//! *fitted* to compilers' machine code, or a *guess*.

mod persistent;

use super::quantized::{DECODING, DECODING_REGISTERS, STAGING};
use super::{KernelPlan, MatmulPlan, Operand, Repack, Staging};
use crate::problem::Problem;
use crate::tiling::Loading;
use crate::{Tile, Tiling};
use cubecl_core::Client;

/// Published: the multiply-adds that a multiprocessor starts in a cycle, one for each unit.
const LANES: f64 = 128.0;
/// A guess: bytes that a multiprocessor loads from the cache in a cycle, when all are loading.
const LOAD_BYTES: f64 = 48.0;
/// Measured: its share of the bytes that memory gives in a cycle.
const MEMORY_BYTES: f64 = 12.75;
/// A guess: cycles from asking for bytes to having them.
const LATENCY: f64 = 700.0;
/// A guess: the multiply-adds that a unit could do in the time that shared memory takes over its
/// shuffle. A vector takes twice that, when a plane's units read only a few different ones.
const SHUFFLE: f64 = 4.0;
/// Fitted: the instructions that a step of the loop adds, and that each load for a stage does.
const STEP_INSTRUCTIONS: f64 = 24.0;
const LOAD_INSTRUCTIONS: f64 = 6.0;
/// A guess: how much each spilled register lengthens the loop, in instructions and in waiting.
const SPILL: f64 = 0.5;
/// A guess: cycles for a cube to start, fill its pipeline and drain it.
const CUBE_CYCLES: f64 = 1000.0;
/// Measured: cycles for a launch to start and to end, unless it can start early.
const LAUNCH_CYCLES: f64 = 3000.0;
/// Measured: how much longer units multiply where copies fill their stages, and not their own loads.
const COPYING: f64 = 1.06;
/// A guess: on a processor, a load's price in multiplications.
const SOFTWARE_LOAD: f64 = 8.0;

/// How many cubes the device works on at full speed.
pub(crate) fn parallelism(client: &Client) -> u32 {
    let device = client.capabilities();
    device.multiprocessors.unwrap_or(if device.costs.serial_cubes { 4 } else { 16 })
}

/// The cubes' tiles in all.
pub(crate) fn tiles(tiling: Tiling, problem: &Problem<'_>) -> f64 {
    let rows = problem.size[0].div_ceil(tiling.cube[0]).next_multiple_of(tiling.cluster);
    let counts = [rows, problem.size[1].div_ceil(tiling.cube[1]), problem.batches, tiling.splits];
    counts.into_iter().map(f64::from).product()
}

/// The time, in units that are the same for all of a device's plans.
pub(crate) fn estimate(whole: &MatmulPlan, problem: &Problem<'_>, client: &Client) -> f64 {
    let (plan, problem) = (&whole.kernel, &*problem.under(whole.tiling()));
    let (tiling, at_once) = (plan.tiling, f64::from(parallelism(client)));
    let [m, n, k] = tiling.cube.map(f64::from);
    let depth = f64::from(problem.size[2].div_ceil(tiling.cube[2]).div_ceil(tiling.splits)) * k;
    let rounds = (tiles(tiling, problem) / at_once).ceil();
    if client.capabilities().costs.simd_planes {
        return super::panels::best_extent(plan, problem, client.capabilities()).1;
    } else if client.capabilities().costs.shared_memory_is_cached {
        // A load brings a cache line or two, of which a short run along a line uses little.
        let waste = match (plan.rhs.col_major, tiling.tile) {
            (true, _) => (16.0 / k).max(1.0),
            (false, Tile::Dot) => (32.0 / n).max(1.0),
            (false, _) => 1.0,
        };
        let loads = m * f64::from(tiling.workers[1] * plan.team) / 8.0 + n * waste;
        // The count of its threads is a guess, so whole rounds mean nothing.
        let rounds = (tiles(tiling, problem) / at_once).max(1.0);
        return rounds * depth * (m * n + SOFTWARE_LOAD * loads);
    }
    // A copy is written once, and about as much is read for it.
    let copying =
        |copy: &Repack| LAUNCH_CYCLES + 2.0 * copy.bytes() as f64 / (MEMORY_BYTES * at_once);
    if let Some(rounds) = whole.rounds {
        let repacking: f64 = whole.repacks.iter().flatten().map(copying).sum();
        return repacking + persistent::cycles(whole, rounds, problem, at_once);
    }
    // Cubes that share a multiprocessor hide each other's waits.
    let (device, units) = (client.capabilities(), f64::from(plan.units()));
    let is_decoding = plan.rhs.format.is_some() && tiling.tile == Tile::Dot;
    let registers = match is_decoding {
        true => device.registers_in_cube(plan.units(), false).clamp(1, DECODING_REGISTERS),
        false => plan.registers(device),
    };
    let by_registers = device.multiprocessor_registers / (registers * plan.units());
    let resident = rounds.min(plan.room(device) as f64).min(by_registers.into()).max(1.0);
    // Too few units leave some of its lanes idle.
    let mut busy = (resident * units / LANES).min(1.0);
    if is_decoding {
        // A plane waits for its loads at each turn, and only the others' turns hide that.
        let [rows, columns, terms] = plan.fragment.map(f64::from);
        let turns = resident * units / LANES * columns * terms * (rows + DECODING);
        busy *= turns / (turns + LATENCY);
    }
    let spilling = 1.0 + SPILL * f64::from(plan.spills(device));
    let decoding = match plan.rhs.format {
        Some(_) => n * if tiling.tile == Tile::Dot { DECODING } else { STAGING } / LANES,
        None => 0.0,
    };
    let multiplying = spilling * (m * n / rate(plan) + decoding) / busy;
    let loading = spilling * load_cycles(plan, resident);
    let storing = m * n * plan.precision.output.size() as f64 / LOAD_BYTES;
    let term = overlapped(multiplying, loading);
    let working = rounds * (CUBE_CYCLES / resident + depth * term + storing);
    let [rows, columns, terms] = problem.size.map(f64::from);
    let term_bytes = rows * plan.lhs.input_bytes() + columns * plan.rhs.input_bytes();
    let operands = term_bytes * terms * f64::from(problem.batches);
    let summing = match tiling.splits {
        1 => 0.0,
        _ => LAUNCH_CYCLES + 3.0 * tiles(tiling, problem) * storing / at_once,
    };
    LAUNCH_CYCLES + overlapped(working, operands / (MEMORY_BYTES * at_once)) + summing
}

/// The time of two things that overlap, but never fully.
fn overlapped(first: f64, second: f64) -> f64 {
    first.max(second) + first.min(second) / 4.0
}

/// Multiplications in a cycle. A worker with a larger tile reads fewer operands for each.
fn rate(plan: &KernelPlan) -> f64 {
    let size = plan.precision.stage.size() as f64;
    let share = |[m, n]: [u32; 2], reads: f64| {
        f64::from(m * n) / (f64::from(m * n) + reads * f64::from(m + n))
    };
    // Loading through registers takes instructions that copies do not.
    let detour = if plan.tiling.loading == Loading::Sync { 1.2 } else { 1.0 };
    // The peaks are published, and the shares are guesses.
    match plan.tiling.tile {
        // Its units meet at every step.
        Tile::Warpgroup => 4096.0 / size * share(plan.worker_tile(), 12.0) / detour,
        Tile::Cmma => 3072.0 / size * share(plan.worker_tile(), 12.0) / detour,
        Tile::Plane | Tile::Unit if matches!(plan.tiling.loading, Loading::Async(_)) => {
            LANES * share_of_multiplications(plan) / COPYING
        }
        Tile::Plane | Tile::Unit => LANES * share_of_multiplications(plan),
        // A unit loads and converts each term of the left operand for its own columns.
        Tile::Dot if plan.rhs.format.is_some() => LANES / (1.0 + 1.5 / f64::from(plan.fragment[1])),
        Tile::Dot | Tile::Panel => LANES / 2.0,
    }
}

/// The share of a step's time in which a unit multiplies its own registers.
fn share_of_multiplications(plan: &KernelPlan) -> f64 {
    let ([rows, columns, _], k) = (plan.fragment.map(f64::from), f64::from(plan.tiling.cube[2]));
    let (lefts, rights) = (k * rows / f64::from(plan.team), k * columns);
    let reads = lefts / f64::from(plan.lhs.read_width) + rights / f64::from(plan.rhs.read_width);
    let shuffles = if plan.team > 1 { k * rows } else { 0.0 };
    let converts = plan.precision.stage.storage() != plan.precision.accumulator;
    let conversions = if converts { lefts + rights } else { 0.0 };
    let filling = LOAD_INSTRUCTIONS * f64::from(plan.lhs.loads() + plan.rhs.loads());
    let products = rows * columns * k;
    let issuing = products + reads + shuffles + conversions + filling + STEP_INSTRUCTIONS;
    products / overlapped(issuing, SHUFFLE * (shuffles + 2.0 * reads))
}

/// Cycles to load one term's row and column, which few bytes in flight make longer.
fn load_cycles(plan: &KernelPlan, resident: f64) -> f64 {
    let (tiling, [left, right]) =
        (plan.tiling, [plan.lhs, plan.rhs].map(|side| side.input_bytes()));
    let [m, n, k] = tiling.cube.map(f64::from);
    // A copy that is under a word, or converts, is a load and a store with nothing between.
    let stalls = [plan.lhs, plan.rhs].iter().any(|side: &Operand| match side.staging {
        Staging::Copies(_) => side.load_width as usize * side.input.size() < 4,
        staging => matches!(staging, Staging::Immediate(_)),
    });
    let steps_ahead = match tiling.loading {
        Loading::Async(_) if stalls => 0.25,
        Loading::Async(_) | Loading::Tma => f64::from(tiling.stages - 1),
        Loading::Sync | Loading::Direct => 1.0,
    };
    let in_flight = resident * steps_ahead * (m * left + n * right) * k;
    // Without a stage, only units that stand along a line share a memory transaction.
    let along = if plan.rhs.col_major { tiling.workers[0] } else { tiling.workers[1] * plan.team };
    let used = match tiling.loading {
        Loading::Direct if plan.rhs.format.is_none() => {
            (f64::from(along * plan.rhs.load_width) * right / 128.0).min(1.0)
        }
        _ => 1.0,
    };
    let bytes = m * left + n * right / f64::from(tiling.cluster);
    bytes / (used * LOAD_BYTES.min(in_flight / LATENCY))
}
