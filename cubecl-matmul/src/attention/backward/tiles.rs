//! The gradients from tiles that the cube's units load.

use super::super::layouts::{Lines, Rows};
use super::kernel::Inputs;
use super::plan::Tiles;
use super::share::Share;
use super::sums::Sums;
use cubecl_core::pipeline::publish_shared;
use cubecl_core::prelude::*;
use cubecl_core::target::cube_units;
use cubecl_core::view::{Coords2d, Layout};
use cubecl_tile::{Accumulator, AsyncLoader, MmaKind, Pipeline, SharedStages, Stage, ViewStage};

#[derive(CubeType)]
struct Transposed(Coords2d);

#[cube]
impl Layout for Transposed {
    type Coordinates = Coords2d;
    type SourceCoordinates = Coords2d;

    fn to_source_pos(&self, (row, column): Coords2d) -> Coords2d {
        (column, row)
    }

    /// The source tests the bounds.
    fn to_source_pos_checked(&self, pos: Coords2d) -> (Coords2d, bool) {
        (self.to_source_pos(pos), true)
    }

    fn shape(&self) -> Coords2d {
        (self.0.1, self.0.0)
    }
}

/// Adds the step from `left`, from the cube's `own` pair of tiles, and the `others` as they lie and transposed.
#[cube]
fn add<E: Numeric, B: Numeric, N: Size, O: Stage<E>, S: Stage<E>>(
    sums: &mut Sums,
    (share, inputs): (&Share<'_, B>, &Inputs<'_, E, N>),
    left: u32,
    own: &(O, O),
    (others, transposed): (&(S, S), &(S, S)),
    #[comptime] plan: Tiles,
) {
    let [own_len, step, _] = comptime!(plan.scores.shape());
    sums.add(
        share,
        (left, share.is_masked((0, left), (own_len, step))),
        others,
        |product, is_second| match is_second {
            true => product.start_mma(&own.1, &transposed.1, false),
            false => product.start_mma(&own.0, &transposed.0, false),
        },
        |(down, across)| inputs.statistics(share.row_and_key((down, left + across)).0),
    );
}

/// A stage of the cube's own part of a `matrix`.
#[cube]
fn stage_own<E: Numeric, N: Size>(
    matrix: &Lines<'_, E, N>,
    top: u32,
    #[comptime] plan: Tiles,
) -> SharedStages<E> {
    let (layout, units) = (comptime!(plan.stage(plan.scores.shape()[0])), cube_units());
    let ([rows, columns], width) = comptime!((layout.shape(), N::value() as u32));
    let mut stage = SharedStages::<E>::new(layout, 1);
    for at in (UNIT_POS..rows * columns / width).step_by(units as usize) {
        let (row, column) = (at * width / columns, at * width % columns);
        stage.write(0, (row, column), matrix.read_checked((top + row, column)));
    }
    stage
}

/// Without tensor cores, whole vectors would pass through as much shared memory as a row is long.
#[cube]
fn store<E: Numeric, B: Numeric, N: Size>(
    share: &Share<'_, B>,
    sums: &Accumulator<f32>,
    tensor: &mut Rows<E, N>,
    #[comptime] plan: Tiles,
) {
    if comptime!(plan.scores.kind() == MmaKind::Unit) {
        sums.store(&mut share.result::<E, N, Const<1>>(tensor), (share.top, 0));
    } else {
        sums.store(&mut share.result::<E, N, N>(tensor), (share.top, 0));
    }
}

#[cube]
pub(super) fn differentiate<E: Numeric, B: Numeric, N: Size>(
    share: &Share<'_, B>,
    inputs: &Inputs<'_, E, N>,
    first: Option<&mut Rows<E, N>>,
    second: Option<&mut Rows<E, N>>,
    #[comptime] plan: Tiles,
) {
    let (own, others, top) = (&inputs.own, &inputs.others, share.top);
    let ((start, end), [_, step, _]) =
        (share.met(0, comptime!(plan.scores.shape()[0])), plan.scores.shape());
    let mut sums = Sums::new(share.plan.part, plan);
    let steps = end.saturating_sub(start).div_ceil(step);
    if plan.is_staged {
        let own = (stage_own(&own.0, top, plan), stage_own(&own.1, top, plan));
        if comptime!(plan.scores.kind() == MmaKind::Wgmma) {
            publish_shared();
        }
        // Stages are rounded up to powers of two, so the products take a tile of each.
        let own = (own.0.stage(0).aligned_tile((0, 0)), own.1.stage(0).aligned_tile((0, 0)));
        let (at, config) = ((start, 0), comptime!(plan.config()));
        let loaders =
            (AsyncLoader::new(&others.0, at, config), AsyncLoader::new(&others.1, at, config));
        Pipeline::new(loaders).run(steps, |nth, (a, b)| {
            let others = (a.aligned_tile((0, 0)), b.aligned_tile((0, 0)));
            let transposed = (others.0.transposed(), others.1.transposed());
            add(&mut sums, (share, inputs), start + nth * step, &own, (&others, &transposed), plan);
        });
    } else {
        let flipped = (
            others.0.view(Transposed(others.0.shape())),
            others.1.view(Transposed(others.1.shape())),
        );
        let own =
            (ViewStage::<E, N, E>::new(&own.0, (top, 0), 1), ViewStage::new(&own.1, (top, 0), 1));
        for nth in 0..steps {
            let left = start + nth * step;
            let others =
                (ViewStage::new(&others.0, (left, 0), 1), ViewStage::new(&others.1, (left, 0), 1));
            let transposed = (
                ViewStage::new(&flipped.0, (0, left), 0),
                ViewStage::new(&flipped.1, (0, left), 0),
            );
            add(&mut sums, (share, inputs), left, &own, (&others, &transposed), plan);
        }
    }

    if let Some(tensor) = first {
        let total = sums.first[0].total();
        total.map(|sum, _| sum * share.mask.scale());
        store(share, total, tensor, plan);
    }
    if let Some(tensor) = second {
        store(share, sums.second[0].total(), tensor, plan);
    }
}
