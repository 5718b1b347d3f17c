//! Lowers `Print` to a record in one more buffer, whose layout `print.rs` gives.

use crate::Elem::{Bool, U32};
use crate::print::{CLAIMED_WORD, DROPPED_WORD, FIRST_RECORD, ROOM};
use crate::rewrite::{Expr, rewrite};
use crate::*;

pub(super) fn lower(mut kernel: Kernel) -> Kernel {
    if kernel.prints.is_empty() {
        return kernel;
    }
    let (memory, launch_word) = (kernel.new_binding(U32, true), kernel.param_words);
    kernel[memory].name = Some("prints");
    kernel.param_words += 1;
    let (index, [dim_x, dim_y, _]) = (kernel.index, kernel.cube_dim.map(i64::from));
    rewrite(kernel, |e, inst| {
        let Op::Print(site, ref values) = inst.op else { return None };
        let along_axes =
            |of: fn(Axis) -> Builtin| Axis::ALL.map(|a| e.value(Op::Builtin(of(a)), U32));
        let (cube, [x, y, z]) = (along_axes(Builtin::CubePos), along_axes(Builtin::UnitPos));
        let (launch, unit) = (e.value(Op::Param(launch_word), U32), (z * dim_y + y) * dim_x + x);
        let mut record = vec![launch, cube[2], cube[1], cube[0], unit, e.constant(site.0)];
        record.extend(values.iter().flat_map(|&value| words(e.operand(value))));

        let at = |word: Expr, guard| Access { memory, index: word.cast(index).value, guard };
        let add = |word: u32, amount: u32, guard: Expr| {
            let add = AtomicOp::Update(BinaryOp::Add, e.constant(amount).value);
            e.value(Op::Atomic(add, at(e.constant(word), Some(guard.value))), U32)
        };
        // Nothing claims more of a buffer that has overflowed, so the count cannot wrap.
        let claimed = e.value(Op::Atomic(AtomicOp::Load, at(e.constant(CLAIMED_WORD), None)), U32);
        let (is_open, len) = (claimed.le(i64::from(ROOM)), record.len() as u32);
        let start = add(CLAIMED_WORD, len, is_open);
        let fits = is_open & (start + i64::from(len)).le(i64::from(ROOM));
        add(DROPPED_WORD, 1, !fits);
        e.when(Some(fits.value), || {
            for (word, offset) in record.into_iter().zip(i64::from(FIRST_RECORD)..) {
                e.store(at(start + offset, None), [word]);
            }
        });
        Some(Vec::new())
    })
}

/// A scalar's bits, low word first.
fn words(x: Expr) -> Vec<Expr> {
    match x.elem() {
        Bool => vec![x.cast(U32)],
        elem => {
            (0..i64::from(elem.bits())).step_by(32).map(|at| (x.bits() >> at).cast(U32)).collect()
        }
    }
}
