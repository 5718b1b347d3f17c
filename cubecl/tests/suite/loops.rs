//! `loop`, `while`, `for`, and what a `for` can walk.

use crate::support::note;
use cubecl::prelude::*;

#[cube]
fn break_with_value(a: u32, b: u32) -> u32 {
    let mut i = 0;
    loop {
        if i * i > a * b {
            break i;
        } else if i == 5 {
            break 100;
        }
        i += 1;
    }
}

#[cube]
fn while_with_continue(a: u32, b: u32) -> u32 {
    let (mut i, mut record) = (0, 0);
    while i < a {
        i += 1;
        if i == b {
            continue;
        }
        note(&mut record, i);
    }
    record
}

#[cube]
fn labelled_jumps(a: u32, b: u32) -> u32 {
    let mut record = 0;
    'outer: for i in 0..a {
        'middle: for j in 0..b {
            for k in 0..3 {
                if j + k == 4 {
                    continue 'outer;
                } else if i + k == 6 {
                    break 'outer;
                } else if i == j + k + 2 {
                    break 'middle;
                }
                note(&mut record, k);
            }
            note(&mut record, j);
        }
        note(&mut record, i);
    }
    record
}

#[cube]
#[allow(clippy::mut_range_bound)]
fn bounds_are_read_once(a: u32, b: u32) -> u32 {
    let (mut end, mut record) = (a, 0);
    for mut i in b..end {
        end += 1;
        i *= 2;
        note(&mut record, i);
    }
    record + end
}

#[cube]
fn locals_are_fresh_each_turn(a: u32, b: u32) -> u32 {
    let mut record = 0;
    for i in 0..a {
        let (mut sum, mut items) = (1, [0u32; 3]);
        sum += i;
        items[(i + b) as usize % 3] += sum;
        note(&mut record, items[0] + items[1] * 2 + items[2] * 3);
    }
    record
}

#[cube]
fn unrolled_search(a: u32, b: u32) -> u32 {
    let (words, mut found) = ([a / 6, b / 5, a & b, b], 99);
    #[unroll]
    for i in 0..4 {
        if words[i] != 0 {
            found = i as u32;
            break;
        }
    }
    found
}

#[cube]
fn unrolled_jumps(a: u32, b: u32) -> u32 {
    let mut record = 0;
    #[unroll]
    'outer: for i in 0..4 {
        #[unroll]
        for j in 0..100 {
            if j > i {
                break;
            } else if j == a {
                continue 'outer;
            } else if i + j == b {
                continue;
            } else if i * j == a + b {
                return record;
            }
            note(&mut record, i * 4 + j);
        }
        note(&mut record, 20);
    }
    record + 1
}

#[cube]
fn unrolled_in_a_macro(a: u32, b: u32) -> u32 {
    let mut sum = b;
    let is_small = matches!(
        {
            #[unroll]
            for i in 0..3 {
                sum += a * i;
            }
            sum
        },
        0..9
    );
    sum * 2 + is_small as u32
}

agree!(jumps: break_with_value, while_with_continue, labelled_jumps, bounds_are_read_once,
    locals_are_fresh_each_turn, unrolled_search, unrolled_jumps, unrolled_in_a_macro);

#[cube]
fn range_adapters(a: u32, b: u32) -> u32 {
    let mut record = 0;
    for i in (a..=b).rev() {
        note(&mut record, i);
    }
    for i in (a..20).step_by(b as usize + 1).rev() {
        note(&mut record, i);
    }
    for (at, i) in (0..9).rev().skip(a as usize).take(b as usize).enumerate() {
        note(&mut record, i * 10 + at as u32);
    }
    #[unroll]
    for i in (1..=7).rev().step_by(3) {
        note(&mut record, comptime!(i * i));
    }
    record
}

#[cube]
fn ranges_at_the_ends_of_types(a: u32, b: u32) -> u32 {
    let mut record = 0;
    for i in 250 + a as u8 / 2..=255 {
        note(&mut record, i as u32);
    }
    for i in u32::MAX - b..=u32::MAX {
        note(&mut record, i);
    }
    for i in (-128..120 + a as i8).step_by(100) {
        note(&mut record, i as u32);
    }
    for i in -(a as i32)..b as i32 - 3 {
        note(&mut record, i as u32);
    }
    record
}

#[cube]
fn weighted(x: &[u32], y: &mut [u32]) -> u32 {
    let mut record = 0;
    for (to, from) in y.iter_mut().zip(x.iter().rev()) {
        *to += *from * 2;
    }
    for (at, &item) in y.iter().enumerate() {
        note(&mut record, item * at as u32);
    }
    for item in x {
        note(&mut record, item + 1);
    }
    for item in x[1..].iter().copied().step_by(2) {
        note(&mut record, item);
    }
    record
}

#[cube]
fn slices_and_arrays(a: u32, b: u32) -> u32 {
    let (x, mut y) = ([a, b, a + b, 3], [b, 1, a]);
    let mut record = weighted(&x, &mut y);
    for item in &mut y {
        *item ^= b;
    }
    for item in y {
        y[2] = 0;
        note(&mut record, item);
    }
    record + y[2]
}

#[cube]
fn shrinking_slice(a: u32, b: u32) -> u32 {
    let (items, mut record) = ([a, b, 2, 3, 4, 5, 6, 7], 0);
    let mut rest = &items[a as usize..];
    for item in rest.iter().rev() {
        rest = &rest[1..];
        note(&mut record, *item + rest.len() as u32);
    }
    record + rest.is_empty() as u32
}

agree!(iterators: range_adapters, ranges_at_the_ends_of_types, slices_and_arrays, shrinking_slice);

#[test]
fn a_unit_keeps_what_it_read_as_it_left_a_loop() -> crate::support::Outcome {
    #[cube(launch_unchecked)]
    #[allow(unused_assignments)]
    fn kernel(data: &[u32], tickets: &[Atomic<u32>], found: &mut [u32]) {
        let (mut at, mut read, mut ticket) = (UNIT_POS as usize, 0, 0);
        while {
            read = data[at];
            ticket = tickets[UNIT_POS as usize].fetch_add(10);
            read == 0
        } {
            at += 1;
        }
        found[UNIT_POS as usize] = read + ticket;
    }
    let client = crate::client();
    let (data, tickets, mut found) =
        (client.upload(&[0, 0, 0, 7])?, client.zeros(4)?, client.zeros(4)?);
    // SAFETY: each unit stops at the last element. Checks would give the loop a second way out.
    unsafe {
        kernel::launch_unchecked(
            client,
            crate::support::ONE_CUBE,
            CubeDim::new_1d(4),
            &data,
            &tickets,
            &mut found,
        )
    }?;
    assert_eq!(client.read(&found)?, [37, 27, 17, 7]);
    Ok(())
}

#[test]
fn a_loop_with_many_branches_compiles() -> crate::support::Outcome {
    #[cube(launch)]
    fn kernel(turns: u32, counts: &mut [u32]) {
        for turn in 0..turns {
            #[unroll]
            for at in 0..40 {
                if turn < at as u32 {
                    counts[at] += 1;
                } else {
                    counts[40] += 1;
                }
            }
        }
    }
    let (client, cube, unit) =
        (crate::client(), crate::support::ONE_CUBE, crate::support::ONE_UNIT);
    let mut counts = client.zeros(41)?;
    kernel::launch(client, cube, unit, 3, &mut counts)?;
    let counts = client.read(&counts)?;
    assert_eq!((&counts[..5], counts[40]), (&[0, 1, 2, 3, 3][..], 6));
    Ok(())
}
