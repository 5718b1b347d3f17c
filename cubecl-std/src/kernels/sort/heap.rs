//! Finds the first few keys of long lines on a processor.
//!
//! A plane reads a tile twice. The first time gives a bound that few keys meet. The second time, those go to a
//! heap of the best so far, whose worst is on top and tightens the bound.

use super::key::{SortKey, Tile, is_before, ordinal};
use super::{Pairs, Sort, bindings};
use crate::kernels::fold::widened;
use cubecl_core::prelude::*;
use cubecl_core::target::cube_units;
use cubecl_core::{Binding, Elem, Error};

const TILE: usize = 1 << 16;
const MAX_KEPT: usize = 1024;

/// The keys that a unit compares between two votes. A plane has up to 16 units.
const ITEMS: usize = 4;

impl Sort<'_> {
    /// Queues the sort, by heaps if few keys are kept.
    pub(super) fn by_heaps(
        &self,
        from: Pairs<Binding<'_>>,
        to: Pairs<Binding<'_>>,
    ) -> Result<(), Error> {
        let Self { client, len, kept, key, .. } = *self;
        if kept > MAX_KEPT.min(len / 8).max(1) {
            return self.sort(from, to);
        }
        let left = len / TILE * kept + kept.min(len % TILE);
        // SAFETY: each tile writes as many keys as `left` counts for it.
        let chosen = (len > TILE).then(|| unsafe { self.workspaces(left, to) }).transpose()?;
        let (keys, positions) = chosen.as_ref().map_or(to, bindings);
        let (count, dim, elem) =
            (self.cube_count(len.div_ceil(TILE))?, CubeDim::new_1d(self.units), keys.elem);
        keep_best::launch(
            client,
            count,
            dim,
            from.0,
            from.1,
            (len, TILE),
            (left, kept),
            keys,
            positions,
            key,
            elem,
            widened(elem),
        )?;
        match chosen.is_some() {
            true => Self { len: left, ..*self }.by_heaps((keys, positions), to),
            false => Ok(()),
        }
    }
}

/// Puts a key's ordinal and its position in place of the top of a heap of `len`.
#[cube]
fn replace_top<W: Int>(ordinals: &mut [W], positions: &mut [u32], len: usize, new: (W, u32)) {
    let mut hole = 0;
    while 2 * hole + 1 < len {
        let (left, right) = (2 * hole + 1, (2 * hole + 2).min(len - 1));
        let entry = |at: usize| (ordinals[at], positions[at]);
        let worse = select(is_before::<W>(entry(left), entry(right)), right, left);
        let child = entry(worse);
        if is_before::<W>(child, new) {
            break;
        }
        ((ordinals[hole], positions[hole]), hole) = (child, worse);
    }
    (ordinals[hole], positions[hole]) = new;
}

/// Each tile writes its first `kept` keys in order, and each line leaves `left`. Without `positions` from an
/// earlier round, the keys' own are written.
#[cube(launch)]
fn keep_best<K: Int, W: Int>(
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
    let (tile, units) = (Tile::new(sizes), cube_units() as usize);
    let (keys, len) = (&keys[tile.start..][..tile.len], kept.min(tile.len));
    let mut ordinals = Shared::<[W]>::new_slice(MAX_KEPT);
    let mut places = Shared::<[u32]>::new_slice(MAX_KEPT);
    let own = |first: usize| ordinal(W::cast_from(keys[first + UNIT_POS as usize]), key);
    // The keys are dealt into `len` hands or more, of which each has one at or before the bound.
    let (hands, mut bound) = (len.next_multiple_of(units), W::max_value());
    if hands <= tile.len {
        let slot = |hand: usize| hand + UNIT_POS as usize;
        (0..hands).step_by(units).for_each(|hand| ordinals[slot(hand)] = own(hand));
        for round in 1..tile.len / hands {
            for hand in (0..hands).step_by(units) {
                ordinals[slot(hand)] = ordinals[slot(hand)].min(own(round * hands + hand));
            }
        }
        bound = plane_max(
            (0..hands)
                .step_by(units)
                .fold(W::zero(), |worst, hand| worst.max(ordinals[slot(hand)])),
        );
    }
    for at in (UNIT_POS as usize..len).step_by(units) {
        (ordinals[at], places[at]) = (bound, u32::MAX);
    }
    sync_plane();
    // Each bit of `hits` is a key after `first`. The result is the new bound.
    let mut offer = |first: usize, mut hits: u64| {
        if UNIT_POS == 0 {
            while hits != 0 {
                let at = first + hits.trailing_zeros() as usize;
                let new = (ordinal(W::cast_from(keys[at]), key), at as u32);
                if is_before::<W>(new, (ordinals[0], places[0])) {
                    replace_top::<W>(&mut ordinals, &mut places, len, new);
                }
                hits &= hits - 1;
            }
        }
        sync_plane();
        let bound = ordinals[0].saturating_sub(W::cast_from(places[0] != u32::MAX));
        sync_plane();
        bound
    };
    let (step, rest) = (ITEMS * units, tile.len % (ITEMS * units));
    for first in (0..tile.len - rest).step_by(step) {
        let mut hits = 0;
        #[unroll]
        for item in 0..ITEMS {
            hits |= (plane_ballot(own(first + item * units) <= bound)[0] as u64) << (item * units);
        }
        if hits != 0 {
            bound = offer(first, hits);
        }
    }
    offer(tile.len - rest, (1 << rest) - 1);
    if UNIT_POS == 0 {
        let start = CUBE_POS_Y as usize * left + CUBE_POS_X as usize * kept;
        for last in (0..len).rev() {
            let (place, moved) = (places[0] as usize, (ordinals[last], places[last]));
            replace_top::<W>(&mut ordinals, &mut places, last, moved);
            chosen_keys[start + last] = keys[place];
            if let Some(chosen_positions) = &mut chosen_positions {
                chosen_positions[start + last] = match positions {
                    Some(positions) => positions[tile.start + place],
                    None => (tile.within + place) as u32,
                };
            }
        }
    }
}
