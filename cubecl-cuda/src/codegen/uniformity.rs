//! Finds the branches and loops that may split a plane.

use crate::arch::PLANE_WIDTH;
use cubecl_ir::{Builtin, Inst, Kernel, Label, Op, PlaneOp, Slot, Space, Value};
use std::collections::HashSet;

/// What may differ between the active units of one plane. It errs towards "may".
#[derive(Default)]
pub struct Uniformity {
    values: HashSet<Value>,
    slots: HashSet<Slot>,
    loops: HashSet<Label>,
}

/// Whether units may have parted since the kernel began, and since the innermost loop's turn did.
#[derive(Clone, Copy, Default)]
struct Split {
    in_kernel: bool,
    in_loop: bool,
}

impl Uniformity {
    pub fn of(kernel: &Kernel) -> Self {
        let mut found = Self::default();
        loop {
            // Only slots and loops carry a finding back to earlier instructions.
            let known = (found.slots.len(), found.loops.len());
            found.scan(kernel, &kernel.body, Split::default());
            if known == (found.slots.len(), found.loops.len()) {
                return found;
            }
        }
    }

    pub fn varies(&self, value: Value) -> bool {
        self.values.contains(&value)
    }

    /// Whether some units may leave the loop before others.
    pub fn splits(&self, label: Label) -> bool {
        self.loops.contains(&label)
    }

    fn scan(&mut self, kernel: &Kernel, region: &[Inst], split: Split) {
        for Inst { op, results, .. } in region {
            match *op {
                Op::If(condition, ..) => {
                    let here = self.varies(condition);
                    let inside =
                        Split { in_kernel: split.in_kernel | here, in_loop: split.in_loop | here };
                    op.regions().for_each(|branch| self.scan(kernel, branch, inside));
                }
                Op::Loop(label, ref body) => {
                    let in_kernel = split.in_kernel || self.splits(label);
                    self.scan(kernel, body, Split { in_kernel, in_loop: false });
                }
                Op::Break(label) if split.in_loop => _ = self.loops.insert(label),
                Op::Set(slot, value) if split.in_kernel || self.varies(value) => {
                    self.slots.insert(slot);
                }
                _ if self.result_varies(kernel, op) => self.values.extend(results.iter()),
                _ => {}
            }
        }
    }

    fn result_varies(&self, kernel: &Kernel, op: &Op) -> bool {
        use PlaneOp::{All, Any, Ballot, Reduce};
        match *op {
            Op::Builtin(Builtin::UnitPos(axis)) => {
                let step: u32 = kernel.cube_dim[..axis as usize].iter().product();
                !step.is_multiple_of(PLANE_WIDTH)
            }
            Op::Builtin(builtin) => builtin == Builtin::UnitPosPlane,
            Op::Get(slot) => self.slots.contains(&slot),
            Op::Load(access) => {
                let space = kernel[access.memory].space;
                !matches!(space, Space::Global { writable: false, .. }) || self.varies(access.index)
            }
            Op::Plane(All(_) | Any(_) | Ballot(_) | Reduce(..)) => false,
            Op::Plane(PlaneOp::Shuffle { lane, .. }) => self.varies(lane),
            _ => {
                let mut varies = !op.is_pure();
                op.for_each_operand(|operand| varies |= self.varies(operand));
                varies
            }
        }
    }
}
