//! Turns a `while` loop that counts by one into a `For`, so that later passes know only that form.

use crate::*;
use rustc_hash::FxHashMap;

/// A loop that starts by leaving if a slot has reached a bound, and adds one to it in each iteration.
struct Induction {
    slot: Slot,
    /// The slot's value as an iteration starts.
    counter: Value,
    /// It is defined outside the loop.
    end: Value,
    /// The position in the body of the `If` that leaves. Nothing before it has an effect.
    test: usize,
}

pub(super) fn recognize(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    let body = std::mem::take(&mut kernel.body);
    let (mut b, mut found) = (Builder::new(kernel), false);
    append(&mut b, body, &mut found);
    if found { super::clean(b.finish(), device) } else { b.finish() }
}

fn append(b: &mut Builder, region: Region, found: &mut bool) {
    for mut inst in region {
        for nested in inst.op.regions_mut() {
            *nested = b.region(|b| append(b, std::mem::take(nested), found));
        }
        if let Op::Loop(label, ref mut body) = inst.op
            && let Some(Induction { slot, counter, end, test }) =
                Induction::of(&b.kernel, label, body)
        {
            // The body still sets the slot, in case what follows the loop reads it.
            body.remove(test);
            inst.results = Results::one(counter);
            body.retain(|other| other.results != inst.results);
            (b.location, *found) = (inst.location, true);
            inst.op = Op::For(label, b.get(slot), end, std::mem::take(body));
        }
        b.extend([inst]);
    }
}

impl Induction {
    fn of(kernel: &Kernel, label: Label, body: &[Inst]) -> Option<Self> {
        let definitions: FxHashMap<Value, &Op> =
            body.iter().flat_map(|inst| inst.results.iter().map(|v| (v, &inst.op))).collect();
        let definition = |value| definitions.get(&value).copied();
        let test =
            body.iter().position(|inst| !inst.op.is_pure() && !matches!(inst.op, Op::Get(_)))?;
        let Op::If(done, ref then, ref otherwise) = body[test].op else { return None };
        let &Op::Compare(CompareOp::Le, end, counter) = definition(done)? else { return None };
        let &Op::Get(slot) = definition(counter)? else { return None };
        let only_leaves =
            matches!((&then[..], &otherwise[..]), ([exit], []) if exit.op == Op::Break(label));

        let is_one = |step: Value| kernel[step].constant.is_some_and(|step| step.bits() == 1);
        let increments = |inst: &Inst| match inst.op {
            Op::Set(written, next) if written == slot => matches!(definition(next),
                Some(&Op::Binary(BinaryOp::Add, from, step)) if from == counter && is_one(step)),
            _ => false,
        };
        let mut writes = 0;
        Inst::visit(body, &mut |inst| {
            writes += u32::from(matches!(inst.op, Op::Set(written, _) if written == slot));
        });
        let counts = writes == 1 && body.iter().any(increments) && kernel[end].elem.is_int();
        let induction = Self { slot, counter, end, test };
        (only_leaves && counts && definition(end).is_none()).then_some(induction)
    }
}
