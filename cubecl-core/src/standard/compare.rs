//! The comparisons of numbers and of the standard types.

use super::overload::{OrdExpansion, PartialEqExpansion, PartialOrdExpansion};
use crate::prelude::*;
use std::cmp::{Ordering, Reverse};

#[cube(__expansions_only)]
impl<T: CubePrimitive> PartialEqExpansion for T {
    fn eq(&self, other: &T) -> bool {
        *self == *other
    }
}

/// The order of two numbers, neither of which is a NaN.
#[cube]
fn order<T: Scalar>(a: T, b: T) -> Ordering {
    if a < b {
        Ordering::Less
    } else if a == b {
        Ordering::Equal
    } else {
        Ordering::Greater
    }
}

#[cube(__expansions_only)]
impl<T: Scalar> PartialOrdExpansion for T {
    fn partial_cmp(&self, other: &T) -> Option<Ordering> {
        let (a, b) = (*self, *other);
        (!is_nan(a) && !is_nan(b)).then_some(order(a, b))
    }
}

#[cube]
fn is_nan<T: Scalar>(x: T) -> bool {
    crate::intrinsic!(|scope| scope.map::<bool, 1>([x.lanes(scope)], |b, [x]| {
        match b.elem(x).is_float() {
            true => crate::recipes::compare_to_infinity(b, x, __cube::Comparison::Gt),
            false => b.constant(false),
        }
    }))
}

#[cube(__expansions_only)]
impl<T: Scalar + Eq> OrdExpansion for T {
    fn cmp(&self, other: &T) -> Ordering {
        order(*self, *other)
    }
}

/// For a reference in a key, a tuple or an `Option`. One `impl` for every `&T` would overlap that of numbers.
macro_rules! references {
    (ints: $($integer:ty),*; floats: $($float:ty),*) => {
        references!($($integer)* $($float)*);
        $(#[cube(__expansions_only)]
        impl<'a> Ord for &'a $integer {
            fn cmp(&self, other: &Self) -> Ordering {
                order(**self, **other)
            }
        })*
    };
    ($($number:ty)*) => {$(
        #[cube(__expansions_only)]
        impl<'a> PartialEq for &'a $number {
            fn eq(&self, other: &Self) -> bool {
                **self == **other
            }
        }

        #[cube(__expansions_only)]
        impl<'a> PartialOrd for &'a $number {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                <$number as PartialOrdExpansion>::partial_cmp(*self, *other)
            }
        }
    )*};
}

crate::primitive::with_numbers!(references);

#[cube(__expansions_only)]
pub struct Reverse<T: CubeType>(pub T);

#[cube(__expansions_only)]
impl<T: PartialEqExpansion> PartialEq for Reverse<T> {
    fn eq(&self, other: &Self) -> bool {
        &self.0 == &other.0
    }
}

#[cube(__expansions_only)]
impl<T: PartialOrdExpansion> PartialOrd for Reverse<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        T::partial_cmp(&other.0, &self.0)
    }
}

#[cube(__expansions_only)]
impl<T: OrdExpansion> Ord for Reverse<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        T::cmp(&other.0, &self.0)
    }
}

#[cube(__expansions_only)]
impl<T: PartialEqExpansion> PartialEq for Option<T> {
    fn eq(&self, other: &Self) -> bool {
        if let (Some(a), Some(b)) = (self, other) {
            a == b
        } else {
            self.is_none() && other.is_none()
        }
    }
}

#[cube(__expansions_only)]
impl<T: PartialOrdExpansion> PartialOrd for Option<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let (Some(a), Some(b)) = (self, other) else {
            return Some(order(self.is_some(), other.is_some()));
        };
        T::partial_cmp(a, b)
    }
}

#[cube(__expansions_only)]
impl<T: OrdExpansion> Ord for Option<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        let (Some(a), Some(b)) = (self, other) else {
            return order(self.is_some(), other.is_some());
        };
        T::cmp(a, b)
    }
}

#[cube(__expansions_only)]
impl<T: PartialEqExpansion, E: PartialEqExpansion> PartialEq for Result<T, E> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Ok(a), Ok(b)) => a == b,
            (Err(a), Err(b)) => a == b,
            _ => false,
        }
    }
}

#[cube(__expansions_only)]
impl<T: PartialEqExpansion> PartialEq for [T] {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().zip(other).all(|(a, b)| a == b)
    }
}

#[cube(__expansions_only)]
impl<T: PartialEqExpansion, const N: usize> PartialEq<[T; N]> for [T] {
    fn eq(&self, other: &[T; N]) -> bool {
        self == other.as_slice()
    }
}

#[cube(__expansions_only)]
impl<T: PartialEqExpansion, const N: usize> PartialEq for [T; N] {
    fn eq(&self, other: &Self) -> bool {
        #[unroll(N <= 16)]
        for at in 0..N {
            if &self[at] != &other[at] {
                return false;
            }
        }
        true
    }
}

#[cube(__expansions_only)]
impl<T: PartialOrdExpansion, const N: usize> PartialOrd for [T; N] {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        #[unroll(N <= 16)]
        for at in 0..N {
            let order = T::partial_cmp(&self[at], &other[at]);
            if !matches!(order, Some(Ordering::Equal)) {
                return order;
            }
        }
        Some(Ordering::Equal)
    }
}

#[cube(__expansions_only)]
impl<T: OrdExpansion, const N: usize> Ord for [T; N] {
    fn cmp(&self, other: &Self) -> Ordering {
        #[unroll(N <= 16)]
        for at in 0..N {
            let order = T::cmp(&self[at], &other[at]);
            if order.is_ne() {
                return order;
            }
        }
        Ordering::Equal
    }
}

macro_rules! tuples {
    (equal: $(($($at:tt $T:ident),*))*) => {$(
        #[cube(__expansions_only)]
        impl<$($T: PartialEqExpansion),*> PartialEq for ($($T,)*) {
            fn eq(&self, other: &Self) -> bool {
                $(&self.$at == &other.$at)&&*
            }
        }
    )*};
    (ordered: $(($($at:tt $T:ident),*))*) => {$(
        tuples!(equal: ($($at $T),*));

        #[cube(__expansions_only)]
        impl<$($T: PartialOrdExpansion),*> PartialOrd for ($($T,)*) {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                $(let order = $T::partial_cmp(&self.$at, &other.$at);
                if !matches!(order, Some(Ordering::Equal)) {
                    return order;
                })*
                Some(Ordering::Equal)
            }
        }

        #[cube(__expansions_only)]
        impl<$($T: OrdExpansion),*> Ord for ($($T,)*) {
            fn cmp(&self, other: &Self) -> Ordering {
                $(let order = $T::cmp(&self.$at, &other.$at);
                if order.is_ne() {
                    return order;
                })*
                Ordering::Equal
            }
        }
    )*};
}

tuples!(ordered: (0 A) (0 A, 1 B) (0 A, 1 B, 2 C) (0 A, 1 B, 2 C, 3 D));
tuples! {
    equal: (0 A, 1 B, 2 C, 3 D, 4 E) (0 A, 1 B, 2 C, 3 D, 4 E, 5 F)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G) (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H)
}
