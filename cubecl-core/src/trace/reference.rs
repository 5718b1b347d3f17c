//! References. An expansion's reference is a handle that borrows nothing: rustc checks the original.

use super::{Action, CubeType, Expanded, IntoExpand, Pass, Scope, Traced, Walk, read};
use crate::slice::SliceExpand;
use std::marker::PhantomData;
use std::ops::Deref;

/// The expanded form of `&T`, or of `&mut T`.
pub struct Ref<'a, T: CubeType + ?Sized, const MUT: bool>(T::ExpandType, PhantomData<&'a ()>);

impl<T: CubeType + ?Sized, const MUT: bool> Ref<'_, T, MUT> {
    /// Points to the place that `target` is a handle to.
    pub fn new(target: T::ExpandType) -> Self {
        Self(target, PhantomData)
    }

    /// The handle to the place.
    pub(crate) fn referent(self) -> T::ExpandType {
        self.0
    }

    /// Borrows `place`. A slice's bounds are copied, so that they outlast a change to its source.
    pub(crate) fn to(place: &T::ExpandType, scope: &Scope) -> Self {
        let action = if MUT { Action::MakeMutable } else { Action::Alias };
        read(&Self::new(action.of(place, scope)), scope)
    }

    /// See [`Part`]. Matching through a reference borrows each part.
    pub fn __part<'a, E: Expanded>(&self, part: &E, scope: &Scope) -> Ref<'a, E::Source, MUT>
    where
        E::Source: CubeType<ExpandType = E>,
    {
        Ref::to(part, scope)
    }

    /// What a slice pattern's `name @ ..` binds, which it can only through a reference.
    pub fn __rest<'a, U: CubeType>(
        &self,
        rest: &SliceExpand<U>,
        scope: &Scope,
    ) -> Ref<'a, [U], MUT> {
        Ref::to(rest, scope)
    }
}

impl<T: CubeType + ?Sized, const MUT: bool> Deref for Ref<'_, T, MUT> {
    type Target = T::ExpandType;

    fn deref(&self) -> &T::ExpandType {
        &self.0
    }
}

/// What `*` takes.
pub struct Pointer<'a, P>(pub &'a P);

impl<'a, T: crate::prelude::CubePrimitive, const MUT: bool> Pointer<'a, Ref<'_, T, MUT>> {
    /// [`Target::__target`], which rustc picks while `T` is still being inferred.
    pub fn __target(self) -> &'a super::Expand<T> {
        &self.0.0
    }
}

/// A [`Pointer`] to anything.
pub trait Target<'a, P: Deref> {
    /// What it points to.
    fn __target(self) -> &'a P::Target;
}

impl<'a, P: Deref> Target<'a, P> for Pointer<'a, P> {
    fn __target(self) -> &'a P::Target {
        self.0
    }
}

impl<T: CubeType + ?Sized, const MUT: bool> Traced for Ref<'_, T, MUT> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        Self::new(walk.referent(&self.0, &other.0))
    }
}

macro_rules! references {
    ($mutable:literal $borrow:ident $($mut:tt)?) => {
        impl<'a, T: CubeType + ?Sized> CubeType for &'a $($mut)? T {
            type ExpandType = Ref<'a, T, $mutable>;

            fn lift(&self, scope: &Scope) -> Self::ExpandType {
                Ref::to(&T::lift(self, scope), scope)
            }
        }

        impl<'a, T: CubeType + ?Sized + 'a> Expanded for Ref<'a, T, $mutable> {
            type Source = &'a $($mut)? T;
        }

        impl<'a, T: CubeType + ?Sized + 'a> IntoExpand for Ref<'a, T, $mutable> {
            type Expand = Self;

            fn into_expand(self, _: &Scope) -> Self {
                self
            }
        }

        #[doc = concat!("`&", stringify!($($mut)?), " place`.")]
        pub fn $borrow<'a, P, E>(place: &P, scope: &Scope) -> Ref<'a, E::Source, $mutable>
        where
            P: Traced + IntoExpand<Expand = E>,
            E: Expanded<Source: CubeType<ExpandType = E>>,
        {
            Ref::to(&super::receiver(place, scope), scope)
        }
    };
}

references!(false borrow);
references!(true borrow_mut mut);

/// A reference to this type is accepted where one to a `T` is wanted.
pub trait Coerce<T: CubeType + ?Sized>: CubeType {
    /// Converts the referent.
    fn coerce(target: Self::ExpandType, scope: &Scope) -> T::ExpandType;
}

impl<T: CubeType + ?Sized> Coerce<T> for T {
    fn coerce(target: T::ExpandType, _: &Scope) -> T::ExpandType {
        target
    }
}

impl<T: CubeType + ?Sized> Coerce<T> for &T {
    fn coerce(target: Self::ExpandType, scope: &Scope) -> T::ExpandType {
        read(&target, scope).0
    }
}

impl<T: CubeType + ?Sized> Coerce<T> for &mut T {
    fn coerce(target: Self::ExpandType, scope: &Scope) -> T::ExpandType {
        read(&target, scope).0
    }
}

impl<'a, T, U, const MUT: bool> Pass<&'a U> for Ref<'_, T, MUT>
where
    T: Coerce<U> + ?Sized,
    U: CubeType + ?Sized,
{
    fn pass(self, scope: &Scope) -> Ref<'a, U, false> {
        Ref::new(T::coerce(self.0, scope))
    }
}

impl<'a, T: Coerce<U> + ?Sized, U: CubeType + ?Sized> Pass<&'a mut U> for Ref<'_, T, true> {
    fn pass(self, scope: &Scope) -> Ref<'a, U, true> {
        Ref::new(T::coerce(self.0, scope))
    }
}

/// How a pattern reaches one part of a value that is not a reference.
pub trait Part {
    /// The part itself.
    fn __part<T: Traced>(&self, part: &T, scope: &Scope) -> T {
        Action::Alias.of(part, scope)
    }
}

impl<T> Part for T {}
