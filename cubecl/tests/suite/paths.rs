//! The standard library's functions, and its traits' methods, by their paths.

use crate::iterators::digest;
use cubecl::prelude::*;
use cubecl::std::Complex;
use std::cmp::Reverse;
use std::iter;
use std::ops::{self, Add, Neg};

#[cube]
fn traits(a: u32, b: u32) -> u32 {
    let (mut x, bytes) = ([a, 7, b, 2], [a as u8, 200]);
    let sum = x.iter().copied().reduce(Add::add).unwrap_or(0);
    let mixed = x.iter().fold(b, ops::BitXor::bitxor) + <u32 as ops::Shl>::shl(a, 2);
    let greatest = x.iter().map(Clone::clone).reduce(Ord::max).unwrap_or(0);
    let wide: u32 = bytes.into_iter().map(Into::<u32>::into).sum();
    let last: Option<u32> = (a < b).then_some(bytes[0]).map(Into::into);
    x.sort_by(Ord::cmp);
    let negated = (a != b).then_some(a as i32).map(Neg::neg).unwrap_or(0) as u32;
    let rest = [
        PartialOrd::lt(&a, &b) as u32,
        (u128::from(a) << 70 >> 69) as u32,
        <u32 as From<u8>>::from(bytes[0]),
    ];
    digest(
        [sum, mixed, greatest, wide, last.unwrap_or(9), negated].into_iter().chain(x).chain(rest),
    )
}

#[cube]
fn sources(a: u32, b: u32) -> u32 {
    let mut left = b;
    let countdown = iter::from_fn(|| {
        left = left.checked_sub(2)?;
        Some(left)
    });
    let halves = iter::successors(Some(a * 9), |n: &u32| (*n > 1).then_some(n / 2));
    let padded = std::iter::once(7).chain(halves).chain(iter::repeat(b)).take(9);
    let products = iter::zip([a, 2, 3], iter::repeat_n(b, a as usize)).map(|(p, q)| p * q);
    digest(countdown.chain(padded).chain(products).chain(iter::empty::<u32>())) + left
}

#[cube]
fn reversed(a: u32, b: u32) -> u32 {
    let mut x = [a, 3, b, 5];
    x.sort_by_key(|item| (item % 2, Reverse(*item)));
    let Reverse(least) = std::cmp::max(Reverse(a), Reverse(b));
    digest(x.into_iter()) + least + (Reverse(a) < Reverse(b)) as u32
}

#[cube]
fn numbers_first(a: u32, b: u32) -> u32 {
    let lanes = 100 - 2 * Vector::<u32, Const<2>>::from([a, b]);
    let z = 9.0 - 2.0 * Complex::<f32>::new(a as f32, -(b as f32));
    digest([lanes[0], lanes[1], z.re as u32, z.im as u32].into_iter())
}

agree!(paths_mean_what_they_do_in_rust: traits, sources, reversed, numbers_first);
