//! A layout whose type is forgotten while the kernel is traced.

use crate::__cube::{ByRef, Comptime, Runtime, Scope, Traced, Walk};
use crate::intrinsic;
use crate::prelude::*;
use crate::view::Layout;
use std::any::{Any, TypeId};
use std::rc::Rc;

/// Any layout from `C` to `S`. The generated code is the same as with the layout's own type.
pub struct VirtualLayout<C, S>(Rc<dyn OnHost<C, S>>);

impl<C, S> Clone for VirtualLayout<C, S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[cube]
impl<C: CubeType + 'static, S: CubeType + 'static> VirtualLayout<C, S> {
    /// Forgets the type of `layout`.
    pub fn new<L: Layout<Coordinates = C, SourceCoordinates = S> + 'static>(layout: L) -> Self {
        intrinsic!(Self(Rc::new(layout)), |_| VirtualLayoutExpand::new::<L>(layout))
    }
}

#[cube]
impl<C: CubeType + 'static, S: CubeType + 'static> Layout for VirtualLayout<C, S> {
    type Coordinates = C;
    type SourceCoordinates = S;

    fn to_source_pos(&self, pos: C) -> S {
        intrinsic!(self.0.locate(pos), |scope| self.0.to_source_pos(Runtime(pos), scope)?.0)
    }

    fn to_source_pos_checked(&self, pos: C) -> (S, bool) {
        intrinsic!(self.0.locate_checked(pos), |scope| {
            self.0.to_source_pos_checked(Runtime(pos), scope)?.0
        })
    }

    fn shape(&self) -> C {
        intrinsic!(self.0.extent(), |scope| self.0.shape(scope)?.0)
    }

    fn is_in_bounds(&self, pos: C) -> bool {
        intrinsic!(self.0.contains(pos), |scope| self.0.is_in_bounds(Runtime(pos), scope)?.0)
    }

    fn may_overlap(&self) -> comptime_type!(bool) {
        intrinsic!(self.0.overlaps(), |scope| self.0.may_overlap(scope)?.0)
    }
}

/// A layout's own methods, as a trait object. Their names differ so as not to shadow those.
trait OnHost<C, S> {
    fn locate(&self, pos: C) -> S;
    fn locate_checked(&self, pos: C) -> (S, bool);
    fn extent(&self) -> C;
    fn contains(&self, pos: C) -> bool;
    fn overlaps(&self) -> bool;
}

impl<C, S, L: Layout<Coordinates = C, SourceCoordinates = S>> OnHost<C, S> for L {
    fn locate(&self, pos: C) -> S {
        self.to_source_pos(pos)
    }

    fn locate_checked(&self, pos: C) -> (S, bool) {
        self.to_source_pos_checked(pos)
    }

    fn extent(&self) -> C {
        self.shape()
    }

    fn contains(&self, pos: C) -> bool {
        self.is_in_bounds(pos)
    }

    fn overlaps(&self) -> bool {
        self.may_overlap()
    }
}

/// The expanded form of a [`VirtualLayout`].
pub struct VirtualLayoutExpand<C: CubeType, S: CubeType>(Box<dyn Expansions<C, S>>);

impl<C: CubeType, S: CubeType> VirtualLayoutExpand<C, S> {
    pub(crate) fn new<L>(layout: L::ExpandType) -> Self
    where
        L: Layout<Coordinates = C, SourceCoordinates = S> + 'static,
    {
        Self(Box::new(Runtime::<L>(layout)))
    }
}

crate::expands_to!(
    [C: CubeType + 'static, S: CubeType + 'static] VirtualLayout<C, S> => VirtualLayoutExpand<C, S>
);

impl<C: CubeType + 'static, S: CubeType + 'static> Traced for VirtualLayoutExpand<C, S> {
    fn walk(&self, other: &Self, walk: &mut Walk<'_>) -> Self {
        Self(self.0.walk_beside(&*other.0, walk))
    }
}

/// A layout's expansions, as a trait object.
trait Expansions<C: CubeType, S: CubeType>: Any {
    fn to_source_pos(&self, pos: Runtime<C>, scope: &Scope) -> Option<Runtime<S>>;
    fn to_source_pos_checked(&self, pos: Runtime<C>, scope: &Scope) -> Option<Runtime<(S, bool)>>;
    fn shape(&self, scope: &Scope) -> Option<Runtime<C>>;
    fn is_in_bounds(&self, pos: Runtime<C>, scope: &Scope) -> Option<Runtime<bool>>;
    fn may_overlap(&self, scope: &Scope) -> Option<Comptime<bool>>;
    fn walk_beside(&self, other: &dyn Any, walk: &mut Walk<'_>) -> Box<dyn Expansions<C, S>>;
}

impl<C, S, L> Expansions<C, S> for Runtime<L>
where
    C: CubeType,
    S: CubeType,
    L: Layout<Coordinates = C, SourceCoordinates = S> + 'static,
{
    fn to_source_pos(&self, pos: Runtime<C>, scope: &Scope) -> Option<Runtime<S>> {
        L::_to_source_pos_inside_a_cube_impl(ByRef::default().pass(&self.0, scope), pos, scope)
    }

    fn to_source_pos_checked(&self, pos: Runtime<C>, scope: &Scope) -> Option<Runtime<(S, bool)>> {
        L::_to_source_pos_checked_inside_a_cube_impl(
            ByRef::default().pass(&self.0, scope),
            pos,
            scope,
        )
    }

    fn shape(&self, scope: &Scope) -> Option<Runtime<C>> {
        L::_shape_inside_a_cube_impl(ByRef::default().pass(&self.0, scope), scope)
    }

    fn is_in_bounds(&self, pos: Runtime<C>, scope: &Scope) -> Option<Runtime<bool>> {
        L::_is_in_bounds_inside_a_cube_impl(ByRef::default().pass(&self.0, scope), pos, scope)
    }

    fn may_overlap(&self, scope: &Scope) -> Option<Comptime<bool>> {
        L::_may_overlap_inside_a_cube_impl(ByRef::default().pass(&self.0, scope), scope)
    }

    fn walk_beside(&self, other: &dyn Any, walk: &mut Walk<'_>) -> Box<dyn Expansions<C, S>> {
        walk.fixed("types of layout", &TypeId::of::<Self>(), &other.type_id());
        Box::new(self.walk(other.downcast_ref().unwrap_or(self), walk))
    }
}
