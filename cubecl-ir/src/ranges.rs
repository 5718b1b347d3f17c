//! Range analysis, in terms of a launch's parameters and grid.
//!
//! Each integer gets a [`Term`], which says how its interval follows from those. A pass may rely on
//! an interval of the kernel's sample dispatch, and each launch then checks that in [`Assumptions`].

mod assumptions;
mod interval;

pub use assumptions::Assumptions;
pub(crate) use assumptions::{Term, TermId};
pub(crate) use interval::Interval;

use crate::walk::{final_break, slots_read_unset};
use crate::*;
use assumptions::{Requirement, Sample};
use rustc_hash::FxHashMap;

/// How many parts of one condition are looked at, which keeps a long chain from being quadratic.
const MAX_IMPLICATIONS: usize = 64;

#[derive(Default)]
pub(crate) struct Ranges {
    sample: Option<Sample>,
    terms: Vec<Term>,
    ids: FxHashMap<Term, TermId>,
    /// Each term's interval in any dispatch, and in the sample.
    always: Vec<Interval>,
    sampled: Vec<Interval>,
    results: Vec<Option<TermId>>,
    operands: FxHashMap<Value, [TermId; 2]>,
    required: Vec<Requirement>,
}

impl Ranges {
    pub(crate) fn of(kernel: &Kernel) -> Self {
        let mut ranges = Self { sample: kernel.assumptions.sample.clone(), ..Self::default() };
        let anything = |slot: &Variable| ranges.constant(Interval::of(slot.elem));
        let mut carried: Vec<_> = kernel.slots.iter().map(anything).collect();
        let mut initial = vec![ranges.constant(Interval::EMPTY); kernel.slots.len()];
        for slot in slots_read_unset(&kernel.body, kernel) {
            initial[slot.index()] = ranges.constant(Interval::point(0));
        }
        // The first walk takes a slot that a loop writes to hold anything, and bounds what is written
        // by the loop's conditions. The second starts from those bounds.
        for _ in 0..2 {
            ranges.results = vec![None; kernel.values.len()];
            let mut walk = Walk {
                kernel,
                ranges: &mut ranges,
                definitions: vec![None; kernel.values.len()],
                known: vec![Known::default(); kernel.values.len()],
                refined: Vec::new(),
                written: initial.clone(),
                carried: &carried,
                loops_writing: vec![0; kernel.slots.len()],
            };
            walk.region(&kernel.body, None);
            carried = walk.written;
        }
        ranges
    }

    pub(crate) fn term(&mut self, term: Term) -> TermId {
        *self.ids.entry(term).or_insert_with(|| {
            let sample = self.sample.as_ref().map(|sample| (&sample.params[..], sample.cube_count));
            self.always.push(term.evaluate(&self.always, None));
            self.sampled.push(term.evaluate(&self.sampled, sample));
            self.terms.push(term);
            self.terms.len() - 1
        })
    }

    pub(crate) fn constant(&mut self, interval: Interval) -> TermId {
        self.term(Term::Constant(interval))
    }

    pub(crate) fn union(&mut self, a: TermId, b: TermId) -> TermId {
        if a == b { a } else { self.term(Term::Union(a, b)) }
    }

    /// The range of an integer where it is defined.
    pub(crate) fn result(&self, value: Value) -> Option<TermId> {
        self.results[value.index()]
    }

    /// The ranges of the operands of the cast, comparison, binary operation or `For` on integers
    /// that defines `result`. Branches may have made them tighter than where they were defined.
    pub(crate) fn operands(&self, result: Value) -> [TermId; 2] {
        self.operands[&result]
    }

    /// Whether one of the `allowed` intervals contains `term` in every dispatch.
    pub(crate) fn proves(&self, term: TermId, allowed: &[Interval]) -> bool {
        allowed.iter().any(|&allowed| self.always[term].is_within(allowed))
    }

    /// Whether that is so in the sample dispatch. Every launch must then be like it.
    pub(crate) fn assume(&mut self, term: TermId, allowed: &'static [Interval]) -> bool {
        let holds = allowed.iter().any(|&allowed| self.sampled[term].is_within(allowed));
        if holds && !self.proves(term, allowed) {
            self.required.push(Requirement { term, allowed });
        }
        holds
    }

    /// Notes in `kernel` what has been assumed.
    pub(crate) fn commit(mut self, kernel: &mut Kernel) {
        self.required.sort_by_key(|requirement| requirement.term);
        self.required.dedup();
        kernel.assumptions.extend(self.terms, self.required);
    }
}

/// What holds of an integer at a point of the walk.
#[derive(Clone, Copy, Default)]
struct Known {
    range: Option<TermId>,
    /// From the last condition that put another value below it.
    exceeds: Option<LowerBound>,
}

#[derive(Clone, Copy)]
struct LowerBound {
    low: Value,
    /// The least distance from `low`.
    gap: u8,
}

struct Walk<'a> {
    kernel: &'a Kernel,
    ranges: &'a mut Ranges,
    definitions: Vec<Option<&'a Op>>,
    known: Vec<Known>,
    /// What conditions have replaced in `known`, to be put back where their region ends.
    refined: Vec<(Value, Known)>,
    /// For each slot, all that it has been set to so far, and all that the last walk found.
    written: Vec<TermId>,
    carried: &'a [TermId],
    /// For each slot, how many writes to it are in the loops around this point.
    loops_writing: Vec<i64>,
}

impl<'a> Walk<'a> {
    fn is_int(&self, value: Value) -> bool {
        self.kernel[value].elem.is_int()
    }

    fn range(&mut self, value: Value) -> TermId {
        let Variable { elem, constant, .. } = self.kernel[value];
        let interval = constant.map_or(Interval::of(elem), |c| Interval::point(c.to_int() as i64));
        self.known[value.index()].range.unwrap_or_else(|| self.ranges.constant(interval))
    }

    fn region(&mut self, region: &'a [Inst], assumption: Option<(Value, bool)>) {
        let mark = self.refined.len();
        assumption.into_iter().for_each(|(condition, truth)| self.refine(condition, truth));
        for inst in region {
            match inst.op {
                Op::If(condition, ref then, ref otherwise) => {
                    self.region(then, Some((condition, true)));
                    self.region(otherwise, Some((condition, false)));
                    if final_break(then).is_some() {
                        self.refine(condition, false);
                    }
                }
                Op::Loop(_, ref body) => self.repeat(body),
                Op::For(_, start, end, ref body) => {
                    let (counter, mark) = (inst.results.first, self.refined.len());
                    let bounds = [self.range(start), self.range(end)];
                    self.ranges.operands.insert(counter, bounds);
                    self.order(counter, end, 1);
                    self.order(start, counter, 0);
                    self.ranges.results[counter.index()] = self.known[counter.index()].range;
                    self.repeat(body);
                    self.forget(mark);
                }
                Op::Block(_, ref body) => self.region(body, None),
                Op::Set(slot, value) if self.is_int(value) => {
                    let range = self.range(value);
                    self.written[slot.index()] =
                        self.ranges.union(self.written[slot.index()], range);
                }
                _ if inst.results.count == 1 => self.define(inst.results.first, &inst.op),
                _ => {}
            }
        }
        self.forget(mark);
    }

    fn repeat(&mut self, body: &'a [Inst]) {
        self.count_writes(body, 1);
        self.region(body, None);
        self.count_writes(body, -1);
    }

    /// Undoes the refinements from `mark` on.
    fn forget(&mut self, mark: usize) {
        for (value, known) in self.refined.drain(mark..).rev() {
            self.known[value.index()] = known;
        }
    }

    /// The range of a `Select`'s operand. A difference is often chosen only if it does not wrap.
    fn chosen(&mut self, value: Value, condition: Value, truth: bool) -> TermId {
        let Some(op @ Op::Binary(BinaryOp::Sub, ..)) = self.definitions[value.index()] else {
            return self.range(value);
        };
        let mark = self.refined.len();
        self.refine(condition, truth);
        let range = self.compute(op, self.kernel[value].elem);
        self.forget(mark);
        range.unwrap_or_else(|| self.range(value))
    }

    fn count_writes(&mut self, body: &[Inst], change: i64) {
        Inst::visit(body, &mut |inst| {
            if let Op::Set(slot, _) = inst.op {
                self.loops_writing[slot.index()] += change;
            }
        });
    }

    fn define(&mut self, result: Value, op: &'a Op) {
        self.definitions[result.index()] = Some(op);
        if let Op::Binary(_, a, b) | Op::Compare(_, a, b) | Op::Cast(a @ b) = *op
            && self.is_int(a)
        {
            let operands = [self.range(a), self.range(b)];
            self.ranges.operands.insert(result, operands);
        }
        if self.is_int(result) {
            let range = self.compute(op, self.kernel[result].elem);
            self.known[result.index()] = Known { range, exceeds: None };
            self.ranges.results[result.index()] = range;
        }
    }

    fn compute(&mut self, op: &Op, elem: Elem) -> Option<TermId> {
        let up_to = |max: u32| Term::Constant(Interval::new(0, max.into()));
        let sampled_words = self.ranges.sample.as_ref().map_or(0, |sample| sample.params.len());
        let term = match *op {
            // The client fills in the first word, and any past the launch's own.
            Op::Param(word) if (1..sampled_words).contains(&(word as usize)) => Term::Param(word),
            Op::Builtin(Builtin::CubePos(axis)) => Term::CubePos(axis),
            Op::Builtin(Builtin::UnitPos(axis)) => up_to(self.kernel.cube_dim[axis as usize] - 1),
            Op::Builtin(Builtin::PlanePos) => up_to(self.kernel.units() - 1),
            Op::Builtin(Builtin::PlaneDim) => Term::Constant(Interval::new(1, 128)),
            Op::Builtin(Builtin::UnitPosPlane) => up_to(127),
            Op::Unary(op, _) if op.counts_bits() => up_to(64),
            Op::Unary(UnaryOp::Neg, a) => {
                let zero = self.ranges.constant(Interval::point(0));
                Term::Binary(BinaryOp::Sub, elem, zero, self.range(a))
            }
            Op::Binary(op, a, b) => match self.known[a.index()].exceeds {
                Some(LowerBound { low, gap }) if op == BinaryOp::Sub && low == b => {
                    Term::Excess(self.range(a), self.range(b), gap, elem)
                }
                _ => Term::Binary(op, elem, self.range(a), self.range(b)),
            },
            Op::Select(c, a, b) => Term::Union(self.chosen(a, c, true), self.chosen(b, c, false)),
            Op::Cast(a) | Op::Bitcast(a) if !self.kernel[a].elem.is_float() => match elem.bits() {
                64 => return Some(self.range(a)),
                _ => Term::Cast(elem, self.range(a)),
            },
            Op::Get(slot) if self.loops_writing[slot.index()] > 0 => {
                return Some(self.carried[slot.index()]);
            }
            Op::Get(slot) => return Some(self.written[slot.index()]),
            _ => return None,
        };
        Some(self.ranges.term(term))
    }

    /// Tightens what `condition` compares, from here to the end of the region.
    fn refine(&mut self, condition: Value, truth: bool) {
        use CompareOp::*;
        let mut pending = vec![(condition, truth)];
        for _ in 0..MAX_IMPLICATIONS {
            let Some((condition, truth)) = pending.pop() else { return };
            match self.definitions[condition.index()] {
                Some(&Op::Unary(UnaryOp::Not, a)) => pending.push((a, !truth)),
                Some(&Op::Binary(op, a, b))
                    if op == [BinaryOp::Or, BinaryOp::And][truth as usize] =>
                {
                    pending.extend([(a, truth), (b, truth)]);
                }
                Some(&Op::Compare(op, a, b)) if self.is_int(a) => {
                    let is_least =
                        self.kernel[b].constant == Some(Const::min_value(self.kernel[b].elem));
                    match (op, truth) {
                        (Lt | Le, true) => self.order(a, b, (op == Lt).into()),
                        (Lt | Le, false) => self.order(b, a, (op == Le).into()),
                        (Ne, true) | (Eq, false) if is_least => self.order(b, a, 1),
                        _ => {}
                    }
                }
                _ => {}
            }
        }
    }

    /// Notes that `low` is at least `gap` below `high`.
    fn order(&mut self, low: Value, high: Value, gap: u8) {
        let (elem, a, b) = (self.kernel[low].elem, self.range(low), self.range(high));
        let (below, above) = (Term::Below(a, b, gap, elem), Term::Above(b, a, gap, elem));
        let unchanged = self.known[low.index()].exceeds;
        for (value, term, exceeds) in
            [(low, below, unchanged), (high, above, Some(LowerBound { low, gap }))]
        {
            if self.kernel[value].constant.is_none() {
                let known = Known { range: Some(self.ranges.term(term)), exceeds };
                self.refined
                    .push((value, std::mem::replace(&mut self.known[value.index()], known)));
            }
        }
    }
}
