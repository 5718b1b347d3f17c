//! Loading by the tensor memory accelerator (TMA).

use super::{Loader, SharedLoader, StageConfig, Staged, Transfer};
use crate::stage::{moved, offset_in, oriented};
use crate::{SharedStage, SharedStages, lanes};
use cubecl_core::pipeline::{Cluster, TensorMap};
use cubecl_core::prelude::*;
use cubecl_core::target::{capabilities, cube_units, elem_of, is_checked, require};
use cubecl_core::view::{Coords2d, StridedLayout, View};

/// Has TMA move a tensor map's tiles to stages. What lies past an edge comes out zero.
///
/// On a device without TMA, or for stages that it cannot fill, the cube's units copy them instead.
#[derive(CubeType)]
pub struct TmaLoader<'a, E: Numeric> {
    map: &'a TensorMap<E>,
    stages: SharedStages<E>,
    batch: u32,
    /// The batch's coordinates, in a map of four axes.
    outer: (u32, u32),
    origin: Coords2d,
    #[cube(comptime)]
    config: StageConfig,
    #[cube(comptime)]
    uses_tma: bool,
}

/// Where a `batch` is on the two first axes of a tensor that has four.
#[cube]
fn outer_and_inner<E: Numeric>(tensor: &Tensor<E>, batch: u32) -> (u32, u32) {
    let len = (tensor.shape(1) as u32).max(1);
    (batch / len, batch % len)
}

/// The layout of one `batch` of a tensor of two to four axes, in scalars.
#[cube]
pub(crate) fn matrix_of<E: Numeric>(tensor: &Tensor<E>, batch: u32) -> StridedLayout {
    let (lines, along) = (tensor.rank() - 2, tensor.rank() - 1);
    let (batches, stride) = if lines == 0 { (1, 0) } else { (tensor.shape(0), tensor.stride(0)) };
    let (outer, inner) = if lines == 2 { outer_and_inner(tensor, batch) } else { (batch, 0) };
    let rows = select((outer as usize) < batches, tensor.shape(lines) as u32, 0);
    StridedLayout::new(
        outer as usize * stride + if lines == 2 { inner as usize * tensor.stride(1) } else { 0 },
        (rows, tensor.shape(along) as u32),
        (tensor.stride(lines), 1),
    )
}

#[cube]
impl<'a, E: Numeric> TmaLoader<'a, E> {
    /// Starts at the tile at `origin` of a `map`, whose argument is [`StageConfig::tiles`].
    #[track_caller]
    pub fn new(map: &'a TensorMap<E>, origin: Coords2d, #[comptime] config: StageConfig) -> Self {
        let (tile, device, elem) = (map.tile(), capabilities(), elem_of::<E>());
        require(
            comptime!(matches!(tile.0.len(), 2..=4) && tile == config.tma_box(tile.0.len())),
            comptime!(format!(
                "a `TmaLoader` takes its `StageConfig::tiles` of two to four axes, and this map has {tile:?}"
            )),
        );
        require(
            comptime!(config.layout.line_len.is_multiple_of(lanes(elem))),
            comptime!("a `TmaLoader`'s lines are multiples of 16 bytes".into()),
        );
        let is_able =
            comptime!(device.tensor_maps && device.swizzles && device.has_type(elem.storage()));
        let uses_tma = comptime!(is_able && config.suits_tma());
        let stages = SharedStages::new(config.layout, config.stages);
        let mut loader = Self { map, stages, batch: 0, outer: (0, 0), origin, config, uses_tma };
        loader.seek(0, origin);
        loader
    }

    /// Makes step 0 the tile at `origin` of a `batch`, which counts the map's matrices in row-major order.
    /// Along the contiguous axis, `origin` is a multiple of 16 bytes.
    #[track_caller]
    pub fn seek(&mut self, batch: u32, origin: Coords2d) {
        let layout = comptime!(self.config.layout);
        if !self.uses_tma && is_checked() {
            let is_aligned =
                oriented(origin, layout).1.is_multiple_of(comptime!(lanes(layout.elem)));
            assert!(is_aligned, "a tile's last coordinate is not a multiple of 16 bytes");
        }
        (self.batch, self.origin) = (batch, origin);
        if self.map.as_tensor().rank() == 4 {
            self.outer = outer_and_inner(self.map.as_tensor(), batch);
        }
    }

    /// The first line of the tile of `step`, and its start along that.
    fn corner(&self, step: u32) -> Coords2d {
        let config = comptime!(self.config);
        oriented(moved(self.origin, config.axis, step * config.advance()), config.layout)
    }

    /// Has the cube's units copy a tile, in vectors of `N`.
    fn copy<N: Size>(&mut self, step: u32, stage: u32, wanted: bool, #[comptime] unrolled: bool) {
        let (layout, width, units) =
            (comptime!(self.config.layout), N::value() as u32, cube_units());
        let (tensor, (top, left)) = (self.map.as_tensor(), self.corner(step));
        let matrix = matrix_of(tensor, self.batch).vectorized(1, N::value());
        let view = View::new(tensor.with_vector_size::<N>(), matrix);
        let (per_line, vectors) = (layout.line_len / width, layout.line_len / width * layout.lines);
        #[unroll(unrolled)]
        for nth in 0..comptime!(vectors.div_ceil(units)) {
            let vector = nth * units + UNIT_POS;
            let (line, along) = (vector / per_line, vector % per_line * width);
            let index =
                stage * (comptime!(layout.len()) / width) + offset_in(line, along, layout) / width;
            if vectors % units == 0 || vector < vectors {
                let destination =
                    &mut self.stages.memory.with_vector_size_mut::<N>()[index as usize];
                view.copy_async(destination, (top + line, left + along), wanted);
            }
        }
    }
}

impl<E: Numeric> Staged for TmaLoader<'_, E> {
    type Element = E;
    type Stage<'s> = SharedStage<'s, E>;
}

#[cube]
impl<E: Numeric> Loader for TmaLoader<'_, E> {
    fn transfer(&self) -> comptime_type!(Transfer) {
        let StageConfig { layout, stages, cluster, .. } = comptime!(self.config);
        comptime!(match self.uses_tma {
            true => Transfer {
                stages,
                tma_bytes: layout.bytes() as u32,
                cluster,
                ..Transfer::default()
            },
            false => Transfer { copies: true, ..Transfer::by_units(self.config) },
        })
    }

    fn fill_stage(&mut self, step: u32, stage: u32, wanted: bool) {
        if !self.uses_tma {
            let (tensor, width) = (self.map.as_tensor(), comptime!(lanes(self.config.layout.elem)));
            // Vectors would cross the end of a line that is not a multiple of 16 bytes.
            if tensor.shape(tensor.rank() - 1) % width as usize != 0 {
                return self.copy::<Const<1>>(step, stage, wanted, false);
            }
            match width {
                2 => self.copy::<Const<2>>(step, stage, wanted, true),
                4 => self.copy::<Const<4>>(step, stage, wanted, true),
                8 => self.copy::<Const<8>>(step, stage, wanted, true),
                _ => self.copy::<Const<16>>(step, stage, wanted, true),
            }
        }
    }

    fn fill_by_tma(&mut self, step: u32, stage: u32, full: &Barrier, #[comptime] multicast: bool) {
        if !self.uses_tma {
            return;
        }
        let (config, tile) = (comptime!(self.config), self.map.tile());
        let (layout, shares) = comptime!((config.layout, multicast && config.cluster > 1));
        let (part, (top, left)) = (layout.lines / config.cluster, self.corner(step));
        #[unroll]
        for nth in 0..comptime!(if shares { 1 } else { config.cluster }) {
            let line = if shares { Cluster::new(config.cluster).cube_pos() } else { nth } * part;
            #[unroll]
            for slab in (0..layout.line_len).step_by(layout.slab_len as usize) {
                let start = stage * layout.len() + line * layout.stride + slab * layout.lines;
                let to = &mut self.stages.memory[start as usize..];
                let (row, column) = ((top + line) as i32, (left + slab) as i32);
                let cubes = comptime!(if shares { config.cluster } else { 1 });
                if comptime!(tile.0.len() == 2) {
                    load(self.map, to, [row, column], full, cubes);
                } else if comptime!(tile.0.len() == 3) {
                    load(self.map, to, [self.batch as i32, row, column], full, cubes);
                } else {
                    let (outer, inner) = (self.outer.0 as i32, self.outer.1 as i32);
                    load(self.map, to, [outer, inner, row, column], full, cubes);
                }
            }
        }
    }

    fn stage(&self, _: u32, stage: u32) -> Self::Stage<'_> {
        self.stages.stage(stage)
    }
}

#[cube]
impl<E: Numeric> SharedLoader for TmaLoader<'_, E> {
    fn memory(&mut self) -> &mut SharedStages<E> {
        &mut self.stages
    }
}

/// Loads a tile for so many `cubes`.
#[cube]
fn load<E: Numeric, const R: usize>(
    map: &TensorMap<E>,
    to: &mut [E],
    at: [i32; R],
    full: &Barrier,
    #[comptime] cubes: u32,
) {
    if cubes == 1 {
        map.load(to, at, full);
    } else {
        map.load_multicast(to, at, full, &Cluster::new(cubes));
    }
}
