//! Ranges of integers.

use super::iterate::{Iter, Iterable, Traversal, distance, offset};
use super::{Expand, Footprint, Parts, Ref, Runtime, Scope, Traced, Walk, read};
use crate::prelude::Int;
use crate::recipes::with;
use cubecl_ir::{BinaryOp, CompareOp, Const, Elem, Value, eval};
use std::ops::{Range, RangeInclusive};

/// Whether a loop's numbers are comptime values.
pub trait Mode: Copy {
    /// A number of type `T`.
    type Number<T: Int>: Traced;

    /// Wraps `value`.
    fn number<T: Int>(value: Value, scope: &Scope) -> Option<Self::Number<T>>;
}

/// Numbers are runtime values.
#[derive(Clone, Copy)]
pub struct Rolled;

/// Numbers are comptime values.
#[derive(Clone, Copy)]
pub struct Unrolled;

impl Mode for Rolled {
    type Number<T: Int> = Expand<T>;

    fn number<T: Int>(value: Value, _: &Scope) -> Option<Expand<T>> {
        Some(Expand::new([value]))
    }
}

impl Mode for Unrolled {
    type Number<T: Int> = T;

    fn number<T: Int>(value: Value, scope: &Scope) -> Option<T> {
        let known = scope.known(value, "an unrolled loop's range")?;
        Some(T::from_lanes(|_| eval::cast(known, T::elem())))
    }
}

/// The expanded form of a `Range`, or of a `RangeInclusive`.
#[allow(missing_docs)]
pub struct RangeExpand<T, const INCLUSIVE: bool> {
    pub start: Expand<T>,
    pub end: Expand<T>,
}

/// `start..end`, or `start..=end`.
pub fn range<T: Int, const INCLUSIVE: bool>(
    start: Runtime<T>,
    end: Runtime<T>,
) -> RangeExpand<T, INCLUSIVE> {
    RangeExpand { start: start.0, end: end.0 }
}

impl<T, const INCLUSIVE: bool> Traced for RangeExpand<T, INCLUSIVE> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        Self {
            start: walk.field("start", &self.start, &other.start),
            end: walk.field("end", &self.end, &other.end),
        }
    }
}

/// How many integers there are from `start` to `end`, both included, and whether that has saturated.
fn inclusive_count(start: Value, end: Value, scope: &Scope) -> (Value, Option<Expand<bool>>) {
    let distance = distance(&[start, end].map(|end| Expand::new([end])), scope);
    scope.build(|b| {
        let elem = b.elem(start);
        let may_be =
            |value: Value, limit| b.kernel[value].constant.is_none_or(|known| known == limit);
        let may_be_whole =
            may_be(start, Const::min_value(elem)) && may_be(end, Const::max_value(elem));
        let (any, zero) = (b.compare(CompareOp::Le, start, end), b.int(b.elem(distance), 0));
        let mut count = with(b, BinaryOp::Add, distance, 1);
        let overflows = (may_be_whole && elem.bits() >= 32).then(|| {
            let wraps = b.compare(CompareOp::Eq, count, zero);
            count = b.select(wraps, distance, count);
            Expand::new([wraps])
        });
        (b.select(any, count, zero), overflows)
    })
}

impl<T: Int, const INCLUSIVE: bool> RangeExpand<T, INCLUSIVE> {
    /// Its numbers.
    pub fn counting<M: Mode>(self, _: M, scope: &Scope) -> Iter<Expand<T>, M::Number<T>> {
        let ends = [self.start.value(scope), self.end.value(scope)];
        match INCLUSIVE {
            true => {
                let (count, overflows) = inclusive_count(ends[0], ends[1], scope);
                Iter { overflows, ..from::<T, M>(self.start, count, scope) }
            }
            false => Iter::between(self.start, ends, |_, counter, scope| M::number(counter, scope)),
        }
    }
}

fn from<T: Int, M: Mode>(
    start: Expand<T>,
    count: Value,
    scope: &Scope,
) -> Iter<Expand<T>, M::Number<T>> {
    Iter::indexed(
        start,
        count,
        |start, nth, scope| M::number(offset(start, nth, scope), scope),
        scope,
    )
}

/// The numbers of `start..`, which wrap.
pub fn endless<T: Int, M: Mode>(
    start: Runtime<T>,
    _: M,
    scope: &Scope,
) -> Iter<Expand<T>, M::Number<T>> {
    from::<T, M>(start.0, scope.build(|b| b.int(Elem::U64, u64::MAX)), scope)
}

impl<T: Int, const INCLUSIVE: bool> Iterable for RangeExpand<T, INCLUSIVE> {
    type State = Expand<T>;
    type Item = Expand<T>;

    fn items(self, scope: &Scope) -> Iter<Expand<T>, Expand<T>> {
        self.counting(Rolled, scope)
    }
}

impl<T: Int, const INCLUSIVE: bool> RangeExpand<T, INCLUSIVE> {
    /// Moves an end past `number`, which has been taken from it.
    fn take(&self, number: Value, reversed: bool, scope: &Scope) {
        let (start, end) = (self.start.value(scope), self.end.value(scope));
        let [start, end] = scope.build(|b| {
            let (start, last) = match reversed {
                true => (start, with(b, BinaryOp::Sub, number, INCLUSIVE.into())),
                false => (with(b, BinaryOp::Add, number, 1), end),
            };
            // Past an inclusive range's last number, an end may have wrapped.
            let is_last = b.compare(CompareOp::Eq, number, if reversed { start } else { end });
            let is_last = if INCLUSIVE { is_last } else { b.constant(false) };
            [(start, 1), (last, 0)].map(|(end, empty)| {
                let empty = b.int(b.elem(end), empty);
                b.select(is_last, empty, end)
            })
        });
        self.start.set(start, scope);
        self.end.set(end, scope);
    }
}

macro_rules! ranges {
    ($($range:ident $inclusive:literal |$this:ident| $start:expr, $end:expr;)*) => {$(
        crate::expands_to!([T: Int] $range<T> => RangeExpand<T, $inclusive>, CubeType {
            fn lift(&self, scope: &Scope) -> Self::ExpandType {
                let $this = self;
                RangeExpand { start: $start.lift(scope), end: $end.lift(scope) }
            }
        }, Expanded {
            fn footprint(chosen: &[crate::Elem]) -> Option<Footprint> {
                Footprint::of::<T>(chosen).repeated(2)
            }

            fn assemble(parts: &mut Parts<'_>) -> Option<Self> {
                Some(Self { start: parts.field()?, end: parts.field()? })
            }
        });
        crate::lifts!([T: Int] $range<T>);
        crate::expanded_operand!([T: Int,] $range<T> => RangeExpand<T, $inclusive>);

        /// `range.by_ref()`.
        impl<T: Int> Iterable for Ref<'_, $range<T>, true> {
            type State = Self;
            type Item = Expand<T>;

            fn items(self, _: &Scope) -> Iter<Self, Expand<T>> {
                Iter::pushing(self, |range, traversal, scope, body| {
                    let numbers = read(&**range, scope).items(scope);
                    numbers.each(Traversal { resumes: false, ..traversal }, scope, &mut |number| {
                        range.take(number.value(scope), traversal.reversed, scope);
                        body(number);
                    });
                })
            }
        }
    )*};
}

ranges! {
    Range false |range| range.start, range.end;
    RangeInclusive true |range| range.start(), range.end();
}
