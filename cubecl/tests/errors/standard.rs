//! What a kernel lacks of the standard library.

use cubecl::prelude::*;
use std::iter::once;

#[cube]
fn copied(x: &[u32]) {
    x.to_vec(); // error: does not have this method | no heap
}

#[cube]
fn collected(x: &[u32]) {
    x.iter().collect::<Vec<_>>(); // error: does not have this method | `for`
}

#[cube]
fn rest(x: &[u32]) -> usize {
    let chunks = x.chunks_exact(4);
    chunks.remainder().len() // error: does not have this method | take it from the slice
}

#[cube]
fn strict(x: u32) -> u32 {
    x.strict_add(1) // error: does not have this method | `checked_`
}

#[cube]
fn imported(x: u32) {
    for _ in once(x) {} // error: `once` | call_a_standard_function_by_its_module
}

#[cube]
fn transmuted(x: u32) -> f32 {
    unsafe { std::mem::transmute(x) } // error: `std::mem::transmute` | `reinterpret`
}

#[cube]
fn by_trait(n: u32) -> usize {
    Iterator::count(0..n) // error: `Iterator::count` | as a method
}

#[cube]
fn open_range(x: &[u32], start: usize) {
    let range = start..;
    let _ = &x[range]; // error: cannot index a slice by this | must be written here if it has an open end
}

#[cube]
fn converted_error(x: Result<u32, u8>) -> Result<u32, u32> {
    Ok(x? + 1) // error: cannot be a runtime | `map_err`
}

#[cube]
fn ordered(count: &[Atomic<u32>]) {
    count[0].fetch_add(1, std::sync::atomic::Ordering::AcqRel); // error: then: `_explicit`
}
