//! Softmax and the norms on a processor, where no other plane hides a wait for memory.
//!
//! A cube is one plane, and takes several lines. In each turn, one loop writes a line, reads the second after
//! it in its place, and measures the one between, which it has kept in the cache.

use super::kernel::finished;
use super::source::Source;
use super::summary::{Norm, Origin, Summary};
use crate::kernels::fold::{Fold, fold_tile};
use crate::kernels::plan::{CACHED_ITEMS, Tiling};
use crate::kernels::team::{Members, team_fold};
use crate::kernels::work::{Placement, Work};
use cubecl_core::Elem;
use cubecl_core::prelude::*;

/// A unit's share of the two lines. The padding keeps them in different sets of the cache.
const BANK: usize = CACHED_ITEMS + 16;

type One = Const<1>;

/// The `fold` over the plane of each unit's `parts`, which are apart so that none waits for another.
#[cube]
fn total<A: Float>(
    parts: &[Vector<A, One>],
    #[comptime] fold: Fold,
    #[comptime] tiling: Tiling,
) -> Vector<A, One> {
    team_fold::<A, One>(
        fold_tile::<A, One, One>(parts, tiling.items, fold),
        fold,
        Members::all(tiling.team),
    )
}

#[cube(launch_unchecked)]
pub(super) fn pipelined<E: Float, A: Float, O: Numeric>(
    input: Option<&Tensor<E>>,
    work: Work,
    cube_lines: usize,
    weight: Option<(&[E], &Placement)>,
    bias: Option<(&[E], &Placement)>,
    (epsilon, least_size): (f32, f32),
    output: &mut Tensor<O>,
    at: &Placement,
    #[comptime] norm: Norm,
    #[comptime] tiling: Tiling,
    #[define(E)] _input_type: Elem,
    #[define(A)] _accumulator_type: Elem,
    #[define(O)] _output_type: Elem,
) {
    let (first, items) = (CUBE_POS_X as usize * cube_lines, tiling.items);
    let lines = cube_lines.min(work.lines - first);
    let mut kept = Array::<Vector<A, One>>::new(2 * BANK);
    let (mut most, mut normalizing) = (Vector::default(), (Vector::default(), Vector::default()));
    for turn in 0..lines + 2 {
        let source = Source::<E, O> { input, output };
        let worker = |turn: usize, lag: usize| {
            // The next cube may be writing its lines.
            let line = first + (turn.max(lag) - lag).min(lines - 1);
            source.worker(&work, (line, UNIT_POS), tiling)
        };
        let (reader, measurer, writer) = (worker(turn, 0), worker(turn, 1), worker(turn, 2));
        let (reads, measures, writes) = (turn < lines, turn >= 1 && turn <= lines, turn >= 2);
        let (passing, staying) = (turn % 2 * BANK, (turn + 1) % 2 * BANK);
        let origin = Origin::<E, One>::new::<O, One>(&source, &measurer, least_size, norm);
        let mut summary =
            Summary::<A, One>::up_to::<E>(most, A::cast_from(measurer.len), &origin, norm);
        if norm == Norm::Layer && measures {
            let mut offsets = Array::new(items);
            for step in 0..measurer.end_step {
                #[unroll]
                for item in 0..items {
                    offsets[item] +=
                        summary.centred::<One>(kept[staying + step * items + item], norm);
                }
            }
            summary.centre += total::<A>(&offsets, Fold::Sum, tiling) * summary.share();
        }

        let (origin, starts) = (
            Origin::<E, One>::new::<O, One>(&source, &reader, least_size, norm),
            writer.starts::<O, One>(output, at),
        );
        if comptime!(tiling.in_place && norm == Norm::Layer) {
            // Every unit has read its lines' first elements.
            sync_storage();
        }
        let (mut sums, mut squares) = (Array::new(items), Array::new(items));
        most = Vector::new(A::min_value());
        for step in 0..reader.end_step {
            let (passing, staying) = (passing + step * items, staying + step * items);
            if writes {
                #[unroll]
                for item in 0..items {
                    let vector = writer.vector(step, item);
                    let value = finished::<E, A, One>(
                        kept[passing + item],
                        normalizing,
                        (weight, bias),
                        (&writer, vector),
                        norm,
                    );
                    writer.write::<O, One, One>(
                        output,
                        at,
                        starts,
                        vector,
                        Vector::cast_from(value),
                    );
                }
            }
            if reads {
                let source = Source::<E, O> { input, output };
                let mut tile = origin.read::<O, A, One>(&source, &reader, step);
                #[unroll]
                for item in 0..items {
                    kept[passing + item] = tile[item];
                    tile[item] = if norm == Norm::Softmax { tile[item] } else { tile[item].abs() };
                }
                most = most.max(fold_tile::<A, One, One>(&tile, items, Fold::Max));
            }
            if measures {
                #[unroll]
                for item in 0..items {
                    let mut value = summary.centred::<One>(kept[staying + item], norm);
                    if norm == Norm::Layer {
                        value = measurer.masked::<A, One>(
                            value,
                            measurer.vector(step, item),
                            Vector::default(),
                        );
                    }
                    squares[item] = fma(value, value, squares[item]);
                    kept[staying + item] = value;
                    sums[item] += value;
                }
            }
        }
        most = team_fold::<A, One>(most, Fold::Max, reader.members);
        if norm != Norm::Rms {
            summary.residual = total::<A>(&sums, Fold::Sum, tiling);
        }
        summary.spread = if norm == Norm::Softmax {
            summary.residual
        } else {
            total::<A>(&squares, Fold::Sum, tiling)
        };
        normalizing = summary.normalizing((epsilon, least_size), norm);
    }
}
