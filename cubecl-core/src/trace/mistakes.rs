//! Bounds that never hold, through which rustc reports a user's mistake in the language's words.

use super::{Expand, Iter, Scope, Traced, alias};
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
    label = "give this method another name, such as `items`"
)]
pub trait HasIter {
    /// What it would yield.
    type Item;
}

/// The expanded form of a user's struct.
pub trait OwnIter {
    /// `self.iter()`.
    fn __iter<const MUT: bool>(&self, _: &Scope) -> Iter<(), Self::Item>
    where
        Self: HasIter,
    {
        unreachable!("no type has the bound")
    }
}

/// A variable that `comptime!` may name: a comptime value, or a struct that may hold one.
pub trait InComptime: Traced {
    /// The variable as it is.
    fn __in_comptime(&self, scope: &Scope) -> Self {
        alias(self, scope)
    }
}

impl<T: Traced> InComptime for T {}
