//! Slices, local arrays and sequences.

use crate::support::note;
use cubecl::prelude::*;

#[cube]
fn digest(items: &[u32]) -> u32 {
    let mut record = items.len() as u32;
    for i in 0..items.len() {
        note(&mut record, items[i]);
    }
    record
}

#[cube]
fn ranges(a: u32, b: u32) -> u32 {
    let (items, low, high) = ([1, 2, 3, 4, 5, 6, 7, 8], a.min(b) as usize, a.max(b) as usize);
    let mut record = digest(&items[low..high]);
    note(&mut record, digest(&items[low..=high]));
    note(&mut record, digest(&items[..low]) + digest(&items[..=low]));
    note(&mut record, digest(&items[high + 1..]));
    note(&mut record, digest(&items[low..][..high - low][..]));
    record
}

#[cube]
fn half(items: &mut [u32], upper: bool) -> &mut [u32] {
    let middle = items.len() / 2;
    if upper {
        return &mut items[middle..];
    }
    &mut items[..middle]
}

#[cube]
fn writes_through_ranges(a: u32, b: u32) -> u32 {
    let mut items = [0; 9];
    half(half(&mut items, a > 3), b > 3)[1] = a + 1;
    let mut rest = &mut items[b as usize..];
    while rest.len() > 2 {
        rest[0] += 10;
        rest = &mut rest[2..];
    }
    digest(&items)
}

#[cube]
fn sorted(mut items: [u32; 4]) -> [u32; 4] {
    for i in 1..4 {
        let mut j = i;
        while j > 0 && items[j - 1] > items[j] {
            (items[j - 1], items[j]) = (items[j], items[j - 1]);
            j -= 1;
        }
    }
    items
}

#[cube]
fn arrays_pass_by_value(a: u32, b: u32) -> u32 {
    let items = [a, 5, b, 2];
    digest(&sorted(items)) * 3 + digest(&items)
}

#[cube]
fn arrays_of_comptime_length(a: u32, b: u32) -> u32 {
    let mut items = Array::<u32>::new(8);
    items[a as usize] = b + 1;
    let copy = items.clone();
    for item in &mut items {
        *item += 2;
    }
    digest(&items) * 3 + digest(&copy[1..]) + Array::<u32>::new(0).len() as u32
}

#[cube]
fn long_and_narrow_arrays(a: u32, b: u32) -> u32 {
    let (mut long, mut bytes) = ([b; 260], [200u8; 8]);
    long[a as usize * 37] = 9;
    bytes[a as usize] += 50 + b as u8;
    long[259] + long[b as usize * 37] * 10 + bytes[b as usize] as u32 * 100
}

#[cube]
fn append(list: &mut Sequence<u32>, item: u32) {
    list.push(item + list.len() as u32);
}

#[cube]
fn last(list: &Sequence<u32>) -> u32 {
    let mut copy = list.clone();
    copy.reverse();
    copy[0] += 100;
    copy[0]
}

#[cube]
fn sequences(a: u32, b: u32) -> u32 {
    let mut list = Sequence::new();
    #[unroll]
    for i in 0..3 {
        append(&mut list, a * i);
    }
    let mut record = last(&list);
    for _ in 0..b {
        list[1] += list[2];
    }
    for (at, item) in list.iter_mut().enumerate() {
        *item += at as u32;
    }
    for item in &list {
        note(&mut record, *item);
    }
    record + list.is_empty() as u32
}

#[cube]
fn sequences_of_containers(a: u32, b: u32) -> u32 {
    let (mut rows, mut record) = (Sequence::<(Array<u32>, u32)>::new(), 0);
    #[unroll]
    for i in 0..2 {
        rows.push((Array::new(i + 2), a));
        rows[i].0[b as usize % 2] = a + i as u32;
    }
    for (row, extra) in rows {
        note(&mut record, digest(&row) + extra);
    }
    record
}

#[cube]
fn a_moved_sequence_changes(a: u32, b: u32) -> u32 {
    fn bumped(pair: &mut (Sequence<u32>, u32)) -> u32 {
        if pair.1 > 3 {
            pair.0[0] += pair.1;
        }
        pair.0[0]
    }
    let mut list = Sequence::new();
    list.push(a);
    bumped(&mut (list, b))
}

#[derive(CubeType)]
struct Borrowed<'a>(&'a [u32]);

#[derive(CubeType)]
struct Perhaps<'a>(Option<Borrowed<'a>>);

#[cube]
fn an_optional_field_borrows(a: u32, b: u32) -> u32 {
    let items = [a, b, 7];
    Perhaps(Some(Borrowed(&items))).0.map_or(0, |inner| inner.0[a as usize % 3])
}

agree!(containers: ranges, writes_through_ranges, arrays_pass_by_value, arrays_of_comptime_length,
    long_and_narrow_arrays, sequences, sequences_of_containers, a_moved_sequence_changes,
    an_optional_field_borrows);
