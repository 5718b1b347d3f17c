//! Lowers `Assert`. A unit keeps its first fault in a slot, and reports it as the kernel ends.

mod counted;
mod exits;
mod plan;

use crate::rewrite::rewrite;
use crate::walk::contains;
use crate::*;

pub(super) fn lower(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    if device.traps || !contains(&kernel.body, &|op| matches!(op, Op::Assert(..))) {
        return kernel;
    }
    // The site's number plus one, or zero.
    let fault = kernel.new_slot(Elem::U32);
    kernel[fault].name = Some("fault");
    let kernel = rewrite(exits::add(kernel, fault, device), |e, inst| {
        let Op::Assert(holds, site, _) = inst.op else { return None };
        let first = e.get(fault);
        let keep = e.operand(holds) | first.ne(0);
        e.set(fault, keep.select(first, i64::from(site.0) + 1));
        Some(Vec::new())
    });
    let mut builder = Builder::new(kernel);
    let faulted = has_faulted(&mut builder, fault);
    builder.when(faulted, |builder| report(builder, fault));
    builder.finish()
}

fn has_faulted(builder: &mut Builder, fault: Slot) -> Value {
    let (site, none) = (builder.get(fault), builder.constant(0_u32));
    builder.compare(CompareOp::Ne, site, none)
}

fn report(b: &mut Builder, fault: Slot) {
    let memory = b.kernel.new_binding(Elem::U32, true);
    b.kernel[memory].name = Some("faults");
    b.kernel.reports_faults = true;
    let word = Access { memory, index: b.int(b.kernel.index, 0), guard: None };
    let (earlier, none) = (b.value(Op::Atomic(AtomicOp::Load, word), Elem::U32), b.constant(0_u32));
    let is_first = b.compare(CompareOp::Eq, earlier, none);
    b.when(is_first, |b| {
        let base = b.value(Op::Param(Kernel::FAULT_BASE_WORD), Elem::U32);
        let (site, one) = (b.get(fault), b.constant(1_u32));
        let site = b.binary(BinaryOp::Sub, site, one);
        let code = b.binary(BinaryOp::Add, base, site);
        b.push(Op::Atomic(AtomicOp::Store(code), word));
    });
}
