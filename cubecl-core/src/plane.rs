//! Exchanges between the units of a plane. They take in the units that reach the call together,
//! and work on each lane of a vector.

use crate::prelude::{
    __cube, Const, CubePrimitive, NumberMath, PLANE_DIM, UNIT_POS, UNIT_POS_PLANE, Vector, cube,
    select,
};
use crate::trace::{Expand, Scope};
use crate::{comptime_type, intrinsic};
use cubecl_ir::{Elem, Op, PlaneOp, Reduction, Value};

fn exchange<T: CubePrimitive>(
    value: Expand<T>,
    op: impl Fn(Value) -> PlaneOp,
    scope: &Scope,
) -> Expand<T> {
    scope.map([value.lanes(scope)], |b, [x]| b.value(Op::Plane(op(x)), b.elem(x)))
}

macro_rules! combinations {
    ($($(#[$doc:meta])* $name:ident = $op:ident($reduction:ident);)*) => {$(
        $(#[$doc])*
        #[cube]
        pub fn $name<T: NumberMath>(value: T) -> T {
            intrinsic!(|scope| exchange(value, |x| PlaneOp::$op(Reduction::$reduction, x), scope))
        }
    )*};
}

combinations! {
    /// The sum of `value` over the plane.
    plane_sum = Reduce(Sum);
    /// The product of `value` over the plane.
    plane_prod = Reduce(Product);
    /// The least `value` in the plane.
    plane_min = Reduce(Min);
    /// The greatest `value` in the plane.
    plane_max = Reduce(Max);
    /// The sum of `value` over this unit and those before it.
    plane_inclusive_sum = InclusiveScan(Sum);
    /// The sum of `value` over the units before this one.
    plane_exclusive_sum = ExclusiveScan(Sum);
    /// The product of `value` over this unit and those before it.
    plane_inclusive_prod = InclusiveScan(Product);
    /// The product of `value` over the units before this one.
    plane_exclusive_prod = ExclusiveScan(Product);
}

/// Faults unless each plane holds consecutive units, from a multiple of its width. Call it before
/// working out from `UNIT_POS` which units share a plane.
///
/// It costs nothing where [`Capabilities::full_planes`](crate::Capabilities::full_planes) promises
/// that. wgpu has no way to ask for it, so there the kernel checks.
#[cube]
pub fn assert_full_planes() {
    if !are_planes_full() {
        let in_order = UNIT_POS & (PLANE_DIM - 1) == UNIT_POS_PLANE;
        assert!(in_order, "the driver's planes do not hold consecutive units");
    }
}

#[cube]
fn are_planes_full() -> comptime_type!(bool) {
    intrinsic!(|scope| scope.device.full_planes)
}

/// Whether `condition` holds in every unit.
#[cube]
pub fn plane_all(condition: bool) -> bool {
    intrinsic!(|scope| exchange(condition, PlaneOp::All, scope))
}

/// Whether `condition` holds in some unit.
#[cube]
pub fn plane_any(condition: bool) -> bool {
    intrinsic!(|scope| exchange(condition, PlaneOp::Any, scope))
}

/// A bit for each unit in which `condition` holds, from the lowest bit of the first lane.
#[cube]
pub fn plane_ballot(condition: bool) -> Vector<u32, Const<4>> {
    intrinsic!(|scope| {
        let op = Op::Plane(PlaneOp::Ballot(condition.value(scope)));
        let words = scope.build(|b| b.push_with_results(op, Elem::U32, 4));
        Expand::<Vector<u32, Const<4>>>::new(words.iter())
    })
}

/// True in the first unit only.
#[cube]
pub fn plane_elect() -> bool {
    intrinsic!(|scope| {
        Expand::<bool>::new([scope.build(|b| b.value(Op::Plane(PlaneOp::Elect), Elem::Bool))])
    })
}

#[cube]
fn shuffle<T: CubePrimitive>(value: T, lane: u32) -> T {
    intrinsic!(|scope| {
        let lane = lane.value(scope);
        exchange(value, |value| PlaneOp::Shuffle { value, lane }, scope)
    })
}

/// The `value` of the unit at `position`, modulo the plane's width. It is unspecified if that unit
/// does not take part.
#[cube]
pub fn plane_shuffle<T: CubePrimitive>(value: T, position: u32) -> T {
    shuffle(value, position & (PLANE_DIM - 1))
}

/// [`plane_shuffle`] from one `position` for all.
#[cube]
pub fn plane_broadcast<T: CubePrimitive>(value: T, position: u32) -> T {
    plane_shuffle(value, position)
}

/// [`plane_shuffle`] from the position that differs from this unit's in the bits of `mask`.
#[cube]
pub fn plane_shuffle_xor<T: CubePrimitive>(value: T, mask: u32) -> T {
    plane_shuffle(value, UNIT_POS_PLANE ^ mask)
}

/// The `value` of the unit `distance` before this one, or this one's if there is none.
#[cube]
pub fn plane_shuffle_up<T: CubePrimitive>(value: T, distance: u32) -> T {
    shuffle(value, UNIT_POS_PLANE - select(distance <= UNIT_POS_PLANE, distance, 0))
}

/// The `value` of the unit `distance` after this one, or this one's if the plane is too narrow.
#[cube]
pub fn plane_shuffle_down<T: CubePrimitive>(value: T, distance: u32) -> T {
    shuffle(value, UNIT_POS_PLANE + select(distance < PLANE_DIM - UNIT_POS_PLANE, distance, 0))
}
