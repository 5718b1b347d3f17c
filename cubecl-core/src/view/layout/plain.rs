//! The layout that changes nothing.

use crate::Error;
use crate::prelude::*;
use crate::view::{BufferDescription, Coords1d, Layout, ViewLayoutLaunchArg};

/// The first `len` items of a slice, as they are.
#[derive(CubeType, CubeLaunch, Clone, Copy, Debug)]
pub struct PlainLayout {
    len: usize,
}

#[cube]
impl PlainLayout {
    /// Positions below `len`.
    pub fn new(len: usize) -> Self {
        Self { len }
    }
}

#[cube]
impl Layout for PlainLayout {
    type Coordinates = Coords1d;
    type SourceCoordinates = Coords1d;

    fn to_source_pos(&self, pos: usize) -> usize {
        pos
    }

    fn to_source_pos_checked(&self, pos: usize) -> (usize, bool) {
        (pos, pos < self.len)
    }

    fn shape(&self) -> usize {
        self.len
    }
}

/// Fits a contiguous tensor.
impl ViewLayoutLaunchArg for PlainLayout {
    fn fit((): (), buffer: BufferDescription) -> Result<impl Argument<Self>, Error> {
        match buffer.runs()?[..] {
            [(len, 1)] => Ok(Self::new(len)),
            _ => Err(buffer.refusal("is not contiguous, as a plain layout needs")),
        }
    }
}
