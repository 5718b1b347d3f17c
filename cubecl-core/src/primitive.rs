//! The types that arithmetic works on.

use crate::math::{FloatMath, IntMath, NumberMath, Ordered};
use crate::prelude::{__cube, CubeType, cube};
use crate::slice::SliceItem;
use crate::trace::{Expand, IntoExpand, Pass, Ref, Scope};
use crate::{intrinsic, recipes};
use cubecl_ir::{Const, Elem, e4m3, e5m2, eval};
use half::{bf16, f16};
use std::fmt::{Debug, Display};
use std::ops::*;

pub(crate) mod sealed {
    use super::{Const, Elem};

    /// A value as the host holds it.
    pub trait Lanes: Sized {
        fn width() -> usize;

        /// A lane, or a scalar's value whatever `lane` is.
        fn lane(self, lane: usize) -> Const;

        fn from_lanes(lane: impl FnMut(usize) -> Const) -> Self;
    }

    /// `CubePrimitive`, with `CubeType`'s message, since rustc may show this one in its place.
    #[diagnostic::on_unimplemented(
        message = "a kernel cannot hold a `{Self}` at run time",
        note = "derive `CubeType` for a struct or an enum, or mark the value `#[comptime]`",
        note = "a kernel has no heap: use an array, `Array::new(len)` or a `Sequence`"
    )]
    pub trait Primitive: super::CubePrimitive {}

    /// Implemented for `PhantomData<T>` of each primitive. No other crate can add an `impl`, so coherence
    /// sees that the blanket `impl CubeType` does not overlap those for references.
    pub trait Listed {}

    pub trait Typed {
        /// Whether it is `usize` or `isize`.
        const IS_SIZE: bool = false;

        /// Its position among the types that a launch chooses, if it stands for one.
        const CHOSEN: Option<usize> = None;

        /// The type, or for a stand-in the one that the host holds its constants in.
        fn elem() -> Elem;
    }
}

/// A scalar or a [`Vector`](crate::prelude::Vector).
#[diagnostic::on_unimplemented(
    message = "a kernel needs a number or a vector here, and not a `{Self}`",
    note = "for another type, an operator's `impl` needs `#[cube]`, and `fold` does what `sum` and `product` do"
)]
#[cube]
pub trait CubePrimitive:
    CubeType<ExpandType = Expand<Self>>
    + SliceItem<Primitive = Self>
    + sealed::Lanes
    + Copy
    + Debug
    + Default
    + Display
    + PartialEq
    + Send
    + Sync
    + 'static
{
    /// One lane.
    type Scalar: Scalar;
    /// A `bool` for each lane.
    type Mask: CubePrimitive;
    /// A `u32` for each lane.
    type Count: CubePrimitive;

    /// Converts each lane as `as` does. A scalar fills a vector, and a `bool` is `value != 0`.
    fn cast_from<From: CubePrimitive>(value: From) -> Self {
        intrinsic!(
            Self::from_lanes(|lane| eval::cast(value.lane(lane), host_elem::<Self>())),
            |scope| {
                let (from, to) = (From::width(), Self::width());
                if from != 1 && from != to {
                    scope.error(format_args!("cannot cast {from} lanes to {to}"));
                }
                scope.map::<Self, 1>([value.lanes(scope)], |b, [x]| b.cast(x, scope.elem::<Self>()))
            }
        )
    }

    /// The same bytes as another type of the same size, low lanes first.
    fn reinterpret<From: CubePrimitive>(value: From) -> Self {
        intrinsic!(reinterpret_on_host(value), |scope| {
            let bits = |elem: Elem, width: usize| elem.bits() as usize * width;
            let (from, to) = (scope.elem::<From>(), scope.elem::<Self>());
            let sizes = (bits(from, From::width()), bits(to, Self::width()));
            if sizes.0 != sizes.1 || from == Elem::Bool || to == Elem::Bool {
                scope.error(format_args!(
                    "cannot reinterpret {} bits of {from} as {} bits of {to}",
                    sizes.0, sizes.1
                ));
                return None;
            }
            let lanes = value.lanes(scope);
            Expand::<Self>::new(scope.build(|b| recipes::reinterpret(b, &lanes, to)))
        })
    }
}

/// The type of a `T`'s lanes, in a launch that has `chosen` these.
pub(crate) fn elem_among<T: CubePrimitive>(chosen: &[Elem]) -> Elem {
    <T::Scalar as sealed::Typed>::CHOSEN
        .map_or_else(<T::Scalar as sealed::Typed>::elem, |id| chosen[id])
}

/// The type of a `T`'s lanes, which the host must know.
pub(crate) fn host_only<T: CubePrimitive>() -> Elem {
    let problem =
        "the host cannot compute in a type that a launch chooses: move this out of `comptime!`";
    assert!(<T::Scalar as sealed::Typed>::CHOSEN.is_none(), "{problem}");
    <T::Scalar as sealed::Typed>::elem()
}

/// The type in which the host holds a `T`'s lanes.
fn host_elem<T: CubePrimitive>() -> Elem {
    host_only::<T>().storage()
}

fn reinterpret_on_host<From: CubePrimitive, To: CubePrimitive>(value: From) -> To {
    let (from, to) = (host_elem::<From>(), host_elem::<To>());
    let lane_bytes = |lane| value.lane(lane).to_int().to_le_bytes().into_iter().take(from.size());
    let bytes: Vec<u8> = (0..From::width()).flat_map(lane_bytes).collect();
    assert_eq!(bytes.len(), to.size() * To::width(), "reinterpreting needs equal sizes");
    To::from_lanes(|lane| {
        let bytes = bytes[lane * to.size()..][..to.size()].iter();
        Const::from_wide_bits(to, bytes.rfold(0, |bits, &byte| bits << 8 | u128::from(byte)))
    })
}

/// A number or a `bool`.
pub trait Scalar:
    CubePrimitive<Scalar = Self, Mask = bool, Count = u32>
    + crate::launch::LaunchArg<Key = ()>
    + sealed::Typed
    + PartialOrd
{
    /// The unsigned integer of the same size.
    #[doc(hidden)]
    type Bits: Scalar;
}

/// An integer or a float.
///
/// It also has `a.min(b)`, `a.max(b)` and `a.clamp(min, max)`, which mean what Rust's do.
#[cube]
pub trait Numeric:
    Scalar
    + Ordered
    + NumberMath
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
    + DivAssign
    + RemAssign
{
    /// `value as Self`.
    fn from_int(value: i64) -> Self {
        Self::cast_from(value)
    }

    /// 0.
    fn zero() -> Self {
        Self::from_int(0)
    }

    /// 1.
    fn one() -> Self {
        Self::from_int(1)
    }

    /// The least finite value.
    fn min_value() -> Self {
        intrinsic!(Self::from_lanes(|_| Const::min_value(host_elem::<Self>())), |scope| {
            Expand::<Self>::new([
                scope.build(|b| b.constant(Const::min_value(scope.elem::<Self>())))
            ])
        })
    }

    /// The greatest finite value.
    fn max_value() -> Self {
        intrinsic!(Self::from_lanes(|_| Const::max_value(host_elem::<Self>())), |scope| {
            Expand::<Self>::new([
                scope.build(|b| b.constant(Const::max_value(scope.elem::<Self>())))
            ])
        })
    }
}

/// An integer.
pub trait Int:
    Numeric
    + IntMath
    + Eq
    + Not<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
    + BitAndAssign
    + BitOrAssign
    + BitXorAssign
    + ShlAssign<u32>
    + ShrAssign<u32>
{
}

/// A float.
#[cube]
pub trait Float: Numeric + FloatMath + Neg<Output = Self> {
    /// Positive infinity. `e4m3` has none, and this is its greatest value.
    const INFINITY: Self;
    /// Negative infinity, or the least `e4m3`.
    const NEG_INFINITY: Self;
    /// Not a number.
    const NAN: Self;

    /// `value as Self`.
    fn new(value: f32) -> Self {
        Self::cast_from(value)
    }
}

/// One `impl` serves them all, so that rustc knows a literal's expanded form before it knows its type.
#[diagnostic::do_not_recommend]
impl<T: sealed::Primitive> CubeType for T
where
    std::marker::PhantomData<T>: sealed::Listed,
{
    type ExpandType = Expand<T>;

    fn lift(&self, scope: &Scope) -> Expand<T> {
        Expand::constant(*self, scope)
    }
}

/// Makes a type that has [`sealed::Lanes`] a [`CubePrimitive`].
macro_rules! primitive {
    ([$($generics:tt)*] $ty:ty: $scalar:ty, $mask:ty, $count:ty) => {
        impl<$($generics)*> $crate::primitive::sealed::Primitive for $ty {}
        impl<$($generics)*> $crate::primitive::sealed::Listed for std::marker::PhantomData<$ty> {}

        impl<$($generics)*> SliceItem for $ty {
            type Primitive = Self;
        }

        impl<$($generics)*> CubePrimitive for $ty {
            type Scalar = $scalar;
            type Mask = $mask;
            type Count = $count;
        }
    };
}
pub(crate) use primitive;

macro_rules! scalars {
    ($($ty:ty, $bits:ty, $elem:expr, $is_size:literal, $to_const:expr, $from_const:expr;)*) => {$(
        primitive!([] $ty: Self, bool, u32);

        impl Scalar for $ty {
            type Bits = $bits;
        }

        impl sealed::Typed for $ty {
            const IS_SIZE: bool = $is_size;

            fn elem() -> Elem {
                $elem
            }
        }

        impl sealed::Lanes for $ty {
            fn width() -> usize {
                1
            }

            fn lane(self, _: usize) -> Const {
                $to_const(self)
            }

            fn from_lanes(mut lane: impl FnMut(usize) -> Const) -> Self {
                $from_const(lane(0).to_int())
            }
        }

        impl<'a> Pass<&'a $ty> for &$ty {
            fn pass(self, scope: &Scope) -> Ref<'a, $ty, false> {
                Ref::new((*self).into_expand(scope))
            }
        }

        /// A branch may choose among references to comptime numbers.
        impl<'a> IntoExpand for &'a $ty {
            type Expand = Ref<'a, $ty, false>;

            fn into_expand(self, scope: &Scope) -> Self::Expand {
                CubeType::lift(&self, scope)
            }
        }
    )*};
}

/// A kernel's `usize` and `isize` are as wide as the host's, which has 32 bits in a browser.
pub(crate) const USIZE: Elem = if usize::BITS == 64 { Elem::U64 } else { Elem::U32 };
const ISIZE: Elem = if isize::BITS == 64 { Elem::I64 } else { Elem::I32 };

scalars! {
    bool, bool, Elem::Bool, false, Const::from, |bits| bits != 0;
    i8, u8, Elem::I8, false, Const::from, |bits| bits as i8;
    i16, u16, Elem::I16, false, Const::from, |bits| bits as i16;
    i32, u32, Elem::I32, false, Const::from, |bits| bits as i32;
    i64, u64, Elem::I64, false, Const::from, |bits| bits as i64;
    u8, u8, Elem::U8, false, Const::from, |bits| bits as u8;
    u16, u16, Elem::U16, false, Const::from, |bits| bits as u16;
    u32, u32, Elem::U32, false, Const::from, |bits| bits as u32;
    u64, u64, Elem::U64, false, Const::from, |bits| bits as u64;
    i128, u128, Elem::I128, false, Const::from, |bits| bits;
    u128, u128, Elem::U128, false, Const::from, |bits| bits as u128;
    usize, usize, USIZE, true, |x| Const::from_int(USIZE, x as i128), |bits| bits as usize;
    isize, usize, ISIZE, true, |x| Const::from_int(ISIZE, x as i128), |bits| bits as isize;
    e4m3, u8, Elem::E4M3, false, Const::from, |bits| e4m3::from_bits(bits as u8);
    e5m2, u8, Elem::E5M2, false, Const::from, |bits| e5m2::from_bits(bits as u8);
    f16, u16, Elem::F16, false, Const::from, |bits| f16::from_bits(bits as u16);
    bf16, u16, Elem::BF16, false, Const::from, |bits| bf16::from_bits(bits as u16);
    f32, u32, Elem::F32, false, Const::from, |bits| f32::from_bits(bits as u32);
    f64, u64, Elem::F64, false, Const::from, |bits| f64::from_bits(bits as u64);
}

/// Calls a macro with every number type.
macro_rules! with_numbers {
    ($each:ident) => {
        $each!(ints: i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize; floats: $crate::e4m3, $crate::e5m2, half::f16, half::bf16, f32, f64);
    };
}
pub(crate) use with_numbers;

macro_rules! numbers {
    (ints: $($int:ty),*; floats: $($float:ty),*) => {
        $(impl Numeric for $int {}
        impl Int for $int {}
        impl IntMath for $int {})*

        $(impl Numeric for $float {}
        impl FloatMath for $float {})*
    };
}

with_numbers!(numbers);

macro_rules! floats {
    ($greatest:ident, $least:ident: $($float:ty),*) => {$(
        impl Float for $float {
            const INFINITY: Self = <$float>::$greatest;
            const NEG_INFINITY: Self = <$float>::$least;
            const NAN: Self = <$float>::NAN;
        }
    )*};
}

floats!(INFINITY, NEG_INFINITY: e5m2, f16, bf16, f32, f64);
floats!(MAX, MIN: e4m3);

impl<T: Numeric> Ordered for T {}
impl<T: Numeric> NumberMath for T {}
