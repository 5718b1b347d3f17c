//! A value for each row of an accumulator, and reductions along rows.

use crate::convert::sync_between;
use crate::elements::{
    Element, each_element, fragments, is_opaque, origin, sync_rows, worker_and_lane,
};
use crate::{Accumulator, MmaLayout};
use cubecl_core::cmma::MatrixLayout::{ColMajor, RowMajor};
use cubecl_core::cmma::{Matrix, MatrixIdent};
use cubecl_core::prelude::*;
use cubecl_core::target::{capabilities, elem_of, require};

/// A value for each row of a tile, such as a softmax's running max. Each unit has a copy of those for the
/// rows that it holds, so a closure is called for one row by several units.
#[derive(CubeType, Clone)]
pub struct RowVector<A: Numeric> {
    /// Where fragments are opaque, one for each row of them, in which each element has its row's value.
    matrices: Sequence<Matrix<A>>,
    /// Elsewhere, two for each row of fragments, as `mma.sync` has it, or one for each of a unit's rows.
    scalars: Array<A>,
    #[cube(comptime)]
    layout: MmaLayout,
}

#[cube]
impl<A: Numeric> RowVector<A> {
    /// One with `value` for every row of an accumulator of `layout`.
    pub fn filled(#[comptime] layout: MmaLayout, value: A) -> Self {
        let layout = layout.of_rows();
        let is_opaque = is_opaque(layout);
        let [rows, _] = layout.grid();
        let (matrices, scalars) = comptime!(match (is_opaque, layout.uses_tensor_cores()) {
            (true, _) => (rows, 0),
            (false, tensor_cores) => (0, (1 + u32::from(tensor_cores)) * rows),
        });
        let matrices = fragments::<A>(MatrixIdent::Accumulator, matrices, layout);
        for matrix in &matrices {
            cmma::fill(matrix, value);
        }
        let mut vector = Self { matrices, scalars: Array::new(scalars as usize), layout };
        #[unroll]
        for index in 0..scalars as usize {
            vector.scalars[index] = value;
        }
        vector
    }

    /// Replaces each value with what `f` gives for it and its row.
    pub fn map(&mut self, mut f: impl FnMut(A, u32) -> A) {
        each_row::<A>(self.layout, |element| {
            let value = f(self.get(element), element.pos.0);
            self.set(element, value);
        });
    }

    /// Calls `f` with each row's value and its number, in one unit for each row.
    pub fn for_each(&self, mut f: impl FnMut(A, u32)) {
        each_row::<A>(self.layout, |element| {
            if element.pos.1 == 0 {
                f(self.get(element), element.pos.0);
            }
        });
    }

    /// Replaces each value with what `f` gives for it and the `other`'s for the same row.
    #[track_caller]
    pub fn zip(&mut self, other: &Self, mut f: impl FnMut(A, A) -> A) {
        other.require_rows(self.layout);
        each_row::<A>(self.layout, |element| {
            let value = f(self.get(element), other.get(element));
            self.set(element, value);
        });
    }

    /// Folds the elements that this unit holds of each row into its own copy of that row's value.
    ///
    /// The copies then differ until [`reduce`](Self::reduce), which a loop can leave to its end. Each
    /// starts from the value, so for a sum that is 0.
    #[track_caller]
    pub fn fold(&mut self, accumulator: &Accumulator<A>, mut f: impl FnMut(A, A) -> A) {
        let (layout, [_, columns]) = comptime!((accumulator.layout, accumulator.layout.grid()));
        self.require_rows(layout);
        each_element::<A>(layout, columns, |element| {
            let value = f(self.get(element), accumulator.get(element));
            self.set(element, value);
        });
    }

    /// Combines the copies of each row's value by `f`, which is associative and commutative. The whole cube
    /// calls it, or a whole plane if no other holds its rows.
    #[track_caller]
    pub fn reduce(&mut self, f: impl Fn(A, A) -> A) {
        let (layout, is_opaque) = (comptime!(self.layout), is_opaque(self.layout));
        // The lanes that have the same rows are neighbours.
        let lanes = comptime!(if layout.uses_tensor_cores() { 4 } else { layout.team });
        // A shuffle from an inactive lane is undefined. Only the checker tests for one, to spare GPUs the cost.
        let device = capabilities();
        if device.traps && layout.team > 1 {
            assert!(plane_sum(1u32) == PLANE_DIM, "only part of a plane reduces its rows");
        }
        if is_opaque && layout.workers[1] == 1 && cmma::can_reduce::<A>(&f) {
            #[unroll]
            for nth in 0..self.matrices.len() {
                self.matrices[nth] = cmma::reduce_rows(&self.matrices[nth], &f);
            }
            return;
        } else if is_opaque {
            return self.reduce_fragments(&f);
        }
        #[unroll]
        for nth in 0..self.scalars.len() {
            #[unroll]
            for bit in 0..comptime!(lanes.ilog2()) {
                let own = self.scalars[nth];
                self.scalars[nth] = f(own, plane_shuffle_xor(own, 1 << bit));
            }
        }
        if layout.workers[1] > 1 {
            self.reduce_workers(&f, lanes);
        }
    }

    /// Each worker leaves its value of a row in shared memory, and every unit combines those of its rows.
    #[track_caller]
    fn reduce_workers(&mut self, f: &impl Fn(A, A) -> A, #[comptime] lanes: u32) {
        let layout = comptime!(self.layout);
        let (across, (worker, lane)) = (layout.workers[1], worker_and_lane(layout.team));
        let mut shared = Shared::<[A]>::new_slice((layout.shape[0] * across) as usize);
        each_row::<A>(layout, |element| {
            if lane % lanes == 0 {
                shared[(element.pos.0 * across + worker % across) as usize] = self.get(element);
            }
        });
        sync_cube();
        self.map(|_, row| {
            let mut value = shared[(row * across) as usize];
            #[unroll]
            for copy in 1..across {
                value = f(value, shared[(row * across + copy) as usize]);
            }
            value
        });
        sync_cube();
    }

    /// Opaque fragments are stored side by side, and a unit combines each row.
    #[track_caller]
    fn reduce_fragments(&mut self, f: &impl Fn(A, A) -> A) {
        let (layout, elem) = (comptime!(self.layout), elem_of::<A>());
        let ([m, ..], [down, across], [height, width, _]) =
            (layout.shape, layout.workers, layout.fragment);
        let (copies, (worker, lane)) = (across * width, worker_and_lane(layout.team));
        // The padding keeps each row aligned, and in other banks than its neighbours.
        let (stride, top) = (comptime!(copies + 16 / elem.size() as u32), origin(layout).0);
        let mut shared = Shared::<[A]>::new_slice((m * stride) as usize);
        let mut results = Shared::<[A]>::new_slice(m as usize);
        #[unroll]
        for nth in 0..self.matrices.len() {
            let start = (top + nth as u32 * height) * stride + worker % across * width;
            cmma::store(&mut shared[start as usize..], &self.matrices[nth], stride, RowMajor);
        }
        sync_rows(layout);
        let (rows, units) = (m / down, across * layout.team);
        #[unroll]
        for first in (0..rows).step_by(units as usize) {
            let row = first + worker % across * layout.team + lane;
            if first + units <= rows || row < rows {
                let start = ((top + row) * stride) as usize;
                let mut value = shared[start];
                #[unroll]
                for copy in 1..copies as usize {
                    value = f(value, shared[start + copy]);
                }
                results[(top + row) as usize] = value;
            }
        }
        sync_rows(layout);
        self.load(&results);
    }

    /// The same values, for an accumulator of another `layout`. It costs nothing if each unit has the same
    /// rows under both. The whole cube calls it, or a whole plane if it holds the same rows under both.
    #[track_caller]
    pub fn to_layout(&self, #[comptime] layout: MmaLayout) -> Self {
        let own = comptime!(self.layout);
        if comptime!(own.holds_rows_as(&layout)) {
            return self.clone();
        }
        require(
            own.shape[0] == layout.shape[0],
            comptime!(format!("a row vector of {} rows does not fit {layout}", own.shape[0])),
        );
        let mut shared = Shared::<[A]>::new_slice(own.shape[0] as usize);
        // In a loop, units may still be reading what the last iteration wrote.
        sync_between(own, layout);
        self.for_each(|value, row| shared[row as usize] = value);
        sync_between(own, layout);
        let mut vector = Self::filled(layout, A::from_int(0));
        vector.load(&shared);
        vector
    }

    /// Takes each row's value from `values`. A fragment's load with no stride repeats it along the row.
    fn load(&mut self, values: &[A]) {
        let layout = comptime!(self.layout);
        if !is_opaque(layout) {
            return self.map(|_, row| values[row as usize]);
        }
        #[unroll]
        for nth in 0..self.matrices.len() {
            let top = origin(layout).0 + nth as u32 * layout.fragment[0];
            cmma::load_with_layout(&self.matrices[nth], &values[top as usize..], 0, ColMajor);
        }
    }

    #[track_caller]
    fn require_rows(&self, #[comptime] layout: MmaLayout) {
        require(
            comptime!(self.layout.holds_rows_as(&layout)),
            comptime!(format!(
                "a row vector was made for a layout that does not hold its rows as {layout} does"
            )),
        );
    }

    /// Where `scalars` has the value of an element's row.
    fn slot(&self, element: Element) -> usize {
        let has_pairs = comptime!(self.layout.uses_tensor_cores());
        (if has_pairs { element.row * 2 + element.index / 2 % 2 } else { element.row }) as usize
    }

    fn get(&self, element: Element) -> A {
        match is_opaque(self.layout) {
            true => self.matrices[element.row as usize].get(element.index),
            false => self.scalars[self.slot(element)],
        }
    }

    fn set(&mut self, element: Element, value: A) {
        if is_opaque(self.layout) {
            self.matrices[element.row as usize].set(element.index, value);
        } else {
            let slot = self.slot(element);
            self.scalars[slot] = value;
        }
    }
}

/// Whether an element is the first that a unit holds for its copy of a row's value.
#[cube]
fn is_first(element: Element, #[comptime] layout: MmaLayout) -> bool {
    element.column == 0 && (is_opaque(layout) || element.index == 0 || element.index == 2)
}

/// Calls `body` once for each of this unit's copies.
#[cube]
fn each_row<A: Numeric>(#[comptime] layout: MmaLayout, mut body: impl FnMut(Element)) {
    each_element::<A>(layout, 1, |element| {
        if is_first(element, layout) {
            body(element);
        }
    });
}

#[cube]
impl<A: Numeric> Accumulator<A> {
    /// The greatest element of each row.
    #[track_caller]
    pub fn row_max(&self) -> RowVector<A> {
        self.reduce_rows(|a, b| a.max(b))
    }

    /// The sum of each row.
    #[track_caller]
    pub fn row_sum(&self) -> RowVector<A> {
        self.reduce_rows(|a, b| a + b)
    }

    /// Each row's elements, combined by `f`, which is associative and commutative.
    #[track_caller]
    pub fn reduce_rows(&self, f: impl Fn(A, A) -> A) -> RowVector<A> {
        let (layout, [_, columns]) = comptime!((self.layout, self.layout.grid()));
        let mut rows = RowVector::filled(layout, A::from_int(0));
        each_element::<A>(layout, columns, |element| {
            let own = self.get(element);
            let value = if is_first(element, layout) { own } else { f(rows.get(element), own) };
            rows.set(element, value);
        });
        rows.reduce(&f);
        rows
    }

    /// Adds each element of a `partial` product, times what `scale` gives for its row's value and its column.
    #[track_caller]
    #[doc(alias = "promote")]
    pub fn add_scaled(&mut self, partial: &Self, rows: &RowVector<A>, scale: impl Fn(A, u32) -> A) {
        rows.require_rows(self.layout);
        self.require_alike(partial);
        self.update(|sum, element| {
            fma(partial.get(element), scale(rows.get(element), element.pos.1), sum)
        });
    }

    /// Replaces each element with what `f` gives for it and its row's value.
    #[track_caller]
    pub fn zip_rows(&mut self, rows: &RowVector<A>, mut f: impl FnMut(A, A) -> A) {
        rows.require_rows(self.layout);
        self.update(|value, element| f(value, rows.get(element)));
    }
}
