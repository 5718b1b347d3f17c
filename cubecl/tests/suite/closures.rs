//! Closures, functions as arguments, and the iterator methods that take them.

use crate::support::*;
use cubecl::prelude::*;

#[cube]
fn called(a: u32, b: u32) -> u32 {
    let mut record = 0;
    let offset = |x| x + b;
    let mut log = |x: u32| note(&mut record, offset(x));
    for i in 0..a % 3 {
        log(i);
    }
    let bounded = |(x, y): (u32, u32)| -> u32 {
        if x > y {
            return y;
        }
        x.pow(2)
    };
    log(bounded((a, b)));
    record
}

#[cube]
fn twice(mut step: impl FnMut(u32) -> u32, x: u32) -> u32 {
    let once = step(x);
    step(once)
}

#[cube]
fn compose<T: Numeric, F, G: Fn(T) -> T>(f: F, g: &G, x: T) -> T
where
    F: FnOnce(T) -> T + Copy,
{
    f(g(f(x)))
}

#[cube]
fn erased(f: &dyn Fn(u32) -> u32, g: fn(u32) -> u32, x: u32) -> u32 {
    f(g(x))
}

#[cube]
fn tripled(x: u32) -> u32 {
    x * 3
}

#[cube]
fn passed(a: u32, b: u32) -> u32 {
    let mut calls = 0;
    let shift = |x: u32| x << 1 | b & 1;
    let counted = twice(
        |x| {
            calls += 1;
            x.rotate_left(calls)
        },
        a,
    );
    let named = compose(tripled, &shift, counted) + twice(u32::count_ones, b);
    erased(&|x| x + calls, tripled, named) + twice(shift, a)
}

/// A `move` closure has its own copy, and so has each copy of the closure.
#[cube]
fn moved(a: u32, b: u32) -> u32 {
    let mut total = a;
    let mut add = move |x: u32| {
        total += x + b;
        total
    };
    total *= 100;
    let (copied, borrowed) = (twice(add, 1), twice(&mut add, 1));
    let mut again = add;
    total + copied + borrowed * 3 + add(2) * 5 + again(3) * 7
}

#[cube]
fn smaller_by<'a>(
    items: &'a [u32],
    part: impl Fn(&[u32]) -> &u32,
    change: impl Fn(&mut u32),
) -> u32 {
    let mut found: u32 = *part(items);
    change(&mut found);
    let rest: &'a [u32] = &items[1..];
    found.min(*part(rest))
}

#[cube]
fn with_references(a: u32, b: u32) -> u32 {
    smaller_by(&[a, 7 - a, b], |items| &items[b as usize % 2], |x| *x *= 2)
}

#[cube]
fn consumers(a: u32, b: u32) -> u32 {
    let (items, mut record) = ([a, b, a * b, 3], 0);
    let sum: u32 = items.iter().sum();
    note(
        &mut record,
        sum + (1..a).product::<u32>() + (0..b).map(tripled).filter(|x| x % 2 == 0).sum::<u32>(),
    );
    note(&mut record, items.iter().zip(1..5).fold(0, |all, (x, weight)| all + x * weight));
    note(&mut record, items.iter().filter(|x| **x > 3).count() as u32);
    note(&mut record, items.iter().any(|&x| x % 7 == 6) as u32 + (0..a).all(|x| x < b) as u32 * 2);
    note(&mut record, items.iter().position(|&x| x == 3).unwrap() as u32);
    note(&mut record, (a..9).rev().find(|x| x % 4 == b).unwrap_or(20));
    items.into_iter().skip(2).for_each(|x| note(&mut record, x));
    for x in items.iter().map(|x| x + 1).filter(|&x| x != 4) {
        if x > 30 {
            break;
        }
        note(&mut record, x);
    }
    record + (2..=b).contains(&a) as u32 + items.map(|x| x as u8 * 9).contains(&27) as u32 * 2
}

#[cube]
fn searches(a: u32, b: u32) -> u32 {
    let (items, mut record) = ([a, 5, b, a * b], 0);
    let some = &items[..a as usize / 2];
    note(
        &mut record,
        some.iter().min().map_or(9, |x| *x) + some.iter().copied().max().unwrap_or(3),
    );
    note(
        &mut record,
        some.iter().last().map_or(4, |x| *x)
            + (b..a).filter(|x| x % 2 == 1).map(tripled).next().unwrap_or(8),
    );
    note(&mut record, (a..b).reduce(|all, x| all * 3 + x).unwrap_or(1));
    note(&mut record, items.iter().find_map(|x| x.checked_sub(6)).unwrap_or(2));
    note(&mut record, items.iter().filter_map(|x| x.checked_sub(b)).take_while(|x| *x != 1).sum());
    let squares: [u32; 3] = std::array::from_fn(|at| (at as u32 + b).pow(2));
    record + squares[a as usize % 3]
}

#[cube]
fn counted(record: &mut u32, value: u32) -> u32 {
    note(record, value);
    *record % 7
}

/// The range is evaluated first, then the `move` closure's copy, then the fold's start.
#[cube]
fn header_order(a: u32, b: u32) -> u32 {
    let mut record = a;
    let total = (0..counted(&mut record, b))
        .map(move |x| x + record)
        .fold(counted(&mut record, 3), |all, x| all * 3 + x);
    total + record
}

#[cube]
fn moved_late(a: u32, b: u32) -> u32 {
    let mut late;
    if a > b {
        late = a;
    } else {
        late = b * 2;
    }
    let add = move |x: u32| x + late;
    late += 100;
    add(1) * 1000 + late
}

agree!(closures: called, passed, moved, moved_late, with_references);
agree!(iterators: consumers, searches, header_order);
