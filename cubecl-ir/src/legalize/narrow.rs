//! Computes on `bool` and on 8- and 16-bit numbers through 32 bits, whether or not the device has
//! those types. What is left of them is little enough to emulate.

use crate::Elem::*;
use crate::rewrite::{Emitter, Expansion, Expr, rewrite};
use crate::*;

pub(super) fn lower(mut kernel: Kernel, device: &Capabilities) -> Kernel {
    let held_bools: Vec<bool> = kernel.memories.iter().map(|memory| memory.elem == Bool).collect();
    for memory in kernel.memories.iter_mut().filter(|memory| memory.elem == Bool) {
        memory.elem = U8;
    }
    rewrite(kernel, |e, inst| match inst.op.access() {
        Some(access) if held_bools[access.memory.index()] => {
            e.convert_access(inst, |byte| convert(byte, Bool), |flag| convert(flag, U8))
        }
        _ => compute(e, inst, device),
    })
}

/// The type that computes for `elem`.
fn wide(elem: Elem) -> Elem {
    match elem {
        I8 | I16 => I32,
        Bool | U8 | U16 => U32,
        E4M3 | E5M2 | F16 | BF16 => F32,
        other => other,
    }
}

fn widen(x: Expr) -> Expr {
    if x.elem() == Bool { x.select(x.emitter.constant(1_u32), 0) } else { x.cast(wide(x.elem())) }
}

fn compute<'a>(e: &'a Emitter, inst: &Inst, device: &Capabilities) -> Expansion<'a> {
    use BinaryOp::{Add, Mul, Sub};
    let narrow = |value| e.elem(value).bits() < 32;
    let native_half = |value| {
        e.elem(value).is_float() && !e.elem(value).is_fp8() && device.has_type(e.elem(value))
    };
    let widened = |value| widen(e.operand(value));
    let result = match inst.op {
        Op::Unary(UnaryOp::Neg, a) if native_half(a) => return None,
        Op::Binary(Add | Sub | Mul, a, _) | Op::Compare(_, a, _) | Op::Fma(a, ..)
            if native_half(a) =>
        {
            return None;
        }
        Op::Unary(op, a) if narrow(a) && e.elem(a) != Bool => unary(op, e.operand(a), device),
        Op::Binary(op, a, b) if narrow(a) => binary(op, e.operand(a), e.operand(b)),
        Op::Compare(CompareOp::Eq | CompareOp::Ne, a, _) if e.elem(a) == Bool => return None,
        Op::Compare(op, a, b) if narrow(a) => widened(a).compare(op, widened(b)),
        Op::Fma(a, b, c) if narrow(a) => odd_fma([a, b, c].map(widened)).cast(e.elem(a)),
        Op::Dp4a(a, b, c) if !device.dp4a => dp4a([a, b, c].map(|value| e.operand(value))),
        Op::Cast(a) if narrow(a) || narrow(inst.results.first) => {
            convert(e.operand(a), e.elem(inst.results.first))
        }
        Op::Plane(PlaneOp::Shuffle { value, lane }) if narrow(value) => {
            let (x, lane) = (e.operand(value), e.operand(lane).value);
            let keeps_bits = x.elem().is_float() && has_cheap_bits(x.elem(), device);
            let sent = if keeps_bits { x.bits() } else { x };
            let shuffle = PlaneOp::Shuffle { value: widen(sent).value, lane };
            convert(e.value(Op::Plane(shuffle), wide(sent.elem())), sent.elem()).bitcast(x.elem())
        }
        Op::Plane(
            PlaneOp::Reduce(_, a) | PlaneOp::InclusiveScan(_, a) | PlaneOp::ExclusiveScan(_, a),
        ) if narrow(a) => {
            let (mut op, x) = (inst.op.clone(), widened(a));
            op.for_each_operand_mut(|operand| *operand = x.value);
            convert(e.value(op, x.elem()), e.elem(a))
        }
        _ => return None,
    };
    Some(vec![result])
}

fn dp4a<'a>([a, b, c]: [Expr<'a>; 3]) -> Expr<'a> {
    let byte = |word: Expr<'a>, at: i64| match word.elem() {
        I32 => word << (24 - at) >> 24,
        _ => (word >> at) & 0xff,
    };
    [0, 8, 16, 24].into_iter().fold(c, |sum, at| sum + byte(a, at) * byte(b, at))
}

/// A native 16-bit float has no integer to be bitcast to, on a device without `u16`.
fn has_cheap_bits(half: Elem, device: &Capabilities) -> bool {
    !device.has_type(half) || device.has_type(half.unsigned())
}

fn unary<'a>(op: UnaryOp, x: Expr<'a>, device: &Capabilities) -> Expr<'a> {
    let (elem, spare) = (x.elem(), i64::from(32 - x.elem().bits()));
    let (bits, sign) = (|| x.bits().cast(U32), 1_i64 << (elem.bits() - 1));
    let from_bits = |bits: Expr<'a>| bits.cast(elem.unsigned()).bitcast(elem);
    match op {
        UnaryOp::Neg if elem.is_float() => from_bits(bits() ^ sign),
        UnaryOp::Abs if elem.is_float() && has_cheap_bits(elem, device) => {
            from_bits(bits() & (sign - 1))
        }
        UnaryOp::CountOnes => bits().unary(op),
        UnaryOp::LeadingZeros => bits().unary(op) - spare,
        UnaryOp::TrailingZeros => (bits() | (1_i64 << elem.bits())).unary(op),
        UnaryOp::ReverseBits => from_bits(bits().unary(op) >> spare),
        _ => widen(x).unary(op).cast(elem),
    }
}

fn binary<'a>(op: BinaryOp, a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    use BinaryOp::*;
    let (elem, bits) = (a.elem(), i64::from(a.elem().bits()));
    match (op, elem) {
        (And | Min, Bool) => a & b,
        (Or | Max, Bool) => a | b,
        (_, Bool) => a.ne(b),
        (Shl | Shr, _) => widen(a).binary(op, b & (bits - 1)).cast(elem),
        (MulHi, _) => ((widen(a) * widen(b)) >> bits).cast(elem),
        _ => widen(a).binary(op, widen(b)).cast(elem),
    }
}

/// `x as to`, in steps that each have a 32-bit side.
fn convert(x: Expr, to: Elem) -> Expr {
    if x.elem() == to {
        return x;
    }
    let (exact_in_f32, x) = (x.elem().bits() <= 16, widen(x));
    match to {
        Bool => x.ne(0),
        E4M3 | E5M2 | F16 | BF16 if x.elem() == F64 => f64_to_odd_f32(x).cast(to),
        // An integer that `f32` rounds is too large for the other narrow floats anyway.
        BF16 if x.elem().is_int() && !exact_in_f32 => int_to_odd_f32(x).cast(to),
        I8 | I16 | U8 | U16 if x.elem().is_float() => {
            let [min, max] = [Const::min_value(to), Const::max_value(to)].map(Const::to_int);
            x.cast(wide(to)).max(min as i64).min(max as i64).cast(to)
        }
        _ => x.cast(wide(to)).cast(to),
    }
}

/// Moves an `f32` that fell short of the exact magnitude, or went past it, to the odd neighbour
/// on that side. That keeps a second rounding from seeing a tie that was not there.
fn make_odd<'a>(near: Expr<'a>, short: Expr<'a>, past: Expr<'a>) -> Expr<'a> {
    let bits = near.bits();
    bits.unless(short, bits | 1).unless(past, (bits - 1) | 1).bitcast(F32)
}

/// `a * b + c` for widened halves, whose product is exact. Knuth's two-sum gives the sum's error.
fn odd_fma([a, b, c]: [Expr; 3]) -> Expr {
    let (product, sum) = (a * b, a.emitter.value(Op::Fma(a.value, b.value, c.value), F32));
    let from_c = sum - product;
    let error = (product - (sum - from_c)) + (c - from_c);
    let excess = error.unless(sum.lt(0), -error);
    make_odd(sum, excess.gt(0), excess.lt(0))
}

fn f64_to_odd_f32(x: Expr) -> Expr {
    let near = x.cast(F32);
    let (exact, rounded) = (x.abs(), near.cast(F64).abs());
    make_odd(near, rounded.lt(exact), rounded.gt(exact))
}

/// A 32- or 64-bit integer, cut to 24 digits of which the last is set if any were lost.
fn int_to_odd_f32(x: Expr) -> Expr {
    let (magnitude, spare) = (x.abs().bits(), i64::from(x.elem().bits() - 24));
    let zeros = magnitude.unary(UnaryOp::LeadingZeros).min(spare);
    let lost = (magnitude.like(1) << (zeros.like(spare) - zeros)) - 1;
    let odd = ((magnitude | ((magnitude & lost) + lost)) & !lost).cast(F32);
    odd.unless(x.lt(0), -odd)
}
