//! Calls of what has no `#[cube]`.

use cubecl::prelude::*;

fn host_only(x: u32) -> u32 {
    x
}

#[derive(CubeType)]
struct Square(u32);

impl Square {
    fn unit() -> Self {
        Self(1)
    }

    fn area(&self) -> u32 {
        self.0 * self.0
    }
}

#[cube]
fn function(x: u32) -> u32 {
    host_only(x) // error: `host_only` | mark_this_function_with_cube
}

#[cube]
fn associated() -> u32 {
    Square::unit().0 // error: `_unit_marked_with_cube`
}

#[cube]
fn method(square: &Square) -> u32 {
    square.area() // error: `_area_marked_as_cube`
}

#[cube]
fn factorial(n: u32) -> u32 {
    if n == 0 { 1 } else { n * factorial(n - 1) } // error: recursion at run time | write a loop
}

/// A mistake in a function is no mistake in its callers.
#[cube(launch)]
fn caller(x: &mut [u32]) {
    x[0] = factorial(x[1]);
}

#[cube]
trait Shape {
    fn sides(&self) -> u32 {
        0
    }
}

impl Shape for Square {} // error: this_impl_needs_the_cube_attribute
