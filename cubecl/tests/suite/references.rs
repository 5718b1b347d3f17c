//! References that choose among buffers, arrays or variables as the kernel runs.

use crate::client;
use crate::support::{ONE_CUBE, Outcome};
use cubecl::prelude::*;

#[cube]
fn arrays(a: u32, b: u32) -> u32 {
    let (mut x, mut y) = ([a, 1, 2], [b, 3, 4]);
    let (mut from, mut to) = (&mut x, &mut y);
    for step in 0..a as usize {
        to[step % 3] += from[0] + from[b as usize % 3];
        std::mem::swap(&mut from, &mut to);
    }
    from[1] *= 2;
    x.iter().chain(&y).fold(0, |record, v| record * 31 + v)
}

#[cube]
fn variables(a: u32, b: u32) -> u32 {
    let (mut low, mut high, mut items) = (1, 2, [3, 4]);
    let chosen = match a {
        0..3 => &mut low,
        3..6 => &mut items[b as usize % 2],
        _ => &mut high,
    };
    *chosen += b * 10;
    low + high * 100 + items[0] * 7 + *items.get(b as usize).unwrap_or(&a)
}

#[cube]
fn constants(a: u32, b: u32) -> u32 {
    let (yes, no, few, many) = (true, false, 3u32, 50u32);
    let flag = if a < b { &yes } else { &no };
    let number = if *flag { &few } else { &many };
    *number + a
}

agree!(references_choose_among_arrays_and_variables: arrays, variables, constants);

#[derive(CubeType, CubeLaunch)]
struct Input<'a> {
    first: &'a [u32],
}

/// Each step adds a unit's left neighbour, and goes from one buffer to the other.
#[cube(launch)]
fn ping_pong(input: &Input, a: &mut [u32], b: &mut [u32], steps: u32) {
    let (own, mut tile) = (UNIT_POS as usize, Shared::<[u32]>::new_slice(4));
    let (mut from, mut to) = (&mut tile[..], &mut a[..]);
    from[own] = input.first[own];
    for _ in 0..steps {
        sync_storage();
        to[own] = from[own] + from[(own + 3) % 4];
        std::mem::swap(&mut from, &mut to);
    }
    b[own] = if own < 2 { from[own] } else { (if steps > 9 { input.first } else { &*from })[own] };
}

#[test]
fn buffers_are_swapped_in_a_loop() -> Outcome {
    let (first, mut expected) = (client().upload(&[1, 10, 100, 1000])?, [1, 10, 100, 1000]);
    for steps in 0..4 {
        let (mut a, mut b, input) =
            (client().zeros(4)?, client().zeros(4)?, InputLaunch::new(&first));
        ping_pong::launch(client(), ONE_CUBE, CubeDim::new_1d(4), input, &mut a, &mut b, steps)?;
        assert_eq!(client().read(&b)?, expected);
        expected = std::array::from_fn(|at| expected[at] + expected[(at + 3) % 4]);
    }
    Ok(())
}
