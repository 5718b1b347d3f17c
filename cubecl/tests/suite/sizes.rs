//! `usize` and `isize` are the host's, whatever the device and the arguments.

use crate::support::*;
use crate::{client, own_client};
use cubecl::prelude::*;
use cubecl::{Error, Export};

#[cube]
fn square_mod(a: u32, b: u32) -> u32 {
    let i = (a * 8 + b) as usize * 100_003;
    (i * i % 1_000_003) as u32
}

#[cube]
fn bucket(a: u32, b: u32) -> u32 {
    let hash = (a as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (hash as usize % (1000 + b as usize)) as u32
}

#[cube]
fn below_zero(a: u32, b: u32) -> u32 {
    let (distance, signed) = ((a as usize).wrapping_sub(b as usize), a as isize - b as isize);
    ((distance / 3) >> 40) as u32 + distance.leading_zeros() + (signed << 33 >> 32) as u32
}

#[cube]
fn limits(a: u32, b: u32) -> u32 {
    let sum = (usize::MAX - 7 + a as usize).checked_add(b as usize);
    sum.map_or(1, |sum| sum.to_le_bytes()[7] as u32)
        + (((1usize << 40) * a as usize) as f32).log2().max(0.0).round() as u32
}

agree!(arithmetic_has_64_bits: square_mod, bucket, below_zero, limits);

#[cube]
fn mix(i: usize, rows: usize, shift: isize) -> u32 {
    let mut total = 0usize;
    for row in (0..rows).rev().take(3) {
        total += (row * i) / 5 + (i as isize + shift).max(0) as usize;
    }
    (total % 1_000_003) as u32 + (i * rows < 1000) as u32
}

#[cube(launch)]
fn mix_each(out: &mut [u32], start: usize, rows: usize, shift: isize, _unused: usize) {
    out[ABSOLUTE_POS] = mix(start + ABSOLUTE_POS, rows, shift);
}

/// Each of these breaks what was assumed of one before it.
const ARGUMENTS: [(usize, usize, isize); 8] = [
    (1, 2, 0),
    (9, 7, -20),
    (100_000, 100_000, 1),
    (u32::MAX as usize - 1, 1, 0),
    (5, 1, i32::MIN as isize),
    (3 << 30, 3 << 30, -1),
    (1 << 40, 9, -(1 << 41)),
    (1, 2, 0),
];

#[test]
fn no_argument_and_no_earlier_launch_changes_a_result() -> Outcome {
    let (client, dim) = (own_client(), CubeDim::new_1d(4));
    for ((start, rows, shift), unused) in ARGUMENTS.into_iter().zip([0, 0, 0, 0, 0, 0, 0, 1 << 32])
    {
        let mut out = client.zeros(4)?;
        mix_each::launch(&client, ONE_CUBE, dim, &mut out, start, rows, shift, unused)?;
        let expected = [0, 1, 2, 3].map(|unit| mix(start + unit, rows, shift));
        assert_eq!(client.read(&out)?, expected, "from {start}, {rows} and {shift}");
    }
    Ok(())
}

#[test]
fn a_launch_that_changes_only_its_grid_is_checked_again() -> Outcome {
    #[cube(launch)]
    fn kernel(out: &mut [u32], stride: usize) {
        out[ABSOLUTE_POS] = (ABSOLUTE_POS * stride / 1000) as u32;
    }
    let (client, stride) = (own_client(), 1 << 29);
    for cubes in [1, 1, 16, 16, 1] {
        let mut out = client.zeros(16)?;
        kernel::launch(&client, CubeCount::new_1d(cubes), ONE_UNIT, &mut out, stride)?;
        let expected = Vec::from_iter((0..cubes as usize).map(|i| (i * stride / 1000) as u32));
        assert_eq!(client.read(&out)?[..cubes as usize], expected);
    }
    Ok(())
}

#[test]
fn an_index_is_not_cut_to_its_low_word() -> Outcome {
    #[cube(launch)]
    fn gather(ids: &[i64], x: &[u32], out: &mut [u32], stride: usize) {
        out[0] = x[ids[0] as usize] + x[ids[1] as usize..][0] + x[(ABSOLUTE_POS + 2) * stride];
    }
    let client = own_client();
    let run = |ids: [i64; 2], stride| {
        let (x, mut out) = (client.upload(&[10, 20, 30])?, client.zeros(1)?);
        gather::launch(&client, ONE_CUBE, ONE_UNIT, &client.upload(&ids)?, &x, &mut out, stride)?;
        client.read(&out)
    };
    assert_eq!(run([1, 0], 1)?, [60]);
    for (ids, stride) in [([(1 << 32) + 1, 0], 1), ([0, -(1 << 32)], 1), ([0, 0], 1 << 31)] {
        assert!(matches!(run(ids, stride), Err(Error::Fault { .. })), "{ids:?} and {stride}");
    }
    Ok(())
}

#[test]
fn memory_holds_all_of_one() -> Outcome {
    #[cube(launch)]
    fn kernel(x: &Tensor<u32>, out: &mut [u32], start: usize) {
        let (mut shared, own) = (Shared::<[usize]>::new_slice(2), ABSOLUTE_POS);
        shared[own] = (start + own) * 2;
        sync_cube();
        out[own] = (shared[1 - own] >> 32) as u32 + x[x.shape(0) % 3 + own];
    }
    let cases = [(3, 1 << 31, [1, 2]), (3, 5 << 32, [10, 11]), (1 << 33, 1 << 31, [3, 4])];
    for (rows, start, expected) in cases {
        let x = TensorHandle::from_buffer(counting(4)?, &[rows, 4], &[0, 1])?;
        let mut out = client().zeros(2)?;
        kernel::launch(client(), ONE_CUBE, CubeDim::new_1d(2), &x, &mut out, start)?;
        assert_eq!(client().read(&out)?, expected);
    }
    Ok(())
}

#[cube(launch)]
fn blur(x: &[f32], y: &mut [f32], width: usize) {
    let mut at = ABSOLUTE_POS;
    while at < y.len() {
        let (row, column) = (at / width, at % width);
        for near in row.max(1) - 1..row + 2 {
            y[at] += x.get(near * width + column - 1).copied().unwrap_or(0.0);
        }
        for back in (column..row).rev() {
            y[at] += (back % width) as f32;
        }
        at += CUBE_COUNT * CUBE_DIM as usize;
    }
}

/// For each width in turn, whether `blur`'s code has a 64-bit integer.
fn is_long(widths: &[usize], prepare: fn(&Client)) -> Result<Vec<bool>, cubecl::Error> {
    let mut device = cubecl::Capabilities::default();
    device.types = device.types.iter().chain([u64::ELEM, i64::ELEM]).collect();
    let launches = cubecl::wgpu::export(&device, |client| {
        prepare(client);
        let (x, dim) = (client.zeros(4000)?, CubeDim::new_1d(64));
        widths.iter().try_for_each(|&width| {
            blur::launch(client, CubeCount::new_1d(9), dim, &x, &mut client.zeros(4000)?, width)
        })
    })?;
    let is_long = |launch: &Export| String::from_utf8_lossy(&launch.code).contains("u64(");
    Ok(launches.iter().map(is_long).collect())
}

#[test]
fn indices_are_computed_in_32_bits_while_they_fit() -> Outcome {
    assert_eq!(is_long(&[50, 70, 3 << 30], Client::export_as_launched)?, [false, false, true]);
    Ok(())
}

#[test]
fn exported_code_is_for_any_words() -> Outcome {
    assert_eq!(is_long(&[50], |_| {})?, [true]);
    Ok(())
}
