//! Lowers `Assert`. A unit keeps its first fault in a slot, and reports it as the kernel ends, or at
//! once in a kernel that [stops].

mod exits;
mod plan;
mod stops;
mod vote;

use crate::rewrite::rewrite;
use crate::walk::contains;
use crate::*;
use vote::Ballot;

pub(super) fn lower(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    let starts_by_polling = stops::follows_buffer(&kernel);
    let mut plans = plan::of(&mut kernel, starts_by_polling);
    kernel.polls_faults = starts_by_polling || plans.iter().any(|plan| plan.polls);
    // Even a kernel with no check must poll, if an earlier launch's fault could make it loop forever.
    if device.traps || !kernel.polls_faults && !contains(&kernel.body, &plan::is_assert) {
        return kernel;
    }
    let faults =
        Faults { slot: kernel.new_slot(Elem::U32), memory: kernel.new_binding(Elem::U32, true) };
    (kernel[faults.slot].name, kernel[faults.memory].name) = (Some("fault"), Some("faults"));
    kernel.reports_faults = true;
    let ballot = Ballot::new(&mut kernel, device);
    // A vote that borrows shared memory could race with a `cp.async` to it. So a device whose
    // barriers can vote uses those instead, as a kernel that stops does.
    let stops = contains(&kernel.body, &plan::is_handshake)
        || device.barrier_votes && ballot.is_borrowed && plans.iter().any(plan::Plan::votes);
    if stops {
        plans.iter_mut().for_each(|plan| plan.drop_votes_and_reports(device));
    }
    kernel = exits::add(kernel, plans, faults, ballot);
    if stops {
        kernel = stops::add(kernel, faults, starts_by_polling);
    }
    let kernel = rewrite(kernel, |e, inst| {
        let Op::Assert(holds, site, _) = inst.op else { return None };
        let first = e.get(faults.slot);
        let keep = e.operand(holds) | first.ne(0);
        e.set(faults.slot, keep.select(first, i64::from(site.0) + 1));
        Some(Vec::new())
    });
    let mut builder = Builder::new(kernel);
    if !stops {
        faults.report(&mut builder);
    }
    builder.finish()
}

/// Where faults are kept.
#[derive(Clone, Copy)]
struct Faults {
    /// The number of the unit's first site plus one, [`Faults::ANOTHERS`], or zero.
    slot: Slot,
    /// The code of the first fault of any launch since the last wait.
    memory: MemoryId,
}

impl Faults {
    /// The unit has seen that another has faulted.
    const ANOTHERS: u32 = u32::MAX;

    fn word(self, b: &mut Builder) -> Access {
        Access { memory: self.memory, index: b.int(b.kernel.index, 0), guard: None }
    }

    fn has_faulted(self, b: &mut Builder) -> Value {
        let (site, none) = (b.get(self.slot), b.constant(0_u32));
        b.compare(CompareOp::Ne, site, none)
    }

    fn is_unreported(self, b: &mut Builder) -> Value {
        let (word, none) = (self.word(b), b.constant(0_u32));
        let code = b.value(Op::Atomic(AtomicOp::Load, word), Elem::U32);
        b.compare(CompareOp::Eq, code, none)
    }

    /// Makes the unit act as a faulted one does, if any has reported a fault.
    fn poll(self, b: &mut Builder) {
        let (all_well, anothers) = (self.is_unreported(b), b.constant(Self::ANOTHERS));
        let own = b.get(self.slot);
        let site = b.select(all_well, own, anothers);
        b.set(self.slot, site);
    }

    /// Stores the unit's fault in the word, if that is still zero. It never is for a unit whose slot
    /// holds [`Faults::ANOTHERS`], so that is never stored.
    fn report(self, b: &mut Builder) {
        let has_faulted = self.has_faulted(b);
        b.when(has_faulted, |b| {
            let is_first = self.is_unreported(b);
            b.when(is_first, |b| {
                let base = b.value(Op::Param(Kernel::FAULT_BASE_WORD), Elem::U32);
                let (site, one) = (b.get(self.slot), b.constant(1_u32));
                let site = b.binary(BinaryOp::Sub, site, one);
                let (code, word) = (b.binary(BinaryOp::Add, base, site), self.word(b));
                b.push(Op::Atomic(AtomicOp::Store(code), word));
            });
        });
    }
}
