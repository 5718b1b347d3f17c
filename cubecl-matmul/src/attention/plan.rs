//! Divides attention's work among a device's units.

mod planes;
mod processor;

pub(super) use planes::{Planes, batched_map};
pub(super) use processor::{Panels, Streamed};

use super::options::Options;
use super::problem::{MAX_SPLITS, Problem};
use crate::plan::{BOOKKEEPING, LONGEST_SUM, lanes};
use crate::problem::contiguity;
use cubecl_core::pipeline::WARPGROUP_UNITS;
use cubecl_core::{Capabilities, Client, Elem, Error, RawTensor};
use cubecl_tile::MmaKind;

/// Fewer rows than this leave most teams idle, so those divide the keys instead.
const MANY_ROWS: u32 = 16;

/// The most columns of the result that a plane of tensor cores holds.
const WIDEST: u32 = 256;

/// The most rows for which a team reads a key once.
const SHARED_ROWS: u32 = 4;

/// What the kernel is specialised on. The numbers of queries and of keys are not.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Plan {
    pub elem: Elem,
    /// Elements in each load and store.
    pub vector: u32,
    /// Whether those are scalars, and adjacent in each key and value. That saves a SIMD plane a test at each load.
    pub is_dense: bool,
    pub depth: u32,
    /// A cube's columns of the values, and how many such parts they have.
    pub width: u32,
    pub parts: u32,
    /// Heads that share their keys.
    pub group: u32,
    /// Whether several cubes divide each row's keys.
    pub is_split: bool,
    /// Whether keys are so many that they are summed in blocks.
    pub blocked: bool,
    pub method: Method,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[allow(clippy::large_enum_variant, reason = "a comptime value is `Copy`")]
pub enum Method {
    Units(Teams),
    TensorCores(Planes),
    Panels(Panels),
    Streamed(Streamed),
}

/// A *team* of units holds a few queries and their accumulators, each unit a part of every one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Teams {
    /// Units in a team.
    pub size: u32,
    /// Teams in a cube.
    pub count: u32,
    /// Rows for each.
    pub rows: u32,
    /// Keys that a team takes in each step.
    pub keys: u32,
    /// Whether the teams all have the same rows, and take turns at the keys.
    pub split: bool,
}

impl Plan {
    pub fn units(&self) -> u32 {
        match self.method {
            Method::Units(Teams { size, count, .. }) => size * count,
            Method::TensorCores(planes) if planes.uses_tma => planes.units() + WARPGROUP_UNITS,
            Method::TensorCores(planes) => planes.units(),
            Method::Panels(Panels { lanes, .. }) | Method::Streamed(Streamed { lanes, .. }) => {
                lanes
            }
        }
    }

    pub fn uses_planes(&self) -> bool {
        !matches!(self.method, Method::Units(Teams { size: 1, .. }))
    }

    /// The cubes of each batch and split.
    pub(super) fn tiles(&self, problem: &Problem<'_>) -> u32 {
        problem.rows().div_ceil(self.rows()) * self.parts
    }

    /// Keys in each of a cube's steps.
    pub fn step(&self) -> u32 {
        match self.method {
            Method::Units(Teams { split: true, keys, count, .. }) => keys * count,
            Method::Units(Teams { keys, .. }) | Method::TensorCores(Planes { keys, .. }) => keys,
            Method::Panels(Panels { step, .. }) | Method::Streamed(Streamed { step, .. }) => step,
        }
    }

    /// Rows for each cube.
    pub fn rows(&self) -> u32 {
        match self.method {
            Method::Units(Teams { split: true, rows, .. }) => rows,
            Method::Units(Teams { rows, count, .. }) => rows * count,
            Method::TensorCores(Planes { rows, count, .. }) => rows * count,
            Method::Panels(panels) => panels.rows(),
            Method::Streamed(Streamed { lanes, .. }) => lanes,
        }
    }
}

/// The plan, and the splits of the keys.
pub(super) fn choose(
    client: &Client,
    problem: &Problem<'_>,
    options: &Options,
) -> Result<(Plan, u32), Error> {
    let (elem, device) = (problem.queries.binding.elem, client.capabilities());
    let on_processor =
        processor::method(problem, device).filter(|_| options.tensor_cores != Some(true));
    let vector = if on_processor.is_some() { 1 } else { widest_vector(problem) };
    let (depth, width) = (problem.shapes.depth as u32, problem.shapes.width as u32);
    let plan = |blocked| {
        let method =
            on_processor.unwrap_or_else(|| Method::Units(teams(problem, vector, blocked, device)));
        let plan = Plan {
            elem,
            vector,
            is_dense: on_processor.is_some() && problem.has_dense_lines(),
            depth,
            width,
            parts: 1,
            group: problem.group,
            blocked,
            is_split: false,
            method,
        };
        let suits = problem.rows() > SHARED_ROWS && !device.costs.emulated_tensor_cores;
        if !options.tensor_cores.unwrap_or(suits) {
            return Ok(plan);
        }
        // Registers cannot hold wider rows, so several cubes each work out the same weights.
        let parts = width.div_ceil(WIDEST);
        let part = Plan { parts, width: width / parts, ..plan };
        let planes = match width.is_multiple_of(parts * vector) {
            true => Planes::choose(problem, part, device).map(|planes| (part, planes)),
            false => Planes::choose(problem, plan, device).map(|planes| (plan, planes)),
        };
        match planes {
            Ok((part, planes)) if options.tensor_cores.is_none() && planes.spills(part, device) => {
                Ok(plan)
            }
            Ok((part, planes)) => Ok(Plan { method: Method::TensorCores(planes), ..part }),
            Err(_) if options.tensor_cores.is_none() => Ok(plan),
            Err(reason) => Err(Error::unsupported("attention", reason)),
        }
    };
    let whole = plan(false)?;
    let splits = options.splits.unwrap_or_else(|| splits(problem, whole, device));
    let is_long = problem.keys_of(whole.rows()).div_ceil(splits) > LONGEST_SUM;
    Ok((Plan { is_split: splits > 1, ..if is_long { plan(true)? } else { whole } }, splits))
}

/// The widest vectors that tile the rows of every tensor.
pub(super) fn widest_vector(problem: &Problem<'_>) -> u32 {
    let most = lanes(problem.queries.binding.elem);
    let tensors = [&problem.queries, &problem.keys, &problem.values, &problem.out];
    let strides = problem.paging.iter().flat_map(|paging| paging.strides);
    let pages = strides.map(|stride| 1 << stride.trailing_zeros().min(4));
    tensors.into_iter().map(|tensor| along_rows(tensor, most)).chain(pages).fold(most, u32::min)
}

pub(super) fn along_rows(tensor: &RawTensor<'_>, most: u32) -> u32 {
    match contiguity(tensor, most) {
        (false, width) => width,
        (true, _) => 1,
    }
}

/// As many as a GPU runs at once. A processor has none, so that no sum's order depends on its threads.
fn splits(problem: &Problem<'_>, plan: Plan, device: &Capabilities) -> u32 {
    /// Fewer keys than this do not repay a cube's start and the second launch.
    const MIN_KEYS: u32 = 256;
    let Some(multiprocessors) = device.multiprocessors.filter(|_| !device.costs.serial_cubes)
    else {
        return 1;
    };
    let resident = match plan.method {
        Method::TensorCores(planes) if planes.scores.kind() == MmaKind::Wgmma => 1,
        _ => 2,
    };
    let cubes = plan.tiles(problem).saturating_mul(problem.batches);
    (resident * multiprocessors / cubes)
        .min(problem.keys_of(plan.rows()) / MIN_KEYS)
        .clamp(1, MAX_SPLITS)
}

fn teams(problem: &Problem<'_>, vector: u32, blocked: bool, device: &Capabilities) -> Teams {
    /// Queries and keys for each step, best first. More queries load each key less often.
    const SHAPES: [(u32, u32); 7] = [(4, 4), (4, 2), (2, 4), (2, 2), (1, 4), (1, 2), (1, 1)];
    /// The most elements of its queries, or of a step's keys, that a unit holds.
    const HELD: u32 = 32;
    let (len, split) =
        (problem.shapes.depth.max(problem.shapes.width) as u32, problem.rows() < MANY_ROWS);
    let (narrowest, widest) = device.planes.map_or((1, 1), |planes| (planes.min, planes.max));
    // A processor gains little from a team's shuffles, and takes seconds to compile a unit that holds
    // more than 64.
    let software = device.costs.serial_cubes;
    let share = if software { 64 } else { 8 };
    let size = len.div_ceil(share).next_power_of_two().min(narrowest);
    let held = len.div_ceil(size * vector) * vector;
    let units = match (software, split) {
        (true, _) => widest.max(8),
        (false, true) => 256,
        (false, false) => 128,
    };
    let count = units.min(device.max_units) / size;
    // Teams that share a row leave its accumulator, running max and total weight in shared memory.
    let room = device.max_shared_bytes / 4 / (problem.shapes.width as u32 + 8);
    let count = if split { count.min(1 << room.max(1).ilog2()) } else { count };
    let registers = device.registers_in_cube(size * count, size > 1);
    let fits = |&(rows, keys): &(u32, u32)| {
        let lines = if blocked { 3 } else { 2 };
        let needed =
            rows * (lines * held + keys + BOOKKEEPING / 2) + keys * held * 3 / 2 + BOOKKEEPING;
        rows.max(keys) * held <= HELD
            && rows <= problem.rows().next_power_of_two()
            && (rows == 1 || split || !software)
            && (software || needed <= registers)
    };
    let (rows, keys) = SHAPES.into_iter().find(fits).unwrap_or((1, 1));
    match size * count >= widest {
        true => Teams { size, count, rows, keys, split },
        // Shuffles need full planes.
        false => Teams { size: 1, count, rows: 1, keys: 1, split },
    }
}
