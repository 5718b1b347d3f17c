//! Arithmetic on the bytes of a word.

use crate::intrinsic;
use crate::prelude::*;
use cubecl_ir::Op;

/// A word that holds four bytes: an `i32` has signed ones, and a `u32` unsigned.
pub trait PackedBytes: Int {
    #[doc(hidden)]
    fn dp4a_on_host(a: Self, b: Self, c: Self) -> Self;
}

macro_rules! packed {
    ($($word:ident of $byte:ident),*) => {$(
        impl PackedBytes for $word {
            fn dp4a_on_host(a: Self, b: Self, c: Self) -> Self {
                let [a, b] = [a, b].map(|word| word.to_le_bytes().map(|x| Self::from($byte::from_le_bytes([x]))));
                c.wrapping_add(a.into_iter().zip(b).map(|(a, b)| a * b).sum())
            }
        }
    )*};
}

packed!(i32 of i8, u32 of u8);

/// The dot product of the four bytes of `a` and those of `b`, plus `c`. The sum wraps.
///
/// It is one operation on a device with [`Capabilities::dp4a`](crate::Capabilities::dp4a).
#[cube]
pub fn dp4a<T: PackedBytes>(a: T, b: T, c: T) -> T {
    intrinsic!(T::dp4a_on_host(a, b, c), |scope| {
        let operands = [a, b, c].map(|x| x.lanes(scope));
        scope.map::<T, 3>(operands, |b, [x, y, sum]| b.value(Op::Dp4a(x, y, sum), b.elem(x)))
    })
}
