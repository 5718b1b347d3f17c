//! A tiling fitted to one problem and one device.

mod choose;
mod cost;
mod fit;
mod panels;
mod promotion;
mod quantized;
mod registers;
mod repack;
mod rounds;
mod warpgroups;
mod winners;

pub(crate) use choose::ranked;
pub(crate) use panels::{Panels, STREAMED_ROWS};
pub(crate) use registers::BOOKKEEPING;
pub(crate) use repack::Repack;
pub(crate) use rounds::Rounds;

use crate::precision::Precision;
use crate::scales::Block;
use crate::tiling::Loading;
use crate::{Tile, Tiling};
use cubecl_core::cmma::MatrixLayout;
use cubecl_core::pipeline::WARPGROUP_ROWS;
use cubecl_core::{Capabilities, Elem};
use cubecl_quant::Format;
use cubecl_tile::{EpilogueTile, MmaLayout, StageConfig, StageLayout, Strategy};
use std::fmt;

/// The widest access that any device makes in one instruction.
const VECTOR_BYTES: u32 = 16;

/// A pipeline's three lists of barriers at most, each aligned as a tile is.
const BARRIER_BYTES: u64 = 384;

/// The most terms that an `f32` sum adds one after another. So many equal terms lose under 0.1%, and
/// a million lose 1%.
pub(crate) const LONGEST_SUM: u32 = 1 << 16;

/// The terms in each block of a longer sum, whose blocks are then added.
pub(crate) const BLOCK_TERMS: u32 = 1 << 13;

/// How many of `elem` fill a vector.
pub(crate) fn lanes(elem: Elem) -> u32 {
    VECTOR_BYTES / elem.size() as u32
}

/// Everything that decides a product's kernels. It prints as its tiling, then what follows from
/// the operands and the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatmulPlan {
    pub(crate) kernel: KernelPlan,
    pub(crate) precision: Precision,
    /// For `panel`, the rows and columns that each cube takes, of which the tiling's are the most.
    pub(crate) extent: Option<[u32; 2]>,
    /// For `tma`, the copies of the left and the right operand that it reads in their place.
    pub(crate) repacks: [Option<Repack>; 2],
    /// For `tma`, whose cubes are persistent.
    pub(crate) rounds: Option<Rounds>,
    /// The partial sums of a split or of stream-K.
    pub(crate) sums_bytes: u64,
}

impl MatmulPlan {
    /// How the work is divided.
    pub fn tiling(&self) -> Tiling {
        self.kernel.tiling
    }

    /// The device memory that a run takes besides its result. It holds partial sums, and repacked operands.
    pub fn workspace_bytes(&self) -> u64 {
        self.sums_bytes + self.repacks.iter().flatten().map(Repack::bytes).sum::<u64>()
    }
}

/// What the main kernel is specialised on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelPlan {
    pub tiling: Tiling,
    /// A split's output is its accumulator.
    pub precision: Precision,
    /// There is none for `dot` or `panel`.
    mma: Option<MmaLayout>,
    /// Units in a worker.
    pub team: u32,
    /// The `[m, n, k]` of one tensor-core product, or of one unit's k-block.
    pub fragment: [u32; 3],
    pub lhs: Operand,
    pub rhs: Operand,
    /// The blocks of each operand that has scales.
    pub scales: [Option<Block>; 2],
    pub out_width: u32,
    pub stores_by_tma: bool,
    /// For that, the slabs that each warpgroup has.
    pub slabs: u32,
    /// Whether a `dot` tile loads quantised blocks a turn before it decodes them.
    pub fetches_ahead: bool,
    pub epilogue_tile: EpilogueTile,
    /// Whether the last tile along m, n and k crosses the edge.
    pub ragged: [bool; 3],
    /// Whether the accumulator starts from a bias, or under `tma` gets it before the epilogue.
    pub biased: bool,
    /// For `cmma` and `tma`, the elements of that bias which wait in shared memory.
    pub bias_len: u32,
}

/// How an operand is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// The rows and columns that a cube takes at each step.
    pub tile: [u32; 2],
    /// The axis that is k.
    pub k_axis: usize,
    /// Whether vectors run down columns.
    pub col_major: bool,
    /// Whether scalars that way are known to be adjacent, which saves a SIMD plane a test at each load.
    pub dense: bool,
    /// The width of a load from the buffer.
    pub load_width: u32,
    /// The width of a tile's read from the stage.
    pub read_width: u32,
    /// Its type in the buffer, unless it is in blocks of a `format`.
    pub input: Elem,
    pub format: Option<Format>,
    pub staging: Staging,
    /// The stages' type.
    pub elem: Elem,
    pub stages: u32,
    pub swizzled: bool,
    pub feeds_wgmma: bool,
    /// Units that load it.
    pub units: u32,
}

/// How units fill an operand's stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Staging {
    /// They do not.
    None,
    /// By asynchronous copies.
    Copies(Strategy),
    /// By a load, a conversion and a store with nothing between, in a pipeline too long for registers.
    Immediate(Strategy),
    /// Through registers, a step ahead.
    Registers,
}

impl Operand {
    /// The bytes that an element takes in its buffer.
    pub fn input_bytes(&self) -> f64 {
        let in_blocks = |format: Format| format.block_bytes() as f64 / format.block_len() as f64;
        self.format.map_or(self.input.size() as f64, in_blocks)
    }

    /// The axis along which vectors run.
    pub fn axis(&self) -> usize {
        usize::from(!self.col_major)
    }

    /// Whether that axis is k.
    pub fn is_k_major(&self) -> bool {
        self.axis() == self.k_axis
    }

    fn layout(&self) -> StageLayout {
        let order = if self.col_major { MatrixLayout::ColMajor } else { MatrixLayout::RowMajor };
        match StageLayout::swizzled(self.tile, order, self.elem).filter(|_| self.feeds_wgmma) {
            Some(swizzled) => swizzled.for_wgmma(),
            None => stage_layout(self.tile, self.col_major, self.elem, self.swizzled)
                .for_vectors(self.load_width),
        }
    }

    pub fn config(&self) -> StageConfig {
        StageConfig::new(self.layout(), self.stages, self.k_axis)
    }
}

/// A stage that is padded, unless it is to be `swizzled` and can be.
pub(crate) fn stage_layout(
    shape: [u32; 2],
    col_major: bool,
    elem: Elem,
    swizzled: bool,
) -> StageLayout {
    let order = if col_major { MatrixLayout::ColMajor } else { MatrixLayout::RowMajor };
    let swizzled = StageLayout::swizzled(shape, order, elem).filter(|_| swizzled);
    swizzled.unwrap_or(StageLayout::padded(shape, order, elem))
}

impl KernelPlan {
    pub fn mma(&self) -> MmaLayout {
        self.mma.expect("every tile but `dot` and `panel` has a layout")
    }

    /// The stages that TMA fills for `wgmma`. A cluster's cubes share the right operand.
    pub fn tma_configs(&self) -> [StageConfig; 2] {
        [self.lhs.config(), self.rhs.config().multicast(self.tiling.cluster)]
    }

    pub fn units(&self) -> u32 {
        let [rows, columns] = self.tiling.workers;
        let producers = u32::from(self.tiling.loading == Loading::Tma);
        (rows * columns * self.tiling.consumers() + producers).saturating_mul(self.team)
    }

    /// The rows and columns of the result that one worker computes.
    pub fn worker_tile(&self) -> [u32; 2] {
        [0, 1].map(|axis| self.tiling.cube[axis] / self.tiling.workers[axis])
    }

    /// Whether a tile crosses the result's last row, and its last column.
    pub fn out_edges(&self) -> (bool, bool) {
        (self.ragged[0], self.ragged[1])
    }

    /// The blocks into which a worker cuts each step along k.
    pub fn k_blocks(&self) -> u32 {
        if self.mma.is_none() { 1 } else { self.tiling.cube[2] / self.fragment[2] }
    }

    /// How many of a unit's columns are side by side, where it holds its own.
    pub fn adjacent_columns(&self) -> u32 {
        if self.rhs.col_major { 1 } else { self.rhs.read_width }
    }

    /// Where warpgroups' results wait for TMA.
    pub fn out_slabs(&self) -> StageConfig {
        self.mma().store_slabs(self.precision.output, self.slabs)
    }

    /// Elements of shared memory through which the accumulator passes on the way out, or all of
    /// a `panel` tile's.
    pub fn scratch_len(&self) -> u32 {
        let [rows, columns] = self.tiling.workers;
        let stride = self.epilogue_tile.shared.map_or(0, |(_, stride)| stride);
        match self.tiling.tile {
            Tile::Cmma => rows * columns * self.fragment[0] * stride,
            Tile::Warpgroup => self.tiling.consumers() * rows * WARPGROUP_ROWS * stride,
            Tile::Panel => self.panels().lens().iter().sum(),
            Tile::Dot if rows > 1 => rows * self.tiling.cube[0] * self.tiling.cube[1],
            _ => 0,
        }
    }

    /// How many cubes' shared memory a multiprocessor holds.
    fn room(&self, device: &Capabilities) -> u64 {
        u64::from(device.max_shared_bytes) / self.shared_bytes().max(1)
    }

    fn shared_bytes(&self) -> u64 {
        let bytes =
            |len: u32, elem: Elem| (u64::from(len) * elem.size() as u64).next_multiple_of(16);
        let stage = |side: Operand| side.config().bytes().next_multiple_of(16);
        stage(self.lhs)
            + stage(self.rhs)
            + bytes(self.bias_len, self.precision.accumulator)
            + bytes(self.scratch_len(), self.precision.accumulator)
            + if self.stores_by_tma { self.out_slabs().bytes() } else { 0 }
            + if self.tiling.loading == Loading::Tma { BARRIER_BYTES } else { 0 }
    }
}

impl fmt::Display for MatmulPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let KernelPlan { tiling, fragment: [m, n, k], lhs, rhs, out_width, .. } = self.kernel;
        let Precision { input, stage, accumulator, output } = self.precision;
        let (units, shared) = (self.kernel.units(), self.kernel.shared_bytes());
        let other = [lhs.input, rhs.input].into_iter().find(|&elem| elem != input);
        let other =
            rhs.format.map(|format| format.to_string()).or(other.map(|elem| elem.to_string()));
        let other = other.map_or(String::new(), |name| format!(" by {name}"));
        write!(
            f,
            "{tiling}, {input}{other}>{stage}>{accumulator}>{output}, {units} units, {m}x{n}x{k} fragments"
        )?;
        if tiling.loading != Loading::Tma {
            write!(f, ", vectors of {}/{}/{out_width}", lhs.load_width, rhs.load_width)?;
        } else if !self.kernel.stores_by_tma {
            write!(f, ", stored in vectors of {out_width}")?;
        }
        match self.repacks.iter().flatten().count() {
            0 => {}
            1 => f.write_str(", one operand repacked")?,
            _ => f.write_str(", both operands repacked")?,
        }
        if let Some(Rounds { whole, streamed: streamed @ 1.., .. }) = self.rounds {
            write!(f, ", {streamed} of {} tiles streamed", whole + streamed)?;
        }
        if self.kernel.promotes() {
            f.write_str(", promoted at each step")?;
        }
        if let Some([rows, columns]) = self.extent {
            write!(f, ", {rows}x{columns} for each cube")?;
        }
        let swizzled = if lhs.swizzled { "swizzled " } else { "" };
        write!(f, ", {shared} {swizzled}shared bytes, {} of workspace", self.workspace_bytes())
    }
}
