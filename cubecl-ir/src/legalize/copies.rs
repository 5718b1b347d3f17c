//! Turns the asynchronous copies that a device cannot make into loads and stores.

use crate::rewrite::rewrite;
use crate::walk::contains;
use crate::*;

pub(super) fn lower(kernel: Kernel, device: &Capabilities) -> Kernel {
    if !contains(&kernel.body, &|op| matches!(op, Op::Pipeline(_))) {
        return kernel;
    }
    rewrite(kernel, |e, inst| {
        let Op::Pipeline(op) = &inst.op else { return None };
        match (op.step, &op.places[..], &op.operands[..]) {
            (Step::Copy(width), &[to, from], &[wanted]) => {
                let elem = e.kernel()[to.0].elem;
                let whole = matches!(width as usize * elem.size(), 4 | 8 | 16);
                if device.async_copies && whole && device.has_type(elem) {
                    return None;
                }
                let access = |(memory, index), guard| e.access(Access { memory, index, guard });
                e.store(access(to, None), e.load(access(from, Some(wanted)), width));
            }
            (Step::CommitCopies | Step::WaitCopies(_), ..) if !device.async_copies => {}
            _ => return None,
        }
        Some(Vec::new())
    })
}
