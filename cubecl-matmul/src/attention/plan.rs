//! Divides attention's work among a device's units.

use super::Attention;
use super::problem::Problem;
use crate::kernel::{AsyncFullLoadingStrategy, TilingLayout};
use crate::plan::{BOOKKEEPING, LONGEST_SUM, Operand, lanes};
use crate::problem::contiguity;
use crate::tiling::Strategy;
use cubecl_core::{Capabilities, Client, DeviceClass, Elem, Error};
use cubecl_std::RawTensor;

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
pub enum Method {
    Units(Teams),
    TensorCores(Planes),
}

/// A *team* of units holds a few queries and their sums, each unit a part of every one.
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

/// Each plane holds some queries and their sums, as matrices. The cube stages keys and values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Planes {
    /// Units in a plane.
    pub size: u32,
    /// Planes in a cube.
    pub count: u32,
    /// Queries for each, which are no more than its units.
    pub rows: u32,
    /// Keys in each step. It is also the columns that pass through a plane's shared memory at once.
    pub keys: u32,
    /// The `[m, n, k]` of one tensor-core product.
    pub fragment: [u32; 3],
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
    /// How the keys or the values, of `len` elements each, are staged.
    pub fn operand(&self, len: u32, plan: Plan) -> Operand {
        let [_, n, k] = self.fragment;
        Operand {
            tile: [self.keys, len.next_power_of_two().max(n).max(k).max(2 * lanes(plan.elem))],
            depth_axis: 0,
            col_major: false,
            load_width: plan.vector,
            read_width: 1,
            elem: plan.elem,
            stages: 2,
            swizzled: self.swizzled,
            units: self.size * self.count,
        }
    }

    /// Elements from one row to the next, where a plane's matrices of `elem` meet its units. The
    /// padding puts neighbouring rows in different banks.
    pub fn stride(&self, elem: Elem) -> u32 {
        self.keys + lanes(elem)
    }

    /// Columns of a row that one unit takes.
    pub fn share(&self) -> u32 {
        self.keys * self.rows / self.size
    }

    /// The columns of its queries that a plane keeps in registers.
    pub fn held_depth(&self, plan: Plan) -> u32 {
        if self.holds_queries { plan.depth } else { 0 }
    }

    /// A plane's pieces of shared memory, each of `keys` columns, for its weights and other queries.
    pub fn slabs(&self, plan: Plan) -> u32 {
        1 + (plan.depth - self.held_depth(plan)).div_ceil(self.keys)
    }

    /// Whether a unit lacks the registers for its queries, its sums, and a step's scores in each of
    /// their forms.
    fn spills(&self, plan: Plan, device: &Capabilities) -> bool {
        let held = self.rows * (self.held_depth(plan) / 2 + plan.width) / self.size;
        let needed = held + 3 * self.share() + 4 * BOOKKEEPING;
        // Shader compilers copy fragments between layouts.
        let needed = if device.mixed_widths { needed } else { needed * 9 / 8 };
        needed > device.registers_in_cube(self.size * self.count, true)
    }

    fn fit(&self, plan: Plan, device: &Capabilities) -> bool {
        let [m, n, k] = self.fragment;
        if self.keys < n.max(k) {
            return false;
        }
        let operands = [plan.depth, plan.width].map(|len| self.operand(len, plan));
        let staged = operands.map(|side| side.stages * TilingLayout::of(side).len());
        let passing = |elem| self.count * self.rows * self.stride(elem);
        let halves = staged[0] + staged[1] + self.slabs(plan) * passing(plan.elem);
        (m..=self.size).contains(&self.rows)
            && self.share() >= lanes(plan.elem)
            && self.size * self.count <= device.max_units.min(device.max_cube_dim[0])
            && 2 * halves + 4 * passing(Elem::F32) <= device.max_shared_bytes
            && operands.iter().all(|side| Strategy::Cyclic.check(side).is_ok())
    }
}

pub fn choose(client: &Client, problem: &Problem<'_>, options: &Attention) -> Result<Plan, Error> {
    let (elem, device) = (problem.tensors[0].binding.elem, client.capabilities());
    let along_rows = |tensor: &RawTensor<'_>| match contiguity(tensor, lanes(tensor.binding.elem)) {
        (false, width) => width,
        (true, _) => 1,
    };
    let vector = problem.tensors.iter().map(along_rows).min().unwrap_or(1);
    let Problem { depth, width, queries, .. } = *problem;
    // A processor's tensor cores are ordinary arithmetic, and its shuffles cost more than they save.
    let software = client.info().class == DeviceClass::Software;
    let teams = teams(problem, vector, device, software);
    let (method, blocked) = (Method::Units(teams), problem.keys > LONGEST_SUM);
    // The last query sees every key, so one alone needs no mask.
    let causal = options.causal && queries > 1;
    let plan = Plan { elem, vector, depth, width, causal, blocked, method };
    if !options.tensor_cores.unwrap_or(queries >= MANY_QUERIES && !software) {
        return Ok(plan);
    }
    match planes(plan, device) {
        Ok(planes) if options.tensor_cores.is_none() && planes.spills(plan, device) => Ok(plan),
        Ok(planes) => Ok(Plan { method: Method::TensorCores(planes), ..plan }),
        Err(_) if options.tensor_cores.is_none() => Ok(plan),
        Err(reason) => Err(Error::unsupported("attention", reason)),
    }
}

fn teams(problem: &Problem<'_>, vector: u32, device: &Capabilities, software: bool) -> Teams {
    /// Queries and keys for each step, best first. More queries load each key less often.
    const SHAPES: [(u32, u32); 7] = [(4, 4), (4, 2), (2, 4), (2, 2), (1, 4), (1, 2), (1, 1)];
    /// The most elements of its queries, or of a step's keys, that a unit holds.
    const HELD: u32 = 32;
    let (len, split) = (problem.depth.max(problem.width), problem.queries < MANY_QUERIES);
    let (narrowest, widest) = device.planes.map_or((1, 1), |planes| (planes.min, planes.max));
    // A software driver takes seconds to compile a unit that holds more than 64.
    let size = len.div_ceil(if software { 64 } else { 8 }).next_power_of_two().min(narrowest);
    let held = len.div_ceil(size * vector) * vector;
    let units = match (software, split) {
        (true, _) => widest.max(8),
        (false, true) => 256,
        (false, false) => 128,
    };
    let count = units.min(device.max_units) / size;
    // Teams that share a query leave its sums, greatest score and total weight in shared memory.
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
    // More rows read each staged key less often. A unit holds at most 64 sums, and 32 scores.
    let rows = 1 << (64 * size / depth.max(width)).min(size).max(fragment[0]).ilog2();
    let swizzled = device.swizzles && device.has_type(elem);
    let forms = [(rows, true), (rows / 2, true), (rows, false), (rows / 2, false)];
    let options = forms.into_iter().flat_map(|(rows, holds_queries)| {
        let keys = (32 * size / rows.max(1)).max(1);
        let options = [(4, 1), (4, 2), (8, 4), (4, 4), (2, 2), (2, 4), (1, 4)];
        options.map(|(count, parts)| Planes {
            size,
            count,
            rows,
            keys: keys / parts,
            fragment,
            swizzled,
            holds_queries,
        })
    });
    let usable = options.filter(|planes| planes.fit(plan, device));
    usable.min_by_key(|planes| planes.spills(plan, device)).ok_or_else(|| {
        let [m, n, k] = fragment;
        format!(
            "keys of {depth} and values of {width} do not fit {m}x{n}x{k} products, planes of \
             {size} and {} bytes of shared memory",
            device.max_shared_bytes
        )
    })
}
