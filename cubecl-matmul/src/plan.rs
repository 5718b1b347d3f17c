//! A tiling fitted to one problem and one device.

use crate::kernel::TilingLayout;
use crate::precision::Precision;
use crate::problem::{Problem, contiguity};
use crate::{Tile, Tiling};
use cubecl_core::{Capabilities, Elem};
use std::fmt;

/// The widest access that any device makes in one instruction.
pub const VECTOR_BYTES: u32 = 16;

/// Sums that one unit may hold, past which a kernel takes minutes to compile.
const MAX_SUMS: u32 = 1024;

/// Everything that decides a product's kernel. It prints as its tiling, then what follows from the
/// operands and the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatmulPlan {
    pub(crate) tiling: Tiling,
    pub(crate) precision: Precision,
    /// Units in a worker: a plane's, or one.
    pub(crate) team: u32,
    /// The `[m, n, k]` of one tensor-core product, or of one unit's step.
    pub(crate) fragment: [u32; 3],
    pub(crate) lhs: Operand,
    pub(crate) rhs: Operand,
    pub(crate) out_width: u32,
    /// Whether the last tile along m, n and k crosses the edge.
    pub(crate) ragged: [bool; 3],
}

/// How an operand is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// The rows and columns that a cube takes at each step.
    pub tile: [u32; 2],
    /// Whether vectors run down columns.
    pub col_major: bool,
    /// The width of a load from the buffer.
    pub load_width: u32,
    /// The width of a tile's read from the stage.
    pub read_width: u32,
}

impl Operand {
    /// The axis along which vectors run.
    pub fn axis(&self) -> usize {
        usize::from(!self.col_major)
    }
}

impl MatmulPlan {
    /// How the work is divided.
    pub fn tiling(&self) -> Tiling {
        self.tiling
    }

    /// Fits `tiling`, or says why it cannot run.
    pub(crate) fn new(
        tiling: Tiling,
        problem: &Problem<'_>,
        precision: Precision,
        device: &Capabilities,
    ) -> Result<Self, String> {
        let Tiling { tile, cube: [m, n, k], workers, staged } = tiling;
        let team = team(tile, device)?;
        let (rows, columns) = (m / workers[0], n / workers[1]);
        require(rows > 0 && columns > 0, || "it has more workers than outputs".into())?;
        let fragment = match tile {
            Tile::Cmma => matrix_shape([rows, columns, k], precision, device)?,
            _ => [rows, columns / team, if staged { k.min(4) } else { k }],
        };
        require(tile != Tile::Cmma || staged, || "tensor cores need `shared` stages".into())?;
        require(fragment[1] > 0, || format!("a plane of {team} needs as many columns"))?;
        let work = rows * columns / team * if staged { 1 } else { k.div_ceil(16) };
        require(work <= MAX_SUMS, || format!("a unit would hold over {MAX_SUMS} sums"))?;

        let operand = |tensor, tile: [u32; 2], piece: [u32; 2]| {
            let (col_major, widest) = contiguity(tensor, lanes(precision.input));
            let axis = usize::from(!col_major);
            let readable = piece[axis].min(lanes(precision.stage)).min(4);
            let load_width = widest.min(if staged { tile[axis] } else { piece[axis] });
            Operand {
                tile,
                col_major,
                load_width,
                read_width: if staged { readable } else { load_width },
            }
        };
        let lhs = operand(&problem.lhs, [m, k], [fragment[0], fragment[2]]);
        let rhs = operand(&problem.rhs, [k, n], [fragment[2], fragment[1]]);
        let most = lanes(precision.output);
        let storable = match problem.out.as_ref().map(|out| contiguity(out, most)) {
            Some((col_major, width)) => {
                if col_major {
                    1
                } else {
                    width
                }
            }
            None => 1 << problem.size[1].trailing_zeros().min(most.ilog2()),
        };
        let ragged = [0, 1, 2].map(|axis| !problem.size[axis].is_multiple_of(tiling.cube[axis]));
        let mut plan = Self { tiling, precision, team, fragment, lhs, rhs, out_width: 1, ragged };
        plan.out_width = storable.min(match tile {
            Tile::Cmma => (fragment[0] * fragment[1] / team).clamp(1, fragment[1]),
            _ => plan.adjacent_columns(),
        });
        plan.check_limits(device).map(|()| plan)
    }

    fn check_limits(&self, device: &Capabilities) -> Result<(), String> {
        let (units, most) = (self.units(), device.max_units.min(device.max_cube_dim[0]));
        require(units <= most, || {
            format!("it needs {units} units in a cube, and the limit is {most}")
        })?;
        let widest =
            device.planes.filter(|_| self.tiling.tile != Tile::Unit).map_or(1, |planes| planes.max);
        require(units >= widest, || format!("its {units} units may not fill a plane of {widest}"))?;
        let (bytes, most) = (self.shared_bytes(), device.max_shared_bytes.into());
        require(bytes <= most, || {
            format!("it needs {bytes} bytes of shared memory, and the limit is {most}")
        })
    }

    pub(crate) fn units(&self) -> u32 {
        let [rows, columns] = self.tiling.workers;
        (rows * columns).saturating_mul(self.team)
    }

    /// The rows and columns of the result that one worker computes.
    pub(crate) fn worker_tile(&self) -> [u32; 2] {
        [0, 1].map(|axis| self.tiling.cube[axis] / self.tiling.workers[axis])
    }

    /// How many of a unit's columns are side by side, in a register tile.
    pub(crate) fn adjacent_columns(&self) -> u32 {
        if self.rhs.col_major { 1 } else { self.rhs.read_width }
    }

    /// Where the stage of `operand` keeps its elements.
    pub(crate) fn stage(&self, operand: Operand) -> TilingLayout {
        TilingLayout::new(operand, self.precision.stage)
    }

    /// The accumulators through which planes pass their fragments on the way out.
    pub(crate) fn scratch_len(&self) -> u32 {
        let [rows, columns] = self.tiling.workers;
        match self.tiling.tile {
            Tile::Cmma => rows * columns * self.fragment[0] * self.fragment[1],
            _ => 0,
        }
    }

    fn shared_bytes(&self) -> u64 {
        let bytes =
            |len: u32, elem: Elem| (u64::from(len) * elem.size() as u64).next_multiple_of(16);
        let stages = [self.lhs, self.rhs]
            .map(|side| bytes(2 * self.stage(side).len(), self.precision.stage));
        let stages = if self.tiling.staged { stages[0] + stages[1] } else { 0 };
        stages + bytes(self.scratch_len(), self.precision.accumulator)
    }
}

fn require(holds: bool, why_not: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(why_not()) }
}

/// How many of `elem` fill a vector.
pub fn lanes(elem: Elem) -> u32 {
    VECTOR_BYTES / elem.size() as u32
}

/// Units in a worker. Where planes vary, each holds a whole number of the narrowest.
pub fn team(tile: Tile, device: &Capabilities) -> Result<u32, String> {
    match (tile, device.planes) {
        (Tile::Unit, _) => Ok(1),
        (_, Some(planes)) => Ok(planes.min),
        (_, None) => Err("the device has no plane operations".into()),
    }
}

/// The device's largest product in these types that tiles a plane's part.
fn matrix_shape(
    part: [u32; 3],
    precision: Precision,
    device: &Capabilities,
) -> Result<[u32; 3], String> {
    let Precision { stage, accumulator, .. } = precision;
    let usable = device.matrices.iter().filter(|matrix| {
        (matrix.input, matrix.accumulator) == (stage, accumulator)
            && part.iter().zip(matrix.shape).all(|(part, len)| part.is_multiple_of(len))
    });
    usable.map(|matrix| matrix.shape).max_by_key(|[m, n, k]| m * n * k).ok_or_else(|| {
        let offered: Vec<_> = device.matrices.iter().map(ToString::to_string).collect();
        let offered = if offered.is_empty() { "none".into() } else { offered.join(", ") };
        let [m, n, k] = part;
        format!("no tensor-core product of {stage} to {accumulator} tiles {m}x{n}x{k}; the device has {offered}")
    })
}

impl fmt::Display for MatmulPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tiling, precision, fragment: [m, n, k], lhs, rhs, out_width, .. } = self;
        let Precision { input, stage, accumulator, output } = precision;
        write!(
            f,
            "{tiling}, {input}>{stage}>{accumulator}>{output}, {} units, {m}x{n}x{k} fragments, \
             vectors of {}/{}/{out_width}, {} shared bytes",
            self.units(),
            lhs.load_width,
            rhs.load_width,
            self.shared_bytes(),
        )
    }
}
