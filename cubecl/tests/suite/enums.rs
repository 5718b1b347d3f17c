//! Runtime enums, `Option` and `Result`.

use crate::client;
use crate::support::*;
use Shape::{Circle, Empty};
use cubecl::prelude::*;
use std::cmp::Ordering;

/// It is not `Clone`, so even its constant variants are runtime values.
#[derive(CubeType, CubeLaunch)]
enum Shape {
    Empty,
    Circle(u32),
    Square(u32),
    Rect { wide: u32, high: u8 },
}

#[cube]
impl Shape {
    fn pick(a: u32, b: u32) -> Self {
        match a % 4 {
            0 => Self::Empty,
            1 => Circle(b),
            2 => Self::Square(b + 1),
            _ => Shape::Rect { high: b as u8, wide: a },
        }
    }

    fn area(&self) -> u32 {
        match self {
            Empty => 0,
            Circle(0) => 77,
            Circle(side) | Shape::Square(side) if *side > 5 => *side * 1000,
            Circle(side) | Shape::Square(side) => side * side,
            &Shape::Rect { wide, high } => wide * high as u32,
        }
    }

    fn grow(&mut self) {
        match self {
            Shape::Rect { wide, .. } => *wide += 10,
            Circle(radius) => *radius += 1,
            _ => *self = Circle(2),
        }
    }
}

#[cube]
fn shapes(a: u32, b: u32) -> u32 {
    let (mut shape, constant) = (Shape::pick(a, b), Shape::Square(3));
    let before = shape.area() + constant.area();
    for _ in 0..b % 3 {
        shape.grow();
    }
    before * 7 + shape.area()
}

#[derive(Clone, Copy, PartialEq, CubeType, Default)]
#[repr(i8)]
enum Turn {
    Left = -1,
    #[default]
    Straight = 5,
    R,
}

#[cube]
fn fieldless(a: u32, b: u32) -> u32 {
    const USUAL: Turn = Turn::Straight;
    let turn = [Turn::Left, Turn::default(), Turn::R][a as usize % 3];
    let mut other = Turn::Left;
    if b > 3 {
        other = Turn::R;
    }
    let named = match turn {
        USUAL => 100,
        Turn::R => 200,
        Turn::Left => 300,
    };
    (turn as i32 - Turn::Left as i32) as u32
        + named
        + (turn == other) as u32 * 10
        + (Turn::R != turn) as u32 * 20
}

#[cube]
fn best_so_far(a: u32, b: u32) -> u32 {
    let mut best: Option<(u32, u32)> = None;
    for i in 0..a {
        let score = (i * 5 + b) % 7;
        if best.is_none_or(|(_, high)| score > high) {
            best = Some((i, score));
        }
    }
    let Some((at, score)) = best else { return 99 };
    let mut previous = None;
    for i in 0..b {
        previous = Some(match previous {
            Some(sum) => sum + i,
            None => 1,
        });
    }
    at * 10 + score + previous.unwrap_or(0) * 100
}

#[cube]
fn halved(x: u32) -> Option<u32> {
    x.is_multiple_of(2).then(|| x.div_euclid(2))
}

#[cube]
fn quartered(a: u32, b: u32) -> Option<u32> {
    Some(halved(halved(a)?)? + b.checked_sub(2)?)
}

#[cube]
fn lets(a: u32, b: u32) -> u32 {
    let (mut record, mut rest) = (0, a * 4 + 8);
    while let Some(half) = halved(rest)
        && half > b
    {
        note(&mut record, half);
        rest = half;
    }
    if let Some(x) = halved(a)
        && x > 0
        && let Some(y @ 1..=2) = halved(b)
    {
        note(&mut record, x + y);
    } else if let Some(3) = halved(b) {
        return record;
    }
    match quartered(a, b) {
        Some(x) if let Some(y) = halved(x) => record + y * 100,
        Some(x) => record + x,
        None => record + 1000,
    }
}

#[cube]
fn option_methods(a: u32, b: u32) -> u32 {
    let (x, y, mut record) = (halved(a), halved(b), 0);
    note(&mut record, x.map(|x| x + b).unwrap_or(9) + x.map_or(3, |x| x * 2));
    note(&mut record, x.and_then(halved).or(y).unwrap_or_default());
    note(&mut record, x.filter(|&x| x > 1).xor(y).unwrap_or_else(|| a.pow(2)));
    note(&mut record, x.zip(y).map_or_else(|| 5, |(x, y)| x * y));
    note(&mut record, x.and(y).or_else(|| Some(a.pow(2))).unwrap());
    note(
        &mut record,
        (x == y) as u32 + (x != Some(1)) as u32 * 2 + x.is_some_and(|x| x < b) as u32 * 4,
    );
    let mut held = x;
    if let Some(inner) = held.as_mut() {
        *inner += 3;
    }
    note(&mut record, held.take().unwrap_or(1) + held.replace(b).is_none() as u32);
    record + held.as_ref().copied().expect("it was replaced")
}

#[cube]
fn option_places(a: u32, b: u32) -> u32 {
    let (mut x, mut y) = (halved(a), halved(b));
    *x.get_or_insert(b) += 1;
    *y.insert(a) *= 2;
    let result = (a < 7).then_some(halved(a)).flatten().ok_or_else(|| b.pow(2));
    let code = result.is_ok_and(|x| x > 0) as u32 + result.map_or(5, |x| x + 2) * 2;
    x.unwrap() + y.unwrap() * 10 + code * 100 + result.unwrap_or_default() * 10_000
}

#[cube]
fn difference(a: u32, b: u32) -> Result<u32, i8> {
    let difference = a.checked_sub(b).ok_or(-(a as i8))?;
    if difference == 3 { Err(3) } else { Ok(difference) }
}

#[cube]
fn results(a: u32, b: u32) -> u32 {
    let result = difference(a, b).and_then(|x| difference(x, 1)).map(|x| x * 2);
    let code = result.map_err(|error| error as u8).unwrap_or_else(|error| error as u32);
    code + result.is_ok() as u32 * 1000 + result.err().map_or(0, |error| (error == 3) as u32 * 500)
}

#[cube]
fn orderings(a: u32, b: u32) -> u32 {
    let order = (a / 2).cmp(&(b / 2)).then(a.cmp(&b).reverse());
    match order {
        Ordering::Less => 1 + order.is_le() as u32,
        other => 10 + other as u32 + other.is_gt() as u32 * 100,
    }
}

#[derive(Clone, Copy, CubeType)]
enum Either<L: CubeType, R: CubeType> {
    Left(L),
    Right(R),
}

#[cube]
fn nested(a: u32, b: u32) -> u32 {
    let mut slots: [Option<Either<u32, [u16; 2]>>; 3] = [None; 3];
    slots[a as usize % 3] = Some(Either::Left(b));
    slots[b as usize % 3] = Some(Either::Right([a as u16, 4]));
    let mut record = 0;
    for slot in &slots {
        let digit = match slot {
            Some(Either::Left(x)) => *x,
            Some(Either::Right([0, y] | [y, _])) => *y as u32 + 10,
            None => 20,
        };
        note(&mut record, digit);
    }
    record
}

#[derive(CubeType)]
struct Found<'a> {
    item: Option<&'a u32>,
}

#[cube]
fn find(items: &[u32], at: u32) -> Found<'_> {
    Found { item: items.get(at as usize) }
}

#[cube]
fn borrowed(a: u32, b: u32) -> u32 {
    let mut items = [a, b, a + b, 9];
    if let Some(item) = items.get_mut(b as usize) {
        *item *= 3;
    }
    find(&items, a).item.map_or(50, |item| *item)
        + items[..a as usize / 2].last().copied().unwrap_or(0)
}

/// What a reference points to may be computed in only one way of a branch.
#[cube]
fn borrowed_in_a_branch(a: u32, b: u32) -> u32 {
    let items = [a, b, a + b];
    let found = items.iter().enumerate().find(|(_, item)| **item > 5);
    let held = if a > b { Some(&(a - b)) } else { None };
    found.map_or(9, |(at, item)| at as u32 + item) + held.copied().unwrap_or(3) * 100
}

#[derive(CubeType)]
enum Axis {
    X(u32),
    XY(u32, u32),
}

#[cube]
fn capitals(a: u32, b: u32) -> u32 {
    match if a > b { Axis::X(a) } else { Axis::XY(a, b) } {
        Axis::X(x) => x,
        Axis::XY(x, y) => x * y + 10,
    }
}

agree!(enums: shapes, fieldless, best_so_far, lets, nested, borrowed, borrowed_in_a_branch, capitals);
agree!(standard_enums: option_methods, option_places, results, orderings);

#[cube(launch)]
fn with_arguments(shape: Shape, scale: Option<u32>, extra: Option<&[u32]>, out: &mut [u32]) {
    out[0] = shape.area() * scale.unwrap_or(1) + extra.map_or(0, |extra| extra[1]);
}

#[test]
fn enums_are_launch_arguments() -> Outcome {
    let (extra, mut out) = (client().upload(&[0, 500])?, client().zeros(1)?);
    let cases = [
        (Shape::Rect { wide: 3, high: 4 }, Some(2), None, 24),
        (Shape::Rect { wide: 5, high: 4 }, Some(3), None, 60),
        (Circle(3), None, Some(&extra), 509),
    ];
    for (shape, scale, extra, expected) in cases {
        with_arguments::launch(client(), ONE_CUBE, ONE_UNIT, shape, scale, extra, &mut out)?;
        assert_eq!(client().read(&out)?, [expected]);
    }
    Ok(())
}

#[derive(Clone, Copy, CubeType)]
enum Lenient {
    One,
    Other,
}

impl PartialEq for Lenient {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[cube(launch)]
fn beyond_a_kernel(x: &mut [u32], #[comptime] compares: bool) {
    if compares {
        let value = if x[0] == 0 { Lenient::One } else { Lenient::Other };
        x[0] = (value == Lenient::Other) as u32;
    } else {
        let mut last: Option<&u32> = None;
        for item in x.iter() {
            last = Some(item);
        }
        x[0] = last.copied().unwrap_or(0);
    }
}

#[test]
fn what_a_kernel_cannot_follow_is_refused() -> Outcome {
    let mut x = client().zeros(1)?;
    let mut launch =
        |compares| beyond_a_kernel::launch(client(), ONE_CUBE, ONE_UNIT, &mut x, compares);
    assert_miswritten(launch(true), "this enum's own `PartialEq`");
    assert_miswritten(launch(false), "only if it started as that variant");
    Ok(())
}
