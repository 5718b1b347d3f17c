//! Runs a kernel over a grid whose size is in a buffer.
//!
//! CUDA has no launch that reads one. So a fixed number of cubes is launched on every device, and
//! they stride over the grid.

use crate::Elem::U32;
use crate::walk::{contains, slots_read_unset};
use crate::*;

/// A grid whose cubes along each axis are consecutive words of a buffer.
pub struct IndirectGrid {
    /// How many axes the buffer gives. The others have one cube.
    pub axes: usize,
    /// The cubes that are launched, along X.
    pub launched: u32,
    /// The first of the three parameter words from which the kernel read its grid's size.
    pub count_word: u32,
}

impl IndirectGrid {
    /// Makes `kernel` run once for each cube. It gains the buffer's binding, and two parameter words for
    /// the position there. It fails with the name of what cannot start afresh in a cube that has run.
    pub fn apply(&self, mut kernel: Kernel) -> Result<Kernel, &'static str> {
        let is_copy =
            |step| matches!(step, Step::Copy(_) | Step::CommitCopies | Step::WaitCopies(_));
        if kernel.cluster > 1 {
            return Err("clusters");
        }
        if contains(&kernel.body, &|op| matches!(op, Op::Pipeline(op) if !is_copy(op.step))) {
            return Err("barriers in shared memory, tensor maps or warpgroups");
        }
        let shares = kernel.memories.iter().any(|memory| matches!(memory.space, Space::Shared(_)));
        let (unset, mut body) =
            (slots_read_unset(&kernel.body, &kernel), std::mem::take(&mut kernel.body));
        let mut b = Builder::new(kernel);
        b.location = body
            .iter()
            .map(|inst| inst.location)
            .find(|&at| at != b.location)
            .unwrap_or(b.location);
        let counts = self.counts(&mut b);
        let (total, first) = (self.total(counts, &mut b), b.builtin(Builtin::CubePos(Axis::X)));
        let [zero, one, stride] = [0, 1, self.launched].map(|number| b.constant(number));
        // Counting turns keeps a position from wrapping past the last cube.
        let (next, has_any) =
            (b.binary(BinaryOp::Add, first, one), b.compare(CompareOp::Lt, first, total));
        let later = b.binary(BinaryOp::Sub, total, next);
        let later = b.binary(BinaryOp::Div, later, stride);
        let turns = b.binary(BinaryOp::Add, later, one);
        let turns = b.select(has_any, turns, zero);
        let (label, turn) = (b.kernel.new_label(), b.kernel.new_value(U32));
        let each = b.region(|b| {
            let skipped = b.binary(BinaryOp::Mul, turn, stride);
            let position = self.position(b.binary(BinaryOp::Add, first, skipped), counts, b);
            Inst::visit_mut(&mut body, &mut |inst| match inst.op {
                Op::Builtin(Builtin::CubePos(axis)) => inst.op = Op::Cast(position[axis as usize]),
                Op::Param(word) if (self.count_word..self.count_word + 3).contains(&word) => {
                    inst.op = Op::Cast(counts[(word - self.count_word) as usize]);
                }
                _ => {}
            });
            for slot in unset {
                let zero = b.constant(Const::zero(b.kernel[slot].elem));
                b.set(slot, zero);
            }
            b.extend(body);
            if shares {
                // The next cube may write what slower units of this one still read.
                b.push(Op::Barrier(Barrier::Cube));
            }
        });
        b.push_defining(Op::For(label, zero, turns, each), Results::one(turn));
        Ok(b.finish())
    }

    fn counts(&self, b: &mut Builder) -> [Value; 3] {
        let (memory, index) = (b.kernel.new_binding(U32, false), b.kernel.index);
        b.kernel[memory].name = Some("cube_count");
        let [low, high] = [b.next_param(), b.next_param()].map(|word| b.cast(word, Elem::U64));
        let shift = b.constant(32_u32);
        let high = b.binary(BinaryOp::Shl, high, shift);
        let start = b.binary(BinaryOp::Or, low, high);
        let start = b.cast(start, index);
        std::array::from_fn(|axis| {
            if axis >= self.axes {
                return b.constant(1_u32);
            }
            let axis = b.int(index, axis as u32);
            let index = b.binary(BinaryOp::Add, start, axis);
            b.load(Access { memory, index, guard: None }, 1).first
        })
    }

    /// The cubes in all. If those are too many to number, it faults and has none.
    fn total(&self, [x, y, z]: [Value; 3], b: &mut Builder) -> Value {
        if self.axes == 1 {
            return x;
        }
        let (zero, layer) = (b.constant(0_u32), b.binary(BinaryOp::Mul, x, y));
        let [past_layer, past_total] =
            [(x, y), (layer, z)].map(|(a, c)| b.binary(BinaryOp::MulHi, a, c));
        let past = b.binary(BinaryOp::Or, past_layer, past_total);
        let [is_exact, is_empty] = [past, z].map(|value| b.compare(CompareOp::Eq, value, zero));
        let (fits, total) =
            (b.binary(BinaryOp::Or, is_exact, is_empty), b.binary(BinaryOp::Mul, layer, z));
        b.assert(fits, "a buffer counts 2^32 cubes or more");
        b.select(fits, total, zero)
    }

    /// Where the cube with this number is, with X fastest.
    fn position(&self, mut rest: Value, counts: [Value; 3], b: &mut Builder) -> [Value; 3] {
        std::array::from_fn(|axis| {
            if axis + 1 >= self.axes {
                return std::mem::replace(&mut rest, b.constant(0_u32));
            }
            let along = b.binary(BinaryOp::Rem, rest, counts[axis]);
            rest = b.binary(BinaryOp::Div, rest, counts[axis]);
            along
        })
    }
}
