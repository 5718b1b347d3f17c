//! The order in which `place op= value` is evaluated.
//!
//! Rust evaluates the value first if both are of its own number types, as written. Otherwise, as for a
//! type parameter, an `f16` or a vector, the operator is a method and the place comes first. A twin
//! has one copy of each side, so it visits them in a loop.

use super::{Action, Expand, Scope};
use crate::prelude::CubePrimitive;

/// The sides that have been evaluated.
pub struct Sides<T, B> {
    place: Option<Expand<T>>,
    value: Option<B>,
    /// It is known only once the twin has named both sides' types.
    value_first: Option<bool>,
}

impl<T: CubePrimitive, B> Sides<T, B> {
    /// Neither.
    pub const NONE: Self = Self { place: None, value: None, value_first: None };

    /// Whether the value is to be evaluated now.
    pub fn wants_value(&self) -> bool {
        self.value.is_none() && (self.value_first == Some(true) || self.place.is_some())
    }

    /// Whether the place is.
    pub fn wants_place(&self) -> bool {
        self.place.is_none() && (self.value_first == Some(false) || self.value.is_some())
    }

    /// Keeps the value.
    pub fn set_value(&mut self, value: B) {
        self.value = Some(value);
    }

    /// Keeps the place.
    pub fn set_place(&mut self, place: &Expand<T>, scope: &Scope) {
        self.place = Some(Action::Alias.of(place, scope));
    }

    /// Both, once there are both.
    pub fn take(&mut self) -> Option<(Expand<T>, B)> {
        let value = self.value.take_if(|_| self.place.is_some())?;
        Some((self.place.take()?, value))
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
