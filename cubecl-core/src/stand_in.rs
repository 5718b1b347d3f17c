//! Types that exist for the compiler's sake: `tf32`, and those that a launch decides.

use crate::math::{FloatMath, IntMath};
use crate::prelude::{CubePrimitive, Float, Int, Numeric, Scalar, Size};
use crate::primitive::{primitive, sealed};
use crate::slice::SliceItem;
use cubecl_ir::{Const, Elem};
use std::cell::Cell;
use std::fmt;
use std::ops::*;

/// How many of a kernel's type parameters its launch may decide, of each kind.
pub(crate) const MAX_DECIDED: usize = 8;

/// What a launch gave for its kernel's [`LaunchSize`]s.
pub(crate) type Widths = [u8; MAX_DECIDED];

thread_local! {
    /// Those of the launch in progress. Not in the scope, because `comptime!` code reads them too.
    pub(crate) static LAUNCH_WIDTHS: Cell<Widths> = const { Cell::new([1; MAX_DECIDED]) };
}

/// A kernel's `ID`th [`Size`] parameter.
#[derive(Clone, Copy)]
pub struct LaunchSize<const ID: usize>;

impl<const ID: usize> crate::vector::sealed::Width for LaunchSize<ID> {
    type Lanes<T: Copy + Send + Sync> = [T; crate::vector::MAX_WIDTH];

    fn lanes<T: Copy + Send + Sync>(lane: impl FnMut(usize) -> T) -> Self::Lanes<T> {
        std::array::from_fn(lane)
    }

    fn get() -> usize {
        LAUNCH_WIDTHS.get()[ID].into()
    }
}

impl<const ID: usize> Size for LaunchSize<ID> {}

/// A stand-in for a kernel's type parameter that a `#[define]` names. The launcher and the scope know
/// its type, and the host holds only its constants, such as 0 and infinity.
pub trait Chosen {
    /// The bound that the type must meet.
    const BOUND: &str;

    /// Whether `elem` meets it.
    fn admits(elem: Elem) -> bool;

    /// `elem` for the parameter `name`, or why it cannot be.
    fn choice(name: &str, elem: Elem) -> Result<Elem, String> {
        let refusal = || format!("`{name}` is `{}`, and cannot be {elem}", Self::BOUND);
        Self::admits(elem).then_some(elem).ok_or_else(refusal)
    }
}

macro_rules! chosen {
    ($($name:ident($inner:ty): $bound:literal = $admits:expr;)*) => {$(
        #[doc = concat!("A kernel's `ID`th chosen type, if that is `", $bound, "`.")]
        #[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
        pub struct $name<const ID: usize>($inner);

        impl<const ID: usize> Chosen for $name<ID> {
            const BOUND: &str = $bound;

            fn admits(elem: Elem) -> bool {
                $admits(elem)
            }
        }
    )*};
}

chosen! {
    ChosenNumber(f64): "Numeric" = |elem| elem != Elem::Bool;
    ChosenFloat(f64): "Float" = Elem::is_float;
    ChosenInt(i64): "Int" = Elem::is_int;
}

/// An `f32` of which a [`Matrix`](crate::cmma::Matrix) product uses only ten bits of mantissa.
/// Everywhere else it is an `f32`, and such a matrix loads from a slice of `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
#[allow(non_camel_case_types)]
pub struct tf32(f32);

macro_rules! operators {
    ([$($generics:tt)*] $ty:ty, $other:ty = $inner:expr; $Op:ident $op:ident $Assign:ident $assign:ident $($rest:tt)*) => {
        impl<$($generics)*> $Op<$other> for $ty {
            type Output = Self;

            fn $op(self, other: $other) -> Self {
                Self(self.0.$op($inner(other)))
            }
        }

        impl<$($generics)*> $Assign<$other> for $ty {
            fn $assign(&mut self, other: $other) {
                self.0.$assign($inner(other));
            }
        }

        operators!([$($generics)*] $ty, $other = $inner; $($rest)*);
    };
    ([$($generics:tt)*] $ty:ty, $other:ty = $inner:expr;) => {};
}

macro_rules! numbers {
    ($([$($generics:tt)*] $ty:ty: $inner:ident by $convert:ident = $elem:expr, $chosen:expr;)*) => {$(
        primitive!([$($generics)*] $ty: Self, bool, u32);

        impl<$($generics)*> sealed::Typed for $ty {
            const CHOSEN: Option<usize> = $chosen;

            fn elem() -> Elem {
                $elem
            }
        }

        impl<$($generics)*> sealed::Lanes for $ty {
            fn width() -> usize {
                1
            }

            fn lane(self, _: usize) -> Const {
                self.0.into()
            }

            fn from_lanes(mut lane: impl FnMut(usize) -> Const) -> Self {
                Self(lane(0).$convert() as $inner)
            }
        }

        impl<$($generics)*> Scalar for $ty {
            type Bits = u32;
        }

        impl<$($generics)*> Numeric for $ty {}

        impl<$($generics)*> fmt::Display for $ty {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        operators!([$($generics)*] $ty, Self = |other: Self| other.0;
            Add add AddAssign add_assign Sub sub SubAssign sub_assign Mul mul MulAssign mul_assign
            Div div DivAssign div_assign Rem rem RemAssign rem_assign);
    )*};
}

numbers! {
    [] tf32: f32 by to_float = Elem::TF32, None;
    [const ID: usize] ChosenNumber<ID>: f64 by to_float = Elem::F64, Some(ID);
    [const ID: usize] ChosenFloat<ID>: f64 by to_float = Elem::F64, Some(ID);
    [const ID: usize] ChosenInt<ID>: i64 by to_int = Elem::I64, Some(ID);
}

macro_rules! floats {
    ($([$($generics:tt)*] $ty:ty: $inner:ident;)*) => {$(
        impl<$($generics)*> FloatMath for $ty {}
        impl<$($generics)*> Float for $ty {
            const INFINITY: Self = Self($inner::INFINITY);
            const NEG_INFINITY: Self = Self($inner::NEG_INFINITY);
            const NAN: Self = Self($inner::NAN);
        }

        impl<$($generics)*> Neg for $ty {
            type Output = Self;

            fn neg(self) -> Self {
                Self(-self.0)
            }
        }
    )*};
}

floats! {
    [] tf32: f32;
    [const ID: usize] ChosenFloat<ID>: f64;
}

impl<const ID: usize> Eq for ChosenInt<ID> {}
impl<const ID: usize> IntMath for ChosenInt<ID> {}
impl<const ID: usize> Int for ChosenInt<ID> {}

impl<const ID: usize> Not for ChosenInt<ID> {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}

operators!([const ID: usize] ChosenInt<ID>, Self = |other: Self| other.0;
    BitAnd bitand BitAndAssign bitand_assign BitOr bitor BitOrAssign bitor_assign
    BitXor bitxor BitXorAssign bitxor_assign);
operators!([const ID: usize] ChosenInt<ID>, u32 = std::convert::identity;
    Shl shl ShlAssign shl_assign Shr shr ShrAssign shr_assign);
