//! Multiplying without tensor cores, by a plane or by each unit alone.
//!
//! A worker's units have the same rows and each its own columns. So they all need the same block of the
//! left operand: each reads a share of it, and shuffles hand every element round. A unit that works alone
//! is a worker of one, whose share is the whole.

use crate::elements::{origin, worker_and_lane};
use crate::stage::read_run;
use crate::{MmaLayout, Stage, TileKind};
use cubecl_core::prelude::*;

/// A unit's operands for an even k-block, then for an odd one.
#[derive(CubeType)]
pub(super) struct Registers<A: Numeric> {
    /// Its share of the left operand, which is every `team`th vector.
    lefts: Array<A>,
    /// Its columns of the right operand, row by row.
    rights: Array<A>,
    #[cube(comptime)]
    layout: MmaLayout,
}

impl MmaLayout {
    /// Vectors in a k-block of a worker's left operand.
    fn lhs_len(&self) -> u32 {
        self.fragment[0] * self.fragment[2] / self.lhs_vectors.1
    }

    /// Elements in a unit's share of those.
    fn lhs_share(&self) -> u32 {
        self.lhs_len().div_ceil(self.team) * self.lhs_vectors.1
    }

    /// Which unit holds an element of that block, and where in its share. Vectors are numbered down the
    /// rows first.
    fn lhs_holder(&self, row: u32, term: u32) -> (u32, u32) {
        let (rows, (axis, width)) = (self.fragment[0], self.lhs_vectors);
        let (vector, lane) = match axis {
            0 => ((term * rows + row) / width, row % width),
            _ => (term / width * rows + row, term % width),
        };
        (vector % self.team, vector / self.team * width + lane)
    }
}

/// The `value` of the unit at `lane` in this worker, which a wider plane holds beside others.
#[cube]
fn from_lane<A: Numeric>(value: A, #[comptime] lane: u32, #[comptime] team: u32) -> A {
    if team == 1 {
        value
    } else if PLANE_DIM == team {
        plane_broadcast(value, lane)
    } else {
        plane_shuffle(value, UNIT_POS_PLANE / team * team + lane)
    }
}

#[cube]
impl<A: Numeric> Registers<A> {
    pub(super) fn new(#[comptime] layout: MmaLayout) -> Self {
        let [lefts, rights] = comptime!(match layout.uses_tensor_cores() {
            true => [0; 2],
            false => [layout.lhs_share(), layout.fragment[1] * layout.fragment[2]]
                .map(|len| 2 * len as usize),
        });
        Self { lefts: Array::new(lefts), rights: Array::new(rights), layout }
    }

    pub(super) fn read<E: Numeric>(
        &mut self,
        lhs: &impl Stage<E>,
        rhs: &impl Stage<E>,
        #[comptime] block: u32,
    ) {
        let (layout, (top, left)) = (comptime!(self.layout), origin(self.layout));
        self.read_lefts(&lhs.tile((top, 0)), block);
        self.read_rights(&rhs.tile((block * layout.fragment[2], left)), block);
    }

    /// Adds the product of two stages in a loop over k-blocks, which is quicker to compile than its unrolling.
    pub(super) fn multiply<E: Numeric>(
        &mut self,
        accumulator: &mut [A],
        lhs: &impl Stage<E>,
        rhs: &impl Stage<E>,
    ) {
        let (layout, (top, left)) = (comptime!(self.layout), origin(self.layout));
        for block in 0..comptime!(layout.k_blocks()) {
            let first = block * layout.fragment[2];
            self.read_lefts(&lhs.tile((top, first)), 0);
            self.read_rights(&rhs.tile((first, left)), 0);
            self.accumulate(accumulator, 0);
        }
    }

    fn read_lefts<E: Numeric>(&mut self, tile: &impl TileKind<E>, #[comptime] block: u32) {
        let layout = comptime!(self.layout);
        let ([rows, _, depth], (axis, width), share) =
            (layout.fragment, layout.lhs_vectors, layout.lhs_share());
        #[unroll]
        for nth in 0..share / width {
            let vector = (nth * layout.team + worker_and_lane(layout.team).1) % layout.lhs_len();
            let (row, term) = match axis {
                0 => (vector * width % rows, vector * width / rows),
                _ => (vector % rows, vector / rows * width),
            };
            let run = read_run::<E, A>(tile, (row, block * depth + term), axis, width);
            #[unroll]
            for lane in 0..width {
                self.lefts[(block % 2 * share + nth * width + lane) as usize] = run[lane as usize];
            }
        }
    }

    fn read_rights<E: Numeric>(&mut self, tile: &impl TileKind<E>, #[comptime] block: u32) {
        let (layout, vectors) = (comptime!(self.layout), tile.vectors());
        let ([_, columns, depth], axis) = comptime!((layout.fragment, vectors.0));
        let (down, across) = comptime!(if axis == 0 { (depth, 1) } else { (1, layout.run) });
        #[unroll]
        for row in (0..depth).step_by(down as usize) {
            #[unroll]
            for column in (0..columns).step_by(across as usize) {
                let run = read_run::<E, A>(
                    tile,
                    comptime!(layout.offset(row, column)),
                    axis,
                    down * across,
                );
                #[unroll]
                for lane in 0..down * across {
                    let nth =
                        (block % 2 * depth + row + lane % down) * columns + column + lane % across;
                    self.rights[nth as usize] = run[lane as usize];
                }
            }
        }
    }

    pub(super) fn accumulate(&self, accumulator: &mut [A], #[comptime] block: u32) {
        let layout = comptime!(self.layout);
        let ([rows, columns, depth], share) = (layout.fragment, layout.lhs_share());
        #[unroll]
        for row in 0..rows {
            #[unroll]
            for term in 0..depth {
                let (lane, index) = comptime!(layout.lhs_holder(row, term));
                let left =
                    from_lane(self.lefts[(block % 2 * share + index) as usize], lane, layout.team);
                #[unroll]
                for column in 0..columns {
                    let right =
                        self.rights[((block % 2 * depth + term) * columns + column) as usize];
                    let sum = &mut accumulator[(row * columns + column) as usize];
                    *sum = fma(left, right, *sum);
                }
            }
        }
    }
}
