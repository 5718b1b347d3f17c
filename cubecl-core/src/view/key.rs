//! What a kernel is specialised on, of a view whose layout only the launch names.

use crate::__cube::{KernelLauncher, Runtime, Scope};
use crate::prelude::*;
use crate::view::layout::VirtualLayoutExpand;
use crate::view::{Coords1d, Layout, PlainLayout};
use smallbox::space::S16;
use smallbox::{SmallBox, smallbox};
use std::any::Any;
use std::hash::{Hash, Hasher};

/// A layout's type and its key. Two are equal only if both of those are.
pub struct LayoutKey<C>(SmallBox<dyn AnyKey<C>, S16>);

impl<C: CubeType + 'static> LayoutKey<C> {
    /// Adds a layout's argument to a launch.
    pub fn register<'a, L>(layout: impl Argument<L> + 'a, launcher: &mut KernelLauncher<'a>) -> Self
    where
        L: Layout<Coordinates = C, SourceCoordinates = Coords1d> + LaunchArg + 'static,
    {
        Self(smallbox!(KeyOf::<L>(layout.register(launcher))))
    }

    /// Declares the layout of a slice of `len` items.
    pub fn define(&self, len: Runtime<usize>, scope: &Scope) -> VirtualLayoutExpand<C, Coords1d> {
        self.0.define(len, scope)
    }
}

impl LayoutKey<Coords1d> {
    /// The layout of a whole slice. Its bound is the slice's own, so the two checks become one.
    pub fn whole() -> Self {
        Self(smallbox!(Whole))
    }
}

impl<C: CubeType + 'static> PartialEq for LayoutKey<C> {
    fn eq(&self, other: &Self) -> bool {
        self.0.equals(&*other.0)
    }
}

impl<C: CubeType + 'static> Eq for LayoutKey<C> {}

impl<C: CubeType + 'static> Hash for LayoutKey<C> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&*self.0 as &dyn Any).type_id().hash(state);
        self.0.hash_into(state);
    }
}

trait AnyKey<C>: Any + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
    fn hash_into(&self, state: &mut dyn Hasher);
    fn define(&self, len: Runtime<usize>, scope: &Scope) -> VirtualLayoutExpand<C, Coords1d>
    where
        C: CubeType;
}

/// Naming `L` tells apart layouts whose keys have one type.
struct KeyOf<L: LaunchArg>(L::Key);

impl<L> AnyKey<L::Coordinates> for KeyOf<L>
where
    L: Layout<SourceCoordinates = Coords1d> + LaunchArg + 'static,
{
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref::<Self>().is_some_and(|other| self.0 == other.0)
    }

    fn hash_into(&self, mut state: &mut dyn Hasher) {
        self.0.hash(&mut state);
    }

    fn define(
        &self,
        _: Runtime<usize>,
        scope: &Scope,
    ) -> VirtualLayoutExpand<L::Coordinates, usize> {
        VirtualLayoutExpand::new::<L>(L::define(&self.0, scope))
    }
}

struct Whole;

impl AnyKey<Coords1d> for Whole {
    fn equals(&self, other: &dyn Any) -> bool {
        other.is::<Self>()
    }

    fn hash_into(&self, _: &mut dyn Hasher) {}

    fn define(&self, len: Runtime<usize>, scope: &Scope) -> VirtualLayoutExpand<usize, usize> {
        VirtualLayoutExpand::new::<PlainLayout>(__cube::record::<PlainLayout, _>((len, ()), scope))
    }
}
