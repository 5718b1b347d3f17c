//! A layout that is fitted to a description, with no buffer.

use crate::__cube::{Coerce, KernelLauncher, Ref, Scope, Traced, Walk};
use crate::intrinsic;
use crate::prelude::*;
use crate::view::{BufferDescription, Layout, ViewLayoutLaunchArg};
use std::ops::Deref;

/// A [`ViewLayoutLaunchArg`] as a kernel's own parameter, whose argument carries the description
/// that a view would take from its buffer. It dereferences to `L`, and is the same layout.
#[derive(Clone, Debug)]
pub struct ConcreteLayout<L>(L);

/// The launch argument for a [`ConcreteLayout`].
#[derive(Clone, Debug)]
pub struct ConcreteLayoutLaunch<Options> {
    description: BufferDescription,
    options: Options,
}

impl<Options> ConcreteLayoutLaunch<Options> {
    /// Fits the layout to `description`. The library's own layouts take `()` as `options`.
    pub fn new(description: BufferDescription, options: Options) -> Self {
        Self { description, options }
    }
}

impl<L> Deref for ConcreteLayout<L> {
    type Target = L;

    fn deref(&self) -> &L {
        &self.0
    }
}

#[cube]
impl<L: Layout> Layout for ConcreteLayout<L> {
    type Coordinates = L::Coordinates;
    type SourceCoordinates = L::SourceCoordinates;

    fn to_source_pos(&self, pos: L::Coordinates) -> L::SourceCoordinates {
        self.0.to_source_pos(pos)
    }

    fn to_source_pos_checked(&self, pos: L::Coordinates) -> (L::SourceCoordinates, bool) {
        self.0.to_source_pos_checked(pos)
    }

    fn shape(&self) -> L::Coordinates {
        self.0.shape()
    }

    fn is_in_bounds(&self, pos: L::Coordinates) -> bool {
        self.0.is_in_bounds(pos)
    }

    fn may_overlap(&self) -> comptime_type!(bool) {
        let own = self.0.may_overlap();
        intrinsic!(own, |_| own || self.1)
    }
}

/// The expanded form of a [`ConcreteLayout`], with whether its description may overlap itself.
pub struct ConcreteLayoutExpand<L: CubeType>(L::ExpandType, bool);

crate::expands_to!([L: CubeType] ConcreteLayout<L> => ConcreteLayoutExpand<L>);

impl<L: CubeType> Traced for ConcreteLayoutExpand<L> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        Self(self.0.walk(&other.0, walk), walk.comptime(&self.1, &other.1))
    }
}

impl<L: CubeType> Deref for ConcreteLayoutExpand<L> {
    type Target = L::ExpandType;

    fn deref(&self) -> &L::ExpandType {
        &self.0
    }
}

impl<L: CubeType> Coerce<L> for ConcreteLayout<L> {
    fn coerce(target: ConcreteLayoutExpand<L>, _: &Scope) -> L::ExpandType {
        target.0
    }
}

/// The layout's key and whether its description may overlap itself, unless the launch has failed.
type ConcreteKey<L> = Option<(<L as LaunchArg>::Key, bool)>;

macro_rules! parameters {
    ($($parameter:ty = $wrap:expr;)*) => {$(
        impl<L: LaunchArg> LaunchArg for $parameter {
            type Key = ConcreteKey<L>;

            fn define(key: &Self::Key, scope: &Scope) -> Self::ExpandType {
                let (key, overlaps) = key.as_ref().expect("a launch that has failed is not traced");
                usize::define(&(), scope);
                $wrap(ConcreteLayoutExpand(L::define(key, scope), *overlaps))
            }
        }

        impl<L: ViewLayoutLaunchArg<Options>, Options> Argument<$parameter>
            for ConcreteLayoutLaunch<Options>
        where
            L: 'static,
        {
            fn register<'a>(self, launcher: &mut KernelLauncher<'a>) -> ConcreteKey<L>
            where
                Self: 'a,
            {
                // No buffer widens `usize` for these positions, so their extent must.
                Argument::<usize>::register(self.description.extent(), launcher);
                let overlaps = self.description.may_overlap();
                let fitted = L::fit(self.options, self.description);
                Some((fitted.map_err(|error| launcher.error(error)).ok()?.register(launcher), overlaps))
            }
        }
    )*};
}

parameters! {
    ConcreteLayout<L> = std::convert::identity;
    &ConcreteLayout<L> = Ref::new;
}
