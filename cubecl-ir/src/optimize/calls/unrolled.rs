//! Long unrolled loops, whose iterations are merged in batches as calls are.
//!
//! NVRTC, LLVM and GCC each take a time that grows with the square of a run of buffer accesses.

use crate::*;
use std::ops::Range;

/// A loop with no more accesses to buffers is left as it is.
const MAX_UNROLLED: usize = 256;
/// The accesses that stay unrolled in each iteration of the new loop.
const BATCH: usize = 16;

/// The ids of each batch's instructions, for `loops` as [`Kernel::unrolled`] has them.
pub(super) fn batches(kernel: &Kernel, loops: &[Vec<InstId>]) -> Vec<Range<InstId>> {
    let (mut accesses, mut batches) = (Vec::new(), Vec::new());
    Inst::visit(&kernel.body, &mut |inst| {
        let space = inst.op.access().map(|access| kernel[access.memory].space);
        accesses.extend(matches!(space, Some(Space::Global { .. })).then_some(inst.id));
    });
    accesses.sort_unstable();
    for starts in loops {
        let [first, .., end] = starts[..] else { continue };
        let [before, through] =
            [first, end].map(|id| accesses.partition_point(|&other| other < id));
        if through - before > MAX_UNROLLED {
            let iterations = (BATCH * (starts.len() - 1)).div_ceil(through - before);
            let bounds = Vec::from_iter(starts.iter().step_by(iterations.next_power_of_two()));
            batches.extend(bounds.windows(2).map(|ends| *ends[0]..*ends[1]));
        }
    }
    batches
}
