//! Leaves loops as the only thing to break from, and the innermost as the only one.
//!
//! A block becomes a loop of one iteration. A break to an outer loop sets that loop's flag and leaves
//! the innermost, and each loop on the way out is followed by a test of the flag.

use crate::walk::{final_break, slots_read_unset};
use crate::*;

pub(super) fn lower(mut kernel: Kernel) -> Kernel {
    let body = std::mem::take(&mut kernel.body);
    let flags = vec![None; kernel.labels as usize];
    let mut exits = Exits { builder: Builder::new(kernel), flags };
    exits.region(body, None, &mut Vec::new());
    exits.builder.finish()
}

struct Exits {
    builder: Builder,
    /// For each label, the slot that is true while control is on its way out to it.
    flags: Vec<Option<Slot>>,
}

impl Exits {
    /// Appends `region`, and adds to `escapes` the flags with which it leaves `innermost`.
    fn region(&mut self, region: Region, innermost: Option<Label>, escapes: &mut Vec<Slot>) {
        for mut inst in region {
            self.builder.location = inst.location;
            match (inst.op, innermost) {
                (Op::Block(label, mut body), _) => {
                    if final_break(&body).is_none() {
                        body.extend(self.builder.region(|b| b.push(Op::Break(label))));
                    }
                    self.repeat(label, body, innermost, escapes);
                }
                (Op::Loop(label, body), _) => self.repeat(label, body, innermost, escapes),
                (Op::Break(label), Some(innermost)) if label != innermost => {
                    let (flag, raised) = (self.flag(label), self.builder.constant(true));
                    self.builder.set(flag, raised);
                    self.builder.push(Op::Break(innermost));
                    escapes.push(flag);
                }
                (op, _) => {
                    inst.op = op;
                    for nested in inst.op.regions_mut() {
                        self.builder.open();
                        self.region(std::mem::take(nested), innermost, escapes);
                        *nested = self.builder.close();
                    }
                    self.builder.extend([inst]);
                }
            }
        }
    }

    fn flag(&mut self, label: Label) -> Slot {
        let kernel = &mut self.builder.kernel;
        *self.flags[label.index()].get_or_insert_with(|| {
            let flag = kernel.new_slot(Elem::Bool);
            kernel[flag].name = Some("leaving");
            flag
        })
    }

    fn repeat(
        &mut self,
        label: Label,
        body: Region,
        outer: Option<Label>,
        escapes: &mut Vec<Slot>,
    ) {
        let mut passing = Vec::new();
        self.builder.open();
        self.region(body, Some(label), &mut passing);
        let (own, builder) = (self.flags[label.index()], &mut self.builder);
        let body = builder.close();
        if let Some(flag) = own {
            let lowered = builder.constant(false);
            builder.set(flag, lowered);
        }
        builder.push(Op::Loop(label, body));

        passing.retain(|&flag| Some(flag) != own);
        passing.sort_unstable();
        passing.dedup();
        let raised: Vec<Value> = passing.iter().map(|&flag| builder.get(flag)).collect();
        let any = raised.into_iter().reduce(|a, b| builder.binary(BinaryOp::Or, a, b));
        if let (Some(any), Some(outer)) = (any, outer) {
            builder.when(any, |builder| builder.push(Op::Break(outer)));
        }
        escapes.append(&mut passing);
    }
}

/// Spells out the zero that a slot starts with, where it may be read.
pub(super) fn initialize_slots(mut kernel: Kernel) -> Kernel {
    let unset = slots_read_unset(&kernel.body, &kernel);
    let initialize = |slot: Slot| {
        let op = Op::Set(slot, kernel.constant(Const::zero(kernel[slot].elem)));
        kernel.new_inst(op, Results::NONE, Location::default())
    };
    let first: Region = unset.into_iter().map(initialize).collect();
    kernel.body.splice(..0, first);
    kernel
}
