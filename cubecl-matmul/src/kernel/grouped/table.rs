//! The table that gives a grouped product's tiles their rows, and the launch that makes it.
//!
//! Each group is cut into *bands* of rows, and each band into rows of tiles. The table has an entry for
//! each row of tiles, which describes its band, and then zeros. Consecutive tiles go down a band before
//! moving right, so that cubes which run together share the right operand in the cache.

use crate::grouped::GroupedProblem;
use crate::kernel::schedule;
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords2d, FastDivisor, ViewMut};
use cubecl_core::{Binding, Elem, Error};

/// The most rows of tiles in a band.
const BAND: u32 = 16;

/// Units in a cube that makes the table.
const UNITS: u32 = 64;

/// The results for which one more cube is launched, in case they are in no group and must be zeroed.
const ZEROED: u64 = 1 << 16;

/// A band's group, its first row, the row after its last, and the place of its first entry.
type Entry = Vector<u32, Const<4>>;

/// The most entries that any groups could need, with tiles of this `height`.
pub(super) fn len(GroupedProblem { product, .. }: &GroupedProblem<'_>, height: u32) -> u32 {
    let [rows, groups, height] = [product.size[0], product.batches, height].map(u64::from);
    ((rows + groups.min(rows) * (height - 1)) / height) as u32
}

#[cube]
fn group_size(groups: &Tensor<u32>, group: u32, #[comptime] are_ends: bool) -> u32 {
    let number = |group: u32| groups[group as usize * groups.stride(0)];
    if are_ends && group > 0 {
        let (start, end) = (number(group - 1), number(group));
        assert!(start <= end, "a group's end is before the previous group's");
        end.saturating_sub(start)
    } else {
        number(group)
    }
}

/// Each unit counts the rows and the tiles of some groups, and then writes their entries. Every cube counts,
/// to zero its share of the rows that are in no group, but only the first writes.
#[cube(launch)]
fn group_tiles<O: Numeric>(
    groups: &Tensor<u32>,
    table: &mut [Entry],
    out: &mut Tensor<O>,
    height: u32,
    #[comptime] are_ends: bool,
    #[define(O)] _output: Elem,
) {
    let (count, len) = (groups.shape(0) as u32, table.len() as u32);
    let (rows, columns) = (out.shape(1) as u32, out.shape(2) as u32);
    let share = count.div_ceil(UNITS);
    let (first, last) = ((UNIT_POS * share).min(count), ((UNIT_POS + 1) * share).min(count));

    // Sums saturate, so that too many rows cannot wrap round to few enough.
    let add = |a: Coords2d, b: Coords2d| (a.0.saturating_add(b.0), a.1.saturating_add(b.1));
    let mut own = (0u32, 0u32);
    for group in first..last {
        let size = group_size(groups, group, are_ends);
        own = add(own, (size, size.div_ceil(height)));
    }
    let mut sums = Shared::<[u32]>::new_slice(2 * UNITS as usize);
    (sums[2 * UNIT_POS as usize], sums[2 * UNIT_POS as usize + 1]) = own;
    sync_cube();
    let (mut before, mut all) = ((0u32, 0u32), (0u32, 0u32));
    for unit in 0..UNITS {
        if unit == UNIT_POS {
            before = all;
        }
        all = add(all, (sums[2 * unit as usize], sums[2 * unit as usize + 1]));
    }

    if CUBE_POS_X == 0 && all.0 <= rows {
        let (mut top, mut place) = before;
        for group in first..last {
            let size = group_size(groups, group, are_ends);
            for nth in 0..size.div_ceil(height) {
                let skipped = nth / BAND * BAND * height;
                let mut entry = Entry::new(group);
                entry.insert(1, top + skipped);
                entry.insert(2, top + size.min(skipped + BAND * height));
                entry.insert(3, place - nth % BAND);
                table[place as usize] = entry;
                place += 1;
            }
            top += size;
        }
    }
    if CUBE_POS_X == 0 {
        let used = select(all.0 <= rows, all.1, 0);
        for place in (used + UNIT_POS..len).step_by(UNITS as usize) {
            table[place as usize] = Entry::new(0);
        }
    }
    let layout = schedule::matrix(out, 0, 0);
    let mut out = ViewMut::new(out, layout);
    for row in (all.0.min(rows) + CUBE_POS_X..rows).step_by(CUBE_COUNT_X as usize) {
        for column in (UNIT_POS..columns).step_by(UNITS as usize) {
            out.write((row, column), O::from_int(0));
        }
    }
    if are_ends {
        assert!(all.0 <= rows, "a group's end is past the left operand's last row");
    } else {
        assert!(all.0 <= rows, "the groups' sizes add up to more than the left operand's rows");
    }
}

/// Queues the filling of a `table` for tiles of this `height`, and the zeroing of rows in no group.
pub(super) fn fill(
    client: &Client,
    problem: &GroupedProblem<'_>,
    table: Binding<'_>,
    height: u32,
) -> Result<(), Error> {
    let (out, [rows, columns, _]) = (&problem.product.out, problem.product.size);
    let most = 4 * client.capabilities().multiprocessors.unwrap_or(16);
    let cubes = (u64::from(rows) * u64::from(columns) / ZEROED).clamp(1, most.into());
    group_tiles::launch(
        client,
        CubeCount::new_1d(cubes as u32),
        CubeDim::new_1d(UNITS),
        problem.groups.clone(),
        table,
        out.clone(),
        height,
        problem.are_ends,
        out.binding.elem,
    )
}

/// The table, as the product reads it. Tiles are numbered through the bands.
#[derive(CubeType, CubeLaunch)]
pub struct Table {
    pub entries: &'static [Entry],
    /// Tiles in a row of them.
    pub across: FastDivisor<u32>,
    /// A tile's rows and columns.
    pub tile: Coords2d,
    /// The result's rows.
    pub rows: u32,
    pub groups: u32,
}

/// One tile of the result.
#[derive(CubeType)]
pub struct GroupTile {
    pub group: u32,
    pub origin: Coords2d,
    /// The row after its last. Where there is no such tile, that is not after its first.
    pub end: u32,
}

#[cube]
impl Table {
    fn tiles(&self) -> u32 {
        self.entries.len() as u32 * self.across.get()
    }

    /// The entry of the `nth` tile, or the last one.
    fn entry(&self, nth: u32) -> Entry {
        self.entries[(self.across.quotient(nth) as usize).min(self.entries.len() - 1)]
    }

    /// A fault can leave anything in the table, so whatever it holds gives a tile within the operands.
    fn decoded(&self, entry: Entry, nth: u32) -> GroupTile {
        let ((height, width), across) = (self.tile, self.across.get());
        let end = entry.extract(2).min(self.rows);
        let top = entry.extract(1).min(end);
        let down = (end - top).div_ceil(height.max(1)).max(1);
        let in_band = nth - entry.extract(3) * across;
        let origin = (top + in_band % down * height, (in_band / down).min(across - 1) * width);
        GroupTile {
            group: entry.extract(0).min(self.groups - 1),
            origin,
            end: end.min(origin.0 + height),
        }
    }

    pub fn tile(&self, nth: u32) -> GroupTile {
        self.decoded(self.entry(nth), nth)
    }

    /// Calls `f` with every tile of a persistent cube. Each entry is loaded under the tile before.
    pub fn for_each_tile(&self, mut f: impl FnMut(&GroupTile)) {
        let mut nth = CUBE_POS_X;
        let mut entry = self.entry(nth);
        while nth < self.tiles() && entry.extract(2) > 0 {
            let next = self.entry(nth + CUBE_COUNT_X);
            f(&self.decoded(entry, nth));
            (entry, nth) = (next, nth + CUBE_COUNT_X);
        }
    }
}
