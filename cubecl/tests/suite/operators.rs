//! Operators, comparisons and conversions of users' types.

use crate::support::note;
use cubecl::prelude::*;
use std::cmp::Ordering;
use std::ops::*;

#[derive(Clone, Copy, CubeType, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Point<T: Int> {
    x: T,
    y: T,
}

const UP: Point<u32> = Point { x: 0, y: 1 };

#[cube]
impl<T: Int> Add for Point<T> {
    type Output = Self;

    fn add(self, other: Self) -> Self::Output {
        Self { x: self.x + other.x, y: self.y + other.y }
    }
}

/// Not the same as that of values.
#[cube]
impl<T: Int> Add<&Point<T>> for &Point<T> {
    type Output = T;

    fn add(self, other: &Point<T>) -> T {
        self.x + other.y
    }
}

#[cube]
impl<T: Int> Mul<T> for Point<T> {
    type Output = Self;

    fn mul(self, factor: T) -> Self {
        Self { x: self.x * factor, y: self.y * factor }
    }
}

#[cube]
impl Mul<Point<u32>> for u32 {
    type Output = Point<u32>;

    fn mul(self, point: Point<u32>) -> Point<u32> {
        point * (self + 1)
    }
}

#[cube]
impl Shl<u32> for Point<u32> {
    type Output = u32;

    fn shl(self, amount: u32) -> u32 {
        (self.x << amount) + self.y
    }
}

#[cube]
impl<T: Int> SubAssign for Point<T> {
    fn sub_assign(&mut self, other: Self) {
        (self.x, self.y) = (self.x - other.x, self.y - other.y);
    }
}

#[cube]
impl<T: Int> Neg for Point<T> {
    type Output = Self;

    fn neg(self) -> Self {
        Self { x: self.y, y: self.x }
    }
}

#[cube]
impl<T: Int> Default for Point<T> {
    fn default() -> Self {
        Self { x: T::one(), y: T::zero() }
    }
}

#[cube]
impl From<u32> for Point<u32> {
    fn from(x: u32) -> Self {
        Self { x, y: x + 2 }
    }
}

#[cube]
impl From<Point<u32>> for u32 {
    fn from(point: Point<u32>) -> Self {
        point.x * 100 + point.y
    }
}

#[cube]
impl<T: Int> Index<usize> for Point<T> {
    type Output = T;

    fn index(&self, axis: usize) -> &T {
        if axis == 0 { &self.x } else { &self.y }
    }
}

#[cube]
impl<T: Int> IndexMut<usize> for Point<T> {
    fn index_mut(&mut self, axis: usize) -> &mut T {
        if axis == 0 { &mut self.x } else { &mut self.y }
    }
}

/// It counts what may have been written.
#[derive(CubeType)]
struct Grid {
    cells: [Point<u32>; 4],
    writes: u32,
}

#[cube]
impl Index<(u32, u32)> for Grid {
    type Output = Point<u32>;

    fn index(&self, (row, column): (u32, u32)) -> &Point<u32> {
        &self.cells[(row % 2 * 2 + column % 2) as usize]
    }
}

#[cube]
impl IndexMut<(u32, u32)> for Grid {
    fn index_mut(&mut self, (row, column): (u32, u32)) -> &mut Point<u32> {
        self.writes += 1;
        &mut self.cells[(row % 2 * 2 + column % 2) as usize]
    }
}

#[cube]
impl Point<u32> {
    fn grow(&mut self) {
        self.x += 1;
    }

    fn digest(&self) -> u32 {
        (*self).into()
    }
}

#[cube]
#[allow(clippy::op_ref)]
fn arithmetic(a: u32, b: u32) -> u32 {
    let (mut p, q) = (Point { x: a, y: b }, Point::<u32>::from(b));
    p -= -(p + q) * 3 + UP * a + (UP + UP);
    p = a * p + 2 * q.add(Point::default());
    (p << b) + (&p + &q)
}

#[cube]
fn conversions(a: u32, b: u32) -> u32 {
    let (mut point, wide): (Point<u32>, u64) = (Point::from(a), b.into());
    let other: Point<u32> = b.into();
    if a > 3 {
        point = (a + b).into();
    }
    u32::from(point) + other.digest() + wide as u32 + u8::try_from(a * 50).unwrap_or(9) as u32
}

#[cube]
fn indices(a: u32, b: u32) -> u32 {
    let mut grid = Grid { cells: [UP; 4], writes: 0 };
    grid[(a, b)][b as usize % 2] += a + 5;
    grid[(b, a)].grow();
    grid[(0, 1)] -= UP;
    grid[(a, a)].digest() + grid[(1, b)][a as usize % 2] + grid.writes * 1000
}

#[cube]
fn blend<T>(a: T, b: T, share: u32) -> T
where
    T: CubeType + Copy + Add<Output = T> + Mul<u32, Output = T> + SubAssign + PartialOrd,
{
    let mut sum = a * share + b * 2;
    if a < b {
        sum -= a;
    }
    sum
}

#[cube]
fn generic(a: u32, b: u32) -> u32 {
    blend(Point::<u32>::from(a), Point::<u32>::from(b), a).digest() + blend(a, b, 3)
}

#[derive(Clone, Copy, CubeType, PartialEq, PartialOrd)]
#[repr(u8)]
enum Reading {
    Missing = 7,
    Level(f32) = 2,
    At { point: Point<u32>, sure: bool },
}

/// Equal where the last digits are.
#[derive(Clone, Copy, CubeType)]
struct Digit(u32);

#[cube]
impl PartialEq for Digit {
    fn eq(&self, other: &Self) -> bool {
        self.0 % 3 == other.0 % 3
    }
}

#[derive(Clone, Copy, CubeType, PartialEq)]
struct Holder(Digit, [u32; 2], Option<u32>);

#[cube]
fn comparisons(a: u32, b: u32) -> u32 {
    let reading = |x: u32| match x {
        0 => Reading::Missing,
        1..4 => Reading::Level(x as f32 - 1.0 + (x as f32 - 1.0) * 1e38 * 1e38 * 0.0),
        _ => Reading::At { point: Point::from(x / 2), sure: x > 6 },
    };
    let (p, q, mut record) = (Point { x: a / 2, y: b }, Point { x: b / 2, y: a }, 0);
    let holder = |x: u32| Holder(Digit(x), [1, x / 6], Some(2));
    let (r, s) = (reading(a), reading(b));
    for holds in [p == q, p != UP, p < q, p >= q, r == s, r < s, r >= s, (a / 4, b) > (b / 4, a)] {
        note(&mut record, holds as u32);
    }
    note(&mut record, (holder(a) == holder(b)) as u32 + (Some(a) < b.checked_sub(2)) as u32 * 2);
    note(&mut record, (p.cmp(&q) == Ordering::Less) as u32);
    record + p.max(q).digest() + std::cmp::min(p, UP).digest()
}

#[cube]
fn vectors(a: u32, b: u32) -> u32 {
    let mut v = Vector::from([a, b, 3]);
    v[a as usize % 3] += 10;
    v[0] *= 2;
    let unit = Vector::from([3.0f32, 0.0, 4.0]).normalize() * (b as f32);
    let lanes: [u32; 3] = v.into();
    v.dot(v) + v.sum() + v[b as usize % 3] + lanes[1] + (unit.norm() + 0.5) as u32
}

#[cube]
fn carries(a: u32, b: u32) -> u32 {
    let (big, mut record) = (u32::MAX - a, 0);
    let ((sum, carry), (rest, borrow)) = (big.carrying_add(b, a > 3), a.borrowing_sub(b, b > 3));
    let ((low, high), (less, more)) =
        (big.carrying_mul(big - b, big), big.carrying_mul_add(big, big, big));
    for part in [sum, carry as u32, rest, borrow as u32, low, high, less, more] {
        note(&mut record, part);
    }
    record + (size_of::<Point<u16>>() + std::mem::size_of::<Vector<f32, Const<3>>>()) as u32
}

#[cube]
fn nested(a: u32, b: u32) -> u32 {
    fn twice(x: u32) -> u32 {
        once(once(x))
    }
    fn once(x: u32) -> u32 {
        x * 3 + 1
    }
    fn on_the_host() -> u32 {
        "four".len() as u32
    }
    fn checked(x: u32) -> Result<u32, u32> {
        if x > 4 {
            Err(x)?
        }
        Ok(x * 2)
    }
    twice(a) + comptime!(on_the_host()) + checked(b).unwrap_or_else(once)
}

macro_rules! calling {
    ($name:ident, $path:path, $callee:expr) => {
        #[cube]
        fn $name(a: u32, b: u32) -> u32 {
            $path(a, b) + $callee(b, a) + [a, b].into_iter().fold(0, $path)
        }
    };
}

calling!(from_a_macro, self::arithmetic, |x: u32, y: u32| x * 8 + y);

agree!(operators_are_the_users: arithmetic, conversions, indices, generic);
agree!(comparisons_are_derived_or_the_users: comparisons);
agree!(everyday_rust_works: vectors, carries, nested, from_a_macro);
