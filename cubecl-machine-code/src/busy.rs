//! How evenly a launch shares its work among a chip's multiprocessors.

use anyhow::{Context, Result};
use cubecl::matmul::Tiling;

/// A product as its plan cuts it up.
#[derive(Clone, Copy, Debug)]
pub struct Tiles {
    batches: u64,
    size: [u64; 3],
    tile: [u64; 3],
    cluster: u64,
    splits: u64,
    stream_k: bool,
}

impl Tiles {
    /// Of `batches` products of `[m, n, k]`. A tiling shows its parts only as text.
    pub fn new([batches, m, n, k]: [usize; 4], tiling: Tiling) -> Result<Self> {
        let text = tiling.to_string();
        let option = |name| text.split(':').find_map(|part| part.strip_prefix(name)?.parse().ok());
        let sides = text.split(':').nth(1).unwrap_or("").split('x');
        let sides: Vec<u64> = sides.map_while(|side| side.parse().ok()).collect();
        let size = if text.contains(":swapab") { [n, m, k] } else { [m, n, k] };
        Ok(Self {
            batches: batches as u64,
            size: size.map(|len| len as u64),
            tile: sides.try_into().ok().with_context(|| format!("`{text}` has no tile"))?,
            cluster: option("cluster").unwrap_or(1),
            splits: option("split").unwrap_or(1),
            stream_k: text.contains(":streamk"),
        })
    }

    /// The steps along k of the longest tile.
    pub fn steps(&self) -> u64 {
        self.size[2].div_ceil(self.tile[2]).div_ceil(self.splits)
    }

    /// The steps that the busiest of so many cubes takes. Only a persistent cube has several tiles.
    fn longest(&self, cubes: u64) -> u64 {
        let [rows, columns] = [0, 1].map(|axis| self.size[axis].div_ceil(self.tile[axis]));
        let tiles = rows.next_multiple_of(self.cluster) * columns * self.batches * self.splits;
        let last = match tiles % cubes {
            0 => 0,
            // The last round's steps are shared evenly, and no fewer than four to a cube.
            rest if self.stream_k => (rest * self.steps()).div_ceil(cubes).max(4).min(self.steps()),
            _ => self.steps(),
        };
        tiles / cubes * self.steps() + last
    }

    /// The product's multiply-adds, over those that every multiprocessor could do until the last
    /// one ends. What a tile computes past an edge is waste.
    pub fn busy(&self, cubes: u64, multiprocessors: u64) -> f64 {
        let volume = |sides: [u64; 3]| sides.iter().map(|&side| side as f64).product::<f64>();
        let steps = cubes.div_ceil(multiprocessors) * self.longest(cubes) * multiprocessors;
        self.batches as f64 * volume(self.size) / (steps as f64 * volume(self.tile))
    }
}

/// The share of the chip that cubes of equal work keep busy.
pub fn of_equal_cubes(cubes: u64, multiprocessors: u64) -> f64 {
    cubes as f64 / cubes.next_multiple_of(multiprocessors) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn busy(size: [usize; 4], tiling: &str, cubes: u64) -> f64 {
        Tiles::new(size, tiling.parse().unwrap()).unwrap().busy(cubes, 132)
    }

    #[test]
    fn a_persistent_launch_is_as_busy_as_its_last_round_of_tiles() {
        let tiling = "warpgroup:128x256x64:2x1:tma4:cluster2";
        // 288 tiles take three rounds, however many cubes take them.
        for cubes in [96, 132, 288] {
            assert_eq!(busy([1, 3072, 3072, 3072], tiling, cubes), 288.0 / 396.0);
        }
        assert_eq!(busy([1, 128, 256, 64], tiling, 2), 1.0 / 132.0);
        // Each cube takes two tiles of 48 steps, and 9 steps of the other 24 tiles.
        let streamed = busy([1, 3072, 3072, 3072], &format!("{tiling}:streamk"), 132);
        assert_eq!(streamed, 288.0 * 48.0 / (132.0 * 105.0));
    }

    #[test]
    fn what_is_past_an_edge_is_waste_and_a_split_shares_the_terms() {
        let tiling = "cmma:64x64x32:2x2:cyclic4";
        assert_eq!(busy([132, 64, 64, 32], tiling, 132), 1.0);
        assert_eq!(busy([132, 32, 64, 48], tiling, 132), 0.5 * 0.75);
        assert_eq!(busy([33, 64, 64, 256], &format!("{tiling}:split4"), 132), 1.0);
        assert_eq!(busy([1, 16, 132 * 64, 64], "warpgroup:64x16x64:1x1:tma16:swapab", 132), 1.0);
        assert_eq!(of_equal_cubes(198, 132), 0.75);
    }
}
