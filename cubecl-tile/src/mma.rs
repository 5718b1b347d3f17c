//! Matrix multiply-accumulate: `accumulator += lhs · rhs`, by whatever the layout names.

mod fma;
pub(crate) mod wgmma;

use crate::elements::{fragment, fragments, origin};
use crate::{
    Accumulator, FilledStage, MmaKind, MmaLayout, Stage, StageLayout, TileKind, refuse_if,
    require_type,
};
use cubecl_core::cmma::{Matrix, MatrixIdent};
use cubecl_core::prelude::*;
use cubecl_core::target::capabilities;
use cubecl_core::view::Coords2d;
use fma::Registers;

/// A way to multiply two stages of `E`, one *k-block* at a time, that a
/// [`mainloop`](crate::Pipeline::mainloop) can drive. [`Mma`] is the library's.
#[cube]
pub trait TileMatmul<E: Numeric> {
    /// The blocks into which it cuts a step along k.
    fn k_blocks(&self) -> comptime_type!(u32);

    /// Reads a `block` of two stages. It replaces the one before last, so one block can be read while
    /// another multiplies.
    fn read(&mut self, lhs: &impl Stage<E>, rhs: &impl Stage<E>, #[comptime] block: u32);

    /// Adds the product of a `block` that has been read.
    fn accumulate(&mut self, #[comptime] block: u32);

    /// Whether whole planes go on reading the stages until [`wait`](Self::wait), as `wgmma` does.
    fn is_asynchronous(&self) -> comptime_type!(bool) {
        false
    }

    /// Waits until at most the `unfinished` newest steps still read their stages.
    fn wait(&mut self, #[comptime] _unfinished: u32) {}
}

/// The [`TileMatmul`] that adds to an [`Accumulator`], with registers for two k-blocks of operands.
#[derive(CubeType)]
pub struct Mma<'a, E: Numeric, A: Numeric> {
    accumulator: &'a mut Accumulator<A>,
    /// For `Cmma`, a column of fragments for even blocks, then one for odd blocks.
    lefts: Sequence<Matrix<E>>,
    /// The same, of rows.
    rights: Sequence<Matrix<E>>,
    /// Without tensor cores.
    registers: Registers<A>,
    /// Whether the next `wgmma` keeps what the accumulator holds.
    accumulates: bool,
    #[cube(comptime)]
    layout: MmaLayout,
}

#[cube]
impl<'a, E: Numeric, A: Numeric> Mma<'a, E, A> {
    /// Prepares to add to `accumulator`.
    #[track_caller]
    pub fn new(accumulator: &'a mut Accumulator<A>) -> Self {
        let layout = comptime!(accumulator.layout);
        require_type::<E>("each operand", layout.input, layout);
        let [rows, columns] =
            comptime!(if layout.kind == MmaKind::Cmma { layout.grid() } else { [0; 2] });
        Self {
            accumulator,
            lefts: fragments::<E>(MatrixIdent::A, 2 * rows, layout),
            rights: fragments::<E>(MatrixIdent::B, 2 * columns, layout),
            registers: Registers::new(layout),
            accumulates: true,
            layout,
        }
    }

    /// Prepares to replace the elements of `accumulator`, with a product of at least one step. `wgmma` takes
    /// no instruction to clear them, so a loop over tiles keeps one accumulator for this.
    #[track_caller]
    #[doc(alias = "scale-d")]
    pub fn replacing(accumulator: &'a mut Accumulator<A>) -> Self {
        let is_wgmma = comptime!(accumulator.layout.kind == MmaKind::Wgmma);
        accumulator.clear_unless(is_wgmma);
        let mut mma = Self::new(accumulator);
        mma.accumulates = !is_wgmma;
        mma
    }
}

#[cube]
impl<E: Numeric, A: Numeric> TileMatmul<E> for Mma<'_, E, A> {
    fn k_blocks(&self) -> comptime_type!(u32) {
        comptime!(if self.layout.kind == MmaKind::Wgmma { 1 } else { self.layout.k_blocks() })
    }

    fn read(&mut self, lhs: &impl Stage<E>, rhs: &impl Stage<E>, #[comptime] block: u32) {
        let (layout, [rows, columns]) = comptime!((self.layout, self.layout.grid()));
        require_operands(lhs, rhs, layout);
        match layout.kind {
            MmaKind::Wgmma => {
                if !wgmma::start(self.accumulator, lhs, rhs, self.accumulates)
                    && !wgmma::through_registers(self.accumulator, lhs, rhs, self.accumulates)
                {
                    self.accumulator.clear_unless(self.accumulates);
                    multiply_stages(self.accumulator, lhs, rhs);
                    sync_plane();
                }
                self.accumulates = true;
            }
            MmaKind::Cmma => {
                let ([m, n, k], (top, left)) = (layout.fragment, origin(layout));
                let (lhs, rhs) =
                    (worker_tile(lhs, (top, 0), layout), worker_tile(rhs, (0, left), layout));
                #[unroll]
                for row in 0..rows {
                    lhs.load(
                        &mut self.lefts[(block % 2 * rows + row) as usize],
                        (row * m, block * k),
                    );
                }
                #[unroll]
                for column in 0..columns {
                    let right = &mut self.rights[(block % 2 * columns + column) as usize];
                    rhs.load(right, (block * k, column * n));
                }
            }
            _ => self.registers.read(lhs, rhs, block),
        }
    }

    fn accumulate(&mut self, #[comptime] block: u32) {
        let [rows, columns] = comptime!(self.layout.grid());
        match self.layout.kind {
            MmaKind::Wgmma => {}
            MmaKind::Cmma =>
            {
                #[unroll]
                for nth in 0..rows * columns {
                    let left = &self.lefts[(block % 2 * rows + nth / columns) as usize];
                    let right = &self.rights[(block % 2 * columns + nth % columns) as usize];
                    self.accumulator.mul_add(nth, left, right);
                }
            }
            _ => self.registers.accumulate(&mut self.accumulator.scalars, block),
        }
    }

    fn is_asynchronous(&self) -> comptime_type!(bool) {
        self.layout.kind == MmaKind::Wgmma
    }

    fn wait(&mut self, #[comptime] unfinished: u32) {
        if self.layout.kind == MmaKind::Wgmma {
            self.accumulator.warpgroup[0].wait(unfinished);
        }
    }
}

#[cube]
impl<A: Numeric> Accumulator<A> {
    /// Adds the product of an `m×k` stage and a `k×n` one.
    #[track_caller]
    #[doc(alias = "gemm", alias = "multiply")]
    pub fn mma<E: Numeric>(&mut self, lhs: &impl Stage<E>, rhs: &impl Stage<E>) {
        let layout = comptime!(self.layout);
        require_operands(lhs, rhs, layout);
        if layout.kind == MmaKind::Cmma {
            return multiply_stages(self, lhs, rhs);
        }
        let (mut mma, device) = (Mma::<E, A>::new(self), capabilities());
        if comptime!(!layout.uses_tensor_cores() && device.costs.slow_compiler) {
            return mma.registers.multiply(&mut mma.accumulator.scalars, lhs, rhs);
        }
        #[unroll]
        for block in 0..mma.k_blocks() {
            mma.read(lhs, rhs, block);
            mma.accumulate(block);
        }
        mma.wait(0);
    }

    /// Starts [`mma`](Self::mma), or unless it `accumulates`, starts to replace the elements with the product.
    ///
    /// `wgmma` goes on while the units do other work, so the accumulator and the stages must be left alone
    /// until [`wait_mma`](Self::wait_mma). Anything else is done on return.
    #[track_caller]
    pub fn start_mma<E: Numeric>(
        &mut self,
        lhs: &impl Stage<E>,
        rhs: &impl Stage<E>,
        accumulates: bool,
    ) {
        let layout = comptime!(self.layout);
        require_operands(lhs, rhs, layout);
        if layout.kind != MmaKind::Wgmma || !wgmma::start(self, lhs, rhs, accumulates) {
            self.clear_unless(accumulates);
            self.mma(lhs, rhs);
            self.close_group();
        }
    }

    /// Waits for this accumulator's product, after which the worker has started so many `later` ones.
    pub fn wait_mma(&mut self, #[comptime] later: u32) {
        if self.layout.kind == MmaKind::Wgmma {
            self.warpgroup[0].wait(later);
        }
    }

    pub(crate) fn clear_unless(&mut self, accumulates: bool) {
        if !accumulates {
            self.load(&FilledStage::new(A::from_int(0)));
        }
    }

    /// Makes a product that `wgmma` could not do count in [`wait_mma`](Self::wait_mma).
    pub(crate) fn close_group(&mut self) {
        if self.layout.kind == MmaKind::Wgmma {
            self.warpgroup[0].commit();
        }
    }
}

/// Multiplies by planes' tensor cores, with few fragments of the operands in registers at once.
#[cube]
fn multiply_stages<E: Numeric, A: Numeric>(
    accumulator: &mut Accumulator<A>,
    lhs: &impl Stage<E>,
    rhs: &impl Stage<E>,
) {
    let (layout, [rows, _]) = comptime!((accumulator.layout, accumulator.layout.grid()));
    let ([m, _, k], tile) = (layout.fragment, worker_tile(lhs, (origin(layout).0, 0), layout));
    #[unroll]
    for block in 0..layout.k_blocks() {
        let mut lefts = fragments::<E>(MatrixIdent::A, rows, layout);
        #[unroll]
        for row in 0..rows {
            tile.load(&mut lefts[row as usize], (row * m, block * k));
        }
        multiply_fragments(accumulator, &lefts, 0, rhs, block);
    }
}

/// Adds the product of the column of `lefts` from `first`, and a `block` of `rhs`.
#[cube]
pub(crate) fn multiply_fragments<E: Numeric, A: Numeric>(
    accumulator: &mut Accumulator<A>,
    lefts: &Sequence<Matrix<E>>,
    #[comptime] first: u32,
    rhs: &impl Stage<E>,
    #[comptime] block: u32,
) {
    let (layout, [rows, columns]) = comptime!((accumulator.layout, accumulator.layout.grid()));
    let ([_, n, k], tile) = (layout.fragment, worker_tile(rhs, (0, origin(layout).1), layout));
    #[unroll]
    for column in 0..columns {
        let mut right = fragment::<E>(MatrixIdent::B, layout);
        tile.load(&mut right, (block * k, column * n));
        #[unroll]
        for row in 0..rows {
            accumulator.mul_add(row * columns + column, &lefts[(first + row) as usize], &right);
        }
    }
}

/// A plane's part of an operand.
#[cube]
pub(crate) fn worker_tile<E: Numeric, S: Stage<E>>(
    stage: &S,
    origin: Coords2d,
    #[comptime] layout: MmaLayout,
) -> S::Tile {
    if layout.has_aligned_workers() { stage.aligned_tile(origin) } else { stage.tile(origin) }
}

#[cube]
#[track_caller]
fn require_operands<E: Numeric>(
    lhs: &impl Stage<E>,
    rhs: &impl Stage<E>,
    #[comptime] layout: MmaLayout,
) {
    let [m, n, k] = layout.shape;
    require_shape(lhs, comptime!([m, k]), MatrixIdent::A);
    require_shape(rhs, comptime!([k, n]), MatrixIdent::B);
}

/// Fails the launch if a whole stage is not this `operand`'s `shape`, or a tile of one is too small for it.
#[cube]
#[track_caller]
pub(crate) fn require_shape<E: Numeric>(
    stage: &impl Stage<E>,
    #[comptime] shape: [u32; 2],
    #[comptime] operand: MatrixIdent,
) {
    let whole = stage.layout();
    refuse_if(comptime!(whole.and_then(|layout| layout.misfit(shape, operand, true))));
    if let Some(shared) = stage.as_shared() {
        refuse_if(comptime!(shared.layout.misfit(shape, operand, false)));
    }
}

impl StageLayout {
    fn misfit(&self, shape: [u32; 2], operand: MatrixIdent, is_whole: bool) -> Option<String> {
        let name = |operand| match operand {
            MatrixIdent::A => "a left operand",
            MatrixIdent::B => "a right operand",
            _ => "an accumulator",
        };
        let (what, [m, n], [rows, columns]) = (name(operand), shape, self.shape());
        if rows < m || columns < n || is_whole && [rows, columns] != shape {
            return Some(format!("{what} is {m}x{n}, and its stage is {rows}x{columns}"));
        }
        let other = self.operand.filter(|&own| is_whole && own != operand)?;
        Some(format!("{what} has the stages of {}, whose tiles go another way", name(other)))
    }
}
