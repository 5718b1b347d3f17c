//! Turns the asynchronous copies that a device cannot make into loads and stores, and drops the
//! swizzles and tensor maps that it lacks and the kernel can do without.

use crate::rewrite::rewrite;
use crate::walk::contains;
use crate::*;

pub(super) fn lower(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    let is_tma = |step| matches!(step, Step::TmaLoad { .. } | Step::TmaStore(_));
    let has_step = |body: &Region, test: &dyn Fn(Step) -> bool| {
        contains(body, &|op| matches!(op, Op::Pipeline(op) if test(op.step)))
    };
    if !has_step(&kernel.body, &is_tma) {
        kernel.tensor_maps.clear();
    }
    // TMA and `wgmma` swizzle in hardware. Without them, a swizzle changes only the speed.
    let is_required = |step| is_tma(step) || matches!(step, Step::Wgmma { .. });
    if !device.tensor_maps && !device.warpgroups || !has_step(&kernel.body, &is_required) {
        let lacks = |memory: &&mut Memory| !device.swizzles || !device.has_type(memory.elem);
        kernel.memories.iter_mut().filter(lacks).for_each(|memory| memory.swizzle = 0);
    }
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
