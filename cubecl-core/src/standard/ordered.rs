//! Searching and sorting slices.

use super::overload::{OrdExpansion, PartialOrdExpansion};
use crate::intrinsic;
use crate::prelude::*;
use std::cmp::Ordering;

/// The longest array that is sorted with no loop, and so stays in registers.
const MAX_UNROLLED: usize = 16;

/// The length, if that is known while compiling and is short.
#[cube]
fn short_len<T: CubeType>(items: &[T]) -> comptime_type!(Option<usize>) {
    intrinsic!(|scope| {
        let len = items.__len(scope).value(scope);
        let len = scope.build(|b| b.kernel[len].constant).map(|len| len.bits() as usize);
        len.filter(|&len| len <= MAX_UNROLLED)
    })
}

#[cube(__expansions_only)]
impl<T: CubeType> OrderedSliceExpansions for [T] {
    fn partition_point(&self, is_before: impl FnMut(&T) -> bool) -> usize {
        let order = |item: &T| if is_before(item) { Ordering::Less } else { Ordering::Greater };
        self.binary_search_by(order).unwrap_or_else(|at| at)
    }

    /// Of several matches, it finds the last.
    fn binary_search_by(&self, order: impl FnMut(&T) -> Ordering) -> Result<usize, usize> {
        let (mut low, mut left) = (0usize, self.len());
        if left == 0 {
            return Err(0);
        }
        while left > 1 {
            let half = left / 2;
            low += select(order(&self[low + half]).is_gt(), 0, half);
            left -= half;
        }
        let found = order(&self[low]);
        if found.is_eq() { Ok(low) } else { Err(low + usize::cast_from(found.is_lt())) }
    }

    fn binary_search(&self, wanted: &T) -> Result<usize, usize>
    where
        T: OrdExpansion,
    {
        self.binary_search_by(|item| T::cmp(item, wanted))
    }

    fn binary_search_by_key<K: OrdExpansion>(
        &self,
        wanted: &K,
        key: impl FnMut(&T) -> K,
    ) -> Result<usize, usize> {
        self.binary_search_by(|item| K::cmp(&key(item), wanted))
    }

    fn is_sorted(&self) -> bool
    where
        T: PartialOrdExpansion,
    {
        (1..self.len()).all(|at| &self[at - 1] <= &self[at])
    }

    fn is_sorted_by(&self, is_in_order: impl FnMut(&T, &T) -> bool) -> bool {
        (1..self.len()).all(|at| is_in_order(&self[at - 1], &self[at]))
    }

    fn is_sorted_by_key<K: PartialOrdExpansion>(&self, key: impl FnMut(&T) -> K) -> bool {
        let Some((first, rest)) = self.split_first() else { return true };
        let mut last = key(first);
        rest.iter().all(|item| {
            let before = core::mem::replace::<K>(&mut last, key(item));
            &before <= &last
        })
    }

    /// An insertion sort, which swaps only neighbours and so is stable.
    fn __sort(&mut self, is_less: impl FnMut(&T, &T) -> bool) {
        let short = short_len::<T>(self);
        if comptime!(short.is_some()) {
            #[unroll]
            for end in 1..comptime!(short.unwrap_or(0)) {
                #[unroll]
                for at in (0..end).rev() {
                    if is_less(&self[at + 1], &self[at]) {
                        self.swap(at, at + 1);
                    }
                }
            }
            return;
        }
        for end in 1..self.len() {
            for at in (0..end).rev() {
                if !is_less(&self[at + 1], &self[at]) {
                    break;
                }
                self.swap(at, at + 1);
            }
        }
    }

    fn sort(&mut self)
    where
        T: OrdExpansion,
    {
        self.__sort(|a, b| a < b);
    }

    fn sort_by(&mut self, order: impl FnMut(&T, &T) -> Ordering) {
        self.__sort(|a, b| order(a, b).is_lt());
    }

    fn sort_by_key<K: OrdExpansion>(&mut self, key: impl FnMut(&T) -> K) {
        self.__sort(|a, b| &key(a) < &key(b));
    }

    fn sort_unstable(&mut self)
    where
        T: OrdExpansion,
    {
        self.sort();
    }

    fn sort_unstable_by(&mut self, order: impl FnMut(&T, &T) -> Ordering) {
        self.sort_by(order);
    }

    fn sort_unstable_by_key<K: OrdExpansion>(&mut self, key: impl FnMut(&T) -> K) {
        self.sort_by_key(key);
    }
}
