//! How a product's work is divided, and that as text.

use cubecl_core::Error;
use std::fmt;
use std::str::FromStr;

/// What multiplies the innermost tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tile {
    /// `cmma`: tensor cores.
    Cmma,
    /// `plane`: each unit's registers, with the left operand shared across a plane by shuffles.
    Plane,
    /// `unit`: each unit's registers alone.
    Unit,
}

impl Tile {
    const NAMES: [(Tile, &str); 3] =
        [(Tile::Cmma, "cmma"), (Tile::Plane, "plane"), (Tile::Unit, "unit")];
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize].1)
    }
}

impl FromStr for Tile {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let known = Self::NAMES.iter().find(|(_, name)| *name == text).map(|&(tile, _)| tile);
        known.ok_or_else(|| Error::InvalidArgument(format!("`{text}` is not cmma, plane or unit")))
    }
}

/// How a product's work is divided, whatever its shape. It is printed and parsed as, for example,
/// `cmma:128x128x32:2x4:shared`:
///
/// 1. the [`Tile`];
/// 2. the `m×n` that a cube computes, and the `k` that it takes at each step;
/// 3. the rows and columns of planes that share that, or of units for `unit`;
/// 4. `shared` if operands wait in two alternating stages of shared memory, or `direct`.
///
/// Every number is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub(crate) tile: Tile,
    pub(crate) cube: [u32; 3],
    pub(crate) workers: [u32; 2],
    pub(crate) staged: bool,
}

impl Tiling {
    /// What multiplies the innermost tiles.
    pub fn tile(&self) -> Tile {
        self.tile
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tile, cube: [m, n, k], workers: [rows, columns], staged } = self;
        let stage = if *staged { "shared" } else { "direct" };
        f.pad(&format!("{tile}:{m}x{n}x{k}:{rows}x{columns}:{stage}"))
    }
}

fn sizes<const N: usize>(text: &str) -> Option<[u32; N]> {
    let size =
        |text: &str| text.parse().ok().filter(|size: &u32| size.is_power_of_two() && *size <= 4096);
    text.split('x').map(size).collect::<Option<Vec<_>>>()?.try_into().ok()
}

impl FromStr for Tiling {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || match text.split(':').collect::<Vec<_>>()[..] {
            [tile, cube, workers, stage @ ("shared" | "direct")] => Some(Self {
                tile: tile.parse().ok()?,
                cube: sizes(cube)?,
                workers: sizes(workers)?,
                staged: stage == "shared",
            }),
            _ => None,
        };
        parse().ok_or_else(|| {
            Error::InvalidArgument(format!(
                "`{text}` is not a tiling such as cmma:128x128x32:2x4:shared, in powers of two up to 4096"
            ))
        })
    }
}
