//! Works out a tiling's plan, or why it cannot run.

use super::{KernelPlan, MatmulPlan, Operand, WARPGROUP_ROWS, lanes};
use crate::fusion::Needs;
use crate::kernel::{AsyncFullLoadingStrategy, TilingLayout};
use crate::precision::Precision;
use crate::problem::{Problem, as_lines, contiguity, imagined};
use crate::source::Source;
use crate::tiling::Loading;
use crate::{Tile, Tiling};
use cubecl_core::pipeline::TensorMapKey;
use cubecl_core::{Capabilities, Client, DeviceClass, Elem};
use cubecl_std::RawTensor;

/// Multiplications that one unit may have in its loop, past which compiling takes minutes.
const MAX_UNROLLED: u64 = 1 << 13;

macro_rules! require {
    ($holds:expr, $($why_not:tt)*) => {
        if !$holds {
            return Err(format!($($why_not)*));
        }
    };
}

pub fn fit(
    tiling: Tiling,
    problem: &Problem<'_>,
    precision: Precision,
    client: &Client,
) -> Result<MatmulPlan, String> {
    let device = client.capabilities();
    let Tiling { tile, cube: [m, n, k], loading, stages, splits, .. } = tiling;
    let loads = match tile {
        Tile::Warpgroup => loading == Loading::Tma,
        Tile::Cmma => !matches!(loading, Loading::Tma | Loading::Direct),
        Tile::Dot => loading == Loading::Direct,
        _ => loading != Loading::Tma,
    };
    require!(loads, "a `{tile}` tile cannot be loaded that way");
    require!(tiling.cluster == 1 || loading == Loading::Tma, "only `tma` runs in clusters");
    let (mut types, mut out, mut workspace_bytes) = (precision, problem.out.clone(), 0);
    if splits > 1 {
        let (steps, sums) =
            (problem.size[2].div_ceil(k), problem.outputs().saturating_mul(splits.into()));
        require!(splits <= steps, "k has too few steps for {splits} splits");
        require!(sums <= i32::MAX as u64, "its {sums} partial sums are too many");
        (types.output, workspace_bytes) =
            (types.accumulator, sums * types.accumulator.size() as u64);
        out = imagined(&out.shape(), types.output, &out);
    }

    let team = team(tile, device)?;
    let fragment = fragment(tiling, team, types, device)?;
    let operand = |source: &Source<'_>, tile: [u32; 2], piece: [u32; 2], depth_axis| {
        let (col_major, widest) = source.contiguity(lanes(types.input));
        let axis = usize::from(!col_major);
        let (load_width, read_width) = match loading {
            Loading::Direct => (widest.min(piece[axis]), widest.min(piece[axis])),
            _ => (widest.min(tile[axis]), piece[axis].min(lanes(types.stage)).min(4)),
        };
        let (elem, swizzled, units) = (types.stage, false, 0);
        Operand {
            tile,
            depth_axis,
            col_major,
            load_width,
            read_width,
            elem,
            stages,
            swizzled,
            units,
        }
    };
    // A split's fused steps are all in its second launch.
    let needs = if splits == 1 { problem.fusion.needs(precision) } else { Needs::default() };
    // A cluster's cubes are one under another.
    let whole = [m * tiling.cluster, n, k];
    let mut plan = KernelPlan {
        tiling,
        precision: types,
        team,
        fragment,
        lhs: operand(&problem.lhs, [m, k], [fragment[0], fragment[2]], 1),
        rhs: operand(&problem.rhs, [k, n], [fragment[2], fragment[1]], 0),
        out_width: match contiguity(&out, lanes(types.output)) {
            (false, width) => width,
            (true, _) => 1,
        },
        scratch: (0, 0),
        ragged: [0, 1, 2].map(|axis| !problem.size[axis].is_multiple_of(whole[axis])),
        biased: false,
        bias_len: 0,
        rolled_store: false,
    };
    (plan.lhs.units, plan.rhs.units) = (plan.units(), plan.units());
    match tile {
        Tile::Warpgroup => {
            let (lhs, rhs) = (&problem.lhs, &problem.rhs);
            require!(
                lhs.windows.or(rhs.windows).is_none(),
                "a tensor map cannot unfold these windows"
            );
            fit_warpgroups(&mut plan, [&lhs.tensor, &rhs.tensor, &out], device)?;
        }
        Tile::Cmma => fit_cmma(&mut plan, device),
        Tile::Dot => fit_dot(&mut plan),
        _ => plan.out_width = plan.out_width.min(plan.adjacent_columns()),
    }
    // The copy engine minds the edges, so one kernel serves every shape that is not read by position.
    if loading == Loading::Tma {
        let [rows, columns, _] = plan.ragged.map(|ragged| ragged && needs.positions);
        plan.ragged = [rows, columns, false];
    }
    if let Loading::Async(strategy) = loading {
        require!(plan.pieces() > 1, "a ring reads a piece ahead, so a step must be at least two");
        strategy.check(&plan.lhs).and(strategy.check(&plan.rhs))?;
    }
    check_limits(&plan, device)?;
    fit_steps(&mut plan, needs, problem.bias_axis(), client);
    Ok(MatmulPlan { kernel: plan, precision, workspace_bytes })
}

/// Units in a worker. Where planes vary, each holds a whole number of the narrowest.
pub fn team(tile: Tile, device: &Capabilities) -> Result<u32, String> {
    match (tile, device.planes) {
        (Tile::Unit | Tile::Dot, _) => Ok(1),
        (Tile::Warpgroup, _) if device.warpgroups && device.tensor_maps => Ok(128),
        (Tile::Warpgroup, _) => Err("the device has no warpgroups with tensor maps".into()),
        (_, Some(planes)) => Ok(planes.min),
        (_, None) => Err("the device has no plane operations".into()),
    }
}

fn fragment(
    tiling: Tiling,
    team: u32,
    types: Precision,
    device: &Capabilities,
) -> Result<[u32; 3], String> {
    let Tiling { tile, cube: [m, n, k], workers, .. } = tiling;
    let (rows, columns) = (m / workers[0], n / workers[1]);
    let fragment = match tile {
        Tile::Warpgroup => [rows, columns, k.min(2 * lanes(types.stage))],
        Tile::Cmma if rows * columns > 0 => matrix_shape([rows, columns, k], types, device)?,
        Tile::Dot => [m, columns, k / workers[0]],
        _ => [rows, columns / team, if tiling.loading == Loading::Direct { k } else { k.min(4) }],
    };
    require!(!fragment.contains(&0), "it has more units than work for them");
    require!(tile != Tile::Dot || m == 1, "a `dot` tile has one row");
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

/// The device's largest product in these types that tiles a plane's part.
fn matrix_shape(
    part: [u32; 3],
    types: Precision,
    device: &Capabilities,
) -> Result<[u32; 3], String> {
    let Precision { stage, accumulator, .. } = types;
    let usable = device.matrices.iter().filter(|matrix| {
        (matrix.input, matrix.accumulator) == (stage, accumulator)
            && part.iter().zip(matrix.shape).all(|(part, len)| part.is_multiple_of(len))
    });
    usable.map(|matrix| matrix.shape).max_by_key(|[m, n, k]| m * n * k).ok_or_else(|| {
        let offered: Vec<_> = device.matrices.iter().map(ToString::to_string).collect();
        let offered = if offered.is_empty() { "none".into() } else { offered.join(", ") };
        let [m, n, k] = part;
        format!("no tensor-core product of {stage} to {accumulator} tiles {m}x{n}x{k}; the device has {offered}")
    })
}

fn fit_cmma(plan: &mut KernelPlan, device: &Capabilities) {
    // Swizzled fragments load whole pieces of a line, and only 16-bit ones can be transposed.
    let swizzles = |side: Operand| {
        (side.runs_along_k() || side.elem.size() == 2)
            && side.tile[side.axis()] >= 2 * lanes(side.elem)
            && side.load_width <= lanes(side.elem)
            && device.has_type(side.elem.storage())
    };
    let swizzled = device.swizzles && swizzles(plan.lhs) && swizzles(plan.rhs);
    (plan.lhs.swizzled, plan.rhs.swizzled) = (swizzled, swizzled);

    // Rows leave 64 bytes at a time, from lines that padding keeps in different banks, if that fits.
    let [m, n, _] = plan.fragment;
    let columns = (4 * lanes(plan.precision.output)).clamp(n, plan.worker_tile()[1]);
    plan.scratch = (columns, columns + 8);
    if plan.shared_bytes() > device.max_shared_bytes.into() || !n.is_multiple_of(8) {
        plan.scratch = (n, n);
    }
    plan.out_width = plan.out_width.min((m * plan.scratch.0 / plan.team).clamp(1, n)).min(8);
}

fn fit_dot(plan: &mut KernelPlan) {
    // Both operands deal their terms to the units alike.
    let run = if plan.rhs.col_major { plan.rhs.read_width } else { 1 };
    let width = plan.lhs.load_width.min(run);
    (plan.lhs.load_width, plan.lhs.read_width, plan.out_width) = (width, width, 1);
}

fn fit_warpgroups(
    plan: &mut KernelPlan,
    tensors: [&RawTensor<'_>; 3],
    device: &Capabilities,
) -> Result<(), String> {
    let Precision { input, stage, accumulator, output } = plan.precision;
    let (Tiling { cube: [_, n, k], workers, cluster, .. }, [rows, _, depth]) =
        (plan.tiling, plan.fragment);
    let sums = matches!(
        (stage, accumulator),
        (Elem::F16 | Elem::BF16 | Elem::TF32, Elem::F32) | (Elem::I8 | Elem::U8, Elem::I32)
    );
    let held = device.has_type(input) && device.has_type(output) && output.size() > 1;
    require!(
        sums && held && input == stage.storage(),
        "warpgroups do not take {input}>{stage}>{accumulator}>{output}"
    );
    require!(
        rows == WARPGROUP_ROWS && workers[0] <= 2 && workers[1] == 1 && (16..=256).contains(&n),
        "it needs one or two warpgroups, each of {WARPGROUP_ROWS} rows and all of 16 to 256 columns"
    );
    require!(
        depth == 2 * lanes(stage) && k <= 256,
        "a step is at least 32 bytes, and at most 256 elements"
    );
    require!(cluster <= device.max_cluster, "the device has no clusters of {cluster}");
    for side in [&mut plan.lhs, &mut plan.rhs] {
        require!(
            side.runs_along_k() || stage.size() == 2,
            "{stage} operands must be contiguous along k"
        );
        (side.swizzled, side.load_width, side.read_width) = (true, 1, 1);
    }
    let layouts = [TilingLayout::of(plan.lhs), TilingLayout::of(plan.rhs), plan.out_slab()];
    require!(layouts[1].lines >= 8 * cluster, "each cube of the cluster needs eight lines to load");
    for ((tensor, layout), name) in
        tensors.into_iter().zip(layouts).zip(["left operand", "right operand", "result"])
    {
        let lines = as_lines(tensor, layout.col_major);
        let refusal = lines.map_or(Some("its batch strides are uneven"), |lines| {
            TensorMapKey::refusal(
                lines.binding,
                &lines.axes,
                &layout.tile(1),
                layout.swizzle,
                name == "result",
            )
        });
        require!(
            refusal.is_none(),
            "the {name} has no tensor map: {}",
            refusal.unwrap_or_default()
        );
    }
    plan.out_width = 2;
    Ok(())
}

/// Places the fused steps, which never change whether a plan fits.
fn fit_steps(plan: &mut KernelPlan, needs: Needs, bias_axis: usize, client: &Client) {
    let bias_len = if plan.tiling.tile == Tile::Cmma { plan.tiling.cube[bias_axis] } else { 0 };
    let biased = KernelPlan { biased: true, bias_len, ..*plan };
    let device = client.capabilities();
    // Where its memory would crowd out one of a few cubes, the bias is added on the way out.
    if needs.bias_first && biased.room(device) >= plan.room(device).min(4) {
        *plan = biased;
    }
    // A processor's compiler takes half a minute over a copy of the steps for each sum, and
    // seconds over a `dot` tile's many narrow stores.
    let finishing = needs.finishing || needs.bias_first != plan.biased;
    let long = finishing || plan.tiling.tile == Tile::Dot;
    plan.rolled_store = long && client.info().class == DeviceClass::Software;
}

fn check_limits(plan: &KernelPlan, device: &Capabilities) -> Result<(), String> {
    let (units, most) = (plan.units(), device.max_units.min(device.max_cube_dim[0]));
    require!(units <= most, "it needs {units} units in a cube, and the limit is {most}");
    let widest = device.planes.filter(|_| plan.team > 1).map_or(1, |planes| planes.max);
    require!(units >= widest, "its {units} units may not fill a plane of {widest}");
    let (bytes, most) = (plan.shared_bytes(), u64::from(device.max_shared_bytes));
    require!(bytes <= most, "it needs {bytes} bytes of shared memory, and the limit is {most}");
    Ok(())
}
