//! How a product's work is divided, and that as text.

use cubecl_core::Error;
use cubecl_tile::Strategy;
use std::fmt;
use std::str::FromStr;

/// What multiplies the innermost tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tile {
    /// `warpgroup`: `wgmma`, on tensor cores that read shared memory by themselves, as Hopper's do.
    #[doc(alias = "wgmma")]
    Warpgroup,
    /// `cmma`: tensor cores that a plane feeds.
    Cmma,
    /// `plane`: each unit's registers, with the left operand shared across a plane by shuffles.
    Plane,
    /// `unit`: each unit's registers alone.
    Unit,
    /// `dot`: units that share each sum's terms, for one row at a time.
    Dot,
    /// `panel`: one plane, over packed panels of the operands. It suits a processor's registers and caches.
    #[doc(alias = "microkernel")]
    Panel,
}

/// How operands get from their buffers to the tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Loading {
    Direct,
    Sync,
    Async(Strategy),
    Tma,
}

/// Enough for the longest k to have short sums.
pub(crate) const MAX_SPLITS: u32 = 1 << 15;

pub(crate) const TILES: [(Tile, &str); 6] = [
    (Tile::Warpgroup, "warpgroup"),
    (Tile::Cmma, "cmma"),
    (Tile::Plane, "plane"),
    (Tile::Unit, "unit"),
    (Tile::Dot, "dot"),
    (Tile::Panel, "panel"),
];

/// Those whose number of stages follows the name.
const PIPELINES: [(Loading, &str); 5] = [
    (Loading::Async(Strategy::Cyclic), "cyclic"),
    (Loading::Async(Strategy::Cooperative), "cooperative"),
    (Loading::Async(Strategy::LongestSlices), "slices"),
    (Loading::Async(Strategy::MostUnits), "segments"),
    (Loading::Tma, "tma"),
];

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(TILES[*self as usize].1)
    }
}

impl FromStr for Tile {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        TILES.iter().find(|(_, name)| *name == text).map(|&(tile, _)| tile).ok_or_else(|| {
            let known = TILES.map(|(_, name)| name).join(", ");
            Error::InvalidArgument(format!("`{text}` is not a tile; they are {known}"))
        })
    }
}

/// How a product's work is divided, whatever its shape. It is printed and parsed as, for example,
/// `cmma:128x128x32:2x2:cyclic3:split4`:
///
/// 1. the [`Tile`];
/// 2. the `m×n` that a cube computes, and the `k` that it takes at each step;
/// 3. the rows and columns of warpgroups, planes or units that share that (for `dot`, the rows are
///    along `k`);
/// 4. how operands are loaded: `direct` from their buffers; `shared`, through registers into two
///    stages; or into a pipeline of 2 to 16 stages, by TMA (`tma4`) or by asynchronous
///    copies (`cyclic3`, `cooperative3`, `slices3`, `segments3`);
/// 5. optionally `cluster2`, for cubes that share their loads of the right operand;
/// 6. optionally `split4`, for cubes that share each sum's terms, or `streamk`, for persistent cubes
///    that share the terms of their last round's tiles;
/// 7. optionally `pingpong`, for two warpgroups in a cube that take tiles in turn. The tile and the workers are then
///    one warpgroup's, as in `warpgroup:64x256x64:1x1:tma4:pingpong`;
/// 8. optionally `swapab`, to compute the transposed product. The tile's `m` then runs along the result's
///    columns, and its `n` along the rows.
///
/// Every number is a power of two, but for a pipeline's stages and a `warpgroup` tile's `n`, which is
/// a multiple of 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub(crate) tile: Tile,
    pub(crate) cube: [u32; 3],
    pub(crate) workers: [u32; 2],
    pub(crate) loading: Loading,
    pub(crate) stages: u32,
    pub(crate) cluster: u32,
    pub(crate) splits: u32,
    pub(crate) stream_k: bool,
    pub(crate) ping_pong: bool,
    pub(crate) swaps: bool,
}

impl Tiling {
    /// One with no cluster and no split. `stages` counts only for a pipeline of copies or TMA.
    pub(crate) fn new(
        tile: Tile,
        cube: [u32; 3],
        workers: [u32; 2],
        loading: Loading,
        stages: u32,
    ) -> Self {
        let stages = match loading {
            Loading::Direct => 0,
            Loading::Sync => 2,
            _ => stages,
        };
        Self {
            tile,
            cube,
            workers,
            loading,
            stages,
            cluster: 1,
            splits: 1,
            stream_k: false,
            ping_pong: false,
            swaps: false,
        }
    }

    /// What multiplies the innermost tiles.
    pub fn tile(&self) -> Tile {
        self.tile
    }

    /// The tiles that a cube has in hand at once.
    pub(crate) fn consumers(&self) -> u32 {
        1 + u32::from(self.ping_pong)
    }

    fn parse(text: &str) -> Option<Self> {
        let [tile, cube, workers, loading, ref options @ ..] =
            text.split(':').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let pipeline = |&(pipeline, name): &(Loading, &str)| {
            Some((
                pipeline,
                loading.strip_prefix(name)?.parse().ok().filter(|n| (2..=16).contains(n))?,
            ))
        };
        let (loading, stages) = match loading {
            "direct" => (Loading::Direct, 0),
            "shared" => (Loading::Sync, 0),
            _ => PIPELINES.iter().find_map(pipeline)?,
        };
        let (tile, cube @ [m, n, k]) = (tile.parse().ok()?, numbers(cube, 4096)?);
        let has_width = n.is_power_of_two() || tile == Tile::Warpgroup && n.is_multiple_of(16);
        if !(m.is_power_of_two() && has_width && k.is_power_of_two()) {
            return None;
        }
        let mut tiling = Self::new(tile, cube, powers(workers, 4096)?, loading, stages);
        for &option in options {
            match option.strip_prefix("cluster") {
                Some(cubes) => [tiling.cluster] = powers(cubes, 4096)?,
                None if option == "streamk" => tiling.stream_k = true,
                None if option == "pingpong" => tiling.ping_pong = true,
                None if option == "swapab" => tiling.swaps = true,
                None => [tiling.splits] = powers(option.strip_prefix("split")?, MAX_SPLITS)?,
            }
        }
        Some(tiling)
    }
}

fn numbers<const N: usize>(text: &str, most: u32) -> Option<[u32; N]> {
    let number = |text: &str| text.parse().ok().filter(|number| (1..=most).contains(number));
    text.split('x').map(number).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn powers<const N: usize>(text: &str, most: u32) -> Option<[u32; N]> {
    numbers(text, most).filter(|all: &[u32; N]| all.iter().all(|one| one.is_power_of_two()))
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tile, cube: [m, n, k], workers: [rows, columns], stages, .. } = self;
        let mut text = format!("{tile}:{m}x{n}x{k}:{rows}x{columns}:");
        match PIPELINES.iter().find(|(pipeline, _)| *pipeline == self.loading) {
            Some((_, name)) => text += &format!("{name}{stages}"),
            None => text += if self.loading == Loading::Sync { "shared" } else { "direct" },
        }
        for (name, count) in [("cluster", self.cluster), ("split", self.splits)] {
            text.extend((count > 1).then(|| format!(":{name}{count}")));
        }
        text.extend(self.stream_k.then_some(":streamk"));
        text.extend(self.ping_pong.then_some(":pingpong"));
        text.extend(self.swaps.then_some(":swapab"));
        f.pad(&text)
    }
}

impl FromStr for Tiling {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).ok_or_else(|| {
            Error::InvalidArgument(format!(
                "`{text}` is not a tiling such as cmma:128x128x32:2x2:cyclic3, in powers of two up to 4096, or {MAX_SPLITS} splits; a `warpgroup` tile's n may be any multiple of 16"
            ))
        })
    }
}
