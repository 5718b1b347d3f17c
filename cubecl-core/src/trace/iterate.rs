//! Iterators, and the loops that walk them.
//!
//! An iterator is *indexed* if any item can be had from its position. Walking one is a counted loop, which can be
//! unrolled, and whose checks can be hoisted. Any other pushes its items to the loop's body.

use super::scope::{FrameKind, MAX_SIZE};
use super::{
    Action, Branch, Comptime, CubeType, EnumExpand, Expand, Expanded, IntoExpand, Pass, Payloads,
    Ref, Returned, Runtime, Scope, Traced, Walk, read,
};
use cubecl_ir::{BinaryOp, Builder, CompareOp, Const, Elem, Op, Results, Value};
use std::marker::PhantomData;
use std::rc::Rc;

/// How an iterator is walked.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traversal {
    pub unroll: bool,
    pub reversed: bool,
    /// Whether it may be walked again, from where this stops.
    pub resumes: bool,
}

/// What an iterator has from those that it is made of.
#[derive(Clone, Copy, Default)]
pub(crate) struct Inherited {
    /// Whether positions must be constants.
    pub must_unroll: bool,
    /// Whether making an item runs a closure, so that none may be left out.
    pub has_effects: bool,
    /// Whether Rust would make items that are then dropped, before the last one.
    pub is_uneven: bool,
}

pub(crate) type Body<'a, X> = &'a mut dyn FnMut(X);

/// An iterator of expanded or comptime `X`s, which it makes from its state `S`.
pub struct Iter<S, X> {
    pub(crate) state: S,
    /// The first position that is left and the end, if it is indexed. They are integers of any one type.
    pub(crate) positions: Option<[Expand<()>; 2]>,
    /// Whether it has one item more than its positions can count, as `0..=u32::MAX` has. Wider positions would
    /// slow every inclusive range, so a walk that gets to that item faults.
    pub(crate) overflows: Option<Expand<bool>>,
    pub(crate) inherited: Inherited,
    pub(crate) at: fn(&S, Value, &Scope) -> Option<X>,
    pub(crate) push: fn(&S, Traversal, &Scope, Body<X>),
}

impl<S: Traced, X> Traced for Iter<S, X> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        if walk.is_merging() {
            walk.scope.error("one variable or result cannot hold different iterators: walk each");
        }
        let positions =
            self.positions.as_ref().map(|ends| ends.each_ref().map(|e| e.walk(e, walk)));
        let overflows = self.overflows.as_ref().map(|flag| flag.walk(flag, walk));
        Self { state: self.state.walk(&other.state, walk), positions, overflows, ..*self }
    }
}

impl<S, X> Iter<S, X> {
    /// One whose items are `at` the positions below `count`.
    pub(crate) fn indexed(
        state: S,
        count: Value,
        at: fn(&S, Value, &Scope) -> Option<X>,
        scope: &Scope,
    ) -> Self {
        Self::between(state, [scope.build(|b| b.int(b.elem(count), 0)), count], at)
    }

    pub(crate) fn between(
        state: S,
        ends: [Value; 2],
        at: fn(&S, Value, &Scope) -> Option<X>,
    ) -> Self {
        let positions = Some(ends.map(|end| Expand::new([end])));
        Self { positions, at, ..Self::pushing(state, |_, _, _, _| {}) }
    }

    pub(crate) fn pushing(state: S, push: fn(&S, Traversal, &Scope, Body<X>)) -> Self {
        let inherited = Inherited::default();
        Self { state, positions: None, overflows: None, inherited, at: |_, _, _| None, push }
    }

    pub(crate) fn inheriting(self, inherited: Inherited) -> Self {
        Self { inherited, ..self }
    }

    /// One whose positions must be constants.
    pub(crate) fn unrolled(self) -> Self {
        self.inheriting(Inherited { must_unroll: true, ..Default::default() })
    }

    /// How many items are left, if it is indexed: an unsigned integer of at least 32 bits.
    pub(crate) fn count(&self, scope: &Scope) -> Option<Value> {
        let count = self.position_count(scope)?;
        let Some(overflows) = &self.overflows else { return Some(count) };
        if scope.build(|b| b.elem(count)) != Elem::U32 {
            self.assert_countable(scope);
            return Some(count);
        }
        let parts = [count, overflows.value(scope)];
        Some(scope.build(|b| {
            let [count, more] = parts.map(|part| b.cast(part, Elem::U64));
            b.binary(BinaryOp::Add, count, more)
        }))
    }

    /// [`count`](Self::count), without an item that overflows.
    pub(crate) fn position_count(&self, scope: &Scope) -> Option<Value> {
        Some(distance(self.positions.as_ref()?, scope))
    }

    fn assert_countable(&self, scope: &Scope) {
        if let Some(overflows) = self.overflows.as_ref().filter(|_| scope.is_reachable()) {
            let fits = scope.not(overflows.value(scope));
            scope.build(|b| {
                b.assert(fits, "a range of every value of its type is too long to count")
            });
        }
    }

    /// The item at a position below the count.
    pub(crate) fn nth(&self, nth: Value, scope: &Scope) -> Option<X> {
        (self.at)(&self.state, offset(&self.positions.as_ref()?[0], nth, scope), scope)
    }

    pub(crate) fn each(&self, traversal: Traversal, scope: &Scope, body: Body<X>) {
        if !scope.is_reachable() {
            return;
        }
        let Some(positions) = &self.positions else {
            return (self.push)(&self.state, traversal, scope, body);
        };
        if traversal.reversed {
            self.assert_countable(scope);
        }
        let unroll = traversal.unroll || self.inherited.must_unroll;
        each_position(positions, Traversal { unroll, ..traversal }, scope, &mut |position| {
            if let Some(item) = (self.at)(&self.state, position, scope) {
                body(item);
            }
        });
        self.assert_countable(scope);
    }

    /// A `for` loop.
    pub fn for_each(&self, unroll: Comptime<bool>, scope: &Scope, body: &mut dyn FnMut(X)) {
        self.each(Traversal { unroll: unroll.0, ..Default::default() }, scope, body);
    }

    /// `self.len()`.
    pub fn len(&self, scope: &Scope) -> Expand<usize> {
        let count = self.count(scope).unwrap_or_else(|| {
            scope.error("a kernel cannot take the `len` of this iterator: use `count`");
            scope.usize_constant(0)
        });
        Expand::new([scope.usize_of(count)])
    }
}

fn is_zero(b: &Builder, value: Value) -> bool {
    b.kernel[value].constant == Some(Const::zero(b.elem(value)))
}

/// The integers from `start` up to `end`.
pub(crate) fn distance([start, end]: &[Expand<()>; 2], scope: &Scope) -> Value {
    let (start, end) = (start.value(scope), end.value(scope));
    scope.build(|b| {
        let unsigned = b.elem(start).unsigned();
        if is_zero(b, start) && !b.elem(start).is_signed() {
            return b.cast(end, unsigned.max(Elem::U32));
        }
        let distance = b.binary(BinaryOp::Sub, end, start);
        let distance = b.cast(distance, unsigned);
        let distance = b.cast(distance, unsigned.max(Elem::U32));
        let (any, zero) = (b.compare(CompareOp::Lt, start, end), b.int(b.elem(distance), 0));
        b.select(any, distance, zero)
    })
}

/// `start + by`, in the type of `start`.
pub(crate) fn offset<T>(start: &Expand<T>, by: Value, scope: &Scope) -> Value {
    let start = start.value(scope);
    scope.build(|b| {
        let by = b.cast(by, b.elem(start));
        if is_zero(b, start) { by } else { b.binary(BinaryOp::Add, start, by) }
    })
}

/// Walks `positions`, and uses them up if the traversal resumes.
fn each_position(
    positions: &[Expand<()>; 2],
    traversal: Traversal,
    scope: &Scope,
    body: Body<Value>,
) {
    let ([front, back], Traversal { unroll, resumes, .. }) = (positions, traversal);
    let (start, end) = (front.value(scope), back.value(scope));
    let step = |op, x| scope.build(|b| crate::recipes::with(b, op, x, 1));
    count([start, end], unroll, scope, &mut |counter| {
        let position = match traversal.reversed {
            true => scope.build(|b| {
                let done = b.binary(BinaryOp::Sub, counter, start);
                let left = b.binary(BinaryOp::Sub, end, done);
                crate::recipes::with(b, BinaryOp::Sub, left, 1)
            }),
            false => counter,
        };
        match (resumes, traversal.reversed) {
            (true, true) => back.set(position, scope),
            (true, false) => front.set(step(BinaryOp::Add, position), scope),
            _ => {}
        }
        body(position);
    });
}

/// A loop over the integers from `start` up to `end`.
pub(crate) fn count([start, end]: [Value; 2], unroll: bool, scope: &Scope, body: Body<Value>) {
    let (elem, goes_on) = (scope.build(|b| b.elem(start)), || scope.is_reachable() && scope.step());
    if unroll {
        let bound =
            |value| scope.known(value, "an unrolled loop's length").map_or(0, Const::to_int);
        let range = bound(start)..bound(end);
        if range.end.saturating_sub(range.start) > MAX_SIZE as i128 {
            scope.error(format_args!("an unrolled loop has over {MAX_SIZE} iterations"));
        }
        let mut starts = vec![scope.build(|b| b.kernel.next_inst_id())];
        for i in range.take_while(|_| goes_on()) {
            body(scope.build(|b| b.int(elem, i)));
            starts.push(scope.build(|b| b.kernel.next_inst_id()));
        }
        return scope.build(|b| b.kernel.unrolled.push(starts));
    }
    if !goes_on() {
        return;
    }
    let counter = scope.build(|b| b.kernel.new_value(elem));
    scope.open(FrameKind::For);
    body(counter);
    let body = scope.close_arm();
    scope.build(|b| {
        let label = b.kernel.new_label();
        b.push_defining(Op::For(label, start, end, body), Results::one(counter));
    });
    scope.set_reachable(true);
}

/// A branch on what `condition` gives, unless control does not get here.
pub(crate) fn branch(scope: &Scope, condition: impl FnOnce() -> Value, mut arm: impl FnMut(bool)) {
    if scope.is_reachable() {
        let mut branch = Branch::<()>::new(Runtime(Expand::new([condition()])), scope);
        if branch.enter_then() {
            arm(true);
        }
        if branch.enter_else() {
            arm(false);
        }
        branch.finish();
    }
}

/// What a `for` walks.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot iterate over this",
    note = "it takes ranges, slices, arrays, sequences, options and their iterators",
    note = "give a type of your own a method that returns `impl Iterator`"
)]
pub trait Iterable {
    /// The iterator's.
    type State: Traced;
    /// What the loop's pattern binds.
    type Item: Traced;

    /// `self.into_iter()`.
    fn items(self, scope: &Scope) -> Iter<Self::State, Self::Item>;
}

impl<S: Traced, X: Traced> Iterable for Iter<S, X> {
    type State = S;
    type Item = X;

    fn items(self, _: &Scope) -> Self {
        self
    }
}

/// `items.by_ref()`.
impl<S: Traced, T: CubeType> Iterable for Ref<'_, Items<S, T>, true> {
    type State = Self;
    type Item = T::ExpandType;

    fn items(self, _: &Scope) -> Iter<Self, T::ExpandType> {
        Iter::pushing(self, |items, traversal, scope, body| {
            items.each(Traversal { resumes: true, ..traversal }, scope, body);
        })
    }
}

impl<T, X: Expanded> Iterable for EnumExpand<Option<T>, Payloads<X, ()>> {
    type State = Self;
    type Item = X;

    fn items(self, scope: &Scope) -> Iter<Self, X> {
        let count = self.tag.value(scope);
        Iter::indexed(
            self,
            count,
            |some, _, scope| Some(read(some.payloads.0.as_ref()?, scope)),
            scope,
        )
    }
}

/// The items of a comptime collection, up to one more than a loop may unroll.
pub fn listed<T: Clone>(items: impl IntoIterator<Item = T>, scope: &Scope) -> Iter<Rc<[T]>, T> {
    let items: Rc<[T]> = items.into_iter().take(MAX_SIZE + 1).collect();
    if items.len() > MAX_SIZE {
        scope.error(format_args!("a comptime collection has over {MAX_SIZE} items"));
    }
    let at = |items: &Rc<[T]>, position, scope: &Scope| {
        let position = scope.known(position, "a position in a comptime collection")?;
        items.get(position.bits() as usize).cloned()
    };
    Iter::indexed(items.clone(), scope.index_constant(items.len()), at, scope).unrolled()
}

/// What an `impl Iterator<Item = T>` is to an expansion.
pub struct Items<S, T>(PhantomData<(S, T)>);

impl<S, T> Clone for Items<S, T> {
    fn clone(&self) -> Self {
        Self(PhantomData)
    }
}

impl<S: Traced, T: CubeType> CubeType for Items<S, T> {
    type ExpandType = Iter<S, T::ExpandType>;
}

impl<S: Traced, X: Expanded<Source: Sized>> Expanded for Iter<S, X> {
    type Source = Items<S, X::Source>;
}

crate::expands_to!(@identity [S: Traced, X: Expanded<Source: Sized>] Iter<S, X>);

impl<S: Traced, T: CubeType<ExpandType = X>, X> Pass<Items<S, T>> for Iter<S, X> {
    fn pass(self, _: &Scope) -> Self {
        self
    }
}

/// A parameter or a result that is written `impl Iterator` or `impl IntoIterator`.
pub struct Iterated<S, T: CubeType>(pub Iter<S, T::ExpandType>);

impl<S: Traced, T: CubeType> Traced for Iterated<S, T> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        Self(self.0.walk(&other.0, walk))
    }
}

impl<S, T: CubeType> Returned for Iterated<S, T> {
    type Value = Iter<S, T::ExpandType>;

    fn __value(self) -> Self::Value {
        self.0
    }
}

impl<V, X, T> super::Parameter<V> for Iterated<V::State, T>
where
    V: Iterable<Item = X>,
    X: Expanded<Source = T>,
    T: CubeType<ExpandType = X>,
{
    fn accept(value: V, scope: &Scope) -> Self {
        Self(value.items(scope))
    }
}

impl<S: Traced, X: Traced> Iter<S, X> {
    /// Takes the next item of an iterator whose state is in slots, or runs `none`, which jumps.
    pub(crate) fn pull(&self, scope: &Scope, mut none: impl FnMut()) -> Option<X> {
        if let Some([front, back]) = &self.positions {
            let (position, end) = (front.value(scope), back.value(scope));
            let is_done = || scope.build(|b| b.compare(CompareOp::Le, end, position));
            branch(scope, is_done, |is_done| {
                if is_done {
                    self.assert_countable(scope);
                    none()
                }
            });
            scope.is_reachable().then_some(())?;
            front.set(scope.build(|b| crate::recipes::with(b, BinaryOp::Add, position, 1)), scope);
            return (self.at)(&self.state, position, scope);
        }
        if self.inherited.must_unroll {
            scope.error("this `zip` takes comptime items at runtime positions: swap its sides");
        }
        let mut found = super::Exit::block(scope);
        self.each(Traversal { resumes: true, ..Default::default() }, scope, &mut |x| found.jump(x));
        if scope.is_reachable() {
            none();
        }
        found.finish()
    }

    /// `self.reduce(combine)`. The result gets its slots from the first item, so it can be a reference.
    pub fn reduce<Y: Expanded<Source: Sized>>(
        &self,
        combine: impl Fn(Y, Y) -> Option<Y>,
        scope: &Scope,
    ) -> EnumExpand<Option<Y::Source>, Payloads<Y, ()>>
    where
        X: IntoExpand<Expand = Y>,
    {
        let (fork, mut best) = (super::walk::Fork::here(scope), None::<Y>);
        let mut result = EnumExpand::new(0, |_| {}, scope);
        let is_some = Action::Allocate.of(&false.into_expand(scope), scope);
        self.each(Traversal::default(), scope, &mut |item| {
            let item = item.into_expand(scope);
            let is_first = || scope.not(is_some.value(scope));
            branch(scope, is_first, |is_first| {
                let (item, old) = (read(&item, scope), best.as_ref().map(|best| read(best, scope)));
                let new =
                    if is_first { Some(item) } else { old.and_then(|old| combine(old, item)) };
                if let Some(new) = new {
                    // A later iteration reads it as it is now, so only a first item may add to its parts.
                    match best.as_ref().filter(|_| !is_first) {
                        Some(best) => drop(Action::Assign.on(best, &new, scope)),
                        None => fork.merge(&mut best, new, scope),
                    }
                    is_some.set(scope.build(|b| b.constant(true)), scope);
                }
            });
        });
        if scope.is_reachable() {
            result.tag = scope.map([is_some.lanes(scope)], |b, [x]| b.cast(x, Elem::U32));
            result.payloads = Payloads(best.map(|best| read(&best, scope)), ());
        }
        result
    }
}
