//! What quantised weights ask of a tiling, and the tilings that are weighed for them.

use super::fit::require;
use super::{KernelPlan, STREAMED_ROWS};
use crate::problem::Problem;
use crate::tiling::Loading;
use crate::{Tile, Tiling};
use cubecl_core::Capabilities;
use cubecl_quant::{Format, PART_LEN};
use cubecl_tile::Strategy;

/// The most rows in a `dot` tile.
pub(super) const DOT_ROWS: u32 = 16;

/// Fitted: a unit's instructions to take one code out of its word, and to make it a staged weight too.
pub(super) const DECODING: f64 = 2.5;
pub(super) const STAGING: f64 = 4.5;

/// Fitted: the registers that ptxas takes to decode ahead in a `dot` tile, unless its cube has too few.
pub(super) const DECODING_REGISTERS: u32 = 160;

pub(super) fn fit(
    plan: &mut KernelPlan,
    format: Format,
    problem: &Problem<'_>,
    device: &Capabilities,
) -> Result<(), String> {
    let Tiling { tile, cube: [m, _, k], loading, stages, .. } = plan.tiling;
    let terms = if tile == Tile::Dot { plan.fragment[2] } else { k };
    require!(terms >= PART_LEN, "a unit decodes {PART_LEN} terms or more at a time");
    match (tile, loading) {
        (Tile::Dot, _) => {
            require!(m <= DOT_ROWS, "a `dot` tile has at most {DOT_ROWS} rows");
            require!(
                problem.size[2].is_multiple_of(terms),
                "a unit's {terms} terms do not divide k"
            );
            if plan.lhs.col_major {
                plan.lhs.load_width = 1;
            }
            // A processor prefetches by itself, and a GPU with few registers has none to spare.
            let has_room = device.registers_in_cube(plan.units(), false) >= 128
                && device.multiprocessor_registers >= 64 << 10
                && m == 1;
            plan.fetches_ahead = has_room
                && format.block_len() as u32 <= terms
                && !device.costs.shared_memory_is_cached;
        }
        (Tile::Panel, _) => {
            require!(m > STREAMED_ROWS, "so few rows of quantised weights need `dot`")
        }
        (_, Loading::Sync | Loading::Async(_)) if stages == 2 => {}
        _ => {
            return Err(
                "quantised weights are decoded into two stages, as by `shared` or `cyclic2`".into(),
            );
        }
    }
    Ok(())
}

/// Whether `tile` is worth weighing.
pub(super) fn suits(tile: Tile, problem: &Problem<'_>, device: &Capabilities) -> bool {
    let (is_simd, rows) = (device.costs.simd_planes && device.planes.is_some(), problem.size[0]);
    match tile {
        Tile::Dot => rows <= DOT_ROWS || device.costs.shared_memory_is_cached && !is_simd,
        Tile::Panel => is_simd && rows > STREAMED_ROWS,
        _ => !device.costs.shared_memory_is_cached,
    }
}

/// The `dot` tilings for a `format`.
pub(super) fn dots(format: Format, problem: &Problem<'_>, device: &Capabilities) -> Vec<Tiling> {
    let ([m, _, depth], len) = (problem.size, format.block_len() as u32);
    let dot = |[rows, columns, terms]: [u32; 3], workers @ [deep, across]: [u32; 2]| {
        Tiling::new(Tile::Dot, [rows, columns * across, terms * deep], workers, Loading::Direct, 0)
    };
    let rows = m.clamp(1, STREAMED_ROWS).next_power_of_two();
    if device.costs.shared_memory_is_cached {
        let lanes = device.planes.map_or(8, |planes| planes.min);
        // These won on a Zen 5. Its prefetcher follows one column best, and a software driver's loads are dear.
        let (columns, terms) = match (device.costs.simd_planes, rows) {
            (true, 1) => (1, 64),
            (true, 2) => (2, 16),
            (true, 4) => (1, 32),
            (true, _) => (2, 32),
            (false, 1) => (4, 32),
            (false, _) => (rows.max(4), 16),
        };
        return vec![dot([rows, columns, len.min(terms)], [1, lanes])];
    }
    // Four columns share the cost of converting the left operand. Short runs leave registers for many units.
    let terms = if depth.is_multiple_of(32) && format.block_bytes() < 2 * len as usize && rows <= 2
    {
        32
    } else {
        PART_LEN
    };
    // Measured on an H100: one row by codes that decode quickly does better with two, and more units in flight.
    let is_quick = rows == 1 && len <= 32 && format != Format::MXFP4;
    let shapes = [4, 2, 1].map(|columns| [rows, columns, terms]);
    let workers = [[32, 8], [16, 8], [8, 32], [4, 32]];
    shapes[usize::from(is_quick)..]
        .iter()
        .copied()
        .flat_map(|shape| workers.map(|workers| dot(shape, workers)))
        .collect()
}

/// Tensor cores' tilings whose steps are long enough for every unit to decode a block.
pub(super) fn deep_steps(tile: Tile, device: &Capabilities) -> Vec<Tiling> {
    let shapes: &[_] = match tile {
        Tile::Warpgroup => &[
            ([128, 256, 64], [2, 1]),
            ([128, 128, 64], [2, 1]),
            ([64, 128, 64], [1, 1]),
            ([64, 64, 64], [1, 1]),
        ],
        Tile::Cmma => &[
            ([128, 128, 64], [2, 4]),
            ([64, 128, 64], [2, 4]),
            ([64, 64, 64], [2, 2]),
            ([16, 128, 64], [1, 8]),
        ],
        _ => &[],
    };
    let loading =
        if device.async_copies { Loading::Async(Strategy::Cyclic) } else { Loading::Sync };
    shapes.iter().map(|&(cube, workers)| Tiling::new(tile, cube, workers, loading, 2)).collect()
}
