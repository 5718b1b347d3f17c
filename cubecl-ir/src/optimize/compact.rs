//! Drops the table entries that the body does not use, and numbers the rest in order of use.

use crate::*;
use std::mem::take;

struct Renumbering<T> {
    old: Vec<T>,
    new: Vec<T>,
    numbers: Vec<Option<u32>>,
}

impl<T: Clone> Renumbering<T> {
    fn new(old: Vec<T>) -> Self {
        Self { numbers: vec![None; old.len()], new: Vec::new(), old }
    }

    fn keep(&mut self, id: &mut u32) {
        *id = *self.numbers[*id as usize].get_or_insert_with(|| {
            self.new.push(self.old[*id as usize].clone());
            self.new.len() as u32 - 1
        });
    }
}

pub(super) fn compact(mut kernel: Kernel) -> Kernel {
    let mut values = Renumbering::new(take(&mut kernel.values));
    let mut slots = Renumbering::new(take(&mut kernel.slots));
    let mut memories = Renumbering::new(take(&mut kernel.memories));
    let mut matrices = Renumbering::new(take(&mut kernel.matrices));
    for mut id in 0..memories.old.len() as u32 {
        if matches!(memories.old[id as usize].space, Space::Global { .. }) {
            memories.keep(&mut id);
        }
    }
    kernel.insts = 0;
    Inst::visit_mut(&mut kernel.body, &mut |Inst { id, op, results, .. }| {
        *id = InstId(kernel.insts);
        kernel.insts += 1;
        op.for_each_operand_mut(|value| values.keep(&mut value.0));
        results.iter().for_each(|mut value| values.keep(&mut value.0));
        if results.count > 0 {
            values.keep(&mut results.first.0);
        }
        if let Some(memory) = op.memory_mut() {
            memories.keep(&mut memory.0);
        }
        match op {
            Op::Get(slot) | Op::Set(slot, _) => slots.keep(&mut slot.0),
            Op::Matrix(op) => op.matrices_mut().into_iter().for_each(|id| matrices.keep(&mut id.0)),
            Op::Pipeline(op) => {
                op.places.iter_mut().for_each(|(memory, _)| memories.keep(&mut memory.0));
                op.accumulator
                    .iter_mut()
                    .chain(&mut op.lhs)
                    .for_each(|id| matrices.keep(&mut id.0));
            }
            _ => {}
        }
    });
    kernel
        .constants
        .retain(|_, value| values.numbers[value.index()].map(|n| value.0 = n).is_some());
    (kernel.values, kernel.slots) = (values.new, slots.new);
    (kernel.memories, kernel.matrices) = (memories.new, matrices.new);
    kernel
}
