//! How a cube's tile of a product is divided among its units.

mod choose;

use crate::{StageConfig, StageLayout, WARPGROUP_ROWS, WARPGROUP_UNITS, lanes};
use cubecl_core::cmma::{MatrixIdent, MatrixLayout};
use cubecl_core::prelude::CubeDim;
use cubecl_core::{Capabilities, Elem, Error};
use std::fmt;

/// The most elements of an accumulator in one unit. Each is a register, and an instruction of its own.
const MAX_ELEMENTS: u32 = 1 << 13;

/// What multiplies a worker's part of a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MmaKind {
    /// A warpgroup, whose tensor cores read shared memory by themselves, as Hopper's do. It uses
    /// `mma.sync` for operands that they cannot read.
    Wgmma,
    /// A plane, which feeds tensor cores fragments: `mma.sync`, or Vulkan's cooperative matrices.
    Cmma,
    /// Units of one plane, each with its own columns, which share the left operand by shuffles.
    Plane,
    /// One unit, in its own registers.
    Unit,
}

/// A cube's `[m, n, k]` tile of a product, divided among a grid of *workers*: warpgroups, planes or units.
///
/// The host makes one for a device, and a kernel takes it as a `#[comptime]` value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "TiledMma")]
pub struct MmaLayout {
    pub(crate) kind: MmaKind,
    pub(crate) shape: [u32; 3],
    pub(crate) workers: [u32; 2],
    /// Units in a worker.
    pub(crate) team: u32,
    /// The grids of workers in a cube, each with a tile of its own: two for ping-pong.
    pub(crate) consumers: u32,
    pub(crate) fragment: [u32; 3],
    pub(crate) input: Elem,
    pub(crate) accumulator: Elem,
    /// Without tensor cores, how many of a unit's columns are adjacent.
    pub(crate) run: u32,
    /// Without tensor cores, the axis and the width of the vectors in which units read the left operand.
    pub(crate) lhs_vectors: (usize, u32),
    /// What the device has.
    pub(crate) swizzles: bool,
    pub(crate) tma: bool,
}

impl MmaLayout {
    /// Exactly this layout, for the `[input, accumulator]` types, or why the device cannot run it.
    pub fn with_workers(
        device: &Capabilities,
        kind: MmaKind,
        types: [Elem; 2],
        shape: [u32; 3],
        workers: [u32; 2],
    ) -> Result<Self, Error> {
        let team = match (kind, device.planes) {
            (MmaKind::Unit, _) => 1,
            (MmaKind::Wgmma, _) if device.warpgroups => WARPGROUP_UNITS,
            (MmaKind::Wgmma, _) => return refuse("the device has no warpgroups"),
            // Where planes vary, each holds a whole number of the narrowest.
            (_, Some(planes)) => planes.min,
            (_, None) => return refuse("the device has no plane operations"),
        };
        Self::with_team(device, kind, types, shape, workers, team)
    }

    fn with_team(
        device: &Capabilities,
        kind: MmaKind,
        [input, accumulator]: [Elem; 2],
        shape @ [m, n, k]: [u32; 3],
        workers: [u32; 2],
        team: u32,
    ) -> Result<Self, Error> {
        if shape.iter().chain(&workers).any(|len| !(1..=4096).contains(len)) {
            return refuse(format!(
                "{m}x{n}x{k} over {workers:?} workers has a side outside 1 to 4096"
            ));
        }
        let (rows, columns) = (m / workers[0], n / workers[1]);
        let is_fma = matches!(kind, MmaKind::Plane | MmaKind::Unit);
        if rows == 0 || columns < if is_fma { team } else { 1 } {
            return refuse("it has more units than work for them");
        }
        let fragment = match kind {
            MmaKind::Wgmma => wgmma_fragment(device, [input, accumulator], shape, workers)?,
            MmaKind::Cmma => matrix_shape(device, [input, accumulator], [rows, columns, k])?,
            _ => [rows, columns / team, vector_within(k, 4)],
        };
        let mut layout = Self {
            kind,
            shape,
            workers,
            team,
            consumers: 1,
            fragment,
            input,
            accumulator,
            run: 1,
            lhs_vectors: (1, 1),
            swizzles: device.swizzles && device.has_type(input.storage()),
            tma: device.tensor_maps,
        };
        let widest = lanes(input).min(4);
        (layout.run, layout.lhs_vectors.1) =
            (vector_within(fragment[1], widest), vector_within(fragment[2], widest));
        layout.check_shape()?;
        let (units, most) = (layout.units(), device.max_units.min(device.max_cube_dim[0]));
        let widest = device.planes.filter(|_| team > 1).map_or(1, |planes| planes.max);
        if units > most {
            return refuse(format!("it needs {units} units in a cube, and the limit is {most}"));
        } else if !units.is_multiple_of(widest) {
            return refuse(format!("its {units} units may not fill a plane of {widest}"));
        }
        Ok(layout)
    }

    fn check_shape(&self) -> Result<(), Error> {
        let ([m, n, k], [down, across]) = (self.shape, self.workers);
        let grain = match self.uses_tensor_cores() {
            true => [down * self.fragment[0], across * self.fragment[1], self.fragment[2]],
            false => [down, across * self.team, self.fragment[2]],
        };
        if !self.shape.iter().zip(grain).all(|(len, grain)| len.is_multiple_of(grain)) {
            let [rows, columns, depth] = grain;
            return refuse(format!(
                "{m}x{n}x{k} is not a multiple of its workers' {rows}x{columns}x{depth}"
            ));
        }
        match m * n * self.consumers / self.units().max(1) {
            elements if elements > MAX_ELEMENTS => refuse(format!(
                "a unit would hold {elements} elements, and the limit is {MAX_ELEMENTS}"
            )),
            _ => Ok(()),
        }
    }

    /// The layout of a second product, of `columns` columns, whose left operand is this one's result.
    pub fn followed_by(&self, columns: u32) -> Result<Self, Error> {
        let (shape, mut next) = ([self.shape[0], columns, self.shape[1]], *self);
        next.shape = shape;
        if !(1..=4096).contains(&columns) {
            return refuse(format!("a tile has 1 to 4096 columns, and not {columns}"));
        } else if self.kind == MmaKind::Wgmma && columns > 256 {
            // The two hold their elements alike.
            (next.kind, next.team, next.workers[0]) = (MmaKind::Cmma, 32, shape[0] / 16);
        } else if !self.uses_tensor_cores() {
            let own = (columns / self.workers[1] / self.team).max(1);
            next.fragment = [self.fragment[0], own, vector_within(shape[2], 4)];
            next.run = vector_within(own, self.run);
            next.lhs_vectors = (1, vector_within(next.fragment[2], self.lhs_vectors.1));
        }
        next.check_shape().map(|()| next)
    }

    /// The same tile of one warpgroup, in a cube that has two. They
    /// [take turns](crate::Pipeline::takes_turn), so that one's epilogue runs under the other's products.
    pub fn ping_pong(self) -> Result<Self, Error> {
        match self.kind == MmaKind::Wgmma && self.tma && self.workers[0] == 1 {
            true => Ok(Self { consumers: 2, ..self }),
            false => refuse(format!("ping-pong needs TMA, and a tile of one warpgroup: {self}")),
        }
    }

    /// Without tensor cores, has each unit read `depth` terms at a time, the left operand in vectors of
    /// a width along an axis, and `run` adjacent columns of the right. Each is lowered until it divides
    /// what the unit holds.
    pub fn reading(mut self, depth: u32, (axis, width): (usize, u32), run: u32) -> Self {
        if !self.uses_tensor_cores() {
            self.fragment[2] = vector_within(self.shape[2], depth);
            let along = self.fragment[if axis == 0 { 0 } else { 2 }];
            self.lhs_vectors = (axis.min(1), vector_within(along, width));
            self.run = vector_within(self.fragment[1], run);
        }
        self
    }

    /// What multiplies.
    pub fn kind(&self) -> MmaKind {
        self.kind
    }

    /// The tile's `[m, n, k]`.
    pub fn shape(&self) -> [u32; 3] {
        self.shape
    }

    /// The `[m, n, k]` of one tensor-core product, or of what one unit multiplies at a time.
    pub fn fragment(&self) -> [u32; 3] {
        self.fragment
    }

    /// The units that multiply.
    pub fn units(&self) -> u32 {
        (self.consumers * self.workers[0] * self.workers[1]).saturating_mul(self.team)
    }

    /// The cube to launch.
    pub fn cube_dim(&self) -> CubeDim {
        CubeDim::new_1d(self.units())
    }

    /// The cube to launch for [`Pipeline::specialized`](crate::Pipeline::specialized), which has one
    /// more warpgroup if there are `wgmma` and TMA.
    pub fn cube_dim_with_producer(&self) -> CubeDim {
        let producers = u32::from(self.kind == MmaKind::Wgmma && self.tma);
        CubeDim::new_1d(self.units() + producers * WARPGROUP_UNITS)
    }

    /// The stage of `[rows, columns]` that this layout reads fastest, for a matrix that lies in `order`.
    pub fn stage(&self, shape: [u32; 2], order: MatrixLayout) -> StageLayout {
        let padded = StageLayout::padded(shape, order, self.input);
        let swizzled = StageLayout::swizzled(shape, order, self.input);
        match swizzled.filter(|_| self.swizzles && self.uses_tensor_cores()) {
            Some(swizzled) if self.kind == MmaKind::Wgmma => swizzled.for_wgmma(),
            // Fragments' addresses are cheaper in a padded line than across uneven slabs.
            swizzled => swizzled.filter(|one| one.line_len.is_power_of_two()).unwrap_or(padded),
        }
    }

    /// So many `stages` of a row-major left operand, whose tiles follow each other along k.
    pub fn lhs_stages(&self, stages: u32) -> StageConfig {
        let [m, _, k] = self.shape;
        let layout = self.stage([m, k], MatrixLayout::RowMajor);
        StageConfig::new(StageLayout { operand: Some(MatrixIdent::A), ..layout }, stages, 1)
    }

    /// So many `stages` of a row-major right operand, whose tiles follow each other along k.
    pub fn rhs_stages(&self, stages: u32) -> StageConfig {
        let [_, n, k] = self.shape;
        let layout = self.stage([k, n], MatrixLayout::RowMajor);
        StageConfig::new(StageLayout { operand: Some(MatrixIdent::B), ..layout }, stages, 0)
    }

    pub(crate) fn uses_tensor_cores(&self) -> bool {
        matches!(self.kind, MmaKind::Wgmma | MmaKind::Cmma)
    }

    /// The layout whose workers are planes or units. A warpgroup is four planes, one under another.
    pub(crate) fn of_planes(&self) -> Self {
        match self.kind {
            MmaKind::Wgmma => {
                Self { kind: MmaKind::Cmma, workers: [self.shape[0] / 16, 1], team: 32, ..*self }
            }
            _ => *self,
        }
    }

    /// The rows and columns of fragments that a plane holds, or of elements that a unit does.
    pub(crate) fn grid(&self) -> [u32; 2] {
        let workers = self.of_planes().workers;
        match self.uses_tensor_cores() {
            true => [0, 1].map(|axis| self.shape[axis] / workers[axis] / self.fragment[axis]),
            false => [self.fragment[0], self.fragment[1]],
        }
    }

    /// How far the fragment at a `row` and a `column` of the grid is from the first. Units take turns at
    /// runs of columns, so that neighbours read and write neighbouring memory.
    pub(crate) fn offset(&self, row: u32, column: u32) -> (u32, u32) {
        let (run, units) = (self.run, self.workers[1] * self.team);
        match self.uses_tensor_cores() {
            true => (row * self.fragment[0], column * self.fragment[1]),
            false => (row, column / run * run * units + column % run),
        }
    }

    /// The layout of one column of fragments, which is the same for all that hold their rows alike.
    pub(crate) fn of_rows(&self) -> Self {
        let mut rows = Self { run: 1, lhs_vectors: (1, 1), ..self.of_planes() };
        if !self.uses_tensor_cores() {
            rows.fragment = [self.fragment[0], 1, 1];
        }
        let columns = if self.uses_tensor_cores() { self.fragment[1] } else { self.team };
        Self { shape: [self.shape[0], columns * self.workers[1], rows.fragment[2]], ..rows }
    }

    /// Whether each unit holds elements of the same rows under both.
    pub(crate) fn holds_rows_as(&self, other: &Self) -> bool {
        self.of_rows() == other.of_rows()
    }

    /// The steps along k in which a tile is multiplied.
    pub(crate) fn k_blocks(&self) -> u32 {
        self.shape[2] / self.fragment[2]
    }

    /// Whether no worker's origin shares a bit with a position in its part.
    pub(crate) fn has_aligned_workers(&self) -> bool {
        (0..2).all(|axis| {
            self.workers[axis] == 1 || (self.shape[axis] / self.workers[axis]).is_power_of_two()
        })
    }

    /// Why a kernel whose cube has so many `units` cannot use it on this `device`, if it cannot.
    pub(crate) fn misfit(&self, device: &Capabilities, units: u32) -> Option<String> {
        let planes = self.of_planes().team;
        let fits_planes = match (self.uses_tensor_cores(), device.planes) {
            (true, widths) => widths.and_then(|widths| widths.fixed()) == Some(planes),
            (false, widths) => planes <= widths.map_or(1, |widths| widths.min),
        };
        let has_producer = self.kind == MmaKind::Wgmma && units == self.units() + WARPGROUP_UNITS;
        if !fits_planes {
            Some(format!("the layout {self} was made for a device with other planes"))
        } else if units != self.units() && !has_producer {
            Some(format!(
                "the layout {self} needs its `cube_dim()`, of {} units, and the cube has {units}",
                self.units()
            ))
        } else {
            None
        }
    }
}

/// For example, `Cmma 128x128x32 of f16 to f32, over 2x2 workers of 32`.
impl fmt::Display for MmaLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            kind, shape: [m, n, k], workers: [down, across], team, input, accumulator, ..
        } = self;
        write!(
            f,
            "{kind:?} {m}x{n}x{k} of {input} to {accumulator}, over {down}x{across} workers of {team}"
        )?;
        f.write_str(if self.consumers > 1 { ", in ping-pong" } else { "" })
    }
}

fn refuse<T>(reason: impl Into<String>) -> Result<T, Error> {
    Err(Error::unsupported("MmaLayout", reason))
}

/// The greatest power of two that divides `len`, and is at most `most`.
fn vector_within(len: u32, most: u32) -> u32 {
    1 << len.trailing_zeros().min(most.max(1).ilog2())
}

/// The device's largest product in these types that tiles a plane's part.
fn matrix_shape(
    device: &Capabilities,
    [input, sum]: [Elem; 2],
    part: [u32; 3],
) -> Result<[u32; 3], Error> {
    let usable = device.matrices.iter().filter(|matrix| {
        (matrix.input, matrix.accumulator) == (input, sum)
            && part.iter().zip(matrix.shape).all(|(part, len)| part.is_multiple_of(len))
    });
    let largest = usable.map(|matrix| matrix.shape).max_by_key(|[m, n, k]| m * n * k);
    largest.filter(|_| device.planes.is_some_and(|planes| planes.fixed().is_some())).map_or_else(
        || {
            let offered: Vec<_> = device.matrices.iter().map(ToString::to_string).collect();
            let offered = if offered.is_empty() { "none".into() } else { offered.join(", ") };
            let [m, n, k] = part;
            refuse(format!("no tensor-core product of {input} to {sum} tiles {m}x{n}x{k}; the device has {offered}"))
        },
        Ok,
    )
}

/// The `mma.sync` whose fragments lie side by side in a warpgroup's accumulator.
fn wgmma_fragment(
    device: &Capabilities,
    types @ [input, sum]: [Elem; 2],
    [m, n, k]: [u32; 3],
    workers: [u32; 2],
) -> Result<[u32; 3], Error> {
    use Elem::*;
    if !matches!(types, [E4M3 | E5M2 | F16 | BF16 | TF32, F32] | [I8 | U8, I32])
        || !device.has_type(input.storage())
    {
        return refuse(format!("warpgroups do not multiply {input} into {sum}"));
    } else if m != WARPGROUP_ROWS * workers[0]
        || workers[0] > 2
        || workers[1] > 1
        || !(16..=256).contains(&n)
    {
        return refuse(format!(
            "it needs one or two warpgroups, each of {WARPGROUP_ROWS} rows and all of 16 to 256 columns"
        ));
    } else if !k.is_multiple_of(2 * lanes(input)) {
        return refuse("a warpgroup's step along k is a multiple of 32 bytes");
    }
    match matrix_shape(device, types, [16, 16, k])? {
        fragment @ [16, 16, _] => Ok(fragment),
        _ => {
            refuse(format!("the device has no 16x16 product of {input} to go with its warpgroups"))
        }
    }
}
