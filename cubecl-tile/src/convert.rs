//! Moving a tile from one layout to another, through shared memory.

use crate::elements::{is_opaque, origin, sync_rows};
use crate::{Accumulator, EpilogueTile, MmaKind, MmaLayout, SharedStages, StageLayout, lanes};
use cubecl_core::cmma::MatrixLayout::RowMajor;
use cubecl_core::prelude::*;
use cubecl_core::target::{capabilities, elem_of, require};
use cubecl_core::{Capabilities, Elem};

impl MmaLayout {
    /// The layout in which this tile's rows are cheapest to reduce and to scale, as a softmax does.
    ///
    /// That is this one, unless the `device` hides which units hold a fragment's elements, and cannot reduce
    /// and convert fragments itself. Then each plane keeps its rows, and each of its units takes a part of one.
    pub fn for_row_operations(&self, device: &Capabilities) -> Self {
        let ([m, n, _], rows) = (self.shape, self.rows_of_plane(device).unwrap_or(0));
        let (team, own) = ((self.team / rows.max(1)).max(1), (rows / self.team).max(1));
        let is_opaque = self.kind == MmaKind::Cmma && !device.fragment_layouts;
        let has_operations = device.matrix_reductions && self.converts(device);
        if !is_opaque || has_operations || !rows.is_power_of_two() || !n.is_multiple_of(team) {
            return *self;
        }
        let (workers, fragment) = ([m / own, 1], [own, n / team, 1]);
        Self { kind: MmaKind::Plane, team, workers, fragment, ..*self }.reading(1, (1, 1), 8)
    }

    /// Whether the `device` can make each of the accumulator's fragments one of a left operand.
    pub(crate) fn converts(&self, device: &Capabilities) -> bool {
        device.matrix_conversions && self.fragment[1] == self.fragment[2]
    }

    /// How many whole rows each plane holds, if planes divide the rows in order.
    fn rows_of_plane(&self, device: &Capabilities) -> Option<u32> {
        let (layout, width) = (self.of_planes(), device.planes?.fixed()?);
        let has_whole_rows = layout.kind != MmaKind::Unit && layout.workers[1] == 1;
        has_whole_rows.then(|| layout.shape[0] / layout.workers[0] * (width / layout.team))
    }

    /// Whether the `device` can store this layout's fragments as `elem`.
    fn stores_as(&self, device: &Capabilities, elem: Elem) -> bool {
        let mut products = device.matrices.iter().filter(|product| product.shape == self.fragment);
        let has_type = device.any_float_accumulator && device.has_type(elem) && !elem.is_fp8()
            || products.any(|product| product.accumulator == elem);
        elem == self.accumulator || self.accumulator.is_float() && elem.is_float() && has_type
    }
}

/// A barrier for the units that hold a row under either layout.
#[cube]
#[track_caller]
pub(crate) fn sync_between(#[comptime] from: MmaLayout, #[comptime] to: MmaLayout) {
    require(
        comptime!(from.consumers == 1 && to.consumers == 1),
        comptime!("ping-pong consumers cannot pass their tiles through shared memory".into()),
    );
    let device = capabilities();
    let rows = comptime!([from, to].map(|layout| layout.rows_of_plane(&device)));
    if comptime!(from.holds_rows_as(&to)) {
        sync_rows(from);
    } else if comptime!(rows[0].is_some() && rows[0] == rows[1]) {
        sync_plane();
    } else {
        sync_cube();
    }
}

#[cube]
impl<A: Numeric> Accumulator<A> {
    /// The same tile in another `layout`, which costs nothing if it is this one.
    ///
    /// The whole cube calls it, or a whole plane if it holds the same rows under both.
    #[track_caller]
    #[doc(alias = "convert_layout")]
    pub fn into_layout(self, #[comptime] layout: MmaLayout) -> Self {
        let (own, elem) = (comptime!(self.layout), elem_of::<A>());
        if comptime!(own == layout) {
            return self;
        }
        require(
            comptime!(own.shape[..2] == layout.shape[..2]),
            comptime!(format!("{own} and {layout} are not layouts of one tile")),
        );
        let padded = comptime!(StageLayout::padded([own.shape[0], own.shape[1]], RowMajor, elem));
        let mut stages = SharedStages::<A>::new(padded, 1);
        self.share(&mut stages, layout);
        Self::new(layout, &stages.stage(0))
    }

    /// Writes the elements to a row-major stage, for the workers of `readers`.
    #[track_caller]
    pub(crate) fn share<E: Numeric>(
        &self,
        stages: &mut SharedStages<E>,
        #[comptime] readers: MmaLayout,
    ) {
        let (own, stride) = comptime!((self.layout, stages.layout.stride));
        let (device, elem, is_opaque) = (capabilities(), elem_of::<E>(), is_opaque(own));
        // In a loop, units may still be reading what the last iteration wrote.
        sync_between(own, readers);
        if comptime!(is_opaque && own.stores_as(&device, elem)) {
            // This needs no positions, which opaque fragments would have to probe.
            let ([rows, columns], (top, left)) = (own.grid(), origin(own));
            #[unroll]
            for nth in 0..rows * columns {
                let (row, column) = comptime!(own.offset(nth / columns, nth % columns));
                let place = &mut stages.memory[((top + row) * stride + left + column) as usize..];
                let fragment = &self.matrices[nth as usize];
                if elem == own.accumulator {
                    cmma::store(place, fragment, stride, RowMajor);
                } else {
                    cmma::store(place, &cmma::cast::<A, E>(fragment), stride, RowMajor);
                }
            }
        } else {
            let run = comptime!(if own.uses_tensor_cores() { 1 } else { own.run });
            match comptime!(run.min(lanes(elem)).min(1 << stride.trailing_zeros())) {
                1 => self.for_each(|value, (row, column)| {
                    stages.memory[(row * stride + column) as usize] = E::cast_from(value);
                }),
                2 => self.write_vectors::<E, Const<2>>(stages),
                4 => self.write_vectors::<E, Const<4>>(stages),
                _ => self.write_vectors::<E, Const<8>>(stages),
            }
        }
        sync_between(own, readers);
    }

    fn write_vectors<E: Numeric, N: Size>(&self, stages: &mut SharedStages<E>) {
        self.for_each_vector::<N>(comptime!(EpilogueTile::default()), |vector, pos| {
            stages.write(0, pos, Vector::<E, N>::cast_from(vector));
        });
    }
}
