//! Turns the wrong results of a driver that caps loops into a fault.
//!
//! An old lavapipe gives each plane 65,535 iterations of all its loops together, and after those
//! ends every loop in its first. So a last loop, of two iterations, shows whether they ran out.

use super::fragile::never;
use crate::walk::contains;
use crate::*;

const CAUSE: &str = "the kernel's loops took over 65,535 iterations in all, where this version of \
                     the lavapipe driver cuts them short: install Mesa 26.1 or later, or use \
                     another device";

pub(super) fn detect(kernel: Kernel, device: &Capabilities) -> Kernel {
    let mut first_loop = None;
    Inst::visit(&kernel.body, &mut |inst| {
        first_loop = first_loop.or(inst.op.is_loop().then_some(inst.location));
    });
    let Some(location) = first_loop.filter(|_| device.capped_loops) else { return kernel };
    let mut b = Builder::new(kernel);
    b.location = location;
    let (iterations, [zero, one]) =
        (b.kernel.new_slot(Elem::U32), [0_u32, 1].map(|n| b.constant(n)));
    // The word is never zero, but the driver cannot know that, and so cannot unroll the loop.
    let word = b.value(Op::Param(Kernel::FAULT_BASE_WORD), Elem::U32);
    let is_set = b.compare(CompareOp::Ne, word, zero);
    let last = b.select(is_set, one, word);
    b.repeat(|b, label| {
        let iteration = b.get(iterations);
        let (next, done) =
            (b.binary(BinaryOp::Add, iteration, one), b.compare(CompareOp::Le, last, iteration));
        b.set(iterations, next);
        b.when(done, |b| b.push(Op::Break(label)));
    });
    let taken = b.get(iterations);
    let is_whole = b.compare(CompareOp::Lt, one, taken);
    b.assert(is_whole, CAUSE);
    b.finish()
}

/// Makes the idle lanes of a partial plane leave each loop. Their loads give zero, so they could
/// use up the iterations. It runs after the optimiser, which would remove the test.
pub(super) fn dismiss_idle_lanes(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    let (units, widest) = (kernel.cube_dim[0], device.planes.map_or(16, |planes| planes.max));
    if !device.capped_loops || units.is_multiple_of(widest) || kernel.units() != units {
        return kernel;
    }
    let mut body = std::mem::take(&mut kernel.body);
    let mut b = Builder::new(kernel);
    // The driver takes the position in a cube of one unit for zero.
    let is_lone = units == 1 && device.planes.is_some();
    let position = if is_lone { Builtin::UnitPosPlane } else { Builtin::UnitPos(Axis::X) };
    let (never, [none, units]) = (never(&mut b), [0, units].map(|n| b.constant(n)));
    let (end, lane) = (b.select(never, none, units), b.builtin(position));
    let is_idle = b.compare(CompareOp::Le, end, lane);
    leave_loops_if(is_idle, &mut body, &mut b);
    b.extend(body);
    b.finish()
}

fn leave_loops_if(condition: Value, region: &mut Region, b: &mut Builder) {
    for inst in region {
        inst.op.regions_mut().for_each(|nested| leave_loops_if(condition, nested, b));
        if let Op::Loop(label, ref mut body) = inst.op
            && !contains(body, &|op| matches!(op, Op::Barrier(_)))
        {
            body.splice(..0, b.region(|b| b.when(condition, |b| b.push(Op::Break(label)))));
        }
    }
}
