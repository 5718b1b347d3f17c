//! A cube's vote, in a word of shared memory.

use super::Faults;
use crate::*;

/// The memory in whose first scalar a cube votes.
#[derive(Clone, Copy)]
pub(crate) struct Ballot {
    memory: MemoryId,
    /// Whether it is the kernel's own, which leaves no room for another.
    pub is_borrowed: bool,
}

impl Ballot {
    pub(crate) fn new(kernel: &mut Kernel, device: &Capabilities) -> Self {
        let is_shared = |memory: &Memory| matches!(memory.space, Space::Shared(1..));
        let first = kernel.memories.iter().position(is_shared);
        let memory = kernel.new_memory(Space::Shared(1), Elem::U32);
        kernel[memory].name = Some("faulted");
        match first.filter(|_| kernel.shared_layout().1 > device.max_shared_bytes.into()) {
            Some(first) => Self { memory: MemoryId(first as u32), is_borrowed: true },
            None => Self { memory, is_borrowed: false },
        }
    }

    /// Whether any of the cube's units has faulted. All of them must get here together.
    pub(crate) fn vote(self, b: &mut Builder, faults: Faults) -> Value {
        let scalar = Access { memory: self.memory, index: b.int(b.kernel.index, 0), guard: None };
        if self.is_borrowed {
            return broadcast_fault_word(b, faults, scalar);
        }
        let (faulted, [no, yes]) = (faults.has_faulted(b), [0_u32, 1].map(|n| b.constant(n)));
        b.push(Op::Atomic(AtomicOp::Store(no), scalar));
        b.push(Op::Barrier(Barrier::Cube));
        b.when(faulted, |b| b.push(Op::Atomic(AtomicOp::Store(yes), scalar)));
        b.push(Op::Barrier(Barrier::Cube));
        read(b, scalar)
    }
}

/// The kernel's own scalar may be of a type with no atomics. So units vote in the fault word, and the
/// first passes the outcome on through the scalar, which it then puts back.
fn broadcast_fault_word(b: &mut Builder, faults: Faults, scalar: Access) -> Value {
    let [x, y, z] = Axis::ALL.map(|axis| b.builtin(Builtin::UnitPos(axis)));
    let position = [y, z].into_iter().fold(x, |all, one| b.binary(BinaryOp::Or, all, one));
    let (zero, elem) = (b.constant(0_u32), b.kernel[scalar.memory].elem);
    let (is_first, kept) = (b.compare(CompareOp::Eq, position, zero), b.kernel.new_slot(elem));
    faults.report(b);
    b.push(Op::Barrier(Barrier::Storage));
    b.when(is_first, |b| {
        let (own, all_well) = (b.load(scalar, 1).first, faults.is_unreported(b));
        b.set(kept, own);
        let faulted = b.unary(UnaryOp::Not, all_well);
        let outcome = b.cast(faulted, elem);
        b.push(Op::Store(scalar, vec![outcome]));
    });
    b.push(Op::Barrier(Barrier::Cube));
    let outcome = read(b, scalar);
    b.when(is_first, |b| {
        let own = b.get(kept);
        b.push(Op::Store(scalar, vec![own]));
    });
    b.push(Op::Barrier(Barrier::Cube));
    outcome
}

/// Whether the scalar is not zero. Every unit has read it before any goes on.
fn read(b: &mut Builder, scalar: Access) -> Value {
    let outcome = b.load(scalar, 1).first;
    b.push(Op::Barrier(Barrier::Cube));
    let no = b.constant(Const::zero(b.elem(outcome)));
    b.compare(CompareOp::Ne, outcome, no)
}
