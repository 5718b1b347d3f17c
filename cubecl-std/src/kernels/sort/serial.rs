//! A pass of the radix sort on a processor, whose vectors cannot count. One unit takes a tile's keys
//! in order.

use super::BINS;
use super::key::{SortKey, Tile, digit, ordinal};
use cubecl_core::Elem;
use cubecl_core::prelude::*;

pub(super) const TILE: usize = 1 << 14;

const DIGITS: usize = BINS as usize;

#[cube(launch)]
pub(super) fn count<K: Int, W: Int>(
    keys: &[K],
    sizes: (usize, usize),
    byte: u32,
    counts: &mut [u32],
    #[comptime] key: SortKey,
    #[define(K)] _key_type: Elem,
    #[define(W)] _wide_type: Elem,
) {
    let (tile, counts) = (Tile::new(sizes), &mut counts[CUBE_POS * DIGITS..][..DIGITS]);
    counts.fill(0);
    for &bits in keys[tile.start..][..tile.len].iter() {
        counts[digit(ordinal(W::cast_from(bits), key), byte)] += 1;
    }
}

/// `counts` has, for each tile, those of it and of the line's earlier ones. Without `values`, any that
/// are written are the keys' positions.
#[cube(launch)]
pub(super) fn deal<K: Int, W: Int, V: Int>(
    keys: &[K],
    values: Option<&[V]>,
    sizes: (usize, usize),
    (byte, kept): (u32, usize),
    counts: &[u32],
    sorted_keys: &mut [K],
    mut sorted_values: Option<&mut [V]>,
    #[comptime] key: SortKey,
    #[define(K)] _key_type: Elem,
    #[define(W)] _wide_type: Elem,
    #[define(V)] _value_type: Elem,
) {
    let (tile, line) = (Tile::new(sizes), CUBE_POS_Y as usize);
    let last = (line + 1) * CUBE_COUNT_X as usize - 1;
    let (mut places, mut lower) = (Shared::<[u32]>::new_slice(DIGITS), 0);
    for bin in 0..DIGITS {
        let earlier = if CUBE_POS_X > 0 { counts[(CUBE_POS - 1) * DIGITS + bin] } else { 0 };
        places[bin] = lower + earlier;
        lower += counts[last * DIGITS + bin];
    }
    for position in 0..tile.len {
        let bits = keys[tile.start + position];
        let bin = digit(ordinal(W::cast_from(bits), key), byte);
        let place = places[bin] as usize;
        places[bin] += 1;
        if place < kept {
            sorted_keys[line * kept + place] = bits;
            if let Some(sorted_values) = &mut sorted_values {
                sorted_values[line * kept + place] = match values {
                    Some(values) => values[tile.start + position],
                    None => V::cast_from(tile.within + position),
                };
            }
        }
    }
}
