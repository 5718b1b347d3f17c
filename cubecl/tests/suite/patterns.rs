//! Patterns of structs and slices, and the rest of the syntax that takes values apart.

use crate::support::*;
use cubecl::prelude::*;
use std::mem;

#[derive(Clone, Copy, PartialEq, CubeType, Default)]
struct Point {
    x: u32,
    y: u32,
}

#[derive(Clone, Copy, CubeType)]
struct Pair(u32, Point);

const CORNERS: [Point; 3] = [Point { x: 1, y: 2 }, Point { x: 30, y: 4 }, Point { x: 5, y: 60 }];
const GRID: [[u8; 3]; 2] = [[1, 2, 3], [4, 5, 6]];
const PRIMES: &[u32] = &[2, 3, 5, 7, 11, 13, 17, 19];

#[cube]
fn of_structs(a: u32, b: u32) -> u32 {
    match Pair(a, Point { x: b, y: a + b }) {
        Pair(0, Point { x, .. }) | Pair(x, Point { y: 9, .. }) => x,
        Pair(n @ (2 | 4), Point { x: 1..=3, y }) => 100 + n * y,
        Pair(_, point @ Point { y: 7.., .. }) if point.x > 2 => 200 + point.y,
        Pair(..) => 300,
    }
}

#[cube]
fn of_slices(a: u32, b: u32) -> u32 {
    let items = [b, a, 3, b + 1, 2, 7, a];
    let [first, .., last] = items;
    let found = match &items[..a as usize] {
        [] => 0,
        [only] => *only,
        [1, .., 3] | [_, 2] => 50,
        [x, middle @ .., y] if x < y => middle.len() as u32 * 100 + middle.iter().sum::<u32>(),
        &[.., x, _] => x + 60,
    };
    found * 100 + first * 10 + last
}

#[cube]
#[allow(clippy::toplevel_ref_arg)]
fn by_reference(a: u32, b: u32) -> u32 {
    let (mut point, mut held) = (Point { x: a, y: b }, Some(a));
    let Point { ref mut x, y } = point;
    *x += y;
    if let Some(ref mut inner @ 2..) = held {
        *inner *= 10;
    }
    let ref whole = point;
    whole.x + held.unwrap_or(0)
}

#[cube]
fn assignments(a: u32, b: u32) -> u32 {
    let (mut x, mut y, mut items) = (a, b, [a, b, 1]);
    let (low, high);
    [x, _, y] = [y, 0, x + 1];
    Point { x: items[0], y: low } = Point { x: items[1], y: items[0] };
    Pair(high, _) = Pair(x * y + Point::default().y, Default::default());
    std::mem::swap(&mut x, &mut items[2]);
    let old = core::mem::replace(&mut y, 9) + mem::take(&mut items[1]);
    low + high * 10
        + (x + y * 2 + items[0] * 3 + items[1] + items[2] * 5) * 1000
        + std::cmp::max(old, 6)
}

#[cube]
fn updates_and_constants(a: u32, b: u32) -> u32 {
    let base = CORNERS[a as usize % 3];
    let (moved, mut origin) = (Point { y: b, ..base }, CORNERS[0]);
    origin.x += Point { x: 3, ..Default::default() }.x + base.y;
    moved.x + moved.y * origin.x + GRID[b as usize % 2][a as usize % 3] as u32 * PRIMES[a as usize]
}

#[cube]
fn slice_methods(a: u32, b: u32) -> u32 {
    let (mut items, mut record) = ([1, 2, 3, 4, 5, 6, 7, 8], 0);
    items.swap(a as usize, b as usize);
    items[a as usize / 2..].reverse();
    let (left, right) = items.split_at_mut(b as usize);
    if let Some(last) = left.last_mut() {
        *last += right.first().unwrap() * 10;
    }
    right[..1].fill(a);
    items[5..7].copy_from_slice(&[b, a]);
    let mut rest = items.as_slice();
    while let Some((first, others)) = rest.split_first() {
        note(&mut record, *first);
        rest = others;
    }
    record
        + items
            .split_at(a as usize)
            .0
            .split_last()
            .map_or(0, |(last, before)| last + before.len() as u32)
}

#[cube]
fn whole_values(a: u32, b: u32) -> u32 {
    const CORNER: Point = Point { x: 1, y: 2 };
    const PAIR: (u32, u32) = (3, 4);
    let named = matches!(Point { x: a, y: b }, CORNER) as u32 + matches!((a, b), PAIR) as u32 * 2;
    let compared = ((a, b) == (b, a)) as u32 + ([a, 2] != [1, b]) as u32 * 2;
    named + compared * 4 + (Some((a, 1)) == Some((2, b))) as u32 * 16
}

#[cube]
fn of_tables(a: u32, b: u32) -> u32 {
    let mut record = PRIMES[a as usize..].iter().sum::<u32>();
    for prime in PRIMES {
        note(&mut record, prime * b + (prime - 1));
    }
    record
}

/// A guard runs before its arm binds, and each arm sees what the guards before it changed.
#[cube]
#[allow(clippy::blocks_in_conditions)]
fn changing_guards(a: u32, b: u32) -> u32 {
    let mut pair = (a, b);
    match pair {
        (1, _) => 7,
        _ if {
            pair.1 += 10;
            a > 5
        } =>
        {
            8
        }
        (_, second) => second,
    }
}

#[cube]
#[allow(clippy::toplevel_ref_arg)]
fn late_and_borrowed(a: u32, b: u32) -> u32 {
    let (low, high): (u8, u32);
    (low, high) = (200 + b as u8, a);
    let doubled;
    let both = {
        doubled = b * 2;
        a > 2
    } && doubled > 5;
    let mut items = [a, b, 3];
    let [first, ref mut rest @ ..] = items;
    rest[0] += first;
    let ref sum: u32 = a + b;
    (low + 100) as u32 + high + both as u32 * 50 + items[1] * 100 + sum * 10_000
}

#[cube]
fn swapped([x, y]: [u32; 2], &[first, ..]: &[u32; 3]) -> u32 {
    y * 10 + x + first
}

#[cube]
fn in_parameters(a: u32, b: u32) -> u32 {
    let last = |[.., z]: [u32; 2]| z;
    swapped([a, b], &[last([a, b + 1]), 0, 0])
}

agree!(patterns: of_structs, of_slices, by_reference, assignments, updates_and_constants, slice_methods);
agree!(places: whole_values, of_tables, changing_guards, late_and_borrowed, in_parameters);
