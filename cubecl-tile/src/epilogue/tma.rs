//! Storing by the tensor memory accelerator (TMA).

use super::EpilogueTile;
use crate::elements::{fragment, warpgroup_top};
use crate::loader::matrix_of;
use crate::{
    Accumulator, MmaKind, MmaLayout, SharedStages, StageConfig, StageLayout, WARPGROUP_ROWS,
    WARPGROUP_UNITS, lanes,
};
use cubecl_core::cmma::{MatrixIdent, MatrixLayout};
use cubecl_core::pipeline::{
    TensorMap, commit_stores, publish_shared, sync_warpgroup, wait_stores, warpgroup_pos,
};
use cubecl_core::prelude::*;
use cubecl_core::target::{capabilities, elem_of, is_checked, require};
use cubecl_core::view::{Coords2d, Layout};
use cubecl_core::{Elem, TensorHandle, Tiles};

/// Two adjacent elements of a row.
type Pair<E> = Vector<E, Const<2>>;

impl MmaLayout {
    /// The slabs of `elem` through which each warpgroup's rows leave, so many for `each`.
    pub fn store_slabs(&self, elem: Elem, each: u32) -> StageConfig {
        let columns = 1 << self.shape[1].trailing_zeros().min((8 * lanes(elem)).ilog2());
        let (shape, order) = ([WARPGROUP_ROWS, columns], MatrixLayout::RowMajor);
        let layout = StageLayout::swizzled(shape, order, elem)
            .unwrap_or(StageLayout::padded(shape, order, elem));
        StageConfig::new(layout, each * self.consumers * self.workers[0], 1)
    }

    /// The argument for a [`TmaStorer`]'s tensor map, of a row-major matrix or of a batch of them.
    pub fn store_tiles<'a, O: Element>(
        &self,
        tensor: &'a mut TensorHandle<O>,
    ) -> Tiles<'a, O, true> {
        let (tensor, tile, swizzle) = self.store_slabs(O::ELEM, 1).tensor_map(tensor.raw_mut());
        tensor.tiles(&tile, swizzle)
    }
}

/// Has TMA store accumulators to a tensor map of `O`, while the units go on. It leaves out what lies past an
/// edge. Without `wgmma` and TMA, the units store them instead.
#[derive(CubeType)]
pub struct TmaStorer<O: Numeric> {
    slabs: SharedStages<O>,
    /// How many of them each warpgroup has.
    #[cube(comptime)]
    each: u32,
    #[cube(comptime)]
    layout: MmaLayout,
    #[cube(comptime)]
    uses_tma: bool,
}

/// Whether this is the unit that talks to TMA for its warpgroup.
#[cube]
fn is_leader() -> bool {
    UNIT_POS.is_multiple_of(WARPGROUP_UNITS)
}

#[cube]
impl<O: Numeric> TmaStorer<O> {
    /// For accumulators of `layout`.
    pub fn new(#[comptime] layout: MmaLayout) -> Self {
        Self::with_slabs(layout, 2)
    }

    /// [`new`](Self::new), where each warpgroup has so many of the [`store_slabs`](MmaLayout::store_slabs), and
    /// not two. With enough for all of its columns, it never waits for memory before its next product.
    pub fn with_slabs(#[comptime] layout: MmaLayout, #[comptime] each: u32) -> Self {
        require(each > 0, comptime!("a `TmaStorer` has at least one slab".into()));
        let (device, elem) = (capabilities(), elem_of::<O>());
        let slabs = comptime!(layout.store_slabs(elem, each));
        let is_able = comptime!(
            layout.kind == MmaKind::Wgmma && device.tensor_maps && device.has_type(elem.storage())
        );
        let uses_tma = comptime!(is_able && slabs.suits_tma());
        Self { slabs: SharedStages::new(slabs.layout, slabs.stages), each, layout, uses_tma }
    }

    /// Starts to write an `accumulator` to the tile at `origin` of a `batch`, which is 0 if the map has two
    /// axes. The map's argument is [`MmaLayout::store_tiles`], and the column is a multiple of 16 bytes.
    #[track_caller]
    pub fn store<A: Numeric>(
        &mut self,
        accumulator: &Accumulator<A>,
        map: &mut TensorMap<O>,
        batch: u32,
        origin: Coords2d,
    ) {
        self.store_with(accumulator, map, batch, origin, |_, pair, _| Vector::cast_from(pair));
    }

    /// [`store`](Self::store), of what an `epilogue` makes of the map, each pair of elements in a row, and
    /// its position in the matrix, which may be past an edge.
    #[track_caller]
    pub fn store_with<A: Numeric>(
        &mut self,
        accumulator: &Accumulator<A>,
        map: &mut TensorMap<O>,
        batch: u32,
        origin: Coords2d,
        epilogue: impl Fn(&TensorMap<O>, Pair<A>, Coords2d) -> Pair<O>,
    ) {
        let (own, tile, elem) = (comptime!(self.layout), map.tile(), elem_of::<O>());
        let slabs = comptime!(own.store_slabs(elem, self.each));
        require(
            comptime!(accumulator.layout == own),
            comptime!(format!("the `TmaStorer` is for {own}")),
        );
        require(
            comptime!(matches!(tile.0.len(), 2 | 3) && tile == slabs.tma_box(tile.0.len())),
            comptime!(format!(
                "a `TmaStorer` takes its `MmaLayout::store_tiles` of two or three axes, and this map has {tile:?}"
            )),
        );
        if !self.uses_tma {
            if is_checked() {
                assert!(
                    origin.1.is_multiple_of(comptime!(lanes(elem))),
                    "a tile's last coordinate is not a multiple of 16 bytes"
                );
            }
            let matrix = matrix_of(map.as_tensor(), batch).vectorized(1, 2);
            return accumulator.for_each_vector::<Const<2>>(
                comptime!(EpilogueTile::default()),
                |pair, (row, column)| {
                    let pos = (origin.0 + row, origin.1 + column);
                    let (pair, (index, is_inside)) =
                        (epilogue(map, pair, pos), matrix.to_source_pos_checked(pos));
                    if is_inside {
                        map.as_tensor_mut().with_vector_size_mut::<Const<2>>()[index] = pair;
                    }
                },
            );
        }
        let (layout, top) = (comptime!(slabs.layout), origin.0 + warpgroup_top(own));
        let each = comptime!(self.each);
        #[unroll]
        for nth in 0..own.shape[1] / layout.line_len {
            let (slab, left) = (each * warpgroup_pos() + nth % each, nth * layout.line_len);
            let values = self.values(accumulator, left, |pair, (row, column)| {
                epilogue(map, pair, (top + row, origin.1 + column))
            });
            // The last tile's slabs have had a whole product's time to leave.
            if nth == 0 || nth >= each {
                wait_stores(comptime!(if nth == 0 { 0 } else { each - 1 }));
                sync_warpgroup();
            }
            self.fill(slab, &values, accumulator.warpgroup[0].position(0));
            publish_shared();
            sync_warpgroup();
            if is_leader() {
                let (from, at) = (
                    &self.slabs.memory[(slab * comptime!(layout.len())) as usize..],
                    [top as i32, (origin.1 + left) as i32],
                );
                if comptime!(tile.0.len() == 2) {
                    map.store(from, at)
                } else {
                    map.store(from, [batch as i32, at[0], at[1]])
                }
                commit_stores();
            }
        }
    }

    /// What `f` makes of each pair in a slab's columns from `left`, and of its position in the warpgroup's rows.
    fn values<A: Numeric>(
        &self,
        accumulator: &Accumulator<A>,
        #[comptime] left: u32,
        f: impl Fn(Pair<A>, Coords2d) -> Pair<O>,
    ) -> Array<Pair<O>> {
        let (len, matrix) = (comptime!(self.slabs.layout.line_len), &accumulator.warpgroup[0]);
        let (mut values, (row, column)) = (Array::new(len as usize / 4), matrix.position(0));
        #[unroll]
        for index in (0..len / 2).step_by(2) {
            let mut pair = Pair::<A>::new(matrix.get(left / 2 + index));
            pair.insert(1, matrix.get(left / 2 + index + 1));
            let pos = (row + index / 2 % 2 * 8, column + (left + index / 4 * 8));
            values[index as usize / 2] = f(pair, pos);
        }
        values
    }

    /// Fills a `slab` with a unit's `values`, of which the first is at this row and column.
    fn fill(&mut self, slab: u32, values: &[Pair<O>], (row, column): Coords2d) {
        let (layout, device, elem) = (comptime!(self.slabs.layout), capabilities(), elem_of::<O>());
        let pair = |index: u32| values[index as usize / 2];
        let start = slab * comptime!(layout.len());
        if comptime!(matches!(elem, Elem::F16 | Elem::BF16) && device.any_float_accumulator) {
            // A fragment of halves takes one `stmatrix`, where its pairs would take four stores.
            let first = start + row / 16 * (16 * layout.stride);
            #[unroll]
            for across in (0..layout.line_len).step_by(16) {
                let mut halves = fragment::<O>(MatrixIdent::Accumulator, self.layout);
                #[unroll]
                for index in (0..8u32).step_by(2) {
                    let pair = pair(across / 2 + index);
                    halves.set(index, pair.extract(0));
                    halves.set(index + 1, pair.extract(1));
                }
                let place = &mut self.slabs.memory[(first + across) as usize..];
                cmma::store(place, &halves, layout.stride, MatrixLayout::RowMajor);
            }
            return;
        }
        let first = slab * comptime!(layout.len() / 2) + (row * layout.stride + column) / 2;
        #[unroll]
        for index in (0..layout.line_len / 2).step_by(2) {
            let at = first + (index / 2 % 2 * 8 * layout.stride + index / 4 * 8) / 2;
            self.slabs.memory.with_vector_size_mut::<Const<2>>()[at as usize] = pair(index);
        }
    }

    /// Waits until TMA has read all that it was given. A kernel calls it before it ends.
    pub fn finish(&self) {
        // The other units have nothing to wait for, and a branch around this takes longer than it does.
        if self.uses_tma {
            wait_stores(0);
        }
    }
}
