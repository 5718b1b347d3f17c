//! Recognises a `for` loop.

use crate::*;
use rustc_hash::FxHashMap;

/// A loop that starts by leaving if a slot has reached a bound, and raises it by one in each turn.
#[derive(Clone, Copy)]
pub struct Counted {
    pub counter: Slot,
    /// It is defined outside the loop.
    pub end: Value,
    /// The result of `end <= counter`.
    pub done: Value,
    /// The position in the body of the `If` that leaves. Nothing before it has an effect.
    pub test: usize,
}

impl Counted {
    pub fn of(kernel: &Kernel, body: &[Inst]) -> Option<Self> {
        let definitions: FxHashMap<Value, &Op> =
            body.iter().flat_map(|inst| inst.results.iter().map(|v| (v, &inst.op))).collect();
        let definition = |value| definitions.get(&value).copied();
        let test =
            body.iter().position(|inst| !inst.op.is_pure() && !matches!(inst.op, Op::Get(_)))?;
        let Op::If(done, ref then, ref otherwise) = body[test].op else { return None };
        let &Op::Compare(CompareOp::Le, end, current) = definition(done)? else { return None };
        let &Op::Get(counter) = definition(current)? else { return None };
        let only_leaves =
            matches!((&then[..], &otherwise[..]), ([Inst { op: Op::Break(_), .. }], []));

        let is_one = |step: Value| kernel[step].constant.is_some_and(|step| step.bits() == 1);
        let raises = |inst: &Inst| match inst.op {
            Op::Set(slot, next) if slot == counter => matches!(definition(next),
                Some(&Op::Binary(BinaryOp::Add, from, step)) if from == current && is_one(step)),
            _ => false,
        };
        let mut writes = 0;
        Inst::visit(body, &mut |inst| {
            writes += u32::from(matches!(inst.op, Op::Set(s, _) if s == counter))
        });
        let counts = writes == 1 && body.iter().any(raises) && kernel[end].elem.is_int();
        (only_leaves && counts && definition(end).is_none()).then_some(Self {
            counter,
            end,
            done,
            test,
        })
    }
}
