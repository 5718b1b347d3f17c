//! Slices and arrays.

use crate::array::ArrayExpand;
use crate::intrinsic;
use crate::prelude::*;
use crate::slice::SliceExpand;
use crate::trace::{Expand, Iter, Ref, Runtime, Scope, Traced, Tuple4};
use cubecl_ir::BinaryOp;
use std::ops::{Range, RangeInclusive};

/// The `len` items from `start`, with no check.
#[cube]
fn part<'a, T: CubeType>(items: &[T], start: usize, len: usize) -> &'a mut [T] {
    intrinsic!(|scope| Ref::<[T], true>::new(items.valid_part(
        start.value(scope),
        len.value(scope),
        scope
    )))
}

/// The array at `start`, if it `fits`.
#[cube]
pub(super) fn array_at<'a, T: CubeType, const N: usize>(
    items: &[T],
    start: usize,
    fits: bool,
) -> Option<&'a mut [T; N]> {
    fits.then_some(guarded::<T, N>(items, start, fits))
}

#[cube]
fn guarded<'a, T: CubeType, const N: usize>(
    items: &[T],
    start: usize,
    fits: bool,
) -> &'a mut [T; N] {
    intrinsic!(|scope| {
        let part = items.guarded_part(start.value(scope), N, fits.value(scope), scope);
        Ref::<[T; N], true>::new(ArrayExpand::of(part, N))
    })
}

/// What `get` takes.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot index a slice by this",
    label = "write a range with an open end as the argument itself"
)]
#[cube(__expansions_only)]
pub trait KeyExpansion<T: CubeType>: Sized {
    type Part: CubeType + ?Sized;

    fn __start(&self) -> usize;

    fn __fits(&self, len: usize) -> bool;

    fn __part<'a>(self, items: &[T]) -> &'a mut Self::Part;

    fn __unchecked_part<'a>(self, items: &[T]) -> &'a mut Self::Part;
}

macro_rules! keys {
    ($($key:ty => $part:ty, |$this:ident, $len:ident| $start:expr, $fits:expr, $count:expr, $whole:expr;)*) => {$(
        #[cube(__expansions_only)]
        impl<T: CubeType> KeyExpansion<T> for $key {
            type Part = $part;

            fn __start(&self) -> usize {
                let $this = self;
                $start
            }

            fn __fits(&self, $len: usize) -> bool {
                let $this = self;
                $fits
            }

            fn __part<'a>(self, items: &[T]) -> &'a mut $part {
                &mut items[self]
            }

            fn __unchecked_part<'a>(self, items: &[T]) -> &'a mut $part {
                let $this = &self;
                &mut part::<T>(items, $start, $count)[$whole]
            }
        }
    )*};
}

keys! {
    usize => T, |at, len| *at, *at < len, 1, 0;
    Range<usize> => [T], |key, len| key.start, key.start <= key.end && key.end <= len, key.end - key.start, ..;
    RangeInclusive<usize> => [T], |key, len| key.start, key.end < len && key.start <= key.end + 1, key.end + 1 - key.start, ..;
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

    fn get<K: KeyExpansion<T>>(&self, key: K) -> Option<&K::Part> {
        if key.__fits(self.len()) { Some(&*key.__part(self)) } else { None }
    }

    fn get_mut<K: KeyExpansion<T>>(&mut self, key: K) -> Option<&mut K::Part> {
        if key.__fits(self.len()) { Some(key.__part(self)) } else { None }
    }

    fn get_unchecked<K: KeyExpansion<T>>(&self, key: K) -> &K::Part {
        key.__unchecked_part(self)
    }

    fn get_unchecked_mut<K: KeyExpansion<T>>(&mut self, key: K) -> &mut K::Part {
        key.__unchecked_part(self)
    }

    fn as_array<const N: usize>(&self) -> Option<&[T; N]> {
        Some(&*array_at::<T, N>(self, 0, self.len() == N)?)
    }

    fn as_mut_array<const N: usize>(&mut self) -> Option<&mut [T; N]> {
        array_at::<T, N>(self, 0, self.len() == N)
    }

    fn first_chunk<const N: usize>(&self) -> Option<&[T; N]> {
        Some(&*array_at::<T, N>(self, 0, N <= self.len())?)
    }

    fn first_chunk_mut<const N: usize>(&mut self) -> Option<&mut [T; N]> {
        array_at::<T, N>(self, 0, N <= self.len())
    }

    fn last_chunk<const N: usize>(&self) -> Option<&[T; N]> {
        Some(&*array_at::<T, N>(self, self.len() - N, N <= self.len())?)
    }

    fn last_chunk_mut<const N: usize>(&mut self) -> Option<&mut [T; N]> {
        array_at::<T, N>(self, self.len() - N, N <= self.len())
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

    fn split_first_mut(&mut self) -> Option<(&mut T, &mut [T])> {
        if let [first, rest @ ..] = self { Some((first, rest)) } else { None }
    }

    fn split_last_mut(&mut self) -> Option<(&mut T, &mut [T])> {
        if let [rest @ .., last] = self { Some((last, rest)) } else { None }
    }

    fn split_at_checked(&self, middle: usize) -> Option<(&[T], &[T])> {
        if middle <= self.len() { Some(self.split_at(middle)) } else { None }
    }

    fn split_at_mut_checked(&mut self, middle: usize) -> Option<(&mut [T], &mut [T])> {
        if middle <= self.len() { Some(self.split_at_mut(middle)) } else { None }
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

    fn fill_with(&mut self, value: impl FnMut() -> T) {
        for item in self.iter_mut() {
            *item = value();
        }
    }

    fn swap_with_slice(&mut self, other: &mut [T]) {
        assert!(self.len() == other.len(), "`swap_with_slice` meets slices of two lengths");
        for (item, other) in self.iter_mut().zip(other) {
            core::mem::swap::<T>(item, other);
        }
    }

    fn copy_within<K: KeyExpansion<T, Part = [T]>>(&mut self, source: K, to: usize) {
        let from = source.__start();
        let source = source.__part(self);
        let (len, target) = (source.len(), &mut self[to..][..source.len()]);
        for done in 0..len {
            // No item may be overwritten before it is read.
            let at = select(to <= from, done, len - 1 - done);
            target[at] = source[at];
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
