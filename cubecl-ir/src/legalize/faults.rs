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
    let faults =
        Faults { slot: kernel.new_slot(Elem::U32), memory: kernel.new_binding(Elem::U32, true) };
    (kernel[faults.slot].name, kernel[faults.memory].name) = (Some("fault"), Some("faults"));
    kernel.reports_faults = true;
    let kernel = rewrite(exits::add(kernel, faults, device), |e, inst| {
        let Op::Assert(holds, site, _) = inst.op else { return None };
        let first = e.get(faults.slot);
        let keep = e.operand(holds) | first.ne(0);
        e.set(faults.slot, keep.select(first, i64::from(site.0) + 1));
        Some(Vec::new())
    });
    let mut builder = Builder::new(kernel);
    faults.report(&mut builder);
    builder.finish()
}

/// Where faults are kept.
#[derive(Clone, Copy)]
struct Faults {
    /// The number of the unit's first site plus one, [`Faults::ANOTHERS`], or zero.
    slot: Slot,
    /// The code of the first fault, and the number of the last launch that polls and has faulted.
    memory: MemoryId,
}

impl Faults {
    /// The unit has seen that another has faulted.
    const ANOTHERS: u32 = u32::MAX;

    fn word(self, b: &mut Builder, index: u32) -> Access {
        Access { memory: self.memory, index: b.int(b.kernel.index, index), guard: None }
    }

    fn has_faulted(self, b: &mut Builder) -> Value {
        let (site, none) = (b.get(self.slot), b.constant(0_u32));
        b.compare(CompareOp::Ne, site, none)
    }

    fn launch_number(b: &mut Builder) -> Value {
        b.kernel.param_words += u32::from(!std::mem::replace(&mut b.kernel.polls_faults, true));
        b.value(Op::Param(b.kernel.param_words - 1), Elem::U32)
    }

    /// Makes the unit act as a faulted one does, if another of its launch has reported a fault.
    fn poll(self, b: &mut Builder) {
        let (word, own) = (self.word(b, 1), Self::launch_number(b));
        let latest = b.value(Op::Atomic(AtomicOp::Load, word), Elem::U32);
        let (first, anothers) = (b.get(self.slot), b.constant(Self::ANOTHERS));
        let (is_unrelated, faulted) = (b.compare(CompareOp::Ne, latest, own), self.has_faulted(b));
        let keep = b.binary(BinaryOp::Or, is_unrelated, faulted);
        let site = b.select(keep, first, anothers);
        b.set(self.slot, site);
    }

    fn report(self, b: &mut Builder) {
        let mut has_own = self.has_faulted(b);
        if b.kernel.polls_faults {
            let (site, anothers) = (b.get(self.slot), b.constant(Self::ANOTHERS));
            let differs = b.compare(CompareOp::Ne, site, anothers);
            has_own = b.binary(BinaryOp::And, has_own, differs);
        }
        b.when(has_own, |b| {
            let (word, none) = (self.word(b, 0), b.constant(0_u32));
            let earlier = b.value(Op::Atomic(AtomicOp::Load, word), Elem::U32);
            let is_first = b.compare(CompareOp::Eq, earlier, none);
            b.when(is_first, |b| {
                let base = b.value(Op::Param(Kernel::FAULT_BASE_WORD), Elem::U32);
                let (site, one) = (b.get(self.slot), b.constant(1_u32));
                let site = b.binary(BinaryOp::Sub, site, one);
                let code = b.binary(BinaryOp::Add, base, site);
                b.push(Op::Atomic(AtomicOp::Store(code), word));
            });
            if b.kernel.polls_faults {
                let (word, number) = (self.word(b, 1), Self::launch_number(b));
                b.push(Op::Atomic(AtomicOp::Store(number), word));
            }
        });
    }
}
