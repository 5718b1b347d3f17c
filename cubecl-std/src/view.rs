//! Slices that are indexed through a layout.

use crate::{Coords1d, Layout, VirtualLayout};
use cubecl_core::pipeline::copy_async;
use cubecl_core::prelude::*;

/// A slice of `E` that is read by coordinates `C`.
#[derive(CubeType)]
pub struct View<'a, E: CubePrimitive, C: CubeType + 'static> {
    buffer: &'a [E],
    layout: VirtualLayout<C, Coords1d>,
}

/// A slice of `E` that is read and written by coordinates `C`.
#[derive(CubeType)]
pub struct ViewMut<'a, E: CubePrimitive, C: CubeType + 'static> {
    buffer: &'a mut [E],
    layout: VirtualLayout<C, Coords1d>,
}

macro_rules! readers {
    ($($view:ident($($mut:tt)?)),*) => {$(
        #[cube]
        impl<'a, E: CubePrimitive, C: CubeType + 'static> $view<'a, E, C> {
            /// Sees `buffer` through `layout`.
            pub fn new<L>(buffer: &'a $($mut)? [E], layout: L) -> Self
            where
                L: Layout<Coordinates = C, SourceCoordinates = Coords1d> + 'static,
            {
                Self { buffer, layout: VirtualLayout::new(layout) }
            }

            /// The extent of each coordinate.
            pub fn shape(&self) -> C {
                self.layout.shape()
            }

            /// Whether `pos` is within the layout's bounds.
            pub fn is_in_bounds(&self, pos: C) -> bool {
                self.layout.is_in_bounds(pos)
            }

            /// The item at `pos`, which must be in bounds.
            pub fn read(&self, pos: C) -> E {
                self.buffer[self.layout.to_source_pos(pos)]
            }

            /// The item at `pos`, or zero if that is out of bounds.
            pub fn read_checked(&self, pos: C) -> E {
                let (index, in_bounds) = self.layout.to_source_pos_checked(pos);
                if in_bounds { self.buffer[index] } else { E::cast_from(0u32) }
            }
        }
    )*};
}

readers!(View(), ViewMut(mut));

#[cube]
impl<E: CubePrimitive, C: CubeType + 'static> View<'_, E, C> {
    /// [`copy_async`] of the item at `pos`, or of zeros if that is out of bounds or not `wanted`.
    pub fn copy_async<D: CubePrimitive>(&self, destination: &mut D, pos: C, wanted: bool) {
        let (index, in_bounds) = self.layout.to_source_pos_checked(pos);
        copy_async(destination, self.buffer, index, in_bounds && wanted);
    }
}

#[cube]
impl<E: CubePrimitive, C: CubeType + 'static> ViewMut<'_, E, C> {
    /// Replaces the item at `pos`, which must be in bounds.
    pub fn write(&mut self, pos: C, value: E) {
        self.buffer[self.layout.to_source_pos(pos)] = value;
    }

    /// Replaces the item at `pos`, unless that is out of bounds.
    pub fn write_checked(&mut self, pos: C, value: E) {
        let (index, in_bounds) = self.layout.to_source_pos_checked(pos);
        if in_bounds {
            self.buffer[index] = value;
        }
    }
}
