//! What moves a matrix's tiles from its buffer to stages.

mod asynchronous;
mod strategy;
mod sync;
mod tma;

pub use asynchronous::{AsyncLoader, Asynchronous, CopyMechanism, Immediate};
pub use strategy::{LoadingStrategy, Strategy, ThreadLayout};
pub use sync::{Convert, SyncLoader, Transform};
pub use tma::TmaLoader;
pub(crate) use tma::matrix_of;

use crate::stage::moved;
use crate::{SharedStages, Stage, StageLayout, ViewStage};
use cubecl_core::pipeline::Swizzle;
use cubecl_core::prelude::*;
use cubecl_core::target::require;
use cubecl_core::view::{Coords2d, View};
use cubecl_core::{RawTensor, TensorHandle, Tiles};

/// The stages that a loader fills, and the way that it walks through its matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StageConfig {
    pub(crate) layout: StageLayout,
    pub(crate) stages: u32,
    pub(crate) axis: usize,
    pub(crate) cluster: u32,
}

impl StageConfig {
    /// So many `stages` of `layout`, for tiles that follow each other down the matrix if `axis` is 0, and
    /// otherwise across it.
    pub fn new(layout: StageLayout, stages: u32, axis: usize) -> Self {
        Self { layout, stages, axis: axis.min(1), cluster: 1 }
    }

    /// The same, for a matrix whose columns are contiguous. A view of one is
    /// `ViewLaunch::fitted::<StridedLayout>`.
    pub fn col_major(self) -> Self {
        let (StageLayout { elem, swizzle, feeds_wgmma, operand, .. }, shape) =
            (self.layout, self.layout.shape());
        let order = cmma::MatrixLayout::ColMajor;
        let layout =
            match StageLayout::swizzled(shape, order, elem).filter(|_| swizzle != Swizzle::None) {
                Some(swizzled) if feeds_wgmma => swizzled.for_wgmma(),
                swizzled => swizzled.unwrap_or(StageLayout::padded(shape, order, elem)),
            };
        Self { layout: StageLayout { operand, ..layout }, ..self }
    }

    /// For a [`TmaLoader`] in a [specialized](crate::Pipeline::specialized) pipeline, has a cluster of so
    /// many `cubes` share each tile: each loads a part, and multicasts it. They must all want the same tiles.
    pub fn multicast(self, cubes: u32) -> Self {
        Self { cluster: cubes.max(1), ..self }
    }

    /// How each stage lies in shared memory.
    pub fn layout(&self) -> StageLayout {
        self.layout
    }

    /// The bytes of shared memory that the stages take.
    pub fn bytes(&self) -> u64 {
        u64::from(self.stages) * self.layout.bytes()
    }

    /// The argument for a [`TmaLoader`]'s tensor map, of a matrix or of a batch of them on one or two axes.
    pub fn tiles<'a, E: Element>(&self, tensor: &'a TensorHandle<E>) -> Tiles<'a, E, false> {
        let (tensor, tile, swizzle) = self.tensor_map(tensor.raw());
        tensor.tiles(&tile, swizzle)
    }

    /// The tensor with its contiguous axis last, and the tile and the swizzle of its map.
    pub fn tensor_map<'a>(&self, mut tensor: RawTensor<'a>) -> (RawTensor<'a>, Vec<u32>, Swizzle) {
        let rank = tensor.axes.len().max(2);
        if self.layout.col_major && tensor.axes.len() >= 2 {
            tensor.axes.swap(rank - 2, rank - 1);
        }
        let (tile, swizzle) = self.tma_box(rank);
        (tensor, tile, swizzle)
    }

    /// Whether TMA can fill the stages.
    pub(crate) fn suits_tma(&self) -> bool {
        let StageLayout { swizzle, lines, .. } = self.layout;
        swizzle != Swizzle::None
            && lines.is_multiple_of(8 * self.cluster)
            && lines <= 256 * self.cluster
    }

    /// What one TMA load moves. Units that load in its place need only the map's tensor.
    pub(crate) fn tma_box(&self, rank: usize) -> (Vec<u32>, Swizzle) {
        let StageLayout { elem, lines, slab_len, swizzle, .. } = self.layout;
        let (own, swizzle) = match self.suits_tma() {
            true => ([lines / self.cluster, slab_len], swizzle),
            false => ([1, crate::lanes(elem)], Swizzle::None),
        };
        (std::iter::repeat_n(1, rank.saturating_sub(2)).chain(own).collect(), swizzle)
    }

    /// Elements from one tile to the next.
    pub(crate) fn advance(&self) -> u32 {
        self.layout.shape()[self.axis]
    }

    /// Why `units` cannot fill a stage in vectors of `width`, if they cannot.
    pub(crate) fn misfit(&self, width: u32, units: u32) -> Option<String> {
        let (StageLayout { lines, line_len, slab_len, .. }, [rows, columns]) =
            (self.layout, self.layout.shape());
        if ![lines, width, units].iter().all(|len| len.is_power_of_two()) {
            Some(format!(
                "a loader needs powers of two, and has a stage of {rows}x{columns}, vectors of {width} and {units} units"
            ))
        } else if width > slab_len || !line_len.is_multiple_of(width) {
            Some(format!("a stage of {rows}x{columns} has no room for vectors of {width}"))
        } else {
            None
        }
    }
}

/// What a [`Pipeline`](crate::Pipeline) must do for a loader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfer {
    /// The stages that it fills in turn, or 0 if it stages nothing.
    pub stages: u32,
    /// Whether the cube's units fill them.
    pub by_units: bool,
    /// Whether they do so by `copy_async`, which must be committed and awaited.
    pub copies: bool,
    /// Whether they hold a tile in registers until [`Loader::finish_stage`].
    pub through_registers: bool,
    /// Whether `wgmma` reads what they write, which takes a proxy fence.
    pub feeds_wgmma: bool,
    /// The bytes that TMA brings for a stage.
    pub tma_bytes: u32,
    /// The cubes that share those loads, or 0.
    pub cluster: u32,
}

impl Transfer {
    /// That of units which store to the stages of `config`.
    pub fn by_units(config: StageConfig) -> Self {
        Self {
            stages: config.stages,
            by_units: true,
            feeds_wgmma: config.layout.feeds_wgmma,
            ..Self::default()
        }
    }

    /// The same, of units which hold each tile until [`Loader::finish_stage`].
    pub fn through_registers(config: StageConfig) -> Self {
        Self { through_registers: true, ..Self::by_units(config) }
    }

    /// That of several loaders together.
    fn of_all(all: &[Self]) -> Self {
        all.iter().fold(Self::default(), |a, b| Self {
            stages: a.stages.max(b.stages),
            by_units: a.by_units || b.by_units,
            copies: a.copies || b.copies,
            through_registers: a.through_registers || b.through_registers,
            feeds_wgmma: a.feeds_wgmma || b.feeds_wgmma,
            tma_bytes: a.tma_bytes + b.tma_bytes,
            cluster: a.cluster.max(b.cluster),
        })
    }
}

/// The types of a [`Loader`]'s stages.
// As items of `Loader` they would need `Self: 's`, and a closure could then take only a `'static` loader's.
pub trait Staged {
    /// What the stages hold.
    type Element: Numeric;
    /// One of them, to read.
    type Stage<'s>: Stage<Self::Element> + CubeType;
}

mod sealed {
    pub trait Tuple {
        /// The tuple of its loaders' stages.
        type Stages<'s>: super::CubeType;
    }
}

/// Moves a matrix's tiles to stages. A [`Pipeline`](crate::Pipeline) makes the calls, and synchronises.
///
/// A `step` counts tiles from the loader's origin, and a `stage` is one of its [`Transfer::stages`].
#[cube]
pub trait Loader: Staged + CubeType + Sized {
    /// How the tiles get there.
    fn transfer(&self) -> comptime_type!(Transfer);

    /// Every unit starts its part of a load. One that is not `wanted` must not touch the matrix.
    fn fill_stage(&mut self, _step: u32, _stage: u32, _wanted: bool) {}

    /// Every unit ends its part of that load, before the barrier after which the stage is read.
    fn finish_stage(&mut self, _step: u32, _stage: u32) {}

    /// One unit starts TMA loads, whose bytes count towards `full`. It may use `multicast`.
    fn fill_by_tma(
        &mut self,
        _step: u32,
        _stage: u32,
        _full: &Barrier,
        #[comptime] _multicast: bool,
    ) {
    }

    /// The `stage` that holds the tile of `step`.
    fn stage(&self, step: u32, stage: u32) -> Self::Stage<'_>;
}

/// A [`Loader`] whose stages are in shared memory.
#[cube]
pub trait SharedLoader: Loader {
    /// That memory. Between a pipeline's wait and its release, consumers may change the
    /// [current stage](crate::Pipeline::current_stage), and synchronise by themselves.
    fn memory(&mut self) -> &mut SharedStages<Self::Element>;
}

/// A tuple of one to four [`Loader`]s. Each method calls theirs.
#[cube]
#[allow(missing_docs)]
pub trait Loaders: sealed::Tuple + CubeType + Sized {
    fn transfers(&self) -> comptime_type!(Transfer);
    fn fill_stages(&mut self, step: u32, stage: u32, wanted: bool);
    fn finish_stages(&mut self, step: u32, stage: u32);
    fn fill_all_by_tma(
        &mut self,
        step: u32,
        stage: u32,
        full: &Barrier,
        #[comptime] multicast: bool,
    );
    fn stages(&self, step: u32, stage: u32) -> Self::Stages<'_>;
}

macro_rules! tuples {
    ($(($($L:ident $name:ident $at:tt),*))*) => {$(
        impl<$($L: Loader),*> sealed::Tuple for ($($L,)*) {
            type Stages<'s> = ($($L::Stage<'s>,)*);
        }

        #[cube]
        impl<$($L: Loader),*> Loaders for ($($L,)*) {
            #[track_caller]
            fn transfers(&self) -> comptime_type!(Transfer) {
                $(let $name = self.$at.transfer();)*
                let stages = comptime!([$($name.stages),*]);
                let all = comptime!(Transfer::of_all(&[$($name),*]));
                require(
                    comptime!(stages.iter().all(|&own| own == 0 || own == all.stages)),
                    comptime!(format!("a pipeline's loaders have different numbers of stages: {stages:?}")),
                );
                all
            }

            fn fill_stages(&mut self, step: u32, stage: u32, wanted: bool) {
                $(self.$at.fill_stage(step, stage, wanted);)*
            }

            fn finish_stages(&mut self, step: u32, stage: u32) {
                $(self.$at.finish_stage(step, stage);)*
            }

            fn fill_all_by_tma(&mut self, step: u32, stage: u32, full: &Barrier, #[comptime] multicast: bool) {
                $(self.$at.fill_by_tma(step, stage, full, multicast);)*
            }

            fn stages(&self, step: u32, stage: u32) -> Self::Stages<'_> {
                ($(self.$at.stage(step, stage),)*)
            }
        }
    )*};
}

tuples!((A a 0) (A a 0, B b 1) (A a 0, B b 1, C c 2) (A a 0, B b 1, C c 2, D d 3));

/// The loader that stages nothing: units read the buffer as they multiply. It suits a device whose
/// [shared memory is cached](cubecl_core::Costs::shared_memory_is_cached), and what is read only once.
#[derive(CubeType)]
pub struct DirectLoader<'a, I: Numeric, N: Size, E: Numeric> {
    first: ViewStage<'a, I, N, E>,
    #[cube(comptime)]
    config: StageConfig,
}

#[cube]
impl<'a, I: Numeric, N: Size, E: Numeric> DirectLoader<'a, I, N, E> {
    /// Starts at the tile of `view` at `origin`. Of `config` it takes only the shape and the two axes.
    #[track_caller]
    pub fn new(
        view: &View<'a, Vector<I, N>, Coords2d>,
        origin: Coords2d,
        #[comptime] config: StageConfig,
    ) -> Self {
        Self { first: ViewStage::new(view, origin, config.layout.axis()), config }
    }
}

impl<'a, I: Numeric, N: Size, E: Numeric> Staged for DirectLoader<'a, I, N, E> {
    type Element = E;
    type Stage<'s> = ViewStage<'a, I, N, E>;
}

#[cube]
impl<'a, I: Numeric, N: Size, E: Numeric> Loader for DirectLoader<'a, I, N, E> {
    fn transfer(&self) -> comptime_type!(Transfer) {
        comptime!(Transfer::default())
    }

    fn stage(&self, step: u32, _: u32) -> Self::Stage<'_> {
        let config = comptime!(self.config);
        self.first.stage(moved((0, 0), config.axis, step * config.advance()), config.layout)
    }
}
