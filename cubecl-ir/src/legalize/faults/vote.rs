//! A cube's vote, in a word of shared memory.

use crate::*;

/// The memory in whose first scalar a cube votes.
#[derive(Clone, Copy)]
pub struct Ballot {
    memory: MemoryId,
    /// Whether it is the kernel's own, which leaves no room for another.
    pub is_borrowed: bool,
}

impl Ballot {
    pub fn new(kernel: &mut Kernel, device: &Capabilities) -> Self {
        let is_shared = |memory: &Memory| matches!(memory.space, Space::Shared(1..));
        let first = kernel.memories.iter().position(is_shared);
        let memory = kernel.new_memory(Space::Shared(1), Elem::U32);
        kernel[memory].name = Some("faulted");
        match first.filter(|_| kernel.shared_layout().1 > device.max_shared_bytes.into()) {
            Some(first) => Self { memory: MemoryId(first as u32), is_borrowed: true },
            None => Self { memory, is_borrowed: false },
        }
    }

    /// Whether `aye` holds in any of the cube's units. All of them must get here together.
    pub fn any(self, b: &mut Builder, aye: Value) -> Value {
        let word = Access { memory: self.memory, index: b.int(b.kernel.index, 0), guard: None };
        let elem = b.kernel[self.memory].elem;
        let [no, yes] = [false, true].map(|answer| b.constant(answer));
        let [no, yes] = [no, yes].map(|answer| b.cast(answer, elem));
        let sync = |b: &mut Builder| b.push(Op::Barrier(Barrier::Cube));
        let count = |b: &mut Builder, cast_aye| {
            sync(b);
            b.when(aye, |b| b.push(cast_aye));
            sync(b);
            let outcome = b.load(word, 1).first;
            sync(b);
            b.compare(CompareOp::Ne, outcome, no)
        };
        if !self.is_borrowed {
            b.push(Op::Atomic(AtomicOp::Store(no), word));
            return count(b, Op::Atomic(AtomicOp::Store(yes), word));
        }
        // The first unit keeps the kernel's scalar meanwhile. Its type may have no atomics, but units
        // race to store it only after a fault, and then store the same.
        let [x, y, z] = Axis::ALL.map(|axis| b.builtin(Builtin::UnitPos(axis)));
        let position = [y, z].into_iter().fold(x, |all, one| b.binary(BinaryOp::Or, all, one));
        let (zero, kept) = (b.constant(0_u32), b.kernel.new_slot(elem));
        let is_first = b.compare(CompareOp::Eq, position, zero);
        sync(b);
        b.when(is_first, |b| {
            let scalar = b.load(word, 1).first;
            b.set(kept, scalar);
            b.push(Op::Store(word, vec![no]));
        });
        let outcome = count(b, Op::Store(word, vec![yes]));
        b.when(is_first, |b| {
            let scalar = b.get(kept);
            b.push(Op::Store(word, vec![scalar]));
        });
        sync(b);
        outcome
    }
}
