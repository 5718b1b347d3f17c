//! Picks a plan from the problem and the device's properties, without running anything.

use crate::plan::{self, MatmulPlan};
use crate::precision::Precision;
use crate::problem::Problem;
use crate::{Tile, Tiling};
use cubecl_core::{Client, DeviceClass, Error};

/// The plans that can run, best first. There is at least one.
pub fn ranked(
    client: &Client,
    problem: &Problem<'_>,
    precision: Precision,
    tile: Option<Tile>,
    tiling: Option<Tiling>,
) -> Result<Vec<MatmulPlan>, Error> {
    let (device, class) = (client.capabilities(), client.info().class);
    let (mut plans, mut refusal) = (Vec::new(), None);
    let forced = tiling.map(|tiling| tiling.tile).or(tile);
    for tile in forced.as_ref().map_or(preference(client), std::slice::from_ref) {
        let first = plans.len();
        let team = plan::team(*tile, device).unwrap_or(1);
        for tiling in tiling.map_or_else(|| candidates(*tile, team, class, precision), |t| vec![t])
        {
            match MatmulPlan::new(tiling, problem, precision, device) {
                Ok(plan) => plans.push(plan),
                Err(reason) => drop(refusal.get_or_insert((tiling, reason))),
            }
        }
        plans[first..].sort_by_key(|plan| cost(plan, problem, class));
    }
    match refusal.filter(|_| plans.is_empty()) {
        Some((tiling, reason)) => Err(Error::Unsupported {
            kernel: "matmul".into(),
            reason: format!("{tiling}: {reason}"),
        }),
        None => Ok(plans),
    }
}

/// The kinds of tile, fastest first.
fn preference(client: &Client) -> &'static [Tile] {
    let fixed_planes = client.capabilities().planes.is_some_and(|planes| planes.fixed().is_some());
    match (client.info().class, fixed_planes) {
        (_, false) => &[Tile::Unit, Tile::Plane],
        // Its tensor cores are ordinary arithmetic, and slower than asking for that.
        (DeviceClass::Software, _) => &[Tile::Plane, Tile::Unit, Tile::Cmma],
        _ => &[Tile::Cmma, Tile::Plane, Tile::Unit],
    }
}

/// Tilings from large to small, of which a device may run only some.
fn candidates(tile: Tile, team: u32, class: DeviceClass, precision: Precision) -> Vec<Tiling> {
    let staged = |cube, workers| Tiling { tile, cube, workers, staged: true };
    let direct = |cube, workers| Tiling { tile, cube, workers, staged: false };
    // 64 bytes of each row, which is two of a GPU's memory sectors.
    let k = 4 * plan::lanes(precision.stage);
    match (tile, class) {
        // A processor has caches where a GPU has shared memory, and its loads are what is dear.
        (Tile::Plane, DeviceClass::Software) => {
            [32, 8, 1].map(|rows| direct([rows, 8 * team, 4], [1, 1])).into()
        }
        (Tile::Unit, DeviceClass::Software) => {
            [32, 8, 1].map(|rows| direct([rows, 64, 4], [1, 8])).into()
        }
        (Tile::Cmma, DeviceClass::Software) => vec![staged([32, 32, 16], [1, 1])],
        (Tile::Cmma, _) => vec![
            staged([128, 128, k], [2, 4]),
            staged([128, 64, k], [2, 2]),
            staged([64, 64, k], [2, 2]),
            staged([32, 32, k], [2, 2]),
            staged([16, 64, k], [1, 4]),
        ],
        (Tile::Plane, _) => vec![
            staged([128, 4 * team, 16], [8, 1]),
            staged([64, 2 * team, 16], [4, 1]),
            staged([32, team, 8], [4, 1]),
            staged([32, team, 8], [32, 1]),
            direct([1, 4 * team, 16], [1, 4]),
        ],
        (Tile::Unit, _) => vec![
            staged([128, 128, 16], [16, 16]),
            staged([64, 64, 8], [16, 16]),
            staged([32, 32, 8], [8, 8]),
            direct([1, 64, 16], [1, 64]),
        ],
    }
}

/// Rounds of cubes, times a cube's multiplications and loads for each step along k.
fn cost(plan: &MatmulPlan, problem: &Problem<'_>, class: DeviceClass) -> u128 {
    /// A load's price in multiplications.
    const LOAD: u128 = 32;
    let at_once = match class {
        DeviceClass::DiscreteGpu => 128,
        DeviceClass::IntegratedGpu => 16,
        _ => 1,
    };
    let [m, n, _] = plan.tiling.cube.map(u128::from);
    let [rows, columns, _] = problem.size.map(u128::from);
    let cubes = rows.div_ceil(m) * columns.div_ceil(n) * u128::from(problem.batches);
    cubes.div_ceil(at_once) * (m * n + LOAD * (m + n))
}
