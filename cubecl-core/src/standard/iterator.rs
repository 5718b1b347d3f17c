//! The methods of ranges, and of an iterator that only its type shows to be one, such as a function's result.
//!
//! `#[cube]` rewrites a chain that starts with `into_iter`, so each of these only has to say that.

#![allow(missing_docs, reason = "each stands for the standard item of its name")]

use super::overload::OrdExpansion;
use crate::prelude::*;
use crate::trace::{Coerce, Items, Iterable, Traced};
use std::cmp::Ordering;
use std::ops::{Range, RangeInclusive};

#[cube(__expansions_only)]
impl<T: Int> RangeExpansions for Range<T> {
    fn contains(&self, number: &T) -> bool {
        self.start <= *number && *number < self.end
    }

    fn is_empty(&self) -> bool {
        self.start >= self.end
    }
}

#[cube(__expansions_only)]
impl<T: Int> InclusiveRangeExpansions for RangeInclusive<T> {
    fn contains(&self, number: &T) -> bool {
        self.start <= *number && *number <= self.end
    }

    fn is_empty(&self) -> bool {
        self.start > self.end
    }

    fn start(&self) -> &T {
        &self.start
    }

    fn end(&self) -> &T {
        &self.end
    }
}

/// The number that an item is, or refers to.
#[cube]
#[allow(clippy::extra_unused_type_parameters, reason = "its expansion uses `U`")]
fn number<T: Coerce<U>, U: Numeric>(item: T) -> U {
    crate::intrinsic!(|scope| __cube::read(&T::coerce(item, scope), scope))
}

macro_rules! methods {
    ($(fn $name:ident[$($generics:tt)*]($($arg:ident: $ty:ty),*) -> $output:ty;)*) => {
        #[cube(__expansions_only)]
        pub trait IteratorExpansions<T: CubeType>:
            CubeType<ExpandType: Iterable<Item = T::ExpandType>> + Sized
        {
            $(fn $name<$($generics)*>(self $(, $arg: $ty)*) -> $output {
                self.into_iter().$name($($arg),*)
            })*

            fn min(self) -> Option<T>
            where
                T: OrdExpansion,
            {
                self.into_iter().min_by(T::cmp)
            }

            fn max(self) -> Option<T>
            where
                T: OrdExpansion,
            {
                self.into_iter().max_by(T::cmp)
            }

            fn sum<U: Numeric>(self) -> U
            where
                T: Coerce<U>,
            {
                self.into_iter().map(number::<T, U>).sum::<U>()
            }

            fn product<U: Numeric>(self) -> U
            where
                T: Coerce<U>,
            {
                self.into_iter().map(number::<T, U>).product::<U>()
            }
        }
    };
}

methods! {
    fn rev[]() -> impl Iterator<Item = T>;
    fn step_by[](step: usize) -> impl Iterator<Item = T>;
    fn take[](most: usize) -> impl Iterator<Item = T>;
    fn skip[](skipped: usize) -> impl Iterator<Item = T>;
    fn enumerate[]() -> impl Iterator<Item = (usize, T)>;
    fn zip[U: CubeType](other: impl Iterator<Item = U>) -> impl Iterator<Item = (T, U)>;
    fn chain[](other: impl Iterator<Item = T>) -> impl Iterator<Item = T>;
    fn map[U: CubeType](f: impl FnMut(T) -> U) -> impl Iterator<Item = U>;
    fn filter[](f: impl FnMut(&T) -> bool) -> impl Iterator<Item = T>;
    fn take_while[](f: impl FnMut(&T) -> bool) -> impl Iterator<Item = T>;
    fn skip_while[](f: impl FnMut(&T) -> bool) -> impl Iterator<Item = T>;
    fn filter_map[U: CubeType](f: impl FnMut(T) -> Option<U>) -> impl Iterator<Item = U>;
    fn map_while[U: CubeType](f: impl FnMut(T) -> Option<U>) -> impl Iterator<Item = U>;
    fn scan[A: CubeType, U: CubeType](first: A, f: impl FnMut(&mut A, T) -> Option<U>) -> impl Iterator<Item = U>;
    fn inspect[](f: impl FnMut(&T)) -> impl Iterator<Item = T>;
    fn count[]() -> usize;
    fn len[]() -> usize;
    fn last[]() -> Option<T>;
    fn for_each[](f: impl FnMut(T)) -> ();
    fn fold[U: CubeType](first: U, f: impl FnMut(U, T) -> U) -> U;
    fn reduce[](f: impl FnMut(T, T) -> T) -> Option<T>;
    fn min_by[](f: impl FnMut(&T, &T) -> Ordering) -> Option<T>;
    fn max_by[](f: impl FnMut(&T, &T) -> Ordering) -> Option<T>;
    fn min_by_key[U: OrdExpansion](f: impl FnMut(&T) -> U) -> Option<T>;
    fn max_by_key[U: OrdExpansion](f: impl FnMut(&T) -> U) -> Option<T>;
}

/// Those that leave the iterator to be used again.
macro_rules! resuming {
    ($($name:ident[$($generics:tt)*] $ty:ty;)*) => {$(
        #[cube(__expansions_only)]
        impl<$($generics)*> $name for $ty {
            fn by_ref(&mut self) -> impl Iterator<Item = T> {
                self.into_iter()
            }

            fn next(&mut self) -> Option<T> {
                self.into_iter().next()
            }

            fn next_back(&mut self) -> Option<T> {
                self.into_iter().next_back()
            }

            fn find_map<U: CubeType>(&mut self, f: impl FnMut(T) -> Option<U>) -> Option<U> {
                self.into_iter().find_map(f)
            }

            fn nth(&mut self, nth: usize) -> Option<T> {
                self.into_iter().nth(nth)
            }

            fn any(&mut self, f: impl FnMut(T) -> bool) -> bool {
                self.into_iter().any(f)
            }

            fn all(&mut self, f: impl FnMut(T) -> bool) -> bool {
                self.into_iter().all(f)
            }

            fn find(&mut self, f: impl FnMut(&T) -> bool) -> Option<T> {
                self.into_iter().find(f)
            }

            fn position(&mut self, f: impl FnMut(T) -> bool) -> Option<usize> {
                self.into_iter().position(f)
            }
        }
    )*};
}

#[cube(__expansions_only)]
impl<'a, S: Traced, T: CubeType> BorrowingExpansions for Items<S, &'a T> {
    fn copied(self) -> impl Iterator<Item = T> {
        self.into_iter().copied()
    }

    fn cloned(self) -> impl Iterator<Item = T> {
        self.into_iter().cloned()
    }
}

resuming! {
    ResumingExpansions[S: Traced, T: CubeType] Items<S, T>;
    ResumingRangeExpansions[T: Int] Range<T>;
}

impl<S: Traced, T: CubeType> IteratorExpansions<T> for Items<S, T> {}
impl<T: Int> IteratorExpansions<T> for Range<T> {}
impl<T: Int> IteratorExpansions<T> for RangeInclusive<T> {}
