//! Runs the atomics that a device lacks on integers: a float's on its bits, and an 8- or 16-bit
//! number's on the word that holds it.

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

/// An atomic on a `float`, in a memory of its bits.
pub(crate) fn on_bits(e: &Emitter, op: AtomicOp, access: Access, float: Elem) -> Option<Expr<'_>> {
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
            let change = |held| Expr::bitcast(held, float).binary(op, e.operand(value)).bits();
            return Some(
                e.guarded(access.guard, float, || replace(e, unguarded, change).bitcast(float)),
            );
        }
    };
    Some(e.value(Op::Atomic(op, access), float.unsigned()).bitcast(float))
}

/// Makes words of each memory of narrow numbers that atomics touch. A buffer's are packed, and its other
/// parts' loads and stores become atomics too. Shared memory has a word for each, so that a store need not
/// read what nothing has written.
pub(super) fn widen(mut kernel: Kernel) -> Kernel {
    let mut uses = vec![(false, false); kernel.memories.len()];
    Inst::visit(&kernel.body, &mut |inst| {
        for memory in inst.op.memories() {
            let (has_atomic, has_tile) = &mut uses[memory.index()];
            *has_atomic |= matches!(inst.op, Op::Atomic(..));
            *has_tile |= inst.op.access().is_none();
        }
    });
    let retype = |(memory, (has_atomic, has_tile)): (&mut Memory, (bool, bool))| {
        let is_narrow = has_atomic && !has_tile && matches!(memory.elem.bits(), 8 | 16);
        is_narrow.then(|| std::mem::replace(&mut memory.elem, Elem::U32))
    };
    let narrow: Vec<_> = kernel.memories.iter_mut().zip(uses).map(retype).collect();
    if narrow.iter().all(Option::is_none) {
        return kernel;
    }
    rewrite(kernel, |e, inst| {
        let (access, width) = (inst.op.access()?, inst.width());
        let (elem, first) =
            (narrow[access.memory.index()]?, e.operand(access.index) * i64::from(width));
        let lanes = (0..width).map(|lane| {
            let op = match &inst.op {
                Op::Atomic(op, _) => *op,
                Op::Store(_, values) => AtomicOp::Store(values[lane as usize]),
                _ => AtomicOp::Load,
            };
            e.guarded(e.access(access).guard, elem, || {
                in_word(e, op, access.memory, first + i64::from(lane), elem)
            })
        });
        Some(lanes.collect())
    })
}

/// An atomic on an `elem` in a word, whose guard has passed. A store's result is ignored.
fn in_word<'a>(
    e: &'a Emitter,
    op: AtomicOp,
    memory: MemoryId,
    index: Expr<'a>,
    elem: Elem,
) -> Expr<'a> {
    let is_packed = matches!(e.kernel()[memory].space, Space::Global { .. });
    let bits = i64::from(elem.bits());
    let per_word = if is_packed { 32 / bits } else { 1 };
    let word = Access { memory, index: (index >> i64::from(per_word.ilog2())).value, guard: None };
    let shift = (index.cast(Elem::U32) & (per_word - 1)) * bits;
    let take =
        |held| Expr::cast(Expr::binary(held, BinaryOp::Shr, shift), elem.unsigned()).bitcast(elem);
    let put = |x| Expr::bits(x).cast(Elem::U32) << shift;
    let change = |held| {
        let old = take(held);
        let new = match op {
            AtomicOp::Load => old,
            AtomicOp::Store(value) | AtomicOp::Swap(value) => e.operand(value),
            AtomicOp::Update(op, value) => old.binary(op, e.operand(value)),
            AtomicOp::CompareSwap { expected, new } => {
                old.unless(put(old).eq(put(e.operand(expected))), e.operand(new))
            }
        };
        held & !(shift.like((1_i64 << bits) - 1) << shift) | put(new)
    };
    match op {
        AtomicOp::Load => take(e.value(Op::Atomic(op, word), Elem::U32)),
        AtomicOp::Store(value) if !is_packed => {
            e.push(Op::Atomic(AtomicOp::Store(put(e.operand(value)).value), word));
            e.operand(value)
        }
        _ => take(replace(e, word, change)),
    }
}

/// Replaces an integer with what `change` makes of it, and gives the old one. It tries until no
/// other unit has changed the integer in between.
fn replace<'a>(e: &'a Emitter, access: Access, change: impl Fn(Expr<'a>) -> Expr<'a>) -> Expr<'a> {
    let integer = e.kernel()[access.memory].elem;
    let atomic = |op| e.value(Op::Atomic(op, access), integer);
    let seen = e.variable("seen", atomic(AtomicOp::Load));
    e.repeat_until(|| {
        let expected = e.get(seen);
        let new = change(expected);
        let found = atomic(AtomicOp::CompareSwap { expected: expected.value, new: new.value });
        e.set(seen, found);
        found.eq(expected)
    });
    e.get(seen)
}
