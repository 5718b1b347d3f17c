//! Shared memory and barriers.

use crate::client;
use crate::support::*;
use cubecl::prelude::*;

#[test]
fn each_cube_has_its_own() -> Outcome {
    #[cube(launch)]
    fn kernel(out: &mut [u32]) {
        let mut numbers = Shared::<[u32]>::new_slice(8);
        let mut bytes = Shared::<[u8]>::new_slice(8);
        let mut flags = Shared::<[bool]>::new_slice(8);
        let (own, next) = (UNIT_POS as usize, (UNIT_POS as usize + 1) % 8);
        (numbers[own], bytes[own], flags[own]) = (CUBE_POS_X, own as u8, own > 5);
        sync_cube();
        out[ABSOLUTE_POS] = numbers[next] * 100 + bytes[next] as u32 * 10 + flags[next] as u32;
    }
    let mut out = client().zeros(512)?;
    kernel::launch(client(), CubeCount::new_1d(64), CubeDim::new_1d(8), &mut out)?;
    let expected = (0..512).map(|i| i / 8 * 100 + (i + 1) % 8 * 10 + u32::from((i + 1) % 8 > 5));
    assert_eq!(client().read(&out)?, Vec::from_iter(expected));
    Ok(())
}

#[cube]
fn tree_sum(sums: &mut [u32]) -> u32 {
    let (own, mut half) = (UNIT_POS as usize, sums.len() / 2);
    while half > 0 {
        sync_cube();
        if own < half {
            sums[own] += sums[own + half];
        }
        half /= 2;
    }
    sync_cube();
    sums[0]
}

#[test]
fn a_sum_after_an_unrolled_loop_and_a_tail() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &[u32], out: &mut [u32]) {
        let (own, mut sum) = (UNIT_POS as usize, 0);
        #[unroll]
        for row in 0..3 {
            sum += x[row * 64 + own];
        }
        if 192 + own < x.len() {
            sum += x[192 + own];
        }
        let mut sums = Shared::<[u32]>::new_slice(64);
        sums[own] = sum;
        out[own] = tree_sum(&mut sums);
    }
    let mut out = client().zeros(64)?;
    kernel::launch(client(), ONE_CUBE, CubeDim::new_2d(16, 4), &counting(205)?, &mut out)?;
    assert_eq!(client().read(&out)?, [205 * 102; 64]);
    Ok(())
}

#[test]
fn a_published_bound_ends_a_loop_with_a_barrier() -> Outcome {
    #[cube(launch)]
    fn kernel(turns: &[u32], out: &mut [u32]) {
        if turns[CUBE_POS] == 0 {
            return;
        }
        let (mut bound, mut token) = (Shared::<u32>::new(), Shared::<u32>::new());
        if UNIT_POS == 0 {
            (*bound, *token) = (turns[CUBE_POS], 0);
        }
        sync_cube();
        for turn in 0..*bound {
            if UNIT_POS == turn * 17 {
                *token += 10;
            }
            sync_cube();
            out[ABSOLUTE_POS] += *token;
            sync_cube();
        }
    }
    let mut out = client().zeros(4 * 40)?;
    kernel::launch(client(), CubeCount::new_1d(4), CubeDim::new_1d(40), &counting(4)?, &mut out)?;
    assert_eq!(client().read(&out)?, [0, 10, 30, 60].map(|sum| [sum; 40]).concat());
    Ok(())
}

#[test]
fn sync_storage_shows_writes_to_buffers() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &mut [u32]) {
        x[ABSOLUTE_POS] *= 2;
        sync_storage();
        x[128 + ABSOLUTE_POS] = x[127 - ABSOLUTE_POS];
    }
    let mut x = counting(256)?;
    kernel::launch(client(), ONE_CUBE, CubeDim::new_1d(128), &mut x)?;
    assert_eq!(client().read(&x)?[128..], Vec::from_iter((0..128).rev().map(|i| i * 2)));
    Ok(())
}

#[test]
fn more_than_the_device_has_is_refused() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &mut [u32], #[comptime] len: usize) {
        let mut memory = Shared::<[u32]>::new_slice(len);
        let at = (len - 1).min(x[1] as usize * len);
        if UNIT_POS == 0 {
            memory[at] = 7;
        }
        sync_cube();
        x[2 + ABSOLUTE_POS] = memory[at];
    }
    let (most, dim) = (client().capabilities().max_shared_bytes as usize / 4, CubeDim::new_1d(2));
    let mut x = counting(4)?;
    kernel::launch(client(), ONE_CUBE, dim, &mut x, most)?;
    assert_eq!(client().read(&x)?, [0, 1, 7, 7]);
    assert_unsupported(kernel::launch(client(), ONE_CUBE, dim, &mut x, most + 1), "shared memory");
    Ok(())
}
