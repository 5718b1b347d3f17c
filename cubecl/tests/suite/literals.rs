//! A literal with no suffix takes the type that Rust gives it, however late that shows.

use cubecl::prelude::*;

#[derive(Clone, Copy, CubeType)]
struct Pair<T: CubeType> {
    first: T,
    second: T,
}

#[cube]
fn in_tuples_and_arrays(a: u32, b: u32) -> u32 {
    let mut record = 0;
    for (dx, dy) in [(-1, 0), (1, 0), (0, 1)] {
        record = record * 7 + (a as i64 + dx) * (b as i64 + dy);
    }
    let (scaled, weights) = ([1, 2, 3].map(|v| v * a), [0.25, 0.5].map(|w| w * b as f32));
    let ends = [(!0, 1), (2, 3)];
    let high = (ends[b as usize % 2].0 as u64 >> 32) as u32 + (ends[1].0 == a) as u32;
    record as u32 + scaled[b as usize % 3] + (weights[a as usize % 2] * 4.0) as u32 + high
}

#[cube]
fn in_options_structs_and_closures(a: u32, b: u32) -> u32 {
    let (mut best, pair) = (Some(!0), Pair { first: 1, second: !1 });
    if a > b {
        best = None;
    }
    let either = |this, other| if a > b { this } else { other };
    let chosen: u8 = either(!0, 3);
    best.unwrap_or(a) / 3 + pair.second / (b + pair.first) + chosen as u32
}

#[cube]
fn signed(number: i8) -> i8 {
    number
}

#[cube]
fn in_code_that_never_runs(a: u32, b: u32) -> u32 {
    let (debugged, compared, shown, named) = (!0, !0, 0x40 << 1, 0x40 << 1);
    debug_assert!(a <= debugged);
    debug_assert_ne!(b as u8, compared);
    assert!(a < 8, "{}", signed(shown));
    if b > 8 {
        panic!("{number}", number = signed(named));
    }
    (debugged as u64 >> 31) as u32 ^ compared as u32 ^ (shown as u32) << 8 ^ (named as u32) << 16
}

agree!(literals_take_their_types_late: in_tuples_and_arrays, in_options_structs_and_closures, in_code_that_never_runs);
