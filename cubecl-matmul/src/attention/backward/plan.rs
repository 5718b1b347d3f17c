//! Divides the gradients' work.

use super::super::plan::Panels;
use super::super::problem::Problem;
use super::kernel::Part;
use crate::plan::{BOOKKEEPING, LONGEST_SUM, lanes};
use cubecl_core::cmma::MatrixLayout::RowMajor;
use cubecl_core::prelude::CubeDim;
use cubecl_core::{Capabilities, Elem, Error};
use cubecl_tile::{MmaKind, MmaLayout, StageConfig, StageLayout, Strategy};

/// What one launch is specialised on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Plan {
    pub part: Part,
    pub depth: u32,
    pub width: u32,
    pub group: u32,
    pub method: Method,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Method {
    Tiles(Tiles),
    Panels(Panels),
    Repair,
}

const REPAIR_UNITS: u32 = 64;

impl Plan {
    /// The rows or the keys that a cube owns.
    pub(super) fn own(&self) -> u32 {
        match self.method {
            Method::Tiles(tiles) => tiles.scores.shape()[0],
            Method::Panels(panels) => panels.rows(),
            Method::Repair => REPAIR_UNITS,
        }
    }

    pub(super) fn cube_dim(&self) -> CubeDim {
        match self.method {
            Method::Tiles(tiles) => tiles.scores.cube_dim(),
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
        let sums = (1 + u32::from(part == Part::KeysAndValues)) << u32::from(self.is_blocked);
        let needed = own * (sums * len + 3 * step) / units + 5 * BOOKKEEPING;
        // Shader compilers copy fragments between layouts.
        let needed = if device.mixed_widths { needed } else { needed * 5 / 4 };
        needed > device.registers_in_cube(units, self.scores.kind() != MmaKind::Unit)
    }
}

/// The launches that make every gradient.
pub(super) fn choose(
    device: &Capabilities,
    problem: &Problem<'_>,
    vector: u32,
    tensor_cores: Option<bool>,
) -> Result<Vec<Plan>, Error> {
    let (elem, depth, width) =
        (problem.queries.binding.elem, problem.shapes.depth as u32, problem.shapes.width as u32);
    let plan = |part, method| Plan { part, depth, width, group: problem.group, method };
    let on_processor =
        [(Part::KeysAndValues, problem.shapes.keys as u32), (Part::Queries, problem.rows())]
            .map(|(part, own)| Some(plan(part, Method::Panels(Panels::new(own, device)?))));
    if let [Some(of_keys), Some(of_queries)] = on_processor
        && tensor_cores != Some(true)
    {
        return Ok(vec![of_keys, of_queries]);
    }
    let len = depth.max(width).next_multiple_of(16);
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
        shapes.iter().find_map(|&(kind, [own, step], workers)| {
            let scores =
                MmaLayout::with_workers(device, kind, [elem, Elem::F32], [own, step, len], workers)
                    .ok()?;
            let terms =
                if part == Part::Queries { problem.shapes.keys as u32 } else { problem.rows() };
            let (sums, is_blocked) = (scores.followed_by(len).ok()?, terms > LONGEST_SUM);
            let tiles = Tiles { scores, sums, is_staged, is_blocked };
            let suits =
                tiles.fits(elem, vector, device) && (may_spill || !tiles.spills(part, device));
            suits.then(|| plan(part, Method::Tiles(tiles)))
        })
    };
    let all = |shapes: &[_], is_staged, may_spill| {
        let find = |part| find(shapes, part, is_staged, may_spill);
        let of_keys = find(Part::KeysAndValues).map(|both| vec![both]);
        let mut plans = of_keys.or_else(|| Some(vec![find(Part::Keys)?, find(Part::Values)?]))?;
        plans.push(find(Part::Queries)?);
        Some(plans)
    };
    let suits = elem.size() == 2 && tensor_cores.unwrap_or(!device.costs.emulated_tensor_cores);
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
