//! The functions of `core::iter`.

#![allow(missing_docs, reason = "each stands for the standard item of its name")]

use crate::prelude::*;

#[cube]
pub fn empty<T: CubeType>() -> impl Iterator<Item = T> {
    let none: Option<T> = None;
    none.into_iter()
}

#[cube]
pub fn once<T: CubeType>(item: T) -> impl Iterator<Item = T> {
    Some(item).into_iter()
}

#[cube]
pub fn repeat<T: CubeType + Clone>(item: T) -> impl Iterator<Item = T> {
    (0usize..).map(move |_| item.clone())
}

#[cube]
pub fn repeat_n<T: CubeType + Clone>(item: T, count: usize) -> impl Iterator<Item = T> {
    (0..count).map(move |_| item.clone())
}

#[cube]
pub fn from_fn<T: CubeType>(mut next: impl FnMut() -> Option<T>) -> impl Iterator<Item = T> {
    (0usize..).map_while(move |_| next())
}

#[cube]
pub fn successors<T: CubeType>(
    first: Option<T>,
    mut after: impl FnMut(&T) -> Option<T>,
) -> impl Iterator<Item = T> {
    (0usize..).scan(first, move |next: &mut Option<T>, _| -> Option<T> {
        let item = next.take()?;
        *next = after(&item);
        Some(item)
    })
}

#[cube]
pub fn zip<A: CubeType, B: CubeType>(
    first: impl IntoIterator<Item = A>,
    second: impl IntoIterator<Item = B>,
) -> impl Iterator<Item = (A, B)> {
    first.into_iter().zip(second)
}
