//! A layout whose type is forgotten while the kernel is traced.

use crate::Layout;
use cubecl_core::intrinsic;
use cubecl_core::prelude::__cube::{ByRef, Runtime, Scope, Traced, Walk};
use cubecl_core::prelude::*;
use std::any::{Any, TypeId};
use std::marker::PhantomData;

/// Any layout from `C` to `S`. The generated code is the same as with the layout's own type.
pub struct VirtualLayout<C, S>(PhantomData<(C, S)>);

#[cube]
impl<C: CubeType + 'static, S: CubeType + 'static> VirtualLayout<C, S> {
    /// Forgets the type of `layout`.
    pub fn new<L: Layout<Coordinates = C, SourceCoordinates = S> + 'static>(layout: L) -> Self {
        intrinsic!(|_| VirtualLayoutExpand(Box::new(Runtime::<L>(layout))))
    }
}

#[cube]
impl<C: CubeType + 'static, S: CubeType + 'static> Layout for VirtualLayout<C, S> {
    type Coordinates = C;
    type SourceCoordinates = S;

    fn to_source_pos(&self, pos: C) -> S {
        intrinsic!(|scope| self.0.to_source_pos(Runtime(pos), scope)?.0)
    }

    fn to_source_pos_checked(&self, pos: C) -> (S, bool) {
        intrinsic!(|scope| self.0.to_source_pos_checked(Runtime(pos), scope)?.0)
    }

    fn shape(&self) -> C {
        intrinsic!(|scope| self.0.shape(scope)?.0)
    }

    fn is_in_bounds(&self, pos: C) -> bool {
        intrinsic!(|scope| self.0.is_in_bounds(Runtime(pos), scope)?.0)
    }
}

/// The expanded form of a [`VirtualLayout`].
pub struct VirtualLayoutExpand<C: CubeType, S: CubeType>(Box<dyn Twins<C, S>>);

cubecl_core::expands_to!(
    [C: CubeType + 'static, S: CubeType + 'static] VirtualLayout<C, S> => VirtualLayoutExpand<C, S>
);

impl<C: CubeType + 'static, S: CubeType + 'static> Traced for VirtualLayoutExpand<C, S> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        Self(self.0.walk_beside(&*other.0, walk))
    }
}

/// A layout's twins, as a trait object.
trait Twins<C: CubeType, S: CubeType>: Any {
    fn to_source_pos(&self, pos: Runtime<C>, scope: &Scope) -> Option<Runtime<S>>;
    fn to_source_pos_checked(&self, pos: Runtime<C>, scope: &Scope) -> Option<Runtime<(S, bool)>>;
    fn shape(&self, scope: &Scope) -> Option<Runtime<C>>;
    fn is_in_bounds(&self, pos: Runtime<C>, scope: &Scope) -> Option<Runtime<bool>>;
    fn walk_beside(&self, other: &dyn Any, walk: &mut Walk<'_>) -> Box<dyn Twins<C, S>>;
}

impl<C, S, L> Twins<C, S> for Runtime<L>
where
    C: CubeType,
    S: CubeType,
    L: Layout<Coordinates = C, SourceCoordinates = S> + 'static,
{
    fn to_source_pos(&self, pos: Runtime<C>, scope: &Scope) -> Option<Runtime<S>> {
        L::__expand_to_source_pos(ByRef::default().pass(&self.0, scope), pos, scope)
    }

    fn to_source_pos_checked(&self, pos: Runtime<C>, scope: &Scope) -> Option<Runtime<(S, bool)>> {
        L::__expand_to_source_pos_checked(ByRef::default().pass(&self.0, scope), pos, scope)
    }

    fn shape(&self, scope: &Scope) -> Option<Runtime<C>> {
        L::__expand_shape(ByRef::default().pass(&self.0, scope), scope)
    }

    fn is_in_bounds(&self, pos: Runtime<C>, scope: &Scope) -> Option<Runtime<bool>> {
        L::__expand_is_in_bounds(ByRef::default().pass(&self.0, scope), pos, scope)
    }

    fn walk_beside(&self, other: &dyn Any, walk: &mut Walk<'_>) -> Box<dyn Twins<C, S>> {
        walk.fixed("types of layout", &TypeId::of::<Self>(), &other.type_id());
        Box::new(self.walk(other.downcast_ref().unwrap_or(self), walk))
    }
}
