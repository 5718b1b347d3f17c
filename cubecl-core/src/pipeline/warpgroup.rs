//! Warpgroups: 128 consecutive units that multiply from shared memory. All of this needs
//! `warpgroups`, and every unit of the group makes each call together, with equal arguments.

use super::{Spot, emit, emit_op};
use crate::cmma::Matrix;
use crate::intrinsic;
use crate::prelude::*;
use crate::primitive::elem_among;
use crate::slice::RawSlice;
use crate::trace::{Expand, Scope, Traced, Walk};
use cubecl_ir::{
    BinaryOp, Elem, MatrixId, MatrixIdent, Op, PipelineOp, PlaneOp, Space, Step, Value,
};
use std::marker::PhantomData;

/// Units in a warpgroup.
pub const WARPGROUP_UNITS: u32 = cubecl_ir::WARPGROUP_UNITS;

/// Rows in a warpgroup's accumulator.
pub const WARPGROUP_ROWS: u32 = cubecl_ir::WARPGROUP_ROWS;

/// Bytes along k in one product.
const DEPTH_BYTES: usize = 32;

/// The warpgroup's position in its cube, in a form that the device knows to be the same across it.
#[cube]
pub fn warpgroup_pos() -> u32 {
    // Shuffled once, as the kernel starts. Inside a loop, ptxas leaves it out of the uniform registers.
    intrinsic!(|scope| {
        let group = *scope.warpgroup.get_or_init(|| {
            scope.at_entry(|b| {
                let (unit, units) = (crate::topology::unit_in_cube(b), b.constant(WARPGROUP_UNITS));
                let (value, lane) = (b.binary(BinaryOp::Div, unit, units), b.constant(0_u32));
                b.value(Op::Plane(PlaneOp::Shuffle { value, lane }), Elem::U32)
            })
        });
        Expand::<u32>::new([group])
    })
}

fn require_whole_groups(scope: &Scope) {
    let units = scope.build(|b| b.kernel.units());
    if !units.is_multiple_of(WARPGROUP_UNITS) {
        scope.error(format_args!(
            "a cube of {units} units is not whole warpgroups of {WARPGROUP_UNITS}"
        ));
    }
}

/// [`sync_cube`], for one warpgroup.
#[cube]
pub fn sync_warpgroup() {
    intrinsic!(|scope| {
        require_whole_groups(scope);
        emit(Step::SyncWarpgroup, &[], &[], scope)
    })
}

fn trade_registers(step: fn(u32) -> Step, count: u32, scope: &Scope) {
    require_whole_groups(scope);
    if !(24..=256).contains(&count) || !count.is_multiple_of(8) {
        scope.error(format_args!("a unit has 24 to 256 registers, in steps of 8, not {count}"));
    }
    emit(step(count), &[], &[], scope);
}

/// Leaves each of the warpgroup's units `count` registers, so that another group can have more.
#[cube]
#[doc(alias = "setmaxnreg")]
pub fn release_registers(#[comptime] count: u32) {
    intrinsic!(|scope| trade_registers(Step::ReleaseRegisters, count, scope))
}

/// Waits until each of the warpgroup's units can have `count` registers.
#[cube]
pub fn acquire_registers(#[comptime] count: u32) {
    intrinsic!(|scope| trade_registers(Step::AcquireRegisters, count, scope))
}

/// Which way the swizzled lines of a product's operand run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Lines {
    /// K-major: a line for each row of the left operand, or each column of the right.
    #[doc(alias = "K-major")]
    AlongK,
    /// MN-major: a line for each k, which only 16-bit types allow. Rows or columns past a line's length go on
    /// in another slab of lines, this many elements further.
    #[doc(alias = "MN-major")]
    AcrossK(u32),
}

/// The `64×n` accumulator of `wgmma`, of which each unit holds `n / 2`.
///
/// Products start with [`begin`](Self::begin), and are grouped by [`commit`](Self::commit). Until
/// [`wait`](Self::wait) says that they are done, the accumulator and the operands must be left alone.
#[doc(alias = "wgmma", alias = "accumulator")]
pub struct WarpgroupMatrix<C>(PhantomData<C>);

/// The expanded form of a [`WarpgroupMatrix`].
pub struct WarpgroupMatrixExpand<C> {
    id: MatrixId,
    columns: u32,
    element: PhantomData<C>,
}

crate::expands_to!([C: Numeric] WarpgroupMatrix<C> => WarpgroupMatrixExpand<C>);

impl<C> Traced for WarpgroupMatrixExpand<C> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        walk.scope.build(|b| b.kernel[self.id].name = b.kernel[self.id].name.or(walk.name()));
        Self { id: walk.fixed("matrices", &self.id, &other.id), ..*self }
    }
}

impl<C> WarpgroupMatrixExpand<C> {
    fn op(&self, step: Step, spots: &[Spot], operands: &[Value]) -> PipelineOp {
        let places = spots.iter().map(|spot| (spot.memory, spot.position)).collect();
        PipelineOp {
            step,
            places,
            operands: operands.into(),
            accumulator: Some(self.id),
            lhs: None,
        }
    }

    fn emit(&self, step: Step, scope: &Scope) {
        emit_op(self.op(step, &[], &[]), &[], scope);
    }

    fn check(&self, index: Expand<u32>, scope: &Scope) -> Option<u32> {
        let index =
            scope.known(index.value(scope), "an index into a `WarpgroupMatrix`")?.bits() as u32;
        if index >= self.columns / 2 {
            scope.error(format_args!(
                "a unit holds {} elements, and has no element {index}",
                self.columns / 2
            ));
        }
        (index < self.columns / 2).then_some(index)
    }
}

/// The type `I`, if its products add up in `C`.
fn input_of<I: Numeric, C: Numeric>(scope: &Scope) -> Option<Elem> {
    use Elem::*;
    let (input, sum) = (elem_among::<I>(&scope.chosen), scope.elem::<C>());
    let is_known = matches!((input, sum), (E4M3 | E5M2 | F16 | BF16 | TF32, F32) | (I8 | U8, I32));
    if !is_known {
        scope.error(format_args!("a warpgroup cannot multiply {input} into {sum}"));
    }
    is_known.then_some(input)
}

/// An operand of `across` rows or columns: its place, and its slabs' distance in bytes.
fn operand(
    slice: RawSlice,
    lines: Lines,
    across: u32,
    input: Elem,
    scope: &Scope,
) -> Option<(Spot, Option<u32>)> {
    let (memory, size) = (scope.build(|b| b.kernel[slice.memory].clone()), input.size());
    let (line, depth, across) =
        (memory.swizzle as usize / size, DEPTH_BYTES / size, across as usize);
    let problem = match lines {
        _ if memory.elem != input.storage() || line == 0 => Some("a swizzled slice of its type"),
        Lines::AcrossK(slab)
            if size != 2 || !(slab as usize).is_multiple_of(8 * line) || slab >= 1 << 17 =>
        {
            Some("16-bit to lie across k, in slabs of whole eights of lines")
        }
        _ => None,
    };
    if let Some(problem) = problem {
        scope.error(format_args!("a warpgroup's operand must be {problem}"));
        return None;
    }
    // It starts in the first of eight lines: anywhere on a step along k, or else at the start.
    let (len, free, slab) = match lines {
        Lines::AlongK => ((across - 1) * line + depth, line - depth, None),
        Lines::AcrossK(slab) => {
            let last = across.div_ceil(line) - 1;
            (
                last * slab as usize + (depth - 1) * line + across.min(line),
                0,
                Some(slab * size as u32),
            )
        }
    };
    let mut spot = Spot::tile(slice, len, (8 * line - 1) & !free, "a warpgroup's operand", scope)?;
    // A bad operand is clamped and not skipped, since ptxas serialises a conditional `wgmma`.
    if matches!(memory.space, Space::Shared(scalars) if len <= scalars as usize) {
        spot.clamp_to_start(scope);
        spot.valid = scope.build(|b| b.constant(true));
    }
    Some((spot, slab))
}

#[cube]
impl<C: Numeric> WarpgroupMatrix<C> {
    /// Elements of `f32` or `i32`, each `value`. `columns` is a multiple of 16, up to 256.
    pub fn new(#[comptime] columns: u32, value: C) -> Self {
        intrinsic!(|scope| {
            require_whole_groups(scope);
            let elem = scope.elem::<C>();
            if !matches!(elem, Elem::F32 | Elem::I32)
                || !(1..=256).contains(&columns)
                || columns % 16 != 0
            {
                scope.error(format_args!(
                    "a warpgroup has 16 to 256 columns, in steps of 16, of f32 or i32: not {columns} of {elem}"
                ));
                return None;
            }
            let shape = [WARPGROUP_ROWS, columns, 0];
            let id = scope.build(|b| b.kernel.new_matrix(MatrixIdent::Accumulator, elem, shape));
            let (matrix, value) = (
                WarpgroupMatrixExpand::<C> { id, columns, element: PhantomData },
                value.value(scope),
            );
            (0..columns / 2).for_each(|index| {
                emit_op(matrix.op(Step::SetAccumulator(index), &[], &[value]), &[], scope)
            });
            matrix
        })
    }

    /// The row and column of this unit's element at `index`. Elements `2i` and `2i + 1` are neighbours.
    pub fn position(&self, index: u32) -> (u32, u32) {
        let unit = UNIT_POS % WARPGROUP_UNITS;
        let (row, column) = (unit / 32 * 16 + unit % 32 / 4, unit % 4 * 2);
        (row + index / 2 % 2 * 8, column + (index / 4 * 8 + index % 2))
    }

    /// One of this unit's elements, whose `index` is known while compiling.
    pub fn get(&self, index: u32) -> C {
        intrinsic!(|scope| {
            let op = Op::Pipeline(Box::new(self.op(
                Step::GetAccumulator(self.check(index, scope)?),
                &[],
                &[],
            )));
            Expand::<C>::new([scope.build(|b| b.value(op, scope.elem::<C>()))])
        })
    }

    /// Replaces one of this unit's elements.
    pub fn set(&mut self, index: u32, value: C) {
        intrinsic!(|scope| {
            emit_op(
                self.op(
                    Step::SetAccumulator(self.check(index, scope)?),
                    &[],
                    &[value.value(scope)],
                ),
                &[],
                scope,
            )
        })
    }

    /// Hands the accumulator to the products that follow: `wgmma.fence`.
    pub fn begin(&mut self) {
        intrinsic!(|scope| self.emit(Step::WgmmaFence, scope))
    }

    /// Starts to add the product of two operands in swizzled shared memory, 32 bytes deep along k.
    /// They are `e4m3`, `e5m2`, `f16`, `bf16` or `tf32` for an accumulator of `f32`, and `i8` or `u8` for `i32`.
    ///
    /// An operand starts at a multiple of eight lines, plus, if they run along k, any multiple of 32
    /// bytes within a line. A `tf32` is truncated, not rounded, and sums of 8-bit floats keep 14 bits.
    #[track_caller]
    pub fn multiply<I: Numeric>(
        &mut self,
        lhs: &[I],
        #[comptime] lhs_lines: Lines,
        rhs: &[I],
        #[comptime] rhs_lines: Lines,
    ) {
        self.multiply_shared(lhs, lhs_lines, rhs, rhs_lines, true);
    }

    /// [`multiply`](Self::multiply). Unless it `accumulates`, the product replaces the accumulator, which
    /// costs nothing.
    #[doc(alias = "scale-d")]
    #[track_caller]
    pub fn multiply_shared<I: Numeric>(
        &mut self,
        lhs: &[I],
        #[comptime] lhs_lines: Lines,
        rhs: &[I],
        #[comptime] rhs_lines: Lines,
        accumulates: bool,
    ) {
        intrinsic!(|scope| {
            let input = input_of::<I, C>(scope)?;
            let (lhs, lhs_slab) = operand(lhs.raw(), lhs_lines, WARPGROUP_ROWS, input, scope)?;
            let (rhs, rhs_slab) = operand(rhs.raw(), rhs_lines, self.columns, input, scope)?;
            let step = Step::Wgmma { input, slabs: [lhs_slab, rhs_slab] };
            emit_op(self.op(step, &[lhs, rhs], &[accumulates.value(scope)]), &[lhs, rhs], scope)
        })
    }

    /// [`multiply_shared`](Self::multiply_shared), of a left operand in registers. Each plane gives its own
    /// 16 rows, which it wrote before [`begin`](Self::begin).
    pub fn multiply_fragment<I: Numeric>(
        &mut self,
        lhs: &Matrix<I>,
        rhs: &[I],
        #[comptime] rhs_lines: Lines,
        accumulates: bool,
    ) {
        intrinsic!(|scope| {
            let input = input_of::<I, C>(scope)?;
            let (left, depth) =
                (scope.build(|b| b.kernel[lhs.id].clone()), DEPTH_BYTES / input.size());
            if left.ident != MatrixIdent::A || left.rows_and_columns() != (16, depth as u32) {
                scope.error(format_args!(
                    "a warpgroup's left operand in registers is a matrix `A` of 16x{depth}"
                ));
                return None;
            }
            let (rhs, slab) = operand(rhs.raw(), rhs_lines, self.columns, input, scope)?;
            let step = Step::Wgmma { input, slabs: [None, slab] };
            let op = self.op(step, &[rhs], &[accumulates.value(scope)]);
            emit_op(PipelineOp { lhs: Some(lhs.id), ..op }, &[rhs], scope)
        })
    }

    /// Closes the group of products.
    pub fn commit(&mut self) {
        intrinsic!(|scope| self.emit(Step::WgmmaCommit, scope))
    }

    /// Waits until at most `unfinished` of the newest groups are not done.
    pub fn wait(&mut self, #[comptime] unfinished: u32) {
        intrinsic!(|scope| self.emit(Step::WgmmaWait(unfinished), scope))
    }
}
