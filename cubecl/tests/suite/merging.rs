//! `#[inline(never)]` calls and long unrolled loops, whose copies are merged.

use crate::client;
use crate::support::*;
use cubecl::Error;
use cubecl::prelude::*;

#[cube]
#[inline(never)]
fn mix(a: u32, b: u32) -> u32 {
    if a == 3 {
        return b;
    }
    let x = (a ^ b).wrapping_mul(0x0123_4567).rotate_left(5);
    x ^ (x >> 7).wrapping_add(b)
}

#[cube]
#[inline(never)]
fn product(a: [u32; 3], b: &[u32; 3]) -> [u32; 3] {
    let mut out = [0u32; 3];
    for i in 0..3 {
        for j in 0..3 {
            out[(i + j) % 3] = mix(out[(i + j) % 3], a[i]).wrapping_add(mix(a[i], b[j]));
        }
    }
    out
}

#[cube]
#[inline(never)]
fn absorb(state: &mut u32, lanes: &mut [u32; 3], x: u32) {
    if x & 1 == 0 {
        *state = state.wrapping_mul(31).wrapping_add(x);
    }
    lanes[x as usize % 3] ^= *state;
}

#[cube]
fn values_outlive_calls(a: u32, b: u32) -> u32 {
    let (early, first) = (a * 9, mix(a, b));
    let between = first / 3;
    let second = mix(b, first);
    let third = mix(mix(second, early), between);
    let chosen = if third & 1 == 0 { second } else { between };
    mix(mix(third, a), mix(chosen, first)) ^ between ^ second
}

#[cube]
fn functions_alternate_and_nest(a: u32, b: u32) -> u32 {
    let (mut x, mut y, mut sum) = ([a, b, 1], [b, 2, a], 0u32);
    #[unroll]
    for _ in 0..3 {
        (x, y) = (product(x, &y), x);
        sum = mix(sum, x[1]);
    }
    sum ^ x[0] ^ y[b as usize % 3]
}

#[cube]
fn references_change_what_they_refer_to(a: u32, b: u32) -> u32 {
    let (mut first, mut second, mut left, mut right) = (a, b, [1, 2, 3], [a, 5, 6]);
    for round in 0..b {
        absorb(&mut first, &mut left, round + a);
        absorb(&mut second, &mut right, first);
        if second % 5 == 1 {
            continue;
        }
        absorb(&mut first, &mut right, left[1]);
        if first % 7 == 1 {
            return right[0];
        }
        absorb(&mut second, &mut left, round);
    }
    first ^ second.rotate_left(3) ^ left[a as usize % 3] ^ right[2].rotate_left(9)
}

agree!(merged_calls_give_what_the_host_gives:
    values_outlive_calls, functions_alternate_and_nest, references_change_what_they_refer_to);

#[cube]
#[inline(never)]
fn fetch(x: &[u32], at: usize) -> u32 {
    x[at] * 3 + x[at + 1] // index out of range
}

#[cube(launch)]
fn fetch_around_a_barrier(x: &[u32], out: &mut [u32]) {
    let (mut tile, own) = (Shared::<[u32]>::new_slice(2), UNIT_POS as usize);
    tile[own] = fetch(x, own) + fetch(x, own + 1);
    sync_cube();
    out[own] = fetch(x, tile[1 - own] as usize) + fetch(x, own + 2);
}

#[test]
fn merged_calls_keep_barriers_and_faults() -> Outcome {
    let (mut out, dim) = (client().zeros(2)?, CubeDim::new_1d(2));
    fetch_around_a_barrier::launch(client(), ONE_CUBE, dim, &counting(16)?, &mut out)?;
    assert_eq!(client().read(&out)?, [57 + 9, 25 + 13]);
    fetch_around_a_barrier::launch(client(), ONE_CUBE, dim, &counting(15)?, &mut out)?;
    let Err(Error::Fault { line, .. }) = client().sync() else { panic!("x[15] does not fault") };
    let marked = marked_in(file!(), include_str!("merging.rs"), "fetch");
    assert!(matches!(marked[0], Error::Fault { line: expected, .. } if line == expected));
    Ok(())
}

#[cube]
fn filter(x: &[u32], start: usize, #[comptime] taps: usize) -> u32 {
    let mut sum = 0u32;
    #[unroll]
    for tap in 0..taps {
        sum = sum.rotate_left(1) ^ (x[start + 2 * tap] * comptime!((tap * tap % 13) as u32));
    }
    sum
}

#[cube(launch)]
fn filters(x: &[u32], out: &mut [u32], #[comptime] taps: usize) {
    out[ABSOLUTE_POS] = filter(x, ABSOLUTE_POS, taps);
}

#[test]
fn a_long_unrolled_loop_takes_every_turn() -> Outcome {
    let (x, mut out) = (Vec::from_iter(0..600), client().zeros(2)?);
    filters::launch(client(), ONE_CUBE, CubeDim::new_1d(2), &client().upload(&x)?, &mut out, 300)?;
    assert_eq!(client().read(&out)?, [0, 1].map(|start| filter(&x, start, 300)));
    Ok(())
}

#[cube(launch)]
fn chain(x: &mut [u32], #[comptime] calls: u32) {
    let (mut a, mut b) = (x[0], x[1]);
    #[unroll]
    for _ in 0..calls {
        (a, b) = (mix(a, b), a);
    }
    x[0] = a;
}

#[test]
fn the_code_carries_no_option_from_one_iteration_to_the_next() -> Outcome {
    #[cube]
    fn item(x: &[u32], at: usize) -> Option<&u32> {
        x.get(at.checked_sub(1)?)
    }

    #[cube(launch)]
    fn look_up(x: &[u32], places: &mut [u32]) {
        for place in places {
            if let Some(found) = item(x, *place as usize) {
                *place = *found;
            }
        }
    }
    let exports = cubecl::cuda::export(90, |client| {
        look_up::launch(client, ONE_CUBE, ONE_UNIT, &client.zeros(1)?, &mut client.zeros(1)?)
    })?;
    let code = String::from_utf8_lossy(&exports[0].code);
    assert!(
        code.contains(" s0;") && !code.contains(" s1;"),
        "only the counter is a variable: {code}"
    );
    Ok(())
}

#[test]
fn the_code_has_one_copy() -> Outcome {
    let exports = cubecl::cuda::export(90, |client| {
        chain::launch(client, ONE_CUBE, ONE_UNIT, &mut client.zeros(2)?, 54)?;
        filters::launch(client, ONE_CUBE, ONE_UNIT, &client.zeros(2)?, &mut client.zeros(1)?, 1024)
    })?;
    let count = |at: usize, text| String::from_utf8_lossy(&exports[at].code).matches(text).count();
    assert_eq!([count(0, "19088743"), count(1, "x_m0[")], [1, 16]);
    Ok(())
}
