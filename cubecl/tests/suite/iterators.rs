//! Iterators and ranges as values, adapters in any order, and the methods of slices that go with them.

use crate::client;
use crate::support::{ONE_CUBE, ONE_UNIT, Outcome, assert_miswritten, note};
use cubecl::prelude::*;
use std::ops::Range;

#[cube]
pub fn digest(items: impl Iterator<Item = u32>) -> u32 {
    items.fold(0, |record, item| record * 31 + item + 1)
}

#[cube]
fn numbers(a: u32, b: u32) -> [u32; 7] {
    [a, 3, b, a ^ b, 5, a * b % 7, 3]
}

#[cube]
fn any_order(a: u32, b: u32) -> u32 {
    let (x, n) = (numbers(a, b), a as usize);
    digest(x.iter().filter(|&&v| v != b).skip(1).step_by(2).map(|v| v * 2).take(n))
        ^ digest(x.iter().map(|v| v + 1).rev().enumerate().map(|(i, v)| v * i as u32)) << 1
        ^ digest(
            (0..a).filter(|v| v % 2 == 1).rev().chain(x.iter().copied()).skip_while(|&v| v > b),
        ) << 2
        ^ digest(
            (b..).zip((0..9).filter(|v| v % 3 != a)).map(|(p, q)| p * q).take_while(|&v| v < 60),
        ) << 3
}

#[cube]
fn effects(a: u32, b: u32) -> u32 {
    let (mut sum, mut seen) = (0, 0);
    let sums = (0..9u32).map(|v| {
        sum += v;
        sum
    });
    let last =
        sums.skip(a as usize).step_by(3).inspect(|&v| note(&mut seen, v)).take(b as usize).last();
    last.unwrap_or(1) + sum * 100 + seen
}

#[cube]
fn nested(a: u32, b: u32) -> u32 {
    let pairs = (0..a).flat_map(|i| (i..b).map(move |j| i * 8 + j));
    let sums = numbers(a, b).into_iter().scan(0, |sum, v| {
        *sum += v;
        (*sum < 20).then_some(*sum)
    });
    let mut record = digest(sums) + digest((0..8u32).map_while(|v| a.checked_sub(v)));
    // What comes first in a chain is not asked again once it has ended.
    let mut rest = (0..8u32).map_while(|v| (v != a).then_some(v)).chain(20..23);
    note(&mut record, rest.nth(b as usize).unwrap_or(9));
    note(&mut record, digest(rest));
    for pair in pairs.rev() {
        if pair == 19 {
            break;
        }
        note(&mut record, pair);
    }
    record + digest([a.checked_sub(b), Some(b)].into_iter().flatten())
}

#[cube]
fn resumed(a: u32, b: u32) -> u32 {
    let x = numbers(a, b);
    let (mut items, mut record) = (x.iter().copied().filter(|&v| v != 5).chain(a..b), 0);
    note(&mut record, items.next().unwrap_or(9));
    note(&mut record, items.position(|v| v == b).map_or(9, |at| at as u32));
    note(&mut record, digest(items.clone()) + digest(items.by_ref().take(2)));
    while let Some(item) = items.next_back() {
        note(&mut record, item + items.nth(1).unwrap_or(0));
    }
    let (mut open, mut closed) = (a..b, u32::MAX - a..=u32::MAX);
    note(&mut record, open.next().unwrap_or(9) + open.next_back().unwrap_or(9) + open.len() as u32);
    note(&mut record, closed.nth(b as usize).unwrap_or(9) + closed.count() as u32);
    record
}

#[cube]
fn multiples(of: u32, within: Range<u32>) -> impl Iterator<Item = u32> {
    within.filter(move |v| v % of == 0)
}

#[cube]
fn values(a: u32, b: u32) -> u32 {
    let (x, part) = (numbers(a, b), a as usize / 2..b as usize);
    let inside = x.get(part.start..part.end).map_or(1, |part| part.iter().sum());
    let whole = if part.is_empty() { 0 } else { digest(x[part.clone()].iter().copied()) };
    let greatest = multiples(a + 1, b..20).map(|v| v % 7).max().unwrap_or(0);
    inside + whole + greatest + multiples(2, a..b).sum::<u32>() + part.contains(&3) as u32
}

#[cube]
fn extremes(a: u32, b: u32) -> u32 {
    let (x, mut record) = (numbers(a, b), 0);
    let by_value = x.iter().enumerate().max_by(|p, q| p.1.cmp(q.1));
    note(&mut record, by_value.map_or(0, |(at, v)| at as u32 * 8 + v));
    note(&mut record, x.iter().enumerate().min_by_key(|(_, v)| **v % 3).map_or(0, |p| p.0 as u32));
    note(&mut record, (a..b).max_by_key(|v| v % 3).unwrap_or(9));
    note(&mut record, (a..b).min_by(|p, q| (p / 4).cmp(&(q / 4))).unwrap_or(9));
    record + x.iter().filter(|&&v| v > b).min().copied().unwrap_or(0)
}

#[cube]
fn parts(a: u32, b: u32) -> u32 {
    let (mut x, size) = (numbers(a, b), a as usize + 1);
    for (nth, chunk) in x.chunks_mut(size).enumerate() {
        chunk[chunk.len() - 1] += nth as u32;
    }
    x.chunks_exact_mut(2).for_each(|pair| pair.swap(0, 1));
    let pair: [u32; 2] = x[..b as usize].try_into().unwrap_or([8, 9]);
    // SAFETY: it has seven.
    let unchecked = unsafe { *x.get_unchecked(b as usize % 7) };
    digest(x.chunks(size).rev().map(|chunk| chunk.iter().sum()))
        + digest(x.chunks_exact(size).map(|chunk| chunk[0]))
        + digest(x.windows(size).map(|window| window[0] * window[size - 1]))
        + pair[1]
        + unchecked
}

#[cube]
fn sorted(a: u32, b: u32) -> u32 {
    let (mut x, mut y, mut z) = (numbers(a, b), numbers(b, a), numbers(a, b));
    x.sort();
    y.sort_by_key(|v| v % 3);
    z[..b as usize].sort_by(|p, q| q.cmp(p));
    let found = match x.binary_search(&(b + 1)) {
        Ok(at) => x[at],
        Err(at) => 20 + at as u32,
    };
    let all = digest(x.into_iter().chain(y).chain(z));
    all + found + x.partition_point(|&v| v < a) as u32 * 64 + z.is_sorted() as u32
}

#[cube]
fn compared(a: u32, b: u32) -> u32 {
    let mut x = numbers(a, b);
    x.rotate_left(a as usize % 8);
    x[1..].rotate_right(b as usize % 7);
    let greatest = x.iter().enumerate().max_by_key(|&(_, v)| v).unwrap().0;
    let least = x.iter().zip(0usize..).min().unwrap().1;
    let tests = [
        x.get(b as usize) == Some(&3),
        x[..2] == [3, b],
        x.starts_with(&[3, a]),
        x.ends_with(&x[..a as usize % 3]),
    ];
    digest(x.into_iter().chain(tests.map(|holds| holds as u32))) + (greatest * 7 + least) as u32
}

#[cube]
fn row(nth: u32) -> Range<usize> {
    nth as usize..nth as usize + 2
}

const PRIMES: [u32; 9] = [2, 3, 5, 7, 11, 13, 17, 19, 23];

#[cube]
fn ranges_index(a: u32, b: u32) -> u32 {
    let (mut x, pair) = (numbers(a, b), (row(b % 4), 1..=a as usize % 5));
    let (own, mut record) = (row(a % 6), 0);
    x[own][1] += digest(PRIMES[row(b)].iter().copied());
    x.get_mut(row(a)).into_iter().for_each(|part| part.reverse());
    x.copy_within(row(a % 6), b as usize % 6);
    x.copy_within(5.., 1);
    for part in [x.get(b as usize..a as usize).is_some(), x.get(b as usize..=a as usize).is_some()]
    {
        note(&mut record, part as u32);
    }
    let parts = x[pair.0].iter().chain(&x[pair.1]).chain(x.get(..a as usize).unwrap_or(&x[6..]));
    digest(parts.copied().chain(x)) + record
}

#[cube]
fn rotate(items: &mut [u32; 3]) {
    *items = [items[1], items[2], items[0]];
}

#[cube]
fn arrays_in_slices(a: u32, b: u32) -> u32 {
    let (mut x, from) = (numbers(a, b), a as usize % 5);
    rotate((&mut x[from..from + 3]).try_into().unwrap());
    let shared: &[u32; 2] = x[from..][..2].try_into().expect("it has two");
    let mut record = shared[b as usize % 2];
    if let Ok(copy) = x[..b as usize].try_into() {
        let mut copy: [u32; 3] = copy;
        rotate(&mut copy);
        note(&mut record, copy[0]);
    }
    if let Some(last) = x[..b as usize].last_chunk_mut::<3>() {
        rotate(last);
    }
    let (low, high) = x.split_at_mut(3);
    low[..2].swap_with_slice(&mut high[2..]);
    if let Some((first, rest)) = x[a as usize..].split_first_mut() {
        rest[..b as usize % 2 * (6 - from) / 6].fill_with(|| *first + 1);
    }
    let first = x[b as usize..].first_chunk::<4>().map_or(9, |first| first[3]);
    let tests = [
        x[..b as usize].as_array::<2>().is_some(),
        x.split_at_checked((a + b) as usize).is_some(),
        x[..3].is_sorted_by_key(|item| item % 4),
        x[..3].is_sorted_by(|p, q| p >= q),
    ];
    digest(x.into_iter().chain(tests.map(|holds| holds as u32))) + record * 64 + first
}

/// With `a` 0 and `b` 7 each range has every value of its type.
#[cube]
fn whole_ranges(a: u32, b: u32) -> u32 {
    let (all, mut record) = (a..=u32::MAX - 7 + b, 0);
    for number in all.clone() {
        note(&mut record, number);
        if number > 3 {
            break;
        }
    }
    note(&mut record, digest(all.clone().step_by(1 << 30)) ^ digest(all.clone().rev().take(3)));
    note(&mut record, all.skip(u32::MAX as usize - 1).count() as u32);
    let mut signed = (i32::MIN + a as i32..=i32::MAX - 7 + b as i32).rev().map(|v| v / 3);
    note(&mut record, signed.nth(2).unwrap_or(0) as u32 ^ signed.next().unwrap_or(0) as u32);
    let mut wide = (a as u64..=u64::MAX - 7 + b as u64).enumerate().filter(|(_, v)| v % 4 == 3);
    record + wide.next().map_or(0, |(at, _)| at as u32)
}

#[cube]
fn references_to_constants(a: u32, b: u32) -> u32 {
    let x = numbers(a, b);
    digest(x.iter().filter(|&v| v == &3 || &4 < v).copied())
}

agree!(ranges_and_arrays_are_parts_of_slices: ranges_index, arrays_in_slices);
agree!(adapters_come_in_any_order: any_order, effects, nested);
agree!(iterators_are_values: resumed, values, extremes, whole_ranges);
agree!(slices_are_cut_sorted_and_searched: parts, sorted, compared, references_to_constants);

#[test]
fn what_would_differ_from_rust_is_refused() -> Outcome {
    #[cube(launch)]
    fn refused(x: &mut [u32], #[comptime] case: u32) {
        let (n, mut pairs) = (x[0], (0..x[0]).flat_map(|i| 0..i));
        let found = match case {
            0 => pairs.next(),
            _ => (0..n).map(|v| 10 / v).take(2).next_back(),
        };
        x[0] = found.unwrap_or(0);
    }
    for (case, words) in [(0, "cannot resume a `flat_map`"), (1, "cannot reverse these adapters")] {
        let launch = refused::launch(client(), ONE_CUBE, ONE_UNIT, &mut client().zeros(1)?, case);
        assert_miswritten(launch, words);
    }
    Ok(())
}
