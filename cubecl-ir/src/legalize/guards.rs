//! Removes accesses' guards: reads become selects, and writes go under a branch.

use crate::rewrite::rewrite;
use crate::*;

pub(super) fn lower(kernel: Kernel, device: &Capabilities) -> Kernel {
    if device.masked_accesses {
        return kernel;
    }
    let mut kernel = rewrite(kernel, |e, inst| {
        let guard = e.operand(inst.op.access()?.guard?);
        let elem = e.elem(inst.results.iter().next()?);
        let mut op = inst.op.clone();
        op.for_each_operand_mut(|value| *value = e.operand(*value).value);
        let reads = matches!(op, Op::Load(_) | Op::Atomic(AtomicOp::Load, _));
        let access = op.access_mut()?;
        access.guard = None;
        if !reads {
            return Some(vec![e.guarded(Some(guard.value), elem, || e.value(op, elem))]);
        }
        // No memory is empty, so its first item can be read in place of any other.
        access.index = guard.select(e.operand(inst.op.access()?.index), 0).value;
        Some(e.values(op, elem, inst.width()).into_iter().map(|x| guard.select(x, 0)).collect())
    });
    let mut body = std::mem::take(&mut kernel.body);
    branch_around_stores(&mut body, &mut kernel);
    kernel.body = body;
    kernel
}

/// Puts stores with one guard under one `If`, moving them past what does not touch memory.
fn branch_around_stores(region: &mut Region, kernel: &mut Kernel) {
    let mut pending: Option<Inst> = None;
    for mut inst in std::mem::replace(region, Vec::with_capacity(region.len())) {
        inst.op.regions_mut().for_each(|nested| branch_around_stores(nested, kernel));
        let Some(guard) = inst.op.access_mut().and_then(|access| access.guard.take()) else {
            if !inst.op.is_pure() && !matches!(inst.op, Op::Get(_) | Op::Set(..)) {
                region.extend(pending.take());
            }
            region.push(inst);
            continue;
        };
        match &mut pending {
            Some(Inst { op: Op::If(same, stores, _), .. }) if *same == guard => stores.push(inst),
            _ => {
                let (location, op) = (inst.location, Op::If(guard, vec![inst], Region::new()));
                region.extend(pending.replace(kernel.new_inst(op, Results::NONE, location)));
            }
        }
    }
    region.extend(pending);
}
