//! A left operand that stays with the workers, for any number of products.

use crate::elements::{each_element, fragments, is_opaque, origin};
use crate::mma::{multiply_fragments, require_shape, wgmma, worker_tile};
use crate::stage::read_run;
use crate::{
    Accumulator, MmaKind, MmaLayout, SharedStages, Stage, StageLayout, TileKind, require_type,
};
use cubecl_core::cmma::{Matrix, MatrixIdent, MatrixLayout};
use cubecl_core::prelude::*;
use cubecl_core::target::{capabilities, cube_units, elem_of, require};

/// A product's `m×k` left operand, such as attention's queries or its weights.
///
/// Tensor cores keep it in registers. It is in shared memory without them, and where an accumulator's
/// elements are not in the units that need them.
#[derive(CubeType)]
pub struct LeftOperand<E: Numeric> {
    /// A column of fragments for each k-block, or none.
    fragments: Sequence<Matrix<E>>,
    /// Otherwise, one stage.
    shared: Sequence<SharedStages<E>>,
    /// That of a product which takes it.
    #[cube(comptime)]
    layout: MmaLayout,
}

#[cube]
impl<E: Numeric> LeftOperand<E> {
    /// Reads the left operand of a product of `layout` from a `stage`.
    #[track_caller]
    pub fn load(#[comptime] layout: MmaLayout, stage: &impl Stage<E>) -> Self {
        let ([m, _, k], [rows, _]) = (layout.shape, layout.grid());
        require_shape(stage, comptime!([m, k]), MatrixIdent::A);
        let mut operand = Self::empty(layout, layout.uses_tensor_cores());
        if layout.uses_tensor_cores() {
            let tile = worker_tile(stage, (origin(layout).0, 0), layout);
            #[unroll]
            for nth in 0..rows * layout.k_blocks() {
                let pos = (nth % rows * layout.fragment[0], nth / rows * layout.fragment[2]);
                let fragment = &mut operand.fragments[nth as usize];
                if stage.as_shared().is_some()
                    || is_opaque(layout)
                    || comptime!(layout.input.size() != 2)
                {
                    tile.load(fragment, pos);
                    continue;
                }
                // `mma.sync` gives each unit pairs of adjacent elements.
                #[unroll]
                for index in (0..fragment.len()).step_by(2) {
                    let (row, column) = fragment.position(index);
                    let pair = read_run::<E, E>(&tile, (pos.0 + row, pos.1 + column), 1, 2);
                    fragment.set(index, pair[0]);
                    fragment.set(index + 1, pair[1]);
                }
            }
        } else {
            let (tile, units) = (stage.tile((0, 0)), cube_units());
            // In a loop, the last iteration's operand may still be being read.
            sync_cube();
            for nth in (UNIT_POS..m * k).step_by(units as usize) {
                let pos = (nth / k, nth % k);
                operand.shared[0].write(0, pos, Vector::<E, Const<1>>::new(tile.get(pos)));
            }
            sync_cube();
        }
        operand
    }

    #[track_caller]
    fn empty(#[comptime] layout: MmaLayout, #[comptime] in_registers: bool) -> Self {
        let ([m, _, k], elem, mut shared) = (layout.shape, elem_of::<E>(), Sequence::new());
        require_type::<E>("the operand", layout.input, layout);
        if !in_registers {
            let padded = comptime!(StageLayout::padded([m, k], MatrixLayout::RowMajor, elem));
            shared.push(SharedStages::<E>::new(padded, 1));
        }
        let count = comptime!(if in_registers { layout.grid()[0] * layout.k_blocks() } else { 0 });
        Self { fragments: fragments::<E>(MatrixIdent::A, count, layout), shared, layout }
    }
}

#[cube]
impl<A: Numeric> Accumulator<A> {
    /// The elements as `E`, to be the left operand of a product of [`MmaLayout::followed_by`].
    ///
    /// A 16-bit operand of `mma.sync` lies just as its accumulator does, so no element leaves its unit.
    /// With [`matrix_conversions`](cubecl_core::Capabilities::matrix_conversions), none leaves its plane.
    #[track_caller]
    pub fn to_operand<E: Numeric>(&self) -> LeftOperand<E> {
        self.to_operand_for::<E>(comptime!(self.layout))
    }

    /// [`to_operand`](Self::to_operand), for a product whose layout may hold the rows differently. The whole
    /// cube calls it, or a whole plane if it holds the same rows under both.
    #[track_caller]
    pub fn to_operand_for<E: Numeric>(&self, #[comptime] product: MmaLayout) -> LeftOperand<E> {
        let (own, [rows, columns], elem) =
            (comptime!(self.layout), comptime!(self.layout.grid()), elem_of::<E>());
        let layout = comptime!(MmaLayout {
            shape: [own.shape[0], product.shape[1], own.shape[1]],
            ..product
        });
        let (is_opaque, device) = (is_opaque(own), capabilities());
        let lies_alike = comptime!(
            own.uses_tensor_cores() && !is_opaque && own.fragment == [16; 3] && elem.size() == 2
        );
        let converts = comptime!(
            is_opaque && own.converts(&device) && own.accumulator.is_float() && elem.is_float()
        );
        let in_registers = comptime!(
            (lies_alike || converts) && own.workers[1] == 1 && own.holds_rows_as(&product)
        );
        let mut operand = LeftOperand::<E>::empty(layout, in_registers);
        if in_registers && converts {
            #[unroll]
            for nth in 0..rows * columns {
                let fragment = &self.matrices[(nth % rows * columns + nth / rows) as usize];
                operand.fragments[nth as usize] =
                    cmma::to_operand::<A, E>(fragment, MatrixIdent::A);
            }
        } else if in_registers {
            each_element::<A>(own, columns, |element| {
                let fragment =
                    &mut operand.fragments[(element.column * rows + element.row) as usize];
                fragment.set(element.index, E::cast_from(self.get(element)));
            });
        } else {
            self.share(&mut operand.shared[0], product);
        }
        operand
    }

    /// [`mma`](Self::mma), of a left operand that the workers hold.
    #[track_caller]
    pub fn mma_operand<E: Numeric>(&mut self, lhs: &LeftOperand<E>, rhs: &impl Stage<E>) {
        self.start_mma_operand(lhs, rhs, true);
        self.wait_mma(0);
    }

    /// [`start_mma`](Self::start_mma), of a left operand that the workers hold. That too must be left alone.
    #[track_caller]
    pub fn start_mma_operand<E: Numeric>(
        &mut self,
        lhs: &LeftOperand<E>,
        rhs: &impl Stage<E>,
        accumulates: bool,
    ) {
        let (layout, theirs) = comptime!((self.layout, lhs.layout));
        require(
            comptime!(layout.holds_rows_as(&theirs) && layout.shape[2] == theirs.shape[2]),
            comptime!(format!(
                "a left operand of {}x{} does not fit {layout}",
                theirs.shape[0], theirs.shape[2]
            )),
        );
        if !lhs.shared.is_empty() {
            return self.start_mma(&lhs.shared[0].stage(0), rhs, accumulates);
        }
        require_shape(rhs, comptime!([layout.shape[2], layout.shape[1]]), MatrixIdent::B);
        if layout.kind == MmaKind::Wgmma
            && wgmma::start_fragments(self, &lhs.fragments, rhs, accumulates)
        {
            return;
        }
        self.clear_unless(accumulates);
        #[unroll]
        for block in 0..layout.k_blocks() {
            multiply_fragments(self, &lhs.fragments, block * layout.grid()[0], rhs, block);
        }
        self.close_group();
    }
}
