//! The tiles that each persistent cube takes. Its units find them between one product and the next, so
//! every division is a multiplication.

use super::{Work, group_rows};
use crate::Tiling;
use crate::plan::Rounds;
use crate::problem::Problem;
use cubecl_core::prelude::*;
use cubecl_core::view::FastDivisor;

/// A plan's [`Rounds`]. A cluster's cubes, one under another, count as one tile.
#[derive(CubeType, CubeLaunch)]
pub struct PersistentSchedule {
    /// Tiles in a matrix, and in one of its groups of rows.
    matrix_len: FastDivisor<u32>,
    group_len: FastDivisor<u32>,
    /// The first row of a group that may be short, and its rows.
    last_group: (u32, FastDivisor<u32>),
    batches: FastDivisor<u32>,
    /// Steps along k in a tile.
    steps: FastDivisor<u32>,
    /// Tiles that one cluster takes the whole of.
    whole: u32,
    stream: Option<Stream>,
    #[cube(comptime)]
    tiling: Tiling,
}

/// The steps of the tiles after those, laid end to end.
#[derive(CubeType, CubeLaunch)]
pub struct Stream {
    len: u32,
    /// How many a cluster takes.
    share: FastDivisor<u32>,
}

/// Where the sums of a [`Work`] go if stream-K has cut it from a tile.
#[derive(CubeType)]
pub struct Part {
    pub is_partial: bool,
    /// Among cubes' tiles of partial sums.
    pub place: u32,
}

/// The argument for a problem that is not empty.
pub(crate) fn persistent_schedule(
    problem: &Problem<'_>,
    tiling: Tiling,
    Rounds { whole, streamed, share, .. }: Rounds,
) -> impl Argument<PersistentSchedule> {
    let [rows, columns, steps] =
        [0, 1, 2].map(|axis| problem.size[axis].div_ceil(tiling.cube[axis]));
    let (rows, group) = (rows.div_ceil(tiling.cluster), group_rows(tiling));
    let last = (rows - 1) / group * group;
    PersistentScheduleLaunch::new(
        rows * columns,
        rows.min(group) * columns,
        (last, rows - last),
        problem.batches,
        steps,
        whole,
        (streamed > 0).then(|| StreamLaunch::new(streamed * steps, share)),
        tiling,
    )
}

#[cube]
impl PersistentSchedule {
    /// A cluster's `nth` tile, counted through the matrices and then the splits.
    fn tile(&self, nth: u32) -> Work {
        let (tiling, group) = comptime!((self.tiling, group_rows(self.tiling)));
        let (matrix, tile) = self.matrix_len.div_rem(nth);
        let (split, batch) =
            if tiling.splits == 1 { (0u32, matrix) } else { self.batches.div_rem(matrix) };
        let (groups, in_group) = self.group_len.div_rem(tile);
        let (is_last, in_last) =
            (groups * group == self.last_group.0, self.last_group.1.div_rem(in_group));
        let column = select(is_last, in_last.0, in_group / group);
        let row = groups * group + select(is_last, in_last.1, in_group % group);
        let origin = (row * (tiling.cube[0] * tiling.cluster), column * tiling.cube[1]);
        // The maximum changes nothing, and saves the mainloop its test for no steps.
        Work::new(batch, split, origin, self.steps.get().max(1), tiling)
    }

    /// Calls `f` with each work of this cube: every nth of the whole tiles, and then its share of the
    /// others, which lies in one of them or in two.
    pub fn for_each_work(&self, mut f: impl FnMut(&Work, &Part)) {
        let Tiling { cube: [m, _, k], cluster: cubes, .. } = comptime!(self.tiling);
        let (cluster, cube) = (CUBE_POS_X / cubes, CUBE_POS_X % cubes);
        let (mut nth, mut step, mut end) = (cluster, 0u32, 0u32);
        if let Some(stream) = &self.stream {
            step = cluster * stream.share.get();
            end = stream.len.min(step + stream.share.get());
        }
        while nth < self.whole || self.stream.is_some() && step < end {
            let is_partial = self.stream.is_some() && nth >= self.whole;
            let (streamed, first) = self.steps.div_rem(step);
            let mut work = self.tile(select(is_partial, self.whole + streamed, nth));
            work.origin.0 += cube * m;
            if is_partial {
                (work.start, work.steps) = (first * k, (work.steps - first).min(end - step));
                step += work.steps;
            }
            f(&work, &Part { is_partial, place: (cluster + streamed) * cubes + cube });
            nth += CUBE_COUNT_X / cubes;
        }
    }

    /// The `nth` streamed tile, and the first and the last of its parts among clusters' tiles.
    pub fn streamed(&self, nth: u32) -> (Work, u32, u32) {
        let (share, steps) = (self.stream.as_ref().unwrap().share, self.steps.get());
        let (first, last) = (share.quotient(nth * steps), share.quotient((nth + 1) * steps - 1));
        (self.tile(self.whole + nth), first + nth, last + nth)
    }

    /// Which of the output's matrices `work` goes to, where each split has its own.
    pub fn output(&self, work: &Work) -> u32 {
        work.split * self.batches.get() + work.batch
    }
}
