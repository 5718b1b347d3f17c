//! Divides the gradients' work.

use super::super::plan::{Panels, batched_map};
use super::super::problem::Problem;
use crate::plan::{BOOKKEEPING, LONGEST_SUM, lanes};
use cubecl_core::cmma::MatrixLayout::RowMajor;
use cubecl_core::prelude::CubeDim;
use cubecl_core::{Capabilities, Elem, Error, RawTensor};
use cubecl_tile::{MmaKind, MmaLayout, StageConfig, StageLayout, Strategy};

/// The gradients that a launch makes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Queries,
    KeysAndValues,
    /// Where registers cannot hold both.
    Keys,
    Values,
}

impl Part {
    pub(super) fn has_values(self) -> bool {
        matches!(self, Self::KeysAndValues | Self::Values)
    }
}

/// What one launch is specialised on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Plan {
    pub part: Part,
    pub depth: u32,
    pub width: u32,
    pub group: u32,
    pub has_remainders: bool,
    pub method: Method,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Method {
    Tiles(Tiles),
    Warpgroups(Warpgroups),
    Panels(Panels),
    Repair,
}

const REPAIR_UNITS: u32 = 64;

/// What each unit of a consumer warpgroup takes. With more, the producer would spill.
pub(super) const REGISTERS: u32 = 232;

/// Up to so many queries of a head are too few for two warpgroups.
const FEW_QUERIES: usize = 64;

impl Plan {
    /// The rows or the keys that a cube owns.
    pub(super) fn own(&self) -> u32 {
        match self.method {
            Method::Tiles(tiles) | Method::Warpgroups(Warpgroups { tiles, .. }) => {
                tiles.scores.shape()[0]
            }
            Method::Panels(panels) => panels.rows(),
            Method::Repair => REPAIR_UNITS,
        }
    }

    /// The heads of a group that it takes apart, or 1 if it takes their rows as they come.
    pub(super) fn heads(&self) -> u32 {
        if matches!(self.method, Method::Warpgroups(_)) { self.group } else { 1 }
    }

    /// The cubes' shares of each batch.
    pub(super) fn tiles(&self, problem: &Problem<'_>) -> u32 {
        match self.part {
            Part::Queries => (problem.rows() / self.heads()).div_ceil(self.own()) * self.heads(),
            _ => (problem.shapes.keys as u32).div_ceil(self.own()),
        }
    }

    pub(super) fn cube_dim(&self) -> CubeDim {
        match self.method {
            Method::Tiles(tiles) => tiles.scores.cube_dim(),
            Method::Warpgroups(groups) => groups.tiles.scores.cube_dim_with_producer(),
            Method::Panels(panels) => CubeDim::new_1d(panels.lanes),
            Method::Repair => CubeDim::new_1d(REPAIR_UNITS),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tiles {
    /// The cube's own rows or keys, by a step of the others, by the longer of a key and a value.
    pub scores: MmaLayout,
    /// That of a gradient.
    pub sums: MmaLayout,
    /// Whether operands wait in shared memory, rather than in their buffers.
    pub is_staged: bool,
    /// Whether each sum is so long that it has a second accumulator, for the blocks that are done.
    pub is_blocked: bool,
}

impl Tiles {
    /// Staged tiles of `[own, step]`, if the device has such workers.
    fn new(
        (kind, [own, step], workers): (MmaKind, [u32; 2], [u32; 2]),
        part: Part,
        problem: &Problem<'_>,
        device: &Capabilities,
    ) -> Option<Self> {
        let (types, len) = ([problem.queries.binding.elem, Elem::F32], line_len(problem));
        let scores =
            MmaLayout::with_workers(device, kind, types, [own, step, len], workers).ok()?;
        let terms = if part == Part::Queries { problem.shapes.keys as u32 } else { problem.rows() };
        let sums = scores.followed_by(len).ok()?;
        Some(Self { scores, sums, is_staged: true, is_blocked: terms > LONGEST_SUM })
    }

    fn accumulators(&self, part: Part) -> u32 {
        (1 + u32::from(part == Part::KeysAndValues)) << u32::from(self.is_blocked)
    }

    /// The stage of so many `rows` of any operand.
    pub(super) fn stage(&self, rows: u32) -> StageLayout {
        self.scores.stage([rows, self.scores.shape()[2].next_power_of_two()], RowMajor)
    }

    pub(super) fn config(&self) -> StageConfig {
        StageConfig::new(self.stage(self.scores.shape()[1]), 2, 0)
    }

    fn fits(&self, elem: Elem, vector: u32, device: &Capabilities) -> bool {
        let ([own, step, _], units) = (self.scores.shape(), self.scores.units());
        let stages = 2 * self.config().bytes() + StageConfig::new(self.stage(own), 2, 0).bytes();
        // Weights may pass through shared memory to be operands, and results do on their way out.
        let is_held = self.scores.fragment() == [16; 3]
            && device.fragment_layouts
            && self.scores.kind() != MmaKind::Unit;
        let weights = if is_held { 0 } else { 2 * own * (step + lanes(elem)) * elem.size() as u32 };
        let results = if self.scores.kind() == MmaKind::Unit { 0 } else { 2 * 4 * 40 * own };
        let passing = u64::from(weights + results + 2048);
        let copies = self.config().copy_refusal(Strategy::Cyclic, vector, units).is_none();
        match self.is_staged {
            true => copies && stages + passing <= device.max_shared_bytes.into(),
            false => true,
        }
    }

    fn spills(&self, part: Part, device: &Capabilities) -> bool {
        if device.costs.serial_cubes {
            return false;
        }
        let ([own, step, len], units) = (self.scores.shape(), self.scores.units());
        let needed = own * (self.accumulators(part) * len + 3 * step) / units + 5 * BOOKKEEPING;
        // Shader compilers copy fragments between layouts.
        let needed = if device.mixed_widths { needed } else { needed * 5 / 4 };
        needed > device.registers_in_cube(units, self.scores.kind() != MmaKind::Unit)
    }
}

/// Tiles that a producer has TMA load.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Warpgroups {
    pub tiles: Tiles,
    stages: u32,
    /// Those through which each warpgroup's results leave.
    pub slabs: u32,
    /// Whether the cube's own tiles move to registers, so that the next ones can load.
    pub holds_own: bool,
}

impl Warpgroups {
    /// Lines of over 64 elements are whole slabs of a swizzle.
    fn config(&self, rows: u32, stages: u32) -> StageConfig {
        let len = self.tiles.scores.shape()[2];
        let shape = [rows, len.next_power_of_two().min(len.next_multiple_of(64))];
        StageConfig::new(self.tiles.scores.stage(shape, RowMajor), stages, 0)
    }

    pub(super) fn own(&self) -> StageConfig {
        self.config(self.tiles.scores.shape()[0], 1)
    }

    pub(super) fn others(&self) -> StageConfig {
        self.config(self.tiles.scores.shape()[1], self.stages)
    }

    /// Those of a step's rows. TMA pads each with zeros, to the shortest line that has a swizzle.
    pub(super) fn statistics(&self, part: Part) -> StageConfig {
        let rows = self.tiles.scores.shape()[usize::from(part != Part::Queries)];
        let layout = StageLayout::swizzled([rows, 8], RowMajor, Elem::F32);
        StageConfig::new(layout.expect("its lines have 32 bytes"), self.stages, 0)
    }

    fn fits(&self, part: Part, problem: &Problem<'_>, device: &Capabilities) -> bool {
        let [_, step, len] = self.tiles.scores.shape();
        let slabs = self.tiles.sums.store_slabs(problem.queries.binding.elem, self.slabs);
        let stages = 2 * (self.own().bytes() + self.others().bytes()) + slabs.bytes();
        // A bias or a function takes more registers for each score.
        let scores = if problem.is_plain() { step * 5 / 4 } else { step * 5 / 2 };
        let lines = self.tiles.accumulators(part) + u32::from(self.holds_own);
        stages + self.statistics(part).bytes() + 1024 <= device.max_shared_bytes.into()
            && lines * len / 2 + scores + 2 * BOOKKEEPING <= REGISTERS
    }

    /// The best for a `part`, if TMA can load its `inputs` and store its gradients.
    fn choose(
        part: Part,
        problem: &Problem<'_>,
        inputs: [&RawTensor<'_>; 4],
        device: &Capabilities,
    ) -> Option<Self> {
        let (shapes, whole) = (&problem.shapes, lanes(problem.queries.binding.elem) as usize);
        let is_aligned = shapes.depth.is_multiple_of(whole) && shapes.width.is_multiple_of(whole);
        if !device.tensor_maps || !is_aligned || shapes.queries <= FEW_QUERIES {
            return None;
        }
        let forms = [(64, true), (64, false), (32, true), (32, false)];
        let mut options = forms.into_iter().flat_map(|(step, holds_own)| {
            let tiles = Tiles::new((MmaKind::Wgmma, [128, step], [2, 1]), part, problem, device);
            [(4, 2), (3, 2), (3, 1), (2, 1)]
                .map(|(stages, slabs)| Some(Self { tiles: tiles?, stages, slabs, holds_own }))
        });
        let best =
            options.find_map(|groups| groups.filter(|one| one.fits(part, problem, device)))?;
        inputs.iter().all(|tensor| batched_map(tensor, best.own()).is_some()).then_some(best)
    }
}

/// The longer of a key and a value, in whole fragments.
fn line_len(problem: &Problem<'_>) -> u32 {
    problem.shapes.depth.max(problem.shapes.width).next_multiple_of(16) as u32
}

/// The launches that make every gradient, of those that `find` has for each part.
fn all_parts(find: impl Fn(Part) -> Option<Plan>) -> Option<Vec<Plan>> {
    let of_keys = find(Part::KeysAndValues).map(|both| vec![both]);
    let mut plans = of_keys.or_else(|| Some(vec![find(Part::Keys)?, find(Part::Values)?]))?;
    plans.push(find(Part::Queries)?);
    Some(plans)
}

/// The launches that make every gradient, from the queries, `dO`, the keys and the values.
pub(super) fn choose(
    device: &Capabilities,
    problem: &Problem<'_>,
    inputs: [&RawTensor<'_>; 4],
    vector: u32,
    tensor_cores: Option<bool>,
) -> Result<Vec<Plan>, Error> {
    let (elem, depth, width) =
        (problem.queries.binding.elem, problem.shapes.depth as u32, problem.shapes.width as u32);
    let (group, has_remainders) = (problem.group, problem.statistics[1].is_some());
    let plan = |part, method| Plan { part, depth, width, group, has_remainders, method };
    let on_processor =
        [(Part::KeysAndValues, problem.shapes.keys as u32), (Part::Queries, problem.rows())]
            .map(|(part, own)| Some(plan(part, Method::Panels(Panels::new(own, device)?))));
    if let [Some(of_keys), Some(of_queries)] = on_processor
        && tensor_cores != Some(true)
    {
        return Ok(vec![of_keys, of_queries]);
    }
    let len = line_len(problem);
    let on_tensor_cores = [
        (MmaKind::Wgmma, [64, 64], [1, 1]),
        (MmaKind::Wgmma, [64, 32], [1, 1]),
        (MmaKind::Wgmma, [64, 16], [1, 1]),
        (MmaKind::Cmma, [64, 64], [4, 1]),
        (MmaKind::Cmma, [64, 32], [4, 1]),
        (MmaKind::Cmma, [64, 16], [4, 1]),
        (MmaKind::Cmma, [32, 16], [2, 1]),
        (MmaKind::Cmma, [16, 16], [1, 1]),
    ];
    // A software driver's units share their rows, so that each load serves them all. Its compiler takes seconds over
    // each hundred elements that a unit holds.
    let first = match device.costs.serial_cubes {
        true => (MmaKind::Unit, [1 << (512 / len).clamp(1, 8).ilog2(), 16], [1, 16]),
        false => (MmaKind::Unit, [1 << (4096 / len).clamp(8, 32).ilog2(), 32], [8, 16]),
    };
    let on_units = [first, (MmaKind::Unit, [8, 16], [8, 16])];

    let find = |shapes: &[(MmaKind, [u32; 2], [u32; 2])], part, is_staged, may_spill: bool| {
        shapes.iter().find_map(|&shape| {
            let tiles = Tiles { is_staged, ..Tiles::new(shape, part, problem, device)? };
            let suits =
                tiles.fits(elem, vector, device) && (may_spill || !tiles.spills(part, device));
            suits.then(|| plan(part, Method::Tiles(tiles)))
        })
    };
    let all = |shapes: &[_], is_staged, may_spill| {
        all_parts(|part| find(shapes, part, is_staged, may_spill))
    };
    let suits = elem.size() == 2 && tensor_cores.unwrap_or(!device.costs.emulated_tensor_cores);
    let by_tma = |part| Warpgroups::choose(part, problem, inputs, device).filter(|_| suits);
    if let Some(plans) = all_parts(|part| Some(plan(part, Method::Warpgroups(by_tma(part)?)))) {
        return Ok(plans);
    }
    let fast = |may_spill| suits.then(|| all(&on_tensor_cores, true, may_spill)).flatten();
    let plans = match tensor_cores {
        Some(true) => fast(false).or_else(|| fast(true)),
        _ => fast(false)
            .or_else(|| {
                all(&on_units, true, false).filter(|_| !device.costs.shared_memory_is_cached)
            })
            .or_else(|| all(&on_units, false, false))
            .or_else(|| all(&on_units, false, true)),
    };
    plans.ok_or_else(|| {
        let how = if tensor_cores == Some(true) { "tensor cores" } else { "cubes" };
        let reason =
            format!("the device has no {how} for the gradients of keys and values of {len} {elem}");
        Error::unsupported("attention", reason)
    })
}

/// The launches that follow those `like` this one, if rows may see different keys.
pub(super) fn repairs(problem: &Problem<'_>, like: Plan) -> impl Iterator<Item = Plan> + use<> {
    let varies = problem.before.or(problem.after).is_some()
        || problem.bias.is_some()
        || problem.function.is_some();
    let parts = [Part::KeysAndValues, Part::Queries].into_iter().filter(move |_| varies);
    parts.map(move |part| Plan { part, method: Method::Repair, ..like })
}
