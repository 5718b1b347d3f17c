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
    Square::unit().0 // error: inside_a_cube_impl | give_its_impl_a_cube_attribute
}

#[cube]
fn method(square: &Square) -> u32 {
    square.area() // error: `_area_in_a_cube_impl` | give_its_impl_a_cube_attribute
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

impl std::ops::Add for Square {
    type Output = u32;

    fn add(self, other: Self) -> u32 {
        self.0 + other.0
    }
}

#[cube]
fn operator(a: Square, b: Square) -> u32 {
    a + b // error: does not have this operator | needs `#[cube]`
}

impl PartialEq for Square {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[cube]
fn comparison(a: Square, b: Square) -> bool {
    a == b // error: cannot compare | derive the trait
}

#[cube]
impl Square {
    fn iter(&self) -> impl Iterator<Item = u32> { 0..self.0 }
}

#[cube]
fn own_iter(square: &Square) -> u32 {
    square.iter().sum() // error: `iter` takes slices | another name
}

impl std::ops::Neg for Square {
    type Output = u32;
    fn neg(self) -> u32 { self.0 }
}

#[cube]
fn negation(square: Square) -> u32 {
    -square // error: does not have this operator | needs `#[cube]`
}

impl std::ops::Index<usize> for Square {
    type Output = u32;
    fn index(&self, _: usize) -> &u32 { &self.0 }
}

#[cube]
fn index(square: &Square) -> u32 {
    square[0] // error: cannot index this type | needs `#[cube]`
}

impl std::iter::Sum<u32> for Square {
    fn sum<I: Iterator<Item = u32>>(items: I) -> Self { Self(items.sum()) }
}

#[cube]
fn total(n: u32) -> Square {
    (0..n).sum() // error: needs a number | `fold`
}

impl std::ops::Deref for Square {
    type Target = u32;
    fn deref(&self) -> &u32 { &self.0 }
}

#[cube]
fn dereference(square: Square) -> u32 {
    *square // error: cannot run an `impl Deref` | write a method
}
