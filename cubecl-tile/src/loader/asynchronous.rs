//! Loading by copies that run beside the units.

use super::strategy::{Copies, FirstCopy};
use super::{Loader, LoadingStrategy, SharedLoader, StageConfig, Staged, Strategy, Transfer};
use crate::stage::check_vectors;
use crate::{SharedStage, SharedStages, refuse_if};
use cubecl_core::prelude::*;
use cubecl_core::target::cube_units;
use cubecl_core::view::{Coords2d, View};
use std::marker::PhantomData;

/// How a vector gets to shared memory.
#[cube]
pub trait CopyMechanism: 'static {
    /// Whether it uses `copy_async`, and so is not done on return.
    fn is_asynchronous() -> comptime_type!(bool);

    /// Starts to copy the vector at `pos`, or zeros if that is out of bounds or not `wanted`.
    fn copy<I: Numeric, E: Numeric, N: Size>(
        source: &View<'_, Vector<I, N>, Coords2d>,
        pos: Coords2d,
        wanted: bool,
        destination: &mut Vector<E, N>,
    );
}

/// The device's own copies, such as `cp.async`, or their emulation. They cannot convert.
#[derive(Debug)]
pub struct Asynchronous;

#[cube]
impl CopyMechanism for Asynchronous {
    fn is_asynchronous() -> comptime_type!(bool) {
        true
    }

    fn copy<I: Numeric, E: Numeric, N: Size>(
        source: &View<'_, Vector<I, N>, Coords2d>,
        pos: Coords2d,
        wanted: bool,
        destination: &mut Vector<E, N>,
    ) {
        source.copy_async(destination, pos, wanted);
    }
}

/// A load, a conversion and a store, which are done on return.
#[derive(Debug)]
pub struct Immediate;

#[cube]
impl CopyMechanism for Immediate {
    fn is_asynchronous() -> comptime_type!(bool) {
        false
    }

    fn copy<I: Numeric, E: Numeric, N: Size>(
        source: &View<'_, Vector<I, N>, Coords2d>,
        pos: Coords2d,
        wanted: bool,
        destination: &mut Vector<E, N>,
    ) {
        *destination = if wanted {
            Vector::cast_from(source.read_checked(pos))
        } else {
            Vector::cast_from(0u32)
        };
    }
}

/// Copies a view's tiles of `I` to stages of `E`, all but one of which are filling at any time. What lies
/// past an edge comes out zero.
///
/// Where [copies are emulated](cubecl_core::Capabilities::async_copies), a [`SyncLoader`](super::SyncLoader)
/// hides more of their latency.
#[derive(CubeType)]
#[doc(alias = "cp.async")]
pub struct AsyncLoader<'a, I: Numeric, N: Size, E: Numeric, C: CopyMechanism> {
    view: View<'a, Vector<I, N>, Coords2d>,
    stages: SharedStages<E>,
    first: FirstCopy,
    #[cube(comptime)]
    config: StageConfig,
    #[cube(comptime)]
    copies: Copies,
    mechanism: PhantomData<C>,
}

#[cube]
impl<'a, E: Numeric, N: Size> AsyncLoader<'a, E, N, E, Asynchronous> {
    /// Starts at the tile of `view` at `origin`. The view's vectors run along the stage's contiguous axis.
    #[track_caller]
    pub fn new(
        view: &View<'a, Vector<E, N>, Coords2d>,
        origin: Coords2d,
        #[comptime] config: StageConfig,
    ) -> Self {
        Self::with_strategy::<Strategy>(view, origin, config, Strategy::Cyclic)
    }
}

#[cube]
impl<'a, I: Numeric, N: Size, E: Numeric, C: CopyMechanism> AsyncLoader<'a, I, N, E, C> {
    /// [`new`](AsyncLoader::new), with any strategy and any mechanism.
    #[track_caller]
    pub fn with_strategy<S: LoadingStrategy>(
        view: &View<'a, Vector<I, N>, Coords2d>,
        origin: Coords2d,
        #[comptime] config: StageConfig,
        #[comptime] strategy: S,
    ) -> Self {
        let (units, width) = (cube_units(), comptime!(N::value() as u32));
        refuse_if(comptime!(config.copy_refusal(strategy, width, units)));
        check_vectors(view, origin, config.layout.axis(), N::value());
        let copies = comptime!(config.copies(strategy, width, units));
        Self {
            view: view.clone(),
            stages: SharedStages::new(copies.layout, config.stages),
            first: FirstCopy::new(origin, copies),
            config,
            copies,
            mechanism: PhantomData,
        }
    }
}

impl<I: Numeric, N: Size, E: Numeric, C: CopyMechanism> Staged for AsyncLoader<'_, I, N, E, C> {
    type Element = E;
    type Stage<'s> = SharedStage<'s, E>;
}

#[cube]
impl<I: Numeric, N: Size, E: Numeric, C: CopyMechanism> Loader for AsyncLoader<'_, I, N, E, C> {
    fn transfer(&self) -> comptime_type!(Transfer) {
        let copies = C::is_asynchronous();
        comptime!(Transfer { copies, ..Transfer::by_units(self.config) })
    }

    fn fill_stage(&mut self, step: u32, stage: u32, wanted: bool) {
        let (config, copies) = comptime!((self.config, self.copies));
        let start = stage * comptime!(copies.layout.len() / copies.width);
        if self.first.exists {
            for offset in comptime!(Vec::from_iter(copies.offsets())) {
                let (pos, index) = self.first.moved(step, offset, config, copies);
                let vectors = self.stages.memory.with_vector_size_mut::<N>();
                C::copy(&self.view, pos, wanted, &mut vectors[(start + index) as usize]);
            }
        }
    }

    fn stage(&self, _: u32, stage: u32) -> Self::Stage<'_> {
        self.stages.stage(stage)
    }
}

#[cube]
impl<I: Numeric, N: Size, E: Numeric, C: CopyMechanism> SharedLoader
    for AsyncLoader<'_, I, N, E, C>
{
    fn memory(&mut self) -> &mut SharedStages<E> {
        &mut self.stages
    }
}
