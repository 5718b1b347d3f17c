//! Keeps a driver from nesting branches deeper than it can run them.
//!
//! When Mesa unrolls a loop, what follows each exit becomes an `else`, and so exits in a row nest.
//! It does that to a loop of one turn, which is how a block is lowered, and to a short loop with
//! two exits. Where there is no room for that, an exit that is never taken prevents it.

use super::fragile::never;
use crate::walk::final_break;
use crate::*;

/// The most turns that Mesa unrolls.
const MAX_UNROLLED: usize = 32;

/// It comes after the optimiser, which would undo it.
pub(super) fn limit(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    let mut body = std::mem::take(&mut kernel.body);
    let (mut b, mut condition) = (Builder::new(kernel), None);
    let room = device.max_nesting.saturating_sub(depth(&body));
    keep_rolled(&mut body, room, &mut b, &mut condition);
    b.extend(body);
    b.finish()
}

fn depth(region: &[Inst]) -> usize {
    let nested = region.iter().flat_map(|inst| inst.op.regions());
    nested.map(|region| 1 + depth(region)).max().unwrap_or(0)
}

/// Lets unrolling add `room` levels. The `condition` that never holds is appended to `b`.
fn keep_rolled(region: &mut Region, room: usize, b: &mut Builder, condition: &mut Option<Value>) {
    for inst in region {
        let mut room = room;
        if let Op::Loop(label, ref mut body) = inst.op {
            let mut exits = 0;
            Inst::visit(body, &mut |inst| exits += usize::from(inst.op == Op::Break(label)));
            let turns_once = final_break(body).is_some();
            let added = match exits {
                _ if turns_once => exits - 1,
                2 => MAX_UNROLLED,
                _ => 0,
            };
            if added <= room {
                room -= added;
            } else {
                let never = *condition.get_or_insert_with(|| never(b));
                body.truncate(body.len() - usize::from(turns_once));
                body.extend(b.region(|b| {
                    let leaves = if turns_once { b.unary(UnaryOp::Not, never) } else { never };
                    b.when(leaves, |b| b.push(Op::Break(label)));
                }));
            }
        }
        inst.op.regions_mut().for_each(|nested| keep_rolled(nested, room, b, condition));
    }
}
