//! How persistent cubes share a product's tiles.

use super::cost;
use crate::Tiling;
use crate::problem::Problem;
use cubecl_core::Client;

/// Fewer steps than this do not fill a pipeline.
pub(super) const MIN_STEPS: u32 = 4;

/// Clusters take whole tiles in rounds. Under stream-K, the tiles of a last round that would leave some
/// clusters idle are *streamed*: their steps along k, laid end to end, are cut into equal shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rounds {
    pub clusters: u32,
    pub whole: u32,
    pub streamed: u32,
    /// The streamed steps that each cluster takes, which is less than a tile has.
    pub share: u32,
}

impl Rounds {
    /// For a problem that is not empty.
    pub(crate) fn new(
        tiling: Tiling,
        problem: &Problem<'_>,
        client: &Client,
    ) -> Result<Self, String> {
        let tiles = cost::tiles(tiling, problem) / f64::from(tiling.cluster);
        if tiles > i32::MAX.into() {
            return Err("it cuts the product into too many tiles".into());
        }
        let room = match client.capabilities().multiprocessors {
            Some(_) => client.max_active_clusters(tiling.cluster).map_err(|why| why.to_string())?,
            None => (cost::parallelism(client) / tiling.cluster).max(1),
        };
        let steps = problem.size[2].div_ceil(tiling.cube[2]);
        Ok(Self::dealt(tiles as u32, steps, room, tiling.stream_k))
    }

    /// Deals `tiles` of so many `steps` to as many clusters as there is `room` for.
    fn dealt(tiles: u32, steps: u32, room: u32, stream_k: bool) -> Self {
        let streamed = tiles % room;
        let all = streamed.checked_mul(steps).filter(|&all| all <= i32::MAX as u32).unwrap_or(0);
        let share = all.div_ceil(room).max(MIN_STEPS);
        if stream_k && all > 0 && share < steps {
            let clusters = if tiles > room { room } else { all.div_ceil(share) };
            return Self { clusters, whole: tiles - streamed, streamed, share };
        }
        // The fewest clusters that take no more rounds than all would, which leaves each more cache.
        let clusters = tiles.div_ceil(tiles.div_ceil(room));
        Self { clusters, whole: tiles, streamed: 0, share: 0 }
    }

    /// The tiles of partial sums that the workspace holds. Each is numbered by its cluster plus its
    /// streamed tile, of which one or both grow from one part to the next.
    pub(crate) fn parts(&self) -> u32 {
        if self.streamed == 0 { 0 } else { self.clusters + self.streamed - 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_step_is_dealt_and_no_cluster_takes_much_more_than_its_part() {
        for (tiles, steps) in
            (1..300).flat_map(|tiles| [1, 5, 64, 1000].map(|steps| (tiles, steps)))
        {
            let Rounds { clusters, whole, streamed, share } = Rounds::dealt(tiles, steps, 66, true);
            assert!(clusters <= 66 && whole + streamed == tiles && share < steps);
            assert!(clusters * share >= streamed * steps, "{tiles} tiles of {steps}");
            let longest = whole.div_ceil(clusters) * steps + share;
            assert!(longest < (tiles * steps).div_ceil(66) + MIN_STEPS, "{tiles} tiles of {steps}");
        }
    }
}
