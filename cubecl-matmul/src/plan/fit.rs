//! Works out a tiling's plan, or why it cannot run.

use super::panels::{self, STREAMED_ROWS, microkernel};
use super::{
    KernelPlan, MatmulPlan, Operand, Rounds, Staging, lanes, promotion, quantized, warpgroups,
};
use crate::epilogue::EpilogueNeeds;
use crate::precision::Precision;
use crate::problem::{Problem, contiguity, imagined};
use crate::source::Source;
use crate::tiling::Loading;
use crate::{Tile, Tiling};
use cubecl_core::{Capabilities, Client, Error};
use cubecl_quant::PART_LEN;
use cubecl_tile::{EpilogueTile, MmaKind, MmaLayout};

/// Multiplications that one unit may have in its loop, past which compiling takes minutes.
const MAX_UNROLLED: u64 = 1 << 13;

macro_rules! require {
    ($holds:expr, $($why_not:tt)*) => {
        if !$holds {
            return Err(format!($($why_not)*));
        }
    };
}
pub(super) use require;

pub(crate) fn fit(
    tiling: Tiling,
    problem: &Problem<'_>,
    precision: Precision,
    client: &Client,
) -> Result<MatmulPlan, String> {
    let device = client.capabilities();
    let Tiling { tile, cube: [m, n, k], loading, stages, splits, .. } = tiling;
    let loads = match tile {
        Tile::Warpgroup => loading != Loading::Direct,
        Tile::Cmma => !matches!(loading, Loading::Tma | Loading::Direct),
        Tile::Dot | Tile::Panel => loading == Loading::Direct,
        _ => loading != Loading::Tma,
    };
    require!(loads, "a `{tile}` tile cannot be loaded that way");
    require!(tiling.cluster == 1 || loading == Loading::Tma, "only `tma` runs in clusters");
    require!(!tiling.stream_k || loading == Loading::Tma, "only `tma` has stream-K");
    require!(!tiling.ping_pong || loading == Loading::Tma, "only `tma` has ping-pong");
    require!(!tiling.stream_k || splits == 1, "stream-K cannot go with a split");
    require!(n.is_power_of_two() || loading == Loading::Tma, "only `tma` loads {n} columns");
    require!(!tiling.swaps || problem.rhs.weights.is_none(), "quantised weights stay on the right");
    let problem = &*problem.under(tiling);
    let (mut types, mut out, mut sums_bytes) = (precision, problem.out.clone(), 0);
    if splits > 1 {
        let (steps, sums) =
            (problem.size[2].div_ceil(k), problem.outputs().saturating_mul(splits.into()));
        require!(splits <= steps, "k has too few steps for {splits} splits");
        require!(sums <= i32::MAX as u64, "its {sums} partial sums are too many");
        (types.output, sums_bytes) = (types.accumulator, sums * types.accumulator.size() as u64);
        out = imagined(&out.shape(), types.output, &out);
    }

    let mma = mma_layout(tiling, types, device)?;
    let (team, fragment) = match tile {
        Tile::Panel => panel_shape(tiling, device)?,
        _ => {
            let workers = tiling.workers[0] * tiling.workers[1] * tiling.consumers();
            let team = mma.map_or(1, |mma| mma.units() / workers);
            (team, fragment(tiling, mma, types)?)
        }
    };
    // A SIMD register loads its units' scalars together.
    let is_scalar = tile == Tile::Panel || device.costs.simd_planes && loading == Loading::Direct;
    let operand = |source: &Source<'_>, tile: [u32; 2], block: [u32; 2], k_axis| {
        let (col_major, widest) =
            source.contiguity(if is_scalar { 1 } else { lanes(source.elem()) });
        let axis = usize::from(!col_major);
        let (input, format) = (source.elem(), source.format());
        // A decoder writes vectors of its own to the stage.
        let widest = if format.is_some() { lanes(types.stage).max(4) } else { widest };
        let staging = match loading {
            Loading::Direct | Loading::Tma => Staging::None,
            Loading::Async(how) if format.is_none() && input == types.stage.storage() => {
                Staging::Copies(how)
            }
            Loading::Async(how) if stages > 2 => Staging::Immediate(how),
            _ => Staging::Registers,
        };
        let (load_width, read_width) = match loading {
            Loading::Direct => (widest.min(block[axis]), widest.min(block[axis])),
            _ => (widest.min(tile[axis]), block[axis].min(lanes(types.stage)).min(4)),
        };
        let (elem, swizzled, units) = (types.stage, false, 0);
        let along = source.tensor.axes[source.tensor.axes.len() - 2 + axis];
        let dense = is_scalar && source.windows.is_none() && along.1 == 1;
        Operand {
            tile,
            k_axis,
            col_major,
            dense,
            load_width,
            read_width,
            input,
            format,
            staging,
            elem,
            stages,
            swizzled,
            feeds_wgmma: false,
            units,
        }
    };
    // A split's epilogue is all in its second launch.
    let mut needs =
        if splits == 1 { problem.epilogue.needs(precision) } else { EpilogueNeeds::default() };
    // A cluster's cubes are one under another.
    let whole = [m * tiling.cluster, n, k];
    let mut plan = KernelPlan {
        tiling,
        precision: types,
        mma,
        team,
        fragment,
        lhs: operand(&problem.lhs, [m, k], [fragment[0], fragment[2]], 1),
        rhs: operand(&problem.rhs, [k, n], [fragment[2], fragment[1]], 0),
        scales: problem.scale_blocks(),
        out_width: match contiguity(&out, lanes(types.output)) {
            (false, width) => width,
            (true, _) => 1,
        },
        stores_by_tma: false,
        slabs: 2,
        fetches_ahead: false,
        epilogue_tile: EpilogueTile::default(),
        ragged: [0, 1, 2].map(|axis| !problem.size[axis].is_multiple_of(whole[axis])),
        biased: false,
        bias_len: 0,
    };
    (plan.lhs.units, plan.rhs.units) = (plan.units(), plan.units());
    let (mut repacks, mut rounds) = ([None; 2], None);
    if let Some(format) = plan.rhs.format {
        quantized::fit(&mut plan, format, problem, device)?;
        needs.bias_first &= tile != Tile::Dot;
    } else {
        require!(
            tile != Tile::Dot || m == 1,
            "a `dot` tile has one row, unless the weights are quantised"
        );
    }
    match tile {
        Tile::Warpgroup => repacks = warpgroups::fit(&mut plan, problem, &out, device)?,
        Tile::Cmma => fit_cmma(&mut plan, device),
        Tile::Dot => fit_dot(&mut plan),
        // One that packs tests edges only as it does so, and one kernel serves every size.
        Tile::Panel => {
            (plan.out_width, plan.ragged) = (1, plan.ragged.map(|edge| edge || m > STREAMED_ROWS))
        }
        _ => {
            let (lhs, run) = ((plan.lhs.axis(), plan.lhs.read_width), plan.adjacent_columns());
            plan.mma = mma.map(|mma| mma.reading(fragment[2], lhs, run));
            plan.out_width = plan.out_width.min(run);
        }
    }
    if loading == Loading::Tma {
        // TMA minds the edges, so one kernel serves every shape that is not read or written by position.
        let positions = needs.positions || !plan.stores_by_tma;
        plan.ragged = [plan.ragged[0] && positions, plan.ragged[1] && positions, false];
        let parts = rounds.insert(Rounds::new(tiling, problem, client)?).parts();
        sums_bytes += u64::from(parts * whole[0] * n) * types.accumulator.size() as u64;
        // Each part of a tile would start from the bias.
        needs.bias_first &= parts == 0;
    }
    if let Loading::Async(strategy) = loading {
        require!(
            plan.k_blocks() > 1 || tile == Tile::Warpgroup,
            "a pipeline reads a k-block ahead, so a step must be at least two"
        );
        let refusal = |side: Operand| {
            let refusal = side.config().copy_refusal(strategy, side.load_width, side.units);
            refusal.filter(|_| side.staging != Staging::Registers)
        };
        refusal(plan.lhs).or(refusal(plan.rhs)).map_or(Ok(()), Err)?;
    }
    promotion::check(&plan)?;
    needs.bias_first &= !plan.scales_result().contains(&true);
    check_limits(&plan, device)?;
    fit_epilogue(&mut plan, needs, problem.bias_axis(), device);
    let extent = (tile == Tile::Panel).then(|| panels::best_extent(&plan, problem, device).0);
    Ok(MatmulPlan { kernel: plan, precision, extent, repacks, rounds, sums_bytes })
}

fn mma_layout(
    tiling: Tiling,
    types: Precision,
    device: &Capabilities,
) -> Result<Option<MmaLayout>, String> {
    let kind = match tiling.tile {
        Tile::Warpgroup => MmaKind::Wgmma,
        Tile::Cmma => MmaKind::Cmma,
        Tile::Plane => MmaKind::Plane,
        Tile::Unit => MmaKind::Unit,
        Tile::Dot | Tile::Panel => return Ok(None),
    };
    let has_hopper = device.warpgroups && device.tensor_maps;
    require!(kind != MmaKind::Wgmma || has_hopper, "the device has no warpgroups with tensor maps");
    let types = [types.stage, types.accumulator];
    let layout = MmaLayout::with_workers(device, kind, types, tiling.cube, tiling.workers);
    let layout = if tiling.ping_pong { layout.and_then(MmaLayout::ping_pong) } else { layout };
    layout.map(Some).map_err(|error| match error {
        Error::Unsupported { reason, .. } => reason,
        other => other.to_string(),
    })
}

fn fragment(tiling: Tiling, mma: Option<MmaLayout>, types: Precision) -> Result<[u32; 3], String> {
    let Tiling { tile, cube: [m, n, k], workers, .. } = tiling;
    let (rows, columns) = (m / workers[0], n / workers[1]);
    let fragment = match mma.map(|mma| mma.fragment()) {
        None => [m, columns, k / workers[0]],
        _ if tile == Tile::Warpgroup => [rows, columns, 2 * lanes(types.stage)],
        Some([rows, columns, _]) if tiling.loading == Loading::Direct => [rows, columns, k],
        Some(fragment) => fragment,
    };
    require!(!fragment.contains(&0), "it has more units than work for them");
    let product = |lens: [u32; 3]| lens.into_iter().map(u64::from).product::<u64>();
    let unrolled = match tile {
        Tile::Warpgroup => 0,
        Tile::Cmma => 8 * product([rows, columns, k]) / product(fragment),
        Tile::Dot => product(fragment),
        _ => product([fragment[0], fragment[1], k]),
    };
    require!(
        unrolled <= MAX_UNROLLED,
        "a unit's loop would have over {MAX_UNROLLED} multiplications"
    );
    Ok(fragment)
}

/// The units in a `panel` tile's plane, and its microkernel.
fn panel_shape(tiling: Tiling, device: &Capabilities) -> Result<(u32, [u32; 3]), String> {
    let Some(lanes) = device.planes.and_then(|widths| widths.fixed()) else {
        return Err("a `panel` tile needs planes of a fixed width".into());
    };
    let ([m, n, k], fragment @ [_, width, depth]) =
        (tiling.cube, microkernel(tiling.cube[0], lanes, device));
    require!(tiling.workers == [1, 1], "a `panel` tile has one worker");
    require!(
        n >= width && k >= depth,
        "a `panel` tile has at least {width} columns and {depth} terms"
    );
    require!(m > STREAMED_ROWS || k <= 32, "a `panel` tile of so few rows has at most 32 terms");
    Ok((lanes, fragment))
}

fn fit_cmma(plan: &mut KernelPlan, device: &Capabilities) {
    // Swizzled fragments load 16 bytes of a line at a time, and only 16-bit ones can be transposed.
    let swizzles = |side: Operand| {
        (side.is_k_major() || side.elem.size() == 2)
            && side.tile[side.axis()] >= 2 * lanes(side.elem)
            && side.load_width <= lanes(side.elem)
            && device.has_type(side.elem.storage())
    };
    let swizzled = device.swizzles && swizzles(plan.lhs) && swizzles(plan.rhs);
    (plan.lhs.swizzled, plan.rhs.swizzled) = (swizzled, swizzled);

    // Rows leave 64 bytes at a time, from lines that padding keeps in different banks, if that fits.
    let [m, n, _] = plan.fragment;
    let mut columns = (4 * lanes(plan.precision.output)).clamp(n, plan.worker_tile()[1]);
    plan.epilogue_tile.shared = Some((columns, columns + 8));
    if plan.shared_bytes() > device.max_shared_bytes.into() || !n.is_multiple_of(8) {
        columns = n;
        plan.epilogue_tile.shared = Some((n, n));
    }
    plan.out_width = plan.out_width.min((m * columns / plan.team).clamp(1, n)).min(8);
}

fn fit_dot(plan: &mut KernelPlan) {
    // Both operands deal their terms to the units alike.
    let run = match plan.rhs {
        Operand { format: Some(_), .. } => PART_LEN,
        Operand { col_major: true, read_width, .. } => read_width,
        _ => 1,
    };
    let width = plan.lhs.load_width.min(run);
    (plan.lhs.load_width, plan.lhs.read_width, plan.out_width) = (width, width, 1);
}

/// Places the bias and the rest of the epilogue, which never change whether a plan fits.
fn fit_epilogue(
    plan: &mut KernelPlan,
    needs: EpilogueNeeds,
    bias_axis: usize,
    device: &Capabilities,
) {
    let copies = match plan.tiling.loading {
        Loading::Tma => plan.tiling.consumers() * plan.tiling.workers[0],
        _ => u32::from(plan.tiling.tile == Tile::Cmma),
    };
    let bias_len = copies * plan.tiling.cube[bias_axis];
    let biased = KernelPlan { biased: true, bias_len, ..*plan };
    // Where its memory would crowd out one of a few cubes, the bias is added on the way out.
    let starts_from_zero = plan.tiling.tile == Tile::Panel;
    if needs.bias_first && !starts_from_zero && biased.room(device) >= plan.room(device).min(4) {
        *plan = biased;
    }
    // A processor's compiler takes half a minute over a copy of the epilogue for each element, and
    // seconds over a `dot` tile's many narrow stores.
    let computes = needs.computes || needs.bias_first != plan.biased;
    let long = computes || plan.tiling.tile == Tile::Dot;
    plan.epilogue_tile.is_rolled = long && device.costs.slow_compiler;
}

fn check_limits(plan: &KernelPlan, device: &Capabilities) -> Result<(), String> {
    let (units, most) = (plan.units(), device.max_units.min(device.max_cube_dim[0]));
    require!(units <= most, "it needs {units} units in a cube, and the limit is {most}");
    let (bytes, most) = (plan.shared_bytes(), u64::from(device.max_shared_bytes));
    require!(bytes <= most, "it needs {bytes} bytes of shared memory, and the limit is {most}");
    Ok(())
}
