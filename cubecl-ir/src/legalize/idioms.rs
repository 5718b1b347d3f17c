//! Hides from NVIDIA's compilers what they recognise, and then get wrong.
//!
//! All of them take `|x| >= 0` to hold of a NaN. The one for shaders also drops the rounding of an `f16` that
//! is widened again, and miscompiles operations on 8, 16 and 64 bits that it has pieced together.

use super::fragile::never;
use crate::*;
use std::collections::HashSet;

/// The values of which a compiler may still know that a source made them.
fn reached_from(kernel: &Kernel, is_source: impl Fn(&Op, Elem) -> bool) -> HashSet<Value> {
    use BinaryOp::{Max, Min};
    made_by(kernel, is_source, |op, _| {
        matches!(op, Op::Select(..) | Op::Unary(UnaryOp::Neg, _) | Op::Binary(Min | Max, ..))
    })
}

struct Idioms {
    /// Floats of a known range.
    bounded: HashSet<Value>,
    /// Halves that were rounded from wider floats.
    rounded: HashSet<Value>,
    recurrences: HashSet<Value>,
    in_shaders: bool,
}

impl Idioms {
    fn of(kernel: &Kernel, in_shaders: bool) -> Self {
        use UnaryOp::{Abs, Cos, Exp, Exp2, Sin};
        let bounded = reached_from(kernel, |op, elem| match op {
            Op::Unary(op, _) | Op::FastUnary(op, _) => {
                elem == Elem::F32 && matches!(op, Abs | Exp | Exp2 | Sin | Cos)
            }
            _ => false,
        });
        let rounded = reached_from(kernel, |op, elem| {
            in_shaders && elem == Elem::F16 && matches!(op, Op::Cast(_))
        });
        let recurrences = if in_shaders { recurrences(kernel) } else { HashSet::new() };
        Self { bounded, rounded, recurrences, in_shaders }
    }

    /// Which operand of `inst` must be hidden, if any.
    fn exposed(&self, inst: &Inst, kernel: &Kernel) -> Option<usize> {
        use {BinaryOp::*, CompareOp::*};
        let is_bounded = |value| self.bounded.contains(&value);
        let is_long = |value: Value| kernel[value].elem.is_int() && kernel[value].elem.bits() == 64;
        let variable = |first: Value| usize::from(kernel[first].constant.is_some());
        let result = inst.results.first;
        match inst.op {
            Op::Compare(Lt | Le, a, b) if is_bounded(a) || is_bounded(b) => {
                Some(usize::from(is_bounded(a)))
            }
            _ if !self.in_shaders => None,
            Op::Binary(_, a, _) if self.recurrences.contains(&result) => Some(variable(a)),
            Op::Cast(a) if self.rounded.contains(&a) => Some(0),
            Op::Cast(a) => {
                let (from, to) = (kernel[a].elem, kernel[result].elem);
                (from.is_int() && to.is_int() && from.bits() == 32 && to.bits() < 32).then_some(0)
            }
            Op::Compare(Lt | Le, a, _) | Op::Binary(Min | Max, a, _) if is_long(a) => {
                Some(variable(a))
            }
            _ => None,
        }
    }

    fn append(&self, b: &mut Builder, region: Region, never: Value) {
        for mut inst in region {
            for nested in inst.op.regions_mut() {
                *nested = b.region(|b| self.append(b, std::mem::take(nested), never));
            }
            b.location = inst.location;
            if let Some(exposed) = self.exposed(&inst, &b.kernel) {
                let mut positions = 0..;
                inst.op.for_each_operand_mut(|operand| {
                    if positions.next() == Some(exposed) {
                        *operand = hidden(b, *operand, never);
                    }
                });
            }
            b.extend([inst]);
        }
    }
}

/// `value`, through an operation that changes nothing, though a driver cannot tell.
fn hidden(b: &mut Builder, value: Value, never: Value) -> Value {
    let elem = b.elem(value);
    if elem == Elem::F16 {
        let [other, one] = [3.0, 1.0].map(|factor| b.constant(Const::from_float(elem, factor)));
        let one = b.select(never, other, one);
        return b.binary(BinaryOp::Mul, value, one);
    }
    let word = if elem.is_float() { elem.unsigned() } else { elem };
    let [ones, zero] = [-1, 0].map(|bits| b.int(word, bits));
    let (bits, zero) = (b.bitcast(value, word), b.select(never, ones, zero));
    let bits = b.binary(BinaryOp::Xor, bits, zero);
    b.bitcast(bits, elem)
}

/// This runs after the optimiser, which would remove what it adds.
pub(super) fn hide(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    if !device.bounds_nans {
        return kernel;
    }
    let (idioms, mut any) = (Idioms::of(&kernel, device.fragile_idioms), false);
    Inst::visit(&kernel.body, &mut |inst| any |= idioms.exposed(inst, &kernel).is_some());
    if !any {
        return kernel;
    }
    let body = std::mem::take(&mut kernel.body);
    let mut b = Builder::new(kernel);
    let never = never(&mut b);
    idioms.append(&mut b, body, never);
    b.finish()
}
