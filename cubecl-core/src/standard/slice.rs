//! Slices and arrays.

use crate::array::ArrayExpand;
use crate::prelude::*;
use crate::trace::Runtime;

#[cube(__expansions_only)]
impl<T: CubeType> SliceExpansions for [T] {
    fn len(&self) -> usize {
        intrinsic!(|scope| self.__len(scope))
    }

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn get(&self, index: usize) -> Option<&T> {
        if index < self.len() { Some(&self[index]) } else { None }
    }

    fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        if index < self.len() { Some(&mut self[index]) } else { None }
    }

    fn first(&self) -> Option<&T> {
        self.get(0)
    }

    fn first_mut(&mut self) -> Option<&mut T> {
        self.get_mut(0)
    }

    fn last(&self) -> Option<&T> {
        self.get(self.len() - 1)
    }

    fn last_mut(&mut self) -> Option<&mut T> {
        self.get_mut(self.len() - 1)
    }

    fn split_first(&self) -> Option<(&T, &[T])> {
        if let [first, rest @ ..] = self { Some((first, rest)) } else { None }
    }

    fn split_last(&self) -> Option<(&T, &[T])> {
        if let [rest @ .., last] = self { Some((last, rest)) } else { None }
    }

    fn split_at(&self, middle: usize) -> (&[T], &[T]) {
        (&self[..middle], &self[middle..])
    }

    fn split_at_mut(&mut self, middle: usize) -> (&mut [T], &mut [T]) {
        (&mut self[..middle], &mut self[middle..])
    }

    fn swap(&mut self, a: usize, b: usize) {
        core::mem::swap::<T>(&mut self[a], &mut self[b]);
    }

    fn reverse(&mut self) {
        for at in 0..self.len() / 2 {
            self.swap(at, self.len() - 1 - at);
        }
    }

    fn fill(&mut self, value: T) {
        for item in self.iter_mut() {
            *item = value;
        }
    }

    fn copy_from_slice(&mut self, source: &[T]) {
        assert!(self.len() == source.len(), "`copy_from_slice` meets slices of two lengths");
        for (item, source) in self.iter_mut().zip(source) {
            *item = *source;
        }
    }
}

#[cube(__expansions_only)]
impl<T: CubePrimitive> NumberSliceExpansions for [T] {
    fn contains(&self, wanted: &T) -> bool {
        self.iter().any(|item| *item == *wanted)
    }
}

#[cube(__expansions_only)]
impl<T: CubeType, const N: usize> ArrayExpansions for [T; N] {
    fn as_slice(&self) -> &[T] {
        self
    }

    fn as_mut_slice(&mut self) -> &mut [T] {
        self
    }

    fn map<U: CubeType>(self, change: impl FnMut(T) -> U) -> [U; N] {
        intrinsic!(|scope| {
            ArrayExpand::<U, [U; N]>::from_fn(N, scope, |at| {
                let item = __cube::read(&self.raw().valid_item::<T>(at, scope)?, scope);
                Some(change(Runtime(item), scope)?.0)
            })
        })
    }
}
