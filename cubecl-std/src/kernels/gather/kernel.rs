//! The kernels that take indices. `along` is the length and the stride of the axis that they index.

use crate::kernels::walk::{Grid, Spot, Steps};
use cubecl_core::Elem;
use cubecl_core::prelude::*;
use cubecl_core::target::elem_of;

type One = Const<1>;

/// An item's `indices`, which must be below `len`. Past the tensor's end they are zeros.
#[cube]
fn checked<I: Int, N: Size>(indices: Vector<I, N>, len: usize) -> Vector<usize, N> {
    let (mut places, elem) = (Vector::<usize, N>::cast_from(indices), elem_of::<I>());
    #[unroll]
    for lane in 0..N::value() {
        let place = places.extract(lane);
        let is_whole = comptime!(elem.size() <= 8) || I::cast_from(place) == indices.extract(lane);
        assert!(place < len && is_whole, "an index is not on the axis");
        // A unit that carries on after the fault keeps to the tensor.
        places.insert(lane, place.min(len - 1));
    }
    places
}

#[cube(launch)]
pub(super) fn gather<I: Int, E: Numeric, O: Numeric, N: Size>(
    grid: &Grid,
    indices: (&[I], &Steps),
    input: (&[E], &Steps),
    along: (usize, usize),
    output: (&mut [O], &Steps),
    #[define(I)] _index_type: Elem,
    #[define(E)] _input_type: Elem,
    #[define(O)] _output_type: Elem,
) {
    if grid.is_past_end() {
        return;
    }
    let indices = grid.read::<I, N>(indices.0, indices.1);
    let mut items = Array::<Vector<E, N>>::new(grid.pattern.items);
    #[unroll]
    for item in 0..grid.pattern.items {
        let places = checked::<I, N>(indices[item], along.0);
        items[item] = grid.spot(item).load::<E, N>(input.0, input.1, places * along.1);
    }
    #[unroll]
    for item in 0..grid.pattern.items {
        grid.spot(item).write::<O, N>(output.0, output.1, Vector::cast_from(items[item]));
    }
}

/// Raises each index's claim to its position, or in the first launch sets it to 0. The claims' steps
/// come before the positions'.
#[cube(launch)]
pub(super) fn claim<I: Int>(
    grid: &Grid,
    indices: (&[I], &Steps),
    claims: (&mut [Atomic<u32>], &Steps, &Steps),
    along: (usize, usize),
    is_first: bool,
    #[define(I)] _index_type: Elem,
) {
    if grid.is_past_end() {
        return;
    }
    let indices = grid.read::<I, One>(indices.0, indices.1);
    #[unroll]
    for item in 0..grid.pattern.items {
        let (spot, place) = (grid.spot(item), checked::<I, One>(indices[item], along.0).extract(0));
        if spot.holds(0) {
            let claim = &claims.0[spot.offset(claims.1, 0) + place * along.1];
            if is_first {
                claim.store(0);
            } else {
                claim.fetch_max(spot.offset(claims.2, 0) as u32);
            }
        }
    }
}

/// The claims, their steps, the positions' steps, and the claims' stride on the axis.
type Claims<'a> = (&'a [u32], &'a Steps, &'a Steps, usize);

/// Whether each lane is the last that is written to its place.
#[cube]
fn is_last<N: Size>(spot: &Spot, claims: Claims<'_>, places: Vector<usize, N>) -> Vector<bool, N> {
    let (claims, at, positions, stride) = claims;
    let mut own = Vector::<u32, N>::default();
    #[unroll]
    for lane in 0..N::value() {
        own.insert(lane, spot.offset(positions, lane) as u32);
    }
    spot.load::<u32, N>(claims, at, places * stride).equal(own)
}

#[cube(launch)]
pub(super) fn scatter<I: Int, E: Numeric, O: Numeric, N: Size>(
    grid: &Grid,
    indices: (&[I], &Steps),
    values: (&[E], &Steps),
    claims: Option<(&[u32], &Steps, &Steps, usize)>,
    output: (&mut [O], &Steps),
    along: (usize, usize),
    #[define(I)] _index_type: Elem,
    #[define(E)] _input_type: Elem,
    #[define(O)] _output_type: Elem,
) {
    if grid.is_past_end() {
        return;
    }
    let indices = grid.read::<I, N>(indices.0, indices.1);
    let values = grid.read::<E, N>(values.0, values.1);
    #[unroll]
    for item in 0..grid.pattern.items {
        let (spot, places) = (grid.spot(item), checked::<I, N>(indices[item], along.0));
        let kept = match claims {
            Some(claims) => is_last::<N>(&spot, claims, places),
            None => Vector::new(true),
        };
        let value = Vector::cast_from(values[item]);
        spot.store::<O, N>(output.0, output.1, (places * along.1, kept), value);
    }
}

#[cube(launch)]
pub(super) fn scatter_add<I: Int, E: Numeric, O: Numeric>(
    grid: &Grid,
    indices: (&[I], &Steps),
    values: (&[E], &Steps),
    output: (&mut [Atomic<O>], &Steps),
    along: (usize, usize),
    #[define(I)] _index_type: Elem,
    #[define(E)] _input_type: Elem,
    #[define(O)] _output_type: Elem,
) {
    if grid.is_past_end() {
        return;
    }
    let indices = grid.read::<I, One>(indices.0, indices.1);
    let values = grid.read::<E, One>(values.0, values.1);
    #[unroll]
    for item in 0..grid.pattern.items {
        let (spot, place) = (grid.spot(item), checked::<I, One>(indices[item], along.0).extract(0));
        if spot.holds(0) {
            let value = O::cast_from(values[item].extract(0));
            output.0[spot.offset(output.1, 0) + place * along.1].fetch_add(value);
        }
    }
}
