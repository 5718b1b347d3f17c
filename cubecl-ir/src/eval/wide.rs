//! The same for 128-bit integers, which no wider type holds. Only tracing meets them.

use crate::{BinaryOp, Const, Elem, UnaryOp};

#[cold]
pub(super) fn unary(op: UnaryOp, x: Const) -> Const {
    let (elem, x) = (x.elem(), x.to_int());
    match op {
        UnaryOp::Neg => Const::from_int(elem, x.wrapping_neg()),
        UnaryOp::Abs if elem.is_signed() => Const::from_int(elem, x.wrapping_abs()),
        UnaryOp::Not => Const::from_int(elem, !x),
        UnaryOp::CountOnes => x.count_ones().into(),
        UnaryOp::LeadingZeros => x.leading_zeros().into(),
        UnaryOp::TrailingZeros => x.trailing_zeros().into(),
        UnaryOp::ReverseBits => Const::from_int(elem, x.reverse_bits()),
        _ => Const::from_int(elem, x),
    }
}

#[cold]
pub(super) fn binary(op: BinaryOp, a: Const, b: Const) -> Const {
    use BinaryOp::*;
    macro_rules! in_type {
        ($ty:ty) => {{
            let (x, y) = (a.to_int() as $ty, b.to_int() as $ty);
            Const::from(match op {
                Add => x.wrapping_add(y),
                Sub => x.wrapping_sub(y),
                Mul => x.wrapping_mul(y),
                MulHi => high_product(a, b) as $ty,
                Div | Rem if y == 0 => 0,
                Div => x.wrapping_div(y),
                Rem => x.wrapping_rem(y),
                Min => x.min(y),
                Max => x.max(y),
                And => x & y,
                Or => x | y,
                Xor => x ^ y,
                Shl => x.wrapping_shl(y as u32),
                Shr => x.wrapping_shr(y as u32),
                Pow | Atan2 | Hypot => unreachable!("{op:?} takes floats"),
            })
        }};
    }
    if a.elem().is_signed() { in_type!(i128) } else { in_type!(u128) }
}

fn high_product(a: Const, b: Const) -> u128 {
    let (x, y) = (a.to_int(), b.to_int());
    let excess = |x: i128, y: i128| if x < 0 && a.elem().is_signed() { y as u128 } else { 0 };
    (x as u128).carrying_mul(y as u128, 0).1.wrapping_sub(excess(x, y)).wrapping_sub(excess(y, x))
}

/// A `u128` as a float. Keeping the lowest bit of its half lets that round as the whole does.
#[cold]
pub(super) fn to_float(x: Const, to: Elem) -> Const {
    let bits = x.to_int() as u128;
    match x.to_int() {
        small @ 0.. => Const::from_int(to, small),
        _ => Const::from_float(
            to,
            Const::from_int(to, (bits >> 1 | bits & 1) as i128).to_float() * 2.0,
        ),
    }
}
