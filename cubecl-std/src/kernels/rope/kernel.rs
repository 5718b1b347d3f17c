//! A unit takes one column of one row, in some of the heads.

use super::Pairing;
use cubecl_core::Elem;
use cubecl_core::prelude::*;

/// A column's result is itself times `cos`, plus its `partner` times `sin`.
#[derive(CubeType, Clone, Copy)]
struct Rotation {
    partner: usize,
    cos: f32,
    sin: f32,
}

#[cube]
fn rotation_of(
    frequencies: &[f32],
    position: u32,
    #[comptime] pairing: Pairing,
) -> Option<Rotation> {
    let (column, pairs) = (ABSOLUTE_POS_X as usize, frequencies.len());
    if column >= 2 * pairs {
        return None;
    }
    let (pair, partner) = match pairing {
        Pairing::Neighbors => (column / 2, column ^ 1),
        Pairing::Halves => match column < pairs {
            true => (column, column + pairs),
            false => (column - pairs, column - pairs),
        },
    };
    let angle = position as f32 * frequencies[pair];
    let sin = angle.sin();
    Some(Rotation { partner, cos: angle.cos(), sin: select(column < partner, -sin, sin) })
}

/// Moves the unit's elements to the row `place` of `to`.
#[cube]
fn transfer<I: Float, O: Float>(
    from: &Tensor<I>,
    to: &mut Tensor<O>,
    place: usize,
    rotation: Option<Rotation>,
    #[comptime] is_dense: bool,
) {
    let column = ABSOLUTE_POS_X as usize;
    if column >= from.shape(2) || place >= to.shape(1) {
        return;
    }
    let (from_step, to_step) = if is_dense { (1, 1) } else { (from.stride(2), to.stride(2)) };
    for head in (CUBE_POS_Y as usize..from.shape(0)).step_by(CUBE_COUNT_Y as usize) {
        let start = head * from.stride(0) + CUBE_POS_Z as usize * from.stride(1);
        let mut value = f32::cast_from(from[start + column * from_step]);
        if let Some(Rotation { partner, cos, sin }) = rotation {
            value = value * cos + f32::cast_from(from[start + partner * from_step]) * sin;
        }
        let index = head * to.stride(0) + place * to.stride(1) + column * to_step;
        to[index] = O::cast_from(value);
    }
}

#[cube(launch)]
#[allow(clippy::type_complexity, reason = "a launch takes the pairs apart")]
pub(super) fn rotate_and_store<I: Float, O: Float>(
    positions: &Tensor<u32>,
    frequencies: Option<&[f32]>,
    queries: Option<(&Tensor<I>, &mut Tensor<O>)>,
    cached: Option<((&Tensor<I>, &mut Tensor<O>), (&Tensor<I>, &mut Tensor<O>))>,
    #[comptime] (pairing, is_dense): (Pairing, bool),
    #[define(I)] _input_type: Elem,
    #[define(O)] _output_type: Elem,
) {
    let row = CUBE_POS_Z as usize;
    let position = positions[row * positions.stride(0)];
    let rotation = match frequencies {
        Some(frequencies) => rotation_of(frequencies, position, pairing),
        None => None,
    };
    if let Some((from, to)) = queries {
        transfer::<I, O>(from, to, row, rotation, is_dense);
    }
    if let Some((keys, values)) = cached {
        let place = position as usize;
        assert!(place < keys.1.shape(1).min(values.1.shape(1)), "a position is past the cache");
        transfer::<I, O>(keys.0, keys.1, place, rotation, is_dense);
        transfer::<I, O>(values.0, values.1, place, None, is_dense);
    }
}
