//! What a `warpgroup` tile asks of its operands and its result, and the tilings that are weighed for it.

use super::fit::require;
use super::repack::{MAX_REPACKED_BYTES, is_held, suits_wgmma};
use super::{BARRIER_BYTES, KernelPlan, Repack, cost, lanes};
use crate::precision::Precision;
use crate::problem::{Problem, contiguity, merged_batches};
use crate::tiling::Loading;
use crate::{Tile, Tiling};
use cubecl_core::pipeline::WARPGROUP_ROWS;
use cubecl_core::{Capabilities, Client, RawTensor};
use cubecl_tile::Strategy;

/// A step takes this much of each line, which is the widest swizzle.
const LINE_BYTES: u32 = 128;

/// Fits the stages and the store to `problem` and `out`, and returns the copies that TMA then needs.
pub(super) fn fit(
    plan: &mut KernelPlan,
    problem: &Problem<'_>,
    out: &RawTensor<'_>,
    device: &Capabilities,
) -> Result<[Option<Repack>; 2], String> {
    let (Precision { stage, output, .. }, tiling) = (plan.precision, plan.tiling);
    let mut repacks = [None; 2];
    if tiling.loading == Loading::Tma {
        repacks = fit_tma(plan, problem, device)?;
        let has_map = merged_batches(out).is_some_and(|out| {
            let (out, tile, swizzle) = plan.out_slabs().tensor_map(out);
            out.tiles_refusal(&tile, swizzle, true).is_none()
        });
        plan.stores_by_tma = has_map && device.has_type(output) && output.size() > 1;
    }
    for side in [&mut plan.lhs, &mut plan.rhs] {
        require!(
            side.is_k_major() || stage.size() == 2 || is_held(side.k_axis, stage),
            "without `tma`, {stage} operands must be contiguous along k"
        );
        side.load_width = side.load_width.min(lanes(stage));
        (side.swizzled, side.feeds_wgmma, side.read_width) = (true, true, 1);
    }
    if plan.stores_by_tma {
        plan.out_width = 2;
        // A warpgroup waits for memory at each slab that it has no room for.
        let all = tiling.cube[1] / plan.out_slabs().layout().shape()[1];
        let fits = |&slabs: &u32| {
            KernelPlan { slabs, ..*plan }.shared_bytes() <= device.max_shared_bytes.into()
        };
        plan.slabs = (1..=all).rev().find(fits).unwrap_or(1);
    } else if !contiguity(out, 1).0 {
        // Down the columns, units already hold neighbours.
        let columns = if tiling.cube[1].is_multiple_of(32) { 32 } else { 16 };
        plan.epilogue_tile.shared = Some((columns, columns + 8));
        plan.out_width = plan.out_width.min(8);
    }
    Ok(repacks)
}

fn fit_tma(
    plan: &mut KernelPlan,
    problem: &Problem<'_>,
    device: &Capabilities,
) -> Result<[Option<Repack>; 2], String> {
    let Tiling { cube: [.., k], cluster, .. } = plan.tiling;
    require!(k <= 256, "a step is at least 32 bytes, and at most 256 elements");
    require!(cluster <= device.max_cluster, "the device has no clusters of {cluster}");
    require!(problem.outputs() > 0 && problem.size[2] > 0, "an empty tensor has no tensor map");
    let repacks = Repack::needed(problem, plan.precision);
    let bytes = repacks.iter().flatten().map(Repack::bytes).fold(0, u64::saturating_add);
    let most = MAX_REPACKED_BYTES.min(device.max_buffer_bytes);
    require!(bytes <= most, "it would repack {bytes} bytes of operands, and the limit is {most}");
    for (side, repack) in [&mut plan.lhs, &mut plan.rhs].into_iter().zip(repacks) {
        side.load_width = 1;
        if repack.is_some() {
            side.col_major = side.k_axis == 0;
        }
    }
    let lines = plan.rhs.tile[1 - plan.rhs.axis()];
    require!(
        lines.is_multiple_of(8 * cluster),
        "each cube of the cluster needs whole eights of lines to load"
    );
    Ok(repacks)
}

/// The tilings of the product, and those of its transpose where that has a better shape or needs less copying.
pub(super) fn candidates(
    problem: &Problem<'_>,
    client: &Client,
    precision: Precision,
) -> Vec<Tiling> {
    let (mut tilings, swapped) = (as_it_is(problem, client, precision), problem.clone().swapped());
    let copied = |problem| -> u64 {
        Repack::needed(problem, precision)
            .iter()
            .flatten()
            .map(Repack::bytes)
            .fold(0, u64::saturating_add)
    };
    // TMA takes longer over the rows past an edge than over those that it loads.
    let has_few_rows = problem.size[0] < WARPGROUP_ROWS && problem.size[0] < problem.size[1];
    if has_few_rows || copied(&swapped) < copied(problem) {
        let by_tma = as_it_is(&swapped, client, precision).into_iter();
        let by_tma = by_tma.filter(|tiling| tiling.loading == Loading::Tma);
        tilings.extend(by_tma.map(|tiling| Tiling { swaps: true, ..tiling }));
    }
    tilings
}

/// Each has as many stages as fit.
fn as_it_is(problem: &Problem<'_>, client: &Client, precision: Precision) -> Vec<Tiling> {
    let (device, k) = (client.capabilities(), LINE_BYTES / precision.stage.size() as u32);
    let staged = |tiling @ Tiling { cube: [m, n, _], .. }: Tiling| {
        let store = 2 * tiling.consumers() * m * LINE_BYTES + BARRIER_BYTES as u32;
        let stages = device.max_shared_bytes.saturating_sub(store) / ((m + n) * LINE_BYTES);
        Tiling { stages: stages.clamp(2, 16), ..tiling }
    };
    let tiling = |loading, groups: u32, n: u32| {
        staged(Tiling::new(
            Tile::Warpgroup,
            [groups * WARPGROUP_ROWS, n, k],
            [groups, 1],
            loading,
            0,
        ))
    };
    let tma = |groups, n| tiling(Loading::Tma, groups, n);
    let paired = |tiling| Tiling { cluster: 2, ..tiling };
    let repacks = Repack::needed(problem, precision);

    // A line across k is cut into boxes that divide it, and narrow ones are slow.
    let is_k_major = repacks[1].is_some() || problem.rhs.contiguity(1).0;
    let widest = if precision.stage.is_fp8() { 208 } else { 256 };
    let rounds = |tiling| cost::tiles(tiling, problem) / f64::from(cost::parallelism(client));
    // The width whose rounds end soonest, where a tile's other costs are worth 64 columns.
    let filling = |groups| {
        let is_usual = |n: u32| n >= 32 && n.is_power_of_two();
        let widths =
            (16..widest).step_by(16).filter(|&n| !is_usual(n) && (is_k_major || n % 32 == 0));
        let time = |&n: &u32| rounds(tma(groups, n)).ceil() * f64::from(n + 64 + n % 32);
        widths.min_by(|a, b| time(a).total_cmp(&time(b))).unwrap_or(192)
    };
    let shared = [(2, 256), (2, 128), (2, filling(2)), (2, 64), (1, 128), (1, 64)];
    let shared = shared.map(|(groups, n)| tma(groups, n));
    let mut tilings = [shared, shared.map(paired)].concat();
    tilings.extend([(1, 256), (1, 32), (1, filling(1))].map(|(groups, n)| tma(groups, n)));
    // A cube takes turns only if it has several tiles.
    let turns = [tma(1, 256), paired(tma(1, 256)), paired(tma(1, filling(1))), tma(1, 128)];
    let turns = turns.into_iter().filter(|&tiling| rounds(tiling) > 1.0);
    tilings.extend(turns.map(|tiling| staged(Tiling { ping_pong: true, ..tiling })));
    let streams = [tma(2, 256), paired(tma(2, 256)), tma(2, 128)];
    tilings.extend(streams.map(|tiling| Tiling { stream_k: true, ..tiling }));

    if problem.is_mixed() {
        tilings.extend(super::quantized::deep_steps(Tile::Warpgroup, device));
    }
    // Units can copy whole vectors from where TMA cannot, as from a convolution's windows.
    let is_copied = [(&problem.lhs, 1), (&problem.rhs, 0)].iter().all(|&(source, k_axis)| {
        suits_wgmma(source, k_axis, precision.stage)
            && source.contiguity(lanes(source.elem())).1 == lanes(precision.stage)
    });
    if is_copied && repacks != [None; 2] {
        tilings.extend([(2, 256), (2, 128), (2, 64), (1, 64)].map(|(groups, n)| {
            let tiling = tiling(Loading::Async(Strategy::Cyclic), groups, n);
            Tiling { stages: tiling.stages.min(4), ..tiling }
        }));
    }
    tilings
}
