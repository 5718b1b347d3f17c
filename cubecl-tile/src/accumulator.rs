//! The accumulator: a cube's tile of a product, in its units' registers.

use crate::elements::{Element, each_element, fragment, fragments, origin, warpgroup_top};
use crate::stage::read_run;
use crate::{FilledStage, MmaKind, MmaLayout, Stage, TileKind, refuse_if, require_type};
use cubecl_core::cmma::{Matrix, MatrixIdent};
use cubecl_core::pipeline::{WarpgroupMatrix, warpgroup_pos};
use cubecl_core::prelude::*;
use cubecl_core::target::{capabilities, cube_units, is_checked, require};
use cubecl_core::view::Coords2d;

/// Elements that a unit holds of each 16 by 16 of a warpgroup's accumulator.
const WGMMA_FRAGMENT_LEN: u32 = 8;

/// A cube's `m×n` tile of `A`, which its units hold in registers as an [`MmaLayout`] says.
///
/// A closure is called for each element by a unit that holds it, so it cannot synchronise. Its position is a
/// row and a column of the tile.
#[derive(CubeType)]
#[doc(alias = "fragment", alias = "register tile")]
pub struct Accumulator<A: Numeric> {
    /// The layout's kind says which of these holds the fragments, row by row.
    pub(crate) matrices: Sequence<Matrix<A>>,
    pub(crate) warpgroup: Sequence<WarpgroupMatrix<A>>,
    pub(crate) scalars: Array<A>,
    #[cube(comptime)]
    pub(crate) layout: MmaLayout,
}

#[cube]
impl<A: Numeric> Accumulator<A> {
    /// One with `value` everywhere.
    #[track_caller]
    pub fn filled(#[comptime] layout: MmaLayout, value: A) -> Self {
        Self::new(layout, &FilledStage::new(value))
    }

    /// One that starts from a stage, such as a bias.
    #[track_caller]
    pub fn new(#[comptime] layout: MmaLayout, first: &impl Stage<A>) -> Self {
        let (device, units) = (capabilities(), cube_units());
        refuse_if(comptime!(layout.misfit(&device, units)));
        require_type::<A>("the accumulator", layout.accumulator, layout);
        if layout.kind != MmaKind::Unit {
            assert_full_planes();
        }
        let ([rows, columns], is_wgmma) = (layout.grid(), layout.kind == MmaKind::Wgmma);
        let mut warpgroup = Sequence::new();
        if is_wgmma {
            if is_checked() && units > layout.units() {
                assert!(
                    warpgroup_pos() < layout.units() / layout.team,
                    "the cube has a producer warpgroup, which needs `Pipeline::specialized`"
                );
            }
            warpgroup.push(WarpgroupMatrix::new(layout.shape[1], A::from_int(0)));
        }
        let mut accumulator = Self {
            matrices: fragments::<A>(
                MatrixIdent::Accumulator,
                comptime!(if is_wgmma { 0 } else { rows * columns }),
                layout,
            ),
            warpgroup,
            scalars: Array::new(comptime!(if layout.uses_tensor_cores() {
                0
            } else {
                (rows * columns) as usize
            })),
            layout,
        };
        accumulator.load(first);
        accumulator
    }

    /// Replaces every element with the stage's.
    pub fn load(&mut self, stage: &impl Stage<A>) {
        let (layout, [rows, columns]) = comptime!((self.layout, self.layout.grid()));
        crate::mma::require_shape(
            stage,
            comptime!([layout.shape[0], layout.shape[1]]),
            MatrixIdent::Accumulator,
        );
        if layout.kind == MmaKind::Wgmma {
            let tile = stage.tile((warpgroup_top(layout), 0));
            #[unroll]
            for index in (0..layout.shape[1] / 2).step_by(2) {
                let pair = read_run::<A, A>(&tile, self.warpgroup[0].position(index), 1, 2);
                self.warpgroup[0].set(index, pair[0]);
                self.warpgroup[0].set(index + 1, pair[1]);
            }
            return;
        }
        let tile = stage.tile(origin(layout));
        let run = comptime!(if layout.kind == MmaKind::Cmma { 1 } else { layout.run });
        #[unroll]
        for nth in (0..rows * columns).step_by(run as usize) {
            let offset = layout.offset(nth / columns, nth % columns);
            if layout.kind == MmaKind::Cmma {
                tile.load(&mut self.matrices[nth as usize], offset);
            } else {
                let elements = read_run::<A, A>(&tile, offset, 1, run);
                #[unroll]
                for next in 0..run as usize {
                    self.scalars[nth as usize + next] = elements[next];
                }
            }
        }
    }

    /// Replaces each element with what `f` gives for it and its position.
    pub fn map(&mut self, mut f: impl FnMut(A, Coords2d) -> A) {
        self.update(|value, element| f(value, element.pos));
    }

    /// Replaces each element with what `f` gives for it and the `other`'s at the same position.
    #[track_caller]
    pub fn zip(&mut self, other: &Self, mut f: impl FnMut(A, A) -> A) {
        self.require_alike(other);
        self.update(|value, element| f(value, other.get(element)));
    }

    #[track_caller]
    pub(crate) fn require_alike(&self, other: &Self) {
        let (own, theirs) = comptime!((self.layout, other.layout));
        require(
            comptime!(
                own.holds_rows_as(&theirs)
                    && own.shape[1] == theirs.shape[1]
                    && own.run == theirs.run
            ),
            comptime!(format!("{own} and {theirs} do not hold their elements alike")),
        );
    }

    /// Calls `f` with each element and its position.
    pub fn for_each(&self, mut f: impl FnMut(A, Coords2d)) {
        let (layout, [_, columns]) = comptime!((self.layout, self.layout.grid()));
        each_element::<A>(layout, columns, |element| f(self.get(element), element.pos));
    }

    pub(crate) fn update(&mut self, mut f: impl FnMut(A, Element) -> A) {
        let (layout, [_, columns]) = comptime!((self.layout, self.layout.grid()));
        each_element::<A>(layout, columns, |element| {
            let value = f(self.get(element), element);
            self.set(element, value);
        });
    }

    pub(crate) fn get(&self, element: Element) -> A {
        self.at(element.row * comptime!(self.layout.grid()[1]) + element.column, element.index)
    }

    /// The element at `index` of the `nth` fragment.
    pub(crate) fn at(&self, nth: u32, index: u32) -> A {
        match self.layout.kind {
            MmaKind::Wgmma => self.warpgroup[0].get(nth * WGMMA_FRAGMENT_LEN + index),
            MmaKind::Cmma => self.matrices[nth as usize].get(index),
            _ => self.scalars[nth as usize],
        }
    }

    fn set(&mut self, element: Element, value: A) {
        let nth = element.row * comptime!(self.layout.grid()[1]) + element.column;
        match self.layout.kind {
            MmaKind::Wgmma => {
                self.warpgroup[0].set(nth * WGMMA_FRAGMENT_LEN + element.index, value)
            }
            MmaKind::Cmma => self.matrices[nth as usize].set(element.index, value),
            _ => self.scalars[nth as usize] = value,
        }
    }

    /// Calls `f` with the `nth` fragment. A warpgroup's is copied, which costs no instruction.
    pub(crate) fn with_fragment(&self, #[comptime] nth: u32, f: impl FnOnce(&Matrix<A>)) {
        if self.layout.kind == MmaKind::Cmma {
            return f(&self.matrices[nth as usize]);
        }
        let mut copy = fragment::<A>(MatrixIdent::Accumulator, self.layout);
        #[unroll]
        for index in 0..WGMMA_FRAGMENT_LEN {
            copy.set(index, self.at(nth, index));
        }
        f(&copy);
    }

    /// Adds `a · b` to the `nth` fragment.
    pub(crate) fn mul_add<E: Numeric>(
        &mut self,
        #[comptime] nth: u32,
        a: &Matrix<E>,
        b: &Matrix<E>,
    ) {
        if self.layout.kind == MmaKind::Cmma {
            return cmma::execute(a, b, &self.matrices[nth as usize], &self.matrices[nth as usize]);
        }
        let result = fragment::<A>(MatrixIdent::Accumulator, self.layout);
        self.with_fragment(nth, |old| cmma::execute(a, b, old, &result));
        #[unroll]
        for index in 0..WGMMA_FRAGMENT_LEN {
            self.warpgroup[0].set(nth * WGMMA_FRAGMENT_LEN + index, result.get(index));
        }
    }
}
