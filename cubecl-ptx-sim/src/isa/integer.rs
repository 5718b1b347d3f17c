//! Integer arithmetic.

use super::{Decoder, lanewise_pair};
use crate::fault::{Result, ensure};
use crate::kernel::Action;
use crate::machine::{POISON, Reg};
use crate::number::Type;

pub fn add(d: &mut Decoder) -> Result<Action> {
    let ty = d.integer_type()?;
    let subtracts = d.name.starts_with("sub");
    let sign = if subtracts { -1 } else { 1 };
    if let Some((carry_in, carry_out)) = carries(d) {
        let (target, [a, b]) = (d.target()?, d.sources(ty)?);
        return lanewise_pair([target, carry_out], [a, b, carry_in], move |[a, b, carry]| {
            with_carry(ty, a, b, carry, sign)
        });
    }
    match (d.flag("sat"), subtracts) {
        (true, _) => d.compute(ty, move |[a, b]| ty.saturate(ty.integer(a) + sign * ty.integer(b))),
        (false, true) => d.compute(ty, |[a, b]| a.wrapping_sub(b)),
        (false, false) => d.compute(ty, |[a, b]| a.wrapping_add(b)),
    }
}

/// Where the carry comes from and goes to, if the instruction is part of a chain.
fn carries(d: &mut Decoder) -> Option<(Reg, Reg)> {
    let (reads, writes) = (d.name.ends_with('c'), d.flag("cc"));
    let (carry, builder) = (d.builder.carry(), &mut *d.builder);
    (reads || writes).then(|| {
        let carry_in = if reads { carry } else { builder.constant(0) };
        (carry_in, if writes { carry } else { builder.new_register() })
    })
}

/// `a ± (b + carry)`, and the carry or borrow that it leaves.
fn with_carry(ty: Type, a: u64, b: u64, carry: u64, sign: i128) -> [u64; 2] {
    let [a, b] = [a, b].map(|value| i128::from(value & ty.mask()));
    let total = a + sign * (b + i128::from(carry));
    [total as u64, u64::from(total >> ty.bits != 0)]
}

pub fn multiply(d: &mut Decoder) -> Result<Action> {
    let ty = d.integer_type()?;
    let part = d.one_of(&["lo", "hi", "wide"])?;
    let adds = d.name.starts_with("mad");
    let is_24 = d.name.ends_with("24");
    let factor = Type { bits: if is_24 { 24 } else { ty.bits }, ..ty };
    let shift = match part {
        "hi" if is_24 => 16,
        "hi" => ty.bits,
        _ => 0,
    };
    let product = move |a, b| (factor.integer(a).wrapping_mul(factor.integer(b)) >> shift) as u64;
    if let Some((carry_in, carry_out)) = carries(d) {
        let (target, [a, b, c]) = (d.target()?, d.sources(ty)?);
        return lanewise_pair([target, carry_out], [a, b, c, carry_in], move |[a, b, c, carry]| {
            with_carry(ty, product(a, b), c, carry, 1)
        });
    }
    let low = move |a, b| factor.extend(a).wrapping_mul(factor.extend(b));
    match (part, adds) {
        ("hi", false) => d.compute(ty, move |[a, b]| product(a, b)),
        ("hi", true) => d.compute(ty, move |[a, b, c]| product(a, b).wrapping_add(c)),
        (_, false) => d.compute(ty, move |[a, b]| low(a, b)),
        (_, true) => d.compute(ty, move |[a, b, c]| low(a, b).wrapping_add(c)),
    }
}

pub fn other(d: &mut Decoder) -> Result<Action> {
    let ty = d.integer_type()?;
    // Division by zero does not trap, and its result is unspecified.
    let divide = move |a, b, signed: fn(i64, i64) -> i64, unsigned: fn(u64, u64) -> u64| match (
        ty.extend(a),
        ty.extend(b),
    ) {
        (_, 0) => POISON,
        (a, b) if ty.is_signed() => signed(a as i64, b as i64) as u64,
        (a, b) => unsigned(a, b),
    };
    let less = move |a, b| ty.sort_key(a) < ty.sort_key(b);
    match d.name {
        "div" => d.compute(ty, move |[a, b]| divide(a, b, i64::wrapping_div, u64::wrapping_div)),
        "rem" => d.compute(ty, move |[a, b]| divide(a, b, i64::wrapping_rem, u64::wrapping_rem)),
        "abs" => d.compute(ty, move |[a]| (ty.extend(a) as i64).unsigned_abs()),
        "neg" => d.compute(ty, |[a]| a.wrapping_neg()),
        "min" => d.compute(ty, move |[a, b]| if less(a, b) { a } else { b }),
        "max" => d.compute(ty, move |[a, b]| if less(a, b) { b } else { a }),
        _ => d.compute(ty, move |[a, b, c]| {
            c.wrapping_add(ty.integer(a).abs_diff(ty.integer(b)) as u64)
        }),
    }
}

/// `dp4a` and `dp2a`.
pub fn dot(d: &mut Decoder) -> Result<Action> {
    let (left, right) = (d.integer_type()?, d.integer_type()?);
    ensure!((left.bits, right.bits) == (32, 32), InvalidPtx, "`{}` takes 32-bit operands", d.name);
    let terms = if d.name == "dp4a" { 4 } else { 2 };
    let skipped = if terms == 2 && d.one_of(&["lo", "hi"])? == "hi" { 16 } else { 0 };
    let (left, right) = (Type { bits: 32 / terms, ..left }, Type { bits: 8, ..right });
    d.compute(Type::U32, move |[a, b, c]| {
        (0..terms).fold(c, |sum, term| {
            let (a, b) = (a >> (term * left.bits), b >> (skipped + term * 8));
            sum.wrapping_add(left.extend(a).wrapping_mul(right.extend(b)))
        })
    })
}
