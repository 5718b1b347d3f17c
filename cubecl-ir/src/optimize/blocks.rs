//! Removes blocks whose early exits can be written as branches.

use crate::walk::final_break;
use crate::*;

/// The levels of nesting that one run may add on any path. Each exit turned into an `else` is one.
const ADDED_DEPTH: u32 = 16;
/// A block with more exits than this reads better as it is.
const MAX_EXITS: u32 = 8;

pub(super) fn flatten(mut kernel: Kernel) -> Kernel {
    let mut exits = vec![0; kernel.labels as usize];
    Inst::visit(&kernel.body, &mut |inst| {
        if let Op::Break(label) = inst.op {
            exits[label.index()] += 1;
        }
    });
    flatten_region(&mut kernel.body, &mut exits, ADDED_DEPTH);
    kernel
}

fn flatten_region(region: &mut Region, exits: &mut [u32], room: u32) {
    let insts = std::mem::replace(region, Vec::with_capacity(region.len()));
    for mut inst in insts {
        match &mut inst.op {
            Op::Block(label, body) => {
                let count = exits[label.index()];
                let nest = count <= room.min(MAX_EXITS);
                flatten_region(body, exits, if nest { room - count } else { room });
                if count > 0 {
                    exits[label.index()] -= remove_exits(body, *label, nest);
                }
                if exits[label.index()] > 0 {
                    region.push(inst);
                } else {
                    region.append(body);
                }
            }
            op => {
                op.regions_mut().for_each(|nested| flatten_region(nested, exits, room));
                region.push(inst);
            }
        }
        // A spliced block may end by leaving an outer one. The breaks that this drops stay
        // counted, which only keeps their blocks until the next run.
        if final_break(region).is_some() {
            return;
        }
    }
}

/// Removes breaks from a region whose end is also the end of `block`, and counts them.
fn remove_exits(region: &mut Region, block: Label, nest: bool) -> u32 {
    let leaves = |branch: &Region| final_break(branch) == Some(block);
    let mut removed = 0;
    if leaves(region) {
        region.pop();
        removed += 1;
    }
    let early = region.iter().position(|inst| match &inst.op {
        Op::If(_, then, otherwise) => {
            leaves(then) && final_break(otherwise).is_none()
                || leaves(otherwise) && final_break(then).is_none()
        }
        _ => false,
    });
    let mut rest = early.filter(|_| nest).map_or(Vec::new(), |at| region.split_off(at + 1));
    if let Some(Inst { op: Op::If(_, then, otherwise), .. }) = region.last_mut() {
        if leaves(then) { &mut *otherwise } else { &mut *then }.append(&mut rest);
        removed += remove_exits(then, block, nest) + remove_exits(otherwise, block, nest);
    }
    removed
}
