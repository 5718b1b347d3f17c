//! Divides attention's work among tensor cores.

use super::super::problem::Problem;
use super::Plan;
use crate::plan::{BOOKKEEPING, lanes, stage_layout};
use cubecl_core::pipeline::Swizzle;
use cubecl_core::{Capabilities, Elem, RawTensor};
use cubecl_tile::{EpilogueTile, MmaKind, MmaLayout, StageConfig, StageLayout, Strategy};

/// Up to so many rows are one fragment for each plane of a cube, and too few for two warpgroups.
const FEW_ROWS: u32 = 64;

/// Each plane holds some rows' queries and their accumulator, as fragments. The cube stages keys and values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Planes {
    /// Units in a plane.
    pub size: u32,
    /// Planes that multiply.
    pub count: u32,
    /// Rows for each.
    pub rows: u32,
    /// Keys in each step.
    pub keys: u32,
    pub stages: u32,
    /// The layouts of `Q·Kᵀ`, of its softmax, and of the weights times `V`.
    pub scores: MmaLayout,
    pub softmax: MmaLayout,
    pub output: MmaLayout,
    pub epilogue: EpilogueTile,
    pub swizzled: bool,
    /// Whether the queries stay in registers, rather than in shared memory.
    pub holds_queries: bool,
    /// Whether the scores stay there on their way to be an operand.
    pub holds_weights: bool,
    /// Whether a producer warpgroup has TMA load the stages.
    pub uses_tma: bool,
}

/// The tensor, the tile and the swizzle of a tensor map.
type Map<'a> = (RawTensor<'a>, Vec<u32>, Swizzle);

/// The map of a `tensor`'s matrices for the stages of `config`, if TMA can load them.
pub(crate) fn batched_map<'a>(tensor: &RawTensor<'a>, config: StageConfig) -> Option<Map<'a>> {
    let (batch, own) = tensor.axes.split_at(tensor.axes.len() - 2);
    let outer = match RawTensor::merge_axes(batch)[..] {
        [inner] => [(1, 0), inner],
        [inner, outer] => [outer, inner],
        _ => return None,
    };
    let axes = outer.iter().chain(own).copied().collect();
    let map = config.tensor_map(RawTensor { binding: tensor.binding, axes });
    map.0.tiles_refusal(&map.1, map.2, false).is_none().then_some(map)
}

impl Planes {
    /// The units that multiply.
    pub fn units(&self) -> u32 {
        self.size * self.count
    }

    fn is_wgmma(&self) -> bool {
        self.scores.kind() == MmaKind::Wgmma
    }

    /// The stage of so many `rows` of queries, keys or values, of `len` elements each.
    pub fn stage(&self, rows: u32, len: u32, plan: Plan) -> StageLayout {
        let [_, n, k] = self.scores.fragment();
        // Longer lines are whole slabs of a swizzle.
        let columns = len
            .next_power_of_two()
            .min(len.next_multiple_of(64))
            .max(n)
            .max(k)
            .max(2 * lanes(plan.elem));
        let layout = stage_layout([rows, columns], false, plan.elem, self.swizzled);
        if self.is_wgmma() { layout.for_wgmma() } else { layout }
    }

    /// The stages of the keys or the values.
    pub fn config(&self, len: u32, plan: Plan) -> StageConfig {
        StageConfig::new(self.stage(self.keys, len, plan), self.stages, 0)
    }

    /// Those of the keys and of the values, if TMA can load both.
    pub(in super::super) fn tensor_maps<'a>(
        &self,
        problem: &Problem<'a>,
        plan: Plan,
    ) -> Option<[Map<'a>; 2]> {
        let map = |tensor, len| batched_map(tensor, self.config(len, plan));
        let maps = [map(&problem.keys, plan.depth)?, map(&problem.values, plan.width)?];
        (problem.paging.is_none() && plan.parts == 1).then_some(maps)
    }

    /// Whether a unit lacks the registers for its queries, its accumulator, and a step's scores in each of
    /// their forms.
    pub(super) fn spills(&self, plan: Plan, device: &Capabilities) -> bool {
        let queries = if self.holds_queries { plan.depth / 2 } else { 0 };
        let limit = device.registers_in_cube(self.units(), true);
        if self.is_wgmma() {
            let row = queries + plan.width * (1 + u32::from(plan.blocked)) + self.keys * 3 / 2;
            // Units that copy also hold addresses.
            return row / 2 + if self.uses_tma { 4 } else { 6 } * BOOKKEEPING > limit;
        }
        // Shader compilers copy fragments between layouts.
        let (forms, margin) = match device.mixed_widths {
            true => (if self.rows > 16 { 1 } else { 3 }, 8),
            false => (3, 9),
        };
        let row = queries + plan.width + forms * self.keys;
        // From Hopper on, ptxas keeps more addresses.
        let spare = if device.tensor_maps { 64 } else { 4 * BOOKKEEPING };
        (self.rows * row / self.size + spare) * margin / 8 > limit
    }

    fn shared_bytes(&self, plan: Plan) -> u64 {
        let (rows, [m, ..]) = (self.rows * self.count, self.scores.fragment());
        let queries =
            StageConfig::new(self.stage(rows, plan.depth, plan), u32::from(!self.holds_queries), 0);
        let stages = [self.config(plan.depth, plan), self.config(plan.width, plan), queries];
        let epilogue = self.epilogue.shared.map_or(0, |(_, stride)| self.count * m * stride);
        let opaque =
            if self.holds_weights { 0 } else { rows * (self.keys / 2 + self.keys + 12) + 64 };
        // Lists of barriers are aligned as tiles are.
        let barriers = if self.uses_tma { 128 } else { 0 };
        let words = epilogue + opaque + barriers + 2 * rows + 16;
        stages.iter().map(StageConfig::bytes).sum::<u64>() + 4 * u64::from(words)
    }

    fn fits(&self, plan: Plan, device: &Capabilities) -> bool {
        let copies =
            |len| self.config(len, plan).copy_refusal(Strategy::Cyclic, plan.vector, self.units());
        self.keys * self.rows / self.size >= lanes(plan.elem)
            && self.shared_bytes(plan) <= device.max_shared_bytes.into()
            && (self.uses_tma || copies(plan.depth).or(copies(plan.width)).is_none())
    }

    /// So many planes' `[rows, keys]` for a `kind` of worker, with two stages that units load.
    fn new(
        kind: MmaKind,
        (count, [rows, keys]): (u32, [u32; 2]),
        fragment @ [_, n, k]: [u32; 3],
        plan: Plan,
        device: &Capabilities,
    ) -> Option<Self> {
        let (shape, width) =
            ([rows * count, keys, plan.depth.next_multiple_of(k)], plan.width.next_multiple_of(n));
        let workers = [if kind == MmaKind::Wgmma { count / 4 } else { count }, 1];
        let scores =
            MmaLayout::with_workers(device, kind, [plan.elem, Elem::F32], shape, workers).ok()?;
        let output = scores.followed_by(width).ok().filter(|output| output.kind() == kind)?;
        let (softmax, mut epilogue) = (scores.for_row_operations(device), EpilogueTile::default());
        let is_wide = width.is_multiple_of(2 * n) && device.fragment_layouts;
        epilogue.shared = Some(if is_wide { (2 * n, 2 * n + 8) } else { (n, n) });
        (scores.fragment() == fragment).then_some(Self {
            size: scores.units() / count,
            count,
            rows,
            keys,
            stages: 2,
            scores,
            softmax,
            output,
            epilogue,
            swizzled: device.swizzles && device.has_type(plan.elem),
            holds_queries: true,
            holds_weights: if device.fragment_layouts {
                fragment == [16; 3]
            } else {
                softmax == scores
            },
            uses_tma: false,
        })
    }

    pub(super) fn choose(
        problem: &Problem<'_>,
        plan: Plan,
        device: &Capabilities,
    ) -> Result<Self, String> {
        let Plan { elem, depth, width, .. } = plan;
        let products = device.matrices.iter().filter(|product| {
            (product.input, product.accumulator, elem.size()) == (elem, Elem::F32, 2)
                && product.shape.iter().all(|len| len.is_power_of_two() && *len >= 8)
        });
        let fragment = products.map(|product| product.shape).max_by_key(|[m, n, k]| m * n * k);
        let (Some(fragment), Some(size)) =
            (fragment, device.planes.and_then(|planes| planes.fixed()))
        else {
            return Err(format!("the device has no tensor cores that take {elem} and sum in f32"));
        };
        let options = warpgroups(problem, fragment, plan, device)
            .chain(planes(problem, fragment, size, plan, device));
        let usable = options.filter(|planes| planes.fits(plan, device));
        // Weighing the rest takes longer than a launch.
        let mut first = None;
        let best = usable
            .inspect(|planes| _ = first.get_or_insert(*planes))
            .find(|planes| !planes.spills(plan, device));
        best.or(first).ok_or_else(|| {
            let [m, n, k] = fragment;
            format!(
                "keys of {depth} and values of {width} do not fit {m}x{n}x{k} products, planes of \
                 {size} and {} bytes of shared memory",
                device.max_shared_bytes
            )
        })
    }
}

/// The plans for two warpgroups, best first.
fn warpgroups(
    problem: &Problem<'_>,
    fragment: [u32; 3],
    plan: Plan,
    device: &Capabilities,
) -> impl Iterator<Item = Planes> {
    // A bias or a function takes more registers for each score.
    let keys = [128, 64, 32].into_iter().skip(usize::from(!problem.is_plain()));
    let keys = keys.filter(|_| device.warpgroups && problem.rows() > FEW_ROWS);
    keys.filter_map(move |keys| {
        Planes::new(MmaKind::Wgmma, (8, [16, keys]), fragment, plan, device)
    })
    .flat_map(move |planes| {
        let uses_tma = device.tensor_maps && planes.tensor_maps(problem, plan).is_some();
        let forms = [(3, true), (2, true), (3, false), (2, false)];
        forms.map(|(stages, holds_queries)| Planes { stages, holds_queries, uses_tma, ..planes })
    })
}

/// The plans for planes of `size`, best first.
fn planes(
    problem: &Problem<'_>,
    fragment: [u32; 3],
    size: u32,
    plan: Plan,
    device: &Capabilities,
) -> impl Iterator<Item = Planes> {
    // More rows read each staged key less often. NVIDIA's compiler has room for 128 of the result and 64 scores in
    // a unit, and others for half of that.
    let held = if device.mixed_widths && problem.rows() > FEW_ROWS && problem.is_plain() {
        128
    } else {
        64
    };
    let most = if problem.rows() > FEW_ROWS { size } else { 0 };
    let rows = 1 << (held * size / plan.depth.max(plan.width)).min(most).max(fragment[0]).ilog2();
    let forms = match held {
        128 => [(rows, true), (rows, false), (rows / 2, true), (rows / 2, false)],
        _ => [(rows, true), (rows / 2, true), (rows, false), (rows / 2, false)],
    };
    let options = [(4, 1), (4, 2), (8, 4), (4, 4), (2, 2), (2, 4), (1, 4)];
    forms.into_iter().flat_map(move |(rows, holds_queries)| {
        let keys = (held / 2 * size / rows.max(1)).min(64);
        options.into_iter().filter_map(move |(count, parts)| {
            let planes =
                Planes::new(MmaKind::Cmma, (count, [rows, keys / parts]), fragment, plan, device)?;
            Some(Planes { holds_queries, ..planes })
        })
    })
}
