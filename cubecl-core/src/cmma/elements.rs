//! The elements of a matrix that one unit holds.
//!
//! `mma.sync` documents which those are. Vulkan says only how many, and only to the running kernel.
//! There, a matrix holds each element's own row, and another its column. A device with `matrix_positions`
//! fills those itself. Elsewhere they are loaded from a table of `0, 1, 2, ..` with a stride of 0.

use super::{Matrix, MatrixExpand, MatrixIdent, push};
use crate::intrinsic;
use crate::prelude::*;
use crate::slice::check;
use crate::trace::{Expand, Scope, Tuple2};
use cubecl_ir::{
    Access, Barrier, BinaryOp, Builder, Builtin, CompareOp, Elem, MatrixAccess, MatrixId, MatrixOp,
    MemoryId, Op, Space, Value,
};
use std::collections::HashMap;

/// What a kernel works out once, as it starts, for each kind of matrix.
#[derive(Default)]
pub(crate) struct Probes {
    lens: HashMap<(MatrixIdent, Elem, [u32; 3]), Value>,
    /// Matrices in which each element is its own row, and its own column.
    positions: HashMap<(MatrixIdent, Elem, [u32; 3]), [MatrixId; 2]>,
    /// Tables that count up, by their type and length.
    tables: HashMap<(Elem, u32), MemoryId>,
}

#[cube]
impl<C: Numeric> Matrix<C> {
    /// How many elements this unit holds. Several units may hold the same one.
    ///
    /// With [`fragment_layouts`](crate::Capabilities::fragment_layouts) it is known while compiling,
    /// and a loop over them should be unrolled, so that the matrix stays in registers.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> u32 {
        intrinsic!(|scope| Expand::<u32>::new([len(self.id, scope)]))
    }

    /// This unit's element at `index`.
    pub fn get(&self, index: u32) -> C {
        intrinsic!(|scope| {
            let (index, _) = self.checked(index, scope);
            let get = Op::Matrix(MatrixOp::Get(self.id, index));
            Expand::<C>::new([scope.build(|b| b.value(get, scope.elem::<C>()))])
        })
    }

    /// Replaces this unit's element at `index`. Units that hold the same one must agree on it.
    pub fn set(&mut self, index: u32, value: C) {
        intrinsic!(|scope| {
            let ((index, valid), value) = (self.checked(index, scope), value.value(scope));
            let is_sure = scope.build(|b| b.kernel[valid].constant == Some(true.into()));
            let value = match is_sure {
                true => value,
                false => scope.build(|b| {
                    let old = b.value(Op::Matrix(MatrixOp::Get(self.id, index)), b.elem(value));
                    b.select(valid, value, old)
                }),
            };
            push(MatrixOp::Set(self.id, index, value), scope)
        })
    }

    /// The row and column of this unit's element at `index`. The whole plane calls it together.
    pub fn position(&self, index: u32) -> (u32, u32) {
        intrinsic!(|scope| {
            let (index, _) = self.checked(index, scope);
            let [row, column] = match scope.device.fragment_layouts {
                true => scope.build(|b| documented_position(self.id, index, b)),
                false => probed_position(self.id, index, scope),
            };
            Tuple2(Expand::<u32>::new([row]), Expand::<u32>::new([column]))
        })
    }
}

impl<C> MatrixExpand<C> {
    /// `index`, or 0 after a fault, and whether it is in range.
    fn checked(&self, index: Expand<u32>, scope: &Scope) -> (Value, Value) {
        let (index, len) = (index.value(scope), len(self.id, scope));
        let valid = scope.build(|b| b.compare(CompareOp::Lt, index, len));
        let valid = check(valid, "a unit holds no such element of the matrix", scope);
        let zero = scope.build(|b| b.constant(0_u32));
        (scope.build(|b| b.select(valid, index, zero)), valid)
    }
}

/// Matrices of one kind share one value, so that a loop over one proves its index for the others.
fn len(id: MatrixId, scope: &Scope) -> Value {
    let matrix = scope.build(|b| b.kernel[id].clone());
    let (rows, columns) = matrix.rows_and_columns();
    let elements = rows.saturating_mul(columns);
    if scope.device.fragment_layouts {
        return scope.build(|b| b.constant(elements / 32));
    }
    let key = (matrix.ident, matrix.elem, matrix.shape);
    *scope.probes.borrow_mut().lens.entry(key).or_insert_with(|| {
        scope.at_entry(|b| {
            // The bound shows range analysis that such a loop is short.
            let (len, most) =
                (b.value(Op::Matrix(MatrixOp::Len(id)), Elem::U32), b.constant(elements));
            b.binary(BinaryOp::Min, len, most)
        })
    })
}

/// A matrix is blocks of 8 lines, in each of which four lanes hold a run of adjacent elements. Lines are
/// rows, or for B columns.
fn documented_position(id: MatrixId, index: Value, b: &mut Builder) -> [Value; 2] {
    use BinaryOp::{Add, Div, Mul, Rem};
    let (ident, k) = (b.kernel[id].ident, b.kernel[id].shape[2]);
    let run = if ident == MatrixIdent::Accumulator { 2 } else { (k / 8).max(1) };
    let lane = b.builtin(Builtin::UnitPosPlane);
    let mut digit = |value, [below, radix, weight]: [u32; 3]| {
        [(Div, below), (Rem, radix), (Mul, weight)].into_iter().fold(value, |value, (op, by)| {
            let by = b.constant(by);
            b.binary(op, value, by)
        })
    };
    // A's blocks go down first, and B's along k first.
    let (across, along) = if ident == MatrixIdent::B { (2 * run, run) } else { (run, 2 * run) };
    let line = [digit(lane, [4, 8, 1]), digit(index, [across, 2, 8])];
    let offset = [digit(index, [1, run, 1]), digit(index, [along, 2, 4 * run])];
    let start = digit(lane, [1, 4, run]);
    let (line, offset) = (b.binary(Add, line[0], line[1]), b.binary(Add, offset[0], offset[1]));
    let along = b.binary(Add, start, offset);
    if ident == MatrixIdent::B { [along, line] } else { [line, along] }
}

fn probed_position(id: MatrixId, index: Value, scope: &Scope) -> [Value; 2] {
    let matrix = scope.build(|b| b.kernel[id].clone());
    let ((rows, columns), elem) = (matrix.rows_and_columns(), matrix.elem.storage());
    let len = rows.max(columns).min(256);
    let mut probes = scope.probes.borrow_mut();
    let table =
        (!scope.device.matrix_positions || elem == Elem::BF16 || elem.is_fp8()).then(|| {
            *(probes.tables.entry((elem, len)))
                .or_insert_with(|| scope.at_entry(|b| counting_table(elem, len, b)))
        });
    // With no stride, a load repeats the table down each column, or along each row.
    let load = |col_major| {
        scope.at_entry(|b| {
            let probe = b.kernel.new_matrix(matrix.ident, matrix.elem, matrix.shape);
            let (offset, stride) = (b.int(b.kernel.index, 0), b.constant(0_u32));
            b.push(Op::Matrix(match table {
                Some(memory) => {
                    MatrixOp::Load(probe, MatrixAccess { memory, offset, stride, col_major })
                }
                None => MatrixOp::Positions { to: probe, rows: col_major },
            }));
            probe
        })
    };
    let key = (matrix.ident, matrix.elem, matrix.shape);
    let [down, across] = *probes.positions.entry(key).or_insert_with(|| [true, false].map(load));
    [(down, rows), (across, columns)].map(|(probe, len)| {
        scope.build(|b| {
            let number = b.value(Op::Matrix(MatrixOp::Get(probe, index)), elem);
            let bits = if elem.is_int() {
                b.cast(number, Elem::U32)
            } else if elem.is_fp8() {
                let byte = b.bitcast(number, Elem::U8);
                b.cast(byte, Elem::U32)
            } else {
                // Above 2²³ a float's low bits count units. A saturating cast takes ten instructions.
                let (number, shift) = (b.cast(number, Elem::F32), b.constant(8_388_608_f32));
                let shifted = b.binary(BinaryOp::Add, number, shift);
                b.bitcast(shifted, Elem::U32)
            };
            // These bounds also let range analysis prove an index by it.
            let len = len.clamp(1, 256);
            let [mask, last] = [len.next_power_of_two() - 1, len - 1].map(|n| b.constant(n));
            let number = b.binary(BinaryOp::And, bits, mask);
            if len.is_power_of_two() { number } else { b.binary(BinaryOp::Min, number, last) }
        })
    })
}

/// Has the cube fill shared memory with the numbers below `len`. An 8-bit float has too few digits to
/// count with, so its bits do.
fn counting_table(elem: Elem, len: u32, b: &mut Builder) -> MemoryId {
    let memory = b.kernel.new_memory(Space::Shared(len.max(1)), elem);
    let (unit, end) = (crate::topology::unit_in_cube(b), b.constant(len));
    for first in (0..len).step_by(b.kernel.units() as usize) {
        let first = b.constant(first);
        let number = b.binary(BinaryOp::Add, unit, first);
        let (index, guard) =
            (b.cast(number, b.kernel.index), b.compare(CompareOp::Lt, number, end));
        let number = b.cast(number, if elem.is_fp8() { Elem::U8 } else { elem });
        let number = b.bitcast(number, elem);
        b.push(Op::Store(Access { memory, index, guard: Some(guard) }, vec![number]));
    }
    b.push(Op::Barrier(Barrier::Cube));
    memory
}
