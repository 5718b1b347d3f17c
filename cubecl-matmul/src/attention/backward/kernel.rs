//! The gradients' kernel.
//!
//! A cube *owns* some rows or some keys, and steps through the others that those meet. Each side has a pair of
//! matrices: the queries and `dO`, or the keys and the values. A cube that owns keys has every tile transposed.

use super::super::layouts::{Batch, RowLayout, Rows, batch_offset, key_view, matrix, row_view};
use super::super::mask::{Mask, MaskArgs, weight};
use super::super::order::Order;
use super::plan::Plan;
use cubecl_core::pipeline::publish_shared;
use cubecl_core::prelude::*;
use cubecl_core::target::cube_units;
use cubecl_core::view::{Coords2d, Layout, View, ViewMut};
use cubecl_core::{Elem, VirtualEpilogue};
use cubecl_tile::{Accumulator, AsyncLoader, MmaKind, Pipeline, SharedStages, Stage, ViewStage};

/// The gradients that a launch makes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Queries,
    KeysAndValues,
    /// Where registers cannot hold both.
    Keys,
    Values,
}

type Matrix<'a, E, N> = View<'a, Vector<E, N>, Coords2d>;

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

/// A cube's gradients so far.
#[derive(CubeType)]
struct Sums<'a, B: Numeric> {
    /// Of the queries or the keys, and of the values. Each is there if the launch makes it.
    first: Sequence<Accumulator<f32>>,
    second: Sequence<Accumulator<f32>>,
    mask: &'a Mask<'a, B>,
    derivative: &'a Option<VirtualEpilogue>,
    statistics: View<'a, Vector<f32, Const<2>>, Coords2d>,
    /// The first row or key that the cube owns.
    top: u32,
    #[cube(comptime)]
    plan: Plan,
}

#[cube]
impl<B: Numeric> Sums<'_, B> {
    /// The row and the key of a position in the tile of the step that starts at `left`.
    fn row_and_key(&self, left: u32, (down, across): Coords2d) -> Coords2d {
        let (own, other) = (self.top + down, left + across);
        if self.plan.part == Part::Queries { (own, other) } else { (other, own) }
    }

    fn statistic(&self, left: u32, pos: Coords2d, #[comptime] nth: usize) -> f32 {
        self.statistics.read_checked((self.row_and_key(left, pos).0, 0)).extract(nth)
    }

    /// Adds a step, from the cube's `own` pair of tiles, and the `others` as they lie and transposed.
    fn add<E: Numeric, O: Stage<E>, S: Stage<E>>(
        &mut self,
        left: u32,
        own: &(O, O),
        others: &(S, S),
        transposed: &(S, S),
    ) {
        let (plan, mask) = (comptime!(self.plan), self.mask);
        let mut weights = Accumulator::filled(plan.scores, 0.0f32);
        let mut slopes = Accumulator::filled(plan.scores, 0.0f32);
        weights.start_mma(&own.0, &transposed.0, false);
        if !self.first.is_empty() {
            slopes.start_mma(&own.1, &transposed.1, false);
        }
        weights.wait_mma(0);
        slopes.wait_mma(0);
        slopes.map(|slope, pos| slope - self.statistic(left, pos, 1));
        weights.map(|product, _| product * mask.factor());
        if let Some(derivative) = self.derivative
            && !self.first.is_empty()
        {
            let mut inner = Accumulator::filled(plan.scores, 0.0f32);
            inner.zip(&weights, |_, score| score);
            inner.map(|score, pos| {
                let (row, key) = self.row_and_key(left, pos);
                let is_seen = row < mask.rows() && mask.shows(row, key);
                if is_seen {
                    derivative.apply::<f32, f32>(score, mask.position(row, key))
                } else {
                    0.0
                }
            });
            slopes.zip(&inner, |outer, inner| outer * inner);
        }

        let [own_len, step, _] = comptime!(plan.scores.shape());
        let ((row, key), (last_row, last_key)) =
            (self.row_and_key(left, (0, 0)), self.row_and_key(left, (own_len - 1, step - 1)));
        let (start, end) = mask.seen_by_all(row, last_row - row + 1);
        if !mask.is_plain() || key < start || last_key >= end {
            weights.map(|score, pos| mask.logit(score, self.row_and_key(left, pos)));
        }
        weights.map(|logit, pos| weight(logit, self.statistic(left, pos, 0)));
        if !self.second.is_empty() {
            self.second[0].mma_operand(&weights.to_operand_for::<E>(plan.sums), &others.1);
        }
        if !self.first.is_empty() {
            // A hidden value may not be finite.
            slopes.zip(&weights, |slope, weight| select(weight == 0.0, 0.0, slope * weight));
            self.first[0].mma_operand(&slopes.to_operand_for::<E>(plan.sums), &others.0);
        }
    }
}

/// A stage of the cube's own part of a `matrix`.
#[cube]
fn stage_own<E: Numeric, N: Size>(
    matrix: &Matrix<'_, E, N>,
    top: u32,
    #[comptime] plan: Plan,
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

#[cube]
fn accumulator(#[comptime] is_wanted: bool, #[comptime] plan: Plan) -> Sequence<Accumulator<f32>> {
    let mut accumulator = Sequence::new();
    if is_wanted {
        accumulator.push(Accumulator::filled(plan.sums, 0.0f32));
    }
    accumulator
}

/// Stores the tile of `sums` from the row or the key `top` of a `batch`, in vectors of `M`.
#[cube]
fn store_as<E: Numeric, N: Size, M: Size>(
    sums: &Accumulator<f32>,
    tensor: &mut Tensor<Vector<E, N>>,
    (batch, top): (Batch, u32),
    #[comptime] plan: Plan,
) {
    if plan.part == Part::Queries {
        let layout = RowLayout::whole(tensor, batch, plan.group, M::value());
        sums.store(&mut ViewMut::new(tensor.with_vector_size_mut::<M>(), layout), (top, 0));
    } else {
        let keys = tensor.shape(tensor.rank() - 2) as u32;
        let layout = matrix(tensor, batch_offset(tensor, batch, 2), keys, M::value());
        sums.store(&mut ViewMut::new(tensor.with_vector_size_mut::<M>(), layout), (top, 0));
    }
}

/// Without tensor cores, whole vectors would pass through as much shared memory as a row is long.
#[cube]
fn store<E: Numeric, N: Size>(
    sums: &Accumulator<f32>,
    tensor: &mut Tensor<Vector<E, N>>,
    at: (Batch, u32),
    #[comptime] plan: Plan,
) {
    if comptime!(plan.scores.kind() == MmaKind::Unit) {
        store_as::<E, N, Const<1>>(sums, tensor, at, plan);
    } else {
        store_as::<E, N, N>(sums, tensor, at, plan);
    }
}

/// `first` takes the gradient of the queries or of the keys, and `second` that of the values.
#[cube(launch_unchecked)]
pub(super) fn gradients<E: Numeric, B: Numeric, N: Size>(
    (queries, gradient): (&Rows<E, N>, &Rows<E, N>),
    (keys, values): (&Rows<E, N>, &Rows<E, N>),
    statistics: &Tensor<Vector<f32, Const<2>>>,
    mask: MaskArgs<B>,
    derivative: Option<VirtualEpilogue>,
    first: Option<&mut Tensor<Vector<E, N>>>,
    second: Option<&mut Tensor<Vector<E, N>>>,
    order: Order,
    #[comptime] plan: Plan,
    #[define(E)] _elem: Elem,
    #[define(B)] _bias: Elem,
) {
    let ((batch, rank), [own_len, step, _]) = (order.batch_and_rank(), plan.scores.shape());
    let mask = Mask::new(&mask, batch);
    let by_rows = (
        row_view(queries, (batch, mask.queries), plan.group),
        row_view(gradient, (batch, mask.queries), plan.group),
    );
    let by_keys = (
        key_view(keys, &None, (batch, mask.keys), false, false),
        key_view(values, &None, (batch, mask.keys), true, false),
    );
    // The last rows and the first keys have the most work, so they start first.
    let (own, others, top, (start, end)) = if plan.part == Part::Queries {
        let top = (CUBE_COUNT_X - 1 - rank) * own_len;
        (by_rows, by_keys, top, mask.seen_by_any(top, own_len))
    } else {
        (by_keys, by_rows, rank * own_len, mask.rows_that_see(rank * own_len, own_len))
    };
    let mut sums = Sums {
        first: accumulator(plan.part != Part::Values, plan),
        second: accumulator(
            comptime!(matches!(plan.part, Part::KeysAndValues | Part::Values)),
            plan,
        ),
        mask: &mask,
        derivative: &derivative,
        statistics: row_view(statistics, (batch, mask.queries), plan.group),
        top,
        plan,
    };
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
            sums.add::<E, _, _>(
                start + nth * step,
                &own,
                &others,
                &(others.0.transposed(), others.1.transposed()),
            );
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
            sums.add::<E, _, _>(left, &own, &others, &transposed);
        }
    }

    if let Some(tensor) = first {
        sums.first[0].map(|sum, _| sum * mask.scale());
        store(&sums.first[0], tensor, (batch, top), plan);
    }
    if let Some(tensor) = second {
        store(&sums.second[0], tensor, (batch, top), plan);
    }
}
