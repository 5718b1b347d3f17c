//! Atomics.

use crate::prelude::*;
use crate::slice::SliceItem;
use crate::trace::{Address, Expand, Footprint, Parts, Scope, Traced, Walk};
use crate::{intrinsic, recipes};
use cubecl_ir::{AtomicOp, BinaryOp, Op, UnaryOp};
use std::marker::PhantomData;

/// A number in a buffer or in shared memory that units may change at once.
///
/// A `&[Atomic<T>]` binds to a `Buffer<T>`. Every operation is relaxed, and each that changes the
/// number returns the old one. One on an 8- or 16-bit number tries again until no other unit has
/// changed the word that holds it, so it is slow where many units meet.
pub struct Atomic<T>(PhantomData<T>);

/// The expanded form of an [`Atomic`].
pub struct AtomicExpand<T>(Address, PhantomData<T>);

crate::expands_to!([T: Numeric] Atomic<T> => AtomicExpand<T>, Expanded {
    fn footprint(chosen: &[crate::Elem]) -> Option<Footprint> {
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
