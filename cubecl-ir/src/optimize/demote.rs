//! Computes 64-bit integers in 32 bits where that changes nothing. It is what makes `usize` cheap.
//!
//! The low word of a sum or a product needs only its operands' low words, and an address needs only
//! that. Where the high word matters, as in a comparison or a quotient, range analysis may show that
//! it merely extends the low one.

use crate::BinaryOp::*;
use crate::Elem::{I32, U32};
use crate::ranges::{Interval, Ranges, TermId};
use crate::rewrite::{Emitter, Expr, rewrite};
use crate::*;

const UNSIGNED: Interval = Interval::of(U32);
const SIGNED: Interval = Interval::of(I32);
/// The quotient of the least `i32` by -1 needs 33 bits.
const DIVISIBLE: Interval = Interval::new(SIGNED.min + 1, i64::MAX);
const SHORT_SHIFT: Interval = Interval::new(0, 31);

pub(crate) fn is_long(elem: Elem) -> bool {
    elem.is_int() && elem.bits() == 64
}

/// How a value is computed.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Unchanged,
    /// In this 32-bit type.
    Demoted(Elem),
}

struct Plan<'a> {
    kernel: &'a Kernel,
    ranges: Ranges,
    forms: Vec<Form>,
    /// Whether anything reads a value's or a slot's high word.
    high_used: Vec<bool>,
    slot_high_used: Vec<bool>,
}

pub(super) fn demote(mut kernel: Kernel) -> Kernel {
    if !kernel.values.iter().any(|value| is_long(value.elem)) {
        return kernel;
    }
    let Plan { ranges, mut forms, high_used, slot_high_used, .. } = Plan::of(&kernel);
    ranges.commit(&mut kernel);
    let mut body = std::mem::take(&mut kernel.body);
    let mut b = Builder::new(kernel);
    demote_counters(&mut body, &mut b, &forms);
    b.extend(body);
    kernel = b.finish();
    forms.resize(kernel.values.len(), Form::Unchanged);
    for (slot, high_used) in kernel.slots.iter_mut().zip(slot_high_used) {
        if is_long(slot.elem) && !high_used {
            slot.elem = U32;
        }
    }
    rewrite(kernel, |e, inst| {
        if let Op::Set(slot, value) = inst.op {
            let elem = e.kernel()[slot].elem;
            e.set(slot, e.operand(value).cast(elem));
            return Some(Vec::new());
        }
        let result = inst.results.iter().next()?;
        let Form::Demoted(elem) = forms[result.index()] else { return None };
        let declared = e.elem(result);
        Some(vec![match in_32_bits(e, &inst.op, elem, declared) {
            low if is_long(declared) && high_used[result.index()] => low.cast(elem).cast(declared),
            value => value,
        }])
    })
}

/// Makes each demoted `For` count in 32 bits. Its old counter becomes a cast of the new one.
fn demote_counters(region: &mut Region, b: &mut Builder, forms: &[Form]) {
    for mut inst in std::mem::replace(region, Vec::with_capacity(region.len())) {
        inst.op.regions_mut().for_each(|nested| demote_counters(nested, b, forms));
        if let Op::For(_, start, end, body) = &mut inst.op
            && let Form::Demoted(elem) = forms[inst.results.first.index()]
        {
            let (long, short) = (inst.results, b.kernel.new_value(elem));
            (b.location, b.kernel[short].name) = (inst.location, b.kernel[long.first].name);
            region
                .extend(b.region(|b| (*start, *end) = (b.cast(*start, elem), b.cast(*end, elem))));
            body.splice(..0, b.region(|b| b.push_defining(Op::Cast(short), long)));
            inst.results = Results::one(short);
        }
        region.push(inst);
    }
}

/// `op` on its operands' low words, which are read as `elem`.
fn in_32_bits<'a>(e: &'a Emitter, op: &Op, elem: Elem, declared: Elem) -> Expr<'a> {
    let low = |value| e.operand(value).cast(elem);
    match *op {
        Op::Binary(Shl, a, amount) => {
            let amount = e.operand(amount);
            (amount & 32).eq(0).select(low(a) << amount, 0)
        }
        Op::Binary(Shr, a, amount) => low(a) >> e.operand(amount),
        Op::Binary(op, a, b) => low(a).binary(op, low(b)),
        Op::Unary(op, a) => low(a).unary(op),
        Op::Compare(op, a, b) => low(a).compare(op, low(b)),
        Op::Select(condition, a, b) => e.operand(condition).select(low(a), low(b)),
        Op::Get(slot) => e.get(slot).cast(elem),
        Op::Cast(a) | Op::Bitcast(a) if is_long(declared) => low(a),
        Op::Cast(a) => low(a).cast(declared),
        _ => unreachable!("no other operation is demoted"),
    }
}

impl<'a> Plan<'a> {
    fn of(kernel: &'a Kernel) -> Self {
        let mut plan = Self {
            kernel,
            ranges: Ranges::of(kernel),
            forms: vec![Form::Unchanged; kernel.values.len()],
            high_used: vec![false; kernel.values.len()],
            slot_high_used: vec![false; kernel.slots.len()],
        };
        let mut wrapping = vec![None; kernel.values.len()];
        let (mut written, mut pending) = (vec![Vec::new(); kernel.slots.len()], Vec::new());
        Inst::visit(&kernel.body, &mut |Inst { op, results, .. }| {
            let result = results.iter().next();
            if let Op::Set(slot, value) = *op {
                written[slot.index()].push(value);
            } else if let Some(result) = result.filter(|&result| plan.needs_only_low(op, result)) {
                (plan.forms[result.index()], wrapping[result.index()]) =
                    (Form::Demoted(U32), Some(op));
            } else if let Some((result, elem)) =
                result.and_then(|v| Some((v, plan.fitting(op, v)?)))
            {
                plan.forms[result.index()] = Form::Demoted(elem);
            } else {
                op.for_each_operand(|operand| pending.push(operand));
            }
        });
        while let Some(value) = pending.pop() {
            if !is_long(kernel[value].elem)
                || std::mem::replace(&mut plan.high_used[value.index()], true)
            {
                continue;
            }
            let Some(op) = wrapping[value.index()] else { continue };
            let elem = plan.ranges.result(value).and_then(|range| plan.type_for(range, true));
            plan.forms[value.index()] = elem.map_or(Form::Unchanged, Form::Demoted);
            if elem.is_none() {
                op.for_each_operand(|operand| pending.push(operand));
                if let Op::Get(slot) = *op {
                    plan.slot_high_used[slot.index()] = true;
                    pending.append(&mut written[slot.index()]);
                }
            }
        }
        plan
    }

    /// Whether `op` works on 64-bit integers, and its result's low word needs only theirs.
    fn needs_only_low(&self, op: &Op, result: Value) -> bool {
        let elem = |value: Value| self.kernel[value].elem;
        match *op {
            Op::Cast(a) | Op::Bitcast(a) if is_long(elem(a)) => elem(result).is_int(),
            _ if !is_long(elem(result)) => false,
            Op::Cast(a) => !elem(a).is_float(),
            Op::Binary(op, ..) => matches!(op, Add | Sub | Mul | And | Or | Xor | Shl),
            Op::Unary(op, _) => matches!(op, UnaryOp::Neg | UnaryOp::Not),
            Op::Select(..) | Op::Get(_) => true,
            _ => false,
        }
    }

    /// The 32-bit type in which `op` gives the same, since its 64-bit operands fit.
    fn fitting(&mut self, op: &Op, result: Value) -> Option<Elem> {
        let (Op::Binary(_, first, _)
        | Op::Compare(_, first, _)
        | Op::Cast(first)
        | Op::For(_, first, ..)) = *op
        else {
            return None;
        };
        let elem = Some(self.kernel[first].elem).filter(|&elem| is_long(elem))?;
        let [a, b] = self.ranges.operands(result);
        let both = self.ranges.union(a, b);
        match *op {
            // Extending the sign keeps unsigned numbers in order too.
            Op::Compare(op, ..)
                if !elem.is_signed() || matches!(op, CompareOp::Eq | CompareOp::Ne) =>
            {
                self.ranges.assume(both, &[UNSIGNED, SIGNED]).then_some(U32)
            }
            // A start that has wrapped below zero is past such an end in 32 bits too.
            Op::For(..) if !elem.is_signed() => {
                let ranges = &mut self.ranges;
                let fits =
                    ranges.assume(b, &[UNSIGNED]) && ranges.assume(both, &[UNSIGNED, SIGNED]);
                fits.then_some(U32)
            }
            Op::For(..) => self.type_for(both, true),
            Op::Binary(Shr, ..) if self.ranges.assume(b, &[SHORT_SHIFT]) => {
                self.type_for(a, elem.is_signed())
            }
            Op::Binary(Div, ..) if elem.is_signed() && !self.ranges.assume(a, &[DIVISIBLE]) => None,
            Op::Binary(Div | Rem | Min | Max, ..) | Op::Compare(..) | Op::Cast(_) => {
                self.type_for(both, elem.is_signed())
            }
            _ => None,
        }
    }

    /// A 32-bit type that holds `range`, by proof if there is one.
    fn type_for(&mut self, range: TermId, may_be_signed: bool) -> Option<Elem> {
        let types: &[(Elem, &[Interval])] = &[(U32, &[UNSIGNED]), (I32, &[SIGNED])];
        let mut types = types[..1 + usize::from(may_be_signed)].iter();
        let proved = types.clone().find(|(_, allowed)| self.ranges.proves(range, allowed));
        let found =
            proved.or_else(|| types.find(|(_, allowed)| self.ranges.assume(range, allowed)));
        found.map(|&(elem, _)| elem)
    }
}
