//! Syntax that a kernel cannot have is an error, and is never ignored.

use cubecl::prelude::*;

#[cube(lanch)] // error: `#[cube]` takes `launch`
fn option() {}

#[cube] // error: #[derive(CubeType)]
struct Item;

#[cube]
async fn later() {} // error: cannot be `async`

#[cube]
fn range(n: u32) {
    let _ = ..n; // error: a range with no start | write `0`
}

macro_rules! double {
    ($x:expr) => { $x * 2 };
}

#[cube]
fn other_macro(n: u32) -> u32 {
    double!(n) // error: cannot have `double!` | write a function
}

#[cube]
fn unrolled(n: u32) {
    #[unroll] // error: `#[unroll]` on this loop | `for`
    while n > 0 {}
}

#[cube]
fn misplaced_unroll(n: u32) -> u32 {
    #[unroll] // error: `#[unroll]` goes on a `for`
    let m = n;
    m
}

#[cube]
fn configured() {
    #[cfg(debug_assertions)] // error: `#[cfg]` here
    let _ = 1;
}

#[cube]
fn stored(n: u32) {
    let _ = (|x: u32| x + n, 1); // error: a closure here | name it with `let`
}

#[cube]
fn stale<'a>(mut item: &'a u32, other: &'a u32) -> u32 {
    let get = || *item + 1;
    item = other;
    get() + *item // error: used after `item` is replaced | make it `move`
}

#[cube]
fn returned(n: u32) -> impl Fn(u32) -> u32 { // error: cannot return a closure
    move |x| x + n
}

#[cube]
fn middle(parts: (u32, u32, u32)) -> u32 {
    let (first, .., last) = parts; // error: `..` before a tuple's end | write `_`
    first + last
}

#[cube]
fn retried(a: u32, b: u32) -> u32 {
    match (a, b) {
        (x, _) | (_, x) if x > 3 => x, // error: may both match | give each an arm
        _ => 0,
    }
}

#[cube]
fn staged(items: &[u32]) {
    for _ in items.iter().map(|x| x + 1).peekable() {} // error: does not have this method | `for`
}

#[cube]
fn pointer(x: u32) {
    let _ = &raw const x; // error: this expression
}

/// Five branches inside one another for each token.
macro_rules! tower {
    ($holds:ident [] $($body:tt)*) => {
        #[cube] // error: nested over 128 deep
        fn tower($holds: bool) { $($body)* }
    };
    ($holds:ident [$level:tt $($rest:tt)*] $($body:tt)*) => {
        tower!($holds [$($rest)*] if $holds { if $holds { if $holds { if $holds { if $holds { $($body)* } } } } });
    };
}
tower!(holds [. . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . .]);
