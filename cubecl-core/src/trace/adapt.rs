//! The iterator adapters that a `for` header may use.

use super::iterate::{Iterate, Mode};
use super::{CubeType, Expand, Ref, Runtime, Scope, Tuple2, read};
use crate::array::ArrayExpand;
use crate::prelude::CubePrimitive;
use crate::recipes;
use cubecl_ir::{BinaryOp, Builder, CompareOp, Value};

/// Applies `op` in the wider of two counts' types.
fn combine(b: &mut Builder, op: BinaryOp, x: Value, y: Value) -> Value {
    let elem = b.elem(x).max(b.elem(y));
    let (x, y) = (b.cast(x, elem), b.cast(y, elem));
    b.binary(op, x, y)
}

/// Another iterator's items, picked by position.
pub struct Picked<I>(I, Pick);

#[derive(Clone, Copy)]
enum Pick {
    Reversed,
    Every(Value),
    First(Value),
    After(Value),
}

impl<I: Iterate> Iterate for Picked<I> {
    type Item = I::Item;

    fn count(&self, scope: &Scope) -> Value {
        let count = self.0.count(scope);
        scope.build(|b| match self.1 {
            Pick::Reversed => count,
            Pick::Every(step) => {
                let elem = b.elem(count).max(b.elem(step));
                let operands = [b.cast(count, elem), b.cast(step, elem)];
                recipes::div_ceil(b, operands)
            }
            Pick::First(most) => combine(b, BinaryOp::Min, count, most),
            Pick::After(skipped) => {
                let skipped = combine(b, BinaryOp::Min, count, skipped);
                combine(b, BinaryOp::Sub, count, skipped)
            }
        })
    }

    fn nth(&self, position: Value, scope: &Scope) -> Option<I::Item> {
        let position = match self.1 {
            Pick::Reversed => {
                let count = self.0.count(scope);
                scope.build(|b| {
                    let (left, one) =
                        (combine(b, BinaryOp::Sub, count, position), b.constant(1u32));
                    combine(b, BinaryOp::Sub, left, one)
                })
            }
            Pick::Every(step) => scope.build(|b| combine(b, BinaryOp::Mul, position, step)),
            Pick::First(_) => position,
            Pick::After(skipped) => scope.build(|b| combine(b, BinaryOp::Add, position, skipped)),
        };
        self.0.nth(position, scope)
    }

    fn must_unroll(&self) -> bool {
        self.0.must_unroll()
    }
}

/// `items.rev()`.
pub fn rev<I: Iterate>(items: I) -> Picked<I> {
    Picked(items, Pick::Reversed)
}

/// `items.step_by(step)`.
pub fn step_by<I: Iterate>(items: I, step: Runtime<usize>, scope: &Scope) -> Picked<I> {
    let (step, zero) = (step.0.value(scope), scope.usize_constant(0));
    scope.build(|b| {
        let moves = b.compare(CompareOp::Ne, step, zero);
        b.assert(moves, "a loop's step is zero");
    });
    Picked(items, Pick::Every(step))
}

/// `items.take(count)`.
pub fn take<I: Iterate>(items: I, count: Runtime<usize>, scope: &Scope) -> Picked<I> {
    Picked(items, Pick::First(count.0.value(scope)))
}

/// `items.skip(count)`.
pub fn skip<I: Iterate>(items: I, count: Runtime<usize>, scope: &Scope) -> Picked<I> {
    Picked(items, Pick::After(count.0.value(scope)))
}

/// Another iterator's items, each changed by a function of it and its position.
pub struct Mapped<I: Iterate, T>(I, fn(I::Item, Value, &Scope) -> Option<T>);

impl<I: Iterate, T> Iterate for Mapped<I, T> {
    type Item = T;

    fn count(&self, scope: &Scope) -> Value {
        self.0.count(scope)
    }

    fn nth(&self, position: Value, scope: &Scope) -> Option<T> {
        self.1(self.0.nth(position, scope)?, position, scope)
    }

    fn must_unroll(&self) -> bool {
        self.0.must_unroll()
    }
}

/// `items.enumerate()`.
pub fn enumerate<I: Iterate, M: Mode>(
    items: I,
    _: M,
) -> Mapped<I, Tuple2<M::Number<usize>, I::Item>> {
    Mapped(items, |item, position, scope| {
        Some(Tuple2(M::number(scope.usize_of(position), scope)?, item))
    })
}

/// What a `for` header walks, which gives the items' type to rustc directly if they are numbers.
/// It could not infer a literal's type through [`Items`].
pub struct Walked<I>(pub I);

impl<'a, T: CubePrimitive, I: Iterate<Item = Ref<'a, T, false>>> Walked<I> {
    /// `items.copied()`.
    pub fn __copied(self) -> Mapped<I, Expand<T>> {
        Items::__copied(self)
    }

    /// `items.cloned()`.
    pub fn __cloned(self, _: &Scope) -> Mapped<I, Expand<T>> {
        Items::__copied(self)
    }
}

impl<T: CubePrimitive, const N: usize> Walked<ArrayExpand<T, [T; N]>> {
    /// `items.into_iter()`.
    pub fn __items(self) -> Mapped<ArrayExpand<T, [T; N]>, Expand<T>> {
        Mapped(self.0, |item, _, _| Some(item))
    }
}

/// The methods of a [`Walked`] for any item.
pub trait Items<I: Sized>: Sized {
    /// `items.into_iter()`.
    fn __items(self) -> I;

    /// `items.cloned()`.
    fn __cloned<'a, T: CubeType>(self, scope: &Scope) -> Mapped<I, T::ExpandType>
    where
        I: Iterate<Item = Ref<'a, T, false>>,
    {
        super::before_clone::<T>(scope);
        self.__copied()
    }

    /// `items.copied()`.
    fn __copied<'a, T: CubeType>(self) -> Mapped<I, T::ExpandType>
    where
        I: Iterate<Item = Ref<'a, T, false>>,
    {
        Mapped(self.__items(), |item, _, scope| Some(read(&*item, scope)))
    }
}

impl<I> Items<I> for Walked<I> {
    fn __items(self) -> I {
        self.0
    }
}

/// Two iterators' items, in pairs.
pub struct Zipped<A, B>(A, B);

impl<A: Iterate, B: Iterate> Iterate for Zipped<A, B> {
    type Item = Tuple2<A::Item, B::Item>;

    fn count(&self, scope: &Scope) -> Value {
        let (first, second) = (self.0.count(scope), self.1.count(scope));
        scope.build(|b| combine(b, BinaryOp::Min, first, second))
    }

    fn nth(&self, position: Value, scope: &Scope) -> Option<Self::Item> {
        Some(Tuple2(self.0.nth(position, scope)?, self.1.nth(position, scope)?))
    }

    fn must_unroll(&self) -> bool {
        self.0.must_unroll() || self.1.must_unroll()
    }
}

/// `first.zip(second)`.
pub fn zip<A: Iterate, B: Iterate>(first: A, second: B) -> Zipped<A, B> {
    Zipped(first, second)
}
