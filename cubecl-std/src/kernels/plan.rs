//! Deals lines to cubes and units, from their strides and the device's properties.
//!
//! ```text
//!  along: a vector is part of one line         across: a vector has a lane of several
//!
//!  line 0  | u0 | u1 | u0 | u1 |  team 0        lines   0-3   4-7
//!  line 1  | u2 | u3 | u2 | u3 |  team 1              | u0  | u1  |   teams: u0 with u2,
//!          |  item 0 |  item 1 |                      | u2  | u3  |   and u1 with u3
//! ```
//!
//! A team takes a line in *steps*, in each of which every unit loads its *tile* of a few vectors. If
//! lines are too few to fill the device, the steps are *split* among several cubes.

use super::lines::{Lines, invalid};
use super::team::Team;
use cubecl_core::prelude::*;
use cubecl_core::{Capabilities, Elem, Error};

/// What is done with a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    Reduce,
    /// It is read again after being measured, unless one step holds it.
    Normalize,
    /// A unit's vectors are consecutive, so that a step needs only one exchange.
    Scan,
}

/// What a kernel is specialised on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub purpose: Purpose,
    pub across: bool,
    /// Whether a line may start or end inside a vector, whose other lanes are then ignored.
    pub ragged: bool,
    /// Lanes in a vector.
    pub width: usize,
    /// Vectors in a tile.
    pub items: usize,
    pub team: Team,
    /// Teams in a cube, if they are as large as they can be.
    pub teams: u32,
    pub pace: Pace,
    /// Whether a line is known to be contiguous, and to be whole steps. Only SIMD planes gain enough from
    /// these for another kernel.
    pub dense: bool,
    pub whole: bool,
    /// Whether the lines are overwritten, so that a unit may load only its own elements.
    pub in_place: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pace {
    OneStep,
    Loop,
    /// A processor keeps whole lines in its cache, and a cube takes several.
    Pipelined,
    Split,
}

impl Tiling {
    /// Lines in a vector.
    pub fn lines(self) -> usize {
        if self.across { self.width } else { 1 }
    }

    /// Elements of one line in a vector.
    pub fn run(self) -> usize {
        self.width / self.lines()
    }

    /// Vectors in a team's step.
    pub fn step(self) -> usize {
        self.items * self.team.size as usize
    }

    fn units(self) -> u32 {
        self.team.size * self.teams
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub tiling: Tiling,
    /// Units in a team.
    pub members: u32,
    /// Steps in a line, and in each of its splits.
    pub steps: usize,
    pub split_steps: usize,
    pub splits: usize,
    /// The lines in each of a cube's pipelines.
    pub cube_lines: usize,
    cubes: u32,
}

/// The sizes that suit a kind of device.
struct Heuristics {
    /// Units in a cube.
    units: usize,
    /// For a line that is normalised: the most that are worth having to hold it in one step, and
    /// those that read it twice if it is longer.
    holding_units: usize,
    rereading_units: usize,
    /// Bytes of accumulators that a tile may fill.
    tile_bytes: usize,
    /// Units that keep the whole device busy.
    busy_units: usize,
}

impl Heuristics {
    fn of(client: &Client) -> Self {
        /// A normalising unit's registers, for each that its tile fills, as compilers report them.
        const REGISTERS_PER_WORD: usize = 2;
        let (plane, device) = (plane_width(client), client.capabilities());
        let words = power_below(device.registers_with_planes as usize / REGISTERS_PER_WORD).min(32);
        let room = device.multiprocessor_registers as usize / (REGISTERS_PER_WORD * words);
        let largest = power_below(room).min(1024);
        let gpu = Self {
            units: largest.min(256),
            holding_units: largest,
            // Large cubes keep few lines in flight, so the second read is likelier to hit the cache.
            // Its loops need more registers than one step does.
            rereading_units: (largest / 2).max(1),
            tile_bytes: 4 * words,
            busy_units: 2048 * device.multiprocessors.unwrap_or(16) as usize,
        };
        match device.costs.serial_cubes {
            // A barrier would save and restore the tile, which costs as much as reading it again.
            true if device.costs.simd_planes => Self {
                units: plane,
                holding_units: plane,
                rereading_units: plane,
                tile_bytes: 32,
                busy_units: 8 * plane * device.multiprocessors.unwrap_or(1) as usize,
            },
            // A plane is one of the processor's vectors, and a barrier switches between them.
            true => Self {
                units: plane.max(8),
                holding_units: 128,
                rereading_units: plane.max(8),
                tile_bytes: 64,
                busy_units: 1024,
            },
            false => gpu,
        }
    }
}

/// Consecutive bytes that neighbouring units should load together.
const BURST_BYTES: usize = 128;

const MAX_ITEMS: usize = 16;

/// Lines of up to this many elements have elastic teams, so that one that grows compiles few kernels.
const SHORT_LINE: usize = 2048;

/// The most that a unit keeps of a line that is [`Pace::Pipelined`].
pub(crate) const CACHED_ITEMS: usize = 4096;

/// A line of up to this many steps is done before a second launch would have started.
const UNSPLIT_STEPS: usize = 4;

/// This bounds the rounding of a unit's running sum, and the time that one cube takes.
const MAX_STEPS: usize = 2048;

fn plane_width(client: &Client) -> usize {
    client.capabilities().planes.and_then(|widths| widths.fixed()).unwrap_or(1) as usize
}

fn power_below(number: usize) -> usize {
    1 << number.max(1).ilog2()
}

fn power_above(number: usize) -> usize {
    number.min(1 << 30).next_power_of_two()
}

impl Tiling {
    /// The widest vectors that `lines` allow, for one unit that loads one at a time.
    fn of_vectors(device: &Capabilities, purpose: Purpose, lines: &Lines<'_>) -> Self {
        let (across, widest) = (lines.lie_side_by_side(), (16 / lines.binding.elem.size()).min(8));
        // A SIMD register loads its units' scalars together.
        let is_scalar = device.costs.simd_planes && !across && purpose != Purpose::Scan;
        let widest = if is_scalar { 1 } else { widest };
        let fitting = [8, 4, 2].into_iter().find(|&w| w <= widest && lines.hold_vectors(w, across));
        // A line's ends are stored as scalars, which on some devices would narrow every store.
        let ragged = fitting.unwrap_or(1) != widest
            && (!across && !lines.crowded && lines.stride == 1 && lines.len >= 16 * widest)
            && (purpose == Purpose::Reduce || device.mixed_widths);
        // Each narrower width would be more kernels, for lines that are too short to be ragged.
        let is_short = !across && lines.stride == 1 && device.mixed_widths;
        let fitting = fitting.filter(|&width| width == widest || !is_short);
        let width = if ragged { widest } else { fitting.unwrap_or(1) };
        let (team, pace) = (Team::SOLO, Pace::Loop);
        let (dense, whole) = (device.costs.simd_planes && lines.stride == 1, false);
        let (items, teams, in_place) = (1, 1, false);
        Self { purpose, across, ragged, width, items, team, teams, pace, dense, whole, in_place }
    }

    /// The teams that `lines` need, and the most vectors that each reads.
    fn extent(self, lines: &Lines<'_>) -> (usize, usize) {
        let lead = if self.ragged { self.width - 1 } else { 0 };
        (lines.count() / self.lines(), lines.len.saturating_add(lead).div_ceil(self.run()))
    }

    /// The smallest elastic team that holds `vectors`, with one of three sizes of tile, if the cube's
    /// `units` are enough.
    fn elastic(self, vectors: usize, most_items: usize, units: usize) -> Option<(Self, u32)> {
        let fewest = most_items.min(2);
        let is_tiny = vectors <= fewest * units.min(16);
        let members = power_above(vectors.div_ceil(if is_tiny { fewest } else { most_items }));
        let sizes = [fewest, (most_items * 3).div_ceil(4), most_items];
        let items = sizes.into_iter().find(|items| items * members >= vectors)?;
        let team = Team { size: units as u32, stride: 1, elastic: true };
        (members <= units).then_some((Self { items, team, teams: 1, ..self }, members as u32))
    }

    /// Sizes the tiles, teams and cubes, and returns the units in a team too.
    fn dealt(self, client: &Client, lines: &Lines<'_>, accumulator: Elem) -> (Self, u32) {
        let (device, heuristics) = (client.capabilities(), Heuristics::of(client));
        let (groups, vectors) = self.extent(lines);
        let vector_bytes = self.width * lines.binding.elem.size();
        let burst = match device.costs.simd_planes {
            true => plane_width(client),
            false => (BURST_BYTES / vector_bytes).min(32),
        };
        let side_by_side = if self.across { burst.min(power_above(groups)) } else { 1 };
        let most_items = match self.purpose {
            // Longer runs would leave a store's memory sectors half filled.
            Purpose::Scan if !self.across && device.costs.simd_planes => 1,
            Purpose::Normalize if !self.across && device.costs.simd_planes => 4,
            Purpose::Scan if !self.across => (32 / vector_bytes).min(8),
            _ => (heuristics.tile_bytes / (self.width * accumulator.size())).clamp(1, MAX_ITEMS),
        };
        // Up to five exchanges keep a total in shared memory for each team's part of each plane.
        let sharing = device.max_shared_bytes as usize / (6 * accumulator.size() * self.lines());
        let limit = device.max_units.min(device.max_cube_dim[0]) as usize;
        let limit = power_below(limit.min(sharing * (plane_width(client) / side_by_side).max(1)));

        if !self.across && !device.costs.simd_planes && lines.len <= SHORT_LINE {
            let units = heuristics.units.min(limit);
            if let Some(elastic) = self.elastic(vectors, most_items, units) {
                return elastic;
            }
        }
        let holding = power_above(vectors.div_ceil(most_items));
        let most_units = match self.purpose {
            Purpose::Normalize if holding <= heuristics.holding_units / side_by_side => limit,
            Purpose::Normalize => heuristics.rereading_units.min(limit),
            _ => heuristics.units.min(limit),
        };
        let least_team = if self.across { 1 } else { burst.min(power_below(vectors / 2)) };
        let size = holding.max(least_team).min(most_units / side_by_side).max(1);
        let teams = (heuristics.units.min(limit) / size).max(side_by_side) as u32;
        // Rounded, so that a line that grows from call to call compiles few kernels.
        let items = vectors.div_ceil(size).clamp(1, most_items);
        let grains = if self.across && lines.len <= SHORT_LINE { 1 } else { 4 };
        let items = items.next_multiple_of((power_above(items) / grains).max(1));
        let stride = if self.across { teams } else { 1 };
        let team = Team { size: size as u32, stride, elastic: false };
        (Self { items, team, teams, ..self }, team.size)
    }
}

impl Plan {
    /// For at least one line, whose numbers are worked on as `accumulator`.
    pub(crate) fn new(
        client: &Client,
        kernel: &str,
        purpose: Purpose,
        lines: &Lines<'_>,
        accumulator: Elem,
    ) -> Result<Self, Error> {
        let tiling = Tiling::of_vectors(client.capabilities(), purpose, lines);
        let (tiling, members) = tiling.dealt(client, lines, accumulator);
        let (groups, vectors) = tiling.extent(lines);
        let cubes = groups.div_ceil((tiling.units() / members) as usize);
        let steps = vectors.div_ceil(tiling.step()).max(1);
        // A processor's step is far shorter, and it has few cores to fill.
        let unsplit_steps =
            if client.capabilities().costs.simd_planes { 1024 } else { UNSPLIT_STEPS };
        let busy_cubes = Heuristics::of(client).busy_units / tiling.units() as usize;
        let mut splits =
            if steps > unsplit_steps { (busy_cubes / cubes).clamp(1, steps) } else { 1 };
        if purpose != Purpose::Reduce {
            // Each split then reads the others' results, which should cost less than its own part.
            splits = splits.min((lines.len / 8).isqrt().max(1));
        }
        let split_steps = steps.div_ceil(splits).min(MAX_STEPS);
        let splits = steps.div_ceil(split_steps);
        let (Ok(cubes), Ok(_)) = (u32::try_from(cubes), u32::try_from(splits)) else {
            let (count, len) = (lines.count(), lines.len);
            return invalid(kernel, format_args!("{count} lines of {len} elements are too many"));
        };
        let is_cached = purpose == Purpose::Normalize
            && client.capabilities().costs.simd_planes
            && (tiling.width, tiling.teams) == (1, 1)
            && steps * tiling.items <= CACHED_ITEMS;
        let pace = match (steps, splits) {
            (1, _) => Pace::OneStep,
            (_, 1) if is_cached => Pace::Pipelined,
            (_, 1) => Pace::Loop,
            _ => Pace::Split,
        };
        // The first and last lines of a pipeline overlap nothing, so it takes as many as leave work to share.
        let cube_lines =
            if pace == Pace::Pipelined { (cubes / busy_cubes as u32).clamp(1, 64) } else { 1 };
        let cubes = cubes.div_ceil(cube_lines);
        let whole =
            tiling.dense && !tiling.ragged && lines.len == steps * tiling.step() * tiling.run();
        Ok(Self {
            tiling: Tiling { pace, whole, ..tiling },
            members,
            steps,
            split_steps,
            splits,
            cube_lines: cube_lines as usize,
            cubes,
        })
    }

    pub(crate) fn cube_count(&self) -> CubeCount {
        CubeCount::new_2d(self.cubes, self.splits as u32)
    }

    pub(crate) fn cube_dim(&self) -> CubeDim {
        CubeDim::new_1d(self.tiling.units())
    }
}

/// The units in a plane, if that is a processor's register. Those have up to 16.
pub(crate) fn simd_lanes(device: &Capabilities) -> Option<u32> {
    device
        .planes
        .filter(|_| device.costs.simd_planes)
        .map(|widths| widths.max)
        .filter(|&lanes| lanes <= 16)
}
