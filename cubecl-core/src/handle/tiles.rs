//! A tensor as the argument for a kernel's `TensorMap`.

use super::{RawTensor, TensorHandle};
use crate::launch::KernelLauncher;
use crate::pipeline::TensorMapKey;
use crate::pipeline::{Swizzle, TensorMap};
use crate::prelude::*;
use smallvec::SmallVec;
use std::marker::PhantomData;

/// The argument for a `&TensorMap<T>`, or if `MUT` for a `&mut TensorMap<T>`.
#[derive(Debug)]
pub struct Tiles<'a, T, const MUT: bool> {
    tensor: RawTensor<'a>,
    tile: SmallVec<[u32; 5]>,
    swizzle: Swizzle,
    element: PhantomData<T>,
}

impl<T: Element> TensorHandle<T> {
    /// The tensor as tiles of the shape `tile`, for a kernel to load.
    ///
    /// The launch checks that there are 1 to 5 axes, none empty; that the last is contiguous and the
    /// other strides are multiples of 16 bytes; and that a tile is at most 256 long on each axis, and
    /// on the last a multiple of 16 bytes, or one line if it is swizzled.
    pub fn tiles(&self, tile: &[u32], swizzle: Swizzle) -> Tiles<'_, T, false> {
        self.raw().tiles(tile, swizzle)
    }

    /// [`tiles`](Self::tiles), for a kernel to store too. The tensor's last axis is then a multiple
    /// of 16 bytes as well.
    pub fn tiles_mut(&mut self, tile: &[u32], swizzle: Swizzle) -> Tiles<'_, T, true> {
        self.raw_mut().tiles(tile, swizzle)
    }
}

impl<'a> RawTensor<'a> {
    /// Why TMA cannot load such tiles, or also store them if they are `stored`.
    pub fn tiles_refusal(
        &self,
        tile: &[u32],
        swizzle: Swizzle,
        stored: bool,
    ) -> Option<&'static str> {
        TensorMapKey::refusal(self.binding, &self.axes, tile, swizzle, stored)
    }

    /// See [`TensorHandle::tiles`]. The launch checks `T`.
    pub fn tiles<T, const MUT: bool>(self, tile: &[u32], swizzle: Swizzle) -> Tiles<'a, T, MUT> {
        Tiles { tensor: self, tile: tile.into(), swizzle, element: PhantomData }
    }
}

impl<T: Numeric, const MUT: bool> Argument<&TensorMap<T>> for Tiles<'_, T, MUT> {
    fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> TensorMapKey
    where
        Self: 'a,
    {
        let Self { tensor, tile, swizzle, .. } = self;
        TensorMapKey::register::<T>(tensor.binding, &tensor.axes, &tile, swizzle, MUT, launcher)
    }
}

impl<T: Numeric> Argument<&mut TensorMap<T>> for Tiles<'_, T, true> {
    fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> TensorMapKey
    where
        Self: 'a,
    {
        self.tensor.require_writable(launcher);
        Argument::<&TensorMap<T>>::register(self, launcher)
    }
}
