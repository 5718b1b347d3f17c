//! Iterator adapters. Each is indexed if what it adapts is, unless that would leave out a closure's call.

use super::iterate::{Inherited, Iter, Iterable, Traversal, branch};
use super::range::Mode;
use super::{
    Action, CubeType, EnumExpand, Exit, Expand, Expanded, IntoExpand, Payloads, Ref, Runtime,
    Scope, Traced, Tuple2, Tuple3, Walk, alias, read,
};
use crate::array::ArrayExpand;
use crate::prelude::CubePrimitive;
use crate::recipes::{self, with};
use cubecl_ir::BinaryOp::{self, Add, Min, Mul, Sub};
use cubecl_ir::{CompareOp, Value};
use std::rc::Rc;

/// Applies `op` in the wider of two counts' types.
fn combine(op: BinaryOp, x: Value, y: Value, scope: &Scope) -> Value {
    scope.build(|b| {
        let elem = b.elem(x).max(b.elem(y));
        let (x, y) = (b.cast(x, elem), b.cast(y, elem));
        b.binary(op, x, y)
    })
}

/// An adapter's closure. Copying the iterator copies what that has captured.
pub struct Function<F>(Rc<F>);

impl<F: Clone> Traced for Function<F> {
    fn walk(&self, _: &Self, walk: &mut Walk<'_>) -> Self {
        match walk.owned_action() {
            Some(Action::Read) => Self(Rc::new(F::clone(&self.0))),
            _ => Self(self.0.clone()),
        }
    }
}

/// A count that an adapter keeps, in a slot.
struct Counter<'a>(Expand<usize>, &'a Scope);

impl<'a> Counter<'a> {
    fn of(state: &Expand<usize>, scope: &'a Scope) -> Self {
        Self(Action::MakeMutable.of(state, scope), scope)
    }

    fn is_zero(&self) -> Value {
        self.1.compare(CompareOp::Eq, self.0.value(self.1), self.1.usize_constant(0))
    }

    fn add(&self, step: i64) {
        let old = self.0.value(self.1);
        self.0.set(self.1.build(|b| with(b, Add, old, step)), self.1);
    }
}

/// Runs `walk`, whose argument stops it.
fn stoppable(scope: &Scope, walk: impl FnOnce(&mut dyn FnMut())) {
    let mut exit = Exit::block(scope);
    walk(&mut || exit.jump(()));
    exit.finish();
}

/// Runs `then` if `condition` holds.
fn when(scope: &Scope, condition: impl FnOnce() -> Value, then: impl FnOnce()) {
    let mut then = Some(then);
    branch(scope, condition, |holds| then.take_if(|_| holds).into_iter().for_each(|then| then()));
}

/// The traversal of an adapter that counts its items from the front.
fn forward(traversal: Traversal, scope: &Scope) -> Traversal {
    if traversal.reversed {
        scope.error(
            "a kernel cannot reverse these adapters: put the closure or `by_ref` after `rev`",
        );
    }
    traversal
}

/// An `Option` whose payload is an `X`.
type Optional<T, X> = EnumExpand<Option<T>, Payloads<X, ()>>;

/// Gives `body` the payload if there is one, and else runs `none`.
fn unpack<T, X: Traced>(
    option: Optional<T, X>,
    scope: &Scope,
    body: &mut dyn FnMut(X),
    none: &mut dyn FnMut(),
) {
    let is_some =
        || scope.compare(CompareOp::Ne, option.tag.value(scope), scope.build(|b| b.constant(0u32)));
    branch(scope, is_some, |is_some| match (is_some, &option.payloads.0) {
        (true, Some(item)) => body(alias(item, scope)),
        _ => none(),
    });
}

#[allow(
    missing_docs,
    clippy::type_complexity,
    reason = "each is the `Iterator` method of its name"
)]
impl<S: Traced, X: Traced> Iter<S, X> {
    /// An adapter with more `state`. It has so many items `at` its positions, or else it can `push` them.
    fn adapt<A: Traced, Y>(
        self,
        state: A,
        count: Option<Value>,
        at: fn(&Tuple2<Self, A>, Value, &Scope) -> Option<Y>,
        push: fn(&Tuple2<Self, A>, Traversal, &Scope, &mut dyn FnMut(Y)),
        scope: &Scope,
    ) -> Iter<Tuple2<Self, A>, Y> {
        let (inherited, state) = (self.inherited, Tuple2(self, state));
        match count {
            Some(count) => Iter::indexed(state, count, at, scope),
            None => Iter::pushing(state, push),
        }
        .inheriting(inherited)
    }

    /// An adapter with a closure and more `state`, that is not indexed.
    fn calling<F: Clone, A: Traced, Y>(
        self,
        f: F,
        state: A,
        push: fn(&Tuple3<Self, Function<F>, A>, Traversal, &Scope, &mut dyn FnMut(Y)),
    ) -> Iter<Tuple3<Self, Function<F>, A>, Y> {
        let inherited = Inherited { has_effects: true, ..self.inherited };
        Iter::pushing(Tuple3(self, Function(Rc::new(f)), state), push).inheriting(inherited)
    }

    /// The count, if items may be passed over.
    fn skippable(&self, scope: &Scope) -> Option<Value> {
        (!self.inherited.has_effects).then(|| self.count(scope))?
    }

    pub fn rev(self, scope: &Scope) -> Iter<Tuple2<Self, ()>, X> {
        let count = self.count(scope);
        forward(Traversal { reversed: self.inherited.is_uneven, ..Default::default() }, scope);
        self.adapt(
            (),
            count,
            |Tuple2(items, ()), nth, scope| {
                let left = combine(Sub, items.count(scope)?, nth, scope);
                items.nth(scope.build(|b| with(b, Sub, left, 1)), scope)
            },
            |Tuple2(items, ()), traversal, scope, body| {
                items.each(Traversal { reversed: !traversal.reversed, ..traversal }, scope, body);
            },
            scope,
        )
    }

    pub fn step_by(self, step: Runtime<usize>, scope: &Scope) -> Iter<impl Traced + use<S, X>, X> {
        let (step, zero) = (step.0, scope.usize_constant(0));
        let moves = scope.compare(CompareOp::Ne, step.value(scope), zero);
        scope.build(|b| b.assert(moves, "a loop's step is zero"));
        let count = self.skippable(scope).map(|count| {
            let step = step.value(scope);
            scope.build(|b| {
                let elem = b.elem(count).max(b.elem(step));
                let operands = [count, step].map(|operand| b.cast(operand, elem));
                recipes::div_ceil(b, operands)
            })
        });
        self.adapt(
            Tuple2(step, Expand::<usize>::new([zero])),
            count,
            |Tuple2(items, Tuple2(step, _)), nth, scope| {
                items.nth(combine(Mul, nth, step.value(scope), scope), scope)
            },
            |Tuple2(items, Tuple2(step, gap)), traversal, scope, body| {
                let gap = Counter::of(gap, scope);
                items.each(forward(traversal, scope), scope, &mut |item| {
                    let is_taken = gap.is_zero();
                    when(scope, || is_taken, || gap.0.set(step.value(scope), scope));
                    gap.add(-1);
                    when(scope, || is_taken, || body(item));
                });
            },
            scope,
        )
    }

    pub fn take(self, most: Runtime<usize>, scope: &Scope) -> Iter<impl Traced + use<S, X>, X> {
        let count =
            self.skippable(scope).map(|count| combine(Min, count, most.0.value(scope), scope));
        self.adapt(
            most.0,
            count,
            |Tuple2(items, _), nth, scope| items.nth(nth, scope),
            |Tuple2(items, left), traversal, scope, body| {
                let left = Counter::of(left, scope);
                stoppable(scope, |stop| {
                    when(scope, || left.is_zero(), &mut *stop);
                    items.each(forward(traversal, scope), scope, &mut |item| {
                        left.add(-1);
                        body(item);
                        when(scope, || left.is_zero(), &mut *stop);
                    });
                });
            },
            scope,
        )
    }

    pub fn skip(self, skipped: Runtime<usize>, scope: &Scope) -> Iter<impl Traced + use<S, X>, X> {
        let count = self.skippable(scope).map(|count| {
            combine(Sub, count, combine(Min, count, skipped.0.value(scope), scope), scope)
        });
        self.adapt(
            skipped.0,
            count,
            |Tuple2(items, skipped), nth, scope| {
                items.nth(combine(Add, nth, skipped.value(scope), scope), scope)
            },
            |Tuple2(items, left), traversal, scope, body| {
                let left = Counter::of(left, scope);
                items.each(forward(traversal, scope), scope, &mut |item| {
                    let take =
                        |is_taken| if is_taken { body(alias(&item, scope)) } else { left.add(-1) };
                    branch(scope, || left.is_zero(), take);
                });
            },
            scope,
        )
    }

    pub fn enumerate<M: Mode>(
        self,
        _: M,
        scope: &Scope,
    ) -> Iter<Tuple2<Self, Expand<usize>>, Tuple2<M::Number<usize>, X>> {
        let count = self.count(scope);
        self.adapt(
            0usize.into_expand(scope),
            count,
            |Tuple2(items, _), nth, scope| {
                Some(Tuple2(M::number(scope.usize_of(nth), scope)?, items.nth(nth, scope)?))
            },
            |Tuple2(items, done), traversal, scope, body| {
                let done = Counter::of(done, scope);
                items.each(forward(traversal, scope), scope, &mut |item| {
                    let nth = M::number(done.0.value(scope), scope);
                    done.add(1);
                    if let Some(nth) = nth {
                        body(Tuple2(nth, item));
                    }
                });
            },
            scope,
        )
    }

    pub fn zip<R: Traced, Y: Traced>(
        self,
        other: Iter<R, Y>,
        scope: &Scope,
    ) -> Iter<Tuple2<Self, Iter<R, Y>>, Tuple2<X, Y>> {
        let inherited = self.inherited.and(other.inherited);
        let count = self.count(scope).zip(other.count(scope));
        let zipped = self.adapt(
            other,
            count.map(|(first, second)| combine(Min, first, second, scope)),
            |Tuple2(first, second), nth, scope| {
                Some(Tuple2(first.nth(nth, scope)?, second.nth(nth, scope)?))
            },
            |Tuple2(first, second), traversal, scope, body| {
                let second = Action::MakeMutable.of(second, scope);
                stoppable(scope, |stop| {
                    first.each(forward(traversal, scope), scope, &mut |item| {
                        if let Some(other) = second.pull(scope, &mut *stop) {
                            body(Tuple2(item, other));
                        }
                    });
                });
            },
            scope,
        );
        zipped.inheriting(Inherited { is_uneven: inherited.has_effects, ..inherited })
    }

    pub fn chain<R: Traced>(
        self,
        other: Iter<R, X>,
        scope: &Scope,
    ) -> Iter<impl Traced + use<S, X, R>, X> {
        let inherited = self.inherited.and(other.inherited);
        let state = Tuple3(self, other, 0usize.into_expand(scope));
        let chained =
            Iter::pushing(state, |Tuple3(first, second, ended), traversal, scope, body| {
                if traversal.reversed {
                    second.each(traversal, scope, body);
                }
                // The first may not be fused, and is never asked again.
                let goes_on = Counter(alias(ended, scope), scope).is_zero();
                when(
                    scope,
                    || goes_on,
                    || {
                        first.each(traversal, scope, body);
                        if traversal.resumes && scope.is_reachable() {
                            Counter::of(ended, scope).add(1);
                        }
                    },
                );
                if !traversal.reversed {
                    second.each(traversal, scope, body);
                }
            });
        chained.inheriting(inherited)
    }

    pub fn map<Y, F: Fn(X) -> Option<Y> + Clone>(
        self,
        f: F,
        scope: &Scope,
    ) -> Iter<Tuple2<Self, Function<F>>, Y> {
        let inherited = Inherited { has_effects: true, ..self.inherited };
        let count = self.count(scope);
        self.inheriting(inherited).adapt(
            Function(Rc::new(f)),
            count,
            |Tuple2(items, f), nth, scope| f.0(items.nth(nth, scope)?),
            |Tuple2(items, f), traversal, scope, body| {
                items
                    .each(traversal, scope, &mut |item| f.0(item).into_iter().for_each(&mut *body));
            },
            scope,
        )
    }

    pub fn filter<F: Fn(X) -> Option<Expand<bool>> + Clone>(
        self,
        f: F,
        _: &Scope,
    ) -> Iter<impl Traced + use<S, X, F>, X> {
        self.calling(f, (), |Tuple3(items, f, ()), traversal, scope, body| {
            items.each(traversal, scope, &mut |item| {
                if let Some(is_kept) = f.0(alias(&item, scope)) {
                    when(scope, || is_kept.value(scope), || body(item));
                }
            });
        })
    }

    pub fn inspect<F: Fn(X) -> Option<()> + Clone>(
        self,
        f: F,
        scope: &Scope,
    ) -> Iter<impl Traced + use<S, X, F>, X> {
        let (inherited, count) =
            (Inherited { has_effects: true, ..self.inherited }, self.count(scope));
        self.inheriting(inherited).adapt(
            Function(Rc::new(f)),
            count,
            |Tuple2(items, f), nth, scope| {
                items.nth(nth, scope).filter(|item| f.0(alias(item, scope)).is_some())
            },
            |Tuple2(items, f), traversal, scope, body| {
                items.each(traversal, scope, &mut |item| {
                    if f.0(alias(&item, scope)).is_some() {
                        body(item)
                    }
                });
            },
            scope,
        )
    }

    pub fn filter_map<T, Y: Traced, F: Fn(X) -> Option<Optional<T, Y>> + Clone>(
        self,
        f: F,
        _: &Scope,
    ) -> Iter<impl Traced + use<S, X, T, Y, F>, Y> {
        self.calling(f, (), |Tuple3(items, f, ()), traversal, scope, body| {
            items.each(traversal, scope, &mut |item| {
                f.0(item).into_iter().for_each(|option| unpack(option, scope, body, &mut || {}));
            });
        })
    }

    pub fn flat_map<I: Iterable, F: Fn(X) -> Option<I> + Clone>(
        self,
        f: F,
        _: &Scope,
    ) -> Iter<impl Traced + use<S, X, I, F>, I::Item> {
        self.calling(f, (), |Tuple3(items, f, ()), traversal, scope, body| {
            if traversal.resumes {
                scope.error("a kernel cannot resume a `flat_map` or a `flatten`: walk it once, and first in a `zip`");
            }
            items.each(traversal, scope, &mut |item| {
                f.0(item).into_iter().for_each(|inner| inner.items(scope).each(traversal, scope, body));
            });
        })
    }

    pub fn take_while<F: Fn(X) -> Option<Expand<bool>> + Clone>(
        self,
        f: F,
        scope: &Scope,
    ) -> Iter<impl Traced + use<S, X, F>, X> {
        self.calling(
            f,
            1usize.into_expand(scope),
            |Tuple3(items, f, is_open), traversal, scope, body| {
                let is_open = Counter::of(is_open, scope);
                stoppable(scope, |stop| {
                    when(scope, || is_open.is_zero(), &mut *stop);
                    items.each(traversal, scope, &mut |item| {
                        let Some(is_kept) = f.0(alias(&item, scope)) else { return };
                        when(
                            scope,
                            || scope.not(is_kept.value(scope)),
                            || {
                                is_open.add(-1);
                                stop();
                            },
                        );
                        scope.is_reachable().then(|| body(item));
                    });
                });
            },
        )
    }

    pub fn skip_while<F: Fn(X) -> Option<Expand<bool>> + Clone>(
        self,
        f: F,
        scope: &Scope,
    ) -> Iter<impl Traced + use<S, X, F>, X> {
        self.calling(
            f,
            1usize.into_expand(scope),
            |Tuple3(items, f, skips), traversal, scope, body| {
                let skips = Counter::of(skips, scope);
                items.each(traversal, scope, &mut |item| {
                    when(
                        scope,
                        || scope.not(skips.is_zero()),
                        || {
                            if let Some(goes_on) = f.0(alias(&item, scope)) {
                                skips.0.set(scope.usize_of(goes_on.value(scope)), scope);
                            }
                        },
                    );
                    when(scope, || skips.is_zero(), || body(item));
                });
            },
        )
    }

    /// `map_while` is this, with no state.
    pub fn scan<V: IntoExpand<Expand = A>, A: Expanded, T, Y: Traced, F>(
        self,
        state: V,
        f: F,
        scope: &Scope,
    ) -> Iter<impl Traced + use<S, X, V, A, T, Y, F>, Y>
    where
        F: Fn(A, X) -> Option<Optional<T, Y>> + Clone,
    {
        self.calling(
            f,
            state.into_expand(scope),
            |Tuple3(items, f, state), traversal, scope, body| {
                let state = Action::MakeMutable.of(state, scope);
                stoppable(scope, |stop| {
                    items.each(traversal, scope, &mut |item| {
                        f.0(alias(&state, scope), item)
                            .into_iter()
                            .for_each(|option| unpack(option, scope, body, stop));
                    });
                });
            },
        )
    }
}

impl Inherited {
    fn and(self, other: Self) -> Self {
        Self {
            must_unroll: self.must_unroll || other.must_unroll,
            has_effects: self.has_effects || other.has_effects,
            is_uneven: self.is_uneven || other.is_uneven,
        }
    }
}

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
pub trait AnyItems<I: Iterable>: Sized {
    /// `items.into_iter()`.
    fn __items(self, scope: &Scope) -> Iter<I::State, I::Item>;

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
        clones.then(|| super::before_clone::<T>(scope));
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

impl<I: Iterable> AnyItems<I> for Walked<I> {
    fn __items(self, scope: &Scope) -> Iter<I::State, I::Item> {
        self.0.items(scope)
    }
}
