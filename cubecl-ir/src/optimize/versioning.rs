//! Loop versioning, which hoists bounds checks out of a `For`.
//!
//! An index that grows steadily with the counter passes every check if its last value does, and
//! nothing wraps. That is tested before the loop, to choose between a copy without those checks and
//! the original. So a unit still faults at the same site, with the same index.

use super::bounds::is_unsigned;
use crate::BinaryOp::*;
use crate::dependence::Dependence;
use crate::walk::{contains, holds};
use crate::*;
use rustc_hash::{FxHashMap, FxHashSet};

/// The most instructions in a loop that is copied.
const MAX_COPIED: usize = 128;
/// A loop that is known to have fewer iterations would spend as much on the test as it saved.
const MIN_ITERATIONS: i128 = 8;
/// A loop that is nested deeper is left alone, so that the branch never passes a device's limit.
const MAX_NESTED: usize = 16;

pub(super) fn hoist_checks(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    let has_checked_loop = contains(
        &kernel.body,
        &|op| matches!(op, Op::For(.., body) if contains(body, &|op| matches!(op, Op::Assert(..)))),
    );
    if device.is_checker || !has_checked_loop {
        return kernel;
    }
    let (collective, body) = (steering_collectives(&kernel), std::mem::take(&mut kernel.body));
    let mut versioner = Versioner { b: Builder::new(kernel), collective, has_changed: false };
    versioner.append(body);
    let Versioner { b, has_changed, .. } = versioner;
    if has_changed { super::clean(b.finish(), device) } else { b.finish() }
}

pub(super) fn is_collective(op: &Op) -> bool {
    matches!(op, Op::Barrier(_) | Op::Plane(_) | Op::Matrix(_) | Op::Pipeline(_))
}

/// The instructions that decide whether units reach an operation that they run together. Units may
/// choose different versions of a loop, so these must keep their one.
pub(super) fn steering_collectives(kernel: &Kernel) -> FxHashSet<InstId> {
    let mut steers =
        Dependence::new(kernel).needed_by(|inst| holds(inst, is_collective)).into_iter();
    let mut ids = FxHashSet::default();
    Inst::visit(&kernel.body, &mut |inst| {
        ids.extend((steers.next() == Some(true)).then_some(inst.id));
    });
    ids
}

struct Versioner {
    b: Builder,
    collective: FxHashSet<InstId>,
    has_changed: bool,
}

impl Versioner {
    fn append(&mut self, region: Region) {
        for mut inst in region {
            self.b.location = inst.location;
            if let Some(Hoisted { test, passes, checks }) = self.hoist(&inst) {
                let (always, b) = (self.b.constant(true), &mut self.b);
                let values = checks.into_iter().map(|check| (check, always)).collect();
                let mut copier = Copier { values, labels: FxHashMap::default() };
                let unchecked = copier.copy(&inst, &mut b.kernel);
                b.extend(test);
                b.push(Op::If(passes, vec![unchecked], vec![inst]));
                self.has_changed = true;
                continue;
            }
            for nested in inst.op.regions_mut() {
                self.b.open();
                self.append(std::mem::take(nested));
                *nested = self.b.close();
            }
            self.b.extend([inst]);
        }
    }

    fn hoist(&mut self, inst: &Inst) -> Option<Hoisted> {
        let Op::For(_, start, end, ref body) = inst.op else { return None };
        let b = &mut self.b;
        let mut insts = Vec::new();
        Inst::visit(body, &mut |inst| insts.push(inst));
        let is_brief = (b.kernel[start].constant.zip(b.kernel[end].constant))
            .is_some_and(|(start, end)| end.to_int() - start.to_int() < MIN_ITERATIONS);
        let is_small = insts.len() <= MAX_COPIED && !insts.iter().any(|inst| inst.op.is_loop());
        let may_branch = b.depth() <= MAX_NESTED && !self.collective.contains(&inst.id);
        if is_brief || !is_small || !may_branch || !is_unsigned(b.elem(start)) {
            return None;
        }
        b.open();
        let (one, count) = (b.int(b.elem(start), 1), b.binary(Sub, end, start));
        let counter = (inst.results.first, Evolution::Affine { first: start, step: one });
        let (steps, values) = (b.binary(Sub, count, one), FxHashMap::from_iter([counter]));
        let mut analysis = Analysis { b, steps, values };
        let (mut passes, mut checks, mut is_worthwhile) =
            (analysis.b.constant(true), vec![], false);
        for inst in insts {
            analysis.add(inst);
            if let Op::Assert(check, ..) = inst.op
                && let Some(always) = analysis.always(check)
            {
                is_worthwhile |= matches!(analysis.of(check), Evolution::TrueIf(_));
                passes = analysis.b.binary(And, passes, always);
                checks.push(check);
            }
        }
        let test = b.close();
        is_worthwhile.then_some(Hoisted { test, passes, checks })
    }
}

/// The checks that one test before a loop can stand for.
struct Hoisted {
    /// It defines `passes`.
    test: Region,
    passes: Value,
    /// They are true in every iteration if `passes` is.
    checks: Vec<Value>,
}

/// How a value changes from one iteration to the next, in values that are defined before the loop.
#[derive(Clone, Copy)]
enum Evolution {
    Invariant(Value),
    /// It grows by `step`, and may wrap.
    Affine {
        first: Value,
        step: Value,
    },
    /// It is true in every iteration if this is.
    TrueIf(Value),
    Unknown,
}

struct Analysis<'a> {
    b: &'a mut Builder,
    /// One less than the loop's iterations.
    steps: Value,
    /// Those that the loop defines.
    values: FxHashMap<Value, Evolution>,
}

impl Analysis<'_> {
    fn of(&self, value: Value) -> Evolution {
        self.values.get(&value).copied().unwrap_or(Evolution::Invariant(value))
    }

    /// A `bool` that, if true, makes `condition` true in every iteration.
    fn always(&self, condition: Value) -> Option<Value> {
        match self.of(condition) {
            Evolution::Invariant(always) | Evolution::TrueIf(always) => Some(always),
            _ => None,
        }
    }

    fn add(&mut self, inst: &Inst) {
        for result in inst.results.iter() {
            let evolution = self.invariant(&inst.op, result).or_else(|| self.varying(&inst.op));
            self.values.insert(result, evolution.unwrap_or(Evolution::Unknown));
        }
    }

    /// Repeats before the loop a pure operation whose operands are invariant.
    fn invariant(&mut self, op: &Op, result: Value) -> Option<Evolution> {
        let (mut op, mut is_invariant) = (op.is_pure().then(|| op.clone())?, true);
        op.for_each_operand_mut(|operand| match self.of(*operand) {
            Evolution::Invariant(before) => *operand = before,
            _ => is_invariant = false,
        });
        is_invariant.then(|| Evolution::Invariant(self.b.value(op, self.b.elem(result))))
    }

    fn varying(&mut self, op: &Op) -> Option<Evolution> {
        use Evolution::*;
        let (Op::Binary(_, x, y) | Op::Compare(_, x, y)) = *op else { return None };
        if let Op::Binary(And, ..) = op {
            return Some(TrueIf(self.b.binary(And, self.always(x)?, self.always(y)?)));
        }
        Some(match (op, self.of(x), self.of(y)) {
            (&Op::Binary(op @ (Add | Sub), ..), Affine { first, step }, Invariant(other))
            | (&Op::Binary(op @ Add, ..), Invariant(other), Affine { first, step }) => {
                Affine { first: self.b.binary(op, first, other), step }
            }
            (&Op::Binary(op @ (Mul | Shl), ..), Affine { first, step }, Invariant(other))
            | (&Op::Binary(op @ Mul, ..), Invariant(other), Affine { first, step }) => {
                let [first, step] = [first, step].map(|part| self.b.binary(op, part, other));
                Affine { first, step }
            }
            (
                &Op::Compare(op @ (CompareOp::Lt | CompareOp::Le), ..),
                Affine { first, step },
                Invariant(len),
            ) => TrueIf(self.stays_below(op, first, step, len)),
            _ => return None,
        })
    }

    /// Whether `first + steps * step` compares with `len` by `op`, and does not wrap.
    fn stays_below(&mut self, op: CompareOp, first: Value, step: Value, len: Value) -> Value {
        let b = &mut *self.b;
        let (span, room) = (b.binary(Mul, self.steps, step), b.binary(Sub, len, first));
        let (starts_inside, ends_inside) = (b.compare(op, first, len), b.compare(op, span, room));
        let inside = b.binary(And, starts_inside, ends_inside);
        if b.kernel[step].constant.is_some_and(|step| step.bits() == 1) {
            return inside;
        }
        let (carry, zero) = (b.binary(MulHi, self.steps, step), b.int(b.elem(step), 0));
        let fits = b.compare(CompareOp::Eq, carry, zero);
        b.binary(And, inside, fits)
    }
}

/// Copies instructions, with new values and labels for those that they define.
struct Copier {
    /// What stands for a value in the copy. One that is here from the start is kept.
    values: FxHashMap<Value, Value>,
    labels: FxHashMap<Label, Label>,
}

impl Copier {
    fn copy(&mut self, inst: &Inst, kernel: &mut Kernel) -> Inst {
        let mut copy = [inst.clone()];
        Inst::visit_mut(&mut copy, &mut |inst| {
            inst.id = kernel.new_inst_id();
            inst.op.for_each_operand_mut(|value| *value = *self.values.get(value).unwrap_or(value));
            for (position, old) in inst.results.iter().enumerate() {
                let new = kernel.new_value(kernel[old].elem);
                kernel[new].name = kernel[old].name;
                self.values.entry(old).or_insert(new);
                inst.results.first = if position == 0 { new } else { inst.results.first };
            }
            match &mut inst.op {
                Op::Loop(label, _) | Op::For(label, ..) | Op::Block(label, _) => {
                    *label = *self.labels.entry(*label).or_insert(kernel.new_label());
                }
                Op::Break(label) => *label = *self.labels.get(label).unwrap_or(label),
                _ => {}
            }
        });
        let [copy] = copy;
        copy
    }
}
