//! The order in which `place op= value` is evaluated.
//!
//! Rust evaluates the value first if both are of its own number types, as written. Otherwise, as for a
//! type parameter, an `f16`, a vector or a struct, the operator is a method and the place comes first. An expansion
//! has both orders, and chooses after it has named the two sides, since rustc infers in that order.

use super::{Action, Expand, Scope, Traced};
use std::marker::PhantomData;

/// The types of the two sides.
pub struct Sides<T, B> {
    /// Their order, once it has been chosen.
    pub value_first: Option<bool>,
    types: PhantomData<(T, B)>,
}

impl<T: Traced, B> Sides<T, B> {
    /// With no order yet.
    pub const UNORDERED: Self = Self { value_first: None, types: PhantomData };

    /// The value, whose type this names.
    pub fn value(&self, value: B) -> B {
        value
    }

    /// A handle to the place, whose type this names.
    pub fn place(&self, place: &T, scope: &Scope) -> T {
        Action::Alias.of(place, scope)
    }
}

impl<T: BuiltIn, B: BuiltIn> Sides<T, B> {
    /// [`PlaceFirst::__order`], for the types that rustc's own operators take.
    pub fn __order(&mut self) {
        self.value_first = Some(true);
    }
}

/// What rustc finds where the inherent method's bounds are not met, as in generic code.
pub trait PlaceFirst {
    /// Decides which side comes first.
    fn __order(&mut self);
}

impl<T, B> PlaceFirst for Sides<T, B> {
    fn __order(&mut self) {
        self.value_first = Some(false);
    }
}

/// One of Rust's own number types or `bool`, comptime or not.
pub trait BuiltIn {}

impl<T: BuiltIn> BuiltIn for Expand<T> {}

macro_rules! built_in {
    ($($ty:ty)*) => {$(impl BuiltIn for $ty {})*};
}

built_in!(bool i8 i16 i32 i64 isize u8 u16 u32 u64 usize f32 f64);
