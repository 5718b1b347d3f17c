//! What each arithmetic operation computes. Constant folding and the interpreter both call this.
//!
//! Operands have the types that the operation's documentation gives.

mod wide;

use crate::{BinaryOp, CompareOp, Const, Elem, UnaryOp};

/// Evaluates `$body` in `f64` for an `f64`, and in `f32` for every narrower float.
macro_rules! in_float {
    ($elem:expr, |$($x:ident),*| $body:expr) => {
        if $elem == Elem::F64 {
            $(let $x = $x.to_float();)*
            Const::from($body)
        } else {
            $(let $x = $x.to_float() as f32;)*
            Const::from_float($elem, f64::from($body))
        }
    };
}

/// Applies `op` to `x`.
#[inline]
pub fn unary(op: UnaryOp, x: Const) -> Const {
    use UnaryOp::*;
    let (elem, bits) = (x.elem(), x.bits());
    if elem.bits() == 128 {
        return wide::unary(op, x);
    }
    let (sign, spare) = (1 << (elem.bits() - 1), 64 - elem.bits());
    match op {
        Neg if elem.is_float() => Const::from_bits(elem, bits ^ sign),
        Abs if elem.is_float() => Const::from_bits(elem, bits & !sign),
        Neg => Const::from_int(elem, -x.to_int()),
        Abs => Const::from_int(elem, x.to_int().abs()),
        Not => Const::from_bits(elem, !bits),
        CountOnes => bits.count_ones().into(),
        LeadingZeros => (bits.leading_zeros() - spare).into(),
        TrailingZeros => bits.trailing_zeros().min(elem.bits()).into(),
        ReverseBits => Const::from_bits(elem, bits.reverse_bits() >> spare),
        Floor => in_float!(elem, |x| x.floor()),
        Ceil => in_float!(elem, |x| x.ceil()),
        Trunc => in_float!(elem, |x| x.trunc()),
        Round => in_float!(elem, |x| x.round()),
        RoundEven => in_float!(elem, |x| x.round_ties_even()),
        Sqrt => in_float!(elem, |x| x.sqrt()),
        Cbrt => in_float!(elem, |x| x.cbrt()),
        Exp => in_float!(elem, |x| x.exp()),
        Exp2 => in_float!(elem, |x| x.exp2()),
        ExpM1 => in_float!(elem, |x| x.exp_m1()),
        Ln => in_float!(elem, |x| x.ln()),
        Log2 => in_float!(elem, |x| x.log2()),
        Log10 => in_float!(elem, |x| x.log10()),
        Ln1p => in_float!(elem, |x| x.ln_1p()),
        Sin => in_float!(elem, |x| x.sin()),
        Cos => in_float!(elem, |x| x.cos()),
        Tan => in_float!(elem, |x| x.tan()),
        Asin => in_float!(elem, |x| x.asin()),
        Acos => in_float!(elem, |x| x.acos()),
        Atan => in_float!(elem, |x| x.atan()),
        Sinh => in_float!(elem, |x| x.sinh()),
        Cosh => in_float!(elem, |x| x.cosh()),
        Tanh => in_float!(elem, |x| x.tanh()),
        // The standard library's three overflow or lose digits near the ends of their domains.
        Asinh => Const::from_float(elem, libm::asinh(x.to_float())),
        Acosh if x.to_float() < 1.0 => Const::from_float(elem, f64::NAN),
        Acosh => Const::from_float(elem, libm::acosh(x.to_float())),
        Atanh => Const::from_float(elem, libm::atanh(x.to_float())),
        Erf => Const::from_float(elem, libm::erf(x.to_float())),
    }
}

/// Applies `op` to `a` and `b`.
#[inline]
pub fn binary(op: BinaryOp, a: Const, b: Const) -> Const {
    use BinaryOp::*;
    let elem = a.elem();
    if elem.bits() == 128 {
        return wide::binary(op, a, b);
    }
    let float = elem.is_float();
    let (x, y) = (a.to_int(), b.to_int());
    let amount = b.bits() as u32 % elem.bits();
    let int = |value: i128| Const::from_bits(elem, value as u64);
    match op {
        Add if float => in_float!(elem, |a, b| a + b),
        Sub if float => in_float!(elem, |a, b| a - b),
        Mul if float => in_float!(elem, |a, b| a * b),
        Div if float => in_float!(elem, |a, b| a / b),
        Rem if float => in_float!(elem, |a, b| a % b),
        Min if float => in_float!(elem, |a, b| a.min(b)),
        Max if float => in_float!(elem, |a, b| a.max(b)),
        Pow => in_float!(elem, |a, b| a.powf(b)),
        Atan2 => in_float!(elem, |a, b| a.atan2(b)),
        Hypot => in_float!(elem, |a, b| a.hypot(b)),
        Add => int(x + y),
        Sub => int(x - y),
        Mul => int(x.wrapping_mul(y)),
        MulHi => int(x.wrapping_mul(y) >> elem.bits()),
        Div => int(x.checked_div(y).unwrap_or(0)),
        Rem => int(x.checked_rem(y).unwrap_or(0)),
        Min => int(x.min(y)),
        Max => int(x.max(y)),
        And => int(x & y),
        Or => int(x | y),
        Xor => int(x ^ y),
        Shl => int(x << amount),
        Shr => int(x >> amount),
    }
}

/// Compares `a` with `b`. Only `Ne` holds of a NaN.
#[inline]
pub fn compare(op: CompareOp, a: Const, b: Const) -> bool {
    use std::cmp::Ordering::{Equal, Less};
    let order = match a.elem().is_float() {
        true => a.to_float().partial_cmp(&b.to_float()),
        false if a.elem() == Elem::U128 => Some((a.to_int() as u128).cmp(&(b.to_int() as u128))),
        false => Some(a.to_int().cmp(&b.to_int())),
    };
    match op {
        CompareOp::Eq => order == Some(Equal),
        CompareOp::Ne => order != Some(Equal),
        CompareOp::Lt => order == Some(Less),
        CompareOp::Le => matches!(order, Some(Less | Equal)),
    }
}

/// `a * b + c`, rounded once.
#[inline]
pub fn fma(a: Const, b: Const, c: Const) -> Const {
    match a.elem() {
        Elem::F32 => in_float!(Elem::F32, |a, b, c| a.mul_add(b, c)),
        Elem::F64 => a.to_float().mul_add(b.to_float(), c.to_float()).into(),
        elem => {
            // The product is exact. If the sum lost a tiny term, that term still breaks a tie.
            let (product, c) = (a.to_float() * b.to_float(), c.to_float());
            let sum = product + c;
            let from_c = sum - product;
            let lost = (product - (sum - from_c)) + (c - from_c);
            let nudged = match lost.partial_cmp(&0.0).filter(|_| sum.to_bits() & 1 == 0) {
                Some(std::cmp::Ordering::Greater) => sum.next_up(),
                Some(std::cmp::Ordering::Less) => sum.next_down(),
                _ => sum,
            };
            Const::from_float(elem, nudged)
        }
    }
}

/// The dot product of the bytes of `a` and `b`, plus `c`.
#[inline]
pub fn dp4a(a: Const, b: Const, c: Const) -> Const {
    let byte = if a.elem().is_signed() { Elem::I8 } else { Elem::U8 };
    let part = |word: Const, at: u32| Const::from_int(byte, word.to_int() >> at).to_int();
    let dot: i128 = [0, 8, 16, 24].map(|at| part(a, at) * part(b, at)).iter().sum();
    Const::from_int(c.elem(), dot + c.to_int())
}

/// `x as to`. A cast to `bool` is `x != 0`.
#[inline]
pub fn cast(x: Const, to: Elem) -> Const {
    if x.elem() == to {
        x
    } else if to == Elem::Bool {
        compare(CompareOp::Ne, x, Const::zero(x.elem())).into()
    } else if x.elem().is_float() {
        Const::from_float(to, x.to_float())
    } else if x.elem() == Elem::U128 && to.is_float() {
        wide::to_float(x, to)
    } else {
        Const::from_int(to, x.to_int())
    }
}
