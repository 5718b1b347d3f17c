//! Finds the first few keys of long lines, so that only those are sorted.
//!
//! A cube reads a tile once, and finds the digits of its `kept`th key from the highest, by a histogram
//! for each. It writes the keys up to that one in their order, and those are the next round's line.

use super::key::{SortKey, Tile, bins_each, digit, ordinal, own_bin, striped, unrolls};
use super::{BINS, Pairs, Sort, bindings};
use crate::kernels::fold::widened;
use crate::kernels::team::cube_exclusive_sum;
use cubecl_core::prelude::*;
use cubecl_core::target::cube_units;
use cubecl_core::{Binding, Elem, Error};

/// A unit's keys.
const ITEMS: usize = 16;

/// Shorter lines would leave most of even a small cube idle, and share one when they are sorted.
const LEAST_LEN: usize = 128;

impl Sort<'_> {
    /// Queues the sort, after as many rounds as each drop most of the keys.
    pub(super) fn select(
        &self,
        from: Pairs<Binding<'_>>,
        to: Pairs<Binding<'_>>,
    ) -> Result<(), Error> {
        let Self { client, len, kept, .. } = *self;
        let units = (len.div_ceil(ITEMS).max(32).next_power_of_two() as u32).min(self.units);
        let tile = units as usize * ITEMS;
        if len < LEAST_LEN || kept > len.min(tile) / 4 {
            return self.sort(from, to);
        }
        let left = len / tile * kept + kept.min(len % tile);
        // SAFETY: each tile writes as many keys as `left` counts for it.
        let chosen = unsafe { self.workspaces(left, to)? };
        let (keys, values) = bindings(&chosen);
        select_tiles::launch(
            client,
            self.cube_count(len.div_ceil(tile))?,
            CubeDim::new_1d(units),
            from.0,
            from.1,
            (len, tile),
            (left, kept),
            keys,
            values,
            self.key,
            keys.elem,
            widened(keys.elem),
        )?;
        Self { len: left, ..*self }.select((keys, values), to)
    }
}

/// Where a tile's `position` is in shared memory, so that units' runs start in different banks.
#[cube]
fn padded(position: usize) -> usize {
    position + position / 32
}

/// The greatest of the cube's `wanted` least `ordinals`, and how many of those equal it. Only the
/// unit's first `count` take part.
#[cube]
fn threshold<W: Int>(
    ordinals: &[W],
    count: usize,
    mut wanted: u32,
    #[comptime] key: SortKey,
) -> (W, u32) {
    let bins = Shared::<[Atomic<u32>]>::new_slice(BINS as usize);
    let mut found = Shared::<[u32]>::new_slice(2);
    #[unroll]
    for nth in 0..bins_each() {
        bins[own_bin(nth)].store(0);
    }
    sync_cube();
    let mut prefix = W::from_int(0);
    for byte in (0..key.bytes()).rev() {
        #[unroll(unrolls())]
        for item in 0..ITEMS {
            if (item < count) & (ordinals[item] >> (8 * byte) >> 8 == prefix) {
                bins[digit(ordinals[item], byte)].fetch_add(1);
            }
        }
        sync_cube();
        let (mut counts, mut sum) = (Array::<u32>::new(bins_each()), 0);
        #[unroll]
        for nth in 0..bins_each() {
            counts[nth] = bins[own_bin(nth)].exchange(0);
            sum += counts[nth];
        }
        let mut lower = cube_exclusive_sum(sum);
        #[unroll]
        for nth in 0..bins_each() {
            if (lower < wanted) & (wanted <= lower + counts[nth]) {
                found[0] = own_bin(nth) as u32;
                found[1] = wanted - lower;
            }
            lower += counts[nth];
        }
        sync_cube();
        (prefix, wanted) = (prefix << 8 | W::cast_from(found[0]), found[1]);
    }
    (prefix, wanted)
}

/// Each line leaves `left` keys. Without `positions` from an earlier round, the keys' own are written.
#[cube(launch)]
fn select_tiles<K: Int, W: Int>(
    keys: &[K],
    positions: Option<&[u32]>,
    sizes: (usize, usize),
    (left, kept): (usize, usize),
    chosen_keys: &mut [K],
    mut chosen_positions: Option<&mut [u32]>,
    #[comptime] key: SortKey,
    #[define(K)] _key_type: Elem,
    #[define(W)] _wide_type: Elem,
) {
    let (tile, room) = (Tile::new(sizes), cube_units() as usize * ITEMS);
    let mut staged = Shared::<[W]>::new_slice(room + room / 32);
    let mut ordinals = tile.read::<K, W>(keys, ITEMS);
    #[unroll(unrolls())]
    for item in 0..ITEMS {
        staged[padded(striped(item))] = ordinals[item];
    }
    sync_cube();
    // A unit now takes a run, so that one sum over the cube puts the chosen keys in order.
    let first = UNIT_POS as usize * ITEMS;
    let count = tile.len.max(first) - first;
    #[unroll(unrolls())]
    for item in 0..ITEMS {
        ordinals[item] = ordinal(staged[padded(first + item)], key);
    }
    let (limit, ties) = threshold::<W>(&ordinals, count, kept.min(tile.len) as u32, key);

    // Keys below the limit are counted in the low half, and those at it in the high one.
    let mark = |item: usize, ordinal: W| {
        select(item < count, (ordinal < limit) as u32 | ((ordinal == limit) as u32) << 16, 0)
    };
    let mut marks = 0;
    #[unroll(unrolls())]
    for item in 0..ITEMS {
        marks += mark(item, ordinals[item]);
    }
    let mut before = cube_exclusive_sum(marks);
    let start = CUBE_POS_Y as usize * left + CUBE_POS_X as usize * kept;
    #[unroll(unrolls())]
    for item in 0..ITEMS {
        let (own, position) = (mark(item, ordinals[item]), first + item);
        if (own == 1) | ((own > 1) & (before >> 16 < ties)) {
            let index = start + ((before & 0xffff) + ties.min(before >> 16)) as usize;
            chosen_keys[index] = K::cast_from(staged[padded(position)]);
            if let Some(chosen_positions) = &mut chosen_positions {
                chosen_positions[index] = match positions {
                    Some(positions) => positions[tile.start + position],
                    None => (tile.within + position) as u32,
                };
            }
        }
        before += own;
    }
}
