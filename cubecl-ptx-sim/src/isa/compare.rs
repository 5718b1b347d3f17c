//! Comparison and selection.

use super::float::{Mode, require_format};
use super::{Decoder, lanewise, lanewise_pair};
use crate::fault::{Result, fault};
use crate::kernel::Action;
use crate::number::{Format, Type};

// A comparison is the set of outcomes for which it holds.
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

const COMPARISONS: &[(&str, u8)] = &[
    ("eq", EQUAL),
    ("ne", LESS | GREATER),
    ("lt", LESS),
    ("le", LESS | EQUAL),
    ("gt", GREATER),
    ("ge", GREATER | EQUAL),
    ("lo", LESS),
    ("ls", LESS | EQUAL),
    ("hi", GREATER),
    ("hs", GREATER | EQUAL),
    ("equ", UNORDERED | EQUAL),
    ("neu", UNORDERED | LESS | GREATER),
    ("ltu", UNORDERED | LESS),
    ("leu", UNORDERED | LESS | EQUAL),
    ("gtu", UNORDERED | GREATER),
    ("geu", UNORDERED | GREATER | EQUAL),
    ("num", LESS | EQUAL | GREATER),
    ("nan", UNORDERED),
];

/// Truth tables, indexed by `2 * comparison + predicate`.
const COMBINATIONS: &[(&str, u64)] = &[("and", 0b1000), ("or", 0b1110), ("xor", 0b0110)];
const COMPARISON_ALONE: u64 = 0b1100;

#[inline]
fn holds<T: PartialOrd>(outcomes: u8, a: T, b: T) -> u64 {
    let ordered = u8::from(a < b) * LESS + u8::from(a == b) * EQUAL + u8::from(a > b) * GREATER;
    u64::from(outcomes & if ordered == 0 { UNORDERED } else { ordered } != 0)
}

/// `setp` and `set`.
pub fn compare(d: &mut Decoder) -> Result<Action> {
    let outcomes = d.choice(COMPARISONS).ok_or_else(|| fault!(InvalidPtx, "unknown comparison"))?;
    let combination = d.choice(COMBINATIONS);
    let result = (d.name == "set").then(|| d.ty()).transpose()?;
    let (ty, flushes) = (d.ty()?, d.flag("ftz"));
    ty.format().map_or(Ok(()), |format| require_format(d, format))?;
    let mode = ty.format().map(|format| Mode { flushes, ..Mode::plain(format) });
    let ((first, second), [a, b]) = (d.target_pair()?, d.sources(ty)?);

    let integers = move |a, b| holds(outcomes, ty.sort_key(a), ty.sort_key(b));
    let test = move |a, b| match mode {
        Some(mode) => holds(outcomes, mode.read(a), mode.read(b)),
        None => integers(a, b),
    };
    let (c, table) = match (combination, result, second, mode) {
        (Some(table), ..) => (d.source(Type::PRED)?, table),
        (None, None, None, None) => return lanewise(first, [a, b], move |[a, b]| integers(a, b)),
        (None, None, None, _) => return lanewise(first, [a, b], move |[a, b]| test(a, b)),
        _ => (a, COMPARISON_ALONE),
    };
    let combine = move |outcome: u64, c: u64| table >> (2 * outcome + (c & 1)) & 1;
    if let Some(result) = result {
        let truth = result.format().map_or(u64::MAX, |format| format.nearest(1.0));
        return lanewise(first, [a, b, c], move |[a, b, c]| {
            ty.each_half([a, b], |[a, b]| truth * combine(test(a, b), c))
        });
    }
    let second = second.unwrap_or_else(|| d.builder.new_register());
    lanewise_pair([first, second], [a, b, c], move |[a, b, c]| {
        let outcome = test(a, b);
        let other = if ty.is_pair() { test(a >> 16, b >> 16) } else { outcome ^ 1 };
        [combine(outcome, c), combine(other, c)]
    })
}

/// `selp` and `slct`.
pub fn select(d: &mut Decoder) -> Result<Action> {
    let ty = d.ty()?;
    let condition = if d.name == "selp" { Type::PRED } else { d.ty()? };
    let (target, [a, b]) = (d.target()?, d.sources(ty)?);
    let sources = [a, b, d.source(condition)?];
    match condition {
        Type::PRED => lanewise(target, sources, |[a, b, c]| if c & 1 != 0 { a } else { b }),
        Type::S32 => lanewise(target, sources, |[a, b, c]| if c as i32 >= 0 { a } else { b }),
        Type::F32 => {
            let mode = Mode { flushes: d.flag("ftz"), ..Mode::plain(Format::F32) };
            lanewise(target, sources, move |[a, b, c]| if mode.read(c) >= 0.0 { a } else { b })
        }
        _ => Err(fault!(InvalidPtx, "`slct` tests an s32 or an f32")),
    }
}
