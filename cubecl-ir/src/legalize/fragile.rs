//! Loops that SwiftShader gets right, and compiles in good time.
//!
//! It runs a loop until the last unit of a plane leaves, and keeps an earlier leaver's values only
//! where two ways meet. So each loop gets a second exit, which is never taken. And each `else` in a
//! loop doubles its compiler's time and memory, so that becomes a branch of its own.

use crate::*;

/// This runs after the optimiser, which would remove the exits that it adds.
pub(super) fn lower(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    if !device.fragile_loops {
        return kernel;
    }
    let body = std::mem::take(&mut kernel.body);
    let mut b = Builder::new(kernel);
    let never = never(&mut b);
    append(&mut b, body, never);
    b.finish()
}

/// A `bool` that is false, though a driver cannot tell.
pub(super) fn never(b: &mut Builder) -> Value {
    let (position, last) = (b.builtin(Builtin::CubePos(Axis::X)), b.constant(u32::MAX));
    b.compare(CompareOp::Eq, position, last)
}

fn append(b: &mut Builder, region: Region, never: Value) {
    for inst in region {
        b.location = inst.location;
        match inst.op {
            Op::If(condition, then, otherwise) => {
                b.when(condition, |b| append(b, then, never));
                if !otherwise.is_empty() {
                    let negated = b.unary(UnaryOp::Not, condition);
                    b.when(negated, |b| append(b, otherwise, never));
                }
            }
            Op::Loop(label, body) => {
                let body = b.region(|b| {
                    b.when(never, |b| b.push(Op::Break(label)));
                    append(b, body, never);
                });
                b.push(Op::Loop(label, body));
            }
            _ => b.extend([inst]),
        }
    }
}
