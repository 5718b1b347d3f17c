//! Runs the float atomics that a device lacks on the floats' bits.

use crate::rewrite::{Emitter, Expr, rewrite};
use crate::*;

/// Whether legal form allows `op` on `elem`.
pub(crate) fn is_native_atomic(op: AtomicOp, elem: Elem, device: &Capabilities) -> bool {
    use AtomicOp::*;
    if elem != Elem::F32 {
        return elem.is_int() && device.atomics.contains(elem);
    }
    device.float_atomics && matches!(op, Load | Store(_) | Swap(_) | Update(BinaryOp::Add, _))
}

pub(super) fn lower(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    // For each memory that becomes one of integers, the float that it held.
    let mut floats = vec![None; kernel.memories.len()];
    Inst::visit(&kernel.body, &mut |inst| {
        if let Op::Atomic(op, Access { memory, .. }) = inst.op
            && kernel[memory].elem.is_float()
            && !is_native_atomic(op, kernel[memory].elem, device)
        {
            floats[memory.index()] = Some(kernel[memory].elem);
        }
    });
    if floats.iter().all(Option::is_none) {
        return kernel;
    }
    for (memory, float) in kernel.memories.iter_mut().zip(&floats) {
        memory.elem = float.map_or(memory.elem, Elem::unsigned);
    }
    rewrite(kernel, |e, inst| {
        let float = floats[inst.op.access()?.memory.index()]?;
        match inst.op {
            Op::Atomic(op, access) => Some(Vec::from_iter(on_bits(e, op, e.access(access), float))),
            _ => e.convert_access(inst, |bits| bits.bitcast(float), Expr::bits),
        }
    })
}

fn on_bits(e: &Emitter, op: AtomicOp, access: Access, float: Elem) -> Option<Expr<'_>> {
    let bits = |value| e.operand(value).bits().value;
    let op = match op {
        AtomicOp::Load => AtomicOp::Load,
        AtomicOp::Store(value) => {
            e.push(Op::Atomic(AtomicOp::Store(bits(value)), access));
            return None;
        }
        AtomicOp::Swap(value) => AtomicOp::Swap(bits(value)),
        AtomicOp::CompareSwap { expected, new } => {
            AtomicOp::CompareSwap { expected: bits(expected), new: bits(new) }
        }
        AtomicOp::Update(op, value) => {
            let unguarded = Access { guard: None, ..access };
            return Some(
                e.guarded(access.guard, float, || update(op, e.operand(value), unguarded)),
            );
        }
    };
    Some(e.value(Op::Atomic(op, access), float.unsigned()).bitcast(float))
}

/// Tries until no other unit has changed the scalar between reading it and replacing it.
fn update(op: BinaryOp, operand: Expr, access: Access) -> Expr {
    let (e, float) = (operand.emitter, operand.elem());
    let atomic = |op| e.value(Op::Atomic(op, access), float.unsigned());
    let seen = e.variable("seen", atomic(AtomicOp::Load));
    e.repeat_until(|| {
        let expected = e.get(seen);
        let new = expected.bitcast(float).binary(op, operand).bits();
        let found = atomic(AtomicOp::CompareSwap { expected: expected.value, new: new.value });
        e.set(seen, found);
        found.eq(expected)
    });
    e.get(seen).bitcast(float)
}
