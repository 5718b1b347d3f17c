//! Vectors: several scalars that are loaded, stored and computed together.

use crate::math::{FloatMath, IntMath, NumberMath, Ordered};
use crate::prelude::*;
use crate::primitive::{primitive, sealed::Lanes};
use crate::slice::SliceItem;
use crate::trace::{Comparison, Expand, Pass, Scope};
use crate::{intrinsic, recipes};
use cubecl_ir::{CompareOp, Value};
use cubecl_runtime::{ByteLayout, Elem, Storable};
use std::borrow::Cow;
use std::fmt;
use std::ops::*;

/// The most lanes that a vector has.
pub(crate) const MAX_WIDTH: usize = 16;

pub(crate) mod sealed {
    pub trait Width {
        /// What the host holds the lanes in.
        type Lanes<T: Copy + Send + Sync>: AsRef<[T]> + AsMut<[T]> + Copy + Send + Sync;

        fn lanes<T: Copy + Send + Sync>(lane: impl FnMut(usize) -> T) -> Self::Lanes<T>;

        fn get() -> usize;
    }
}

/// A vector's width, from 1 to 16. A kernel that is generic over one takes the width as a launch
/// argument, after the `CubeDim`.
#[cube]
pub trait Size: sealed::Width + Copy + Send + Sync + 'static {
    /// The width.
    fn value() -> comptime_type!(usize) {
        comptime!(Self::get())
    }
}

/// The width `N`.
#[derive(Clone, Copy, Debug)]
pub struct Const<const N: usize>;

impl<const N: usize> sealed::Width for Const<N> {
    type Lanes<T: Copy + Send + Sync> = [T; N];

    fn lanes<T: Copy + Send + Sync>(lane: impl FnMut(usize) -> T) -> [T; N] {
        std::array::from_fn(lane)
    }

    fn get() -> usize {
        const { assert!(N >= 1 && N <= MAX_WIDTH, "a vector has 1 to 16 lanes") };
        N
    }
}

impl<const N: usize> Size for Const<N> {}

/// `N` lanes of `T`. Operators and number methods work lane by lane, and an operator's right side
/// may be a scalar. So may the left of `+`, `-`, `*` and `/`, if its type is named.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Vector<T: Scalar, N: Size>(N::Lanes<T>);

primitive!([T: Scalar, N: Size] Vector<T, N>: T, Vector<bool, N>, Vector<u32, N>);

impl<T: Scalar, N: Size> Lanes for Vector<T, N> {
    fn width() -> usize {
        N::get()
    }

    fn lane(self, lane: usize) -> cubecl_ir::Const {
        self.lanes()[lane].lane(0)
    }

    fn from_lanes(mut lane: impl FnMut(usize) -> cubecl_ir::Const) -> Self {
        Self::from_fn(|at| T::from_lanes(|_| lane(at)))
    }
}

impl<T: Scalar, N: Size> Vector<T, N> {
    fn from_fn(mut lane: impl FnMut(usize) -> T) -> Self {
        Self(N::lanes(|at| if at < N::get() { lane(at) } else { T::default() }))
    }

    fn lanes(&self) -> &[T] {
        &self.0.as_ref()[..N::get()]
    }
}

/// A buffer of vectors alone is laid out as one of their scalars, to which it can be retyped.
impl<T: Scalar + Storable, const N: usize> Storable for Vector<T, Const<N>> {
    const UNIT: Elem = T::UNIT;
    const LAYOUT: ByteLayout = <[T; N]>::LAYOUT;
    const STRIDE: usize = N * T::STRIDE;

    fn store_bytes(&self, bytes: &mut [u8]) {
        self.0.store_bytes(bytes);
    }

    fn load_bytes(bytes: &[u8]) -> Self {
        Self(Storable::load_bytes(bytes))
    }

    fn to_bytes(items: &[Self]) -> Cow<'_, [u8]> {
        T::to_bytes(&Vec::from_iter(items.iter().flat_map(|item| item.0))).into_owned().into()
    }

    fn append_bytes(bytes: &[u8], len: usize, items: &mut Vec<Self>) {
        let mut lanes = Vec::new();
        T::append_bytes(bytes, len * N, &mut lanes);
        items.extend(lanes.as_chunks().0.iter().map(|&lanes| Self(lanes)));
    }
}

#[cube]
impl<T: Scalar, N: Size> Vector<T, N> {
    /// `value` in every lane.
    pub fn new(value: T) -> Self {
        Self::cast_from(value)
    }

    /// The number of lanes.
    pub fn vector_size(&self) -> comptime_type!(usize) {
        N::value()
    }

    /// One lane.
    pub fn extract(self, lane: usize) -> T {
        intrinsic!(self.lanes()[lane], |scope| {
            let (lanes, lane) = (self.lanes(scope), checked_lane(lane, N::get(), scope));
            Expand::<T>::new([scope.build(|b| recipes::pick(b, &lanes, lane))])
        })
    }

    /// Replaces one lane.
    pub fn insert(&mut self, lane: usize, value: T) {
        intrinsic!(self[lane] = value, |scope| {
            let (lane, value) = (checked_lane(lane, N::get(), scope), value.value(scope));
            let replace = |(at, old)| {
                let at = scope.usize_constant(at);
                scope.build(|b| {
                    let here = b.compare(CompareOp::Eq, lane, at);
                    b.select(here, value, old)
                })
            };
            let place: &Expand<Self> = &self;
            place.0.store(place.lanes(scope).into_iter().enumerate().map(replace).collect(), scope);
        })
    }
}

#[cube]
impl<T: Numeric, N: Size> Vector<T, N> {
    /// The sum of the lanes, in order.
    #[doc(alias = "vector_sum")]
    pub fn sum(self) -> T {
        let mut sum = self.extract(0);
        #[unroll]
        for lane in 1..N::value() {
            sum += self.extract(lane);
        }
        sum
    }

    /// The sum of the products of each pair of lanes.
    pub fn dot(self, other: Self) -> T {
        (self * other).sum()
    }

    /// Its dot product with itself.
    pub fn norm_squared(self) -> T {
        self.dot(self)
    }
}

#[cube]
impl<T: Float, N: Size> Vector<T, N> {
    /// The Euclidean length.
    #[doc(alias = "magnitude", alias = "length")]
    pub fn norm(self) -> T {
        self.norm_squared().sqrt()
    }

    /// The vector of length 1 in the same direction.
    pub fn normalize(self) -> Self {
        self * self.norm_squared().rsqrt()
    }
}

#[cube]
impl<T: Scalar, const N: usize> From<[T; N]> for Vector<T, Const<N>> {
    fn from(lanes: [T; N]) -> Self {
        let mut vector = Self::default();
        #[unroll]
        for lane in 0..N {
            vector.insert(lane, lanes[lane]);
        }
        vector
    }
}

#[cube]
impl<T: Scalar, const N: usize> From<Vector<T, Const<N>>> for [T; N] {
    fn from(vector: Vector<T, Const<N>>) -> Self {
        core::array::from_fn(|lane| vector.extract(lane))
    }
}

impl<T: Scalar, N: Size> Index<usize> for Vector<T, N> {
    type Output = T;

    fn index(&self, lane: usize) -> &T {
        &self.lanes()[lane]
    }
}

impl<T: Scalar, N: Size> IndexMut<usize> for Vector<T, N> {
    fn index_mut(&mut self, lane: usize) -> &mut T {
        &mut self.0.as_mut()[..N::get()][lane]
    }
}

impl<T: Scalar, N: Size> Expand<Vector<T, N>> {
    /// `self[lane]`.
    pub fn __index(&self, lane: impl Pass<usize>, scope: &Scope) -> Option<Expand<T>> {
        let lane = lane.pass(scope).value(scope);
        let valid = crate::slice::check_index(lane, scope.index_constant(N::get()), scope);
        Some(Expand::at(self.0.lane(lane, valid, scope)))
    }
}

fn checked_lane(lane: Expand<usize>, width: usize, scope: &Scope) -> Value {
    let lane = lane.value(scope);
    crate::slice::check_index(lane, scope.index_constant(width), scope);
    lane
}

macro_rules! comparisons {
    ($($name:ident $comparison:ident $op:tt),*) => {
        #[cube]
        impl<T: Scalar, N: Size> Vector<T, N> {$(
            #[doc = concat!("`", stringify!($op), "` of each pair of lanes.")]
            pub fn $name(self, other: Self) -> Vector<bool, N> {
                intrinsic!(Vector::from_fn(|at| self[at] $op other[at]), |scope| {
                    let operands = [self.lanes(scope), other.lanes(scope)];
                    scope.map::<Vector<bool, N>, 2>(operands, |b, [x, y]| Comparison::$comparison.of(b, x, y))
                })
            }
        )*}
    };
}

comparisons!(
    equal Eq ==, not_equal Ne !=, less_than Lt <, less_equal Le <=, greater_than Gt >,
    greater_equal Ge >=
);

/// Each lane of `then` where that lane of `condition` holds, else of `otherwise`.
#[cube]
pub fn select_many<T: Scalar, N: Size>(
    condition: Vector<bool, N>,
    then: Vector<T, N>,
    otherwise: Vector<T, N>,
) -> Vector<T, N> {
    intrinsic!(Vector::from_fn(|at| select(condition[at], then[at], otherwise[at])), |scope| {
        let operands = [condition.lanes(scope), then.lanes(scope), otherwise.lanes(scope)];
        scope.map::<Vector<T, N>, 3>(operands, |b, [condition, x, y]| b.select(condition, x, y))
    })
}

impl<T: Numeric, N: Size> Vector<T, N> {
    /// The lesser of each pair of lanes.
    pub fn min(self, other: Self) -> Self {
        Ordered::min(self, other)
    }

    /// The greater of each pair of lanes.
    pub fn max(self, other: Self) -> Self {
        Ordered::max(self, other)
    }

    /// Each lane, brought between those of `min` and `max`.
    pub fn clamp(self, min: Self, max: Self) -> Self {
        Ordered::clamp(self, min, max)
    }
}

impl<T: Numeric, N: Size> Ordered for Vector<T, N> {}
impl<T: Numeric, N: Size> NumberMath for Vector<T, N> {}
impl<T: Int, N: Size> IntMath for Vector<T, N> {}
impl<T: Float, N: Size> FloatMath for Vector<T, N> {}

impl<T: Scalar, N: Size> Default for Vector<T, N> {
    fn default() -> Self {
        Self::from_fn(|_| T::default())
    }
}

impl<T: Scalar, N: Size> PartialEq for Vector<T, N> {
    fn eq(&self, other: &Self) -> bool {
        self.lanes() == other.lanes()
    }
}

impl<T: Scalar, N: Size> fmt::Debug for Vector<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lanes().fmt(f)
    }
}

/// The lanes in brackets, each with the placeholder's width and precision.
impl<T: Scalar, N: Size> fmt::Display for Vector<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lanes =
            self.lanes().iter().map(|lane| fmt::from_fn(move |f| fmt::Display::fmt(lane, f)));
        f.debug_list().entries(lanes).finish()
    }
}

macro_rules! operators {
    ($($Op:ident $op:ident $Assign:ident $assign:ident $Lane:ty;)*) => {$(
        operators!(@one $Op $op $Assign $assign $Lane, Vector<$Lane, N>);
        operators!(@one $Op $op $Assign $assign $Lane, $Lane);
    )*};
    (@one $Op:ident $op:ident $Assign:ident $assign:ident $Lane:ty, $Other:ty) => {
        impl<T: Scalar + $Op<$Lane, Output = T>, N: Size> $Op<$Other> for Vector<T, N> {
            type Output = Self;

            fn $op(self, other: $Other) -> Self {
                let other = Vector::<$Lane, N>::cast_from(other);
                Self::from_fn(|at| self[at].$op(other[at]))
            }
        }

        impl<T: Scalar + $Op<$Lane, Output = T>, N: Size> $Assign<$Other> for Vector<T, N> {
            fn $assign(&mut self, other: $Other) {
                *self = $Op::$op(*self, other);
            }
        }
    };
}

operators! {
    Add add AddAssign add_assign T;
    Sub sub SubAssign sub_assign T;
    Mul mul MulAssign mul_assign T;
    Div div DivAssign div_assign T;
    Rem rem RemAssign rem_assign T;
    BitAnd bitand BitAndAssign bitand_assign T;
    BitOr bitor BitOrAssign bitor_assign T;
    BitXor bitxor BitXorAssign bitxor_assign T;
    Shl shl ShlAssign shl_assign u32;
    Shr shr ShrAssign shr_assign u32;
}

macro_rules! scalar_first {
    (ints: $($int:ty),*; floats: $($float:ty),*) => {
        $(scalar_first!($int: Add add Sub sub Mul mul Div div);)*
        $(scalar_first!($float: Add add Sub sub Mul mul Div div);)*
    };
    ($number:ty: $($Op:ident $op:ident)*) => {$(
        impl<N: Size> $Op<Vector<$number, N>> for $number {
            type Output = Vector<$number, N>;

            fn $op(self, other: Self::Output) -> Self::Output {
                Vector::new(self).$op(other)
            }
        }
    )*};
}

crate::primitive::with_numbers!(scalar_first);

impl<T: Scalar + Neg<Output = T>, N: Size> Neg for Vector<T, N> {
    type Output = Self;

    fn neg(self) -> Self {
        Self::from_fn(|at| -self[at])
    }
}

impl<T: Scalar + Not<Output = T>, N: Size> Not for Vector<T, N> {
    type Output = Self;

    fn not(self) -> Self {
        Self::from_fn(|at| !self[at])
    }
}
