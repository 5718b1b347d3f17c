//! Runtime values where comptime ones are needed.

use cubecl::prelude::*;

#[cube]
fn scaled(x: u32, #[comptime] factor: u32) -> u32 {
    x * factor
}

#[cube]
fn argument(x: u32) -> u32 {
    scaled(x, x) // error: a runtime value where a comptime one is needed | `#[comptime]`
}

#[cube]
fn length(len: usize) {
    let _ = Shared::<[u32]>::new_slice(len); // error: a runtime value where a comptime one is needed
}

#[cube]
fn flag(unroll: bool) {
    #[unroll(unroll)] // error: a runtime value where a comptime one is needed
    for _ in 0..4 {}
}

#[cube]
fn result(x: u32) -> comptime_type!(u32) {
    x // error: a runtime value where a comptime one is needed
}

#[cube]
fn position() -> u32 {
    comptime!(UNIT_POS + 1) // error: `UNIT_POS` is a runtime value
}

#[cube]
fn variable(x: u32) -> u32 {
    comptime!(x + 1) // error: a runtime value where a comptime one is needed
}
