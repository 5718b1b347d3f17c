//! What every random function can name. It is compiled once, and not with each batch.

#![allow(missing_docs)]

pub use crate::batch::WORDS;
pub use cubecl::prelude::*;
use std::ops::{Add, Mul, Neg, Range, SubAssign};

#[derive(Clone, Copy, CubeType, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pair {
    pub low: u8,
    pub high: i32,
}

#[derive(Clone, Copy, CubeType, PartialEq, Eq, PartialOrd, Ord)]
pub struct Nest {
    pub pair: Pair,
    pub items: [i16; 3],
    pub flag: bool,
}

#[derive(Clone, Copy, CubeType, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shape {
    Empty,
    Circle(u32),
    Rect { wide: u32, pair: Pair },
}

#[cube]
impl Add for Pair {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { low: self.low.wrapping_add(other.low), high: self.high.wrapping_sub(other.high) }
    }
}

#[cube]
impl Mul<u32> for Pair {
    type Output = Self;

    fn mul(self, factor: u32) -> Self {
        Self { high: self.high.wrapping_mul(factor as i32), ..self }
    }
}

#[cube]
impl Mul<Pair> for u32 {
    type Output = Pair;

    fn mul(self, pair: Pair) -> Pair {
        -pair * self
    }
}

#[cube]
impl Neg for Pair {
    type Output = Self;

    fn neg(self) -> Self {
        Self { low: !self.low, ..self }
    }
}

#[cube]
impl SubAssign for Pair {
    fn sub_assign(&mut self, other: Self) {
        *self = -other + *self;
    }
}

#[cube]
impl From<u32> for Pair {
    fn from(word: u32) -> Self {
        Self { low: word as u8, high: word as i32 >> 3 }
    }
}

#[cube]
pub fn multiples(of: u32, within: Range<u32>) -> impl Iterator<Item = u32> {
    within.filter(move |number| number.is_multiple_of(of))
}

#[cube]
pub fn digest(items: impl Iterator<Item = u32>) -> u32 {
    items.fold(1, |record, item| record.wrapping_mul(31) ^ item)
}

/// `value`, which is then a runtime one. A comptime value's method would panic while compiling.
#[cube]
pub fn runtime<T: CubeType>(value: T) -> T {
    value
}

#[cube]
pub fn apply<T: CubeType, R: CubeType>(
    value: T,
    mut function: impl FnMut(T, &mut u32) -> R,
    record: &mut u32,
) -> R {
    function(value, record)
}

/// Mixes all of `value` into a record of what ran, in which order matters.
#[cube]
pub fn note<T: Noted>(value: T, record: &mut u32) {
    *record = record.wrapping_mul(31).wrapping_add(T::digest(value)) ^ 1;
}

#[cube]
pub trait Noted: CubeType + Sized {
    fn digest(value: Self) -> u32;
}

macro_rules! noted {
    ($($([$($generics:tt)*])? |$value:ident: $($ty:ty),+| $digest:tt)*) => {
        $(noted!(@each [$($($generics)*)?] $value $digest $($ty),+);)*
    };
    (@each $generics:tt $value:ident $digest:tt $($ty:ty),+) => {
        $(noted!(@one $generics $value $digest $ty);)+
    };
    (@one [$($generics:tt)*] $value:ident $digest:tt $ty:ty) => {
        #[cube]
        #[allow(clippy::unnecessary_cast)]
        impl<$($generics)*> Noted for $ty {
            fn digest($value: Self) -> u32 $digest
        }
    };
}

#[cube]
fn both<A: Noted, B: Noted>(first: A, second: B) -> u32 {
    let mut record = A::digest(first);
    note(second, &mut record);
    record
}

noted! {
    |x: bool, u8, i8, u16, i16, u32, i32| { x as u32 }
    |x: u64, i64, usize, isize| { both(x as u32, (x >> 32) as u32) }
    |x: u128, i128| { both(x as u64, (x >> 64) as u64) }
    |x: f32, f64| { (x * 4.0) as i32 as u32 }
    |x: Pair| { both(x.low, x.high) }
    |x: Nest| { both(both(x.pair, x.items), x.flag) }
    |x: Shape| {{
        match x {
            Shape::Empty => 7,
            Shape::Circle(radius) => radius,
            Shape::Rect { wide, pair } => both(wide, pair),
        }
    }}
    [T: Noted] |x: Option<T>| {{
        match x {
            Some(value) => both(value, true),
            None => 7,
        }
    }}
    [A: Noted, B: Noted] |x: (A, B)| { both(x.0, x.1) }
    [T: Noted + Scalar, const N: usize] |x: [T; N]| {{
        let mut record = 0;
        #[unroll]
        for position in 0..N {
            note(x[position], &mut record);
        }
        record
    }}
}
