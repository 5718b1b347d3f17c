//! Lists that exist only while compiling.

use crate::intrinsic;
use crate::launch::KernelLauncher;
use crate::prelude::*;
use crate::trace::{Action, Iter, Iterable, Pass, Ref, Scope, Traced, Walk, read};
use cubecl_ir::Value;
use std::cell::RefCell;
use std::ops::{Index, IndexMut};
use std::rc::Rc;

/// A list of any kernel type, such as matrices. Its length and every index into it are known while
/// compiling, so a `for` over it is always unrolled.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sequence<T>(Vec<T>);

#[cube]
impl<T: CubeType> Sequence<T> {
    /// An empty list.
    pub fn new() -> Self {
        intrinsic!(Self(Vec::new()), |scope| SequenceExpand::<T>::new(Vec::new(), scope))
    }

    /// Appends `item`. This cannot happen under a runtime condition.
    pub fn push(&mut self, item: T) {
        intrinsic!(self.0.push(item), |scope| {
            scope.allow_comptime_change(self.depth);
            let item = Action::Allocate.of(&item, scope);
            self.items.borrow_mut().push(item)
        })
    }

    /// Reverses the order. This cannot happen under a runtime condition.
    pub fn reverse(&mut self) {
        intrinsic!(self.0.reverse(), |scope| {
            scope.allow_comptime_change(self.depth);
            self.items.borrow_mut().reverse();
        })
    }

    /// The number of items.
    pub fn len(&self) -> comptime_type!(usize) {
        intrinsic!(self.0.len(), |_| self.len())
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> comptime_type!(bool) {
        self.len() == 0
    }
}

impl<T> Sequence<T> {
    /// The items, for a `for` header.
    pub fn iter(&self) -> std::slice::Iter<'_, T> {
        self.0.iter()
    }

    /// The items, for a `for` header that changes them.
    pub fn iter_mut(&mut self) -> std::slice::IterMut<'_, T> {
        self.0.iter_mut()
    }
}

impl<T> Index<usize> for Sequence<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        &self.0[index]
    }
}

impl<T> IndexMut<usize> for Sequence<T> {
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.0[index]
    }
}

impl<T> FromIterator<T> for Sequence<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(Vec::from_iter(items))
    }
}

impl<T> IntoIterator for Sequence<T> {
    type Item = T;
    type IntoIter = std::vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a Sequence<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

impl<'a, T> IntoIterator for &'a mut Sequence<T> {
    type Item = &'a mut T;
    type IntoIter = std::slice::IterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

/// The expanded form of a [`Sequence`].
pub struct SequenceExpand<T: CubeType> {
    items: Rc<RefCell<Vec<T::ExpandType>>>,
    /// Where it was made, below which it may not change under a runtime condition.
    depth: usize,
}

crate::expands_to!([T: CubeType] Sequence<T> => SequenceExpand<T>, CubeType {
    fn lift(&self, scope: &Scope) -> SequenceExpand<T> {
        let items = self.0.iter().map(|item| Action::Allocate.of(&item.lift(scope), scope));
        SequenceExpand::new(items.collect(), scope)
    }

    fn hand_cloned(seen: &mut crate::trace::SeenTypes) -> Option<&'static str> {
        seen.insert(std::any::type_name::<T>()).then(|| T::hand_cloned(seen))?
    }
});

impl<T: CubeType> SequenceExpand<T> {
    fn new(items: Vec<T::ExpandType>, scope: &Scope) -> Self {
        Self { items: Rc::new(RefCell::new(items)), depth: scope.depth() }
    }

    fn len(&self) -> usize {
        self.items.borrow().len()
    }

    fn item(&self, index: Value, scope: &Scope) -> Option<T::ExpandType> {
        let index = scope.known(index, "an index into a `Sequence`")?.bits() as usize;
        let item = self.items.borrow().get(index).map(|item| Action::Alias.of(item, scope));
        scope.build(|b| {
            let found = b.constant(item.is_some());
            b.assert(found, "index out of range");
        });
        item
    }

    /// `self.iter()`, or `self.iter_mut()`.
    pub fn __iter<'a, const MUT: bool>(
        &self,
        scope: &Scope,
    ) -> Iter<Ref<'a, Sequence<T>, MUT>, Ref<'a, T, MUT>> {
        Ref::<Sequence<T>, MUT>::to(self, scope).items(scope)
    }

    /// `self[index]`.
    pub fn __index(&self, index: impl Pass<usize>, scope: &Scope) -> Option<T::ExpandType> {
        self.item(index.pass(scope).value(scope), scope)
    }
}

impl<T: CubeType> Traced for SequenceExpand<T> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        let same = Self { items: self.items.clone(), depth: self.depth };
        match walk.owned_action() {
            Some(Action::Alias) => same,
            // One that was moved holds only values.
            Some(Action::MakeMutable) => {
                self.items.borrow_mut().iter_mut().for_each(|item| *item = item.walk(item, walk));
                same
            }
            None => {
                walk.fixed("references", &Rc::as_ptr(&self.items), &Rc::as_ptr(&other.items));
                same
            }
            Some(_) => {
                walk.fixed("sequence lengths", &self.len(), &other.len());
                let (items, others) = (self.items.borrow(), other.items.borrow());
                let items =
                    items.iter().zip(others.iter()).map(|(item, other)| item.walk(other, walk));
                Self::new(items.collect(), walk.scope)
            }
        }
    }
}

impl<T: LaunchArg> LaunchArg for Sequence<T> {
    type Key = Vec<T::Key>;

    fn define(keys: &Self::Key, scope: &Scope) -> SequenceExpand<T> {
        SequenceExpand::new(keys.iter().map(|key| T::define(key, scope)).collect(), scope)
    }
}

impl<T: LaunchArg, A: Argument<T>> Argument<Sequence<T>> for Vec<A> {
    fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> Vec<T::Key>
    where
        Self: 'a,
    {
        self.into_iter().map(|item| item.register(launcher)).collect()
    }
}

/// For a launch that does not allocate.
impl<T: LaunchArg, A: Argument<T>, const N: usize> Argument<Sequence<T>>
    for smallvec::SmallVec<[A; N]>
{
    fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> Vec<T::Key>
    where
        Self: 'a,
    {
        self.into_iter().map(|item| item.register(launcher)).collect()
    }
}

impl<T: LaunchArg + Argument<T>> Argument<Self> for Sequence<T> {
    fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> Vec<T::Key>
    where
        Self: 'a,
    {
        Argument::<Self>::register(self.0, launcher)
    }
}

macro_rules! iterate {
    ($([$($generics:tt)*] $sequence:ty => $item:ty = $convert:expr;)*) => {$(
        impl<$($generics)*> Iterable for $sequence {
            type State = Self;
            type Item = $item;

            fn items(self, scope: &Scope) -> Iter<Self, $item> {
                let at = |list: &Self, position, scope: &Scope| Some($convert(&list.item(position, scope)?, scope));
                let count = scope.index_constant(self.len());
                Iter::indexed(self, count, at, scope).unrolled()
            }
        }
    )*};
}

iterate! {
    [T: CubeType] SequenceExpand<T> => T::ExpandType = read;
    ['a, T: CubeType, const MUT: bool] Ref<'a, Sequence<T>, MUT> => Ref<'a, T, MUT> = Ref::to;
}
