//! `Option`, `Result` and `Ordering`.

use crate::intrinsic;
use crate::prelude::*;
use std::cmp::Ordering;

#[cube(__expansions_only)]
enum Option<T: CubeType> {
    None,
    Some(T),
}

#[cube(__expansions_only)]
enum Result<T: CubeType, E: CubeType> {
    Ok(T),
    Err(E),
}

#[cube(__expansions_only)]
enum Ordering {
    Less,
    Equal,
    Greater,
}

#[cube(__expansions_only)]
impl<T: CubeType> OptionExpansions for Option<T> {
    fn is_some(&self) -> bool {
        matches!(self, Some(_))
    }

    fn is_none(&self) -> bool {
        matches!(self, None)
    }

    fn is_some_and(self, test: impl FnOnce(T) -> bool) -> bool {
        if let Some(value) = self { test(value) } else { false }
    }

    fn is_none_or(self, test: impl FnOnce(T) -> bool) -> bool {
        if let Some(value) = self { test(value) } else { true }
    }

    fn as_ref(&self) -> Option<&T> {
        if let Some(value) = self { Some(value) } else { None }
    }

    fn as_mut(&mut self) -> Option<&mut T> {
        if let Some(value) = self { Some(value) } else { None }
    }

    fn unwrap(self) -> T {
        self.expect("called `Option::unwrap()` on a `None` value")
    }

    fn expect(self, #[comptime] message: &'static str) -> T {
        let found = self.is_some();
        intrinsic!(|scope| __cube::assert(__cube::pass(found, scope), message, scope));
        let Some(value) = self;
        value
    }

    fn unwrap_or(self, default: T) -> T {
        if let Some(value) = self { value } else { default }
    }

    fn unwrap_or_else(self, default: impl FnOnce() -> T) -> T {
        if let Some(value) = self { value } else { default() }
    }

    fn unwrap_or_default(self) -> T
    where
        T: Default,
    {
        self.unwrap_or(T::default())
    }

    fn map<U: CubeType>(self, change: impl FnOnce(T) -> U) -> Option<U> {
        if let Some(value) = self { Some(change(value)) } else { None }
    }

    fn map_or<U: CubeType>(self, default: U, change: impl FnOnce(T) -> U) -> U {
        if let Some(value) = self { change(value) } else { default }
    }

    fn map_or_else<U: CubeType>(
        self,
        default: impl FnOnce() -> U,
        change: impl FnOnce(T) -> U,
    ) -> U {
        if let Some(value) = self { change(value) } else { default() }
    }

    fn and<U: CubeType>(self, other: Option<U>) -> Option<U> {
        if self.is_some() { other } else { None }
    }

    fn and_then<U: CubeType>(self, next: impl FnOnce(T) -> Option<U>) -> Option<U> {
        if let Some(value) = self { next(value) } else { None }
    }

    fn filter(self, keep: impl FnOnce(&T) -> bool) -> Self {
        match self {
            Some(value) if keep(&value) => Some(value),
            _ => None,
        }
    }

    fn or(self, other: Self) -> Self {
        if self.is_some() { self } else { other }
    }

    fn or_else(self, other: impl FnOnce() -> Self) -> Self {
        if self.is_some() { self } else { other() }
    }

    fn xor(self, other: Self) -> Self {
        if self.is_some() == other.is_some() { None } else { self.or(other) }
    }

    fn zip<U: CubeType>(self, other: Option<U>) -> Option<(T, U)> {
        Some((self?, other?))
    }

    fn ok_or<E: CubeType>(self, error: E) -> Result<T, E> {
        if let Some(value) = self { Ok(value) } else { Err(error) }
    }

    fn ok_or_else<E: CubeType>(self, error: impl FnOnce() -> E) -> Result<T, E> {
        if let Some(value) = self { Ok(value) } else { Err(error()) }
    }

    fn insert(&mut self, value: T) -> &mut T {
        *self = Some(value);
        let Some(value) = self;
        value
    }

    fn get_or_insert(&mut self, value: T) -> &mut T {
        self.insert(self.unwrap_or(value))
    }

    fn take(&mut self) -> Self {
        core::mem::replace::<Self>(self, None)
    }

    fn replace(&mut self, value: T) -> Self {
        core::mem::replace::<Self>(self, Some(value))
    }

    /// `?` is this test, and then one of the next two.
    fn __ends(&self) -> bool {
        self.is_none()
    }

    fn __ending<U: CubeType>(self) -> Option<U> {
        None
    }

    fn __output(self) -> T {
        let Some(value) = self;
        value
    }
}

#[cube]
#[allow(clippy::extra_unused_type_parameters, reason = "its expansion uses `T`")]
fn before_clone<T: CubeType>() {
    intrinsic!(|scope| __cube::before_clone::<T>(scope))
}

#[cube(__expansions_only)]
impl<'a, T: CubeType> BorrowedOptionExpansions for Option<&'a T> {
    fn copied(self) -> Option<T> {
        if let Some(value) = self { Some(*value) } else { None }
    }

    fn cloned(self) -> Option<T> {
        before_clone::<T>();
        self.copied()
    }
}

#[cube(__expansions_only)]
impl<T: CubeType> NestedOptionExpansions for Option<Option<T>> {
    fn flatten(self) -> Option<T> {
        self?
    }
}

#[cube(__expansions_only)]
impl<T: CubeType, E: CubeType> ResultExpansions for Result<T, E> {
    fn is_ok_and(self, test: impl FnOnce(T) -> bool) -> bool {
        self.ok().is_some_and(test)
    }

    fn map_or<U: CubeType>(self, default: U, change: impl FnOnce(T) -> U) -> U {
        self.ok().map_or(default, change)
    }

    fn unwrap_or_default(self) -> T
    where
        T: Default,
    {
        self.ok().unwrap_or_default()
    }

    fn is_ok(&self) -> bool {
        matches!(self, Ok(_))
    }

    fn is_err(&self) -> bool {
        matches!(self, Err(_))
    }

    fn ok(self) -> Option<T> {
        if let Ok(value) = self { Some(value) } else { None }
    }

    fn err(self) -> Option<E> {
        if let Err(error) = self { Some(error) } else { None }
    }

    fn unwrap(self) -> T {
        self.expect("called `Result::unwrap()` on an `Err` value")
    }

    fn expect(self, #[comptime] message: &'static str) -> T {
        self.ok().expect(message)
    }

    fn unwrap_or(self, default: T) -> T {
        self.ok().unwrap_or(default)
    }

    fn unwrap_or_else(self, default: impl FnOnce(E) -> T) -> T {
        match self {
            Ok(value) => value,
            Err(error) => default(error),
        }
    }

    fn map<U: CubeType>(self, change: impl FnOnce(T) -> U) -> Result<U, E> {
        Ok(change(self?))
    }

    fn map_err<F: CubeType>(self, change: impl FnOnce(E) -> F) -> Result<T, F> {
        match self {
            Ok(value) => Ok(value),
            Err(error) => Err(change(error)),
        }
    }

    fn and_then<U: CubeType>(self, next: impl FnOnce(T) -> Result<U, E>) -> Result<U, E> {
        next(self?)
    }

    fn __ends(&self) -> bool {
        self.is_err()
    }

    fn __ending<U: CubeType>(self) -> Result<U, E> {
        let Err(error) = self;
        Err(error)
    }

    fn __output(self) -> T {
        let Ok(value) = self;
        value
    }
}

#[cube(__expansions_only)]
impl OrderingExpansions for Ordering {
    fn is_eq(self) -> bool {
        self == Ordering::Equal
    }

    fn is_ne(self) -> bool {
        self != Ordering::Equal
    }

    fn is_lt(self) -> bool {
        self == Ordering::Less
    }

    fn is_le(self) -> bool {
        self != Ordering::Greater
    }

    fn is_gt(self) -> bool {
        self == Ordering::Greater
    }

    fn is_ge(self) -> bool {
        self != Ordering::Less
    }

    fn reverse(self) -> Self {
        0i32.cmp(&(self as i32))
    }

    fn then(self, other: Self) -> Self {
        if self.is_eq() { other } else { self }
    }

    fn then_with(self, other: impl FnOnce() -> Self) -> Self {
        if self.is_eq() { other() } else { self }
    }
}

#[cube(__expansions_only)]
impl BoolExpansions for bool {
    fn then<T: CubeType>(self, value: impl FnOnce() -> T) -> Option<T> {
        if self { Some(value()) } else { None }
    }

    fn then_some<T: CubeType>(self, value: T) -> Option<T> {
        if self { Some(value) } else { None }
    }
}
