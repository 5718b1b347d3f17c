//! One walk through a kernel that does constant folding, common subexpression elimination (CSE),
//! forwarding of slots, if-conversion, and the removal of branches and checks that are decided.

use super::facts::{Computation, Facts};
use crate::rewrite::Replacements;
use crate::walk::final_break;
use crate::*;

/// A branch of up to this many cheap instructions becomes selects. That turns `a && b` into one
/// condition, from which both facts can be read.
const MAX_IF_CONVERTED: usize = 8;

pub(super) struct Simplifier<'a> {
    pub builder: Builder,
    pub device: &'a Capabilities,
    pub facts: Facts,
    /// The pure operation that defines each value.
    definitions: Vec<Option<Op>>,
    replacements: Replacements,
}

/// Whether control reaches the end of some instructions.
#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Continues,
    Leaves,
}

pub(super) fn simplify(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    let body = std::mem::take(&mut kernel.body);
    let zeros = (0..kernel.slots.len())
        .map(|slot| Some(kernel.constant(Const::zero(kernel.slots[slot].elem))))
        .collect();
    let mut simplifier = Simplifier {
        replacements: Replacements::new(&kernel),
        builder: Builder::new(kernel),
        device,
        facts: Facts::new(zeros),
        definitions: Vec::new(),
    };
    simplifier.inline(body);
    simplifier.builder.finish()
}

impl Simplifier<'_> {
    /// The bits of a constant.
    pub(crate) fn bits(&self, value: Value) -> Option<u64> {
        self.builder.kernel[value].constant.map(Const::bits)
    }

    pub(crate) fn definition(&self, value: Value) -> Option<&Op> {
        self.definitions.get(value.index())?.as_ref()
    }

    /// `value`, or the constant that it is known to be here.
    fn known(&mut self, value: Value) -> Value {
        self.facts.of(value).truth.map_or(value, |truth| self.builder.constant(truth))
    }

    fn resolve(&mut self, value: Value) -> Value {
        self.known(self.replacements.get(value))
    }

    fn replace(&mut self, old: Value, new: Value) {
        self.replacements.set(&mut self.builder.kernel, old, new);
    }

    /// The simplest value that equals a pure operation, which is appended if it must be.
    pub(crate) fn compute(&mut self, mut op: Op, elem: Elem) -> Value {
        if let Some(value) = self.builder.fold(&op, elem) {
            return value;
        }
        let bound = self.bound_of(&op, elem);
        if bound == Some(0) {
            return self.builder.int(elem, 0);
        }
        self.order_operands(&mut op);
        let value = self.identity(&op, elem).unwrap_or_else(|| self.cse(op.clone(), elem));
        self.note_alignment(&op, value);
        if let Some(bound) = bound {
            self.tighten(value, bound);
            self.note_least(&op, value);
        }
        self.known(value)
    }

    /// The result of an earlier `op` that is still in scope, or else of a new one.
    fn cse(&mut self, op: Op, elem: Elem) -> Value {
        let computation = Computation::scalar(op, elem);
        self.facts.computed(&computation).unwrap_or_else(|| {
            let value = self.builder.push_with_results(computation.op.clone(), elem, 1).first;
            self.definitions.resize(value.index(), None);
            self.definitions.push(Some(computation.op.clone()));
            self.facts.set_computed(computation, value);
            value
        })
    }

    /// Appends a region's instructions to the current region.
    fn inline(&mut self, region: Region) -> Flow {
        for inst in region {
            self.builder.location = inst.location;
            let flow = match inst.op {
                Op::If(condition, then, otherwise) => self.branch(condition, then, otherwise),
                Op::Loop(label, body) => {
                    self.facts.forget_writes(&body);
                    self.labelled(Op::Loop, label, body)
                }
                Op::For(label, start, end, body) => {
                    self.count(label, inst.results.first, [start, end], body);
                    Flow::Continues
                }
                Op::Block(label, body) => self.labelled(Op::Block, label, body),
                Op::Break(label) => {
                    self.builder.push(Op::Break(label));
                    Flow::Leaves
                }
                _ => {
                    self.straight(inst);
                    Flow::Continues
                }
            };
            if flow == Flow::Leaves {
                return flow;
            }
        }
        Flow::Continues
    }

    fn nested(&mut self, region: Region, assumption: Option<(Value, bool)>) -> (Region, Flow) {
        let mark = self.facts.mark();
        if let Some((condition, truth)) = assumption {
            self.assume(condition, truth);
        }
        self.builder.open();
        let flow = self.inline(region);
        self.facts.forget_since(mark);
        (self.builder.close(), flow)
    }

    fn labelled(&mut self, op: fn(Label, Region) -> Op, label: Label, body: Region) -> Flow {
        let (body, _) = self.nested(body, None);
        self.facts.forget_writes(&body);
        self.builder.push(op(label, body));
        Flow::Continues
    }

    fn count(&mut self, label: Label, old_counter: Value, bounds: [Value; 2], body: Region) {
        let [start, end] = bounds.map(|bound| self.resolve(bound));
        let is_empty = self.compute(Op::Compare(CompareOp::Le, end, start), Elem::Bool);
        if self.bits(is_empty) == Some(1) {
            return;
        }
        let counter = self.builder.kernel.new_value(self.builder.elem(start));
        self.replace(old_counter, counter);
        self.facts.forget_writes(&body);
        let mark = self.facts.mark();
        self.assume_counter(counter, start, end);
        let (body, _) = self.nested(body, None);
        self.facts.forget_since(mark);
        self.builder.push_defining(Op::For(label, start, end, body), Results::one(counter));
    }

    fn branch(&mut self, condition: Value, mut then: Region, mut otherwise: Region) -> Flow {
        let mut condition = self.resolve(condition);
        let only_second_leaves = final_break(&otherwise).is_some() && final_break(&then).is_none();
        if then.is_empty() || only_second_leaves {
            condition = self.compute(Op::Unary(UnaryOp::Not, condition), Elem::Bool);
            std::mem::swap(&mut then, &mut otherwise);
        }
        if let Some(truth) = self.bits(condition) {
            return self.inline(if truth != 0 { then } else { otherwise });
        }
        if self.is_cheap(&then) && self.is_cheap(&otherwise) {
            self.if_convert(then, condition, true);
            self.if_convert(otherwise, condition, false);
            return Flow::Continues;
        }
        let (then, flow) = self.nested(then, Some((condition, true)));
        if flow == Flow::Leaves {
            self.builder.push(Op::If(condition, then, Region::new()));
            self.assume(condition, false);
            return self.inline(otherwise);
        }
        let (otherwise, flow) = self.nested(otherwise, Some((condition, false)));
        self.facts.forget_writes(&then);
        match flow {
            Flow::Continues => self.facts.forget_writes(&otherwise),
            Flow::Leaves => self.assume(condition, true),
        }
        self.builder.push(Op::If(condition, then, otherwise));
        Flow::Continues
    }

    /// Whether a region is short, and is harmless to run when its condition is false. A division,
    /// a variable shift or a float's cast is not, since legal form leaves some operands undefined.
    fn is_cheap(&self, region: &[Inst]) -> bool {
        use BinaryOp::*;
        let cheap = |inst: &Inst| match inst.op {
            Op::Binary(Shl | Shr, _, amount) => self.bits(amount).is_some(),
            Op::Binary(op, ..) | Op::FastBinary(op, ..) => {
                matches!(op, Add | Sub | Mul | Min | Max | And | Or | Xor)
            }
            Op::Unary(op, _) | Op::FastUnary(op, _) => matches!(op, UnaryOp::Not | UnaryOp::Neg),
            Op::Cast(a) => !self.builder.elem(a).is_float(),
            Op::Get(_) | Op::Set(..) => true,
            ref op => op.is_pure(),
        };
        region.len() <= MAX_IF_CONVERTED && region.iter().all(cheap)
    }

    /// Runs a cheap region unconditionally, but keeps its writes only if `condition` is `taken`.
    fn if_convert(&mut self, region: Region, condition: Value, taken: bool) {
        for inst in region {
            if let Op::Set(slot, value) = inst.op {
                let (new, old) = (self.resolve(value), self.get(slot));
                let (a, b) = if taken { (new, old) } else { (old, new) };
                let value = self.compute(Op::Select(condition, a, b), self.builder.elem(a));
                self.set(slot, value);
            } else {
                self.straight(inst);
            }
        }
    }

    fn get(&mut self, slot: Slot) -> Value {
        self.facts.slot(slot).unwrap_or_else(|| {
            let value = self.builder.get(slot);
            self.builder.kernel[value].name = self.builder.kernel[slot].name;
            self.facts.set_slot(slot, Some(value));
            value
        })
    }

    fn set(&mut self, slot: Slot, value: Value) {
        if self.facts.slot(slot) != Some(value) {
            self.facts.set_slot(slot, Some(value));
            self.builder.set(slot, value);
        }
    }

    /// Simplifies an instruction that is not control flow.
    fn straight(&mut self, mut inst: Inst) {
        inst.op.for_each_operand_mut(|value| *value = self.resolve(*value));
        let result = inst.results.first;
        match inst.op {
            Op::Get(slot) => {
                let value = self.get(slot);
                self.replace(result, value);
            }
            Op::Set(slot, value) => self.set(slot, value),
            Op::Assert(condition, _, ref mut bounds) => {
                for bound in bounds.iter_mut().flatten() {
                    if let Some(&Op::Cast(short)) = self.definition(*bound)
                        && matches!(self.builder.elem(short), Elem::U32 | Elem::I32)
                        && self.builder.elem(*bound).bits() == 64
                    {
                        *bound = short;
                    }
                }
                if self.bits(condition) != Some(1) && !self.facts.of(condition).asserted {
                    self.facts.learn(condition).asserted = true;
                    self.builder.extend([inst]);
                    // No unit passes a trap. A checker keeps the guards, which other devices rely on.
                    let ends = self.device.traps && !self.device.is_checker;
                    if ends && self.bits(condition).is_none() {
                        self.assume(condition, true);
                    }
                }
            }
            Op::Load(_) | Op::Store(..) | Op::Atomic(..) => self.access(inst),
            op if op.is_pure() => {
                let value = self.compute(op, self.builder.elem(result));
                self.replace(result, value);
            }
            _ => self.builder.extend([inst]),
        }
    }

    fn access(&mut self, mut inst: Inst) {
        let Some(access) = inst.op.access_mut() else { return };
        let Memory { elem, space, .. } = self.builder.kernel[access.memory];
        let guard = access.guard.take_if(|guard| self.bits(*guard).is_some());
        if guard.is_some_and(|guard| self.bits(guard) == Some(0)) {
            let zero = self.builder.constant(Const::zero(elem));
            return inst.results.iter().for_each(|result| self.replace(result, zero));
        }
        if let (Op::Load(_), Space::Global { writable: false, .. }) = (&inst.op, space) {
            let load = Computation { op: inst.op.clone(), elem, results: inst.results.count };
            if let Some(first) = self.facts.computed(&load) {
                let earlier = Results { first, ..inst.results }.iter();
                return inst.results.iter().zip(earlier).for_each(|(a, b)| self.replace(a, b));
            }
            self.facts.set_computed(load, inst.results.first);
        }
        self.builder.extend([inst]);
    }
}
