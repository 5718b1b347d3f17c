//! Matrix products on tensor cores.
//!
//! The units of a plane hold a [`Matrix`] between them, so all of a full plane must make each call
//! together, with equal arguments. The device's shapes and types are in
//! [`Capabilities::matrices`](crate::Capabilities::matrices); a launch with others is refused.
//!
//! A matrix loads from and stores to a slice of a buffer or of shared memory, whose items may be
//! vectors. The stride counts scalars. The slice's start and the stride must be multiples of 16
//! bytes, or of one row or column of the matrix if that is shorter.
//!
//! ```
//! # use cubecl_core as cubecl;
//! use cubecl::cmma::{Matrix, MatrixIdent, MatrixLayout::RowMajor};
//! use cubecl::prelude::*;
//!
//! #[cube(launch)]
//! fn square(x: &[f16], out: &mut [f32]) {
//!     let a = Matrix::<f16>::from_slice(MatrixIdent::A, 16, 16, 16, RowMajor, x, 16);
//!     let b = Matrix::<f16>::from_slice(MatrixIdent::B, 16, 16, 16, RowMajor, x, 16);
//!     let total = Matrix::<f32>::from_value(MatrixIdent::Accumulator, 16, 16, 16, RowMajor, 0.0);
//!     cmma::execute(&a, &b, &total, &total);
//!     cmma::store(out, &total, 16, RowMajor);
//! }
//!
//! # fn main() -> Result<(), cubecl::Error> {
//! # let client = cubecl_cpu::open(0)?;
//! let (x, mut out) = (client.upload(&[f16::ONE; 256])?, client.zeros(256)?);
//! let one_plane = CubeDim::new_1d(32);
//! square::launch(&client, CubeCount::new_single(), one_plane, &x, &mut out)?;
//! assert_eq!(client.read(&out)?, [16.0; 256]);
//! # Ok(())
//! # }
//! ```

mod elements;
mod reduce;

pub(crate) use elements::Probes;
pub use reduce::*;

use crate::intrinsic;
use crate::prelude::*;
use crate::primitive::elem_among;
use crate::slice::{RawSlice, check};
use crate::target::{capabilities, elem_of};
use crate::trace::{Action, Scope, Traced, Walk};
use cubecl_ir::{BinaryOp, CompareOp, MatrixAccess, MatrixId, MatrixOp, Op, Space, Value};
pub use cubecl_ir::{MatrixIdent, MatrixLayout};
use std::marker::PhantomData;

/// One operand of the product `m×k · k×n + m×n`.
///
/// Each unit holds some of its elements, which it can [`get`](Self::get) and [`set`](Self::set).
#[derive(Clone)]
pub struct Matrix<C>(PhantomData<C>);

/// The expanded form of a [`Matrix`].
#[doc(hidden)]
pub struct MatrixExpand<C> {
    pub(crate) id: MatrixId,
    layout: MatrixLayout,
    element: PhantomData<C>,
}

crate::expands_to!([C: Numeric] Matrix<C> => MatrixExpand<C>);

impl<C> Traced for MatrixExpand<C> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        walk.scope.build(|b| b.kernel[self.id].name = b.kernel[self.id].name.or(walk.name()));
        let (from, scope) = (self.id, walk.scope);
        let kind = |id: MatrixId| scope.build(|b| (b.kernel[id].ident, b.kernel[id].shape));
        match walk.owned_action() {
            Some(Action::Read) => {
                let elem = scope.build(|b| b.kernel[from].elem);
                let (ident, shape) = kind(from);
                let to = scope.build(|b| b.kernel.new_matrix(ident, elem, shape));
                push(MatrixOp::Copy { from, to }, scope);
                Self { id: to, ..*self }
            }
            Some(Action::Assign) => {
                let kinds = [self, other].map(|matrix| (kind(matrix.id), matrix.layout));
                walk.fixed("roles, shapes or layouts of matrix", &kinds[0], &kinds[1]);
                push(MatrixOp::Copy { from: other.id, to: self.id }, scope);
                Self { ..*self }
            }
            _ => Self { id: walk.fixed("matrices", &self.id, &other.id), ..*self },
        }
    }
}

impl<C: Numeric> MatrixExpand<C> {
    fn declare(ident: MatrixIdent, shape: [usize; 3], layout: MatrixLayout, scope: &Scope) -> Self {
        let shape = shape.map(|len| len.try_into().unwrap_or(u32::MAX));
        let elem = elem_among::<C>(&scope.chosen);
        let id = scope.build(|b| b.kernel.new_matrix(ident, elem, shape));
        Self { id, layout, element: PhantomData }
    }
}

#[cube]
impl<C: Numeric> Matrix<C> {
    /// A matrix with `value` everywhere. `layout` is the one that [`load`] will use.
    pub fn from_value(
        #[comptime] ident: MatrixIdent,
        #[comptime] m: usize,
        #[comptime] n: usize,
        #[comptime] k: usize,
        #[comptime] layout: MatrixLayout,
        value: C,
    ) -> Self {
        intrinsic!(|scope| {
            let matrix = MatrixExpand::<C>::declare(ident, [m, n, k], layout, scope);
            push(MatrixOp::Fill(matrix.id, value.value(scope)), scope);
            matrix
        })
    }

    /// A matrix loaded from `slice`.
    pub fn from_slice<V: CubePrimitive>(
        #[comptime] ident: MatrixIdent,
        #[comptime] m: usize,
        #[comptime] n: usize,
        #[comptime] k: usize,
        #[comptime] layout: MatrixLayout,
        slice: &[V],
        stride: u32,
    ) -> Self {
        intrinsic!(|scope| {
            let matrix = MatrixExpand::<C>::declare(ident, [m, n, k], layout, scope);
            transfer(MatrixOp::Load, matrix.id, slice.raw(), stride.value(scope), layout, scope);
            matrix
        })
    }
}

/// Sets every element to `value`.
#[cube]
pub fn fill<C: Numeric>(matrix: &Matrix<C>, value: C) {
    intrinsic!(|scope| push(MatrixOp::Fill(matrix.id, value.value(scope)), scope))
}

/// Reads `matrix` from `slice`, in the layout that it was made with.
#[cube]
pub fn load<C: Numeric, V: CubePrimitive>(matrix: &Matrix<C>, slice: &[V], stride: u32) {
    intrinsic!(|scope| {
        transfer(MatrixOp::Load, matrix.id, slice.raw(), stride.value(scope), matrix.layout, scope)
    })
}

/// Reads `matrix` from `slice`, in `layout`.
#[cube]
pub fn load_with_layout<C: Numeric, V: CubePrimitive>(
    matrix: &Matrix<C>,
    slice: &[V],
    stride: u32,
    #[comptime] layout: MatrixLayout,
) {
    intrinsic!(|scope| {
        transfer(MatrixOp::Load, matrix.id, slice.raw(), stride.value(scope), layout, scope)
    })
}

/// Writes an accumulator to `slice`, in `layout`.
#[cube]
pub fn store<C: Numeric, V: CubePrimitive>(
    slice: &mut [V],
    matrix: &Matrix<C>,
    stride: u32,
    #[comptime] layout: MatrixLayout,
) {
    intrinsic!(|scope| {
        expect(matrix.id, MatrixIdent::Accumulator, "a matrix that is stored", scope)?;
        transfer(MatrixOp::Store, matrix.id, slice.raw(), stride.value(scope), layout, scope)
    })
}

/// An accumulator of floats, with each converted to another float type.
#[cube]
pub fn cast<C: Numeric, O: Numeric>(matrix: &Matrix<C>) -> Matrix<O> {
    intrinsic!(|scope| {
        let (from, to) = (scope.elem::<C>(), scope.elem::<O>());
        if !from.is_float() || !to.is_float() {
            scope.error(format_args!("`cmma::cast` converts floats, and not {from} to {to}"));
            return None;
        }
        let shape =
            expect(matrix.id, MatrixIdent::Accumulator, "a matrix that is cast", scope)?.shape;
        let shape = shape.map(|len| len as usize);
        let to = MatrixExpand::<O>::declare(MatrixIdent::Accumulator, shape, matrix.layout, scope);
        push(MatrixOp::Cast { from: matrix.id, to: to.id }, scope);
        to
    })
}

/// An accumulator of floats as the operand `A` or `B` of a product of the same `[m, n, k]`, with each
/// converted to `O`. `A` needs `n == k`, and `B` needs `m == k`.
///
/// The device must have [`matrix_conversions`](crate::Capabilities::matrix_conversions).
#[cube]
#[track_caller]
pub fn to_operand<C: Numeric, O: Numeric>(
    matrix: &Matrix<C>,
    #[comptime] ident: MatrixIdent,
) -> Matrix<O> {
    let (device, elem) = (capabilities(), elem_of::<O>());
    if comptime!(device.has_type(elem.storage())) {
        return convert::<C, O>(matrix, ident);
    }
    // A driver may truncate to a type that only matrices have, so it is given nothing to round.
    let mut rounded = matrix.clone();
    for index in 0..rounded.len() {
        rounded.set(index, C::cast_from(O::cast_from(matrix.get(index))));
    }
    convert::<C, O>(&rounded, ident)
}

#[cube]
#[track_caller]
fn convert<C: Numeric, O: Numeric>(
    matrix: &Matrix<C>,
    #[comptime] ident: MatrixIdent,
) -> Matrix<O> {
    intrinsic!(|scope| {
        let (from, to) = (scope.elem::<C>(), scope.elem::<O>());
        let shape @ [m, n, k] =
            expect(matrix.id, MatrixIdent::Accumulator, "a matrix that is converted", scope)?.shape;
        if !from.is_float() || !to.is_float() {
            scope.error(format_args!("`cmma::to_operand` converts floats, and not {from} to {to}"));
            return None;
        } else if !(ident == MatrixIdent::A && n == k || ident == MatrixIdent::B && m == k) {
            scope.error(format_args!(
                "a {m}x{n} accumulator cannot be the operand `{ident:?}` of a {m}x{n}x{k} product"
            ));
            return None;
        }
        let shape = shape.map(|len| len as usize);
        let to = MatrixExpand::<O>::declare(ident, shape, matrix.layout, scope);
        push(MatrixOp::Cast { from: matrix.id, to: to.id }, scope);
        to
    })
}

/// `d = a · b + c`, where `c` and `d` may be one matrix.
#[cube]
pub fn execute<I: Numeric, C: Numeric>(a: &Matrix<I>, b: &Matrix<I>, c: &Matrix<C>, d: &Matrix<C>) {
    intrinsic!(|scope| {
        let shapes = [
            expect(a.id, MatrixIdent::A, "a product's first matrix", scope)?.shape,
            expect(b.id, MatrixIdent::B, "a product's second matrix", scope)?.shape,
            expect(c.id, MatrixIdent::Accumulator, "a product's third matrix", scope)?.shape,
            expect(d.id, MatrixIdent::Accumulator, "a product's result", scope)?.shape,
        ];
        if shapes != [shapes[0]; 4] {
            scope.error(format_args!("a product's matrices differ in [m, n, k]: {shapes:?}"));
        }
        push(MatrixOp::MulAdd { a: a.id, b: b.id, c: c.id, d: d.id }, scope)
    })
}

fn push(op: MatrixOp, scope: &Scope) {
    scope.build(|b| b.push(Op::Matrix(op)));
}

/// The declaration of a matrix, which `what` must have the role `ident`.
fn expect(
    id: MatrixId,
    ident: MatrixIdent,
    what: &str,
    scope: &Scope,
) -> Option<cubecl_ir::Matrix> {
    let matrix = scope.build(|b| b.kernel[id].clone());
    if matrix.ident != ident {
        scope.error(format_args!("{what} must be `{ident:?}`, and is `{:?}`", matrix.ident));
    }
    (matrix.ident == ident).then_some(matrix)
}

/// A load or a store, which is skipped with a fault if it does not fit its slice.
fn transfer(
    op: fn(MatrixId, MatrixAccess) -> MatrixOp,
    id: MatrixId,
    slice: RawSlice,
    stride: Value,
    layout: MatrixLayout,
    scope: &Scope,
) {
    let (matrix, memory) = scope.build(|b| (b.kernel[id].clone(), b.kernel[slice.memory].clone()));
    if layout == MatrixLayout::Undefined {
        return scope.error("a matrix is loaded or stored with `MatrixLayout::Undefined`");
    } else if matches!(memory.space, Space::Local(_)) {
        return scope.error("a matrix is loaded from or stored to a unit's own array");
    } else if memory.elem != matrix.elem.storage() {
        return scope
            .error(format_args!("a matrix of {} meets a slice of {}", matrix.elem, memory.elem));
    }
    let (col_major, (rows, columns)) =
        (layout == MatrixLayout::ColMajor, matrix.rows_and_columns());
    let (lines, line) = if col_major { (columns, rows) } else { (rows, columns) };
    let (offset, len) = slice.regroup(1, scope).bounds(scope);
    let [fits, aligned] = scope.build(|b| {
        let (wide_stride, elem) = (b.cast(stride, scope.index), scope.index);
        let alignment = line.clamp(1, 16 / memory.elem.size() as u32);
        let [line, gaps, alignment] = [line, lines.max(2) - 1, alignment].map(|n| b.int(elem, n));
        // `gaps * stride + line <= len`, arranged so that nothing wraps.
        let spare = b.binary(BinaryOp::Sub, len, line);
        let widest = b.binary(BinaryOp::Div, spare, gaps);
        let (has_line, has_gaps) =
            (b.compare(CompareOp::Le, line, len), b.compare(CompareOp::Le, wide_stride, widest));
        let (both, zero) = (b.binary(BinaryOp::Or, offset, wide_stride), b.int(elem, 0));
        let rest = b.binary(BinaryOp::Rem, both, alignment);
        [b.binary(BinaryOp::And, has_line, has_gaps), b.compare(CompareOp::Eq, rest, zero)]
    });
    let fits = check(fits, "a matrix reaches past the end of its slice", scope);
    let aligned = check(aligned, "a matrix's start or stride is not aligned", scope);
    let access = MatrixAccess { memory: slice.memory, offset, stride, col_major };
    scope.build(|b| {
        let valid = b.binary(BinaryOp::And, fits, aligned);
        b.when(valid, |b| b.push(Op::Matrix(op(id, access))));
    });
}
