//! The adapters that call a closure.

use super::{Counter, stoppable, when};
use crate::trace::iterate::{Inherited, Iter, Iterable, Traversal, branch};
use crate::trace::{
    Action, EnumExpand, Expand, Expanded, IntoExpand, Payloads, Scope, Traced, Tuple2, Tuple3,
    Walk, alias,
};
use cubecl_ir::CompareOp;
use std::rc::Rc;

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

    pub fn map<Y, F: Fn(X) -> Option<Y> + Clone>(
        self,
        f: F,
        scope: &Scope,
    ) -> Iter<Tuple2<Self, Function<F>>, Y> {
        let inherited = Inherited { has_effects: true, ..self.inherited };
        self.inheriting(inherited).adapt_each(
            Function(Rc::new(f)),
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
        let inherited = Inherited { has_effects: true, ..self.inherited };
        self.inheriting(inherited).adapt_each(
            Function(Rc::new(f)),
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
