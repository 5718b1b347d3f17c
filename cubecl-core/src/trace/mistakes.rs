//! Bounds that never hold, through which rustc reports a user's mistake in the language's words.

use super::{EnumExpand, Expand, Iter, Pointer, Runtime, Scope, Traced, alias};
use crate::prelude::Atomic;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

/// One of the standard library's owners of heap memory.
pub trait OnHeap {}

impl OnHeap for String {}
impl<T> OnHeap for Vec<T> {}
impl<T> OnHeap for VecDeque<T> {}
impl<T> OnHeap for BinaryHeap<T> {}
impl<T> OnHeap for HashSet<T> {}
impl<T> OnHeap for BTreeSet<T> {}
impl<K, V> OnHeap for HashMap<K, V> {}
impl<K, V> OnHeap for BTreeMap<K, V> {}
impl<T> OnHeap for Box<T> {}
impl<T> OnHeap for Rc<T> {}
impl<T> OnHeap for Arc<T> {}

/// What calling a function of an [`OnHeap`] type needs.
#[diagnostic::on_unimplemented(
    message = "a kernel has no heap",
    label = "this allocates",
    note = "use an array, `Array::new(len)` or a `Sequence`, or move this into `comptime!`"
)]
pub trait Allocates {
    /// The call's result.
    type Result;
}

/// What reading a runtime number inside `comptime!` needs.
#[diagnostic::on_unimplemented(
    message = "a runtime value where a comptime one is needed",
    label = "this must be known while compiling",
    note = "make it a `#[comptime]` parameter, or use it outside `comptime!`"
)]
pub trait KnownEarly<V> {}

impl<T> Expand<T> {
    /// See [`InComptime`].
    pub fn __in_comptime<V>(&self, _: &Scope) -> V
    where
        T: KnownEarly<V>,
    {
        unreachable!("no type has the bound")
    }
}

/// What calling a user's own `iter` needs.
#[diagnostic::on_unimplemented(
    message = "a kernel's `iter` takes slices, arrays and sequences",
    label = "call an `Option`'s `into_iter`, or give a method of yours another name"
)]
pub trait HasIter {
    /// What it would yield.
    type Item;
}

/// What indexing a user's type needs, if nothing else has that.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot index this type",
    label = "its `impl Index` needs `#[cube]`"
)]
pub trait HasIndex {
    /// What it would give.
    type Item;
}

/// What a range in the brackets of a user's type needs.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot index this type by a range in the brackets",
    label = "name the range with `let`, and give it both ends"
)]
pub trait HasRanges {
    /// What it would give.
    type Part;
}

/// The expanded form of a user's type.
pub trait OwnType {
    /// `self.iter()`.
    fn __iter<const MUT: bool>(&self, _: &Scope) -> Iter<(), Self::Item>
    where
        Self: HasIter,
    {
        unreachable!("no type has the bound")
    }

    /// `self[index]`. Rustc tries `&mut self` only after the `&self` of a type that has an index.
    fn __index(&mut self, _: impl Sized, _: &Scope) -> Self::Item
    where
        Self: HasIndex,
    {
        unreachable!("no type has the bound")
    }

    /// `self[start..end]`.
    fn __range(
        &self,
        _: Option<Runtime<usize>>,
        _: Option<Runtime<usize>>,
        _: bool,
        _: &Scope,
    ) -> Self::Part
    where
        Self: HasRanges,
    {
        unreachable!("no type has the bound")
    }
}

impl<T, P> OwnType for EnumExpand<T, P> {}

/// What `*` of a user's type needs.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot run an `impl Deref`",
    label = "write a method that returns the reference"
)]
pub trait HasTarget {
    /// What it would give.
    type Target;
}

/// A [`Pointer`] that is a user's type.
pub trait NoTarget: Sized {
    /// `*self`.
    fn __target(self) -> Self::Target
    where
        Self: HasTarget,
    {
        unreachable!("no type has the bound")
    }
}

impl<P: OwnType> NoTarget for Pointer<'_, P> {}

/// What giving an ordering to a relaxed atomic operation needs.
#[diagnostic::on_unimplemented(
    message = "this operation of an `Atomic` is relaxed, and takes no ordering",
    label = "to give it one, add `_explicit` to its name"
)]
pub trait TakesOrdering {}

impl<T> Atomic<T> {
    /// See [`AnyReceiver`].
    #[doc(hidden)]
    pub fn __with_ordering(&self)
    where
        Self: TakesOrdering,
    {
    }
}

/// The receiver of a call that ends in an ordering.
pub trait AnyReceiver {
    /// Compiles, unless the receiver is an [`Atomic`].
    fn __with_ordering(&self) {}
}

impl<T: ?Sized> AnyReceiver for T {}

/// A variable that `comptime!` may name: a comptime value, or a struct that may hold one.
pub trait InComptime: Traced {
    /// The variable as it is.
    fn __in_comptime(&self, scope: &Scope) -> Self {
        alias(self, scope)
    }
}

impl<T: Traced> InComptime for T {}
