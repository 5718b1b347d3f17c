//! Loading by copies that run beside the units.

use super::strategy::{AsyncFullLoadingStrategy, Job, StageConfig};
use crate::MatmulPrecision;
use crate::kernel::stage::SharedStage;
use crate::kernel::tiling_layout::{allocate, offset};
use cubecl_core::pipeline::{commit_copies, wait_copies};
use cubecl_core::prelude::*;
use cubecl_std::{Coords2d, View};
use std::marker::PhantomData;

/// How a vector gets to shared memory, and how a unit learns that it has.
#[cube]
pub trait CopyMechanism: 'static {
    /// Starts to copy the vector at `pos`, or zeros if that is out of bounds or not `wanted`.
    fn copy<I: Numeric, S: Numeric, N: Size>(
        source: &View<'_, Vector<I, N>, Coords2d>,
        pos: Coords2d,
        wanted: bool,
        destination: &mut Vector<S, N>,
    );

    /// Closes a group of copies.
    fn commit();

    /// Waits for all but the `unfinished` newest groups.
    fn wait(#[comptime] unfinished: u32);
}

/// The device's own copies, or their emulation. They cannot convert.
pub struct Asynchronous;

#[cube]
impl CopyMechanism for Asynchronous {
    fn copy<I: Numeric, S: Numeric, N: Size>(
        source: &View<'_, Vector<I, N>, Coords2d>,
        pos: Coords2d,
        wanted: bool,
        destination: &mut Vector<S, N>,
    ) {
        source.copy_async(destination, pos, wanted);
    }

    fn commit() {
        commit_copies();
    }

    fn wait(#[comptime] unfinished: u32) {
        wait_copies(unfinished);
    }
}

/// A load, a conversion and a store, which are done on return.
pub struct Immediate;

#[cube]
impl CopyMechanism for Immediate {
    fn copy<I: Numeric, S: Numeric, N: Size>(
        source: &View<'_, Vector<I, N>, Coords2d>,
        pos: Coords2d,
        wanted: bool,
        destination: &mut Vector<S, N>,
    ) {
        *destination = if wanted {
            Vector::cast_from(source.read_checked(pos))
        } else {
            Vector::cast_from(0u32)
        };
    }

    fn commit() {}

    fn wait(#[comptime] _: u32) {}
}

/// Owns an operand's view and its ring of stages.
#[derive(CubeType)]
pub struct AsyncLoader<
    'a,
    'v,
    P: MatmulPrecision,
    N: Size,
    C: CopyMechanism,
    G: StageConfig,
    S: AsyncFullLoadingStrategy,
> {
    view: &'a View<'v, Vector<P::Input, N>, Coords2d>,
    /// Where in the view this unit's next first copy is.
    pos: Coords2d,
    stages: Shared<[P::Stage]>,
    job: Job,
    #[cube(comptime)]
    config: G,
    #[cube(comptime)]
    strategy: S,
    mechanism: PhantomData<C>,
}

#[cube]
impl<
    'a,
    'v,
    P: MatmulPrecision,
    N: Size,
    C: CopyMechanism,
    G: StageConfig,
    S: AsyncFullLoadingStrategy,
> AsyncLoader<'a, 'v, P, N, C, G, S>
{
    /// Starts at the tile of `view` at `origin`.
    pub fn new(
        view: &'a View<'v, Vector<P::Input, N>, Coords2d>,
        origin: Coords2d,
        #[comptime] config: G,
        #[comptime] strategy: S,
    ) -> Self {
        let (job, layout) = (Job::new::<G, S>(config, strategy), strategy.tiling_layout(&config));
        let (row, column) =
            if layout.col_major { (job.along, job.line) } else { (job.line, job.along) };
        let (pos, stages) =
            ((origin.0 + row, origin.1 + column), allocate::<P::Stage>(layout, config.stages()));
        Self { view, pos, stages, job, config, strategy, mechanism: PhantomData }
    }

    /// Starts to copy the current tile to `stage`, without waiting. What lies past an edge comes out
    /// zero, as does all of a tile that is not `wanted`.
    pub fn fill_stage(&mut self, stage: u32, wanted: bool) {
        let (config, strategy) = comptime!((self.config, self.strategy));
        let layout = strategy.tiling_layout(&config);
        let first = stage * (layout.len() / config.width()) + self.job.index;
        if self.job.active {
            for (line, along) in strategy.dealing(&config).copies(&config) {
                let (row, column) =
                    comptime!(if layout.col_major { (along, line) } else { (line, along) });
                let index = first + offset(line, along, layout) / config.width();
                let destination = &mut self.stages.with_vector_size_mut::<N>()[index as usize];
                C::copy(self.view, (self.pos.0 + row, self.pos.1 + column), wanted, destination);
            }
        }
    }

    /// Moves to the next tile along k.
    pub fn advance_view(&mut self) {
        let (rows, columns) = comptime!(self.config.advance());
        self.pos = (self.pos.0 + rows, self.pos.1 + columns);
    }

    /// A stage whose copies every unit has waited for.
    pub fn stage(&self, stage: u32) -> SharedStage<'_, P::Stage> {
        let layout = comptime!(self.strategy.tiling_layout(&self.config));
        SharedStage::new(&self.stages, stage * layout.len(), layout)
    }
}
