//! Loading through registers, which any device can do ahead of time.

use super::strategy::{Copies, FirstCopy};
use super::{Loader, SharedLoader, StageConfig, Staged, Strategy, Transfer};
use crate::stage::check_vectors;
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
    stages: SharedStages<E>,
    fetched: Array<V>,
    origin: Coords2d,
    transform: T,
    #[cube(comptime)]
    config: StageConfig,
    #[cube(comptime)]
    copies: Copies,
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
    /// so it is read at every `N`th. Packed words get such a view from
    /// [`StridedLayout::vectorized`](cubecl_core::view::StridedLayout::vectorized).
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
        check_vectors(view, origin, config.layout.axis(), N::value());
        let copies = comptime!(config.copies(Strategy::Cyclic, width, units));
        Self {
            view: view.clone(),
            stages: SharedStages::new(copies.layout, 2),
            fetched: Array::new(comptime!(copies.offsets().count())),
            origin,
            transform,
            config,
            copies,
            width: PhantomData,
        }
    }

    /// This unit's first copy. Recomputing it at each use takes fewer registers on shader compilers.
    fn first(&self) -> FirstCopy {
        FirstCopy::new(self.origin, self.copies)
    }

    /// Where this unit's `nth` item of a `step` is, in the view and in a stage's vectors.
    fn place(&self, step: u32, #[comptime] nth: usize) -> (Coords2d, u32) {
        let offset = comptime!(self.copies.offsets().nth(nth).expect("`fetched` has so many"));
        self.first().moved(step, offset, self.config, self.copies)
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
        comptime!(Transfer::through_registers(self.config))
    }

    fn fill_stage(&mut self, step: u32, _: u32, wanted: bool) {
        if wanted && self.first().exists {
            #[unroll]
            for nth in 0..self.fetched.len() {
                self.fetched[nth] = self.view.read_checked(self.place(step, nth).0);
            }
        }
    }

    fn finish_stage(&mut self, step: u32, stage: u32) {
        let start = stage * comptime!(self.copies.layout.len() / self.copies.width);
        if self.first().exists {
            #[unroll]
            for nth in 0..self.fetched.len() {
                let (pos, index) = self.place(step, nth);
                let elements = if T::keeps_zeros() || self.view.is_in_bounds(pos) {
                    self.transform.apply(self.fetched[nth], pos)
                } else {
                    Vector::cast_from(0u32)
                };
                self.stages.memory.with_vector_size_mut::<N>()[(start + index) as usize] = elements;
            }
        }
    }

    fn stage(&self, _: u32, stage: u32) -> Self::Stage<'_> {
        self.stages.stage(stage)
    }
}

#[cube]
impl<V: CubePrimitive, E: Numeric, N: Size, T: Transform<V, E, N>> SharedLoader
    for SyncLoader<'_, V, E, N, T>
{
    fn memory(&mut self) -> &mut SharedStages<E> {
        &mut self.stages
    }
}
