//! A launch argument that may be left out, which the kernel is specialised on.

use cubecl_core::intrinsic;
use cubecl_core::prelude::__cube::{KernelLauncher, Ref, Runtime, Scope, Traced, Walk, read};
use cubecl_core::prelude::*;
use std::marker::PhantomData;

/// Its argument is a [`Given`].
pub struct Optional<T>(PhantomData<T>);

pub struct Given<A>(pub Option<A>);

pub struct OptionalExpand<T: CubeType>(Option<Runtime<T>>);

cubecl_core::expands_to!([T: CubeType] Optional<T> => OptionalExpand<T>);

impl<T: CubeType> Traced for OptionalExpand<T> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        walk.fixed("optional arguments", &self.0.is_some(), &other.0.is_some());
        Self(self.0.as_ref().map(|value| value.walk(other.0.as_ref().unwrap_or(value), walk)))
    }
}

#[cube]
impl<T: CubeType> Optional<T> {
    pub fn is_some(&self) -> comptime_type!(bool) {
        intrinsic!(|_| self.0.is_some())
    }

    /// The argument, which was given.
    pub fn get(&self) -> &T {
        intrinsic!(|scope| {
            let value = self.0.as_ref().expect("the kernel has asked whether there is one");
            Ref::<T, false>::new(read(value, scope).0)
        })
    }
}

impl<T: LaunchArg> LaunchArg for Optional<T> {
    type Key = Option<T::Key>;

    fn define(key: &Self::Key, scope: &Scope) -> Self::ExpandType {
        OptionalExpand(key.as_ref().map(|key| Runtime(T::define(key, scope))))
    }
}

impl<T: LaunchArg, A: Argument<T>> Argument<Optional<T>> for Given<A> {
    fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> Option<T::Key>
    where
        Self: 'a,
    {
        self.0.map(|argument| argument.register(launcher))
    }
}
