//! Constant tables that runtime values index.

use crate::own_client;
use crate::support::*;
use cubecl::prelude::*;

const fn scrambled<const N: usize>(factor: u32) -> [u32; N] {
    let (mut table, mut at) = ([0; N], 0);
    while at < N {
        table[at] = (at as u32 + 1).wrapping_mul(factor);
        at += 1;
    }
    table
}

#[derive(Clone, Copy, CubeType)]
struct Entry {
    weight: f32,
    shift: u8,
}

const WORDS: [u32; 256] = scrambled(2_654_435_761);
const ROWS: [[u32; 16]; 2] = [scrambled(7), scrambled(11)];
static LONG: [u32; 16_384] = scrambled(40_503);
const DIGITS: [u8; 11] = *b"31415926535";
const IS_PRIME: [bool; 10] = [false, false, true, true, false, true, false, true, false, false];
const POWERS: [u64; 9] = [1, 1 << 8, 1 << 16, 1 << 24, 1 << 32, 1 << 40, 1 << 48, 1 << 56, 3];
const ENTRIES: [Entry; 3] = [
    Entry { weight: 1.5, shift: 1 },
    Entry { weight: f32::INFINITY, shift: 9 },
    Entry { weight: -0.0, shift: 4 },
];

#[cube]
fn used_twice(a: u32, b: u32) -> u32 {
    WORDS[(WORDS[(a * 8 + b) as usize] >> 24) as usize] + ROWS[a as usize % 2][b as usize]
}

#[cube]
fn of_every_size(a: u32, b: u32) -> u32 {
    let (a, b) = (a as usize, b as usize);
    let entry = ENTRIES[a % 3];
    let number =
        ((POWERS[a + 1] * 5) >> (b * 8)) as u32 + DIGITS[b + 3] as u32 + IS_PRIME[a + 2] as u32;
    number ^ (entry.weight.to_bits() >> entry.shift)
}

#[cube]
fn changed(a: u32, b: u32) -> u32 {
    let (mut flags, mut counts) = ([0u32; 12], [1u32; 12]);
    if a > 3 {
        flags[5] = 9;
    }
    counts[a as usize] = 2;
    flags[b as usize] * 10 + counts[b as usize]
}

agree!(tables_give_what_the_host_reads: used_twice, of_every_size, changed);

#[cube(launch)]
fn look_up(x: &mut [u32]) {
    x[ABSOLUTE_POS] = LONG[x[ABSOLUTE_POS] as usize]; // index out of range
}

#[test]
fn a_long_table_is_checked_and_serves_recordings_and_other_streams() -> Outcome {
    let (client, dim) = (own_client(), CubeDim::new_1d(2));
    let mut x = client.upload(&[16_383, 5])?;
    let (recording, ()) = client.record(|client| look_up::launch(client, ONE_CUBE, dim, &mut x))?;
    recording.replay()?;
    assert_eq!(client.read(&x)?, [LONG[16_383], LONG[5]]);
    let other = client.new_stream()?;
    other.write(&mut x, &[0, 9000])?;
    look_up::launch(&other, ONE_CUBE, dim, &mut x)?;
    assert_eq!(other.read(&x)?, [LONG[0], LONG[9000]]);
    other.write(&mut x, &[0, 16_384])?;
    look_up::launch(&other, ONE_CUBE, dim, &mut x)?;
    let faults = marked_in(file!(), include_str!("tables.rs"), "look_up");
    assert_eq!(briefly(other.sync()), Err(faults[0].clone()));
    Ok(())
}

#[cube(launch)]
fn substitute(x: &mut [u32]) {
    x[0] = WORDS[(WORDS[x[0] as usize] & 255) as usize];
}

#[test]
fn an_export_binds_no_table() -> Outcome {
    let work =
        |client: &Client| substitute::launch(client, ONE_CUBE, ONE_UNIT, &mut client.zeros(1)?);
    let cuda = cubecl::cuda::export(90, work)?.remove(0);
    assert_eq!(String::from_utf8_lossy(&cuda.code).matches("0x9e3779b1").count(), 1);
    for export in [cuda, cubecl::wgpu::export(&Default::default(), work)?.remove(0)] {
        let names = Vec::from_iter(export.buffers.iter().map(|buffer| buffer.name.as_deref()));
        assert_eq!(names, [Some("x"), Some("faults")]);
    }
    Ok(())
}
