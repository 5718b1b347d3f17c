//! Rust's operators and number methods on one lane, in terms of the IR's operations.

use crate::trace::{Comparison, Lanes};
use cubecl_ir::BinaryOp::{self, *};
use cubecl_ir::CompareOp::{Eq, Le, Lt, Ne};
use cubecl_ir::UnaryOp::{Abs, CountOnes, LeadingZeros, Neg, Not, Trunc};
use cubecl_ir::{Builder, CompareOp, Const, Elem, Op, Value};

/// The constant `number`, in the type of `like`.
fn number(b: &mut Builder, like: Value, number: i64) -> Value {
    b.int(b.elem(like), number)
}

/// `x op number`.
pub(crate) fn with(b: &mut Builder, op: BinaryOp, x: Value, operand: i64) -> Value {
    let elem = if matches!(op, Shl | Shr) { Elem::U32 } else { b.elem(x) };
    let operand = b.int(elem, operand);
    b.binary(op, x, operand)
}

fn is(b: &mut Builder, x: Value, op: CompareOp, operand: i64) -> Value {
    let operand = number(b, x, operand);
    b.compare(op, x, operand)
}

/// `x op y`, which faults where Rust panics.
pub(crate) fn binary(b: &mut Builder, op: BinaryOp, x: Value, y: Value) -> Value {
    let elem = b.elem(x);
    if elem.is_int() && matches!(op, Div | Rem) {
        let nonzero = is(b, y, Ne, 0);
        b.assert(nonzero, "division by zero");
        let fits = elem.is_signed().then(|| is(b, y, Ne, -1));
        if let Some(fits) = fits.filter(|&fits| b.kernel[fits].constant != Some(true.into())) {
            let min = b.constant(Const::min_value(elem));
            let above_min = b.compare(Ne, x, min);
            let fits = b.binary(Or, fits, above_min);
            b.assert(fits, "division with overflow");
        }
    }
    // `flag && x` is as known as `flag` is, when that decides it.
    if elem == Elem::Bool && matches!(op, And | Or) {
        let deciding = b.constant(op == Or);
        if [x, y].contains(&deciding) {
            return deciding;
        }
    }
    let y = if matches!(op, Shl | Shr) { b.cast(y, Elem::U32) } else { y };
    b.binary(op, x, y)
}

pub(crate) fn to_bits(b: &mut Builder, [x]: [Value; 1]) -> Value {
    b.bitcast(x, b.elem(x).unsigned())
}

/// Regroups the bits of `lanes` into lanes of type `to`.
pub(crate) fn reinterpret(b: &mut Builder, lanes: &[Value], to: Elem) -> Lanes {
    if b.elem(lanes[0]) == to {
        return lanes.into();
    }
    let (from, unsigned) = (b.elem(lanes[0]).bits(), to.unsigned());
    let piece = from.min(to.bits());
    let mut pieces = Lanes::new();
    for &lane in lanes {
        let bits = to_bits(b, [lane]);
        for shift in (0..from).step_by(piece as usize) {
            let low = with(b, Shr, bits, shift.into());
            pieces.push(b.cast(low, unsigned));
        }
    }
    let join = |pieces: &[Value]| {
        let bits = pieces.iter().zip(0..).skip(1).fold(pieces[0], |low, (&high, position)| {
            let high = with(b, Shl, high, position * i64::from(piece));
            b.binary(Or, low, high)
        });
        b.bitcast(bits, to)
    };
    pieces.chunks((to.bits() / piece) as usize).map(join).collect()
}

/// Compares magnitudes as bits, since a shader compiler may assume that no float is special.
pub(crate) fn compare_to_infinity(b: &mut Builder, x: Value, op: Comparison) -> Value {
    let (elem, bits) = (b.elem(x), to_bits(b, [x]));
    let magnitude = with(b, And, bits, i64::MAX >> (64 - elem.bits()));
    let infinity = match (elem, op) {
        // It has no infinity, and one magnitude that is a NaN.
        (Elem::E4M3, Comparison::Eq) => return b.constant(false),
        (Elem::E4M3, Comparison::Lt) => Const::from_float(elem, f64::NAN),
        _ => Const::from_literal(elem, f64::INFINITY),
    };
    let infinity = b.int(elem.unsigned(), infinity.bits());
    op.of(b, magnitude, infinity)
}

pub(crate) fn is_sign_negative(b: &mut Builder, [x]: [Value; 1]) -> Value {
    let bits = to_bits(b, [x]);
    let sign = with(b, Shr, bits, i64::from(b.elem(x).bits()) - 1);
    is(b, sign, Ne, 0)
}

pub(crate) fn copysign(b: &mut Builder, [x, sign]: [Value; 2]) -> Value {
    let (elem, [x, sign]) = (b.elem(x), [x, sign].map(|value| to_bits(b, [value])));
    let magnitude_mask = i64::MAX >> (64 - elem.bits());
    let (magnitude, sign) = (with(b, And, x, magnitude_mask), with(b, And, sign, !magnitude_mask));
    let bits = b.binary(Or, magnitude, sign);
    b.bitcast(bits, elem)
}

pub(crate) fn signum(b: &mut Builder, [x]: [Value; 1]) -> Value {
    let (elem, one) = (b.elem(x), number(b, x, 1));
    if elem.is_float() {
        let nan = compare_to_infinity(b, x, Comparison::Gt);
        let unit = copysign(b, [one, x]);
        return b.select(nan, x, unit);
    }
    let at_most_one = b.binary(Min, x, one);
    if elem.is_signed() { with(b, Max, at_most_one, -1) } else { at_most_one }
}

pub(crate) fn abs(b: &mut Builder, [x]: [Value; 1]) -> Value {
    let elem = b.elem(x);
    if elem.is_float() || elem.is_signed() { b.unary(Abs, x) } else { x }
}

/// Unlike `min` and `max`, this keeps a NaN.
pub(crate) fn clamp(b: &mut Builder, [x, min, max]: [Value; 3]) -> Value {
    let ordered = b.compare(Le, min, max);
    b.assert(ordered, "clamp's minimum is above its maximum, or one is NaN");
    let (below, above) = (b.compare(Lt, x, min), b.compare(Lt, max, x));
    let x = b.select(below, min, x);
    b.select(above, max, x)
}

pub(crate) fn rem_euclid(b: &mut Builder, [x, y]: [Value; 2]) -> Value {
    let (rest, step) = (binary(b, Rem, x, y), abs(b, [y]));
    let (negative, raised) = (is(b, rest, Lt, 0), b.binary(Add, rest, step));
    b.select(negative, raised, rest)
}

pub(crate) fn div_euclid(b: &mut Builder, [x, y]: [Value; 2]) -> Value {
    let (quotient, rest) = (binary(b, Div, x, y), b.binary(Rem, x, y));
    let quotient = if b.elem(x).is_float() { b.unary(Trunc, quotient) } else { quotient };
    let (up, down) = (with(b, Add, quotient, 1), with(b, Sub, quotient, 1));
    let (downward, negative) = (is(b, y, Lt, 0), is(b, rest, Lt, 0));
    let moved = b.select(downward, up, down);
    b.select(negative, moved, quotient)
}

pub(crate) fn div_ceil(b: &mut Builder, [x, y]: [Value; 2]) -> Value {
    let (quotient, rest) = (binary(b, Div, x, y), b.binary(Rem, x, y));
    let mut up = is(b, rest, Ne, 0);
    if b.elem(x).is_signed() {
        let signs = b.binary(Xor, x, y);
        let differ = is(b, signs, Lt, 0);
        let positive = b.unary(Not, differ);
        up = b.binary(And, up, positive);
    }
    let up = b.cast(up, b.elem(x));
    b.binary(Add, quotient, up)
}

pub(crate) fn next_multiple_of(b: &mut Builder, [x, y]: [Value; 2]) -> Value {
    let multiples = div_ceil(b, [x, y]);
    b.binary(Mul, multiples, y)
}

pub(crate) fn is_multiple_of(b: &mut Builder, [x, y]: [Value; 2]) -> Value {
    let (by_zero, rest) = (is(b, y, Eq, 0), b.binary(Rem, x, y));
    let rest = b.select(by_zero, x, rest);
    is(b, rest, Eq, 0)
}

pub(crate) fn ilog2(b: &mut Builder, [x]: [Value; 1]) -> Value {
    let (zero, top) = (number(b, x, 0), b.constant(b.elem(x).bits() - 1));
    let (positive, zeros) = (b.compare(Lt, zero, x), b.unary(LeadingZeros, x));
    b.assert(positive, "the logarithm of an integer that is not positive");
    let (log, none) = (b.binary(Sub, top, zeros), b.constant(0u32));
    b.select(positive, log, none)
}

pub(crate) fn is_power_of_two(b: &mut Builder, [x]: [Value; 1]) -> Value {
    let ones = b.unary(CountOnes, x);
    is(b, ones, Eq, 1)
}

/// Wraps to zero past the greatest.
pub(crate) fn next_power_of_two(b: &mut Builder, [x]: [Value; 1]) -> Value {
    let (one, below) = (number(b, x, 1), with(b, Sub, x, 1));
    let (zeros, top) = (b.unary(LeadingZeros, below), b.constant(b.elem(x).bits() - 1));
    let (shift, two) = (b.binary(Sub, top, zeros), number(b, x, 2));
    let (power, small) = (b.binary(Shl, two, shift), is(b, x, Le, 1));
    b.select(small, one, power)
}

pub(crate) fn abs_diff(b: &mut Builder, [x, y]: [Value; 2]) -> Value {
    let (high, low) = (b.binary(Max, x, y), b.binary(Min, x, y));
    let difference = b.binary(Sub, high, low);
    to_bits(b, [difference])
}

pub(crate) fn rotate(
    b: &mut Builder,
    [x, amount]: [Value; 2],
    first: BinaryOp,
    second: BinaryOp,
) -> Value {
    let (bits, zero) = (to_bits(b, [x]), b.constant(0u32));
    let back = b.binary(Sub, zero, amount);
    let (kept, wrapped) = (b.binary(first, bits, amount), b.binary(second, bits, back));
    let rotated = b.binary(Or, kept, wrapped);
    b.bitcast(rotated, b.elem(x))
}

/// Whether the integers' `Add`, `Sub` or `Mul` wraps.
pub(crate) fn overflows(b: &mut Builder, op: BinaryOp, [x, y]: [Value; 2]) -> Value {
    let (elem, result) = (b.elem(x), b.binary(op, x, y));
    match (op, elem.is_signed()) {
        (Mul, signed) => {
            let high = b.binary(MulHi, x, y);
            let top = i64::from(elem.bits()) - 1;
            let extension = if signed { with(b, Shr, result, top) } else { number(b, x, 0) };
            b.compare(Ne, high, extension)
        }
        (Add, false) => b.compare(Lt, result, x),
        (_, false) => b.compare(Lt, x, y),
        (_, true) => {
            let fell = if op == Add { b.compare(Lt, result, x) } else { b.compare(Lt, x, result) };
            let negative = is(b, y, Lt, 0);
            b.compare(Ne, fell, negative)
        }
    }
}

pub(crate) fn saturating(b: &mut Builder, op: BinaryOp, [x, y]: [Value; 2]) -> Value {
    let elem = b.elem(x);
    let downward = match (op, elem.is_signed()) {
        (_, false) => b.constant(op == Sub),
        (Mul, true) => {
            let signs = b.binary(Xor, x, y);
            is(b, signs, Lt, 0)
        }
        (_, true) => is(b, x, Lt, 0),
    };
    let (min, max) = (b.constant(Const::min_value(elem)), b.constant(Const::max_value(elem)));
    let (limit, result) = (b.select(downward, min, max), b.binary(op, x, y));
    let wrapped = overflows(b, op, [x, y]);
    b.select(wrapped, limit, result)
}

/// Squares and multiplies, for a `u32` exponent.
pub(crate) fn pow(b: &mut Builder, [base, exponent]: [Value; 2]) -> Value {
    let one = number(b, base, 1);
    let step = |b: &mut Builder, [result, base, exponent]: [Value; 3]| {
        let (low_bit, product) = (with(b, And, exponent, 1), b.binary(Mul, result, base));
        let odd = is(b, low_bit, Ne, 0);
        [b.select(odd, product, result), b.binary(Mul, base, base), with(b, Shr, exponent, 1)]
    };
    let start = [one, base, exponent];
    if let Some(known) = b.kernel[exponent].constant {
        return (0..64 - known.bits().leading_zeros()).fold(start, |state, _| step(b, state))[0];
    }
    let slots = start.map(|value| b.kernel.new_slot(b.elem(value)));
    let store = |b: &mut Builder, state: [Value; 3]| {
        slots.into_iter().zip(state).for_each(|(slot, value)| b.set(slot, value));
    };
    store(b, start);
    b.repeat(|b, label| {
        let state = slots.map(|slot| b.get(slot));
        let done = is(b, state[2], Eq, 0);
        b.when(done, |b| b.push(Op::Break(label)));
        let state = step(b, state);
        store(b, state);
    });
    b.get(slots[0])
}

pub(crate) fn recip(b: &mut Builder, [x]: [Value; 1]) -> Value {
    let one = number(b, x, 1);
    b.binary(Div, one, x)
}

pub(crate) fn rsqrt(b: &mut Builder, [x]: [Value; 1]) -> Value {
    let root = b.unary(cubecl_ir::UnaryOp::Sqrt, x);
    recip(b, [root])
}

pub(crate) fn powi(b: &mut Builder, [x, exponent]: [Value; 2]) -> Value {
    let (elem, magnitude) = (b.elem(x), b.unary(Abs, exponent));
    let operands =
        [b.cast(x, if elem == Elem::F64 { elem } else { Elem::F32 }), b.cast(magnitude, Elem::U32)];
    let power = pow(b, operands);
    let (negative, inverse) = (is(b, exponent, Lt, 0), recip(b, [power]));
    let power = b.select(negative, inverse, power);
    b.cast(power, elem)
}

pub(crate) fn fract(b: &mut Builder, [x]: [Value; 1]) -> Value {
    let whole = b.unary(Trunc, x);
    b.binary(Sub, x, whole)
}

pub(crate) fn wrapping_neg(b: &mut Builder, [x]: [Value; 1]) -> Value {
    let zero = number(b, x, 0);
    if b.elem(x).is_signed() { b.unary(Neg, x) } else { b.binary(Sub, zero, x) }
}

/// The item at `position`, by a chain of selects unless it is a constant.
pub(crate) fn pick(b: &mut Builder, items: &[Value], position: Value) -> Value {
    items.iter().zip(0..).skip(1).fold(items[0], |picked, (&item, at)| {
        let here = is(b, position, Eq, at);
        b.select(here, item, picked)
    })
}
