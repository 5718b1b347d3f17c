//! Structs, methods and traits.

use crate::support::note;
use cubecl::prelude::*;

#[derive(CubeType, Clone, Copy)]
struct Point {
    y: u32,
    x: u32,
}

#[derive(CubeType, Clone)]
struct Segment(Point, Point);

#[cube]
impl Point {
    const SCALE: u32 = 100;

    fn new(x: u32, y: u32) -> Self {
        Self { x, y }
    }

    fn code(&self) -> u32 {
        self.x * Self::SCALE + self.y
    }

    fn shift(&mut self, by: u32) -> &mut Self {
        self.x += by;
        self
    }

    fn flipped(mut self) -> Self {
        (self.x, self.y) = (self.y, self.x);
        self
    }

    /// Has the name of a number's method.
    fn min(self, other: Self) -> Self {
        if self.code() < other.code() { self } else { other }
    }
}

#[cube]
fn methods(a: u32, b: u32) -> u32 {
    let mut point = Point::new(a, b);
    let (before, flipped) = (point, point.flipped());
    point.shift(1).shift(b);
    Point::code(&point) + before.min(flipped).code() * 10_000 + Point::new(1, 2).shift(a).x
}

#[cube]
fn whole_assignments(a: u32, b: u32) -> u32 {
    let mut segment = Segment(Point { x: a, y: 1 }, Point { y: b, x: 2 });
    for i in 0..a {
        segment = if i == b { Segment(segment.1, segment.0) } else { segment };
        segment.0 = Point { x: segment.0.y, y: segment.0.x + 1 };
    }
    let Segment(Point { x, .. }, end) = segment;
    x * 10_000 + end.code()
}

#[cube]
fn fields_run_as_written(a: u32, b: u32) -> u32 {
    let mut source = Point::new(a, b);
    Point { y: source.shift(1).x, x: source.shift(1).x }.code()
}

#[cube]
fn stretched(segment: &Segment) -> u32 {
    let mut copy = segment.clone();
    copy.0.x += 50;
    copy.0.code()
}

#[cube]
fn clones_are_independent(a: u32, b: u32) -> u32 {
    let mut segment = Segment(Point::new(a, b), Point::new(b, a));
    segment.0.y += 1;
    stretched(&segment) * 10_000 + segment.0.code()
}

#[derive(CubeType)]
struct Stack<'a, T: Numeric> {
    items: &'a mut [T],
    len: usize,
    #[cube(comptime)]
    step: usize,
}

#[cube]
impl<T: Numeric> Stack<'_, T> {
    fn push(&mut self, item: T) {
        if self.len >= self.items.len() {
            return;
        }
        self.items[self.len] = item;
        self.len += self.step;
    }
}

#[cube]
fn struct_that_borrows(a: u32, b: u32) -> u32 {
    let (mut items, mut record) = ([0; 8], 0);
    let mut stack = Stack { items: &mut items[1..], len: 0, step: 2 };
    for i in 0..a {
        stack.push(i + b);
    }
    note(&mut record, stack.len as u32);
    for item in items {
        note(&mut record, item);
    }
    record
}

agree!(structs: methods, whole_assignments, fields_run_as_written, clones_are_independent,
    struct_that_borrows);

mod folds {
    use cubecl::prelude::*;

    #[cube]
    pub trait Fold<T: Numeric> {
        type State: CubeType;
        const BIAS: u32;

        fn start() -> Self::State;
        fn add(&self, state: &mut Self::State, item: T);
        fn finish(&self, state: Self::State) -> T;

        fn run(&self, items: &[T]) -> T {
            let mut state = Self::start();
            for item in items {
                self.add(&mut state, *item);
            }
            self.finish(state) + T::cast_from(Self::BIAS)
        }
    }

    #[derive(CubeType)]
    pub struct Sum;

    #[cube]
    impl<T: Numeric> Fold<T> for Sum {
        type State = T;
        const BIAS: u32 = 1;

        fn start() -> T {
            T::from_int(0)
        }

        fn add(&self, state: &mut T, item: T) {
            *state += item;
        }

        fn finish(&self, state: T) -> T {
            state
        }
    }

    #[derive(CubeType)]
    pub struct Spread {
        pub scale: u32,
    }

    #[cube]
    impl Fold<u32> for Spread {
        type State = (u32, u32);
        const BIAS: u32 = 2;

        fn start() -> (u32, u32) {
            (u32::MAX, 0)
        }

        fn add(&self, (low, high): &mut Self::State, item: u32) {
            (*low, *high) = (item.min(*low), item.max(*high));
        }

        fn finish(&self, state: Self::State) -> u32 {
            (state.1 - state.0) * self.scale
        }
    }
}

use folds::Fold;

#[cube]
fn run_twice<F: Fold<u32>>(fold: &F, items: &[u32]) -> u32 {
    let mut state = F::start();
    fold.add(&mut state, 3);
    fold.finish(state) + F::run(fold, items)
}

#[cube]
fn run_any(fold: impl Fold<u32>, items: &[u32]) -> u32 {
    fold.run(items)
}

#[cube]
fn traits_from_another_module(a: u32, b: u32) -> u32 {
    let (items, spread) = ([a, b, 4], folds::Spread { scale: b });
    let floats = folds::Sum.run(&[a as f32, 0.5, 0.5]) as u32;
    let qualified = <folds::Spread as Fold<u32>>::finish(&spread, (1, a + 1));
    run_twice(&folds::Sum, &items) + floats * 100 + qualified + run_any(spread, &items) * 10_000
}

#[cube]
trait Scaled: Numeric {
    fn scaled(self) -> Self {
        self + self
    }
}

#[cube]
impl Scaled for u32 {}

#[cube]
impl Scaled for f32 {
    fn scaled(self) -> f32 {
        self * 10.0
    }
}

#[cube]
fn traits_on_numbers(a: u32, b: u32) -> u32 {
    a.scaled() + (b as f32).scaled() as u32 * 100 + u32::scaled(b)
}

agree!(traits: traits_from_another_module, traits_on_numbers);
