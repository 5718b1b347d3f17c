//! Multiplying on a processor, whose plane is one SIMD register and whose shared memory is its cache.
//!
//! A cube is one plane, and its tile is far more than its registers hold. At each step it packs both operands
//! into *panels*, in the accumulator's type and the order in which they will be read. A *microkernel* then
//! takes a few rows and two registers of columns at a time. A tile of few rows packs nothing.

use super::epilogue::Output;
use super::schedule::Work;
use crate::plan::{KernelPlan, Panels, STREAMED_ROWS};
use cubecl_core::prelude::*;
use cubecl_core::view::Coords2d;
use cubecl_tile::{TileKind, read_run};

/// A cube's accumulator, and its packed operands.
#[derive(CubeType)]
pub struct PanelTile<A: Numeric> {
    /// Each column panel, row by row. So are `rights`.
    sums: Shared<[A]>,
    lefts: Shared<[A]>,
    rights: Shared<[A]>,
    /// The rows and columns that are within the result.
    extent: Coords2d,
    /// Whether `sums` has yet to be written, and stands for zeros.
    is_empty: bool,
    #[cube(comptime)]
    plan: KernelPlan,
}

#[cube]
impl<A: Numeric> PanelTile<A> {
    /// The product of one `work`, in tiles of this `extent`. `lhs` and `rhs` give the operands from a term on, and
    /// those have the `size` `(m, n, k)`.
    pub fn product<Lhs: TileKind<A> + CubeType, Rhs: TileKind<A> + CubeType>(
        lhs: impl Fn(u32) -> Lhs,
        rhs: impl Fn(u32) -> Rhs,
        (rows, columns, terms): (u32, u32, u32),
        (m, n): Coords2d,
        work: &Work,
        #[comptime] plan: KernelPlan,
    ) -> Self {
        let [sums, lefts, rights] = comptime!(plan.panels().lens());
        let mut tile = Self {
            sums: Shared::<[A]>::new_slice(sums as usize),
            lefts: Shared::<[A]>::new_slice(lefts as usize),
            rights: Shared::<[A]>::new_slice(rights as usize),
            extent: (m.min(rows - work.origin.0), n.min(columns - work.origin.1)),
            is_empty: true,
            plan,
        };
        for step in 0..work.steps {
            let term = work.start + step * plan.tiling.cube[2];
            match plan.tiling.cube[0] <= STREAMED_ROWS {
                true => tile.stream(&lhs(term), &rhs(term)),
                false => tile.add(&lhs(term), &rhs(term), terms - term),
            }
            tile.is_empty = false;
        }
        tile
    }

    /// Where this unit's sum of a `row` and of the register at `column` is.
    fn sum_index(&self, row: u32, column: u32) -> usize {
        let Panels { rows, width, .. } = comptime!(self.plan.panels());
        (column / width * (rows * width) + row * width + column % width + UNIT_POS) as usize
    }

    fn sum(&self, index: usize) -> A {
        if self.is_empty { A::from_int(0) } else { self.sums[index] }
    }

    /// Rows past the edge repeat the last, and are never stored.
    fn pack_lefts(&mut self, lhs: &impl TileKind<A>, depth: u32) {
        let Panels { lanes, height, pitch, .. } = comptime!(self.plan.panels());
        let (rows, last) = (self.extent.0.div_ceil(height) * height, self.extent.0 - 1);
        for row in 0..rows {
            for run in 0..depth.div_ceil(lanes) {
                let term = run * lanes + UNIT_POS;
                self.lefts[(row * pitch + term) as usize] = lhs.get((row.min(last), term));
            }
        }
    }

    /// Packs so many `panels` from the column `first`.
    fn pack_rights(&mut self, rhs: &impl TileKind<A>, first: u32, panels: u32, depth: u32) {
        let Panels { lanes, width, panel_len, .. } = comptime!(self.plan.panels());
        if comptime!(self.plan.rhs.col_major) {
            // Only quantised weights come several terms at a time, and k is a multiple of those.
            let (_, len) = rhs.vectors();
            for run in 0..panels * (width / lanes) {
                let place = run * lanes / width * panel_len + run * lanes % width + UNIT_POS;
                for nth in 0..depth / len {
                    let (term, column) = (nth * len, first + run * lanes + UNIT_POS);
                    let values = read_run::<A, A>(rhs, (term, column), 0, len);
                    #[unroll]
                    for next in 0..len {
                        self.rights[(place + (term + next) * width) as usize] =
                            values[next as usize];
                    }
                }
            }
            return;
        }
        for term in 0..depth {
            for panel in 0..panels {
                #[unroll]
                for column in (0..width).step_by(lanes as usize) {
                    let value = rhs.get((term, first + panel * width + column + UNIT_POS));
                    let place = panel * panel_len + term * width + column + UNIT_POS;
                    self.rights[place as usize] = value;
                }
            }
        }
    }

    /// The microkernel: adds the product of the rows from `top` and a packed `panel` to the sums at `first`.
    fn multiply(&mut self, top: u32, panel: u32, first: usize, depth: u32) {
        let Panels { lanes, height, width, pitch, panel_len, unrolled, .. } =
            comptime!(self.plan.panels());
        let (across, count) = (width / lanes, (height * width / lanes) as usize);
        let mut sums = Array::<A>::new(count);
        if !self.is_empty {
            #[unroll]
            for nth in 0..count {
                sums[nth] = self.sums[first + nth * lanes as usize];
            }
        }
        let (left, right) = (top * pitch, panel * panel_len + UNIT_POS);
        for block in 0..depth / unrolled {
            #[unroll]
            for next in 0..unrolled {
                let term = block * unrolled + next;
                #[unroll]
                for nth in 0..height * across {
                    let a = self.lefts[(left + term + nth / across * pitch) as usize];
                    let b = self.rights[(right + term * width + nth % across * lanes) as usize];
                    sums[nth as usize] = fma(a, b, sums[nth as usize]);
                }
            }
        }
        #[unroll]
        for nth in 0..count {
            self.sums[first + nth * lanes as usize] = sums[nth];
        }
    }

    /// Adds a step's terms to a few rows. Each term is a stream along the right operand, which the processor
    /// prefetches.
    fn stream(&mut self, lhs: &impl TileKind<A>, rhs: &impl TileKind<A>) {
        let ([rows, _, depth], lanes) = comptime!((self.plan.tiling.cube, self.plan.team));
        let mut lefts = Array::<A>::new((rows * depth) as usize);
        #[unroll]
        for nth in 0..rows * depth {
            lefts[nth as usize] = lhs.get((nth / depth, nth % depth));
        }
        for run in 0..self.extent.1.div_ceil(lanes) {
            let mut rights = Array::<A>::new(depth as usize);
            #[unroll]
            for term in 0..depth {
                rights[term as usize] = rhs.get((term, run * lanes + UNIT_POS));
            }
            #[unroll]
            for row in 0..rows {
                let index = self.sum_index(row, run * lanes);
                let mut sum = self.sum(index);
                #[unroll]
                for term in 0..depth {
                    sum = fma(rights[term as usize], lefts[(row * depth + term) as usize], sum);
                }
                self.sums[index] = sum;
            }
        }
    }

    /// Writes the cube's tile at `origin`.
    pub fn store<F: Numeric, O: Numeric, W: Size>(
        &self,
        out: &mut Output<'_, '_, F, O, W>,
        origin: Coords2d,
    ) {
        let lanes = comptime!(self.plan.team);
        for row in 0..self.extent.0 {
            for run in 0..self.extent.1.div_ceil(lanes) {
                let sum = self.sum(self.sum_index(row, run * lanes));
                out.write((origin.0 + row, origin.1 + run * lanes + UNIT_POS), Vector::new(sum));
            }
        }
    }

    /// Adds one step's product. So many `terms` are left, from its first to the last of all.
    fn add(&mut self, lhs: &impl TileKind<A>, rhs: &impl TileKind<A>, terms: u32) {
        let ([_, _, k], Panels { height, width, group, unrolled, .. }) =
            comptime!((self.plan.tiling.cube, self.plan.panels()));
        let (depth, panels) =
            (terms.min(k).div_ceil(unrolled) * unrolled, self.extent.1.div_ceil(width));
        self.pack_lefts(lhs, depth);
        sync_plane();
        for first in (0..panels).step_by(group as usize) {
            let packed = group.min(panels - first);
            self.pack_rights(rhs, first * width, packed, depth);
            for panel in 0..packed {
                for block in 0..self.extent.0.div_ceil(height) {
                    let sums = self.sum_index(block * height, (first + panel) * width);
                    self.multiply(block * height, panel, sums, depth);
                }
            }
        }
        sync_plane();
    }
}
