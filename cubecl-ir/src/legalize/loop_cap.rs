//! Turns the wrong results of a driver that caps loops into a fault.
//!
//! An old lavapipe gives each plane 65,535 turns of all its loops together, and after those ends
//! every loop in its first turn. So a last loop, of two turns, shows whether they ran out.

use crate::*;

const CAUSE: &str = "the kernel's loops took over 65,535 turns in all, where this version of the \
                     lavapipe driver cuts them short: install Mesa 26.1 or later, or use another device";

pub(super) fn detect(kernel: Kernel, device: &Capabilities) -> Kernel {
    let mut first_loop = None;
    Inst::visit(&kernel.body, &mut |inst| {
        first_loop = first_loop.or(matches!(inst.op, Op::Loop(..)).then_some(inst.location));
    });
    let Some(location) = first_loop.filter(|_| device.capped_loops) else { return kernel };
    let mut b = Builder::new(kernel);
    b.location = location;
    let (turns, [zero, one]) = (b.kernel.new_slot(Elem::U32), [0_u32, 1].map(|n| b.constant(n)));
    // The word is never zero, but the driver cannot know that, and so cannot unroll the loop.
    let word = b.value(Op::Param(Kernel::FAULT_BASE_WORD), Elem::U32);
    let is_set = b.compare(CompareOp::Ne, word, zero);
    let last = b.select(is_set, one, word);
    b.repeat(|b, label| {
        let turn = b.get(turns);
        let (next, done) =
            (b.binary(BinaryOp::Add, turn, one), b.compare(CompareOp::Le, last, turn));
        b.set(turns, next);
        b.when(done, |b| b.push(Op::Break(label)));
    });
    let taken = b.get(turns);
    let is_whole = b.compare(CompareOp::Lt, one, taken);
    b.assert(is_whole, CAUSE);
    b.finish()
}
