//! The ways of making one number out of many, within a unit.

use cubecl_core::Elem;
use cubecl_core::prelude::*;
use cubecl_core::target::elem_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fold {
    Sum,
    /// Rust's `min`, which passes over a NaN.
    Min,
    Max,
    /// The least number, or a NaN if there is one.
    MinOrNan,
    MaxOrNan,
}

/// The type of at least 32 bits that holds every `elem`.
pub(crate) fn widened(elem: Elem) -> Elem {
    match elem {
        _ if elem.size() >= 4 => elem,
        _ if elem.is_float() => Elem::F32,
        _ if elem.is_signed() => Elem::I32,
        _ => Elem::U32,
    }
}

/// The type in which sums of `input` are kept, on their way to `output`.
pub(crate) fn accumulator(input: Elem, output: Elem) -> Elem {
    widened(if input.is_float() && output != Elem::F64 { input } else { output })
}

/// The number that changes nothing when it is folded in.
#[cube]
pub(crate) fn identity<E: Numeric>(#[comptime] fold: Fold) -> E {
    let elem = elem_of::<E>();
    // Only its own infinities stay infinite as `e5m2`.
    match comptime!((fold, elem.is_float())) {
        (Fold::Sum, _) => E::from_int(0),
        (Fold::Min | Fold::MinOrNan, true) => E::cast_from(e5m2::INFINITY),
        (Fold::Min | Fold::MinOrNan, false) => E::max_value(),
        (Fold::Max | Fold::MaxOrNan, true) => E::cast_from(e5m2::NEG_INFINITY),
        (Fold::Max | Fold::MaxOrNan, false) => E::min_value(),
    }
}

#[cube]
pub(crate) fn is_nan<A: Numeric>(value: A) -> bool {
    let elem = elem_of::<A>();
    if comptime!(elem.is_float()) { f32::cast_from(value).is_nan() } else { false }
}

/// Whether `new` is a NaN, or lies past `old` in the direction of `fold`.
#[cube]
pub(crate) fn displaces<A: Numeric>(new: A, old: A, #[comptime] fold: Fold) -> bool {
    is_nan(new) | if fold == Fold::MinOrNan { new < old } else { new > old }
}

#[cube]
fn combine<A: Numeric>(first: A, second: A, #[comptime] fold: Fold) -> A {
    match fold {
        Fold::Sum => first + second,
        Fold::Min => first.min(second),
        Fold::Max => first.max(second),
        _ => select(displaces(second, first, fold), second, first),
    }
}

/// Folds lane `i` of `more` into lane `i % L` of `totals`.
#[cube]
pub(crate) fn fold_into<A: Numeric, L: Size, N: Size>(
    mut totals: Vector<A, L>,
    more: Vector<A, N>,
    #[comptime] fold: Fold,
) -> Vector<A, L> {
    #[unroll]
    for lane in 0..N::value() {
        let line = lane % L::value();
        totals.insert(line, combine(totals.extract(line), more.extract(lane), fold));
    }
    totals
}

/// Folds the first `items` of `tile` to one number for each of its `L` lines.
#[cube]
pub(crate) fn fold_tile<A: Numeric, L: Size, N: Size>(
    tile: &[Vector<A, N>],
    #[comptime] items: usize,
    #[comptime] fold: Fold,
) -> Vector<A, L> {
    // Lane by lane first, since those chains do not wait for each other.
    let mut lanes = tile[0];
    #[unroll]
    for item in 1..items {
        lanes = fold_into::<A, N, N>(lanes, tile[item], fold);
    }
    if L::value() == N::value() {
        Vector::cast_from(lanes)
    } else {
        fold_into::<A, L, N>(Vector::new(identity::<A>(fold)), lanes, fold)
    }
}
