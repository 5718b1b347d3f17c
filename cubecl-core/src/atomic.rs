//! Atomics.

use crate::prelude::*;
use crate::slice::SliceItem;
use crate::sync::push_fence;
use crate::trace::{Action, Address, Expand, Footprint, Parts, Scope, Traced, Walk};
use crate::{intrinsic, recipes};
use cubecl_ir::{AtomicOp, BinaryOp, CompareOp, Op, UnaryOp};
use cubecl_runtime::{ByteLayout, Elem, Storable};
use std::marker::PhantomData;
use std::sync::atomic::Ordering;

/// A number in a buffer or in shared memory that units may change at once.
///
/// A `&[Atomic<T>]` binds to a `Buffer<T>`. An operation is relaxed, and its `_explicit` form takes an
/// ordering, as [`fence`] does. Each that changes the number returns the old one. One on an 8- or 16-bit
/// number tries again until no other unit has changed the word that holds it, so it is slow where many
/// units meet.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Atomic<T>(T);

impl<T> Atomic<T> {
    /// On the host, an atomic for a record that is to be uploaded.
    pub const fn new(value: T) -> Self {
        Self(value)
    }

    /// On the host, the number of one that was read.
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T: Numeric + Storable> Storable for Atomic<T> {
    const UNIT: Elem = T::UNIT;
    const LAYOUT: ByteLayout = T::LAYOUT;

    fn store_bytes(&self, bytes: &mut [u8]) {
        self.0.store_bytes(bytes);
    }

    fn load_bytes(bytes: &[u8]) -> Self {
        Self(T::load_bytes(bytes))
    }
}

/// The expanded form of an [`Atomic`].
pub struct AtomicExpand<T>(Address, PhantomData<T>);

crate::expands_to!([T: Numeric] Atomic<T> => AtomicExpand<T>, Expanded {
    fn footprint(chosen: &[Elem]) -> Option<Footprint> {
        Some(Footprint::of_atomic::<T>(chosen))
    }

    fn assemble(parts: &mut Parts<'_>) -> Option<Self> {
        Some(Self(parts.address()?, PhantomData))
    }
});

impl<T: Numeric> SliceItem for Atomic<T> {
    type Primitive = T;
}

impl<T> Traced for AtomicExpand<T> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        if walk.owned_action() == Some(Action::Assign) {
            walk.scope
                .error("an `Atomic` cannot be assigned or swapped: use its `load` and `store`");
        }
        Self(walk.address(&self.0, &other.0), PhantomData)
    }
}

impl<T: Numeric> AtomicExpand<T> {
    fn apply(&self, op: AtomicOp, scope: &Scope) -> Expand<T> {
        Expand::new(self.0.accessed(scope, |b| {
            let (access, results) = (self.0.access(b), !matches!(op, AtomicOp::Store(_)));
            b.push_with_results(Op::Atomic(op, access), scope.elem::<T>(), results.into()).iter()
        }))
    }

    fn update(&self, op: BinaryOp, value: Expand<T>, scope: &Scope) -> Expand<T> {
        self.apply(AtomicOp::Update(op, value.value(scope)), scope)
    }
}

#[cube]
impl<T: Numeric> Atomic<T> {
    /// The number.
    pub fn load(&self) -> T {
        intrinsic!(|scope| self.apply(AtomicOp::Load, scope))
    }

    /// Replaces the number.
    pub fn store(&self, value: T) {
        intrinsic!(|scope| drop(self.apply(AtomicOp::Store(value.value(scope)), scope)))
    }

    /// Replaces the number.
    pub fn exchange(&self, value: T) -> T {
        intrinsic!(|scope| self.apply(AtomicOp::Swap(value.value(scope)), scope))
    }

    /// Replaces the number if its bits are those of `expected`, as the result then shows.
    pub fn compare_exchange_weak(&self, expected: T, new: T) -> T {
        intrinsic!(|scope| {
            let (expected, new) = (expected.value(scope), new.value(scope));
            self.apply(AtomicOp::CompareSwap { expected, new }, scope)
        })
    }

    /// Replaces the number if its bits are those of `expected`. The old one is `Ok` if they were, and
    /// else `Err`.
    #[track_caller]
    pub fn compare_exchange(&self, expected: T, new: T) -> Result<T, T> {
        let old = self.compare_exchange_weak(expected, new);
        if has_same_bits::<T>(old, expected) { Ok(old) } else { Err(old) }
    }

    /// Adds `value`.
    pub fn fetch_add(&self, value: T) -> T {
        intrinsic!(|scope| self.update(BinaryOp::Add, value, scope))
    }

    /// Subtracts `value`.
    pub fn fetch_sub(&self, value: T) -> T {
        intrinsic!(|scope| {
            let negated = scope.map([value.lanes(scope)], |b, [x]| match b.elem(x).is_float() {
                true => b.unary(UnaryOp::Neg, x),
                false => recipes::wrapping_neg(b, [x]),
            });
            self.update(BinaryOp::Add, negated, scope)
        })
    }

    /// Keeps the lesser of the number and `value`.
    pub fn fetch_min(&self, value: T) -> T {
        intrinsic!(|scope| self.update(BinaryOp::Min, value, scope))
    }

    /// Keeps the greater of the number and `value`.
    pub fn fetch_max(&self, value: T) -> T {
        intrinsic!(|scope| self.update(BinaryOp::Max, value, scope))
    }
}

#[cube]
impl<T: Int> Atomic<T> {
    /// Applies `& value`.
    pub fn fetch_and(&self, value: T) -> T {
        intrinsic!(|scope| self.update(BinaryOp::And, value, scope))
    }

    /// Applies `| value`.
    pub fn fetch_or(&self, value: T) -> T {
        intrinsic!(|scope| self.update(BinaryOp::Or, value, scope))
    }

    /// Applies `^ value`.
    pub fn fetch_xor(&self, value: T) -> T {
        intrinsic!(|scope| self.update(BinaryOp::Xor, value, scope))
    }
}

#[cube]
fn has_same_bits<T: Numeric>(x: T, y: T) -> bool {
    intrinsic!(|scope| scope.map::<bool, 2>([x.lanes(scope), y.lanes(scope)], |b, operands| {
        let [x, y] = operands.map(|value| b.bitcast(value, b.elem(value).unsigned()));
        b.compare(CompareOp::Eq, x, y)
    }))
}

/// The fence that goes before an atomic operation with this `order`.
#[cube]
#[track_caller]
fn fence_before(#[comptime] order: Ordering) {
    intrinsic!(|scope| match order {
        Ordering::Acquire => {}
        Ordering::AcqRel => push_fence(Ordering::Release, scope),
        _ => push_fence(order, scope),
    })
}

/// The fence that goes after one that reads.
#[cube]
#[track_caller]
fn fence_after(#[comptime] order: Ordering) {
    intrinsic!(|scope| if !matches!(order, Ordering::Relaxed | Ordering::Release) {
        push_fence(Ordering::Acquire, scope);
    })
}

/// Fails the launch if `order` is one that Rust would panic at, since `what` cannot do the `absent` half.
#[cube]
#[track_caller]
fn refuse(
    #[comptime] order: Ordering,
    #[comptime] absent: Ordering,
    #[comptime] what: &'static str,
) {
    intrinsic!(|scope| if order == absent || order == Ordering::AcqRel {
        scope.error(format_args!("{what} cannot be `{order:?}`"));
    })
}

#[cube]
impl<T: Numeric> Atomic<T> {
    /// [`load`](Self::load), with an ordering.
    #[track_caller]
    pub fn load_explicit(&self, #[comptime] order: Ordering) -> T {
        refuse(order, Ordering::Release, "an atomic load");
        fence_before(order);
        let value = self.load();
        fence_after(order);
        value
    }

    /// [`store`](Self::store), with an ordering.
    #[track_caller]
    pub fn store_explicit(&self, value: T, #[comptime] order: Ordering) {
        refuse(order, Ordering::Acquire, "an atomic store");
        fence_before(order);
        self.store(value);
    }

    /// [`compare_exchange`](Self::compare_exchange), with an ordering for each outcome.
    #[track_caller]
    pub fn compare_exchange_explicit(
        &self,
        expected: T,
        new: T,
        #[comptime] success: Ordering,
        #[comptime] failure: Ordering,
    ) -> Result<T, T> {
        refuse(failure, Ordering::Release, "a compare-exchange that fails");
        fence_before(comptime!(if failure == Ordering::SeqCst { failure } else { success }));
        let result = self.compare_exchange(expected, new);
        if result.is_ok() {
            fence_after(success);
        } else {
            fence_after(failure);
        }
        result
    }
}

macro_rules! explicit {
    ($bound:ident: $($name:ident = $relaxed:ident,)*) => {
        #[cube]
        impl<T: $bound> Atomic<T> {$(
            #[doc = concat!("[`", stringify!($relaxed), "`](Self::", stringify!($relaxed), "), with an ordering.")]
            #[track_caller]
            pub fn $name(&self, value: T, #[comptime] order: Ordering) -> T {
                fence_before(order);
                let old = self.$relaxed(value);
                fence_after(order);
                old
            }
        )*}
    };
}

explicit! { Numeric:
    exchange_explicit = exchange,
    fetch_add_explicit = fetch_add,
    fetch_sub_explicit = fetch_sub,
    fetch_min_explicit = fetch_min,
    fetch_max_explicit = fetch_max,
}

explicit! { Int:
    fetch_and_explicit = fetch_and,
    fetch_or_explicit = fetch_or,
    fetch_xor_explicit = fetch_xor,
}
