//! Divides attention's work among a device's units.

use super::Attention;
use super::problem::Problem;
use crate::plan::{BOOKKEEPING, LONGEST_SUM, lanes, stage_layout};
use crate::problem::contiguity;
use cubecl_core::RawTensor;
use cubecl_core::{Capabilities, Client, Elem, Error};
use cubecl_tile::{EpilogueTile, MmaKind, MmaLayout, StageConfig, StageLayout, Strategy};

/// Fewer queries than this leave most of a tile empty, so units divide the keys instead.
const MANY_QUERIES: u32 = 16;

/// What the kernel is specialised on. The numbers of queries and of keys are not.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Plan {
    pub elem: Elem,
    /// Elements in each load and store.
    pub vector: u32,
    pub depth: u32,
    pub width: u32,
    pub causal: bool,
    /// Whether keys are so many that they are summed in blocks.
    pub blocked: bool,
    pub method: Method,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[expect(clippy::large_enum_variant, reason = "a comptime value is `Copy`")]
pub enum Method {
    Units(Teams),
    TensorCores(Planes),
}

/// A *team* of units holds a few queries and their accumulators, each unit a part of every one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Teams {
    /// Units in a team.
    pub size: u32,
    /// Teams in a cube.
    pub count: u32,
    /// Queries for each.
    pub rows: u32,
    /// Keys that a team takes in each step.
    pub keys: u32,
    /// Whether the teams all have the same query, and take turns at the keys.
    pub split: bool,
}

/// Each plane holds some queries and their accumulator, as fragments. The cube stages keys and values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Planes {
    /// Units in a plane.
    pub size: u32,
    /// Planes in a cube.
    pub count: u32,
    /// Queries for each.
    pub rows: u32,
    /// Keys in each step.
    pub keys: u32,
    /// The layouts of `Q·Kᵀ`, of its softmax, and of the weights times `V`.
    pub scores: MmaLayout,
    pub softmax: MmaLayout,
    pub output: MmaLayout,
    pub epilogue: EpilogueTile,
    pub swizzled: bool,
    /// Whether the queries stay in registers, rather than in shared memory.
    pub holds_queries: bool,
}

impl Plan {
    pub fn units(&self) -> u32 {
        match self.method {
            Method::Units(Teams { size, count, .. }) => size * count,
            Method::TensorCores(Planes { size, count, .. }) => size * count,
        }
    }

    pub fn uses_planes(&self) -> bool {
        !matches!(self.method, Method::Units(Teams { size: 1, .. }))
    }

    /// Queries for each cube.
    pub fn rows(&self) -> u32 {
        match self.method {
            Method::Units(Teams { split: true, rows, .. }) => rows,
            Method::Units(Teams { rows, count, .. }) => rows * count,
            Method::TensorCores(Planes { rows, count, .. }) => rows * count,
        }
    }
}

impl Planes {
    /// The stage of so many `rows` of queries, keys or values, of `len` elements each.
    pub fn stage(&self, rows: u32, len: u32, plan: Plan) -> StageLayout {
        let [_, n, k] = self.scores.fragment();
        let columns = len.next_power_of_two().max(n).max(k).max(2 * lanes(plan.elem));
        stage_layout([rows, columns], false, plan.elem, self.swizzled)
    }

    /// The stages of the keys or the values.
    pub fn config(&self, len: u32, plan: Plan) -> StageConfig {
        StageConfig::new(self.stage(self.keys, len, plan), 2, 0)
    }

    /// Whether a unit lacks the registers for its queries, its accumulator, and a step's scores in each of
    /// their forms.
    fn spills(&self, plan: Plan, device: &Capabilities) -> bool {
        let queries = if self.holds_queries { plan.depth / 2 } else { 0 };
        let row = queries + plan.width + 3 * self.keys;
        let needed = self.rows * row / self.size + 4 * BOOKKEEPING;
        // Shader compilers copy fragments between layouts.
        let needed = if device.mixed_widths { needed } else { needed * 9 / 8 };
        needed > device.registers_in_cube(self.size * self.count, true)
    }

    fn shared_bytes(&self, plan: Plan, device: &Capabilities) -> u64 {
        let (rows, [m, ..]) = (self.rows * self.count, self.scores.fragment());
        let queries =
            StageConfig::new(self.stage(rows, plan.depth, plan), u32::from(!self.holds_queries), 0);
        let stages = [self.config(plan.depth, plan), self.config(plan.width, plan), queries];
        let epilogue = self.epilogue.shared.map_or(0, |(_, stride)| self.count * m * stride);
        // Weights that are no operand as they lie pass through shared memory, and so may the scores.
        let is_opaque = !device.fragment_layouts || self.scores.fragment() != [16; 3];
        let opaque = if is_opaque { rows * (self.keys / 2 + self.keys + 12) + 64 } else { 0 };
        let words = epilogue + opaque + 2 * rows + 16;
        stages.iter().map(StageConfig::bytes).sum::<u64>() + 4 * u64::from(words)
    }

    fn fits(&self, plan: Plan, device: &Capabilities) -> bool {
        let copies = |len| {
            self.config(len, plan).copy_refusal(
                Strategy::Cyclic,
                plan.vector,
                self.size * self.count,
            )
        };
        self.keys * self.rows / self.size >= lanes(plan.elem)
            && self.shared_bytes(plan, device) <= device.max_shared_bytes.into()
            && copies(plan.depth).or(copies(plan.width)).is_none()
    }
}

pub(crate) fn choose(
    client: &Client,
    problem: &Problem<'_>,
    options: &Attention,
) -> Result<Plan, Error> {
    let (elem, device) = (problem.tensors[0].binding.elem, client.capabilities());
    let along_rows = |tensor: &RawTensor<'_>| match contiguity(tensor, lanes(tensor.binding.elem)) {
        (false, width) => width,
        (true, _) => 1,
    };
    let vector = problem.tensors.iter().map(along_rows).min().unwrap_or(1);
    let Problem { depth, width, queries, .. } = *problem;
    let vector = if spreads_lines(problem, device) { 1 } else { vector };
    let teams = teams(problem, vector, device);
    let (method, blocked) = (Method::Units(teams), problem.keys > LONGEST_SUM);
    // The last query sees every key, so one alone needs no mask.
    let causal = options.causal && queries > 1;
    let plan = Plan { elem, vector, depth, width, causal, blocked, method };
    if !options
        .tensor_cores
        .unwrap_or(queries >= MANY_QUERIES && !device.costs.emulated_tensor_cores)
    {
        return Ok(plan);
    }
    match planes(plan, device) {
        Ok(planes) if options.tensor_cores.is_none() && planes.spills(plan, device) => Ok(plan),
        Ok(planes) => Ok(Plan { method: Method::TensorCores(planes), ..plan }),
        Err(_) if options.tensor_cores.is_none() => Ok(plan),
        Err(reason) => Err(Error::unsupported("attention", reason)),
    }
}

/// Whether a SIMD register takes consecutive elements of one key. With many queries it has one of each, and
/// they share the key.
fn spreads_lines(problem: &Problem<'_>, device: &Capabilities) -> bool {
    device.costs.simd_planes && problem.queries < MANY_QUERIES
}

fn teams(problem: &Problem<'_>, vector: u32, device: &Capabilities) -> Teams {
    /// Queries and keys for each step, best first. More queries load each key less often.
    const SHAPES: [(u32, u32); 7] = [(4, 4), (4, 2), (2, 4), (2, 2), (1, 4), (1, 2), (1, 1)];
    /// The most elements of its queries, or of a step's keys, that a unit holds.
    const HELD: u32 = 32;
    let (len, split) = (problem.depth.max(problem.width), problem.queries < MANY_QUERIES);
    let (narrowest, widest) = device.planes.map_or((1, 1), |planes| (planes.min, planes.max));
    // A processor gains little from a team's shuffles, and takes seconds to compile a unit that holds
    // more than 64.
    let software = device.costs.serial_cubes;
    let share = if spreads_lines(problem, device) {
        1
    } else if software {
        64
    } else {
        8
    };
    let size = len.div_ceil(share).next_power_of_two().min(narrowest);
    let held = len.div_ceil(size * vector) * vector;
    let units = match (software, split) {
        (true, _) if device.costs.simd_planes => widest,
        (true, _) => widest.max(8),
        (false, true) => 256,
        (false, false) => 128,
    };
    let count = units.min(device.max_units) / size;
    // Teams that share a query leave its accumulator, running max and total weight in shared memory.
    let room = device.max_shared_bytes / 4 / (problem.width + 8);
    let count = if split { count.min(1 << room.max(1).ilog2()) } else { count };
    let registers = device.registers_in_cube(size * count, size > 1);
    let fits = |&(rows, keys): &(u32, u32)| {
        let lines = if problem.keys > LONGEST_SUM { 3 } else { 2 };
        let needed =
            rows * (lines * held + keys + BOOKKEEPING / 2) + keys * held * 3 / 2 + BOOKKEEPING;
        rows.max(keys) * held <= HELD
            && (rows == 1 || !split && !software)
            && (software || needed <= registers)
    };
    let (rows, keys) = SHAPES.into_iter().find(fits).unwrap_or((1, 1));
    match size * count >= widest {
        true => Teams { size, count, rows, keys, split },
        // Shuffles need full planes.
        false => Teams { size: 1, count, rows: 1, keys: 1, split },
    }
}

fn planes(plan: Plan, device: &Capabilities) -> Result<Planes, String> {
    let Plan { elem, depth, width, .. } = plan;
    let products = device.matrices.iter().filter(|product| {
        (product.input, product.accumulator, elem.size()) == (elem, Elem::F32, 2)
            && product.shape.iter().all(|len| len.is_power_of_two() && *len >= 8)
    });
    let fragment = products.map(|product| product.shape).max_by_key(|[m, n, k]| m * n * k);
    let (Some(fragment), Some(size)) = (fragment, device.planes.and_then(|planes| planes.fixed()))
    else {
        return Err(format!("the device has no tensor cores that take {elem} and sum in f32"));
    };
    // More rows read each staged key less often. A unit holds at most 64 of the result, and 32 scores.
    let rows = 1 << (64 * size / depth.max(width)).min(size).max(fragment[0]).ilog2();
    let swizzled = device.swizzles && device.has_type(elem);
    let forms = [(rows, true), (rows / 2, true), (rows, false), (rows / 2, false)];
    let options = forms.into_iter().flat_map(|(rows, holds_queries)| {
        let keys = (32 * size / rows.max(1)).max(1);
        let options = [(4, 1), (4, 2), (8, 4), (4, 4), (2, 2), (2, 4), (1, 4)];
        options.into_iter().filter_map(move |(count, parts)| {
            let ([_, n, k], keys) = (fragment, keys / parts);
            let shape = [rows * count, keys, depth.next_multiple_of(k)];
            let scores = MmaLayout::with_workers(
                device,
                MmaKind::Cmma,
                [elem, Elem::F32],
                shape,
                [count, 1],
            );
            let scores = scores.ok().filter(|scores| scores.fragment() == fragment)?;
            let output = scores.followed_by(width.next_multiple_of(n)).ok()?;
            let mut epilogue = EpilogueTile::default();
            let columns =
                if width.next_multiple_of(n).is_multiple_of(2 * n) && device.fragment_layouts {
                    2 * n
                } else {
                    n
                };
            epilogue.shared = Some((columns, columns + if columns > n { 8 } else { 0 }));
            Some(Planes {
                size,
                count,
                rows,
                keys,
                scores,
                softmax: scores.for_row_operations(device),
                output,
                epilogue,
                swizzled,
                holds_queries,
            })
        })
    });
    let usable = options.filter(|planes| planes.fits(plan, device));
    usable.min_by_key(|planes| planes.spills(plan, device)).ok_or_else(|| {
        let [m, n, k] = fragment;
        format!(
            "keys of {depth} and values of {width} do not fit {m}x{n}x{k} products, planes of \
             {size} and {} bytes of shared memory",
            device.max_shared_bytes
        )
    })
}
