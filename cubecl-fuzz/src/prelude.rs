//! What every random function can name. It is compiled once, and not with each batch.

#![allow(missing_docs)]

pub use crate::batch::WORDS;
pub use cubecl::prelude::*;

#[derive(Clone, Copy, CubeType)]
pub struct Pair {
    pub low: u8,
    pub high: i32,
}

#[derive(Clone, Copy, CubeType)]
pub struct Nest {
    pub pair: Pair,
    pub items: [i16; 3],
    pub flag: bool,
}

#[derive(Clone, Copy, CubeType)]
pub enum Shape {
    Empty,
    Circle(u32),
    Rect { wide: u32, pair: Pair },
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
