//! Types that a kernel cannot hold.

use cubecl::prelude::*;

struct Plain {
    x: u32,
}

#[derive(Clone, Copy, CubeType)]
struct Unordered {
    x: u32,
}

#[cube]
fn list(x: u32) {
    let mut items = Vec::new(); // error: a kernel has no heap
    items.push(x);
}

#[cube]
fn boxed(x: u32) -> u32 {
    *Box::new(x) // error: a kernel has no heap
}

#[cube]
fn list_macro(x: u32) {
    let _ = vec![x]; // error: a kernel has no heap
}

#[cube]
fn parameter(items: &Vec<u32>) -> u32 { // error: cannot hold a `&Vec<u32>` | a kernel has no heap
    items[0]
}

#[cube]
fn literal(x: u32) -> u32 {
    Plain { x }.x // error: cannot hold a `Plain` | derive `CubeType`
}

#[cube(launch)]
fn launched(x: &[u32]) -> u32 { // error: a launched kernel returns nothing
    x[0]
}

#[derive(CubeType)]
struct Owner {
    name: String, // error: cannot hold a `String`
}

#[cube(launch)]
fn buffer(items: &[Unordered]) {} // error: cannot take a `&'static [Unordered]` | #[repr(C)]


mod guarded {
    use cubecl::prelude::*;
    #[derive(CubeType, CubeLaunch)]
    pub struct Span {
        pub start: u32,
        len: u32,
    }
}

fn private_field() {
    guarded::SpanLaunch::new(0, 1); // error: `new` is private
}
