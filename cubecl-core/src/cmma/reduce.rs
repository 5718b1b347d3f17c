//! Reductions along an accumulator's rows.
//!
//! The IR has no functions, so a closure is traced aside, to see which operation it is.

use super::{Matrix, MatrixExpand, MatrixIdent, expect, push};
use crate::intrinsic;
use crate::prelude::*;
use crate::trace::{Expand, Runtime, Scope};
use cubecl_ir::{BinaryOp, Builder, Inst, MatrixOp, Op, Reduction};

/// Whether the device has [`matrix_reductions`](crate::Capabilities::matrix_reductions), and
/// [`reduce_rows`] takes `f`.
#[cube]
pub fn can_reduce<C: Numeric>(f: impl Fn(C, C) -> C) -> comptime_type!(bool) {
    intrinsic!(|scope| {
        scope.device.matrix_reductions
            && recognise::<C>(|a, b| Some(f(Runtime(a), Runtime(b), scope)?.0), scope).is_some()
    })
}

/// An accumulator in which each element is its whole row of `matrix`, combined by `f` in any order.
///
/// `f` is the `+`, `*`, `min` or `max` of its arguments, and the device must have
/// [`matrix_reductions`](crate::Capabilities::matrix_reductions).
#[cube]
#[track_caller]
pub fn reduce_rows<C: Numeric>(matrix: &Matrix<C>, f: impl Fn(C, C) -> C) -> Matrix<C> {
    intrinsic!(|scope| {
        let shape =
            expect(matrix.id, MatrixIdent::Accumulator, "a matrix that is reduced", scope)?.shape;
        let Some(how) = recognise::<C>(|a, b| Some(f(Runtime(a), Runtime(b), scope)?.0), scope)
        else {
            scope.error(
                "`cmma::reduce_rows` combines two elements by `+`, `*`, `min` or `max` alone",
            );
            return None;
        };
        let shape = shape.map(|len| len as usize);
        let to = MatrixExpand::<C>::declare(MatrixIdent::Accumulator, shape, matrix.layout, scope);
        push(MatrixOp::ReduceRows { how, from: matrix.id, to: to.id }, scope);
        to
    })
}

/// The reduction that `f` is a step of, if it does nothing else.
fn recognise<C: Numeric>(
    f: impl FnOnce(Expand<C>, Expand<C>) -> Option<Expand<C>>,
    scope: &Scope,
) -> Option<Reduction> {
    let elem = scope.elem::<C>();
    let [a, b] = [(); 2].map(|()| scope.build(|b| b.kernel.new_value(elem)));
    let location = scope.build(|b| b.location);
    scope.build(Builder::open);
    let result = f(Expand::new([a]), Expand::new([b]));
    let body = scope.build(Builder::close);
    scope.build(|b| b.location = location);
    let [Inst { op: Op::Binary(op, x, y) | Op::FastBinary(op, x, y), results, .. }] = body[..]
    else {
        return None;
    };
    let is_whole = result?.value(scope) == results.first && [[a, b], [b, a]].contains(&[x, y]);
    is_whole.then_some(match op {
        BinaryOp::Add => Reduction::Sum,
        BinaryOp::Mul => Reduction::Product,
        BinaryOp::Min => Reduction::Min,
        BinaryOp::Max => Reduction::Max,
        _ => return None,
    })
}
