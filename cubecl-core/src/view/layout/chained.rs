//! One layout after another.

use crate::Error;
use crate::prelude::*;
use crate::view::{BufferDescription, Layout, ViewLayoutLaunchArg};

/// Sends coordinates through `First`, and what that gives through `Second`. They are in bounds if
/// they are in both.
#[derive(CubeType, CubeLaunch, Clone, Debug)]
pub struct ChainedLayout<First: CubeType, Second: CubeType> {
    // Public, so that `ChainedLayoutLaunch::new` is.
    #[doc(hidden)]
    pub first: First,
    #[doc(hidden)]
    pub second: Second,
}

#[cube]
impl<First: CubeType, Second: CubeType> ChainedLayout<First, Second> {
    /// Joins two layouts, of which `second` is nearer to memory.
    pub fn new(first: First, second: Second) -> Self {
        Self { first, second }
    }
}

#[cube]
impl<First, Second> Layout for ChainedLayout<First, Second>
where
    First: Layout,
    Second: Layout<Coordinates = First::SourceCoordinates>,
{
    type Coordinates = First::Coordinates;
    type SourceCoordinates = Second::SourceCoordinates;

    fn to_source_pos(&self, pos: First::Coordinates) -> Second::SourceCoordinates {
        self.second.to_source_pos(self.first.to_source_pos(pos))
    }

    fn to_source_pos_checked(&self, pos: First::Coordinates) -> (Second::SourceCoordinates, bool) {
        let (between, in_first) = self.first.to_source_pos_checked(pos);
        let (source, in_second) = self.second.to_source_pos_checked(between);
        (source, in_first && in_second)
    }

    fn shape(&self) -> First::Coordinates {
        self.first.shape()
    }

    fn may_overlap(&self) -> comptime_type!(bool) {
        let (first, second) = (self.first.may_overlap(), self.second.may_overlap());
        comptime!(first || second)
    }
}

/// Takes the first layout's argument, and the options with which to fit the second.
impl<First, Second, A, Options> ViewLayoutLaunchArg<ChainedLayoutLaunch<A, Options>>
    for ChainedLayout<First, Second>
where
    First: Layout + LaunchArg,
    Second: ViewLayoutLaunchArg<Options, Coordinates = First::SourceCoordinates>,
    A: Argument<First>,
{
    fn fit(
        ChainedLayoutLaunch(first, options): ChainedLayoutLaunch<A, Options>,
        buffer: BufferDescription,
    ) -> Result<impl Argument<Self>, Error> {
        Ok(ChainedLayoutLaunch::new(first, Second::fit(options, buffer)?))
    }
}
