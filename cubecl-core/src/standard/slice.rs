//! Slices and arrays.

use crate::array::ArrayExpand;
use crate::intrinsic;
use crate::prelude::*;
use crate::slice::SliceExpand;
use crate::trace::{Expand, Iter, Ref, Runtime, Scope, Traced, Tuple4};
use cubecl_ir::BinaryOp;

/// The `len` items from `start`, with no check.
#[cube]
fn part<'a, T: CubeType>(items: &[T], start: usize, len: usize) -> &'a mut [T] {
    intrinsic!(|scope| Ref::<[T], true>::new(items.valid_part(
        start.value(scope),
        len.value(scope),
        scope
    )))
}

/// So many parts of a slice, each a `step` from the last. They have a `size`, unless they are `clipped` at its end.
fn parts<'a, T: CubeType, const MUT: bool>(
    items: SliceExpand<T>,
    count: Expand<usize>,
    step: Expand<usize>,
    size: Expand<usize>,
    clipped: bool,
    scope: &Scope,
) -> Iter<impl Traced + use<'a, T, MUT>, Ref<'a, [T], MUT>> {
    let state = Tuple4(Ref::<'a, [T], MUT>::new(items), step, size, clipped);
    let at = |Tuple4(items, step, size, clipped): &Tuple4<
        Ref<'a, [T], MUT>,
        Expand<usize>,
        Expand<usize>,
        bool,
    >,
              nth,
              scope: &Scope| {
        let [step, size, all] = [step, size, &items.__len(scope)].map(|number| number.value(scope));
        let (start, len) = scope.build(|b| {
            let start = b.binary(BinaryOp::Mul, nth, step);
            let left = b.binary(BinaryOp::Sub, all, start);
            (start, if *clipped { b.binary(BinaryOp::Min, size, left) } else { size })
        });
        Some(Ref::new(items.valid_part(start, len, scope)))
    };
    Iter::indexed(state, count.value(scope), at, scope)
}

macro_rules! chunks {
    ($($name:ident $mutable:literal $item:ty),*) => {$(
        #[cube]
        fn $name<'a, T: CubeType + 'a>(items: $item, size: usize, #[comptime] is_exact: bool) -> impl Iterator<Item = $item> {
            assert!(size != 0, "a chunk's size is zero");
            let count = if is_exact { items.len() / size } else { items.len().div_ceil(size) };
            intrinsic!(std::iter::empty(), |scope| {
                parts::<T, $mutable>(items.referent(), count, __cube::read(&size, scope), size, !is_exact, scope)
            })
        }
    )*};
}

chunks!(chunks false &'a [T], chunks_mut true &'a mut [T]);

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

    fn get_unchecked(&self, index: usize) -> &T {
        &part::<T>(self, index, 1)[0]
    }

    fn get_unchecked_mut(&mut self, index: usize) -> &mut T {
        &mut part::<T>(self, index, 1)[0]
    }

    fn chunks(&self, size: usize) -> impl Iterator<Item = &[T]> {
        chunks::<T>(self, size, false)
    }

    fn chunks_mut(&mut self, size: usize) -> impl Iterator<Item = &mut [T]> {
        chunks_mut::<T>(self, size, false)
    }

    fn chunks_exact(&self, size: usize) -> impl Iterator<Item = &[T]> {
        chunks::<T>(self, size, true)
    }

    fn chunks_exact_mut(&mut self, size: usize) -> impl Iterator<Item = &mut [T]> {
        chunks_mut::<T>(self, size, true)
    }

    fn windows(&self, size: usize) -> impl Iterator<Item = &[T]> {
        assert!(size != 0, "a window's size is zero");
        let count = (self.len() + 1).saturating_sub(size);
        intrinsic!(|scope| parts::<T, false>(
            self.referent(),
            count,
            1usize.lift(scope),
            size,
            false,
            scope
        ))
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

    fn rotate_left(&mut self, by: usize) {
        self[..by].reverse();
        self[by..].reverse();
        self.reverse();
    }

    fn rotate_right(&mut self, by: usize) {
        self.rotate_left(self.len() - by);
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
impl<T: __cube::PartialEqExpansion> ComparedSliceExpansions for [T] {
    fn contains(&self, wanted: &T) -> bool {
        self.iter().any(|item| item == wanted)
    }

    fn starts_with(&self, start: &[T]) -> bool {
        start.len() <= self.len() && &self[..start.len()] == start
    }

    fn ends_with(&self, end: &[T]) -> bool {
        end.len() <= self.len() && &self[self.len() - end.len()..] == end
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
