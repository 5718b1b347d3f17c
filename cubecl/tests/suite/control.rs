//! Branches, `match`, short circuits and early exits.

use crate::client;
use crate::support::*;
use cubecl::prelude::*;

#[cube]
fn literal_arms(a: u32, b: u32) -> u32 {
    let first = if a > b { 5 } else { 8 };
    first
        + if a == 1 {
            b
        } else if b == 2 {
            0
        } else {
            a * 9
        }
}

#[cube]
fn tuple_and_array_arms(a: u32, b: u32) -> u32 {
    let (low, high) = if a < b { (a, b) } else { (b, a) };
    let items = if a == 3 { [low, 1] } else { [2, high] };
    items[0] * 100 + items[1] * 10 + low
}

#[cube]
fn bump(record: &mut u32, digit: u32, result: bool) -> bool {
    note(record, digit);
    result
}

#[cube]
fn short_circuits(a: u32, b: u32) -> u32 {
    let mut record = 0;
    let either = bump(&mut record, 1, a > 3) || bump(&mut record, 2, b > 3);
    let both = either && bump(&mut record, 3, a == b) || !bump(&mut record, 4, b == 0);
    let eager = bump(&mut record, 5, both) & bump(&mut record, 6, a == 0);
    record * 4 + both as u32 * 2 + eager as u32
}

#[cube]
fn guarded_faults(a: u32, b: u32) -> u32 {
    let (x, i) = ([1, 1, b, 3, 3, b, 6, 6], a as usize);
    let starts_run = i == 0 || x[i - 1] != x[i];
    starts_run as u32 + 2 * (b != 0 && a / b > 1) as u32
}

#[cube]
fn clipped(x: u32) -> u32 {
    if x > 5 {
        return 5;
    }
    for i in 0..x {
        if i * i > x {
            return i * 100;
        }
    }
    x
}

#[cube]
fn caller_goes_on_after_return(a: u32, b: u32) -> u32 {
    let mut record = clipped(a);
    note(&mut record, clipped(b));
    record
}

#[cube]
fn labelled_blocks(a: u32, b: u32) -> u32 {
    let mut record = 0;
    let value = 'outer: {
        'inner: {
            if a == 1 {
                break 'inner;
            }
            if b == 2 {
                break 'outer 20;
            }
            note(&mut record, 1);
        }
        if a == b {
            break 'outer a;
        }
        note(&mut record, 2);
        30
    };
    record * 100 + value
}

#[cube]
fn exits_inside_expressions(a: u32, b: u32) -> u32 {
    let x = 1 + if a > 4 { return 77 } else { a };
    clipped(if b == 3 { return x } else { b }) + x
}

#[cube]
fn arm_that_never_panics(a: u32, b: u32) -> u32 {
    assert!(a < 8);
    assert_ne!(b, 8, "an operand is too large");
    if a + b < 20 { a * b } else { unreachable!() }
}

agree!(branches: literal_arms, tuple_and_array_arms, short_circuits, guarded_faults,
    caller_goes_on_after_return, labelled_blocks, exits_inside_expressions, arm_that_never_panics);

const FIVE: u32 = 5;

#[cube]
#[allow(clippy::match_overlapping_arm, clippy::needless_return)]
fn match_numbers(a: u32, b: u32) -> u32 {
    match a {
        0 => 10,
        1 | 7 if b > 2 => 20,
        n @ (2..=3 | 6) => n * b,
        FIVE => return 1000,
        ..5 => 40,
        other => other + 50,
    }
}

#[cube]
fn match_tuples(a: u32, b: u32) -> u32 {
    let signed = match a as i32 - 4 {
        -4..=-2 => 1,
        -1 => 2,
        _ => 3,
    };
    signed * (1 + matches!(b, 1 | 4..=6 if a != b) as u32)
        + match (a, b > 3) {
            (0, true) => 100,
            (FIVE, flag) => 200 + flag as u32 * 10,
            (n, false) if n > b => n * 1000,
            (_, _) => 300,
        }
}

#[cube]
fn match_places(a: u32, b: u32) -> u32 {
    let (mut items, mut pair) = ([a, b], (a, b));
    let old = match items[b as usize % 2] {
        0 => 9,
        n => {
            items[0] = 100;
            items[1] = 200;
            n
        }
    };
    match &mut pair {
        (0, second) => *second += 10,
        (first, _) => *first *= 3,
    }
    match pair {
        (3, mut copy) => {
            copy += 1;
            items[0] += copy;
        }
        (_, 10..) => pair.0 = 50,
        _ => {}
    }
    old + items[0] * 7 + pair.0 * 1000 + pair.1 * 100_000
}

#[cube]
fn match_evaluates_in_order(a: u32, b: u32) -> u32 {
    let mut record = 0;
    let arm = match bump(&mut record, 1, a > 3) {
        true if bump(&mut record, 2, b > 3) => 1,
        _ if bump(&mut record, 3, b == 0) => 2,
        true => 3,
        false => 4,
    };
    if let (1..=2, n) = (a, b) { record + n } else { record * 10 + arm }
}

#[cube]
fn configured_out(a: u32, b: u32) -> u32 {
    let mut record = a;
    #[cfg(false)]
    {
        record = 0;
    }
    #[cfg(true)]
    note(&mut record, b);
    if cfg!(false) { 0 } else { record }
}

agree!(matching: match_numbers, match_tuples, match_places, match_evaluates_in_order,
    configured_out);

#[cube]
fn stop_if_odd(x: u32) {
    for turn in 0..x {
        if turn * 2 + 1 == x {
            terminate!();
        }
    }
}

#[test]
fn terminate_leaves_from_any_depth() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &mut [u32]) {
        x[ABSOLUTE_POS] += 10;
        stop_if_odd(x[ABSOLUTE_POS]);
        x[ABSOLUTE_POS] += 100;
    }
    let mut x = counting(4)?;
    kernel::launch(client(), ONE_CUBE, CubeDim::new_1d(4), &mut x)?;
    assert_eq!(client().read(&x)?, [110, 11, 112, 13]);
    Ok(())
}
