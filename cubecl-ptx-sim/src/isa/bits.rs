//! Logic, shifts and bit fields.

use super::{Decoder, lanewise};
use crate::fault::Result;
use crate::kernel::Action;
use crate::number::Type;

pub fn logic(d: &mut Decoder) -> Result<Action> {
    let ty = d.integer_type()?;
    match d.name {
        "and" => d.compute(ty, |[a, b]| a & b),
        "or" => d.compute(ty, |[a, b]| a | b),
        "xor" => d.compute(ty, |[a, b]| a ^ b),
        "not" => d.compute(ty, |[a]| !a),
        "cnot" => d.compute(ty, move |[a]| u64::from(a & ty.mask() == 0)),
        _ => {
            let (target, sources, table) = (d.target()?, d.sources(ty)?, d.immediate()?);
            lanewise(target, sources, move |[a, b, c]| {
                let literal = |value: u64, row, bit| if row & bit != 0 { value } else { !value };
                let true_rows = (0..8).filter(|row| table >> row & 1 != 0);
                true_rows.fold(0, |bits, row| {
                    bits | literal(a, row, 4) & literal(b, row, 2) & literal(c, row, 1)
                })
            })
        }
    }
}

/// Shifts by the width or more push every bit out.
pub fn shift(d: &mut Decoder) -> Result<Action> {
    let ty = d.integer_type()?;
    match (d.name, ty.is_signed()) {
        ("shl", _) => d.compute(ty, |[a, n]| a.unbounded_shl(n as u32)),
        (_, true) => {
            d.compute(ty, move |[a, n]| (ty.extend(a) as i64).unbounded_shr(n as u32) as u64)
        }
        (_, false) => d.compute(ty, move |[a, n]| (a & ty.mask()).unbounded_shr(n as u32)),
    }
}

pub fn funnel_shift(d: &mut Decoder) -> Result<Action> {
    d.one_of(&["b32"])?;
    let (left, wraps) = (d.one_of(&["l", "r"])? == "l", d.one_of(&["wrap", "clamp"])? == "wrap");
    d.compute(Type::U32, move |[low, high, n]| {
        let n = if wraps { n as u32 % 32 } else { (n as u32).min(32) };
        joined(low, high) >> if left { 32 - n } else { n }
    })
}

fn joined(low: u64, high: u64) -> u64 {
    high << 32 | low & Type::U32.mask()
}

pub fn count(d: &mut Decoder) -> Result<Action> {
    let ty = d.integer_type()?;
    let unused = 64 - ty.bits;
    match d.name {
        "popc" => d.compute(ty, move |[a]| (a & ty.mask()).count_ones().into()),
        "clz" => d.compute(ty, move |[a]| ((a & ty.mask()).leading_zeros() - unused).into()),
        "brev" => d.compute(ty, move |[a]| a.reverse_bits() >> unused),
        _ => {
            let as_shift = d.flag("shiftamt");
            d.compute(ty, move |[a]| {
                let magnitude = if ty.integer(a) < 0 { !a } else { a } & ty.mask();
                let place = |bit| if as_shift { ty.bits - 1 - bit } else { bit };
                magnitude.checked_ilog2().map_or(u32::MAX, place).into()
            })
        }
    }
}

/// `bfe` and `bfi`.
pub fn field(d: &mut Decoder) -> Result<Action> {
    let ty = d.integer_type()?;
    let byte = |value: u64| value as u32 & 0xff;
    if d.name == "bfi" {
        return d.compute(ty, move |[field, base, start, length]| {
            let mask = (!u64::MAX.unbounded_shl(byte(length))).unbounded_shl(byte(start));
            base & !mask | field.unbounded_shl(byte(start)) & mask
        });
    }
    d.compute(ty, move |[a, start, length]| match byte(length).min(64) {
        0 => 0,
        bits => Type { bits, ..ty }.extend(ty.integer(a).unbounded_shr(byte(start)) as u64),
    })
}

pub fn permute(d: &mut Decoder) -> Result<Action> {
    d.one_of(&["b32"])?;
    d.compute(Type::U32, |[a, b, selectors]| {
        let bytes = joined(a, b).to_le_bytes();
        let pick = |slot: usize| {
            let selector = (selectors >> (4 * slot)) as usize;
            let byte = bytes[selector & 7];
            // The top bit of a selector asks for the byte's sign, eight times.
            if selector & 8 != 0 { (byte as i8 >> 7) as u8 } else { byte }
        };
        u32::from_le_bytes(std::array::from_fn(pick)).into()
    })
}
