//! Bounds of unsigned integers, and what a branch's condition implies. Between them they
//! prove most indices to be in range.

use super::facts::Computation;
use super::simplify::Simplifier;
use crate::*;

/// How many parts of one condition are looked at, which keeps a long chain from being quadratic.
const MAX_IMPLICATIONS: usize = 64;

pub(super) fn is_unsigned(elem: Elem) -> bool {
    elem.is_int() && !elem.is_signed()
}

/// The least number of the form `2ⁿ - 1` that is at least `bound`.
pub(super) fn covering_mask(bound: u64) -> u64 {
    u64::MAX.checked_shr(bound.leading_zeros()).unwrap_or(0)
}

impl Simplifier<'_> {
    /// The most that an unsigned value can be.
    pub(crate) fn bound(&self, value: Value) -> u64 {
        let most = Const::max_value(self.builder.elem(value)).bits();
        self.bits(value).unwrap_or(self.facts.of(value).bound.min(most))
    }

    pub(crate) fn tighten(&mut self, value: Value, bound: u64) {
        if bound < self.bound(value) {
            self.facts.learn(value).bound = bound;
        }
    }

    /// The least that an unsigned value can be.
    fn least(&self, value: Value) -> u64 {
        self.bits(value).unwrap_or(self.facts.of(value).least)
    }

    /// Notes the least that `op` gives `result`. [`Self::bound_of`] has shown that it does not wrap.
    pub(crate) fn note_least(&mut self, op: &Op, result: Value) {
        use BinaryOp::*;
        let (of, bits) = (|value| self.least(value), self.builder.elem(result).bits());
        let least = match *op {
            Op::Binary(Add, a, b) => of(a).saturating_add(of(b)),
            Op::Binary(Sub, a, b) => of(a).saturating_sub(self.bound(b)),
            Op::Binary(Mul, a, b) => of(a).saturating_mul(of(b)),
            Op::Binary(Div, a, b) => self.bits(b).and_then(|b| of(a).checked_div(b)).unwrap_or(0),
            Op::Binary(Shr, a, b) => self.bits(b).map_or(0, |b| of(a) >> (b % u64::from(bits))),
            Op::Binary(Max | Or, a, b) => of(a).max(of(b)),
            Op::Binary(Min, a, b) | Op::Select(_, a, b) => of(a).min(of(b)),
            Op::Cast(a) if is_unsigned(self.builder.elem(a)) => of(a),
            _ => 0,
        };
        if least > of(result) {
            self.facts.learn(result).least = least;
        }
    }

    /// The most that `op` can give, if its result is unsigned and cannot have wrapped.
    pub(crate) fn bound_of(&self, op: &Op, elem: Elem) -> Option<u64> {
        let bound = match *op {
            _ if !is_unsigned(elem) => return None,
            Op::Builtin(builtin) => self.builtin_count(builtin)?.saturating_sub(1).into(),
            Op::Unary(op, a) if op.counts_bits() => self.builder.elem(a).bits().into(),
            Op::Binary(op, a, b) => self.binary_bound(op, a, b)?,
            Op::Select(_, a, b) => self.bound(a).max(self.bound(b)),
            Op::Cast(a) if self.builder.elem(a) == Elem::Bool => 1,
            Op::Cast(a) if is_unsigned(self.builder.elem(a)) => self.bound(a),
            Op::Cast(a) if self.builder.elem(a).is_signed() => match *self.definition(a)? {
                Op::Binary(BinaryOp::And, _, mask) => {
                    self.builder.kernel[mask].constant?.to_int().try_into().ok()?
                }
                _ => return None,
            },
            _ => return None,
        };
        (bound <= Const::max_value(elem).bits()).then_some(bound)
    }

    /// A number that the builtin is less than.
    fn builtin_count(&self, builtin: Builtin) -> Option<u32> {
        let (kernel, planes) = (&self.builder.kernel, self.device.planes);
        Some(match builtin {
            Builtin::UnitPos(axis) => kernel.cube_dim[axis as usize],
            Builtin::CubePos(axis) => self.device.max_cube_count[axis as usize],
            Builtin::PlaneDim => planes?.max + 1,
            Builtin::UnitPosPlane => planes?.max,
            // Only then is every plane sure to be full.
            Builtin::PlanePos => match planes?.fixed() {
                Some(width) if kernel.cube_dim[0].is_multiple_of(width) => kernel.units() / width,
                _ => kernel.units(),
            },
        })
    }

    fn binary_bound(&self, op: BinaryOp, a: Value, b: Value) -> Option<u64> {
        use BinaryOp::*;
        let (x, y, bits) = (self.bound(a), self.bound(b), u64::from(self.builder.elem(a).bits()));
        match op {
            Add => x.checked_add(y),
            Sub => (self.least(a) >= y).then(|| x.saturating_sub(self.least(b))),
            Mul => x.checked_mul(y),
            Div => Some(x / self.bits(b).unwrap_or(1).max(1)),
            Rem => Some(x.min(y.saturating_sub(1))),
            Min | And => Some(x.min(y)),
            Max => Some(x.max(y)),
            Or | Xor => Some(covering_mask(x | y).min(x.saturating_add(y))),
            Shl if y < bits => x.checked_mul(1 << y),
            Shr => Some(x >> self.bits(b).map_or(0, |amount| amount % bits)),
            _ => None,
        }
    }

    /// The result of comparing integers, if their bounds or their being one value decide it.
    pub(crate) fn decide(&self, op: CompareOp, a: Value, b: Value) -> Option<bool> {
        use CompareOp::*;
        if a == b {
            return Some(matches!(op, Eq | Le));
        }
        match op {
            Lt if self.is_counter_below(a, b) => return Some(true),
            Le if self.is_counter_below(b, a) => return Some(false),
            _ if !is_unsigned(self.builder.elem(a)) => return None,
            _ => {}
        }
        let least = |value| self.least(value);
        let below = |a, b| self.bound(a) < least(b);
        let at_most = |a, b| self.bound(a) <= least(b) || self.adds_to(a, b);
        match op {
            Eq | Ne => (below(a, b) || below(b, a)).then_some(op == Ne),
            Lt => (below(a, b) || at_most(b, a)).then_some(below(a, b)),
            Le => (at_most(a, b) || below(b, a)).then_some(at_most(a, b)),
        }
    }

    /// Whether the unsigned `high` is `low` plus something, with no wrapping.
    fn adds_to(&self, low: Value, high: Value) -> bool {
        let [(x, less), (sum, more)] = [low, high].map(|value| self.base_and_offset(value));
        let rest = if sum == x { Some(0) } else { self.other_term(sum, x).map(|y| self.bound(y)) };
        let most = rest.and_then(|rest| self.bound(x).checked_add(rest)?.checked_add(more));
        let limit = Const::max_value(self.builder.elem(low)).bits();
        less <= more && most.is_some_and(|most| most <= limit)
    }

    /// Whether `value` is a counter whose end is at most `limit`.
    fn is_counter_below(&self, value: Value, limit: Value) -> bool {
        let mut pending = Vec::from_iter(self.facts.of(value).end);
        for _ in 0..MAX_IMPLICATIONS {
            let Some(end) = pending.pop() else { break };
            let order = Computation::scalar(Op::Compare(CompareOp::Le, end, limit), Elem::Bool);
            if end == limit || self.facts.computed(&order).and_then(|v| self.bits(v)) == Some(1) {
                return true;
            }
            if let Some(&Op::Binary(BinaryOp::Min, a, b)) = self.definition(end) {
                pending.extend([a, b]);
            }
        }
        false
    }

    /// Notes what holds in the body of a `For`.
    pub(crate) fn assume_counter(&mut self, counter: Value, start: Value, end: Value) {
        self.facts.learn(counter).end = Some(end);
        self.assume_comparison(CompareOp::Lt, counter, end);
        self.assume_comparison(CompareOp::Le, start, counter);
    }

    /// Notes that `condition` is `truth` from here to the end of the region.
    pub(crate) fn assume(&mut self, condition: Value, truth: bool) {
        let mut pending = vec![(condition, truth)];
        for _ in 0..MAX_IMPLICATIONS {
            let Some((condition, truth)) = pending.pop() else { return };
            self.facts.learn(condition).truth = Some(truth);
            match self.definition(condition) {
                Some(&Op::Unary(UnaryOp::Not, a)) => pending.push((a, !truth)),
                Some(&Op::Binary(BinaryOp::And, a, b)) if truth => {
                    pending.extend([(a, true), (b, true)]);
                }
                Some(&Op::Binary(BinaryOp::Or, a, b)) if !truth => {
                    pending.extend([(a, false), (b, false)]);
                }
                Some(&Op::Compare(op, a, b)) if self.builder.elem(a).is_int() => {
                    let (op, a, b) = if truth { (op, a, b) } else { opposite(op, a, b) };
                    self.assume_comparison(op, a, b);
                }
                _ => {}
            }
        }
    }

    fn assume_comparison(&mut self, op: CompareOp, a: Value, b: Value) {
        use CompareOp::*;
        let implied: &[_] = match op {
            Lt => &[(Lt, a, b), (Le, a, b), (Ne, a, b), (Ne, b, a)],
            _ => &[(op, a, b)],
        };
        for &(op, a, b) in implied {
            for ((op, a, b), truth) in [((op, a, b), true), (opposite(op, a, b), false)] {
                let result = self.builder.constant(truth);
                let comparison = Computation::scalar(Op::Compare(op, a, b), Elem::Bool);
                let earlier = self.facts.set_computed(comparison, result);
                if let Some(earlier) = earlier.filter(|&value| self.bits(value).is_none()) {
                    self.facts.learn(earlier).truth = Some(truth);
                }
            }
        }
        if op != Ne && is_unsigned(self.builder.elem(a)) {
            self.tighten(a, self.bound(b).saturating_sub((op == Lt).into()));
        }
    }
}

/// The comparison of integers that holds exactly when this one does not.
pub(super) fn opposite(op: CompareOp, a: Value, b: Value) -> (CompareOp, Value, Value) {
    match op {
        CompareOp::Eq => (CompareOp::Ne, a, b),
        CompareOp::Ne => (CompareOp::Eq, a, b),
        CompareOp::Lt => (CompareOp::Le, b, a),
        CompareOp::Le => (CompareOp::Lt, b, a),
    }
}
