//! `TryFrom` and `TryInto`, between integers and from a slice to an array.

#![allow(missing_docs, reason = "each stands for the standard item of its name")]

use super::integer::Integer;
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

#[cube(__expansions_only)]
impl<T: CubeType> SliceConversions for [T] {
    fn try_into<const N: usize>(&self) -> Result<[T; N], TryFromSliceError> {
        if self.len() != N {
            return Err(failure::<TryFromSliceError>());
        }
        Ok(core::array::from_fn::<T, N>(|at| self[at]))
    }
}

#[cube(__expansions_only)]
pub trait ArrayConversions<T: CubeType, const N: usize> {
    fn try_from(items: &[T]) -> Result<[T; N], TryFromSliceError> {
        items.try_into::<N>()
    }
}

impl<T: CubeType, const N: usize> ArrayConversions<T, N> for [T; N] {}
