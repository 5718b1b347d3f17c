//! Values that are known while a kernel is compiled.

use crate::client;
use crate::support::*;
use cubecl::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Mode {
    Add,
    Scale(u32),
    Clamp { most: u32 },
}

#[cube]
fn apply(x: u32, y: u32, #[comptime] mode: Mode, #[comptime] bias: Option<u32>) -> u32 {
    let result = match mode {
        Mode::Add => x + y,
        Mode::Scale(0) => return 7,
        Mode::Scale(factor) => x * factor,
        Mode::Clamp { most } => x.min(most),
    };
    if let Some(bias) = bias { result + bias } else { result }
}

#[cube]
fn enums(a: u32, b: u32) -> u32 {
    let mut record = apply(a, b, Mode::Add, None);
    note(&mut record, apply(a, b, Mode::Scale(3), Some(1)));
    note(&mut record, apply(a, b, Mode::Scale(0), Some(1)));
    note(&mut record, apply(a, b, comptime!(Mode::Clamp { most: 4 }), None));
    record
}

#[cube]
fn power(x: u32, #[comptime] exponent: u32) -> u32 {
    if exponent == 0 { 1 } else { x * power(x, exponent - 1) }
}

/// Ends only if `&&` and `||` with a comptime left side are decided while compiling.
#[cube]
fn halvings(x: u32, #[comptime] most: u32) -> u32 {
    let by_and = if most > 0 && x > 1 { 1 + halvings(x / 2, most - 1) } else { 0 };
    if most == 0 || x < 6 { by_and } else { by_and + halvings(x - 6, most - 1) }
}

#[cube]
fn recursion(a: u32, b: u32) -> u32 {
    power(a, 5) * 10 + halvings(b, 2)
}

#[cube]
fn unwrapped(x: u32, #[comptime] limit: Option<u32>) -> bool {
    limit.is_none() || x < comptime!(limit.unwrap())
}

#[cube]
fn comptime_left_sides(a: u32, b: u32) -> u32 {
    unwrapped(a, None) as u32 + unwrapped(b, Some(3)) as u32 * 2
}

#[cube]
fn classify(x: u32, #[comptime] n: u32) -> u32 {
    match (n, n % 2) {
        (0, _) => x,
        (small @ 1..=3, 1) => x * comptime!(small.pow(2)),
        (large, _) if x > large => 1,
        _ => 2,
    }
}

#[cube]
fn matched_numbers(a: u32, b: u32) -> u32 {
    let direct = match PRIMES[1] {
        0 => a,
        n @ 1..=3 => b * n,
        _ => 0,
    };
    classify(a, 0) + classify(b, 3) * 10 + classify(a, 4) * 1000 + direct
}

const PRIMES: [u32; 8] = [2, 3, 5, 7, 11, 13, 17, 19];

#[derive(CubeType)]
struct Filter {
    #[cube(comptime)]
    taps: Vec<u32>,
}

#[cube]
fn tables(a: u32, b: u32) -> u32 {
    let mut record = PRIMES[a as usize] + PRIMES[2];
    for (at, &prime) in PRIMES.iter().enumerate().skip(6) {
        note(&mut record, prime * b + comptime!(at as u32));
    }
    let filter = Filter { taps: comptime!(vec![4, 9]) };
    for &tap in filter.taps.iter() {
        note(&mut record, tap * a);
    }
    record + filter.taps[b as usize % 2]
}

#[cube]
fn padded(#[comptime] len: usize) -> comptime_type!(usize) {
    len.next_power_of_two()
}

#[cube]
fn widths<A: Size, B: Size>() -> u32 {
    Array::<u32>::new(padded(A::value() + B::value())).len() as u32
}

#[cube]
fn counted(x: u32, #[comptime] unroll: bool) -> u32 {
    let mut record = 0;
    #[unroll(unroll)]
    for i in 0..3 {
        note(&mut record, x + i);
    }
    record
}

#[cube]
fn variables(a: u32, b: u32) -> u32 {
    let mut stride = comptime!(1u32);
    let mut record = widths::<Const<2>, Const<3>>() + counted(a, true) + counted(b, false);
    #[unroll]
    for i in 0..4 {
        if a > stride {
            note(&mut record, b * stride);
        }
        stride *= 2;
        if i == 1 {
            comptime!(stride += 1);
        }
    }
    record + stride
}

agree!(comptime_values: enums, recursion, comptime_left_sides, matched_numbers, tables, variables);

#[test]
fn each_value_is_its_own_kernel() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &mut [u32], #[comptime] mode: Mode) {
        x[0] = apply(x[0], 1, mode, None);
    }
    let mut x = client().upload(&[1])?;
    for mode in [Mode::Scale(2), Mode::Add, Mode::Scale(5), Mode::Scale(2)] {
        kernel::launch(client(), ONE_CUBE, ONE_UNIT, &mut x, mode)?;
    }
    assert_eq!(client().read(&x)?, [30]);
    Ok(())
}

#[cube]
fn factorial(n: u32) -> u32 {
    if n == 0 { 1 } else { n * factorial_below(n) }
}

#[cube]
fn factorial_below(n: u32) -> u32 {
    factorial(n - 1)
}

#[cube(launch)]
fn mistake(x: &mut [u32], y: &[u32], #[comptime] which: usize) {
    let mut count = comptime!(0u32);
    let mut list = Sequence::<u32>::new();
    list.push(1);
    match which {
        0 if x[0] > 0 => count += 1,
        1 => {
            for _ in 0..x[0] {
                comptime!(count += 1);
            }
        }
        2 =>
        {
            #[unroll]
            for i in 0..4 {
                if x[i] > 0 {
                    break;
                }
                count += 1;
            }
        }
        3 if x[0] > 0 => list.push(2),
        4 => x[0] = list[x[1] as usize],
        5 => x[0] = factorial(x[0]),
        6 =>
        {
            #[unroll]
            for i in 0..x.len() {
                x[i] = 0;
            }
        }
        7 =>
        {
            #[unroll]
            for i in 0..2_000_000 {
                x[i] = 0;
            }
        }
        8 => {
            x[0] = (if y[1] > 0 { Shared::<[u32]>::new_slice(1) } else { Shared::new_slice(1) })[0]
        }
        9 => x[0] = u32::reinterpret(x[0] as u16),
        10 => x[0] = Array::<u32>::new(1 << 30)[0],
        _ => {}
    }
    x[1] = count;
}

#[test]
fn what_cannot_be_traced_is_an_error_with_its_line() -> Outcome {
    let changes = "a comptime value changes under a runtime condition";
    let reasons = [
        changes,
        changes,
        changes,
        changes,
        "an index into a `Sequence` must be known while compiling",
        "a recursion must end while compiling",
        "an unrolled loop's length must be known while compiling",
        "iterations",
        "cannot hold different buffers",
        "cannot reinterpret 16 bits of u16 as 32 bits of u32",
        "an array of 1073741824 items",
    ];
    let (mut x, y) = (counting(4)?, counting(4)?);
    for (which, reason) in reasons.into_iter().enumerate() {
        let result = mistake::launch(client(), ONE_CUBE, ONE_UNIT, &mut x, &y, which);
        assert_miswritten(result.clone(), reason);
        assert_miswritten(result, concat!("kernel `mistake` did not compile: ", file!(), ":"));
    }
    Ok(())
}
