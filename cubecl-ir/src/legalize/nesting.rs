//! Keeps a driver from nesting branches deeper than it can run them.
//!
//! Mesa makes an `else` of what follows an exit, and so nests exits in a row, in a region that
//! always ends by leaving its loop, which is how a block is lowered. It does the same as it unrolls
//! a short loop with two exits. Where there is no room for that, a condition that it cannot see
//! through prevents it.

use super::fragile::never;
use crate::*;

/// The most iterations that Mesa unrolls.
const MAX_UNROLLED: usize = 32;

/// This runs after the optimiser, which would remove the conditions that it adds.
pub(super) fn limit(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    let mut body = std::mem::take(&mut kernel.body);
    let (mut b, mut condition) = (Builder::new(kernel), None);
    let room = device.max_nesting.saturating_sub(depth(&body));
    keep_flat(&mut body, room, &mut b, &mut condition);
    b.extend(body);
    b.finish()
}

fn depth(region: &[Inst]) -> usize {
    let nested = region.iter().flat_map(|inst| inst.op.regions());
    nested.map(|region| 1 + depth(region)).max().unwrap_or(0)
}

/// Lets the driver add `room` levels. The `condition` that never holds is appended to `b`.
fn keep_flat(region: &mut Region, room: usize, b: &mut Builder, condition: &mut Option<Value>) {
    for inst in region {
        let mut room = room;
        if let Op::Loop(label, ref mut body) = inst.op {
            let (exits, mut chains) = (exits(body), false);
            for_each_chain(body, &mut |_| chains = true);
            let unrolls = exits == 2 && !always_leaves(body);
            let added = if unrolls { MAX_UNROLLED } else { 0 } + if chains { exits - 1 } else { 0 };
            if added <= room {
                room -= added;
            } else {
                let never = *condition.get_or_insert_with(|| never(b));
                for_each_chain(body, &mut |chain| hide_last_exit(chain, never, b));
                if unrolls {
                    body.extend(b.region(|b| b.when(never, |b| b.push(Op::Break(label)))));
                }
            }
        }
        inst.op.regions_mut().for_each(|nested| keep_flat(nested, room, b, condition));
    }
}

/// The ways out of the loop that `region` is in.
fn exits(region: &[Inst]) -> usize {
    let of = |inst: &Inst| match &inst.op {
        Op::If(_, then, otherwise) => exits(then) + exits(otherwise),
        op => matches!(op, Op::Break(_)).into(),
    };
    region.iter().map(of).sum()
}

fn always_leaves(region: &[Inst]) -> bool {
    region.last().is_some_and(|last| match &last.op {
        Op::If(_, then, otherwise) => always_leaves(then) && always_leaves(otherwise),
        op => matches!(op, Op::Break(_)),
    })
}

/// Visits each region of a loop's body that always leaves it, and may do so before its end.
fn for_each_chain(region: &mut Region, visit: &mut dyn FnMut(&mut Region)) {
    for inst in region.iter_mut().filter(|inst| matches!(inst.op, Op::If(..))) {
        inst.op.regions_mut().for_each(|nested| for_each_chain(nested, visit));
    }
    if always_leaves(region) && exits(&region[..region.len() - 1]) > 0 {
        visit(region);
    }
}

fn hide_last_exit(region: &mut Region, never: Value, b: &mut Builder) {
    if let Some(Inst { op: Op::If(_, then, _), .. }) = region.last_mut() {
        return hide_last_exit(then, never, b);
    }
    let exit = region.pop();
    region.extend(b.region(|b| {
        let always = b.unary(UnaryOp::Not, never);
        b.when(always, |b| b.extend(exit));
    }));
}
