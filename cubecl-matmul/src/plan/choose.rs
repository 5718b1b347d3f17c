//! Picks a plan from the problem and the device's properties, without running anything.

use super::fit::fit;
use super::rounds::MIN_STEPS;
use super::{
    BLOCK_TERMS, LONGEST_SUM, MatmulPlan, STREAMED_ROWS, cost, lanes, quantized, warpgroups,
    winners,
};
use crate::precision::Precision;
use crate::problem::{FEW_ROWS, Problem};
use crate::tiling::{Loading, MAX_SPLITS, TILES};
use crate::{Tile, Tiling};
use cubecl_core::{Client, Elem, Error};
use cubecl_tile::Strategy;

const CYCLIC: Loading = Loading::Async(Strategy::Cyclic);

/// The plans that can run, best first. There is at least one.
pub(crate) fn ranked(
    client: &Client,
    problem: &Problem<'_>,
    precision: Precision,
    tile: Option<Tile>,
    forced: Option<Tiling>,
) -> Result<Vec<MatmulPlan>, Error> {
    let tiles = TILES.into_iter().map(|(tile, _)| tile);
    let suits = |tile| {
        let device = client.capabilities();
        // The others take SIMD planes seconds to compile, and lose.
        let is_simd = device.costs.simd_planes && device.planes.is_some();
        match tile {
            _ if problem.rhs.weights.is_some() => quantized::suits(tile, problem, device),
            Tile::Dot if is_simd => problem.size[0] <= 2 * STREAMED_ROWS,
            Tile::Dot => problem.size[0] <= FEW_ROWS,
            _ => (tile == Tile::Panel) == is_simd,
        }
    };
    let tiles = tiles.filter(|&one| tile.map_or(suits(one), |tile| tile == one));
    let blocked = |tiling| blocked(tiling, problem, precision, client);
    let tilings = forced.map_or_else(
        || {
            tiles
                .flat_map(|tile| candidates(tile, problem, client, precision))
                .map(blocked)
                .collect()
        },
        |t| vec![t],
    );
    let fit = |tiling| fit(tiling, problem, precision, client);
    let mut plans: Vec<_> = tilings.iter().filter_map(|&tiling| fit(tiling).ok()).collect();
    if let ([], Some(&tiling)) = (&plans[..], tilings.first()) {
        let reason = format!("{tiling}: {}", fit(tiling).err().unwrap_or_default());
        return Err(Error::unsupported("matmul", reason));
    }
    if forced.is_none() {
        // With nothing to stream, such a plan is another's twin.
        plans.retain(|plan| !plan.tiling().stream_k || plan.sums_bytes > 0);
    }
    if forced.is_none() && !client.capabilities().costs.serial_cubes {
        // A cube that decodes into stages has one step's loads in flight, so several share a multiprocessor.
        let depths = if problem.rhs.weights.is_some() { &[1, 4][..] } else { &[1] };
        let splits = plans.iter().flat_map(|plan| {
            depths.iter().filter_map(|&cubes| split(plan, problem, client, cubes))
        });
        let mut splits: Vec<_> = splits.filter_map(|tiling| fit(tiling).ok()).collect();
        splits.dedup();
        plans.extend(splits);
    }
    plans.sort_by_cached_key(|plan| {
        let estimate = cost::estimate(plan, problem, client) as u128;
        (is_last_resort(plan.tiling().tile, problem, client), estimate)
    });
    let winner = winners::measured(client.info(), problem, precision);
    let winner =
        winner.filter(|winner| forced.is_none() && tile.is_none_or(|tile| tile == winner.tile));
    if let Some(Ok(winner)) = winner.map(blocked).map(fit) {
        plans.retain(|plan| *plan != winner);
        plans.insert(0, winner);
    }
    Ok(plans)
}

fn is_last_resort(tile: Tile, problem: &Problem<'_>, client: &Client) -> bool {
    let fixed_planes = client.capabilities().planes.is_some_and(|planes| planes.fixed().is_some());
    let costs = client.capabilities().costs;
    match tile {
        Tile::Dot => false,
        // One row uses each element once, so a stage only delays it.
        _ if problem.size[0] == 1 && !costs.shared_memory_is_cached => true,
        Tile::Cmma => costs.emulated_tensor_cores,
        Tile::Plane => !fixed_planes,
        // Where shuffles are cheaper than loads, `Plane` is better.
        Tile::Unit => fixed_planes && costs.shared_memory_is_cached,
        Tile::Warpgroup | Tile::Panel => false,
    }
}

/// The tiling with enough splits that a long k does not make its sums drift.
fn blocked(tiling: Tiling, problem: &Problem<'_>, precision: Precision, client: &Client) -> Tiling {
    /// A workspace passes this only where sums would otherwise pass [`LONGEST_SUM`].
    const MODEST_BYTES: u64 = 1 << 28;
    let sharers = if tiling.tile == Tile::Dot { tiling.workers[0] } else { 1 };
    let terms = problem.size[2].div_ceil(sharers);
    if precision.accumulator != Elem::F32 || terms <= LONGEST_SUM {
        return tiling;
    }
    let parts = |len: u32| terms.div_ceil(len).next_power_of_two().min(MAX_SPLITS);
    let fitting = |bytes: u64| {
        let splits = (bytes / 4).min(i32::MAX as u64) / problem.outputs().max(1);
        1 << splits.max(1).ilog2()
    };
    let splits = fitting(MODEST_BYTES).clamp(parts(LONGEST_SUM), parts(BLOCK_TERMS));
    let splits = splits.min(fitting(client.capabilities().max_buffer_bytes));
    Tiling { splits: splits.max(tiling.splits), ..tiling }
}

/// The tiling with as many splits as give each multiprocessor so many `cubes`, if it has under half without.
fn split(plan: &MatmulPlan, problem: &Problem<'_>, client: &Client, cubes: u32) -> Option<Tiling> {
    let tiles = cost::tiles(plan.tiling(), &problem.under(plan.tiling()));
    let room = f64::from(cubes * cost::parallelism(client)) / tiles;
    let Tiling { cube: [.., k], splits, .. } = plan.tiling();
    let most = (room as u32).min((problem.size[2] / k / MIN_STEPS).min(64) / splits);
    (most > 1).then(|| Tiling { splits: splits << most.ilog2(), ..plan.tiling() })
}

/// Tilings of which a device may run only some. There is at least one.
fn candidates(
    tile: Tile,
    problem: &Problem<'_>,
    client: &Client,
    precision: Precision,
) -> Vec<Tiling> {
    let (device, lanes) = (client.capabilities(), lanes(precision.stage));
    let team = device.planes.map_or(1, |planes| planes.min);
    let direct = |cube, workers| Tiling::new(tile, cube, workers, Loading::Direct, 0);
    // Where copies are emulated, loading through registers is the only way to load ahead.
    let staged = |shapes: &[([u32; 3], [u32; 2])]| -> Vec<_> {
        let loadings = match (device.async_copies, problem.is_mixed()) {
            (false, false) if tile == Tile::Cmma && device.costs.overlaps_copies => {
                &[(CYCLIC, 3), (CYCLIC, 2), (Loading::Sync, 2)][..]
            }
            (false, _) => &[(Loading::Sync, 2)],
            (true, false) => &[(CYCLIC, 4), (CYCLIC, 3), (Loading::Sync, 2)],
            // The operand that is converted goes through registers, and the other is copied.
            (true, true) => &[(CYCLIC, 2), (Loading::Sync, 2)],
        };
        let each = |&(cube, workers)| {
            loadings.iter().map(move |&(how, stages)| Tiling::new(tile, cube, workers, how, stages))
        };
        shapes.iter().flat_map(each).collect()
    };
    // 64 bytes of each line, which is two of a GPU's memory sectors.
    let k = 4 * lanes;
    // Only `dot` and `panel` take quantised weights without a stage.
    let (format, costs) = (problem.rhs.format(), device.costs);
    let [is_simd, is_cached] =
        [costs.simd_planes, costs.shared_memory_is_cached].map(|holds| holds && format.is_none());
    let mut tilings = match (tile, is_cached) {
        (Tile::Warpgroup, _) if format.is_some() => Vec::new(),
        (Tile::Warpgroup, _) => return warpgroups::candidates(problem, client, precision),
        (Tile::Dot, _) if let Some(format) = format => quantized::dots(format, problem, device),
        (Tile::Panel, _) => {
            let rows = problem.size[0].clamp(1, STREAMED_ROWS).next_power_of_two();
            let streamed =
                (problem.size[0] <= 2 * STREAMED_ROWS).then_some([rows, 4096 / rows.max(2), 4]);
            let packed = (problem.size[0] > FEW_ROWS || format.is_some()).then_some([
                [256, 1024, 256],
                [256, 1024, 128],
                [512, 512, 128],
            ]);
            streamed
                .into_iter()
                .chain(packed.into_iter().flatten())
                .map(|cube| direct(cube, [1, 1]))
                .collect()
        }
        (Tile::Dot, _) if is_simd => vec![direct([1, 8, team], [team, 1])],
        (Tile::Plane, _) if is_simd => vec![direct([4, 2 * team, team], [1, 1])],
        (Tile::Unit, _) if is_simd => vec![direct([4, 2 * team, 4], [1, team])],
        // A processor has caches where a GPU has shared memory, and its loads are what is dear.
        (Tile::Plane | Tile::Unit, true) => {
            let (units, workers) = if tile == Tile::Unit { (8, [1, 8]) } else { (team, [1, 1]) };
            // Its compiler takes some 10 ms over each narrow store, so those get a smaller tile.
            let shapes = match precision.output.size() {
                ..4 => [[16, 4, 8], [8, 4, 8], [2, 8, 8]],
                _ => [[32, 8, 4], [8, 8, 4], [2, 8, 4]],
            };
            shapes.map(|[m, n, k]| direct([m, n * units, k], workers)).into()
        }
        // Runs of a line, whichever way the lines go. Compiling takes 5 ms for each element that a
        // unit loads in a step, and more of them are no faster.
        (Tile::Dot, true) => [[1, 128, 1], [1, 16, 16]].map(|cube| direct(cube, [1, 8])).into(),
        (Tile::Cmma, true) => staged(&[([32, 32, 16], [1, 1])]),
        // A narrow plane has fewer registers between its units, and takes a smaller part.
        (Tile::Cmma, _) if team < 32 => staged(&[
            ([128, 128, k], [4, 4]),
            ([128, 64, k], [4, 4]),
            ([128, 64, k / 2], [4, 4]),
            ([128, 64, k / 2], [8, 4]),
            ([64, 64, k], [2, 2]),
            ([64, 64, k], [4, 4]),
            ([64, 64, k / 2], [4, 4]),
            ([64, 32, k / 2], [4, 4]),
            ([32, 32, k / 2], [4, 4]),
            ([16, 64, k], [1, 4]),
            ([16, 64, k / 2], [2, 4]),
        ]),
        (Tile::Cmma, _) => {
            // A part of 64 by 64 leaves no registers to load through.
            let wide = [([128, 256, k], [2, 4]), ([128, 128, k], [2, 2])];
            let mut tilings = staged(&wide);
            tilings.retain(|tiling| tiling.loading != Loading::Sync);
            tilings.extend(staged(&[
                ([128, 128, k], [2, 4]),
                // Operands that load an element at a time need a register for each.
                ([128, 128, k / 2], [2, 4]),
                ([128, 64, k], [2, 2]),
                ([64, 64, k], [2, 2]),
                ([32, 64, 2 * k], [1, 4]),
                ([16, 64, 2 * k], [1, 4]),
                ([32, 32, k], [2, 2]),
            ]));
            tilings
        }
        // Loading ahead through registers leaves too few for the first.
        (Tile::Plane, _) => staged(
            &[
                ([128, 8 * team, 8], [8, 1]),
                ([128, 4 * team, 16], [8, 1]),
                ([64, 2 * team, 16], [4, 1]),
                ([16, team, 16], [4, 1]),
                ([32, team, 8], [32, 1]),
            ][usize::from(!device.async_copies)..],
        ),
        // From an accumulator of 8 by 16 for each unit down to 4 by 2. Loading ahead through registers leaves
        // none for the first two.
        (Tile::Unit, _) => staged(
            &[
                ([128, 256, 8], [16, 16]),
                ([128, 128, 32], [16, 16]),
                ([128, 128, 16], [16, 16]),
                ([128, 128, 8], [16, 16]),
                ([64, 128, 16], [16, 16]),
                ([64, 64, 16], [16, 16]),
                ([64, 64, 8], [16, 16]),
                ([32, 64, 16], [8, 16]),
                ([32, 32, 16], [8, 16]),
                ([16, 32, 16], [4, 16]),
            ][if device.async_copies { 0 } else { 2 }..],
        ),
        // Eight vectors in flight for each unit, with units first along k and then along n.
        (Tile::Dot, _) => {
            // A narrower right operand has more terms in a vector, where its registers stay packed.
            let is_packed = device.mixed_widths && problem.rhs.contiguity(1).0;
            let more =
                if is_packed { (super::lanes(problem.rhs.elem()) / lanes).max(1) } else { 1 };
            let (long, short) =
                (direct([1, 8 * lanes, 256 * more], [32, 8]), direct([1, 64, 16], [2, 32]));
            let run = 4 * lanes * 32 * more;
            match problem.rhs.contiguity(1).0 {
                // Small cubes end more evenly, where lines along k allow them.
                true if problem.size[2] >= run => vec![direct([1, 4, run], [32, 4]), short],
                true => vec![long, short],
                false => vec![direct([1, 8 * lanes, 512], [64, 8]), long, short],
            }
        }
    };
    // Some step must divide the shortest block that can have a scale.
    if tile == Tile::Cmma && k > 32 && problem.scale_blocks() != [None; 2] {
        tilings.push(Tiling::new(tile, [64, 64, 32], [2, 2], Loading::Sync, 2));
    }
    if problem.is_mixed() {
        tilings.extend(quantized::deep_steps(tile, device));
    }
    tilings
}
