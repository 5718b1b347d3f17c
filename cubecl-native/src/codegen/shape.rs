//! How each value differs between a plane's units: not at all, by a step from one to the next, or anyhow.
//!
//! Only the last kind needs a vector. An index whose step is one is a single load, and not a gather.

use cubecl_ir::*;
use rustc_hash::FxHashSet;

/// What is added from one unit to the next, wrapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Constant(u64),
    /// It is the same along the plane, and known only at run time.
    Variable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// The first unit's value, whose lowest `zeros` bits are zero, then steps. Only an integer of 32 or 64
    /// bits has a step that is not zero.
    Ramp {
        step: Step,
        zeros: u32,
    },
    Varying,
}

use self::Step::{Constant, Variable};
use Shape::{Ramp, Varying};

const UNIFORM: Shape = Ramp { step: Constant(0), zeros: 0 };

impl Shape {
    pub(super) fn is_uniform(self) -> bool {
        self.step() == Some(Constant(0))
    }

    pub(super) fn step(self) -> Option<Step> {
        match self {
            Ramp { step, .. } => Some(step),
            Varying => None,
        }
    }

    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Ramp { step, zeros }, Ramp { step: other, zeros: others }) => {
                Ramp { step: if step == other { step } else { Variable }, zeros: zeros.min(others) }
            }
            _ => Varying,
        }
    }
}

pub(super) struct Shapes<'k> {
    kernel: &'k Kernel,
    lanes: u32,
    values: Vec<Shape>,
    /// A slot has none until its first `Set` is seen.
    slots: Vec<Option<Shape>>,
    lifetimes: Vec<Lifetime>,
    /// The loops that units may leave at different times.
    splitting: FxHashSet<Label>,
    /// The `Set`s that must leave the value of a unit that is not there.
    masked: FxHashSet<InstId>,
    /// The regions around the instruction that is being looked at, outermost first.
    around: Vec<Around>,
    /// Where each region ends, counting instructions.
    ends: Vec<usize>,
    regions_entered: usize,
    has_changed: bool,
}

/// Where a slot is used.
#[derive(Clone, Default)]
struct Lifetime {
    /// The regions that hold every use, outermost first. It is set anew each time the last is entered.
    home: Option<Vec<usize>>,
    first_set: Option<InstId>,
    last_read: usize,
}

#[derive(Clone, Copy)]
struct Around {
    region: usize,
    /// Whether it is the body of a loop or a block, and whether that can come round again.
    is_body: bool,
    repeats: bool,
    /// Whether only some of the units that were outside it may be in it.
    diverges: bool,
}

impl<'k> Shapes<'k> {
    pub(super) fn of(kernel: &'k Kernel, lanes: u32) -> Self {
        let constant = |value: &cubecl_ir::Variable| Ramp {
            step: Constant(0),
            zeros: value.constant.map_or(0, |constant| constant.bits().trailing_zeros()),
        };
        let mut shapes = Self {
            kernel,
            lanes,
            values: kernel.values.iter().map(constant).collect(),
            slots: vec![None; kernel.slots.len()],
            lifetimes: vec![Lifetime::default(); kernel.slots.len()],
            splitting: FxHashSet::default(),
            masked: FxHashSet::default(),
            around: Vec::new(),
            ends: Vec::new(),
            regions_entered: 0,
            has_changed: true,
        };
        shapes.find_lifetimes(&kernel.body, &mut Vec::new(), &mut 0);
        while std::mem::take(&mut shapes.has_changed) {
            shapes.regions_entered = 0;
            shapes.region(&kernel.body, false, false);
        }
        shapes
    }

    pub(super) fn value(&self, value: Value) -> Shape {
        self.values[value.index()]
    }

    pub(super) fn slot(&self, slot: Slot) -> Shape {
        self.slots[slot.index()].unwrap_or(UNIFORM)
    }

    pub(super) fn splits(&self, label: Label) -> bool {
        self.splitting.contains(&label)
    }

    pub(super) fn is_masked(&self, set: &Inst) -> bool {
        self.masked.contains(&set.id)
    }

    fn find_lifetimes(&mut self, region: &[Inst], path: &mut Vec<usize>, position: &mut usize) {
        let own = self.ends.len();
        self.ends.push(0);
        path.push(own);
        for inst in region {
            *position += 1;
            if let Op::Get(slot) | Op::Set(slot, _) = inst.op {
                let lifetime = &mut self.lifetimes[slot.index()];
                let home = lifetime.home.get_or_insert_with(|| path.clone());
                home.truncate(home.iter().zip(&*path).take_while(|(a, b)| a == b).count());
                lifetime.first_set.get_or_insert(inst.id);
                if matches!(inst.op, Op::Get(_)) {
                    lifetime.last_read = *position;
                }
            }
            inst.op.regions().for_each(|nested| self.find_lifetimes(nested, path, position));
        }
        path.pop();
        self.ends[own] = *position;
    }

    fn region(&mut self, region: &[Inst], is_body: bool, diverges: bool) {
        let repeats = is_body && super::iterates(region);
        self.around.push(Around { region: self.regions_entered, is_body, repeats, diverges });
        self.regions_entered += 1;
        for inst in region {
            match &inst.op {
                Op::If(condition, ..) => {
                    let diverges = !self.value(*condition).is_uniform();
                    inst.op.regions().for_each(|arm| self.region(arm, false, diverges));
                }
                Op::Loop(label, body) => self.region(body, true, self.splits(*label)),
                Op::Break(label) => {
                    let mut arms = self.around.iter().rev().take_while(|one| !one.is_body);
                    if arms.any(|arm| arm.diverges) {
                        self.has_changed |= self.splitting.insert(*label);
                    }
                }
                Op::Set(slot, value) => self.set(inst, *slot, *value),
                _ => {
                    for result in inst.results.iter() {
                        self.values[result.index()] =
                            self.result(&inst.op, self.kernel[result].elem);
                    }
                }
            }
        }
        self.around.pop();
    }

    /// A unit that is not there needs its old value only if it can come to read the slot: after the
    /// region that it missed, or in a later iteration of a loop around that.
    fn set(&mut self, inst: &Inst, slot: Slot, value: Value) {
        let Lifetime { home, first_set, last_read } = &self.lifetimes[slot.index()];
        let within = &self.around[home.as_ref().map_or(0, Vec::len)..];
        let is_masked = within.iter().rposition(|one| one.diverges).is_some_and(|missed| {
            *last_read > self.ends[within[missed].region]
                || within[..missed].iter().any(|one| one.repeats)
        });
        let new = if is_masked { Varying } else { self.value(value) };
        // No unit has a value before the first.
        if is_masked && (*first_set != Some(inst.id) || within.iter().any(|one| one.repeats)) {
            self.masked.insert(inst.id);
        }
        let old = &mut self.slots[slot.index()];
        let joined = Some(old.map_or(new, |old| old.join(new)));
        self.has_changed |= std::mem::replace(old, joined) != joined;
    }

    fn result(&self, op: &Op, elem: Elem) -> Shape {
        let mut is_uniform = true;
        op.for_each_operand(|operand| is_uniform &= self.value(operand).is_uniform());
        let otherwise = if is_uniform { UNIFORM } else { Varying };
        let ramps = elem.is_int() && elem.bits() >= 32;
        match *op {
            Op::Builtin(builtin) => self.builtin(builtin),
            Op::Get(slot) => self.slot(slot),
            Op::Binary(op, a, b) if ramps => self.binary(op, a, b, elem).unwrap_or(otherwise),
            Op::Cast(a) | Op::Bitcast(a) if ramps => self.cast(a, elem).unwrap_or(otherwise),
            Op::Select(test, a, b) if self.value(test).is_uniform() => {
                self.value(a).join(self.value(b))
            }
            // No multiple of a power of two lies among a ramp that differs only below that.
            Op::Compare(CompareOp::Lt, ramp, bound) | Op::Compare(CompareOp::Le, bound, ramp) => {
                match (self.lane_bits(ramp), self.value(bound)) {
                    (Some(bits), Ramp { step: Constant(0), zeros }) if zeros >= bits.end => UNIFORM,
                    _ => otherwise,
                }
            }
            Op::Load(access) if matches!(self.kernel[access.memory].space, Space::Local(_)) => {
                Varying
            }
            Op::Plane(PlaneOp::Reduce(..) | PlaneOp::All(_) | PlaneOp::Any(_))
            | Op::Plane(PlaneOp::Ballot(_)) => UNIFORM,
            Op::Plane(PlaneOp::Shuffle { value, lane }) => {
                let is_one = self.value(value).is_uniform() || self.value(lane).is_uniform();
                if is_one { UNIFORM } else { Varying }
            }
            Op::Atomic(..) | Op::Plane(_) | Op::Matrix(MatrixOp::Get(..)) => Varying,
            _ => otherwise,
        }
    }

    fn builtin(&self, builtin: Builtin) -> Shape {
        let (lanes, dim) = (self.lanes, self.kernel.cube_dim);
        let counting = Ramp { step: Constant(1), zeros: lanes.ilog2() };
        match builtin {
            Builtin::UnitPosPlane => counting,
            Builtin::UnitPos(axis) => {
                let (before, after) = (&dim[..axis as usize], &dim[axis as usize + 1..]);
                let stride: u32 = before.iter().product();
                let is_last = after.iter().all(|&len| len == 1);
                match stride {
                    1 if is_last || dim[axis as usize].is_multiple_of(lanes) => counting,
                    _ if stride.is_multiple_of(lanes) => UNIFORM,
                    _ => Varying,
                }
            }
            _ => UNIFORM,
        }
    }

    /// The bits in which a ramp's units differ, if they are zero in the first, so that nothing carries.
    fn lane_bits(&self, value: Value) -> Option<std::ops::Range<u32>> {
        let Ramp { step: Constant(step @ 1..), zeros } = self.value(value) else { return None };
        let end = step.checked_mul((self.lanes - 1).into())?.ilog2() + 1;
        let is_clear = end <= zeros && end < self.kernel[value].elem.bits();
        is_clear.then_some(step.trailing_zeros()..end)
    }

    fn cast(&self, a: Value, to: Elem) -> Option<Shape> {
        let (from, Ramp { step, zeros }) = (self.kernel[a].elem, self.value(a)) else {
            return None;
        };
        let cannot_wrap = step == Constant(0) || self.lane_bits(a).is_some();
        (from.is_int() && (to.bits() <= from.bits() || cannot_wrap))
            .then(|| Ramp { step: wrapped(step, to), zeros: zeros.min(from.bits()) })
    }

    fn binary(&self, op: BinaryOp, a: Value, b: Value, elem: Elem) -> Option<Shape> {
        use BinaryOp::*;
        let (Ramp { step: a_step, zeros: a_zeros }, Ramp { step: b_step, zeros: b_zeros }) =
            (self.value(a), self.value(b))
        else {
            return None;
        };
        let ramp =
            |step, zeros: u32| Some(Ramp { step: wrapped(step, elem), zeros: zeros.min(64) });
        let (least, constant) = (a_zeros.min(b_zeros), self.kernel[b].constant.map(Const::bits));
        let scaled = |factor: Option<u64>| match (a_step, factor) {
            (Constant(0), _) => Constant(0),
            (Constant(step), Some(factor)) => Constant(step.wrapping_mul(factor)),
            _ => Variable,
        };
        match (op, a_step, b_step) {
            (Add, Constant(x), Constant(y)) => return ramp(Constant(x.wrapping_add(y)), least),
            (Sub, Constant(x), Constant(y)) => return ramp(Constant(x.wrapping_sub(y)), least),
            (Add | Sub, ..) => return ramp(Variable, least),
            (Mul, _, Constant(0)) => return ramp(scaled(constant), a_zeros + b_zeros),
            (Shl, _, Constant(0)) => {
                let amount = constant.map(|amount| amount as u32);
                return ramp(scaled(amount.map(|n| 1 << n)), a_zeros + amount.unwrap_or(0));
            }
            (And, Constant(0), Constant(0)) => return ramp(a_step, a_zeros.max(b_zeros)),
            (Or | Xor | Min | Max, Constant(0), Constant(0)) => return ramp(a_step, least),
            (Mul | And | Or | Xor, Constant(0), _) => return self.binary(op, b, a, elem),
            (_, _, Constant(0)) => {}
            _ => return None,
        }
        let (bits, Constant(step)) = (self.lane_bits(a)?, a_step) else { return None };
        let differing = (1 << bits.end) - (1 << bits.start);
        match (op, constant) {
            (Or | Xor, _) | (Rem, Some(_)) if b_zeros >= bits.end => ramp(a_step, least),
            (Div, Some(_)) if b_zeros >= bits.end && !elem.is_signed() => Some(UNIFORM),
            (And, _) if b_zeros >= bits.end => ramp(Constant(0), a_zeros.max(b_zeros)),
            (And, Some(mask)) if mask & differing == differing => ramp(a_step, a_zeros),
            (Shr, Some(amount)) if amount >= bits.end.into() => {
                ramp(Constant(0), a_zeros.saturating_sub(amount as u32))
            }
            (Shr, Some(amount)) if amount <= bits.start.into() => {
                ramp(Constant(step >> amount), a_zeros - amount as u32)
            }
            _ => None,
        }
    }
}

fn wrapped(step: Step, elem: Elem) -> Step {
    match step {
        Constant(step) => Constant(Const::from_bits(elem, step).bits()),
        Variable => Variable,
    }
}
