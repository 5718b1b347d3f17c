//! When each value is defined and when its register is free again.

use cubecl_ir::{Inst, Kernel, Op, Value};

/// Instructions are numbered from 1, in the order of [`Inst::visit`].
pub(crate) struct Liveness {
    /// For each value, the instruction that defines it: 0 for a constant.
    pub defined_at: Vec<usize>,
    /// For each instruction, the values that nothing reads once it has finished.
    pub dead_after: Vec<Vec<Value>>,
}

impl Liveness {
    pub(crate) fn of(kernel: &Kernel) -> Self {
        let unknown = vec![0; kernel.values.len()];
        let mut walk = Walk {
            position: 0,
            loops: Vec::new(),
            defined_at: unknown.clone(),
            needed_to: unknown,
        };
        walk.region(&kernel.body);
        let mut dead_after = vec![Vec::new(); walk.position + 1];
        for ((&defined, &needed), value) in walk.defined_at.iter().zip(&walk.needed_to).zip(0..) {
            if defined != 0 {
                dead_after[needed].push(Value(value));
            }
        }
        Self { defined_at: walk.defined_at, dead_after }
    }
}

struct Walk {
    position: usize,
    /// The enclosing loops, outermost first.
    loops: Vec<usize>,
    defined_at: Vec<usize>,
    needed_to: Vec<usize>,
}

impl Walk {
    fn region(&mut self, region: &[Inst]) {
        for inst in region {
            self.position += 1;
            inst.op.for_each_operand(|value| {
                // A value from outside a loop must survive all of its iterations.
                let defined = self.defined_at[value.index()];
                let entered = self.loops.get(self.loops.partition_point(|&start| start < defined));
                self.needed_to[value.index()] = entered.copied().unwrap_or(self.position);
            });
            for value in inst.results.iter() {
                self.defined_at[value.index()] = self.position;
                self.needed_to[value.index()] = self.position;
            }
            let outer_loops = self.loops.len();
            if matches!(inst.op, Op::Loop(..)) {
                self.loops.push(self.position);
            }
            inst.op.regions().for_each(|nested| self.region(nested));
            self.loops.truncate(outer_loops);
        }
    }
}
