//! What a `for` walks, in types from which rustc can infer a literal's.

use crate::array::ArrayExpand;
use crate::prelude::CubePrimitive;
use crate::trace::{
    CubeType, Expand, Iter, Iterable, Ref, Scope, Traced, Tuple2, before_clone, read,
};

/// What a `for` header walks, which gives the items' type to rustc directly if they are numbers.
/// It could not infer a literal's type through [`AnyItems`].
pub struct Walked<I>(pub I);

impl<'a, S: Traced, T: CubePrimitive> Walked<Iter<S, Ref<'a, T, false>>> {
    /// `items.copied()`, or with `clones`, `items.cloned()`.
    #[allow(clippy::type_complexity)]
    pub fn __copied(
        self,
        clones: bool,
        scope: &Scope,
    ) -> Iter<Tuple2<Iter<S, Ref<'a, T, false>>, ()>, Expand<T>> {
        AnyItems::__copied(self, clones, scope)
    }
}

impl<T: CubePrimitive, const N: usize> Walked<ArrayExpand<T, [T; N]>> {
    /// `items.into_iter()`.
    pub fn __items(self, scope: &Scope) -> Iter<ArrayExpand<T, [T; N]>, Expand<T>> {
        self.0.items(scope)
    }
}

/// The methods of a [`Walked`] for any item.
pub trait AnyItems<I>: Sized {
    /// `items.into_iter()`.
    fn __items(self, scope: &Scope) -> Iter<I::State, I::Item>
    where
        I: Iterable;

    /// `items.copied()`, or with `clones`, `items.cloned()`.
    #[allow(clippy::type_complexity)]
    fn __copied<'a, T: CubeType>(
        self,
        clones: bool,
        scope: &Scope,
    ) -> Iter<Tuple2<Iter<I::State, I::Item>, ()>, T::ExpandType>
    where
        I: Iterable<Item = Ref<'a, T, false>>,
    {
        clones.then(|| before_clone::<T>(scope));
        let items = self.__items(scope);
        let count = items.count(scope);
        items.adapt(
            (),
            count,
            |Tuple2(items, ()), nth, scope| Some(read(&*items.nth(nth, scope)?, scope)),
            |Tuple2(items, ()), traversal, scope, body| {
                items.each(traversal, scope, &mut |item| body(read(&*item, scope)));
            },
            scope,
        )
    }
}

impl<I> AnyItems<I> for Walked<I> {
    fn __items(self, scope: &Scope) -> Iter<I::State, I::Item>
    where
        I: Iterable,
    {
        self.0.items(scope)
    }
}
