//! The stage whose rows, or columns, are all one vector.

use crate::plan::{KernelPlan, lanes};
use cubecl_core::RawTensor;
use cubecl_core::pipeline::{WARPGROUP_UNITS, sync_warpgroup, warpgroup_pos};
use cubecl_core::prelude::*;
use cubecl_core::view::Coords2d;
use cubecl_tile::{Accumulator, Stage, TileKind};

/// How a bias lies in the result and in memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BiasForm {
    /// The result's axis that it runs along.
    axis: usize,
    /// The widest vectors that tile it, if it is contiguous.
    width: Option<usize>,
}

impl BiasForm {
    pub fn of(bias: &RawTensor<'_>, axis: usize) -> Self {
        let ((len, stride), binding) = (bias.axes[0], bias.binding);
        let widest = 1 << (len | binding.offset | lanes(binding.elem) as usize).trailing_zeros();
        Self { axis, width: (stride == 1).then_some(widest) }
    }
}

/// The launch argument.
#[derive(CubeType, CubeLaunch)]
pub struct Bias<B: Numeric> {
    pub values: &'static Tensor<B>,
    #[cube(comptime)]
    pub form: BiasForm,
}

#[cube]
impl<B: Numeric> Bias<B> {
    /// The stage of the whole result, of which tiles may cross the `ragged` edges.
    pub fn stage(&self, #[comptime] ragged: (bool, bool)) -> BiasStage<'_, B> {
        BiasStage {
            values: self.values,
            start: 0,
            len: self.values.shape(0) as u32,
            stride: if comptime!(self.form.width.is_some()) { 1 } else { self.values.stride(0) },
            form: self.form,
            ragged: comptime!(if self.form.axis == 0 { ragged.0 } else { ragged.1 }),
        }
    }
}

/// A bias, repeated across the result. A tile of it is the same, from a later start.
#[derive(CubeType)]
pub struct BiasStage<'a, B: Numeric> {
    values: &'a [B],
    start: u32,
    len: u32,
    stride: usize,
    #[cube(comptime)]
    form: BiasForm,
    /// Past the edge its last values repeat, which takes no branch, and is never stored.
    #[cube(comptime)]
    ragged: bool,
}

#[cube]
impl<'a, B: Numeric> BiasStage<'a, B> {
    fn along(&self, (row, column): Coords2d) -> u32 {
        if self.form.axis == 0 { row } else { column }
    }

    /// The vector of `N` that is `along` from the start.
    fn run<N: Size>(&self, along: u32) -> Vector<B, N> {
        let width = N::value() as u32;
        let index = self.start / width + along / width;
        let index = if self.ragged { index.min(self.len / width - 1) } else { index };
        self.values.with_vector_size::<N>()[index as usize * self.stride]
    }

    /// The stage from `origin` on.
    pub fn at(&self, origin: Coords2d) -> Self {
        let (values, start) = (self.values, self.start + self.along(origin));
        let (len, stride) = (self.len, self.stride);
        Self { values, start, len, stride, form: self.form, ragged: self.ragged }
    }

    /// The `N` values along the row from `pos`.
    pub fn row<N: Size>(&self, pos: Coords2d) -> Vector<B, N> {
        let (form, along) = (comptime!(self.form), self.along(pos));
        if comptime!(self.form.axis == 1 && self.form.width >= Some(N::value())) {
            return self.run::<N>(along);
        }
        let mut row = Vector::<B, N>::cast_from(0u32);
        #[unroll]
        for lane in 0..N::value() {
            row.insert(lane, self.run::<Const<1>>(along + (lane * form.axis) as u32).extract(0));
        }
        row
    }

    /// Starts to load a unit's share of its warpgroup's copy, which a product then gives time to arrive.
    pub fn fetch(&self, #[comptime] plan: KernelPlan) -> FetchedBias<B> {
        let len = comptime!(plan.tiling.cube[self.form.axis]);
        let mut values = Array::new(comptime!(len.div_ceil(WARPGROUP_UNITS)) as usize);
        #[unroll]
        for nth in 0..values.len() {
            let along = nth as u32 * WARPGROUP_UNITS + UNIT_POS % WARPGROUP_UNITS;
            values[nth] = self.run::<Const<1>>(along.min(len - 1)).extract(0);
        }
        FetchedBias { values, axis: self.form.axis, plan }
    }

    /// Has the cube fill `memory` from here on, since a matrix loads only its own type.
    pub fn share<'s, A: Numeric>(
        &self,
        memory: &'s mut [A],
        #[comptime] plan: KernelPlan,
    ) -> BiasStage<'s, A> {
        let (len, units) = comptime!((plan.bias_len, plan.units()));
        #[unroll]
        for first in (0..len).step_by(units as usize) {
            let along = first + UNIT_POS;
            if first + units <= len || along < len {
                memory[along as usize] = A::cast_from(self.run::<Const<1>>(along).extract(0));
            }
        }
        sync_cube();
        BiasStage {
            values: memory,
            start: 0,
            len,
            stride: 1,
            form: self.form,
            ragged: comptime!(false),
        }
    }
}

/// A unit's share of a tile's bias.
#[derive(CubeType)]
pub struct FetchedBias<B: Numeric> {
    values: Array<B>,
    #[cube(comptime)]
    axis: usize,
    #[cube(comptime)]
    plan: KernelPlan,
}

#[cube]
impl<B: Numeric> FetchedBias<B> {
    /// A warpgroup's shares meet in shared memory.
    pub fn add_to<A: Numeric>(&self, accumulator: &mut Accumulator<A>) {
        let len = comptime!(self.plan.tiling.cube[self.axis]);
        let mut memory = Shared::<[A]>::new_slice(self.plan.bias_len as usize);
        let first = warpgroup_pos() * len;
        // Units may still be reading the last tile's.
        sync_warpgroup();
        #[unroll]
        for nth in 0..self.values.len() {
            let along = nth as u32 * WARPGROUP_UNITS + UNIT_POS % WARPGROUP_UNITS;
            if along < len {
                memory[(first + along) as usize] = A::cast_from(self.values[nth]);
            }
        }
        sync_warpgroup();
        accumulator.map(|sum, (row, column)| {
            sum + memory[(first + if self.axis == 0 { row } else { column }) as usize]
        });
    }
}

#[cube]
impl<B: Numeric, E: Numeric> Stage<E> for BiasStage<'_, B> {
    type Tile = Self;

    fn tile(&self, origin: Coords2d) -> Self {
        self.at(origin)
    }
}

#[cube]
impl<B: Numeric, E: Numeric> TileKind<E> for BiasStage<'_, B> {
    fn get(&self, pos: Coords2d) -> E {
        E::cast_from(self.row::<Const<1>>(pos).extract(0))
    }

    fn vectors(&self) -> comptime_type!((usize, u32)) {
        comptime!((1, 2))
    }

    fn read<N: Size>(&self, pos: Coords2d) -> Vector<E, N> {
        Vector::cast_from(self.row::<N>(pos))
    }

    /// With no distance between its lines, each is the bias.
    fn load(&self, matrix: &mut cmma::Matrix<E>, pos: Coords2d) {
        let layout = comptime!(match self.form.axis {
            0 => cmma::MatrixLayout::ColMajor,
            _ => cmma::MatrixLayout::RowMajor,
        });
        let first = self.start + self.along(pos);
        cmma::load_with_layout(matrix, &self.values[first as usize..], 0, layout);
    }
}
