//! `for` loops.

use super::scope::MAX_SIZE;
use super::{Comptime, Exit, Expand, Runtime, Scope};
use crate::prelude::Int;
use cubecl_ir::{BinaryOp, Builder, CompareOp, Const, Elem, Op, Results, UnaryOp, Value, eval};
use std::marker::PhantomData;

/// What a `for` walks. Any item can be had from its position, which is what lets adapters compose
/// without keeping state.
#[diagnostic::on_unimplemented(
    message = "a kernel's `for` cannot walk this",
    note = "it takes ranges, slices, arrays and sequences, and adapters written in its header"
)]
pub trait Iterate {
    /// What the loop's pattern binds.
    type Item;

    /// How many items there are: an unsigned integer of at least 32 bits.
    fn count(&self, scope: &Scope) -> Value;

    /// The item at a position below the count.
    fn nth(&self, position: Value, scope: &Scope) -> Option<Self::Item>;

    /// Whether positions must be constants.
    fn must_unroll(&self) -> bool {
        false
    }

    /// The start and end of a counter that is itself the item, for [`Iterate::at_counter`].
    fn counter(&self) -> Option<[Value; 2]> {
        None
    }

    /// The item for a counter, which by default is a position.
    fn at_counter(&self, counter: Value, scope: &Scope) -> Option<Self::Item> {
        self.nth(counter, scope)
    }
}

/// Whether a loop's numbers are comptime values.
pub trait Mode: Copy {
    /// A number of type `T`.
    type Number<T: Int>;

    /// Wraps `value`.
    fn number<T: Int>(value: Value, scope: &Scope) -> Option<Self::Number<T>>;
}

/// Numbers are runtime values.
#[derive(Clone, Copy)]
pub struct Rolled;

/// Numbers are comptime values.
#[derive(Clone, Copy)]
pub struct Unrolled;

impl Mode for Rolled {
    type Number<T: Int> = Expand<T>;

    fn number<T: Int>(value: Value, _: &Scope) -> Option<Expand<T>> {
        Some(Expand::new([value]))
    }
}

impl Mode for Unrolled {
    type Number<T: Int> = T;

    fn number<T: Int>(value: Value, scope: &Scope) -> Option<T> {
        let known = scope.known(value, "an unrolled loop's range")?;
        Some(T::from_lanes(|_| eval::cast(known, T::elem())))
    }
}

/// A range of integers.
pub struct Counting<M, T> {
    start: Value,
    end: Value,
    inclusive: bool,
    marker: PhantomData<(M, T)>,
}

impl<M: Mode, T: Int> Counting<M, T> {
    /// `start..end`, or `start..=end`.
    pub fn new(_: M, start: Runtime<T>, end: Runtime<T>, inclusive: bool, scope: &Scope) -> Self {
        let (start, end) = (start.0.value(scope), end.0.value(scope));
        Self { start, end, inclusive, marker: PhantomData }
    }
}

impl<M: Mode, T: Int> Iterate for Counting<M, T> {
    type Item = M::Number<T>;

    fn count(&self, scope: &Scope) -> Value {
        scope.build(|b| {
            let unsigned = b.elem(self.start).unsigned();
            let elem = unsigned.max(Elem::U32);
            let distance = b.binary(BinaryOp::Sub, self.end, self.start);
            let distance = b.cast(distance, unsigned);
            let (distance, zero) = (b.cast(distance, elem), b.int(elem, 0));
            let (op, last) = if self.inclusive { (CompareOp::Le, 1) } else { (CompareOp::Lt, 0) };
            let (any, last) = (b.compare(op, self.start, self.end), b.int(elem, last));
            let count = b.binary(BinaryOp::Add, distance, last);
            if self.inclusive {
                let (fits, none) =
                    (b.compare(CompareOp::Ne, count, zero), b.unary(UnaryOp::Not, any));
                let countable = b.binary(BinaryOp::Or, fits, none);
                b.assert(countable, "a loop over every value of its type cannot be counted");
            }
            b.select(any, count, zero)
        })
    }

    fn nth(&self, position: Value, scope: &Scope) -> Option<Self::Item> {
        let number = scope.build(|b| {
            let position = b.cast(position, b.elem(self.start));
            b.binary(BinaryOp::Add, self.start, position)
        });
        M::number(number, scope)
    }

    fn counter(&self) -> Option<[Value; 2]> {
        (!self.inclusive).then_some([self.start, self.end])
    }

    fn at_counter(&self, counter: Value, scope: &Scope) -> Option<Self::Item> {
        if self.inclusive { self.nth(counter, scope) } else { M::number(counter, scope) }
    }
}

/// The items of a comptime collection.
pub struct Listed<T>(Vec<T>);

impl<T> Listed<T> {
    /// Collects them, up to one more than a loop may unroll.
    pub fn new(items: impl IntoIterator<Item = T>) -> Self {
        Self(items.into_iter().take(MAX_SIZE + 1).collect())
    }
}

impl<T: Clone> Iterate for Listed<T> {
    type Item = T;

    fn count(&self, scope: &Scope) -> Value {
        if self.0.len() > MAX_SIZE {
            scope.error(format_args!("a comptime collection has over {MAX_SIZE} items"));
        }
        scope.index_constant(self.0.len())
    }

    fn nth(&self, position: Value, scope: &Scope) -> Option<T> {
        let position = scope.known(position, "a position in a comptime collection")?;
        self.0.get(position.bits() as usize).cloned()
    }

    fn must_unroll(&self) -> bool {
        true
    }
}

/// A `for` loop that is being traced.
pub struct Cursor<'a, I> {
    items: I,
    state: State,
    scope: &'a Scope,
}

enum State {
    Rolled(RolledLoop),
    Unrolled(std::ops::Range<i128>, Elem),
}

/// A loop whose body is traced once, as a `Loop`'s, and which then becomes a `For`.
struct RolledLoop {
    start: Value,
    end: Value,
    counter: Value,
    is_traced: bool,
}

impl<'a, I: Iterate> Cursor<'a, I> {
    /// Opens the loop.
    pub fn new(items: I, unroll: Comptime<bool>, scope: &'a Scope) -> (Self, Exit<'a, ()>) {
        let bounds = items.counter().unwrap_or_else(|| {
            let count = items.count(scope);
            [scope.build(|b| b.int(b.elem(count), 0)), count]
        });
        let (state, exit) = State::start(bounds, unroll.0 || items.must_unroll(), scope);
        (Self { items, state, scope }, exit)
    }

    /// The item with which to trace the body, if it is to be traced again.
    pub fn advance(&mut self) -> Option<I::Item> {
        let counter = self.state.advance(self.scope)?;
        self.items.at_counter(counter, self.scope)
    }

    /// Closes the loop, and says whether control goes on.
    pub fn finish(self, exit: Exit<'a, ()>) -> Option<()> {
        exit.finish();
        if let State::Rolled(rolled) = self.state {
            rolled.close(self.scope);
        }
        self.scope.is_reachable().then_some(())
    }
}

impl State {
    fn start([start, end]: [Value; 2], unroll: bool, scope: &Scope) -> (Self, Exit<'_, ()>) {
        let elem = scope.build(|b| b.elem(start));
        if !unroll {
            let counter = scope.build(|b| b.kernel.new_value(elem));
            // This region catches the `Loop` that the exit appends.
            scope.build(Builder::open);
            let rolled = RolledLoop { start, end, counter, is_traced: false };
            return (State::Rolled(rolled), Exit::of_loop(scope));
        }
        let bound =
            |value| scope.known(value, "an unrolled loop's length").map_or(0, Const::to_int);
        let range = bound(start)..bound(end);
        if range.end - range.start > MAX_SIZE as i128 {
            scope.error(format_args!("an unrolled loop has over {MAX_SIZE} iterations"));
        }
        (State::Unrolled(range, elem), Exit::block(scope))
    }

    fn advance(&mut self, scope: &Scope) -> Option<Value> {
        if !scope.is_reachable() || !scope.step() {
            return None;
        }
        match self {
            State::Rolled(RolledLoop { counter, is_traced, .. }) => {
                (!std::mem::replace(is_traced, true)).then_some(*counter)
            }
            State::Unrolled(range, elem) => range.next().map(|i| scope.build(|b| b.int(*elem, i))),
        }
    }
}

impl RolledLoop {
    fn close(self, scope: &Scope) {
        scope.build(|b| {
            for inst in b.close() {
                let Op::Loop(label, body) = inst.op else { continue };
                let op = Op::For(label, self.start, self.end, body);
                b.push_defining(op, Results::one(self.counter));
            }
        });
        // Unlike a `Loop`, it ends without a `break`.
        scope.set_reachable(self.is_traced);
    }
}
