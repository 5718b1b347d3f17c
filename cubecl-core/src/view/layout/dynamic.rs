//! From coordinates whose type has a rank to those whose type has none.

use crate::Error;
use crate::prelude::*;
use crate::view::coordinates::map_each;
use crate::view::sealed::Sealed;
use crate::view::{BufferDescription, CoordsDyn, Layout, ViewLayoutLaunchArg};

/// Coordinates that can be flattened into a `Sequence<i32>`: a `u32`, an `i32` or a `usize`, a
/// `Sequence` of integers, or a tuple of up to five of any of these.
#[cube]
pub trait IntoDyn: CubeType + Sealed + Sized {
    /// Each number `as i32`, in order.
    fn into_dyn(self) -> Sequence<i32>;
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        #[cube]
        impl IntoDyn for $number {
            fn into_dyn(self) -> Sequence<i32> {
                let mut flat = Sequence::<i32>::new();
                flat.push(i32::cast_from(self));
                flat
            }
        }
    )*};
}

numbers!(u32, i32, usize);

#[cube]
impl<T: Int> IntoDyn for Sequence<T> {
    fn into_dyn(self) -> Sequence<i32> {
        map_each(&self, |number| i32::cast_from(number))
    }
}

macro_rules! tuples {
    ($($($at:tt $T:ident),*;)*) => {$(
        #[cube]
        impl<$($T: IntoDyn),*> IntoDyn for ($($T,)*) {
            fn into_dyn(self) -> Sequence<i32> {
                let mut flat = Sequence::<i32>::new();
                $(append(&mut flat, self.$at.into_dyn());)*
                flat
            }
        }
    )*};
}

tuples! {
    0 A;
    0 A, 1 B;
    0 A, 1 B, 2 C;
    0 A, 1 B, 2 C, 3 D;
    0 A, 1 B, 2 C, 3 D, 4 E;
}

#[cube]
fn append(list: &mut Sequence<i32>, more: Sequence<i32>) {
    for number in more {
        list.push(number);
    }
}

/// The layout `L`, with its source coordinates flattened by [`IntoDyn`].
#[derive(CubeType, CubeLaunch, Clone, Debug)]
pub struct IntoDynLayout<L: Layout<SourceCoordinates: IntoDyn>> {
    #[doc(hidden)]
    pub layout: L,
}

/// The layout `L`, whose source is a pair of a position `P` and offsets `O`, with each of those
/// flattened by [`IntoDyn`]. A convolution's window and the tap in it are such a pair.
#[derive(CubeType, CubeLaunch, Clone, Debug)]
pub struct IntoDyn2Layout<L: Layout<SourceCoordinates = (P, O)>, P: IntoDyn, O: IntoDyn> {
    #[doc(hidden)]
    pub layout: L,
}

#[cube]
fn flatten<C: IntoDyn>(source: C) -> CoordsDyn {
    source.into_dyn()
}

#[cube]
fn flatten_both<P: IntoDyn, O: IntoDyn>((position, offsets): (P, O)) -> (CoordsDyn, CoordsDyn) {
    (position.into_dyn(), offsets.into_dyn())
}

macro_rules! wrappers {
    ($([$($generics:tt)*] $layout:ty, $launch:ident: $convert:ident -> $source:ty;)*) => {$(
        #[cube]
        impl<$($generics)*> $layout {
            /// Wraps `layout`, whose shape and bounds are unchanged.
            pub fn new(layout: L) -> Self {
                Self { layout }
            }
        }

        #[cube]
        impl<$($generics)*> Layout for $layout {
            type Coordinates = L::Coordinates;
            type SourceCoordinates = $source;

            fn to_source_pos(&self, pos: L::Coordinates) -> $source {
                $convert(self.layout.to_source_pos(pos))
            }

            fn to_source_pos_checked(&self, pos: L::Coordinates) -> ($source, bool) {
                let (source, in_bounds) = self.layout.to_source_pos_checked(pos);
                ($convert(source), in_bounds)
            }

            fn shape(&self) -> L::Coordinates {
                self.layout.shape()
            }

            fn is_in_bounds(&self, pos: L::Coordinates) -> bool {
                self.layout.is_in_bounds(pos)
            }

            fn may_overlap(&self) -> comptime_type!(bool) {
                self.layout.may_overlap()
            }
        }

        /// Takes the options with which to fit `L`.
        impl<Options, $($generics)*> ViewLayoutLaunchArg<$launch<Options>> for $layout
        where
            L: ViewLayoutLaunchArg<Options>,
        {
            fn fit(
                $launch(options): $launch<Options>,
                buffer: BufferDescription,
            ) -> Result<impl Argument<Self>, Error> {
                L::fit(options, buffer).map($launch::new)
            }
        }
    )*};
}

wrappers! {
    [L: Layout<SourceCoordinates: IntoDyn>] IntoDynLayout<L>, IntoDynLayoutLaunch:
        flatten -> CoordsDyn;
    [L: Layout<SourceCoordinates = (P, O)>, P: IntoDyn, O: IntoDyn] IntoDyn2Layout<L, P, O>,
        IntoDyn2LayoutLaunch: flatten_both -> (CoordsDyn, CoordsDyn);
}
