//! Folds and scans between the units of a cube.

use super::fold::{Fold, fold_into};
use cubecl_core::prelude::*;
use cubecl_core::target::{capabilities, cube_units};

/// The most totals that a unit reads from shared memory after one barrier.
const RADIX: u32 = 8;

/// Groups of `size` units whose positions are `stride` apart. Both are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Team {
    pub size: u32,
    pub stride: u32,
    /// Whether `size` is only the most, and the launch says how many [`Members`] there are.
    pub elastic: bool,
}

/// The units that a team has in this launch.
#[derive(CubeType, Clone, Copy)]
pub struct Members {
    pub count: u32,
    #[cube(comptime)]
    pub team: Team,
}

#[cube]
impl Members {
    /// Of a team that is not elastic.
    pub fn all(#[comptime] team: Team) -> Self {
        Self { count: team.size, team }
    }
}

impl Team {
    /// Each unit by itself.
    pub const SOLO: Self = Self { size: 1, stride: 1, elastic: false };

    /// For each round, how far apart the groups that it joins are, and how many it joins.
    fn rounds(self, plane: u32) -> Vec<(u32, u32)> {
        let (mut rounds, mut gap, end) = (Vec::new(), self.stride, self.stride * self.size);
        while gap < end {
            let radix = if gap < plane { 2 } else { RADIX.min(end / gap) };
            rounds.push((gap, radix));
            gap *= radix;
        }
        rounds
    }
}

/// The sum of `value` over the team's earlier units, and its `fold` over all of them.
///
/// Groups join by shuffles while they lie within a plane, and then through shared memory. The whole
/// cube must call it, and say if the call is `repeated` by a loop.
#[cube]
pub(crate) fn exchange<A: Numeric, L: Size>(
    value: Vector<A, L>,
    #[comptime] fold: Fold,
    members: Members,
    #[comptime] repeated: bool,
) -> (Vector<A, L>, Vector<A, L>) {
    let (units, device, team) = (cube_units(), capabilities(), members.team);
    // So many units in a row surely share a plane, once the planes are seen to be full.
    let planes = comptime!(device.planes.filter(|widths| units.is_multiple_of(widths.max)));
    let plane = comptime!(planes.map_or(1, |widths| widths.min));
    let (rounds, stride) = comptime!((team.rounds(plane), team.stride));
    if comptime!(rounds.iter().any(|&(gap, _)| gap < plane)) {
        assert_full_planes();
    }
    let (mut before, mut total) = (Vector::<A, L>::default(), value);
    #[unroll]
    for round in 0..comptime!(rounds.len()) {
        let (gap, radix) = comptime!(rounds[round]);
        let (group, groups) = (UNIT_POS / gap, comptime!(units.div_ceil(gap)));
        if team.elastic && gap >= members.count {
            continue;
        }
        if gap < plane {
            let other = plane_shuffle_xor(total, gap);
            before = select(group % 2 == 1, other + before, before);
            total = fold_into::<A, L, L>(total, other, fold);
        } else {
            let mut totals = Shared::<[Vector<A, L>]>::new_slice((groups * stride) as usize);
            if UNIT_POS % gap < stride {
                totals[(group * stride + UNIT_POS % stride) as usize] = total;
            }
            sync_cube();
            let (mut joining, mut first) = (radix, group / radix * radix);
            if team.elastic {
                joining = (members.count / gap).min(radix);
                first = group & !(joining - 1);
            }
            total = totals[(first * stride + UNIT_POS % stride) as usize];
            let mut earlier = Vector::<A, L>::default();
            #[unroll]
            for next in 1..comptime!(radix.min(groups)) {
                earlier = select(group & (joining - 1) == next, total, earlier);
                // A cube of an odd size lacks the last groups.
                let present = (first + next).min(groups - 1);
                let other = totals[(present * stride + UNIT_POS % stride) as usize];
                let joined = fold_into::<A, L, L>(total, other, fold);
                let is_member = if team.elastic { next < joining } else { first + next < groups };
                total = select(is_member, joined, total);
            }
            before = earlier + before;
        }
    }
    // A second round's barrier already keeps each round's readers from its next writers.
    if comptime!(repeated && rounds.iter().filter(|(gap, _)| *gap >= plane).count() == 1) {
        sync_cube();
    }
    (before, total)
}

/// The `fold` of `value` over the team, outside any loop.
#[cube]
pub(crate) fn team_fold<A: Numeric, L: Size>(
    value: Vector<A, L>,
    #[comptime] fold: Fold,
    members: Members,
) -> Vector<A, L> {
    exchange::<A, L>(value, fold, members, false).1
}

/// [`exchange`] among all the cube's units.
#[cube]
pub(crate) fn across_cube<T: Numeric>(value: T, #[comptime] fold: Fold) -> (T, T) {
    let units = cube_units();
    let team = Members::all(comptime!(Team { size: units.next_power_of_two(), ..Team::SOLO }));
    let (before, total) = exchange::<T, Const<1>>(Vector::new(value), fold, team, true);
    (before.extract(0), total.extract(0))
}

/// The sum of `value` over the cube, whose every unit must make the call, as with `sync_cube`.
///
/// The order of the additions depends only on the device and the cube's size.
#[cube]
pub fn cube_sum<T: Numeric>(value: T) -> T {
    across_cube(value, Fold::Sum).1
}

/// The least `value` in the cube, by Rust's `min`. See [`cube_sum`].
#[cube]
pub fn cube_min<T: Numeric>(value: T) -> T {
    across_cube(value, Fold::Min).1
}

/// The greatest `value` in the cube, by Rust's `max`. See [`cube_sum`].
#[cube]
pub fn cube_max<T: Numeric>(value: T) -> T {
    across_cube(value, Fold::Max).1
}

/// The sum of `value` over the units whose `UNIT_POS` is less than this one's. See [`cube_sum`].
#[cube]
pub fn cube_exclusive_sum<T: Numeric>(value: T) -> T {
    across_cube(value, Fold::Sum).0
}

/// The sum of `value` over this unit and those before it. See [`cube_sum`].
#[cube]
pub fn cube_inclusive_sum<T: Numeric>(value: T) -> T {
    cube_exclusive_sum(value) + value
}
