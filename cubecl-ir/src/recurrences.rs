//! Finds second-order recurrences, such as `n += 1; sum += n`.
//!
//! NVRTC 13.0 and NVIDIA's compiler of shaders divide by zero, and so end the process, if a loop's exit
//! tests the low bit of one.

use crate::{BinaryOp, Inst, Kernel, Op, Slot, UnaryOp, Value};
use std::collections::{HashMap, HashSet};

/// Which of a loop's variables an integer is computed from, by ring operations alone.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    One(Slot),
    /// Several, which meet in this sum or difference.
    Several(Value),
}

/// The sums and differences that give a loop's variable a value from two of them.
pub fn recurrences(kernel: &Kernel) -> HashSet<Value> {
    let mut found = HashSet::new();
    Inst::visit(&kernel.body, &mut |inst| {
        if let Op::Loop(_, body) = &inst.op {
            add_those_of_loop(kernel, body, &mut found);
        }
    });
    found
}

fn add_those_of_loop(kernel: &Kernel, body: &[Inst], found: &mut HashSet<Value>) {
    use BinaryOp::{Add, Mul, Shl, Sub};
    let (mut written, mut sources) = (HashSet::new(), HashMap::new());
    Inst::visit(body, &mut |inst| {
        if let Op::Set(slot, _) = inst.op {
            written.insert(slot);
        }
    });
    Inst::visit(body, &mut |inst| {
        let (result, of) = (inst.results.first, |value| sources.get(&value).copied());
        let source = match inst.op {
            Op::Get(slot) if written.contains(&slot) => Some(Source::One(slot)),
            Op::Binary(op @ (Add | Sub | Mul | Shl), a, b) => match (of(a), of(b)) {
                (Some(a), Some(b)) if a != b && matches!(op, Add | Sub) => {
                    Some(Source::Several(result))
                }
                (a, b) => a.or(b),
            },
            Op::Unary(UnaryOp::Neg | UnaryOp::Not, a) | Op::Cast(a) | Op::Bitcast(a) => of(a),
            Op::Set(_, value) => {
                if let Some(Source::Several(sum)) = of(value) {
                    found.insert(sum);
                }
                None
            }
            _ => None,
        };
        sources
            .extend(source.filter(|_| kernel[result].elem.is_int()).map(|source| (result, source)));
    });
}
