//! Types that exist for the compiler's sake: `tf32`, and those that a launch decides.

use crate::math::FloatMath;
use crate::prelude::{CubePrimitive, CubeType, Float, Numeric, Scalar, Size};
use crate::primitive::{primitive, sealed};
use crate::slice::SliceItem;
use crate::trace::{Expand, Scope};
use cubecl_ir::{Const, Elem, eval};
use std::cell::Cell;
use std::fmt;
use std::ops::*;

/// How many of a kernel's type parameters its launch may decide, of each kind.
pub(crate) const MAX_DECIDED: usize = 8;

/// What a launch gave for its kernel's [`LaunchSize`]s and [`LaunchElem`]s.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LaunchTypes {
    pub widths: [u8; MAX_DECIDED],
    pub elems: [Elem; MAX_DECIDED],
}

impl LaunchTypes {
    pub const UNSET: Self = Self { widths: [1; MAX_DECIDED], elems: [Elem::F32; MAX_DECIDED] };
}

thread_local! {
    /// Those of the launch in progress. Not in the scope, because `comptime!` code reads them too.
    pub(crate) static LAUNCH_TYPES: Cell<LaunchTypes> = const { Cell::new(LaunchTypes::UNSET) };
}

/// A kernel's `ID`th [`Size`] parameter.
#[derive(Clone, Copy)]
pub struct LaunchSize<const ID: usize>;

impl<const ID: usize> crate::vector::sealed::Width for LaunchSize<ID> {
    fn get() -> usize {
        LAUNCH_TYPES.get().widths[ID].into()
    }
}

impl<const ID: usize> Size for LaunchSize<ID> {}

/// A kernel's `ID`th type parameter that is named by a `#[__define]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct LaunchElem<const ID: usize>(f64);

/// An `f32` of which a [`Matrix`](crate::cmma::Matrix) product uses only ten bits of mantissa.
/// Everywhere else it is an `f32`, and such a matrix loads from a slice of `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
#[allow(non_camel_case_types)]
pub struct tf32(f32);

macro_rules! floats {
    ($([$($generics:tt)*] $ty:ty: $inner:ident = $elem:expr;)*) => {$(
        primitive!([$($generics)*] $ty: Self, bool, u32);

        impl<$($generics)*> sealed::Typed for $ty {
            fn elem() -> Elem {
                $elem
            }
        }

        impl<$($generics)*> sealed::Lanes for $ty {
            fn width() -> usize {
                1
            }

            fn lane(self, _: usize) -> Const {
                eval::cast(self.0.into(), $elem.storage())
            }

            fn from_lanes(mut lane: impl FnMut(usize) -> Const) -> Self {
                Self(lane(0).to_float() as $inner)
            }
        }

        impl<$($generics)*> Scalar for $ty {
            type Bits = u32;
        }

        impl<$($generics)*> Numeric for $ty {}
        impl<$($generics)*> FloatMath for $ty {}
        impl<$($generics)*> Float for $ty {
            const INFINITY: Self = Self($inner::INFINITY);
            const NEG_INFINITY: Self = Self($inner::NEG_INFINITY);
            const NAN: Self = Self($inner::NAN);
        }

        impl<$($generics)*> fmt::Display for $ty {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl<$($generics)*> Neg for $ty {
            type Output = Self;

            fn neg(self) -> Self {
                Self(-self.0)
            }
        }

        operator!([$($generics)*] $ty: Add add AddAssign add_assign);
        operator!([$($generics)*] $ty: Sub sub SubAssign sub_assign);
        operator!([$($generics)*] $ty: Mul mul MulAssign mul_assign);
        operator!([$($generics)*] $ty: Div div DivAssign div_assign);
        operator!([$($generics)*] $ty: Rem rem RemAssign rem_assign);
    )*};
}

macro_rules! operator {
    ([$($generics:tt)*] $ty:ty: $Op:ident $op:ident $Assign:ident $assign:ident) => {
        impl<$($generics)*> $Op for $ty {
            type Output = Self;

            fn $op(self, other: Self) -> Self {
                Self(self.0.$op(other.0))
            }
        }

        impl<$($generics)*> $Assign for $ty {
            fn $assign(&mut self, other: Self) {
                self.0.$assign(other.0);
            }
        }
    };
}

floats! {
    [] tf32: f32 = Elem::TF32;
    [const ID: usize] LaunchElem<ID>: f64 = LAUNCH_TYPES.get().elems[ID];
}
