//! Loading through registers, which any device can do ahead of time.

use super::{Loader, StageConfig, Staged, Transfer};
use crate::stage::{check_origin, moved, offset_in, oriented, staggered_line};
use crate::{SharedStage, SharedStages, refuse_if};
use cubecl_core::prelude::*;
use cubecl_core::target::{cube_units, require};
use cubecl_core::view::{Coords2d, View};
use std::marker::PhantomData;

/// What a [`SyncLoader`] does to each item on its way to the stage, such as dequantising it.
#[cube]
pub trait Transform<V: CubePrimitive, E: Numeric, N: Size>: CubeType + Sized {
    /// The `N` elements that the view's `item` at `pos` stands for.
    fn apply(&self, item: V, pos: Coords2d) -> Vector<E, N>;

    /// Whether it may be applied past the view's edges, to zeros, and gives zeros there.
    fn keeps_zeros() -> comptime_type!(bool) {
        false
    }
}

/// The [`Transform`] that casts each element.
#[derive(CubeType, Debug)]
pub struct Convert;

#[cube]
impl<I: Numeric, E: Numeric, N: Size> Transform<Vector<I, N>, E, N> for Convert {
    fn apply(&self, item: Vector<I, N>, _: Coords2d) -> Vector<E, N> {
        Vector::cast_from(item)
    }

    fn keeps_zeros() -> comptime_type!(bool) {
        true
    }
}

/// Loads the next tile into registers while this one is used, and then stores it to one of two stages.
/// Each of the view's items `V` becomes `N` elements of `E`. What lies past an edge comes out zero.
#[derive(CubeType)]
pub struct SyncLoader<'a, V: CubePrimitive, E: Numeric, N: Size, T: Transform<V, E, N>> {
    view: View<'a, V, Coords2d>,
    origin: Coords2d,
    stages: SharedStages<E>,
    fetched: Array<V>,
    transform: T,
    #[cube(comptime)]
    config: StageConfig,
    width: PhantomData<N>,
}

#[cube]
impl<'a, I: Numeric, E: Numeric, N: Size> SyncLoader<'a, Vector<I, N>, E, N, Convert> {
    /// Starts at the tile of `view` at `origin`. The view's vectors run along the stage's contiguous axis.
    #[track_caller]
    pub fn new(
        view: &View<'a, Vector<I, N>, Coords2d>,
        origin: Coords2d,
        #[comptime] config: StageConfig,
    ) -> Self {
        Self::with_transform(view, origin, config, Convert)
    }
}

#[cube]
impl<'a, V: CubePrimitive, E: Numeric, N: Size, T: Transform<V, E, N>> SyncLoader<'a, V, E, N, T> {
    /// [`new`](SyncLoader::new), through a `transform`. The view's coordinates count the stage's elements,
    /// so it is read at every `N`th.
    #[track_caller]
    pub fn with_transform(
        view: &View<'a, V, Coords2d>,
        origin: Coords2d,
        #[comptime] config: StageConfig,
        transform: T,
    ) -> Self {
        let (units, width) = (cube_units(), comptime!(N::value() as u32));
        refuse_if(comptime!(config.misfit(width, units)));
        require(
            config.stages == 2,
            comptime!(format!("a `SyncLoader` has 2 stages, and not {}", config.stages)),
        );
        check_origin::<N>(origin, config.layout.axis());
        let layout = comptime!(config.layout.for_vectors(width));
        let fetched = Array::new(comptime!(
            (layout.lines * layout.line_len / width).div_ceil(units) as usize
        ));
        let stages = SharedStages::new(layout, 2);
        Self { view: view.clone(), origin, stages, fetched, transform, config, width: PhantomData }
    }

    /// This unit's `nth` item: its line, its place along that, and whether there is one.
    fn share(&self, #[comptime] nth: usize) -> (Coords2d, bool) {
        let (units, width, layout) =
            (cube_units(), N::value() as u32, comptime!(self.stages.layout));
        let (item, per_line) = (nth as u32 * units + UNIT_POS, layout.line_len / width);
        let exists = layout.lines * per_line >= units || item < layout.lines * per_line;
        ((staggered_line(item / per_line, layout), item % per_line * width), exists)
    }

    /// Where in the view a `place` in the tile of `step` is.
    fn source(&self, step: u32, place: Coords2d) -> Coords2d {
        let (top, left) =
            moved(self.origin, self.config.axis, step * comptime!(self.config.advance()));
        let (row, column) = oriented(place, self.config.layout);
        (top + row, left + column)
    }
}

impl<V: CubePrimitive, E: Numeric, N: Size, T: Transform<V, E, N>> Staged
    for SyncLoader<'_, V, E, N, T>
{
    type Element = E;
    type Stage<'s> = SharedStage<'s, E>;
}

#[cube]
impl<V: CubePrimitive, E: Numeric, N: Size, T: Transform<V, E, N>> Loader
    for SyncLoader<'_, V, E, N, T>
{
    fn transfer(&self) -> comptime_type!(Transfer) {
        comptime!(Transfer { through_registers: true, ..Transfer::by_units(self.config) })
    }

    fn fill_stage(&mut self, step: u32, _: u32, wanted: bool) {
        #[unroll]
        for nth in 0..self.fetched.len() {
            let (place, exists) = self.share(nth);
            if wanted && exists {
                self.fetched[nth] = self.view.read_checked(self.source(step, place));
            }
        }
    }

    fn finish_stage(&mut self, step: u32, stage: u32) {
        let layout = comptime!(self.stages.layout);
        let first = stage as usize * (layout.len() as usize / N::value());
        #[unroll]
        for nth in 0..self.fetched.len() {
            let (place, exists) = self.share(nth);
            let index = first + offset_in(place.0, place.1, layout) as usize / N::value();
            if exists {
                let pos = self.source(step, place);
                let elements = if T::keeps_zeros() || self.view.is_in_bounds(pos) {
                    self.transform.apply(self.fetched[nth], pos)
                } else {
                    Vector::cast_from(0u32)
                };
                self.stages.memory.with_vector_size_mut::<N>()[index] = elements;
            }
        }
    }

    fn stage(&self, _: u32, stage: u32) -> Self::Stage<'_> {
        self.stages.stage(stage)
    }
}
