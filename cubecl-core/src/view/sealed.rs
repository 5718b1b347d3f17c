//! Keeps other crates from implementing the traits of numbers and coordinates.

use crate::prelude::*;

pub trait Sealed {}

impl Sealed for i32 {}
impl Sealed for u32 {}
impl Sealed for u64 {}
impl Sealed for usize {}
impl<T: CubeType> Sealed for Sequence<T> {}
impl<A> Sealed for (A,) {}
impl<A, B> Sealed for (A, B) {}
impl<A, B, C> Sealed for (A, B, C) {}
impl<A, B, C, D> Sealed for (A, B, C, D) {}
impl<A, B, C, D, E> Sealed for (A, B, C, D, E) {}
