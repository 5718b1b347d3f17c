//! Slices that are indexed through a layout.
//!
//! A view's two fields have no names, so that generated code calls its buffer what the user does.

use crate::intrinsic;
use crate::pipeline::copy_async;
use crate::prelude::*;
use crate::target::{is_checked, require};
use crate::view::{ChainedLayout, Coordinates, Coords1d, Layout, SlicedLayout, VirtualLayout};

/// A slice of `E` that is read by coordinates `C`.
///
/// As a kernel's parameter, by value or by reference, it takes a `&TensorHandle`, a `&Buffer`, a
/// `BufferSlice`, or a [`ViewLaunch`](super::ViewLaunch) that names a layout.
#[derive(CubeType)]
pub struct View<'a, E: CubePrimitive, C: CubeType + 'static>(&'a [E], VirtualLayout<C, Coords1d>);

/// A slice of `E` that is read and written by coordinates `C`.
///
/// As a kernel's parameter, it takes the mutable forms of what a [`View`] does.
#[derive(CubeType)]
pub struct ViewMut<'a, E: CubePrimitive, C: CubeType + 'static>(
    &'a mut [E],
    VirtualLayout<C, Coords1d>,
);

impl<E: CubePrimitive, C: CubeType + 'static> Clone for View<'_, E, C> {
    fn clone(&self) -> Self {
        Self(self.0, self.1.clone())
    }
}

macro_rules! readers {
    ($($view:ident($($mut:tt)?) lends $borrow:lifetime),*) => {$(
        #[cube]
        impl<'a, E: CubePrimitive, C: CubeType + 'static> $view<'a, E, C> {
            /// Sees `buffer` through `layout`.
            pub fn new<L>(buffer: &'a $($mut)? [E], layout: L) -> Self
            where
                L: Layout<Coordinates = C, SourceCoordinates = Coords1d> + 'static,
            {
                Self(buffer, VirtualLayout::new(layout))
            }

            /// The extent of each coordinate.
            pub fn shape(&self) -> C {
                self.1.shape()
            }

            /// Whether `pos` is within the layout's bounds.
            pub fn is_in_bounds(&self, pos: C) -> bool {
                self.1.is_in_bounds(pos)
            }

            /// The index in the slice of the item at `pos`, which is in bounds.
            pub fn item_index(&self, pos: C) -> usize {
                self.1.to_source_pos(pos)
            }

            /// The item at `pos`. Out of the layout's bounds, it faults as a slice's index does.
            #[track_caller]
            pub fn read(&self, pos: C) -> E {
                let (index, in_bounds) = locate(&self.1, pos);
                intrinsic!(self.0[valid(index, in_bounds)], |scope| {
                    __cube::read(&self.0.index_if(index, in_bounds, scope), scope)
                })
            }

            /// The item at `pos`, or zero if that is out of bounds.
            #[track_caller]
            pub fn read_checked(&self, pos: C) -> E {
                self.read_masked(pos, E::cast_from(0u32))
            }

            /// The item at `pos`, or `fallback` if that is out of bounds.
            #[track_caller]
            pub fn read_masked(&self, pos: C, fallback: E) -> E {
                let (index, in_bounds) = self.1.to_source_pos_checked(pos);
                if in_bounds { self.0[index] } else { fallback }
            }

            /// This view, seen through one more layout. The bounds of both apply.
            pub fn view<L>(&self, layout: L) -> View<$borrow, E, L::Coordinates>
            where
                L: Layout<Coordinates: 'static, SourceCoordinates = C> + 'static,
            {
                View::new(&*self.0, ChainedLayout::new(layout, self.1.clone()))
            }

            /// The window of `shape` that starts at `origin`. Any part of it that hangs over this
            /// view's edge is out of bounds.
            pub fn slice(&self, origin: C, shape: C) -> View<$borrow, E, C>
            where
                C: Coordinates,
            {
                self.view(SlicedLayout::new(origin, shape))
            }
        }
    )*};
}

readers!(View() lends 'a, ViewMut(mut) lends '_);

#[cube]
impl<E: CubePrimitive, C: CubeType + 'static> View<'_, E, C> {
    /// [`copy_async`] of the item at `pos`, or of zeros if that is out of bounds or not `wanted`.
    #[track_caller]
    pub fn copy_async<D: CubePrimitive>(&self, destination: &mut D, pos: C, wanted: bool) {
        let (index, in_bounds) = self.1.to_source_pos_checked(pos);
        copy_async(destination, self.0, index, in_bounds && wanted);
    }
}

#[cube]
impl<E: CubePrimitive, C: CubeType + 'static> ViewMut<'_, E, C> {
    /// Replaces the item at `pos`. Out of the layout's bounds, it faults as a slice's index does.
    #[track_caller]
    pub fn write(&mut self, pos: C, value: E) {
        self.refuse_overlap();
        let (index, in_bounds) = locate(&self.1, pos);
        intrinsic!(self.0[valid(index, in_bounds)] = value, |scope| {
            __cube::assign(&self.0.index_if(index, in_bounds, scope), value, scope)
        })
    }

    /// Replaces the item at `pos`, unless that is out of bounds.
    #[track_caller]
    pub fn write_checked(&mut self, pos: C, value: E) {
        self.write_if(pos, value, true)
    }

    /// Replaces the item at `pos`, if that is `wanted` and in bounds.
    #[track_caller]
    pub fn write_if(&mut self, pos: C, value: E, wanted: bool) {
        self.refuse_overlap();
        let (index, in_bounds) = self.1.to_source_pos_checked(pos);
        if in_bounds && wanted {
            self.0[index] = value;
        }
    }

    /// This view, to pass where one is only read.
    pub fn as_view(&self) -> View<'_, E, C> {
        View(&*self.0, self.1.clone())
    }

    /// [`view`](Self::view), to write through.
    pub fn view_mut<L>(&mut self, layout: L) -> ViewMut<'_, E, L::Coordinates>
    where
        L: Layout<Coordinates: 'static, SourceCoordinates = C> + 'static,
    {
        ViewMut::new(&mut *self.0, ChainedLayout::new(layout, self.1.clone()))
    }

    /// [`slice`](Self::slice), to write through.
    pub fn slice_mut(&mut self, origin: C, shape: C) -> ViewMut<'_, E, C>
    where
        C: Coordinates,
    {
        self.view_mut(SlicedLayout::new(origin, shape))
    }

    #[track_caller]
    fn refuse_overlap(&self) {
        let overlaps = self.1.may_overlap();
        require(comptime!(!overlaps), comptime!("a view that is written may overlap itself".into()))
    }
}

/// Where `pos` is, and whether it is in bounds, which an unchecked launch vouches for.
#[cube]
fn locate<C: CubeType + 'static>(layout: &VirtualLayout<C, Coords1d>, pos: C) -> (usize, bool) {
    if is_checked() { layout.to_source_pos_checked(pos) } else { (layout.to_source_pos(pos), true) }
}

/// The host's form of the fault.
#[track_caller]
fn valid(index: usize, in_bounds: bool) -> usize {
    assert!(in_bounds, "index out of range");
    index
}
