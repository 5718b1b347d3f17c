//! Iterator adapters. Each is indexed if what it adapts is, unless that would leave out a closure's call.

mod closures;

use super::iterate::{Inherited, Iter, Traversal, branch};
use super::range::Mode;
use super::{
    Action, CubeType, Exit, Expand, IntoExpand, Ref, Runtime, Scope, Traced, Tuple2, Tuple3, alias,
    before_clone, read,
};
use crate::recipes::{self, with};
use cubecl_ir::BinaryOp::{self, Add, Min, Mul, Sub};
use cubecl_ir::{CompareOp, Value};

/// Applies `op` in the wider of two counts' types.
fn combine(op: BinaryOp, x: Value, y: Value, scope: &Scope) -> Value {
    scope.build(|b| {
        let elem = b.elem(x).max(b.elem(y));
        let (x, y) = (b.cast(x, elem), b.cast(y, elem));
        b.binary(op, x, y)
    })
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

    /// [`adapt`](Self::adapt), for an adapter that gives one item for each that it takes.
    fn adapt_each<A: Traced, Y>(
        self,
        state: A,
        at: fn(&Tuple2<Self, A>, Value, &Scope) -> Option<Y>,
        push: fn(&Tuple2<Self, A>, Traversal, &Scope, &mut dyn FnMut(Y)),
        scope: &Scope,
    ) -> Iter<Tuple2<Self, A>, Y> {
        let (count, overflows) =
            (self.position_count(scope), self.overflows.as_ref().map(|flag| read(flag, scope)));
        Iter { overflows, ..self.adapt(state, count, at, push, scope) }
    }

    /// The count, if items may be passed over.
    fn skippable(&self, scope: &Scope) -> Option<Value> {
        (!self.inherited.has_effects).then(|| self.count(scope))?
    }

    pub fn rev(self, scope: &Scope) -> Iter<Tuple2<Self, ()>, X> {
        forward(Traversal { reversed: self.inherited.is_uneven, ..Default::default() }, scope);
        self.adapt_each(
            (),
            |Tuple2(items, ()), nth, scope| {
                let mut left = combine(Sub, items.position_count(scope)?, nth, scope);
                if let Some(overflows) = &items.overflows {
                    left = combine(Add, left, overflows.value(scope), scope);
                }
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
        self.adapt_each(
            0usize.into_expand(scope),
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
}

impl<S: Traced, T: CubeType> Iter<S, Ref<'_, T, false>> {
    /// `self.copied()`, or with `clones`, `self.cloned()`.
    pub fn copied(self, clones: bool, scope: &Scope) -> Iter<Tuple2<Self, ()>, T::ExpandType> {
        clones.then(|| before_clone::<T>(scope));
        self.adapt_each(
            (),
            |Tuple2(items, ()), nth, scope| Some(read(&*items.nth(nth, scope)?, scope)),
            |Tuple2(items, ()), traversal, scope, body| {
                items.each(traversal, scope, &mut |item| body(read(&*item, scope)));
            },
            scope,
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
