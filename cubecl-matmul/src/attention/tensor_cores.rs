//! Attention whose two products run on tensor cores.
//!
//! Which unit holds which element of a matrix is the device's secret. So a step's scores pass through
//! the plane's shared memory, where each unit takes a run of one row and leaves its weights. The
//! sums would have to make that trip to be rescaled, so a row keeps its peak until that is far behind.

use super::blocks::Earlier;
use super::kernel::{HIDDEN, Head, weight};
use super::plan::Planes;
use super::unstaged::{add_unstaged, staged};
use crate::kernel::loader::{AsyncLoader, Asynchronous, CopyMechanism};
use crate::kernel::stage::SharedStage;
use crate::kernel::worker_and_lane;
use crate::plan::{BLOCK_TERMS, Operand, lanes};
use crate::tiling::Strategy;
use cubecl_core::Elem;
use cubecl_core::cmma::{Matrix, MatrixIdent, MatrixLayout};
use cubecl_core::prelude::__cube::elem_of;
use cubecl_core::prelude::*;
use cubecl_std::{Coords2d, ViewMut};

/// How far a row's greatest score may rise before its peak moves.
const SLACK: f32 = 8.0;

/// How far below the greatest score a peak is put. The weights of `f16` then reach 2¹⁵, so that the
/// small ones, which add up over many keys, are not rounded away.
fn headroom(elem: Elem) -> f32 {
    if elem == Elem::F16 { 15.0 - SLACK } else { 0.0 }
}

type Loader<'a, 'v, E, N> = AsyncLoader<'a, 'v, (E, E, f32, E), N, Asynchronous, Operand, Strategy>;

/// A plane's rows, as a grid of fragments.
#[derive(CubeType)]
struct Band<E: Numeric> {
    /// Column by column.
    fragments: Sequence<Matrix<E>>,
    /// Fragments in a column.
    #[cube(comptime)]
    tall: usize,
    #[cube(comptime)]
    wide: usize,
    /// The rows and columns of one.
    #[cube(comptime)]
    size: (u32, u32),
}

#[cube]
impl<E: Numeric> Band<E> {
    /// Zeros, in at least so many `columns`.
    fn new(
        #[comptime] ident: MatrixIdent,
        #[comptime] columns: u32,
        #[comptime] planes: Planes,
    ) -> Self {
        let [m, n, k] = planes.fragment;
        let size = comptime!((m, if ident == MatrixIdent::A { k } else { n }));
        let (tall, wide) =
            comptime!(((planes.rows / m) as usize, columns.div_ceil(size.1) as usize));
        let mut fragments = Sequence::new();
        #[unroll]
        for _ in 0..tall * wide {
            fragments.push(zeros::<E>(ident, MatrixLayout::RowMajor, planes));
        }
        Self { fragments, tall, wide, size }
    }

    /// Stores the columns from `first`, as many as a step has keys, to the plane's `memory` of
    /// 16-byte vectors; or loads them from it.
    fn pass<V: CubePrimitive>(
        &self,
        memory: &mut [V],
        #[comptime] first: u32,
        #[comptime] storing: bool,
        #[comptime] planes: Planes,
    ) {
        let (rows, columns) = self.size;
        let (stride, lanes) = comptime!((planes.stride(elem_of::<E>()), lanes(elem_of::<E>())));
        let span =
            comptime!(first / columns..((first + planes.keys) / columns).min(self.wide as u32));
        #[unroll]
        for index in span.start as usize * self.tall..span.end as usize * self.tall {
            let (row, column) =
                ((index % self.tall) as u32, (index / self.tall) as u32 - span.start);
            let place = &mut memory[((row * rows * stride + column * columns) / lanes) as usize..];
            if storing {
                cmma::store(place, &self.fragments[index], stride, MatrixLayout::RowMajor);
            } else {
                cmma::load(&self.fragments[index], place, stride);
            }
        }
    }
}

#[cube]
fn zeros<E: Numeric>(
    #[comptime] ident: MatrixIdent,
    #[comptime] layout: MatrixLayout,
    #[comptime] planes: Planes,
) -> Matrix<E> {
    let [m, n, k] = comptime!(planes.fragment.map(|len| len as usize));
    Matrix::from_value(ident, m, n, k, layout, E::from_int(0))
}

/// `sums += left · right`, where `right` is the stage, or if that is `ColMajor` its transpose, from
/// its row `first`.
#[cube]
fn multiply<E: Numeric>(
    left: &Band<E>,
    stage: &SharedStage<'_, E>,
    #[comptime] first: u32,
    #[comptime] layout: MatrixLayout,
    sums: &Band<f32>,
    #[comptime] planes: Planes,
) {
    let [_, n, k] = planes.fragment;
    #[unroll]
    for term in 0..left.wide {
        #[unroll]
        for column in 0..sums.wide {
            let (down, across) = (first + term as u32 * k, column as u32 * n);
            let pos = comptime!(if layout == MatrixLayout::ColMajor {
                (across, down)
            } else {
                (down, across)
            });
            let right = zeros::<E>(MatrixIdent::B, layout, planes);
            cmma::load(&right, stage.rest(pos), stage.stride());
            #[unroll]
            for row in 0..sums.tall {
                let sum = &sums.fragments[column * sums.tall + row];
                cmma::execute(&left.fragments[term * left.tall + row], &right, sum, sum);
            }
        }
    }
}

/// A plane's shared memory, and the run of one row that this unit takes in it.
#[derive(CubeType)]
struct Exchange<'a, E: Numeric> {
    floats: &'a mut [Vector<f32, Const<4>>],
    halves: &'a mut [Vector<E, Const<8>>],
    row: u32,
    column: u32,
    #[cube(comptime)]
    planes: Planes,
}

#[cube]
impl<E: Numeric> Exchange<'_, E> {
    /// Where this unit's run starts, in vectors of `elem`.
    fn start(&self, #[comptime] elem: Elem) -> usize {
        let lanes = comptime!(lanes(elem));
        (self.row * comptime!(self.planes.stride(elem) / lanes) + self.column / lanes) as usize
    }

    /// This unit's run of the `band`'s columns from `first`. Past the band's last, it is stale.
    fn take(&mut self, band: &Band<f32>, #[comptime] first: u32) -> Array<f32> {
        let (start, share) = (self.start(Elem::F32), comptime!(self.planes.share() as usize));
        band.pass(self.floats, first, true, self.planes);
        sync_plane();
        let mut run = Array::<f32>::new(share);
        #[unroll]
        for index in 0..share / 4 {
            run.with_vector_size_mut::<Const<4>>()[index] = self.floats[start + index];
        }
        sync_plane();
        run
    }

    /// Leaves the units' runs in a `slab`. The first is for passing through, and the rest hold any
    /// queries that stay in shared memory.
    fn put(&mut self, run: &[E], #[comptime] slab: u32) {
        let start = self.slab(slab) + self.start(comptime!(elem_of::<E>()));
        #[unroll]
        for index in 0..comptime!(self.planes.share() as usize / 8) {
            self.halves[start + index] = run.with_vector_size::<Const<8>>()[index];
        }
        sync_plane();
    }

    fn slab(&self, #[comptime] slab: u32) -> usize {
        comptime!((slab * self.planes.rows * self.planes.stride(elem_of::<E>()) / 8) as usize)
    }

    /// Makes the units' runs the `band`'s columns from `first`.
    fn give(&mut self, run: &[E], band: &Band<E>, #[comptime] first: u32) {
        self.put(run, 0);
        band.pass(self.halves, first, false, self.planes);
        sync_plane();
    }

    /// The first `columns` of a `slab`.
    fn fetch(&mut self, #[comptime] slab: u32, #[comptime] columns: u32) -> Band<E> {
        let (band, start) = (Band::<E>::new(MatrixIdent::A, columns, self.planes), self.slab(slab));
        band.pass(&mut self.halves[start..], 0, false, self.planes);
        band
    }

    /// Multiplies each row of `band` by its units' `factor`.
    fn scale(&mut self, band: &Band<f32>, factor: f32) {
        let start = self.start(Elem::F32);
        #[unroll]
        for first in (0..band.wide as u32 * band.size.1).step_by(self.planes.keys as usize) {
            band.pass(self.floats, first, true, self.planes);
            sync_plane();
            #[unroll]
            for index in 0..comptime!(self.planes.share() as usize / 4) {
                self.floats[start + index] *= Vector::new(factor);
            }
            sync_plane();
            band.pass(self.floats, first, false, self.planes);
            sync_plane();
        }
    }

    /// The greatest of a `value` from each of the row's units, or else their sum.
    fn across(&self, mut value: f32, #[comptime] greatest: bool) -> f32 {
        #[unroll]
        for bit in comptime!(self.planes.rows.ilog2())..comptime!(self.planes.size.ilog2()) {
            let other = plane_shuffle_xor(value, 1 << bit);
            value = if greatest { value.max(other) } else { value + other };
        }
        value
    }
}

#[cube]
pub fn attend<E: Numeric, O: Numeric, N: Size>(
    head: &Head<'_, E, N>,
    values: &Tensor<Vector<E, N>>,
    out: &mut ViewMut<'_, Vector<O, N>, Coords2d>,
    #[comptime] planes: Planes,
) {
    let (plan, share) = comptime!((head.plan, planes.share() as usize));
    let [key_stages, value_stages] =
        comptime!([plan.depth, plan.width].map(|len| planes.operand(len, plan)));
    let mut keys = Loader::<E, N>::new(&head.keys, (0, 0), key_stages, Strategy::Cyclic);
    keys.fill_stage(0, true);
    let (plane, lane) = worker_and_lane(planes.size);
    let (floats, halves) = comptime!((
        planes.rows * planes.stride(Elem::F32) / 4,
        planes.slabs(plan) * planes.rows * planes.stride(plan.elem) / 8
    ));
    let mut all_floats = Shared::new_slice((planes.count * floats) as usize);
    let mut all_halves = Shared::new_slice((planes.count * halves) as usize);
    let staged = staged(head, values, &mut all_floats, planes);
    let mut values = Loader::<E, N>::new(&staged, (0, 0), value_stages, Strategy::Cyclic);
    values.fill_stage(0, true);
    Asynchronous::commit();

    let mut exchange = Exchange::<E> {
        floats: &mut all_floats[(plane * floats) as usize..],
        halves: &mut all_halves[(plane * halves) as usize..],
        row: lane % planes.rows,
        column: lane / planes.rows * share as u32,
        planes,
    };
    let top = head.first + plane * planes.rows;
    let (row, column) = (top + exchange.row, exchange.column);
    let queries = Band::<E>::new(MatrixIdent::A, comptime!(planes.held_depth(plan)), planes);
    let mut run = Array::<E>::new(share);
    #[unroll]
    for first in (0..plan.depth).step_by(planes.keys as usize) {
        #[unroll]
        for index in 0..share / N::value() {
            let pos = (row, first + column + index as u32 * plan.vector);
            run.with_vector_size_mut::<N>()[index] = head.queries.read_checked(pos);
        }
        if planes.holds_queries {
            exchange.give(&run, &queries, first);
        } else {
            exchange.put(&run, 1 + first / planes.keys);
        }
    }

    let sums = Band::<f32>::new(MatrixIdent::Accumulator, plan.width, planes);
    // The peak starts so far above a hidden score that such a key never has any weight.
    let (mut peak, mut total) = (HIDDEN / 2.0, 0.0);
    let headroom = comptime!(headroom(plan.elem));
    let mut earlier = Earlier::new(
        head.values.shape().1.div_ceil(planes.keys) as usize * share,
        comptime!(plan.width.div_ceil(planes.keys) as usize * share),
    );
    let steps = head.seen_by(head.first + plan.rows() - 1).div_ceil(planes.keys);
    for step in 0..steps {
        // After this barrier the step's stage is full, and no plane still reads the other.
        Asynchronous::wait(0);
        sync_cube();
        keys.advance_view();
        values.advance_view();
        if step + 1 < steps {
            keys.fill_stage((step + 1) % 2, true);
            values.fill_stage((step + 1) % 2, true);
        }
        Asynchronous::commit();
        let first = step * planes.keys;
        if first >= head.seen_by(top + planes.rows - 1) || top >= head.queries.shape().0 {
            continue;
        }

        let products = Band::<f32>::new(MatrixIdent::Accumulator, planes.keys, planes);
        let stage = keys.stage(step % 2);
        multiply(&queries, &stage, 0, MatrixLayout::ColMajor, &products, planes);
        #[unroll]
        for slab in 1..comptime!(planes.slabs(plan)) {
            let first = comptime!((slab - 1) * planes.keys);
            let part = exchange.fetch(slab, comptime!(planes.keys.min(plan.depth - first)));
            multiply(&part, &stage, first, MatrixLayout::ColMajor, &products, planes);
        }
        let mut scores = exchange.take(&products, 0);
        #[unroll]
        for index in 0..share {
            scores[index] *= head.scale;
        }
        if first + planes.keys > head.seen_by(top) {
            #[unroll]
            for index in 0..share {
                let is_seen = first + column + (index as u32) < head.seen_by(row);
                scores[index] = select(is_seen, scores[index], HIDDEN);
            }
        }
        let mut greatest = peak;
        #[unroll]
        for index in 0..share {
            greatest = greatest.max(scores[index]);
        }
        let greatest = exchange.across(greatest, true);
        let is_behind = greatest - peak > SLACK + headroom;
        if plane_any(is_behind) {
            // The other rows keep theirs, or keys that they do not see would change their rounding.
            let raised = select(is_behind, greatest - headroom, peak);
            if step > 0 {
                let fade = weight(peak, raised);
                exchange.scale(&sums, fade);
                total *= fade;
            }
            peak = raised;
        }
        #[unroll]
        for index in 0..share {
            let weight = weight(scores[index], peak);
            (run[index], total) = (E::cast_from(weight), total + weight);
        }
        let weights = Band::<E>::new(MatrixIdent::A, planes.keys, planes);
        exchange.give(&run, &weights, 0);
        multiply(&weights, &values.stage(step % 2), 0, MatrixLayout::RowMajor, &sums, planes);
        if plan.blocked && (step + 1).is_multiple_of(BLOCK_TERMS / planes.keys) {
            earlier.add_total(total, peak);
            total = 0.0;
            #[unroll]
            for first in (0..plan.width).step_by(planes.keys as usize) {
                let mut run = exchange.take(&sums, first);
                earlier.add_sums((first / planes.keys) as usize * share, &mut run);
            }
            #[unroll]
            for index in 0..sums.fragments.len() {
                cmma::fill(&sums.fragments[index], 0.0);
            }
        }
    }

    if top < head.queries.shape().0 {
        if plan.blocked {
            total = earlier.add_total(total, peak);
        }
        let scale = Vector::<f32, N>::new(1.0 / exchange.across(total, false));
        #[unroll]
        for first in (0..plan.width).step_by(planes.keys as usize) {
            let mut run = exchange.take(&sums, first);
            if plan.blocked {
                earlier.add_sums((first / planes.keys) as usize * share, &mut run);
            }
            #[unroll]
            for index in 0..share / N::value() {
                let mean = run.with_vector_size::<N>()[index] * scale;
                let pos = (row, first + column + index as u32 * plan.vector);
                out.write_checked(pos, Vector::cast_from(mean));
            }
        }
        if plan.causal && staged.shape().0 < head.seen_by(row) && row < head.queries.shape().0 {
            for at in (0..head.values.shape().1).step_by(N::value()) {
                if at % planes.keys / planes.share() == column / planes.share() {
                    add_unstaged(head, out, (row, at), staged.shape().0, (peak, scale.extract(0)));
                }
            }
        }
    }
}
