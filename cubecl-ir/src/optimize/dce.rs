//! Dead code elimination: removes instructions that have no effect outside the kernel.

use crate::dependence::Dependence;
use crate::*;

pub(super) fn remove(mut kernel: Kernel) -> Kernel {
    remove_overwritten(&mut kernel.body, &mut vec![0; kernel.slots.len()], &mut 0);
    let is_global = |memory: MemoryId| matches!(kernel[memory].space, Space::Global { .. });
    let needed = Dependence::new(&kernel).needed_by(|inst| match inst.op {
        Op::Store(Access { memory, .. }, _)
        | Op::Matrix(MatrixOp::Store(_, MatrixAccess { memory, .. })) => is_global(memory),
        Op::Atomic(..) | Op::Barrier(_) | Op::Pipeline(_) | Op::Assert(..) => true,
        Op::Fence(_) | Op::Ptx(_) => true,
        _ => false,
    });
    sweep(&mut kernel.body, &mut needed.into_iter());
    kernel
}

fn sweep(region: &mut Region, needed: &mut impl Iterator<Item = bool>) {
    region.retain_mut(|inst| {
        let keep = needed.next() == Some(true);
        inst.op.regions_mut().for_each(|nested| sweep(nested, needed));
        keep
    });
}

/// Removes each write to a slot that another follows, with no read or control flow between.
/// It walks backwards. `overwritten` holds, for each slot, the number of the run of straight-line
/// code in which it is next written, and `run` is the number of the current one.
fn remove_overwritten(region: &mut Region, overwritten: &mut [u32], run: &mut u32) {
    *run += 1;
    let mut keep = Vec::with_capacity(region.len());
    for inst in region.iter_mut().rev() {
        keep.push(!matches!(inst.op, Op::Set(slot, _) if overwritten[slot.index()] == *run));
        match inst.op {
            Op::Set(slot, _) => overwritten[slot.index()] = *run,
            Op::Get(slot) => overwritten[slot.index()] = 0,
            _ => inst.op.regions_mut().for_each(|r| remove_overwritten(r, overwritten, run)),
        }
    }
    region.retain(|_| keep.pop() == Some(true));
    *run += 1;
}
