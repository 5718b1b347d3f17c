//! Lowers each `For` to a `Loop` with its counter in a slot, which is the shape that drivers unroll.

use crate::walk::contains;
use crate::*;

/// Replaces each [`Op::For`] with an [`Op::Loop`] that means the same.
pub fn lower_for_loops(mut kernel: Kernel) -> Kernel {
    if !contains(&kernel.body, &|op| matches!(op, Op::For(..))) {
        return kernel;
    }
    let body = std::mem::take(&mut kernel.body);
    let mut b = Builder::new(kernel);
    append(&mut b, body);
    b.finish()
}

fn append(b: &mut Builder, region: Region) {
    for mut inst in region {
        for nested in inst.op.regions_mut() {
            *nested = b.region(|b| append(b, std::mem::take(nested)));
        }
        let Op::For(label, start, end, body) = inst.op else {
            b.extend([inst]);
            continue;
        };
        b.location = inst.location;
        let (counter, elem) = (inst.results.first, b.elem(start));
        let (slot, one) = (b.kernel.new_slot(elem), b.int(elem, 1));
        b.set(slot, start);
        let body = b.region(|b| {
            b.push_defining(Op::Get(slot), inst.results);
            let done = b.compare(CompareOp::Le, end, counter);
            b.when(done, |b| b.push(Op::Break(label)));
            let next = b.binary(BinaryOp::Add, counter, one);
            b.set(slot, next);
            b.extend(body);
        });
        b.push(Op::Loop(label, body));
    }
}
