//! The kernel language, against the same functions on the host.

use crate::{ONE_CUBE, ONE_UNIT, same, says};
use anyhow::{Result, ensure};
use cubecl::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, CubeType)]
#[repr(C)]
struct Numbers {
    byte: i8,
    short: u16,
    long: u64,
    size: usize,
    is_greatest: bool,
    half: f16,
    brain: bf16,
    single: f32,
}

#[cube]
fn mix(x: u32) -> Numbers {
    let size = (x as usize).wrapping_sub(1);
    Numbers {
        byte: (x as i8).wrapping_mul(-77) / 3,
        short: (x as u16).wrapping_mul(40_001).rotate_left(3),
        long: (x as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) / (x as u64 + 7),
        size: size.wrapping_mul(0x9e37_79b1) >> 3 | size.leading_zeros() as usize,
        is_greatest: size == usize::MAX,
        half: f16::cast_from(x) * f16::new(0.3),
        brain: bf16::cast_from(x) * bf16::new(0.3),
        single: (x as f32 * 0.37).floor() - 2.5,
    }
}

#[cube(launch)]
fn mix_all(out: &mut [Numbers], sizes: &[usize], first: usize) {
    if let Some(numbers) = out[first..].get_mut(ABSOLUTE_POS) {
        *numbers = mix(sizes[ABSOLUTE_POS] as u32);
    }
}

pub async fn numbers_of_every_width_are_the_hosts(client: &Client) -> Result<()> {
    let (sizes, mut out) = (client.upload(&Vec::from_iter(0..200))?, client.zeros(203)?);
    mix_all::launch(client, CubeCount::new_1d(4), CubeDim::new_1d(64), &mut out, &sizes, 3)?;
    same(client.read_async(out.slice(3..)?).await?, Vec::from_iter((0..200).map(mix)))
}

#[cube(launch)]
fn total(x: &[u32], sum: &[Atomic<u32>]) {
    let mut sums = Shared::<[u32]>::new_slice(64);
    let own = plane_sum(x[ABSOLUTE_POS]);
    if UNIT_POS_PLANE == 0 {
        sums[PLANE_POS as usize] = own;
    }
    sync_cube();
    if UNIT_POS < CUBE_DIM / PLANE_DIM {
        sum[0].fetch_add(sums[UNIT_POS as usize]);
    }
}

pub async fn planes_shared_memory_and_atomics_work(client: &Client) -> Result<()> {
    ensure!(client.capabilities().planes.is_some(), "the adapter's subgroups are not used");
    let (x, sum) = (client.upload(&Vec::from_iter(0..640))?, client.zeros(1)?);
    total::launch(client, CubeCount::new_1d(5), CubeDim::new_1d(128), &x, &sum)?;
    same(client.read_async(&sum).await?, [(0..640).sum::<u32>()])
}

/// Nests a loop and a branch for each of `calls`, around what takes two more levels of WGSL.
#[cube(launch)]
fn nest(x: &u32, count: &Atomic<u32>, #[comptime] calls: u32) {
    if calls == 0 {
        if *x > 0 {
            let _ = count.compare_exchange(0, 1);
        }
    } else {
        for _ in 0..*x / 99 {
            if *x > calls {
                nest(x, count, calls - 1);
            }
            count.fetch_add(1);
        }
    }
}

/// Needs more stack than there is.
#[cube(launch)]
fn descend(x: &mut [u32], #[comptime] calls: u32) {
    let ballast = comptime!(std::hint::black_box([0u8; 64 << 10]));
    if calls > 0 {
        descend(x, calls - 1);
    }
    x[0] += comptime!(u32::from(ballast[0]));
}

pub async fn deep_kernels_fit_the_stack(client: &Client) -> Result<()> {
    let (mut x, count) = (client.upload(&[99])?, client.zeros(1)?);
    // The last branch takes a level, and so does the test of the atomic's bounds.
    let deepest = client.capabilities().max_nesting as u32 / 2 - 1;
    nest::launch(client, ONE_CUBE, ONE_UNIT, &x, &count, deepest)?;
    says(nest::launch(client, ONE_CUBE, ONE_UNIT, &x, &count, deepest + 1), &["nest", file!()])?;
    says(descend::launch(client, ONE_CUBE, ONE_UNIT, &mut x, 60), &["of stack"])?;
    same(client.read_async(&count).await?, [deepest + 1])
}

#[cube(launch)]
fn refused(x: &mut [u32], #[comptime] why: u32) {
    if why == 0 {
        while x[UNIT_POS as usize] < 4 {
            sync_cube(); // barrier
            x[UNIT_POS as usize] += 1;
        }
    } else if why == 1 {
        x[0] = (x[0] as f64).sqrt() as u32; // double
    } else if why == 2 {
        let mut tile = Shared::<[u32]>::new_slice(1 << 20);
        tile[UNIT_POS as usize] = 1; // shared
        sync_cube();
        x[0] = tile[0];
    } else if why == 3 {
        x[0] = if UNIT_POS < 4 { cubecl::std::cube_sum(x[0]) } else { 0 }; // branch
    } else {
        let 0..4 = UNIT_POS else { return }; // return
        sync_cube();
    }
}

pub async fn what_a_browser_would_refuse_is_refused_first(client: &Client) -> Result<()> {
    let (mut x, dim) = (client.zeros(8)?, CubeDim::new_1d(8));
    let at = |comment| crate::marked(file!(), include_str!("kernels.rs"), comment);
    let causes = [("whole cube", "barrier"), ("`f64`", "double"), ("shared memory", "shared")];
    for (why, (words, comment)) in (0..).zip(causes) {
        says(refused::launch(client, ONE_CUBE, dim, &mut x, why), &[words, &at(comment)])?;
    }
    for (why, comment) in [(3, "branch"), (4, "return")] {
        let words = format!("part at {}", at(comment));
        says(refused::launch(client, ONE_CUBE, dim, &mut x, why), &[&words])?;
    }
    let too_many = refused::launch(client, ONE_CUBE, CubeDim::new_2d(64, 64), &mut x, 0);
    says(too_many, &["4096 units", file!()])?;
    says(client.zeros::<u32>(usize::MAX), &["in one buffer"])?;
    same(client.read_async(&x).await?, [0; 8])
}
