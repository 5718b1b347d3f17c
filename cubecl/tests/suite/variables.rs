//! Variables, references, inference and the order of evaluation.

use crate::support::note;
use cubecl::prelude::*;

#[cube]
fn literals_take_their_type(a: u32, b: u32) -> u32 {
    let (mut i, big, items) = (0, 3_000_000_000, [a, b]);
    let mut sum = 1 + a;
    while i < 2 {
        sum += items[i];
        i += 1;
    }
    let half = 0.5;
    (100 - sum) * (1 << b) + big / (a + 1) + (2.0 * half * a as f32) as u32
}

#[cube]
fn literals_in_arrays_and_calls(a: u32, b: u32) -> u32 {
    let (mut sums, table) = ([0.0; 2], [3_000_000_000, 2]);
    sums[0] += a as f32;
    sums[1] = sums[0] * select(a > b, 0.5, 2.0);
    let mut counts = Array::new(2);
    counts[0] = b;
    table[b as usize % 2] + select(a == b, 1, 0) + counts[0] + sums[1] as u32
}

#[cube]
fn copies_are_independent(a: u32, b: u32) -> u32 {
    let (mut x, mut items) = (a, [a, b]);
    let (y, saved, first) = (x, items, items[0]);
    x += 1;
    items[0] += 10;
    x + y * 10 + saved[0] * 100 + first * 1000 + items[0] * 10_000
}

#[cube]
#[allow(clippy::manual_swap)]
fn swaps(mut a: u32, mut b: u32) -> u32 {
    (a, b) = (b, a);
    let mut items = [a, b, 9];
    (items[0], items[2], _) = (items[2], items[0], 4);
    items = [items[1], items[2], items[0]];
    items[0] * 100 + items[1] * 10 + items[2]
}

#[cube]
fn step(x: &mut u32) -> u32 {
    *x += 1;
    *x
}

#[cube]
fn evaluation_order(a: u32, b: u32) -> u32 {
    let (mut x, mut record, mut items) = (a, 0, [b; 16]);
    note(&mut record, x + step(&mut x) * x);
    note(&mut record, x.wrapping_sub(step(&mut x)));
    items[x as usize] = step(&mut x);
    x += step(&mut x) % 2;
    for item in items {
        note(&mut record, item);
    }
    record + x
}

#[cube]
fn compound_assignments(a: u32, b: u32) -> u32 {
    let (mut x, i, j) = ([a, b, 3], a as usize % 3, b as usize % 3);
    x[i] += x[j];
    x[j] *= x[i] + 2;
    x[0] -= 7;
    x[1] <<= b;
    x[2] |= a << 8;
    x[i] ^= 0x55;
    x[j] >>= 1u8;
    x[0] /= b + 1;
    x[1] %= a + 90;
    x[2] &= !2;
    x[0] + x[1] * 1000 + x[2] * 100_000
}

#[cube]
#[allow(clippy::needless_late_init)]
fn late_and_shadowed(a: u32, b: u32) -> u32 {
    let late;
    let mut changed: u32;
    if a > b {
        (late, changed) = (a, 1);
    } else {
        late = b * 2;
        changed = 2;
    }
    changed += late;
    let a = {
        let late = a + 1;
        late * 100
    };
    a + late + changed * 1000
}

#[cube]
fn larger(items: &mut [u32], i: usize, j: usize) -> &mut u32 {
    if items[i] > items[j] { &mut items[i] } else { &mut items[j] }
}

#[cube]
fn references(a: u32, b: u32) -> u32 {
    let (mut items, mut i, mut pair) = ([a, b, 4], 0, (a, b));
    *larger(&mut items, 0, 1) += 10;
    let first = &mut items[i];
    i += 2;
    *first += 100;
    let (left, right) = &mut pair;
    *left += *right;
    let again = &mut *right;
    *again = step(&mut 5);
    let mut cursor = &items[1];
    if a > 3 {
        cursor = &items[i];
    }
    items[0] + *cursor * 1000 + pair.0 * 100_000 + pair.1
}

#[cube]
fn twice<T: Numeric>(x: T) -> T {
    x + x
}

#[cube]
fn total<T, const N: usize>(items: [T; N]) -> T
where
    T: Numeric,
{
    let mut sum = T::default() + T::from_int(N as i64);
    for item in items {
        sum += item;
    }
    sum
}

#[cube]
fn generic_calls(a: u32, b: u32) -> u32 {
    #[cube]
    fn inner((x, _): (u32, f32)) -> u32 {
        x * 3
    }
    let inferred: u32 = twice(4);
    inferred + twice(a) + twice::<f32>(b as f32) as u32 * 100 + total([a, b, inner((a, 1.0))])
}

#[cube]
#[allow(clippy::bool_comparison)]
fn booleans(a: u32, b: u32) -> u32 {
    let (p, q, mut record) = (a > 3, b > 3, 0);
    let mut flags = [p ^ q, p < q, p >= q, p == q, p.min(q), p.max(q), select(p, q, !q), p];
    flags[a as usize] |= q;
    flags[b as usize] ^= true;
    for flag in flags {
        note(&mut record, u32::from(flag));
    }
    record
}

agree!(variables: literals_take_their_type, literals_in_arrays_and_calls, copies_are_independent,
    swaps, evaluation_order, compound_assignments, late_and_shadowed, references, generic_calls,
    booleans);
