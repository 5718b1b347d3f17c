//! `TryFrom` and `TryInto`, between integers and from a slice to an array.

#![allow(missing_docs, reason = "each stands for the standard item of its name")]

use super::integer::Integer;
use super::slice::array_at;
use crate::prelude::*;
use crate::trace::{Scope, Traced, Walk};
use std::array::TryFromSliceError;
use std::marker::PhantomData;
use std::num::TryFromIntError;

/// The expanded form of an error that holds nothing.
pub struct Failure<E>(PhantomData<E>);

impl<E> Traced for Failure<E> {
    fn walk(&self, _: &Self, _: &mut Walk<'_>) -> Self {
        Self(PhantomData)
    }
}

macro_rules! errors {
    ($($error:ty),*) => {$(
        crate::expands_to!([] $error => Failure<$error>, CubeType {
            fn lift(&self, _: &Scope) -> Failure<Self> {
                Failure(PhantomData)
            }
        }, Expanded {
            fn footprint(_: &[crate::Elem]) -> Option<__cube::Footprint> {
                __cube::Footprint::of_record(&[], 1)
            }

            fn assemble(_: &mut __cube::Parts<'_>) -> Option<Self> {
                Some(Self(PhantomData))
            }
        });
    )*};
}

errors!(TryFromIntError, TryFromSliceError);

#[cube]
fn failure<E: CubeType>() -> E {
    crate::intrinsic!(|scope| __cube::Runtime::<E>(__cube::Parts::blank(scope)?))
}

#[cube(__expansions_only)]
pub trait IntegerConversions: Integer {
    fn try_from<T: Integer>(value: T) -> Result<Self, TryFromIntError> {
        let converted = Self::cast_from(value);
        let fits =
            T::cast_from(converted) == value && converted.is_negative() == value.is_negative();
        if fits { Ok(converted) } else { Err(failure::<TryFromIntError>()) }
    }

    fn try_into<U: Integer>(self) -> Result<U, TryFromIntError> {
        <U as IntegerConversions>::try_from(self)
    }
}

impl<T: Integer> IntegerConversions for T {}

/// An array of `T`, or a reference to one.
#[cube(__expansions_only)]
pub trait ArrayExpansion<T: CubeType>: Sized {
    fn try_from(items: &[T]) -> Result<Self, TryFromSliceError>;
}

macro_rules! arrays {
    ($([$($lifetime:tt)*] $ty:ty, |$array:ident| $converted:expr;)*) => {$(
        #[cube(__expansions_only)]
        impl<$($lifetime)* T: CubeType, const N: usize> ArrayExpansion<T> for $ty {
            fn try_from(items: &[T]) -> Result<Self, TryFromSliceError> {
                let Some($array) = array_at::<T, N>(items, 0, items.len() == N) else {
                    return Err(failure::<TryFromSliceError>());
                };
                Ok($converted)
            }
        }
    )*};
}

arrays! {
    [] [T; N], |array| *array;
    ['a,] &'a [T; N], |array| &*array;
    ['a,] &'a mut [T; N], |array| array;
}

#[cube(__expansions_only)]
impl<T: CubeType> SliceConversions for [T] {
    fn try_into<U: ArrayExpansion<T>>(&self) -> Result<U, TryFromSliceError> {
        U::try_from(self)
    }
}
