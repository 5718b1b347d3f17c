//! Scalar replacement of aggregates: a local array whose every index is a constant becomes slots.

use crate::rewrite::rewrite;
use crate::*;
use rustc_hash::FxHashMap;

pub(super) fn replace_with_slots(kernel: Kernel) -> Kernel {
    let mut fixed: Vec<bool> =
        kernel.memories.iter().map(|memory| matches!(memory.space, Space::Local(_))).collect();
    Inst::visit(&kernel.body, &mut |inst| {
        if let Some(access) = inst.op.access()
            && let Space::Local(len) = kernel[access.memory].space
        {
            let inside = |index: Const| index.bits() < u64::from(len / inst.width());
            fixed[access.memory.index()] &= kernel[access.index].constant.is_some_and(inside);
        }
    });
    if !fixed.contains(&true) {
        return kernel;
    }
    let mut slots = FxHashMap::default();
    rewrite(kernel, |e, inst| {
        let access = inst.op.access().filter(|access| fixed[access.memory.index()])?;
        let Memory { elem, name, .. } = e.kernel()[access.memory];
        let first = e.kernel()[access.index].constant?.bits() as u32 * inst.width();
        let lanes = (first..first + inst.width()).map(|position| {
            *slots.entry((access.memory, position)).or_insert_with(|| e.new_slot(elem, name))
        });
        let guard = access.guard.map(|guard| e.operand(guard));
        let Op::Store(_, values) = &inst.op else {
            let read = |slot| guard.map_or(e.get(slot), |guard| guard.select(e.get(slot), 0));
            return Some(lanes.map(read).collect());
        };
        for (slot, &value) in lanes.zip(values) {
            let value = e.operand(value);
            e.set(slot, guard.map_or(value, |guard| guard.select(value, e.get(slot))));
        }
        Some(Vec::new())
    })
}
