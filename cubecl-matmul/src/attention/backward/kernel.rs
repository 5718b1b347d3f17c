//! The gradients' entry point.
//!
//! A cube *owns* some rows or some keys, and steps through the others that those meet. Each side has a pair of
//! matrices: the queries and `dO`, or the keys and the values.

use super::super::layouts::{Lines, RowLayout, Rows, batch_offset, key_view, matrix, row_view};
use super::super::mask::{Mask, MaskArgs, weight};
use super::super::order::Order;
use super::plan::{Method, Plan};
use super::repair::repair;
use super::{panels, tiles};
use cubecl_core::prelude::*;
use cubecl_core::view::{Coords2d, View, ViewMut};
use cubecl_core::{Elem, VirtualEpilogue};

/// The gradients that a launch makes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Queries,
    KeysAndValues,
    /// Where registers cannot hold both.
    Keys,
    Values,
}

impl Part {
    pub(super) fn has_values(self) -> bool {
        matches!(self, Self::KeysAndValues | Self::Values)
    }
}

/// One row's.
#[derive(CubeType)]
pub(super) struct Statistics {
    /// That whose probability is 1, and what rounding took from it.
    logit: f32,
    remainder: Option<f32>,
    /// `D`.
    pub dot: f32,
}

#[cube]
impl Statistics {
    pub(super) fn probability(&self, logit: f32) -> f32 {
        let remainder = self.remainder.unwrap_or(0.0);
        // A huge logit that rounds the other way than it did in the forward pass would overflow.
        let above = logit - self.logit;
        weight(select(above > remainder, remainder, above), remainder)
    }
}

/// A cube's share of one batch. Its own rows or keys are counted from its first, and the others from the batch's.
#[derive(CubeType)]
pub(super) struct Share<'a, E: Numeric, B: Numeric, N: Size> {
    pub own: (Lines<'a, E, N>, Lines<'a, E, N>),
    pub others: (Lines<'a, E, N>, Lines<'a, E, N>),
    pub mask: &'a Mask<'a, B>,
    /// The first that it owns.
    pub top: u32,
    derivative: &'a Option<VirtualEpilogue>,
    statistics: Lines<'a, f32, Const<2>>,
    remainders: Option<View<'a, f32, Coords2d>>,
    #[cube(comptime)]
    pub plan: Plan,
}

#[cube]
impl<E: Numeric, B: Numeric, N: Size> Share<'_, E, B, N> {
    /// Those of one of its own and one of the others.
    pub(super) fn row_and_key(&self, (own, other): Coords2d) -> Coords2d {
        if self.plan.part == Part::Queries {
            (self.top + own, other)
        } else {
            (other, self.top + own)
        }
    }

    /// The range of the others that meet so `many` of its own from the `first`.
    pub(super) fn met(&self, first: u32, many: u32) -> (u32, u32) {
        match self.plan.part {
            Part::Queries => self.mask.seen_by_any(self.top + first, many),
            _ => self.mask.rows_that_see(self.top + first, many),
        }
    }

    /// Whether a key may be hidden in a tile of its own by the others.
    pub(super) fn is_masked(&self, origin: Coords2d, (own, others): Coords2d) -> bool {
        let shape = if self.plan.part == Part::Queries { (own, others) } else { (others, own) };
        self.mask.hides_any(self.row_and_key(origin), shape)
    }

    pub(super) fn statistics(&self, row: u32) -> Statistics {
        let pair = self.statistics.read_checked((row, 0));
        let remainder = self.remainders.as_ref().map(|view| view.read_checked((row, 0)));
        Statistics { logit: pair.extract(0), remainder, dot: pair.extract(1) }
    }

    /// That of any score function.
    pub(super) fn derivative(&self, score: f32, (row, key): Coords2d) -> f32 {
        let Some(derivative) = self.derivative else { return 1.0 };
        let is_seen = row < self.mask.rows() && self.mask.shows(row, key);
        if is_seen {
            derivative.apply::<f32, f32>(score, self.mask.position(row, key))
        } else {
            0.0
        }
    }

    /// The batch's matrix in the `tensor` of a gradient, in vectors of `M`.
    pub(super) fn result<'t, M: Size>(
        &self,
        tensor: &'t mut Rows<E, N>,
    ) -> ViewMut<'t, Vector<E, M>, Coords2d> {
        let batch = self.mask.batch;
        if self.plan.part == Part::Queries {
            let layout = RowLayout::whole(tensor, batch, self.plan.group, M::value());
            ViewMut::new(tensor.with_vector_size_mut::<M>(), layout)
        } else {
            let keys = tensor.shape(tensor.rank() - 2) as u32;
            let layout = matrix(tensor, batch_offset(tensor, batch, 2), keys, M::value());
            ViewMut::new(tensor.with_vector_size_mut::<M>(), layout)
        }
    }
}

/// `first` takes the gradient of the queries or of the keys, and `second` that of the values.
#[cube(launch_unchecked)]
pub(super) fn gradients<E: Numeric, B: Numeric, N: Size>(
    (queries, gradient): (&Rows<E, N>, &Rows<E, N>),
    (keys, values): (&Rows<E, N>, &Rows<E, N>),
    (statistics, remainders): (&Rows<f32, Const<2>>, Option<&Tensor<f32>>),
    mask: MaskArgs<B>,
    derivative: Option<VirtualEpilogue>,
    first: Option<&mut Rows<E, N>>,
    second: Option<&mut Rows<E, N>>,
    order: Order,
    #[comptime] plan: Plan,
    #[define(E)] _elem: Elem,
    #[define(B)] _bias: Elem,
) {
    let ((batch, rank), own_len) = (order.batch_and_rank(), comptime!(plan.own()));
    let mask = Mask::new(&mask, batch);
    let by_rows = (
        row_view(queries, (batch, mask.queries), plan.group),
        row_view(gradient, (batch, mask.queries), plan.group),
    );
    let by_keys = (
        key_view(keys, &None, batch, (mask.keys, plan.depth), false, false),
        key_view(values, &None, batch, (mask.keys, plan.width), true, false),
    );
    // The last rows and the first keys have the most work, so they start first.
    let (own, others, top) = match plan.part {
        Part::Queries => (by_rows, by_keys, (CUBE_COUNT_X - 1 - rank) * own_len),
        _ => (by_keys, by_rows, rank * own_len),
    };
    let statistics = row_view(statistics, (batch, mask.queries), plan.group);
    let remainders =
        remainders.map(|tensor| View::new(tensor, RowLayout::whole(tensor, batch, plan.group, 1)));
    let share = Share {
        own,
        others,
        mask: &mask,
        top,
        derivative: &derivative,
        statistics,
        remainders,
        plan,
    };
    match plan.method {
        Method::Tiles(plan) => tiles::differentiate(&share, first, second, plan),
        Method::Panels(plan) => panels::differentiate(&share, first, second, plan),
        Method::Repair => {
            if let Some(tensor) = first {
                repair(&share, tensor, false);
            }
            if let Some(tensor) = second {
                repair(&share, tensor, true);
            }
        }
    }
}
