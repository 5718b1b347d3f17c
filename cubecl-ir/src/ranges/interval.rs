//! Interval arithmetic on integers.

use crate::{BinaryOp, Const, Elem};

/// The values from `min` to `max`, of which there are none in code that does not run. A `u64` is
/// read as an `i64`, so that `i - 1` is near zero even where it wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Interval {
    pub min: i64,
    pub max: i64,
}

impl Interval {
    pub(crate) const EMPTY: Self = Self::new(i64::MAX, i64::MIN);

    pub(crate) const fn new(min: i64, max: i64) -> Self {
        Self { min, max }
    }

    pub(crate) const fn point(value: i64) -> Self {
        Self::new(value, value)
    }

    /// Every value of an integer type, or of `bool`.
    pub(crate) const fn of(elem: Elem) -> Self {
        if elem.bits() == 64 {
            return Self::new(i64::MIN, i64::MAX);
        }
        Self::new(Const::min_value(elem).to_int() as i64, Const::max_value(elem).to_int() as i64)
    }

    fn is_empty(self) -> bool {
        self.min > self.max
    }

    pub(crate) fn is_within(self, outer: Self) -> bool {
        self.is_empty() || outer.min <= self.min && self.max <= outer.max
    }

    pub(crate) fn union(self, other: Self) -> Self {
        match (self.is_empty(), other.is_empty()) {
            (true, _) => other,
            (_, true) => self,
            _ => Self::new(self.min.min(other.min), self.max.max(other.max)),
        }
    }

    /// What the values become as an `elem`.
    pub(crate) fn wrap(self, elem: Elem) -> Self {
        if self.is_within(Self::of(elem)) { self } else { Self::of(elem) }
    }

    /// Those that are at least `gap` below a value of `limit`, in the order of `elem`.
    pub(crate) fn below(self, limit: Self, gap: i64, elem: Elem) -> Self {
        let max = self.max.min(limit.max.saturating_sub(gap));
        match elem.is_signed() {
            true => Self { max, ..self },
            false if limit.min < 0 => self,
            false => Self::new(self.min.max(0), max),
        }
    }

    /// Those that are at least `gap` above a value of `limit`, in the order of `elem`.
    pub(crate) fn above(self, limit: Self, gap: i64, elem: Elem) -> Self {
        match elem.is_signed() || self.min >= 0 {
            true => Self { min: self.min.max(limit.min.saturating_add(gap)), ..self },
            false => self,
        }
    }

    /// The differences from those values of `low` that are at least `gap` below.
    pub(crate) fn excess(self, low: Self, gap: i64, elem: Elem) -> Self {
        if self.is_empty() || low.is_empty() || self.min < 0 || low.min < 0 {
            return Self::binary(BinaryOp::Sub, elem, self, low);
        }
        Self::new((self.min - low.max).max(gap), self.max - low.min)
    }

    /// The results of `op` on two `elem`s.
    pub(crate) fn binary(op: BinaryOp, elem: Elem, a: Self, b: Self) -> Self {
        if a.is_empty() || b.is_empty() {
            return Self::EMPTY;
        }
        Self::unwrapped(op, elem, a, b).map_or(Self::of(elem), |results| results.wrap(elem))
    }

    fn unwrapped(op: BinaryOp, elem: Elem, a: Self, b: Self) -> Option<Self> {
        use BinaryOp::*;
        let (signed, both_natural) = (elem.is_signed(), a.min >= 0 && b.min >= 0);
        let up_to = |max| Self::new(0, max);
        let either_sign = |x: Self| {
            let magnitude = x.min.checked_abs()?.max(x.max);
            Some(Self::new(-magnitude, magnitude))
        };
        let least_natural_max = [a, b].iter().filter(|x| x.min >= 0).map(|x| x.max).min();
        let amount = Some(b).filter(|b| b.max < elem.bits().into());
        Some(match op {
            Add => Self::new(a.min.checked_add(b.min)?, a.max.checked_add(b.max)?),
            Sub => Self::new(a.min.checked_sub(b.max)?, a.max.checked_sub(b.min)?),
            Mul => {
                let times = |x: i64| {
                    let ends = [x.checked_mul(b.min)?, x.checked_mul(b.max)?].map(Self::point);
                    Some(ends[0].union(ends[1]))
                };
                times(a.min)?.union(times(a.max)?)
            }
            // A shift by 32 joins the words of a 64-bit argument, which may well be a random seed.
            Shl if amount?.max < 32 => {
                Self::unwrapped(Mul, elem, a, Self::new(1 << b.min, 1 << b.max))?
            }
            Shr if a.min >= 0 => {
                amount.map_or(up_to(a.max), |b| Self::new(a.min >> b.max, a.max >> b.min))
            }
            Shr if signed => Self::new(a.min, a.max.max(0)),
            Shr if amount?.min > 0 => up_to((u64::MAX >> b.min) as i64),
            Div if both_natural && b.min > 0 => Self::new(a.min / b.max, a.max / b.min),
            Div if both_natural || !signed && a.min >= 0 => up_to(a.max),
            Div if signed => either_sign(a)?,
            Rem if both_natural => up_to(a.max.min(b.max - 1).max(0)),
            Rem if signed => either_sign(b)?,
            Min if signed || both_natural => Self::new(a.min.min(b.min), a.max.min(b.max)),
            Max if signed || both_natural => Self::new(a.min.max(b.min), a.max.max(b.max)),
            Min | Max if op == Max || least_natural_max.is_none() => a.union(b),
            And | Rem | Min => up_to(least_natural_max?),
            MulHi if !signed => up_to(least_natural_max?),
            Or | Xor if both_natural => {
                let mask = i64::MAX >> ((a.max | b.max).leading_zeros() - 1);
                up_to(mask.min(a.max.saturating_add(b.max)))
            }
            _ => return None,
        })
    }
}

#[test]
fn every_result_is_within_its_interval() {
    use BinaryOp::*;
    let ends = [i64::MIN, -(1 << 31), -70, -1, 0, 1, 3, 31, 33, 1 << 31, 1 << 40, i64::MAX];
    let ranges = |elem| {
        let all = ends.iter().flat_map(|&min| ends.map(|max| Interval::new(min, max)));
        Vec::from_iter(all.filter(|x| !x.is_empty() && x.is_within(Interval::of(elem))))
    };
    let members = |x: Interval| {
        let inside = ends.into_iter().filter(move |&end| Interval::point(end).is_within(x));
        inside.chain([x.min.midpoint(x.max)])
    };
    for elem in [Elem::I32, Elem::U32, Elem::I64, Elem::U64] {
        for op in [Add, Sub, Mul, MulHi, Div, Rem, Min, Max, And, Or, Xor, Shl, Shr] {
            let right = if matches!(op, Shl | Shr) { Elem::U32 } else { elem };
            let pairs = ranges(elem).into_iter().flat_map(|a| {
                ranges(right).into_iter().map(move |b| (a, b, Interval::binary(op, elem, a, b)))
            });
            for (a, b, results) in pairs {
                for (x, y) in members(a).flat_map(|x| members(b).map(move |y| (x, y))) {
                    let (x, y) =
                        (Const::from_int(elem, x.into()), Const::from_int(right, y.into()));
                    let result = Interval::point(crate::eval::binary(op, x, y).to_int() as i64);
                    assert!(result.is_within(results), "{op:?}({x}, {y}) of {a:?} and {b:?}");
                    for gap in (0..2).filter(|&gap| op == Sub && x.to_int() - y.to_int() >= gap) {
                        assert!(result.is_within(a.excess(b, gap as i64, elem)), "{x} over {y}");
                    }
                }
            }
        }
    }
}
