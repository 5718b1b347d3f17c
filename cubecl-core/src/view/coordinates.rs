//! What layouts take and give.

use crate::prelude::*;
use crate::target::elem_of;
use crate::view::refusal::require_rank;
use crate::view::sealed::Sealed;

/// A position in a slice.
pub type Coords1d = usize;

/// A row and a column.
pub type Coords2d = (u32, u32);

/// A position on three axes, outermost first.
pub type Coords3d = (u32, u32, u32);

/// A position on four axes, outermost first.
pub type Coords4d = (u32, u32, u32, u32);

/// A position on as many axes as a launch decides, outermost first. A negative one is out of bounds.
pub type CoordsDyn = Sequence<i32>;

/// A number for each axis: a `u32`, an `i32` or a `usize`, or a tuple or a `Sequence` of those.
///
/// A layout may take any type. Only these can also be sliced, permuted and broadcast.
#[cube]
pub trait Coordinates: CubeType + Clone + Sealed + 'static {
    /// The number of axes, if the type decides it.
    #[doc(hidden)]
    const RANK: Option<usize>;

    /// Each number `as usize`, so that a negative one is past any bound.
    #[doc(hidden)]
    fn axes(&self) -> Sequence<usize>;

    /// The inverse of [`axes`](Self::axes).
    #[doc(hidden)]
    fn from_axes(axes: Sequence<usize>) -> Self;

    /// The [`axes`](Self::axes) of a shape, where a negative one is empty.
    #[doc(hidden)]
    fn lengths(&self) -> Sequence<usize>;
}

#[cube]
fn length<T: Int>(number: T) -> usize {
    let elem = elem_of::<T>();
    let signed = comptime!(elem.is_signed());
    usize::cast_from(if signed { number.max(T::from_int(0)) } else { number })
}

/// Whether each axis of `pos` is below that of `shape`.
#[cube]
pub(crate) fn is_within(pos: &Sequence<usize>, shape: &Sequence<usize>) -> bool {
    require_rank(pos.len(), shape.len());
    let mut within = true;
    for (at, len) in pos.iter().zip(shape.iter()) {
        within &= *at < *len;
    }
    within
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        #[cube]
        impl Coordinates for $number {
            const RANK: Option<usize> = Some(1);

            fn axes(&self) -> Sequence<usize> {
                let mut axes = Sequence::<usize>::new();
                axes.push(usize::cast_from(*self));
                axes
            }

            fn from_axes(axes: Sequence<usize>) -> Self {
                require_rank(axes.len(), 1);
                Self::cast_from(axes[0])
            }

            fn lengths(&self) -> Sequence<usize> {
                length(*self).axes()
            }
        }
    )*};
}

numbers!(u32, i32, usize);

macro_rules! tuples {
    ($($rank:literal: $($at:tt $T:ident),*;)*) => {$(
        #[cube]
        impl<$($T: Coordinates + Int),*> Coordinates for ($($T,)*) {
            const RANK: Option<usize> = Some($rank);

            fn axes(&self) -> Sequence<usize> {
                let mut axes = Sequence::<usize>::new();
                $(axes.push(usize::cast_from(self.$at));)*
                axes
            }

            fn from_axes(axes: Sequence<usize>) -> Self {
                require_rank(axes.len(), $rank);
                ($($T::cast_from(axes[$at]),)*)
            }

            fn lengths(&self) -> Sequence<usize> {
                ($(length(self.$at),)*).axes()
            }
        }
    )*};
}

tuples! {
    2: 0 A, 1 B;
    3: 0 A, 1 B, 2 C;
    4: 0 A, 1 B, 2 C, 3 D;
    5: 0 A, 1 B, 2 C, 3 D, 4 E;
}

#[cube]
impl<T: Coordinates + Int> Coordinates for Sequence<T> {
    const RANK: Option<usize> = None;

    fn axes(&self) -> Sequence<usize> {
        map_each(self, |number| usize::cast_from(number))
    }

    fn from_axes(axes: Sequence<usize>) -> Self {
        map_each(&axes, |axis| T::cast_from(axis))
    }

    fn lengths(&self) -> Sequence<usize> {
        map_each(self, |number| length(number))
    }
}

#[cube]
pub(crate) fn map_each<T: Int, U: Int>(
    numbers: &Sequence<T>,
    change: impl Fn(T) -> U,
) -> Sequence<U> {
    let mut changed = Sequence::<U>::new();
    for number in numbers.iter() {
        changed.push(change(*number));
    }
    changed
}
